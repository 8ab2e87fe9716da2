"""Gumbel's law of extreme values."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.core.arguments import choice
from cvxstat.core.types import Floats
from cvxstat.distributions.base import Arguments, Law

TAME_EXPONENT = 5.0  # Newton's method takes about a step for each unit of it
LARGEST_EXPONENT = 300.0  # the square of its exponential is still finite


class Gumbel(Law):
    """Gumbel's law: ``φ(z) = exp(-z) + z - 1`` with the long tail on the right, or its mirror image.

    The logarithm of a Weibull time has the long tail on the left. So as the noise of an `interval_regression` on the
    logarithms of times, ``Gumbel(tail="left")`` gives Weibull regression, whose shape is ``1 / scale``.

    Parameters
    ----------
    tail : {"right", "left"}
        The side of the long tail: the right for maxima, and the left for minima.
    loc : array_like
        The mode. The mean lies 0.577 scales from it, towards the long tail.
    scale : array_like, optional
        The standard deviation is ``π / √6`` times this.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.Gumbel(tail="left", scale=1).logpdf([-3.0, 0.0, 3.0]).round(2)
    array([ -3.05,  -1.  , -17.09])
    """

    def __init__(self, *, tail: str = "right", loc: Any = 0.0, scale: Any = None) -> None:
        super().__init__(loc=loc, scale=scale)
        self.tail: str = choice(tail, "tail", ["right", "left"])
        self._slope_range = (-1.0, np.inf) if tail == "left" else (-np.inf, 1.0)

    @property
    def _short_side(self) -> float:
        return 1.0 if self.tail == "left" else -1.0

    def harmless_shift(self, z: Floats) -> float:
        return self._short_side * max(float(np.max(self._short_side * z, initial=0.0)) - TAME_EXPONENT, 0.0)

    def _phi(self, z: Floats) -> Floats:
        exponent = self._short_side * z
        return np.expm1(np.minimum(exponent, LARGEST_EXPONENT)) - exponent

    def _expression(self, z: cp.Expression) -> cp.Expression:
        exponent = self._short_side * z
        return cp.exp(exponent) - exponent - 1

    def _derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        exponent = np.minimum(self._short_side * z, LARGEST_EXPONENT)
        return self._short_side * np.expm1(exponent), np.exp(exponent)

    def _log_mass(self) -> float:
        return 1.0

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return -self._short_side * rng.gumbel(size=shape)

    def _arguments(self) -> Arguments:
        return {"tail": self.tail} | super()._arguments()
