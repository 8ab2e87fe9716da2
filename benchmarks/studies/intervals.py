"""How often the linear models' 95% intervals cover the true coefficient."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import cvxstat as cs
from benchmarks.measure import Settings
from cvxstat.core.parallel import seeded_map

ROWS = 100
OTHERS = np.array([0.5, -0.5])  # the coefficients beside the one that is watched


@dataclass(frozen=True)
class Case:
    """A model, and a response drawn from the linear predictor and the watched column."""

    name: str
    problem: Callable[[np.ndarray, np.ndarray], cs.LinearProblem]
    draw: Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]
    truth: float = 0.5
    bootstrap: bool = True  # off where it would take long and add little


def normal(rng: np.random.Generator, eta: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Gaussian noise."""
    return eta + rng.normal(size=len(eta))


def heavy(rng: np.random.Generator, eta: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Student's t on 3 degrees of freedom."""
    return eta + rng.standard_t(3, len(eta))


def uneven(rng: np.random.Generator, eta: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Noise that grows with the watched column."""
    return eta + (0.2 + np.abs(x)) * rng.normal(size=len(eta))


def signed(X: np.ndarray, y: np.ndarray) -> cs.LinearProblem:
    """Least squares, with the watched coefficient known not to be negative."""
    return cs.regression(X, y).subject_to(sign=lambda b: b[0] >= 0)


def under(noise: cs.Law, prior: cs.Law | None = None) -> Callable:
    """A regression with these laws."""
    return partial(cs.regression, noise=noise, prior=prior)


CASES = [
    Case("Gaussian", cs.regression, normal),
    Case("Gaussian, uneven noise", cs.regression, uneven),
    Case("logistic", cs.logistic, lambda rng, eta, x: rng.random(len(eta)) < expit(eta)),
    Case("Poisson", cs.poisson, lambda rng, eta, x: rng.poisson(np.exp(eta))),
    Case("Poisson, overdispersed", cs.poisson, lambda rng, eta, x: rng.poisson(rng.exponential(np.exp(eta)))),
    Case("Laplace, t₃ noise", under(cs.Laplace()), heavy),
    Case("Laplace, uneven noise", under(cs.Laplace()), uneven, bootstrap=False),
    Case("quantile 0.9", under(cs.Quantile(tau=0.9)), normal),
    Case("dead zone", under(cs.DeadZone(half_width=0.5)), normal, bootstrap=False),
    Case("Huber, t₃ noise", under(cs.Huber()), heavy),
    Case("minimax, uniform noise", under(cs.Uniform()), lambda rng, eta, x: eta + rng.uniform(-1, 1, len(eta))),
    Case("lasso that shrinks by 2 errors", under(cs.Gaussian(scale=1), cs.Laplace(scale=0.05)), normal),
    Case("sign, truth on its bound", signed, normal, truth=0),
    Case("sign, truth 1 error inside", signed, normal, truth=0.115),
    Case("sign, truth 4 errors inside", signed, normal, truth=0.46, bootstrap=False),
]


def covers(case: Case, resamples: int, rng: np.random.Generator) -> float:
    """Whether one sample's interval covers the truth; NaN if there is none. No resamples means the fit's own table."""
    X = (rng.normal(size=(ROWS, 3)) + rng.normal(size=(ROWS, 1))) / np.sqrt(2)
    problem = case.problem(X, case.draw(rng, X @ np.r_[case.truth, OTHERS], X[:, 0]))
    with warnings.catch_warnings(action="ignore", category=cs.AccuracyWarning):
        result = problem.bootstrap(resamples, rng=rng, progress=False) if resamples else problem.solve()
    low, high = result.to_frame().loc["x0", ["low", "high"]]
    return np.nan if np.isnan(low) else float(low <= case.truth <= high)


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The table."""
    samples, bootstrapped, resamples = (10, 2, 10) if settings.quick else (2000, 200, 199)
    rows = []
    for case in CASES:
        simulate = partial(seeded_map, rng=0, n_jobs=settings.n_jobs, label=case.name)
        own = pd.Series(simulate(partial(covers, case, 0), samples))
        percentile = pd.Series(simulate(partial(covers, case, resamples), bootstrapped) if case.bootstrap else np.nan)
        shares = {"has interval": own.notna().mean(), "covers": own.mean(), "bootstrap covers": percentile.mean()}
        rows.append({"model": case.name} | {name: 100 * share for name, share in shares.items()})
    sizes = f"{samples:,} samples, and {bootstrapped} bootstraps of {resamples} resamples"
    yield f"Coverage in % at {ROWS} × 3: {sizes}", pd.DataFrame(rows)
