"""A time limit that runs out inside a factorisation, or inside the search for a scale."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import cvxstat as cs
from cvxstat.core import clock
from cvxstat.linalg import elimination, factor
from cvxstat.linear.existence import identification
from cvxstat.problems.run import Run

UNIT = cs.Gaussian(scale=1)


@pytest.fixture
def short_is_long(monkeypatch):
    """Small matrices are factorised as large ones are."""
    monkeypatch.setattr(factor, "LONG", 10)
    monkeypatch.setattr(factor, "PANEL", 16)
    monkeypatch.setattr(elimination, "LONG", 10)


def mixed_graph(n_columns, n_rows):
    """Three entries in each row, in columns that follow no order."""
    rng = np.random.default_rng(0)
    columns = np.r_[np.arange(n_columns), rng.integers(n_columns, size=3 * n_rows - n_columns)]
    X = sparse.csr_array((rng.normal(size=3 * n_rows), (np.repeat(np.arange(n_rows), 3), columns)))
    return X, rng.normal(size=n_rows)


def problems():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 20))
    y = X[:, 0] + rng.normal(size=300)
    frame = pd.DataFrame({"y": y, "x": X[:, 0], "g": rng.integers(20, size=300), "h": rng.integers(15, size=300)})
    return {
        "least squares": cs.regression(X, y),
        "logistic": cs.logistic(X, y > 0),
        "signs": cs.logistic(X, y > 0).subject_to(signs=lambda b: b >= 0),
        "median": cs.regression(X, y, noise=cs.Laplace()),
        "Huber": cs.regression(X, y, noise=cs.Huber()),
        "counts": cs.glm("k ~ s(x)", frame.assign(k=rng.negative_binomial(2, 0.4, 300)), family=cs.NegativeBinomial()),
        "pooled": cs.regression("y ~ x + (1 | g) + (1 | h)", frame),
    }


@pytest.mark.usefixtures("short_is_long")
def test_panels_give_the_factor_that_lapack_does():
    X = np.random.default_rng(0).normal(size=(80, 40))
    assert factor.Cholesky.of(X.T @ X).root == pytest.approx(np.linalg.cholesky(X.T @ X).T)
    assert factor.Cholesky.of(X.T @ X - 60 * np.eye(40)) is None


@pytest.mark.usefixtures("short_is_long")
@pytest.mark.filterwarnings("ignore::cvxstat.AccuracyWarning")
@pytest.mark.parametrize("name", problems())
def test_wherever_time_runs_out_the_status_and_the_bound_are_true(name, monkeypatch):
    problem = problems()[name]
    best = problem.solve()
    for looks in (0, 1, 2, 3, 5, 8, 13, 21, 34):
        ticks = itertools.count()
        monkeypatch.setattr(clock, "is_overdue", lambda: clock._due.get() < np.inf and next(ticks) >= looks)  # noqa: B023
        monkeypatch.setattr(Run, "expired", property(lambda _: next(ticks) >= looks))  # noqa: B023
        fit = problem.solve(time_limit=1000)
        assert np.isfinite(fit.coef).all()
        if name in ("counts", "pooled"):  # whose objectives depend on how far the search for strengths came
            continue
        if fit.status == "optimal":
            assert fit.coef == pytest.approx(best.coef, abs=1e-3)
        assert name == "Huber" or fit.dual_value <= best.primal_value * (1 + 1e-12)


@pytest.mark.filterwarnings("ignore::cvxstat.AccuracyWarning")
@pytest.mark.parametrize("name", problems())
def test_a_fit_whose_rank_was_not_checked_in_time_is_not_optimal(name, monkeypatch):
    monkeypatch.setattr(identification, "require_full_rank", lambda _: clock.require_time())
    fit = problems()[name].solve(time_limit=0)
    assert fit.status == "inaccurate"
    assert "inaccurate" in str(fit)


def test_a_fit_whose_scale_was_not_found_in_time_is_not_optimal():
    with pytest.warns(cs.AccuracyWarning, match="time limit"):
        fit = problems()["Huber"].solve(time_limit=0, tol=0.5)
    assert fit.status == "inaccurate"


def test_a_well_mixed_graph_under_a_ridge_needs_no_factor():
    X, y = mixed_graph(12_000, 30_000)
    fit = cs.regression(X, y, noise=UNIT, prior=UNIT).solve()
    assert fit.method == "conjugate gradients"
    assert fit.coef == pytest.approx(Ridge(tol=1e-12).fit(X, y).coef_, abs=1e-7)


def test_without_a_prior_it_is_refused_at_once():
    with pytest.raises(cs.InputError, match="fill in"):
        cs.regression(*mixed_graph(12_000, 50_000)).solve()
