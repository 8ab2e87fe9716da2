"""Constrained and penalised fits against plain cvxpy and the specialists, and how well `time_limit` holds."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress

import cvxpy as cp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, sparse
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, compare
from benchmarks.studies.linear import Data

PLAIN = "plain cvxpy, Clarabel"
RESAMPLES = 100


def signed(data: Data) -> cs.LinearProblem:
    """Least squares with no negative coefficient. About half of the true ones are negative."""
    return cs.regression(data.X, data.y).subject_to(signs=lambda b: b >= 0)


def plainly(data: Data, penalty: Callable | None = None, constraint: Callable | None = None) -> None:
    """Least squares as a user of cvxpy would write it."""
    b = cp.Variable(data.X.shape[1])
    objective = cp.sum_squares(data.X @ b + cp.Variable() - data.y) / 2
    objective = objective if penalty is None else objective + penalty(b)
    cp.Problem(cp.Minimize(objective), [] if constraint is None else [constraint(b)]).solve(solver="CLARABEL")


def small_fits(repeats: int) -> Iterator[dict]:
    """Fits that take a millisecond, so that overhead is all."""
    data = Data(100, 5)

    def plain() -> None:
        plainly(data, constraint=lambda b: b >= 0)

    yield compare("100 × 5 with signs", lambda: signed(data).solve(), PLAIN, plain, 0.7, 20 * repeats)
    problem = signed(data)
    whole, peer = best_seconds(lambda: problem.bootstrap(RESAMPLES, rng=0), plain, repeats=2 * repeats)
    seconds = whole / RESAMPLES
    row = {"s": seconds, "peer": PLAIN, "peer s": peer, "ratio": seconds / peer, "target": 0.25}
    yield {"problem": "one resample of its bootstrap"} | row
    line = Data(90, 1)
    with_ones = sm.add_constant(line.X)
    yield compare(
        "median regression, 90 × 1",
        lambda: cs.regression(line.X, line.heavy, noise=cs.Laplace()).solve(),
        "statsmodels QuantReg",
        lambda: sm.QuantReg(line.heavy, with_ones).fit(),
        0.3,
        20 * repeats,
    )


def large_fits(shrink: int, repeats: int) -> Iterator[dict]:
    """Many constraints, or more columns than rows."""
    tall = Data(2000 // shrink, 200 // shrink)
    yield compare(
        "{:,} × {:,}, monotone".format(*tall.X.shape),
        lambda: cs.regression(tall.X, tall.y).subject_to(rising=lambda b: cp.diff(b) >= 0).solve(),
        "numpy lstsq, unconstrained",
        lambda: np.linalg.lstsq(tall.X, tall.y),
        2,
        repeats,
    )
    large = Data(5000 // shrink, 1000 // shrink)
    name = "{:,} × {:,} with signs".format(*large.X.shape)
    yield compare(name, lambda: signed(large).solve(), "scipy nnls", lambda: optimize.nnls(large.X, large.y), 2, 2)

    def elastic_net(b: cp.Expression) -> cp.Expression:
        return 5 * cp.norm1(b) + cp.sum_squares(b)

    unit = cs.Gaussian(scale=1)
    wide = Data(100 // shrink, 500 // shrink)
    yield compare(
        "elastic net as a Penalty, {:,} × {:,}".format(*wide.X.shape),
        lambda: cs.regression(wide.X, wide.y, noise=unit, prior=cs.Penalty(elastic_net)).solve(),
        PLAIN,
        lambda: plainly(wide, penalty=elastic_net),
        2,
        repeats,
    )
    wider = Data(200 // shrink, 5000 // shrink)
    yield compare(
        "ridge, {:,} × {:,}".format(*wider.X.shape),
        lambda: cs.regression(wider.X, wider.y, noise=unit, prior=unit).solve(),
        "scikit-learn Ridge",
        lambda: Ridge(alpha=1).fit(wider.X, wider.y),
        3,
        repeats,
    )


def deconvolution(n: int, seed: int) -> tuple[Callable, Callable]:
    """Counts from a blurred n × n image, under total variation: our solve, and plain cvxpy's."""
    kernel = np.exp(-(np.arange(-2, 3) ** 2) / 2)
    blur = sparse.diags_array(list(kernel / kernel.sum()), offsets=range(-2, 3), shape=(n, n))
    A = sparse.kron(blur, blur, format="csr")
    image = np.zeros((n, n))
    image[n // 4 : 3 * n // 4, n // 4 : n // 2] = 30
    y = np.random.default_rng(seed).poisson(A @ image.ravel() + 1)

    def edges(b: cp.Expression) -> cp.Expression:
        return 0.1 * cp.tv(cp.reshape(b, (n, n), order="C"))

    def ours() -> cs.Solution:
        family, background = cs.Poisson(link="identity"), np.ones(n * n)
        problem = cs.glm(A, y, family=family, intercept=False, offset=background, prior=cs.Penalty(edges))
        return problem.subject_to(signs=lambda b: b >= 0).solve()

    def plain() -> None:
        b = cp.Variable(n * n, nonneg=True)
        mean = A @ b + 1
        cp.Problem(cp.Minimize(cp.sum(mean) - y[y > 0] @ cp.log(mean[y > 0]) + edges(b))).solve(solver="CLARABEL")

    return ours, plain


def denoising(n: int) -> tuple[Callable, Callable]:
    """An n × n image with Gaussian noise, under total variation."""
    image = np.zeros((n, n))
    image[n // 4 : 3 * n // 4, n // 4 : n // 2] = 3
    y = image.ravel() + np.random.default_rng(0).normal(size=n * n)
    return penalised(sparse.eye_array(n * n, format="csr"), y, lambda b: cp.tv(cp.reshape(b, (n, n), order="C")))


def margins(n: int) -> sparse.csr_array:
    """The sums of the rows and of the columns of an n × n table."""
    ones, identity = np.ones((1, n)), sparse.eye_array(n)
    return sparse.vstack([sparse.kron(identity, ones), sparse.kron(ones, identity)], format="csr")


def transport(n: int) -> tuple[Callable, Callable]:
    """The cheapest n × n table with given margins."""
    rng = np.random.default_rng(0)
    return cheapest(margins(n), rng.dirichlet(np.ones(n), 2).ravel(), rng.random(n * n))


def worst_table(n: int) -> tuple[Callable, Callable]:
    """The greatest chance that two losses add up to much, given their margins and covariance. Many tables tie."""
    losses = np.linspace(-2, 2, n)
    chances = (2.5 - np.abs(losses)) / (2.5 - np.abs(losses)).sum()
    A = sparse.vstack([margins(n), np.kron(losses, losses)[None]], format="csr")
    return cheapest(A, np.r_[chances, chances, 0.3], -1.0 * (np.add.outer(losses, losses) > 1.5).ravel())


def cheapest(A: sparse.csr_array, totals: np.ndarray, cost: np.ndarray) -> tuple[Callable, Callable]:
    """A linear program in standard form."""

    def ours() -> cs.Solution:
        problem = cs.perfect_measurements(A, totals, prior=cs.Penalty(lambda b: cost @ b))
        return problem.subject_to(signs=lambda b: b >= 0).solve()

    def plain() -> None:
        b = cp.Variable(len(cost), nonneg=True)
        cp.Problem(cp.Minimize(cost @ b), [A @ b == totals]).solve(solver="CLARABEL")

    return ours, plain


def fused_lasso(X: np.ndarray | sparse.csr_array) -> tuple[Callable, Callable]:
    """Coefficients in ten level stretches."""
    rng = np.random.default_rng(0)
    y = X @ np.repeat(2 * rng.normal(size=10), X.shape[1] // 10) + rng.normal(size=X.shape[0])
    return penalised(X, y, lambda b: 10 * cp.tv(b) + 0.1 * cp.norm1(b))


def penalised(X: np.ndarray | sparse.csr_array, y: np.ndarray, penalty: Callable) -> tuple[Callable, Callable]:
    """Least squares with no intercept."""

    def ours() -> cs.Solution:
        return cs.regression(X, y, intercept=False, noise=cs.Gaussian(scale=1), prior=cs.Penalty(penalty)).solve()

    def plain() -> None:
        b = cp.Variable(X.shape[1])
        cp.Problem(cp.Minimize(cp.sum_squares(X @ b - y) / 2 + penalty(b))).solve(solver="CLARABEL")

    return ours, plain


def large_forms(shrink: int, repeats: int) -> Iterator[dict]:
    """Problems in which the penalty or the constraints, and not the data, are the large part."""
    side = max(64 // shrink, 8)
    for seed in range(min(repeats, 3)):
        ours, plain = deconvolution(side, seed)
        yield compare(f"deconvolution, {side} × {side}, seed {seed}", ours, PLAIN, plain, 2, 1)
    cases = {f"transport, {n} × {n}": transport(n) for n in (30 // shrink, 150 // shrink)}
    cases[f"table with given margins, {50 // shrink} × {50 // shrink}"] = worst_table(50 // shrink)
    cases[f"denoising, {side} × {side}"] = denoising(side)
    cases[f"fused lasso of {5000 // shrink:,} values"] = fused_lasso(sparse.eye_array(5000 // shrink, format="csr"))
    cases[f"fused lasso, {200 // shrink} × {500 // shrink}"] = fused_lasso(Data(200 // shrink, 500 // shrink).X)
    for name, (ours, plain) in cases.items():
        yield compare(name, ours, PLAIN, plain, 2, repeats)


def overruns(shrink: int, limit: float) -> Iterator[dict]:
    """The wall time of solves that cannot finish within their `time_limit`, beside that of one factorisation."""
    large = Data(3000 // shrink, 2000 // shrink)
    data = Data(2000 // shrink, 500 // shrink)
    n = data.X.shape[1]
    cycle = {f"step {j}": lambda b, j=j: b[(j + 1) % n] >= b[j] + 1 for j in range(n)}
    conflicting = cs.regression(data.X, data.y).subject_to(cycle)
    for name, problem, X in (
        ("{:,} × {:,} with signs".format(*large.X.shape), signed(large), large.X),
        (f"a conflict among {n} constraints", conflicting, data.X),
    ):
        start = time.perf_counter()
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"), suppress(cs.InfeasibleError):
            problem.solve(time_limit=limit)
        seconds = time.perf_counter() - start
        (factorisation,) = best_seconds(lambda X=X: np.linalg.qr(X, mode="r"), repeats=1)
        yield {"problem": name, "time_limit": limit, "s": seconds, "QR of X, s": factorisation}


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    shrink, repeats = (10, 1) if settings.quick else (1, 5)
    yield "Constrained and penalised fits", pd.DataFrame([*small_fits(repeats), *large_fits(shrink, repeats)])
    yield "Large penalties and constraints", pd.DataFrame(large_forms(shrink, repeats))
    yield "Time limits", pd.DataFrame(overruns(shrink, limit=1 / shrink))
