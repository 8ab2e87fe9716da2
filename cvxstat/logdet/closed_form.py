"""The estimate where only its spectrum is restricted: the sample covariance, with its eigenvalues clipped."""

import numpy as np
from scipy import linalg

from cvxstat.core.types import Array
from cvxstat.logdet.matrices import cholesky, inverse
from cvxstat.logdet.model import Proposal
from cvxstat.logdet.spectrum import Spectrum


def clipped(Y: Array, spectrum: Spectrum) -> Proposal | None:
    """The optimum, if every bound is a multiple of one definite matrix (the identity, with a condition number)."""
    if not spectrum:
        factor = cholesky(Y)
        return None if factor is None else Proposal(inverse(factor))
    bounds = [bound for bound in (spectrum.lower, spectrum.upper) if bound is not None]
    shape = bounds[0] if spectrum.max_condition is None else np.eye(len(Y))
    multiples = [bound.trace() / shape.trace() for bound in bounds]
    factor = cholesky(shape)
    alike = (np.allclose(bound, t * shape, rtol=1e-14, atol=0) for bound, t in zip(bounds, multiples, strict=True))
    if factor is None or not all(alike) or (spectrum.lower is not None and len(spectrum.limits[0].bound) < len(Y)):
        return None
    low, high = 0.0 if spectrum.lower is None else multiples[0], np.inf if spectrum.upper is None else multiples[-1]
    half = linalg.solve_triangular(factor, Y, lower=True)
    values, vectors = _eigenpairs(linalg.solve_triangular(factor, half.T, lower=True))
    floor, ceiling = _window(values, low, high, spectrum.max_condition)
    fitted = values.clip(floor, ceiling)
    if not fitted.min() > 0:
        return None
    # R - Y is the sum of the multipliers. Where two limits hold one end, they share it so that τ drops out.
    raised, cut = np.maximum(fitted - values, 0), np.maximum(values - fitted, 0)
    pushes = [raised] * (spectrum.lower is not None) + [cut] * (spectrum.upper is not None)
    if spectrum.max_condition is not None:
        worths = spectrum.max_condition * raised.sum(), cut.sum()
        common = min(worths) if np.isclose(ceiling, floor * spectrum.max_condition, rtol=1e-12, atol=0) else 0.0
        up, down = (common and common / worth for worth in worths)
        pushes = [push * (1 - (up if push is raised else down)) for push in pushes] + [raised * up, cut * down]
    axes, normals = factor @ vectors, linalg.solve_triangular(factor, vectors, lower=True, trans="T") / np.sqrt(fitted)
    return Proposal(normals @ normals.T, bound_multipliers=[axes * push @ axes.T for push in pushes])


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues and vectors. Small ones stay accurate under QR iteration if the large columns come first."""
    order = np.argsort(-matrix.diagonal())
    graded = matrix[order[0], order[0]] > 1e4 * matrix[order[-1], order[-1]]
    values, vectors = linalg.eigh(matrix[np.ix_(order, order)], driver="ev" if graded else "evd")
    return np.maximum(values, 0), vectors[np.argsort(order)]


def _window(values: Array, low: float, high: float, ratio: float | None) -> tuple[float, float]:
    """The best interval within [low, high] whose ends are at most `ratio` apart."""
    within = values.clip(low, high)
    if ratio is None or within.max() <= ratio * within.min():
        return low, high
    # The likelihood's slope in the floor f has the sign of this rising, piecewise linear function.
    knots = np.unique(np.r_[values, values / ratio])
    slopes = [np.maximum(f - values, 0).sum() - np.maximum(values / ratio - f, 0).sum() for f in knots]
    floor = float(np.clip(np.interp(0, slopes, knots), low, high / ratio))
    return floor, floor * ratio
