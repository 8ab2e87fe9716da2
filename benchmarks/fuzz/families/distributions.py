"""Maximum entropy, bounds on an expectation, mixing weights and calibration, under planted constraints.

A case draws the masses x and plants constraints there, on x itself, on some entries or on a few moments. With their
normal N, it then draws data for which the objective's gradient is -N, plus what the totals and the signs may add.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import kl_div, rel_entr

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import matrices, planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import log_uniform

WRONG_ESTIMATE = 0.1  # standard errors, twice what "optimal" allows


class Drawn(NamedTuple):
    """A problem whose optimum is the given x: its objective, the gap's unit, and a point's own violation."""

    problem: Callable[[], Any]
    objective: Callable[[Floats], float]
    unit: float
    violation: Callable[[Floats], float]


def make(rng: np.random.Generator) -> Case:
    """A case with up to 30 masses, or now and then up to 3,000."""
    draw = [_entropy, _expectation, _mixture, _calibration][rng.integers(4)]
    n = int(rng.integers(3, 31) if rng.random() < 0.8 else rng.integers(300, 3001))
    x = log_uniform(rng, 1 / matrices.condition_number(rng, 1e3 if draw is _calibration else 1e12), 1, n)
    if draw in (_expectation, _mixture):
        x[1:] *= rng.random(n - 1) < min(0.6, 10 / n)
    x *= (log_uniform(rng, 1e-2, 1e10) if draw is _calibration else 1) / x.sum()
    M = _functionals(rng, n)
    scale = np.abs(M) @ np.full(n, x.mean())
    entries = partial(_times, M)
    planted = planting.plant(rng, M @ x, scale, count=int(rng.integers(4)), entries=entries)
    normal = planted.normal @ M
    drawn = draw(rng, x, normal / (np.abs(normal).max() or 1))
    description = f"{draw.__name__[1:]}, {n} masses, {len(M)} functionals; "

    if rng.random() < 0.1:
        conflict = planting.contradiction(rng, scale, entries=entries)
        problem = lambda: drawn.problem().subject_to(conflict)  # noqa: E731
        return Case(description + str(list(conflict)), problem, cs.InfeasibleError)

    def masses(fit: Any) -> Floats:
        return fit.weights if draw is _calibration else fit.probabilities

    optimum = Optimum(
        drawn.objective(x),
        drawn.unit,
        lambda fit: drawn.objective(masses(fit)),
        lambda fit: max(planted.violation(masses(fit)), drawn.violation(masses(fit))),
    )
    return Case(description + str(planted), lambda: drawn.problem().subject_to(planted.functions), optimum)


def _times(M: Floats, x: Any) -> Any:
    return M @ x


def _functionals(rng: np.random.Generator, n: int) -> Floats:
    """Some entries, or up to 300 of them; a few powers of a grid; or a few random sums in any units."""
    count = int(rng.integers(1, min(n, 7)))
    kind = rng.integers(4)
    if kind < 2:
        return 1.0 * (rng.permutation(n)[: min(n, 300) if kind else count, None] == np.arange(n))
    if kind == 2:
        return np.linspace(rng.choice([-1, 0]), 1, n) ** np.arange(1, count + 1)[:, None]
    return rng.normal(size=(count, n)) * matrices.units(rng, count, 1e6)[:, None]


def _off_simplex(p: Floats) -> float:
    return max(abs(p.sum() - 1), -p.min())


def _entropy(rng: np.random.Generator, x: Floats, normal: Floats) -> Drawn:
    reference = x * np.exp(normal * log_uniform(rng, 0.1, 30))
    reference /= reference.sum()
    return Drawn(partial(cs.max_entropy, len(x), reference), lambda p: rel_entr(p, reference).sum(), 1, _off_simplex)


def _expectation(rng: np.random.Generator, x: Floats, normal: Floats) -> Drawn:
    surcharges = (x == 0) * log_uniform(rng, 1e-3, rng.choice([1, 1e9]), len(x)) * (rng.random(len(x)) < 0.9)
    unit = float(log_uniform(rng, 1e-8, 1e8))
    costs = (surcharges - normal + rng.normal()) * unit
    side = str(rng.choice(["lower", "upper"]))
    problem = partial(cs.expectation_bound, costs if side == "lower" else -costs, side)
    return Drawn(problem, partial(np.dot, costs), max(unit, 1e-4 * np.median(np.abs(costs))), _off_simplex)


def _mixture(rng: np.random.Generator, x: Floats, normal: Floats) -> Drawn:
    """Each column of L is scaled so that its derivative is the one wanted, with ``weights / (L @ x)`` drawn first."""
    n, rows = len(x), int(rng.integers(2, 400))
    if rng.random() < 0.5:
        L = rng.random((rows, n)) ** log_uniform(rng, 1, 30)
    else:
        places = np.linspace(0, 1, n)
        centres = rng.choice(places, rows, p=x)
        L = 1e-200 + np.exp(
            -(((centres[:, None] - places) * log_uniform(rng, 1, 30) + rng.normal(size=(rows, 1))) ** 2)
        )
    reciprocals = log_uniform(rng, 1, matrices.condition_number(rng, 1e6), rows)
    derivatives = (1 + normal * rng.uniform(0, 0.9)) * np.where(x > 0, 1, 1 - log_uniform(rng, 1e-6, 1, n))
    L *= derivatives / (reciprocals @ L)
    weights = reciprocals * (L @ x)
    weights *= log_uniform(rng, 1, 1e9) / weights.sum()
    L *= matrices.units(rng, rows, 1e50)[:, None]

    def violation(p: Floats) -> float:
        distance = np.sqrt(2 * weights @ np.abs(kl_div(1, (L @ p) / (L @ x))))
        return max(_off_simplex(p), distance - WRONG_ESTIMATE)

    return Drawn(partial(cs.mixture, L, weights), lambda p: -weights @ np.log(L @ p), weights.sum(), violation)


def _calibration(rng: np.random.Generator, x: Floats, normal: Floats) -> Drawn:
    n = len(x)
    factors = {f"factor {j}": rng.integers(rng.integers(1, 8), size=n) for j in range(rng.integers(3))}
    numbers = {f"number {j}": (rng.normal(size=n) + rng.choice([0, 1, 100])) * matrices.units(rng, 1) for j in range(2)}
    slope = normal + sum(rng.normal(size=8)[codes] for codes in factors.values())
    slope += sum(rng.normal() * column / np.abs(column).max() for column in numbers.values())
    slope *= 0.9 * log_uniform(rng, 1e-3, 1) / np.abs(slope).max()
    is_raking = rng.random() < 0.5
    ratios = np.exp(-5 * slope) if is_raking else 1 - slope
    bounds = tuple(np.quantile(ratios, np.sort(rng.random(2)) / 2 + [0, 0.5])) if rng.random() < 0.5 else None
    given = x / np.clip(ratios, *(bounds or (0, np.inf)))

    def sums(w: Floats) -> dict[str, Any]:
        by_level = {name: pd.Series(w).groupby(codes).sum() for name, codes in factors.items()}
        return by_level | {name: w @ column for name, column in numbers.items()}

    def objective(w: Floats) -> float:
        return kl_div(w, given).sum() if is_raking else np.sum((w - given) ** 2 / given) / 2

    def violation(w: Floats) -> float:
        misses = [
            np.max(np.abs(found / wanted - 1)) for found, wanted in zip(sums(w).values(), sums(x).values(), strict=True)
        ]
        distance = np.sqrt(np.sum((w - x) ** 2 / np.maximum(given, x)) / np.median(given))
        return max(*misses, distance - WRONG_ESTIMATE)

    options = {"weights": given, "distance": "entropy" if is_raking else "squares", "bounds": bounds}
    return Drawn(partial(cs.calibrate, factors | numbers, sums(x), **options), objective, given.sum(), violation)
