"""Constraints on more columns than rows: whether the optimum is unique, and how many parameters it has."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse

import cvxstat as cs
from cvxstat.linalg.ties import without_ties

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 300))
Y = 3 * X[:, :10].sum(axis=1) + RNG.normal(size=20)

SETS = {
    "simplex": lambda size: lambda b: [b >= 0, cp.sum(b) == size],
    "diamond": lambda size: lambda b: cp.norm1(b) <= size,
    "ball": lambda size: lambda b: cp.norm(b) <= size,
    "squares": lambda size: lambda b: cp.sum_squares(b) <= size**2,
    "order": lambda size: lambda b: [cp.diff(b) >= 0, b >= -size / 100, b <= size / 100],
}


@pytest.mark.parametrize("factory", [cs.regression, cs.logistic])
@pytest.mark.parametrize("name", SETS)
def test_a_small_set_decides_the_estimate(name, factory):
    problem = factory(X, Y if factory is cs.regression else Y > 0).subject_to(within=SETS[name](0.5))
    fit, plain = problem.solve(), problem.to_cvxpy()
    plain.solve(solver="CLARABEL")
    assert fit.status == "optimal"
    assert fit.coef == pytest.approx(plain.var_dict["coef"].value, abs=1e-3)


@pytest.mark.parametrize("name", ["simplex", "diamond", "ball", "squares"])
def test_a_large_set_holds_many_exact_fits(name):
    with pytest.raises(cs.NoEstimateError, match="not identified"):
        cs.regression(X, Y).subject_to(within=SETS[name](100)).solve()


def test_a_repeated_column_on_the_face_is_not_identified():
    used = cs.regression(X, Y).subject_to(within=SETS["diamond"](2)).solve().coef.argmax()
    with pytest.raises(cs.NoEstimateError, match="not identified"):
        cs.regression(np.column_stack([X, X[:, used]]), Y).subject_to(within=SETS["diamond"](2)).solve()


def test_a_column_outside_the_set_can_still_separate():
    separating = np.column_stack([X, (Y > 0) & (np.arange(20) < 6)])
    with pytest.raises(cs.NoEstimateError, match="rises for ever along 'x300'"):
        cs.logistic(separating, Y > 0).subject_to(within=lambda b: cp.norm1(b[:300]) <= 0.5).solve()


@pytest.mark.parametrize("name", ["simplex", "diamond"])
def test_aic_counts_the_entries_that_are_not_zero(name):
    fit = cs.regression(X, Y).subject_to(within=SETS[name](2)).solve()
    on_face = np.count_nonzero(np.abs(fit.coef) > 1e-7) - 1
    assert fit.n_params == on_face + 2  # the intercept and the scale


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 30))
def test_solving_the_short_equations_first_keeps_the_solutions(seed, n_equations):
    rng = np.random.default_rng(seed)
    equations = np.zeros((n_equations, 25))
    for row in equations:
        columns = rng.choice(25, rng.choice([1, 2, 2, 2, 5]), replace=False)
        row[columns] = rng.choice([-2, -1, 1, 2], len(columns))
    equations /= np.linalg.norm(equations, axis=1, keepdims=True)
    basis, left = without_ties(sparse.csr_array(equations), 1e-9)
    found = basis @ linalg.null_space(np.vstack([left.toarray(), np.zeros(left.shape[1])]), 1e-9)
    expected = linalg.null_space(equations, 1e-9)
    assert found @ found.T == pytest.approx(expected @ expected.T, abs=1e-9)
