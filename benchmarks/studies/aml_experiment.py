"""The rounding experiment of Clancy and Becker (arXiv 2104.03307), and the density of one row."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

import cvxstat as cs
from benchmarks.measure import Settings
from cvxstat.core.parallel import seeded_map

ROWS, COLUMNS, HALF_WIDTH, SIGMA = 110, 100, 0.5, 1.0
METHODS = ["AML", "OLS", "TLS"]
KERNEL_DRAWS = 10_000
SIZE, DPI = (9, 3.4), 80


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """G is uniform on [0, 10] and rounded to ones, and x is standard Cauchy. It saves two pictures."""
    n, start = 40 if settings.quick else 10_000, time.perf_counter()
    outcomes = seeded_map(_simulate, n, rng=0, n_jobs=settings.n_jobs, label="simulations")
    seconds, table = time.perf_counter() - start, pd.DataFrame(outcomes)
    ratios = pd.DataFrame({other: table["AML"] / table[other] for other in METHODS[1:]})
    _draw_errors(table[METHODS], ratios, settings.output / "aml-experiment.png")
    summary = {
        "method": METHODS,
        "median relative error": table[METHODS].median().to_numpy(),
        "median of AML's over it": [1.0, *ratios.median()],
        "share where AML wins": [np.nan, *(ratios < 1).mean()],
    }
    yield f"{n:,} simulations in {seconds:.0f} s, {table['stationary'].sum():,} stationary", pd.DataFrame(summary)
    densities = _densities(np.random.default_rng(0).standard_cauchy(COLUMNS))
    _draw_densities(densities, settings.output / "aml-density.png")
    nearest = densities.index.get_indexer(np.arange(5.0), method="nearest")
    shares = densities.div(densities.pop("exact"), axis=0).iloc[nearest]
    yield "Each density of one row over the exact one", shares.rename(index=round).reset_index()


def _simulate(rng: np.random.Generator) -> dict[str, float]:
    G, x = rng.uniform(0, 10, (ROWS, COLUMNS)), rng.standard_cauchy(COLUMNS)
    H, y = G.round(), G @ x + SIGMA * rng.normal(size=ROWS)
    fit = cs.aml(
        H, y, operator=cs.Uniform(half_width=HALF_WIDTH), noise=cs.Gaussian(scale=SIGMA), intercept=False
    ).solve()
    total = cs.total_least_squares(H, y, variance_ratio=1, intercept=False).solve()
    errors = np.linalg.norm(np.array([fit.coef, np.linalg.lstsq(H, y)[0], total.coef]) - x, axis=1) / np.linalg.norm(x)
    return dict(zip(METHODS, errors, strict=True)) | {"stationary": fit.status == "stationary"}


def _densities(x: np.ndarray) -> pd.DataFrame:
    """The density of a row's y, standardised, by five methods."""
    deviation = np.sqrt(SIGMA**2 + np.sum((HALF_WIDTH * x) ** 2) / 3)
    widths, sigma = HALF_WIDTH * np.abs(x) / deviation, SIGMA / deviation
    y, spacing = np.linspace(-6, 6, 12_001, retstep=True)
    exact = stats.norm.pdf(y, scale=sigma)
    for width in widths / spacing:  # direct convolution adds only positive numbers, so the tails keep their digits
        box = np.clip(width + 0.5 - np.abs(np.arange(-np.ceil(width), np.ceil(width) + 1)), 0, 1)
        exact = np.convolve(exact, box / box.sum(), "same")
    y, exact = y[1000:-1000:20], exact[1000:-1000:20]
    terms = [cs.Gaussian(scale=sigma), *(cs.Uniform(half_width=width) for width in widths)]
    rng = np.random.default_rng(1)
    draws = sum(term.sample(KERNEL_DRAWS, rng) for term in terms)
    kurtosis = -2 / 15 * np.sum(widths**4)
    table = {
        "exact": exact,
        "saddle point": np.exp(cs.saddlepoint_logpdf(y, terms)),
        "Edgeworth": stats.norm.pdf(y) * (1 + kurtosis / 24 * special.eval_hermitenorm(4, y)),
        "kernel estimate": stats.gaussian_kde(draws)(y),
        "Gaussian": stats.norm.pdf(y),
    }
    return pd.DataFrame(table, index=pd.Index(y, name="deviations from the mean"))


def _draw_errors(errors: pd.DataFrame, ratios: pd.DataFrame, path: Path) -> None:
    figure = Figure(SIZE, DPI, layout="constrained")
    left, right = figure.subplots(1, 2)
    left.boxplot(errors, tick_labels=errors.columns, flierprops={"marker": ".", "markersize": 2})
    left.set(yscale="log", ylabel="relative error of x")
    for other, ratio in ratios.items():
        right.hist(ratio, np.linspace(0, 2, 61), alpha=0.6, label=f"{other}: median {ratio.median():.2f}")
    right.axvline(1, color="black", linewidth=0.8)
    right.set(xlabel="AML's error over the other's", ylabel="simulations")
    right.legend()
    figure.savefig(path)


def _draw_densities(densities: pd.DataFrame, path: Path) -> None:
    figure = Figure(SIZE, DPI, layout="constrained")
    left, right = figure.subplots(1, 2)
    for ax in (left, right):
        ax.plot(densities["exact"], color="0.75", linewidth=5, label="exact")
        for name in densities.columns[1:]:
            ax.plot(densities[name], linewidth=1.2, label=name)
        ax.set(xlabel="y, in standard deviations from its mean")
    left.set(ylabel="density")
    right.set(yscale="log", ylim=(1e-12, 1))
    left.legend(loc="upper left", fontsize="small")
    figure.savefig(path)
