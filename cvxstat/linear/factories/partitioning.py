"""Stating a model whose rows stay in Dask partitions."""

from dataclasses import replace
from functools import partial

from cvxstat.core.types import Floats, Mask
from cvxstat.data.dask.partitions import Partitions
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.data.model_data import ModelData
from cvxstat.likelihoods.base import Likelihood, SmoothLikelihood
from cvxstat.linalg.matrix import Matrix, Uncentred
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.partitioned import Partitioned

MOST_KEPT = 16_000_000  # numbers, or 128 MB, up to which the model's rows stay in memory between passes
VALUES_PER_ROW = 3  # beside its columns: the response, the weight and the offset


def observe_partitions(data: Partitions, likelihood: Likelihood, penalized: Mask) -> Partitioned:
    """The first partition gives the columns' centre and the response's level, which all then share."""
    if not isinstance(likelihood, SmoothLikelihood):
        raise needs_compute("A loss that is not smooth cannot be fitted")
    observe = partial(_observed, likelihood, data.columns.has_intercept, penalized)
    centre, layout, row_entries = data.parts.first().total(partial(_centring, observe))
    parts = data.parts.map(partial(_in_layout, observe, centre, layout))
    if data.n_rows * row_entries <= MOST_KEPT:  # reading a partition costs several times as much as a step on it
        parts = parts.kept()
    starts, weight, stored, n_indices, n_restricted = parts.total(_facts)
    n_parts = len(data.sizes)
    # One row that is not censored keeps an unknown scale positive for all.
    if n_restricted == n_parts if layout.is_perspective else n_restricted:
        raise needs_compute("A likelihood that restricts the predictor cannot be fitted")
    return Partitioned(likelihood, layout, parts, starts / weight, data.n_rows, weight, n_indices // n_parts, stored)


def _observed(likelihood: Likelihood, has_intercept: bool, penalized: Mask, X: Matrix, part: ModelData) -> Observations:
    weights = 1.0 if part.weights is None else part.weights
    offset = 0.0 if part.offset is None else part.offset
    return likelihood.observe(X, part.y, weights, offset, has_intercept, penalized)


def _centring(observe: partial[Observations], part: ModelData) -> tuple[Floats, Layout, float]:
    data = observe(part.X, part)
    return data.layout.centre[data.layout.last_output], data.layout, data.entries / len(data) + VALUES_PER_ROW


class _WithOnes(Uncentred):
    """Its `centred_matrix` already ends in a column of ones, which spares each pass a copy."""

    def with_intercept(self, centre: Floats | None = None) -> tuple[Matrix, Floats]:
        return self.centred_matrix, self.centre


def _in_layout(observe: partial[Observations], centre: Floats, layout: Layout, part: ModelData) -> Observations:
    X = (
        _WithOnes(*part.X.with_intercept(centre))
        if part.columns.has_intercept
        else Uncentred(part.X.less(centre), centre)
    )
    data = observe(X, part)
    shift = data.layout.level - layout.level
    return replace(data, layout=layout, y=data.y + shift if shift else data.y)


def _facts(data: Observations) -> tuple[Floats, float, int, int, int]:
    """The domain is convex, so a mean of the partitions' starts lies in it."""
    weight = data.total_weight
    is_restricted = data.likelihood.hinges(data) is not None
    return weight * data.likelihood.start(data), weight, data.entries, data.n_indices, int(is_restricted)
