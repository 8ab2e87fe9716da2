"""Standardised coordinates: whitened by weighted least squares, and centred on its answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import without_zeros
from cvxstat.linalg.blocks import row_blocks, triangular_factor
from cvxstat.linalg.factor import COLLINEAR, WELL_CONDITIONED, Cholesky, Spectrum
from cvxstat.linalg.wrappers import lapack
from cvxstat.saddlepoint.density.terms import blocks

SINE_ROUNDING = 1e-7  # the sine of an angle that rounding error in the constraints' directions could explain
INVOLVED = 1e-6  # a column's part in a unit null vector, above which it is named


@record
class Basis:
    """Coordinates z in which the parameters are ``origin + T @ z`` and the residuals ``residuals - z[:p] @ Q``.

    `Q` has p rows, and a column for each row of data. The objective is a mean over the rows, by their `shares` of the
    `total_weight`.
    """

    origin: Floats
    T: Floats
    Q: Floats
    residuals: Floats
    shares: Floats
    total_weight: float

    def parameters(self, z: Floats) -> Floats:
        return self.origin + self.T @ z

    def residuals_at(self, z: Floats) -> Floats:
        return self.residuals - z[: len(self.Q)] @ self.Q


@record
class LeastSquares:
    """A weighted fit. `T` whitens it, and the columns of `null` are moves that it cannot see."""

    estimate: Floats
    T: Floats
    null: Floats
    norms: Floats  # of the weighted columns

    def at_deviation(self, factor: float) -> "LeastSquares":
        """The fit if every row's deviation were `factor` times as large."""
        return replace(self, T=self.T * factor)

    def whiten(self, design: Floats) -> Floats:
        """``T.T @ design``, in the memory of `design`."""
        for rows in row_blocks(*design.T.shape):
            design[:, rows] = self.T.T @ design[:, rows]
        return design

    def require_identified(self, names: Sequence[str], free: Floats | None = None) -> None:
        """Refuse if some move within the span of `free` (by default, any move) leaves the fit as it is."""
        norms = self.norms[: len(names), None]
        null = self.null[: len(names)] * norms
        if free is not None and null.size:
            span = linalg.orth(free * norms)
            _, outside, moves = np.linalg.svd(null - span @ (span.T @ null), full_matrices=False)
            null = null @ moves[outside < SINE_ROUNDING].T
        if null.size:
            involved = [name for name, row in zip(names, null, strict=True) if np.abs(row).max() > INVOLVED]
            fault = f"columns {listed(involved)} are collinear" if involved[1:] else f"column {listed(involved)} is 0"
            raise NoEstimateError(
                f"The coefficients are not identified: the {fault} in these rows. "
                "Drop a column, or add rows, a constraint or a prior that tells them apart."
            )


def shares_of(weights: Floats | None, n_rows: int) -> tuple[Floats, float]:
    """The rows' shares of their total weight, and that total."""
    total = float(n_rows if weights is None else weights.sum())
    return np.full(n_rows, 1 / total) if weights is None else weights / total, total


def design_matrix(H: Floats, intercept: bool, n_spare: int = 0) -> Floats:
    """The model matrix with its intercept first, transposed, in new memory. `n_spare` rows are left at the end."""
    first = int(intercept)
    design = np.ones((first + H.shape[1] + n_spare, len(H)))
    for rows in blocks(*H.shape):
        design[first : first + H.shape[1], rows] = H[rows].T
    return design


def least_squares(
    design: Floats, y: Floats, weights: Floats, extra: Floats | None = None, *, least_rcond: float = WELL_CONDITIONED
) -> LeastSquares:
    """Fit rows with these `weights`, and `extra` rows ``[A b]`` that ask for ``A @ x = b``.

    The normal equations serve where their reciprocal condition number is above `least_rcond`.
    """
    p, m = design.shape
    roots = np.sqrt(weights)

    def weighted() -> Iterator[Floats]:
        for rows in row_blocks(m, p):
            yield (np.vstack([design[:, rows], y[rows]]) * roots[rows]).T
        if extra is not None:
            yield extra

    gram = sum((block.T @ block for block in weighted()), np.zeros((p + 1, p + 1)))
    cholesky = Cholesky.of(gram[:p, :p])
    if cholesky is not None and cholesky.rcond > least_rcond:
        inverse = lapack.dtrtri(cholesky.upper)[0] / cholesky.scale[:, None]
        return LeastSquares(cholesky.solve(gram[:p, p]), inverse, np.zeros((p, 0)), cholesky.scale)
    factor = triangular_factor(weighted(), p + 1)
    spectrum = Spectrum.of_root(factor[:p, :p])
    assert spectrum.left is not None
    seen = spectrum.values > COLLINEAR
    T = spectrum.vectors / without_zeros(spectrum.values * seen) / spectrum.scale[:, None]
    return LeastSquares(T @ (factor[:p, p] @ spectrum.left * seen), T, spectrum.null_space(), spectrum.scale)
