"""The detector problems, and their factories."""

from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.conic.constraints import Evaluation, Prices
from cvxstat.core.arguments import number
from cvxstat.core.errors import InputError
from cvxstat.core.types import Array
from cvxstat.data.variables import NamedVariable
from cvxstat.detection.certificate import RuleProposal, certify, measure
from cvxstat.detection.factories.likelihoods import Likelihoods, read_likelihoods
from cvxstat.detection.factories.tails import require_fine_tails
from cvxstat.detection.model import SMALLEST, Criterion, ErrorRates, ExpectedCost
from cvxstat.detection.restrictions import Restrictions
from cvxstat.detection.result import Detector
from cvxstat.detection.routes import grouping as routes
from cvxstat.detection.routes.sorting import Ranking
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Certificate, Run

DOUBTFUL_VIOLATION = 1e-9  # more than the routes leave where the constraints can hold


class DetectorProblem(Problem[Detector]):
    """The choice of a rule T, hypotheses by outcomes, whose columns are probability vectors.

    Constraints receive T. Where P is a frame, its string labels select from it: ``T["sick"]``, ``T["sick", "fever"]``.

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> P = np.array([[0.75, 0.25], [0.25, 0.75]])
    >>> detector = cs.bayes_detector(P).subject_to(calm=lambda T: (T @ P)[1, 0] <= 0.1).solve()
    >>> detector.error_rates.round(6), round(detector.duals["calm"], 6)
    (array([0.1, 0.7]), 1.0)
    """

    def __init__(self, kind: str, likelihoods: Likelihoods, criterion: Criterion) -> None:
        super().__init__(likelihoods.values[0].size)
        self._kind = kind
        self._likelihoods = likelihoods
        self._criterion = criterion

    def _describe(self) -> str:
        models, m, n = self._likelihoods.values.shape
        return f"{self._kind}, {m} hypotheses, {n} outcomes" + f", {models} models" * (models > 1)

    def _variables(self) -> tuple[cp.Variable, ...]:
        labels = [self._likelihoods.hypotheses, self._likelihoods.outcomes]
        return (NamedVariable(self._criterion.shape, "rule", labels),)  # ty: ignore[invalid-argument-type]

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (rule,) = variables
        objective, limits = self._criterion.model(rule)
        return objective, [rule >= 0, cp.sum(rule, axis=0) == 1, *limits]

    def _solve(self, run: Run) -> Detector:
        criterion = self._criterion
        restrictions = Restrictions.of(self._constraints.form, criterion.shape)
        method, proposal, certificate = self._route(restrictions, run)
        evaluation = self._evaluate(proposal.rule, proposal.auxiliary * restrictions.auxiliary_sizes, restrictions)
        certificate = replace(
            certificate,
            violation=max(certificate.violation, evaluation.violation),
            violations={**certificate.violations, **evaluation.violations},
        )
        if self._constraints and certificate.violation > min(run.tol, DOUBTFUL_VIOLATION) and not run.expired:
            self._require_feasible(run)
        point = np.r_[proposal.rule.ravel(), proposal.auxiliary]
        unit = certificate.gap_unit if certificate.gap_unit > SMALLEST else 1.0
        prices = self._constraints.prices(restrictions.form, point, proposal.multipliers / unit, unit, evaluation)
        weights = proposal.weights.reshape(len(self._likelihoods.values), -1) if self._kind == "minimax" else None
        return self._detector(proposal.rule, weights, run.conclude(certificate, method, prices))

    def _certify(self, point: Any, run: Run) -> Detector:
        rule = self._likelihoods.rule(point, "point")
        best = self._solve(run)
        size, unit, violations = measure(self._criterion, rule)
        named = [violations]
        for name in self._constraints:  # one at a time, so that a rate near 1 counts by what it leaves
            restrictions = Restrictions.of(self._constraints.only([name]).form, self._criterion.shape)
            if not restrictions.form.n_auxiliary:
                named.append({name: restrictions.violation(rule, np.zeros(0))})
        evaluation = self._evaluate(rule, None, Restrictions.of(self._constraints.form, self._criterion.shape))
        primal_value = size + self._criterion.offset
        certificate = Certificate.of(primal_value, best.dual_value, unit, *named, evaluation.violations)
        conclusion = run.conclude(certificate, GIVEN_POINT, Prices(auxiliary=evaluation.auxiliary))
        return self._detector(rule, best.least_favorable_weights, conclusion)

    def _evaluate(self, rule: Array, auxiliary: Array | None, restrictions: Restrictions) -> Evaluation:
        """The user's own expressions at a rule."""
        if not self._constraints:
            return Evaluation()
        return self._constraints.evaluate(
            rule.ravel(), auxiliary, np.broadcast_to(restrictions.caps, rule.shape).ravel()
        )

    def _require_feasible(self, run: Run) -> None:
        given = "each column of T being a probability vector"
        if not self._criterion.minimised.all():
            given = f"P_fp <= alpha and {given}"
        prepare = partial(routes.feasible_set, self._criterion, run=run)
        self._constraints.require_feasible(prepare, given, run.remaining)
        self._constraints.require_consistent(run.remaining)

    def _detector(self, rule: Array, weights: Array | None, conclusion: dict[str, Any]) -> Detector:
        P = self._likelihoods
        criterion = self._criterion
        errors = ErrorRates(P.values, limits=criterion.limits, contamination=criterion.contamination).rates(rule)
        return Detector(
            **conclusion,
            rule=rule,
            likelihoods=P.values.swapaxes(1, 2) if P.stacked else P.values[0].T,
            error_rates=errors.reshape(len(P.values), -1).max(axis=0),
            least_favorable_weights=weights,
            hypotheses=P.hypotheses,
            outcomes=P.outcomes,
        )

    def _route(self, restrictions: Restrictions, run: Run) -> tuple[str, RuleProposal, Certificate]:
        criterion = self._criterion
        P = self._likelihoods.values
        if run.solver:
            return "conic", *routes.whole(criterion, restrictions, run)
        if restrictions.form.rows or (isinstance(criterion, ErrorRates) and P.shape[:2] != (1, 2)):
            return "grouping", *routes.refined(criterion, restrictions, run)
        if isinstance(criterion, ExpectedCost):
            method = "least cost"
            proposal = RuleProposal(routes.cheapest_decisions(criterion.costs), np.ones(1))
        elif criterion.minimised.all():
            method = "sorting"
            proposal = Ranking(*P[0]).minimax(criterion.contamination)
        else:
            method = "sorting"
            proposal = Ranking(*P[0]).neyman_pearson(criterion.limits[0])
        run.step()
        return method, proposal, certify(criterion, restrictions, proposal)


def bayes_detector(P: Any, /, *, prior: Any = None, costs: Any = None) -> DetectorProblem:
    """The rule of least expected cost.

    Minimises ``Σ prior[j] costs[i, j] D[i, j]``, where ``D = T P``. With two hypotheses and the prior (1, λ) it is the
    likelihood-ratio test, which decides 0 where ``p >= λ q``. With the defaults it is the maximum-likelihood detector.

    Parameters
    ----------
    P : array_like or frame
        ``P[k, j]`` is the probability of outcome k under hypothesis j. Each column sums to 1.
    prior : array_like, Series or dict, optional
        Non-negative weights of the hypotheses, which are normalised. Equal by default.
    costs : array_like or frame, optional
        ``costs[i, j]`` is the cost of deciding i when j is true, and a reward is negative. By default 1 for any error.

    Examples
    --------
    >>> import cvxstat as cs
    >>> P = [[0.7, 0.1], [0.2, 0.1], [0.05, 0.7], [0.05, 0.1]]
    >>> cs.bayes_detector(P, prior=[1, 3]).solve().rule
    array([[1., 0., 0., 0.],
           [0., 1., 1., 1.]])
    """
    likelihoods = read_likelihoods(P)
    values = likelihoods.values[0]
    m = len(likelihoods.hypotheses)
    prior = np.ones(m) if prior is None else likelihoods.by_hypothesis(prior, "prior", 1)
    if prior.min() < 0 or not prior.any():
        raise InputError(f"prior must be non-negative and not all zero, but it is {prior.tolist()}.")
    prior = np.ldexp(prior, -np.frexp(prior.max())[1])  # exact, unlike a division
    costs = 1 - np.eye(m) if costs is None else likelihoods.by_hypothesis(costs, "costs", 2)
    unavoidable = costs.min(axis=0)
    offset = float((prior * unavoidable) @ values.sum(axis=1) / prior.sum())
    criterion = ExpectedCost(((costs - unavoidable) * prior) @ values, float(prior.sum()), offset=offset)
    return DetectorProblem("Bayes", likelihoods, criterion)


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
        Outcomes by two hypotheses, ``[p q]``, with the null hypothesis first. Each column sums to 1.
    alpha : float
        The limit, in [0, 1]. It is met to relative precision, however small it is.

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
    likelihoods = read_likelihoods(P)
    likelihoods.require_pair("neyman_pearson")
    limits = np.array([number(alpha, "alpha", 0, 1, closed=True), np.inf])
    require_fine_tails(P, likelihoods.values[0], float(limits[0]))
    return DetectorProblem("Neyman-Pearson", likelihoods, ErrorRates(likelihoods.values, limits=limits))
