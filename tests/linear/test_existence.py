"""Where no estimate exists there is an error that says why, and awkward data that have one are ordinary."""

import cvxpy as cp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import cvxstat as cs

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
Y = X.sum(axis=1) + rng.normal(size=200)
RARE = (X.index < 5) * 1.0
every_route = pytest.mark.parametrize("solver", [None, "CLARABEL", "SCS"])
every_noise = pytest.mark.parametrize(
    "noise",
    [cs.Gaussian(), cs.Laplace(), cs.Uniform(), cs.Huber(), cs.Exponential(), cs.Penalty(lambda v: v**2)],
    ids=repr,
)


@every_route
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize(
    ("model", "y", "culprits"),
    [
        (cs.logistic, X["b"] > 0, "'b'"),
        (cs.logistic, (Y > 0) | (RARE > 0), "along 'rare', whose"),
        (cs.logistic, np.ones(200), "'Intercept'"),
        (cs.poisson, rng.poisson(2, 200) * (1 - RARE), "along 'rare', whose.*no events"),
    ],
    ids=["complete", "quasi-complete", "one class", "no events"],
)
def test_separation_names_its_columns(model, y, culprits, unit, solver):
    with pytest.raises(cs.NoEstimateError, match=culprits):
        model(X.assign(rare=RARE) * unit, y).solve(solver=solver)


def test_only_a_constraint_or_prior_that_stops_the_drift_restores_the_estimate():
    data, y = X.assign(rare=RARE), (Y > 0) | (RARE > 0)
    with pytest.raises(cs.NoEstimateError, match="rare"):
        cs.logistic(data, y).subject_to(floor=lambda b: b["rare"] >= 0).solve()
    with pytest.raises(cs.NoEstimateError, match="rare"):
        cs.logistic(data, y, prior=cs.Laplace(scale=[1, 1, 1, np.inf])).solve()
    with pytest.raises(cs.NoEstimateError, match="Intercept"):
        cs.logistic(data, np.ones(200), prior=cs.Laplace(scale=1)).solve()
    assert cs.logistic(data, y, prior=cs.Gaussian(scale=10)).solve().status == "optimal"


@pytest.mark.parametrize("bound", [7, 25, 50, 1e4])
def test_separated_groups_end_on_their_bounds_however_far(bound):
    data = X.assign(rare=RARE, never=RARE[::-1])
    labels, counts = ((Y > 0) | (RARE > 0)) & (RARE[::-1] == 0), Y.abs().round() * (1 - RARE) * (1 - RARE[::-1])
    box = {"low": lambda b: b >= -2 * bound, "high": lambda b: b <= bound}
    assert cs.logistic(data, labels).subject_to(box).solve().coef[-2:].tolist() == [bound, -2 * bound]
    assert cs.poisson(data, counts).subject_to(box).solve().coef[-2:].tolist() == [-2 * bound, -2 * bound]


@pytest.mark.parametrize("radius", [1, 10, 50])
def test_a_ball_holds_separated_data_on_its_edge(radius):
    flowers, species = load_iris(return_X_y=True)
    fit = cs.logistic(flowers, species == 0).subject_to(ball=lambda b: cp.norm(b) <= radius).solve()
    assert np.linalg.norm(fit.coef) == pytest.approx(radius)
    assert fit.binding == ("ball",)


def test_one_row_on_the_wrong_side_is_not_separation():
    x = np.r_[np.linspace(-1, -1e-3, 100), np.linspace(1e-3, 1, 100), 1e-3, -1e-3]
    fit = cs.logistic(x, np.r_[np.zeros(100), np.ones(100), 0, 1]).solve()
    assert fit.status == "optimal"
    assert abs(x @ fit.residuals) < 1e-12


@every_noise
@pytest.mark.parametrize(
    ("extra", "names"),
    [(2 * X["a"] - X["c"], "'a', 'c' and 'd'"), (7.0, "'d' and 'Intercept'"), (0.0, "'d' is 0")],
    ids=["sum", "constant", "empty"],
)
def test_collinear_columns_are_named(noise, extra, names):
    with pytest.raises(cs.NoEstimateError, match=names):
        cs.regression(X.assign(d=extra) * [1e-6, 1, 1e6, 10], Y, noise=noise).solve()


def test_only_a_constraint_that_decides_it_identifies_a_repeated_column():
    problem, single = cs.regression(X.assign(d=X["a"]), Y), np.linalg.lstsq(np.c_[X, np.ones(200)], Y)[0]
    with pytest.raises(cs.NoEstimateError, match="'a' and 'd'"):
        problem.subject_to(signs=lambda b: b >= 0).solve()
    fit = problem.subject_to(alike=lambda b: b["a"] == b["d"]).solve()
    assert_allclose(fit.coef, [single[0] / 2, *single[1:3], single[0] / 2])


def test_an_ill_conditioned_polynomial_is_not_collinear():
    x = np.linspace(-9, -3, 80)
    powers, y = x[:, None] ** np.arange(11), np.sin(x) + 0.01 * rng.normal(size=80)
    with mpmath.workdps(60):
        exact = np.array(mpmath.qr_solve(mpmath.matrix(powers), mpmath.matrix(y))[0].tolist(), float).ravel()
    fit = cs.regression(powers[:, 1:], y).solve()
    assert fit.status == "optimal"
    assert_allclose(fit.params, exact, rtol=1e-5)


@every_noise
def test_timestamps_are_ordinary(noise):
    seconds = X.mul(1000).round()
    shifted, plain = (cs.regression(seconds + t, Y.round(3) + t / 1e3, noise=noise).solve() for t in (1.7e9, 0))
    assert shifted.status == "optimal"
    assert_allclose(shifted.coef, plain.coef, rtol=1e-6)


@every_route
@every_noise
@pytest.mark.parametrize("slopes", [[1, 2, 3], [0, 0, 0]], ids=["exact", "constant"])
def test_an_exact_fit_and_a_constant_response_are_optimal(noise, slopes, solver):
    fit = cs.regression(X[:30], X[:30] @ slopes + 4, noise=noise).solve(solver=solver)
    assert fit.status == "optimal"
    assert_allclose(fit.params, [4, *slopes], atol=1e-7)


@every_route
def test_too_narrow_a_half_width_states_the_least_that_fits(solver):
    x, y = [0, 1, 2], np.array([0, 1, 0]) * 1e-8
    for prior in (None, cs.Gaussian(scale=1e-8)):
        with pytest.raises(cs.InfeasibleError, match=r"least that fits is (5|4.99999+|5.00000+).*e-09"):
            cs.regression(x, y, noise=cs.Uniform(half_width=4e-9), prior=prior).solve(solver=solver)


@every_route
@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (cs.regression(X, Y, noise=cs.Exponential(), intercept=False), "support of the noise"),
        (cs.perfect_measurements(X[:5], Y[:5], prior=cs.Laplace(scale=1)), "the measurements"),
        (
            cs.logistic(X, Y > 0, prior=cs.Uniform(half_width=1)).subject_to(big=lambda b: b[0] >= 2),
            "'big' cannot hold together with the support of the prior",
        ),
        (
            cs.poisson(X, Y**2).subject_to(
                idle=lambda b: b <= 9, ball=lambda b: cp.norm(b) <= 1, total=lambda b: cp.sum(b) == 2
            ),
            "constraints 'ball' and 'total' cannot",
        ),
    ],
    ids=["frontier", "measurements", "prior", "constraints"],
)
def test_infeasibility_names_the_conflict(problem, message, solver):
    with pytest.raises(cs.InfeasibleError, match=message):
        problem.solve(solver=solver)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": cs.Laplace(scale=1)}, "noise needs its scale"),
        ({"noise": cs.Gaussian(scale=1), "prior": cs.Laplace()}, "prior needs its scale"),
        ({"noise": cs.Gaussian(scale=1), "prior": cs.Laplace(scale=[1, 2])}, "the prior have shape"),
        ({"noise": cs.Laplace(scale=0)}, "scale must be finite and not 0"),
        ({"noise": cs.Laplace}, "noise must be a distribution"),
        ({"noise": cs.Uniform(), "weights": 2}, "weights have no meaning"),
        ({"noise": cs.Penalty(cp.sqrt)}, "convex"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.regression(X, Y, **options)


def test_a_penalty_without_a_minimum_has_no_estimate():
    with pytest.raises(cs.NoEstimateError, match="falls for ever"):
        cs.regression(X, Y, noise=cs.Penalty(lambda v: v)).solve()
    for fading in (cp.exp, cp.pos):
        with pytest.raises(cs.NoEstimateError, match=r"never rises along.*Intercept"):
            cs.regression(X, Y, noise=cs.Penalty(fading)).solve()


def test_a_named_solver_refuses_what_would_not_fit(monkeypatch):
    monkeypatch.setattr("cvxstat.core.arguments.memory_limit", lambda: 10**6)
    monkeypatch.setattr("cvxstat.core.arguments.SURELY_FITS", 0)
    problem = cs.regression(X, Y)
    with pytest.raises(cs.InputError, match=r"GiB.*default route"):
        problem.solve(solver="CLARABEL")
    assert problem.solve().status == "optimal"


@pytest.mark.parametrize("excess", [1, 0])
def test_thresholds_that_are_constrained_out_of_order(excess):
    problem = cs.ordinal(X, np.digitize(Y, [-1, 0, 1]))
    with pytest.raises(cs.InfeasibleError, match=r"'swapped' cannot hold together with the order of the thresholds"):
        problem.subject_to(swapped=lambda b: b["thresholds"][0] >= b["thresholds"][1] + excess).solve()


def test_additive_means_that_are_constrained_below_zero():
    problem = cs.glm(X.abs(), 1 + rng.poisson(2, 200), family=cs.Poisson(link="identity"), intercept=False)
    with pytest.raises(cs.InfeasibleError, match="positive where there are events"):
        problem.subject_to(falling=lambda b: b <= -1).solve()


@pytest.mark.filterwarnings("ignore::cvxstat.AccuracyWarning")
def test_separated_data_are_not_optimal_when_time_runs_out(monkeypatch):
    monkeypatch.setattr("cvxstat.problems.run.Run.expired", property(lambda run: run.iterations >= 19))
    assert cs.logistic(X.assign(rare=RARE), (Y > 0) | (RARE > 0)).solve().status == "inaccurate"


@pytest.mark.parametrize("kind", ["complete", "rare", "none"])
def test_among_many_columns_the_guilty_one_is_named(kind):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 70)), rng.random(1000) < 0.5
    is_early = np.arange(1000) < 20
    last = {"complete": y + 0.01 * rng.normal(size=1000), "rare": y & is_early, "none": is_early}[kind]
    problem = cs.logistic(np.column_stack([X, last]), y)
    if kind == "none":
        assert problem.solve().status == "optimal"
        return
    with pytest.raises(cs.NoEstimateError, match="along 'x70', whose"):
        problem.solve()


def test_additive_counts_that_one_column_fits_exactly():
    counts = np.random.default_rng(1).poisson(0.3, 200)
    fit = cs.glm(X.assign(same=counts), counts, family=cs.Poisson(link="identity")).solve()
    assert fit.status == "optimal"
    assert_allclose(fit.params, [0, 0, 0, 0, 1], atol=1e-9)
