"""One loss from the losses in several scenarios, which are guesses at a nonlinear model's parameters.

Each rule is the logarithm of a power mean, so the pooled criterion is again concave and homogeneous. Its dual point
is an ellipsoid for each scenario, with ``Σ tr(W_s M_s) <= 1`` for all allowed weights, and its dual is the conjugate
power mean of the scenarios' duals. The last axis of every argument is the scenario.
"""

from abc import ABC, abstractmethod

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats

SHARPNESS = 50  # of the soft maximum that guesses which scenarios are the worst: it tells efficiencies 2% apart


class Pooling(ABC):
    """A rule for pooling the scenarios."""

    @abstractmethod
    def loss(self, losses: Floats) -> Floats:
        """The pooled loss."""

    @abstractmethod
    def dual_loss(self, dual_losses: Floats) -> Floats:
        """The least pooled loss, given the dual loss of each scenario's ellipsoid."""

    @abstractmethod
    def shares(self, losses: Floats) -> Floats:
        """The gradient of `loss`, which is positive and sums to 1."""


@record
class GeometricMean(Pooling):
    """The mean of the losses, and so of log-determinants: Bayesian D-optimality (Chaloner and Larntz, 1989)."""

    probabilities: Floats

    def loss(self, losses: Floats) -> Floats:
        return losses @ self.probabilities

    def dual_loss(self, dual_losses: Floats) -> Floats:
        return (dual_losses - np.log(self.probabilities)) @ self.probabilities

    def shares(self, losses: Floats) -> Floats:
        return np.broadcast_to(self.probabilities, losses.shape)


@record
class ArithmeticMean(Pooling):
    """The mean of the variances, whose logarithms are the losses."""

    probabilities: Floats

    def loss(self, losses: Floats) -> Floats:
        return _log_sum_exp(losses + np.log(self.probabilities))

    def dual_loss(self, dual_losses: Floats) -> Floats:
        return 2 * _log_sum_exp((dual_losses + np.log(self.probabilities)) / 2)

    def shares(self, losses: Floats) -> Floats:
        return _softmax(losses + np.log(self.probabilities))


@record
class WorstCase(Pooling):
    """Minus the logarithm of the least efficiency: the standardised maximin criterion (Dette, 1997).

    Each scenario's own optimum is known to lie between its floor and its ceiling. The loss takes the one and the dual
    the other, so that both stay on the safe side.
    """

    floors: Floats
    ceilings: Floats

    def loss(self, losses: Floats) -> Floats:
        return (losses - self.floors).max(axis=-1)

    def dual_loss(self, dual_losses: Floats) -> Floats:
        return _log_sum_exp(dual_losses - self.ceilings)

    def shares(self, losses: Floats) -> Floats:
        """Those of a soft maximum."""
        return _softmax(SHARPNESS * (losses - self.ceilings))

    def least_favourable(self, dual_losses: Floats) -> Floats:
        """The weights on the scenarios that a dual point implies. They are equal where there is no bound."""
        excess = dual_losses - self.ceilings
        return _softmax(excess if np.isfinite(excess).any() else np.zeros(len(excess)))


def _log_sum_exp(values: Floats) -> Floats:
    return np.logaddexp.reduce(values, axis=-1)


def _softmax(values: Floats) -> Floats:
    return np.exp(values - _log_sum_exp(values)[..., None])
