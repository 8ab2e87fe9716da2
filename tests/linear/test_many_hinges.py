"""Sums of so many hinges that the interior-point method gives a barrier to only some."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

import cvxstat as cs
from cvxstat.linear.routes.hinged import interior


def uneven(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2))
    return X, X.sum(axis=1) + (0.1 + X[:, 0]) * rng.standard_t(3, rows)


@pytest.mark.parametrize("tau", [0.02, 0.5])
def test_a_quantile_agrees_with_its_dual_in_highs(tau):
    X, y = uneven(interior.MANY_HINGES, 0)
    dual = optimize.linprog(-y, A_eq=np.c_[X, np.ones(len(y))].T, b_eq=np.zeros(3), bounds=(tau - 1, tau))
    fit = cs.quantiles(X, y, taus=[tau]).solve()
    assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(-dual.fun, rel=1e-9))


@pytest.mark.parametrize("constraint", [None, lambda b: b[0] <= 1, lambda b: cp.norm(b, "fro") <= 3])
def test_quantiles_that_would_cross_agree_with_plain_cvxpy(monkeypatch, constraint):
    monkeypatch.setattr(interior, "MANY_HINGES", 0)
    problem = cs.quantiles(*uneven(120, 1), taus=np.arange(1, 10) / 10)
    problem = problem if constraint is None else problem.subject_to(limit=constraint)
    fit = problem.solve()
    expected = problem.to_cvxpy().solve(solver="CLARABEL")
    assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(expected, rel=1e-7))


@pytest.mark.parametrize(
    ("shape", "seed", "tau", "constraint"),
    [((300, 250), 0, 0.5, lambda b: cp.norm_inf(b) <= 0.03), ((250, 220), 126, 0.1, lambda b: cp.norm1(b) <= 1)],
)
def test_a_quantile_is_certified_though_few_rows_lie_on_it(shape, seed, tau, constraint):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    y = X @ rng.normal(size=shape[1]) / np.sqrt(shape[1]) + rng.normal(size=shape[0])
    assert cs.quantiles(X, y, taus=[tau]).subject_to(ball=constraint).solve().status == "optimal"
