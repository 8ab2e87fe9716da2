"""Optimal designs, planted through the equivalence theorem.

Weights are optimal if, for the ellipsoid W that the criterion's gradient defines, ``v_kᵀ W v_k`` less a normal of the
constraints is constant on their support and no larger elsewhere. So the weights and constraints are drawn first, and
each candidate is then stretched to its place. That is done in tame coordinates U. The problem gets ``U @ mixing``,
which is ill-conditioned but exact in floating point, so the truth can be computed from U.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import matrices, planting
from benchmarks.fuzz.case import Case, Optimum

KEPT_BITS = 36  # of U, so that its products with the mixing matrix are exact
LARGEST_MULTIPLIER = 2**14
REFUSABLE = 1e11  # the condition number, on unit columns, from which the threshold for collinearity may apply
LARGEST_PARTIAL = 1e13  # where a criterion covers only some terms: beyond it they count as aliased, as documented
ROUNDING = 1e-8  # of the optimum, relative, from the bits that U loses
MOST_STRETCHES = 2000


@dataclass(frozen=True)
class Planted:
    """Tame candidates, and the combinations of their coefficients that the criterion covers."""

    U: Floats
    targets: Floats


def make(rng: np.random.Generator) -> Case:
    """A design of up to six terms on up to sixty candidates."""
    criterion = str(rng.choice(["D", "Ds", "A", "E", "c", "I"]))
    n = int(rng.integers(2, 7))
    weights = _weights(rng, n)
    scale = np.full(len(weights), 1 / np.count_nonzero(weights))
    constraints = planting.plant(rng, weights, scale, count=int(rng.integers(4)))
    largest = LARGEST_PARTIAL if criterion in ("Ds", "c") else matrices.LARGEST_CONDITION
    mixing = _mixing(rng, n, matrices.condition_number(rng, largest))
    inverse = solve_triangular(mixing, np.eye(n)).T
    planted = PLANTERS[criterion](rng, weights, _variances(rng, weights, constraints.normal), inverse)
    U = _shortened(planted.U)
    targets = _shortened(planted.targets) if criterion in ("c", "I") else planted.targets
    V = U @ mixing

    options: dict[str, Any] = {"criterion": criterion}
    if criterion == "Ds":
        options = {"terms": [f"x{j}" for j in range(n - targets.shape[1], n)]}
    elif criterion == "c":
        options["target"] = targets[:, 0] @ mixing
    elif criterion == "I":
        options["over"] = targets.T @ mixing
    condition = np.linalg.cond(V / np.linalg.norm(V, axis=0))
    may_raise = (cs.NoEstimateError,) if condition > REFUSABLE else ()
    description = f"{criterion}, {len(V)} × {n}, condition {condition:.1g}"

    if rng.random() < 0.05:
        conflict = planting.contradiction(rng, scale)
        return Case(
            f"{description}; {', '.join(conflict)}",
            lambda: cs.optimal_design(V, **options).subject_to(conflict),
            cs.InfeasibleError,
            may_raise,
        )
    value = _value(criterion, U, targets, weights)
    unit = targets.shape[1] if criterion in ("D", "Ds") else value
    truth = Optimum(
        value,
        unit,
        lambda design: _value(criterion, U, targets, design.weights),
        lambda design: max(constraints.violation(design.weights), -design.weights.min(), abs(design.weights.sum() - 1)),
        ROUNDING * unit,
    )
    return Case(
        f"{description}; {constraints}",
        lambda: cs.optimal_design(V, **options).subject_to(constraints.functions),
        truth,
        may_raise,
    )


def _weights(rng: np.random.Generator, n: int) -> Floats:
    """Some large weights, which may tie; perhaps a few minute ones; and zeros."""
    size = int(rng.integers(3 * n, 5 * n))
    large = rng.uniform(1, 1.5, size) if rng.random() < 0.7 else rng.choice([1.0, 1.5], size)
    minute = matrices.log_uniform(rng, 1 / matrices.FURTHEST_SCALE, 1, int(rng.choice([0, 0, 3])))
    weights = rng.permutation(np.r_[large, minute, np.zeros(rng.integers(25))])
    return weights / weights.sum()


def _variances(rng: np.random.Generator, weights: Floats, normal: Floats) -> Floats:
    """What ``v_kᵀ W v_k`` must be, with a mean of 1 under the weights."""
    variances = 1 + normal * (matrices.log_uniform(rng, 1e-3, 0.2) / (np.abs(normal).max() or 1))
    variances *= np.where(weights > 0, 1, 1 - matrices.log_uniform(rng, 1e-4, 0.9, len(weights)))
    return variances / (weights @ variances)


def _mixing(rng: np.random.Generator, n: int, condition: float) -> Floats:
    """A bidiagonal matrix of whole numbers, of about this condition number, times units that are powers of 2."""
    multiplier = min(np.floor(condition ** (1 / (n - 1)) / 2), LARGEST_MULTIPLIER)
    units = 2.0 ** np.rint(np.log2(matrices.units(rng, n)))
    return (np.eye(n) + np.diag(multiplier * rng.choice([-1, 1], n - 1), 1)) * units


def _shortened(values: Floats) -> Floats:
    step = 2.0 ** (np.frexp(np.abs(values).max())[1] - KEPT_BITS)
    return np.rint(values / step) * step


def _stretched(rng: np.random.Generator, variances: Floats, factor: Floats) -> Floats:
    """Random candidates with ``‖factorᵀ v_k‖² = variances[k]``, none of which is far longer than the rest."""
    directions = rng.normal(size=(len(variances), len(factor)))
    leading = np.linalg.svd(factor).U[:, 0]
    directions += np.outer(np.sign(directions @ leading), leading) / 2
    return directions * (np.sqrt(variances) / np.linalg.norm(directions @ factor, axis=1))[:, None]


def _information(U: Floats, weights: Floats) -> Floats:
    return U.T * weights @ U


def _whitened(U: Floats, weights: Floats) -> Floats:
    return np.linalg.solve(np.linalg.cholesky(_information(U, weights)), U.T).T


def _determinant(rng: np.random.Generator, weights: Floats, variances: Floats, inverse: Floats) -> Planted:
    """Here W depends on the candidates, so they are stretched again and again, as in Tyler's estimate of scatter."""
    n = len(inverse)
    U = rng.normal(size=(len(weights), n))
    for _ in range(MOST_STRETCHES):
        U = _whitened(U, weights)
        stretches = np.sqrt(n * variances) / np.linalg.norm(U, axis=1)
        U *= stretches[:, None]
        if np.abs(stretches - 1).max() < 2.0**-KEPT_BITS:
            break
    return Planted(U, inverse)


def _subset(rng: np.random.Generator, weights: Floats, variances: Floats, inverse: Floats) -> Planted:
    """The last terms are D-optimal by themselves, and the nuisance is orthogonal to them under the weights."""
    q = int(rng.integers(1, len(inverse)))
    own = _determinant(rng, weights, variances, np.eye(q)).U
    nuisance = rng.normal(size=(len(weights), len(inverse) - q))
    nuisance -= own @ np.linalg.solve(_information(own, weights), own.T * weights @ nuisance)
    return Planted(np.c_[nuisance, own], inverse[:, -q:])


def _trace(rng: np.random.Generator, weights: Floats, variances: Floats, targets: Floats) -> Planted:
    """With ``W = K Kᵀ`` for stretched candidates of information M, the candidates times M⁻¹ have the same variances."""
    U = _stretched(rng, variances, targets / np.linalg.norm(targets))
    return Planted(U @ np.linalg.inv(_information(U, weights)), targets)


def _combination(rng: np.random.Generator, weights: Floats, variances: Floats, inverse: Floats) -> Planted:
    return _trace(rng, weights, variances, rng.normal(size=(len(inverse), 1)))


def _prediction(rng: np.random.Generator, weights: Floats, variances: Floats, inverse: Floats) -> Planted:
    return _trace(rng, weights, variances, rng.normal(size=(len(inverse), rng.integers(1, 2 * len(inverse)))))


def _eigenvalue(rng: np.random.Generator, weights: Floats, variances: Floats, inverse: Floats) -> Planted:
    """With M = I, the worst combination is the leading singular vector of K. The candidates are stretched along it."""
    n = len(inverse)
    U = _whitened(_stretched(rng, variances, np.eye(n, 1)), weights)
    return Planted(U @ np.linalg.svd(inverse).U.T, inverse)


def _value(criterion: str, U: Floats, targets: Floats, weights: Floats) -> float:
    """The criterion at any weights. It is infinite if they do not estimate the targets."""
    root = U * np.sqrt(np.maximum(weights, 0))[:, None]
    q = targets.shape[1]
    is_determinant = criterion in ("D", "Ds")
    covered = np.eye(len(targets))[:, -q:] if is_determinant else targets
    spread = np.linalg.lstsq(root.T, covered)[0]
    if np.linalg.norm(root.T @ spread - covered) > ROUNDING * np.linalg.norm(covered):
        return np.inf
    if is_determinant:
        return np.linalg.slogdet(spread.T @ spread)[1] + 2 * np.log(np.abs(np.diag(targets[-q:]))).sum()
    return np.linalg.norm(spread, 2 if criterion == "E" else "fro") ** 2 / (q if criterion == "I" else 1)


PLANTERS: dict[str, Callable[[np.random.Generator, Floats, Floats, Floats], Planted]] = {
    "D": _determinant,
    "Ds": _subset,
    "A": _trace,
    "E": _eigenvalue,
    "c": _combination,
    "I": _prediction,
}
