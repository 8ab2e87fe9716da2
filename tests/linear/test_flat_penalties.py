"""A quadratic penalty that is flat in some directions takes the smooth routes, and the proofs of existence see it."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import cvxstat as cs

Y = np.random.default_rng(0).normal(size=200)
NODES = np.eye(4)[np.arange(200) % 4]
NEIGHBOURS = cs.Penalty(lambda b: cp.sum_squares(cp.diff(b)) / 2)  # a chain's Laplacian, which is flat along a constant


@pytest.mark.parametrize("n_nodes", [12, 600])
def test_a_flat_quadratic_penalty_decides_nodes_without_rows(n_nodes):
    nodes = np.eye(n_nodes)[::3]
    y = np.sin(np.arange(len(nodes)))
    fit = cs.regression(nodes, y, noise=cs.Gaussian(scale=1), prior=NEIGHBOURS, intercept=False).solve()
    edges = np.diff(np.eye(n_nodes), axis=0)
    assert (fit.status, fit.method) == ("optimal", "QR")
    assert_allclose(fit.coef, np.linalg.solve(nodes.T @ nodes + edges.T @ edges, y @ nodes), atol=1e-10)


@pytest.mark.parametrize("loose", [{}, {"ball": lambda b: cp.norm(b) <= 50}, {"signs": lambda b: b >= 0}])
def test_a_flat_quadratic_penalty_does_not_part_its_constant_from_the_intercept(loose):
    problem = cs.regression(NODES, Y, noise=cs.Gaussian(scale=1), prior=NEIGHBOURS)
    with pytest.raises(cs.NoEstimateError, match="not identified"):
        problem.subject_to(loose).solve()
    assert problem.subject_to(centred=lambda b: cp.sum(b) == 0).solve().status == "optimal"


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_a_flat_quadratic_penalty_stops_separation_only_where_it_rises(solver):
    one_node = np.maximum(Y > 0, NODES[:, 0])
    assert cs.logistic(NODES, one_node, prior=NEIGHBOURS, intercept=False).solve(solver=solver).status == "optimal"
    with pytest.raises(cs.NoEstimateError, match="rises for ever"):
        cs.logistic(NODES, np.ones(len(NODES)), prior=NEIGHBOURS, intercept=False).solve(solver=solver)


@pytest.mark.parametrize("strength", [1e8, 1e12])
def test_a_strong_penalty_hides_no_slope_along_its_flat_directions(strength):
    straight = cs.Penalty(lambda b: strength * cp.sum_squares(cp.diff(b, 2)))
    rising = np.maximum(Y > 0, 1 - NODES[:, 0])
    with pytest.raises(cs.NoEstimateError, match="rises for ever"):
        cs.logistic(NODES[:8], [0, 1, 1, 1, 1, 1, 1, 1], prior=straight, intercept=False).solve()
    rising[3] = 0
    fit = cs.logistic(NODES, rising, prior=straight, intercept=False).solve()
    line = cs.logistic(NODES @ np.arange(4.0)[:, None], rising).solve()
    assert fit.dual_value <= line.primal_value + 1e-10
    assert_allclose(fit.coef, line.intercept + line.coef * np.arange(4), atol=1e-5)


def test_a_weak_flat_penalty_stops_separation_among_many_columns():
    X = np.random.default_rng(0).normal(size=(100, 80))
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    fit = cs.logistic(X, y, prior=cs.Penalty(lambda b: 1e-6 * cp.sum_squares(cp.diff(b)))).solve()
    edges = np.diff(np.eye(80), axis=0)
    residuals = y - expit(X @ fit.coef + fit.intercept)
    assert fit.status == "optimal"
    assert_allclose(residuals @ X, 2e-6 * edges.T @ edges @ fit.coef, atol=1e-8)
