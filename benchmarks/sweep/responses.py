"""Responses: what cvxstat is told of each likelihood, beside what the judge takes it to mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.sweep import likelihoods, losses
from benchmarks.sweep.likelihoods import Index, Likelihood

NOISES = {
    "Gaussian": (cs.Gaussian, losses.NORMAL),
    "Logistic": (cs.Logistic, losses.LOGISTIC),
    "Gumbel": (partial(cs.Gumbel, tail="left"), losses.LEFT_GUMBEL),
}
EVERYTHING = frozenset({"weights", "offset", "lasso", "ridge", "absorbed", "dask"})
LINEAR_PROGRAM = frozenset({"weights", "offset", "lasso"})
NO_PRIOR = frozenset({"weights", "offset"})


@dataclass(frozen=True)
class Response:
    """A response under a likelihood.

    Attributes
    ----------
    name : str
    y : ndarray
        One column, or two for intervals.
    factory : callable
        Takes the formula, the frame and the common arguments.
    likelihood : Likelihood
    takes : frozenset of str
        What may be drawn with it, from `EVERYTHING`.
    unit : float
        The size of a change in the linear predictor that matters.
    trials : ndarray, optional
        Weights that belong to the response.
    """

    name: str
    y: np.ndarray
    factory: Callable[..., cs.Problem]
    likelihood: Likelihood
    takes: frozenset[str] = EVERYTHING
    unit: float = 1.0
    trials: Floats | None = None

    @property
    def is_strictly_convex(self) -> bool:
        """Whether independent columns make the optimum unique."""
        is_linear = isinstance(self.likelihood, likelihoods.Hinges | likelihoods.Minimax | likelihoods.Quantiles)
        return not is_linear and not self.name.startswith(("Huber", "additive"))


def spread(y: Floats) -> float:
    """The median of the distances from the median that are not 0."""
    distances = np.abs(y - np.median(y))
    return float(np.median(distances[distances > 0]))


def _noisy(name: str, y: Floats, noise: Any, likelihood: Likelihood, takes: frozenset[str]) -> Response:
    return Response(name, y, partial(cs.regression, noise=noise), likelihood, takes, spread(y))


def least_squares(y: Floats) -> Response:
    """Gaussian noise. Its scale is 1 under a prior, which needs one."""

    def factory(*data: Any, **options: Any) -> cs.Problem:
        return cs.regression(*data, noise=cs.Gaussian(scale=1 if "prior" in options else None), **options)

    likelihood = Index(lambda _, y, eta: losses.squares(y, eta), power=0)
    return Response("least squares", y, factory, likelihood, unit=spread(y))


def huber(y: Floats, scale: float | None) -> Response:
    """Huber's loss. An estimated scale of 0 means the median."""
    likelihood = Index(lambda fit, y, eta: losses.huber(scale or fit.scale, y, eta))
    takes = EVERYTHING if scale else NO_PRIOR
    return _noisy(f"Huber, scale {scale}", y, cs.Huber(scale=scale), likelihood, takes)


def with_noise(y: Floats, name: str, scale: float | None) -> Response:
    """Exact responses under one of the `NOISES`."""
    noise, law = NOISES[name]
    takes = EVERYTHING - {"absorbed"} if scale else NO_PRIOR
    return _noisy(f"{name} noise, scale {scale}", y, noise(scale=scale), likelihoods.Intervals(law, scale), takes)


def median(y: Floats) -> Response:
    """Least absolute deviations."""
    return _noisy("median", y, cs.Laplace(scale=1), likelihoods.Hinges(((0, -1, 1),)), LINEAR_PROGRAM)


def quantile(y: Floats, tau: float) -> Response:
    """One quantile."""
    likelihood = likelihoods.Hinges(((0, tau - 1, tau),))
    return _noisy(f"quantile {tau}", y, cs.Quantile(tau=tau, scale=1), likelihood, LINEAR_PROGRAM)


def dead_zone(y: Floats, width: float) -> Response:
    """Absolute deviations beyond a half width."""
    likelihood = likelihoods.Hinges(((width, 0, 1), (-width, -1, 0)))
    return _noisy(f"dead zone {width:.3g}", y, cs.DeadZone(half_width=width, scale=1), likelihood, LINEAR_PROGRAM)


def frontier(y: Floats) -> Response:
    """Exponential noise, under which no residual is negative."""
    return _noisy("frontier", y, cs.Exponential(scale=1), likelihoods.Hinges(((0, -np.inf, 1),)), LINEAR_PROGRAM)


def minimax(y: Floats) -> Response:
    """Uniform noise."""
    return _noisy("minimax", y, cs.Uniform(), likelihoods.Minimax(), frozenset({"offset"}))


def quantiles(y: Floats, taus: Floats) -> Response:
    """Quantiles that do not cross."""
    factory = partial(cs.quantiles, taus=taus)
    return Response(f"quantiles {taus}", y, factory, likelihoods.Quantiles(taus), NO_PRIOR, spread(y))


def _glm(name: str, y: Floats, family: Any, likelihood: Index) -> Response:
    return Response(name, y, partial(cs.glm, family=family), likelihood)


def _falls_at_zero(y: Floats) -> Floats:
    return -1.0 * (y == 0)


def binomial(y: Floats, link: str, trials: Floats | None = None) -> Response:
    """Events, or their share of some trials."""
    likelihood = Index(
        lambda _, y, eta: losses.binomial(losses.LINKS[link], y, eta), lambda y: 1.0 * (y == 1) - (y == 0)
    )
    return replace(_glm(link, y, cs.Binomial(link=link), likelihood), trials=trials)


def poisson(y: Floats) -> Response:
    """Counts under the log link."""
    return Response("Poisson", y, cs.poisson, Index(lambda _, y, eta: losses.poisson(y, eta), _falls_at_zero))


def additive_poisson(y: Floats) -> Response:
    """Counts under the identity link."""
    likelihood = Index(lambda _, y, eta: losses.additive_poisson(y, eta), is_nonnegative=True)
    return replace(_glm("additive Poisson", y, cs.Poisson(link="identity"), likelihood), takes=frozenset({"weights"}))


def negative_binomial(y: Floats, theta: float | None) -> Response:
    """Overdispersed counts."""
    likelihood = Index(lambda fit, y, eta: losses.negative_binomial(theta or fit.theta, y, eta), _falls_at_zero)
    response = _glm(f"negative binomial, θ {theta}", y, cs.NegativeBinomial(theta=theta), likelihood)
    return response if theta else replace(response, takes=NO_PRIOR | {"absorbed", "dask"})


def tweedie(y: Floats, power: float) -> Response:
    """Amounts. The power 2 is the gamma family."""
    likelihood = Index(lambda _, y, eta: losses.tweedie(power, y, eta), _falls_at_zero, power)
    name, family = ("gamma", cs.Gamma()) if power == 2 else (f"Tweedie {power}", cs.Tweedie(power=power))
    return _glm(name, y, family, likelihood)


def intervals(ends: Floats, name: str, scale: float | None) -> Response:
    """Censored or banded responses under one of the `NOISES`."""
    noise, law = NOISES[name]
    factory = partial(cs.interval_regression, noise=noise(scale=scale))
    takes = EVERYTHING - {"absorbed"} if scale else NO_PRIOR | {"dask"}
    unit = spread(ends[np.isfinite(ends)])
    return Response(f"{name} intervals, scale {scale}", ends, factory, likelihoods.Intervals(law, scale), takes, unit)


def ordinal(levels: np.ndarray, link: str) -> Response:
    """Ordered levels."""
    likelihood = likelihoods.Ordinal(losses.LINKS[link])
    return Response(f"ordinal {link}", levels, partial(cs.ordinal, link=link), likelihood, EVERYTHING - {"absorbed"})


def multinomial(classes: np.ndarray) -> Response:
    """Classes in no order."""
    takes = EVERYTHING - {"absorbed", "offset"}
    return Response("multinomial", classes, cs.multinomial, likelihoods.Multinomial(), takes)
