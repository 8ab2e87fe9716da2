"""The problem that the detectors' factories return."""

from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.conic.constraints import ConstraintCheck, Prices
from cvxstat.conic.modeling.evaluation import TIGHT
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.core.types import Floats
from cvxstat.data.variables import NamedVariable
from cvxstat.detection.certificate import RuleProposal, measure
from cvxstat.detection.dual import dual_form, mathematics, primal_form
from cvxstat.detection.factories.likelihoods import Likelihoods
from cvxstat.detection.model import SMALLEST, ErrorRates, ExpectedCost, RuleCriterion
from cvxstat.detection.restrictions import RuleRestrictions
from cvxstat.detection.result import Detector
from cvxstat.detection.routes.grouping import feasible_set
from cvxstat.detection.routes.table import ROUTES
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Certificate, Conclusion, Run

DOUBTFUL_VIOLATION = 1e-9  # more than the routes leave where the constraints can hold


class DetectorProblem(Problem[Detector]):
    """The choice of a rule T, decisions by outcomes, whose columns are probability vectors.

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

    def __init__(
        self, kind: str, likelihoods: Likelihoods, criterion: RuleCriterion, decisions: pd.Index | None = None
    ) -> None:
        super().__init__(int(np.prod(criterion.shape)))
        self._kind = kind
        self._likelihoods = likelihoods
        self._criterion = criterion
        self._decisions = likelihoods.hypotheses if decisions is None else decisions

    def _describe(self) -> str:
        models, m, n = self._likelihoods.values.shape
        facts = [self._kind, f"{m} hypotheses", f"{n} outcomes"]
        if len(self._decisions) != m:
            facts.append(f"{len(self._decisions)} decisions")
        if models > 1:
            facts.append(f"{models} models")
        return ", ".join(facts)

    def _variables(self) -> tuple[cp.Variable, ...]:
        labels = [self._decisions, self._likelihoods.outcomes]
        return (NamedVariable(self._criterion.shape, "rule", labels),)  # ty: ignore[invalid-argument-type]

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        return primal_form(self._criterion, variables[0])

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        return dual_form(self._criterion, multipliers)

    def _mathematics(self, slope: str) -> Mathematics:
        return mathematics(self._criterion, slope)

    def _solve(self, run: Run) -> Detector:
        criterion = self._criterion
        restrictions = RuleRestrictions.of(self._constraints.form, criterion.shape)
        route = next(route for route in ROUTES if route.applies(criterion, restrictions, run))
        proposal, certificate = route.solve(criterion, restrictions, run)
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
        if not criterion.minimised.all():
            prices = prices.with_imposed(alpha=self._price_of_alpha(proposal))
        conclusion = run.conclude(certificate, route.name, prices)
        return self._detector(proposal.rule, self._least_favourable(proposal.weights), conclusion)

    def _price_of_alpha(self, proposal: RuleProposal) -> float:
        """The sum of the weights on the false-alarm rates that are at their limit."""
        is_at_limit = self._criterion.rates(proposal.rule) >= (1 - TIGHT) * self._criterion.limits
        return float(proposal.weights[is_at_limit].sum())

    def _least_favourable(self, weights: Floats) -> Floats | None:
        """The dual as a distribution over models and hypotheses, where the problem has a worst case."""
        if self._kind != "minimax" and not self._likelihoods.stacked:
            return None
        if isinstance(self._criterion, ExpectedCost):
            weights = np.outer(weights, self._criterion.prior)
        return weights.reshape(len(self._likelihoods.values), -1) / weights.sum()

    def _certify(self, point: Any, run: Run) -> Detector:
        rule = self._likelihoods.rule(point, "point", self._decisions)
        best = self._solve(run)
        size, unit, violations = measure(self._criterion, rule)
        named = [violations]
        for name in self._constraints:  # one at a time, so that a rate near 1 counts by what it leaves
            restrictions = RuleRestrictions.of(self._constraints.only([name]).form, self._criterion.shape)
            if not restrictions.form.n_auxiliary:
                named.append({name: restrictions.violation(rule, np.zeros(0))})
        evaluation = self._evaluate(rule, None, RuleRestrictions.of(self._constraints.form, self._criterion.shape))
        primal_value = size + self._criterion.offset
        certificate = Certificate.of(primal_value, best.dual_value, unit, *named, evaluation.violations)
        conclusion = run.conclude(certificate, GIVEN_POINT, Prices(auxiliary=evaluation.auxiliary))
        return self._detector(rule, best.least_favorable_weights, conclusion)

    def _evaluate(self, rule: Floats, auxiliary: Floats | None, restrictions: RuleRestrictions) -> ConstraintCheck:
        """The user's own expressions at a rule."""
        if not self._constraints:
            return ConstraintCheck()
        return self._constraints.evaluate(
            rule.ravel(), auxiliary, np.broadcast_to(restrictions.caps, rule.shape).ravel()
        )

    def _require_feasible(self, run: Run) -> None:
        given = "each column of T being a probability vector"
        if not self._criterion.minimised.all():
            given = f"P_fp <= alpha and {given}"
        prepare = partial(feasible_set, self._criterion, run=run)
        self._constraints.require_feasible(prepare, given, run.remaining)

    def _detector(self, rule: Floats, weights: Floats | None, conclusion: Conclusion) -> Detector:
        P = self._likelihoods
        m, contamination = len(P.hypotheses), self._criterion.contamination
        errors = np.full(m, np.nan)
        if self._decisions[:m].equals(P.hypotheses):
            rates = ErrorRates(P.values, limits=self._criterion.limits, contamination=contamination).rates(rule[:m])
            errors = rates.reshape(len(P.values), -1).max(axis=0)
        return Detector(
            **conclusion,
            rule=rule,
            likelihoods=P.values.swapaxes(1, 2) if P.stacked else P.values[0].T,
            error_rates=errors,
            least_favorable_weights=weights,
            decisions=self._decisions,
            hypotheses=P.hypotheses,
            outcomes=P.outcomes,
        )
