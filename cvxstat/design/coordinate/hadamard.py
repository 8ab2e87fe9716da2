"""Starts for two-level factors from Hadamard matrices, which a search rarely finds beyond 20 runs."""

from math import isqrt

import numpy as np

from cvxstat.core.types import Indices

ORDER_TWO = np.array([[1, 1], [1, -1]])
MOST_ORDER = 1024


def hadamard_starts(n_runs: int, n_factors: int, n_designs: int, rng: np.random.Generator) -> Indices | None:
    """Designs × runs × factors of 0 and 1, from the orders around `n_runs`; None if those have too few columns."""
    below = n_runs // 4 * 4
    orders = [order for order in range(below, below + 9, 4) if n_factors < order <= MOST_ORDER]
    matrices = [matrix for matrix in map(hadamard, orders) if matrix is not None][:2]
    if not matrices:
        return None
    designs = []
    for index in range(n_designs):
        matrix = matrices[0 if len(matrices[0]) == n_runs else index % len(matrices)]
        balanced = (matrix * matrix[:, :1])[:, 1:]
        rows = np.resize(rng.permutation(len(matrix)), n_runs)
        designs.append(balanced[rows][:, rng.choice(len(matrix) - 1, n_factors, replace=False)] > 0)
    return np.array(designs, np.intp)


def hadamard(order: int) -> Indices | None:
    """By Paley's two constructions on a prime (1933), or Sylvester's doubling; None if those do not give the order."""
    if order == 2:
        return ORDER_TWO
    if order % 4:
        return None
    if _is_prime(order - 1):
        return _conference(order - 1) + np.eye(order, dtype=int)
    if order % 8 and _is_prime(order // 2 - 1):
        return np.kron(_conference(order // 2 - 1), ORDER_TWO) + np.kron(
            np.eye(order // 2, dtype=int), [[1, -1], [-1, -1]]
        )
    half = hadamard(order // 2)
    return None if half is None else np.kron(ORDER_TWO, half)


def _conference(prime: int) -> Indices:
    """The bordered matrix of the quadratic residues, which has a zero diagonal and orthogonal columns."""
    residues = np.arange(prime)
    character = np.where(np.isin(residues, residues**2 % prime), 1, -1) * (residues > 0)
    matrix = np.pad(character[np.subtract.outer(residues, residues) % prime], [(1, 0), (1, 0)])
    matrix[0, 1:], matrix[1:, 0] = 1, character[-1]
    return matrix


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))
