"""Linear models against NumPy, scikit-learn, statsmodels and glum."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, compare, peak_bytes


class Data:
    """Columns with AR(0.5) correlation, and a response of each kind."""

    def __init__(self, m: int, n: int) -> None:
        rng = np.random.default_rng(0)
        lags = np.abs(np.subtract.outer(range(n), range(n)))
        self.X = rng.normal(size=(m, n)) @ np.linalg.cholesky(0.5**lags).T
        self.truth = rng.normal(size=n) / np.sqrt(n)
        eta = self.X @ self.truth
        self.y, self.heavy = eta + rng.normal(size=m), eta + rng.laplace(size=m)
        self.bounded = eta + rng.uniform(-1, 1, m)
        self.labels, self.counts = (rng.random(m) < expit(eta)) * 1.0, rng.poisson(np.exp(eta / 2))

    def fits(self) -> dict:
        """Whole calls, from the factory to the certified answer."""
        X, radius = self.X, 0.8 * np.linalg.norm(self.truth)
        limits = {"signs": lambda b: b[:10] >= 0, "ball": lambda b: cp.norm(b) <= radius}
        return {
            "Gaussian": lambda: cs.regression(X, self.y).solve(),
            "logistic": lambda: cs.logistic(X, self.labels).solve(),
            "logistic, 10 signs and a ball": lambda: cs.logistic(X, self.labels).subject_to(limits).solve(),
            "Laplace": lambda: cs.regression(X, self.heavy, noise=cs.Laplace()).solve(),
            "minimax": lambda: cs.regression(X, self.bounded, noise=cs.Uniform()).solve(),
            "Poisson": lambda: cs.poisson(X, self.counts).solve(),
            "lasso": lambda: self.lasso(0.05),
            "Huber": lambda: cs.regression(X, self.heavy, noise=cs.Huber()).solve(),
        }

    def lasso(self, alpha: float) -> cs.Fit:
        prior = cs.Laplace(scale=1 / (alpha * len(self.y)))
        return cs.regression(self.X, self.y, noise=cs.Gaussian(scale=1), prior=prior).solve()


def peers(data: Data, repeats: int) -> Iterator[dict]:
    """Each model against its specialist."""
    X, ours, with_ones = data.X, data.fits(), sm.add_constant(data.X)
    newton = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    glm = GeneralizedLinearRegressor(family="poisson", alpha=0, gradient_tol=1e-8)
    rows = [
        ("Gaussian", "numpy lstsq", lambda: np.linalg.lstsq(X, data.y), 0.6),
        ("logistic", "scikit-learn newton-cholesky", lambda: newton.fit(X, data.labels), 0.9),
        ("logistic, 10 signs and a ball", "the same, unconstrained", lambda: newton.fit(X, data.labels), 1.5),
        ("Laplace", "statsmodels QuantReg", lambda: sm.QuantReg(data.heavy, with_ones).fit(), 0.15),
        ("minimax", "numpy lstsq", lambda: np.linalg.lstsq(X, data.bounded), 1.5),
        ("Poisson", "glum", lambda: glm.fit(X, data.counts), None),
        ("lasso", "scikit-learn Lasso", lambda: Lasso(0.05, tol=1e-8).fit(X, data.y), None),
        ("Huber", "statsmodels RLM", lambda: sm.RLM(data.heavy, with_ones).fit(), None),
    ]
    for name, peer, theirs, target in rows:
        yield compare(name, ours[name], peer, theirs, target, repeats=2 if "statsmodels" in peer else repeats)


def other_shapes(repeats: int) -> Iterator[dict]:
    """Small fits, as a bootstrap makes them, and a lasso with more columns than rows."""
    small, wide = Data(100, 5), Data(200, 2000)
    ours, with_ones = small.fits(), sm.add_constant(small.X)
    models = {"Gaussian": ("OLS", small.y), "logistic": ("Logit", small.labels), "Poisson": ("Poisson", small.counts)}
    for name, (model, y) in (models | {"Laplace": ("QuantReg", small.heavy), "Huber": ("RLM", small.heavy)}).items():
        options = {"disp": False} if model in ("Logit", "Poisson") else {}

        def theirs(model: str = model, y: np.ndarray = y, options: dict = options) -> object:
            return getattr(sm, model)(y, with_ones).fit(**options)

        yield compare(f"{name}, 100 × 5", ours[name], f"statsmodels {model}", theirs, 2, repeats=20 * repeats)
    theirs = Lasso(0.1, tol=1e-8, max_iter=100_000)
    yield compare(
        "lasso, 200 × 2,000", lambda: wide.lasso(0.1), "scikit-learn Lasso", lambda: theirs.fit(wide.X, wide.y)
    )


def scaling(small: Data, large: Data) -> Iterator[dict]:
    """Time and memory at ten times the rows."""
    for (name, few), many in zip(small.fits().items(), large.fits().values(), strict=True):
        (base,), (seconds,) = best_seconds(few, repeats=3), best_seconds(many, repeats=2)
        yield {
            "problem": name,
            "s": seconds,
            "time ratio": seconds / base,
            "memory / X": peak_bytes(many) / large.X.nbytes,
        }


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    m, repeats = (5_000, 1) if settings.quick else (100_000, 7)
    data = Data(m, 50)
    yield f"Linear models, {m:,} × 50", pd.DataFrame(peers(data, repeats))
    yield "Other shapes", pd.DataFrame(other_shapes(repeats))
    yield f"At {10 * m:,} × 50 (targets: 15 and 2.5)", pd.DataFrame(scaling(data, Data(10 * m, 50)))
