"""Random sizes, and random matrices of a chosen condition number."""

import numpy as np

from benchmarks.arrays import Floats

LARGEST_CONDITION = 1e16
FURTHEST_SCALE = 1e8


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int | tuple[int, ...] = ()) -> Floats:
    """Numbers between `low` and `high`, with each order of magnitude as likely as any other."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def condition_number(rng: np.random.Generator, largest: float = LARGEST_CONDITION) -> float:
    """A condition number: an ordinary one a third of the time, and otherwise any up to `largest`."""
    return float(log_uniform(rng, 1, min(100, largest) if rng.random() < 1 / 3 else largest))


def units(rng: np.random.Generator, n: int, furthest: float = FURTHEST_SCALE) -> Floats:
    """The scales of n variables: all 1, all alike, one unlike the rest, or all different, within `furthest` of 1."""
    drawn = log_uniform(rng, 1 / furthest, furthest, n)
    choices = [np.ones(n), np.full(n, drawn[0]), np.where(np.arange(n) == rng.integers(n), drawn, 1.0), np.sqrt(drawn)]
    return choices[rng.integers(len(choices))]


def orthonormal(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    """A matrix with orthonormal columns."""
    return np.linalg.qr(rng.normal(size=(rows, columns))).Q


def conditioned(rng: np.random.Generator, rows: int, columns: int, condition: float) -> Floats:
    """A matrix whose singular values fall geometrically from 1 to ``1 / condition``."""
    rank = min(rows, columns)
    return orthonormal(rng, rows, rank) * np.geomspace(1, 1 / condition, rank) @ orthonormal(rng, columns, rank).T


def positive_definite(rng: np.random.Generator, n: int, condition: float) -> Floats:
    """A symmetric matrix whose eigenvalues fall geometrically from 1 to ``1 / condition``."""
    root = orthonormal(rng, n, n) * np.geomspace(1, condition**-0.5, n)
    return root @ root.T
