from math import comb

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import linprog
from scipy.spatial.distance import pdist

import cvxstat as cs

FORMULA = "~ heat + I(heat**2) + metal"
FRAME = cs.candidates(heat=(300, 400), metal=["Ni", "Pt"])
SHEET = {"heat": [300.0, 310, 350, 380, 400, 400, 333], "metal": ["Ni", "Pt", "Ni", "Pt", "Ni", "Pt", "Pt"]}


def test_candidates_are_every_combination_in_clean_numbers():
    frame = cs.candidates({"a b": (0, 1, 11)}, metal=["Pt", "Ni"], n=range(3), mixture=["x", "y", "z"], steps=4)
    assert len(frame.drop_duplicates()) == len(frame) == 11 * 2 * 3 * comb(6, 2)
    assert list(frame["a b"].unique()) == [k / 10 for k in range(11)]
    assert list(frame["metal"].cat.categories) == ["Pt", "Ni"]
    np.testing.assert_allclose(frame[["x", "y", "z"]].sum(axis=1), 1)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({f"x{j}": (0, 1) for j in range(25)}, "GiB"),
        ({"a": (0, 1, 10**13)}, "GiB"),
        ({"mixture": list("abcdefghijkl"), "steps": 1000}, "GiB"),
        ({"mixture": {"a": (0.6, 1), "b": (0.6, 1)}}, "No mixture"),
        ({"a": (1, 0)}, "'a'"),
        ({"a": [1, 1]}, "distinct"),
        ({"a": {1, 2}}, "list of levels"),
        ({"a": [1], "mixture": ["a", "b"]}, "once"),
        ({}, "at least one"),
    ],
)
def test_bad_factors(factors, message):
    with pytest.raises(cs.InputError, match=message):
        cs.candidates(**factors)


def test_an_evaluation_predicts_the_errors_of_the_fit():
    score = cs.optimal_design(FORMULA, FRAME).evaluate(pl.DataFrame(SHEET), scale=2)
    fit = smf.ols("y" + FORMULA, pd.DataFrame(SHEET).assign(y=np.arange(7.0) ** 3)).fit()
    assert score.to_frame()["stderr"].to_dict() == pytest.approx((2 * fit.bse / np.sqrt(fit.scale)).to_dict())
    np.testing.assert_allclose(score.prediction_variance, 4 * fit.get_prediction(FRAME).var_pred_mean / fit.scale)
    best = smf.ols("heat" + FORMULA, FRAME[FRAME["heat"] % 50 == 0]).exog
    ratio = np.linalg.det(fit.model.exog.T @ fit.model.exog / 7) / np.linalg.det(best.T @ best / 6)
    assert score.efficiency == pytest.approx(ratio ** (1 / 4))


def test_every_way_of_giving_a_design_scores_alike():
    problem = cs.optimal_design(FORMULA, FRAME, criterion="I", prior_information=0.1, n_runs=7)
    design = problem.exact(7, rng=0)
    for given in design, design.runs, design.counts, design.weights:
        score = problem.evaluate(given)
        assert [score.value, score.efficiency, score.n_runs] == pytest.approx(
            [design.primal_value, design.efficiency, 7]
        )
    with pytest.raises(cs.InputError, match="column 'count'"):
        problem.evaluate(design.to_frame())


def test_what_a_design_cannot_estimate_is_infinite():
    score = cs.optimal_design(FORMULA, FRAME).evaluate({"heat": [300, 350, 400], "metal": ["Ni"] * 3})
    assert (score.efficiency, list(np.isinf(score.stderr))) == (0, [False, False, False, True])
    np.testing.assert_array_equal(np.isinf(score.prediction_variance), FRAME["metal"] == "Pt")


def test_an_evaluation_checks_constraints_on_factors_outside_the_model():
    problem = cs.optimal_design("~ heat", FRAME).subject_to(dear=lambda w: w @ (FRAME["metal"] == "Pt") <= 0.25)
    assert problem.evaluate({"heat": [300, 400], "metal": ["Ni", "Ni"]}).violation == 0
    assert problem.evaluate({"heat": [300, 400], "metal": ["Ni", "Pt"]}).violation == pytest.approx(
        1
    )  # 0.25 too much, of 0.25
    assert np.isnan(problem.evaluate(SHEET).violation)


def test_the_drawn_ellipse_is_the_dual():
    design = cs.optimal_design(np.random.default_rng(0).normal(size=(30, 2)), criterion="A").solve()
    outline = design.plot().lines[0].get_xydata()
    np.testing.assert_allclose(np.einsum("ki,ki->k", outline @ design.ellipsoid, outline), 1)


def test_the_drawn_shadow_reaches_the_marginal_limits():
    ellipsoid = cs.optimal_design(FORMULA, FRAME).solve().confidence_ellipsoid(6)
    outline = ellipsoid.plot(terms=["Intercept", 3]).lines[0].get_xydata()
    np.testing.assert_allclose(outline.max(axis=0), np.sqrt(np.diag(np.linalg.inv(ellipsoid.matrix)))[[0, 3]], 1e-3)
    with pytest.raises(cs.InputError, match="terms"):
        ellipsoid.plot(terms=["heat", "cold"])


def test_variance_plots_keep_labels_as_text():
    problem = cs.optimal_design("~ `$x^$` * metal", cs.candidates({"$x^$": (0, 1)}, metal=["$^$", "Pt"]))
    design = problem.exact(4, rng=0)
    ax = design.plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == r"\$x^\$"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 1 - 2 * np.linspace(0, 1, 5) * np.linspace(1, 0, 5))
    assert problem.evaluate(design).plot().lines[0].get_ydata()[[0, -1]] == pytest.approx([0.5, 1])
    assert "share" in cs.optimal_design(np.random.default_rng(0).normal(size=(500, 3))).solve().plot().get_xlabel()


def test_a_pandas_column_left_of_the_weights_gets_advice():
    with pytest.raises(cs.InputError, match=r"'heat'.*to_numpy"):
        cs.optimal_design(FORMULA, FRAME).subject_to(heat=lambda w: FRAME["heat"] @ w <= 330)


def test_three_even_levels_in_a_tuple_are_refused_with_both_spellings():
    with pytest.raises(cs.InputError, match=r"\[150, 175, 200\].*linspace\(150, 175, 200\)"):
        cs.candidates(t=(150, 175, 200))
    assert [len(cs.candidates(t=ends)) for ends in [(-1, 1, 3), (150, 200, 3)]] == [3, 3]


@pytest.mark.parametrize(
    "bounds",
    [
        [(0.4, 0.6), (0.1, 0.5), (0.1, 0.5), (0.03, 0.08)],  # McLean and Anderson's flare
        [(0.31, 0.37), (0.31, 0.37), (0.31, 0.37)],  # which holds no point of the lattice
        [(0.2, 0.2), (0, 0.55), (0.05, 1), (0, 0.13), (0.01, 0.3)],
    ],
)
def test_a_bounded_mixture_holds_every_vertex(bounds):
    blends = cs.candidates(mixture=dict(zip("abcde", bounds, strict=False))).to_numpy()
    low, high = np.array(bounds).T
    assert ((low <= blends) & (blends <= high)).all()
    np.testing.assert_allclose(blends.sum(axis=1), 1, rtol=1e-15)
    assert pdist(blends).min() > 1e-6
    for cost in np.random.default_rng(0).normal(size=(20, len(bounds))):
        assert (blends @ cost).min() == pytest.approx(linprog(cost, A_eq=[cost**0], b_eq=[1], bounds=bounds).fun)


def test_a_bounded_mixture_holds_the_centroids_of_its_faces():
    blends = cs.candidates(mixture={"a": (0.4, 0.6), "b": (0.1, 0.5), "c": (0.1, 0.5), "d": (0.03, 0.08)}, steps=1)
    assert len(blends) == 8 + 12 + 6 + 1  # a deformed cube
    assert [0.5, 0.2225, 0.2225, 0.055] in blends.to_numpy().tolist()


def test_prior_information_needs_n_runs_only_for_weights():
    problem = cs.optimal_design("~ heat", FRAME, prior_information=1)
    assert problem.evaluate(problem.exact(3, rng=0)).n_runs == 3
    for call in problem.solve, problem.to_cvxpy, lambda: problem.evaluate(np.full(10, 0.1)):
        with pytest.raises(cs.InputError, match="n_runs"):
            call()


@pytest.mark.parametrize("formula", [None, "~ a + b"])
def test_nothing_that_a_user_holds_can_change_a_problem(formula):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"])
    over = frame.copy()
    problem = cs.optimal_design(*filter(None, [formula]), frame, criterion="I", over=over)
    first = problem.solve()
    table = first.to_frame()
    for edited in frame, over, first.candidates, first.to_frame(), problem.exact(3).candidates:
        edited.iloc[:] *= 10
    second = problem.solve()
    assert second.primal_value == first.primal_value
    assert second.to_frame().equals(table)


def test_weights_from_elsewhere_are_judged_as_they_are():
    problem = cs.optimal_design("~ x", cs.candidates(x=(-1, 1, 3)))
    assert problem.certify([0.5, 0, 0.5]).status == "optimal"
    uniform = problem.certify([1 / 3] * 3)
    assert (uniform.status, uniform.gap, uniform.broken) == ("inaccurate", pytest.approx(np.log(1.5)), ())
    assert problem.certify([1, 0, 0]).efficiency == 0
    negative = problem.certify([0.5, -0.1, 0.5])
    assert (list(negative.weights), negative.broken) == ([0.5, -0.1, 0.5], ("weights >= 0", "sum(weights) == 1"))
    assert problem.subject_to(centre=lambda w: w[1] >= 0.1).certify([0.5, 0, 0.5]).broken == ("centre",)
    with pytest.raises(cs.InputError, match="3 candidates"):
        problem.certify([0.5, 0.5])


def test_an_ellipsoid_from_elsewhere_is_judged():
    best = cs.min_volume_ellipsoid([[0, 0], [4, 0], [0, 2], [4, 2]])
    assert (best.status, best.certify([2, 1], np.diag([1 / 8, 1 / 2])).status) == ("optimal", "optimal")
    small = best.certify([2, 1], np.diag([1 / 4, 1]))
    assert (small.status, small.violation) == ("inaccurate", pytest.approx(np.sqrt(2) - 1))
    with pytest.raises(cs.InputError, match="positive definite"):
        best.certify([2, 1], np.diag([1, -1]))


def test_an_auxiliary_variable_has_a_value():
    share = cp.Variable()
    problem = cs.optimal_design("~ x", cs.candidates(x=(-1, 1, 3)))
    problem = problem.subject_to(tied=lambda w: [w[0] == 3 * share, w[2] == share])
    for design in problem.solve(), problem.exact(4, rng=0):
        assert design.value(share) == pytest.approx(design.weights[2])


def test_two_factors_show_the_runs_with_labels_apart():
    frame = cs.candidates(a=[0, 0.5, 0.52, 1], b=[0, 1])
    design = cs.optimal_design("~ C(a) * b", frame).exact(16, rng=0)
    ax = design.plot()
    ax.figure.canvas.draw()
    assert sorted(map(tuple, ax.collections[-1].get_offsets())) == sorted(map(tuple, frame.to_numpy()))
    assert [label.get_text() for label in ax.texts] == ["2"] * 8
    boxes = [label.get_window_extent() for label in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 8
