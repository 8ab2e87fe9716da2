from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats
from statsmodels.stats.power import FTestAnovaPower, TTestIndPower

import cvxstat as cs
from cvxstat.design.exact import search, walk

CUBE = cs.candidates(a=[-1, 1], b=[-1, 1], c=[-1, 1])
LINE = cs.candidates(x=[-1.0, -0.4, 0.2, 1])


def test_a_factorial_confounds_its_highest_interaction_and_goes_block_by_block():
    problem = cs.optimal_design("~ (a + b + c)**2", CUBE)
    design = problem.exact(8, blocks=2, rng=0)
    runs = design.runs
    assert (design.status, design.efficiency) == ("optimal", pytest.approx(1))
    assert list(runs["block"]) == ["B1"] * 4 + ["B2"] * 4
    assert list(runs.eval("a * b * c").groupby(runs["block"]).nunique()) == [1, 1]
    assert len({tuple(problem.exact(8, blocks=2, rng=seed).order[:4]) for seed in range(5)}) > 2


def test_the_fano_plane_is_found():
    runs = cs.optimal_design("~ kind", cs.candidates(kind=list("abcdefg"))).exact(21, blocks=7, rng=0, starts=1).runs
    incidence = pd.crosstab(runs["kind"], runs["block"]).to_numpy()
    np.testing.assert_array_equal(incidence @ incidence.T, 1 + 2 * np.eye(7))


@pytest.mark.parametrize(("criterion", "formula"), [("D", "~ x + I(x**2)"), ("A", "~ x"), ("I", "~ 0 + x")])
@pytest.mark.parametrize("capped", [False, True])
def test_the_exchange_and_the_proof_each_find_the_best_blocks(criterion, formula, capped, monkeypatch):
    x = LINE["x"].to_numpy()
    V = {"D": np.c_[x**0, x, x**2], "A": np.c_[x**0, x], "I": x[:, None]}[criterion]
    effects = np.repeat(np.eye(2), [2, 3], axis=0) if criterion == "I" else np.repeat([[3.0], [-2]], [2, 3], axis=0)
    values = []
    for first, second in product(*(combinations_with_replacement(range(4), size) for size in (2, 3))):
        X = np.c_[V[[*first, *second]], effects]
        if np.linalg.matrix_rank(X) == X.shape[1] and not (capped and (first + second).count(3) > 1):
            C = np.linalg.inv(X.T @ X / 5)[: V.shape[1], : V.shape[1]]
            values.append({"D": np.linalg.slogdet(C)[1], "A": np.trace(C), "I": np.mean(x**2) * C[0, 0]}[criterion])
    problem = cs.optimal_design(formula, LINE, criterion=criterion).subject_to(cap=lambda w: [w[3] <= 0.2] * capped)
    with monkeypatch.context() as patch:
        patch.setattr(search, "prove", lambda *_: False)
        assert problem.exact(5, blocks=[2, 3], rng=0, starts=2).primal_value == pytest.approx(min(values))
    monkeypatch.setattr(walk.Walk, "run", lambda *_: None)
    design = problem.exact(5, blocks=[2, 3], rng=0, starts=1)
    assert (design.status, design.primal_value) == ("optimal", pytest.approx(min(values)))
    assert design.dual_value <= design.primal_value + 1e-9
    assert problem.evaluate(design).value == pytest.approx(min(values))


def test_a_new_block_folds_a_half_fraction_over():
    half = CUBE.query("a * b * c == 1")
    problem = cs.optimal_design("~ (a + b + c)**2", CUBE)
    added = problem.exact(4, existing=half, blocks=1, rng=0).runs
    assert (list(added.eval("a * b * c")), set(added["block"])) == ([-1] * 4, {"B2"})
    assert set(problem.exact(4, existing=half.assign(block=7), rng=0).runs["block"]) == {8}
    assert "block" not in problem.exact(3, existing=half, rng=0).runs
    with pytest.raises(cs.NoEstimateError, match="and the blocks need at least 4 new runs"):
        problem.exact(3, existing=half, blocks=1)


def test_units_are_shared_among_the_blocks_once_each():
    units = pd.DataFrame({"x": np.arange(8.0)})
    runs = cs.optimal_design("~ x", units).exact(8, blocks=4, repeats=False, rng=0, starts=2).runs
    assert (sorted(runs["x"]), list(runs.groupby("block")["x"].sum())) == (list(range(8)), [7] * 4)


def test_a_blocked_sheet_is_evaluated_as_it_will_be_fitted():
    problem = cs.optimal_design("~ x + I(x**2)", LINE)
    design = problem.exact(10, blocks=3, rng=0, starts=1)
    fit = smf.ols("y ~ x + I(x**2) + block", design.runs.assign(y=np.arange(10.0) ** 2)).fit()
    score = problem.evaluate(design.runs)
    assert list(design.to_frame().groupby("block")["count"].sum()) == [4, 3, 3]
    assert score.df_resid == fit.df_resid
    np.testing.assert_allclose(score.stderr[1:], fit.bse[["x", "I(x ** 2)"]] / np.sqrt(fit.scale))
    np.testing.assert_allclose(design.information, np.linalg.inv(score.cov_params) / 10)


def test_blocks_shift_the_linear_predictor():
    x = np.array([-2.0, -1, 0, 1, 2])
    problem = cs.nonlinear_design("a + b * x", {"x": x}, at={"a": [0, 1], "b": 1}, family=cs.Binomial())
    design = problem.exact(7, blocks=2, rng=0, starts=1)
    X = np.c_[np.ones(7), design.runs["x"], np.repeat([3, -4], [4, 3])]
    information = [X.T / np.cosh((a + X[:, 1]) / 2) ** 2 @ X / 28 for a in (0, 1)]
    assert design.primal_value == pytest.approx(np.linalg.slogdet(np.linalg.inv(information)[:, :2, :2])[1].mean())


@pytest.mark.parametrize(("blocks", "message"), [(0, "blocks"), (9, "as many runs"), ([4, 3], "sum to n_runs=8")])
def test_bad_blocks(blocks, message):
    with pytest.raises(cs.InputError, match=message):
        cs.optimal_design("~ a", CUBE).exact(8, blocks=blocks)


@pytest.mark.parametrize(("effect", "alpha"), [(0, 0.05), (-1, 0.05), (2, 0.01), (1e9, 0.05)])
def test_power_is_that_of_the_two_sample_t_test(effect, alpha):
    score = cs.optimal_design("~ treated", cs.candidates(treated=[0, 1])).evaluate([6, 12], scale=2)
    expected = 1 if effect > 100 else TTestIndPower().power(effect / 2, 6, alpha, ratio=2)
    assert score.power(effect, alpha, errors="model")["treated"] == pytest.approx(expected)
    assert score.power({"treated": effect}, alpha, errors="model").to_dict() == pytest.approx({"treated": expected})


def test_power_needs_a_test():
    problem = cs.optimal_design("~ a + b", CUBE)
    assert problem.evaluate({"a": [-1, -1, 1, 1], "b": [0] * 4}).power(5)["b"] == 0
    with pytest.raises(cs.InputError, match="n_runs="):
        problem.evaluate(problem.solve()).power(1)


def test_power_has_the_degrees_of_freedom_of_the_default_fit():
    sheet = pd.DataFrame({"x": [0, 0, 0, 1, 2, 2, 5, 9], "y": np.random.default_rng(0).normal(size=8)})
    score = cs.optimal_design("~ x", cs.candidates(x=(0, 9))).evaluate(sheet[["x"]])
    row = cs.regression("y ~ x", sheet).solve().to_frame().loc["x"]
    edge = (row["high"] - row["low"]) / 2 / row["stderr"]
    df = optimize.brentq(lambda df: stats.t.isf(0.025, df) - edge, 0.5, 10)
    assert score.power(0.5)["x"] == pytest.approx(stats.ncf.sf(edge**2, 1, df, (0.5 / score.stderr[1]) ** 2))


def test_a_whole_factor_has_the_power_of_the_analysis_of_variance():
    score = cs.optimal_design("~ metal", cs.candidates(metal=list("abcd"))).evaluate([5] * 4, scale=2)
    for effect, means in (3, [0, 0, -1.5, 1.5]), ([1, 2, 3, 5], [1, 2, 3, 5]), ({"a": 4}, [4, 0, 0, 0]):
        expected = FTestAnovaPower().power(np.std(means) / 2, 20, 0.05, 4)
        assert score.power({"metal": effect}, errors="model")["metal"] == pytest.approx(expected)
        assert score.power({"metal": effect})["metal"] < expected


@pytest.mark.parametrize("metals", ["aaaabbbbbcccccccc", "aaaaaaaabbbbbbbbc"])  # a single run leaves no residual
def test_the_simulated_joint_test_is_that_of_the_fit(metals):
    sheet = pd.DataFrame({"metal": list(metals), "x": np.arange(17.0) % 5})
    score = cs.optimal_design("~ metal + x", cs.candidates(metal=list("abc"), x=(0, 4))).evaluate(sheet)
    responses = np.random.default_rng(0).normal(size=(4, 17)) + np.outer([0, 1, 3, 9], sheet["metal"] == "c")
    fits = [cs.regression("y ~ metal + x", sheet.assign(y=y)).solve() for y in responses]
    expected = [fit.test(["metal[T.b]", "metal[T.c]"]).p_value for fit in fits]
    np.testing.assert_allclose(score._analyses[None][0].p_values([1, 2], np.zeros(2), responses), expected, 1e-6)
