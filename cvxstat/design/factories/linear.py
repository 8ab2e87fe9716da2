"""The factory of optimal designs for linear models."""

from typing import Any

from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.problem import DesignProblem


def optimal_design(
    V: Any,
    candidates: Any = None,
    /,
    *,
    criterion: str = "D",
    target: Any = None,
    terms: Any = None,
    over: Any = None,
    prior_information: Any = None,
    n_runs: int | None = None,
) -> DesignProblem:
    """Choose the experiments from which a linear model is estimated best.

    Weights λ ≥ 0 that sum to 1 give the information ``M = M₀ + Σ λ_k v_k v_kᵀ``. The dual is over ellipsoids W ⪰ 0
    with ``tr(W M) <= 1`` for all allowed weights: without constraints or a prior, those that hold every candidate.

    =========  ==============  ====================
    criterion  minimises       the dual maximises
    =========  ==============  ====================
    D          log det M⁻¹     log det W + n log n
    A          tr M⁻¹          (tr W^½)²
    E          λmax(M⁻¹)       tr W
    c          cᵀ M⁻ c         cᵀ W c
    I          tr Kᵀ M⁻¹ K     (tr (Kᵀ W K)^½)²
    =========  ==============  ====================

    Here K Kᵀ is the mean of ``v vᵀ`` over the points of `over`, so I is the mean variance of a prediction. Under A
    and E, a factor whose formula names no control is measured by orthogonal contrasts, so its levels count alike.

    Parameters
    ----------
    V : array, frame or str
        The regressors, candidates × terms or candidates × responses × terms, or a formula without a response. A
        formula is code, so take none from a source that you do not trust.
    candidates : frame or DesignRegion, optional
        With a formula, the factors of each candidate, as `candidates` makes them, or a `region`.
    criterion : {"D", "A", "E", "c", "I"}
    target : array, str or dict, optional
        For criterion c, the combination of coefficients: a vector, a term's name, or numbers by name.
    terms : list of str, optional
        For criterion D, A or E, the coefficients that it covers. The others stay in the model, as a nuisance, and M⁻¹
        gives way to its block for these. With D that is Ds-optimality. A factor's name stands for all its levels.
    over : frame or array, optional
        For criterion I, the points at which predictions matter, written like the candidates, which are the default.
    prior_information : array or float, optional
        The total information already in hand, in units of the noise variance: ``XᵀX`` for earlier runs. A number s
        stands for sI.
    n_runs : int, optional
        The number of runs planned. `solve` needs it with a prior, since ``M₀ = prior_information / n_runs``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> doses = cs.candidates(dose=(0, 10, 11))
    >>> problem = cs.optimal_design("~ dose", doses)
    >>> design = problem.subject_to(budget=lambda w: doses["dose"].to_numpy() @ w <= 2).solve()
    >>> design.to_frame().round(6)
        dose  weight
    0    0.0     0.8
    10  10.0     0.2
    >>> round(design.duals["budget"], 6)
    0.375
    """
    read = Candidates.read(V, candidates)
    return DesignProblem(read, Aim.read(read, criterion, target, terms, over), prior_information, n_runs)
