"""A problem whose answer is known, and the judgement of what cvxstat makes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxstat as cs
from benchmarks.outcomes import Outcome, Verdict, strictly

TOL = 1e-6  # what each solve is asked for
CLAIM_TOLERANCE = 10 * TOL  # a case measures gaps and violations in its own units, which differ a little from cvxstat's
BOUND_TOLERANCE = TOL / 10  # a dual value may exceed the optimum only by rounding error


@dataclass(frozen=True)
class Optimum:
    """The truth about a problem that has an optimum. Its functions must use NumPy alone, and nothing of cvxstat's.

    Attributes
    ----------
    value : float
        The least value of the objective.
    unit : float
        The size against which a gap counts: usually ``abs(value)``.
    objective : callable
        Takes a solution to the objective at its point.
    violation : callable
        Takes a solution to the largest relative violation of a constraint at its point.
    rounding : float
        How far `value` or `objective` may be off, because the problem's data are rounded.
    """

    value: float
    unit: float
    objective: Callable[[Any], float]
    violation: Callable[[Any], float] = lambda solution: 0.0
    rounding: float = 0.0


@dataclass(frozen=True)
class Case:
    """A problem and its truth.

    Attributes
    ----------
    description : str
        What was drawn, for whoever reads a failure.
    problem : callable
        States the problem. It is a function, since stating a problem may already raise.
    truth : Optimum or type
        The optimum, or the error that is due: ``cs.InfeasibleError`` or ``cs.NoEstimateError``.
    may_raise : tuple of type
        Errors that a documented limit allows too, such as the threshold for collinearity.
    named : dict
        The arguments that name a solver. It need not succeed, but what is claimed for it must be true.
    """

    description: str
    problem: Callable[[], Any]
    truth: Optimum | type[cs.CvxstatError]
    may_raise: tuple[type[cs.CvxstatError], ...] = ()
    named: dict[str, Any] = field(default_factory=dict)

    def judge(self) -> Verdict:
        """Solve the problem, and compare the answer with the truth."""
        try:
            with strictly():
                solution = self.problem().solve(**self.named, tol=TOL, progress=False)
        except cs.CvxstatError as error:
            is_due = type(error) is self.truth or isinstance(error, self.may_raise)
            return Outcome.REFUSED if is_due else Outcome.FALSE_ERROR, f"{type(error).__name__}: {error}"

        claim = (
            f"{solution.status} by {solution.method}: primal value {solution.primal_value:.12g}, "
            f"dual value {solution.dual_value:.12g}, violation {solution.violation:.2g}"
        )
        if isinstance(self.truth, Optimum):
            outcome, evidence = _compare(solution, self.truth, claim)
        else:
            outcome = Outcome.INACCURATE if solution.status == "inaccurate" else Outcome.FALSE_STATUS
            evidence = f"{claim}; {self.truth.__name__} was due"
        return Outcome.UNCLAIMED if self.named and outcome == Outcome.INACCURATE else outcome, evidence


def _compare(solution: Any, optimum: Optimum, claim: str) -> Verdict:
    evidence = f"{claim}; the optimum is {optimum.value:.12g}"
    if solution.dual_value > optimum.value + BOUND_TOLERANCE * optimum.unit + optimum.rounding:
        return Outcome.FALSE_BOUND, evidence
    if solution.status == "inaccurate":
        return Outcome.INACCURATE, evidence

    objective = optimum.objective(solution)
    violation = optimum.violation(solution)
    allowed = CLAIM_TOLERANCE * optimum.unit + optimum.rounding
    is_true = (
        abs(objective - optimum.value) <= allowed
        and abs(objective - solution.primal_value) <= allowed
        and violation <= CLAIM_TOLERANCE
    )
    evidence += f"; at the point, the objective is {objective:.12g} and the violation {violation:.2g}"
    return Outcome.OPTIMAL if is_true else Outcome.FALSE_STATUS, evidence
