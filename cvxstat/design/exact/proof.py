"""Branch and bound on small problems: fix one candidate's count at a time, in all the open designs at once.

For any ellipsoid W, a design's loss is at least ``dual_loss(W) - log tr(W M)``. In a design with runs left to place,
the trace is at most what they would add where they reach furthest. W is first the relaxation's, and then the gradient
at a guess of the design's best completion, which the multiplicative algorithm improves.
"""

import numpy as np

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.exact.limits import ROW_ROUNDING
from cvxstat.design.exact.task import INFORMATION_RIDGE, Allocation, ExactTask
from cvxstat.design.information.spectrum import TINY_SIZE
from cvxstat.design.routes.selection import ranges
from cvxstat.design.routes.start import STRAY_WEIGHT, padded

MOST_CANDIDATES = 300
MOST_PROOF_ENTRIES = 2_000_000  # in any one array
MOST_GUESSES = 25
REVIVAL = 0.02  # of the mean guess, added to each, since the multiplicative algorithm cannot leave 0
LEAST_GUESS = 1e-30


def prove(task: ExactTask, allowance: float) -> bool:
    """Whether, within this much work, the task's best design is shown or made to be the best of all."""
    limits = task.limits
    hopeful = (1 - task.dual.scores <= _spare_slack(task)) & (limits.high > 0)
    alive = np.flatnonzero(hopeful | (limits.low > 0))
    if (
        len(alive) > MOST_CANDIDATES
        or len(alive) * (task.model.space.n_scenarios * task.model.space.n**2 + len(limits.b)) > MOST_PROOF_ENTRIES
    ):
        return False
    return _Tree(task, alive, task.work + allowance).exhaust()


def _spare_slack(task: ExactTask) -> float:
    """The most slack, summed over its runs, that a design can have and still beat the best."""
    if task.dual.loss == -np.inf:
        return np.inf
    return -task.n_runs * float(np.expm1(task.dual.loss - task.loss + task.run.tol))


class _Tree:
    """The candidates that may be in a better design, the most used first. Open designs are rows of `counts`."""

    def __init__(self, task: ExactTask, alive: Indices, most_work: float) -> None:
        self.task = task
        self.most_work = most_work
        self.shape = task.model.space.n_scenarios, task.model.space.n, task.model.space.n  # of a design's information
        limits, dual, used = task.limits, task.dual, task.relaxed
        everything = np.union1d(alive, used.chosen)
        weights = padded(used.chosen, used.weights, everything)[np.isin(everything, alive)]
        order = np.lexsort([-dual.scores[alive], -weights, limits.block_of(alive)])
        self.alive = alive = alive[order]
        rows, prior = task.rows(alive), task.model.space.prior
        self.moments = (rows.mT @ rows).swapaxes(0, 1).reshape(len(alive), np.prod(self.shape))
        self.known = (prior.mT @ prior + INFORMATION_RIDGE * np.eye(task.model.space.n)).ravel()
        self.slack = 1 - dual.scores[alive]
        self.charges = (dual.sensitivity[alive] - dual.scores[alive]) / task.n_runs
        self.capacity = limits.high[alive] - limits.low[alive]
        self.blocks = limits.block_of(alive)
        self.A, self.b = limits.A[:, alive].toarray(), limits.b
        self.counts = limits.low[alive][None]
        self.guesses = weights[order][None]

    @property
    def left(self) -> Indices:
        return self.task.n_runs - self.counts.sum(axis=1)

    @property
    def stopped(self) -> bool:
        return self.task.work > self.most_work or self.task.run.expired

    def exhaust(self) -> bool:
        for depth in range(len(self.alive)):
            if not self._branch(depth):
                return False
            self._keep(self._within_limits(depth + 1))
            self._offer(self.counts[self.left == 0])
            self._keep(self.left > 0)
            if len(self.counts):
                self._keep(self._promising(depth + 1))
            if self.stopped or not len(self.counts):
                break
        return not self.stopped

    def _keep(self, kept: Mask) -> None:
        self.counts, self.guesses = self.counts[kept], self.guesses[kept]

    def _branch(self, depth: int) -> bool:
        in_block = self.blocks == self.blocks[depth]
        left = self.task.limits.sizes[self.blocks[depth]] - self.counts @ in_block
        least = np.maximum(left - (self.capacity * in_block)[depth + 1 :].sum(), 0)
        most = np.minimum(left, self.capacity[depth])
        entries = np.maximum(most + 1 - least, 0).sum() * max(len(self.alive), len(self.known), len(self.b))
        if entries > MOST_PROOF_ENTRIES:
            return False
        parents, added = ranges(least, most + 1)
        self.counts, self.guesses = self.counts[parents], self.guesses[parents, 1:]
        self.counts[:, depth] += added
        self.task.work += 3e5 + 20 * entries
        return True

    def _within_limits(self, depth: int) -> Mask:
        """Which designs could still satisfy each linear row, and that on the slack."""
        A, b = np.vstack([self.A, self.slack]), np.r_[self.b, _spare_slack(self.task)]
        cheapest = A[:, depth:].min(axis=1) if depth < len(self.alive) else np.zeros(len(b))
        error = ROW_ROUNDING * (np.abs(A).max(axis=1) * self.task.n_runs + np.abs(b))
        return np.all(self.counts @ A.T + np.outer(self.left, cheapest) <= b + error, axis=1)

    def _inverse_roots(self, information: Floats) -> Floats:
        self.task.work += 1e5 + len(information) * (1e3 + 50 * len(self.known) + 20 * len(self.alive))
        return np.linalg.inv(np.linalg.cholesky(information.reshape(-1, *self.shape))).mT

    def _offer(self, designs: Indices) -> None:
        task = self.task
        inverse_roots = self._inverse_roots(self.known + designs @ self.moments)
        losses = task.model.pooling.loss(task.model.criterion.triangular_losses(inverse_roots))
        for index in np.argsort(losses):
            if losses[index] >= task.loss - task.run.tol or self.stopped:
                break
            task.offer(Allocation.of(self.alive, designs[index]))

    def _promising(self, depth: int) -> Mask:
        """Which designs might be completed to beat the best."""
        criterion, pooling = self.task.model.criterion, self.task.model.pooling
        goal = self.task.loss - self.task.run.tol
        exponent = 1 if criterion.is_determinant and criterion.needs_regular else 1 / 2  # Torsney (1983)
        moments, capacity, charges = self.moments[depth:], self.capacity[depth:], self.charges[depth:]
        fixed, left, charged = self.known + self.counts @ self.moments, self.left, self.counts @ self.charges
        self.guesses = self.guesses + REVIVAL * (self.guesses.mean(axis=1, keepdims=True) + STRAY_WEIGHT)
        promising, doubtful = np.ones(len(left), bool), np.arange(len(left))
        for _ in range(MOST_GUESSES):
            guesses = _shared_out(self.guesses[doubtful], left[doubtful], capacity)
            inverse_roots = self._inverse_roots(fixed[doubtful] + guesses @ moments)
            factors, losses = criterion.tangents(inverse_roots)
            shares = np.maximum(pooling.shares(losses), TINY_SIZE)
            losses = pooling.dual_loss(losses + np.log(shares))
            ellipsoids = (factors @ factors.mT * shares[..., None, None]).reshape(len(doubtful), -1)
            sensitivity = np.maximum(ellipsoids @ moments.T, 0)
            own = np.einsum("ki,ki->k", ellipsoids, fixed[doubtful])
            level = own + _most(sensitivity, left[doubtful], capacity)
            if self.charges.any():
                level = np.minimum(
                    level, own - charged[doubtful] + _most(sensitivity - charges, left[doubtful], capacity)
                )
            beaten = losses - np.log(np.maximum(level, TINY_SIZE)) >= goal
            promising[doubtful[beaten]] = False
            growth = sensitivity / np.maximum(1 + charges * self.task.n_runs, 0.1)
            self.guesses[doubtful] = guesses * (growth / growth.max(initial=TINY_SIZE)) ** exponent + LEAST_GUESS
            doubtful = doubtful[~beaten & (losses >= goal)]  # a guess that beats the best shows that no bound will do
            if not len(doubtful) or self.stopped:
                break
        return promising


def _shared_out(shares: Floats, totals: Indices, capacity: Indices) -> Floats:
    """Amounts in rough proportion to the `shares`, within the `capacity`, that sum to at most the `totals`."""
    for _ in range(4 if capacity.min() < totals.max() else 1):
        shares = np.minimum(shares * (totals / np.maximum(shares.sum(axis=1), LEAST_GUESS))[:, None], capacity)
    return shares


def _most(gains: Floats, totals: Indices, capacity: Indices) -> Floats:
    """The most that `totals` runs gain, with at most `capacity` on each candidate."""
    if capacity.min() >= totals.max():
        return totals * gains.max(axis=1)
    order = np.argsort(-gains, axis=1)
    taken = np.diff(np.minimum(np.cumsum(capacity[order], axis=1), totals[:, None]), axis=1, prepend=0)
    return np.einsum("kj,kj->k", taken, np.take_along_axis(gains, order, axis=1))
