"""Logistic regression given the number of cases in each stratum, on which the stratum's own effect has no bearing.

The loss is that of logistic regression at any effect, plus the logarithm of the chance of the stratum's number of
cases. That chance is a mean of the count's characteristic function over N evenly spaced frequencies, exactly so if no
other possible count is a multiple of N away. At the effect that makes the observed count the expected one, counts far
away and high frequencies are both below rounding error. So a stratum of any size needs at most about 30 frequencies.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import sparse, special

from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats, Indices
from cvxstat.likelihoods.binomial import Binomial
from cvxstat.likelihoods.joint.base import JointExpansion, JointLikelihood, JointLoss, log_sums, require_exponentials
from cvxstat.linalg.arrays import without_zeros
from cvxstat.linalg.matrix import Codes, Dense, side_by_side
from cvxstat.rows.effects import Effects, Factors
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

NEGLIGIBLE_EXPONENT = 45.0  # minus the logarithm of a term that is below rounding error
MOST_STEPS = 200
STEP = 1e-3  # in η, of a second difference
# How far a stratum's expected count may be from the observed one, as a share of 1 plus its standard deviation.
NEAR, BALANCED = 1e-2, 1e-10

_LOGISTIC = Binomial()


@record
class ConditionalLogistic(JointLikelihood):
    """The loss ``log Σ exp(z @ η) - y @ η`` of each stratum, over the outcomes z that have as many cases as y.

    If the weights `are_trials`, y is the share of cases among them. Otherwise a stratum's rows all have its weight.
    """

    are_trials: bool = False

    title: ClassVar[str] = "conditional logistic regression"
    baseline: ClassVar[str] = "the absorbed effects"
    has_trials = True

    def loss_of(self, data: Observations) -> "MatchedSets":
        return MatchedSets(self, data.y, np.broadcast_to(data.weights, len(data)))

    def unconditional(self, data: Observations, eta: Floats) -> Observations:
        """The logistic model of these rows, with the effects at which each stratum expects the cases that it has."""
        factors = Factors((Codes(self.strata, self.n_strata),), spans_constant=True)
        return replace(data, likelihood=_LOGISTIC, effects=Effects(factors, self.loss_of(data).effects(eta, BALANCED)))

    def recession(self, data: Observations) -> Hinges | None:
        """No case may fall behind a control, so some threshold for each stratum must stay between them."""
        columns = side_by_side([data.predictor.indices[0].matrix, Codes(self.strata, self.n_strata)])
        seen = np.flatnonzero(self.loss_of(data).trials)
        return _LOGISTIC.recession(replace(data, predictor=Predictor.single(columns, data.predictor.offset)).rows(seen))

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        """It lists every outcome, so it serves small strata only."""
        sets = self.loss_of(data)
        counts = special.comb(sets.sizes, sets.cases).round()
        require_exponentials(counts @ np.maximum(sets.cases, 1))
        order = np.argsort(self.strata, kind="stable")
        trials = np.split(np.repeat(order, sets.trials[order].astype(int)), np.cumsum(sets.sizes[:-1]).astype(int))
        outcomes = [one for own, cases in zip(trials, sets.cases, strict=True) for one in combinations(own, int(cases))]
        rows = np.array([row for outcome in outcomes for row in outcome], np.intp)
        starts = np.cumsum([0, *map(len, outcomes)])
        choices = sparse.csr_array((np.ones(len(rows)), rows, starts), shape=(len(outcomes), len(data)))
        sums = np.repeat(np.arange(self.n_strata), counts.astype(int))
        return log_sums(choices @ etas[0], sums, sets.weights) - (sets.row_weights * data.y) @ etas[0], []

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        return special.expit(linear)

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        return data.y - special.expit(eta + self.loss_of(data).effects(eta, BALANCED)[self.strata])

    def log_probability(self, data: Observations, eta: Floats) -> float:
        trials = self.loss_of(data).trials
        log_orderings = -np.log1p(trials) - special.betaln(trials * data.y + 1, trials * (1 - data.y) + 1)
        return super().log_probability(data, eta) + float(log_orderings.sum())

    def is_trusted(self, y: Floats, is_weighted: bool, has_prior: bool) -> bool:
        return not is_weighted


class MatchedSets(JointLoss):
    """Each stratum's `sizes` in trials, its `cases` and its `weights`. One that can have no other outcome has none."""

    least_value = 0.0

    def __init__(self, likelihood: ConditionalLogistic, y: Floats, weights: Floats) -> None:
        self.y = y
        self.strata = likelihood.strata
        trials = weights if likelihood.are_trials else np.ones(len(y))
        self.weights = self.sums(weights) / self.sums(trials)
        is_informative = (self.sums(y) > 0) & (self.sums(1 - y) > 0)
        is_seen = is_informative[self.strata]
        self.trials = trials * is_seen
        self.row_weights = weights * is_seen
        self.sizes = self.sums(self.trials).round()
        self.cases = self.sums(self.trials * y).round()
        self.shares = np.where(is_informative, self.cases / np.maximum(self.sizes, 1), 0.5)
        self.sets = np.unique(np.where(is_seen, self.strata, -1 - np.arange(len(y))), return_inverse=True)[1]
        self.typical_curvature = float(np.average((self.shares * (1 - self.shares))[self.strata], weights=weights))

    def sums(self, values: Floats) -> Array:
        return np.bincount(self.strata, values)

    def at(self, eta: Floats) -> "Spectra":
        return Spectra(self, eta + self.effects(eta, NEAR)[self.strata])

    def curvature_change(self, change: Floats) -> float:
        return float(self.sums(self.trials * np.abs(change)).max())

    def effects(self, eta: Floats, tolerance: float) -> Floats:
        """Those at which each stratum expects its cases, by Newton's steps that are kept within a bracket."""
        highest, lowest = np.full((2, len(self.sizes)), [[-np.inf], [np.inf]])
        np.maximum.at(highest, self.strata, eta)
        np.minimum.at(lowest, self.strata, eta)
        log_odds = special.logit(self.shares)
        low, high = log_odds - highest, log_odds - lowest
        effects = log_odds - self.sums(self.trials * eta) / np.maximum(self.sizes, 1)
        for _ in range(MOST_STEPS):
            slopes, curvature = _LOGISTIC.derivatives(self.y, eta + effects[self.strata])
            excess, variances = self.sums(self.trials * slopes), self.sums(self.trials * curvature)
            is_far = np.abs(excess) > tolerance * (1 + np.sqrt(variances))
            if not is_far.any():
                break
            low, high = np.where(excess < 0, effects, low), np.where(excess > 0, effects, high)
            with np.errstate(all="ignore"):
                stepped = effects - excess / variances
            stepped = np.where((low < stepped) & (stepped < high), stepped, (low + high) / 2)
            effects = np.where(is_far, stepped, effects)
        return effects


@record
class _Frequency:
    """One frequency t of some `strata`: ``exp(i t) - 1`` for each, and their `rows` with their `places` among them."""

    strata: Indices
    turns: Array
    rows: Indices | slice
    places: Indices


class Spectra(JointExpansion):
    """The loss at an η that holds the effects.

    A mean given the count is a weighted mean over the frequencies, with complex weights. At each, the trials are
    independent, with the chance ``p + p q u`` in place of p, where ``u = (exp(i t) - 1) / (q + p exp(i t))``.
    """

    def __init__(self, sets: MatchedSets, eta: Floats) -> None:
        self.sets = sets
        self._eta = eta
        self._p, self._q = special.expit(eta), special.expit(-eta)
        self._variances = self._p * self._q
        self._choose_frequencies(np.nan_to_num(sets.sums(sets.trials * self._variances)))
        terms = [self._term(frequency) for frequency in self._frequencies()]
        totals = np.ones(len(sets.sizes))  # the term of the frequency 0
        for frequency, term in zip(self._frequencies(), terms, strict=True):
            totals[frequency.strata] += term.real
        self._totals, self._terms = totals, terms
        self._mean, self._mean_square = np.zeros((2, len(eta)))  # of u
        for frequency, weights, u in self._tilts():
            weighted = weights[frequency.places] * u
            self._mean[frequency.rows] += weighted.real
            self._mean_square[frequency.rows] += (weighted * u).real

        losses = float(sets.row_weights @ _LOGISTIC.loss(sets.y, eta))
        log_chances = np.log(totals / self._periods)
        self.value = losses + float(sets.weights @ log_chances)
        self.size = losses + float(sets.weights @ (1 + np.abs(log_chances)))
        above, below, tilt = (1 - sets.y) * self._p, sets.y * self._q, self._variances * self._mean
        self.slopes = sets.row_weights * (above - below + tilt)
        self.slope_sizes = sets.row_weights * (above + below + np.abs(tilt))

    def _choose_frequencies(self, variances: Floats) -> None:
        """Bernstein's inequality bounds the chance of far counts, and ``exp(-variance (1 - cos t))`` bounds a term."""
        sets = self.sets
        far = NEGLIGIBLE_EXPONENT / 3 + np.sqrt(NEGLIGIBLE_EXPONENT**2 / 9 + 2 * NEGLIGIBLE_EXPONENT * variances)
        furthest = np.minimum(np.maximum(sets.cases, sets.sizes - sets.cases), np.ceil(far))
        self._periods = 2 * np.ceil(furthest / 2) + 1  # odd, since at t = π a row's factor can be 0
        highest = np.arccos(1 - NEGLIGIBLE_EXPONENT / np.maximum(variances, NEGLIGIBLE_EXPONENT / 2))
        self._counts = (highest * self._periods / (2 * np.pi)).astype(int)

    def _frequencies(self) -> Iterator[_Frequency]:
        """The positive ones. Each stands for its negative too, which gives the conjugate."""
        codes = self.sets.strata
        for number in range(1, self._counts.max() + 1):
            is_needed = self._counts >= number
            strata = np.flatnonzero(is_needed)
            rows = slice(None) if is_needed.all() else np.flatnonzero(is_needed[codes])
            turns = np.expm1(2j * np.pi * number / self._periods[strata])
            yield _Frequency(strata, turns, rows, (np.cumsum(is_needed) - 1)[codes[rows]])

    def _term(self, frequency: _Frequency) -> Array:
        """Twice the characteristic function of the count less its observed value."""
        rows, places = frequency.rows, frequency.places
        turns, trials = frequency.turns[places], self.sets.trials[rows]
        log_sizes = np.bincount(places, trials * np.log1p(2 * self._variances[rows] * turns.real)) / 2
        phases = np.bincount(places, trials * np.arctan2(self._p[rows] * turns.imag, 1 + self._p[rows] * turns.real))
        return 2 * np.exp(log_sizes + 1j * (phases - self.sets.cases[frequency.strata] * np.angle(1 + frequency.turns)))

    def _tilts(self) -> Iterator[tuple[_Frequency, Array, Array]]:
        """Each frequency, with its strata's weights and its rows' u."""
        for frequency, term in zip(self._frequencies(), self._terms, strict=True):
            turns = frequency.turns[frequency.places]
            yield frequency, term / self._totals[frequency.strata], turns / (1 + self._p[frequency.rows] * turns)

    def gram(self, columns: Floats) -> Floats:
        """The mean over the frequencies of the covariance at each, plus the covariance of the means at each."""
        sets, variances = self.sets, self._variances
        within = variances * (1 + (self._q - self._p) * self._mean - variances * self._mean_square)
        total = Dense(columns).gram(sets.row_weights * within)
        scales = sets.trials * variances
        means = Codes(sets.strata, len(sets.sizes)).cross(Dense(columns), scales * self._mean)
        total -= Dense(np.asarray(means)).gram(sets.weights)
        numbers = np.arange(len(columns))
        for frequency, weights, u in self._tilts():
            rows, strata = frequency.rows, frequency.strata
            entries = scales[rows] * u * np.sqrt(weights * sets.weights[strata])[frequency.places]
            for sign, part in ((1, entries.real), (-1, entries.imag)):
                sums = (
                    sparse.coo_array((part, (frequency.places, numbers[rows])), (len(strata), len(columns))) @ columns
                )
                total += sign * (sums.T @ sums)
        return total

    def trace_slopes(self, columns: Floats) -> Floats:
        """The sum of the slopes' second differences along each column."""
        total = np.zeros(len(columns))
        for column in columns.T:
            step = STEP / (np.abs(column).max() or 1.0)
            above, below = (Spectra(self.sets, self._eta + sign * step * column).slopes for sign in (1, -1))
            total += (above - 2 * self.slopes + below) / step**2
        return total

    def shares(self, columns: Floats) -> tuple[Floats, Floats]:
        """Those of logistic regression on the columns' residuals on the strata. A stratum's scores add up exactly."""
        sets = self.sets
        information = sets.row_weights * self._variances
        sums = Codes(sets.strata, len(sets.sizes)).cross(Dense(columns), information)
        residuals = columns - (sums / without_zeros(sets.sums(information))[:, None])[sets.strata]
        inflation = sets.sizes / np.maximum(sets.sizes - 1, 1)
        return residuals * self.slopes[:, None], residuals * np.sqrt(information * inflation[sets.strata])[:, None]
