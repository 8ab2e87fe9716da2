"""Sparse minus low rank, against the plain cvxpy form and factor analysis."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import cvxstat as cs


def factor_rows(m, n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n))
    X[:, 1] += X[:, 0]
    return X + rng.normal(size=(m, 1)) * rng.uniform(0.7, 1.3, n)


def plain(X, l1, latent, more=lambda P, S: []):
    n = X.shape[1]
    S, L = cp.Variable((n, n), symmetric=True), cp.Variable((n, n), PSD=True)
    loss = cp.trace((S - L) @ np.cov(X.T, bias=True)) - cp.log_det(S - L)
    loss += l1 * cp.sum(cp.abs(cp.multiply(1 - np.eye(n), S))) + latent * cp.trace(L)
    return cp.Problem(cp.Minimize(loss), more(S - L, S)).solve(solver="CLARABEL"), S.value, L.value


CASES = {
    "free": ({}, {}, lambda P, S: []),
    "zeros": ({"zeros": [(0, 1)]}, {}, lambda P, S: [S[0, 1] == 0]),
    "lower": ({"lower": 1.1}, {}, lambda P, S: [np.eye(P.shape[0]) / 1.1 >> P]),
    "sign": ({}, {"apart": lambda P: P[2, 3] >= 0}, lambda P, S: [P[2, 3] >= 0]),
}


@pytest.mark.parametrize(
    ("case", "n", "solver"), [*((case, 6, None) for case in CASES), ("sign", 11, None), ("zeros", 6, "CLARABEL")]
)
def test_the_optimum_is_the_plain_forms(case, n, solver):
    options, constraints, more = CASES[case]
    X = factor_rows(150, n)
    fit = cs.covariance(X, l1=0.12, latent=0.2, **options).subject_to(constraints).solve(solver=solver)
    value, S, L = plain(X, 0.12, 0.2, more)
    assert (fit.status, fit.binding) == ("optimal", tuple(constraints))
    assert fit.dual_value - 1e-6 <= value <= fit.primal_value + 1e-6
    np.testing.assert_allclose(fit.sparse, S, atol=2e-3)
    np.testing.assert_allclose(fit.low_rank, L, atol=2e-3)
    assert fit.rank == np.linalg.matrix_rank(L, 1e-4)
    assert fit.n_edges == np.count_nonzero(np.abs(np.triu(S, 1)) > 1e-5)


def test_a_dear_trace_gives_the_graphical_lasso():
    X = factor_rows(60, 10)
    fit = cs.covariance(X, l1=0.05, latent=100).solve()
    assert (fit.status, fit.rank) == ("optimal", 0)
    np.testing.assert_allclose(fit.precision, cs.covariance(X, l1=0.05).solve().precision, atol=2e-3)


def test_columns_may_outnumber_rows_and_differ_in_scale():
    fit = cs.covariance(factor_rows(8, 14) * np.geomspace(0.3, 30, 14), l1=0.2, latent=0.4).solve()
    assert fit.status == "optimal"
    assert pickle.loads(pickle.dumps(fit)).edges == fit.edges


def test_a_point_from_elsewhere_is_judged_whole_or_in_parts():
    problem = cs.covariance(factor_rows(150, 6), l1=0.12, latent=0.2)
    fit = problem.solve()
    assert problem.certify(fit.precision).status == problem.certify((fit.sparse, fit.low_rank)).status == "optimal"
    wasteful = problem.certify((fit.sparse + np.eye(6), fit.low_rank + np.eye(6)))
    assert wasteful.gap == pytest.approx(6 * 0.2, abs=1e-4)


def test_a_path_chooses_both_penalties():
    path = cs.covariance(factor_rows(80, 10)).path([0.8, 0.3, 0.1], latent=[20, 0.5, 0.001], cv=3)
    assert path.best_latent == 0.5
    assert path.latent_losses[0.5] == pytest.approx(path.to_frame()["cv_loss"].min())
    assert 1 <= path.best.rank < 5


def test_the_default_search_brackets_the_best_trace_penalty():
    losses = cs.covariance(factor_rows(80, 8), latent=1).path([0.8, 0.3], cv=3).latent_losses
    assert 0 < losses.argmin() < len(losses) - 1


@pytest.mark.parametrize("latent", [0, -1, "a"])
def test_a_trace_penalty_must_be_positive(latent):
    with pytest.raises(cs.InputError, match="latent"):
        cs.covariance(factor_rows(20, 3), latent=latent)
    with pytest.raises(cs.InputError, match="latent"):
        cs.covariance(factor_rows(20, 3)).path(latent=latent)
