"""Many quantiles, many columns under a quantile, and many responses, against R's quantreg, SciPy and scikit-learn."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.linear_model import MultiTaskLasso

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, compare, peak_bytes, r_seconds

RQ = """data <- as.matrix(read.table(file.path(folder, "data")))
y <- data[, 1]; X <- data[, -1]
seconds <- function(method) system.time(quantreg::rq(y ~ X, tau = 1:{count} / {parts}, method = method))[[1]]
cat(min(seconds("br"), seconds("fn"), seconds("fn")))"""


def _rows(m: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n))
    return X, X @ rng.normal(size=n) / np.sqrt(n) + rng.normal(size=m)


def quantiles(m: int, n: int, count: int, target: float | None, repeats: int) -> dict:
    """Evenly spaced quantiles, against the faster of rq's two methods, whose lines may cross."""
    X, y = _rows(m, n)

    def fit() -> cs.Fit:
        if count == 1:
            return cs.regression(X, y, noise=cs.Laplace()).solve()
        return cs.quantiles(X, y, taus=np.arange(1, count + 1) / (count + 1)).solve()

    (seconds,) = best_seconds(fit, repeats=repeats)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "data"), np.column_stack([y, X]))
        theirs = r_seconds(RQ.format(count=count, parts=count + 1), folder)
    row = {"problem": f"{count} of {m:,} × {n}", "s": seconds, "over rq": seconds / theirs, "target": target}
    return row | {"MB": peak_bytes(fit) / 1e6}


def responses(count: int, repeats: int) -> Iterator[dict]:
    """Mixtures of 10 spectra in 100 bands."""
    rng = np.random.default_rng(0)
    A = rng.random((100, 10))
    Y = A @ rng.dirichlet(np.full(10, 0.3), count).T + 0.1 * rng.normal(size=(100, count))
    signs = {"signs": lambda b: b >= 0}
    for name, constraints, target in [
        ("signs", signs, 0.5),
        ("shares", signs | {"whole": lambda b: cp.sum(b, axis=0) == 1}, None),
    ]:

        def ours(stated: dict = constraints) -> cs.ResponsesFit:
            return cs.regression(A, Y, intercept=False).subject_to(stated).solve()

        peer = "SciPy's nnls in a loop"
        row = compare(f"{name}, {count:,} responses", ours, peer, lambda: [nnls(A, y) for y in Y.T], target, repeats)
        yield row | {"memory / Y": peak_bytes(ours) / Y.nbytes}


def group_lasso(m: int, n: int, count: int, repeats: int) -> dict:
    """Each column's coefficients are a group, and five matter. The penalty is a tenth of that which hides all."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n)) + rng.normal(size=(m, 1))
    Y = X[:, :5] @ rng.normal(size=(5, count)) + rng.normal(size=(m, count))
    rate = np.linalg.norm((X - X.mean(axis=0)).T @ Y, axis=1).max() / 10
    laws = {"noise": cs.Gaussian(scale=1), "prior": cs.GroupLaplace(scale=1 / rate)}
    name = f"group lasso, {m:,} × {n:,}, {count:,} responses"
    theirs = partial(MultiTaskLasso(rate / m, tol=1e-8).fit, X, Y)
    return compare(name, lambda: cs.regression(X, Y, **laws).solve(), "MultiTaskLasso, tol 1e-8", theirs, 3, repeats)


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    scale, repeats = (10, 1) if settings.quick else (1, 3)
    cases = [(3000, 300 // scale, 1, 0.7), (2000, 10, 19, 2), (2000, 2, 99, None)]
    yield "Quantiles", pd.DataFrame(quantiles(m // scale, *rest, repeats) for m, *rest in cases)
    yield "Many responses", pd.DataFrame([*responses(10_000 // scale, repeats), *responses(300_000 // scale**2, 1)])
    shapes = [(100, 10, 600), (100, 10, 10_000 // scale), (100, 30, 3000 // scale), (300, 5000 // scale, 100)]
    yield "A group lasso across responses", pd.DataFrame(group_lasso(*shape, repeats) for shape in shapes)
