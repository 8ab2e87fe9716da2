"""However the rows are stored, separation is what one plain linear program on all of them says it is."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import cvxstat as cs


def separated(columns, sides, cone=((),)):
    """The rows that a direction with ``cone @ d <= 0`` can move to their open side while no other row's loss rises."""
    n, p = columns.shape
    gains = np.hstack([-np.where(sides, sides, 1)[:, None] * columns, np.diag(1.0 * (sides != 0))])
    cone = np.pad(cone, ((0, 0), (0, p + n - len(cone[0]))))
    A = np.vstack([gains, -gains[sides == 0], cone])
    bounds = [(None, None)] * p + [(0, abs(side)) for side in sides]
    return optimize.linprog(np.r_[np.zeros(p), -np.ones(n)], A, np.zeros(len(A)), bounds=bounds).x[p:] > 0.5


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("storage", ["dense", "sparse", "Dask", "absorbed"])
@pytest.mark.parametrize("seed", range(8))
def test_every_storage_agrees_with_the_linear_program(seed, storage):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=40), np.arange(40) % 10 == 0, np.arange(40) % 13 == 1])
    eta = X @ rng.normal(0, [1, 5, 5])
    model, y = (cs.poisson, rng.poisson(np.exp(eta.clip(max=3)))) if seed % 2 else (cs.logistic, rng.logistic(eta) > 0)
    sides = -1.0 * (y == 0) if seed % 2 else 2.0 * y - 1
    cone = np.array([[0, *rng.choice([-1, 1], 2)], [0, 0, rng.choice([-1, 1])]], float)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, f=0, g=0)
    arguments = {
        "dense": (X, y),
        "sparse": (sparse.csr_array(X), y),
        "Dask": ("y ~ a + b + c", dd.from_pandas(frame, npartitions=2)),
        "absorbed": ("y ~ a + b + c | f + g", frame),
    }
    problem = model(*arguments[storage]).subject_to(cone=lambda b: cone @ b <= 1)
    if separated(np.c_[X, np.ones(40)], sides, cone).any():
        with pytest.raises(cs.NoEstimateError, match="rises for ever"):
            problem.solve()
    else:
        assert problem.solve().status == "optimal"


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_three_factors_separate_are_left_out(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.integers(18, size=110) for name in "fgh"}).assign(x=rng.normal(size=110))
    frame["y"] = rng.poisson(0.55, 110)
    indicators = pd.get_dummies(frame[["f", "g", "h"]].astype(str)).to_numpy(float)
    kept = ~separated(indicators, -1.0 * (frame["y"].to_numpy() == 0))
    while (singletons := kept & (indicators @ (kept @ indicators == 1) > 0)).any():
        kept &= ~singletons
    fit = cs.poisson("y ~ x | f + g + h", frame, prior=cs.Gaussian(scale=1)).solve()
    assert (fit.status, fit.n_obs) == ("optimal", kept.sum())


def test_separated_rows_are_counted_and_have_no_prediction():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"f": np.repeat([0, 0, 1], 15), "g": np.repeat([0, 1, 1], 15), "x": rng.normal(size=45)})
    is_linked = frame["f"] == frame["g"]
    frame["y"] = (1 + rng.poisson(2, 45)) * is_linked
    fit = cs.poisson("y ~ x | f + g", frame).solve()
    expected = cs.poisson("y ~ x + f", frame[is_linked]).solve()
    assert "separated rows left out 15" in " ".join(repr(fit).split())
    assert_allclose(fit.predict(frame), np.where(is_linked, expected.predict(frame), np.nan))


def test_a_shape_that_allows_the_drift_does_not_hide_it():
    doses = pd.DataFrame({"dose": range(5), "share": [0, 0.1, 0.3, 0.6, 0.9], "trials": 50})
    problem = cs.logistic("share ~ C(dose)", doses, weights="trials", weight_type="frequency")
    with pytest.raises(cs.NoEstimateError, match="dose"):
        problem.subject_to(rising=cs.increasing("dose")).solve()


@pytest.mark.parametrize("far", [1e5, 1e9])
def test_one_far_covariate_is_not_separation(far):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=600)}).assign(y=lambda d: 1 * (rng.logistic(d["x"]) > 0))
    expected = cs.logistic("y ~ x", frame[1:]).solve().params
    frame.loc[0] = far, 1
    for data in (frame, dd.from_pandas(frame, npartitions=2)):
        assert_allclose(cs.logistic("y ~ x", data).solve().params, expected, rtol=1e-5)


def test_a_bound_holds_separated_partitions():
    frame = pd.DataFrame({"g": np.arange(400) % 2, "y": (np.arange(400) % 4 != 0) * 1})
    fit = cs.logistic("y ~ g", dd.from_pandas(frame, npartitions=2)).subject_to(cap=lambda b: b <= 60).solve()
    assert_allclose(fit.params, [0, 60], atol=1e-9)
