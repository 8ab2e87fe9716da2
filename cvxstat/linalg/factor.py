"""Factorisations of semidefinite matrices: Cholesky's where that is safe, and else one that reveals the rank.

All work on columns scaled to length 1, so that no threshold depends on the columns' units.
"""

import math
from typing import Self

import numpy as np
from scipy import linalg

from cvxstat.core.clock import require_time
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON, Weights, column_squares, without_zeros
from cvxstat.linalg.blocks import row_blocks, triangular_factor
from cvxstat.linalg.wrappers import lapack

COLLINEAR = 1e-12  # singular values below this, on unit columns, count as 0; NIST's Filip has 2e-10
WELL_CONDITIONED = 1e-9  # a Gram matrix with this reciprocal condition number still gives 7 digits a step
LEAST_RIDGE = 1e-14  # of the diagonal: just above the rounding error of a Gram matrix
LONG = 2500  # the order beyond which a factorisation is made in steps, so that it can be stopped
PANEL = 384  # rows of the factor in each step


@record
class Cholesky:
    """``H = (upper * scale).T @ (upper * scale)``. `rcond` is the reciprocal condition number on unit columns."""

    upper: Floats
    scale: Floats
    rcond: float

    @classmethod
    def of(cls, gram: Floats, ridge: float = 0.0, norms: Floats | None = None) -> Self | None:
        """The factor, after `ridge` times its diagonal is added to `gram`; None if it is not positive definite.

        `norms` are the roots of that diagonal, if they are at hand.
        """
        if is_long := len(gram) > LONG:
            require_time()
        scale = without_zeros(np.sqrt(np.abs(gram.diagonal())) if norms is None else norms)
        unit = gram / scale
        unit /= scale[:, None]
        if ridge:
            unit.flat[:: len(unit) + 1] += ridge
        norm = lapack.dlange("1", unit.T)
        upper, failed = _by_panels(unit) if is_long else lapack.dpotrf(unit.T, overwrite_a=True)
        if failed or not math.isfinite(norm):
            return None
        return cls(upper, scale, float(lapack.dpocon(upper, norm)[0]) if len(gram) else 1.0)

    @classmethod
    def ridged(cls, gram: Floats) -> Self:
        """The factor with the least ridge that makes `gram` positive definite."""
        for ridge in (0.0, *np.geomspace(LEAST_RIDGE, 1, 8)):
            if factor := cls.of(gram, ridge):
                return factor
        raise np.linalg.LinAlgError("The matrix is not positive semidefinite.")

    @property
    def root(self) -> Floats:
        """The upper triangular R with ``H = R.T @ R``."""
        return self.upper * self.scale

    def solve(self, right: Floats) -> Floats:
        """``H⁻¹ right``, for a vector or a matrix."""
        if not len(right):
            return right
        scale = self.scale if right.ndim == 1 else self.scale[:, None]
        return lapack.dpotrs(self.upper, right / scale, overwrite_b=True)[0] / scale


def _by_panels(lower: Floats) -> tuple[Floats, int]:
    """As LAPACK's ``dpotrf``, in place. Ctrl-C and the deadline are seen between panels."""
    for start in range(0, len(lower), PANEL):
        require_time()
        own, below = slice(start, start + PANEL), slice(start + PANEL, None)
        lower[start:, own] -= lower[start:, :start] @ lower[own, :start].T
        corner, failed = lapack.dpotrf(lower[own, own], lower=True)
        if failed:
            return lower.T, failed
        lower[own, own], lower[own, below] = corner, 0
        lower[below, own] = linalg.solve_triangular(corner, lower[below, own].T, lower=True, check_finite=False).T
    return lower.T, 0


@record
class Spectrum:
    """``H = R.T @ R``, where ``R / scale = left @ diag(values) @ vectors.T`` is a singular value decomposition.

    Values below `resolution` are rounding error. `left` is None if only H was given.
    """

    values: Floats
    vectors: Floats
    scale: Floats
    resolution: float
    left: Floats | None = None

    @classmethod
    def of_root(cls, root: Floats, scale: Floats | None = None) -> Self:
        """From R, whose columns are divided by their lengths, or by `scale`."""
        m, p = root.shape
        scale = without_zeros(np.sqrt(column_squares(root)) if scale is None else scale)
        left, values, transposed = linalg.svd(root / scale, m < p, check_finite=False, lapack_driver="gesvd")
        missing = p - len(values)
        return cls(np.pad(values, (0, missing)), transposed.T, scale, EPSILON, np.pad(left, ((0, 0), (0, missing))))

    @classmethod
    def of_gram(cls, gram: Floats) -> Self:
        """From H, which has lost half of R's digits."""
        scale = without_zeros(np.sqrt(np.abs(gram.diagonal())))
        squares, vectors = np.linalg.eigh(gram / scale / scale[:, None])
        return cls(np.sqrt(np.maximum(squares[::-1], 0)), vectors[:, ::-1], scale, EPSILON**0.5)

    @property
    def root(self) -> Floats:
        """A square R with ``H = R.T @ R``."""
        return self.values[:, None] * self.vectors.T * self.scale

    def null_space(self, threshold: float = COLLINEAR) -> Floats:
        """As columns, the directions whose singular values are below `threshold`."""
        return self.vectors[:, self.values <= threshold] / self.scale[:, None]

    def whitening(self, threshold: float = COLLINEAR) -> Floats:
        """As columns, the other directions, scaled so that R maps them to orthonormal vectors."""
        seen = self.values > threshold
        return self.vectors[:, seen] / self.values[seen] / self.scale[:, None]

    def coordinates(self, right: Floats, rounding: Weights = 0.0) -> Floats:
        """``R⁻ᵀ right`` in the basis `left`. Components that the `rounding` in `right` could explain count as 0.

        Without that, rounding error along a direction of almost no curvature would ask for an enormous step.
        """
        components = (right / self.scale) @ self.vectors
        blur = np.sqrt((rounding / self.scale) ** 2 @ self.vectors**2)
        return np.where(np.abs(components) > blur, components, 0.0) / np.maximum(self.values, self.resolution)

    def direction(self, coordinates: Floats) -> Floats:
        """The d for which ``R @ d`` has these coordinates."""
        return self.vectors @ (coordinates / np.maximum(self.values, self.resolution)) / self.scale


def solve_positive(gram: Floats, right: Floats) -> Floats:
    """Solve a semidefinite system, with a ridge at the level of rounding where it is singular."""
    return Cholesky.ridged(gram).solve(right)


def gram_root(gram: Floats) -> Floats:
    """A square R with ``R.T @ R = gram``, which may be singular."""
    factor = Cholesky.of(gram)
    if factor is not None and factor.rcond > LEAST_RIDGE:
        return factor.root
    # The square root of rounding error would pass for a small singular value.
    spectrum = Spectrum.of_gram(gram)
    return spectrum.root * (spectrum.values**2 > LEAST_RIDGE * spectrum.values[0] ** 2)[:, None]


def triangular_root(values: Floats) -> Floats:
    """The R of ``values = Q R``: by Cholesky where that is safe, and else by Householder reflections."""
    factor = Cholesky.of(values.T @ values)
    if factor is not None and factor.rcond > WELL_CONDITIONED**0.5:
        return factor.root
    return triangular_factor((values[rows] for rows in row_blocks(*values.shape)), values.shape[1])
