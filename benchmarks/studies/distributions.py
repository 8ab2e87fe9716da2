"""Distributions: speed against R's mixsqp and survey and against plain cvxpy, and growth up to a million masses."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import stats

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.measure import Settings, best_seconds, compare, peak_bytes, r_seconds

LEVELS = {"sex": 2, "age": 8, "region": 20, "school": 6, "work": 12}  # with one number, 49 totals
RATIO_BOUNDS = (0.5, 2.0)
# Each reads the files in `folder`, and times one call.
MIXSQP = """L <- matrix(readBin(file.path(folder, "L"), "double", {rows} * 100), ncol = 100, byrow = TRUE)
cat(system.time(mixsqp::mixsqp(L, control = list(verbose = FALSE)))[1:2] |> sum())"""
SURVEY = """d <- read.csv(file.path(folder, "sample")); d[1:5] <- lapply(d[1:5], factor)
design <- survey::svydesign(~1, weights = ~w, data = d); totals <- scan(file.path(folder, "totals"), quiet = TRUE)
cat(system.time(survey::calibrate(design, ~ sex + age + region + school + work + income, totals, calfun = "raking",
  bounds = {bounds}))[1:2] |> sum())"""


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the study's tables."""
    scale, repeats = (100, 1) if settings.quick else (1, 3)
    yield "Distributions, against their peers", against_peers(scale, repeats, with_r=not settings.quick)
    yield "Distributions: growth from a tenth of the size", growth(1_000_000 // scale // (10 if settings.quick else 1))


def likelihoods(rows: int, components: int = 100) -> Floats:
    """Normal means, a fifth of which are 3 and the rest 0, on an even grid."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=rows) + 3 * (rng.random(rows) < 0.2)
    return stats.norm.pdf(z[:, None] - np.linspace(z.min(), z.max(), components))


def survey(rows: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A sample, and totals under weights that differ from its own by a random factor for each level."""
    rng = np.random.default_rng(0)
    sample = pd.DataFrame({name: rng.integers(count, size=rows) for name, count in LEVELS.items()})
    sample = sample.assign(income=rng.lognormal(size=rows), w=rng.uniform(50, 150, rows))
    tilt = sum(rng.normal(0, 0.15, count)[sample[name]] for name, count in LEVELS.items())
    true = sample["w"] * np.exp(tilt).clip(0.55, 1.9)
    return sample, {name: true.groupby(sample[name]).sum() for name in LEVELS} | {"income": true @ sample["income"]}


def moments(outcomes: int) -> tuple[Floats, Floats]:
    """The first ten powers of a grid on [-1, 1], and their means under a law with two humps."""
    x = np.linspace(-1, 1, outcomes)
    powers = x ** np.arange(1, 11)[:, None]
    density = stats.norm.pdf(x, -0.4, 0.2) + stats.norm.pdf(x, 0.5, 0.3)
    return powers, powers @ density / density.sum()


def _mixture(L: Floats) -> cs.Solution:
    return cs.mixture(L).solve(progress=False)


def _calibration(sample: pd.DataFrame, totals: dict[str, Any], bounds: Any = None) -> cs.Solution:
    return cs.calibrate(sample, totals, weights="w", bounds=bounds).solve(progress=False)


def _entropy(powers: Floats, means: Floats) -> cs.Solution:
    return cs.max_entropy(powers.shape[1]).subject_to(moments=lambda p: powers @ p == means).solve(progress=False)


def _tail_bound(powers: Floats, means: Floats) -> cs.Solution:
    problem = cs.expectation_bound(powers[0] > 0.8)
    return problem.subject_to(moments=lambda p: powers[:4] @ p == means[:4]).solve(progress=False)


def _against_clarabel(name: str, features: Floats, means: Floats, repeats: int) -> dict[str, Any]:
    """Where Clarabel gives up, its time is how long that took."""
    statuses = []

    def plain() -> None:
        p = cp.Variable(features.shape[1])
        problem = cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), [cp.sum(p) == 1, features @ p == means])
        with suppress(cp.SolverError):
            problem.solve(solver="CLARABEL")
        statuses.append(problem.status or "failed")

    row = compare(name, partial(_entropy, features, means), "Clarabel", plain, 0.1, repeats)
    return row | {"peer": f"Clarabel ({statuses[-1]})"}


def against_peers(scale: int, repeats: int, *, with_r: bool) -> pd.DataFrame:
    """Whole calls. A row has no peer's time where `Rscript` or its package is not installed."""
    L, (sample, totals), known = likelihoods(100_000 // scale), survey(500_000 // scale), moments(10_000 // scale)
    features = np.random.default_rng(0).normal(size=known[0].shape)
    rows = [
        compare("mixture", partial(_mixture, L), "L.T @ L", lambda: L.T @ L, 25, repeats),
        _against_clarabel("entropy, powers", *known, repeats),
        _against_clarabel("entropy, random features", features, np.full(len(features), 0.1), repeats),
    ]
    with tempfile.TemporaryDirectory() as folder:
        L.tofile(Path(folder, "L"))
        sample.to_csv(Path(folder, "sample"), index=False)
        contrasts = [totals["sex"].sum(), *(one for name in LEVELS for one in totals[name][1:]), totals["income"]]
        np.savetxt(Path(folder, "totals"), contrasts)
        cases = [
            ("mixture", partial(_mixture, L), "mixsqp", MIXSQP.format(rows=len(L)), 0.15),
            ("raking", partial(_calibration, sample, totals), "survey", SURVEY.format(bounds="c(-Inf, Inf)"), 0.1),
            (
                "raking within bounds",
                partial(_calibration, sample, totals, RATIO_BOUNDS),
                "survey",
                SURVEY.format(bounds=f"c{RATIO_BOUNDS}"),
                0.1,
            ),
        ]
        for name, ours, peer, script, target in cases:
            if (status := ours().status) != "optimal":
                raise RuntimeError(f"{name} ended {status}, so its time means nothing.")
            (seconds,) = best_seconds(ours, repeats=repeats)
            theirs = r_seconds(script, folder) if with_r else np.nan
            times = {"s": seconds, "peer": peer, "peer s": theirs, "ratio": seconds / theirs}
            rows.append({"problem": name, **times, "target": target})
    return pd.DataFrame(rows)


def growth(size: int) -> pd.DataFrame:
    """Time and memory at `size` rows or outcomes, and as multiples of those at a tenth of it."""
    builders: dict[str, Callable[[int], Callable[[], cs.Solution]]] = {
        "entropy, 10 moments": lambda n: partial(_entropy, *moments(n)),
        "bound, 4 moments": lambda n: partial(_tail_bound, *moments(n)),
        "mixture, 50 components": lambda n: partial(_mixture, likelihoods(n, 50)),
        "raking, 49 totals": lambda n: partial(_calibration, *survey(n)),
    }
    rows = []
    for name, build in builders.items():
        calls = build(size // 10), build(size)
        statuses = {call().status for call in calls}
        small, large = best_seconds(*calls, repeats=1)
        least, most = map(peak_bytes, calls)
        measured = {"s": large, "time ratio": large / small, "MB": most / 1e6, "memory ratio": most / least}
        rows.append({"problem": name, "size": size, "status": " and ".join(statuses)} | measured)
    return pd.DataFrame(rows)
