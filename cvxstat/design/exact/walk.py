"""Tabu exchange on a pool of candidates (Fedorov, 1972; Harman, Bachratá and Filová, 2016).

Each step makes the best swap that does not undo a recent one, even if it loses. The walk may cross the linear
constraints, at a penalty that rises while it is outside them, since designs that obey equalities are rarely neighbours.
A run is replaced within its block, so the blocks keep their sizes.
"""

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.design.exact.limits import PoolRows
from cvxstat.design.exact.swaps import Position, position_of
from cvxstat.design.exact.task import IMPROVEMENT, INFORMATION_RIDGE, Allocation, ExactTask
from cvxstat.design.information.whitening import transformed, weighted_rows
from cvxstat.design.routes.selection import largest, shortlist

QUICK_FILL = 100_000  # entries in the pool's rows, up to which runs are chosen well however late it is
MOST_VACANCIES = 2000  # beyond which each run is chosen within one block
MOST_PAIRS = 100_000  # swaps weighed in one step, with one response
VIOLATION_ROUNDING = 1e-12  # a summed violation this small is rounding error
RECHECKED = 12  # swaps whose true loss is computed, where the changes only estimate it
LONGEST_TABU = 40  # steps
SCAN_BLOCK = 4096
SCAN_PENALTY = 10
LEAST_PENALTY = 1e-4  # in units of what one run is worth
MOST_PENALTY = 1e9


class Walk:
    """A design on the sorted `pool`, and the best allowed one that it has passed through."""

    def __init__(self, task: ExactTask, pool: Indices, plan: Allocation, rng: np.random.Generator) -> None:
        self.task = task
        self.pool = pool
        self.counts = plan.on(pool)
        self.rng = rng
        self.best: Allocation | None = None
        self.loss = np.inf
        self._rows = task.rows(pool)
        self._ridge = _ridge(task)
        self._blocks = task.limits.block_of(pool)
        self._low, self._high = task.limits.low[pool], task.limits.high[pool]
        self._on_pool = PoolRows(task.limits, pool) if len(task.limits.b) else None
        self._penalty = 1 / task.n_runs
        self._may_enter, self._may_leave = np.zeros((2, len(pool)), int)  # from which step on
        # No one length of tabu suits all problems, so each walk draws its own.
        self._absence = int(rng.integers(LONGEST_TABU // 3, LONGEST_TABU))
        self._stay = rng.uniform(0, 0.5)

    def fill(self, n_random: int) -> None:
        """Add runs until there are enough: `n_random` at random, and then each the best while there is time."""
        for added in range(self.task.n_runs - self.counts.sum()):
            vacancies = self._open()
            if added < n_random or (self.task.run.expired and self._rows.size > QUICK_FILL):
                self.counts[self.rng.choice(vacancies)] += 1
                continue
            if len(vacancies) > MOST_VACANCIES and len(self.task.limits.sizes) > 1:
                vacancies = vacancies[self._blocks[vacancies] == self._blocks[self.rng.choice(vacancies)]]
            changes = self._changes(self._position(spanning=True), 0 * self._rows[:, :1], self._rows[:, vacancies])
            self.counts[vacancies[changes[0].argmin()]] += 1

    def _open(self) -> Indices:
        """The candidates that can take another run."""
        limits = self.task.limits
        is_open = self.counts < self._high
        if len(limits.sizes) > 1:
            is_open &= (np.bincount(self._blocks, self.counts, len(limits.sizes)) < limits.sizes)[self._blocks]
            plain = self.pool % limits.allowed.m
            within_bound = is_open & (np.bincount(plain, self.counts)[plain] < limits.most[plain])
            is_open = within_bound if within_bound.any() else is_open
        return np.flatnonzero(is_open)

    def run(self, patience: int, most_work: float) -> None:
        """Step until `patience` steps bring nothing, or a few do once the task's work has passed `most_work`."""
        task, step, idle = self.task, 0, 0
        while idle < (patience if task.work < most_work else min(patience, 10)):
            position = self._position()
            inside = self._on_pool is None or self._on_pool.excess(self.counts).max() <= 0
            cuts = task.limits.n_cuts
            idle = 0 if inside and self._record(position) else idle + 1
            refused = task.limits.n_cuts > cuts
            if refused and self.best is not None and self.best is task.best:
                self.counts, refused = self.best.on(self.pool), False
                position = self._position()
            # A design that estimates nothing is of no use however short the time, and n swaps mend that.
            mending = position.loss == np.inf and step < task.model.space.n
            if task.proved or (task.run.expired and not mending):
                return
            idle -= mending
            self._penalty *= 0.7 if inside and not refused else 1.3
            self._penalty = min(max(self._penalty, LEAST_PENALTY / task.n_runs), MOST_PENALTY)
            step += 1
            if not self._swap(position, step, refused):
                return

    def newcomers(self, count: int) -> Indices:
        """About `count` candidates, out of all, that make the best swaps with the best design."""
        assert self.best is not None
        task, self.counts = self.task, self.best.on(self.pool)
        position, leaving = self._position(), self._leaving()
        if not len(leaving):
            return leaving
        on_pool = self._on_pool and self._current_limits()
        remainders = on_pool.without(self.counts, leaving) if on_pool else np.zeros(0)
        merits = np.full(task.model.space.m, np.inf)
        for block in np.array_split(np.arange(len(merits)), -(-len(merits) // SCAN_BLOCK)):
            changes = self._changes(position, self._rows[:, leaving], task.rows(block))
            self._keep_to_blocks(changes, leaving, block)
            if on_pool is not None:
                changes += self._violations(PoolRows(task.limits, block, on_pool.sizes), remainders) * SCAN_PENALTY
            merits[block] = changes.min(axis=0)
            if task.run.expired:
                break
        merits[task.limits.high == 0] = np.inf
        return shortlist(-merits, count // 2, -np.inf)

    def _position(self, spanning: bool = False) -> Position:
        used, model = np.flatnonzero(self.counts), self.task.model
        root = np.concatenate([weighted_rows(self._rows[:, used], self.counts[used]), model.space.prior], axis=1)
        self.task.work += 2e5 + (len(root) - 1) * 3e4 + root.size * model.space.n / 2
        return position_of(model, root, self._ridge, spanning)

    def _keep_to_blocks(self, changes: Floats, leaving: Indices, entering: Indices) -> None:
        if len(self.task.limits.sizes) > 1:
            changes[self._blocks[leaving, None] != self.task.limits.block_of(entering)] = np.inf

    def _record(self, position: Position) -> bool:
        if position.loss >= self.loss - IMPROVEMENT:
            return False
        plan, loss = Allocation.of(self.pool, self.counts), position.loss
        if loss < self.task.loss - IMPROVEMENT or not self.task.model.criterion.needs_regular:
            loss = self.task.offer(plan)
        if loss >= self.loss - IMPROVEMENT:
            return False
        self.best, self.loss = plan, loss
        return True

    def _changes(self, position: Position, leaving: Floats, entering: Floats) -> Floats:
        _, k, responses, n = entering.shape
        each = 3 + n / 16 if responses == 1 else 200 * responses
        self.task.work += position.effort(k * leaving.shape[1] * each, k * responses * n * (2 + n / 16))
        return position.changes(leaving, entering)

    def _current_limits(self) -> PoolRows:
        assert self._on_pool is not None
        if self._on_pool.n_cuts != self.task.limits.n_cuts:
            self._on_pool = PoolRows(self.task.limits, self.pool)
        return self._on_pool

    def _violations(self, on_pool: PoolRows, remainders: Floats) -> Floats:
        violations, entries = on_pool.violations(remainders)
        self.task.work += 3e5 + 8 * (entries + violations.size)
        return violations

    def _leaving(self) -> Indices:
        """The candidates that can spare a run, or a sample of them."""
        leaving = np.flatnonzero(self.counts > self._low)
        responses = self._rows.shape[2]
        most = max(MOST_PAIRS // (len(self.pool) * (1 if responses == 1 else 25 * responses)), 3)
        return leaving if len(leaving) <= most else self.rng.choice(leaving, most, replace=False)

    def _swap(self, position: Position, step: int, refused: bool) -> bool:
        """Make one swap, if there is any. From a design that was `refused`, it goes as far inside its cut as it can."""
        leaving = self._leaving()
        if not len(leaving):
            return False
        changes = self._changes(position, self._rows[:, leaving], self._rows)
        self._keep_to_blocks(changes, leaving, self.pool)
        changes[:, self.counts >= self._high] = np.inf
        changes[np.arange(len(leaving)), leaving] = np.inf
        violations = None
        if self._on_pool is not None:
            on_pool = self._current_limits()
            remainders = on_pool.without(self.counts, leaving)
            if refused:
                remainders[-1] += 2 * abs(on_pool.A[[-1]]).max()
                self._penalty = max(self._penalty, 1 / self.task.n_runs)
            violations = self._violations(on_pool, remainders)
        pair = self._choose(position, leaving, changes, violations, step)
        if pair is None:
            self._may_enter[:] = self._may_leave[:] = 0
            return True
        old, new = leaving[pair // len(self.pool)], pair % len(self.pool)
        self.counts[old] -= 1
        self.counts[new] += 1
        self._may_enter[old] = step + 1 + self.rng.integers(1, min(len(self.pool) // 2, self._absence) + 2)
        self._may_leave[new] = step + 1 + self.rng.integers(int(min(len(leaving), LONGEST_TABU) * self._stay) + 1)
        return True

    def _choose(
        self, position: Position, leaving: Indices, changes: Floats, violations: Floats | None, step: int
    ) -> int | None:
        """The flat index of a swap to a new record if there is one, and otherwise of the best that is not tabu."""
        estimated = not self.task.model.criterion.has_exact_swaps and position.loss < np.inf
        allowed = changes if violations is None else np.where(violations <= VIOLATION_ROUNDING, changes, np.inf)
        pair = int(allowed.argmin())
        if not estimated and allowed.flat[pair] < position.change_to(self.loss - 2 * IMPROVEMENT):
            return pair
        penalties = 0.0 if violations is None else self._penalty * violations
        merits = changes if violations is None else changes + penalties
        merits[:, self._may_enter > step] = np.inf
        merits[self._may_leave[leaving] > step] = np.inf
        pair = int(merits.argmin())
        if merits.flat[pair] == np.inf:
            return None
        if not estimated:
            return pair
        pairs = largest(-merits.ravel(), RECHECKED)
        pairs = pairs[merits.flat[pairs] < np.inf]
        return self._recheck(position, leaving, pairs, np.broadcast_to(penalties, merits.shape).flat[pairs])

    def _recheck(self, position: Position, leaving: Indices, pairs: Indices, penalties: Floats) -> int:
        model, Z = self.task.model, position.inverse_roots
        old = transformed(self._rows[:, leaving[pairs // len(self.pool)]], Z).swapaxes(0, 1)
        new = transformed(self._rows[:, pairs % len(self.pool)], Z).swapaxes(0, 1)
        swapped = np.eye(model.space.n) + new.mT @ new - old.mT @ old
        inverse_roots = Z @ np.linalg.inv(np.linalg.cholesky(swapped)).mT
        losses, guides = map(model.pooling.loss, model.criterion.guided_losses(inverse_roots))
        self.task.work += 3e5 + len(pairs) * (1e4 * len(Z) + 200 * Z.size)
        losses[penalties > self._penalty * VIOLATION_ROUNDING] = np.inf
        return int(pairs[losses.argmin() if losses.min() < self.loss - IMPROVEMENT else (guides + penalties).argmin()])


def _ridge(task: ExactTask) -> Floats:
    """A root of the ridge, shaped like the relaxation's support, which constraints may confine to a sliver."""
    chosen = task.relaxed.chosen
    spectrum = task.model.spectrum(chosen, np.full(len(chosen), 1 / len(chosen)))
    regular = task.model.criterion.needs_regular and not spectrum.is_singular
    shape = spectrum.root if regular else np.broadcast_to(np.eye(task.model.space.n), spectrum.vectors.shape)
    return shape * np.sqrt(INFORMATION_RIDGE / task.n_runs)
