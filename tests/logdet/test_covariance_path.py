import pickle

import joblib
import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.datasets import load_wine
from sklearn.model_selection import TimeSeriesSplit

import cvxstat as cs
from cvxstat.logdet.factories.sample import read_sample
from cvxstat.logdet.folds import Folds


@pytest.mark.parametrize("has_rows", [True, False])
def test_the_best_fit_keeps_a_common_factor(has_rows):
    rng = np.random.default_rng(0)
    X = 0.6 * rng.normal(size=(120, 1)) + rng.normal(size=(120, 60))
    problem = cs.covariance(X) if has_rows else cs.covariance(sample_cov=np.cov(X.T, bias=True), n_obs=120)
    path = problem.path()
    assert path[int(np.argmin(path.ebic))].n_edges == 0
    R = path.best.covariance
    w = np.linalg.solve(R, np.ones(60))
    assert w @ R @ w > 0.35 * (w @ (0.36 + np.eye(60)) @ w)


def test_the_held_out_loss_by_hand(autoregressive):
    X = autoregressive(0.8, 12, 2)
    losses = []
    for row in range(12):
        rest = np.delete(X, row, axis=0)
        R = np.cov(rest.T, bias=True)
        R[0, 1] = R[1, 0] = max(R[0, 1] - 0.1 * np.sqrt(12 / 11), 0)
        losses.append(-stats.multivariate_normal(rest.mean(axis=0), R).logpdf(X[row]))
    table = cs.covariance(X).path([0.1], cv=100).to_frame()
    np.testing.assert_allclose(table.loc[0, ["cv_loss", "cv_se"]].tolist(), [np.mean(losses), stats.sem(losses)], 1e-4)


def test_the_default_grid_reaches_columns_of_a_small_scale():
    wine = load_wine().data
    held_out_gain = -np.diff(cs.covariance(wine).path([2.5, 0.005]).to_frame()["cv_loss"])
    assert held_out_gain > 1
    assert cs.covariance(wine).path().best_l1 < 0.05


def test_the_choice_does_not_depend_on_the_workers(autoregressive):
    problem = cs.covariance(autoregressive(0.5, 40, 5)).subject_to(cap=lambda S: S[0, 0] <= 100)
    alone = pickle.loads(pickle.dumps(problem.path([0.3, 0.1]))).to_frame()
    with joblib.parallel_config("threading"):
        assert problem.path([0.3, 0.1], n_jobs=2).to_frame().equals(alone)
    assert not problem.path([0.3, 0.1], rng=1).to_frame().equals(alone)


@pytest.mark.parametrize("n_obs", [8, 30, 10**12])
def test_drawn_folds_add_up_to_the_sample_covariance(autoregressive, n_obs):
    Y = np.cov(autoregressive(0.5, 8, 10).T)
    folds = Folds.of(read_sample(None, Y, n_obs, None, "raise"), 5, np.random.default_rng(0))
    np.testing.assert_allclose(np.average([folds.split(k)[1] for k in range(5)], 0, folds.sizes), Y, atol=1e-9)
    assert len(folds.rows) <= 50


def test_columns_that_vary_in_one_row_do_not_spoil_the_folds(autoregressive):
    X = np.c_[autoregressive(0.9, 30, 2), np.eye(30)[:, :20]]
    assert cs.covariance(X).path([10.0, 0.1]).best_l1 == 0.1


def test_a_splitter_decides_the_folds():
    X = np.random.default_rng(0).normal(size=(60, 3))
    splitter = TimeSeriesSplit(2)
    losses = [-EmpiricalCovariance().fit(X[early]).score(X[late]) for early, late in splitter.split(X)]
    assert cs.covariance(X).path([0], cv=splitter).to_frame()["cv_loss"][0] == pytest.approx(np.mean(losses))
    with pytest.raises(cs.InputError, match="needs the rows"):
        cs.covariance(sample_cov=np.eye(2), n_obs=9).path([0], cv=splitter).to_frame()
