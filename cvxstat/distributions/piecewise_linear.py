"""Laws whose penalty is piecewise linear, so that their fits are linear programs."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

import cvxpy as cp
import numpy as np

from cvxstat.core.types import Floats
from cvxstat.distributions.base import Law


class PiecewiseLinear(Law):
    """A law whose φ is 0 at and between its one or two `_kinks`, and has the `_slope_range` beyond them.

    An infinite slope is an edge of the support.
    """

    scale_moves_estimate: ClassVar[bool] = False
    is_robust: ClassVar[bool] = True

    @property
    @abstractmethod
    def _kinks(self) -> tuple[Floats | float, Floats | float]:
        """The ends of the interval of z on which φ is 0."""

    @property
    def kinks(self) -> tuple[Floats | float, Floats | float]:
        """The ends of the interval of z on which φ is 0."""
        return self._kinks

    def _lines(self) -> list[tuple[float, Floats | float]]:
        """The slope and the root of each sloping piece."""
        return [(s, kink) for s, kink in zip(self._slope_range, self._kinks, strict=True) if np.isfinite(s)]

    def _phi(self, z: Floats) -> Floats:
        return reduce(np.maximum, (slope * (z - kink) for slope, kink in self._lines()), 0 * z)

    def _expression(self, z: cp.Expression) -> cp.Expression:
        lines = [slope * (z - kink) for slope, kink in self._lines()]
        if len(lines) < 2:
            return lines[0] if lines else 0 * z
        has_dead_zone = np.any(np.less(*self._kinks))
        return cp.maximum(*lines, 0) if has_dead_zone else cp.maximum(*lines)

    def _derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        (low, high), (down, up) = self._kinks, self._slope_range
        return np.where(z > high, up, np.where(z < low, down, 0.0)), np.zeros_like(z)

    def _tail_cumulants(self, u: Floats) -> Sequence[Floats | float]:
        """`_cumulants` where both kinks are 0, so that z is the sum of one exponential variable for each slope."""
        tails = []
        for slope, _ in self._lines():
            mean = 1 / (slope - u)
            variance = mean * mean
            tails.append((np.log(slope * mean), mean, variance, 2 * variance * mean, 6 * variance * variance))
        return [reduce(np.add, parts) for parts in zip(*tails, strict=True)]

    def _log_mass(self) -> Floats | float:
        (low, high), (down, up) = self._kinks, self._slope_range
        return np.log(high - low + 1 / up - 1 / down)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        (low, high), (down, up) = self._kinks, self._slope_range
        # A uniform place in the total mass picks the piece, and the point itself on the flat one.
        place, tail = low + 1 / down + rng.random(shape) * np.exp(self._log_mass()), rng.exponential(size=shape)
        return np.where(place < low, low + tail / down, np.where(place > high, high + tail / up, place))

    def fitted_scale(self, residuals: Floats, weights: Floats) -> float:
        return float(weights @ self._phi(residuals - self.loc) / weights.sum())
