"""Total least squares, against the singular value decomposition and a general optimiser."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import cvxstat as cs

X = np.array([2.0, -1.0, 0.5])


def data(seed=0, m=60):
    rng = np.random.default_rng(seed)
    G = rng.normal(size=(m, 3))
    return G + 0.3 * rng.normal(size=(m, 3)), 1 + G @ X + 0.6 * rng.normal(size=m)


def objective(v, H, y, ratios):
    return np.sum((y - v[0] - H @ v[1:]) ** 2) / (1 + np.sum(v[1:] ** 2 / ratios))


@given(st.integers(0, 10**6), st.lists(st.integers(-8, 8), min_size=4, max_size=4))
def test_the_smallest_singular_vector_in_any_units(seed, powers):
    (H, y), units, unit = data(seed), 10.0 ** np.array(powers[:3]), 10.0 ** powers[3]
    table = np.c_[2 * H, y]
    _, values, vectors = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    fit = cs.total_least_squares(H * units, y * unit, variance_ratio=4 * (unit / units) ** 2).solve()
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef * units / unit, -2 * vectors[-1, :3] / vectors[-1, 3], rtol=1e-8)
    assert [fit.primal_value, fit.dual_value] == pytest.approx([(values[-1] * unit) ** 2] * 2, rel=1e-9, abs=0)


def test_exact_columns():
    H, y = data()
    found = optimize.minimize(objective, [1, *X], (H, y, np.array([4, np.inf, 4])))
    fit = cs.total_least_squares(H, y, variance_ratio=4, exact="x1").solve()
    np.testing.assert_allclose(fit.params, found.x, atol=1e-5)
    fit = cs.total_least_squares(H, y, variance_ratio=4, exact=range(3), intercept=False).solve()
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(H, y)[0])


def test_a_binding_constraint_weakens_the_claim():
    H, y = data()
    problem = cs.total_least_squares(H, y, variance_ratio=4)
    fit = problem.subject_to(ball=lambda b: cp.norm(b) <= 2).solve()
    ball = {"type": "ineq", "fun": lambda v: 2 - np.linalg.norm(v[1:])}
    found = optimize.minimize(objective, [1, *X / 2], (H, y, 4), constraints=ball, tol=1e-12)
    assert (fit.status, fit.binding) == ("stationary", ("ball",))
    assert fit.dual_value < fit.primal_value == pytest.approx(found.fun)
    assert problem.subject_to(ball=lambda b: cp.norm(b) <= 20).solve().status == "optimal"


def test_standard_errors_match_the_scatter_of_estimates():
    tables = [cs.total_least_squares(*data(seed, 300), variance_ratio=4).solve().to_frame() for seed in range(150)]
    scores = [(table["estimate"] - [1, *X]) / table["stderr"] for table in tables]
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(scores), axis=0)), 1, atol=0.17)


def test_failures_name_their_cause():
    with pytest.raises(cs.NoEstimateError, match="errors alone explain"):
        cs.total_least_squares([1, -1, 1, -1], [2, 2, -2, -2], variance_ratio=1).solve()
    with pytest.raises(cs.InputError, match="variance_ratio must be above 0"):
        cs.total_least_squares(*data(), variance_ratio=0)
    with pytest.raises(cs.InputError, match="exact refers to the column 7"):
        cs.total_least_squares(*data(), variance_ratio=1, exact=[7])
