import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import GroupKFold, PredefinedSplit, TimeSeriesSplit

import cvxstat as cs
from cvxstat.problems.folds import assign_folds
from cvxstat.problems.path import PathModel


class Fit:
    gap = 0.0

    def __init__(self, strength, status):
        self.strength, self.status = strength, status


class Parabola(PathModel):
    """Its held-out loss is least at `best`. No estimate exists below `weakest`, nor in the folds that are `empty`."""

    fold_sizes = np.array([1, 3])

    def __init__(self, best, weakest=0.0, empty=(), uncertified=()):
        self.best, self.weakest, self.empty, self.uncertified, self.calls = best, weakest, empty, uncertified, 0

    def fits(self, strengths, start):
        assert np.all(np.diff(strengths) < 0)
        for strength in strengths:
            if strength < self.weakest:
                raise cs.NoEstimateError("too weak")
            yield Fit(strength, "inaccurate" if strength in self.uncertified else "optimal")

    def held_out_losses(self, strengths, fold):
        self.calls += 1
        if fold in self.empty:
            raise cs.NoEstimateError("too few rows")
        yield from np.log10(strengths / self.best) ** 2 + 4 * fold

    def facts(self, fit):
        return {}

    def estimates(self, fit):
        return pd.Series({"$\\nonsense$": 1 / fit.strength})


GRID = np.array([100.0, 10.0, 1.0])


def test_cross_validation_waits_to_be_asked_and_runs_once():
    model = Parabola(10)
    path = cs.Path(model, np.array([1.0, 100.0, 10.0, 1.0]), is_default=False)
    assert "chosen when" in repr(path)
    assert model.calls == 0
    assert path.best is path[2]
    table = path.to_frame()
    np.testing.assert_allclose(table["cv_loss"], [4, 4, 3, 4])
    np.testing.assert_allclose(table["cv_se"], np.sqrt(3))
    path.plot().figure.canvas.draw()
    assert model.calls == 2


def test_only_a_default_grid_goes_further():
    assert cs.Path(Parabola(0.01), GRID, is_default=False).best_strength == 1
    path = cs.Path(Parabola(0.01), GRID, is_default=True)
    assert path.best.strength == pytest.approx(0.01)
    np.testing.assert_allclose(path.strengths, np.logspace(2, -3, 6))


def test_only_a_default_grid_ends_where_the_estimates_do():
    path = cs.Path(Parabola(0.01, weakest=5), GRID, is_default=True)
    assert (path.best_strength, len(path)) == (10, 2)
    with pytest.raises(cs.NoEstimateError):
        cs.Path(Parabola(0.01, weakest=5), GRID, is_default=False)


def test_folds_without_an_estimate_and_fits_without_a_proof_do_not_count():
    assert cs.Path(Parabola(20, empty=[0], uncertified=[10]), GRID, is_default=False).best_strength == 100
    path = cs.Path(Parabola(10, empty=[0, 1]), GRID, is_default=True)
    assert path.to_frame()["cv_loss"].isna().all()
    with pytest.raises(cs.NoEstimateError, match="too few rows"):
        _ = path.best


def test_folds_keep_clusters_whole_and_spread_rare_classes():
    clusters = np.repeat(list("abcdefg"), [30, 1, 2, 9, 9, 4, 5])
    folds = assign_folds(60, 5, 0, clusters=clusters)
    assert set(folds) == set(range(5))
    assert pd.Series(folds).groupby(clusters).nunique().max() == 1
    assert set(assign_folds(4, 5, 0, clusters=np.array([7, 7, 3, 3]))) == {0, 1}
    rare = np.arange(60) < 5
    assert sorted(assign_folds(60, 5, 0, strata=rare)[rare]) == list(range(5))


def test_a_name_that_starts_with_an_underscore_is_in_the_legend():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 2)), columns=["_hidden", "plain"])
    figure = (
        cs.regression(X, X.sum(axis=1), prior=cs.Gaussian(scale=1), noise=cs.Gaussian(scale=1))
        .path([2, 1])
        .plot()
        .figure
    )
    assert {entry.get_text() for entry in figure.axes[1].get_legend().get_texts()} == {"_hidden", "plain"}
    pyplot.close(figure)


def ridge_path(cv, **options):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 3))
    y = X[:, 0] + rng.normal(size=40)
    unit = cs.Gaussian(scale=1)
    problem = cs.regression(X, y, intercept=False, noise=unit, prior=unit, **options)
    return X, y, problem.path([1.0, 300, 10, 45, 30], cv=cv)


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), GroupKFold(4)], ids=repr)
def test_a_splitter_decides_the_folds(splitter):
    groups = np.arange(40) % 8 if isinstance(splitter, GroupKFold) else None
    X, y, path = ridge_path(splitter, cluster=groups)
    losses = []
    for fitted, held in splitter.split(X, y, groups):
        gram, penalties = X[fitted].T @ X[fitted], path.strengths * len(fitted) / 40
        coefs = [np.linalg.solve(gram + penalty * np.eye(3), X[fitted].T @ y[fitted]) for penalty in penalties]
        losses.append([np.mean((y[held] - X[held] @ coef) ** 2) / 2 for coef in coefs])
    mean, error = np.mean(losses, axis=0), stats.sem(losses)
    np.testing.assert_allclose(path.to_frame()[["cv_loss", "cv_se"]].T, [mean, error])
    strongest = path.strengths[mean <= mean.min() + error[mean.argmin()]].max()
    assert path.best_strength_1se == strongest > path.best_strength
    assert path.best_1se is path[list(path.strengths).index(strongest)]


@pytest.mark.parametrize(
    ("cv", "cause"),
    [("five", "splitter"), (GroupKFold(2), "cluster="), (PredefinedSplit(np.arange(41) % 2), "among the 40 rows")],
)
def test_folds_that_cannot_be_made_are_refused(cv, cause):
    with pytest.raises(cs.InputError, match=cause):
        ridge_path(cv)


def test_one_fold_has_no_standard_error():
    path = ridge_path(PredefinedSplit(np.arange(40) % 2 - 1))[2]
    with pytest.raises(cs.NoEstimateError, match="two folds"):
        _ = path.best_1se
