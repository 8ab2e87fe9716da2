"""The seeded suite: problems of every family, in three sizes and three kinds of conditioning.

Every problem is feasible and has an optimum, so a solver that says otherwise is wrong.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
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
    "covariance": ((40, 8), (125, 25), (500, 100)),
    "detectors": ((100, 3), (3_000, 3), (100_000, 3)),
    "design": ((100, 4), (1_000, 8), (20_000, 12)),
    "aml": ((200, 5), (2_000, 20), (20_000, 50)),
}
CORRELATION = {"benign": 0.3, "collinear": 0.9999, "scaled": 0.3}  # of neighbouring columns
DECADES = 4  # scaled columns have units from 10^-4 to 10^4

Factory = Callable[[], Any]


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


def _regression(draw: Draw, **model: Any) -> Factory:
    X, eta = draw.predictor()
    return partial(cs.regression, X, eta + draw.rng.standard_t(5, draw.rows), **model)


def _signed_least_squares(draw: Draw) -> Factory:
    factory = _regression(draw)
    return lambda: factory().subject_to(signs=lambda b: b[::2] >= 0)


def _lasso(draw: Draw) -> Factory:
    return _regression(draw, noise=cs.Gaussian(scale=1), prior=cs.Laplace(scale=0.5 / np.sqrt(draw.rows)))


def _logistic_in_a_ball(draw: Draw) -> Factory:
    X, eta = draw.predictor()
    y = draw.rng.random(draw.rows) < special.expit(eta)
    return lambda: cs.logistic(X, y).subject_to(ball=lambda b: cp.norm(cp.multiply(draw.units, b)) <= 0.5)


def _poisson(draw: Draw) -> Factory:
    X, eta = draw.predictor()
    return partial(cs.poisson, X, draw.rng.poisson(np.exp(eta / 2)))


def _sparse_precision(draw: Draw) -> Factory:
    return partial(cs.covariance, draw.matrix(), l1=0.1)


def _banded_precision(draw: Draw) -> Factory:
    zeros = [(i, j) for i in range(draw.columns) for j in range(i + 3, draw.columns)]
    return partial(cs.covariance, draw.matrix(), zeros=zeros)


def _minimax_detector(draw: Draw) -> Factory:
    return partial(cs.minimax_detector, draw.likelihoods())


def _neyman_pearson(draw: Draw) -> Factory:
    return partial(cs.neyman_pearson, draw.likelihoods()[:, :2], alpha=1e-9 if draw.conditioning == "scaled" else 0.05)


def _design(draw: Draw, criterion: str) -> Factory:
    return partial(cs.optimal_design, draw.matrix(), criterion=criterion)


def _design_on_a_budget(draw: Draw) -> Factory:
    factory, costs = _design(draw, "D"), draw.rng.uniform(size=draw.rows)
    return lambda: factory().subject_to(budget=lambda weights: costs @ weights <= 0.2)


def _rounded_covariates(draw: Draw) -> Factory:
    G, eta = draw.predictor()
    steps, y = 0.5 * draw.units, eta + 0.1 * draw.rng.normal(size=draw.rows)
    operator = cs.Uniform(half_width=steps / 2)
    return partial(cs.aml, np.round(G / steps) * steps, y, operator=operator, noise=cs.Gaussian(scale=0.1))


@dataclass(frozen=True)
class Kind:
    """A kind of problem. `draw` makes its data and returns the call that states it, which is timed."""

    family: str
    draw: Callable[[Draw], Factory]
    logarithmic: bool = False  # a log-determinant, whose errors count per variable and not relative to its value
    convex: bool = True


KINDS = {
    "least squares with signs": Kind("linear", _signed_least_squares),
    "least absolute deviations": Kind("linear", partial(_regression, noise=cs.Laplace())),
    "minimax fit": Kind("linear", partial(_regression, noise=cs.Uniform())),
    "lasso": Kind("linear", _lasso),
    "logistic in a ball": Kind("linear", _logistic_in_a_ball),
    "Poisson": Kind("linear", _poisson),
    "sparse precision": Kind("covariance", _sparse_precision, logarithmic=True),
    "banded precision": Kind("covariance", _banded_precision, logarithmic=True),
    "minimax detector": Kind("detectors", _minimax_detector),
    "Neyman-Pearson": Kind("detectors", _neyman_pearson),
    "D design on a budget": Kind("design", _design_on_a_budget, logarithmic=True),
    "A design": Kind("design", partial(_design, criterion="A")),
    "E design": Kind("design", partial(_design, criterion="E")),
    "rounded covariates": Kind("aml", _rounded_covariates, convex=False),
}


def shape(problem: str, size: str) -> tuple[int, int]:
    """The rows and columns of an instance's data."""
    return SHAPES[KINDS[problem].family][SIZES.index(size)]


def instance(problem: str, size: str, conditioning: str, seed: int) -> Factory:
    """Draw an instance, which depends on these four arguments alone."""
    rng = np.random.default_rng([seed, zlib.crc32(f"{problem} {size}".encode())])
    return KINDS[problem].draw(Draw(rng, *shape(problem, size), conditioning))


def miniature(problem: str) -> Factory:
    """An instance that takes no time, and needs the same cones as the others."""
    return KINDS[problem].draw(Draw(np.random.default_rng(0), 30, 4, "benign"))
