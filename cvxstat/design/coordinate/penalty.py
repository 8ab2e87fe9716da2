"""The constraints as the annealing sees them: a penalty on each design, which rises for as long as it breaks them."""

import numpy as np

from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats, Indices
from cvxstat.design.exact.limits import ROW_ROUNDING, Limits, row_sizes

RISE = 2.0
FALL = 0.8
LEAST_RATE_SHARE = 1e-3  # of the first one
MOST_RATE = 1e9


class LimitPenalty:
    """The designs are given by each run's position among the candidates, along the last axis."""

    def __init__(self, limits: Limits, n_designs: int) -> None:
        self.limits = limits
        self._first_rate = 1 / limits.n_runs
        self.rates = np.full(n_designs, self._first_rate)
        self._read_rows()

    def _read_rows(self) -> None:
        """In units of what one run typically adds to them. A floor on a count is a row too."""
        limits = self.limits
        floored = np.flatnonzero(limits.low)
        require_memory(24.0 * len(limits.low) * (len(limits.b) + len(floored)), "The constraints", "State fewer.")
        sizes = row_sizes(limits.A)
        floors = np.equal.outer(np.arange(len(limits.low)), floored)
        self._columns = np.hstack([limits.A.T.toarray() / sizes, -1.0 * floors])
        bounds = np.r_[limits.b / sizes, -limits.low[floored]]
        self._bounds = bounds + ROW_ROUNDING * (np.abs(bounds) + limits.n_runs)

    def violations(self, others: Indices, trials: Indices) -> Floats:
        """Designs × trials, when each trial's runs join the `others`. It leaves out the others' own excess counts."""
        totals = self._columns[others].sum(axis=1)[:, None] + self._columns[trials].sum(axis=2)
        among_others = np.count_nonzero(trials[..., None] == others[:, None, None], axis=3)
        among_earlier = np.tril(trials[..., None] == trials[..., None, :], -1).sum(axis=3)
        beyond_cap = among_others + among_earlier >= self.limits.high[trials]
        return np.maximum(totals - self._bounds, 0).sum(axis=2) + beyond_cap.sum(axis=2)

    def adapt(self, designs: Indices) -> Floats:
        """Each design's violation. The rates rise where there is one."""
        violations = self.violations(designs[:, :0], designs[:, None])[:, 0]
        self.rates = (self.rates * np.where(violations > 0, RISE, FALL)).clip(
            LEAST_RATE_SHARE * self._first_rate, MOST_RATE
        )
        return violations

    def allows(self, design: Indices) -> bool:
        """By the constraints themselves. A design that breaks only a curved one adds a cut to the limits."""
        n_cuts = self.limits.n_cuts
        is_allowed = self.limits.allow(*np.unique(design, return_counts=True))
        if self.limits.n_cuts > n_cuts:
            self._read_rows()
        return is_allowed
