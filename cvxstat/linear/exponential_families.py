"""Proportions and counts: the responses of logistic and Poisson regression."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.types import Array
from cvxstat.linear.responses import Response, are_whole


@dataclass(frozen=True)
class ExponentialFamily(Response):
    """A canonical link: ``φ(z) = A(z) - y z`` with ``z = η + offset``. The response is its own law."""

    @property
    def law(self) -> Self:
        return self

    @cached_property
    def affine(self) -> tuple[Array, Any]:
        return np.zeros_like(self.y) + self.offset, 1.0

    def objective(self, eta: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return np.broadcast_to(self.weights, self.y.shape) @ self._expression(eta + self.offset), []

    def residuals(self, eta: Array) -> Array:
        return -self._derivatives(eta + self.offset)[0]

    def likelihood(self, eta: Array) -> tuple[None, float]:
        return None, float(np.sum(self._log_base() - self.weights * self._phi(eta + self.offset)))

    @abstractmethod
    def start(self) -> tuple[Array, float]:
        """A rough z for each row, and a typical φ''."""

    @abstractmethod
    def open_sides(self) -> Array:
        """For each row, 1 or -1 if φ falls for ever as z goes that way, else 0."""

    @abstractmethod
    def _log_base(self) -> Any:
        """The weighted log-likelihood's constants."""

    @abstractmethod
    def _phi(self, z: Array) -> Array: ...

    @abstractmethod
    def _expression(self, z: cp.Expression) -> cp.Expression: ...

    @abstractmethod
    def _derivatives(self, z: Array) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class Binomial(ExponentialFamily):
    """`y` is the proportion of successes in `weights` trials."""

    link: ClassVar[str] = "logit"

    @cached_property
    def _slope_range(self) -> tuple[Array, Array]:
        return -self.y, 1 - self.y

    @property
    def sample_size(self) -> float:
        return len(self.y)

    def start(self) -> tuple[Array, float]:
        mean = float(np.clip(self.y.mean(), 0.05, 0.95))
        return np.log(mean / (1 - mean)) + 4 * (self.y - mean), mean * (1 - mean)

    def open_sides(self) -> Array:
        return (self.y == 1) * 1.0 - (self.y == 0)

    def resample(self, rng: np.random.Generator) -> tuple[Array, Self]:
        if not self._counts_rows():
            return super().resample(rng)
        cells = np.concatenate([self.weights * self.y, self.weights * (1 - self.y)])
        successes, failures = rng.multinomial(round(cells.sum()), cells / cells.sum()).reshape(2, -1)
        rows = np.flatnonzero(trials := successes + failures)
        return rows, replace(self.take(rows), y=successes[rows] / trials[rows], weights=trials[rows].astype(float))

    def _counts_rows(self) -> bool:
        return super()._counts_rows() and are_whole(self.weights * self.y)

    def _log_base(self) -> Any:
        if not (self.y * (1 - self.y)).any():
            return 0.0
        successes = self.weights * self.y
        return -np.log1p(self.weights) - special.betaln(successes + 1, self.weights - successes + 1)

    def _phi(self, z: Array) -> Array:
        return np.log1p(np.exp(-np.abs(z))) + z * ((z > 0) - self.y)

    def _expression(self, z: cp.Expression) -> cp.Expression:
        return cp.logistic(z) - cp.multiply(self.y, z)

    def _derivatives(self, z: Array) -> tuple[Array, Array]:
        # The smaller of p and 1 - p keeps its digits in the tails.
        odds = np.exp(-np.abs(z))
        smaller = odds / (1 + odds)
        return (~np.signbit(z) - self.y) - np.copysign(smaller, z), smaller * (1 - smaller)

    def _conjugate(self, slope: Array) -> Array:
        low, high = self._slope_range
        return _x_log_x(slope - low) + _x_log_x(high - slope)


@dataclass(frozen=True)
class Poisson(ExponentialFamily):
    """`y` is a count, and `weights` are frequencies."""

    link: ClassVar[str] = "log"

    @cached_property
    def _slope_range(self) -> tuple[Array, float]:
        return -self.y, np.inf

    def start(self) -> tuple[Array, float]:
        mean = float(self.y.mean()) or 1.0
        return np.log((self.y + min(mean, 1)) / (1 + min(1 / mean, 1))), mean

    def open_sides(self) -> Array:
        return -1.0 * (self.y == 0)

    def _log_base(self) -> Array:
        return -self.weights * special.gammaln(self.y + 1)

    def _phi(self, z: Array) -> Array:
        return _mean(z) - self.y * z

    def _expression(self, z: cp.Expression) -> cp.Expression:
        # The same function, with the exponential near 1 at the answer, which conic solvers need.
        typical = self.y + min(self.y.mean() or 1.0, 1.0)
        return cp.multiply(typical, cp.exp(z - np.log(typical))) - cp.multiply(self.y, z)

    def _derivatives(self, z: Array) -> tuple[Array, Array]:
        mean = _mean(z)
        return mean - self.y, mean

    def _conjugate(self, slope: Array) -> Array:
        return _x_log_x(slope + self.y) - slope - self.y


def _mean(z: Array) -> Array:
    return np.exp(np.minimum(z, 300))  # its square stays finite


def _x_log_x(x: Array) -> Array:
    return x * np.log(np.maximum(x, 1e-300))
