import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import cvxstat as cs

P = pd.DataFrame({"well": [0.7, 0.2, 0.05, 0.05], "sick": [0.1, 0.1, 0.7, 0.1]}, ["clear", "cough", "fever", "rash"])
COSTS = pd.DataFrame([[0.2, 0.2], [0, 1], [1, 0]], ["unsure", "sick", "well"], ["sick", "well"])
STACK = np.random.default_rng(0).dirichlet(np.ones(6), (3, 2)).swapaxes(1, 2)


def test_a_detector_abstains_where_that_is_cheapest():
    detector = cs.bayes_detector(P, costs=COSTS).solve()
    assert detector.decide(P.index).tolist() == ["well", "unsure", "sick", "unsure"]
    assert detector.primal_value == pytest.approx((0.1 + 0.06 + 0.05 + 0.03) / 2)
    assert detector.error_rates == pytest.approx([0.05, 0.1])
    assert detector.detection_frame().loc["unsure"].tolist() == pytest.approx([0.25, 0.2])
    assert cs.bayes_detector(P, costs=COSTS).certify(detector.to_frame()).status == "optimal"
    assert detector.plot(Figure().subplots()).get_ylabel() == "decision"


def test_abstaining_can_be_limited_by_name():
    problem = cs.bayes_detector(P, costs=COSTS).subject_to(rare=lambda T: T["unsure"] @ P["well"] <= 0.1)
    detector = problem.solve()
    assert detector.primal_value == pytest.approx(problem.to_cvxpy().solve(solver="HIGHS"))
    assert detector.binding == ("rare",)


def test_decisions_may_all_be_actions_or_only_numbered():
    actions = cs.bayes_detector(P, costs=COSTS.set_axis(["test", "treat", "discharge"])).solve()
    assert actions.decide(["clear", "cough", "fever"]).tolist() == ["discharge", "test", "treat"]
    assert np.isnan(actions.error_rates).all()
    assert "error rates" not in repr(actions)
    numbered = cs.bayes_detector(P.to_numpy(), costs=[[0, 1], [1, 0], [0.2, 0.2]]).solve()
    assert numbered.decide([0, 1, 2]).tolist() == [0, 2, 1]
    with pytest.raises(cs.InputError, match="'sik'"):
        cs.bayes_detector(P, costs=COSTS.set_axis(["unsure", "sik", "well"]))


def test_a_test_over_several_models_is_that_of_the_closest_pair():
    edges = np.linspace(-6, 8, 281)
    models = [cs.discretize([stats.norm(null), stats.norm(mean)], edges) for null, mean in [(0, 3), (-1, 2), (-1, 4)]]
    test = cs.neyman_pearson(models, alpha=stats.norm.sf(1.5)).solve()
    assert test.status == "optimal"
    assert test.error_rates == pytest.approx([stats.norm.sf(1.5), stats.norm.cdf(-0.5)])
    assert (test.least_favorable_weights > 1e-6).tolist() == [[True, False], [False, True], [False, False]]


def test_a_bayes_rule_over_several_models_has_the_least_worst_cost():
    prior, costs = np.array([0.3, 0.7]), np.array([[-1, 4], [2, 1], [0.5, 1.5]])
    T = cp.Variable((3, 6), nonneg=True)
    worst = cp.maximum(*(cp.sum(cp.multiply(costs * prior, T @ model)) for model in STACK))
    expected = cp.Problem(cp.Minimize(worst), [cp.sum(T, axis=0) == 1]).solve(solver="CLARABEL")
    for solver in (None, "CLARABEL"):
        detector = cs.bayes_detector(STACK, prior=prior, costs=costs).solve(solver=solver)
        assert (detector.status, detector.primal_value) == ("optimal", pytest.approx(expected))


@pytest.mark.parametrize("options", [{}, {"solver": "HIGHS"}])
def test_the_price_of_alpha_is_the_threshold(options):
    assert cs.neyman_pearson(P, alpha=0.07).solve(**options).duals["alpha"] == pytest.approx(2)
    assert cs.neyman_pearson(np.eye(2), alpha=0.07).solve(**options).duals["alpha"] == 0
    tight, loose = (cs.neyman_pearson(STACK, alpha=alpha).solve(**options) for alpha in (0.1, 0.1001))
    assert tight.duals["alpha"] == pytest.approx((tight.primal_value - loose.primal_value) / 1e-4, rel=1e-3)


@pytest.mark.parametrize("models", [STACK[0], STACK], ids=["one", "several"])
@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (cs.minimax_detector, {}),
        (cs.minimax_detector, {"contamination": 0.1}),
        (cs.neyman_pearson, {"alpha": 0.1}),
        (cs.bayes_detector, {"costs": [[1, 4], [3, 2], [2, 2.5]]}),
    ],
)
def test_the_dual_has_the_primals_value(models, factory, options):
    problem = factory(models, **options).subject_to(floor=lambda T: T[1] >= 0.05)
    value = problem.solve().primal_value
    for dual in (False, True):
        plain = problem.to_cvxpy(dual=dual)
        assert plain.solve(solver="HIGHS") == pytest.approx(value)
        assert len(str(plain)) < 800
    assert "**Dual**" in problem._repr_markdown_()
