"""Coordinate exchange (Meyer and Nachtsheim, 1995; Jones and Goos, 2007), annealed in a population of designs.

A sweep visits each run, and then each whole plot. There each design picks one of the nearby settings, with a chance
that falls exponentially in its loss. As the temperature drops, copies of the best designs replace the worst.
"""

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.design.coordinate.chains import SheetModel
from cvxstat.design.coordinate.lattice import Lattice, ListedLattice
from cvxstat.design.coordinate.penalty import LimitPenalty
from cvxstat.design.exact.search import AGREEING, SAME_LOSS
from cvxstat.design.exact.task import IMPROVEMENT
from cvxstat.problems.run import Run

HOTTEST = 0.5  # relative to the median cost of the cheapest step away from a local optimum
COLDEST = 0.1
PLOT_COOLING = 0.5  # a plot's steps undo more of what has been learnt
SWEEPS = 16
MOST_DESCENTS = 30  # sweeps without noise
FIRST_DESCENTS = 3
SHORT_SWEEP = 100  # runs, which are visited however late it is
REPLACED = 0.15  # the share of the designs, after each sweep
MOST_CHECKED = 3  # designs that are held against curved constraints after a sweep
PREPARED_ENTRIES = 100_000  # in the trials that are prepared at one time, so that they stay in the cache


class Annealing:
    """Each design's `codes`, designs × runs × factors, and the `best` allowed one so far. It stops at the `goal`."""

    def __init__(
        self,
        sheet: SheetModel,
        lattice: Lattice,
        penalty: LimitPenalty | None,
        goal: float,
        rng: np.random.Generator,
        run: Run,
    ) -> None:
        self._sheet = sheet
        self._lattice = lattice
        self._penalty = penalty
        self._goal = goal
        self._rng = rng
        self._run = run
        self._step_costs: tuple[list[Floats], list[Floats]] = [], []  # of the runs and the plots, in the last sweep
        self.best: Indices | None = None
        self.loss = np.inf

    @property
    def is_done(self) -> bool:
        return self.loss <= self._goal or self._run.expired

    def start(self, codes: Indices) -> None:
        self.codes = codes
        self.chains = self._sheet.chains(self._lattice.points(codes.reshape(-1, codes.shape[2])), len(codes))
        self._record()

    def descend(self, most_sweeps: int = MOST_DESCENTS) -> None:
        """Sweep without noise until no design moves. One sweep is made however late it is, so that designs span."""
        for _ in range(most_sweeps):
            before = self.codes.copy()
            self._sweep(np.zeros(2))
            is_settled = np.array_equal(before, self.codes) and (self._penalty is None or self.best is not None)
            if is_settled or self.is_done:
                break

    def anneal(self, n_sweeps: int) -> None:
        self.descend(FIRST_DESCENTS)
        if self._penalty is None and np.count_nonzero(self.chains.true_losses() < self.loss + SAME_LOSS) >= AGREEING:
            return  # so many descents found the best design by themselves that annealing has nothing to add
        scales = np.array([_typical(costs) for costs in self._step_costs]) * [1, PLOT_COOLING]
        for temperature in np.geomspace(HOTTEST, COLDEST, n_sweeps):
            if self.is_done:
                return
            self._sweep(temperature * scales, is_culled=True)
        self.descend()

    def _sweep(self, temperatures: Floats, is_culled: bool = False) -> None:
        """At one temperature for the runs, and another for the plots."""
        self._step_costs = [], []
        n_designs, n_runs, n_factors = self.codes.shape
        trials = self._lattice.run_trials(self.codes, self._rng)
        batch = max(PREPARED_ENTRIES // (trials.shape[2] * self.chains.rows[:, :, 0].size), 1)
        for first in range(0, n_runs, batch):
            if self._may_stop(first):
                break
            some = trials[:, first : first + batch]
            groups = np.broadcast_to(self._sheet.groups[first : first + batch, None], some.shape[:3])
            rows = self._sheet.rows(self._lattice.points(some.reshape(-1, n_factors)), groups)
            for place in range(some.shape[1]):
                runs = slice(first + place, first + place + 1)
                self._visit(runs, some[:, place, :, None], rows[:, :, place], temperatures[0], self._step_costs[0])
        for group, runs in enumerate(self._sheet.group_runs if self._lattice.is_hard.any() else ()):
            if self._may_stop(runs.start):
                break
            trials = self._lattice.plot_trials(self.codes[:, runs], self._rng)
            rows = self._sheet.rows(
                self._lattice.points(trials.reshape(-1, n_factors)), np.full(trials.shape[:3], group)
            )
            self._visit(runs, trials, rows[..., 0, :], temperatures[1], self._step_costs[1])
        self.chains.reset(self.chains.rows)
        merits = self._record()
        if is_culled:
            kept = np.argsort(merits)
            n_replaced = int(REPLACED * n_designs)
            kept[n_designs - n_replaced :] = kept[:n_replaced]
            self.codes = self.codes[kept]
            self.chains.keep(kept)
            if self._penalty is not None:
                self._penalty.rates = self._penalty.rates[kept]
        self._run.step(self.loss - self._goal)

    def _may_stop(self, visited: int) -> bool:
        return visited >= SHORT_SWEEP and self.best is not None and self._run.expired

    def _visit(self, runs: slice, trials: Indices, rows: Floats, temperature: float, costs: list[Floats]) -> None:
        """Let each design pick one of its `trials` for these runs."""
        changes = self.chains.changes(rows)
        if not temperature:
            costs.append(np.where(changes > IMPROVEMENT, changes, np.inf).min(axis=1))
        if self._penalty is not None:
            others = np.delete(self._positions(self.codes), runs, axis=1)
            changes += self._penalty.rates[:, None] * self._penalty.violations(others, self._positions(trials))
        if temperature:
            changes -= temperature * self._rng.gumbel(size=changes.shape)
        changes[:, 0] -= IMPROVEMENT
        picks = changes.argmin(axis=1)
        moved = self.chains.move(runs, rows, picks)
        self.codes[moved, runs] = trials[moved, picks[moved]]

    def _record(self) -> Floats:
        """Keep the best allowed design. Return the losses, with any penalties."""
        losses, merits = self.chains.true_losses(), self.chains.losses
        if self._penalty is not None:
            violations = self._penalty.adapt(self._positions(self.codes))
            merits = merits + self._penalty.rates * violations
            losses = np.where(violations > 0, np.inf, losses)
        for index in np.argsort(losses)[:MOST_CHECKED]:
            is_better = losses[index] < self.loss - IMPROVEMENT
            if is_better and (self._penalty is None or self._penalty.allows(self._positions(self.codes[index]))):
                self.best, self.loss = self.codes[index].copy(), float(losses[index])
        return merits

    def _positions(self, codes: Indices) -> Indices:
        assert isinstance(self._lattice, ListedLattice)
        return self._lattice.positions(codes)


def _typical(costs: list[Floats]) -> float:
    finite = np.ravel(costs)[np.isfinite(np.ravel(costs))]
    return float(np.median(finite)) if len(finite) else 0.0
