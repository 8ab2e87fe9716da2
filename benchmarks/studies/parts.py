"""What follows a fit, and the other families, with many columns, clusters, levels, outcomes or hypotheses."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import sparse

import cvxstat as cs
from benchmarks.measure import Settings
from benchmarks.studies.survey import Job

RAKED = 1e-12  # the relative miss of a total at which the peer stops
MIXED = 1e-6  # the gap for each row at which EM stops


def _reports(size: int, rng: np.random.Generator) -> Iterator[Job]:
    X = rng.normal(size=(200 * size, 10 * size))
    events = 1.0 * (X[:, 0] + rng.logistic(size=len(X)) > 0)
    yield Job(
        f"margins of a logistic fit on {X.shape[1]} columns",
        lambda: cs.logistic(X, events).solve().margins(),
        "statsmodels",
        lambda: sm.Logit(events, sm.add_constant(X)).fit(disp=False).get_margeff().summary_frame(),
    )
    tall = rng.normal(size=(5000 * size, 10))
    y, clusters = rng.normal(size=len(tall)), rng.integers(250 * size, size=len(tall))
    model = sm.OLS(y, sm.add_constant(tall))
    yield Job(
        f"prediction at {len(tall):,} rows in {250 * size:,} clusters",
        lambda: cs.regression(tall, y, cluster=clusters).solve().prediction(tall),
        "statsmodels",
        lambda: model.fit(cov_type="cluster", cov_kwds={"groups": clusters}).get_prediction().summary_frame(),
    )


def _raking(size: int, rng: np.random.Generator) -> Job:
    codes = rng.integers(200 * size, size=(2, 20_000 * size))
    weights = rng.gamma(9, size=codes.shape[1])
    sample = pd.DataFrame({"a": codes[0], "b": codes[1]}).astype("category")
    counts = [np.bincount(levels, weights) for levels in codes]
    totals = {name: pd.Series(count) for name, count in zip(sample, counts, strict=True)}

    def proportional_fitting() -> None:
        raked, miss = np.ones(len(sample)), np.inf
        while miss > RAKED:
            for levels, count in zip(codes, counts, strict=True):
                ratios = count / np.bincount(levels, raked)
                raked *= ratios[levels]
                miss = np.abs(ratios - 1).max()

    name = f"raking {len(sample):,} rows to {400 * size:,} totals"
    return Job(name, lambda: cs.calibrate(sample, totals).solve(), "a NumPy loop", proportional_fitting)


def _mixture(size: int, rng: np.random.Generator) -> Job:
    L = sparse.random_array((2000 * size, 200 * size), density=0.05 / size, rng=rng, format="csr")
    L = L[L.count_nonzero(axis=1) > 0]

    def expectation_maximisation() -> None:
        weights, growth = np.full(L.shape[1], 1 / L.shape[1]), np.full(1, np.inf)
        while growth.max() > 1 + MIXED:
            growth = L.T @ (1 / (L @ weights)) / L.shape[0]
            weights *= growth

    name = f"a sparse mixture of {L.shape[1]:,} components"
    return Job(name, lambda: cs.mixture(L).solve(), "EM in NumPy", expectation_maximisation)


def _programs(size: int, rng: np.random.Generator) -> Iterator[Job]:
    P = rng.dirichlet(np.full(200 * size, 2), 5 * size).T
    x = np.linspace(0, 1, 1000 * size)
    falling = {"shape": lambda p: cp.diff(p) <= 0, "mean": lambda p: x @ p == 0.3}
    for name, stated in [
        (f"minimax among {P.shape[1]} hypotheses", lambda: cs.minimax_detector(P)),
        (f"a bound on {len(x):,} falling probabilities", lambda: cs.expectation_bound(x > 0.7).subject_to(falling)),
    ]:
        yield Job(
            name,
            lambda stated=stated: stated().solve(),
            "plain cvxpy",
            lambda stated=stated: stated().to_cvxpy().solve(solver="CLARABEL"),
        )


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """One table, on simulated data."""
    size = 1 if settings.quick else 10
    rng = np.random.default_rng(0)
    jobs = [*_reports(size, rng), _raking(size, rng), _mixture(size, rng), *_programs(size, rng)]
    yield "Many parts", pd.DataFrame(job.timed() for job in jobs)
