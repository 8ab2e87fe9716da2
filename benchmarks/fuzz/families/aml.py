"""Approximate maximum likelihood under constraints, on ill-conditioned columns.

With Gaussian errors the likelihood has a closed form. It is not convex, so the errors in H are kept small enough for it
to have one minimum, and the residuals are chosen to give it the gradient that the planted constraints cancel.
"""

from functools import partial

import numpy as np

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import matrices, planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import log_uniform

LARGEST_CONDITION = 1e8
FURTHEST_UNIT = 1e6
CORRECTIONS = 30  # of the residuals, each of which gains a digit or more


def make(rng: np.random.Generator) -> Case:
    """A case with 2 to 6 columns."""
    n = int(rng.integers(2, 7))
    m = int(rng.integers(3 * n + 5, 80))
    condition = matrices.condition_number(rng, LARGEST_CONDITION)
    units = matrices.units(rng, n, FURTHEST_UNIT)
    H = np.sqrt(m) * matrices.conditioned(rng, m, n, condition) * units
    sigma = float(log_uniform(rng, 1e-3, 1))
    scale = np.sqrt(m) / np.linalg.norm(H, axis=0)
    # Errors as large as the columns' weakest direction, or as the noise, would make other minima.
    errors = 0.05 * min(1 / condition, sigma) * units * rng.random(n)
    state = partial(cs.aml, operator=cs.Gaussian(scale=errors), noise=cs.Gaussian(scale=sigma), intercept=False)
    description = f"{m} x {n}, condition {condition:.1e}, units {units.min():.1e} to {units.max():.1e}"
    x = scale * rng.normal(size=n) * (rng.random(n) < 0.8)
    if rng.random() < 0.1:
        constraints = planting.contradiction(rng, scale)
        y = H @ x + sigma * rng.normal(size=m)
        return Case(f"{description}, infeasible", lambda: state(H, y).subject_to(constraints), cs.InfeasibleError)

    planted = planting.plant(rng, x, scale)
    y = H @ x + _residuals(rng, H, x, errors, sigma, planted.normal)

    def objective(coef: Floats) -> float:
        variance = sigma**2 + np.sum((errors * coef) ** 2)
        return float(np.sum((y - H @ coef) ** 2) / variance + m * np.log(2 * np.pi * variance)) / 2

    optimum = Optimum(
        value=objective(x),
        unit=m,
        objective=lambda fit: objective(fit.coef),
        violation=lambda fit: planted.violation(fit.coef),
    )
    return Case(f"{description}, {planted}", lambda: state(H, y).subject_to(planted.functions), optimum)


def _residuals(rng: np.random.Generator, H: Floats, x: Floats, errors: Floats, sigma: float, normal: Floats) -> Floats:
    """Residuals of about the noise's size, at which the gradient is minus a multiple of the `normal`."""
    m = len(H)
    Q, R = np.linalg.qr(H)
    variance = sigma**2 + np.sum((errors * x) ** 2)
    noise = sigma * rng.normal(size=m)
    noise -= Q @ (noise @ Q)
    push = np.linalg.solve(R.T, normal)
    push *= sigma * np.sqrt(m) * log_uniform(rng, 1e-2, 1) / (np.linalg.norm(push) or 1.0)
    residuals = noise
    for _ in range(CORRECTIONS):
        # The variance times the gradient is ``(m - ‖r‖² / variance) errors² x - Hᵀ r``.
        residuals = noise + Q @ (push + np.linalg.solve(R.T, (m - residuals @ residuals / variance) * errors**2 * x))
    return residuals
