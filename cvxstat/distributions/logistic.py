"""The logistic law."""

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.types import Floats
from cvxstat.distributions.base import Law


class Logistic(Law):
    """The logistic law: ``φ(z) = 2 log cosh(z/2)``, which is like the normal law's near 0 and Laplace's in the tails.

    As the noise of an `interval_regression` on the logarithms of times, it gives the log-logistic survival model.

    Parameters
    ----------
    loc : array_like
        The mean.
    scale : array_like, optional
        The standard deviation is ``π / √3`` times this.

    Examples
    --------
    >>> import cvxstat as cs
    >>> round(float(cs.Logistic(scale=1).logpdf(0.0)), 6)
    -1.386294
    """

    _slope_range = (-1.0, 1.0)

    def _phi(self, z: Floats) -> Floats:
        size = np.abs(z)
        near_zero = 2 * np.log1p(2 * np.sinh(np.minimum(size, 1) / 4) ** 2)  # where the usual form cancels
        return np.where(size < 1, near_zero, size + 2 * np.log1p(np.exp(-size)) - np.log(4))

    def _expression(self, z: cp.Expression) -> cp.Expression:
        return 2 * cp.logistic(z) - z - np.log(4)

    def _derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        return np.tanh(z / 2), 2 * special.expit(z) * special.expit(-z)

    def _log_mass(self) -> float:
        return np.log(4)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.logistic(size=shape)
