"""What the families of generalised linear models share (McCullagh and Nelder, 1989)."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats, Mask
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.links import capped_exp
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.likelihoods.parts.working import Working
from cvxstat.linalg.arrays import Weights, weighted_sum
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations


class Family(SmoothLikelihood, Existence, Reporting):
    """A family of `glm`: a response with mean ``mean(η)`` and variance ``dispersion * variance(mean) / weight``.

    A family holds no data, so one object may serve many problems.

    Examples
    --------
    >>> import cvxstat as cs
    >>> isinstance(cs.Poisson(), cs.Family), float(cs.Binomial().information(0.0))
    (True, 0.25)
    """

    support: ClassVar[str] = "must not be negative"  # ends the sentence "The response ..."

    def supports(self, y: Floats) -> Mask:
        """Whether each response is one that the family can give."""
        return y >= 0

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The mean response: the inverse of the link."""

    @abstractmethod
    def mean_slope(self, eta: Floats) -> Floats:
        """The derivative of `mean`."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance function."""

    @abstractmethod
    def information(self, eta: Floats) -> Floats:
        """The expected curvature of the loss, ``mean_slope**2 / variance``."""

    @abstractmethod
    def saturated_loss(self, y: Floats) -> Floats:
        """Each row's least loss, where its mean is its response."""

    def open_sides(self, y: Floats) -> Floats:
        return -1.0 * (y == 0)

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        """Each row's deviance, without its weight."""
        return 2 * np.maximum(self.loss(y, eta) - self.saturated_loss(y), 0)

    def deviance(self, data: Observations, eta: Floats) -> float:
        return weighted_sum(self.unit_deviance(data.y, eta), data.weights)

    def working(self, data: Observations, eta: Floats, counts: Weights) -> Working:
        return Working(self.derivatives(data.y, eta)[0], self.information(eta))

    def start(self, data: Observations) -> Floats:
        theta = np.zeros(data.predictor.size)
        if data.layout.n_intercepts:
            theta[-1] = self.null_intercept(data)
        return theta

    def null_intercept(self, data: Observations) -> float:
        with np.errstate(all="ignore"):
            slopes, _ = self.derivatives(data.y, np.zeros(len(data)))
        if not np.isfinite(slopes).all():
            raise InputError(
                f"The loss of {self.title} has no finite slope at η = 0, where the search starts. Give the family a "
                "null_intercept(data) at which it has."
            )
        return 0.0

    def least_value(self, data: Observations) -> float:
        return weighted_sum(self.saturated_loss(data.y), data.weights)

    def recession(self, data: Observations) -> Hinges | None:
        sides = self.open_sides(data.y)
        if not sides.any():
            return None
        is_open = sides != 0
        return Hinges.of(data.predictor, None, np.where(is_open, sides, 1.0), up=np.where(is_open, 0.0, np.inf))

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        return self.mean(linear + intercepts.sum())

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        return data.y - self.mean(eta)


class LogLinear(Family):
    """A family whose mean is ``exp η``."""

    separation: ClassVar[str] = "pick out rows whose responses are all 0"

    def mean(self, eta: Floats) -> Floats:
        return capped_exp(eta)

    def mean_slope(self, eta: Floats) -> Floats:
        return capped_exp(eta)

    def null_intercept(self, data: Observations) -> float:
        return log_rate(data, power=1.0)


def log_rate(data: Observations, power: float) -> float:
    """The intercept of a log-linear fit with no coefficients, where the variance is this power of the mean."""
    offset = np.broadcast_to(data.predictor.offset, len(data))
    level = float(offset.max())
    observed = weighted_sum(data.y * capped_exp((1 - power) * (offset - level)), data.weights)
    expected = weighted_sum(capped_exp((2 - power) * (offset - level)), data.weights)
    return float(np.log((observed or 1.0) / expected)) - level
