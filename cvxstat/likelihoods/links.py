"""Links for probabilities: each is the distribution function F of a log-concave law, so -log F is convex."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from cvxstat.core.types import Floats

LARGEST_EXPONENT = 300.0  # the square of its exponential is still finite
SERIES_BELOW = 1e-4  # two terms of a series are then as accurate as a difference that cancels


def capped_exp(exponent: Floats) -> Floats:
    """The exponential, kept finite at the wild points that a line search may try."""
    return np.exp(np.minimum(exponent, LARGEST_EXPONENT))


class Hazards(NamedTuple):
    """The derivatives of ``-log F`` and ``-log(1 - F)``, where f is the density."""

    lower: Floats  # f / F, the slope of log F
    upper: Floats  # f / (1 - F), the slope of -log(1 - F)
    lower_curvature: Floats
    upper_curvature: Floats


class Link(ABC):
    """A distribution function F of a finite z, computed so that both tails keep their relative accuracy."""

    @abstractmethod
    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        """``log F`` and ``log(1 - F)``."""

    @abstractmethod
    def hazards(self, z: Floats) -> Hazards:
        """Their first two derivatives."""

    @abstractmethod
    def quantile(self, probability: Floats | float) -> Floats:
        """The inverse of F."""

    @abstractmethod
    def log_density(self, z: Floats) -> Floats:
        """``log f``."""

    def cdf(self, z: Floats) -> Floats:
        return np.exp(self.log_tails(z)[0])

    def cross_entropy(self, y: Floats, z: Floats) -> Floats:
        """``-y log F - (1 - y) log(1 - F)``."""
        lower, upper = self.log_tails(z)
        return (y - 1) * upper - y * lower

    def cross_entropy_derivatives(self, y: Floats, z: Floats) -> tuple[Floats, Floats]:
        """Its first two derivatives in z."""
        hazards = self.hazards(z)
        failures = 1 - y
        slopes = failures * hazards.upper - y * hazards.lower
        return slopes, failures * hazards.upper_curvature + y * hazards.lower_curvature


class Logit(Link):
    """The logistic law."""

    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        shared = np.log1p(np.exp(-np.abs(z)))
        return np.minimum(z, 0) - shared, -np.maximum(z, 0) - shared

    def hazards(self, z: Floats) -> Hazards:
        below = special.expit(z)
        above = special.expit(-z)
        density = below * above
        return Hazards(above, below, density, density)

    def quantile(self, probability: Floats | float) -> Floats:
        return special.logit(probability)

    def log_density(self, z: Floats) -> Floats:
        return np.add(*self.log_tails(z))

    def cdf(self, z: Floats) -> Floats:
        return special.expit(z)

    def cross_entropy(self, y: Floats, z: Floats) -> Floats:
        return np.log1p(np.exp(-np.abs(z))) + z * ((z > 0) - y)

    def cross_entropy_derivatives(self, y: Floats, z: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(-np.abs(z))
        smaller = odds / (1 + odds)  # of F and 1 - F, the one that keeps its digits
        return (~np.signbit(z) - y) - np.copysign(smaller, z), smaller * (1 - smaller)


class Probit(Link):
    """The normal law. Both tails come from one scaled complementary error function."""

    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        log_smaller = np.log(special.erfcx(np.abs(z) / np.sqrt(2)) / 2) - z * z / 2
        log_larger = np.log1p(-np.exp(log_smaller))
        is_left = z < 0
        return np.where(is_left, log_smaller, log_larger), np.where(is_left, log_larger, log_smaller)

    def hazards(self, z: Floats) -> Hazards:
        density = np.exp(self.log_density(z))
        of_smaller = np.sqrt(2 / np.pi) / special.erfcx(np.abs(z) / np.sqrt(2))
        of_larger = density / (1 - density / of_smaller)
        is_left = z < 0
        lower = np.where(is_left, of_smaller, of_larger)
        upper = np.where(is_left, of_larger, of_smaller)
        # Each curvature is 1 less the variance of a truncated normal law; far out, rounding could leave that range.
        return Hazards(lower, upper, np.clip(lower * (lower + z), 0, 1), np.clip(upper * (upper - z), 0, 1))

    def quantile(self, probability: Floats | float) -> Floats:
        return special.ndtri(probability)

    def log_density(self, z: Floats) -> Floats:
        return -(z * z + np.log(2 * np.pi)) / 2

    def cdf(self, z: Floats) -> Floats:
        return special.ndtr(z)


class ComplementaryLogLog(Link):
    """``F(z) = 1 - exp(-exp z)``: Gumbel's law with its long tail on the left."""

    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        rate = capped_exp(z)
        near_zero = z + np.log(special.exprel(-rate))
        near_one = np.log1p(-np.exp(-np.maximum(rate, 1)))
        return np.where(z < 0, near_zero, near_one), -rate

    def hazards(self, z: Floats) -> Hazards:
        rate = capped_exp(z)
        lower = 1 / special.exprel(rate)
        excess = np.where(rate < SERIES_BELOW, rate / 2 + rate * rate / 12, lower + rate - 1)
        return Hazards(lower, rate, lower * excess, rate)

    def quantile(self, probability: Floats | float) -> Floats:
        return np.log(-np.log1p(-probability))

    def log_density(self, z: Floats) -> Floats:
        return z - capped_exp(z)

    def cdf(self, z: Floats) -> Floats:
        return -np.expm1(-capped_exp(z))


class LogLog(Link):
    """``F(z) = exp(-exp(-z))``: the mirror image of `ComplementaryLogLog`."""

    mirrored = ComplementaryLogLog()

    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        upper, lower = self.mirrored.log_tails(-z)
        return lower, upper

    def hazards(self, z: Floats) -> Hazards:
        upper, lower, upper_curvature, lower_curvature = self.mirrored.hazards(-z)
        return Hazards(lower, upper, lower_curvature, upper_curvature)

    def quantile(self, probability: Floats | float) -> Floats:
        return -np.log(-np.log(probability))

    def log_density(self, z: Floats) -> Floats:
        return self.mirrored.log_density(-z)


LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit(), "cloglog": ComplementaryLogLog()}
