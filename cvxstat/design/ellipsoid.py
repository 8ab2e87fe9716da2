"""Ellipsoids, as results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from cvxstat.core.canvas import Plottable
from cvxstat.core.types import Floats, Mask
from cvxstat.data.tables import read_like

SURFACE = 1e-9  # a point this far outside, relative to the radius, is on the surface but for rounding


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ellipsoid(Plottable):
    """The points x with ``(x - center)ᵀ matrix (x - center) <= 1``.

    ``plot(terms=)`` draws its shadow on two coordinates.

    Attributes
    ----------
    center : ndarray
    root : ndarray
        An upper triangular R with ``matrix = Rᵀ R``, which keeps twice the digits where the units are awkward.
    names : tuple of str
        The coordinates.

    Examples
    --------
    >>> import cvxstat as cs
    >>> ellipse = cs.min_volume_ellipsoid([[2, 0], [0, 1]], centered=True)
    >>> ellipse.semi_axes.round(6), round(ellipse.volume, 6), ellipse.contains([[1, 0.5], [2, 1]])
    (array([2., 1.]), 6.283185, array([ True, False]))
    """

    center: Floats
    root: Floats
    names: tuple[str, ...]
    labelled: bool = False

    @property
    def matrix(self) -> Floats:
        return self.root.T @ self.root

    @property
    def axes(self) -> Floats:
        """The directions of the axes as rows, the longest first."""
        return np.linalg.svd(self.root)[2][::-1]

    @property
    def semi_axes(self) -> Floats:
        """Their half lengths, which are infinite where the ellipsoid is a cylinder."""
        values = np.linalg.svd(self.root, compute_uv=False)[::-1]
        values[: np.count_nonzero(~self.root.any(axis=1))] = 0
        with np.errstate(divide="ignore"):
            return 1 / values

    @property
    def log_volume(self) -> float:
        half = len(self.center) / 2
        return float(half * np.log(np.pi) - gammaln(half + 1) - np.linalg.slogdet(self.root)[1])

    @property
    def volume(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_volume))

    def contains(self, points: Any) -> Mask:
        """Whether each row of `points`, or the one point, lies inside, up to rounding error."""
        single = np.shape(points) == self.center.shape
        values = read_like([list(points)] if single else points, "points", self.names, self.labelled).values
        inside = np.linalg.norm((values - self.center) @ self.root.T, axis=1) <= 1 + SURFACE
        return inside[0] if single else inside

    def __repr__(self) -> str:
        center, semi_axes = (np.array2string(vector, precision=4) for vector in (self.center, self.semi_axes))
        return f"<{type(self).__name__}: center {center}, semi-axes {semi_axes}, volume {self.volume:.6g}>"
