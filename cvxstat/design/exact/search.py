"""The search for an exact design: walks from many starts, and an attempt at a proof."""

import numpy as np

from cvxstat.conic.feasibility import minimal_conflict
from cvxstat.core.errors import InfeasibleError, NoEstimateError, listed
from cvxstat.core.types import Indices
from cvxstat.design.allowed import AllowedWeights
from cvxstat.design.exact.limits import Limits
from cvxstat.design.exact.proof import prove
from cvxstat.design.exact.task import IMPROVEMENT, Allocation, ExactTask
from cvxstat.design.exact.walk import Walk
from cvxstat.design.routes.selection import largest, shortlist

STARTS = 30
AGREEING = 6
SAME_LOSS = 1e-5  # starts whose losses are this close have found the same design
SEARCH_WORK = 4.5e9
PROOF_WORK = 5e8
PATIENCE = 400  # steps without a record, on problems that are neither tiny nor huge
POOL = 1200
MOST_RENEWALS = 20
MOST_PROGRAMMED = 20_000  # candidates in an integer program
MOST_PROGRAMS = 30
TIE_BREAK = 1e-9  # noise on the scores, many of which are equal on a symmetric grid
RUNS_ROUNDING = 1e-6  # a share of the runs this far below a whole number is that number


class ExchangeSearch:
    """Without a number of `starts`, it makes up to `STARTS` within `SEARCH_WORK`, until `AGREEING` reach the best."""

    def __init__(self, task: ExactTask, starts: int | None, rng: np.random.Generator) -> None:
        self.task = task
        self.rng = rng
        self.starts = starts or STARTS
        self.most_work: float = np.inf if starts else SEARCH_WORK
        self.agreeing = starts or AGREEING
        self.reached: list[float] = []  # each start's least loss
        self.usable = np.flatnonzero(task.limits.high > 0)
        self.size = POOL + 2 * len(task.relaxed.chosen)
        self.required = np.union1d(np.flatnonzero(task.limits.low), task.relaxed.chosen)
        self.favoured = self._favoured()

    def best(self) -> Allocation:
        """The best allowed design found, or failing that, a design that is not allowed."""
        task, limits = self.task, self.task.limits
        if limits.bounds_conflict:
            raise self._infeasible()
        for start in range(self.starts):
            last = self._explore(*self._start(start))
            if start == 0 and task.best is None and task.model.allowed and not task.run.expired:
                self._explore_from_program()
            if start == min(2, self.starts - 1) and not task.proved and not task.run.expired:
                task.proved = prove(task, PROOF_WORK * max(self.starts / STARTS, 1))
            task.run.step(task.loss - task.dual.loss)
            agreeing = sum(loss < task.loss + SAME_LOSS for loss in self.reached)
            if task.proved or task.run.expired or task.work > self.most_work or agreeing >= self.agreeing:
                break
        return task.best or self._failed(last)

    def _favoured(self) -> Indices:
        """Candidates that the relaxation nearly uses."""
        scores = self.task.dual.scores
        if len(self.usable) <= self.size:
            return self.usable
        return shortlist(scores + TIE_BREAK * self.rng.random(len(scores)), self.size, 0.0)

    def _pool(self, *wanted: Indices) -> Indices:
        """All the usable candidates if they are few; otherwise those `wanted`, some favoured ones and some others."""
        if len(self.usable) <= self.size:
            return np.union1d(self.usable, self.required)
        some = [self.rng.choice(among, self.size // 3) for among in (self.favoured, self.usable)]
        pool = np.unique(np.concatenate([self.required, *wanted, *some]))
        if self.task.limits.high[pool].sum() < self.task.n_runs:
            pool = np.union1d(pool, largest(self.task.limits.high, self.task.n_runs))
        return pool

    def _start(self, start: int) -> tuple[Allocation, int]:
        """Part of a design, and how many runs to add at random. The first is the relaxation, rounded down."""
        task, relaxed, n = self.task, self.task.relaxed, self.task.model.space.n
        low, high = task.limits.low[self.required], task.limits.high[self.required]
        counts = np.zeros(len(self.required), int)
        # A singular optimum needs every one of its candidates.
        each = int(not task.model.criterion.needs_regular and len(relaxed.chosen) <= task.n_runs)
        each *= len(task.limits.sizes) == 1
        shares = (task.n_runs - each * len(relaxed.chosen)) * relaxed.weights
        counts[np.isin(self.required, relaxed.chosen)] = each + np.floor(shares + RUNS_ROUNDING)
        spare = counts.clip(low, high) - low
        kept = min(spare.sum(), task.n_runs - low.sum())
        if start:
            kept = max(kept - self.rng.integers(n, 3 * n + 1), 0)
        counts = low + self.rng.multivariate_hypergeometric(spare, kept)
        return Allocation.of(self.required, counts), int(self.rng.integers(1, n // 2 + 2)) if start else 0

    def _explore(self, plan: Allocation, n_random: int) -> Allocation:
        """Walk from a start, and return where the walk ends. A pool is renewed as long as that brings a gain."""
        task, newcomers, loss = self.task, np.zeros(0, int), np.inf
        for _ in range(MOST_RENEWALS):
            walk, work, record = Walk(task, self._pool(plan.chosen, newcomers), plan, self.rng), task.work, task.loss
            walk.fill(n_random)
            walk.run(self._patience(len(walk.pool)), self.most_work)
            if len(self.usable) <= self.size or task.proved or task.run.expired or walk.best is None:
                break
            affordable = len(self.usable) / len(walk.pool) < (task.work - work) / 1e5
            if walk.loss > loss - 10 * IMPROVEMENT or task.work > 1.5 * self.most_work:
                break
            if not affordable and walk.loss >= record:
                break
            plan, loss, newcomers = walk.best, walk.loss, walk.newcomers(self.size // 3)
        self.reached.append(min(loss, walk.loss))
        return Allocation.of(walk.pool, walk.counts)

    def _patience(self, pool: int) -> int:
        if len(self.usable) > self.size:
            return PATIENCE // 10
        return min(PATIENCE, 20 + pool * min(self.task.n_runs, pool) // 2)

    def _explore_from_program(self) -> None:
        """Walk from any counts that an integer program finds, or raise if it shows that there are none."""
        task, whole = self.task, len(self.usable) <= MOST_PROGRAMMED
        among = self.usable if whole else self._pool()
        for _ in range(MOST_PROGRAMS):
            counts, impossible = task.limits.whole_point(among, task.run.remaining)
            if impossible and whole:
                raise self._infeasible()
            if counts is None:
                return
            if task.allows(plan := Allocation.of(among, counts)):
                self._explore(plan, 0)
                return
            if task.limits.complete or task.run.expired:
                return

    def _failed(self, last: Allocation) -> Allocation:
        """Raise what is known of why no design was found, or else return the `last` that was tried."""
        task, model = self.task, self.task.model
        spectrum = model.spectrum(last.chosen, last.counts / task.n_runs)
        singular = model.loss_of(spectrum) == np.inf
        if task.proved and not singular:
            raise self._infeasible("both estimate the model and ")
        if task.proved or (singular and not task.run.expired):
            allowed = f" that satisfies {listed(model.constraints)}" if model.constraints else ""
            verb = "can" if task.proved else "was found to"
            raise NoEstimateError(
                f"With n_runs={task.n_runs}, no design{allowed} {verb} estimate {model.unestimable(spectrum)}. "
                "Add runs, or drop terms."
            )
        return last

    def _infeasible(self, also: str = "") -> InfeasibleError:
        return InfeasibleError(
            f"With n_runs={self.task.n_runs}, no whole numbers of runs can {also}satisfy "
            f"{listed(self._conflict())}, though fractions can. Change n_runs, or loosen the constraints."
        )

    def _conflict(self) -> list[str]:
        """The constraints, less each one without which whole numbers are still shown to fail."""
        task, constraints = self.task, self.task.model.constraints
        everything = np.arange(len(task.limits.low))

        def conflicts(names: list[str]) -> bool:
            rest = constraints.only(names)
            if not rest or task.run.expired:
                return False
            limits = Limits(AllowedWeights(rest.form, task.model.allowed.cap), task.limits.sizes)
            is_small = len(everything) <= MOST_PROGRAMMED
            return limits.bounds_conflict or (is_small and limits.whole_point(everything, task.run.remaining)[1])

        return minimal_conflict(list(constraints), conflicts)
