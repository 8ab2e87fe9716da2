"""Evidence from the rows of a model with a linear predictor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import Sampling
from cvxstat.inference.evidence.base import Evidence, SharedFields
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.interval import Interval
from cvxstat.likelihoods.parts.working import Working
from cvxstat.linalg.arrays import Explicit, Selection, Weights, weighted_sum
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.effects import Effects
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.observations import Observations, Rows
from cvxstat.rows.predictor import of_rows

FEWEST_UNITS = 10
SHORT_LEVEL = 20  # in an absorbed level, beyond which its effect no longer ties their scores together
FEW_BLOCKS = 1.5  # of time, in the mean level of a factor that is no mere period

SMOOTHED = "The response has ties, so intervals are the interpolated quantile's, stretched to hold the estimates."


def counted_rows(data: Observations, counts_rows: bool) -> tuple[Observations, Selection]:
    """The observations that frequency weights count, and the rows that they came from.

    A proportion counts its trials, so it becomes a row of successes and a row of failures, each with its frequency.
    """
    if not (counts_rows and data.likelihood.has_trials and isinstance(data.weights, np.ndarray)):
        return data, slice(None)
    counts = np.concatenate([data.weights * data.y, data.weights * (1 - data.y)])
    present = np.flatnonzero(counts > 0)
    rows = present % len(data)
    return replace(data.rows(rows), y=1.0 * (present < len(data)), weights=counts[present]), rows


def pearson(data: Observations, working: Working) -> float:
    """The weighted sum of the squared slopes, each over its information."""
    shared = _shared_information(data, working)
    if shared is None:
        return weighted_sum(squared_residuals(working), data.weights)
    return weighted_sum(np.atleast_2d(working.slopes**2).sum(axis=0), data.weights) / shared


def _shared_information(data: Observations, working: Working) -> float | None:
    """The rows' mean information, where a single row's is a matrix or too rough to divide by."""
    if not data.predictor.is_single:
        return float(np.trace(working.information).mean())
    return float(np.mean(working.information)) if data.likelihood.is_robust else None


def squared_residuals(working: Working) -> Floats:
    """Pearson's, for rows with one index."""
    squares = working.slopes**2
    return np.divide(squares, working.information, out=np.zeros(len(squares)), where=np.greater(working.information, 0))


@dataclass(frozen=True, kw_only=True, eq=False)
class RowEvidence(Evidence):
    """Rows whose scores and information are those of `working`, carried from η to θ by the predictor."""

    data: Observations
    working: Working
    counts_rows: bool

    @property
    def n_rows(self) -> int:
        return len(self.data)

    @property
    def height(self) -> int:
        return len(self.data.predictor.indices)

    @property
    def counts(self) -> Floats | None:
        return np.asarray(self.data.weights) if self.counts_rows else None

    @property
    def has_dispersion(self) -> bool:
        return self.data.likelihood.has_dispersion

    @property
    def has_nominal_scale(self) -> bool:
        return self.has_dispersion or self.data.likelihood.is_additive

    @property
    def row_width(self) -> int:
        return 1 + sum(index.matrix.stored for index in self.data.predictor.indices) // self.n_rows

    def information(self) -> Quadratic:
        return Hessians(self.data.predictor, self.data.weights, self.working.information).reference_hessian

    def gram(self) -> Explicit:
        return self.data.predictor.gram(self.data.weights * self.working.information)

    def gradient(self) -> Floats:
        return self.data.predictor.gradient(self.data.weights * self.working.slopes)

    def pearson(self) -> float:
        return pearson(self.data, self.working)

    def pearson_divisor(self) -> float:
        return _shared_information(self.data, self.working) or 1.0

    def stepped(self, step: Floats) -> Self:
        changes = self.working.information * self.data.predictor.change(step)
        slopes = self.working.slopes + (changes if self.height == 1 else changes.sum(axis=1))
        return replace(self, working=replace(self.working, slopes=slopes))

    def known_meat(self) -> Explicit | None:
        variance = self.working.variance
        return None if variance is None else self.data.predictor.gram(self.data.weights * self._weights * variance)

    def scores(self, rows: Selection) -> Explicit:
        return self.data.predictor.rows(rows).jacobian(of_rows(self._weights, rows) * self.working.slopes[..., rows])

    def roots(self, rows: Selection) -> Explicit:
        information = of_rows(self._weights, rows) * of_rows(self.working.information, rows)
        return self.data.predictor.rows(rows).root(information)

    @cached_property
    def _weights(self) -> Weights:
        """The weight of one copy of each row."""
        return 1.0 if self.counts_rows else self.data.weights


def is_model_trusted(counts_rows: bool, has_prior: bool, data: Observations) -> bool:
    """Whether the default errors are the model's own."""
    data, _ = counted_rows(data, counts_rows)
    is_weighted = isinstance(data.weights, np.ndarray) and not counts_rows
    if is_weighted and not data.likelihood.is_additive:  # only noise of a stated scale gives their size a meaning
        return False
    return data.likelihood.is_trusted(data.y, is_weighted, has_prior)


def has_shrunken_scale(rows: Rows) -> bool:
    """Whether absorbed effects take up part of the noise whose scale the likelihood may estimate."""
    return rows.effects is not None and isinstance(rows.likelihood, Interval)


def panel_units(factors: list[Indices], blocks: Indices) -> tuple[Indices, ...]:
    """Of the factors with many levels that span several `blocks` of time, that with the most; if there is one."""
    n_blocks = int(blocks.max()) + 1
    lasting = []
    for codes in factors:
        n_levels = int(codes.max()) + 1
        n_cells = np.count_nonzero(np.bincount(codes * n_blocks + blocks))
        if n_levels >= FEWEST_UNITS and n_cells >= FEW_BLOCKS * n_levels:
            lasting.append(codes)
    return (max(lasting, key=np.max),) if lasting else ()


def _observed_information(data: Observations, eta: Floats, working: Working) -> Weights | None:
    """The curvature itself, where a family's differs from its expectation.

    An effect follows its level's few rows, so there the two differ in sum too, and the rows' scores are correlated.
    """
    if not isinstance(data.likelihood, Family):
        return None
    curvature = data.likelihood.derivatives(data.y, eta)[1]
    return None if np.allclose(curvature, working.information, atol=0) else curvature


def _small_levels(effects: Effects) -> tuple[Indices, ...]:
    """The absorbed factor with the most levels, as a way of clustering, if those are many and small."""
    finest = max(effects.factors.codes, key=lambda factor: factor.n_columns)
    is_short = finest.n_columns >= max(FEWEST_UNITS, len(finest) / SHORT_LEVEL)
    return (finest.codes,) if is_short else ()


def row_evidence(
    theta: Floats,
    counts_rows: bool,
    is_default: bool,
    clusters: tuple[Indices, ...],
    sampling: Sampling,
    shared: SharedFields,
    data: Observations,
) -> RowEvidence:
    """That of some rows in memory, at θ."""
    counts_rows = counts_rows and isinstance(data.weights, np.ndarray)
    data, rows = counted_rows(data, counts_rows)
    clusters = tuple(codes[rows] for codes in clusters)
    sampling = sampling and sampling.take(rows)
    eta = data.eta(theta)
    working = data.likelihood.working(data, eta, data.weights if counts_rows else 1.0)
    if data.effects is not None and is_default and (observed := _observed_information(data, eta, working)) is not None:
        working = replace(working, information=observed)
        clusters = clusters or _small_levels(data.effects)
    if data.effects is not None and is_default and has_shrunken_scale(data):
        clusters = clusters or _small_levels(data.effects)
    absorbed = nested = 0
    if (effects := data.effects) is not None:
        absorbed = effects.n_parameters()
        nested = absorbed - effects.n_parameters(clusters)
        projected, _ = effects.projected(data.predictor, data.weights * working.information)
        data = replace(data, predictor=projected, effects=None)
    evidence = RowEvidence(
        data=data,
        working=working,
        counts_rows=counts_rows,
        clusters=clusters,
        sampling=sampling,
        absorbed=absorbed,
        nested=nested,
        df=working.df,
        **shared,
    )
    if working.is_smoothed:
        return replace(evidence, is_stationary=False, holds_estimate=True, notes=(SMOOTHED,))
    return evidence
