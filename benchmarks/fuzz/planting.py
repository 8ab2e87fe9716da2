"""Constraints planted at a point, and constraints that contradict each other.

A point x minimises a convex f under constraints if it meets them and ``∇f(x) + normal = 0``, for a `normal` in their
normal cone at x: the KKT conditions. So a family draws x, plants constraints there, and then chooses data that give f
that gradient. It needs no solver to know the optimum.

Constraints here act on a vector. A family whose variable is a matrix passes `entries`, which takes the variable, in
NumPy or in cvxpy, to the vector of its free entries.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp, softmax

from benchmarks.arrays import Floats
from benchmarks.fuzz.matrices import FURTHEST_SCALE, log_uniform, positive_definite

Statement = Callable[[Any], Any]


@dataclass(frozen=True)
class Planted:
    """One constraint: its cvxpy statement, its relative violation in NumPy, and a normal, which is 0 if it is slack."""

    state: Statement
    violation: Callable[[Floats], float]
    normal: Floats


@dataclass(frozen=True)
class Site:
    """Where a constraint is planted.

    Attributes
    ----------
    x : ndarray
        The point.
    scale : ndarray
        The size that the data give each entry of x, which is positive even where x is 0.
    unit : ndarray
        The units in which the constraint takes the entries: `scale`, or raw ones that know nothing of the data.
    slack : float
        0 for an active constraint, or else how far away its boundary is, in multiples of its size at x.
    """

    x: Floats
    scale: Floats
    unit: Floats
    slack: float


@dataclass(frozen=True)
class PlantedSet:
    """Named constraints that hold at a point, and a vector of their normal cone there."""

    planted: dict[str, Planted]
    normal: Floats
    entries: Callable[[Any], Any]

    @property
    def functions(self) -> dict[str, Statement]:
        """What ``subject_to`` takes."""
        return {name: _on_entries(one.state, self.entries) for name, one in self.planted.items()}

    def violation(self, point: Floats) -> float:
        """The largest relative violation at a value of the family's variable."""
        return max((one.violation(self.entries(point)) for one in self.planted.values()), default=0.0)

    def __str__(self) -> str:
        named = [f"{name} ({'active' if one.normal.any() else 'slack'})" for name, one in self.planted.items()]
        return ", ".join(named) or "no constraints"


def plant(
    rng: np.random.Generator,
    x: Floats,
    scale: Floats,
    *,
    count: int | None = None,
    kinds: Sequence[str] | None = None,
    entries: Callable[[Any], Any] = lambda variable: variable,
) -> PlantedSet:
    """Plant `count` constraints at the vector x, by default one to three, from the named `KINDS`.

    `scale` is the size that the data give each entry of x. Each active constraint adds a normal whose largest entry of
    ``normal * scale`` lies between 0.01 and 1. Any positive multiple of their sum is a normal too.
    """
    planted = {}
    for index in range(rng.integers(1, 4) if count is None else count):
        kind = str(rng.choice(list(kinds or KINDS)))
        unit = scale if rng.random() < 0.5 else np.ones(len(x))
        slack = 0.0 if rng.random() < 0.7 else float(log_uniform(rng, 1e-2, FURTHEST_SCALE))
        one = KINDS[kind](rng, Site(x, scale, unit, slack))
        size = np.abs(one.normal * scale).max()
        normal = one.normal * (log_uniform(rng, 1e-2, 1) / size) if size else one.normal
        planted[f"{kind} {index}"] = replace(one, normal=normal)
    return PlantedSet(planted, sum((one.normal for one in planted.values()), np.zeros(len(x))), entries)


def contradiction(
    rng: np.random.Generator, scale: Floats, *, entries: Callable[[Any], Any] = lambda variable: variable
) -> dict[str, Statement]:
    """Two constraints that cannot hold together, on any scale within `FURTHEST_SCALE` of the data's."""
    n = len(scale)
    i = int(rng.integers(n))
    level = float(log_uniform(rng, 1 / FURTHEST_SCALE, FURTHEST_SCALE))
    ratio = 1 + float(log_uniform(rng, 1e-2, 10))
    bound = level * scale[i]
    a = rng.normal(size=n) / scale
    pairs: dict[str, tuple[Statement, Statement]] = {
        "crossed bounds": (lambda v: v[i] >= bound, lambda v: v[i] <= -bound),
        "near bounds": (lambda v: v[i] >= ratio * bound, lambda v: v[i] <= bound),
        "half-spaces": (lambda v: a @ v >= ratio * level, lambda v: a @ v <= level),
        "equalities": (lambda v: a @ v == ratio * level, lambda v: 2 * a @ v == 2 * level),
        "ball and sum": (lambda v: cp.norm(v) <= bound, lambda v: cp.sum(v) >= ratio * np.sqrt(n) * bound),
        "signs and sum": (lambda v: v >= 0, lambda v: cp.sum(v) <= -bound),
    }
    kind = str(rng.choice(list(pairs)))
    return {f"{kind} {index}": _on_entries(state, entries) for index, state in enumerate(pairs[kind])}


def _on_entries(state: Statement, entries: Callable[[Any], Any]) -> Statement:
    return lambda variable: state(entries(variable))


def _some(rng: np.random.Generator, n: int) -> Floats:
    """One or more positions."""
    return np.sort(rng.choice(n, rng.integers(1, n + 1), replace=False))


def _linear(rng: np.random.Generator, site: Site, A: Floats, limits: Floats, state: Statement) -> Planted:
    """``A x <= limits``, which `state` says in its own way. A row counts against its terms, or the scale if it is 0."""

    def violation(v: Floats) -> float:
        sizes = np.abs(A) @ np.abs(v) + np.where(limits == 0, np.abs(A) @ site.scale, np.abs(limits))
        return float(np.max((A @ v - limits) / sizes, initial=0))

    multipliers = rng.uniform(0.1, 1, len(A)) / (np.abs(A) @ site.scale) * (A @ site.x == limits)
    return Planted(state, violation, multipliers @ A)


def _bounds(rng: np.random.Generator, site: Site) -> Planted:
    chosen = _some(rng, len(site.x))
    sign = rng.choice([-1.0, 1.0])
    slacks = np.where(rng.random(len(chosen)) < 0.5, site.slack, site.slack + 1)
    bounds = site.x[chosen] + sign * slacks * site.scale[chosen]
    A = sign * np.eye(len(site.x))[chosen]
    return _linear(rng, site, A, sign * bounds, lambda v: v[chosen] <= bounds if sign > 0 else v[chosen] >= bounds)


def _signs(rng: np.random.Generator, site: Site) -> Planted:
    """Each entry keeps its sign. It is active where x is 0."""
    signs = np.where(site.x < 0, -1.0, 1.0)
    state = (lambda v: v >= 0) if signs.min() > 0 else (lambda v: cp.multiply(signs, v) >= 0)
    return _linear(rng, site, -np.diag(signs), np.zeros(len(signs)), state)


def _order(rng: np.random.Generator, site: Site) -> Planted:
    """The entries keep their order. It is active where they tie."""
    if len(site.x) == 1:
        return _signs(rng, site)
    order = np.argsort(site.x)
    A = -np.diff(np.eye(len(order))[order], axis=0)
    return _linear(rng, site, A, np.zeros(len(A)), lambda v: cp.diff(v[order]) >= 0)


def _rows(rng: np.random.Generator, site: Site, count: int) -> Floats:
    sizes = log_uniform(rng, 1 / FURTHEST_SCALE, FURTHEST_SCALE, (count, 1)) if rng.random() < 0.5 else 1.0
    return sizes * rng.normal(size=(count, len(site.x))) / site.unit


def _half_spaces(rng: np.random.Generator, site: Site) -> Planted:
    A = _rows(rng, site, int(rng.integers(1, 4)))
    slacks = site.slack + np.arange(len(A)) * rng.integers(2)
    limits = A @ site.x + slacks * (np.abs(A) @ site.scale)
    return _linear(rng, site, A, limits, lambda v: A @ v <= limits)


def _equality(rng: np.random.Generator, site: Site) -> Planted:
    a = _rows(rng, site, 1)
    A = np.r_[a, -a]
    limits = A @ site.x
    return _linear(rng, site, A, limits, lambda v: a[0] @ v == limits[0])


def _level_set(
    site: Site,
    function: Callable[[Floats], float],
    gradient: Callable[[Floats], Floats],
    state: Callable[[Any, float], Any],
    center: Floats,
) -> Planted:
    """``function(u) <= level`` for a positive function of ``u = x / unit - center``."""
    u = site.x / site.unit - center
    level = float(function(u) * (1 + site.slack))

    def standardised(v: Any) -> Any:
        v = v if np.all(site.unit == 1) else cp.multiply(1 / site.unit, v)
        return v - center if center.any() else v

    return Planted(
        lambda v: state(standardised(v), level),
        lambda v: max(function(v / site.unit - center) / level - 1, 0.0),
        gradient(u) / site.unit * (site.slack == 0),
    )


def _center(rng: np.random.Generator, site: Site) -> Floats:
    """The origin, or a point about as far from x."""
    if site.x.any() and rng.random() < 0.6:
        return np.zeros(len(site.x))
    return rng.normal(size=len(site.x)) * site.scale / site.unit


def _ball(p: float) -> Callable[[np.random.Generator, Site], Planted]:
    def gradient(u: Floats) -> Floats:
        return np.sign(u) * (np.abs(u) / np.abs(u).max()) ** (p - 1)

    def planted(rng: np.random.Generator, site: Site) -> Planted:
        return _level_set(
            site, lambda u: np.linalg.norm(u, p), gradient, lambda u, level: cp.norm(u, p) <= level, _center(rng, site)
        )

    return planted


def _sum_of_squares(rng: np.random.Generator, site: Site) -> Planted:
    center = _center(rng, site)
    return _level_set(site, lambda u: u @ u, lambda u: u, lambda u, level: cp.sum_squares(u) <= level, center)


def _quadratic_form(rng: np.random.Generator, site: Site) -> Planted:
    """An ellipsoid whose matrix carries the units, as the Gram matrix of raw columns does."""
    Q = positive_definite(rng, len(site.x), float(log_uniform(rng, 1, 1e4))) / np.outer(site.unit, site.unit)
    raw = replace(site, unit=np.ones(len(Q)))
    return _level_set(
        raw, lambda u: u @ Q @ u, lambda u: Q @ u, lambda u, level: cp.quad_form(u, Q) <= level, _center(rng, raw)
    )


def _auxiliary(rng: np.random.Generator, site: Site) -> Planted:
    """A 1-norm ball, written with auxiliary variables."""

    def state(u: Any, level: float) -> list[cp.Constraint]:
        magnitudes = cp.Variable(u.shape)
        return [u <= magnitudes, -magnitudes <= u, cp.sum(magnitudes) <= level]

    return _level_set(site, lambda u: np.abs(u).sum(), np.sign, state, _center(rng, site))


def _exponential(rng: np.random.Generator, site: Site) -> Planted:
    """A cap on the exponential of one entry, which may be as large as 1e30."""
    i = int(rng.integers(len(site.x)))
    rate = rng.choice([-1, 1]) * float(log_uniform(rng, 0.1, 70)) / max(abs(site.x[i]), site.scale[i])
    exponent = rate * site.x[i] + np.log1p(site.slack)
    return Planted(
        lambda v: cp.exp(rate * v[i]) <= np.exp(exponent),
        lambda v: max(rate * v[i] - exponent, 0.0) / max(abs(exponent), 1),
        rate * np.eye(len(site.x))[i] * (site.slack == 0),
    )


def _log_sum_exp(rng: np.random.Generator, site: Site) -> Planted:
    rates = float(log_uniform(rng, 0.1, 10)) / np.maximum(np.abs(site.x), site.scale)
    level = float(logsumexp(rates * site.x) + site.slack)
    return Planted(
        lambda v: cp.log_sum_exp(cp.multiply(rates, v)) <= level,
        lambda v: max(logsumexp(rates * v) - level, 0.0) / max(abs(level), 1),
        rates * softmax(rates * site.x) * (site.slack == 0),
    )


POLYHEDRA: dict[str, Callable[[np.random.Generator, Site], Planted]] = {
    "bounds": _bounds,
    "signs": _signs,
    "order": _order,
    "half-spaces": _half_spaces,
    "equality": _equality,
    "1-ball": _ball(1),
    "max-ball": _ball(np.inf),
    "auxiliary": _auxiliary,
}
KINDS = POLYHEDRA | {
    "2-ball": _ball(2),
    "3-ball": _ball(3),
    "sum of squares": _sum_of_squares,
    "quadratic form": _quadratic_form,
    "exponential": _exponential,
    "log-sum-exp": _log_sum_exp,
}
