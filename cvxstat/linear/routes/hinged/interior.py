"""A start for many hinges, by Mehrotra's interior-point method, as in Portnoy and Koenker (1997).

Only the hinges have a barrier. Each step is a quadratic model, which carries the priors and the constraints unchanged.
"""

from collections.abc import Iterator

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Weights, dense, robust_size
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.factor import Cholesky
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.hinged.crossover import projected
from cvxstat.linear.routes.hinged.working_set import Held, capacity
from cvxstat.linear.routes.newton import Step
from cvxstat.problems.run import Run
from cvxstat.rows.hinges import Hinges

MOST_STEPS = 200
PATIENCE = 15  # steps without progress, as where no point is feasible
FINEST_GAP = 1e-12  # of a typical z, where ties keep more hinges on their kinks than a working set can hold
CROSSOVER_GAP = 1e-7  # of a typical z: by then it is usually plain which hinges lie on their kinks
SHARP = 0.05  # of the distance of the nearest hinge that a working set cannot hold
PROGRESS = 0.9  # of the gap
TIED_HINGES = 1e-7  # of a typical z
TO_BOUNDARY = 0.9  # nearer than this, extreme quantiles take more steps
NEAREST = 0.999  # the same, once the gap is small
STEEP = 1e3  # times the number of hinges: a slope so steep that no hinge gains by crossing its restriction
WILD = 1e8  # times a typical z: a hinge that is further out is drawn in, since only its side matters
MANY_HINGES = 10_000  # from which it pays to pick out the near ones
BENT = 10  # times the gap: within this distance of its kink, a barrier changes a hinge's slope by a tenth or more
STEPS_AHEAD = 3  # a hinge is near if so many recent steps would take it to its kink
SPARE_HINGES = 100  # held beyond one for each parameter; further steps cost less than a larger working set would
SIDES = np.array([[1.0], [-1.0]])


def is_worthwhile(hinges: Hinges, size: int) -> bool:
    """Whether there are too many hinges to hold. If they only restrict, adding the broken ones is quicker."""
    down, up = hinges.finite_slopes
    return int(np.count_nonzero(up - down)) > capacity(size)


def interior_minimum(method: "InteriorPoint", run: Run) -> Candidate | None:
    """For hinges alone, their exact minimum; None if it is too degenerate to be found by a projection."""
    for _ in method.steps(run):
        if method.gap <= method.gentlest * CROSSOVER_GAP * method.size:
            active = np.flatnonzero(method.rates * method.size > method.gentlest * method.weights)
            if len(active) > capacity(len(method.theta)):
                return None
            if found := projected(method.hinges, method.theta, method.slopes, active):
                return found
    return None


def working_set(method: "InteriorPoint", run: Run) -> Held | None:
    """Go on until one working set holds every hinge whose side of its kink is in doubt; None if time runs out."""
    prepared, hinges = method.prepared, method.hinges
    count = prepared.size + SPARE_HINGES
    for _ in method.steps(run):
        if method.gap <= method.gentlest * SHARP * np.partition(hinges.distances(method.z), count)[count]:
            break
    if run.expired:
        return None
    distances = hinges.distances(method.z)
    chosen = np.argpartition(distances, count)[:count]
    tied = distances < TIED_HINGES * method.size
    if np.count_nonzero(tied) > count:
        chosen = _spanning(prepared, np.flatnonzero(tied), method.rates, capacity(prepared.size))
    return Held(chosen, np.where(tied, method.slopes, hinges.tangents(method.z)))


class InteriorPoint:
    """The state of the method, with each hinge's slopes divided by its weight.

    Of very many hinges, only those `near` their kinks have a barrier. The others keep their sides, and so their slopes,
    as in the constraint reduction of Tits, Absil and Woessner (2006).

    For the near ones, the two rows of `parts` are the positive and negative parts of z. Those of `slack` are how far
    the slope lies from the top and the bottom of its range. At the optimum, ``parts * slack`` is 0.
    """

    def __init__(self, prepared: Prepared, hinges: Hinges, step: Step, start: Floats) -> None:
        self.prepared = prepared
        self.hinges = hinges
        self.step = step
        self.theta = start
        self.size = robust_size(hinges.z(start)) or 1.0
        self.z = np.clip(hinges.z(start), -WILD * self.size, WILD * self.size)
        down, up = hinges.finite_slopes
        widths = np.abs(up - down)
        self.weights = np.where(widths > 0, widths, widths.mean())
        steep = STEEP * len(hinges)
        self.bottom = np.maximum(hinges.down / self.weights, -steep)
        self.top = np.minimum(hinges.up / self.weights, steep)
        ends = np.abs([self.bottom, self.top])
        self.gentlest = float(ends.min(where=ends > 0, initial=np.inf))
        # A slope starts at 0 if that is inside its range, and else half a unit from the end that is nearer to 0.
        first = np.where((self.bottom < 0) & (self.top > 0), 0.0, np.clip(0.0, self.bottom + 0.5, self.top - 0.5))
        self.near: Indices | slice = slice(None)
        self.slack = np.array([self.top - first, first - self.bottom])
        # Equal barriers on both sides would draw an extreme quantile far from the data, and double the steps.
        self._barriers = np.where(np.isfinite(hinges.up - hinges.down), np.sqrt(2 * self.slack), 1.0)
        self.parts = np.maximum(SIDES * self.z, 0) + self.size / 2
        self.parts /= np.maximum(self.slack, 1)  # so that a steep side starts as well centred as the others
        self.slopes = self.weights * first  # of all the hinges, in the user's units
        self.rates = np.zeros(len(hinges))  # at which those change with z
        self._near_weights = self.weights
        self._travel = np.zeros(len(hinges))  # how far each z has lately been moving in a step
        self._bent = np.where(widths > 0, BENT, 0.0)  # a barrier on a restriction that is not near only gets in the way
        self.gap = self._mean_product(self.parts, self.slack)
        self._gaps: list[float] = []
        self.is_linear = not prepared.model.priors and not prepared.constraints

    def steps(self, run: Run) -> Iterator[None]:
        """Advance for as long as that gains, and pause after each step."""
        gaps = self._gaps
        while not run.expired and len(gaps) < MOST_STEPS and self.gap > self.gentlest * FINEST_GAP * self.size:
            self._advance()
            gaps.append(self.gap)
            run.step(self.gap / self.size)
            if len(gaps) > PATIENCE and self.gap > PROGRESS * gaps[-PATIENCE]:
                return
            yield

    def _advance(self) -> None:
        """A predictor step towards the optimum, which shows how far to aim, and then the corrected step."""
        self._ratio = self.parts / self.slack
        self._near_rates = 1 / (self._ratio[0] + self._ratio[1])
        self.rates[self.near] = self._near_weights * self._near_rates
        self._hessian = self.prepared.objective.hinge_hessian(self.rates)
        smooth = self.prepared.smooth
        self._tangent = smooth.at(self.theta)
        if smooth.exists:  # no line search guards a step, so the model must lie above the priors
            self._hessian += smooth.hessian(self._tangent, damping=1.0)
        _, _, d_parts, d_slack = self._direction(np.zeros((2, 1)))
        primal, dual = self._lengths(d_parts, d_slack)
        reached = self._mean_product(self.parts + primal * d_parts, self.slack + dual * d_slack)
        target = self.gap * min(reached / self.gap, 1) ** 3
        products = target * self._barriers[:, self.near] - d_parts * d_slack
        move, change, d_parts, d_slack = self._direction(products / self.slack)
        share = max(TO_BOUNDARY, 1 - np.sqrt(self.gap / (self.gentlest * self.size)))
        primal, dual = (min(share, NEAREST) * length for length in self._lengths(d_parts, d_slack))
        if not isinstance(self.near, slice):
            approach = change / self.z
            approach[self.near] = 0
            primal = min(primal, TO_BOUNDARY / max(TO_BOUNDARY, -approach.min()))
            dual = dual if self.is_linear else primal
        self.theta = self.theta + primal * move
        self.z += primal * change
        self.parts += primal * d_parts
        self.slack += dual * d_slack
        self.gap = self._mean_product(self.parts, self.slack)
        if len(self.z) >= MANY_HINGES and self._gaps:
            # Travel fades only as the gap does. So where far hinges block the steps, more and more of them are near.
            self._travel *= min(self.gap / self._gaps[-1], 1)
            np.maximum(self._travel, np.abs(change), out=self._travel)
            self._choose_near()
        self._set_slopes(0.0)

    def _choose_near(self) -> None:
        """Give a barrier to the hinges that have come near their kinks, and take it from those that have left."""
        is_near = np.abs(self.z) <= STEPS_AHEAD * self._travel + self.gap * self._bent
        before = np.arange(len(self.z)) if isinstance(self.near, slice) else self.near
        is_above = self.z[before] > 0
        stays = is_near[before] | (is_above != (self.slack[0] < self.slack[1]))  # or its slope is of the other side
        gone = before[~stays]
        self.slopes[gone] = self.weights[gone] * np.where(is_above[~stays], self.top[gone], self.bottom[gone])
        self.rates[gone] = 0

        is_near[before] = False
        new = np.flatnonzero(is_near)
        z, width = SIDES * self.z[new], self.top[new] - self.bottom[new]
        least = np.minimum(self.gap / np.abs(z[0]), 0.5)  # the slack on its own side that centres it
        self.slack = np.hstack([self.slack.compress(stays, axis=1), np.where(z > 0, least, width - least)])
        self.parts = np.hstack([self.parts.compress(stays, axis=1), np.maximum(z, 0) + self.gap / (width - least)])
        self.near = np.concatenate([before[stays], new])
        self._near_weights = self.weights[self.near]
        self.gap = self._mean_product(self.parts, self.slack)

    def _set_slopes(self, shift: Weights) -> None:
        self.slopes[self.near] = self._near_weights * (self.top[self.near] - self.slack[0] + shift)

    def _direction(self, aim: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The changes in θ, z, `parts` and `slack` that would take `parts` to `aim` if `slack` stayed."""
        shift = self._near_rates * (self.z[self.near] - aim[0] + aim[1])
        self._set_slopes(shift)
        gradient = self._tangent.gradient + self.hinges.gradient(self.slopes)
        move = self.step.minimize(self._hessian, gradient, self.theta, self._tangent.rounding).theta - self.theta
        change = self.hinges.change(move)
        d_slack = -SIDES * (shift + self._near_rates * change[self.near])
        return move, change, aim - self.parts - self._ratio * d_slack, d_slack

    def _lengths(self, d_parts: Floats, d_slack: Floats) -> tuple[float, float]:
        """The longest primal and dual steps, up to 1. Only a linear program lets the two differ."""
        primal = 1 / max(1.0, -(d_parts / self.parts).min())
        dual = 1 / max(1.0, -(d_slack / self.slack).min())
        return (primal, dual) if self.is_linear else (min(primal, dual), min(primal, dual))

    def _mean_product(self, parts: Floats, slack: Floats) -> float:
        return float(((parts * slack) @ self._near_weights).sum() / (2 * self._near_weights.sum()))


def _spanning(prepared: Prepared, tied: Indices, rates: Floats, count: int) -> Indices:
    """About `count` of the tied hinges that pin θ as all of them do: a sample in proportion to their leverage."""
    assert prepared.hinges is not None
    factor = Cholesky.ridged(dense(prepared.objective.hinge_hessian(rates).gram))
    inverse = factor.solve(np.eye(prepared.size))
    leverage = np.empty(len(tied))
    for block in row_blocks(len(tied), prepared.size):
        rows = prepared.hinges.jacobian(tied[block])
        leverage[block] = rates[tied[block]] * np.abs((rows * (rows @ inverse)).sum(axis=1))
    return tied[np.random.default_rng(0).random(len(tied)) * leverage.sum() < count * leverage]
