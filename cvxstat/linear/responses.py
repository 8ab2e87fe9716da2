"""How the response depends on the linear predictor η: through additive noise, or as a proportion or a count."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.types import Array
from cvxstat.distributions import Distribution, Law
from cvxstat.distributions.piecewise_linear import PiecewiseLinear
from cvxstat.linear.matrix import middle


class Exact(PiecewiseLinear):
    """No noise at all."""

    _support = _kinks = (0.0, 0.0)


@dataclass(frozen=True)
class Response(ABC):
    """The data's part of the objective is a function of ``z = base + gain * (η - level)``.

    `level` is the part of the intercept that has been taken out of the response. `weights` is 1.0 when absent.
    """

    y: Array
    offset: Any
    weights: Any
    level: float

    link: ClassVar[str] = "identity"
    peak = False  # whether the objective is the largest residual

    @property
    @abstractmethod
    def law(self) -> Any:
        """What supplies φ."""

    @cached_property
    @abstractmethod
    def affine(self) -> tuple[Array, Any]:
        """`base` and `gain`."""

    @abstractmethod
    def objective(self, eta: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The cvxpy form, from ``η - level``."""

    @abstractmethod
    def residuals(self, eta: Array) -> Array:
        """The response less its mean, from ``η - level``."""

    @abstractmethod
    def likelihood(self, eta: Array) -> tuple[float | None, float | None]:
        """The scale and the log-likelihood, from ``η - level``."""

    @property
    def has_conjugate(self) -> bool:
        """False for a `Penalty`, which reaches the routes as a conic form."""
        return True

    @property
    def estimates_scale(self) -> bool:
        return False

    @property
    def is_robust(self) -> bool:
        """Whether a gross outlier pulls on the fit no harder than a mild one."""
        return False

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum()) if isinstance(self.weights, np.ndarray) else len(self.y)

    @property
    def sample_size(self) -> float:
        """The number of observations, where a frequency weight counts as that many."""
        return self.total_weight

    def z(self, eta: Array) -> Array:
        """From ``η - level``."""
        base, gain = self.affine
        return base + gain * eta

    def take(self, rows: Array) -> Self:
        parts = {name: value[rows] for name in ("y", "offset", "weights") if np.ndim(value := getattr(self, name))}
        return replace(self, **parts)

    def resample(self, rng: np.random.Generator) -> tuple[Array, Self]:
        """The rows of a bootstrap sample, and its response."""
        if not self._counts_rows():
            rows = rng.integers(len(self.y), size=len(self.y))
            return rows, self.take(rows)
        counts = rng.multinomial(round(self.sample_size), self.weights / self.sample_size)
        rows = np.flatnonzero(counts)
        return rows, replace(self.take(rows), weights=counts[rows].astype(float))

    def _counts_rows(self) -> bool:
        return isinstance(self.weights, np.ndarray) and _whole(self.weights)


@dataclass(frozen=True)
class Additive(Response):
    """``y = η + offset + noise``."""

    noise: Distribution
    weights_are_precisions: bool = False
    peak: bool = False

    @classmethod
    def of(cls, y: Array, offset: Any, weights: Any, noise: Distribution, has_intercept: bool, **rest: bool) -> Self:
        level = float(middle(y - offset - getattr(noise, "loc", 0.0))) if has_intercept else 0.0
        return cls(y, offset, weights, level, noise, **rest)

    @property
    def law(self) -> Any:
        return self.noise

    @property
    def has_conjugate(self) -> bool:
        return hasattr(self.noise, "_conjugate")

    @property
    def estimates_scale(self) -> bool:
        return self.has_conjugate and self.law.scale is None

    @property
    def is_robust(self) -> bool:
        return self.has_conjugate and any(map(math.isfinite, self.law._slope_range))

    @property
    def sample_size(self) -> float:
        return len(self.y) if self.weights_are_precisions else super().sample_size

    @cached_property
    def affine(self) -> tuple[Array, Any]:
        if not isinstance(self.noise, Law):
            return self.residuals(np.zeros(())), -1.0
        if self.noise.scale is None:
            return self.residuals(self.noise.loc), -1.0
        # A row with a narrower bound than the widest counts for more in the peak.
        unit = self.noise._unit / (self.noise._unit.max() if self.peak else 1)
        return self.residuals(self.noise.loc) / unit, -1 / unit[()]

    def objective(self, eta: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        residuals = self._centred - eta
        if isinstance(self.noise, Exact):
            return cp.Constant(0), [residuals == 0]
        weights = self.weights if np.ndim(self.weights) else None
        if not isinstance(self.noise, PiecewiseLinear):
            return self.noise._penalty(residuals, weights)
        if not self.peak:
            # Without a variable in between, cvxpy 1.10 derives false bounds on a maximum of residuals, so that HiGHS
            # finds the problem infeasible, and it refuses SCS a problem that has no constraint.
            noise = cp.Variable(residuals.shape, name="noise")
            penalty, support = self.noise._penalty(noise, weights)
            return penalty, [noise == residuals, *support]
        peak, z = cp.Variable(name="peak"), self.law._standard_expression(residuals) * self.law._unit.max()
        return peak, [z <= peak, -z <= peak, *([] if self.law.scale is None else [peak <= self.law.scale.max()])]

    @cached_property
    def _centred(self) -> Array:
        return self.y - (self.level + self.offset)

    def residuals(self, eta: Array) -> Array:
        return self._centred - eta

    def likelihood(self, eta: Array) -> tuple[float | None, float | None]:
        if not isinstance(self.noise, Law) or isinstance(self.noise, Exact):
            return None, None
        law, residuals, weights = self.noise, self.residuals(eta), np.full(len(eta), self.weights)
        if law.scale is None:
            per_row = self.total_weight / self.sample_size  # precisions do not count rows
            law = law._with_scale(law._fitted_scale(residuals, weights) * per_row**0.5)
        assert law.scale is not None
        scale = float(law.scale.flat[0]) if law.scale.size == 1 else None
        if scale == 0:
            return 0.0, law._loglik_at_zero_scale(weights)
        z = law._standard(residuals)
        if any(map(math.isfinite, law._support)):
            z = np.clip(z, *law._support)  # the certificate reports what lies outside
        constants = law._log_mass() + np.log(abs(law.scale))
        if self.weights_are_precisions:
            return scale, -float(weights @ law._phi(z) + (constants - np.log(weights) / 2).sum())
        return scale, -float(weights @ (law._phi(z) + constants))

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), noise=self.noise._take(rows) if isinstance(self.noise, Law) else self.noise)

    def _counts_rows(self) -> bool:
        return not self.weights_are_precisions and super()._counts_rows()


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
        return super()._counts_rows() and _whole(self.weights * self.y)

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


def _whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=0, atol=1e-8))
