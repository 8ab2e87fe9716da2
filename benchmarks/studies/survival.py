"""Cox and conditional logistic regression against R's survival and glmnet, and the coverage of their intervals."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, peak_bytes, r_seconds

TRUTH = 0.5  # the coefficient of x in the simulations
R_SCRIPT = """suppressMessages(library({package}))
d <- matrix(readBin(file.path(folder, "rows"), "double", {size}), ncol = {width}, byrow = TRUE)
time <- d[, 1]; event <- d[, 2]; entry <- d[, 3]; group <- d[, 4]; X <- d[, -(1:4)]
cat(system.time({call})[["user.self"]])"""


def cohort(n: int, p: int) -> pd.DataFrame:
    """Exponential times, of which 30% are censored, with an entry before each."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    time = rng.exponential(size=n) * np.exp(-X[:, :50] @ rng.normal(size=min(p, 50)) / np.sqrt(min(p, 50)))
    first = pd.DataFrame({"time": time, "event": rng.random(n) < 0.7, "entry": time * rng.random(n), "group": 0})
    return first.join(pd.DataFrame(X).add_prefix("x")).astype(float)


def against_r(name: str, ours: Callable, rows: pd.DataFrame, call: str, target: float | None = None) -> dict:
    """A row of the table. It has no peer's time where `Rscript` or its package is not installed."""
    (seconds,) = best_seconds(ours, repeats=1 if "glmnet" in call else 3)
    package = "glmnet" if "glmnet" in call else "survival"
    with tempfile.TemporaryDirectory() as folder:
        rows.to_numpy(float).tofile(Path(folder) / "rows")
        theirs = r_seconds(R_SCRIPT.format(package=package, size=rows.size, width=rows.shape[1], call=call), folder)
    peer = call.partition("(")[0]
    return {"problem": name, "s": seconds, "peer": peer, "peer s": theirs, "ratio": seconds / theirs, "target": target}


def certified(problem: cs.LinearProblem) -> None:
    """Solve it, and refuse to time an answer that is not certified."""
    if problem.solve().status != "optimal":
        raise RuntimeError(f"{problem!r} was not certified, so its time means nothing.")


def arrays(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """X, and the times with their events."""
    return np.ascontiguousarray(rows.iloc[:, 4:]), rows[["time", "event"]].to_numpy()


def cox(X: np.ndarray, y: np.ndarray, entry: pd.Series | None = None) -> None:
    """The whole call."""
    certified(cs.cox(X, y, entry=entry))


def speed(shrink: int) -> Iterator[dict]:
    """Whole calls, certificate included."""
    rows = cohort(100_000 // shrink, 50)
    name, plain = f"Cox, {len(rows):,} × 50", "coxph(Surv(time, event) ~ X)"
    yield against_r(name, partial(cox, *arrays(rows)), rows, plain, 0.2)
    days = rows.assign(time=np.ceil(300 * rows["time"]))
    yield against_r(f"{name}, whole days", partial(cox, *arrays(days)), days, plain, 0.2)
    late = "coxph(Surv(entry, time, event) ~ X, timefix = FALSE)"
    yield against_r(f"{name}, late entry", partial(cox, *arrays(rows), rows["entry"]), rows, late)
    wide = cohort(200, 2000 // shrink)
    lasso = cs.cox(*arrays(wide), prior=cs.Laplace(scale=1))
    call = 'cv.glmnet(X, cbind(time = time, status = event), family = "cox", nfolds = 5)'
    yield against_r(f"lasso path, 5 folds, 200 × {2000 // shrink:,}", lambda: lasso.path().best, wide, call)
    for size in (2, 10, 100):
        panel = cohort(100_000 // shrink, 5)
        panel = panel.assign(event=1.0 * (panel["time"] < 0.7), group=np.arange(len(panel)) // size)
        stated = partial(cs.logistic, "event ~ x0 + x1 + x2 + x3 + x4 | group", panel)
        name = f"conditional logistic, {len(panel):,} × 5, levels of {size}"
        yield against_r(name, lambda stated=stated: certified(stated()), panel, "clogit(event ~ X + strata(group))")


def growth(shrink: int) -> Iterator[dict]:
    """Time and memory at ten times the rows."""
    small, large = cohort(30_000 // shrink, 20), cohort(300_000 // shrink, 20)
    for name, entry in (("Cox", None), ("with late entry", "entry")):
        calls = [partial(cox, *arrays(rows), rows.get(entry)) for rows in (small, large)]
        seconds, peaks = best_seconds(*calls, repeats=2), [peak_bytes(call) for call in calls]
        ratios = {"time": seconds[1] / seconds[0], "memory": peaks[1] / peaks[0]}
        yield {"problem": name, **ratios, "memory / X": peaks[1] / arrays(large)[0].nbytes}


def trial(rng: np.random.Generator, x: np.ndarray, other: np.ndarray | float = 0.0) -> pd.DataFrame:
    """Unit exponential times at x = 0, censored at random."""
    time, end = rng.exponential(size=len(x)) * np.exp(-TRUTH * x - other), rng.exponential(3, len(x))
    return pd.DataFrame({"x": x, "time": np.minimum(time, end), "event": time <= end})


def _plain(rng: np.random.Generator) -> cs.LinearProblem:
    return cs.cox("time + event ~ x", trial(rng, rng.normal(size=100)))


def _weighted(rng: np.random.Generator) -> cs.LinearProblem:
    return cs.cox("time + event ~ x", trial(rng, rng.normal(size=200)), weights=100 * rng.lognormal(size=200))


def _clustered(count: int, treated: int, rng: np.random.Generator) -> cs.LinearProblem:
    """Each subject appears twice."""
    rows = trial(rng, 1.0 * (np.arange(10 * count) // 10 < treated)).assign(centre=lambda d: d.index // 10)
    return cs.cox("time + event ~ x", pd.concat([rows, rows]), cluster="centre")


def _matched(rng: np.random.Generator) -> cs.LinearProblem:
    pair = np.arange(300) // 2
    rows = trial(rng, rng.normal(size=300), rng.normal(size=150)[pair]).assign(pair=pair)
    return cs.cox("time + event ~ x | pair", rows, weights=rng.uniform(1, 3, 150)[pair])


def _panel(size: int, trials: int, rng: np.random.Generator) -> cs.LinearProblem:
    unit = np.arange(600) // size
    effect = rng.normal(size=600)[unit]
    x = rng.normal(size=600) + effect / 2
    y = rng.binomial(trials, cs.Binomial().mean(effect + TRUTH * x)) / trials
    return cs.logistic("y ~ x | unit", {"y": y, "x": x, "unit": unit}, weights=None if trials == 1 else trials)


CASES = {
    "Cox, 100 rows": _plain,
    "Cox, log-normal weights": _weighted,
    "Cox, 10 clusters, of which 5 are treated": partial(_clustered, 10, 5),
    "Cox, 20 clusters, of which 1 is treated": partial(_clustered, 20, 1),
    "Cox, weighted pairs as strata": _matched,
    "logistic, levels of 2": partial(_panel, 2, 1),
    "logistic, levels of 5": partial(_panel, 5, 1),
    "logistic, levels of 3 rows of 4 trials": partial(_panel, 3, 4),
}


def coverage(samples: int) -> Iterator[dict]:
    """How often default 95% intervals hold the truth, and how often proportional hazards are rejected at 5%."""
    for name, draw in CASES.items():
        rng = np.random.default_rng(0)
        fits = [draw(rng).solve() for _ in range(samples)]
        lines = pd.concat([fit.to_frame() for fit in fits])
        p_values = pd.Series([test.p_value for fit in fits for test in fit.assumptions.values()], dtype=float)
        covered = (lines["low"] <= TRUTH) & (lines["high"] >= TRUTH)
        yield {"case": name, "covered, %": 100 * covered.mean(), "rejected, %": 100 * (p_values < 0.05).mean()}
    rng = np.random.default_rng(0)
    fits = [cast(cs.CoxFit, _plain(rng).solve()) for _ in range(samples)]
    curves = pd.concat([fit.survival_intervals({"x": [1.0]}, 0.5) for fit in fits])
    truth = np.exp(-0.5 * np.exp(TRUTH))
    yield {
        "case": "survival, 100 rows",
        "covered, %": 100 * np.mean((curves["low"] <= truth) & (truth <= curves["high"])),
    }


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    shrink = 10 if settings.quick else 1
    yield "Against R", pd.DataFrame(speed(shrink))
    yield "At ten times the rows", pd.DataFrame(growth(shrink))
    with warnings.catch_warnings(
        action="ignore", category=cs.AccuracyWarning
    ):  # one test in a thousand fails by chance
        yield "Coverage", pd.DataFrame(coverage(400 // shrink))
