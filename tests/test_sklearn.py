"""The estimators in scikit-learn's checks and tools, and against its own."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.covariance import GraphicalLasso
from sklearn.datasets import load_diabetes, load_iris
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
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
        (
            Regressor(family=cs.Tweedie(power=1.5)),
            TweedieRegressor(power=1.5, alpha=0, solver="newton-cholesky", tol=1e-12),
        ),
    ],
)
def test_regressors_agree(ours, theirs):
    assert_allclose(ours.fit(X, Y).coef_, theirs.fit(X, Y).coef_, rtol=1e-7)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


@pytest.mark.parametrize("edges", [[140], [100, 150, 250]])
def test_classifiers_agree(edges):
    labels = np.array(["well", "ill", "worse", "gravely ill"])[np.digitize(Y, edges)]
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


def test_a_search_over_the_priors_scale_on_sparse_columns_leaves_the_law_as_it_was():
    bands, labels = np.sign(X[["bmi", "bp", "s5"]]), np.digitize(Y, [100, 200])
    law, scales = cs.Gaussian(scale=7), [0.01, 0.3]
    ours = GridSearchCV(make_pipeline(OneHotEncoder(), Classifier(law)), {"classifier__prior__scale": scales}, cv=2)
    peer = make_pipeline(OneHotEncoder(), LogisticRegression(solver="newton-cholesky", tol=1e-12))
    theirs = GridSearchCV(peer, {"logisticregression__C": np.square(scales)}, cv=2)
    assert_allclose(ours.fit(bands, labels).predict_proba(bands), theirs.fit(bands, labels).predict_proba(bands), 1e-7)
    assert (ours.best_estimator_[-1].get_params()["prior__scale"], law.scale) == (0.3, 7)


def test_a_changed_law_keeps_its_other_parameters_and_their_labels():
    model = Regressor(noise=cs.Huber(k=2, scale=5), prior=cs.Gaussian(loc={"bp": 3, "bmi": 9}, scale=1))
    model.set_params(prior__scale=1e-6, noise__scale=50).fit(X[["bmi", "bp"]], Y)
    assert_allclose([*model.coef_, model.noise.k], [9, 3, 2])
    with pytest.raises(cs.InputError, match="'auto' has no parameter 'scale'"):
        Regressor().set_params(prior__scale=1)


def test_every_level_beside_an_intercept_warns_and_predicts_the_group_means():
    with pytest.warns(UserWarning, match="collinear"):
        model = make_pipeline(OneHotEncoder(), Regressor()).fit(X[["sex"]], Y)
    assert_allclose(model.predict(X[["sex"]]), Y.groupby(X["sex"]).transform("mean"), rtol=1e-6)


def test_one_number_weighs_every_row():
    ours = Regressor(prior=cs.Laplace(scale=1 / 442)).fit(X, Y, sample_weight=2)
    assert_allclose(ours.coef_, Lasso(0.5, tol=1e-12).fit(X, Y).coef_, rtol=1e-7)


BANDED = X[["bmi", "bp"]].assign(y=np.where(X["sex"] > 0, "f", "m"), band=np.digitize(X["s5"], np.arange(-6, 7) / 100))


def test_a_formula_takes_shapes_in_a_search():
    model = Regressor(formula="~ C(band)")
    shapes = [{"up": cs.increasing("band")}, {"down": cs.decreasing("band")}]
    search = GridSearchCV(model, {"constraints": shapes}, cv=2, error_score="raise").fit(BANDED, Y)
    assert_allclose(search.predict(BANDED), IsotonicRegression().fit_transform(BANDED["band"], Y), rtol=1e-6)


@pytest.mark.parametrize("edges", [[140], [100, 200]])
def test_a_classifier_makes_its_columns_from_any_frame(edges):
    labels = np.array(["well", "ill", "worse"])[np.digitize(Y, edges)]
    columns = np.c_[X["bmi"], BANDED["y"] == "m", np.exp(X["bp"])]
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(columns, labels)
    for frame in (BANDED[::-1], pl.DataFrame(BANDED[::-1].to_dict("list"))):
        ours = Classifier(cs.Gaussian(scale=1), formula="~ bmi + y + exp(bp)").fit(frame, labels[::-1])
        assert_allclose(ours.predict_proba(BANDED), theirs.predict_proba(columns), rtol=1e-6)


def test_a_collinear_formula_gets_the_weak_prior():
    with pytest.warns(UserWarning, match="collinear"):
        model = Regressor(formula="~ 0 + x0 + I(2 * x0)").fit(X.to_numpy(), Y)
    expected = LinearRegression(fit_intercept=False).fit(X[["age"]], Y).predict(X[["age"]])
    assert_allclose(model.predict(X.to_numpy()), expected, rtol=1e-4)


@pytest.mark.parametrize(("formula", "cause"), [("bp ~ bmi", "must start with '~'"), ("~ bmi + y", "no column 'y'")])
def test_the_response_stays_out_of_the_formula(formula, cause):
    with pytest.raises(cs.InputError, match=cause):
        Regressor(formula=formula).fit(X, Y)
