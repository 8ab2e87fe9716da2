"""Where to tabulate a density that all rows share, and how to interpolate from those points to the rows."""

from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.distributions import Gaussian
from cvxstat.distributions.piecewise_linear import PiecewiseLinear
from cvxstat.saddlepoint.density.random_sum import RandomSum
from cvxstat.saddlepoint.density.terms import blocks

EVEN_STRETCH = 2.0  # deviations of the blur, out to which the points around an edge are evenly spaced
LEAST_BLUR = 1e-3  # of the whole deviation

# For each block of rows, the matrix that interpolates to it.
Interpolation = list[tuple[slice, sparse.csr_array]]


@record
class TableAxis:
    """A coordinate in which the density is equally smooth everywhere.

    The density changes fastest at the two edges ``centre ± radius`` of its largest error, which all the others blur
    over about a `width`. Steps in this coordinate grow with the distance from the nearer edge.
    """

    centre: float
    radius: float
    width: float

    @classmethod
    def of(cls, total: RandomSum) -> Self:
        whole = largest = low = high = 0.0
        for term, multipliers, _ in total.by_term():
            variances = term.variance * multipliers**2
            whole += float(variances.sum())
            if not isinstance(term.law, Gaussian) and variances.max() > largest:
                largest = float(variances.max())
                kinks = term.law.kinks if isinstance(term.law, PiecewiseLinear) else (0.0, 0.0)
                low, high = (float(kink * multipliers.flat[variances.argmax()]) for kink in kinks)
        blur = max(whole - largest, LEAST_BLUR**2 * whole) ** 0.5
        return cls((low + high) / 2, abs(high - low) / 2, EVEN_STRETCH * blur or 1.0)

    @property
    def sharpness(self) -> float:
        """The length of the coordinate from the centre to a little beyond an edge."""
        return float(self.positions(np.array(self.centre + self.radius + self.width)))

    def positions(self, r: Floats) -> Floats:
        offsets = r - self.centre
        return (np.arcsinh((offsets - self.radius) / self.width) + np.arcsinh((offsets + self.radius) / self.width)) / 2

    def values(self, positions: Floats) -> Floats:
        """The inverse of `positions`."""
        return self.centre + np.sinh(positions) * np.hypot(self.width, self.radius / np.cosh(positions))

    def table(self, r: Floats, size: int, degree: int) -> tuple[Floats, Interpolation]:
        """So many points that span `r`, and the interpolation of an odd `degree` from them to it."""
        positions = self.positions(r)
        low, high = positions.min(), positions.max()
        points = self.values(np.linspace(low, high, size)).clip(r.min(), r.max())
        positions = (positions - low) * ((size - 1) / (high - low or 1.0))
        return points, [(rows, _interpolation(positions[rows], size, degree)) for rows in blocks(len(r), 3)]


def _interpolation(positions: Floats, size: int, degree: int) -> sparse.csr_array:
    """The matrix of local interpolation, of an odd degree, from the points 0, 1, ..., `size` - 1 to these positions."""
    neighbours = np.arange(degree + 1, dtype=np.int32) - degree // 2
    left = positions.astype(np.int32).clip(-neighbours[0], size - 1 - neighbours[-1])
    powers = np.ones((degree + 1, len(left)))
    powers[1] = positions - left
    for k in range(2, degree + 1):
        np.multiply(powers[k - 1], powers[1], out=powers[k])
    weights = powers.T @ np.linalg.inv(np.vander(neighbours.astype(float), increasing=True))
    points = (left[:, None] + neighbours).ravel()
    starts = np.arange(0, len(points) + 1, degree + 1, dtype=np.int32)
    return sparse.csr_array((weights.ravel(), points, starts), shape=(len(left), size))
