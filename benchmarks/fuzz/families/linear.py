"""Planted optima for regression under each kind of noise, on columns of any condition number, tall or wide.

A case draws the point and each row's slope there. A change of rank one to the columns then makes the KKT conditions
hold, and the response is whatever gives the rows those slopes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse, special

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import condition_number, conditioned, log_uniform, units

ROUNDING = 2e-15  # of the terms of the gradient: how nearly the conditions can be made to hold
COLLINEAR = 1e11  # from this condition number on, the documented threshold may refuse a fit
GROUP = 2  # columns


@dataclass(frozen=True)
class Noise:
    """Each row's `slopes` in η; the `response` that gives them at η; and the `loss` of a response at any η."""

    name: str
    slopes: Floats
    response: Callable[[Floats], Floats]
    loss: Callable[[Floats, Floats], float]
    factory: Callable[..., cs.Problem]
    unit: float = 1.0  # of η
    is_curved: bool = True
    takes_prior: bool = True


def _additive(rng: np.random.Generator, m: int, n: int) -> Noise:
    unit = float(log_uniform(rng, 1e-6, 1e6))
    sigma = unit * float(log_uniform(rng, 1e-3, 1))
    z = rng.normal(size=m)
    is_fitted = np.arange(m) < min(rng.integers(n + 2), m - 1)  # rows that lie on a kink
    name = str(rng.choice(["Gaussian", "Gaussian", "Gaussian", "Huber", "Laplace", "quantile", "minimax", "Penalty"]))
    law: Any = cs.Gaussian(scale=sigma)
    slopes, phi = z, lambda z: z @ z / 2
    if name == "Huber":
        law = cs.Huber(k=1, scale=sigma)
        slopes, phi = np.clip(z, -1, 1), lambda z: special.huber(1, z).sum()
    elif name == "Penalty":
        law = cs.Penalty(lambda r: cp.sum(cp.power(cp.abs(r / sigma), 3)) / 3)
        slopes, phi = z * np.abs(z), lambda z: np.sum(np.abs(z) ** 3) / 3
    elif name in ("Laplace", "quantile"):
        law, (down, up) = (cs.Laplace(scale=sigma), (-1, 1))
        if name == "quantile":
            law, (down, up) = cs.Quantile(tau=0.8, scale=sigma), (-0.2, 0.8)
        z = np.where(is_fitted, 0, z)
        slopes = np.where(is_fitted, rng.uniform(down, up, m), np.where(z > 0, up, down))
        phi = lambda z: np.maximum(down * z, up * z).sum()  # noqa: E731
    elif name == "minimax":
        law = cs.Uniform()
        is_extreme = is_fitted | (np.arange(m) < 2)
        z = np.where(is_extreme, np.sign(z), np.tanh(z))
        shares = is_extreme * rng.uniform(0.1, 1, m)
        slopes, phi = sigma * z * shares / shares.sum(), lambda z: sigma * np.abs(z).max()
    return Noise(
        name,
        -slopes / sigma,
        lambda eta: eta + sigma * z,
        lambda y, eta: float(phi((y - eta) / sigma)),
        partial(cs.regression, noise=law),
        unit,
        is_curved=name == "Gaussian",
        takes_prior=name != "minimax",
    )


def _generalised(rng: np.random.Generator, m: int, n: int) -> Noise:
    slopes = rng.uniform(-0.02, 0.02, m)
    if rng.random() < 0.5:
        loss = lambda y, eta: float(np.sum(np.exp(eta) - y * eta))  # noqa: E731
        return Noise("Poisson", slopes, lambda eta: np.exp(eta) - slopes, loss, cs.poisson)
    loss = lambda y, eta: float(np.sum(np.logaddexp(0, eta) - y * eta))  # noqa: E731
    return Noise("logistic", slopes, lambda eta: special.expit(eta) - slopes, loss, cs.logistic)


def _prior(
    rng: np.random.Generator, kind: str, x: Floats, rates: Floats, force: float
) -> tuple[Any, Callable[[Floats], float], Floats]:
    """The prior, its penalty, and one of its subgradients at x."""
    inside = rng.uniform(-0.7, 0.7, len(x))
    kinked = rates * np.where(x == 0, inside, np.sign(x))
    if kind == "Gaussian":
        spread = np.sqrt(force) / rates
        return cs.Gaussian(scale=spread), lambda b: np.sum((b / spread) ** 2) / 2, x / spread**2
    if kind == "Laplace":
        return cs.Laplace(scale=1 / rates), lambda b: rates @ np.abs(b), kinked
    if kind == "Penalty":
        return cs.Penalty(lambda b: rates @ cp.abs(b)), lambda b: rates @ np.abs(b), kinked
    if kind == "groups":
        groups = np.arange(len(x)) // GROUP

        def lengths(b: Floats) -> Floats:
            return np.sqrt(np.bincount(groups, b**2))

        rate = rates.min()
        slopes = rate * np.where(lengths(x)[groups] > 0, x / np.maximum(lengths(x), 1e-300)[groups], inside)
        return cs.GroupLaplace(scale=1 / rate, groups=groups), lambda b: rate * lengths(b).sum(), slopes
    return None, lambda b: 0.0, np.zeros(len(x))


def _draw(rng: np.random.Generator) -> Case | None:
    n = int(rng.integers(1, 13))
    is_wide = n > 5 and rng.random() < 0.15
    m = int(rng.integers(4, n) if is_wide else rng.integers(2 * n + 3, 80))
    noise = (_additive if rng.random() < 0.75 else _generalised)(rng, m, n)
    condition = condition_number(rng)
    column_units = units(rng, n)
    X = np.sqrt(m) * conditioned(rng, m, n, condition) * column_units
    scale = noise.unit / column_units
    kind = str(rng.choice(["no", "Gaussian", "Laplace", "groups", "Penalty"], p=[0.6, 0.1, 0.1, 0.1, 0.1]))
    kind = kind if noise.takes_prior else "no"
    x = scale * rng.normal(size=n) * (rng.random(n) < 0.75)
    force = np.linalg.norm(noise.slopes) * noise.unit * float(log_uniform(rng, 1e-3, 1))
    # In an inverse problem, only the signs make the answer unique.
    is_unmixing = kind == "no" and noise.is_curved and rng.random() < 0.4
    if is_unmixing:
        x = np.abs(x) * (rng.permutation(n) < 2)
        normal = -rng.uniform(0.1, 1, n) * (x == 0) / scale
        signs = planting.Planted(lambda b: b >= 0, lambda b: max(-np.min(b / scale), 0.0), normal)
        constraints = planting.PlantedSet({"signs": signs}, normal, lambda b: b)
    else:
        constraints = planting.plant(rng, x, scale, count=0 if rng.random() < 0.1 else None)
    prior, penalty, prior_slopes = _prior(rng, kind, x, force / scale, force)
    gradient = -force * constraints.normal - prior_slopes
    X += np.outer(noise.slopes, gradient - noise.slopes @ X) / (noise.slopes @ noise.slopes)
    y = noise.response(X @ x)
    if not np.isfinite(y).all() or (noise.name in ("logistic", "Poisson") and not 0 < y.min() <= y.max() < 1e3):
        return None
    if noise.name == "logistic" and y.max() >= 1:
        return None
    stored = sparse.csr_array(X) if rng.random() < 0.1 else X

    def problem(functions: dict[str, Any]) -> cs.Problem:
        return noise.factory(stored, y, prior=prior, intercept=False).subject_to(functions)

    description = f"{noise.name}, {m} × {n}, condition {condition:.0e}, {kind} prior"
    if rng.random() < 0.08:
        clash = planting.contradiction(rng, scale)
        return Case(f"{description}, {list(clash)}", partial(problem, clash), cs.InfeasibleError)

    # The rounding error in the conditions moves the optimum along the weakest direction that nothing else holds.
    held = X[:, x != 0] if is_unmixing else X
    values = np.linalg.svd(held / np.linalg.norm(held, axis=0), compute_uv=False) if held.size else np.ones(1)
    weakness = 1 / max(values[-1], 1e-300) if held.shape[1] <= m else np.inf
    is_confined = kind in ("Gaussian", "Laplace", "groups")
    value = noise.loss(y, X @ x) + penalty(x)
    size = abs(value) if noise.name not in ("logistic", "Poisson") else max(abs(value), m)
    drift = 0.0 if is_confined else min(ROUNDING * weakness, 1.0)
    rounding = size * drift ** (2 if noise.is_curved else 1)
    rounding += ROUNDING * np.abs(noise.slopes) @ np.abs(X) @ np.abs(x)
    optimum = Optimum(
        value,
        size,
        lambda fit: noise.loss(y, X @ fit.coef) + penalty(fit.coef),
        lambda fit: constraints.violation(fit.coef),
        rounding,
    )
    allowed = (cs.NoEstimateError,) if weakness > COLLINEAR and kind == "no" else ()
    return Case(f"{description}, {constraints}", partial(problem, constraints.functions), optimum, allowed)


def make(rng: np.random.Generator) -> Case:
    """A case. One whose response the family cannot give is drawn again."""
    with np.errstate(over="ignore"):
        while (case := _draw(rng)) is None:
            pass
    return case
