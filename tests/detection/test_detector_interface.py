"""Labels, decisions, bins, the trade-off curve, pictures and bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import cvxstat as cs

P = pd.DataFrame({"well": [0.7, 0.2, 0.05, 0.05], "sick": [0.1, 0.1, 0.7, 0.1]}, list("abcd"))


def test_labels_carry_through():
    detector = cs.minimax_detector(P).solve()
    assert detector.to_frame().loc["b", "sick"] == pytest.approx(1 / 3)
    assert detector.detection_frame().loc["sick", "well"] == pytest.approx(1 / 6)
    assert detector.decide([["a", "c"]]).tolist() == [["well", "sick"]]
    assert detector.decide("d") == "sick"
    assert cs.bayes_detector(pl.DataFrame(P.to_dict("list"))).solve().decide([0, 2]).tolist() == ["well", "sick"]
    assert list(cs.minimax_detector([P.to_numpy(), P]).solve().outcomes) == list("abcd")


def test_priors_costs_and_constraints_match_by_name():
    costs = pd.DataFrame([[0, 1], [5, 0]], ["sick", "well"], ["sick", "well"])
    problem = cs.bayes_detector(P, prior={"sick": 1, "well": 9}, costs=costs)
    assert problem.solve().primal_value == pytest.approx(0.9 * 0.1 + 0.1 * 5 * 0.2)
    assert problem.subject_to(always=lambda T: T["sick", "a"] == 1).solve().decide("a") == "sick"


def test_outcomes_of_several_measurements():
    detector = cs.bayes_detector(P.set_axis(pd.MultiIndex.from_product([["low", "high"], [0, 1]]))).solve()
    assert detector.decide(("high", 0)) == "sick"
    assert detector.decide([("low", 1), ("high", 1)]).tolist() == ["well", "sick"]
    observed = pd.DataFrame({"level": ["low", "high"], "flag": [1, 1]})
    assert detector.decide(observed).tolist() == ["well", "sick"]


def test_decisions_follow_the_rule_and_the_seed():
    detector = cs.minimax_detector(P).solve()
    decisions = detector.decide(["b"] * 40_000, rng=1)
    assert np.mean(decisions == "sick") == pytest.approx(1 / 3, abs=0.01)
    np.testing.assert_array_equal(decisions, detector.decide(["b"] * 40_000, rng=1))


def test_later_changes_to_the_input_do_not_reach_a_problem():
    values = P.to_numpy().copy()
    problem = cs.minimax_detector(values)
    values[:] = 0
    assert problem.solve().primal_value == pytest.approx(1 / 6)


def test_bins_keep_both_tails():
    binned = cs.discretize([stats.norm(), stats.Normal(mu=1, sigma=1)], [-30, 0, 29, 30])
    np.testing.assert_allclose(binned.sum(), 1)
    tails = stats.norm.sf([30, 29, 30])
    np.testing.assert_allclose(binned[0].iloc[[0, 3, 4]], tails - [0, tails[2], 0], rtol=1e-12)
    counts = cs.discretize({"few": stats.poisson(2)}, [0, 1, 2])["few"]
    np.testing.assert_allclose(counts.iloc[:3], stats.poisson.pmf([0, 1, 2], 2))


def test_the_curve_holds_every_neyman_pearson_test():
    counts = np.random.default_rng(0).integers(0, 4, (30, 2))
    values = counts / counts.sum(axis=0)
    curve = cs.roc(values)
    assert curve.false_positive[0] == 0
    assert np.all(np.diff(curve.false_positive) > 0)
    for alpha in (0, 0.03, 0.4, 1):
        optimum = cs.neyman_pearson(values, alpha=alpha).to_cvxpy().solve(solver="HIGHS")
        assert np.interp(alpha, curve.false_positive, curve.false_negative) == pytest.approx(optimum, abs=1e-9)
    scores = np.arctan2(values[:, 1], values[:, 0]).round(12).repeat(2)
    assert curve.auc == pytest.approx(roc_auc_score([0, 1] * 30, scores, sample_weight=values.ravel()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.bayes_detector(P.T), "'a' of P sums to 0.8.*transpose"),
        (lambda: cs.minimax_detector([P, 2 * P]), r"'well' of P\[1\] sums to 2"),
        (lambda: cs.minimax_detector([P, P[["sick", "well"]]]), "differ in their labels"),
        (lambda: cs.bayes_detector([[1.5, 0], [-0.5, 1]]), "negative probability -0.5 in row 1"),
        (lambda: cs.bayes_detector(P.replace(0.2, np.nan)), "column 'well', row b"),
        (lambda: cs.bayes_detector(P["well"]), "two or more hypotheses"),
        (lambda: cs.roc([P, P]), "not a stack"),
        (lambda: cs.bayes_detector(P.set_axis(list("aabc"))), "more than one row labelled 'a'"),
        (lambda: cs.bayes_detector(P, prior=[0, 0]), "prior must be non-negative and not all zero"),
        (lambda: cs.bayes_detector(P, prior={"ill": 1, "well": 1}), "prior is labelled 'ill'"),
        (lambda: cs.bayes_detector(P, costs=np.ones((2, 3))), r"costs must have shape \(2, 2\)"),
        (lambda: cs.neyman_pearson(P, alpha=5), "alpha"),
        (lambda: cs.neyman_pearson(np.eye(3), alpha=0.1), "two hypotheses"),
        (lambda: cs.minimax_detector(P, contamination=-0.1), "contamination"),
        (lambda: cs.bayes_detector(P).solve().decide(["a", "z"]), "'z', which is no row"),
        (lambda: cs.bayes_detector(P.to_numpy()).solve().decide(-1), "-1, which is no row"),
        (lambda: cs.discretize([stats.norm(), "normal"], [0]), r"distributions\[1\]"),
        (lambda: cs.discretize([stats.norm(0, -1)], [0]), "NaN"),
        (lambda: cs.discretize([stats.norm()], [1, 0]), "increasing"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(cs.InputError, match=message):
        call()


@pytest.mark.parametrize("log", [False, True])
def test_the_picture_marks_the_operating_point_and_keeps_dollars(log):
    ax = cs.minimax_detector(P.set_axis(["$\\x$", "sick"], axis=1), contamination=0.1).solve().plot(log=log)
    ax.figure.canvas.draw()
    nominal, worst = (line.get_xydata() for line in ax.lines[1:])
    np.testing.assert_allclose([nominal, worst], [[[1 / 6, 1 / 6]], [[0.25, 0.25]]])
    curve = cs.roc(P)
    x, y = curve.plot(log=log).lines[0].get_data()
    np.testing.assert_allclose(y, np.interp(x, curve.false_positive, curve.false_negative), atol=1e-12)


@pytest.mark.parametrize("log", [False, True])
def test_several_hypotheses_are_drawn_as_their_detection_matrix(log):
    values = np.array([[0.8, 0.1, 0.0], [0.2, 0.6, 0.3], [0.0, 0.3, 0.7]])
    ax = cs.bayes_detector(pd.DataFrame(values, columns=["$\\x$", "b", "c"])).solve().plot(log=log)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.images[0].get_array(), values)
