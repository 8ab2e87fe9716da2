"""Factors, absorbed effects, paths and Dask, against glum, pyfixest, celer, scikit-learn, skglm and plain cvxpy."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import celer
import cvxpy as cp
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyfixest
import skglm
from dask.distributed import Client, LocalCluster
from glum import GeneralizedLinearRegressor
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import lasso_path

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, compare, peak_bytes

NUMBERS = [f"x{j}" for j in range(5)]
UNIT = cs.Gaussian(scale=1)
GROUP_SIZE = 5
YEARS = 10
PARTITION = 100_000  # rows


def table(n_rows: int, **levels: int) -> pd.DataFrame:
    """Five numbers and some factors, with a count and a measurement that depend on them all."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, len(NUMBERS))), columns=NUMBERS)
    eta = frame.to_numpy() @ rng.normal(0, 0.2, len(NUMBERS))
    for name, count in levels.items():
        codes = rng.integers(count, size=n_rows)
        frame[name] = pd.Categorical(codes)
        eta += rng.normal(0, 0.3, count)[codes]
    return frame.assign(count=rng.poisson(np.exp(eta)), y=eta + rng.normal(size=n_rows))


def few_movers(n_rows: int) -> pd.DataFrame:
    """Ten years of each worker. In 3% of those, the worker moves to a firm nearby, on a ring of firms."""
    rng = np.random.default_rng(0)
    shape, n_firms = (n_rows // YEARS, YEARS), n_rows // 100
    moves = (rng.random(shape) < 0.03) * rng.integers(-3, 4, shape)
    firm = (rng.integers(n_firms, size=(shape[0], 1)) + moves.cumsum(axis=1)).ravel() % n_firms
    worker, year = np.divmod(np.arange(n_rows), YEARS)
    frame = table(n_rows).assign(worker=worker, firm=firm, year=year)
    return frame.assign(y=frame["y"] + rng.normal(size=n_firms)[firm] + rng.normal(size=shape[0])[worker])


def with_table(factory: Callable, formula: str, frame: pd.DataFrame | dd.DataFrame) -> cs.Fit:
    """A fit and its default table."""
    fit = factory(formula, frame).solve()
    fit.to_frame()
    return fit


def with_factors(frame: pd.DataFrame) -> cs.Fit:
    """Poisson regression with a coefficient for each level."""
    return cs.poisson(f"count ~ {' + '.join(NUMBERS)} + a + b + c", frame).solve()


def with_absorbed(frame: pd.DataFrame, factory: Callable = cs.regression, response: str = "y") -> cs.Fit:
    """A fit with two absorbed factors, and its table of clustered errors."""
    fit = factory(f"{response} ~ {' + '.join(NUMBERS)} | firm + year", frame, cluster="firm").solve()
    fit.to_frame()
    return fit


def with_sparse(X: sparse.csr_array, y: np.ndarray) -> cs.Fit:
    """Logistic regression with signs."""
    return cs.logistic(X, y).subject_to(signs=lambda b: b[:10] >= 0).solve()


def sparse_rows(n_rows: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Ten entries in each row of 500 columns."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, 500), density=0.02, rng=rng, format="csr")
    return X, rng.random(n_rows) < expit(X @ rng.normal(size=500))


def factors(shrink: int, repeats: int) -> Iterator[dict]:
    """Against the specialists in categorical data."""
    n = 1_000_000 // shrink
    frame = table(n, a=1000 // shrink, b=50, c=10)
    glm = GeneralizedLinearRegressor(family="poisson", alpha=0, gradient_tol=1e-8, drop_first=True)
    theirs = partial(glm.fit, frame[[*NUMBERS, "a", "b", "c"]], frame["count"])
    name = f"Poisson, {n:,} rows, {1000 // shrink + 60:,} levels"
    yield compare(name, partial(with_factors, frame), "glum", theirs, 1, repeats)

    frame = table(n, firm=50_000 // shrink, year=20)
    right = f"~ {' + '.join(NUMBERS)} | firm + year"
    for model, factory, peer, response, target in (
        ("least squares", cs.regression, pyfixest.feols, "y", 1),
        ("Poisson", cs.poisson, pyfixest.fepois, "count", None),
    ):
        name = f"{model}, {n:,} rows, {50_000 // shrink:,} absorbed levels, clustered"
        theirs = partial(peer, f"{response} {right}", frame, vcov={"CRV1": "firm"})
        yield compare(name, partial(with_absorbed, frame, factory, response), "pyfixest", theirs, target, repeats)

    frame = few_movers(200_000 // shrink)
    formula = f"y ~ {' + '.join(NUMBERS)} | worker + firm + year"
    theirs = partial(pyfixest.feols, formula, frame, vcov="hetero", demeaner=pyfixest.LsmrDemeaner())
    name = f"least squares, {len(frame):,} rows, three absorbed factors, few movers"
    yield compare(name, partial(with_table, cs.regression, formula, frame), "pyfixest, LSMR", theirs, 0.7, repeats)

    points = 5000 // shrink
    y = np.linspace(0, 3, points) + np.random.default_rng(0).normal(size=points)

    def isotonic() -> cs.Fit:
        problem = cs.regression(sparse.eye_array(points), y, intercept=False)
        return problem.subject_to(rising=lambda b: cp.diff(b) >= 0).solve()

    def plain() -> None:
        b = cp.Variable(points)
        cp.Problem(cp.Minimize(cp.sum_squares(b - y) / 2), [cp.diff(b) >= 0]).solve(solver="CLARABEL")

    yield compare(f"isotonic, {points:,} points", isotonic, "plain cvxpy, Clarabel", plain, 2, repeats)


def sparse_signal(m: int, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centred columns with AR(0.5) correlation, of which 20 matter; a measurement; and a label."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n))
    for j in range(1, n):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    X -= X.mean(axis=0)
    eta = X[:, :20] @ rng.normal(size=20)
    y = eta + rng.normal(0, eta.std() / 2, m)
    return X, y - y.mean(), rng.random(m) < expit(eta)


def paths(shrink: int, repeats: int) -> Iterator[dict]:
    """100 strengths, the same for both sides. The peers have no intercept to fit, and count their loss per row."""

    def row(name: str, problem: Callable, peer: str, theirs: Callable, target: float | None, repeats: int) -> dict:
        alphas = problem().path().strengths / len(X)
        name = "{}, {:,} × {:,}".format(name, *X.shape)
        return compare(name, lambda: _worst(problem().path()), peer, lambda: theirs(alphas), target, repeats)

    def lasso() -> cs.LinearProblem:
        return cs.regression(X, y, noise=UNIT, prior=cs.Laplace(scale=1))

    def by_skglm(model: skglm.GeneralizedLinearEstimator, response: np.ndarray, alphas: np.ndarray) -> None:
        for alpha in alphas:
            model.set_params(alpha=alpha).fit(X, response)

    X, y, labels = sparse_signal(10_000 // shrink, 500 // shrink)
    peer = "scikit-learn lasso_path, tol 1e-7"
    yield row("lasso path", lasso, peer, lambda alphas: lasso_path(X, y, alphas=alphas, tol=1e-7), 2, repeats)

    X, y, labels = sparse_signal(500 // shrink, 10_000 // shrink)
    by_celer = partial(celer.celer_path, X, y, "lasso", tol=1e-7)
    yield row("lasso path", lasso, "celer, tol 1e-7", lambda alphas: by_celer(alphas=alphas), 0.7, repeats)

    peer = "skglm, tol 1e-7"
    theirs = partial(by_skglm, skglm.SparseLogisticRegression(tol=1e-7, warm_start=True), labels)
    yield row("logistic lasso path", lambda: cs.logistic(X, labels, prior=cs.Laplace(scale=1)), peer, theirs, None, 2)
    prior = cs.GroupLaplace(scale=1, groups=np.arange(X.shape[1]) // GROUP_SIZE)
    theirs = partial(by_skglm, skglm.GroupLasso(GROUP_SIZE, tol=1e-7, warm_start=True), y)
    yield row("group lasso path", lambda: cs.regression(X, y, noise=UNIT, prior=prior), peer, theirs, None, 2)


def _worst(path: cs.Path) -> cs.Fit:
    return min(path, key=lambda fit: fit.status == "optimal")


def growth(shrink: int) -> Iterator[dict]:
    """Time at ten times the rows, and memory against the input's."""
    n = 100_000 // shrink
    cases = {
        "Poisson, three factors": (with_factors, lambda rows: [table(rows, a=1000 // shrink, b=50, c=10)]),
        "absorbed levels, clustered": (with_absorbed, lambda rows: [table(rows, firm=rows // 20, year=20)]),
        "sparse logistic with signs": (with_sparse, sparse_rows),
    }
    for name, (fit, data) in cases.items():
        small, large = data(n), data(10 * n)
        base, seconds = best_seconds(partial(fit, *small), partial(fit, *large), repeats=3)
        X = large[0]
        size = X.memory_usage().sum() if isinstance(X, pd.DataFrame) else X.data.nbytes + X.indices.nbytes
        memory = peak_bytes(partial(fit, *large)) / size
        yield {"problem": name, "rows": 10 * n, "s": seconds, "time ratio": seconds / base, "memory / input": memory}


def _partition(n_rows: int, number: int) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    frame = pd.DataFrame(rng.normal(size=(n_rows, len(NUMBERS))), columns=NUMBERS)
    return frame.assign(site=rng.integers(10, size=n_rows), y=rng.random(n_rows) < expit(frame["x0"] - frame["x1"]))


def beside_memory(n_rows: int, repeats: int) -> Iterator[dict]:
    """A fit and its table on eight partitions, on one thread, against the same rows in memory."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 20))).add_prefix("x")
    frame["y"] = 1 * (rng.logistic(frame @ rng.normal(0, 0.2, 20)) > 0)
    with dask.config.set(scheduler="synchronous"):
        spread = dd.from_pandas(frame, npartitions=8).persist()
        for model, factory in {"logistic": cs.logistic, "least squares": cs.regression}.items():
            ours, theirs = (partial(with_table, factory, "y ~ .", data) for data in (spread, frame))
            yield compare(f"{model} on Dask, {len(frame):,} × 20", ours, "the same in memory", theirs, 2, repeats)


def on_dask(shrink: int) -> Iterator[dict]:
    """A constrained logistic fit and its table on two workers: wall time, and the client's peak memory."""

    def fit(n_partitions: int) -> None:
        frame = dd.from_map(partial(_partition, PARTITION // shrink), range(n_partitions))
        problem = cs.logistic(f"y ~ {' + '.join(NUMBERS)} + C(site)", frame)
        problem.subject_to(ball=lambda b: cp.norm(b) <= 1).solve().to_frame()

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster):
        fit(2)  # pays for imports
        for n_partitions in (4, 40):
            start = time.perf_counter()
            fit(n_partitions)
            seconds = time.perf_counter() - start
            megabytes = peak_bytes(partial(fit, n_partitions)) / 1e6
            yield {"rows": n_partitions * PARTITION // shrink, "s": seconds, "client's peak MB": megabytes}


def short_panels(samples: int) -> Iterator[dict]:
    """How often 95% intervals cover a binomial coefficient, with 200 units of 8 rows and their effects absorbed."""
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(1600), 8)
    cases = ("probit", "unit", 0.5), ("cloglog", "unit", 0.5), ("logit", "unit + year", 1.0)
    for link, absorbed, truth in cases:
        family = cs.Binomial(link=link)
        covered = np.zeros(2)
        for _ in range(samples):
            effect = rng.normal(size=200)[unit]
            x = rng.normal(size=len(unit)) + effect / 2
            data = {"y": rng.random(len(x)) < family.mean(effect + truth * x), "x": x, "unit": unit, "year": year}
            for position, errors in enumerate([None, "model"]):
                line = cs.glm(f"y ~ x | {absorbed}", data, family=family, errors=errors).solve().to_frame().loc["x"]
                covered[position] += 100 / samples * (line["low"] <= truth <= line["high"])
        yield {"link": link, "absorbed": absorbed, "default %": covered[0], "errors='model' %": covered[1]}


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    shrink, repeats = (10, 1) if settings.quick else (1, 3)
    with warnings.catch_warnings(action="ignore"):  # the peers warn of convergence and of dropped rows
        yield "Factors and absorbed effects", pd.DataFrame(factors(shrink, repeats))
        yield "Paths of 100 strengths", pd.DataFrame(paths(shrink, repeats))
    yield "At ten times the rows (targets: 15 and 5)", pd.DataFrame(growth(shrink))
    yield "Short panels", pd.DataFrame(short_panels(100 // shrink))
    sizes = (400_000, 1_000_000)  # the larger is read again at each pass
    yield "Dask beside memory", pd.DataFrame(row for n in sizes for row in beside_memory(n // shrink, repeats))
    yield "Rows on Dask", pd.DataFrame(on_dask(shrink))
