"""Tests of what a model assumes."""

import numpy as np
import pytest
import statsmodels.api as sm

import cvxstat as cs
from cvxstat.inference.assumptions.check import score_test


def tobit(seed, unevenness, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=600)
    y = x + rng.normal(size=600) * np.exp(unevenness * x)
    return cs.interval_regression(x[:, None], np.c_[np.where(y < 0, -np.inf, y), np.maximum(y, 0)], **options).solve()


def test_the_score_test_of_an_added_column_is_wooldridges():
    rng = np.random.default_rng(0)
    X, Z, y = sm.add_constant(rng.normal(size=(50, 2))), rng.normal(size=(50, 2)), rng.normal(size=50)
    residuals = sm.OLS(y, X).fit().resid[:, None]
    products = residuals * (Z - X @ np.linalg.lstsq(X, Z)[0])
    test = score_test(residuals * Z, residuals * X, X.T @ Z, X.T @ X)
    assert 2 * test.statistic == pytest.approx(50 - sm.OLS(np.ones(50), products).fit().ssr)


@pytest.mark.parametrize("noise", [cs.Gaussian(), cs.Gaussian(scale=1)])
def test_a_true_noise_law_is_seldom_rejected(noise):
    p_values = [tobit(seed, 0, noise=noise).assumptions["noise law"].p_value for seed in range(20)]
    assert min(p_values) > 0.001
    assert 0.3 < np.mean(p_values) < 0.7


def test_uneven_noise_under_censoring_warns_beside_the_table():
    fit = tobit(0, 0.6)
    assert "test of noise law" in repr(fit)
    assert "contradict the model's noise law" in repr(fit)
    with pytest.warns(cs.AccuracyWarning, match="noise law"):
        fit.to_frame()
