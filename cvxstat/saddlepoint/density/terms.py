"""The random part of each row, as terms that are independent multiples of standard laws.

The parameters θ are the intercept and the coefficients, then any effects of calibration, the noise's scale, and a 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.distributions import Gaussian, Law
from cvxstat.linalg.blocks import row_blocks

NOISE_SCALE = -2  # its place in θ; it is 1 where the noise has a stated scale
PLACE_OF_ONE = -1  # the place in θ of the 1, which multiplies terms that no parameter scales

Rows = Indices | slice
blocks = partial(row_blocks, entries=16_000)  # small, since each block has many temporaries


@record
class RandomTerm:
    """Row i receives ``Σ_j θ[columns[j]] size[j] width[j, i] z_ij``, for parameters θ and independent z of one law.

    The law's own `loc` and `scale` play no part. `width` is at most 1 in size, and None where it is 1 throughout.
    With a `tilt`, the density of z_ij is the law's times ``exp(tilt[j, i] z)``, normalised. In a term that `is_joint`
    the columns share one z in each row, as ``a`` and ``a:b`` share the error of a.
    """

    law: Law
    mean: float  # of z, without its tilt
    variance: float
    columns: Indices
    size: Floats
    width: Floats | None = None
    tilt: Floats | None = None
    is_joint: bool = False

    @classmethod
    def of(
        cls, law: Law, columns: ArrayLike, scale: Floats, tilt: Floats | None = None, is_joint: bool = False
    ) -> Self:
        """From `scale`, which broadcasts to a row for each of the columns and a column for each row of data."""
        columns = np.asarray(columns)
        scale = np.broadcast_to(scale, (len(columns), scale.shape[1]))
        mean, variance = (float(np.sum(value)) for value in law.cumulants(np.zeros((1, 1)))[1:3])
        if (scale == scale[:, :1]).all():
            return cls(law, mean, variance, columns, scale[:, 0].copy(), None, tilt, is_joint)
        size = np.maximum(scale.max(axis=1), -scale.min(axis=1))
        width = np.divide(scale, np.where(size, size, 1)[:, None], order="C")
        return cls(law, mean, variance, columns, size, width, tilt, is_joint)

    @classmethod
    def gaussian(cls, deviations: Floats | float) -> Self:
        """Gaussian noise of these standard deviations, which no parameter scales."""
        return cls.of(Gaussian(), [PLACE_OF_ONE], np.atleast_2d(deviations))

    @property
    def n_variables(self) -> int:
        """The number of independent z in a row."""
        return 1 if self.is_joint else len(self.columns)

    @property
    def is_shared(self) -> bool:
        """Whether it is the same in every row."""
        return self.width is None and self.tilt is None

    @property
    def is_skewed(self) -> bool:
        """Whether its mean is not 0."""
        return bool(self.mean) or self.tilt is not None

    @cached_property
    def log_mass(self) -> Floats | float:
        """What the tilts add to each row's cumulant function at 0. Normalising takes it off again."""
        if self.tilt is None:
            return 0.0
        parts = (self.law.cumulants(self.tilt[:, rows])[0] for rows in blocks(*self.tilt.T.shape))
        return np.concatenate([np.sum(part, axis=0) for part in parts])

    def rows(self, rows: Rows) -> Self:
        """The term of some rows."""
        if self.is_shared:
            return self
        width, tilt = (None if part is None else part[:, rows] for part in (self.width, self.tilt))
        return replace(self, width=width, tilt=tilt)

    def multipliers(self, factors: Floats) -> Floats:
        """What multiplies each z in each row, where `factors` stand for ``θ[columns] * size``."""
        products = factors[:, None] if self.width is None else factors[:, None] * self.width
        return products.sum(axis=0, keepdims=True) if self.is_joint else products

    def means(self) -> Floats:
        """``width * E z`` for each column and row."""
        z = np.full((1, 1), self.mean) if self.tilt is None else np.asarray(self.law.cumulants(self.tilt)[1])
        return z * (np.ones((len(self.size), 1)) if self.width is None else self.width)

    def rough_mean(self, factors: Floats) -> Floats:
        """Each row's mean, to first order in the tilts."""
        z = self.mean if self.tilt is None else np.clip(self.mean + self.variance * self.tilt, *self.law.support)
        return np.sum(self.multipliers(factors) * z, axis=0)

    def rough_variance(self, factors: Floats) -> Floats:
        """Each row's variance without the tilts, or one for all."""
        if self.is_joint or self.width is None:
            return self.variance * np.sum(self.multipliers(factors) ** 2, axis=0)
        return np.einsum("j,ji,ji->i", self.variance * factors**2, self.width, self.width)


def row_variances(terms: Sequence[RandomTerm], theta: Floats) -> Floats:
    """Roughly each row's variance at the parameters `theta`, or one for all."""
    return sum((term.rough_variance(theta[term.columns] * term.size) for term in terms), np.zeros(1))
