"""Covariance estimation against scikit-learn's graphical lasso and plain cvxpy."""

import time
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.covariance import GraphicalLassoCV, graphical_lasso
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, compare, peak_bytes

peer = partial(graphical_lasso, tol=1e-6, enet_tol=1e-8)


def autoregressive(rho: float, m: int, n: int) -> np.ndarray:
    """Rows whose columns j and k have the correlation rho ** abs(j - k)."""
    lags = np.abs(np.subtract.outer(range(n), range(n)))
    return np.random.default_rng(0).normal(size=(m, n)) @ np.linalg.cholesky(rho**lags).T


def correlation(rho: float, m: int, n: int) -> np.ndarray:
    """Their sample correlation matrix."""
    return np.corrcoef(autoregressive(rho, m, n).T)


def lasso(Y: np.ndarray, l1: float = 0.1) -> cs.CovarianceFit:
    """The whole call, certificate included."""
    return cs.covariance(sample_cov=Y, l1=l1).solve(progress=False)


def timed(problem: cs.CovarianceProblem) -> dict:
    """The outcome and CPU time of one solve."""
    start = time.process_time()
    fit = problem.solve(progress=False)
    return {"status": fit.status, "s": time.process_time() - start, "method": fit.method}


def peers(n: int, small: int, repeats: int) -> Iterator[dict]:
    """The graphical lasso against its peers, each at a size that it can finish."""
    Y, few = correlation(0.6, 2 * n, n), correlation(0.6, 2 * small, small)
    yield compare(f"l1, n = {n}", lambda: lasso(Y), "scikit-learn", lambda: peer(Y, 0.1), 0.33, repeats)
    plain = cs.covariance(sample_cov=few, l1=0.1).to_cvxpy
    for solver in ("SCS", "CLARABEL"):
        whole = lambda solver=solver: plain().solve(solver=solver)  # noqa: E731
        yield compare(f"l1, n = {small}", lambda: lasso(few), f"plain cvxpy, {solver}", whole, repeats=1)


def sizes(ns: list[int]) -> Iterator[dict]:
    """How time and memory grow."""
    for n in ns:
        Y = correlation(0.6, 2 * n, n)
        row = timed(cs.covariance(sample_cov=Y, l1=0.1))
        yield {"n": n, "status": row["status"], "s": row["s"], "matrices": peak_bytes(partial(lasso, Y)) / Y.nbytes}


def hard_cases(n: int) -> Iterator[dict]:
    """Each side's outcome on data that break coordinate descent."""
    rng = np.random.default_rng(1)
    factors = rng.normal(size=(3 * n, 3)) @ rng.normal(size=(3, n)) + 1e-3 * rng.normal(size=(3 * n, n))
    raw = autoregressive(0.9, 3 * n, n) * np.geomspace(1, 1e5, n)
    cases = {
        "AR(0.9)": (correlation(0.9, 3 * n, n), 0.1),
        "AR(0.99), 0.4 n rows": (correlation(0.99, 2 * n // 5, n), 0.01),
        "AR(0.999)": (correlation(0.999, 3 * n, n), 0.001),
        "AR(0.5), 0.2 n rows": (correlation(0.5, n // 5, n), 0.01),
        "rank 3 plus noise of 0.001": (np.corrcoef(factors.T), 0.01),
        "variances 1 to 1e10": (np.cov(raw.T, bias=True), 0.1),
    }
    for name, (Y, l1) in cases.items():
        row = timed(cs.covariance(sample_cov=Y, l1=l1))
        yield {"data": name, "l1": l1, "cvxstat": row["status"], "s": row["s"], **peer_outcome(Y, l1)}


def peer_outcome(Y: np.ndarray, l1: float) -> dict:
    """How scikit-learn ends, and how far its objective lies above the proved bound, per variable."""
    start, excess = time.process_time(), np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            S = peer(Y, l1)[1]
        except FloatingPointError:
            S = None
    seconds = time.process_time() - start
    if S is None:
        outcome = "raises: non SPD result"
    else:
        outcome = "warns: no convergence" if any(w.category is ConvergenceWarning for w in caught) else "converges"
        value = np.sum(S * Y) - np.linalg.slogdet(S)[1] + 2 * l1 * np.abs(np.triu(S, 1)).sum()
        excess = (value - lasso(Y, l1).dual_value) / len(Y)
    return {"scikit-learn": outcome, "its s": seconds, "its excess": excess}


def knowledge(n: int) -> Iterator[dict]:
    """Problems that scikit-learn cannot state."""
    Y, lags = correlation(0.6, 2 * n, n), np.abs(np.subtract.outer(range(n), range(n)))
    stated = partial(cs.covariance, sample_cov=Y)
    few = {"tied": lambda S: S[0, 1] == S[1, 2], "ball": lambda S: cp.norm(S[2, 3:9]) <= 0.1}
    problems = {
        "known zeros beyond lag 2": stated(zeros=lags > 2),
        "no negative partial correlation": stated().subject_to(signs=lambda S: cp.multiply(lags > 0, S) <= 0),
        "max_condition": stated(max_condition=5),
        "l1, constraints on 8 entries": stated(l1=0.1).subject_to(few),
        "l1, a bound on the trace": stated(l1=0.1).subject_to(trace=lambda S: cp.trace(S) <= n),
        "l1, lower and upper": stated(l1=0.1, lower=0.5, upper=2),
        "l1, max_condition": stated(l1=0.1, max_condition=5),
    }
    for name, problem in problems.items():
        yield {"knowledge": name, **timed(problem)}


def path(n: int) -> Iterator[dict]:
    """Warm starts against separate solves."""
    Y, levels = correlation(0.6, 2 * n, n), np.geomspace(0.5, 0.02, 20)
    problem = cs.covariance(sample_cov=Y, n_obs=2 * n)
    warm, cold = best_seconds(
        lambda: problem.path(levels, progress=False), lambda: [lasso(Y, l1) for l1 in levels], repeats=1
    )
    yield {"n": n, "path s": warm, "separate s": cold, "ratio": warm / cold}


def choice(samples: int) -> Iterator[dict]:
    """What each way to choose the penalty makes of a weak common factor, as medians over samples of 120 × 60."""
    truth = 0.36 + np.eye(60)
    rows = []
    for seed in range(samples):
        X = np.random.default_rng(seed).multivariate_normal(np.zeros(60), truth, 120, method="cholesky")
        with warnings.catch_warnings(action="ignore"):
            theirs = GraphicalLassoCV().fit(X).covariance_
        estimates = {
            "cross-validation": cs.covariance(X).path().best.covariance,
            "the same, from sample_cov": cs.covariance(sample_cov=np.cov(X.T, ddof=0), n_obs=120)
            .path()
            .best.covariance,
            "extended BIC": cs.covariance(X).path(gamma=0.5).best.covariance,
            "scikit-learn's GraphicalLassoCV": theirs,
        }
        for name, R in estimates.items():
            weights = np.linalg.solve(R, np.ones(60))  # the portfolio of least variance
            rows.append(
                {
                    "choice": name,
                    "stated over true variance": weights @ R @ weights / (weights @ truth @ weights),
                    "Kullback-Leibler loss": kullback_leibler(R, truth),
                }
            )
    yield from pd.DataFrame(rows).groupby("choice", sort=False).median().reset_index().to_dict("records")


def with_factors(rho: float, m: int, n: int, n_factors: int, loading: float) -> np.ndarray:
    """The correlation matrix of autoregressive rows that share some factors."""
    rng = np.random.default_rng(1)
    common = rng.normal(size=(m, n_factors)) @ rng.normal(size=(n_factors, n))
    return np.corrcoef((autoregressive(rho, m, n) + loading * common).T)


def hidden_variables(n: int) -> Iterator[dict]:
    """Against GGLasso, if it is installed, at the loosest tolerance that leaves its objective within our own gap."""
    cases = {
        "3 strong factors, AR(0.4)": (with_factors(0.4, 2 * n, n, 3, 1.0), 2 * n, 0.03, 0.6),
        "5 weak factors": (with_factors(0.0, 2 * n, n, 5, 0.5), 2 * n, 0.1, 1.5),
        "3 factors, AR(0.6), 0.67 n rows": (with_factors(0.6, 2 * n // 3, n, 3, 0.5), 2 * n // 3, 0.08, 1.5),
        "10 factors, AR(0.8)": (with_factors(0.8, 5 * n, n, 10, 0.3), 5 * n, 0.02, 0.3),
    }
    for name, (Y, m, l1, latent) in cases.items():
        start = time.process_time()
        fit = cs.covariance(sample_cov=Y, n_obs=m, l1=l1, latent=latent).solve(progress=False)
        row = {"data": name, "status": fit.status, "rank": fit.rank, "s": time.process_time() - start}
        if find_spec("gglasso"):
            row["GGLasso s"] = gglasso_seconds(Y, l1, latent, fit.dual_value + min(1e-6 * n, 0.05**2 / m))
            row["ratio"] = row["s"] / row["GGLasso s"]
        yield row


def gglasso_seconds(Y: np.ndarray, l1: float, latent: float, enough: float) -> float:
    """The time of its first run whose objective is as low as "optimal" asks, among ever tighter tolerances."""
    solve = import_module("gglasso.solver.single_admm_solver").ADMM_SGL
    with redirect_stdout(None):
        solve(Y[:5, :5].copy(), l1, np.eye(5), latent=True, mu1=latent)  # numba compiles
        for tol in 10.0 ** -np.arange(6, 11):
            start = time.process_time()
            parts, _ = solve(Y, l1, np.eye(len(Y)), latent=True, mu1=latent, tol=tol / 100, rtol=tol)
            seconds = time.process_time() - start
            S, L = parts["Theta"], parts["L"]
            misfit = np.sum(Y * (S - L)) - np.linalg.slogdet(S - L)[1]
            if misfit + 2 * l1 * np.abs(np.triu(S, 1)).sum() + latent * L.trace() <= enough:
                return seconds
    return np.inf


def kullback_leibler(estimate: np.ndarray, truth: np.ndarray) -> float:
    """The loss of an estimated covariance."""
    ratio = np.linalg.solve(estimate, truth)
    return (ratio.trace() - np.linalg.slogdet(ratio)[1] - len(truth)) / 2


def against_factor_analysis(samples: int, n: int) -> Iterator[dict]:
    """Both penalties by cross-validation, on 1.5 n rows with three factors. The peer is told that there are three."""
    for seed in range(samples):
        rng = np.random.default_rng(seed)
        loadings = rng.normal(size=(n, 3)) * [1.0, 0.5][seed % 2]
        truth = loadings @ loadings.T + np.diag(rng.uniform(0.5, 1.5, n))
        X = rng.multivariate_normal(np.zeros(n), truth, 3 * n // 2, method="cholesky")
        start = time.process_time()
        fit = cs.covariance(X).path(latent="auto", progress=False).best
        seconds = time.process_time() - start
        ours = kullback_leibler(fit.covariance, truth)
        theirs = kullback_leibler(FactorAnalysis(3).fit(X).get_covariance(), truth)
        yield {"seed": seed, "s": seconds, "rank": fit.rank, "loss": ours, "over factor analysis": ours / theirs}


def gaps(shapes: list[tuple[int, int]]) -> Iterator[dict]:
    """EM, with a fifth of the entries missing at random."""
    for m, n in shapes:
        X = autoregressive(0.6, m, n)
        X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
        yield {"rows": m, "n": n, **timed(cs.covariance(X, l1=0.1, missing="model"))}


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Speed, growth, the hard cases, prior knowledge and paths."""
    quick = settings.quick
    hard, medium = (25, 30) if quick else (100, 200)
    with threadpool_limits(1):
        yield "Against peers, on AR(0.6) data", pd.DataFrame(peers(100, 10, 1) if quick else peers(500, 40, 3))
        yield "Time, and peak memory in n × n matrices", pd.DataFrame(sizes([50, 200] if quick else [500, 1000, 2000]))
        yield f"Hard cases, n = {hard}", pd.DataFrame(hard_cases(hard))
        yield f"Prior knowledge, n = {medium}", pd.DataFrame(knowledge(medium))
        yield "A path of 20 penalties", pd.DataFrame(path(medium))
        yield "Choosing the penalty", pd.DataFrame(choice(1 if quick else 10))
        yield f"Hidden variables, n = {20 if quick else 300}", pd.DataFrame(hidden_variables(20 if quick else 300))
        yield "Against factor analysis", pd.DataFrame(against_factor_analysis(*((1, 8) if quick else (6, 60))))
        yield "Missing values", pd.DataFrame(gaps([(100, 10)] if quick else [(1000, 50), (600, 300), (100_000, 20)]))
