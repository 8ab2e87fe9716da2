"""Every container keeps its rows together, its levels in order, and its times in their zone."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import cvxstat as cs
from cvxstat.data.dask.partitions import read_partitions
from cvxstat.data.model_data import read_model

pa = pytest.importorskip("pyarrow")
rng = np.random.default_rng(6)
N = 120
DATA = pd.DataFrame({"x": rng.normal(size=N), "k": np.arange(N) % 20, "u": 0.0, "v": 0.0}).eval("y = 2 * x")
OUTCOME = pd.Categorical(np.where(np.arange(N) < 70, "sick", "well"), ["well", "sick"])


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def stacked(partitions):
    parts = partitions.parts.total(lambda part: [part])
    return np.vstack([part.X.to_dense() for part in parts]), np.concatenate([part.y for part in parts])


def merged():
    return dd.from_pandas(DATA, 4).merge(dd.from_pandas(pd.DataFrame({"k": range(20), "z": 1.0}), 4), on="k")


@pytest.mark.parametrize("kind", ["merged", "indexed", "parquet"])
def test_dask_columns_stay_with_their_rows(kind, tmp_path):
    frame = merged() if kind == "merged" else dd.from_pandas(DATA, 4)
    if kind == "parquet":
        frame.to_parquet(tmp_path)
        frame = dd.read_parquet(tmp_path)
    frame = frame.set_index("k") if kind == "indexed" else frame
    X, y = stacked(read_partitions(frame[["x"]], frame["y"], weights=frame["u"] + 1))
    assert len(y) == N
    assert_allclose(y, 2 * X[:, 0])


def test_rows_in_no_set_order_match_nothing_else():
    frame, query = merged(), pl.from_pandas(DATA).lazy().group_by("k").mean()
    for X, y in [
        (frame[["x"]].values, frame["y"].values),
        (frame[["x"]], frame["y"].compute().to_numpy()),
        (query.select("x"), query.select("y")),
        (query.collect().select("x"), query.select("y")),
    ]:
        with pytest.raises(cs.InputError, match="need not line up"):
            cs.regression(X, y)
    with pytest.raises(cs.InputError, match="need not line up"):
        cs.regression("y ~ x", query, weights=np.ones(20))


def test_series_in_a_dict_match_by_position():
    moved = DATA.sort_values("x")
    data = read_model("y ~ x", {"y": moved.y, "x": moved.x.to_numpy(), "k": moved.k})
    assert_allclose(data.y, 2 * data.X.to_dense()[:, 0])
    for X, y in [("y ~ x", {"y": moved.y, "x": DATA.x}), ({"x": DATA.x}, moved.y)]:
        with pytest.raises(cs.InputError, match="index"):
            read_model(X, y)


def test_every_vector_keeps_the_order_of_its_levels():
    enum = pl.Series(list(OUTCOME), dtype=pl.Enum(["well", "sick"]))
    for y in (pa.array(OUTCOME), pa.chunked_array([pa.array(OUTCOME)]), enum, pd.CategoricalIndex(OUTCOME)):
        assert read_model(DATA[["x"]], y, response="labels").classes == ("well", "sick")
        assert read_model("x ~ g", {"x": DATA.x, "g": y}).columns.names == ("g[T.sick]",)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("trimmed", [False, True])
def test_categories_that_dask_does_not_know_keep_their_order(trimmed, ordered):
    frame = dd.from_pandas(DATA.assign(g=OUTCOME.as_ordered() if ordered else OUTCOME), 4)
    frame["g"] = frame["g"].cat.as_unknown()
    if trimmed:
        frame["g"] = frame["g"].map_partitions(lambda g: g.cat.remove_unused_categories(), meta=frame["g"]._meta)
    assert read_partitions("x ~ g", frame).columns.names == ("g[T.sick]",)
    for partitions in (
        read_partitions(*given, response="labels") for given in [("g ~ x", frame), (frame[["x"]], frame.g)]
    ):
        assert partitions.classes == ("well", "sick")
        assert_allclose(stacked(partitions)[1], OUTCOME.codes)


def test_times_keep_their_zone_and_unit():
    times = pd.Series(pd.date_range("2024-03-09", periods=48, freq="h", tz="America/New_York", unit="ms"))
    frame = pd.DataFrame({"t": times, "y": 0.0})
    expected = np.c_[times.dt.hour, times.astype("int64")]
    arrow = pa.table(frame)
    for form in (frame, pl.from_pandas(frame), arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        data = read_model("y ~ I(t.dt.hour) + I(t.astype('int64'))", form)
        assert_allclose(data.X.to_dense(), expected)
        for new in (times.dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"), times.tolist(), pl.from_pandas(times)):
            assert_allclose(data.columns.matrix({"t": new}).to_dense(), expected)
    for new in (times.dt.tz_localize(None), times.astype(str)):
        with pytest.raises(cs.InputError, match="with a time zone"):
            data.columns.matrix({"t": new})


@pytest.mark.parametrize(
    "labels", [["39.1 mm", "40 mm", "41.5 mm"], ["1kg", "2kg", "5kg", "900g"], ["clay", "clay."], ["a-b", "a b"]]
)
def test_measurements_and_slips_are_not_levels(labels):
    with pytest.raises(cs.InputError, match=r"C\(g\)"):
        read_model("y ~ g", DATA.assign(g=np.resize(labels, N)))


@pytest.mark.parametrize("labels", [["1st", "2nd", "3rd", "4th", "5th", "6th"], ["A", "A+", "A-"], ["2a", "2b", "3a"]])
def test_labels_with_digits_or_signs_are_levels(labels):
    assert len(read_model("y ~ 0 + g", DATA.assign(g=np.resize(labels, N))).columns.names) == len(labels)


def test_dropping_almost_every_row_is_refused():
    holed = DATA.assign(u=DATA.x.where(DATA.index < 5))
    for read in (
        lambda: read_model("y ~ x + u", holed, missing="drop"),
        lambda: read_model(holed[["x", "u"]], holed.y, missing="drop"),
        lambda: cs.covariance(holed[["x", "u"]], missing="drop"),
    ):
        with pytest.raises(cs.InputError, match=r"5 of 120 rows \('u' lacks 115\)"):
            read()
    with pytest.raises(cs.InputError, match="5 of 120 rows"):
        read_partitions("y ~ u", dd.from_pandas(holed, 2), missing="drop")
    assert len(read_model("y ~ x", DATA, weights=holed.u.notna(), missing="drop").y) == 5
    one_partition_holed = dd.from_pandas(DATA.assign(x=DATA.x.where(DATA.index > 57)), 2)
    assert read_partitions(one_partition_holed[["x"]], one_partition_holed.y, missing="drop").sizes == (2, 60)


@pytest.mark.parametrize("outcome", [pa.array(OUTCOME), pa.chunked_array([pa.array(OUTCOME)])])
def test_an_arrow_array_from_the_callers_scope_keeps_its_order(outcome):
    assert cs.regression("y ~ outcome", DATA).names == ("outcome[T.sick]",)


@pytest.mark.parametrize("term", ["I(x.sort_values())", "I(x.groupby(k).rolling(2, min_periods=1).mean())"])
def test_a_term_that_moves_the_rows_is_refused(term):
    with pytest.raises(cs.InputError, match="another order"):
        cs.regression(f"y ~ {term}", DATA)


def test_labels_that_floats_have_merged_are_not_absorbed():
    with pytest.raises(cs.InputError, match="neighbouring labels"):
        cs.regression("y ~ x | firm", DATA.assign(firm=(100 * DATA["k"] + 2**60).astype(float)))
