"""Errors for time series, panels and surveys."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse

import cvxstat as cs
from cvxstat.data.calibrated import CalibratedWeights

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=120), "t": np.arange(120), "w": rng.uniform(1, 5, 120)})
DATA = DATA.assign(y=DATA.x + rng.normal(size=120), stratum=DATA.t // 40, unit=DATA.t // 5, year=DATA.t % 15)


def stderr(problem):
    return problem.solve().to_frame()["stderr"].to_numpy()


def test_newey_and_west_in_any_order_of_rows():
    peer = smf.ols("y ~ x", DATA).fit(cov_type="HAC", cov_kwds={"maxlags": 4})
    shuffled = DATA.assign(day=pd.date_range("2020-01-01", periods=120)).sample(frac=1, random_state=0)
    assert_allclose(stderr(cs.regression("y ~ x", shuffled, time="day", lags=4, errors="HC0")), peer.bse)


def test_a_panel_gets_driscoll_and_kraay():
    options = {"maxlags": 2, "time": DATA.year.to_numpy(), "use_correction": False}
    peer = smf.ols("y ~ x", DATA).fit(cov_type="hac-groupsum", cov_kwds=options)
    assert_allclose(stderr(cs.regression("y ~ x", DATA, time="year", lags=2, errors="HC0")), peer.bse)


@pytest.mark.parametrize("factory", [cs.regression, cs.poisson, cs.logistic, cs.ordinal, cs.multinomial])
def test_by_default_blocks_of_time_are_clusters(factory):
    data = DATA.assign(y=1 * (DATA.y > 0))
    assert_allclose(stderr(factory("y ~ x", data, time="t")), stderr(factory("y ~ x", data, cluster=DATA.t // 20)))


@pytest.mark.parametrize("cluster", [None, "unit"])
def test_a_stratified_mean_of_a_domain(cluster):
    inside = DATA.x > -0.5
    weights = DATA.w * inside
    linearized = weights * (DATA.y - np.average(DATA.y, weights=weights)) / weights.sum()
    totals = linearized.groupby([DATA.stratum, DATA[cluster or "t"]]).sum().groupby(level=0)
    fit = cs.regression("y ~ 1", DATA, weights=weights, strata="stratum", cluster=cluster).solve()
    assert_allclose(pickle.loads(pickle.dumps(fit)).cov_params, (totals.var() * totals.size()).sum())


def test_a_calibrated_mean_has_the_error_of_its_residuals():
    margins = sparse.csr_array(np.c_[np.ones(120), DATA.x])
    weights = DATA.w.to_numpy() * np.exp(0.1 * DATA.x.to_numpy())
    found = CalibratedWeights(weights=weights, design_weights=DATA.w.to_numpy(), margins=margins, index=DATA.index)
    linearized = weights * smf.wls("y ~ x", DATA, weights=DATA.w).fit().resid / weights.sum()
    assert_allclose(stderr(cs.regression("y ~ 1", DATA, weights=found)), np.sqrt(120 * linearized.var()))
    with pytest.raises(cs.InputError, match="index of weights"):
        cs.regression("y ~ 1", DATA[::-1], weights=found)
    with pytest.raises(cs.InputError, match="no bootstrap"):
        cs.regression("y ~ 1", DATA, weights=found).bootstrap(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": 2}, "lags needs time"),
        ({"time": "t", "lags": 120}, "less than the 120"),
        ({"time": "t", "lags": 1.5}, "lags"),
        ({"time": DATA.t.astype(str)}, "has no order"),
        ({"time": np.zeros(120)}, "two distinct"),
        ({"time": "t", "strata": "stratum"}, "cannot go with strata"),
        ({"time": "t", "lags": 2, "errors": "HC3"}, "not offered"),
        ({"strata": "stratum", "cluster": "year"}, "within one stratum"),
        ({"strata": DATA.t.clip(upper=1)}, "only one: 0"),
        ({"strata": "stratum", "weights": "w", "weight_type": "frequency"}, "cannot go with strata"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.regression("y ~ x", DATA, **options)
