"""Missing values by maximum likelihood, against closed forms and SciPy's density."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cvxstat as cs


def with_gaps(m, n, share, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n)) + rng.normal(size=(m, 1)) + 3
    X[:, 1:][rng.random((m, n - 1)) < share] = np.nan
    return X


def loglik(X, mean, covariance):
    total = 0.0
    for seen in np.unique(~np.isnan(X), axis=0):
        rows = X[(~np.isnan(X) == seen).all(axis=1)][:, seen]
        total += np.sum(stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(rows))
    return total


@pytest.mark.parametrize(("n_rows", "cut", "unit"), [(400, 0.0, 1.0), (20_000, -2.0, 1e6)])
def test_one_incomplete_column_is_a_regression_on_the_other(n_rows, cut, unit):
    """With the second cut, 2% of the rows are whole, and plain EM needs many thousands of steps."""
    rng = np.random.default_rng(1)
    first = rng.normal(size=n_rows)
    second = unit * (0.8 * first + rng.normal(size=n_rows))
    seen = first < cut
    line = stats.linregress(first[seen], second[seen])
    residual = np.var(second[seen] - line.slope * first[seen])
    fit = cs.covariance(np.c_[first, np.where(seen, second, np.nan)], missing="model").solve()
    assert (fit.status, fit.dual_value) == ("stationary", -np.inf)
    assert -fit.precision[0, 1] / fit.precision[1, 1] == pytest.approx(line.slope, abs=0.05 * line.stderr)
    assert 1 / fit.precision[1, 1] == pytest.approx(residual, rel=1e-3)
    assert fit.mean[1] == pytest.approx(line.intercept + line.slope * first.mean(), abs=0.05 * line.intercept_stderr)


@pytest.mark.parametrize(
    ("options", "constraints"),
    [
        ({"l1": 0.2, "zeros": [(0, 1)]}, {}),
        ({"lower": 1.2, "mean": 3}, {}),
        ({"l1": 0.2, "latent": 0.1}, {}),
        ({}, {"tied": lambda S: S[0, 1] == S[2, 3]}),
    ],
)
def test_the_estimate_is_optimal_for_the_observed_likelihoods_own_gradient(options, constraints):
    X = with_gaps(80, 4, 0.3)
    fit = cs.covariance(X, missing="model", **options).subject_to(constraints).solve()
    assert fit.status == "stationary"
    assert fit.loglik == pytest.approx(loglik(X, fit.mean, fit.covariance))

    def slope(change):
        ends = [loglik(X, fit.mean, np.linalg.inv(fit.precision + sign * 1e-5 * change)) for sign in (-1, 1)]
        return (ends[0] - ends[1]) / (1e-5 * len(X))

    units = np.eye(4)
    gradient = np.array([[slope((np.outer(a, b) + np.outer(b, a)) / 2) for a in units] for b in units])
    tangent = cs.covariance(sample_cov=fit.covariance + gradient, **options).subject_to(constraints)
    np.testing.assert_allclose(tangent.solve().precision, fit.precision, atol=2e-3)


def test_a_pair_that_is_never_seen_together_is_named():
    frame = pd.DataFrame(with_gaps(100, 3, 0), columns=["age", "before", "after"])
    frame.loc[:49, "before"] = frame.loc[50:, "after"] = np.nan
    with pytest.raises(cs.NoEstimateError, match="both 'before' and 'after'"):
        cs.covariance(frame, missing="model").solve()
    for settled in {"l1": 0.01}, {"zeros": [("before", "after")]}:
        fit = cs.covariance(frame, missing="model", **settled).solve()
        assert (fit.status, list(fit.edges)) == ("stationary", [("age", "before"), ("age", "after")])


def test_a_likelihood_without_a_maximum_is_refused():
    X = with_gaps(50, 3, 0)
    X[3:, 2] = np.nan  # a plane fits these three rows exactly
    with pytest.raises(cs.NoEstimateError, match="x2"):
        cs.covariance(X, missing="model").solve()


def test_a_path_scores_what_was_observed():
    path = cs.covariance(with_gaps(60, 4, 0.3), missing="model").path([5, 0.1], cv=3)
    assert ([fit.n_edges for fit in path], path.best_l1) == ([0, 6], 0.1)


def test_rows_that_are_left_out_are_counted():
    X = with_gaps(40, 3, 0)
    X[:2] = np.nan
    X[2:5, 1] = np.nan
    for missing, used in ("model", 38), ("drop", 35):
        fit = cs.covariance(X, missing=missing).solve()
        assert (fit.n_obs, fit._facts()["rows dropped"]) == (used, 40 - used)


def test_dropping_nearly_every_row_is_refused():
    X = with_gaps(200, 4, 0)
    X[2:, 1] = np.nan
    with pytest.raises(cs.InputError, match="x1"):
        cs.covariance(X, l1=0.1, missing="drop")


def test_what_cannot_be_modelled_is_refused():
    X = with_gaps(30, 3, 0.2)
    problem = cs.covariance(X, missing="model")
    for call in problem.to_cvxpy, lambda: problem.certify(np.eye(3)):
        with pytest.raises(cs.InputError, match="not convex"):
            call()
    with pytest.raises(cs.InputError, match="no value at all for 'x3'"):
        cs.covariance(np.c_[X, np.full(30, np.nan)], missing="model")
    with pytest.raises(cs.InputError, match="inf"):
        cs.covariance(np.r_[X, [[0, np.inf, 0]]], missing="model")
    with pytest.raises(cs.InputError, match="needs the rows"):
        cs.covariance(sample_cov=np.eye(2), missing="model")


def test_new_rows_with_gaps_are_scored_on_what_they_hold():
    X = with_gaps(80, 4, 0.3)
    fit = cs.covariance(X[:60], l1=0.1, missing="model").solve()
    new = np.vstack([X[60:], np.full(4, np.nan)])
    assert fit.score(new, missing="model") == pytest.approx(loglik(X[60:], fit.mean, fit.covariance) / 20)
    with pytest.raises(cs.InputError, match="missing value"):
        fit.score(new)
    with pytest.raises(cs.InputError, match='missing="model"'):
        cs.covariance(X)
