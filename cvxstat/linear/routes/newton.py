"""The proximal Newton method: a quadratic model of the smooth part, minimised together with all the rest.

See Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from cvxstat.core.types import Array
from cvxstat.linalg.arrays import EPSILON
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.terms.smooth import Smooth, Tangent
from cvxstat.problems.run import Run

MOST_STEPS = 500

# Sizes of the Newton decrement, relative to the sum of the squared slopes.
CONVERGED = 1e-26  # the step changes the fit by 1e-13 of its residuals
QUADRATIC_PHASE = 1e-14  # the model is exact to rounding, and no line search is needed
SUBPROBLEM_ERROR = 1e-8  # what an interior-point solver's error can look like
FAR = 1e-3  # a Hessian from a sample of the rows does as well as the exact one

STALE = 1e-3  # an old Hessian serves while each step shrinks the decrement by this much
ALL_DIGITS = 1e-3  # a Hessian with this reciprocal condition number gives 13 digits in one step
CANCELLED = 1e-4  # of the squared slopes at the start
SHORTEST = 1e-30  # step length
BRACKET = 1e-3  # the relative width at which a line search has found its root
MOST_STALLS = 3
SUFFICIENT_DECREASE = 0.05  # of the decrement
RESOLVED = 1e-10  # of the objective: a change that differences of values can still show
TRUSTED, TOLERABLE = 3.0, 1e3  # times the curvature of the model, on the way to the feasible set
MOST_DAMPING, LEAST_DAMPING = 1e-2, 1e-8


class Step(Protocol):
    """Minimises ``gradient @ d + d @ hessian @ d / 2`` plus all that is not smooth, at ``θ + d``."""

    def contains(self, theta: Array) -> bool:
        """Whether θ is plainly feasible."""

    def minimize(self, hessian: Quadratic | None, gradient: Array, theta: Array, noise: Array) -> Candidate:
        """The minimiser, with its dual variables. `noise` is the gradient's rounding error."""


def newton(smooth: Smooth, step: Step, start: Array, run: Run, most_steps: int = MOST_STEPS) -> Candidate:
    """Go on to rounding error from `start`, which must lie in the smooth part's domain."""
    tangent = smooth.at(start)
    proposal = Candidate(start)
    if not step.contains(start):
        proposal, tangent = _entered(smooth, step, tangent, run)
        # Wide data are never squared, so there the first subproblem of a quadratic is as good as a second.
        is_final = (smooth.is_quadratic and smooth.objective.hessians.is_wide) or _needs_no_refinement(smooth, tangent)
        if run.expired or not tangent.is_finite or is_final:
            return proposal
    hessian: Quadratic | None = None
    previous = np.inf
    damping = MOST_DAMPING
    stalls = 0
    for _ in range(most_steps):
        if hessian is None:
            hessian = smooth.hessian(tangent, damping, rough=previous > FAR * tangent.slope_squares)
        proposal = step.minimize(hessian, tangent.gradient, tangent.theta, tangent.noise)
        run.step()
        direction = proposal.theta - tangent.theta
        decrement = hessian.form(direction)
        scale = tangent.slope_squares
        if decrement <= CONVERGED * scale or decrement <= (EPSILON * hessian.norms @ np.abs(tangent.theta)) ** 2:
            return (
                proposal if proposal.multipliers.size or _changes_kinks(proposal, tangent) else _at(proposal, tangent)
            )
        stalls += decrement >= previous
        is_last_that_counts = decrement * min(decrement / previous, 1) <= CONVERGED * scale / 100 < previous < np.inf
        if decrement <= QUADRATIC_PHASE * scale and (is_last_that_counts or decrement > previous / 4):
            return proposal
        if decrement >= previous and decrement <= SUBPROBLEM_ERROR * scale and stalls >= MOST_STALLS:
            return proposal
        if smooth.is_quadratic or decrement <= QUADRATIC_PHASE * scale:
            length = 1.0
        else:
            length = _line_search(smooth, tangent, proposal.theta, decrement)
        if length < 1:
            proposal = replace(proposal, theta=tangent.theta + length * direction, auxiliary=np.zeros(0))
        if run.expired or length == 0 or (smooth.is_quadratic and stalls >= MOST_STALLS):
            break
        tangent = smooth.at(proposal.theta)
        if _needs_no_refinement(smooth, tangent):
            break
        if length < 1 or previous == np.inf or decrement > STALE * min(previous, scale):
            hessian = None
        previous = decrement
        damping = max(damping / 10, LEAST_DAMPING) if length > 0.1 else min(damping * 10, MOST_DAMPING)
    return proposal


def _needs_no_refinement(smooth: Smooth, tangent: Tangent) -> bool:
    """Whether one step has reached rounding error: the model is exact, and it did not cancel most of the residuals."""
    if not smooth.is_quadratic or not smooth.objective.is_smooth:
        return False
    hessian = smooth.hessian(tangent)
    factor = hessian.quick_factor if hessian.root is None else None
    has_cancelled = tangent.slope_squares < CANCELLED * smooth.objective.at_start.slope_squares
    return factor is not None and factor.rcond > ALL_DIGITS and not has_cancelled


def _changes_kinks(proposal: Candidate, tangent: Tangent) -> bool:
    """Whether the last step, however small, puts a coefficient at exactly 0 or takes one off it."""
    return not np.array_equal(proposal.theta == 0, tangent.theta == 0)


def _at(proposal: Candidate, tangent: Tangent) -> Candidate:
    """The proposal without its negligible last step, so that the certificate needs no further pass over the rows."""
    return replace(proposal, theta=tangent.theta)


def _entered(smooth: Smooth, step: Step, tangent: Tangent, run: Run) -> tuple[Candidate, Tangent]:
    """A feasible point, and the tangent there.

    If the model cannot be trusted as far as its minimiser, the nearest feasible point will do, unless the loss explodes
    on the way, as an exponential can. Then damped steps lead in (Boyd and Vandenberghe, 2004, section 10.3).
    """

    def is_within(factor: float, theta: Array) -> bool:
        """Whether the mean curvature on the way to θ is at most `factor` times the model's."""
        direction = theta - tangent.theta
        there = smooth.at(theta)
        rise = (there.gradient - tangent.gradient) @ direction
        return smooth.is_quadratic or (there.is_finite and rise <= factor * hessian.form(direction) + rounding)

    for count in range(MOST_STEPS):
        hessian = smooth.hessian(tangent, MOST_DAMPING)
        rounding = QUADRATIC_PHASE * tangent.slope_squares
        proposal = step.minimize(hessian, tangent.gradient, tangent.theta, tangent.noise)
        run.step()
        if run.expired or is_within(TRUSTED, proposal.theta):
            break
        if not count:
            nearest = step.minimize(hessian, np.zeros(len(tangent.theta)), tangent.theta, tangent.noise)
            if is_within(TOLERABLE, nearest.theta):
                return nearest, smooth.at(nearest.theta)
        direction = (proposal.theta - tangent.theta) / 2
        while direction.any() and not is_within(TRUSTED, tangent.theta + direction):
            direction /= 2
        tangent = smooth.at(tangent.theta + direction)
    return proposal, smooth.at(proposal.theta)


def _line_search(smooth: Smooth, tangent: Tangent, end: Array, decrement: float) -> float:
    """A step length in [0, 1] that nearly minimises an upper bound on the objective along the step.

    By convexity the parts that are not smooth lie below their chord, and since the step minimises the model, the
    bound's derivative starts at ``-decrement`` or less. Derivatives keep their digits where values would not.
    """
    direction = end - tangent.theta

    def derivative(length: float) -> float:
        there = smooth.at(end if length == 1 else tangent.theta + length * direction)
        rise = float((there.gradient - tangent.gradient) @ direction)
        return rise / decrement - 1 if there.is_finite and np.isfinite(rise) else np.inf

    at_end = derivative(1.0)
    if at_end <= SUFFICIENT_DECREASE:
        return 1.0
    if at_end < 1 and decrement > RESOLVED * tangent.size:
        excess = smooth.at(end).value - tangent.value - tangent.gradient @ direction
        if excess <= (1 - SUFFICIENT_DECREASE) * decrement:
            return 1.0
    return _before_root(derivative, at_end)


def _before_root(derivative: Callable[[float], float], at_end: float) -> float:
    """A length at which the derivative, which rises from -1 to `at_end`, has almost reached 0."""
    low, at_low = 0.0, -1.0
    high, at_high = 1.0, at_end
    while high > SHORTEST and high - low > BRACKET * high:
        # False position, kept from the ends, where an exponential or a sharp bend would make it crawl.
        share = np.clip(at_low / (at_low - at_high), 0.1, 0.9)
        length = low + share * (high - low)
        value = derivative(length)
        if -0.2 <= value <= 0:
            return length
        if value < 0:
            low, at_low = length, value
        else:
            high, at_high = length, value
    return low
