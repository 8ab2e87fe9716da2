"""A quadratic model under kinks and simple bounds, such as the lasso's or signs, by an active-set method.

Each coordinate is either fixed at a kink or a bound, or free on one linear piece. This is the method of Lawson and
Hanson (1974) for non-negative least squares, with several coordinates freed and fixed at a time.
"""

import numpy as np

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import FEW_COLUMNS, GRADIENT_ROUNDING, every, without_zeros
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
LEAST_SCREENED = 500  # coordinates: with fewer, all take part in every round
LEAST_KINK_SLACK = 0.05  # of the jump in the slope at a kink: a coordinate with less slack takes part from the start
FIRM_RIDGE = 1e-6  # of a coordinate's whole curvature
FORCING = 0.02  # the share of the gradient that an iterated step may leave, where the model is not exact anyway
SLACKNESS = 1e6  # times its rounding error: a gradient of 1e-9 of the residuals, beyond which iterating does not pay


def by_active_set(
    prepared: Prepared, start: Floats | None, run: Run, most_steps: int, to_rounding: bool = False
) -> Candidate:
    """Newton's method, where all that is not smooth is kinks and simple bounds.

    On a Hessian that is known by its products it stops short of rounding error, unless it is to go on `to_rounding`.
    """
    step = ActiveSet(prepared.kinks, prepared.restrictions.bounds, run, is_repeated=not to_rounding)
    if prepared.objective.reference_hessian.is_implicit and not to_rounding:
        step.slackness = SLACKNESS
        step.forcing = 0.0 if prepared.smooth.is_quadratic else FORCING
    return newton(prepared.smooth, step, prepared.objective.start if start is None else start, run, most_steps)


class ActiveSet:
    """The `Step` of problems in which all that is not smooth is separable. With no `kinks`, it is Newton's own.

    Each call begins at the answer to the last, and the first at `near`, if that is given. A step that `is_repeated`
    until it is 0 may leave a coordinate that wants to move to the next.
    """

    slackness = 1.0  # the multiple of its rounding error at which a gradient counts as 0
    forcing = 0.0  # as in `Quadratic.step`

    def __init__(
        self,
        kinks: Kinks | None,
        bounds: Bounds | None,
        run: Run,
        near: Floats | None = None,
        is_repeated: bool = False,
    ) -> None:
        if kinks is not None and kinks.has_bounds and (kinks.floor > kinks.ceiling).any():
            raise Infeasible
        self.kinks = kinks
        self.bounds = bounds
        self.run = run
        self.is_repeated = is_repeated
        self._last = near
        self._held: tuple[Floats, Floats] | None = None  # the gradients between which 0 holds firmly

    def contains(self, theta: Floats) -> bool:
        return self.kinks is None or self.kinks.contains(theta)

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        assert hessian is not None
        kinks = self.kinks
        if kinks is None:
            return Candidate(theta + hessian.step(gradient, self.slackness * rounding, self.forcing))
        point = kinks.clipped(theta if self._last is None else self._last)
        rounding = self.slackness * rounding
        is_dear = hessian.is_implicit or hessian.root is not None  # a product with all the columns
        working = self._working(kinks, gradient, theta, point) if is_dear else None
        if working is not None:
            block, own = _Block(hessian, working), point[working]
            self._rounds(block, kinks.on(working), gradient[working], theta[working], own, rounding[working])
            point[working] = own
            self._last = point
            if self.is_repeated and self.bounds is None:  # a bound's price needs its slope
                return Candidate(point, is_exact=True, is_finished=not self.run.expired)
        whole = _Block(hessian, np.arange(len(theta)))
        slope, negligible = self._rounds(whole, kinks, gradient, theta, point, rounding)
        self._last = point
        if self.bounds is None:
            return Candidate(point, is_exact=True, is_finished=not self.run.expired)
        beyond_kinks = -slope - np.clip(-slope, *kinks.slopes(point))
        prices = np.where(np.abs(beyond_kinks) > negligible, beyond_kinks, 0)
        multipliers = self.bounds.multipliers(point, prices)
        return Candidate(point, multipliers=multipliers, is_exact=True, is_finished=not self.run.expired)

    def _working(self, kinks: Kinks, gradient: Floats, theta: Floats, point: Floats) -> Indices | None:
        """The coordinates that are not firmly held at 0, if they are few."""
        if len(theta) < LEAST_SCREENED:
            return None
        if self._held is None:
            left, right = kinks.at_zero
            margin = LEAST_KINK_SLACK * (kinks.up - kinks.down)
            self._held = margin - right, -left - margin
        least, most = self._held
        working = np.flatnonzero((gradient <= least) | (gradient >= most) | (point != 0) | (theta != 0))
        return working if 0 < len(working) < FEW_COLUMNS * len(theta) else None

    def _rounds(
        self, block: "_Block", kinks: Kinks, gradient: Floats, theta: Floats, point: Floats, rounding: Floats
    ) -> tuple[Floats, Floats]:
        """Move the `point` to the minimum in a block's coordinates. Returns the slope there, and its rounding error."""
        norms = block.norms
        allowance = None  # what iterated steps may leave of the first excess
        for _ in range(50 * len(theta) + 100):
            move = point - theta
            left, right = kinks.subdifferential(point)
            slope = gradient + block.times(move[None])[0] if np.count_nonzero(move) else gradient
            excess = np.maximum(slope + left, -slope - right)
            if self.forcing and allowance is None:
                allowance = self.forcing * norms * np.max(excess / without_zeros(norms))
            if allowance is not None and not block.hessian.can_update(int(np.sum(left == right)) + 1):
                rounding = np.maximum(rounding, allowance)
            negligible = rounding + GRADIENT_ROUNDING * (np.abs(slope) + norms * (norms @ np.abs(move)))
            if every(excess <= negligible) or self.run.expired:
                break
            free = _freed(block, left == right, np.where(excess > negligible, excess, 0))
            rising = (slope + right)[free] < 0
            slopes = slope[free] + np.where(rising, right[free], left[free])
            ends = kinks.piece(point[free], free, rising)
            moved = self._descend(block.part(free), point[free], *ends, slopes, negligible[free])
            is_rounding = norms[free] @ np.abs(moved - point[free]) <= GRADIENT_ROUNDING * (norms[free] @ np.abs(moved))
            point[free] = moved
            if is_rounding:
                break
        return slope, negligible

    def _descend(
        self, block: "_Block", at: Floats, floor: Floats, ceiling: Floats, slope: Floats, rounding: Floats
    ) -> Floats:
        """The free coordinates after Newton steps within their pieces, fixing each that meets the end of its own."""
        moving = np.arange(len(at))
        while len(moving) and not self.run.expired:
            step = block.step(slope, rounding, moving, floor - at, ceiling - at)
            end = np.minimum(np.maximum(at + step, floor), ceiling)
            blocked = end != at + step
            if not np.count_nonzero(blocked):
                return end
            to_kink = np.where(blocked, (end - at) / np.where(blocked, step, 1), np.inf)
            # Stopping at the first kink always gains. Clipping a longer step fixes more at once, and may gain more.
            ordered = np.sort(to_kink[blocked])
            lengths = np.array(sorted({*ordered[[0, len(ordered) // 4, len(ordered) // 2, -1]], 1.0}))
            ends = np.where(to_kink <= lengths[:, None], end, at + lengths[:, None] * step)
            moves = ends - at
            changes = block.times(moves)
            best = int(np.argmin(np.vecdot(moves, slope + changes / 2)))
            slope = slope + changes[best]
            at = ends[best]
            moving = moving[to_kink[moving] > lengths[best]]
        return at


def _freed(block: "_Block", is_free: Mask, excess: Floats) -> Indices:
    """The coordinates that are free already, and the fixed ones that would gain most."""
    n_free = np.count_nonzero(is_free)
    count = max(n_free, LEAST_FREED)
    root = block.hessian.root
    if root is not None and not block.hessian.is_implicit and not block.is_ridged:
        # More free coordinates than rows would make the model singular.
        count = min(count, max((root.shape[0] - n_free) // 2, LEAST_FREED))
    waiting = (~is_free & (excess > 0)).nonzero()[0]
    if len(waiting) > count:
        gains = excess[waiting] / block.norms[waiting]
        waiting = waiting[np.argpartition(-gains, count)[:count]]
    is_free[waiting] = True
    return is_free.nonzero()[0]


class _Block:
    """The Hessian in the coordinates at some `positions`. It is copied out only if its factor cannot be updated."""

    def __init__(self, hessian: Quadratic, positions: Indices) -> None:
        self.hessian = hessian
        self.positions = positions
        self.norms = hessian.norms[positions]

    def part(self, places: Indices) -> "_Block":
        return _Block(self.hessian, self.positions[places])

    @cached_property
    def is_ridged(self) -> bool:
        """Whether a diagonal keeps it well conditioned in all but a few coordinates, however many are free."""
        diagonal = self.hessian.diagonal
        if diagonal is None:
            return False
        return int(np.count_nonzero(diagonal[self.positions] < FIRM_RIDGE * self.norms**2)) <= LEAST_FREED

    @cached_property
    def _own(self) -> Quadratic:
        block = self.hessian.restricted(self.positions)
        is_wide = block.root is not None and block.root.shape[0] < len(self.hessian.norms)
        if len(self.positions) > LARGEST_EXACT and is_wide and not block.is_implicit:
            if self.is_ridged and block.is_well_conditioned:
                return block
            return Quadratic(matrix=block.gram, diagonal=LEAST_RIDGE * block.norms**2, is_regularized=True)
        return block

    def step(self, gradient: Floats, rounding: Floats, moving: Indices, least: Floats, most: Floats) -> Floats:
        """Newton's step in the coordinates that are still `moving`.

        On collinear columns a proximal step serves, if it is close or if it goes beyond the `least` or the `most`.
        """
        step = np.zeros(len(gradient))
        updated = self.hessian.solve_within(self.positions[moving], -gradient[moving])
        if updated is not None:
            step[moving] = updated.solution
            if updated.is_close(rounding[moving]) or (step < least).any() or (step > most).any():
                return step
        if not self._own.is_implicit:
            return self._own.newton(gradient, rounding, moving).step
        block = self._own.restricted(moving)
        if not self.is_ridged:  # conjugate gradients diverge where kinks' slopes do not cancel along a flat direction
            block += Quadratic(diagonal=FIRM_RIDGE * block.norms**2)
        step[moving] = block.step(gradient[moving], rounding[moving], FORCING)
        return step

    def times(self, moves: Floats) -> Floats:
        """The change in the gradient for each row of `moves`."""
        if len(self.positions) == len(self.hessian.norms) and len(moves) == 1:
            return self.hessian.times(moves[0])[None]
        return self.hessian.times_within(self.positions, moves)
