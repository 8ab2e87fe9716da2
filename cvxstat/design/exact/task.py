"""What the search and the proof share: the integer problem, the best design so far, and the work spent."""

from dataclasses import replace

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.certificate import DualBound
from cvxstat.design.exact.limits import Limits
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.problems.run import Run

INFORMATION_RIDGE = 1e-8  # of one run's information: it gives singular designs a finite loss
IMPROVEMENT = 2e-7  # the least fall in loss that counts, which is more than the ridge can feign


@record
class Allocation:
    """`counts` runs of the `chosen` candidates, which are sorted."""

    chosen: Indices
    counts: Indices

    @classmethod
    def of(cls, among: Indices, counts: Indices) -> "Allocation":
        used = np.flatnonzero(counts)
        used = used[np.argsort(among[used])]
        return cls(among[used], counts[used])

    def on(self, pool: Indices) -> Indices:
        """The counts laid out on a sorted pool that holds the chosen candidates."""
        counts = np.zeros(len(pool), int)
        counts[np.searchsorted(pool, self.chosen)] = self.counts
        return counts


def in_each_block(relaxed: ProposedDesign, dual: DualBound, sizes: Indices) -> tuple[ProposedDesign, DualBound]:
    """The best weights and their scores, repeated for the candidates of each block."""
    if len(sizes) == 1:
        return relaxed, dual
    chosen = np.add.outer(len(dual.scores) * np.arange(len(sizes)), relaxed.chosen).ravel()
    weights = np.outer(sizes / sizes.sum(), relaxed.weights).ravel()
    scores, sensitivity = np.tile(dual.scores, len(sizes)), np.tile(dual.sensitivity, len(sizes))
    return replace(relaxed, chosen=chosen, weights=weights), replace(dual, scores=scores, sensitivity=sensitivity)


class ExactTask:
    """The search's state. `work` is counted, in rough nanoseconds, and never timed: so a seed fixes the result.

    With blocks of several `sizes`, the model holds each candidate once for each block, one block after another.
    """

    def __init__(self, model: DesignModel, sizes: Indices, relaxed: ProposedDesign, dual: DualBound, run: Run) -> None:
        self.model = model
        self.n_runs = int(sizes.sum())
        self.relaxed = relaxed
        self.dual = dual
        self.run = run
        self.limits = Limits(model.allowed, sizes)
        if not self.limits.complete and dual.held is not None:
            self.limits.cut(dual.held, lasting=True)
        self.best: Allocation | None = None
        self.loss = np.inf
        self.work = 0.0
        self.proved = False

    def rows(self, chosen: Indices) -> Floats:
        """Whitened regressors, scaled so that a count of 1 adds their information to M."""
        return self.model.space.rows(chosen) / np.sqrt(self.n_runs)

    def offer(self, plan: Allocation) -> float:
        """Keep a design if it is the best so far. Return its loss, or infinity if it would be but is not allowed."""
        loss = self.model.loss(plan.chosen, plan.counts / self.n_runs)
        self.work += 1e5 + 10 * len(plan.chosen) * self.model.space.n**2 * self.model.space.n_scenarios
        if loss >= self.loss - IMPROVEMENT / 2:
            return loss
        if not self.allows(plan):
            return np.inf
        self.best, self.loss = plan, loss
        self.proved |= loss <= self.dual.loss + self.run.tol
        return loss

    def allows(self, plan: Allocation) -> bool:
        form = self.model.allowed.form
        self.work += 10 * (form.A.nnz + form.n) if self.limits.complete else 5e6 + 5e3 * form.rows
        return self.limits.allow(plan.chosen, plan.counts)
