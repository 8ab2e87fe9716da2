"""The seeded suite: problems of every family, in three sizes and three kinds of conditioning.

Every problem is feasible and has an optimum, so a solver that says otherwise is wrong.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, special, stats

import cvxstat as cs

SIZES = ("small", "medium", "large")
CONDITIONINGS = ("benign", "collinear", "scaled")

# Rows and columns of the data, at each size.
SHAPES = {
    "linear": ((200, 5), (2_000, 20), (20_000, 50)),
    "wide": ((20, 60), (100, 500), (300, 2_000)),
    "constrained": ((100, 20), (1_000, 100), (2_000, 300)),
    "models": ((200, 5), (2_000, 20), (20_000, 50)),
    "covariance": ((40, 8), (125, 25), (500, 100)),
    "detectors": ((100, 3), (3_000, 3), (100_000, 3)),
    "distributions": ((100, 3), (3_000, 6), (100_000, 10)),
    "tails": ((4, 2), (10, 5), (24, 12)),
    "design": ((100, 4), (1_000, 8), (20_000, 12)),
    "aml": ((200, 5), (2_000, 20), (20_000, 50)),
}
CORRELATION = {"benign": 0.3, "collinear": 0.9999, "scaled": 0.3}  # of neighbouring columns
DECADES = 4  # scaled columns have units from 10^-4 to 10^4
POWER = 1.5  # of the Tweedie family


@dataclass(frozen=True)
class Stated:
    """Calling this states a problem, from the `factory`'s call on its `data` and `options` to its `constraints`."""

    factory: Callable[..., Any]
    data: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)
    constraints: dict[str, Callable] = field(default_factory=dict)

    def __call__(self) -> Any:
        return self.factory(*self.data, **self.options).subject_to(self.constraints)

    def subject_to(self, **constraints: Callable) -> "Stated":
        return replace(self, constraints=constraints)


@dataclass(frozen=True)
class Draw:
    """The random data of one instance."""

    rng: np.random.Generator
    rows: int
    columns: int
    conditioning: str

    @property
    def units(self) -> np.ndarray:
        reach = DECADES if self.conditioning == "scaled" else 0
        return np.logspace(-reach, reach, self.columns)

    def matrix(self) -> np.ndarray:
        """Gaussian rows, whose columns are correlated as an autoregression."""
        correlation = linalg.toeplitz(CORRELATION[self.conditioning] ** np.arange(self.columns))
        return self.rng.normal(size=(self.rows, self.columns)) @ linalg.cholesky(correlation) * self.units

    def predictor(self) -> tuple[np.ndarray, np.ndarray]:
        """A matrix, and a linear function of it with variance 1."""
        X = self.matrix()
        eta = X @ (self.rng.normal(size=self.columns) / self.units)
        return X, eta / eta.std()

    def likelihoods(self) -> np.ndarray:
        """Random distributions, nearly equal ones, or normal ones so far apart that errors are rare."""
        if self.conditioning == "scaled":
            means = 10 * np.arange(self.columns) + self.rng.uniform(-0.5, 0.5, self.columns)
            edges = np.linspace(means[0] - 5, means[-1] + 5, self.rows - 1)
            return cs.discretize([stats.norm(mean) for mean in means], edges).to_numpy()
        P = self.rng.dirichlet(np.ones(self.rows), self.columns).T
        shared = CORRELATION["collinear"] if self.conditioning == "collinear" else 0
        return shared * P[:, :1] + (1 - shared) * P


def _regression(draw: Draw, **model: Any) -> Stated:
    X, eta = draw.predictor()
    return Stated(cs.regression, (X, eta + draw.rng.standard_t(5, draw.rows)), model)


def _signed_least_squares(draw: Draw) -> Stated:
    return _regression(draw).subject_to(signs=lambda b: b[::2] >= 0)


def _penalised(draw: Draw, prior: Callable[[float], Any]) -> Stated:
    """`prior` takes a scale at which a lasso keeps some of the columns."""
    return _regression(draw, noise=cs.Gaussian(scale=1), prior=prior(0.5 / np.sqrt(draw.rows)))


def _lasso(draw: Draw) -> Stated:
    return _penalised(draw, lambda scale: cs.Laplace(scale=scale))


def _zero_sum_lasso(draw: Draw) -> Stated:
    return _lasso(draw).subject_to(balance=lambda b: cp.sum(b) == 0)


def _group_lasso(draw: Draw) -> Stated:
    return _penalised(draw, lambda scale: cs.GroupLaplace(scale=scale, groups=np.arange(draw.columns) // 4))


def _fused_penalty(draw: Draw) -> Stated:
    return _penalised(draw, lambda scale: cs.Penalty(lambda b: (cp.norm1(b) + cp.norm1(cp.diff(b))) / (2 * scale)))


def _elastic_penalty(draw: Draw) -> Stated:
    return _penalised(draw, lambda scale: cs.Penalty(lambda b: cp.norm1(b) / scale + cp.sum_squares(b)))


def _ridge_on_a_simplex(draw: Draw) -> Stated:
    stated = _penalised(draw, lambda scale: cs.Gaussian(scale=1))
    return stated.subject_to(shares=lambda b: [b >= 0, cp.sum(b) == 1])


def _monotone(draw: Draw, **model: Any) -> Stated:
    return _regression(draw, **model).subject_to(rising=lambda b: cp.diff(cp.multiply(draw.units, b)) >= 0)


def _half_spaces(draw: Draw) -> Stated:
    A = draw.rng.normal(size=(3 * draw.columns, draw.columns)) * draw.units
    return _regression(draw).subject_to(inside=lambda b: A @ b <= 0.3)


def _logistic_in_a_ball(draw: Draw) -> Stated:
    X, eta = draw.predictor()
    stated = Stated(cs.logistic, (X, draw.rng.random(draw.rows) < special.expit(eta)))
    return stated.subject_to(ball=lambda b: cp.norm(cp.multiply(draw.units, b)) <= 0.5)


def _glm(draw: Draw, family: cs.Family, response: Callable[[np.random.Generator, np.ndarray], Any]) -> Stated:
    X, eta = draw.predictor()
    return Stated(cs.glm, (X, response(draw.rng, family.mean(eta / 2))), {"family": family})


def _weibull(draw: Draw) -> Stated:
    X, eta = draw.predictor()
    times = eta - draw.rng.gumbel(size=draw.rows)
    bounds = np.c_[np.minimum(times, 0.5), np.where(times < 0.5, times, np.inf)]
    return Stated(cs.interval_regression, (X, bounds), {"noise": cs.Gumbel(tail="left", scale=1)})


def _classes(draw: Draw, factory: Callable[..., Any]) -> Stated:
    X, eta = draw.predictor()
    return Stated(factory, (X, np.digitize(eta + draw.rng.logistic(size=draw.rows), [-1, 1])))


def _quantiles(draw: Draw) -> Stated:
    return replace(_regression(draw, taus=[0.25, 0.5, 0.75]), factory=cs.quantiles)


def _sparse_precision(draw: Draw) -> Stated:
    return Stated(cs.covariance, (draw.matrix(),), {"l1": 0.1})


def _banded_precision(draw: Draw) -> Stated:
    zeros = [(i, j) for i in range(draw.columns) for j in range(i + 3, draw.columns)]
    return Stated(cs.covariance, (draw.matrix(),), {"zeros": zeros})


def _minimax_detector(draw: Draw) -> Stated:
    return Stated(cs.minimax_detector, (draw.likelihoods(),))


def _neyman_pearson(draw: Draw) -> Stated:
    alpha = 1e-9 if draw.conditioning == "scaled" else 0.05
    return Stated(cs.neyman_pearson, (draw.likelihoods()[:, :2],), {"alpha": alpha})


def _moments(draw: Draw) -> tuple[np.ndarray, np.ndarray]:
    """Features of the outcomes, and their means under weights that differ from equal ones by under a factor of 2."""
    X, eta = draw.predictor()
    weights = 1 + np.tanh(eta) / 2
    return X, weights @ X / weights.sum()


def _max_entropy(draw: Draw) -> Stated:
    X, means = _moments(draw)
    return Stated(cs.max_entropy, (draw.rows,)).subject_to(moments=lambda p: X.T @ p == means)


def _moment_bound(draw: Draw) -> Stated:
    X, means = _moments(draw)
    return Stated(cs.expectation_bound, (np.abs(X[:, 0] / draw.units[0]),)).subject_to(
        moments=lambda p: X.T @ p == means
    )


def _mixing_weights(draw: Draw) -> Stated:
    return Stated(cs.mixture, (np.exp(draw.matrix() / draw.units) * draw.rng.choice(draw.units, (draw.rows, 1)),))


def _raking(draw: Draw) -> Stated:
    X, means = _moments(draw)
    sample = {f"x{j}": column for j, column in enumerate(X.T)}
    return Stated(cs.calibrate, (sample, dict(zip(sample, draw.rows * means, strict=True))), {"bounds": (0.3, 3)})


def _chebyshev(draw: Draw) -> Stated:
    """The variables have the covariance of a drawn matrix's rows, and each face lies five or more deviations away."""
    cov = np.cov(replace(draw, rows=10 * draw.columns).matrix().T)
    A = draw.rng.normal(size=(draw.rows, draw.columns)) / draw.units
    b = np.sqrt(np.diag(A @ cov @ A.T)) * draw.rng.uniform(5, 10, draw.rows)
    return Stated(cs.chebyshev_bound, (np.zeros(draw.columns), cov), {"A": A, "b": b})


def _chernoff(draw: Draw) -> Stated:
    """Every face passes through or beyond one point far from the mean."""
    A = draw.matrix()
    far = -10 * np.sign(A[0]) / draw.units
    b = A @ far + draw.rng.exponential(size=draw.rows)
    return Stated(cs.chernoff_bound, (cs.Laplace(scale=1 / draw.units),), {"A": A, "b": b})


def _design(draw: Draw, criterion: str) -> Stated:
    return Stated(cs.optimal_design, (draw.matrix(),), {"criterion": criterion})


def _design_on_a_budget(draw: Draw) -> Stated:
    stated, costs = _design(draw, "D"), draw.rng.uniform(size=draw.rows)
    return stated.subject_to(budget=lambda weights: costs @ weights <= 0.2)


def _rounded_covariates(draw: Draw) -> Stated:
    G, eta = draw.predictor()
    steps, y = 0.5 * draw.units, eta + 0.1 * draw.rng.normal(size=draw.rows)
    laws = {"operator": cs.Uniform(half_width=steps / 2), "noise": cs.Gaussian(scale=0.1)}
    return Stated(cs.aml, (np.round(G / steps) * steps, y), laws)


def _glm_kind(family_name: str, family: cs.Family, response: Callable[..., Any]) -> "Kind":
    return Kind(family_name, partial(_glm, family=family, response=response))


@dataclass(frozen=True)
class Kind:
    """A kind of problem. `draw` makes its data and returns the call that states it, which is timed."""

    family: str
    draw: Callable[[Draw], Stated]
    logarithmic: bool = False  # a log-determinant, whose errors count per variable and not relative to its value
    convex: bool = True


KINDS = {
    "least squares with signs": Kind("linear", _signed_least_squares),
    "least absolute deviations": Kind("linear", partial(_regression, noise=cs.Laplace())),
    "minimax fit": Kind("linear", partial(_regression, noise=cs.Uniform())),
    "lasso": Kind("linear", _lasso),
    "logistic in a ball": Kind("linear", _logistic_in_a_ball),
    "Poisson": _glm_kind("linear", cs.Poisson(), lambda rng, mean: rng.poisson(mean)),
    "wide lasso": Kind("wide", _lasso),
    "zero-sum lasso": Kind("wide", _zero_sum_lasso),
    "group lasso": Kind("wide", _group_lasso),
    "elastic net as a Penalty": Kind("wide", _elastic_penalty),
    "fused lasso as a Penalty": Kind("wide", _fused_penalty),
    "ridge on a simplex": Kind("wide", _ridge_on_a_simplex),
    "monotone least squares": Kind("constrained", _monotone),
    "monotone median": Kind("constrained", partial(_monotone, noise=cs.Laplace())),
    "half-spaces": Kind("constrained", _half_spaces),
    "gamma": _glm_kind("models", cs.Gamma(), lambda rng, mean: rng.gamma(2, mean / 2)),
    "Tweedie": _glm_kind("models", cs.Tweedie(power=POWER), lambda rng, mean: rng.gamma(rng.poisson(mean))),
    "negative binomial": _glm_kind(
        "models", cs.NegativeBinomial(theta=2), lambda rng, mean: rng.poisson(rng.gamma(2, mean / 2))
    ),
    "probit": _glm_kind("models", cs.Binomial(link="probit"), lambda rng, mean: rng.binomial(1, mean)),
    "Weibull": Kind("models", _weibull),
    "ordinal": Kind("models", partial(_classes, factory=cs.ordinal)),
    "multinomial": Kind("models", partial(_classes, factory=cs.multinomial)),
    "non-crossing quantiles": Kind("models", _quantiles),
    "sparse precision": Kind("covariance", _sparse_precision, logarithmic=True),
    "banded precision": Kind("covariance", _banded_precision, logarithmic=True),
    "minimax detector": Kind("detectors", _minimax_detector),
    "Neyman-Pearson": Kind("detectors", _neyman_pearson),
    "maximum entropy": Kind("distributions", _max_entropy),
    "moment bound": Kind("distributions", _moment_bound),
    "mixing weights": Kind("distributions", _mixing_weights),
    "raking within bounds": Kind("distributions", _raking),
    "Chebyshev bound": Kind("tails", _chebyshev),
    "Chernoff bound": Kind("tails", _chernoff),
    "D design on a budget": Kind("design", _design_on_a_budget, logarithmic=True),
    "A design": Kind("design", partial(_design, criterion="A")),
    "E design": Kind("design", partial(_design, criterion="E")),
    "rounded covariates": Kind("aml", _rounded_covariates, convex=False),
}


def shape(problem: str, size: str) -> tuple[int, int]:
    """The rows and columns of an instance's data."""
    return SHAPES[KINDS[problem].family][SIZES.index(size)]


def instance(problem: str, size: str, conditioning: str, seed: int) -> Stated:
    """Draw an instance, which depends on these four arguments alone."""
    rng = np.random.default_rng([seed, zlib.crc32(f"{problem} {size}".encode())])
    return KINDS[problem].draw(Draw(rng, *shape(problem, size), conditioning))


def miniature(problem: str) -> Stated:
    """An instance that takes no time, and needs the same cones as the others."""
    return KINDS[problem].draw(Draw(np.random.default_rng(0), 60, 4, "benign"))
