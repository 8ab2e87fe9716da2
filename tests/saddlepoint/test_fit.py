"""Fits by approximate maximum likelihood, against general optimisers and the cases that have a closed form."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import cvxstat as cs

X, SIGMA = np.array([2.0, -1.0, 0.5]), 0.2
NOISE, BOX = cs.Gaussian(scale=SIGMA), cs.Uniform(half_width=0.5)


def data(law=BOX, m=120, seed=0, noise=NOISE):
    rng = np.random.default_rng(seed)
    H = rng.normal(size=(m, 3)) * 2
    return H, 1 + (H + law.sample((m, 3), rng)) @ X + noise.sample(m, rng)


def newton_step(problem, x, step=1e-5):
    """The step to the stationary point and the covariance, from differences of the log-likelihood's gradient."""
    hessian = np.array([problem.gradient(x - move) - problem.gradient(x + move) for move in step * np.eye(len(x))])
    covariance = np.linalg.inv(hessian / (2 * step))
    return covariance @ problem.gradient(x), covariance


@pytest.mark.parametrize("noise", [NOISE, cs.Laplace(scale=0.2), cs.Uniform(half_width=0.2), cs.Exponential(scale=0.2)])
@pytest.mark.parametrize("law", [BOX, cs.Gaussian(scale=0.3), cs.Laplace(scale=0.2), cs.Exponential(scale=0.3)])
def test_every_pair_of_laws_ends_at_a_maximum_with_walds_covariance(law, noise):
    problem = cs.aml(*data(law, noise=noise), operator=law, noise=noise)
    fit = problem.solve()
    step, covariance = newton_step(problem, fit.params)
    assert (fit.status, fit.dual_value, fit.method) == ("stationary", -np.inf, "saddle-point Newton")
    assert fit.loglik == pytest.approx(problem.loglik(fit.params)) == -fit.primal_value
    assert fit.loglik > problem.loglik([1, *X])
    assert np.abs(step).max() < 1e-6
    np.testing.assert_allclose(fit.cov_params, covariance, atol=1e-4 * covariance.max())


@pytest.mark.parametrize("operator", [BOX, cs.Rounded()])
def test_an_outlier_does_not_widen_intervals_under_laplace_noise(operator):
    G, y = data(cs.Uniform(half_width=0), m=400)
    clean, spoiled = (
        cs.aml(G.round(), values, operator=operator, noise=cs.Laplace(scale=0.3)).solve().to_frame()
        for values in (y, np.r_[1e4, y[1:]])
    )
    assert (spoiled["stderr"] < 1.5 * clean["stderr"]).all()
    assert (abs(spoiled["estimate"] - clean["estimate"]) < clean["stderr"]).all()


def test_a_table_of_many_rows_leads_to_the_exact_optimum():
    problem = cs.aml(*data(m=6000), operator=BOX, noise=NOISE, density="saddlepoint")
    fit = problem.solve()
    assert np.abs(newton_step(problem, fit.params)[0]).max() < 1e-7
    assert "leave out its bias" in repr(fit)


def test_exact_columns_give_least_squares():
    H, y = data()
    fit, expected = cs.aml(H, y, operator={}).solve(), np.linalg.lstsq(np.c_[np.ones(len(y)), H], y)
    np.testing.assert_allclose(fit.params, expected[0], rtol=1e-8)
    assert fit.scale == pytest.approx(np.sqrt(expected[1][0] / len(y)))


def test_an_unknown_scale_is_the_likeliest():
    problem = cs.aml(*data(noise=cs.Laplace(scale=1)), operator=BOX, noise=cs.Laplace())
    fit = problem.solve()
    found = optimize.minimize(lambda v: -problem.loglik(v[:-1], scale=np.exp(v[-1])), [1, *X, 0])
    np.testing.assert_allclose([*fit.params, np.log(fit.scale)], found.x, atol=1e-4)


def test_uniform_noise_on_exact_columns_lands_on_the_edge_near_the_minimax_fit():
    H, y = data(cs.Uniform(half_width=0), m=60, noise=cs.Uniform(half_width=1))
    fit = cs.aml(H, y, operator={}, noise=cs.Uniform()).solve()
    x = cp.Variable(4)
    least = cp.Problem(cp.Minimize(cp.norm_inf(y - x[0] - H @ x[1:]))).solve(solver="CLARABEL")
    assert fit.status == "stationary"
    assert fit.scale == pytest.approx(np.abs(fit.residuals).max(), rel=1e-3) == pytest.approx(least, rel=0.02)
    assert np.isnan(fit.cov_params).all()
    assert "edge" in repr(fit)


def test_a_start_outside_the_support_is_repaired():
    law, noise = cs.Uniform(half_width=[0.5, 0.01, 0.01]), cs.Uniform(half_width=0.01)
    H, y = data(law, noise=noise)
    problem = cs.aml(H, y, operator=law, noise=noise)
    assert problem.loglik(np.linalg.lstsq(np.c_[np.ones(len(y)), H], y)[0]) == -np.inf
    fit = problem.solve()
    assert fit.status == "stationary"
    assert fit.loglik > problem.loglik([1, *X])


@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (cs.Gaussian(loc=1, scale=0.1), lambda x: np.sum((x - 1) ** 2) / 0.02),
        (cs.Gaussian(cov=0.01 * (np.eye(3) + 1)), lambda x: x @ np.linalg.solve(0.02 * (np.eye(3) + 1), x)),
        (cs.Laplace(scale=0.05), lambda x: np.abs(x).sum() / 0.05),
        (cs.Penalty(lambda v: 5 * v**4), lambda x: 5 * np.sum(x**4)),
    ],
)
def test_priors(prior, penalty):
    problem = cs.aml(*data(), operator=BOX, noise=NOISE, prior=prior)
    fit = problem.solve()
    found = optimize.minimize(lambda v: penalty(v[1:]) - problem.loglik(v), [1, *X])
    assert fit.status == "stationary"
    assert fit.primal_value == pytest.approx(found.fun, rel=1e-8)
    assert fit.loglik == pytest.approx(problem.loglik(fit.params))


def test_a_constraint_has_its_price_and_pins_exactly():
    problem = cs.aml(*data(), operator=BOX, noise=NOISE)
    tight, fit, loose = (
        problem.subject_to(ball=lambda b, r=r: cp.norm(b) <= r, sign=lambda b: b[2] <= 0).solve()
        for r in (1.999, 2, 2.001)
    )
    found = optimize.minimize(lambda v: -problem.loglik([v[0], 2 * np.cos(v[1]), 2 * np.sin(v[1]), 0]), [1, -0.5])
    assert (fit.status, fit.binding, fit.coef[2]) == ("stationary", ("ball", "sign"), 0)
    assert fit.primal_value == pytest.approx(found.fun, rel=1e-8)
    assert fit.duals["ball"] == pytest.approx((tight.primal_value - loose.primal_value) / 0.002, rel=1e-3)
    assert fit.to_frame().loc["x2", "high"] == pytest.approx(0, abs=1e-9)
    assert fit.test_constraint("sign").p_value < 1e-6


@given(st.lists(st.integers(-8, 8), min_size=4, max_size=4), st.booleans(), st.booleans())
def test_units_change_nothing(powers, rounded, known):
    (G, y), units, unit = data(cs.Uniform(half_width=0)), 10.0 ** np.array(powers[:3]), 10.0 ** powers[3]
    H = (G + G[:, :1]).round()

    def fit(units, unit, offset):
        operator = cs.Rounded() if rounded else cs.Uniform(half_width=units / 2)
        noise = cs.Gaussian(scale=SIGMA * unit if known else None)
        return cs.aml((H + offset) * units, y * unit, operator=operator, noise=noise).solve().to_frame().iloc[1:]

    expected, found = fit(np.ones(3), 1, 0), fit(units, unit, 1e5)
    np.testing.assert_allclose(found.mul(units / unit, axis=0), expected, rtol=1e-5)


def test_clipped_data_are_tried_from_several_starts(monkeypatch):
    gains = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        G, x = rng.laplace(0, 1, (22, 20)), rng.standard_cauchy(20)
        y, model = G @ x + 0.1 * rng.normal(size=22), cs.Clipped(limit=2, scale=1)
        problem = cs.aml(G.clip(-2, 2), y, operator=model, noise=cs.Gaussian(scale=0.1), intercept=False)
        fit = problem.solve()
        with monkeypatch.context() as patch:
            patch.setattr("cvxstat.saddlepoint.routes.default.STARTS", 1)
            gains.append(fit.loglik - problem.solve().loglik)
        assert fit.status == "stationary"
    assert min(gains) > -1e-4
    assert max(gains) > 0.01


def test_frames_formulas_and_missing_rows_agree_with_arrays():
    H, y = data()
    widths = np.linspace(0.5, 0.6, len(y))
    expected = cs.aml(H[1:], y[1:], operator={1: cs.Uniform(half_width=widths[1:])}).solve()
    frame = pd.DataFrame(H, columns=["a", "b", "c"]).assign(y=np.r_[np.nan, y[1:]])
    options = {"operator": {"b": cs.Uniform(half_width=widths)}, "missing": "drop"}
    for inputs in [
        ("y ~ a + b + c", frame),
        (frame[["a", "b", "c"]], frame.y),
        ("y ~ a + b + c", pl.DataFrame(frame.to_dict("list"))),
    ]:
        fit = cs.aml(*inputs, **options).solve()
        np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9)
    np.testing.assert_allclose(fit.predict(frame[["c", "b", "a"]]), expected.predict(H))


def test_pickles_threads_and_time_limit():
    H, y = data()
    problem = cs.aml(H.round(), y, operator=cs.Rounded()).subject_to(cap=lambda b: b[0] <= 1.9)
    fit = problem.solve()
    with ThreadPoolExecutor(3) as pool:
        others = list(pool.map(lambda p: p.solve(), [problem, problem, pickle.loads(pickle.dumps(problem))]))
    for other in [*others, pickle.loads(pickle.dumps(fit))]:
        pd.testing.assert_frame_equal(other.to_frame(), fit.to_frame())
    with pytest.warns(cs.AccuracyWarning, match="time limit"):
        assert problem.solve(time_limit=0).status == "inaccurate"


def test_a_rows_density_and_its_plot():
    H, y = data(law := cs.Gaussian(scale=0.3))
    fit = cs.aml("Q('$y$') ~ h", {"$y$": y, "h": H[:, 0]}, operator=law, noise=cs.Gaussian(scale=2)).solve()
    exact = stats.norm(fit.intercept + H[4, 0] * fit.coef[0], np.hypot(2, 0.3 * fit.coef[0]))
    density, ax = fit.density(4), fit.plot(row=4, log=True)
    assert (density.mean, density.std, density.observed) == pytest.approx((exact.mean(), exact.std(), y[4]))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), exact.pdf(ax.lines[0].get_xdata()))
    assert r"\$y\$" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operator": BOX, "density": "exact"}, "density"),
        ({"operator": None}, "operator must be a law"),
        ({"operator": cs.Gaussian()}, "needs its scale"),
        ({"operator": cs.Uniform(half_width=[1, 2])}, "does not broadcast"),
        ({"operator": {"area": BOX}}, "column 'area'"),
        ({"operator": {0: BOX, "x0": BOX}}, "twice"),
        ({"operator": {}, "noise": cs.Gaussian(scale=0)}, "no error in y or in H"),
        ({"operator": BOX, "noise": cs.Gaussian(cov=np.eye(120))}, "independent entries"),
        ({"operator": BOX, "prior": cs.Laplace(scale=1)}, "noise needs its scale"),
        ({"operator": BOX, "noise": NOISE, "prior": cs.Laplace()}, "prior needs its scale"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.aml(*data(), **options)


def test_failures_name_their_cause():
    H, y = data()
    with pytest.raises(cs.InputError, match="not a convex problem"):
        cs.aml(H, y, operator=BOX).solve(solver="SCS")
    with pytest.raises(cs.InfeasibleError, match="'floor' and 'ceiling'"):
        cs.aml(H, y, operator=BOX).subject_to(floor=lambda b: b >= 1, ceiling=lambda b: b <= 0).solve()
    with pytest.raises(cs.NoEstimateError, match="'x0', 'x1' and 'x2' are collinear"):
        cs.aml(H.round()[:, :2] @ [[1, 0, 1], [0, 1, 1]], y, operator=cs.Rounded()).solve()
    with pytest.raises(cs.NoEstimateError, match="bounded errors"):
        cs.aml(H, y, operator={}, noise=cs.Uniform(half_width=0.01)).solve()
    with pytest.raises(cs.NoEstimateError, match="scale cannot be estimated"):
        cs.aml(H[:, 0].clip(-3, 3), 2 * H[:, 0], operator=cs.Clipped(limit=3, scale=1)).solve()
