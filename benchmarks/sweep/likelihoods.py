"""Each likelihood, stated again over a vector θ: its objective, where it recedes, and a fit's place in θ.

θ holds a block for each linear predictor: the intercept or the absorbed effects, and then the coefficients.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.arrays import Floats, Indices
from benchmarks.sweep import losses
from benchmarks.sweep.existence import Recession
from benchmarks.sweep.losses import Expansion, Law
from benchmarks.sweep.piecewise import Piecewise
from benchmarks.sweep.smooth import Smooth

EXACT_FIT = 1e-18  # the least dispersion, against that of a mean of 0: below it, residuals are rounding error


@dataclass(frozen=True)
class Rows:
    """The rows of a model. `base` is a column of ones, or the indicators of absorbed levels."""

    base: Floats
    X: Floats
    y: Floats
    weights: Floats
    offset: Floats
    is_penalised: bool

    @property
    def columns(self) -> Floats:
        return np.c_[self.base, self.X]


class Likelihood(ABC):
    """A likelihood as the judge sees it."""

    @abstractmethod
    def objective(self, rows: Rows, fit: Any) -> Smooth | Piecewise:
        """The loss. The fit supplies only what is not convex: Huber's scale, or the negative binomial's θ."""

    def point(self, rows: Rows, fit: Any, base: Floats) -> Floats:
        """A fit as θ, given its intercept or its effects."""
        return np.r_[base, fit.coef]

    def positions(self, rows: Rows) -> Indices:
        """Where the coefficients are in θ, with a row for each linear predictor. The last is θ's last entry."""
        return rows.base.shape[1] + np.arange(rows.X.shape[1])[None]

    def recession(self, rows: Rows) -> Recession | None:
        """The directions in which the loss never rises, if there can be any."""
        return None

    def domain(self, rows: Rows) -> Floats:
        """Rows whose products with θ must not be negative."""
        return np.empty((0, self.positions(rows).max() + 1))


@dataclass(frozen=True)
class Index(Likelihood):
    """A smooth `loss` of the fit, the response and one linear predictor.

    `signs` says in which direction each row's loss falls for ever, if in any. If the dispersion is estimated, the
    variance is that `power` of the mean. Otherwise it is 1, or the median squared Pearson residual if that is more.
    """

    loss: Callable[[Any, Floats, Floats], Expansion]
    signs: Callable[[Floats], Floats] = np.zeros_like
    power: float | None = None
    is_nonnegative: bool = False

    def objective(self, rows: Rows, fit: Any) -> Smooth:
        def dispersion(eta: Floats) -> float:
            if self.power is None:
                _, slopes, curvatures = loss(eta)
                return max(np.median((rows.weights * slopes**2 / curvatures)[curvatures > 0]), 1)
            mean = np.exp(eta[:, 0]) if self.power else eta[:, 0]
            pearson = np.where(rows.y == mean, 0, rows.weights * ((rows.y - mean) / mean ** (self.power / 2)) ** 2)
            least = EXACT_FIT * np.mean(rows.weights * mean ** (2 - self.power))
            return max(pearson.sum() / max(len(mean) - rows.columns.shape[1], 1), least)

        def loss(eta: Floats) -> Expansion:
            return self.loss(fit, rows.y, eta[:, 0])

        return Smooth(rows.columns[:, None], rows.offset[:, None], rows.weights, loss, dispersion)

    def recession(self, rows: Rows) -> Recession:
        signs = self.signs(rows.y)
        return Recession((signs[:, None] * rows.columns)[signs != 0], rows.columns[signs == 0])

    def domain(self, rows: Rows) -> Floats:
        return rows.columns if self.is_nonnegative else super().domain(rows)


@dataclass(frozen=True)
class Intervals(Likelihood):
    """Noise between two ends. Unless the `scale` is stated, θ is one over it, and then the coefficients over it."""

    law: Law
    scale: float | None

    def _bounds(self, rows: Rows) -> Floats:
        return rows.y if rows.y.ndim == 2 else np.c_[rows.y, rows.y]

    def _ends(self, rows: Rows) -> tuple[Floats, Floats]:
        """The maps and shifts that give the standardised ends."""
        ends = self._bounds(rows) - rows.offset[:, None]
        slopes = -np.stack([rows.columns] * 2, axis=1)
        if self.scale:
            return slopes / self.scale, ends / self.scale
        is_finite = np.isfinite(ends)
        return np.dstack([np.where(is_finite, ends, 0), slopes]), np.where(is_finite, 0, ends)

    def objective(self, rows: Rows, fit: Any) -> Smooth:
        maps, shift = self._ends(rows)
        is_exact = np.equal(*self._bounds(rows).T)
        precision = np.zeros((len(maps), 1, maps.shape[2]))
        precision[:, 0, 0] = not self.scale

        def loss(arguments: Floats) -> Expansion:
            low, high, tau = arguments.T
            values, slopes, curvatures = np.zeros(len(low)), np.zeros((len(low), 3)), np.zeros((len(low), 3, 3))
            banded = losses.between(self.law, low[~is_exact], high[~is_exact])
            values[~is_exact], slopes[~is_exact, :2], curvatures[~is_exact, :2, :2] = banded
            z, tau = low[is_exact], tau[is_exact]
            values[is_exact] = -self.law.logpdf(z) - np.log(tau)
            slopes[is_exact, 0], curvatures[is_exact, 0, 0] = -self.law.score(z), self.law.information(z)
            slopes[is_exact, 2], curvatures[is_exact, 2, 2] = -1 / tau, 1 / tau**2
            return values, slopes, curvatures

        shift = np.c_[shift, np.full(len(maps), float(bool(self.scale)))]
        return Smooth(np.concatenate([maps, precision], axis=1), shift, rows.weights, loss)

    def point(self, rows: Rows, fit: Any, base: Floats) -> Floats:
        return np.r_[base, fit.coef] if self.scale else np.r_[1, base, fit.coef] / fit.scale

    def positions(self, rows: Rows) -> Indices:
        return super().positions(rows) + (not self.scale)

    def recession(self, rows: Rows) -> Recession:
        maps, shift = self._ends(rows)
        is_exact = np.equal(*self._bounds(rows).T)
        precision = np.eye(maps.shape[2])[: int(not self.scale)]
        return Recession(np.r_[_widening(maps[~is_exact], shift[~is_exact]), precision], maps[is_exact, 0])


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """Levels 0, 1, 2 and so on. The thresholds take the intercept's place in θ."""

    law: Law

    def _ends(self, rows: Rows) -> tuple[Floats, Floats]:
        count = int(rows.y.max())
        cuts = rows.y.astype(int)[:, None] + [0, 1]
        maps = np.dstack([np.eye(count + 2)[cuts][:, :, 1:-1], -np.stack([rows.X] * 2, axis=1)])
        return maps, np.r_[-np.inf, np.zeros(count), np.inf][cuts] - rows.offset[:, None]

    def objective(self, rows: Rows, fit: Any) -> Smooth:
        return Smooth(*self._ends(rows), rows.weights, lambda ends: losses.between(self.law, *ends.T))

    def point(self, rows: Rows, fit: Any, base: Floats) -> Floats:
        return np.r_[fit.thresholds, fit.coef]

    def positions(self, rows: Rows) -> Indices:
        return int(rows.y.max()) + np.arange(rows.X.shape[1])[None]

    def recession(self, rows: Rows) -> Recession:
        rising = _widening(*self._ends(rows))
        return Recession(rising, rising[:0])


class Multinomial(Likelihood):
    """Classes 0, 1, 2 and so on. The first has no block in θ, unless a prior covers every class."""

    def _maps(self, rows: Rows) -> Floats:
        return _by_output(rows.columns, np.eye(int(rows.y.max()) + 1)[:, int(not rows.is_penalised) :])

    def objective(self, rows: Rows, fit: Any) -> Smooth:
        maps = self._maps(rows)
        return Smooth(maps, np.zeros(maps.shape[:2]), rows.weights, lambda eta: losses.multinomial(rows.y, eta))

    def point(self, rows: Rows, fit: Any, base: Floats) -> Floats:
        return np.vstack([base, fit.coef]).T[int(not rows.is_penalised) :].ravel()

    def positions(self, rows: Rows) -> Indices:
        return _blocks(rows, int(rows.y.max()) + rows.is_penalised)

    def recession(self, rows: Rows) -> Recession:
        maps = self._maps(rows)
        leads = maps[np.arange(len(maps)), rows.y][:, None] - maps
        rising = leads[np.arange(maps.shape[1]) != rows.y[:, None]]
        return Recession(rising, rising[:0])


@dataclass(frozen=True)
class Hinges(Likelihood):
    """A sum of hinges of the residual, each given by its kink and its slopes below and above."""

    hinges: tuple[tuple[float, float, float], ...]

    def objective(self, rows: Rows, fit: Any) -> Piecewise:
        kinks, low, high = np.transpose(self.hinges)
        maps, targets = np.tile(rows.columns, (len(kinks), 1)), (rows.y - rows.offset - kinks[:, None]).ravel()
        slopes = np.outer(low, rows.weights).ravel(), np.outer(high, rows.weights).ravel()
        return Piecewise(maps, targets, *slopes, len(rows.y), rows.weights.mean())


class Minimax(Likelihood):
    """The largest absolute residual, which is θ's first entry."""

    def objective(self, rows: Rows, fit: Any) -> Piecewise:
        m, y = len(rows.y), rows.y - rows.offset
        bands = np.c_[np.ones(2 * m), np.r_[rows.columns, -rows.columns]]
        maps = np.r_[bands, -np.eye(bands.shape[1])[:1]]
        low, high = np.r_[np.zeros(2 * m), m], np.r_[np.full(2 * m, np.inf), m]
        return Piecewise(maps, np.r_[y, -y, 0], low, high, 2 * m, 1.0)

    def point(self, rows: Rows, fit: Any, base: Floats) -> Floats:
        theta = np.r_[base, fit.coef]
        return np.r_[np.abs(rows.y - rows.offset - rows.columns @ theta).max(), theta]

    def positions(self, rows: Rows) -> Indices:
        return super().positions(rows) + 1


@dataclass(frozen=True)
class Quantiles(Likelihood):
    """Several quantiles, which are in order on every row."""

    taus: Floats

    def objective(self, rows: Rows, fit: Any) -> Piecewise:
        maps = np.concatenate(_by_output(rows.columns, np.eye(len(self.taus))))
        targets = np.repeat(rows.y - rows.offset, len(self.taus))
        slopes = np.outer(rows.weights, self.taus - 1).ravel(), np.outer(rows.weights, self.taus).ravel()
        return Piecewise(maps, targets, *slopes, len(maps), rows.weights.mean())

    def point(self, rows: Rows, fit: Any, base: Floats) -> Floats:
        return np.vstack([base, fit.coef]).T.ravel()

    def positions(self, rows: Rows) -> Indices:
        return _blocks(rows, len(self.taus))

    def domain(self, rows: Rows) -> Floats:
        return np.concatenate(_by_output(rows.columns, np.diff(np.eye(len(self.taus)), axis=0)))


def _widening(maps: Floats, shift: Floats) -> Floats:
    """Rows that are positive along a direction in which an interval's finite ends move apart."""
    return (maps * np.array([-1, 1])[:, None])[np.isfinite(shift)]


def _by_output(columns: Floats, mixing: Floats) -> Floats:
    """For each row, the maps from θ to some combinations of its linear predictors."""
    return np.einsum("kb,ij->ikbj", mixing, columns).reshape(len(columns), len(mixing), -1)


def _blocks(rows: Rows, count: int) -> Indices:
    return np.arange(count * rows.columns.shape[1]).reshape(count, -1)[:, rows.base.shape[1] :]
