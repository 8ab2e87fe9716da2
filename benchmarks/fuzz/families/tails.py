"""Chebyshev's and Chernoff's bounds, on chances down to 1e-12 and 1e-100.

For Chebyshev's, a case draws an ellipsoid, and a law on its centre and its surface. The tangent planes at those atoms
are the faces, so the law attains the bound. For Chernoff's, it draws the multipliers, and puts the faces that have one
through the tilted law's mean.
"""

from functools import partial

import numpy as np
from scipy import linalg

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import matrices
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import log_uniform

# Each law's cumulant function, its derivative, and how a tilt of any size is put into its domain.
LAWS = {
    cs.Gaussian: (lambda t: t * t / 2, lambda t: t, lambda t: t),
    cs.Laplace: (lambda t: -np.log1p(-t * t), lambda t: 2 * t / (1 - t * t), lambda t: t / (1 + np.abs(t))),
    cs.Exponential: (lambda t: -np.log1p(-t), lambda t: 1 / (1 - t), lambda t: t / (1 + np.maximum(t, 0))),
    cs.Uniform: (
        lambda t: np.abs(t) + np.log(-np.expm1(-2 * np.abs(t)) / (2 * np.abs(t))),
        lambda t: 1 / np.tanh(t) - 1 / t,
        lambda t: t,
    ),
}


def make(rng: np.random.Generator) -> Case:
    """A case with up to 5 variables for Chebyshev's bound, or 20 for Chernoff's."""
    return _chebyshev(rng) if rng.random() < 0.5 else _chernoff(rng)


def _directions(rng: np.random.Generator, count: int, n: int) -> Floats:
    vectors = rng.normal(size=(count, n))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _chebyshev(rng: np.random.Generator) -> Case:
    """The ellipsoid is the unit ball in the first variables. Further ones, and further faces, change nothing."""
    n, more = int(rng.integers(1, 4)), int(rng.integers(3))
    points = np.r_[matrices.orthonormal(rng, n, n), _directions(rng, int(rng.integers(4)), n)]
    chance = float(log_uniform(rng, 1 / matrices.condition_number(rng, 1e12), 1)) * 0.99
    masses = chance * rng.dirichlet(np.full(len(points), 2))
    mean = masses @ points
    cov = linalg.block_diag((points.T * masses) @ points - np.outer(mean, mean), chance * np.eye(more))
    idle = _directions(rng, int(rng.integers(3)), n)
    A, b = (
        np.pad(np.r_[points, idle], [(0, 0), (0, more)]),
        np.r_[np.ones(len(points)), log_uniform(rng, 1, 1e4, len(idle))],
    )
    T = matrices.units(rng, n + more)[:, None] * matrices.conditioned(rng, n + more, n + more, 100)
    mean, cov, A = T @ np.pad(mean, (0, more)), T @ cov @ T.T, A @ np.linalg.inv(T)

    def violation(worst: cs.ChebyshevBound) -> float:
        deviations, units = worst.points - mean, np.sqrt(np.diag(cov))
        moments = (deviations.T * worst.probabilities) @ deviations
        outside = worst.probabilities @ (worst.points @ A.T >= b * (1 - 1e-7)).any(axis=1)
        misses = np.abs(moments - cov) / np.outer(units, units), np.abs(worst.probabilities @ deviations) / units
        return max(1 - outside / chance, *map(np.max, misses))

    optimum = Optimum(chance, chance, lambda worst: worst.bound, violation)
    description = f"Chebyshev, {n} + {more} variables, {len(b)} faces, a chance of {chance:.1g}"
    return Case(description, partial(cs.chebyshev_bound, mean, cov, A=A, b=b), optimum)


def _chernoff(rng: np.random.Generator) -> Case:
    kind = list(LAWS)[rng.integers(len(LAWS))]
    cumulant, mean, into_domain = LAWS[kind]
    n, count = int(rng.integers(1, 21)), int(rng.integers(1, 8))
    u = rng.random(count) * (rng.random(count) < 0.7)
    u[0] = 1
    tilt = into_domain(rng.normal(size=n) * log_uniform(rng, 0.1, 10 if kind is cs.Gaussian else 1e4))
    G = rng.normal(size=(count, n)) * np.abs(tilt).mean()
    G[0] -= tilt + u @ G
    h = G @ mean(tilt) + (u == 0) * log_uniform(rng, 1e-3, 1e3, count)
    scale, rows = matrices.units(rng, n), matrices.units(rng, count)
    law = kind(half_width=scale) if kind is cs.Uniform else kind(scale=scale)

    def objective(u: Floats) -> float:
        return h @ u + cumulant(-(u @ G)).sum()

    unit = 1 if np.exp(objective(u)) > 0 else -objective(u)  # a bound that underflows has only its logarithm
    optimum = Optimum(
        objective(u), unit, lambda found: objective(found.multipliers * rows), rounding=1e-12 * np.abs(h) @ u
    )
    description = f"Chernoff, {kind.__name__}, {n} variables, {count} faces, a logarithm of {optimum.value:.3g}"
    return Case(description, partial(cs.chernoff_bound, law, A=rows[:, None] * G / scale, b=rows * h), optimum)
