"""Responses, clusters, absorbed factors, and what a model's columns know of their variables."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cvxstat as cs
from cvxstat.data.model_data import read_model

DATA = pd.DataFrame(
    {
        "x": [1.0, 2.0, np.nan, 4.0, 8.0, 3.0],
        "y": [3.0, 1.0, 4.0, -1.0, 5.0, 9.0],
        "firm": ["b", "a", "c", "b", "d", "a"],
        "year": [2001, 2000, 2000, 2000, 2001, 2000],
    },
    index=list("uvwxyz"),
)
KEPT = DATA.dropna()


@pytest.mark.parametrize(
    "cluster",
    [
        ["firm", "year"],
        (DATA.firm, DATA.year.tolist()),
        DATA[["firm", "year"]],
        DATA[["firm", "year"]].to_numpy(),
        pl.DataFrame(DATA[["firm", "year"]].to_dict("list")),
    ],
)
def test_clusters_are_numbered_on_the_kept_rows(cluster):
    data = read_model("y ~ x", DATA, cluster=cluster, missing="drop")
    assert_array_equal(data.clusters, [[1, 0, 1, 2, 0], [1, 0, 0, 1, 0]])
    assert data.n_dropped == 1


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (KEPT.firm.mask(KEPT.x == 4), "cluster has a missing value.*row x"),
        (KEPT.firm[::-1], "index of cluster"),
        (np.zeros(5), "at least two clusters"),
        (["firm", "year", "x"], "or two of them"),
        (["a", "A", "b", "b", "b"], "differ only in case"),
        ("plant", "cluster='plant'"),
    ],
)
def test_bad_clusters_are_named(cluster, message):
    with pytest.raises(cs.InputError, match=message):
        read_model("y ~ x", KEPT, cluster=cluster)


def test_absorbed_factors():
    data = read_model("y ~ x + C(year) | firm + firm:year", DATA, missing="drop", absorb=True)
    firm, cells = data.absorbed
    assert data.columns.with_intercept == ("x", "C(year)[T.2001]")
    assert firm.levels[firm.codes].tolist() == KEPT.firm.tolist()
    assert cells.levels[cells.codes].tolist() == list(zip(KEPT.firm, KEPT.year, strict=True))
    assert_array_equal(data.columns.read_absorbed(KEPT[::-1]), [firm.codes[::-1], cells.codes[::-1]])
    with pytest.raises(cs.InputError, match=r"'firm:year'.*\('a', 2001\)"):
        data.columns.read_absorbed({"firm": ["a"], "year": [2001]})


def test_rows_that_are_taken_keep_their_labels_and_variables():
    data = read_model("y ~ x | year", DATA, missing="drop", absorb=True, cluster="firm").take(np.array([3, 2, 2]))
    assert_array_equal(data.X.to_dense()[:, 0], [8, 4, 4])
    assert_array_equal(data.columns.values("x"), [8, 4, 4])
    assert_array_equal([data.clusters[0], data.absorbed[0].codes], [[1, 0, 0], [1, 0, 0]])
    with pytest.raises(cs.InputError, match="y must not be negative, but it is -1 in row x, and 1 more row"):
        data.supported(lambda y: y >= 0, "must not be negative")


def test_classes_are_those_of_the_kept_rows():
    for arguments in (("firm ~ x", DATA), (DATA[["x"]], DATA.firm)):
        data = read_model(*arguments, response="classes", missing="drop")
        assert (data.classes, data.y.tolist()) == (("a", "b", "d"), [1, 0, 1, 2, 0])
    ordered = KEPT.assign(firm=pd.Categorical(KEPT.firm, list("dcba"), ordered=True))
    assert read_model("firm ~ x", ordered, response="ordered").classes == ("d", "b", "a")
    assert read_model("C(firm, levels=['b', 'd', 'a']) ~ x", KEPT, response="ordered").classes == ("b", "d", "a")


def test_bounds_may_be_infinite():
    frame = KEPT.assign(low=[0, 1, 2, np.nan, 3], high=[1, np.inf, 2, np.nan, 4])
    data = read_model("np.log(low) + np.log(high) ~ x", frame, response="bounds", missing="drop")
    assert_allclose(np.exp(data.y), [[0, 1], [1, np.inf], [2, 2], [3, 4]])


@pytest.mark.parametrize(
    ("y", "response", "message"),
    [
        (["Yes", "no"] * 3, "labels", "'Yes' and 'no' depends on how they are typed"),
        (["9", "10"] * 3, "labels", "depends on how they are typed"),
        (["yes", "no", "no "] * 2, "classes", "differ only in case, spaces"),
        (["low", "mid", "high"] * 2, "ordered", "ordered categorical"),
        (["a"] * 6, "classes", "at least two classes"),
        ([1, 2, np.inf] * 2, "ordered", "infinite in row 2"),
        (np.c_[DATA.y, np.full(6, 8)], "bounds", r"\[9, 8\] in row 5"),
        (DATA[["x", "year"]], "bounds", "row w. Write -inf or inf"),
        (DATA.y, "bounds", "two columns"),
    ],
)
def test_bad_responses_are_named(y, response, message):
    with pytest.raises(cs.InputError, match=message):
        read_model(DATA[["year"]], y, response=response, missing="drop")


def test_one_missing_end_is_not_dropped_from_a_formula():
    with pytest.raises(cs.InputError, match=r"row w\. Write -inf"):
        read_model("x + year ~ y", DATA, response="bounds", missing="drop")


def test_a_missing_status_is_not_taken_for_censoring():
    frame = DATA.assign(died=[1, 0, 1, np.nan, 1, 1])
    data = read_model("x + np.where(died == 1, x, np.inf) ~ y", frame, response="bounds", missing="drop")
    assert_array_equal(data.y, [[1, 1], [2, np.inf], [8, 8], [3, 3]])


def test_a_lazy_frame_is_run_once():
    shuffled = pl.LazyFrame({"x": np.arange(1.0, 50)}).select(pl.col("x").shuffle()).with_columns(y="x", w="x")
    data = read_model("y ~ x", shuffled, weights="w")
    assert_array_equal(data.weights, data.y)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_array, sparse.csc_matrix])
def test_sparse_input_is_copied_and_loses_its_incomplete_rows(kind):
    X = kind(DATA[["x", "y"]].to_numpy())
    data = read_model(X, DATA.year, missing="drop")
    X.data[:] = 0
    assert_array_equal(data.X.to_dense(), KEPT[["x", "y"]])
    assert_array_equal(data.columns.read(kind(np.eye(2)))[0].to_dense(), np.eye(2))


def test_a_variable_is_followed_into_every_term():
    columns = pickle.loads(pickle.dumps(read_model("y ~ firm * x + I(x**2) + C(year)", KEPT).columns))
    assert columns.term_of == ("firm", "firm", "x", "I(x ** 2)", "C(year)", "firm:x", "firm:x")
    assert (columns.positions("I(x**2)"), columns.reading("x")) == ([3], [2, 3, 5, 6])
    assert (columns.covariate("x").low, columns.covariate("x").high) == (1, 8)
    assert (columns.covariate("year").kind, columns.covariate("year").levels) == ("factor", (2000, 2001))
    for name, values in (("x", KEPT.x + 1), ("firm", "d"), ("year", 2001)):
        expected = columns.matrix(KEPT.assign(**{name: values}))
        assert_array_equal(columns.changed(name, values, {}).to_dense(), expected.to_dense()[:, columns.reading(name)])
    expected = columns.matrix({"x": [0, 5], "firm": ["a", "a"], "year": [2000, 2000]})
    assert_array_equal(columns.typical("x", [0, 5]).to_dense(), expected.to_dense())


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_a_plain_column_is_a_variable(kind):
    columns = read_model(kind(KEPT[["x", "year"]].to_numpy()), KEPT.y).columns
    assert_array_equal(columns.changed("x0", 7, {}).to_dense(), np.full((5, 1), 7))
    assert_array_equal(columns.typical("x1", [1, 2]).to_dense(), [[3, 1], [3, 2]])


def test_a_matrix_of_coefficients_is_selected_by_name():
    b, intercept = read_model("y ~ firm + x", KEPT).columns.variables(2, ["no", "yes"])
    b.value = np.arange(6.0).reshape(3, 2)
    intercept.value = np.array([10.0, 20.0])
    assert_array_equal(b["firm", "yes"].value, [1, 3])
    assert_array_equal(b[["Intercept", "x"]].value, [[10, 20], [4, 5]])
    assert b["Intercept", "no"].value == 10


def test_an_integer_that_is_both_a_label_and_another_position_is_refused():
    b = read_model(pd.DataFrame(np.eye(3), columns=[2, 1, -2]), np.ones(3)).columns.variables()[0]
    b.value = np.array([10.0, 20.0, 30.0])
    assert [b["2"].value, b[2:3].value[0], b[1].value, b[0].value, sum(b).value] == [10, 30, 20, 10, 60]
    assert cp.Problem(cp.Maximize(cp.geo_mean(b)), [b <= 2]).solve(solver="CLARABEL") == pytest.approx(2)
    for key in (2, -2, [0, 2]):
        with pytest.raises(cs.InputError, match="ambiguous"):
            b[key]


def test_columns_under_a_multiindex_match_by_name():
    X = KEPT[["x", "y"]].set_axis(pd.MultiIndex.from_tuples([("a", "u"), ("a", "v")]), axis="columns")
    assert_array_equal(read_model(X, KEPT.year).columns.matrix(X.iloc[:, ::-1]).to_dense(), X)
