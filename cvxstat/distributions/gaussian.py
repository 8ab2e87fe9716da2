"""The Gaussian law."""

from collections.abc import Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import linalg

from cvxstat.core.arguments import generator
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices, Mask, Seed
from cvxstat.data.tables import read_array
from cvxstat.distributions.base import Arguments, Law

ASYMMETRY = 1e-6  # in a correlation: what rounding in single precision can leave


class Gaussian(Law):
    """The normal law: ``φ(z) = z²/2``.

    As noise it gives least squares, and as a prior ridge regression.

    Parameters
    ----------
    loc : array_like
        The mean.
    scale : array_like, optional
        The standard deviation.
    cov : array_like, optional
        In place of `scale`, the positive definite covariance of a whole vector. The penalty is then
        ``(v - loc)ᵀ cov⁻¹ (v - loc) / 2``, and `logpdf` and `sample` work on vectors, along the last axis.

    Examples
    --------
    >>> import cvxstat as cs
    >>> round(float(cs.Gaussian(loc=1, scale=2).logpdf(1.0)), 6)
    -1.612086
    >>> cs.Gaussian(cov=[[2, 1], [1, 2]]).sample(5, rng=0).shape
    (5, 2)
    """

    scale_moves_estimate = False

    def __init__(self, *, loc: Any = 0.0, scale: Any = None, cov: Any = None) -> None:
        if cov is not None and scale is not None:
            raise InputError("Gaussian takes scale or cov, not both.")
        super().__init__(loc=loc, scale=scale)
        self.cov = None if cov is None else self._read(cov, "cov")
        self.cholesky = None if self.cov is None else _cholesky(self.cov)
        if self.cov is not None:
            Law.broadcast_to(self, (len(self.cov),), "Gaussian with this cov")

    def _phi(self, z: Floats) -> Floats:
        return z * z / 2

    def _expression(self, z: cp.Expression) -> cp.Expression:
        return cp.square(z) / 2

    def _derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        return z, np.ones(z.shape)

    def _cumulants(self, u: Floats) -> Sequence[Floats | float]:
        return u * u / 2, u, 1.0, 0.0, 0.0

    def _log_mass(self) -> float:
        return np.log(2 * np.pi) / 2

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_normal(shape)

    def fitted_scale(self, residuals: Floats, weights: Floats) -> float:
        return float(weights @ np.square(residuals - self.loc) / weights.sum()) ** 0.5

    def whiten(self, v: Floats) -> Floats:
        """``L⁻¹ v``, where ``cov = L Lᵀ``: columns with this covariance become independent, with variance 1."""
        return linalg.solve_triangular(self.cholesky, v, lower=True, check_finite=False)

    def logpdf(self, v: Any) -> Any:
        if self.cholesky is None:
            return super().logpdf(v)
        vectors, n = read_array(v, "v"), len(self.cholesky)
        if vectors.shape[-1:] != (n,):
            raise InputError(f"v must hold vectors of length {n}, as cov does, but it has shape {vectors.shape}.")
        z = self.whiten((vectors - self.loc).reshape(-1, n).T)
        value = -self._phi(z).sum(axis=0) - n * self._log_mass() - np.log(np.diag(self.cholesky)).sum()
        return value.reshape(vectors.shape[:-1])[()]

    def sample(self, size: int | Sequence[int] | None = None, rng: Seed = None) -> Any:
        if self.cholesky is None:
            return super().sample(size, rng)
        shape = (*(() if size is None else np.atleast_1d(size)), len(self.cholesky))
        return self.loc + self._draw(generator(rng), shape) @ self.cholesky.T

    def standardized_expression(self, v: cp.Expression) -> cp.Expression:
        z = super().standardized_expression(v)
        return z if self.cov is None else self.whiten(np.eye(len(self.cov))) @ z

    def take(self, entries: Indices | Mask | slice) -> Self:
        law = super().take(entries)
        if self.cov is not None:
            law.cov = self.cov[entries][:, entries]
            law.cholesky = _cholesky(law.cov)
        return law

    def broadcast_to(self, shape: tuple[int, ...], role: str, names: Sequence[str] | None = None) -> Self:
        if self.cov is not None and shape != self.cov.shape[:1]:
            raise InputError(f"The cov of {role} has shape {self.cov.shape}, but it must cover {shape} entries.")
        law = super().broadcast_to(shape, role, names)
        if self.cov is not None and law.cov is not None and not np.array_equal(law.cov, self.cov):
            raise InputError(f"The rows and columns of the cov of {role} must be ordered as {listed(names or ())}.")
        return law

    def on_columns(self, names: Sequence[str], terms: Sequence[str]) -> tuple[Indices, Self]:
        if self.cov is None:
            return super().on_columns(names, terms)
        return np.arange(len(names)), self.broadcast_to((len(names),), "the prior", names)

    def _arguments(self) -> Arguments:
        return super()._arguments() | {"cov": self.cov}


def _cholesky(cov: Floats) -> Floats:
    if cov.ndim != 2 or cov.shape[0] != cov.shape[1]:
        raise InputError(f"The cov of Gaussian must be a square matrix, but it has shape {cov.shape}.")
    deviations = np.sqrt(np.abs(np.diag(cov)))
    if (np.abs(cov - cov.T) > ASYMMETRY * np.outer(deviations, deviations)).any():
        raise InputError("The cov of Gaussian must be symmetric.")
    try:
        return np.asarray(np.linalg.cholesky((cov + cov.T) / 2), float)
    except np.linalg.LinAlgError as error:
        raise InputError("The cov of Gaussian must be positive definite.") from error
