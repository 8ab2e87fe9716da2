"""Rows in Dask partitions are read as the same rows are in memory, and are never collected in silence."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvxstat as cs
from cvxstat.data.dask.partitions import read_partitions
from cvxstat.data.model_data import read_model

rng = np.random.default_rng(2)
N = 240
DATA = pd.DataFrame(
    {
        "x": 1e3 + np.sort(rng.lognormal(size=N)),
        "ties": rng.poisson(3, N),
        "site": np.repeat(list("dcba"), N // 4),  # no partition sees every level
        "grade": pd.Categorical.from_codes(np.arange(N) // 80, ["low", "mid", "high"], ordered=True),
        "w": np.r_[np.zeros(24), rng.uniform(1, 2, N - 24)],  # which empties a partition
        "holed": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N)),
        "y": rng.normal(size=N),
        "answer": np.repeat(["yes", "no"], N // 2),
    }
)


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def spread(frame):
    return dd.from_pandas(frame, npartitions=10)


def assert_same(partitions, whole):
    parts = partitions.parts.total(lambda part: [part])
    assert partitions.columns.with_intercept == whole.columns.with_intercept
    assert (partitions.classes, partitions.n_dropped) == (whole.classes, whole.n_dropped)
    assert partitions.sizes == tuple(len(part.y) for part in parts)
    assert_allclose(np.vstack([part.X.to_dense() for part in parts]), whole.X.to_dense(), atol=1e-9)
    for name in ("y", "weights", "offset"):
        if getattr(whole, name) is not None:
            assert_allclose(np.concatenate([getattr(part, name) for part in parts]), getattr(whole, name))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ site * holed + grade + C(ties) + I(grade > 'low')",
        "scale(y) ~ center(x) + scale(ties, center=False) + standardize(np.log(x)) + scale(center(x)**2)",
        "y ~ poly(x, 4) + poly(ties, 2, raw=True)",
        "y ~ bs(x, df=7) + bs(ties, df=5) + bs(np.maximum(ties, 3), df=9) + bs(x, knots=[1001], degree=1)",
        "y ~ bs(x, df=5, upper_bound=1002, extrapolation='clip')",
        "y ~ cr(x, knots=[1001, 1002], constraints='center') + cc(ties, knots=[2, 4])",
        "y ~ np.log(holed) + center(x)",
    ],
)
def test_a_formula_learns_what_it_would_in_memory(formula):
    options = {"weights": "w", "offset": "ties", "missing": "drop"}
    partitions, whole = read_partitions(formula, spread(DATA), **options), read_model(formula, DATA, **options)
    assert_same(partitions, whole)
    new = DATA[DATA.holed > 0].tail(5)
    assert_allclose(partitions.columns.matrix(new).to_dense(), whole.columns.matrix(new).to_dense(), atol=1e-9)
    for name in whole.columns.covariate_names:
        assert repr(partitions.columns.covariate(name)) == repr(whole.columns.covariate(name))


@pytest.mark.parametrize(
    ("left", "response"),
    [
        ("answer", "labels"),
        ("I(y > 0)", "labels"),
        ("I(1 / (1 + ties))", "labels"),
        ("site", "classes"),
        ("grade", "ordered"),
        ("ties", "ordered"),
        ("y + x", "bounds"),
    ],
)
def test_every_response(left, response):
    formula = f"{left} ~ w"
    assert_same(read_partitions(formula, spread(DATA), response=response), read_model(formula, DATA, response=response))


def test_categories_that_dask_does_not_know():
    frame = spread(DATA).astype({"site": "category"})
    assert_same(read_partitions("y ~ site", frame), read_model("y ~ site", DATA))


def test_arrays_and_frames_without_a_formula():
    X, frame = DATA[["x", "holed"]], spread(DATA)
    options = {"missing": "drop", "response": "labels"}
    whole = read_model(X, DATA.answer, weights=DATA.w, offset=2.0, **options)
    assert_same(read_partitions(frame[["x", "holed", "w"]], frame.answer, weights="w", offset=2.0, **options), whole)
    assert_same(read_partitions(frame[["x", "holed"]], DATA.answer, weights=frame.w, offset=2.0, **options), whole)
    chunked = da.from_array(X.to_numpy(), chunks=(50, 1))
    partitions = read_partitions(chunked, da.from_array(DATA.y.to_numpy(), 70), weights=DATA.w.tolist(), missing="drop")
    assert_same(partitions, read_model(X.to_numpy(), DATA.y, weights=DATA.w, missing="drop"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x - x.mean())", "x.mean.*compute"),
        ("y ~ I(block - block.mean())", "block.mean.*compute"),
        ("y ~ cr(x, df=4)", "knots=.*compute"),
        ("y ~ bs(x, knots=[x.median()])", "median.*compute"),
        ("y ~ x | site", "absorbed.*compute"),
        ("y ~ holed", "column 'holed'"),
        ("y ~ typed", "'typed' in data holds numbers as text"),
    ],
)
def test_what_cannot_be_learnt_is_named(formula, message):
    frame = DATA.assign(block=np.arange(N) // 24, typed=["."] + ["1", "2"] * (N // 2 - 1) + ["1"])
    with pytest.raises(cs.InputError, match=message):
        read_partitions(formula, spread(frame))


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: cs.covariance(frame[["x", "y"]]),
        lambda frame: cs.covariance(frame[["x", "y"]].to_dask_array()),
        lambda frame: cs.optimal_design("~ x", frame),
        lambda frame: cs.regression(DATA[["x"]], frame.y),
        lambda frame: cs.regression("y ~ x", DATA, weights=frame.w),
    ],
)
def test_other_readers_do_not_collect_the_rows(call):
    with pytest.raises(cs.InputError, match="compute"):
        call(spread(DATA))


def test_a_terms_code_cannot_change_a_partition():
    def doubled(x):
        x.to_numpy()[:] *= 2
        return x

    spread = dd.from_pandas(DATA[["x", "y"]].copy(), npartitions=2).persist(scheduler="synchronous")
    with dask.config.set(scheduler="synchronous"), pytest.raises(cs.InputError, match="read-only"):
        read_partitions("y ~ doubled(x)", spread)
    assert_allclose(spread["x"].compute(scheduler="synchronous"), DATA["x"])
