"""Covariance estimates with penalties, zeros, bounds and constraints, from sample covariances up to singular ones.

At the optimum ``Y + K = R``, where K sums a subgradient of the penalty and a normal of each constraint. So a case draws
the precision and the parts of K, and scales K until ``Y = R - K`` has the condition number that it wants.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import matrices, planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import log_uniform

FURTHEST_DEVIATION = 1e4  # so that variances lie within 1e8 of 1
PRECISION_CONDITION = 1e7  # the largest; a gap of 1e-6 is lost in rounding error from about 1e9
INDEFINITE_SHARE = 0.15  # of the cases that have a penalty and nothing else


@dataclass(frozen=True)
class Part:
    """One thing that the user states, and its share of K. `l1` is the penalty at this size of the share."""

    name: str
    slope: Floats
    arguments: dict[str, Any] = field(default_factory=dict)
    constraints: dict[str, planting.Statement] = field(default_factory=dict)
    violation: Callable[[Floats], float] = lambda S: 0.0
    l1: Floats | float = 0.0


def make(rng: np.random.Generator) -> Case:
    """A case with 2 to 7 variables, or now and then up to 16."""
    n = int(rng.integers(2, 8) if rng.random() < 0.93 else rng.integers(8, 17))
    deviations = matrices.units(rng, n, FURTHEST_DEVIATION)
    maker = [_with_optimum, _infeasible, _unbounded][rng.choice(3, p=[0.85, 0.1, 0.05])]
    return maker(rng, deviations)


def _with_optimum(rng: np.random.Generator, deviations: Floats) -> Case:
    n = len(deviations)
    S, R = _precision(rng, deviations)
    shares = {_penalty: 0.5, _zeros: 0.2, _spectral_bound: 0.25, _entry_constraints: 0.65}
    parts = [draw(rng, S, R) for draw, share in shares.items() if rng.random() < share]

    root = np.linalg.cholesky(S)
    sizes = [log_uniform(rng, 1e-2, 1) / (np.linalg.norm(root.T @ part.slope @ root, 2) or 1) for part in parts]
    K = sum((size * part.slope for size, part in zip(sizes, parts, strict=True)), np.zeros((n, n)))
    # Y is singular once K is multiplied by 1 / largest.
    largest = max(np.linalg.eigvalsh(root.T @ K @ root)[-1], 0.1)
    nearness = 1 / matrices.condition_number(rng)
    if [part.name for part in parts] == ["l1"] and rng.random() < INDEFINITE_SHARE:
        nearness = -float(log_uniform(rng, 1e-4, 0.03))
    multiple = (1 - nearness) / largest
    Y = R - multiple * K
    l1 = sum(multiple * size * part.l1 for size, part in zip(sizes, parts, strict=True))
    penalty = l1 * (1 - np.eye(n))

    def objective(precision: Floats) -> float:
        log_det = 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
        return float(np.sum(precision * Y) - log_det + np.sum(penalty * np.abs(precision)))

    arguments = {key: value for part in parts for key, value in part.arguments.items()}
    constraints = {name: state for part in parts for name, state in part.constraints.items()}
    optimum = Optimum(
        value=objective(S),
        unit=n,
        objective=lambda fit: objective(fit.precision),
        violation=lambda fit: max((part.violation(fit.precision) for part in parts), default=0.0),
        rounding=n * np.finfo(float).eps * float(np.sum(np.abs(S) * (np.abs(R) + np.abs(Y)))),
    )
    description = (
        f"{n} variables of deviation {deviations.min():.1g} to {deviations.max():.1g}, "
        f"condition {np.linalg.cond(R / np.outer(deviations, deviations)):.1g}, Y {nearness:.1g} from singular; "
    )
    return Case(
        description + "; ".join(part.name for part in parts),
        lambda: cs.covariance(sample_cov=Y, l1=l1, **arguments).subject_to(constraints),
        optimum,
    )


def _precision(rng: np.random.Generator, deviations: Floats) -> tuple[Floats, Floats]:
    """A precision, which is often sparse, and its inverse."""
    n = len(deviations)
    condition = 1 + matrices.condition_number(rng, PRECISION_CONDITION)
    Z = matrices.positive_definite(rng, n, condition)
    if rng.random() < 0.6:
        absent = np.triu(rng.random((n, n)) < 0.5, 1)
        Z[absent | absent.T] = 0
        Z += (1 / condition - np.linalg.eigvalsh(Z)[0]) * np.eye(n)
    inverse = np.linalg.inv(Z)
    unit = deviations / np.sqrt(inverse.diagonal())
    return Z / np.outer(unit, unit), (inverse + inverse.T) / 2 * np.outer(unit, unit)


def _symmetric_noise(rng: np.random.Generator, n: int) -> Floats:
    upper = np.triu(rng.uniform(-1, 1, (n, n)), 1)
    return upper + upper.T


def _penalty(rng: np.random.Generator, S: Floats, R: Floats) -> Part:
    """One penalty in the data's own units, or weights that follow each pair's scale."""
    weights = 1.0 if rng.random() < 0.5 else np.sqrt(np.outer(R.diagonal(), R.diagonal()))
    signs = np.where(S == 0, _symmetric_noise(rng, len(S)), np.sign(S)) * (1 - np.eye(len(S)))
    return Part("l1", weights * signs, l1=weights)


def _zeros(rng: np.random.Generator, S: Floats, R: Floats) -> Part:
    known = S == 0
    slope = known * _symmetric_noise(rng, len(S)) * np.sqrt(np.outer(R.diagonal(), R.diagonal()))
    return Part("zeros", slope, {"zeros": known}, violation=lambda precision: float(precision[known].any()))


def _spectral_bound(rng: np.random.Generator, S: Floats, R: Floats) -> Part:
    """A bound on the eigenvalues, as an argument or as a matrix inequality.

    Only a matrix's largest eigenvalue is accurate in any units, so both ends of the spectrum are taken that way.
    """

    def top(matrix: Floats) -> float:
        return float(np.linalg.eigvalsh(matrix)[-1])

    def top_of_inverse(matrix: Floats) -> float:
        unit = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        return top(np.linalg.inv(matrix / unit) / unit)

    is_active = rng.random() < 0.7
    slack = 1.0 if is_active else float(log_uniform(rng, 1.01, matrices.FURTHEST_SCALE))
    narrowest = np.linalg.eigh(S)[1][:, -1]
    widest = np.linalg.eigh(R)[1][:, -1]
    if abs(widest @ narrowest) > 0.5:  # in a flat spectrum they can coincide, and their slopes cancel to mere rounding
        widest = np.linalg.eigh(S)[1][:, 0]
    raising = is_active * np.outer(narrowest, narrowest) / top(S)
    cutting = -1.0 * is_active * np.outer(widest, widest) * top(R)
    cap = slack * top(S)
    upper = slack * top(R)
    ratio = cap * top(R)
    identity = np.eye(len(S))

    def over_cap(precision: Floats) -> float:
        return top(precision) / cap - 1

    def over_upper(precision: Floats) -> float:
        return top_of_inverse(precision) / upper - 1

    def over_ratio(precision: Floats) -> float:
        return top(precision) * top_of_inverse(precision) / ratio - 1

    state = "active" if is_active else "slack"
    parts = [
        Part(f"lower ({state})", raising, {"lower": 1 / cap}, violation=over_cap),
        Part(f"upper ({state})", cutting, {"upper": upper}, violation=over_upper),
        Part(f"max_condition ({state})", raising + cutting, {"max_condition": ratio}, violation=over_ratio),
        Part(f"S << cap ({state})", raising, {}, {"cap": lambda S: cap * identity >> S}, over_cap),
        Part(f"S >> floor ({state})", cutting, {}, {"floor": lambda S: S >> identity / upper}, over_upper),
    ]
    return parts[rng.integers(len(parts))]


def _some_entries(rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
    """A few entries on or above the diagonal, or all of them."""
    i, j = np.triu_indices(n)
    chosen = rng.permutation(len(i))[: len(i) if rng.random() < 0.2 else rng.integers(1, 7)]
    return i[chosen], j[chosen]


def _at(i: Floats, j: Floats, matrix: Any) -> Any:
    return matrix[i, j]


def _entry_constraints(rng: np.random.Generator, S: Floats, R: Floats) -> Part:
    i, j = _some_entries(rng, len(S))
    planted = planting.plant(rng, S[i, j], np.sqrt(S[i, i] * S[j, j]), entries=partial(_at, i, j))
    half = np.zeros_like(S)
    half[i, j] = planted.normal / 2
    return Part(f"on {len(i)} entries, {planted}", half + half.T, {}, planted.functions, planted.violation)


def _infeasible(rng: np.random.Generator, deviations: Floats) -> Case:
    """Constraints that contradict each other, or that no positive definite matrix meets."""
    n = len(deviations)
    Y = _precision(rng, deviations)[1]
    if rng.random() < 0.75:
        i, j = _some_entries(rng, n)
        constraints = planting.contradiction(rng, 1 / (deviations[i] * deviations[j]), entries=partial(_at, i, j))
    else:
        caps = log_uniform(rng, 1e-4, 1e4, 2) / deviations[:2] ** 2
        floor = np.sqrt(caps.prod()) * (1 + log_uniform(rng, 1e-2, 10))
        constraints = {"diagonal": lambda S: S[[0, 1], [0, 1]] <= caps, "beyond definite": lambda S: S[0, 1] >= floor}
    l1 = 0.1 * rng.integers(2)
    description = f"{n} variables of deviation {deviations.min():.1g} to {deviations.max():.1g}; {list(constraints)}"
    return Case(description, lambda: cs.covariance(sample_cov=Y, l1=l1).subject_to(constraints), cs.InfeasibleError)


def _unbounded(rng: np.random.Generator, deviations: Floats) -> Case:
    """Two columns are proportional, and the constraints do not stop the precision from growing along their relation."""
    X = rng.normal(size=(3 * len(deviations), len(deviations)))
    X[:, 1] = X[:, 0]
    level = float(log_uniform(rng, 1e-4, 1e4))
    choices = [
        {},
        {"sign": lambda S: S[0, 1] <= 0},
        {"floor": lambda S: S[0, 0] >= level / deviations[0] ** 2},
        {"ceiling": lambda S: S[0, 1] <= level / (deviations[0] * deviations[1])},
    ]
    constraints = choices[rng.integers(len(choices))]
    description = f"{len(deviations)} variables, two of them proportional; {list(constraints)}"
    return Case(description, lambda: cs.covariance(X * deviations).subject_to(constraints), cs.NoEstimateError)
