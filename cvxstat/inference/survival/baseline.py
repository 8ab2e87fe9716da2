"""The baseline hazard of a Cox regression: Breslow's (1972) estimate, or under Efron's rule its counterpart."""

from typing import Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.rows.observations import Observations


@record
class Accumulated:
    """One stratum's cumulative hazard up to some times. Before its first event, `logs` is -inf.

    If the coefficients were known, `logs` would have these `variances` (Tsiatis, 1981). Its gradient in them is minus
    the `means`.
    """

    logs: Floats
    variances: Floats
    means: Floats | None


@record
class Baseline:
    """The steps of the cumulative hazard where every column is 0, in the order of their `strata` and their `times`.

    Each step has its logarithm, its relative variance, and the columns' `means` over its risk set, which a large pickle
    leaves behind. `ends` holds the last time at which each stratum was observed.
    """

    strata: Indices
    times: Floats
    log_steps: Floats
    variances: Floats
    means: Floats | None
    ends: Floats

    @classmethod
    def of(cls, data: Observations, theta: Floats) -> Self:
        cox, centre = data.likelihood, data.layout.centre
        risk = cox.loss_of(data)
        sums = risk.at(data.eta(theta))
        events = sums.moment(1, 0)
        log_steps = np.log(events / sums.sums) - sums.levels - centre @ theta
        means = sums.hazard_means(data.predictor.indices[0].matrix.to_dense()) + centre
        ends = np.full(cox.n_strata, -np.inf)
        np.maximum.at(ends, cox.strata, data.y[:, 0])
        return cls(risk.strata, risk.times, log_steps, sums.moment(2, 0) / events**2, means, ends)

    def steps_of(self, stratum: int) -> slice:
        return slice(*np.searchsorted(self.strata, [stratum, stratum + 1]))

    def accumulated(self, stratum: int, times: Floats, with_means: bool = False) -> Accumulated:
        own = self.steps_of(stratum)
        passed = np.searchsorted(self.times[own], times, side="right")
        log_steps = self.log_steps[own]

        def log_sums(logs: Floats) -> Floats:
            return np.logaddexp.accumulate(np.append(-np.inf, logs))[passed]

        logs = log_sums(log_steps)
        divisors = np.where(passed > 0, logs, 0.0)
        variances = np.exp(log_sums(2 * log_steps + np.log(self.variances[own])) - 2 * divisors)
        if not with_means or self.means is None:
            return Accumulated(logs, variances, None)
        level = log_steps.max(initial=-np.inf)
        weighted = np.pad(self.means[own] * np.exp(log_steps - level)[:, None], ((1, 0), (0, 0)))
        factors = np.exp(np.where(passed > 0, level - divisors, 0.0))
        return Accumulated(logs, variances, np.cumsum(weighted, axis=0)[passed] * factors[:, None])
