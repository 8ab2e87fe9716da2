"""A quadratic model under kinks and simple bounds, such as the lasso's or signs, by an active-set method.

Each coordinate is either fixed at a kink or a bound, or free on one linear piece. This is the method of Lawson and
Hanson (1974) for non-negative least squares, with several coordinates freed and fixed at a time.
"""

from functools import cached_property

import numpy as np

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import GRADIENT_ROUNDING
from cvxstat.linalg.factor import LEAST_RIDGE
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate, Infeasible
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.newton import newton
from cvxstat.linear.terms.bounds import Bounds
from cvxstat.priors.kinked import Kinks
from cvxstat.problems.run import Run

LEAST_FREED = 10  # coordinates in a round, or as many as are free already
LARGEST_EXACT = 200  # free coordinates of wide data; beyond this, a ridge stands in for a singular value decomposition


def by_active_set(prepared: Prepared, start: Floats | None, run: Run, most_steps: int) -> Candidate:
    """Newton's method, where all that is not smooth is kinks and simple bounds."""
    step = ActiveSet(prepared.kinks, prepared.restrictions.bounds, run)
    return newton(prepared.smooth, step, prepared.objective.start if start is None else start, run, most_steps)


class ActiveSet:
    """The `Step` of problems in which all that is not smooth is separable. With no `kinks`, it is Newton's own.

    Each call begins at the answer to the last, and the first at `near`, if that is given.
    """

    def __init__(self, kinks: Kinks | None, bounds: Bounds | None, run: Run, near: Floats | None = None) -> None:
        if kinks is not None and (kinks.floor > kinks.ceiling).any():
            raise Infeasible
        self.kinks = kinks
        self.bounds = bounds
        self.run = run
        self._last = near

    def contains(self, theta: Floats) -> bool:
        return self.kinks is None or bool(((self.kinks.floor <= theta) & (theta <= self.kinks.ceiling)).all())

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, noise: Floats) -> Candidate:
        assert hessian is not None
        kinks = self.kinks
        if kinks is None:
            return Candidate(theta + hessian.newton(gradient, noise).step)
        point = np.clip(theta if self._last is None else self._last, kinks.floor, kinks.ceiling)
        for _ in range(50 * len(theta) + 100):
            move = point - theta
            left, right = kinks.subdifferential(point)
            slope = gradient
            if move.any():
                slope = slope + hessian.times(move, self._in_doubt(hessian, gradient, move, left, right))
            excess = np.maximum(slope + left, -slope - right)
            rounding = noise + GRADIENT_ROUNDING * (np.abs(slope) + hessian.norms * (hessian.norms @ np.abs(move)))
            if (excess <= rounding).all() or self.run.expired:
                break
            free = self._freed(hessian, left == right, np.where(excess > rounding, excess, 0))
            rising = (slope + right)[free] < 0
            slopes = np.where(rising, right[free], left[free])
            moved = self._descend(_Block(hessian, free), point[free], rising, slope[free] + slopes, rounding[free])
            norms = hessian.norms[free]
            is_rounding = norms @ np.abs(moved - point[free]) <= GRADIENT_ROUNDING * (norms @ np.abs(moved))
            point[free] = moved
            if is_rounding:
                break
        self._last = point
        if self.bounds is None:
            return Candidate(point, is_exact=True)
        beyond_kinks = -slope - np.clip(-slope, *kinks.slopes(point))
        prices = np.where(np.abs(beyond_kinks) > rounding, beyond_kinks, 0)
        return Candidate(point, multipliers=self.bounds.multipliers(point, prices), is_exact=True)

    def _in_doubt(self, hessian: Quadratic, gradient: Floats, move: Floats, left: Floats, right: Floats) -> Mask | None:
        """Of wide data, the coordinates that the move could free. The others' slopes cannot change by enough."""
        if not hessian.is_wide or self.bounds is not None:  # a bound's price needs its slope
            return None
        return np.maximum(gradient + left, -gradient - right) >= -hessian.norms * np.sqrt(hessian.form(move))

    def _freed(self, hessian: Quadratic, is_free: Mask, excess: Floats) -> Indices:
        """The coordinates that are free already, and the fixed ones that would gain most."""
        n_free = np.count_nonzero(is_free)
        count = max(n_free, LEAST_FREED)
        if hessian.root is not None:  # more free coordinates than rows would make the model singular
            count = min(count, max((hessian.root.shape[0] - n_free) // 2, LEAST_FREED))
        waiting = np.flatnonzero(~is_free & (excess > 0))
        if len(waiting) > count:
            gains = excess[waiting] / hessian.norms[waiting]
            waiting = waiting[np.argpartition(-gains, count)[:count]]
        is_free[waiting] = True
        return np.flatnonzero(is_free)

    def _descend(self, block: "_Block", at: Floats, rising: Mask, slope: Floats, noise: Floats) -> Floats:
        """The free coordinates after Newton steps within their pieces, fixing each that meets the end of its own."""
        assert self.kinks is not None
        floor, ceiling = self.kinks.piece(at, block.free, rising)
        moving = np.arange(len(at))
        while len(moving) and not self.run.expired:
            step = block.step(slope, noise, moving)
            end = np.clip(at + step, floor, ceiling)
            blocked = end != at + step
            if not blocked.any():
                return end
            to_kink = np.where(blocked, (end - at) / np.where(blocked, step, 1), np.inf)
            # Stopping at the first kink always gains. Clipping a longer step fixes more at once, and may gain more.
            ordered = np.sort(to_kink[blocked])
            lengths = np.unique([*ordered[[0, len(ordered) // 4, len(ordered) // 2, -1]], 1.0])
            ends = [np.where(to_kink <= length, end, at + length * step) for length in lengths]
            moves = np.array(ends) - at
            changes = block.times(moves)
            best = int(np.argmin(np.vecdot(moves, slope + changes / 2)))
            slope = slope + changes[best]
            at = ends[best]
            moving = moving[to_kink[moving] > lengths[best]]
        return at


class _Block:
    """The Hessian in the `free` coordinates. It is copied out only if its factor cannot be updated."""

    def __init__(self, hessian: Quadratic, free: Indices) -> None:
        self.hessian = hessian
        self.free = free

    @cached_property
    def _own(self) -> Quadratic:
        block = self.hessian.restricted(self.free)
        if len(self.free) > LARGEST_EXACT and block.root is not None and block.root.shape[0] < len(self.hessian.norms):
            return Quadratic(matrix=block.gram, diagonal=LEAST_RIDGE * block.norms**2, is_regularized=True)
        return block

    def step(self, gradient: Floats, noise: Floats, moving: Indices) -> Floats:
        """Newton's step in the coordinates that are still `moving`."""
        updated = self.hessian.solve_within(self.free[moving], -gradient[moving])
        if updated is None:
            return self._own.newton(gradient, noise, moving).step
        step = np.zeros(len(gradient))
        step[moving] = updated
        return step

    def times(self, moves: Floats) -> Floats:
        """The change in the gradient for each row of `moves`."""
        return self.hessian.times_within(self.free, moves)
