"""Formulas give formulaic's columns in any storage, and never a wrong model in silence."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from string import ascii_letters

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import cvxstat as cs
from cvxstat.data.formulas import blocks
from cvxstat.data.model_data import read_model

rng = np.random.default_rng(3)
N = 60
DATA = pd.DataFrame(
    {
        "x": rng.uniform(1, 3, N),
        "z": rng.normal(size=N),
        "g": rng.choice(list("abc"), N),
        "k": np.resize([4, 6, 8, 9], N),
        "on": rng.random(N) < 0.5,
        "y": rng.normal(size=N),
    }
)


def matrix(formula, data=DATA, **options):
    return read_model(formula, data, **options).X.to_dense()


@pytest.mark.parametrize("small", [10**6, 0], ids=["dense", "compact"])
@pytest.mark.parametrize(
    "terms",
    [
        "0 + g:C(k) + z",
        "g * C(k) * x",
        "bs(x, df=5) * g",
        "0 + bs(x, df=5, include_intercept=True):g + g",
        "C(g, Sum) * C(k, Helmert) * z",
        "C(k, contr.poly):x + C(g, contr.SAS) + hashed(g, levels=4)",
        "on + x:g",
        "C(g, levels=['c', 'b', 'a']) / z",
        "C(g, {'p': [1, 0, -1], 'q': [1, 1, -2]}) + C(k, Treatment(6)):z",
        "(x + z + g)**2",
    ],
)
def test_columns_are_those_of_formulaic(terms, small, monkeypatch):
    monkeypatch.setattr(blocks, "SMALL_MODEL", small)
    data = read_model(f"y ~ {terms}", DATA)
    expected = formulaic.model_matrix(terms, DATA).drop(columns="Intercept", errors="ignore")
    assert data.columns.names == tuple(expected.columns)
    assert_allclose(data.X.to_dense(), expected.to_numpy(float), atol=1e-14)
    assert_allclose(data.columns.matrix(DATA[3:5]).to_dense(), expected.to_numpy(float)[3:5], atol=1e-14)


@pytest.mark.parametrize("term", ["g", "C(g, Sum)", "g:x", "g:poly(x, 2)"])
def test_a_large_factor_is_never_dense(term):
    frame = pd.DataFrame({"g": pd.Categorical(np.arange(40_000) % 1000), "x": rng.normal(size=40_000), "y": 0.0})
    tracemalloc.start()
    read_model(f"y ~ {term}", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 40_000 * 1000


@pytest.mark.parametrize("terms", ["C(a):C(b):C(c)", "poly(a, 10**9)", "bs(a, df=10**9)", ".**30"])
def test_a_formula_too_large_for_memory_is_refused(terms):
    with pytest.raises(cs.InputError, match="GiB"):
        read_model(f"y ~ {terms}", dict.fromkeys(ascii_letters, np.arange(5000)))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.groupby(k).transform('mean'))",
        "C(pd.qcut(x, 3, labels=False))",
        "I(x > np.median(x))",
        "I(x / len(x))",
        "np.clip(x, None, x.quantile(0.98))",
        "I(g.map(g.value_counts()))",
        "I(pd.factorize(g)[0])",
        "np.cumsum(x)",
    ],
)
def test_a_term_that_depends_on_other_rows_has_a_value_only_on_the_fitted_ones(term):
    data = read_model(f"y ~ {term}", DATA)
    assert_allclose(data.columns.matrix(DATA).to_dense(), data.X.to_dense())
    with pytest.raises(cs.InputError, match="depends on the other rows"):
        data.columns.matrix(DATA[:5])


def test_a_running_sum_is_not_taken_in_another_order():
    with pytest.raises(cs.InputError, match="depends on the other rows"):
        read_model("y ~ np.cumsum(x)", DATA).columns.matrix(DATA[::-1])


def test_new_rows_take_the_types_of_the_fit():
    fitted = DATA.assign(k=DATA.k.astype("category"), g=pd.Categorical(DATA.g, list("cqba"), ordered=True))
    data = read_model("y ~ k + C(on) + I(g > 'q') + x", fitted)
    new = DATA.assign(k=DATA.k * 1.0, on=DATA.on * 1, x=DATA.x.astype("category"))
    assert_allclose(data.columns.matrix(new[:4]).to_dense(), data.X.to_dense()[:4])
    with pytest.raises(cs.InputError, match=r"'g'.*must hold"):
        read_model("y ~ I(g == 'a')", DATA).columns.matrix({"g": [1]})


def test_threads_all_refuse_an_unseen_level():
    columns = read_model("y ~ g", DATA).columns

    def refuses(level):
        try:
            columns.matrix({"g": [level]})
        except cs.InputError:
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(refuses, "aq" * 40)) == [False, True] * 40


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("x + x**2", "I(x**2)"),
        ("x^3", "I(x**3)"),
        ("x*x", "I(x**2)"),
        ("log(x)**2", "I(log(x)**2)"),
        ("1/x", "I(1/x)"),
        ("log(Sepal.Length)", "log(`Sepal.Length`)"),
        ("x | g", "C(...)"),
    ],
)
def test_a_formula_that_would_be_misread_is_refused_with_what_to_write(terms, advice):
    with pytest.raises(cs.InputError) as caught:
        read_model(f"y ~ {terms}", DATA.assign(**{"Sepal.Length": DATA.x}))
    assert advice in str(caught.value)


def test_the_dot_is_every_column_that_has_no_other_part():
    frame = DATA[["y", "x", "z", "g", "k"]].rename(columns={"z": 1})
    data = read_model("scale(y) ~ . | g", frame, cluster="k", absorb=True)
    assert data.columns.names == ("x", "1")
    assert_allclose(data.X.to_dense(), DATA[["x", "z"]])


def test_only_the_callers_own_functions_replace_transforms():
    def scale(v):
        return v / 10

    log, C, center = math.log, 1.0, 2.0  # noqa: F841
    expected = np.c_[DATA.x / 10, np.log(DATA.x), DATA.on, DATA.x - DATA.x.mean() - 2, 10**DATA.x]
    data = read_model("y ~ scale(x) + log(x) + C(on) + I(center(x) - center) + exp10(x)", DATA)
    assert_allclose(data.X.to_dense(), expected)


def test_the_callers_values_are_frozen_and_vectors_are_columns():
    knots, extra, every = [2.0], DATA.z.tolist(), list(range(N))  # noqa: F841
    data = read_model("y ~ I(x > knots[0]) + extra + I(k.isin(every))", DATA)
    knots[0] = 0.0
    assert_allclose(
        data.columns.matrix({"x": [1, 3], "extra": [5, 6], "k": [0, -1]}).to_dense(), [[0, 5, 1], [1, 6, 0]]
    )


DAYS = pd.date_range("2024-01-13", periods=10).repeat(6)


@pytest.mark.parametrize(
    "column",
    [
        DATA.k.map(" {} ".format),
        DATA.k.map("1.00{},5".format),
        DATA.k.map("${}".format),
        DATA.k.map("{} %".format),
        DATA.k.astype(str).mask(DATA.index == 7, "n/a"),
        DATA.x.astype(str).mask(DATA.index < 30, "."),
        DAYS,
        DAYS.date,
        DAYS - DAYS[0],
        DAYS.strftime("%d/%m/%Y"),
        DAYS.strftime("%d %b %Y"),
        DAYS.strftime("%Y-%m-%dT%H:%M"),
        *(np.resize(["Nord", "Süd", twin], N) for twin in ["Süd\u00a0", "SÜD", "Su\u0308d", "\ufeffSüd"]),
    ],
)
def test_numbers_dates_and_typing_slips_become_levels_only_on_purpose(column):
    frame = DATA.assign(dose=column)
    with pytest.raises(cs.InputError, match=r"'dose'.*C\(dose\)"):
        read_model("y ~ dose", frame)
    n_levels = frame.dose.nunique()
    assert matrix("y ~ 0 + C(dose)", frame).shape[1] == n_levels
    assert matrix("y ~ 0 + dose", frame.astype({"dose": "category"})).shape[1] == n_levels


def test_bands_and_labels_made_by_code_are_levels():
    frame = DATA.assign(band=np.resize(["<25", "25-29", "30-35", "36+"], N))
    assert matrix("y ~ band + I(k.astype(str)) + np.where(x > 2, '1', '0')", frame).shape[1] == 7


def test_large_integer_labels_stay_apart():
    labels = [None, *(2**60 + DATA.k[1:]).tolist()]
    for frame in (pl.DataFrame({"id": labels, "y": DATA.y.to_numpy()}), DATA.assign(id=pd.array(labels))):
        data = read_model("y ~ 0 + C(id) + I(id == 2**60 + 4)", frame, missing="drop", cluster="id")
        assert_allclose(data.X.to_dense(), np.c_[pd.get_dummies(DATA.k), DATA.k == 4][1:])
        assert data.clusters[0].max() == 3


def test_arrow_and_polars_keep_the_order_of_levels():
    pa = pytest.importorskip("pyarrow")
    frame = DATA[["y"]].assign(g=pd.Categorical(DATA.g, list("cab"), ordered=True))
    enum = pl.DataFrame({"y": DATA.y.to_numpy(), "g": DATA.g.tolist()}).cast({"g": pl.Enum(list("cab"))})
    enum = enum.with_columns(unused=pl.struct("y", "g"))
    for form in (pa.table(frame), pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype), enum, enum.lazy()):
        columns = read_model("y ~ g", form).columns
        assert columns.names == ("g[T.a]", "g[T.b]")
        assert columns.covariate("g").ordered
