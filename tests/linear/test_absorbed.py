"""Absorbed effects against the same factors written as columns, and against statsmodels."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import cvxstat as cs
from cvxstat.linalg.schur import SchurComplement

rng = np.random.default_rng(0)
N = 400
PANEL = pd.DataFrame(
    {"firm": rng.integers(25, size=N), "year": rng.integers(6, size=N), "site": rng.integers(4, size=N)}
)
PANEL["a"] = rng.normal(size=N) + PANEL["firm"] / 10
PANEL["b"] = 1000 + rng.normal(size=N) + PANEL["year"] / 3
ETA = 0.5 * PANEL["a"] - 0.3 * (PANEL["b"] - 1000) + rng.normal(0, 0.3, 25)[PANEL["firm"]]
PANEL = PANEL.assign(
    y=ETA + rng.normal(size=N),
    count=rng.poisson(np.exp(ETA) * rng.gamma(3, size=N)),
    w=rng.uniform(0.5, 2, N),
    low=lambda d: np.floor(d["y"]),
    high=lambda d: np.where(d["y"] > 2, np.inf, d["low"] + 1),
)
MODELS = {
    "Gaussian": (cs.regression, "y", {"weights": "w"}),
    "Huber": (cs.regression, "y", {"noise": cs.Huber()}),
    "Poisson": (cs.poisson, "count", {"offset": "w"}),
    "probit": (cs.glm, "I(y > 0.4)", {"family": cs.Binomial(link="probit")}),
    "gamma": (cs.glm, "I(1e6 * np.exp(y))", {"family": cs.Gamma()}),
    "Tweedie": (cs.glm, "count", {"family": cs.Tweedie(power=1.4)}),
    "negative binomial": (cs.glm, "count", {"family": cs.NegativeBinomial()}),
    "interval": (cs.interval_regression, "low + high", {}),
    "ordinal": (cs.ordinal, "np.digitize(y, [0, 1])", {}),
}


@pytest.mark.parametrize("factors", [["firm"], ["year", "firm", "site"]])
@pytest.mark.parametrize("model", MODELS)
def test_absorbing_a_factor_is_writing_it_out(model, factors):
    factory, response, options = MODELS[model]
    rights = f"a + b | {' + '.join(factors)}", "a + b + " + " + ".join(f"C({name})" for name in factors)
    problems = [factory(f"{response} ~ {right}", PANEL, errors="HC1", **options) for right in rights]
    absorbed, written = (problem.solve() for problem in problems)
    assert absorbed.status == "optimal"
    assert absorbed.dual_value == pytest.approx(written.primal_value, rel=1e-9)
    assert_allclose(absorbed.to_frame().loc[["a", "b"]], written.to_frame().loc[["a", "b"]], rtol=1e-6)
    assert_allclose(absorbed.predict(PANEL), written.predict(PANEL), rtol=1e-6, atol=1e-8)
    for name in ("aic", "scale", "theta", "r_squared", "dispersion"):
        assert getattr(absorbed, name) == pytest.approx(getattr(written, name))
    held = [problem.subject_to(ball=lambda b: cp.norm(b[["a", "b"]]) <= 0.3).solve() for problem in problems]
    assert_allclose(held[0].coef, held[1].coef[:2], atol=1e-7)
    assert held[0].duals["ball"] == pytest.approx(held[1].duals["ball"], rel=1e-5)


def test_effects_are_labelled_and_later_factors_begin_at_zero():
    fit = cs.regression("y ~ a | firm + year", PANEL).solve()
    expected = smf.ols("y ~ 0 + C(firm) + C(year) + a", PANEL).fit().params
    assert_allclose(fit.effects["firm"], expected[:25])
    assert_allclose(fit.effects["year"], [0, *expected[25:30]], atol=1e-12)
    assert list(fit.effects["year"].index) == list(range(6))
    assert "firm (25 levels), year (6 levels)" in repr(pickle.loads(pickle.dumps(fit)))


def test_effects_nested_in_the_clusters_cost_no_degrees_of_freedom():
    fit = cs.regression("y ~ a | firm + year", PANEL, cluster="firm", errors="HC1").solve()
    plain = smf.ols("y ~ a + C(firm) + C(year)", PANEL).fit(cov_type="cluster", cov_kwds={"groups": PANEL["firm"]})
    assert fit.to_frame()["stderr"].item() == pytest.approx(plain.bse["a"] * np.sqrt((N - 31) / (N - 7)))


def test_singletons_and_groups_with_no_events_are_left_out_and_counted():
    extra = PANEL[:5].assign(firm=[90, 91, 91, 92, 92], year=[0, 0, 1, 0, 77], count=[3, 0, 0, 2, 1])
    fit = cs.poisson("count ~ a | firm + year", pd.concat([PANEL, extra], ignore_index=True)).solve()
    assert_allclose(fit.to_frame(), cs.poisson("count ~ a | firm + year", PANEL).solve().to_frame())
    assert (fit.n_obs, fit.n_dropped) == (N, 5)
    assert fit.effects["firm"][[90, 91, 92]].isna().all()
    summary = " ".join(repr(fit).split())
    assert "singletons left out 3" in summary
    assert "only events 1, with 2 rows" in summary


@pytest.mark.parametrize("right", ["a + I(firm**2 / 7)", "a + I(a + firm / 3 - year)"])
def test_a_column_that_the_effects_explain_is_named(right):
    with pytest.raises(cs.NoEstimateError, match=r"absorbed effects are collinear with .*firm"):
        cs.poisson(f"count ~ {right} | firm + year", PANEL).solve()


def test_separation_is_found_through_the_effects():
    frame = PANEL.assign(hidden=PANEL["firm"] + (PANEL["count"] == 0) * (PANEL["a"] > 1))
    problem = cs.poisson("count ~ a + hidden | firm", frame)
    with pytest.raises(cs.NoEstimateError, match="for ever along 'hidden'"):
        problem.solve()
    assert problem.subject_to(floor=lambda b: b["hidden"] >= -50).solve().coef[1] == -50


def test_other_solvers_see_the_same_problem():
    problem = cs.poisson("count ~ a | firm + year", PANEL).subject_to(cap=lambda b: b <= 0.2)
    value = problem.to_cvxpy().solve(solver="CLARABEL")
    for fit in (problem.solve(), problem.solve(solver="CLARABEL"), problem.certify([0.2])):
        assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(value, rel=1e-6))
    assert problem.certify([0.1]).status == "inaccurate"


def test_bootstrap_and_path():
    problem = cs.regression("y ~ a + b | firm", PANEL, cluster="firm")
    spread = problem.bootstrap(100, rng=0).to_frame()["stderr"]
    assert_allclose(spread, problem.solve().to_frame()["stderr"], rtol=0.3)
    path = cs.poisson("count ~ a + b | firm", PANEL, cluster="firm", prior=cs.Laplace(scale=1)).path([1e4, 1])
    assert not path[0].coef.any()
    assert path.best is path[1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: cs.regression("y ~ a | firm", PANEL, noise=cs.Laplace()),
        lambda: cs.regression("y ~ a | firm", PANEL, errors="HC3"),
        lambda: cs.multinomial("site ~ a | firm", PANEL),
        lambda: cs.regression("y ~ a | firm", PANEL).solve().prediction(PANEL),
        lambda: cs.poisson("count ~ a | firm", PANEL).solve().margins(),
    ],
)
def test_what_needs_the_columns_says_so(call):
    with pytest.raises(cs.InputError, match=r"as C\(...\) terms"):
        call()


def test_columns_and_responses_that_are_large_beside_their_spread():
    frame = PANEL.assign(a=PANEL["a"].round(2), y=PANEL["y"].round(2))
    expected = cs.regression("y ~ a | firm + year", frame).solve()
    shifted = frame.assign(a=frame["a"] + 1.7e9, y=frame["y"] + 1e9)
    fit = cs.regression("y ~ a | firm + year", shifted).solve()
    assert fit.status == "optimal"
    assert_allclose(fit.to_frame(), expected.to_frame(), rtol=1e-5)
    assert_allclose(fit.predict(shifted) - 1e9, expected.predict(frame), atol=1e-5)


def test_many_alike_rows_in_one_level():
    frame = pd.DataFrame(
        {"g": np.arange(12_000) % 7 == 0, "x": np.arange(12_000) % 5 == 0, "y": np.arange(12_000) > 9000}
    )
    fit = cs.regression("y ~ x | g", 1.0 * frame.astype(int)).solve()
    assert fit.status == "optimal"
    assert fit.coef[0] == pytest.approx(smf.ols("y ~ x + g", 1.0 * frame).fit().params["x"])


def test_workers_who_seldom_move_along_a_chain_of_firms():
    n_firms, spell = 400, 4
    worker = np.arange(2 * n_firms).repeat(spell)
    moved = (worker % 2 == 0) & (np.arange(len(worker)) % spell == 0)
    frame = pd.DataFrame({"worker": worker, "firm": worker // 2 + moved, "x": rng.normal(size=len(worker))})
    frame["y"] = 2 * frame["x"] + frame["firm"] ** 2 / 1e3 + np.sin(worker)
    fit = pickle.loads(pickle.dumps(cs.regression("y ~ x | worker + firm", frame).solve()))
    assert fit.status == "optimal"
    assert fit.coef[0] == pytest.approx(2, rel=1e-10)
    assert fit.predict({"x": [0], "worker": [0], "firm": [399]})[0] == pytest.approx(399**2 / 1e3)
    with pytest.raises(cs.NoEstimateError, match="collinear with 'age'"):
        cs.regression("y ~ x + age | worker + firm", frame.assign(age=frame["firm"] + worker % 3)).solve()


@pytest.mark.parametrize("model", ["Gaussian", "Poisson", "negative binomial", "Huber", "interval", "ordinal"])
def test_effects_alone(model):
    factory, response, options = MODELS[model]
    rights = "1 | firm + year", "C(firm) + C(year)"
    absorbed, written = (factory(f"{response} ~ {right}", PANEL, errors="HC1", **options).solve() for right in rights)
    assert absorbed.status == "optimal"
    assert_allclose(absorbed.predict(PANEL), written.predict(PANEL), rtol=1e-6, atol=1e-8)
    assert "firm (25 levels)" in repr(pickle.loads(pickle.dumps(absorbed)))
    assert len(absorbed.to_frame()) == (2 if model == "ordinal" else 0)


def short_panel(n_levels, length, seed=0):
    own = np.random.default_rng(seed)
    unit = np.arange(n_levels).repeat(length)
    effect = own.normal(size=n_levels)[unit]
    x = own.normal(size=len(unit)) + effect / 2
    return {"unit": unit, "x": x, "y": effect + x > own.normal(size=len(unit))}


def test_levels_too_short_for_any_interval_are_refused_unless_errors_are_named():
    probit = cs.Binomial(link="probit")
    with pytest.raises(cs.InputError, match=r"3.0 rows for each absorbed effect.*errors='model'"):
        cs.glm("y ~ x | unit", short_panel(100, 3), family=probit)
    with pytest.raises(cs.InputError, match="incidental"):
        cs.ordinal("np.digitize(x + y, [0, 1]) ~ x | unit", short_panel(100, 6))
    assert cs.glm("y ~ x | unit", short_panel(100, 3), family=probit, errors="model").solve().status == "optimal"


@pytest.mark.parametrize("is_held", [False, True])
def test_intervals_allow_for_the_bias_of_short_levels(is_held):
    data, probit = short_panel(600, 10), cs.Binomial(link="probit")
    problems = cs.glm("y ~ x | unit", data, family=probit), cs.glm("y ~ x | unit", data, family=probit, errors="model")
    fits = [(problem.subject_to(sign=lambda b: b >= 0) if is_held else problem).solve() for problem in problems]
    default, textbook = (fit.to_frame().loc["x"] for fit in fits)
    assert default["low"] < 1 < textbook["low"] - 2 * textbook["stderr"]
    assert default["low"] + 1.96 * default["stderr"] == pytest.approx(1, abs=2 * default["stderr"])
    assert default["high"] >= default["estimate"] == textbook["estimate"]


def test_a_time_limit_stops_the_first_fit_of_the_effects():
    rng = np.random.default_rng(0)
    frame = {"x": rng.normal(size=300), "a": rng.integers(9, size=300), "b": rng.integers(7, size=300)}
    problem = cs.poisson("y ~ x | a + b", frame | {"y": rng.poisson(np.exp(frame["a"] / 3 + frame["b"] / 3))})
    with pytest.warns(cs.AccuracyWarning):
        hurried = problem.solve(time_limit=0)
    assert hurried.status == "inaccurate"
    assert hurried.dual_value <= problem.solve().primal_value < hurried.primal_value


def test_a_response_that_the_effects_fit_exactly():
    fit = cs.regression("I(firm / 7 + year / 3) ~ a | firm + year", PANEL).solve()
    assert (fit.status, fit.coef[0]) == ("optimal", pytest.approx(0, abs=1e-12))


@pytest.mark.parametrize("seed", range(4))
def test_a_gamma_response_that_the_effects_fit_exactly(seed):
    panel = PANEL.sample(300, random_state=seed).eval("cost = 175 + 10 * year")
    fit = cs.glm("cost ~ a + b | site + year", panel, family=cs.Gamma()).solve()
    assert fit.status == "optimal"
    assert_allclose(fit.coef, 0, atol=1e-10)


def test_a_level_that_is_nested_in_another_factor_may_be_left_a_negative_pivot():
    gram = np.diag([1.0, 1.0])
    cross = np.array([[np.sqrt(1 + 1e-13), 0.0], [0.0, 0.5]])
    solution = SchurComplement(gram, cross).solve(np.array([[0.0], [0.75]]), np.array([1e-12]))
    assert solution[1, 0] == pytest.approx(1)


def test_predictions_do_not_follow_an_edit_of_the_shown_effects():
    data = {"y": [1, 2, 4, 3, 7, 9], "x": [0, 1, 2, 0, 1, 3], "g": list("aaabbb")}
    fit = cs.regression("y ~ x | g", data).solve()
    fit.effects["g"].iloc[:] = 0
    assert fit.predict(data).sum() == pytest.approx(sum(data["y"]))
