"""The proximal Newton method: a quadratic model of the smooth term, minimised together with all the others.

See Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from cvxstat.core.clock import OutOfTime
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON
from cvxstat.linalg.descent import backtrack
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate, Infeasible
from cvxstat.linear.routes.line_search import step_length
from cvxstat.linear.terms.smooth import Smooth, Tangent
from cvxstat.problems.run import Run

MOST_STEPS = 500

# Sizes of the Newton decrement, relative to the sum of the squared slopes.
CONVERGED = 1e-26  # the step changes the fit by 1e-13 of its residuals
SURELY_CONVERGED = 1e-28  # the same for a decrement that is only predicted
QUADRATIC_PHASE = 1e-14  # the model is exact to rounding, and no line search is needed
SUBPROBLEM_ERROR = 1e-8  # what an interior-point solver's error can look like
FAR_DECREMENT = 1e-4  # a Hessian from a sample of the rows does as well as the exact one
NEAR = 1e-6  # the step hardly changes the Hessian

# Ratios of one decrement to the last.
STALE = 1e-3  # up to this, an old Hessian serves
SLOW = 0.5  # even down the side of an exponential, exact steps give 1/e

ALL_DIGITS = 1e-3  # a Hessian with this reciprocal condition number gives 13 digits in one step
LEAST_SQUARES_LEFT = 1e-4  # of the squared slopes at the start
MOST_STALLS = 3
MOST_EXACT_STALLS = 10  # of steps that no conic solver has blurred
TRUSTED, TOLERABLE = 3.0, 1e3  # times the curvature of the model, on the way to the feasible set
MOST_DAMPING, LEAST_DAMPING = 1e-2, 1e-8
SHORT_STEP = 0.1  # calls for more damping


class Step(Protocol):
    """Minimises ``gradient @ d + d @ hessian @ d / 2`` plus all that is not smooth, at ``θ + d``."""

    def contains(self, theta: Floats) -> bool:
        """Whether θ is plainly feasible."""

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        """The minimiser, with its dual variables. `rounding` is the gradient's rounding error."""


def newton(smooth: Smooth, step: Step, start: Floats, run: Run, most_steps: int = MOST_STEPS) -> Candidate:
    """Go on to rounding error from `start`, which must lie in the smooth term's domain."""
    tangent = smooth.at(start)
    if not step.contains(start):
        proposal, tangent = _entered(smooth, step, tangent, run, most_steps)
        if run.expired or not tangent.is_finite or _is_wide_quadratic(smooth):
            return proposal
        if smooth.is_quadratic and _needs_no_refinement(smooth, smooth.hessian(tangent), tangent.theta):
            return proposal
    history = _History(smooth.is_quadratic)
    for _ in range(most_steps):
        try:
            hessian = history.hessian_at(smooth, tangent)
            proposal = step.minimize(hessian, tangent.gradient, tangent.theta, tangent.rounding)
        except OutOfTime:
            return Candidate(tangent.theta, is_finished=False)
        run.step()
        if run.expired and not proposal.is_finished and not smooth.is_quadratic:  # half a step need not lead down
            return Candidate(tangent.theta, is_finished=False)
        if _needs_no_refinement(smooth, hessian, proposal.theta):
            return proposal
        direction = proposal.theta - tangent.theta
        decrement = hessian.form(direction)
        scale = tangent.slope_squares
        of_rounding = (EPSILON * hessian.norms.dot(np.abs(tangent.theta))) ** 2  # the decrement of θ's last digit
        if decrement <= max(CONVERGED * scale, of_rounding):
            return _without_last_step(proposal, tangent)
        is_from_solver = proposal.multipliers.size > 0
        if history.is_last(decrement, scale, MOST_STALLS if is_from_solver else MOST_EXACT_STALLS):
            return proposal

        is_model_exact = smooth.is_quadratic or decrement <= QUADRATIC_PHASE * scale
        length = 1.0 if is_model_exact else step_length(smooth, tangent, proposal.theta, decrement)
        if length < 1:
            proposal = replace(proposal, theta=tangent.theta + length * direction, auxiliary=np.zeros(0))
        history.record(decrement, scale, length)
        if run.expired or length == 0 or (smooth.is_quadratic and history.stalls >= MOST_STALLS):
            return proposal
        tangent = smooth.at(proposal.theta)
    return replace(proposal, is_finished=False)


@dataclass
class _History:
    """What the steps so far say about the next: whether it is the last, and which Hessian it needs."""

    is_quadratic: bool
    decrement: float = np.inf
    stalls: int = 0  # steps whose decrement did not fall, though the model was all but exact
    damping: float = MOST_DAMPING
    may_sample: bool = True
    is_fresh: bool = True  # whether the last step's Hessian was made for it
    hessian: Quadratic | None = None

    def hessian_at(self, smooth: Smooth, tangent: Tangent) -> Quadratic:
        self.is_fresh = self.hessian is None
        if self.hessian is None:
            is_far = self.decrement > FAR_DECREMENT * tangent.slope_squares
            self.hessian = smooth.hessian(tangent, self.damping, rough=is_far and self.may_sample)
        return self.hessian

    def is_last(self, decrement: float, scale: float, most_stalls: int) -> bool:
        """Whether the step after this one would be negligible, or only more of the same error."""
        if self.decrement == np.inf:
            return False
        ratio = decrement / self.decrement
        if decrement <= QUADRATIC_PHASE * scale:
            return ratio > SLOW or ratio * decrement <= SURELY_CONVERGED * scale
        return decrement <= SUBPROBLEM_ERROR * scale and ratio >= 1 and self.stalls + 1 >= most_stalls

    def record(self, decrement: float, scale: float, length: float) -> None:
        is_first = self.decrement == np.inf
        is_slow = decrement > STALE * min(self.decrement, scale)
        is_still_good = self.is_fresh and decrement <= NEAR * scale  # the slowness was the Hessian's before it
        if is_first or length < 1 or (is_slow and not is_still_good):
            self.hessian = None
        # A sample misses small groups of rows, and those whose curvature is far from the others'.
        self.may_sample &= decrement <= SLOW * self.decrement
        self.stalls += decrement >= self.decrement and (self.is_quadratic or decrement <= SUBPROBLEM_ERROR * scale)
        self.decrement = decrement
        factor = 0.1 if length > SHORT_STEP else 10.0
        self.damping = min(max(factor * self.damping, LEAST_DAMPING), MOST_DAMPING)


def _needs_no_refinement(smooth: Smooth, hessian: Quadratic, theta: Floats) -> bool:
    """Whether a step to θ has reached rounding error: the model is exact, and most residuals did not cancel."""
    if not smooth.is_quadratic or not smooth.objective.is_smooth or hessian.root is not None or hessian.is_implicit:
        return False
    if hessian.quick_factor is None or not hessian.quick_factor.rcond > ALL_DIGITS:
        return False
    return smooth.at(theta).slope_squares >= LEAST_SQUARES_LEFT * smooth.objective.at_start.slope_squares


def _is_wide_quadratic(smooth: Smooth) -> bool:
    """Wide data are never squared, so there the first subproblem of a quadratic is as good as a second."""
    objective = smooth.objective
    return smooth.is_quadratic and objective.hessians.is_wide and not objective.reference_hessian.is_implicit


def _without_last_step(proposal: Candidate, tangent: Tangent) -> Candidate:
    """Leaving out a negligible step spares the certificate a pass over the rows, but zeros and prices may need it."""
    is_needed = proposal.multipliers.size or not np.array_equal(proposal.theta == 0, tangent.theta == 0)
    return proposal if is_needed else replace(proposal, theta=tangent.theta)


def _entered(smooth: Smooth, step: Step, tangent: Tangent, run: Run, most_steps: int) -> tuple[Candidate, Tangent]:
    """A feasible point, and the tangent there. It raises `Infeasible` if none is found at which the loss is finite.

    If the model cannot be trusted as far as its minimiser, the nearest feasible point will do, unless the loss explodes
    on the way, as an exponential can. Then damped steps lead in (Boyd and Vandenberghe, 2004, section 10.3).
    """
    for count in range(most_steps):
        hessian = smooth.hessian(tangent, MOST_DAMPING)
        proposal = step.minimize(hessian, tangent.gradient, tangent.theta, tangent.rounding)
        run.step()
        if run.expired or smooth.is_quadratic or _trusted(tangent, hessian, proposal.theta, TRUSTED, 1.0):
            return proposal, smooth.at(proposal.theta)
        if count == 0:
            nearest = step.minimize(hessian, np.zeros(len(tangent.theta)), tangent.theta, tangent.rounding)
            if there := _trusted(tangent, hessian, nearest.theta, TOLERABLE, 1.0):
                return nearest, there
        halfway = (tangent.theta + proposal.theta) / 2
        there = backtrack(partial(_trusted, tangent, hessian, halfway, TRUSTED))
        if there is None:
            break
        tangent = there
    if not smooth.at(proposal.theta).is_finite:
        raise Infeasible
    return proposal, smooth.at(proposal.theta)


def _trusted(tangent: Tangent, hessian: Quadratic, end: Floats, factor: float, length: float) -> Tangent | None:
    """The tangent this far along the way to `end`, if the mean curvature is at most `factor` times the model's."""
    direction = length * (end - tangent.theta)
    there = tangent.smooth.at(end if length == 1 else tangent.theta + direction)
    rise = (there.gradient - tangent.gradient) @ direction
    allowed = factor * hessian.form(direction) + QUADRATIC_PHASE * tangent.slope_squares
    return there if there.is_finite and rise <= allowed else None
