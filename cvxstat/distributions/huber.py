"""Huber's law."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.arguments import number
from cvxstat.core.types import Floats
from cvxstat.distributions.base import Arguments, Law
from cvxstat.distributions.laplace import Laplace

TIED_WEIGHT = 1e-12  # of half the weight: a running sum this near it has met it
NORMAL_MAD = 0.6745  # as R's rlm rounds it


class Huber(Law):
    """A Gaussian centre with exponential tails: ``φ(z) = z²/2`` inside `k`, and ``k abs(z) - k²/2`` outside.

    Parameters
    ----------
    k : float
        Where the tails begin. The default keeps 95% efficiency under Gaussian noise.
    loc, scale : array_like, optional
        ``z = (v - loc) / scale``. Without a scale, a regression takes the iterated median absolute residual over
        0.6745, as R's ``rlm`` does. Where that is 0, the fit is least absolute deviations.

    Examples
    --------
    >>> import cvxstat as cs
    >>> y = [1.0, 2.0, 3.0, 4.0, 500.0]
    >>> round(cs.regression("y ~ 1", {"y": y}, noise=cs.Huber(k=1, scale=2)).solve().intercept, 9)
    3.0
    """

    is_robust = True

    def __init__(self, *, k: float = 1.345, loc: Any = 0.0, scale: Any = None) -> None:
        super().__init__(loc=loc, scale=scale)
        self.k = number(k, "k", 0)
        self._slope_range = (-self.k, self.k)

    def _slope(self, z: Floats) -> Floats:
        return np.minimum(np.maximum(z, -self.k), self.k)

    def _phi(self, z: Floats) -> Floats:
        slope = self._slope(z)
        return slope * (z - slope / 2)

    def _expression(self, z: cp.Expression) -> cp.Expression:
        return cp.huber(z, self.k) / 2

    def _derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        return self._slope(z), (np.abs(z) <= self.k).astype(float)

    def _tail_mass(self) -> float:
        return np.exp(-(self.k**2) / 2) / self.k

    def _log_mass(self) -> float:
        return np.log(np.sqrt(2 * np.pi) * special.erf(self.k / np.sqrt(2)) + 2 * self._tail_mass())

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        in_tail = rng.random(shape) * np.exp(self._log_mass()) < 2 * self._tail_mass()
        centre = np.sqrt(2) * special.erfinv(rng.random(shape) * special.erf(self.k / np.sqrt(2)))
        return rng.choice([-1.0, 1.0], shape) * np.where(in_tail, self.k + rng.exponential(1 / self.k, shape), centre)

    def fitted_scale(self, residuals: Floats, weights: Floats) -> float:
        sizes = np.abs(residuals - self.loc)
        if weights.min() == weights.max():
            return float(np.median(sizes)) / NORMAL_MAD
        order = np.argsort(sizes)
        passed = np.cumsum(weights[order])
        middle = np.searchsorted(passed, passed[-1] / 2 * np.array([1 - TIED_WEIGHT, 1 + TIED_WEIGHT]))
        return float(sizes[order[middle]].mean()) / NORMAL_MAD

    def at_zero_scale(self) -> Law:
        return Laplace(loc=self.loc)

    def _arguments(self) -> Arguments:
        return {"k": self.k} | super()._arguments()
