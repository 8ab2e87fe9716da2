"""Counts that vary more than Poisson's law allows."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import optimize, special, stats

from cvxstat.core.arguments import number
from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.parts import Parts
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.family import LogLinear
from cvxstat.likelihoods.links import capped_exp
from cvxstat.likelihoods.parts.scale import ScaleSearch
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.likelihoods.poisson import Poisson
from cvxstat.linalg.arrays import weighted_sum
from cvxstat.rows.observations import Fitted, Observations

ASYMPTOTIC_THETA = 1e3  # beyond it, a difference of digamma functions loses more digits than its series does
NEGLIGIBLE_EXCESS = 1e-9  # a variance this close to Poisson's, relative to it, counts as Poisson's
CLEAR_EXCESS = 1e-2  # a peak with less relative excess than this may not be the only one, so all are sought
LARGEST_SCALE = 1e12  # of 1/θ; the likelihood rises that far only if no row has an event
BRACKET_STEP = 0.7  # in log(1/θ): about a factor of 2
ROOT_TOLERANCE = 1e-12  # in log(1/θ)


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(LogLinear, ScaleSearch):
    """Counts with mean ``μ = exp η`` and variance ``μ + μ²/θ``. The loss is ``(y + θ) log(1 + μ/θ) - y η``.

    Parameters
    ----------
    theta : float, optional
        By default θ and the coefficients are each fitted to the other by maximum likelihood until they agree (Lawless,
        1987), and the fit is certified at that θ. Counts with no overdispersion give an infinite θ: the Poisson fit.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.NegativeBinomial(theta=2).variance(4.0)
    12.0
    """

    theta: float | None = None

    separation: ClassVar[str] = Poisson.separation

    def __post_init__(self) -> None:
        if self.theta is not None and self.theta != np.inf:
            number(self.theta, "The theta of NegativeBinomial", 0)

    @property
    def title(self) -> str:
        return "negative binomial regression"

    @property
    def shown_theta(self) -> float | None:
        return self.theta

    @property
    def _known_theta(self) -> float:
        if self.theta is None:
            raise InputError("This needs a value for theta, as in NegativeBinomial(theta=2).")
        return self.theta

    def variance(self, mean: Floats) -> Floats:
        return mean + mean * mean / self._known_theta

    def information(self, eta: Floats) -> Floats:
        mean = capped_exp(eta)
        return mean / (1 + mean / self._known_theta)

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats:
        theta = self._known_theta
        if theta == np.inf:
            return stats.poisson.ppf(probability, mean)
        return stats.nbinom.ppf(probability, theta, theta / (theta + mean))

    def loss(self, y: Floats, eta: Floats) -> Floats:
        theta = self.theta
        if theta is None or theta == np.inf:  # the search for θ starts from Poisson's fit
            return Poisson().loss(y, eta)
        # log(1 + μ/θ), which is linear in η beyond the point where `capped_exp` stops.
        excess = eta - np.log(theta)
        return (y + theta) * (np.log1p(np.exp(-np.abs(excess))) + np.maximum(excess, 0)) - y * eta

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        scale = 0.0 if self.theta is None else 1 / self.theta
        mean = capped_exp(eta)
        shrinkage = 1 / (1 + scale * mean)
        return (mean - y) * shrinkage, mean * shrinkage * shrinkage * (1 + scale * y)

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        theta = self._known_theta
        if theta == np.inf:
            return Poisson().expression(y, etas)
        return cp.multiply(y + theta, cp.logistic(etas[0] - np.log(theta))) - cp.multiply(y, etas[0])

    def saturated_loss(self, y: Floats) -> Floats:
        theta = self.theta
        if theta is None or theta == np.inf:
            return Poisson().saturated_loss(y)
        return (y + theta) * np.log1p(y / theta) + special.entr(y)

    # The scale that is fitted is 1/θ, so that Poisson's law is its value 0.

    @property
    def n_nuisance(self) -> int:
        return int(self.theta is None)

    def pilot(self) -> Likelihood | None:
        return self.at_scale(0.0) if self.theta is None else None

    def at_scale(self, scale: float) -> "NegativeBinomial":
        return NegativeBinomial(theta=1 / scale if scale else np.inf)

    def fitted_scale(self, fitted: Fitted) -> float:
        peaks = _ThetaProfile(fitted.map(_Counts)).peaks()
        if len(peaks) == 1:
            return peaks[0]
        return max(peaks, key=lambda scale: fitted.total(self.at_scale(scale).log_probability))

    def log_probability(self, data: Observations, eta: Floats) -> float:
        y = data.y
        theta = self._known_theta
        if theta == np.inf:
            return Poisson().log_probability(data, eta)
        constants = -special.betaln(theta, y + 1) - np.log(y + theta) - y * np.log(theta)
        return weighted_sum(constants - self.loss(y, eta), data.weights)


class _Counts:
    """Some rows' counts and fitted means."""

    def __init__(self, data: Observations, eta: Floats) -> None:
        self.data = data
        self.mean = capped_exp(eta)

    @cached_property
    def _tally(self) -> tuple[Floats, Array]:
        """The distinct counts and the weight of each, since digamma functions are slow and counts repeat."""
        if isinstance(self.data.weights, np.ndarray):
            counts, codes = np.unique(self.data.y, return_inverse=True)
            return counts, np.bincount(codes, self.data.weights)
        counts, repeats = np.unique(self.data.y, return_counts=True)
        return counts, self.data.weights * repeats

    def slope(self, log_scale: float) -> float:
        """The derivative of their log-likelihood in the scale."""
        theta = np.exp(-log_scale)
        counts, weights = self._tally
        if theta < ASYMPTOTIC_THETA:
            remainders = special.digamma(counts + theta) - special.digamma(theta) - np.log1p(counts / theta)
        else:
            gap = counts / (theta * (counts + theta))
            remainders = gap / 2 + gap * (2 / theta - gap) / 12
        relative = (self.data.y - self.mean) / (self.mean + theta)
        relative = np.maximum(relative, np.nextafter(-1, 0))
        in_theta = weights @ remainders + weighted_sum(np.log1p(relative) - relative, self.data.weights)
        return -theta * theta * in_theta

    def largest(self) -> float:
        return float(max(self.mean.max(), self.data.y.max(), 1.0))

    def moments(self) -> Floats:
        """The weighted sums of 1, of the means, of their squares, and of the variance beyond Poisson's."""
        y, mean = self.data.y, self.mean
        terms = np.ones(len(y)), mean, np.square(mean), np.square(y - mean) - y
        return np.array([weighted_sum(term, self.data.weights) for term in terms])


@record
class _ThetaProfile:
    """The log-likelihood as a function of the scale 1/θ, with the means held."""

    counts: Parts[_Counts]

    def slope(self, log_scale: float) -> float:
        return self.counts.total(partial(_Counts.slope, log_scale=log_scale))

    def peaks(self) -> list[float]:
        """The scales at which the likelihood has a local maximum."""
        smallest = np.log(NEGLIGIBLE_EXCESS / self.counts.total(_Counts.largest, max))
        weight, means, squares, excess_variance = self.counts.total(_Counts.moments)
        if excess_variance > 0:
            by_moments = np.log(excess_variance / squares)
            near = self._peak_near(float(np.clip(by_moments, smallest, np.log(LARGEST_SCALE))), smallest)
            if near * means / weight > CLEAR_EXCESS:
                return [near]
        # A few large counts that are fitted closely can hide the overdispersion of all the others.
        grid = np.arange(smallest, np.log(LARGEST_SCALE), 2 * BRACKET_STEP)
        slopes = [self.slope(point) for point in grid]
        if slopes[-1] > 0:
            raise _no_events()
        falls = [
            ends for ends, (left, right) in zip(pairwise(grid), pairwise(slopes), strict=True) if left > 0 >= right
        ]
        roots = [self._root(*ends) for ends in falls]
        return [0.0, *roots] if slopes[0] <= 0 else roots

    def _peak_near(self, point: float, smallest: float) -> float:
        is_rising = self.slope(point) > 0
        step = BRACKET_STEP if is_rising else -BRACKET_STEP
        while (self.slope(point + step) > 0) == is_rising:
            point += step
            if point < smallest:
                return 0.0
            if point > np.log(LARGEST_SCALE):
                raise _no_events()
        return self._root(point, point + step)

    def _root(self, first: float, second: float) -> float:
        return float(np.exp(optimize.brentq(self.slope, first, second, xtol=ROOT_TOLERANCE)))


def _no_events() -> NoEstimateError:
    return NoEstimateError("Theta has no estimate, since no row has an event. State it: NegativeBinomial(theta=1).")
