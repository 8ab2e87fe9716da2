"""Counts whose variance is their mean."""

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import optimize, sparse, special, stats

from cvxstat.core.arguments import choice
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.likelihoods.family import LogLinear
from cvxstat.likelihoods.links import capped_exp
from cvxstat.likelihoods.parts.working import Scatter, Working
from cvxstat.linalg.arrays import Weights, weighted_sum, without_zeros
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations

LEAST_MEAN = 0.01  # of the mean count: in standard errors, a row with no events is not known to have a mean of 0


@dataclass(frozen=True)
class Poisson(LogLinear):
    """Counts, or any responses that are not negative, with the loss ``μ - y log μ`` at the mean μ.

    Parameters
    ----------
    link : {"log", "identity"}
        The mean is ``exp η``, or η itself. With the identity, effects add, as a source's do in emission tomography,
        and the fit keeps every row's mean from being negative.

    Examples
    --------
    >>> import cvxstat as cs
    >>> float(cs.Poisson().mean(0.0)), float(cs.Poisson(link="identity").information(4.0))
    (1.0, 0.25)
    """

    link: str = "log"

    title: ClassVar[str] = "Poisson regression"
    support: ClassVar[str] = "must hold counts, which are not negative"
    restriction: ClassVar[str] = "means that are not negative, and are positive where there are events"
    separation: ClassVar[str] = "pick out rows with no events"

    def __post_init__(self) -> None:
        choice(self.link, "link", ["log", "identity"])

    def mean(self, eta: Floats) -> Floats:
        return capped_exp(eta) if self.link == "log" else eta

    def mean_slope(self, eta: Floats) -> Floats:
        return capped_exp(eta) if self.link == "log" else np.ones(np.shape(eta))

    def variance(self, mean: Floats) -> Floats:
        return mean

    def information(self, eta: Floats) -> Floats:
        return capped_exp(eta) if self.link == "log" else 1 / eta

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats:
        """Of a Poisson count, or of a negative binomial one whose variance has the counts' dispersion."""
        mean = np.maximum(mean, np.finfo(float).tiny)
        is_over = np.greater(scatter.dispersion, 1)
        dispersion = np.where(is_over, scatter.dispersion, np.nan)
        wider = stats.nbinom.ppf(probability, mean / (dispersion - 1), 1 / dispersion)
        return np.where(is_over, wider, stats.poisson.ppf(probability, np.where(is_over, np.nan, mean)))

    def working(self, data: Observations, eta: Floats, counts: Weights) -> Working:
        if self.link == "log":
            return super().working(data, eta, counts)
        typical = np.average(data.y, weights=np.broadcast_to(counts, len(data))) or 1.0
        mean = np.where(data.y > 0, eta, np.maximum(eta, LEAST_MEAN * typical))
        return Working(1 - data.y / mean, 1 / mean)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        if self.link == "log":
            return capped_exp(eta) - y * eta
        return eta - special.xlogy(y, np.maximum(eta, 0))

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        if self.link == "log":
            mean = capped_exp(eta)
            return mean - y, mean
        # A row with no events has the loss η on the whole line, and `hinges` restricts it.
        mean = np.where(y == 0, 1.0, np.where(eta > 0, eta, np.nan))
        ratio = y / mean
        return 1 - ratio, ratio / mean

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        # Each atom is rescaled to be near 1 at the answer, which conic solvers need.
        eta = etas[0]
        typical = y + min(y.mean() or 1.0, 1.0)
        if self.link == "log":
            return cp.multiply(typical, cp.exp(eta - np.log(typical))) - cp.multiply(y, eta)
        relative = cp.multiply((y > 0) / typical, eta) + (y == 0)
        return eta - cp.multiply(y, cp.log(relative) + np.log(typical))

    def saturated_loss(self, y: Floats) -> Floats:
        return y + special.entr(y)

    def hinges(self, data: Observations) -> Hinges | None:
        if self.link == "log" or data.y.all():
            return None
        return Hinges.of(data.predictor, np.flatnonzero(data.y == 0), 1 / (data.y.mean() or 1.0))

    def recession(self, data: Observations) -> Hinges | None:
        return super().recession(data) if self.link == "log" else None

    def domain(self, data: Observations) -> Hinges | None:
        return (
            None if self.link == "log" or not data.y.any() else Hinges.of(data.predictor, np.flatnonzero(data.y), 1.0)
        )

    def start(self, data: Observations) -> Floats:
        return super().start(data) if self.link == "log" else _positive_means(data)

    def log_probability(self, data: Observations, eta: Floats) -> float:
        return -weighted_sum(self.loss(data.y, eta) + special.gammaln(data.y + 1), data.weights)


def _positive_means(data: Observations) -> Floats:
    """A θ that gives a positive η to every row with an event."""
    predictor = data.predictor
    typical = weighted_sum(data.y, data.weights) / data.total_weight or 1.0
    offset = np.broadcast_to(predictor.offset, len(data))
    has_events = data.y > 0
    if data.layout.n_intercepts:
        return np.append(np.zeros(predictor.size - 1), max(typical - offset.mean(), typical / 2 - offset.min()))
    sums = predictor.change(np.ones(predictor.size))
    if sums.min() >= 0 and offset.min() >= 0 and sums.any() and (sums + offset)[has_events].all():
        return np.full(predictor.size, typical / sums.mean())  # a flat image, where tomography starts
    if not has_events.any():
        return np.zeros(predictor.size)
    # Raise the least of those means as far as the typical count, by a linear program in units of that count.
    rows = predictor.rows(has_events).jacobian()
    sizes = without_zeros(np.sqrt((rows * rows).mean(axis=0)))
    restrictions = sparse.hstack([sparse.csr_array(-rows / sizes), np.ones((rows.shape[0], 1))])
    cost = np.append(np.zeros(predictor.size), -1.0)
    bounds = [(None, None)] * predictor.size + [(None, 1.0)]
    best = optimize.linprog(cost, restrictions, offset[has_events] / typical, bounds=bounds)
    if best.x is None or best.x[-1] <= 0:
        raise NoEstimateError(
            "No coefficients give a positive mean to every row that has an event. "
            "Add an intercept or a background rate as the offset, or use the log link."
        )
    return best.x[:-1] * typical / sizes
