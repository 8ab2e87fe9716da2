"""Split plots, against generalised least squares written out and against every possible sheet."""

import pickle
from itertools import combinations_with_replacement, product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cvxstat as cs

GRID = cs.candidates(w=[-1.0, 0, 1], s=[-1.0, 0.2, 1])
MODEL = "~ w * s"


def regressors(runs):
    w, s = runs["w"].to_numpy(), runs["s"].to_numpy()
    return np.column_stack([np.ones(len(w)), w, s, w * s])


def information(X, plots, ratio):
    return X.T @ np.linalg.solve(np.eye(len(X)) + ratio * np.equal.outer(plots, plots), X)


def of_sheet(runs, ratio):
    return information(regressors(runs), runs["whole_plot"].to_numpy(), ratio)


def value(M, criterion):
    if np.linalg.matrix_rank(M) < len(M):
        return np.inf
    V = regressors(GRID)
    weights = V.T @ V / len(V) if criterion == "I" else np.eye(4)
    return -np.linalg.slogdet(M)[1] if criterion == "D" else np.trace(np.linalg.solve(M, weights))


def best_of_all(sizes, ratio, criterion, allows=lambda counts: True):
    V, options = regressors(GRID), []
    for size in sizes:
        plots = [list(plot) for w in (0, 3, 6) for plot in combinations_with_replacement(range(w, w + 3), size)]
        options.append([(np.bincount(p, minlength=9), information(V[p], np.zeros(size), ratio)) for p in plots])
    sheets = (map(sum, zip(*plots, strict=True)) for plots in product(*options))
    return min(value(M / sum(sizes), criterion) for counts, M in sheets if allows(counts))


@pytest.mark.parametrize(("criterion", "sizes", "ratio"), [("D", [2, 2, 2], 1), ("A", [2, 3], 4), ("I", [2, 1, 2], 0)])
def test_the_best_of_all_sheets_is_found_and_bounded(criterion, sizes, ratio):
    problem = cs.optimal_design(MODEL, GRID, criterion=criterion)
    design = problem.exact(sum(sizes), whole_plots=sizes, hard="w", variance_ratio=ratio, rng=0)
    runs = pickle.loads(pickle.dumps(design)).runs
    best = best_of_all(sizes, ratio, criterion)
    assert runs["whole_plot"].tolist() == list(np.repeat(["W1", "W2", "W3"][: len(sizes)], sizes))
    assert (runs.groupby("whole_plot")["w"].nunique() == 1).all()
    np.testing.assert_allclose(design.information * len(runs), of_sheet(runs, ratio), atol=1e-10)
    assert design.primal_value == pytest.approx(best)
    assert design.dual_value <= best + 1e-12
    assert problem.evaluate(design).value == pytest.approx(best)
    assert design.status == "optimal" or len(set(sizes)) > 1


@pytest.mark.parametrize(
    ("constraint", "allows", "repeats"),
    [
        (lambda w: w @ GRID["w"] <= -0.3, lambda counts: counts @ GRID["w"].to_numpy() <= -1.5, True),
        (lambda w: w[4] >= 0.2, lambda counts: counts[4] >= 1 and counts.max() == 1, False),
        (lambda w: cp.norm(w[[0, 2, 6, 8]]) <= 0.36, lambda counts: np.linalg.norm(counts[[0, 2, 6, 8]]) <= 1.8, True),
    ],
)
def test_constraints_hold_in_whole_plots(constraint, allows, repeats):
    problem = cs.optimal_design(MODEL, GRID).subject_to(limit=constraint)
    design = problem.exact(5, whole_plots=[2, 3], hard=["w"], repeats=repeats, rng=0)
    assert allows(design.counts)
    assert design.dual_value <= design.primal_value == pytest.approx(best_of_all([2, 3], 1, "D", allows))


def test_new_plots_add_to_those_that_were_made():
    problem = cs.optimal_design(MODEL, GRID)
    first = problem.exact(4, whole_plots=2, hard=["w"], variance_ratio=2, rng=0).runs
    more = problem.exact(4, whole_plots=2, hard=["w"], variance_ratio=2, existing=first, rng=0)
    assert list(more.whole_plots) == ["W3", "W3", "W4", "W4"]
    np.testing.assert_allclose(4 * more.information, of_sheet(pd.concat([first, more.runs]), 2), atol=1e-10)


def test_a_balanced_split_plot_has_the_classical_tests():
    runs = pd.DataFrame({"whole_plot": np.repeat(range(6), 4), "w": np.repeat([-1, 1], 12), "s": [-1, 1] * 12})
    score = cs.optimal_design(MODEL, GRID).evaluate(runs, variance_ratio=2, scale=3)
    np.testing.assert_allclose(score.cov_params, 9 * np.linalg.inv(of_sheet(runs, 2)), atol=1e-12)
    for term, df, variance in ("w", 6 - 2, 9 * (1 + 4 * 2) / 24), ("s", 24 - 6 - 2, 9 / 24):
        assert score.power(2, errors="model")[term] == pytest.approx(
            stats.ncf.sf(stats.f.isf(0.05, 1, df), 1, df, 4 / variance)
        )
    two_plots = cs.optimal_design(MODEL, GRID).evaluate(runs.assign(whole_plot=runs["w"]))
    assert two_plots.power(2)["w"] == 0 < two_plots.power(2)["s"]


def test_power_has_the_degrees_of_freedom_of_the_default_fit():
    problem = cs.optimal_design(MODEL, GRID)
    runs, rng = problem.exact(16, whole_plots=8, hard=["w"], rng=0).runs, np.random.default_rng(0)
    runs["y"] = np.repeat(rng.normal(scale=2, size=8), 2) + rng.normal(size=16)
    fit = cs.regression(f"y {MODEL} + (1 | whole_plot)", runs).solve()
    score = problem.evaluate(runs.drop(columns="y"), variance_ratio=1 / fit.smoothing["strength"].iloc[0])
    for term in ("w", "s"):
        df, effect = fit.test(term).df[1], 3 * score.to_frame()["stderr"][term]
        expected = stats.ncf.sf(stats.f.isf(0.05, 1, df), 1, df, 9)
        assert score.power({term: effect})[term] == pytest.approx(expected, abs=0.02)


def test_a_generalised_linear_model_has_its_plot_effects_in_eta():
    problem = cs.nonlinear_design("a + b * w + c * s", GRID, at={"a": 0, "b": 1, "c": 1}, family=cs.Poisson())
    design = problem.exact(6, whole_plots=3, hard=["w"], rng=0)
    runs = design.runs
    X, plots = regressors(runs)[:, :3], runs["whole_plot"].to_numpy()
    covariance = np.diag(np.exp(-runs["w"] - runs["s"])) + np.equal.outer(plots, plots)
    np.testing.assert_allclose(6 * design.information, X.T @ np.linalg.solve(covariance, X), atol=1e-10)
    assert 0.8 < design.efficiency <= 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"whole_plots": 2}, cs.InputError, "needs hard="),
        ({"hard": ["w"]}, cs.InputError, "need whole_plots="),
        ({"whole_plots": 2, "hard": ["v"]}, cs.InputError, "hard names 'v'"),
        ({"whole_plots": [2, 3], "hard": ["w"]}, cs.InputError, "sum to n_runs=6"),
        ({"whole_plots": 2, "hard": ["w"], "blocks": 2}, cs.InputError, "not both"),
        ({"whole_plots": 2, "hard": ["w"], "variance_ratio": -1}, cs.InputError, "variance_ratio"),
        ({"whole_plots": 1, "hard": ["w"]}, cs.NoEstimateError, "at least 2 new plots"),
    ],
)
def test_what_cannot_be_done_is_named(options, error, message):
    with pytest.raises(error, match=message):
        cs.optimal_design(MODEL, GRID).exact(6, **options)
