"""Arrays, frames and formulas as people have them: the clean answer, or an error that names the cause."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse

import cvxstat as cs

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "dose mg": rng.integers(1, 9, 40),
        "größe": rng.normal(size=40).astype(np.float32).astype(float),
        "on": rng.random(40) < 0.5,
    },
    index=range(100, 140),
)
Y = pd.Series(FRAME.to_numpy(float) @ [1, 2, 3] + rng.normal(size=40), FRAME.index, name="y")
DATA = FRAME.assign(y=Y, x=rng.uniform(1, 5, 40), w=rng.uniform(1, 2, 40), site=rng.choice(["n", "s", "w"], 40))


def least_squares(X, y):
    return np.linalg.lstsq(np.c_[np.ones(len(y)), np.asarray(X, float)], y)[0]


def as_polars(frame):
    return pl.DataFrame(frame.to_dict("list"), nan_to_null=True)


FORMS = {
    "frame": lambda: (FRAME, Y),
    "nullable": lambda: (FRAME.convert_dtypes(), Y.convert_dtypes()),
    "object": lambda: (FRAME.astype(object), Y.astype(object)),
    "decimal": lambda: (FRAME.assign(größe=FRAME["größe"].map(Decimal)), Y),
    "float32": lambda: (FRAME.astype(np.float32), Y),
    "one-column y": lambda: (FRAME, Y.to_frame()),
    "polars": lambda: (as_polars(FRAME), pl.Series("y", Y.to_numpy())),
    "lazy polars": lambda: (f"{Y.name} ~ .", as_polars(FRAME.join(Y)).lazy()),
    "dict": lambda: (FRAME.to_dict("list"), Y.tolist()),
    "lists": lambda: (FRAME.to_numpy(float).tolist(), Y.tolist()),
    "Fortran order": lambda: (np.asfortranarray(FRAME.to_numpy(float)), Y.to_numpy()[:, None]),
    "formula": lambda: ("y ~ `dose mg` + größe + on", DATA),
    "formula with a dot": lambda: ("y ~ .", FRAME.assign(y=Y)),
    "formula on nullable columns": lambda: ("y ~ `dose mg` + größe + on", DATA.convert_dtypes()),
    "formula on objects": lambda: ("y ~ `dose mg` + größe + on", DATA.astype(object)),
    "formula on polars": lambda: ("y ~ `dose mg` + größe + on", as_polars(DATA)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_answer(form):
    X, y = FORMS[form]()
    fit, expected = cs.regression(X, y).solve(), least_squares(FRAME, Y)
    assert_allclose(fit.params, expected, rtol=1e-10)
    new = y if isinstance(X, str) else X
    assert_allclose(fit.predict(new), expected[0] + FRAME.to_numpy(float) @ expected[1:], rtol=1e-10)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (FRAME.assign(größe=FRAME["größe"].mask(FRAME.index == 104)), Y, "column 'größe', row 104"),
        (FRAME.assign(on=FRAME["on"].astype("boolean").mask(FRAME.index == 104)), Y, "column 'on', row 104"),
        (FRAME.assign(größe=np.inf), Y, "infinite in column 'größe'"),
        (FRAME.assign(größe="1,5"), Y, "'größe' of X holds text"),
        (FRAME.assign(site=DATA["site"].astype("category")), Y, "'site' of X is categorical"),
        (FRAME.assign(day=pd.Timestamp("2020")), Y, "'day' of X holds dates"),
        (FRAME.assign(z=1j), Y, "'z' of X"),
        (FRAME.set_axis(["a", "a", "b"], axis=1), Y, "more than one column named 'a'"),
        (FRAME.assign(Intercept=1), Y, "named 'Intercept'"),
        (FRAME, Y.iloc[::-1], "index of y"),
        (FRAME, Y.iloc[1:], "39 rows"),
        (FRAME.iloc[:0], Y.iloc[:0], "no rows"),
        ([[1, 2], [3]], [1, 2], "ragged"),
        (np.ones((40, 2, 2)), Y, "shape"),
        (sparse.diags_array([1.0] * 39 + [np.nan]), Y, "column 'x39', row 39"),
        (np.ma.masked_greater(np.arange(40.0), 38), Y, "row 39"),
        (FRAME, None, "y"),
        ("y ~ typo", DATA, "typo"),
        ("y ~ (x", DATA, "formula"),
        ("y ~ C(site, levels=['n', 's'])", DATA, "does not list: 'w'"),
        ("y ~ x + offset(w)", DATA, "offset="),
        ("y ~ factor(site)", DATA, r"C\(x\)"),
        ("y ~ I(x^2)", DATA, r"x\*\*2"),
        ("~ x", DATA, "one response"),
        ("y + w ~ x", DATA, "one response"),
        ("site ~ x", DATA, "site"),
        ("y ~ log(größe)", DATA, "log\\(größe\\)"),
        ("y ~ x", np.ones((3, 2)), "frame"),
        ("y ~ x", DATA.assign(x=["a", *range(39)]), "'x' of data mixes"),
        ("y ~ site", DATA.assign(site=DATA["site"].mask(DATA.index == 104)), "column 'site', row 104"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(cs.InputError, match=message):
        cs.regression(X, y)


def test_only_regression_takes_several_responses():
    with pytest.raises(cs.InputError, match="y must be one column"):
        cs.poisson(FRAME, FRAME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": -DATA["w"]}, "weights must not be negative, but row 100"),
        ({"weights": 0}, "weights are zero"),
        ({"weights": "absent"}, "weights='absent'"),
        ({"weights": DATA["w"].iloc[::-1]}, "index of weights"),
        ({"offset": np.ones(3)}, "offset has 3 rows"),
        ({"missing": "omit"}, "missing"),
        ({"intercept": "no"}, "intercept"),
    ],
)
@pytest.mark.parametrize("data", [(FRAME, Y), ("y ~ x", DATA)], ids=["frame", "formula"])
def test_bad_options_are_named(data, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.regression(*data, **options)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * site",
        "y ~ 0 + site + x",
        "np.log(x) ~ y + I(y**2)",
        "y ~ center(x) + I(center(x)**2)",
        "y ~ bs(x, df=5)",
        "y ~ C(site, Treatment('s')) + on",
        "y ~ Q('dose mg') + C(site, Sum)",
        "y ~ 1",
    ],
)
def test_formulas_fit_and_predict_as_in_statsmodels(formula):
    fit, theirs = cs.regression(formula, DATA).solve(), smf.ols(formula, DATA).fit()
    assert fit.loglik == pytest.approx(theirs.llf)
    new = DATA.iloc[5:8, ::-1]
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), theirs.predict(new), rtol=1e-9)


def test_a_formula_sees_the_callers_names():
    def squashed(v):
        return np.tanh(v)

    knot, df = 3, DATA  # noqa: F841
    fit = cs.regression("y ~ squashed(x) + I(np.maximum(x - knot, 0))", DATA).solve()
    assert_allclose(fit.params, least_squares(np.c_[np.tanh(DATA.x), np.maximum(DATA.x - 3, 0)], Y))


def test_a_column_may_share_its_name_with_a_transform():
    data = DATA.assign(C=np.nan, scale=DATA["x"])
    fit = cs.regression("y ~ C(on) + I(scale**2)", data).solve()
    assert_allclose(fit.params, least_squares(np.c_[DATA.on, DATA.x**2], Y))


def test_powers_of_integers_do_not_overflow():
    data = pd.DataFrame({"year": np.arange(1990, 2020, dtype=np.int16)}).assign(y=lambda d: 2.0 * d.year * d.year)
    assert_allclose(cs.regression("y ~ 0 + I(year**2)", data).solve().coef, [2])


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.convert_dtypes])
def test_dropping_rows_drops_their_levels_weights_and_scales(convert):
    holes = (DATA["site"] == "w") | (DATA.index == 101)
    holed, scales = DATA.assign(x=DATA["x"].mask(holes), unused=np.nan), np.linspace(1, 2, 40)
    noise = cs.Gaussian(scale=scales)
    fit = cs.regression("y ~ x + site", convert(holed), weights="w", noise=noise, missing="drop").solve()
    theirs = smf.wls("y ~ x + site", DATA[~holes], weights=(DATA["w"] / scales**2)[~holes]).fit()
    assert fit.n_obs == (~holes).sum()
    assert_allclose(fit.to_frame()["estimate"][theirs.params.index], theirs.params)


def test_rows_that_a_transform_makes_missing_can_be_dropped():
    fit, kept = cs.regression("y ~ log(größe)", DATA, missing="drop").solve(), DATA[DATA["größe"] > 0]
    assert_allclose(fit.params, least_squares(np.log(kept["größe"]), kept["y"]))


def test_named_weights_and_offsets_are_not_columns_of_the_model():
    fit = cs.regression(DATA[["x", "w", "größe"]], Y, weights="w", offset="größe").solve()
    theirs = smf.wls("I(y - größe) ~ x", DATA, weights=DATA["w"]).fit()
    assert fit.names == ("x",)
    assert_allclose(fit.predict(DATA), theirs.predict(DATA) + DATA["größe"])


def test_prediction_names_what_new_rows_lack():
    fit = cs.regression("y ~ x + site", DATA).solve()
    with pytest.raises(cs.InputError, match=r"'site'.*east"):
        fit.predict(DATA.assign(site="east"))
    with pytest.raises(cs.InputError, match="lacks the column 'x'"):
        fit.predict(DATA.drop(columns="x"))
    with pytest.raises(cs.InputError, match="column 'x'"):
        fit.predict(DATA.assign(x=np.nan))
    with pytest.raises(cs.InputError, match="'x'"):
        fit.predict(DATA.assign(x="1,5"))
    with pytest.raises(cs.InputError, match="3 columns"):
        cs.regression(FRAME, Y).solve().predict(np.ones((2, 4)))
    with pytest.raises(cs.InputError, match="offset"):
        cs.regression(FRAME, Y, offset=DATA["x"]).solve().predict(FRAME)


@pytest.mark.parametrize(
    ("coded", "classes"),
    [
        (lambda on: on, (False, True)),
        (lambda on: on.astype("boolean"), (False, True)),
        (lambda on: on.map({False: "no", True: "yes"}), ("no", "yes")),
        (lambda on: np.where(on, 1, -1), (-1, 1)),
        (lambda on: pd.Categorical(np.where(on, "high", "low"), ["low", "high"]), ("low", "high")),
        (lambda on: pl.Series(np.where(on, "b", "a")), ("a", "b")),
    ],
)
def test_the_later_label_is_the_one_modelled(coded, classes):
    fit = cs.logistic(DATA[["x"]], coded(DATA["on"])).solve()
    assert fit.classes == classes
    assert_allclose(fit.params, smf.logit("on ~ x", DATA.assign(on=DATA["on"] * 1)).fit(disp=False).params, rtol=1e-7)


def test_three_labels_are_refused():
    with pytest.raises(cs.InputError, match="'n', 's' and 'w'"):
        cs.logistic("site ~ x", DATA)


def test_a_problem_neither_changes_its_input_nor_follows_it():
    X, y, bound = FRAME.to_numpy(float, copy=True), Y.to_numpy(copy=True), np.full(3, 100.0)
    problem = cs.regression(X, y).subject_to(cap=lambda b: b <= bound)
    problem.solve()
    assert np.array_equal(X, FRAME.to_numpy(float))
    assert np.array_equal(y, Y)
    X[:], y[:], bound[:] = 0, 0, 0
    assert_allclose(problem.solve().params, least_squares(FRAME, Y))


def test_names_stay_text_in_html():
    problem = cs.logistic(DATA[["x"]].add_prefix("<b>"), np.where(DATA["on"], "<i>", "<a>"))
    html = problem.subject_to({"<u>": lambda b: b == 0}).solve()._repr_html_()
    assert not any(tag in html for tag in ("<b>", "<i>", "<a>", "<u>"))
    assert "&lt;b&gt;x" in html


def test_the_callers_vectors_count_as_columns():
    extra, holed = DATA["w"], DATA.assign(x=DATA["x"].mask(DATA.index == 104))
    fit, kept = cs.regression("y ~ x + extra", holed, missing="drop").solve(), holed.dropna()
    assert_allclose(fit.params, least_squares(kept[["x", "w"]], kept["y"]))
    assert_allclose(fit.predict({"x": [1], "extra": [1]}), fit.params.sum())
    with pytest.raises(cs.InputError, match="lacks the column 'extra'"):
        fit.predict(DATA.iloc[::-1])
    with pytest.raises(cs.InputError, match="index of extra"):
        cs.regression("y ~ x + extra", DATA.loc[extra.sort_values().index])


@pytest.mark.parametrize("formula", ["y ~ lag(w)", "I(y.diff()) ~ x", "y ~ I(x.fillna(0))", "y ~ x + np.cumsum(w)"])
def test_terms_that_need_every_row_are_refused_when_rows_go(formula):
    with pytest.raises(cs.InputError, match="Make it a column"):
        cs.regression(formula, DATA.assign(x=DATA["x"].mask(DATA.index == 104)), missing="drop")


@pytest.mark.parametrize("data", [(DATA[["x"]], Y), (DATA[["x"]].to_numpy(), Y), ("y ~ x", DATA)])
def test_a_noise_scale_must_follow_the_rows(data):
    fit = cs.regression(*data, noise=cs.Gaussian(scale=DATA["w"])).solve()
    assert_allclose(fit.params, smf.wls("y ~ x", DATA, weights=DATA["w"] ** -2).fit().params)
    with pytest.raises(cs.InputError, match="index of the scale of the noise"):
        cs.regression(*data, noise=cs.Gaussian(scale=DATA["w"].sort_values()))


@pytest.mark.parametrize(
    "state", [lambda b, s: b == s, lambda b, s: b >= s, lambda b, s: b - s <= 0, lambda b, s: b @ s == 0]
)
def test_a_series_in_a_constraint_must_follow_the_names(state):
    problem, series = cs.regression("y ~ x + w", DATA), pd.Series({"x": 1.0, "w": -5.0})
    fit = problem.subject_to(known=lambda b: state(b, series)).solve()
    assert_allclose(fit.coef, problem.subject_to(known=lambda b: state(b, series.to_numpy())).solve().coef)
    with pytest.raises(cs.InputError, match=r"'known'.*Order it as 'x' and 'w'"):
        problem.subject_to(known=lambda b: state(b, series[::-1]))


def test_difference_contrasts_are_not_differences_of_rows():
    holed = DATA.assign(x=DATA["x"].mask(DATA.index == 104))
    fit = cs.regression("y ~ x + C(site, contr.diff())", holed, missing="drop").solve()
    assert fit.loglik == pytest.approx(smf.ols("y ~ x + site", holed).fit().llf)


def test_new_rows_cannot_redefine_a_terms_statistic():
    fit = cs.regression("y ~ I(x - x.mean()) + site", DATA).solve()
    assert_allclose(fit.predict(DATA[::-1]), smf.ols("y ~ x + site", DATA).fit().fittedvalues[::-1])
    with pytest.raises(cs.InputError, match=r"x.mean\(\).*center"):
        fit.predict(DATA.head(1))
    by_row = cs.regression("y ~ I(np.max([x, w], axis=0)) + C(site, contr.sum())", DATA).solve()
    assert_allclose(by_row.predict(DATA.head(1)), by_row.predict(DATA)[:1])
