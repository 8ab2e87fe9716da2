"""Observations that stay in Dask partitions."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from cvxstat.core.parts import Parts
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Loss, Observations, Rows

BINS_PER_OCTAVE = 1024  # of a tally, whose quantiles are then right to a thousandth


@record
class Partitioned(Rows[Loss]):
    """Every one of the `partitions` has this `layout`. `start` is a θ at which the loss is finite."""

    likelihood: Loss
    layout: Layout
    partitions: Parts[Observations]
    start: Floats
    n_rows: int
    weight: float
    indices: int
    stored: int
    effects: None = None

    def __len__(self) -> int:
        return self.n_rows

    @property
    def total_weight(self) -> float:
        return self.weight

    @property
    def n_indices(self) -> int:
        return self.indices

    @property
    def entries(self) -> int:
        return self.stored

    @property
    def parts(self) -> Parts[Observations]:
        return self.partitions.map(partial(Observations.with_likelihood, likelihood=self.likelihood))

    def with_likelihood(self, likelihood: Loss) -> Self:
        return replace(self, likelihood=likelihood)

    def in_memory(self, refusal: str) -> Observations:
        raise needs_compute(refusal)

    def tally(self, values: Parts[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        """Narrow bins, each at the root mean square of its values, so that a variance is exact."""
        return values.total(_binned, _merged)


def _binned(pair: tuple[Floats, Floats]) -> tuple[Floats, Array]:
    values, weights = pair
    mantissas, exponents = np.frexp(values)
    ends = np.ldexp(np.trunc(2 * BINS_PER_OCTAVE * mantissas), exponents)
    ends, bins = np.unique(ends, return_inverse=True)
    totals = np.bincount(bins, weights)
    return np.sign(ends) * np.sqrt(np.bincount(bins, weights * values**2) / totals), totals


def _merged(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return _binned((np.append(first[0], second[0]), np.append(first[1], second[1])))
