"""Every noise, prior, constraint and route against the objective written out in plain cvxpy."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import expit

import cvxstat as cs

SPREAD = np.eye(3) + 0.5
# Each law at a size s, and its penalty and support.
LAWS = {
    "Gaussian": (lambda s: cs.Gaussian(loc=0.1 * s, scale=s), lambda z: (cp.square(z - 0.1) / 2, [])),
    "Laplace": (lambda s: cs.Laplace(scale=s), lambda z: (cp.abs(z), [])),
    "Quantile": (lambda s: cs.Quantile(tau=0.8, scale=s), lambda z: (cp.maximum(0.8 * z, -0.2 * z), [])),
    "DeadZone": (lambda s: cs.DeadZone(half_width=s / 2, scale=s), lambda z: (cp.pos(cp.abs(z) - 0.5), [])),
    "Huber": (lambda s: cs.Huber(k=1, scale=s), lambda z: (cp.huber(z, 1) / 2, [])),
    "Exponential": (lambda s: cs.Exponential(loc=-s, scale=s), lambda z: (z + 1, [z >= -1])),
    "Uniform": (lambda s: cs.Uniform(half_width=6 * s), lambda z: (0 * z, [cp.abs(z) <= 6])),
    "Penalty": (lambda s: cs.Penalty(lambda v: cp.abs(cp.multiply(1 / s, v)) ** 1.5), lambda z: (cp.abs(z) ** 1.5, [])),
}
NOISES, PRIORS = [*LAWS, "logistic", "Poisson"], [None, *LAWS]
CONSTRAINTS = {
    None: lambda b: [],
    "signs": lambda b: [b >= 0],
    "ball": lambda b: [cp.norm(b) <= 0.5],
    "budget": lambda b: [cp.norm1(b) <= 1, cp.sum(b) == 0.2],
    "exponential cone": lambda b: [cp.log_sum_exp(b) <= 1],
    "semidefinite": lambda b: [cp.bmat([[b[0] + 1, b[1]], [b[1], 0.1]]) >> 0],
}


def both_forms(noise, prior, constraint, seed=0, m=40, columns=1.0, unit=1.0):
    """A problem, in units of our choice, and the plain problem in the units of the draw."""
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(m, 3)) + rng.normal(size=(m, 1)), rng.normal(size=m) / 4
    weights = None if noise == "Uniform" else rng.integers(1, 4, m)
    mean, b, a = X @ [1, -0.7, 0], cp.Variable(3, name="coef"), cp.Variable()
    eta = X @ b + a + offset
    if noise in ("logistic", "Poisson"):
        unit = 1.0
        y = rng.binomial(2, expit(mean)) / 2 if noise == "logistic" else rng.poisson(np.exp(mean / 2))
        terms, limits = (cp.logistic(eta) if noise == "logistic" else cp.exp(eta)) - cp.multiply(y, eta), []
    else:
        y = mean + rng.uniform(-1, 1, m) ** 3 * 2
        terms, limits = LAWS[noise][1](y - eta)
    objective = (
        cp.norm_inf(y - eta)
        if noise == "Uniform" and not prior
        else cp.sum(terms)
        if weights is None
        else weights @ terms
    )
    sizes = np.full(3, unit) / columns
    if prior:
        penalty, support = LAWS[prior][1](b / 0.3)
        objective, limits = objective + cp.sum(penalty), limits + support
    options = {"prior": prior and LAWS[prior][0](0.3 * sizes), "weights": weights, "offset": offset * unit}
    if noise in LAWS:
        problem = cs.regression(X * columns, y * unit, noise=LAWS[noise][0](unit), **options)
    else:
        problem = getattr(cs, noise.lower())(X * columns, y, **options)
    problem = problem.subject_to(known=lambda b: CONSTRAINTS[constraint](cp.multiply(1 / sizes, b)))
    # SCS needs some constraint.
    return problem, cp.Problem(cp.Minimize(objective), limits + CONSTRAINTS[constraint](b) or [a <= 100])


def reference(plain):
    """Clarabel is the quicker, but on exponential cones it leaves violations that show in the value."""
    if {cp.exp, cp.logistic, cp.log_sum_exp} & set(plain.atoms()):
        with warnings.catch_warnings(action="ignore"):
            value = plain.solve(solver="SCS", eps=1e-9)
        if plain.status == cp.OPTIMAL_INACCURATE:
            reject()  # SCS has given no value to compare with
        return value
    return plain.solve(solver="CLARABEL")


def assert_optimum(fit, optimum):
    assert fit.status == "optimal"
    assert fit.primal_value == pytest.approx(optimum, rel=2e-6, abs=1e-6)
    assert fit.dual_value <= optimum + 2e-7 * max(abs(optimum), 1)


cases = st.tuples(*(st.sampled_from(list(values)) for values in (NOISES, PRIORS, CONSTRAINTS)), st.integers(0, 999))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("noise", NOISES)
def test_every_noise_with_every_prior(noise, prior):
    constraint = list(CONSTRAINTS)[(NOISES.index(noise) + PRIORS.index(prior)) % len(CONSTRAINTS)]
    for stated in {None, constraint}:
        problem, plain = both_forms(noise, prior, stated)
        optimum = reference(plain)
        assert_optimum(problem.solve(), optimum)
    assert reference(problem.to_cvxpy()) == pytest.approx(optimum, rel=1e-5, abs=1e-6)


# Each noise meets two priors and two constraints. Under a prior, uniform noise has the optimum 0 here, against which no
# solver's own error is small.
NAMED_CASES = [
    (noise, None if noise == "Uniform" else PRIORS[(k + turn) % len(PRIORS)], list(CONSTRAINTS)[(k + turn) % 6])
    for k, noise in enumerate(NOISES)
    for turn in (0, 4)
]
NAMED_CASES += [
    ("Penalty", "Huber", None),  # a correction sends the prior's tangent far along its straight part
    ("Penalty", "Exponential", None),  # the solver stops just short of the prior's bound
]


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("case", NAMED_CASES, ids=str)
def test_named_solvers_agree(case, solver):
    problem, plain = both_forms(*case)
    assert_optimum(problem.solve(solver=solver), reference(plain))


@settings(max_examples=12)
@given(cases)
def test_many_rows(case):
    problem, plain = both_forms(*case, m=300)
    assert_optimum(problem.solve(), reference(plain))


@pytest.mark.filterwarnings("ignore::cvxstat.AccuracyWarning")
@settings(max_examples=40)
@given(cases, st.sampled_from([("SCS", {"max_iters": 5}), ("SCS", {"max_iters": 40}), ("CLARABEL", {"max_iter": 3})]))
def test_the_bound_holds_when_a_solver_stops_early(case, early):
    problem, plain = both_forms(*case)
    fit, optimum = problem.solve(solver=early[0], solver_options=early[1]), reference(plain)
    assert fit.dual_value <= optimum + 2e-7 * max(abs(optimum), 1)
    assert fit.status == "inaccurate" or fit.primal_value == pytest.approx(optimum, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("noise", ["Laplace", "logistic", "Poisson", "Huber"])
def test_a_time_limit_gives_a_true_bound_and_a_warning(noise):
    problem, plain = both_forms(noise, None, None, m=1000)
    with pytest.warns(cs.AccuracyWarning, match="time limit"):
        fit = problem.solve(time_limit=0, tol=1e-13)
    optimum = reference(plain)
    assert fit.dual_value - 1e-7 * abs(optimum) <= optimum <= fit.primal_value + 1e-7 * abs(optimum)


@settings(max_examples=40)
@given(cases, st.lists(st.integers(-8, 8), min_size=4, max_size=4))
def test_units_change_nothing(case, powers):
    unit, *columns = 10.0 ** np.array(powers)
    problem, _ = both_forms(*case, columns=np.array(columns), unit=unit)
    fit, is_minimax = problem.solve(), case[:2] == ("Uniform", None)
    assert fit.status == "optimal"
    optimum = both_forms(*case)[1].solve(solver="CLARABEL")
    assert fit.primal_value / (unit if is_minimax else 1) == pytest.approx(optimum, rel=2e-6, abs=1e-6)


@pytest.mark.parametrize("constraint", ["signs", "ball", "budget"])
@pytest.mark.parametrize("noise", ["Gaussian", "Laplace", "Huber", "logistic", "Poisson"])
def test_duals_are_cvxpys(noise, constraint):
    problem, plain = both_forms(noise, None, constraint)
    reference(plain)
    fit, expected = problem.solve(), np.hstack([one.dual_value for one in plain.constraints])
    assert_allclose(
        np.hstack([fit.duals["known"]] if constraint != "budget" else fit.duals["known"]),
        expected,
        rtol=2e-3,
        atol=1e-3,
    )
    assert fit.binding == ("known",)


@pytest.mark.parametrize("prior", [None, cs.Gaussian(loc=1, cov=SPREAD)], ids=repr)
def test_correlated_noise_is_generalised_least_squares(prior):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)), 50 + rng.normal(size=30)
    cov = 0.7 ** np.abs(np.subtract.outer(range(30), range(30)))
    A, pull = np.c_[np.ones(30), X], np.zeros((4, 4))
    pull[1:, 1:] = 0 if prior is None else np.linalg.inv(SPREAD)
    expected = np.linalg.solve(A.T @ np.linalg.solve(cov, A) + pull, A.T @ np.linalg.solve(cov, y - 2) + pull.sum(1))
    problem = cs.regression(X, y, noise=cs.Gaussian(loc=2, cov=cov), prior=prior)
    fit, plain = problem.solve(), problem.to_cvxpy()
    assert_allclose(fit.params, expected)
    assert_allclose(fit.residuals, y - A @ expected, atol=1e-10)
    assert reference(plain) == pytest.approx(fit.primal_value)
    assert plain.var_dict["intercept"].value == pytest.approx(expected[0])


def quantile_optimum(X, y, tau):
    A = sparse.csr_array(np.c_[X, np.ones(len(y))].T)
    return -optimize.linprog(-y, A_eq=A, b_eq=np.zeros(A.shape[0]), bounds=(tau - 1, tau), method="highs-ipm").fun


@pytest.mark.parametrize("tau", [0.5, 0.99, 0.002])
@pytest.mark.parametrize("data", ["heavy tails", "ties", "mostly exact", "leverage"])
def test_quantiles_of_awkward_data(data, tau):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(4000, 6)), rng.standard_cauchy(4000)
    if data == "ties":
        X, noise = (rng.random(X.shape) < np.geomspace(0.002, 0.5, 6)) * 1.0, rng.integers(-1, 2, 4000)
    X = np.exp(2 * X) if data == "leverage" else X
    y = X @ np.arange(6) + noise * (rng.random(4000) < 0.1 if data == "mostly exact" else 1)
    assert_optimum(cs.regression(X, y, noise=cs.Quantile(tau=tau)).solve(), quantile_optimum(X, y, tau))


def test_minimax_on_many_rows_is_the_chebyshev_fit():
    x = np.cos(np.linspace(0, np.pi, 12 * 500 + 1))
    fit = cs.regression(x[:, None] ** np.arange(1, 12), x**12, noise=cs.Uniform()).solve()
    assert fit.status == "optimal"
    assert fit.primal_value == pytest.approx(2.0**-11, rel=1e-9)


@pytest.mark.parametrize("noise", [cs.Laplace(), cs.Huber()], ids=repr)
def test_the_size_of_an_outlier_does_not_matter_to_a_robust_fit(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y, wild = X.sum(axis=1) + rng.normal(size=300), np.arange(300) < 20
    mild, gross = (cs.regression(X, y + size * wild, noise=noise).solve() for size in (100, 1e12))
    assert_allclose(gross.params, mild.params, atol=1e-6)


def test_a_poisson_fit_recovers_from_a_start_with_huge_rates():
    rng = np.random.default_rng(0)
    X = np.exp(2 * rng.normal(size=(15, 4)))
    X[:, 1] = X[:, 0] + rng.normal(size=15)
    problem = cs.poisson(X, rng.poisson(3, 15), prior=cs.Gaussian(scale=10)).subject_to(far=lambda b: b[0] >= 5)
    assert_optimum(problem.solve(), problem.to_cvxpy().solve(solver="CLARABEL"))


@pytest.mark.parametrize("model", ["regression", "logistic"])
@pytest.mark.parametrize("shape", [(30, 90), (200, 10)])
def test_a_laplace_prior_gives_exact_zeros(model, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = X[:, :3].sum(axis=1) + rng.normal(size=len(X))
    y, options = (y > 0, {}) if model == "logistic" else (y, {"noise": cs.Gaussian(scale=1)})
    penalty = len(X) / 10
    fit = getattr(cs, model)(X, y, prior=cs.Laplace(scale=1 / penalty), **options).solve()
    pull, used = X.T @ fit.residuals, fit.coef != 0
    assert 0 < used.sum() < shape[1]
    assert_allclose(pull[used], penalty * np.sign(fit.coef[used]), rtol=1e-9)
    assert np.abs(pull[~used]).max() < penalty


def test_basis_pursuit_recovers_a_sparse_signal_and_a_gaussian_prior_the_least_norm():
    A, x = np.random.default_rng(0).normal(size=(25, 60)), np.zeros(60)
    x[[3, 17, 40]] = 1, -2, 3
    sparse_fit = cs.perfect_measurements(A, A @ x, prior=cs.Laplace(scale=1)).solve()
    assert_allclose(sparse_fit.coef, x, rtol=1e-10)
    smooth_fit = cs.perfect_measurements(A, A @ x, prior=cs.Gaussian(scale=1)).solve()
    assert_allclose(smooth_fit.coef, np.linalg.pinv(A) @ A @ x, atol=1e-10)


def test_a_prior_by_name_with_a_free_coefficient():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    prior = cs.Gaussian(scale={"b": np.inf, "a": 0.1})
    data = {"a": X[:, 0], "b": X[:, 1]}
    fit = cs.regression(data, y, noise=cs.Gaussian(scale=1), prior=prior, intercept=False).solve()
    assert_allclose(fit.coef, np.linalg.solve(X.T @ X + np.diag([100, 0]), X.T @ y))


MIXED_UNITS = {  # each is the same set for any units k of the coefficients
    "log": lambda b, k: cp.log(b[0]) + cp.log(b[2]) >= np.log(k[0] * k[2] / 2),
    "geo_mean": lambda b, k: cp.geo_mean(b[[0, 2]]) >= np.sqrt(k[0] * k[2] / 2),
    "matrix_frac": lambda b, k: cp.matrix_frac(np.sqrt(k), cp.diag(b)) <= 5,
    "log_det": lambda b, k: cp.log_det(cp.diag(b)) >= np.log(k).sum() - 1,
}


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("units", [(1e-6, 1, 1e6), (1e-7, 1e-7, 1e-7)])
@pytest.mark.parametrize("name", MIXED_UNITS)
def test_one_cone_may_hold_coefficients_in_very_different_units(name, units, solver):
    rng, b, k = np.random.default_rng(0), cp.Variable(3), np.array(units)
    X = rng.normal(size=(100, 3))
    y = X @ [0.2, 1, 0.1] + rng.normal(size=100)
    plain = cp.Problem(cp.Minimize(cp.sum_squares(y - X @ b) / 2), [MIXED_UNITS[name](b, np.ones(3))])
    problem = cs.regression(X / k, y, intercept=False).subject_to(known=lambda b: MIXED_UNITS[name](b, k))
    assert_optimum(problem.solve(solver=solver), plain.solve(solver="SCS", eps=1e-9))
