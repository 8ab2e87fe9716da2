"""Hypotheses, contrasts, bands and the figure of the terms."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import cvxstat as cs
from cvxstat.inference.intervals.constrained import critical_t

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.random(300), "z": rng.normal(size=300), "g": np.resize(list("abc"), 300)})
DATA["y"] = 4 * np.maximum(DATA.x - 0.5, 0) ** 2 + rng.normal(size=300) / 2
FORMULA = "y ~ x + I(x ** 2) + z + g"
FIT = cs.regression(FORMULA, DATA, errors="model").solve()
PEER = smf.ols(FORMULA, DATA).fit()
GRID = np.linspace(DATA.x.min(), DATA.x.max(), 60)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("x = z = 0", None),
        ("x = -1", None),
        ("z = 1e-3", None),
        ("x = -z", None),
        ("2 * (x - z) / 4 = .5, g[T.b] = g[T.c]", None),
        ("`g[T.b]` == 0", "g[T.b] = 0"),
        (["x = 0", "z"], "x = z = 0"),
        ("g = z = 0", "g[T.b] = g[T.c] = z = 0"),
        ("x", "x = I(x ** 2) = 0"),
    ],
)
def test_hypotheses_as_people_write_them(ours, theirs):
    assert FIT.test(ours).statistic == pytest.approx(float(PEER.f_test(theirs or ours).fvalue))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x > 0", "test_constraint"),
        ("x * z = 0", "not linear"),
        ("1 / x = 2", "not linear"),
        ("xx = 0", "'xx' is not among"),
        ("x z", "not well formed"),
        ("g = z", "only to a number"),
        ("x / 0 = 1", "finite numbers"),
        ("x = 1e999", "hypothesis"),
    ],
)
def test_other_hypotheses_are_refused_by_name(text, message):
    with pytest.raises(cs.InputError, match=message):
        FIT.test(text)


def test_contrasts_are_differences_of_the_predictor():
    table = FIT.contrasts("x", at=[0.2, 0.5, 0.9], base=0.5)
    peer = PEER.t_test("0.4 * x + 0.56 * I(x ** 2)")
    assert_allclose(table.loc[0.9], [*peer.effect, *peer.conf_int()[0]])
    assert not table.loc[0.5].any()
    levels = FIT.contrasts("g", exp=True)
    assert_allclose(levels.loc[["b", "c"], ["low", "high"]], np.exp(PEER.conf_int().loc[["g[T.b]", "g[T.c]"]]))
    with pytest.raises(cs.InputError, match="has not seen"):
        FIT.contrasts("g", base="d")


def test_each_class_has_its_contrasts():
    fit = cs.multinomial("g ~ z", DATA).solve()
    assert_allclose(fit.contrasts("z", at=2, base=1), fit.to_frame().loc["z"][["estimate", "low", "high"]])


def test_a_simultaneous_band_is_sidaks_for_independent_means_and_scheffes_for_a_line():
    known = {"noise": cs.Gaussian(scale=1)}
    band = cs.regression("y ~ g", DATA, **known).solve().prediction({"g": list("abc")}, simultaneous=True)
    assert_allclose(band["high"] - band["mean"], stats.norm.ppf((1 + 0.95 ** (1 / 3)) / 2) / 10, rtol=0.01)
    line = cs.regression("y ~ z", DATA, **known).solve()
    rows = {"z": np.tan(np.linspace(-1.55, 1.55, 200))}
    widths = [np.diff(line.prediction(rows, simultaneous=flag)[["low", "high"]]) for flag in (True, False)]
    assert_allclose(widths[0] / widths[1], np.sqrt(stats.chi2.ppf(0.95, 2) / stats.chi2.ppf(0.95, 1)), rtol=0.01)


@pytest.mark.parametrize("simultaneous", [False, True])
def test_a_band_has_its_curves_shape(simultaneous):
    fit = cs.regression("y ~ bs(x, df=7) + g", DATA).subject_to(up=cs.increasing("x")).solve()
    rows = pd.DataFrame({"x": np.tile(GRID, 2), "g": np.repeat(["a", "c"], 60)}).sample(frac=1, random_state=0)
    band = fit.prediction(rows, simultaneous=simultaneous).sort_index()[["low", "mean", "high"]].to_numpy()
    contrasts = fit.contrasts("x", at=GRID, base=0.5, simultaneous=simultaneous)[["low", "estimate", "high"]]
    for curves in (band[:60], band[60:], contrasts):
        assert np.diff(curves, axis=0).min() > -1e-7
        assert np.diff(curves, axis=1).min() > -1e-7


def test_a_convex_curves_simultaneous_upper_limit_is_convex():
    fit = cs.regression("y ~ bs(x, df=7)", DATA).subject_to(bowl=cs.convex("x")).solve()
    assert np.diff(fit.prediction({"x": GRID}, simultaneous=True)["high"], 2).min() > -1e-9


def test_a_figure_has_a_panel_for_each_variable():
    figure = cs.poisson("count ~ bs(x, df=4) + g", DATA.assign(count=np.abs(DATA.y))).solve().plot_terms(exp=True)
    assert [ax.get_xlabel() for ax in figure.axes] == ["x", "g"]
    assert [label.get_text() for label in figure.axes[1].get_xticklabels()] == list("abc")
    assert figure.axes[1].get_ylabel() == "ratio to a"
    plt.close(figure)


def test_an_additive_count_is_not_predicted_to_be_negative_in_silence():
    fit = cs.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]}, family=cs.Poisson(link="identity")).solve()
    with pytest.warns(cs.AccuracyWarning, match="negative at 1 of"):
        assert_allclose(fit.predict({"x": [-1, 5]}), [0, 10], atol=1e-6)


def test_margins_of_a_yes_or_no_and_of_a_logarithm_at_zero():
    trial = {"treated": np.repeat([0, 1], 20), "ill": np.arange(40) % 20 < np.repeat([10, 2], 20)}
    assert cs.logistic("ill ~ treated", trial).solve().margins().loc["treated", "estimate"] == pytest.approx(-0.4)
    income = 1e6 * np.maximum(DATA.z, 0)
    fit = cs.regression("y ~ log(income + 1)", DATA.assign(income=income)).solve()
    assert fit.margins()["estimate"].iloc[0] == pytest.approx(fit.coef[0] * np.mean(1 / (1 + income)), rel=1e-3)


def test_margins_count_the_sampling_of_the_rows():
    fit = cs.regression("y ~ z + I(z**2)", DATA.assign(y=DATA.z**2)).solve()
    assert fit.margins().loc["z", "stderr"] == pytest.approx(stats.sem(2 * DATA.z), rel=1e-5)


def test_a_margin_keeps_the_sign_that_a_constraint_gives():
    fit = cs.logistic("I(y > 0) ~ z + x", DATA).subject_to(known=lambda b: b >= 0).solve()
    assert fit.to_frame().loc["z", "low"] == 0 == fit.margins().loc["z", "low"]


@pytest.mark.parametrize("noise", [cs.Gaussian(), cs.Huber()])
def test_a_new_response_follows_uneven_noise(noise):
    data = {"g": np.arange(2000) % 2, "y": np.random.default_rng(1).normal(size=2000) * np.resize([1, 5], 2000)}
    band = cs.regression("y ~ g", data, noise=noise).solve().prediction({"g": [0, 1]})
    assert_allclose(band["new_high"] - band["new_low"], [3.92, 19.6], rtol=0.1)


@pytest.mark.parametrize("options", [{}, {"cluster": np.arange(300) % 17}, {"cluster": np.arange(300) // 2}])
@pytest.mark.parametrize("exact_work", [0, 10**9])
def test_a_row_has_the_same_interval_alone_as_among_many(options, exact_work, monkeypatch):
    monkeypatch.setattr("cvxstat.inference.covariances.influence.EXACT_WORK", exact_work)
    fit = cs.regression(FORMULA, DATA, weights=1 + np.arange(300) % 3, **options).solve()
    assert_allclose(fit.prediction(DATA)[:1], fit.prediction(DATA[:1]), rtol=1e-10)


def test_margins_do_not_depend_on_how_many_are_worked_out_together(monkeypatch):
    fit = cs.ordinal("y ~ x * g + z", DATA.assign(y=pd.qcut(DATA.y, 6, labels=False))).solve()
    together = fit.margins()
    monkeypatch.setattr("cvxstat.inference.reports.margins.BLOCK", 1)
    assert_allclose(fit.margins(), together, rtol=1e-9)


def test_many_new_counts_have_the_limits_that_each_has_alone(monkeypatch):
    counts = np.random.default_rng(2).poisson(np.exp(2 + DATA.z))
    fit = cs.poisson("y ~ z", DATA.assign(y=counts), errors="model").solve()
    rows = pd.DataFrame({"z": np.random.default_rng(3).normal(size=9000)})
    few = fit.prediction(rows[::9])
    monkeypatch.setattr("cvxstat.inference.reports.prediction.MOST_QUANTILES", 5000)
    assert_allclose(fit.prediction(rows)[::9], few)


def test_intervals_in_a_ball_end_at_its_radius_or_short_of_it():
    X = np.random.default_rng(4).normal(size=(300, 30))
    problem = cs.regression(X, X[:, 0] + DATA.z, intercept=False)
    table = problem.subject_to(ball=lambda b: cp.norm(b) <= 0.4).solve().to_frame()
    assert_allclose(table["high"].iloc[0], 0.4, rtol=1e-6)
    free = problem.solve().to_frame()
    assert (table["high"][1:] >= free["high"][1:] - 1e-9).all()


@pytest.mark.parametrize("tail", [0.4, 0.025, 1e-4, 1e-12])
def test_critical_values_are_students(tail):
    df = np.r_[np.geomspace(1, 1e6, 200), np.inf]
    critical = critical_t(df, tail)
    is_ours = critical != -special.stdtrit(df, tail)  # the others are SciPy's own, and as accurate as its version
    assert is_ours.any()
    assert_allclose(stats.t.sf(critical[is_ours], df[is_ours]), tail, rtol=1e-9)


def test_clusters_that_touch_few_levels_give_the_errors_of_the_dense_matrix():
    rng = np.random.default_rng(5)
    states, years = np.divmod(np.arange(3600) // 12, 5)
    X = np.c_[rng.normal(size=3600), np.eye(60)[states, 1:], np.eye(5)[years, 1:]]
    y = rng.normal(size=300).repeat(12) + rng.normal(size=3600)
    fits = [cs.regression(kind(X), y, cluster=states, errors="HC2").solve() for kind in (np.array, sparse.csr_array)]
    assert_allclose(*(fit.to_frame() for fit in fits), rtol=1e-7)


def test_margins_leave_out_pooled_groups_unless_they_are_named():
    fit = cs.regression("y ~ x + (1 | g)", DATA).solve()
    assert (list(fit.margins().index), list(fit.margins("g").index)) == (["x"], ["g[b]", "g[c]"])
