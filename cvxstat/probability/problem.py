"""The problem that `max_entropy`, `expectation_bound`, `mixture` and `calibrate` return."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import cvxpy as cp
import pandas as pd

from cvxstat.conic.constraints import ConstraintCheck, Constraints, Prices
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.core.types import Floats
from cvxstat.data.variables import NamedVariable
from cvxstat.probability.certificate import lower_bound, offset_violations, own_violations
from cvxstat.probability.constrained import ConstrainedModel
from cvxstat.probability.dual import Stated, dual_form, mathematics, primal_form
from cvxstat.probability.existence import require_likelihood
from cvxstat.probability.factories.reading import by_label
from cvxstat.probability.model import MassModel
from cvxstat.probability.prices import prices_of, with_idle
from cvxstat.probability.routes.relaxation import Relaxation, by_relaxation
from cvxstat.probability.routes.table import route_for
from cvxstat.probability.routes.whole import by_named_solver
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Certificate, Conclusion, Run
from cvxstat.problems.solution import Solution

Result = TypeVar("Result", bound=Solution)


class DistributionProblem(Problem[Result]):
    """The choice of a probability vector p, or of survey weights w, which is what constraints receive.

    Where the outcomes have labels, those select from it as text: ``p["heads"]``, ``p[["5", "6"]]``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> weather = cs.max_entropy(["sun", "rain", "snow"]).subject_to(rare=lambda p: p["snow"] <= 0.1)
    >>> weather.solve().probabilities.round(6)
    array([0.45, 0.45, 0.1 ])
    """

    def __init__(self, title: str, model: MassModel, result: Callable[[Floats, Conclusion], Result]) -> None:
        super().__init__(model.n)
        self._title = title
        self._masses = model
        self._result = result

    def _describe(self) -> str:
        return self._title

    def _variables(self) -> tuple[cp.Variable, ...]:
        labels = self._masses.labels
        is_numbered = isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(labels)))
        names = labels if not is_numbered and labels.is_unique else None
        name = "probabilities" if self._masses.is_simplex else "weights"
        return (NamedVariable(len(labels), name, [names]),)  # ty: ignore[invalid-argument-type]

    def _model(self, *variables: cp.Variable) -> Stated:
        return primal_form(self._masses, variables[0])

    def _dual(self, multipliers: Multipliers) -> Stated:
        return dual_form(self._masses, multipliers)

    def _mathematics(self, slope: str) -> Mathematics:
        return mathematics(self._masses, slope)

    def _solve(self, run: Run) -> Result:
        constraints = self._constraints
        if run.solver:
            whole = ConstrainedModel(self._masses, constraints.form)
            method, found = "conic", Relaxation(constraints, constraints.only([]), whole, by_named_solver(whole, run))
        else:
            method, found = route_for(self._masses.objective).name, by_relaxation(self._masses, constraints, run)
        imposed, left_out, problem, proposal = found
        evaluation = self._evaluate(imposed, proposal.x, proposal.auxiliary)
        checks = evaluation, self._evaluate(left_out, proposal.x, None)
        bound = lower_bound(problem, proposal)
        certificate = self._certificate(problem, imposed, proposal.x, bound, *checks)
        if run.solver and not certificate.meets(run.tol) and not run.expired:
            # A solver's point is often better than its multipliers show, and its claim of infeasibility is no proof.
            certificate = self._certificate(problem, imposed, proposal.x, max(bound, self._own_bound(run)), *checks)
        if not certificate.meets(run.tol) and not run.expired:
            require_likelihood(problem, proposal.x, list(imposed), run)
        prices = with_idle(prices_of(problem, imposed, proposal, evaluation), left_out, constraints)
        return self._result(proposal.x, run.conclude(certificate, method, prices))

    def _certify(self, point: Any, run: Run) -> Result:
        x, constraints = by_label(point, "point", self._masses.labels), self._constraints
        problem = ConstrainedModel(self._masses, constraints.form)
        evaluation = self._evaluate(constraints, x, None)
        certificate = self._certificate(problem, constraints, x, self._own_bound(run), evaluation)
        return self._result(x, run.conclude(certificate, GIVEN_POINT, Prices(auxiliary=evaluation.auxiliary)))

    def _own_bound(self, run: Run) -> float:
        found = by_relaxation(self._masses, self._constraints, run)
        return lower_bound(found.problem, found.proposal)

    def _evaluate(self, constraints: Constraints, x: Floats, auxiliary: Floats | None) -> ConstraintCheck:
        if not constraints:
            return ConstraintCheck(auxiliary=constraints.parameters)
        return constraints.evaluate(x, auxiliary, self._masses.sizes)

    def _certificate(
        self, problem: ConstrainedModel, imposed: Constraints, x: Floats, bound: float, *checks: ConstraintCheck
    ) -> Certificate:
        objective = self._masses.objective
        value, constant, unit = objective.value(x), objective.constant, objective.likelihood_unit
        violations = (
            own_violations(self._masses, x),
            *(check.violations for check in checks),
            offset_violations(problem, imposed, x),
        )
        certificate = Certificate.of(value + constant, bound + constant, objective.gap_unit(x), *violations)
        return certificate if unit is None else replace(certificate, distance=math.sqrt(2 * abs(value - bound) / unit))
