"""A matrix of responses: each is solved and proved alone, unless a constraint or a prior joins them."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.linear_model import MultiTaskLasso

import cvxstat as cs

rng = np.random.default_rng(0)
X = rng.random((30, 4))
Y = X @ rng.dirichlet(np.full(4, 0.3), 6).T + 0.1 * rng.normal(size=(30, 6)) + np.arange(6) / 10
WEIGHTS, OFFSET = rng.uniform(0.5, 2, 30), rng.normal(size=30) / 10
CONSTRAINTS = {
    "none": (lambda b: [], "batched pivoting"),
    "shares": (lambda b: [b >= 0, cp.sum(b, axis=0) == 1], "batched pivoting"),
    "own caps": (lambda b: [b >= -0.1, b <= np.linspace(0.1, 0.6, 6)], "batched pivoting"),
    "rising": (lambda b: [cp.diff(b, axis=0) >= 0], "batched pivoting"),
    "one response": (lambda b: [b[:, 2] >= 0.2], "each response alone"),
    "balls": (lambda b: [cp.norm(b, 1, axis=0) <= 0.5], "each response alone"),
    "joint": (lambda b: [cp.sum(b[0]) <= 0.1, cp.norm(b, "fro") <= 1], "constrained Newton"),
}


def plain(loss, constraint, penalty=lambda b: 0):
    b, intercept = cp.Variable((4, 6)), cp.Variable((1, 6))
    residuals = Y - OFFSET[:, None] - X @ b - np.ones((30, 1)) @ intercept
    constraints = constraint(b)
    problem = cp.Problem(cp.Minimize(cp.sum(WEIGHTS @ loss(residuals)) + penalty(b)), constraints)
    problem.solve(solver="CLARABEL", canon_backend="SCIPY")
    return problem.value, np.vstack([intercept.value, b.value]), constraints


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_least_squares_agrees_with_plain_cvxpy(name):
    constraint, method = CONSTRAINTS[name]
    value, params, stated = plain(lambda r: cp.square(r) / 2, constraint)
    problem = cs.regression(X, Y, weights=WEIGHTS, offset=OFFSET).subject_to(limits=constraint)
    fit = pickle.loads(pickle.dumps(problem.solve()))
    assert (fit.status, fit.method) == ("optimal", method)
    assert_allclose([fit.primal_value, fit.dual_value], value, rtol=1e-6)
    assert_allclose(fit.params, params, atol=2e-4)
    assert_allclose(fit.predict(X, offset=OFFSET), params[0] + X @ params[1:] + OFFSET[:, None], atol=2e-4)
    if len(stated) == 1:
        assert_allclose(fit.duals["limits"], stated[0].dual_value, atol=1e-3)
    assert problem.certify(fit.params).status == "optimal"
    assert problem.solve(solver="CLARABEL").primal_value == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (cs.Laplace(scale=2), lambda b: cp.sum(cp.abs(b)) / 2),
        (cs.GroupLaplace(scale=2, groups=range(4)), lambda b: cp.sum(cp.norm(b, 2, axis=1)) / 2),
    ],
    ids=["each alone", "joint"],
)
def test_other_noise_under_a_prior(prior, penalty):
    problem = cs.regression(
        sparse.csr_array(X), Y, noise=cs.Laplace(scale=1), prior=prior, weights=WEIGHTS, offset=OFFSET
    )
    fit = problem.subject_to(signs=lambda b: b >= 0).solve()
    assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(plain(cp.abs, lambda b: [b >= 0], penalty)[0]))


@pytest.mark.parametrize("name", ["none", "shares", "own caps"])
@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (cs.Gaussian(loc=0.1, scale=2), lambda b: cp.sum_squares(b - 0.1) / 8),
        (cs.Gaussian(cov=np.eye(4) + 1), lambda b: cp.sum_squares((np.eye(4) - (1 - 5**-0.5) / 4) @ b) / 2),
        (cs.Laplace(loc=0.1, scale=[2, 3, 4, np.inf]), lambda b: cp.sum(1 / np.arange(2, 5) @ cp.abs(b[:3] - 0.1))),
        ([cs.Laplace(scale=3), cs.Gaussian(scale=1)], lambda b: cp.sum(cp.abs(b)) / 3 + cp.sum_squares(b) / 2),
    ],
    ids=["ridge", "correlated", "lasso", "elastic net"],
)
def test_ridge_and_lasso_are_solved_in_one_batch(name, prior, penalty):
    constraint, _ = CONSTRAINTS[name]
    value, params, _ = plain(lambda r: cp.square(r) / 2, constraint, penalty)
    problem = cs.regression(X, Y, noise=cs.Gaussian(scale=1), prior=prior, weights=WEIGHTS, offset=OFFSET)
    fit = problem.subject_to(limits=constraint).solve()
    assert (fit.status, fit.iterations) == ("optimal", 1)
    assert_allclose([fit.primal_value, fit.dual_value], value, rtol=1e-6)
    assert_allclose(fit.params, params, atol=2e-4)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_collinear_spectra_are_unmixed_in_one_batch(noise):
    draws = np.random.default_rng(1)
    spectra = np.exp(-np.square(np.linspace(0, 1, 50)[:, None] - np.linspace(0, 1, 5)))
    pixels = spectra @ draws.normal(size=(5, 100)).clip(0) + noise * draws.normal(size=(50, 100))
    fit = cs.regression(spectra, pixels, intercept=False).subject_to(signs=lambda b: b >= 0).solve()
    assert (fit.status, fit.iterations) == ("optimal", 1)
    assert_allclose(fit.coef, np.transpose([optimize.nnls(spectra, y)[0] for y in pixels.T]), atol=1e-6)


def test_a_group_lasso_across_hundreds_of_responses():
    many = np.tile(Y, 150) * np.linspace(1, 2, 900)
    prior = cs.GroupLaplace(scale=0.05, groups=range(4))
    problem = cs.regression(X, many, noise=cs.Gaussian(scale=1), prior=prior)
    fit, expected = problem.solve(), MultiTaskLasso(20 / len(X), tol=1e-14).fit(X, many)
    assert fit.status == "optimal"
    assert_allclose(fit.params, np.vstack([expected.intercept_, expected.coef_.T]), atol=1e-6)
    assert problem.certify(fit.params * (1 + 1e-8)).status == "optimal"


@pytest.mark.parametrize("shape", [(30, 8), (12, 40)], ids=["tall", "wide"])
def test_groups_of_columns_across_responses_with_a_ridge_and_a_free_column(shape, monkeypatch):
    monkeypatch.delattr(cs.linear.responses.problem, "estimate")  # so that there is only the batch
    columns, responses, size = np.random.default_rng(1).normal(size=shape), Y[: shape[0]], shape[1]
    groups = cs.GroupLaplace(scale=dict.fromkeys(range(1, size // 2), 2), groups=np.arange(size) // 2)
    for ridge in (0, 1):
        b, intercept = cp.Variable((size, 6)), cp.Variable((1, 6))
        loss = cp.sum_squares(responses - columns @ b - np.ones((shape[0], 1)) @ intercept) / 2
        penalty = sum(cp.norm(b[j : j + 2], "fro") for j in range(2, size, 2)) / 2 + ridge * cp.sum_squares(b) / 2
        value = cp.Problem(cp.Minimize(loss + penalty)).solve("CLARABEL")
        prior = [groups, cs.Gaussian(scale=1)][: 1 + ridge]
        fit = cs.regression(columns, responses, noise=cs.Gaussian(scale=1), prior=prior).solve()
        assert (fit.status, fit.is_optimal.shape) == ("optimal", (6,))
        assert_allclose([fit.primal_value, fit.dual_value], value, rtol=1e-6)
        assert_allclose(fit.coef, b.value, atol=2e-4)


def test_a_faint_response_does_not_hide_behind_bright_ones():
    scaled = Y * np.geomspace(1e-12, 1e12, 6)
    fit = cs.regression(X, scaled, intercept=False).subject_to(signs=lambda b: b >= 0).solve()
    assert fit.is_optimal.all()
    assert_allclose(fit.coef, np.transpose([optimize.nnls(X, y)[0] for y in scaled.T]), rtol=1e-8)


def test_a_thousand_pixels_are_unmixed_in_one_batch():
    pixels = X @ rng.dirichlet(np.full(4, 0.3), 1000).T
    problem = cs.regression(X, pixels, intercept=False)
    fit = problem.subject_to(signs=lambda b: b >= 0, whole=lambda b: cp.sum(b, axis=0) == 1).solve()
    assert (fit.status, fit.iterations) == ("optimal", 1)
    assert_allclose(fit.predict(X), pixels, rtol=1e-9)


def test_labels_and_missing_rows():
    frame = pd.DataFrame(Y.copy(), columns=list("abcdef"))
    frame.loc[3, "e"] = np.nan
    with pytest.raises(cs.InputError, match="'e'"):
        cs.regression(X, frame)
    table = cs.regression(X, frame, missing="drop").subject_to(zero=lambda b: b[:, "b"] == 0).solve().to_frame()
    assert_allclose(table["b"], [np.delete(Y[:, 1], 3).mean(), 0, 0, 0, 0], atol=1e-12)


def test_an_error_names_its_response():
    problem = cs.regression(X, Y).subject_to(low=lambda b: b >= 0, high=lambda b: b <= np.array([1, 1, 1, -1, 1, 1]))
    with pytest.raises(cs.InfeasibleError, match="response 3"):
        problem.solve()
    with pytest.raises(cs.InputError, match="cluster"):
        cs.regression(X, Y, cluster=np.arange(30) % 5)


@pytest.mark.parametrize("noise", [cs.Gaussian(), cs.Laplace()])
def test_a_large_response_hides_no_error_in_a_small_one(noise):
    problem = cs.regression(X, Y * [1e7, 1, 1, 1, 1, 1], noise=noise).subject_to(signs=lambda b: b >= 0)
    fit = problem.solve()
    assert problem.certify(fit.params).status == "optimal"
    moved = fit.params.copy()
    moved[0, 1] += 0.1  # five standard errors of a mean
    assert problem.certify(moved).status == "inaccurate"
    moved[1, 1] = -0.01
    assert problem.certify(moved).broken == ("signs",)
    joined = problem.subject_to(slack=lambda b: cp.sum(b) <= 1e9).solve()
    assert joined.status == "optimal"
    assert_allclose(joined.coef[:, 1:], fit.coef[:, 1:], atol=1e-6)


def test_a_wild_row_does_not_loosen_the_other_coefficients_bounds():
    near = np.random.default_rng(0).random((50, 4))
    small = near @ np.random.default_rng(1).dirichlet(np.full(4, 0.3), 40).T
    small += 0.1 * np.random.default_rng(2).normal(size=small.shape)
    columns = sparse.block_diag([near, np.ones((1, 1))]).toarray()
    problem = cs.regression(columns, np.vstack([small, np.full(40, 1e15)]), intercept=False)
    expected = np.transpose([optimize.nnls(near, y)[0] for y in small.T])
    assert_allclose(problem.subject_to(signs=lambda b: b >= 0).solve().coef[:4], expected, atol=1e-9)


def test_a_wide_group_lasso_resolves_quiet_responses_beside_loud_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 90))
    Y = (X[:, :3] @ rng.normal(size=(3, 5)) + rng.normal(size=(40, 5))) * np.logspace(-4, 4, 5)
    rate = 0.2 * np.linalg.norm(X.T @ Y, axis=1).max()
    laws = {"noise": cs.Gaussian(scale=1), "prior": cs.GroupLaplace(scale=1 / rate)}
    fit = cs.regression(X, Y, intercept=False, **laws).solve()
    expected = MultiTaskLasso(rate / 40, fit_intercept=False, tol=1e-15, max_iter=10_000).fit(X, Y).coef_.T
    assert (fit.status, fit.method) == ("optimal", "group Newton")
    assert (np.linalg.norm(fit.coef - expected, axis=0) <= 1e-6 * np.linalg.norm(expected, axis=0)).all()
