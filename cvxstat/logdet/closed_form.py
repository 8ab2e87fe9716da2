"""The estimate where only its spectrum is restricted: the sample covariance, with its eigenvalues clipped."""

import numpy as np
from scipy import linalg

from cvxstat.core.types import Array
from cvxstat.logdet.matrices import cholesky, firm_cholesky, inverse, is_definite
from cvxstat.logdet.model import Proposal
from cvxstat.logdet.spectrum import Spectrum
from cvxstat.logdet.window import Window


def clipped(Y: Array, spectrum: Spectrum) -> Proposal | None:
    """The optimum, if every bound is a multiple of one definite matrix (the identity, with a condition number)."""
    if not spectrum:
        factor = cholesky(Y)
        return None if factor is None else Proposal(inverse(factor))
    bounds = [bound for bound in (spectrum.lower, spectrum.upper) if bound is not None]
    shape = bounds[0] if spectrum.max_condition is None else np.eye(len(Y))
    if not is_definite(shape) or (window := Window.of(spectrum, shape)) is None:
        return None
    factor = firm_cholesky(shape)
    half = linalg.solve_triangular(factor, Y, lower=True)
    values, vectors = _eigenpairs(linalg.solve_triangular(factor, half.T, lower=True))
    fitted, pushes = window.fit(values)
    if not fitted.min() > 0:
        return None
    axes, normals = factor @ vectors, linalg.solve_triangular(factor, vectors, lower=True, trans="T") / np.sqrt(fitted)
    return Proposal(normals @ normals.T, bound_multipliers=[axes * push @ axes.T for push in pushes])


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues and vectors. Small ones stay accurate under QR iteration if the large columns come first."""
    order = np.argsort(-matrix.diagonal())
    graded = matrix[order[0], order[0]] > 1e4 * matrix[order[-1], order[-1]]
    values, vectors = linalg.eigh(matrix[np.ix_(order, order)], driver="ev" if graded else "evd")
    return values, vectors[np.argsort(order)]
