"""The estimate where only its spectrum is restricted: the sample covariance, with its eigenvalues clipped."""

import numpy as np
from scipy import linalg

from cvxstat.core.types import Floats
from cvxstat.logdet.matrices import cholesky, inverse, is_definite, ridged_cholesky
from cvxstat.logdet.model import PrecisionProposal
from cvxstat.logdet.routes.window import EigenvalueRange
from cvxstat.logdet.spectrum import SpectralBounds

GRADED = 1e4  # the spread of a diagonal from which divide and conquer loses the small eigenvalues


def clipped(Y: Floats, spectrum: SpectralBounds) -> PrecisionProposal | None:
    """The optimum, if every bound is a multiple of one definite matrix (the identity, with a condition number)."""
    if not spectrum:
        factor = cholesky(Y)
        return None if factor is None else PrecisionProposal(inverse(factor))
    bounds = [bound for bound in (spectrum.lower, spectrum.upper) if bound is not None]
    shape = bounds[0] if spectrum.max_condition is None else np.eye(len(Y))
    if not is_definite(shape) or (window := EigenvalueRange.of(spectrum, shape)) is None:
        return None
    factor = ridged_cholesky(shape)
    half = linalg.solve_triangular(factor, Y, lower=True)
    values, vectors = _eigenpairs(linalg.solve_triangular(factor, half.T, lower=True))
    fitted, prices = window.fit(values)
    if not fitted.min() > 0:
        return None
    axes = factor @ vectors
    normals = linalg.solve_triangular(factor, vectors, lower=True, trans="T") / np.sqrt(fitted)
    return PrecisionProposal(normals @ normals.T, bound_multipliers=[axes * price @ axes.T for price in prices])


def _eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors. Small ones stay accurate under QR iteration if the large columns come first."""
    order = np.argsort(-matrix.diagonal())
    graded = matrix[order[0], order[0]] > GRADED * matrix[order[-1], order[-1]]
    values, vectors = linalg.eigh(matrix[np.ix_(order, order)], driver="ev" if graded else "evd")
    return values, vectors[np.argsort(order)]
