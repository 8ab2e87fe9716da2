"""Bounds on raw columns, whose variances differ by 1e10."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import cvxstat as cs
from cvxstat.logdet.routes import default as routes


def beyond(lag, n):
    return np.abs(np.subtract.outer(range(n), range(n))) > lag


def test_banded_zeros_within_bounds_on_raw_data():
    X = load_breast_cancer().data
    fit = cs.covariance(X, zeros=beyond(2, 30), lower=1e-3, upper=0.05).solve()
    assert (fit.status, fit.method) == ("optimal", "interior point")
    assert not fit.precision[beyond(2, 30)].any()
    np.testing.assert_allclose(np.linalg.eigvalsh(fit.covariance)[[0, -1]], [1e-3, 0.05], rtol=1e-6)
    Y = np.cov(X.T, bias=True)
    assert np.sum(Y * fit.precision) - np.linalg.slogdet(fit.precision)[1] == pytest.approx(fit.dual_value, abs=3e-5)


def test_independent_columns_have_their_variances_clipped(autoregressive):
    X = autoregressive(0.9, 50, 12) * np.geomspace(1, 1e5, 12)
    fit = cs.covariance(X, zeros=beyond(0, 12), lower=30, upper=1e4).solve()
    assert (fit.status, fit.method) == ("optimal", "interior point")
    np.testing.assert_allclose(fit.covariance, np.diag(X.var(axis=0).clip(30, 1e4)), rtol=1e-5)


def test_a_condition_number_spreads_the_least_upper_bound(autoregressive):
    X = autoregressive(0.9, 35, 7) * np.geomspace(1, 1e5, 7)
    upper = X.var(axis=0) / 2
    fit = cs.covariance(X, zeros=beyond(0, 7), upper=np.diag(upper), max_condition=10).solve()
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.covariance, np.diag(np.minimum(upper, 10 * upper[0])), rtol=1e-5)


def test_a_large_bound_never_goes_to_clarabel(autoregressive, monkeypatch):
    """Its cone is dense whatever the zeros, and at a few hundred variables would exhaust the memory."""
    monkeypatch.setattr(routes, "proximal_newton", lambda *_: pytest.fail("Clarabel got the bound"))
    problem = cs.covariance(autoregressive(0.5, 100, 55), zeros=beyond(0, 55), lower=1)
    assert problem.subject_to(cap=lambda S: S[0, 0] <= 0.5).solve().covariance[0, 0] == pytest.approx(2, rel=1e-5)


def test_bounds_that_force_a_larger_condition_number():
    with pytest.raises(cs.InfeasibleError, match=r"'max_condition'.*at least 1e\+09"):
        cs.covariance(sample_cov=np.eye(2), lower=np.diag([0, 1e9]), upper=np.diag([1, 1e10]), max_condition=10)


def test_a_singular_covariance_in_single_precision(autoregressive):
    Y = np.cov((autoregressive(0.999, 10, 20) * np.geomspace(1, 1e5, 20)).T)
    fit = cs.covariance(sample_cov=Y.astype(np.float32), l1=1e-3).solve()
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.covariance.diagonal(), Y.diagonal(), rtol=1e-4)


def test_a_variance_bound_that_the_first_proposal_breaks(autoregressive):
    """No auxiliary values complete that proposal, and the search for some must not bring Clarabel down."""
    X = autoregressive(0.9, 30, 6, seed=31) * 10.0 ** np.array([2, 4, 5, 1, 0, 3]) * 1e-3
    cap = np.cov(X.T, bias=True).sum() / 2
    fit = cs.covariance(X, l1=0.1).subject_to(cap=lambda S: cp.matrix_frac(np.ones(6), S) <= cap).solve()
    assert fit.status == "optimal"
    assert fit.covariance.sum() == pytest.approx(cap, rel=1e-5)


@pytest.mark.parametrize(
    ("stated", "measure"),
    [
        (lambda S, cap: cp.matrix_frac(np.ones(5), S) <= cap, np.sum),
        (lambda S, cap: cp.tr_inv(S) <= cap, np.trace),
        (lambda S, cap: cp.lambda_min(S) >= 1 / cap, lambda R: np.linalg.norm(R, 2)),
        (lambda S, cap: S >> np.eye(5) / cap, lambda R: np.linalg.norm(R, 2)),
    ],
)
def test_a_matrix_inequality_holds_in_the_large_variances_too(autoregressive, stated, measure):
    X = autoregressive(0.9, 30, 5) * np.geomspace(1e-3, 1e2, 5)
    cap = measure(np.cov(X.T)) / 2
    fit = cs.covariance(X, l1=0.01).subject_to(cap=lambda S: stated(S, cap)).solve()
    assert fit.status == "optimal"
    assert measure(fit.covariance) == pytest.approx(cap, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1])
def test_a_bound_on_the_log_determinant_rescales_the_sample(autoregressive, unit):
    X = autoregressive(0.9, 30, 5) * np.geomspace(1, 1e5, 5) * unit
    Y = np.cov(X.T, bias=True)
    least = 5 * np.log(1.2) - np.linalg.slogdet(Y)[1]
    fit = cs.covariance(X).subject_to(entropy=lambda S: cp.log_det(S) >= least).solve()
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.covariance, Y / 1.2, rtol=1e-3)


def test_a_bound_on_logarithms_of_small_entries():
    variances = np.geomspace(1, 1e10, 4)
    least = 4 * np.log(1.2) - np.log(variances).sum()
    problem = cs.covariance(sample_cov=np.diag(variances))
    fit = problem.subject_to(volume=lambda S: cp.sum(cp.log(cp.diag(S))) >= least).solve()
    np.testing.assert_allclose(fit.covariance.diagonal(), variances / 1.2, rtol=1e-4)
    assert fit.duals["volume"] == pytest.approx(0.2, rel=1e-3)
