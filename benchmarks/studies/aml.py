"""Approximate maximum likelihood: time and memory against least squares."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import cvxstat as cs
from benchmarks.measure import Settings, compare, peak_bytes

FLAT = "uniform cells"
TARGETS = {(FLAT, 110): 12.0, (FLAT, 2_000): 100.0, (FLAT, 100_000): 12.0, ("Rounded", 100_000): 15.0}
EDGES = [-0.5, 1.5, 2.5, 4.5, 7.5, 10.5]  # between the rounded values, each of which then names its band
MODELS: dict[str, Callable[[np.random.Generator, tuple[int, int]], Any]] = {
    FLAT: lambda rng, shape: cs.Uniform(half_width=0.5),
    "Rounded": lambda rng, shape: cs.Rounded(step=1),
    "a width for each entry": lambda rng, shape: cs.Uniform(half_width=rng.uniform(0.5, 0.6, shape)),
    "Banded, one column": lambda rng, shape: {0: cs.Banded(EDGES)},
    "Banded, every column": lambda rng, shape: cs.Banded(EDGES),
}


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Whole calls on G uniform on [0, 10] and rounded to ones, with standard Cauchy x and σ = 1."""
    # Rows, columns, the data sets that are timed together, and the repeats.
    sizes = [(110, 100, 3, 2), (10_000, 20, 1, 1)]
    if not settings.quick:
        sizes = [(110, 100, 20, 5), (2_000, 20, 3, 3), (100_000, 20, 1, 3), (1_000_000, 20, 1, 1)]
    rows = [_measure(model, *size) for size in sizes for model in MODELS]
    yield "AML against least squares", pd.DataFrame(rows)
    yield "Uniform cells at 2,000 x 20, draw by draw", pd.DataFrame([_draws(3 if settings.quick else 100)])


def _draws(count: int) -> dict[str, float]:
    """The ratio varies with x: where one or two coefficients dwarf the rest, the density has sharp edges."""
    rng = np.random.default_rng(1)
    operator = MODELS[FLAT](rng, (2_000, 20))
    sets = (_data(rng, 2_000, 20) for _ in range(count))
    rows = (
        compare(FLAT, partial(_fit, operator, *data), "lstsq", partial(np.linalg.lstsq, *data), repeats=2)
        for data in sets
    )
    ratios = np.array([row["ratio"] for row in rows])
    missed = np.mean(ratios > TARGETS[FLAT, 2_000])
    return {"median": np.median(ratios), "mean": ratios.mean(), "worst": ratios.max(), "share above the target": missed}


def _fit(operator: Any, H: np.ndarray, y: np.ndarray) -> cs.Fit:
    return cs.aml(H, y, operator=operator, noise=cs.Gaussian(scale=1), intercept=False).solve()


def _measure(model: str, m: int, n: int, n_sets: int, repeats: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    sets = [_data(rng, m, n) for _ in range(n_sets)]
    fit = partial(_fit, MODELS[model](rng, (m, n)))
    row = compare(
        f"{m:,} x {n}, {model}",
        lambda: max((fit(*data) for data in sets), key=lambda result: result.stationarity),
        "lstsq",
        lambda: [np.linalg.lstsq(*data) for data in sets],
        TARGETS.get((model, m)),
        repeats,
    )
    memory = peak_bytes(lambda: fit(*sets[0])) / sets[0][0].nbytes
    return row | {"s": row["s"] / n_sets, "peer s": row["peer s"] / n_sets, "memory / H": memory}


def _data(rng: np.random.Generator, m: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    G = rng.uniform(0, 10, (m, n))
    return G.round(), G @ rng.standard_cauchy(n) + rng.normal(size=m)
