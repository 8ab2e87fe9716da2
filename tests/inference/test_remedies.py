"""The cases in which the textbook's interval or test fails, each against a closed form or an invariance."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import cvxstat as cs

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 2))
Y = X[:, 0] / 2 + rng.normal(size=150)
WEIGHTS = rng.uniform(1, 4, 150)
GRADES = np.digitize(Y, [-0.5, 0.5])
MODELS = {
    "Gaussian": lambda **options: cs.regression(X, Y, **options),
    "Laplace": lambda **options: cs.regression(X, Y, noise=cs.Laplace(), **options),
    "Huber": lambda **options: cs.regression(X, Y, noise=cs.Huber(), **options),
    "quantiles": lambda **options: cs.quantiles(X, Y, taus=[0.25, 0.75], **options),
    "interval": lambda **options: cs.interval_regression(X, np.floor(Y)[:, None] + [0, 1], **options),
    "logistic": lambda **options: cs.logistic(X, Y > 0, **options),
    "Poisson": lambda **options: cs.poisson(X, GRADES, **options),
    "negative binomial": lambda **options: cs.glm(X, np.floor(np.exp(Y)), family=cs.NegativeBinomial(), **options),
    "gamma": lambda **options: cs.glm(X, np.exp(Y), family=cs.Gamma(), **options),
    "Tweedie": lambda **options: cs.glm(X, np.maximum(Y, 0), family=cs.Tweedie(power=1.5), **options),
    "ordinal": lambda **options: cs.ordinal(X, GRADES, **options),
    "multinomial": lambda **options: cs.multinomial(X, GRADES, **options),
    "Cox": lambda **options: cs.cox(X, np.c_[np.exp(Y), X[:, 1] < 1], **options),
}
TRIAL = {"x": np.repeat([0, 1], 60), "y": np.arange(120) < 12}


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(power=st.sampled_from([-3, 3]))
def test_the_size_of_weights_changes_no_table_and_no_criterion(name, power):
    first, second = (MODELS[name](weights=size * WEIGHTS).solve() for size in (1, 10.0**power))
    assert_allclose(second.to_frame(), first.to_frame(), rtol=1e-4, atol=1e-6)
    assert [second.aic, second.bic] == pytest.approx([first.aic, first.bic])


@pytest.mark.parametrize("bound", [3, 10, 30])
def test_a_separated_effect_is_tested_as_if_each_cell_had_half_a_row_more(bound):
    fit = cs.logistic("y ~ x", TRIAL).subject_to(plausible=lambda b: b >= -bound).solve()
    risks = np.array([12.5, 0.5]) / 61
    stderr = np.sqrt(np.sum(1 / (60 * risks * (1 - risks))))
    row = fit.to_frame(tests=True).loc["x"]
    assert row["stderr"] == pytest.approx(stderr, rel=1e-4)
    assert row["p_value"] == pytest.approx(2 * stats.norm.cdf(np.diff(special.logit(risks))[0] / stderr), rel=1e-3)
    assert row["low"] == -bound


def test_a_weak_prior_does_not_decide_a_separated_effects_test():
    rows = [cs.logistic("y ~ x", TRIAL, prior=cs.Gaussian(scale=s)).solve().to_frame(tests=True) for s in (10, 100)]
    assert_allclose([row.loc["x", "p_value"] for row in rows], 0.018, atol=0.002)
    assert rows[1].loc["x", "low"] < -30  # the data set no lower limit


def test_with_many_columns_the_errors_are_those_of_firths_estimate():
    rng = np.random.default_rng(1)
    A = rng.normal(size=(120, 15))
    y = rng.random(120) < special.expit(A[:, :4].sum(axis=1))

    def information(b):
        return (A.T * special.expit(A @ b) * special.expit(-A @ b)) @ A

    def penalized(b):
        return np.logaddexp(0, A @ b).sum() - y @ A @ b - np.linalg.slogdet(information(b))[1] / 2

    firth = optimize.minimize(penalized, np.zeros(15)).x
    fit = cs.logistic(A, y, intercept=False).solve()
    assert_allclose(fit.cov_params, np.linalg.inv(information(firth)), atol=1e-4)
    assert "Firth" in repr(fit)


def test_a_noisy_minority_has_its_own_quantile_error():
    rng = np.random.default_rng(2)
    few = 1.0 * (np.arange(5000) < 500)
    fit = cs.regression(few[:, None], rng.normal(size=5000) * (1 + 9 * few), noise=cs.Laplace()).solve()
    assert fit.to_frame()["stderr"].iloc[1] == pytest.approx(np.sqrt(np.pi / 2 * (100 / 500 + 1 / 4500)), rel=0.2)


def test_a_median_of_whole_numbers_has_the_interval_of_the_interpolated_one():
    y = np.round(stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, 40.4, 4))
    row = cs.regression("y ~ 1", {"y": y}, noise=cs.Laplace()).solve().to_frame().iloc[0]
    stderr = 4 * np.sqrt(np.pi / 2 / 20_000)
    assert row["stderr"] == pytest.approx(stderr, rel=0.05)
    assert row["high"] == pytest.approx(40.4 + 1.96 * stderr, abs=0.02)
    assert 39.9 < row["low"] < row["estimate"] == 40


def test_a_joint_test_of_skewed_groups_uses_the_residuals_about_the_common_mean():
    g = np.arange(600) // 20
    y = np.random.default_rng(3).lognormal(size=600)
    groups = pd.Series(y).groupby(g)
    variances = (groups.var() + (groups.mean() - y.mean()) ** 2) / 20
    score = np.sum((groups.mean() - np.average(groups.mean(), weights=1 / variances)) ** 2 / variances)
    assert cs.regression("y ~ C(g)", {"g": g, "y": y}).solve().test("g").statistic == pytest.approx(score / 29, rel=0.1)


@pytest.mark.parametrize("effects", ["| unit + year", "+ C(unit) + C(year)"])
def test_one_treated_cluster_is_judged_against_the_changes_of_the_others(effects):
    walks = np.random.default_rng(4).normal(size=(25, 10)).cumsum(axis=1)
    unit, year = np.indices(walks.shape).reshape(2, -1)
    data = {"y": walks.ravel(), "unit": unit, "year": year, "treated": 1.0 * ((unit == 0) & (year >= 5))}
    changes = walks[1:, 5:].mean(axis=1) - walks[1:, :5].mean(axis=1)
    row = cs.regression(f"y ~ treated {effects}", data, cluster="unit").solve().to_frame().loc["treated"]
    expected = stats.t.ppf(0.975, 23) * changes.std(ddof=1) * np.sqrt(1 + 1 / 24)
    assert row["high"] - row["estimate"] == pytest.approx(expected, rel=0.05)


def test_a_negative_two_way_variance_gives_way_to_the_greater_single_way():
    a, b = np.indices((4, 4)).reshape(2, -1)
    data = {"y": (-1.0) ** (a + b), "a": a, "b": b}
    assert "here one is negative" in repr(cs.regression("y ~ 1", data, cluster=["a", "b"], errors="HC1").solve())
    data["y"] = data["y"] + a / 10
    both, one = (cs.regression("y ~ 1", data, cluster=ways, errors="HC1").solve() for ways in (["a", "b"], "a"))
    assert both.cov_params == pytest.approx(one.cov_params)
    assert cs.regression("y ~ 1", data, cluster=["a", "b"]).solve().cov_params[0, 0] > 0


def test_a_path_states_no_prior():
    ridge = cs.regression(X, Y, noise=cs.Gaussian(scale=1), prior=cs.Gaussian(scale=1))
    free = cs.regression(X, Y).solve().to_frame()
    assert_allclose(ridge.path([1000])[0].to_frame()[["low", "high"]], free[["low", "high"]])


def test_gamma_in_a_short_panel_has_the_errors_of_its_profile_likelihood():
    rng = np.random.default_rng(5)
    x, y = rng.normal(size=(100, 3)), rng.exponential(size=(100, 3))
    data = {"x": x.ravel(), "y": y.ravel(), "unit": np.arange(300) // 3}
    fit = cs.glm("y ~ x | unit", data, family=cs.Gamma()).solve()
    shares = special.softmax(np.log(y) - fit.coef * x, axis=1)
    means = (shares * x).sum(axis=1)
    expected = np.linalg.norm(x.mean(axis=1) - means) / ((shares * x**2).sum() - means @ means)
    assert fit.to_frame().loc["x", "stderr"] == pytest.approx(expected, rel=0.02)


def test_a_ball_leaves_the_degrees_of_freedom_of_its_projection():
    A = np.linalg.qr(np.random.default_rng(6).normal(size=(150, 12)))[0]
    fit = cs.regression(A, Y, intercept=False).subject_to(ball=lambda b: cp.norm(b) <= 1).solve()
    assert fit.n_params == pytest.approx(11 / np.linalg.norm(A.T @ Y) + 1, rel=0.01)
    assert fit.aic == pytest.approx(2 * fit.n_params - 2 * fit.loglik)


@pytest.mark.parametrize("factory", [cs.multinomial, cs.ordinal])
def test_a_bound_does_not_decide_the_test_of_a_separated_class(factory):
    data = {"x": np.repeat([0, 1], 60), "y": np.r_[np.arange(60) % 3, np.zeros(60, int)]}
    fits = [factory("y ~ x", data).subject_to(plausible=lambda b, k=k: b >= -k).solve() for k in (6, 15)]
    near, far = (fit.to_frame(tests=True)["p_value"].iloc[-1] for fit in fits)
    assert near == pytest.approx(far, rel=0.01)
    assert far < 0.01


def test_matched_pairs_that_all_agree_have_the_log_odds_with_a_half_added():
    pairs = {"case": np.tile([1, 0], 12), "x": np.tile([1, 0], 12), "pair": np.arange(24) // 2}
    for bound in (4, 10):
        problem = cs.logistic("case ~ x | pair", pairs).subject_to(held=lambda b, bound=bound: b <= bound)
        row = problem.solve().to_frame(tests=True).loc["x"]
        assert row["statistic"] * row["stderr"] == pytest.approx(np.log(12.5 / 0.5), rel=1e-3)


def test_a_group_with_no_events_has_a_hazard_test_that_does_not_depend_on_its_bound():
    trial = {"time": np.exp(Y[:120]), "event": TRIAL["y"], "x": TRIAL["x"]}
    problem = cs.cox("time + event ~ x", trial)
    fits = [problem.subject_to(held=lambda b, bound=bound: b >= -bound).solve() for bound in (4, 10, 20)]
    p_values = [fit.test("x = 0").p_value for fit in fits]
    assert p_values == pytest.approx([p_values[0]] * 3, rel=1e-3)
    assert p_values[0] < 0.05


@pytest.mark.filterwarnings("ignore:.*proportional hazards")
def test_cox_intervals_with_many_columns_are_centred_near_the_truth():
    rng = np.random.default_rng(1)
    estimates, centres = [], []
    for _ in range(8):
        columns = rng.normal(size=(300, 40))
        times = rng.exponential(size=300) / np.exp(columns[:, :8].sum(axis=1))
        table = cs.cox(columns, np.c_[times, np.ones(300)]).solve().to_frame(tests=True)[:8]
        estimates.append(table["estimate"])
        centres.append(table["statistic"] * table["stderr"])
    assert abs(np.mean(centres) - 1) < (np.mean(estimates) - 1) / 2


def test_the_size_of_weights_does_not_move_a_corrected_cox_interval():
    columns = np.random.default_rng(2).normal(size=(150, 30))
    response = np.c_[np.exp(Y - 2 * columns[:, 0]), np.ones(150)]
    first, second = (cs.cox(columns, response, weights=size * WEIGHTS).solve() for size in (1, 1000))
    assert "Firth" in repr(first)
    assert_allclose(second.to_frame(), first.to_frame(), atol=1e-4)


def test_a_wide_prior_gives_an_interval_that_holds_the_skewed_posterior():
    x = np.linspace(-1, 1, 20)
    grid = np.linspace(-10, 60, 2000)
    density = special.softmax(special.log_expit(np.outer(grid, np.abs(x))).sum(axis=1) - grid**2 / 200)
    row = cs.logistic(x[:, None], x > 0, intercept=False, prior=cs.Gaussian(scale=10)).solve().to_frame().iloc[0]
    assert density[(row["low"] <= grid) & (grid <= row["high"])].sum() > 0.95


def test_censoring_with_absorbed_effects_does_not_trust_the_shrunken_scale():
    data = {"low": Y, "high": np.where(np.arange(150) == 0, np.inf, Y), "x": X[:, 0], "unit": np.arange(150) // 3}
    censored = cs.interval_regression("low + high ~ x | unit", data).solve()
    exact = cs.regression("low ~ x | unit", data, cluster="unit").solve()
    assert censored.cov_params == pytest.approx(exact.cov_params, rel=0.1)


def test_a_panel_with_time_alone_also_clusters_by_its_absorbed_units():
    unit, year = np.indices((15, 10)).reshape(2, -1)
    data = {"y": Y.reshape(15, 10).cumsum(axis=1).ravel(), "x": X[:, 1] + year * (unit < 7), "unit": unit, "year": year}
    alone, both = (cs.regression("y ~ x | unit + year", data, time="year", cluster=way) for way in (None, "unit"))
    assert_allclose(alone.solve().to_frame(), both.solve().to_frame())


def test_lags_give_a_short_stretch_of_time_few_degrees_of_freedom():
    data = {"y": Y, "late": 1.0 * (np.arange(150) >= 130), "t": np.arange(150)}
    lagged = cs.regression("y ~ late", data, time="t", lags=9).solve()
    blocked = cs.regression("y ~ late", data, cluster=np.arange(150) // 10).solve()
    assert lagged.test("late").df == pytest.approx(blocked.test("late").df)
    assert lagged.test("late").df[1] < 2
