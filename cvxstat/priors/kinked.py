"""Piecewise-linear priors, such as the lasso's, and simple bounds."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.distributions.piecewise_linear import PiecewiseLinear
from cvxstat.linalg.arrays import FEW_COLUMNS, every
from cvxstat.priors.smooth import LawPrior

LEAST_SPARSE = 10_000  # entries, from which it pays to pick out the few that are not 0


@record
class Kinks:
    """A sum over the entries of θ: each has the slope `down` below `low`, 0 up to `high`, and `up` beyond.

    Each must also lie between `floor` and `ceiling`. A kink or a bound that is absent is infinite. The flags
    only spare work: each may be false only if no entry has a slope, a flat piece between two kinks, or a bound.
    """

    low: Floats
    high: Floats
    down: Floats
    up: Floats
    floor: Floats
    ceiling: Floats
    has_slopes: bool
    has_flats: bool
    has_bounds: bool

    @classmethod
    def box(cls, floor: Floats, ceiling: Floats) -> Self:
        """Bounds alone."""
        zero = np.zeros(len(floor))
        return cls(zero - np.inf, zero + np.inf, zero, zero, floor, ceiling, False, False, True)

    @property
    def is_sloped(self) -> Mask:
        return self.down < self.up

    def on(self, positions: Indices) -> Self:
        """The same function of some entries."""
        parts = self.low, self.high, self.down, self.up, self.floor, self.ceiling
        return type(self)(*(part[positions] for part in parts), self.has_slopes, self.has_flats, self.has_bounds)

    def times(self, factor: float) -> Self:
        slopes = factor * self.down, factor * self.up
        flags = self.has_slopes, self.has_flats, self.has_bounds
        return type(self)(self.low, self.high, *slopes, self.floor, self.ceiling, *flags)

    def plus(self, other: "Kinks | None") -> Self | None:
        """The sum; None if both have slopes on one entry, which would give it more kinks."""
        if other is None:
            return self
        if (self.is_sloped & other.is_sloped).any():
            return None
        return type(self)(
            low=np.maximum(self.low, other.low),
            high=np.minimum(self.high, other.high),
            down=self.down + other.down,
            up=self.up + other.up,
            floor=np.maximum(self.floor, other.floor),
            ceiling=np.minimum(self.ceiling, other.ceiling),
            has_slopes=self.has_slopes or other.has_slopes,
            has_flats=self.has_flats or other.has_flats,
            has_bounds=self.has_bounds or other.has_bounds,
        )

    def clipped(self, theta: Floats) -> Floats:
        """A copy of θ within the bounds."""
        return np.minimum(np.maximum(theta, self.floor), self.ceiling) if self.has_bounds else theta.copy()

    def contains(self, theta: Floats) -> bool:
        return not self.has_bounds or every((self.floor <= theta) & (theta <= self.ceiling))

    def values(self, theta: Floats) -> Floats:
        """Each entry's penalty, without its bounds."""
        return self.down * np.minimum(theta - self.low, 0) + self.up * np.maximum(theta - self.high, 0)

    def slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        """The slopes just left and just right of each entry, without the bounds."""
        if not self.has_slopes:
            return self.down, self.up
        if not self.has_flats:
            return np.where(theta <= self.low, self.down, self.up), np.where(theta < self.low, self.down, self.up)
        left = np.where(theta <= self.low, self.down, np.where(theta <= self.high, 0, self.up))
        right = np.where(theta < self.low, self.down, np.where(theta < self.high, 0, self.up))
        return left, right

    def subdifferential(self, theta: Floats) -> tuple[Floats, Floats]:
        """The same, but infinite at a bound."""
        if (used := _few_used(theta)) is None:
            return self._subdifferential(theta)
        left, right = (side.copy() for side in self.at_zero)
        left[used], right[used] = self.on(used)._subdifferential(theta[used])
        return left, right

    def _subdifferential(self, theta: Floats) -> tuple[Floats, Floats]:
        left, right = self.slopes(theta)
        if not self.has_bounds:
            return left, right
        return np.where(theta <= self.floor, -np.inf, left), np.where(theta >= self.ceiling, np.inf, right)

    def kkt_ratio(self, gradient: Floats) -> Floats:
        """For each entry, the multiple of this function that would just hold it at 0 against the gradient."""
        left, right = self.at_zero
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = np.abs(gradient) / np.where(gradient > 0, np.abs(left), right)
        return np.where(self.may_vanish, np.where(gradient == 0, 0.0, shares), np.inf)

    @cached_property
    def at_zero(self) -> tuple[Floats, Floats]:
        """The `subdifferential` at 0."""
        return self._subdifferential(np.zeros(len(self.low)))

    @cached_property
    def may_vanish(self) -> Mask:
        """Whether each entry has a kink at 0, with its least value there."""
        left, right = self.at_zero
        return self.is_sloped & (left < right) & (left <= 0) & (right >= 0) & (self.floor <= 0) & (self.ceiling >= 0)

    def piece(self, at: Floats, positions: Indices, rising: Mask) -> tuple[Floats, Floats]:
        """The ends of the linear pieces on which these entries lie, or on to which they move from a kink."""
        low, high = self.low[positions], self.high[positions]
        below = (at < low) | ((at == low) & ~rising)
        above = (at > high) | ((at == high) & rising)
        start = np.where(below, -np.inf, np.where(above, high, low))
        end = np.where(above, np.inf, np.where(below, low, high))
        if not self.has_bounds:
            return start, end
        return np.maximum(start, self.floor[positions]), np.minimum(end, self.ceiling[positions])

    def shortfall(self, slopes: Floats, theta: Floats) -> Floats:
        """How far below each entry's penalty its supporting line of this slope lies at θ. It is infinite if none is."""
        left, right = self.subdifferential(theta)
        # The line touches at the first kink or bound, on the side to which it leans, that is steep enough.
        rightwards = np.where(slopes > self.up, self.ceiling, np.where(slopes > 0, self.high, self.low))
        leftwards = np.where(slopes < self.down, self.floor, np.where(slopes < 0, self.low, self.high))
        touch = np.where(slopes > right, rightwards, np.where(slopes < left, leftwards, theta))
        touch = np.clip(touch, self.floor, self.ceiling)
        is_finite = np.isfinite(touch)
        touch = np.where(is_finite, touch, theta)
        shortfall = self.values(theta) - self.values(touch) - slopes * (theta - touch)
        return np.where(is_finite, shortfall, np.inf)


def _few_used(theta: Floats) -> Indices | None:
    """The entries that are not 0, if it pays to pick them out."""
    if len(theta) < LEAST_SPARSE or theta.ndim > 1:
        return None
    used = np.flatnonzero(theta != 0)
    return used if len(used) < FEW_COLUMNS * len(theta) else None


class KinkedPrior(LawPrior):
    """Independent coefficients under a piecewise-linear law."""

    law: PiecewiseLinear

    def contains(self, theta: Floats) -> bool:
        return self.kinks.contains(theta)

    def times(self, factor: float) -> Self:
        scaled = super().times(factor)
        vars(scaled)["kinks"] = self.kinks.times(factor)  # spares each fit of a path the reading of the law
        return scaled

    def on(self, is_kept: Mask) -> Self:
        chosen = is_kept[self.positions]
        law = self.law.mapped(lambda values: np.broadcast_to(values, chosen.shape)[chosen])
        return replace(self, positions=self.positions[chosen], law=law)

    @cached_property
    def kinks(self) -> Kinks:
        law = self.law
        # A negative scale mirrors the law, so the ends are sorted.
        low, high = np.sort(np.broadcast_arrays(*(law.loc + law.unit * kink for kink in law.kinks)), axis=0)
        down, up = np.sort([slope / law.unit for slope in law.slope_range], axis=0)
        is_bounded = bool(np.isinf(down).any() or np.isinf(up).any())
        return Kinks(
            low=self.scattered(np.where(np.isinf(down), -np.inf, low), -np.inf),
            high=self.scattered(np.where(np.isinf(up), np.inf, high), np.inf),
            down=self.scattered(self.strength * np.where(np.isinf(down), 0, down)),
            up=self.scattered(self.strength * np.where(np.isinf(up), 0, up)),
            floor=self.scattered(np.where(np.isinf(down), low, -np.inf), -np.inf),
            ceiling=self.scattered(np.where(np.isinf(up), high, np.inf), np.inf),
            has_slopes=True,
            has_flats=is_bounded or bool((low < high).any()),
            has_bounds=is_bounded,
        )
