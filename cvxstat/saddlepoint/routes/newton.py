"""A damped Newton method for a smooth objective that need not be convex, plus a conic form.

Each step minimises a convex quadratic model plus the form. Steps that fail are shortened as in the method of Levenberg
and Marquardt (Nocedal and Wright, *Numerical Optimization*, section 10.3).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, Subproblem
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.factor import Cholesky
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.problems.run import Run
from cvxstat.saddlepoint.certificate import convexified, stationarity

MOST_STEPS = 500
MOST_IDLE = 8  # steps in a row that gain nothing
AIMED_SHARE = 0.1  # how far inside the tolerance the method aims
ROW_SUM_ROUNDING = 1e-12  # the relative rounding error of a sum over rows
CONIC_ROUNDING = 1e-9  # the same where a subproblem's solver adds its own
SOLVER_VIOLATION = 1e-8  # what that solver may leave
SUFFICIENT_GAIN = 1e-3  # shares of the promised decrease: one that takes the step,
POOR_GAIN = 0.1  # one that raises the damping,
GOOD_GAIN = 0.5  # and one that lowers it
USEFUL_CUT = 0.9  # a step that cuts the error to this share is not idle
STIFFNESS = 10  # times the Hessian's norm


@record
class Derivatives:
    """A function's value and derivatives at a point."""

    value: float
    gradient: Floats
    hessian: Floats

    @property
    def value_error(self) -> float:
        """How far the value may be from the function whose gradient this is, beyond rounding."""
        return 0.0


# From z, and the expansion at a point nearby if there is one, to the expansion at z; or None outside the domain.
SmoothFunction = Callable[[Floats, Derivatives | None], Derivatives | None]


@dataclass(frozen=True)
class AMLIterate:
    """A point with its multipliers, the smooth part's expansion there, the whole value, and its `stationarity`."""

    at: ConicPoint
    expansion: Derivatives
    value: float
    error: float
    on_edge: bool = False  # whether the edge of the objective's domain holds it back


def project(form: ConicForm, z: Floats) -> ConicPoint:
    """The proximal point of z: the nearest feasible one, where the form is a set."""
    if not form.rows:
        return _unconstrained(z)
    return Subproblem(form).minimize(Quadratic(np.eye(len(z))), np.zeros(len(z)), z)


def examine(
    function: SmoothFunction, form: ConicForm, at: ConicPoint, near: AMLIterate | None = None
) -> AMLIterate | None:
    """The iterate at a point; None if the objective is infinite there."""
    expansion = function(at.x, None if near is None else near.expansion)
    if expansion is None:
        return None
    value = expansion.value + form.c @ at.point + form.constant
    return AMLIterate(at, expansion, float(value), stationarity(expansion.gradient, expansion.hessian, form, at))


def descend(
    function: SmoothFunction, form: ConicForm, current: AMLIterate, run: Run, tol: float, steps: int = MOST_STEPS
) -> AMLIterate:
    """Minimise until the error is well inside `tol`, or stops falling."""
    subproblem = Subproblem(form, current.at) if form.rows else None
    damping = 0.0
    idle = 0
    for _ in range(steps):
        if current.error <= AIMED_SHARE * tol or idle > (1 if current.error <= tol else MOST_IDLE) or run.expired:
            break
        run.step(current.error)
        gradient = current.expansion.gradient
        curvature, factor = convexified(_stiffened(current, form))
        if damping:
            curvature, factor = convexified(curvature + damping * np.eye(len(gradient)))
        if subproblem is None:
            proposal = _unconstrained(current.at.x - factor.solve(gradient))
        else:
            proposal = subproblem.minimize(Quadratic(curvature), gradient, current.at.x, time_limit=run.remaining)
        step = proposal.x - current.at.x
        quadratic = step @ curvature @ step
        promised = -(gradient @ step + quadratic / 2 + form.c @ (proposal.point - current.at.point))
        trial = examine(function, form, proposal, current) if _is_feasible(form, proposal, current, tol) else None
        gained = -np.inf if trial is None else current.value - trial.value
        noise = (CONIC_ROUNDING if form.rows else ROW_SUM_ROUNDING) * (
            1 + abs(current.value)
        ) + current.expansion.value_error
        # Where the values are too close to tell apart, the error says whether a step was worth taking.
        is_unclear = abs(promised) <= noise and gained >= -noise
        has_progressed = trial is not None and trial.error < USEFUL_CUT * current.error
        idle = idle + 1 if promised <= noise and not has_progressed else 0
        if trial is not None and (
            trial.error < current.error if is_unclear else gained > SUFFICIENT_GAIN * abs(promised)
        ):
            current = trial
        if is_unclear or gained > GOOD_GAIN * promised:
            damping /= 5
        elif gained < POOR_GAIN * promised:
            damping = max(4 * damping, quadratic / (step @ step or 1.0))
    return current


def _is_feasible(form: ConicForm, proposal: ConicPoint, current: AMLIterate, tol: float) -> bool:
    if not form.rows:
        return True
    return form.violation(proposal.point) <= max(AIMED_SHARE * tol, SOLVER_VIOLATION, form.violation(current.at.point))


def _stiffened(current: AMLIterate, form: ConicForm) -> Floats:
    """The Hessian, made convex across the binding constraints if it is not, which leaves steps along them alone."""
    hessian = current.expansion.hessian
    if not form.rows or Cholesky.of(hessian):
        return hessian
    free = form.free_directions(current.at.point, current.at.multipliers)
    return hessian + STIFFNESS * np.linalg.norm(hessian, 2) * (np.eye(len(free)) - free @ free.T)


def _unconstrained(z: Floats) -> ConicPoint:
    return ConicPoint("solved", z, np.zeros(0), np.zeros(0))
