"""Each row's loss, with its first and second derivatives in the row's own arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from benchmarks.arrays import Floats

Expansion = tuple[Floats, Floats, Floats]  # values, slopes and curvatures
Function = Callable[[Floats], Floats]

HUBER_K = 1.345
DAMPING = 1e-4  # of a usual curvature: what a row is given where its loss is linear, so that Newton's step exists


@dataclass(frozen=True)
class Law:
    """A standard law. `score` is the slope of its log density, and `information` is minus that of the score."""

    logcdf: Function
    logsf: Function
    logpdf: Function
    score: Function
    information: Function


NORMAL = Law(
    special.log_ndtr,
    lambda z: special.log_ndtr(-z),
    lambda z: -(z**2 + np.log(2 * np.pi)) / 2,
    np.negative,
    np.ones_like,
)
LOGISTIC = Law(
    special.log_expit,
    lambda z: special.log_expit(-z),
    lambda z: special.log_expit(z) + special.log_expit(-z),
    lambda z: -np.tanh(z / 2),
    lambda z: 2 * special.expit(z) * special.expit(-z),
)
LEFT_GUMBEL = Law(
    lambda z: np.where(z < -40, z, np.log(-np.expm1(-np.exp(z)))),
    lambda z: -np.exp(z),
    lambda z: z - np.exp(z),
    lambda z: -np.expm1(z),
    np.exp,
)
LINKS = {"logit": LOGISTIC, "probit": NORMAL, "cloglog": LEFT_GUMBEL}


def between(law: Law, low: Floats, high: Floats) -> Expansion:
    """Minus the log of the chance of lying between two ends, which may be infinite."""
    is_upper = low > 0
    larger = np.where(is_upper, law.logsf(low), law.logcdf(high))
    smaller = np.where(is_upper, law.logsf(high), law.logcdf(low))
    log_chance = larger + np.log(-np.expm1(smaller - larger))
    ends = np.c_[low, high]
    slopes = np.where(np.isfinite(ends), np.exp(law.logpdf(ends) - log_chance[:, None]), 0) * [1, -1]
    bends = np.where(slopes == 0, 0, slopes * law.score(ends))
    return -log_chance, slopes, slopes[:, :, None] * slopes[:, None, :] + bends[:, :, None] * np.eye(2)


def binomial(law: Law, y: Floats, eta: Floats) -> Expansion:
    """A share y of trials, each of which succeeds if the law falls below η."""
    infinity = np.full(len(y), np.inf)
    success, success_slopes, success_curvatures = between(law, -infinity, eta)
    failure, failure_slopes, failure_curvatures = between(law, eta, infinity)

    def mixed(of_success: Floats, of_failure: Floats) -> Floats:
        return np.where(y > 0, y * of_success, 0) + np.where(y < 1, (1 - y) * of_failure, 0)

    return (
        mixed(success, failure),
        mixed(success_slopes[:, 1], failure_slopes[:, 0]),
        mixed(success_curvatures[:, 1, 1], failure_curvatures[:, 0, 0]),
    )


def multinomial(y: np.ndarray, eta: Floats) -> Expansion:
    """The class y, where η has a column for each class."""
    logs = special.log_softmax(eta, axis=1)
    chances, identity = np.exp(logs), np.eye(eta.shape[1])
    return -logs[np.arange(len(y)), y], chances - identity[y], chances[:, :, None] * (identity - chances[:, None, :])


def squares(y: Floats, eta: Floats) -> Expansion:
    """Gaussian noise of scale 1."""
    return (y - eta) ** 2 / 2, eta - y, np.ones(len(y))


def huber(scale: float, y: Floats, eta: Floats) -> Expansion:
    """Huber's loss of the residual over a scale."""
    z = (eta - y) / scale
    curvatures = np.where(np.abs(z) <= HUBER_K, 1, DAMPING * HUBER_K / np.abs(z))
    return special.huber(HUBER_K, z), np.clip(z, -HUBER_K, HUBER_K) / scale, curvatures / scale**2


def poisson(y: Floats, eta: Floats) -> Expansion:
    """Half of the deviance, which stays small where the counts are large."""
    mean, log_ratio = np.exp(eta), eta - np.log(y)
    return np.where(y > 0, y * (np.expm1(log_ratio) - log_ratio), mean), mean - y, mean


def additive_poisson(y: Floats, mean: Floats) -> Expansion:
    """Counts under the identity link."""
    ratio = np.where(y > 0, y / mean, 0)
    return mean - special.xlogy(y, mean), 1 - ratio, np.where(y > 0, ratio / mean, DAMPING / y.mean())


def negative_binomial(theta: float, y: Floats, eta: Floats) -> Expansion:
    """Counts with the variance μ + μ²/θ."""
    if np.isinf(theta):
        return poisson(y, eta)
    odds = eta - np.log(theta)
    share, rest = special.expit(odds), special.expit(-odds)
    values = -y * special.log_expit(odds) - theta * special.log_expit(-odds)
    return values, theta * share - y * rest, (y + theta) * share * rest


def tweedie(power: float, y: Floats, eta: Floats) -> Expansion:
    """Amounts whose variance is a power of the mean. The power 2 is the gamma family's."""
    rising, falling = np.exp((2 - power) * eta), np.where(y > 0, y * np.exp((1 - power) * eta), 0)
    values = (eta if power == 2 else rising / (2 - power)) + falling / (power - 1)
    return values, rising - falling, (2 - power) * rising + (power - 1) * falling
