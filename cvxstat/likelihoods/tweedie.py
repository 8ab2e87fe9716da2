"""Totals of a random number of positive amounts, which may be exactly 0."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import optimize, special

from cvxstat.core.arguments import number
from cvxstat.core.types import Floats
from cvxstat.likelihoods.family import LogLinear, log_rate
from cvxstat.likelihoods.links import capped_exp
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import Weights, weighted_sum
from cvxstat.rows.observations import Fitted, Observations

# A series over the number of amounts is shaped like a normal density. A sum over every few terms, out to at least 8
# standard deviations on each side, has all its digits.
TERMS_EACH_SIDE = 24
TERMS_PER_DEVIATION = 1.5
MOST_RATES = 400  # quantiles are found at so many means, and interpolated between them
DISPERSION_TOLERANCE = 1e-6  # in its logarithm, to which the log-likelihood is flat
BISECTIONS = 36  # these leave about 9 digits of the mean


@dataclass(frozen=True, kw_only=True)
class Tweedie(LogLinear):
    """A Poisson number of gamma amounts, such as a policy's claims in a year, with the log link (Jørgensen, 1987).

    The loss is ``μ^(2-p) / (2-p) + y μ^(1-p) / (p-1)`` at the mean ``μ = exp η``. The log-likelihood is taken at the
    likeliest dispersion, by the series of Dunn and Smyth (2005).

    Parameters
    ----------
    power : float
        The p in the variance ``dispersion * μ**p``, strictly between 1 (`Poisson`) and 2 (`Gamma`).

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.Tweedie(power=1.5).variance(4.0)
    8.0
    """

    power: float

    title: ClassVar[str] = "Tweedie regression"
    has_dispersion = True

    def __post_init__(self) -> None:
        number(self.power, "The power of Tweedie (1 is Poisson, and 2 is Gamma)", 1, 2)

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def information(self, eta: Floats) -> Floats:
        return capped_exp((2 - self.power) * eta)

    def _terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """``μ^(2-p)``, which rises with η, and ``y μ^(1-p)``, which falls."""
        return self.information(eta), y * capped_exp((1 - self.power) * eta)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        rising, falling = self._terms(y, eta)
        return rising / (2 - self.power) + falling / (self.power - 1)

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        rising, falling = self._terms(y, eta)
        return rising - falling, (2 - self.power) * rising + (self.power - 1) * falling

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        # Each exponential is rescaled to be near 1 at the answer, which conic solvers need.
        p = self.power
        typical = (y + (y.mean() or 1.0)) / 2
        excess = etas[0] - np.log(typical)
        rising = cp.multiply(typical ** (2 - p) / (2 - p), cp.exp((2 - p) * excess))
        falling = cp.multiply(y * typical ** (1 - p) / (p - 1), cp.exp(cp.multiply((1 - p) * (y > 0), excess)))
        return rising + falling

    def saturated_loss(self, y: Floats) -> Floats:
        return y ** (2 - self.power) / ((2 - self.power) * (self.power - 1))

    def null_intercept(self, data: Observations) -> float:
        return log_rate(data, self.power)

    @property
    def n_nuisance(self) -> int:
        return 1

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats:
        if not np.any(scatter.dispersion):
            return mean
        # The response over its mean has a law that depends only on the expected number of amounts.
        rates = mean ** (2 - self.power) / ((2 - self.power) * scatter.dispersion)
        grid = np.unique(rates[np.isfinite(rates) & (rates > 0)])
        if not len(grid):
            return mean
        if len(grid) > MOST_RATES:
            grid = np.geomspace(grid[0], grid[-1], MOST_RATES)
        low = np.zeros(len(grid))
        high = np.full(len(grid), 1 / (1 - probability))  # by Markov's inequality
        for _ in range(BISECTIONS):
            ratio = (low + high) / 2
            is_enough = self._relative_cdf(ratio, grid) >= probability
            low = np.where(is_enough, low, ratio)
            high = np.where(is_enough, ratio, high)
        return mean * np.interp(rates, grid, low) * (np.exp(-rates) < probability)

    def _relative_cdf(self, ratio: Floats, rate: Floats) -> Floats:
        """The probability that the response is at most `ratio` times its mean, with `rate` amounts expected."""
        shape = (2 - self.power) / (self.power - 1)  # of one amount
        narrowing = np.sqrt(self.power - 1)  # how much faster than the Poisson probabilities the terms can change
        total = np.exp(-rate)
        for count, stride in _counts_near(rate, np.sqrt(rate) * narrowing, widening=1 / narrowing):
            chance = np.exp(count * np.log(rate) - rate - special.gammaln(count + 1))
            total += stride * chance * special.gammainc(count * shape, ratio * rate * shape)
        return total

    def log_likelihood(self, fitted: Fitted, counts_rows: bool) -> float:
        guess = fitted.total(self.deviance) / fitted.sample_size(counts_rows)
        if not fitted.total(_n_positive):
            return 0.0  # the limit as the dispersion grows
        if guess == 0:
            return np.inf

        def cost(log_ratio: float) -> float:
            return -fitted.total(partial(self._log_density, guess * np.exp(log_ratio), counts_rows))

        return -float(optimize.minimize_scalar(cost, bracket=(0.0, 0.5), tol=DISPERSION_TOLERANCE).fun)

    def _log_density(self, dispersion: float, counts_rows: bool, data: Observations, eta: Floats) -> float:
        is_positive = data.y > 0
        weights = np.broadcast_to(data.weights, len(data))[is_positive]
        counts, precisions = (weights, 1.0) if counts_rows else (1.0, weights)
        series = self._log_series(data.y[is_positive], dispersion / precisions)
        return weighted_sum(series, counts) - weighted_sum(self.loss(data.y, eta), data.weights) / dispersion

    def _log_series(self, y: Floats, dispersion: Weights) -> Floats:
        """The part of the log-density of a positive `y` that does not depend on the mean."""
        p = self.power
        shape = (2 - p) / (p - 1)  # of one amount
        log_base = shape * np.log(y / ((p - 1) * dispersion)) - np.log((2 - p) * dispersion)
        likeliest = y ** (2 - p) / ((2 - p) * dispersion)
        total = np.full(len(y), -np.inf)
        for count, stride in _counts_near(likeliest, np.sqrt(likeliest * (p - 1))):
            term = count * log_base - special.gammaln(count + 1) - special.gammaln(count * shape)
            total = np.logaddexp(total, term + np.log(stride))
        return total - np.log(y)


def _n_positive(data: Observations, eta: Floats) -> int:
    return int(np.count_nonzero(data.y))


def _counts_near(centre: Floats, deviation: Floats, widening: float = 1.0) -> Iterator[tuple[Floats, Floats]]:
    """The positive counts at which a series is summed, with the number of terms that each stands for."""
    each_side = int(TERMS_EACH_SIDE * widening)
    stride = np.maximum(np.floor(deviation / TERMS_PER_DEVIATION), 1)
    first = np.maximum(np.round(centre) - each_side * stride, 1)
    for step in range(2 * each_side + 1):
        yield first + step * stride, stride
