"""Run sheets in regions and whole plots, against pyoptex's coordinate exchange where that is installed."""

import contextlib
import importlib
import io
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import combinations

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cvxstat as cs
from benchmarks.measure import Settings

PEER_STARTS = (10, 100)  # its default, and a thorough search
SLOW = 1.0  # seconds, beyond which the peer is not given more starts


@dataclass(frozen=True)
class Experiment:
    """A full quadratic in ranges from -1 to 1, or main effects at those two levels. The first factors are hard."""

    n_factors: int
    n_runs: int
    is_quadratic: bool = True
    criterion: str = "D"
    n_plots: int = 0
    n_hard: int = 0

    @property
    def names(self) -> list[str]:
        return [f"x{j}" for j in range(self.n_factors)]

    def __str__(self) -> str:
        plots = f" in {self.n_plots} plots" if self.n_plots else ""
        kind = "surface" if self.is_quadratic else "screening"
        return f"{self.criterion}, {kind}, {self.n_factors} factors, {self.n_runs} runs{plots}"

    def ours(self, seed: int) -> pd.DataFrame:
        """The whole call, with its bound."""
        formula = " + ".join(self.names)
        if self.is_quadratic:
            formula = f"({formula})**2 + " + " + ".join(f"I({name}**2)" for name in self.names)
        region = cs.region(dict.fromkeys(self.names, (-1, 1) if self.is_quadratic else [-1, 1]))
        plots = {"whole_plots": self.n_plots, "hard": self.names[: self.n_hard]} if self.n_plots else {}
        return (
            cs.optimal_design("~ " + formula, region, criterion=self.criterion)
            .exact(self.n_runs, rng=seed, **plots)
            .runs
        )

    def theirs(self, starts: int) -> pd.DataFrame:
        """With its update formulas, on its usual three levels of a range."""
        package = "pyoptex.doe.fixed_structure"
        fixed, split, metrics, models, seeds = map(
            importlib.import_module,
            (
                package,
                f"{package}.splitk_plot",
                f"{package}.splitk_plot.metric",
                "pyoptex.utils.model",
                "pyoptex._seed",
            ),
        )
        seeds.set_seed(0)
        easy, hard = split.Plot(0, self.n_runs // (self.n_plots or 1)), split.Plot(1, self.n_plots or 1)
        levels = np.linspace(-1, 1, 3 if self.is_quadratic else 2)
        factors = [
            fixed.Factor(name, hard if j < self.n_hard else easy, levels=levels) for j, name in enumerate(self.names)
        ]
        model = models.partial_rsm_names(dict.fromkeys(self.names, "quad" if self.is_quadratic else "lin"))
        metric = getattr(metrics, f"{self.criterion}opt")()
        parameters = split.create_parameters(
            factors, split.default_fn(factors, metric, models.model2Y2X(model, factors))
        )
        with contextlib.redirect_stderr(io.StringIO()):
            return split.create_splitk_plot_design(parameters, n_tries=starts)[0]

    def information(self, sheet: pd.DataFrame) -> float:
        """The criterion as a measure of information, by NumPy, so that a ratio of two is an efficiency."""
        x, n = sheet[self.names].to_numpy(float), self.n_factors
        powers = [np.zeros(n), *np.eye(n)]
        if self.is_quadratic:
            powers += [*2 * np.eye(n), *map(sum, combinations(np.eye(n), 2))]
        X = np.prod(x[:, None] ** np.array(powers), axis=2)
        plots = np.arange(self.n_runs) * self.n_plots // self.n_runs
        covariance = np.eye(self.n_runs) + bool(self.n_plots) * np.equal.outer(plots, plots)
        M = X.T @ np.linalg.solve(covariance, X)
        if self.criterion == "D":
            return float(np.exp(np.linalg.slogdet(M)[1] / len(M)))
        joint = np.array(powers)[:, None] + powers
        weights = np.prod((1 - joint % 2) / (joint + 1), axis=2) if self.criterion == "I" else np.eye(len(M))
        return float(1 / np.trace(np.linalg.solve(M, weights)))


EXPERIMENTS = [
    Experiment(3, 14),
    Experiment(4, 24),
    Experiment(4, 24, criterion="I"),
    Experiment(6, 36),
    Experiment(7, 48, criterion="A"),
    Experiment(10, 80),
    Experiment(3, 20, n_plots=5, n_hard=1),
    Experiment(5, 42, criterion="I", n_plots=7, n_hard=2),
    Experiment(7, 60, n_plots=10, n_hard=2),
    Experiment(10, 96, n_plots=16, n_hard=3),
    Experiment(13, 18, is_quadratic=False),
    Experiment(23, 24, is_quadratic=False),
    Experiment(30, 38, is_quadratic=False),
    Experiment(50, 61, is_quadratic=False),
]


def against_pyoptex(experiment: Experiment, n_seeds: int) -> dict:
    """Our mean time, and the efficiency of our worst seed relative to the peer's best start."""
    start = time.process_time()
    sheets = [experiment.ours(seed) for seed in range(n_seeds)]
    seconds = (time.process_time() - start) / n_seeds
    worst = min(map(experiment.information, sheets))
    row = {"experiment": str(experiment), "s": seconds}
    for starts in PEER_STARTS if find_spec("pyoptex") else ():
        start = time.process_time()
        sheet = experiment.theirs(starts)
        peer_seconds = time.process_time() - start
        row[f"time, {starts} starts"] = seconds / peer_seconds
        row[f"efficiency, {starts} starts"] = f"{worst / experiment.information(sheet):.4f}"
        if peer_seconds > SLOW:
            break
    return row


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The table."""
    experiments, n_seeds = (EXPERIMENTS[:1], 1) if settings.quick else (EXPERIMENTS, 3)
    with threadpool_limits(1):
        against_pyoptex(EXPERIMENTS[0], 1)  # imports and compilation are not timed
        rows = [against_pyoptex(experiment, n_seeds) for experiment in experiments]
    yield "Run sheets, relative to pyoptex", pd.DataFrame(rows)
