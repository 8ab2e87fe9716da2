"""The three factories of detectors."""

from typing import Any

import numpy as np

from cvxstat.core.arguments import number
from cvxstat.core.errors import InputError
from cvxstat.detection.factories.likelihoods import read_likelihoods
from cvxstat.detection.factories.tails import require_fine_tails
from cvxstat.detection.model import ErrorRates, ExpectedCost
from cvxstat.detection.problem import DetectorProblem


def bayes_detector(P: Any, /, *, prior: Any = None, costs: Any = None) -> DetectorProblem:
    """The rule of least expected cost.

    Minimises ``Σ prior[j] costs[i, j] D[i, j]``, where ``D = T P``. With two hypotheses and the prior (1, λ) it is the
    likelihood-ratio test, which decides 0 where ``p >= λ q``. With the defaults it is the maximum-likelihood detector.

    Parameters
    ----------
    P : array_like or frame
        ``P[k, j]`` is the probability of outcome k under hypothesis j. Each column sums to 1. A stack ``P[s, k, j]``,
        or a list of frames, holds several models, and the largest expected cost counts.
    prior : array_like, Series or dict, optional
        Non-negative weights of the hypotheses, which are normalised. Equal by default.
    costs : array_like or frame, optional
        ``costs[i, j]`` is the cost of deciding i when j is true, and a reward is negative. By default 1 for any error.
        Further rows are decisions that are not hypotheses, such as abstaining.

    Examples
    --------
    >>> import cvxstat as cs
    >>> P = [[0.7, 0.1], [0.2, 0.1], [0.05, 0.7], [0.05, 0.1]]
    >>> cs.bayes_detector(P, prior=[1, 3]).solve().rule
    array([[1., 0., 0., 0.],
           [0., 1., 1., 1.]])
    """
    likelihoods = read_likelihoods(P, stack=True)
    m = len(likelihoods.hypotheses)
    prior = np.ones(m) if prior is None else likelihoods.by_hypothesis(prior, "prior")
    if prior.min() < 0 or not prior.any():
        raise InputError(f"prior must be non-negative and not all zero, but it is {prior.tolist()}.")
    prior = np.ldexp(prior, -np.frexp(prior.max())[1])  # exact, unlike a division
    costs, decisions = (1 - np.eye(m), likelihoods.hypotheses) if costs is None else likelihoods.costs(costs)
    unavoidable = costs.min(axis=0)
    by_outcome = ((costs - unavoidable) * prior) @ likelihoods.values
    offsets = likelihoods.values.sum(axis=2) @ (prior * unavoidable)
    if np.ptp(offsets):  # the models' columns sum to 1 only within a tolerance
        by_outcome += ((offsets - offsets.min()) / len(likelihoods.outcomes))[:, None, None]
    limits = np.full(len(by_outcome), np.inf)
    criterion = ExpectedCost(by_outcome, prior, limits=limits, offset=float(offsets.min() / prior.sum()))
    return DetectorProblem("Bayes", likelihoods, criterion, decisions)


def minimax_detector(P: Any, /, *, contamination: float = 0) -> DetectorProblem:
    """The rule whose largest probability of error is least.

    Minimises ``max_j (1 - D[j, j])``, where ``D = T P``. The dual is the least favourable prior: the one whose Bayes
    risk is largest.

    Parameters
    ----------
    P : array_like or frame
        ``P[k, j]`` is the probability of outcome k under hypothesis j. Each column sums to 1. A stack ``P[s, k, j]``,
        or a list of frames, holds several models, and the worst of them counts.
    contamination : float
        A share ε in [0, 1]: each column p may really be ``(1 - ε) p + ε h``, for any distribution h.

    Examples
    --------
    >>> import cvxstat as cs
    >>> detector = cs.minimax_detector([[0.7, 0.1], [0.2, 0.1], [0.05, 0.7], [0.05, 0.1]]).solve()
    >>> detector.error_rates.round(4), detector.least_favorable_prior.round(4)
    (array([0.1667, 0.1667]), array([0.3333, 0.6667]))
    """
    likelihoods = read_likelihoods(P, stack=True)
    share = number(contamination, "contamination", 0, 1, closed=True)
    limits = np.full(likelihoods.values.shape[:2], np.inf).ravel()
    return DetectorProblem("minimax", likelihoods, ErrorRates(likelihoods.values, limits=limits, contamination=share))


def neyman_pearson(P: Any, /, *, alpha: float) -> DetectorProblem:
    """The most powerful test whose false-alarm rate is at most `alpha`.

    Minimises ``P_fn = D[0, 1]`` subject to ``P_fp = D[1, 0] <= alpha``, where ``D = T P``.

    Parameters
    ----------
    P : array_like or frame
        Outcomes by two hypotheses, ``[p q]``, with the null hypothesis first. Each column sums to 1. A stack, or a
        list of frames, holds several models: the limit holds under each, and the largest ``P_fn`` counts.
    alpha : float
        The limit, in [0, 1]. It is met to relative precision, however small it is. Its price is
        ``duals["alpha"]``.

    Raises
    ------
    InputError
        If P comes from `discretize`, with edges that stop too soon for this `alpha`.

    Examples
    --------
    >>> import cvxstat as cs
    >>> P = [[0.7, 0.1], [0.2, 0.1], [0.05, 0.7], [0.05, 0.1]]
    >>> cs.neyman_pearson(P, alpha=0.2).solve().rule[1].round(6)
    array([0. , 0.5, 1. , 1. ])
    """
    likelihoods = read_likelihoods(P, stack=True)
    likelihoods.require_pair("neyman_pearson")
    alpha = number(alpha, "alpha", 0, 1, closed=True)
    for given, model in zip(P if likelihoods.stacked else [P], likelihoods.values, strict=True):
        require_fine_tails(given, model, alpha)
    limits = np.tile([alpha, np.inf], len(likelihoods.values))
    return DetectorProblem("Neyman-Pearson", likelihoods, ErrorRates(likelihoods.values, limits=limits))
