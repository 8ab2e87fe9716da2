"""The partial likelihood of proportional hazards (Cox, 1972), for rows that are at risk from an entry to an exit."""

from functools import reduce
from typing import ClassVar

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.arguments import require_memory
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats, Indices, Mask
from cvxstat.likelihoods.joint.base import JointExpansion, JointLikelihood, JointLoss, log_sums, require_exponentials
from cvxstat.likelihoods.links import capped_exp
from cvxstat.linalg.arrays import Weights, without_zeros
from cvxstat.linalg.matrix import Dense
from cvxstat.linalg.ranges import Ranges
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

LEAST_SUM = 1e-200  # of relative hazards: a smaller one is too near to underflow
MOST_BANDS = 30  # an η that needs more levels counts as outside the domain


@record
class Cox(JointLikelihood):
    """The loss ``Σ log Σ exp(ηⱼ - ηᵢ)``, over the events i and the rows j of their stratum that are then at risk.

    y has the columns time, event and entry. A row is at risk after its entry, up to and including its time. Under
    Efron's (1977) rule for `ties`, tied events leave the risk set by equal shares, and under Breslow's they all stay.
    If the likelihood `counts_rows`, a row of weight 3 is three tied rows. `levels` are each stratum's codes in the
    factors that make the strata.
    """

    ties: str = "efron"
    counts_rows: bool = False
    levels: pd.Index | None = None

    title: ClassVar[str] = "Cox regression"
    baseline: ClassVar[str] = "the baseline hazards"
    separation: ClassVar[str] = "rank each event first among the rows at risk (a monotone likelihood)"
    is_linear_in_weights = False  # its logarithms hold them too

    def loss_of(self, data: Observations) -> "RiskSets":
        return RiskSets(self, data.y, np.broadcast_to(data.weights, len(data)))

    def recession(self, data: Observations) -> Hinges:
        """No event's η may fall behind that of a row at risk."""
        higher, lower = self.loss_of(data).orderings(data.predictor.size)
        columns = data.predictor.indices[0].matrix.to_dense()
        offset = np.broadcast_to(data.predictor.offset, len(data))
        differences = Predictor.single(Dense(columns[higher] - columns[lower]), offset[higher] - offset[lower])
        return Hinges.of(differences, None, 1.0)

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        risk = self.loss_of(data)
        first, last = np.searchsorted(risk.term_times, [risk.start, risk.stop])
        require_exponentials(np.sum(last - first))
        rows, terms = _expanded(first, last)
        is_leaving = (risk.observed[rows] > 0) & (risk.term_times[terms] == risk.stop[rows] - 1)
        shares = risk.weights[rows] * (1 - is_leaving * risk.fractions[terms])
        return log_sums(etas[0][rows] + np.log(shares), terms, risk.term_weights) - risk.observed @ etas[0], []

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        return capped_exp(linear)

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        """The martingale residuals: each row's events, less those expected of it."""
        return -self.loss_of(data).at(eta).slopes / data.weights

    def information_covariance(self, data: Observations, at: JointExpansion, columns: Floats) -> Floats:
        """A row's information grows with its time at risk, and so moves with its score (Cox and Snell, 1968)."""
        scores, roots = at.shares(columns)
        return np.vecdot(roots, scores) / (data.weights if self.counts_rows else 1.0) @ roots

    def is_trusted(self, y: Floats, is_weighted: bool, has_prior: bool) -> bool:
        return not is_weighted


class RiskSets(JointLoss):
    """The distinct times of events, stratum by stratum, and the rows that are at risk at each.

    Attributes
    ----------
    times, strata : ndarray
        Those of each risk set.
    start, stop : ndarray of int
        The range of the risk sets that hold each row.
    events, event_times : ndarray of int
        The rows that have an event, and the risk set of each.
    observed : ndarray
        Each row's weight if it has an event, and else 0.
    term_times, term_weights, fractions : ndarray
        For each logarithm in the loss: its risk set, its weight, and the share of the tied events that has left.
    """

    def __init__(self, cox: Cox, y: Floats, weights: Floats) -> None:
        self.weights = weights
        self.observed = weights * y[:, 1]
        self.events = np.flatnonzero(self.observed)
        moments, ranks = np.unique(y[:, [0, 2]], return_inverse=True)
        exits, entries = ranks.reshape(-1, 2).T + len(moments) * cox.strata
        keys = np.unique(exits[self.events])
        self.strata, self.times = keys // len(moments), moments[keys % len(moments)]
        passed = np.append(0, np.cumsum(np.bincount(self.strata, minlength=cox.n_strata)))
        self.start, self.stop = np.searchsorted(keys, [entries, exits], side="right")
        self.event_times = self.stop[self.events] - 1
        self.at_risk = Ranges(self.start, self.stop, len(keys), self.start == passed[cox.strata])
        self._find_sets()

        self.totals = self.by_time(self.observed[self.events])
        n_terms = np.ones(len(keys), np.intp)
        if cox.ties == "efron":
            counts = np.ceil(self.totals) if cox.counts_rows else self.by_time(np.ones(len(self.events)))
            require_memory(100 * counts.sum(), "Efron's rule for so many events", 'Pass ties="breslow".')
            n_terms = counts.astype(np.intp)
        self.term_times, places = _expanded(np.zeros(len(keys), np.intp), n_terms)
        self.term_weights = (self.totals / n_terms)[self.term_times]
        self.fractions = places / n_terms[self.term_times]
        self.tied = np.flatnonzero(n_terms > 1)
        self.typical_curvature = float(self.totals.sum() / weights.sum()) or 1.0
        # By Jensen's inequality, with only the events at risk.
        self.least_value = float(self.term_weights @ np.log(self.totals[self.term_times] * (1 - self.fractions)))

    def _find_sets(self) -> None:
        """Risk sets that share a row are in one set. A row that is never at risk is alone in its own."""
        is_seen = self.start < self.stop
        size = len(self.times)
        first, last = self.start[is_seen], self.stop[is_seen] - 1
        is_last = np.cumsum(np.bincount(first, minlength=size) - np.bincount(last, minlength=size)) == 0
        self.time_sets = np.cumsum(is_last) - is_last
        self.sets = np.count_nonzero(is_last) + np.cumsum(~is_seen) - 1
        self.sets[is_seen] = self.time_sets[first]

    def by_time(self, values: Floats) -> Array:
        """The sums of the events' values."""
        return np.bincount(self.event_times, values, len(self.times))

    def at(self, eta: Floats, emphasis: Weights = 1.0) -> "RiskSums":
        """Each risk set's part of the loss is multiplied by its `emphasis`."""
        return RiskSums(self, eta, np.broadcast_to(emphasis, len(self.times)))

    def curvature_change(self, change: Floats) -> float:
        return float(np.ptp(change))

    def orderings(self, n_columns: int) -> tuple[Indices, Indices]:
        """Pairs of rows, such that if no first one's η is below its second's, no event's is below any in its risk set.

        One event leads each risk set. While each leader was at risk at the time before, they form a chain, and a row
        need only be compared with the last leader of each chain that it meets.
        """
        leaders = np.zeros(len(self.times), np.intp)
        leaders[self.event_times] = self.events
        is_chained = self.start[leaders[1:]] < np.arange(1, len(leaders))
        chain_ends = np.flatnonzero(~is_chained)
        seen = np.flatnonzero(self.start < self.stop)
        first, last = np.searchsorted(chain_ends, [self.start[seen], self.stop[seen] - 1])
        require_memory(24 * n_columns * np.sum(last - first), "The search for a monotone likelihood", "Add a prior.")
        rows, met = _expanded(first, last)
        higher = [leaders[:-1][is_chained], leaders[self.stop[seen] - 1], leaders[chain_ends[met]], self.events]
        lower = [leaders[1:][is_chained], seen, seen[rows], leaders[self.event_times]]
        pairs = np.array([np.concatenate(higher), np.concatenate(lower)])
        return tuple(pairs[:, pairs[0] != pairs[1]])


class RiskSums(JointExpansion):
    """The sums over the risk sets at one η. Each is of hazards relative to that risk set's entry in `levels`.

    A term's denominator is ``S - f D``: the weighted relative hazards at risk, less the fraction f of the events'. So a
    column's mean there is ``ρ (M - f E)``, where ρ is S over the denominator, and M and E are its two sums over S.
    """

    def __init__(self, risk: RiskSets, eta: Floats, emphasis: Floats) -> None:
        self.risk = risk
        self._add_hazards(eta)
        at_events = eta[risk.events] - self.levels[risk.event_times]
        self._event_hazards = risk.weights[risk.events] * np.exp(at_events)
        of_events = risk.by_time(self._event_hazards)
        denominators = self.sums[risk.term_times] - risk.fractions * of_events[risk.term_times]
        self._ratios = self.sums[risk.term_times] / denominators
        self._term_weights = risk.term_weights * emphasis[risk.term_times]

        self._observed = np.zeros(len(eta))
        self._observed[risk.events] = risk.observed[risk.events] * emphasis[risk.event_times]
        logs = np.log(denominators)
        self.value = float(self._term_weights @ logs - self._observed[risk.events] @ at_events)
        self.size = float(self._term_weights @ (np.abs(logs) + 1) - self._observed[risk.events] @ at_events)
        self._expected = self._exposed(self.moment(1, 0) / self.sums, self.moment(1, 1) / self.sums)
        self.slopes = self._expected - self._observed
        self.slope_sizes = self._expected + self._observed

    def _add_hazards(self, eta: Floats) -> None:
        """The level is the largest η of a set. Risk sets far below it, as after an outlier, form another band."""
        risk = self.risk
        self.levels, self.sums = np.full((2, len(risk.times)), np.nan)
        self._bands: list[tuple[Mask, Floats]] = []  # each one's risk sets, and the rows' weighted hazards
        for _ in range(MOST_BANDS):
            levels = np.full(risk.sets.max() + 1, -np.inf)
            np.maximum.at(levels, risk.sets, eta)
            hazards = risk.weights * np.exp(eta - np.where(np.isinf(levels), 0, levels)[risk.sets])
            sums = risk.at_risk.transposed_times(hazards)
            band = np.isnan(self.sums) & (sums > LEAST_SUM)
            self._bands.append((band, hazards))
            self.sums[band], self.levels[band] = sums[band], levels[risk.time_sets[band]]
            if not (band.any() and np.isnan(self.sums).any()):
                return
            eta = np.where(risk.at_risk.times(1.0 * np.isnan(self.sums)) > 0, eta, -np.inf)

    def moment(self, of_ratio: int, of_fraction: int) -> Array:
        """For each risk set, the weighted sum over its terms of these powers of ρ and f."""
        terms = self._term_weights * self._ratios**of_ratio * self.risk.fractions**of_fraction
        return np.bincount(self.risk.term_times, terms, len(self.sums))

    def _exposed(self, steps: Floats, spared: Floats) -> Floats:
        """Each row's hazard times the sum of the `steps` while it is at risk, less what its own event is `spared`."""
        risk = self.risk
        totals = reduce(np.add, (risk.at_risk.times((steps.T * band).T).T * hazards for band, hazards in self._bands)).T
        totals[risk.events] -= (spared[risk.event_times].T * self._event_hazards).T
        return totals

    def _means(self, columns: Floats) -> tuple[Floats, Floats]:
        """M, and for the tied times E."""
        risk = self.risk
        (_, hazards), *lower = self._bands
        at_risk = risk.at_risk.transposed_times(hazards, columns)
        for band, hazards in lower:
            at_risk[band] = risk.at_risk.transposed_times(hazards, columns)[band]
        at_risk /= self.sums[:, None]
        shares = self._event_hazards / self.sums[risk.event_times]
        leaving = sparse.csr_array((shares, (risk.event_times, risk.events)), shape=(len(self.sums), len(columns)))
        return at_risk, leaving[risk.tied] @ columns

    def _mean_sums(self, means: tuple[Floats, Floats], of_ratio: int, of_fraction: int) -> Floats:
        """As `moment`, with each term multiplied by its means of the columns."""
        at_risk, leaving = means
        sums = at_risk * self.moment(of_ratio + 1, of_fraction)[:, None]
        sums[self.risk.tied] -= leaving * self.moment(of_ratio + 1, of_fraction + 1)[self.risk.tied, None]
        return sums

    def hazard_means(self, columns: Floats) -> Floats:
        """For each risk set, minus the gradient along these columns of the logarithm of its baseline hazard."""
        return self._mean_sums(self._means(columns), 1, 0) / self.moment(1, 0)[:, None]

    def gram(self, columns: Floats) -> Floats:
        at_risk, leaving = self._means(columns)
        tied = self.risk.tied
        mixed = (at_risk[tied].T * self.moment(2, 1)[tied]) @ leaving
        of_means = Dense(at_risk).gram(self.moment(2, 0)) + Dense(leaving).gram(self.moment(2, 2)[tied])
        return Dense(columns).gram(self._expected) - of_means + mixed + mixed.T

    def trace_slopes(self, columns: Floats) -> Floats:
        """A row adds its chance in each term, times its squared distance from the mean less the mean of those."""
        squares = np.einsum("ij,ij->i", columns, columns)
        means, mean_squares = self._means(columns), self._means(squares[:, None])
        (at_risk, leaving), tied = means, self.risk.tied
        own, mixed, left = np.zeros((3, len(self.sums)))
        own[:] = np.einsum("ij,ij->i", at_risk, at_risk)
        mixed[tied] = np.einsum("ij,ij->i", at_risk[tied], leaving)
        left[tied] = np.einsum("ij,ij->i", leaving, leaving)

        def constants(power: int) -> Floats:
            of_means = self.moment(3, power) * own - 2 * self.moment(3, power + 1) * mixed
            of_means += self.moment(3, power + 2) * left
            return (2 * of_means - self._mean_sums(mean_squares, 1, power)[:, 0]) / self.sums

        centres = self._exposed(*(self._mean_sums(means, 1, power) / self.sums[:, None] for power in (0, 1)))
        products = np.einsum("ij,ij->i", columns, centres)
        return self._expected * squares - 2 * products + self._exposed(constants(0), constants(1))

    def shares(self, columns: Floats) -> tuple[Floats, Floats]:
        """Lin and Wei's (1989) score residuals. The roots leave out how the means move while a row is at risk."""
        risk, means = self.risk, self._means(columns)
        steps, spared = (self._mean_sums(means, 1, power) / self.sums[:, None] for power in (0, 1))
        expected = columns * self._expected[:, None] - self._exposed(steps, spared)
        at_events = self._mean_sums(means, 0, 0) / self.moment(0, 0)[:, None]
        scores = expected.copy()
        scores[risk.events] -= self._observed[risk.events, None] * (columns[risk.events] - at_events[risk.event_times])
        return scores, expected / np.sqrt(without_zeros(self._expected))[:, None]


def _expanded(first: Indices, last: Indices) -> tuple[Indices, Indices]:
    """For all the numbers in the ranges from `first` up to `last`: which range each is in, and the number."""
    counts = last - first
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (last - np.cumsum(counts))[owners]
