"""The estimators in scikit-learn's checks and tools, and against its own."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.covariance import GraphicalLasso
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cvxstat as cs
from cvxstat.sklearn import Classifier, Covariance, Regressor

X, Y = load_diabetes(return_X_y=True, as_frame=True)


@pytest.mark.filterwarnings("ignore:.*prior='auto'")
@parametrize_with_checks([Regressor(), Classifier(), Covariance()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Regressor(), LinearRegression()),
        (Regressor(constraints=lambda b: b >= 0), LinearRegression(positive=True)),
        (Regressor(prior=cs.Laplace(scale=1 / 221)), Lasso(0.5, tol=1e-12)),
    ],
)
def test_regressors_agree(ours, theirs):
    assert_allclose(ours.fit(X, Y).coef_, theirs.fit(X, Y).coef_, rtol=1e-7)


def test_classifiers_agree():
    labels = np.where(Y > 140, "worse", "better")
    ours, theirs = Classifier(cs.Gaussian(scale=1)), LogisticRegression(solver="newton-cholesky", tol=1e-12)
    assert_allclose(ours.fit(X, labels).predict_proba(X), theirs.fit(X, labels).predict_proba(X), rtol=1e-7)
    assert (ours.predict(X) == theirs.predict(X)).all()


def test_covariances_agree():
    Z = StandardScaler().fit_transform(X)
    ours, theirs = Covariance(0.2).fit(Z), GraphicalLasso(0.2, tol=1e-9, enet_tol=1e-12, max_iter=1000).fit(Z)
    assert_allclose(ours.precision_, theirs.precision_, atol=1e-5)
    assert ours.score(Z[:50]) == pytest.approx(theirs.score(Z[:50]), rel=1e-5)


def test_separated_classes_warn_by_default_and_fail_without_a_prior():
    flowers, species = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match="separation.*weak Gaussian prior"):
        assert Classifier().fit(flowers, species == 0).score(flowers, species == 0) == 1
    with pytest.raises(cs.NoEstimateError):
        Classifier(prior=None).fit(flowers, species == 0)


@pytest.mark.parametrize(
    ("estimator", "y", "constraint"),
    [
        (Regressor(), Y, lambda b: b["bmi"] <= -100),
        (Classifier(), Y > 140, lambda b: b["bmi"] <= -5),
        (Covariance(), None, lambda S: S["bmi", "bmi"] >= 100),
    ],
)
def test_a_parallel_search_over_lambdas_rejects_a_harmful_constraint(estimator, y, constraint):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), estimator)
    name = f"{pipeline.steps[-1][0]}__constraints"
    search = GridSearchCV(pipeline, {name: [{"wrong": constraint}, None]}, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(X, y).best_params_ == {name: None}


def test_a_collinear_fold_stays_robust():
    gross = Y.mask(Y.index < 10, 1e4)
    with pytest.warns(UserWarning, match="collinear"):
        twins = Regressor(noise=cs.Huber()).fit(X.assign(twin=X["bmi"]), gross)
    robust = sm.RLM(gross, sm.add_constant(X)).fit()
    assert_allclose(twins.predict(X.assign(twin=X["bmi"])), robust.fittedvalues, atol=0.05)
