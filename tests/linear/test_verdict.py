"""`optimal` speaks of the estimate: it lies within a twentieth of a standard error of the exact optimum."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import cvxstat as cs


def two_groups(n_small, n_large, large, spread):
    rng = np.random.default_rng(1)
    means = np.r_[np.full(n_small, 4.0), large * rng.gamma(1 / spread**2, spread**2, n_large)]
    return np.r_[np.zeros(n_small), np.ones(n_large)][:, None], rng.poisson(means)


@pytest.mark.parametrize("spread", [1e-9, 0.5], ids=["Poisson", "overdispersed"])
@pytest.mark.parametrize(("n_small", "n_large", "large"), [(25, 4000, 1e7), (40, 40, 1e12), (1500, 600, 1e5)])
def test_small_counts_beside_large_ones_get_their_own_mean(n_small, n_large, large, spread):
    X, y = two_groups(n_small, n_large, large, spread)
    fit = cs.poisson(X, y).solve()
    assert (fit.status, fit.iterations < 50) == ("optimal", True)
    assert fit.predict([[0], [1]]) == pytest.approx([y[:n_small].mean(), y[n_small:].mean()], rel=1e-3)


@given(st.floats(-8, 8), st.floats(-4, 4), st.sampled_from([0.01, 1.0, 30.0]))
def test_the_distance_is_in_standard_errors_whatever_the_units(log_unit, log_weight, errors_away):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(20_000, 2))
    y = 10**log_unit * (X @ [1, -1] + rng.normal(size=len(X)))
    peer = sm.OLS(y, sm.add_constant(X)).fit()
    problem = cs.regression(X, y, weights=np.full(len(X), 10**log_weight))
    judged = problem.certify(peer.params + errors_away * peer.bse * [0, 1, 0], tol=0.1)
    assert judged.distance == pytest.approx(errors_away, rel=0.1)
    assert (judged.status == "optimal") == (errors_away < 0.05)


def test_large_counts_do_not_excuse_a_wrong_coefficient():
    X, y = two_groups(50, 50, 1e9, 1e-9)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()
    judged = cs.poisson(X, y).certify(peer.params + peer.bse[0] * np.array([1, -1]))
    assert judged.gap < 1e-9 * abs(judged.primal_value)
    assert (judged.status, judged.distance) == ("inaccurate", pytest.approx(1, rel=0.05))


@pytest.mark.parametrize("rows", [40, 400])
@pytest.mark.parametrize("wild", [1e9, -1e30])
@pytest.mark.parametrize("noise", [cs.Quantile(tau=0.3), cs.Huber(scale=1)], ids=["quantile", "Huber"])
def test_only_the_side_of_a_wild_response_matters(noise, wild, rows):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(rows, 2))
    y = X @ [2, 1] + rng.normal(size=rows)
    y[0] = 50 * np.sign(wild)
    plain = cs.regression(X, y, noise=noise).to_cvxpy()
    plain.solve(solver="CLARABEL")
    expected = plain.var_dict["coef"].value
    y[0] = wild
    problem = cs.regression(X, y, noise=noise)
    fit = problem.solve()
    assert (fit.status, fit.coef) == ("optimal", pytest.approx(expected, abs=1e-4))
    assert problem.certify(fit.params + 0.3).status == "inaccurate"
    with warnings.catch_warnings(action="ignore"):
        named = problem.solve(solver="CLARABEL")
    assert named.status == "inaccurate" or named.coef == pytest.approx(expected, abs=0.01)


def test_a_point_just_off_a_bound_is_judged_by_its_distance():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(300, 3))
    y = X @ [1, 0.5, -1] + 1e-3 * rng.normal(size=300)
    best = optimize.nnls(X, y)[0]
    problem = cs.regression(X, y, intercept=False).subject_to(signs=lambda b: b >= 0)
    assert problem.certify(best).distance < 1e-6
    assert problem.certify(best + np.array([0, 0, 0.1]), tol=0.5).status == "inaccurate"


@pytest.mark.parametrize("taus", [None, [0.25, 0.5, 0.75]])
def test_the_residuals_of_a_group_in_small_units_are_not_ties(taus):
    rng = np.random.default_rng(0)
    X = np.repeat(np.eye(2), 100, axis=0)
    y = rng.normal(size=200) * (X @ [1, 1e9])
    problem = cs.quantiles(X, y, taus=taus, intercept=False) if taus else cs.regression(X, y, intercept=False)
    fit = problem.solve()
    assert fit.status == "optimal"
    assert problem.certify(fit.params - 0.5).status == "inaccurate"  # about four standard errors of the small group


def test_a_minimax_fit_is_decided_by_its_wild_row():
    x = np.tile([0.0, 1.0, 2.0], 100)
    y = np.r_[1e50, np.sin(np.arange(299))]
    fit = cs.regression(np.c_[x, x**2], y, noise=cs.Uniform()).solve()
    assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(5e49))
