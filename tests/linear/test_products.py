"""Hessians that are known by their products, and the active set on collinear columns."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse, special
from sklearn.linear_model import Lasso, LogisticRegression

import cvxstat as cs
from cvxstat.linalg.updating import KnownEntries
from cvxstat.linear.objectives import objective_of
from cvxstat.linear.objectives.in_memory import LEAST_BLOCKED, InMemory
from cvxstat.rows import sparse_hessians

UNIT = cs.Gaussian(scale=1)


def word_counts(n_rows, n_words, in_row=12):
    rng = np.random.default_rng(0)
    frequencies = 1 / (10 + np.arange(n_words))
    words = rng.choice(n_words, n_rows * in_row, p=frequencies / frequencies.sum()).astype(np.int32)
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), in_row)
    X = sparse.csr_array((rng.integers(1, 3, len(words)).astype(float), (rows, words)), (n_rows, n_words))
    return X, X[:, :50] @ rng.normal(size=50) + rng.normal(size=n_rows)


def classes(n_rows=400, n_columns=19, n_classes=7):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1))
    utilities = X @ rng.normal(0, 0.3, (n_columns, n_classes)) + rng.gumbel(size=(n_rows, n_classes))
    return X, utilities.argmax(axis=1)


@pytest.mark.parametrize("n_rows", [900, 2000])
def test_a_weighted_ridge_on_word_counts_solves_the_normal_equations(n_rows):
    X, y = word_counts(n_rows, 1200)
    weights = np.random.default_rng(1).uniform(0.5, 2, n_rows)
    fit = cs.regression(X, y, noise=UNIT, prior=UNIT, weights=weights).solve()
    A = np.column_stack([np.ones(n_rows), X.toarray()])
    expected = np.linalg.solve((A.T * weights) @ A + np.diag(np.arange(1201) > 0), A.T @ (weights * y))
    assert (fit.status, fit.method) == ("optimal", "conjugate gradients")
    np.testing.assert_allclose(fit.params, expected, atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).coef, fit.coef)


def test_least_squares_on_word_counts_has_its_textbook_errors():
    X, y = word_counts(4000, 1000, in_row=25)
    fit = cs.regression(X, y, noise=UNIT, errors="model").solve()
    A = np.column_stack([np.ones(4000), X.toarray()])
    inverse = np.linalg.inv(A.T @ A)
    np.testing.assert_allclose(fit.params, inverse @ (y @ A), atol=1e-6)
    np.testing.assert_allclose(fit.to_frame()["stderr"], np.sqrt(inverse.diagonal()), rtol=1e-6)


def test_ridge_logistic_on_word_counts_agrees_with_scikit_learn():
    X, y = word_counts(1500, 1500)
    fit = cs.logistic(X, y > 0, prior=UNIT).solve()
    theirs = LogisticRegression(tol=1e-12, solver="newton-cg").fit(X, y > 0)
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef, theirs.coef_[0], atol=1e-6)


def test_a_lasso_path_on_word_counts_agrees_with_scikit_learn():
    X, y = word_counts(1500, 4000)
    strengths = np.geomspace(300, 8, 6)
    path = cs.regression(X, y, noise=UNIT, prior=cs.Laplace(scale=1)).path(strengths)
    for fit, strength in zip(path, strengths, strict=True):
        assert fit.status == "optimal"
        np.testing.assert_allclose(fit.coef, Lasso(strength / 1500, tol=1e-12).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("constraint", "method"),
    [
        (lambda b: b >= 0, "active set"),
        (lambda b: cp.sum(b) == 100, "range space"),
        (lambda b: cp.diff(b[:8]) >= 0, "range space"),
        (lambda b: cp.norm(b[:5]) <= 0.5, "range space"),
    ],
)
def test_constraints_on_word_counts_agree_with_cvxpy(constraint, method):
    X, y = word_counts(700, 1400, in_row=6)
    fit = cs.regression(X, y, noise=UNIT, prior=UNIT).subject_to(rule=constraint).solve()
    b, intercept = cp.Variable(1400), cp.Variable()
    rule = constraint(b)
    plain = cp.Problem(cp.Minimize((cp.sum_squares(X @ b + intercept - y) + cp.sum_squares(b)) / 2), [rule])
    plain.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    assert (fit.status, fit.method) == ("optimal", method)
    np.testing.assert_allclose(fit.coef, b.value, atol=1e-3)
    np.testing.assert_allclose(fit.primal_value, plain.value, rtol=1e-7)
    np.testing.assert_allclose(fit.duals["rule"], rule.dual_value, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    "constraint",
    [
        lambda b: [cp.sum(b) == 5],
        lambda b: [b >= 0, cp.sum(b) == 10],
        lambda b: [cp.diff(b[:8]) >= 0],
        lambda b: [cp.sum(b[:100]) <= 1, cp.sum(b[50:]) <= 1000],
    ],
)
def test_an_elastic_net_on_word_counts_under_linear_constraints_agrees_with_cvxpy(constraint):
    X, y = word_counts(700, 1400, in_row=6)
    problem = cs.regression(X, y, noise=UNIT, prior=[UNIT, cs.Laplace(scale=1)])
    fit = problem.subject_to(rule=constraint).solve()
    b, intercept = cp.Variable(1400), cp.Variable()
    rules = constraint(b)
    objective = (cp.sum_squares(X @ b + intercept - y) + cp.sum_squares(b)) / 2 + cp.norm1(b)
    plain = cp.Problem(cp.Minimize(objective), rules)
    plain.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    assert (fit.status, fit.method, fit.binding) == ("optimal", "multipliers", ("rule",))
    np.testing.assert_allclose(fit.coef, b.value, atol=1e-3)
    np.testing.assert_allclose(fit.primal_value, plain.value, rtol=1e-8)
    if rules[-1].size == 1:  # the prices of an order are not unique where its entries are 0
        price = fit.duals["rule"][-1] if len(rules) > 1 else fit.duals["rule"]
        np.testing.assert_allclose(price, rules[-1].dual_value, atol=1e-4)


def test_nearly_parallel_equalities_on_word_counts_pass_to_another_route():
    X, y = word_counts(700, 1400, in_row=6)
    problem = cs.regression(X, y, noise=UNIT, prior=[UNIT, cs.Laplace(scale=1)])
    problem = problem.subject_to(total=lambda b: cp.sum(b) == 0)
    fit = problem.subject_to(tilted=lambda b: cp.sum(b) + 1e-5 * b[0] == 5e-5).solve()
    assert (fit.status, fit.method) == ("optimal", "constrained Newton")
    np.testing.assert_allclose([fit.coef.sum(), fit.coef[0]], [0, 5], atol=1e-6)


def test_conjugate_gradients_heed_the_time_limit():
    X, y = word_counts(6000, 6000)
    with pytest.warns(cs.AccuracyWarning, match="time limit"):
        fit = cs.regression(X, y, noise=UNIT, prior=cs.Gaussian(scale=1e3)).solve(time_limit=0)
    assert fit.status == "inaccurate"


def test_a_factor_that_would_fill_in_is_refused():
    X, y = word_counts(12_000, 11_000, in_row=40)
    with pytest.raises(cs.InputError, match="would fill in"):
        cs.regression(X, y).solve()


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("scale", [1, np.inf, np.where(np.arange(19) < 5, np.inf, 1)])
def test_products_of_many_classes_are_those_of_the_hessian(kind, scale):
    X, y = classes()
    rng = np.random.default_rng(1)
    prior = None if np.isinf(scale).all() else cs.Gaussian(scale=scale)
    X = X if kind == "dense" else sparse.csr_array(X * (X > 0))
    data = cs.multinomial(X, y, prior=prior, weights=rng.uniform(0.5, 2, len(y)))._linear_model.observations
    theta, d = rng.normal(0, 0.1, (2, data.layout.size))
    ours, theirs = (one.hessian(one.at(theta))[0] for one in (objective_of(data), InMemory(data)))
    assert ours.is_implicit
    rows, columns = np.arange(0, len(d), 3), np.arange(5, len(d), 7)
    np.testing.assert_allclose(ours.times(d), theirs.times(d), atol=1e-9)
    np.testing.assert_allclose(ours.form(d), theirs.form(d))
    np.testing.assert_allclose(ours.norms, theirs.norms)
    np.testing.assert_allclose(ours.products.entries(rows, columns), theirs.entries(rows, columns), atol=1e-9)
    np.testing.assert_allclose(ours.gram, theirs.gram, atol=1e-9)


@pytest.mark.parametrize("scale", [1, np.inf])
def test_many_classes_agree_with_scikit_learn(scale):
    X, y = classes()
    fit = cs.multinomial(X, y, prior=UNIT if scale == 1 else None).solve()
    theirs = LogisticRegression(C=scale, tol=1e-12, solver="newton-cg").fit(X, y)
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.predict(X), theirs.predict_proba(X), atol=1e-6)
    assert np.isfinite(fit.to_frame()["stderr"].iloc[-1])


def test_many_classes_under_the_lasso_meet_its_conditions():
    X, y = classes(n_classes=6)
    strengths = [30, 5, 0.5]
    for fit, strength in zip(cs.multinomial(X, y, prior=cs.Laplace(scale=1)).path(strengths), strengths, strict=True):
        slopes = X.T @ (np.eye(6)[y] - special.softmax(X @ fit.coef + fit.intercept, axis=1)) / strength
        assert fit.status == "optimal"
        assert np.abs(slopes).max() < 1 + 1e-5
        np.testing.assert_allclose(slopes[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), atol=1e-5)


def test_many_classes_with_no_estimate_are_refused():
    X, y = classes(n_rows=200)
    with pytest.raises(cs.NoEstimateError, match="collinear"):
        cs.multinomial(np.column_stack([X, X[:, 0]]), y).solve()
    with pytest.raises(cs.NoEstimateError, match="separation"):
        cs.multinomial(np.column_stack([X, (y == 3) & (X[:, 0] > 0)]), y).solve()


def test_a_lasso_path_on_collinear_dummies_meets_its_conditions():
    rng = np.random.default_rng(0)
    dummies = np.hstack([np.eye(20)[codes] for codes in rng.integers(20, size=(6, 500))])
    X = np.hstack([dummies, dummies[:, :5]])
    y = X @ rng.normal(size=125) + rng.normal(size=500)
    strengths = np.geomspace(50, 0.01, 12)
    path = cs.regression(X, y, noise=UNIT, prior=cs.Laplace(scale=1)).path(strengths)
    for fit, strength in zip(path, strengths, strict=True):
        slopes = (y - fit.predict(X)) @ X / strength
        assert fit.status == "optimal"
        assert np.abs(slopes).max() < 1 + 1e-7
        np.testing.assert_allclose(slopes[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), atol=1e-7)


def test_known_entries_forget_columns_to_make_space():
    matrix = np.cov(np.random.default_rng(0).normal(size=(9, 20)))
    known = KnownEntries(9, most=5)
    for positions in map(np.array, ([4, 1], [1, 7, 8], [0, 2, 7], [3, 4, 5, 6, 7])):
        assert known.learn(positions, lambda rows, columns: matrix[np.ix_(rows, columns)])
        np.testing.assert_array_equal(known.entries(positions, positions), matrix[np.ix_(positions, positions)])
    assert not known.learn(np.arange(6), lambda rows, columns: matrix[np.ix_(rows, columns)])


def test_signs_under_a_ridge_on_wide_data_free_many_columns_at_once():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 1500)), rng.normal(size=30)
    fit = cs.regression(X, y, intercept=False, noise=UNIT, prior=UNIT).subject_to(signs=lambda b: b >= 0).solve()
    # The conditions for an optimum, in closed form.
    assert fit.coef == pytest.approx(np.maximum(X.T @ (y - X @ fit.coef), 0), abs=1e-10)
    assert np.count_nonzero(fit.coef) > 10 * len(y)


def test_ordinal_regression_on_word_counts_agrees_with_a_formed_hessian(monkeypatch):
    X, y = word_counts(1500, 1500)
    problem = cs.ordinal(X, np.digitize(y, np.quantile(y, [0.3, 0.6, 0.9])), prior=UNIT)
    assert objective_of(problem._linear_model.observations).reference_hessian.is_implicit
    fit = problem.solve()
    monkeypatch.setattr(sparse_hessians, "LEAST_COLUMNS", np.inf)
    assert fit.status == "optimal"
    assert fit.params == pytest.approx(problem.solve().params, abs=1e-7)


@pytest.mark.parametrize("kind", ["uneven noise", "weighted counts"])
def test_rows_that_are_read_in_blocks_agree_with_statsmodels(kind):
    rng = np.random.default_rng(0)
    X, sizes = rng.normal(size=(LEAST_BLOCKED + 7, 3)), rng.uniform(0.5, 2, LEAST_BLOCKED + 7)
    y = rng.poisson(sizes * np.exp(X[:, 0] / 2))
    if kind == "uneven noise":
        problem, peer = cs.regression(X, y, noise=cs.Gaussian(scale=sizes)), sm.WLS(y, sm.add_constant(X), sizes**-2)
    else:
        problem = cs.poisson(X, y, weights=sizes, offset=np.log(sizes))
        peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), var_weights=sizes, offset=np.log(sizes))
    fit = problem.solve()
    assert fit.status == "optimal"
    assert fit.params == pytest.approx(peer.fit().params, abs=1e-9)


def test_a_lasso_with_rare_classes_on_word_counts_meets_its_optimality_conditions():
    X, score = word_counts(1500, 400)
    y = np.digitize(score, np.quantile(score, [0.5, 0.9, 0.98]))
    y[X[:, [60]].toarray()[:, 0] > 0] = 4  # one word all but decides a rare class, so the first step overshoots
    y[:2] = 0, 4
    fit = cs.multinomial(X, y, prior=cs.Laplace(scale=2)).solve()
    gradient = X.T @ (special.softmax(X @ fit.coef + fit.intercept, axis=1) - np.eye(5)[y])
    assert fit.status == "optimal"
    assert np.abs(gradient).max() <= 0.5 + 1e-5
    np.testing.assert_allclose(gradient[fit.coef != 0], -0.5 * np.sign(fit.coef[fit.coef != 0]), atol=1e-5)
