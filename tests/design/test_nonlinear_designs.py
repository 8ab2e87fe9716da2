import pickle
from itertools import combinations_with_replacement

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import cvxstat as cs
from cvxstat.design.exact import search, walk
from cvxstat.design.nonlinear.dual_numbers import SLOPES, DualNumber

EMAX = "e0 + emax * dose / (ed50 + dose)"
GUESS = {"e0": 0, "emax": 1, "ed50": 25}
GUESSES = GUESS | {"ed50": [5, 25, 100]}
DOSES = cs.candidates(dose=(0, 150, 601))
FEW = np.array([0, 5, 10, 12.5, 20, 25, 37.5, 50, 75, 100, 150])


def emax_gradients(dose, ed50):
    return np.c_[np.ones(len(dose)), dose / (ed50 + dose), -dose / (ed50 + dose) ** 2]


def information(problem, m):
    """That of one run on every candidate."""
    return np.linalg.inv(problem.evaluate(np.ones(m)).cov_params)


@pytest.mark.parametrize("model", [EMAX, lambda dose, e0, emax, ed50: e0 + emax * dose / (ed50 + dose)])
def test_the_emax_design_has_its_closed_form(model):
    problem = cs.nonlinear_design(model, DOSES, at=GUESS)
    table = problem.solve().to_frame()
    assert list(table["dose"]) == [0, 25 * 150 / (2 * 25 + 150), 150]
    np.testing.assert_allclose(table["weight"], 1 / 3)
    assert list(problem.exact(9, rng=0).runs["dose"].value_counts()) == [3, 3, 3]
    for aim in {"terms": ["ed50"]}, {"criterion": "c", "target": "ed50"}:
        table = cs.nonlinear_design(model, DOSES, at=GUESS, **aim).solve().to_frame()
        np.testing.assert_allclose(table, [[0, 0.25], [18.75, 0.5], [150, 0.25]], atol=1e-6)


def test_the_mean_over_guesses_agrees_with_dosefinding():
    # From R: optDesign(Mods(sigEmax = rbind(c(25, 2), c(50, 4)), doses = FEW), probs = c(.5, .5), designCrit = "Dopt")
    expected = [0.191243, 0, 0, 0.178412, 0, 0, 0.194310, 0.081806, 0.125413, 0, 0.228815]
    at = pd.DataFrame({"e0": 0, "emax": 1, "ed50": [25, 50], "h": [2, 4]})
    design = cs.nonlinear_design("e0 + emax * dose**h / (ed50**h + dose**h)", {"dose": FEW}, at=at).solve()
    np.testing.assert_allclose(design.weights, expected, atol=2e-5)
    # And with Mods(emax = c(5, 25, 100)) and probs = c(.2, .5, .3)
    weighted = cs.nonlinear_design(EMAX, {"dose": FEW}, at=GUESSES, weights=[2, 5, 3]).solve()
    np.testing.assert_allclose(weighted.weights[[0, 1, 5, 10]], [0.309947, 0.088319, 0.280277, 0.321458], atol=1e-4)


@pytest.mark.parametrize(("link", "dose"), [("logit", 1.5434), ("probit", 1.1381)])
def test_binary_responses_have_the_published_doses(link, dose):
    doses = cs.candidates(dose=(-4, 4, 8001))
    design = cs.nonlinear_design("a + b * dose", doses, at={"a": 0, "b": 1}, family=cs.Binomial(link=link)).solve()
    assert design.weights @ doses["dose"].abs() == pytest.approx(dose, abs=1e-3)


def test_counts_are_predicted_and_tested_on_their_own_scale():
    x = np.array([0.0, 1, 2])
    problem = cs.nonlinear_design("a + b * x", {"x": x}, at={"a": 1, "b": -1}, family=cs.Poisson(), criterion="I")
    X, mean = np.c_[np.ones(3), x], np.exp(1 - x)
    covariance = np.linalg.inv(X.T * (5 * mean) @ X)
    variances = mean**2 * np.sum(X @ covariance * X, axis=1)
    score = problem.evaluate([5, 5, 5])
    np.testing.assert_allclose(score.prediction_variance, variances)
    assert score.value == pytest.approx(15 * variances.mean())
    shift = 1 / np.sqrt(covariance[1, 1])
    assert score.power(1, errors="model")["b"] == pytest.approx(
        stats.norm.sf(stats.norm.isf(0.025) + np.array([-shift, shift])).sum()
    )


@pytest.mark.parametrize("function", SLOPES, ids=lambda function: function.__name__)
def test_each_rule_of_differentiation(function):
    def at(t):
        return function(*[0.4 * t, 0.9 * t * t][: function.nin])

    slope = at(DualNumber(np.array(0.8), {"t": np.ones(())})).derivatives["t"]
    assert slope == pytest.approx((at(0.8 + 1e-6) - at(0.8 - 1e-6)) / 2e-6, rel=1e-7)


@pytest.mark.parametrize("h", [0.5, 3])
@pytest.mark.parametrize(
    "model",
    ["x**h / (e**h + x**h)", "1 / (1 + (e / x)**h)", "expit(h * (log(x) - log(e)))", "1 - 1 / (1 + (x / e)**h)"],
)
def test_a_hill_curve_has_exact_derivatives_at_a_dose_of_0(model, h):
    x = np.arange(6)
    share = x**h / (2**h + x**h)
    V = np.c_[-h / 2 * share * (1 - share), special.xlogy(share * (1 - share), x / 2)]
    np.testing.assert_allclose(
        information(cs.nonlinear_design(model, {"x": x}, at={"e": 2, "h": h}), 6), V.T @ V, 1e-12
    )


@pytest.mark.parametrize(("center", "width", "level"), [(0, 1, 0), (0, 1e-9, 100), (0, 1e7, 1e-9), (1e5, 1, 1e3)])
def test_a_function_is_differentiated_on_any_scale(center, width, level):
    u = np.linspace(-1, 3, 9)
    problem = cs.nonlinear_design(
        lambda x, level, center, width: level + np.exp(-(((x - center) / width) ** 2) / 2),
        {"x": center + width * u},
        at={"level": level, "center": center, "width": width},
    )
    V = np.c_[np.ones(9), u * np.exp(-(u**2) / 2) / width, u**2 * np.exp(-(u**2) / 2) / width]
    np.testing.assert_allclose(information(problem, 9), V.T @ V, rtol=2e-8)


def test_a_noisy_function_is_not_given_the_slope_of_its_asymptote():
    problem = cs.nonlinear_design(lambda x, b: np.round(x * (b + np.tanh(b)), 10), {"x": [1.1, 2.3]}, at={"b": 0.5})
    assert information(problem, 2)[0, 0] == pytest.approx((1.1**2 + 2.3**2) * (1 + np.cosh(0.5) ** -2) ** 2, rel=1e-6)


def test_factors_and_several_responses():
    frame = cs.candidates(t=[1, 2, 3], drug=["new", "old"])
    t, new = frame["t"].to_numpy(), (frame["drug"] == "new").to_numpy()
    by_drug = cs.nonlinear_design("where(drug == 'new', a, b) * t", frame, at={"a": 1, "b": 2})
    np.testing.assert_allclose(information(by_drug, 6), np.diag([t[new] @ t[new], t[~new] @ t[~new]]), atol=1e-12)
    pairs = cs.nonlinear_design(lambda t, a, b: np.c_[a * t, a + b * t], frame, at={"a": 1, "b": 2})
    np.testing.assert_allclose(information(pairs, 6), [[t @ t + 6, t.sum()], [t.sum(), t @ t]])
    assert pairs.evaluate(pairs.exact(2, rng=0).runs).efficiency == pytest.approx(1)


@pytest.mark.parametrize("robust", ["mean", "worst"])
def test_a_robust_design_is_proved_by_its_ellipsoids_alone(robust):
    design = cs.nonlinear_design(EMAX, DOSES, at=GUESSES, robust=robust).solve()
    V = np.array([emax_gradients(DOSES["dose"].to_numpy(), e) for e in GUESSES["ed50"]])
    local = np.array([emax_gradients(np.array([0, 150 * e / (2 * e + 150), 150]), e) for e in GUESSES["ed50"]])
    best = np.linalg.det(local.mT @ local / 3) ** (1 / 3)
    own = np.linalg.det(V.mT * design.weights @ V) ** (1 / 3)
    np.testing.assert_allclose(design.efficiencies, own / best, atol=1e-4)
    assert np.einsum("ski,sij,skj->k", V, design.ellipsoid, V).max() <= 1 + 1e-9
    duals = 3 * np.linalg.det(design.ellipsoid) ** (1 / 3)
    if robust == "mean":
        assert [design.primal_value, design.dual_value] == pytest.approx([-3 * np.log(own).mean()] * 2)
        assert design.dual_value == pytest.approx(3 * np.log(3 * duals).mean())
    else:
        assert 1 / design.primal_value == pytest.approx(design.efficiencies.min())
        assert design.dual_value == pytest.approx(duals @ best, rel=1e-4)
        # No design does better in the mean under the least favourable weights.
        mean = cs.nonlinear_design(EMAX, DOSES, at=GUESSES, weights=design.least_favourable).solve()
        assert np.log(mean.efficiencies) @ design.least_favourable == pytest.approx(-np.log(design.primal_value), 1e-5)


AIMS = [{"criterion": "D"}, {"criterion": "A"}, {"criterion": "E"}, {"criterion": "I"}, {"terms": ["a", "k"]}]
AIMS += [{"criterion": "c", "target": "k"}, {"criterion": "E", "terms": ["a", "k"]}]


def decay(m, robust, aim):
    at = {"c": 0, "a": 2, "k": [2, 5]}
    return cs.nonlinear_design("c + a * exp(-k * t)", {"t": np.linspace(0, 1, m)}, at=at, robust=robust, **aim)


@pytest.mark.parametrize("aim", AIMS, ids=str)
@pytest.mark.parametrize("robust", ["mean", "worst"])
def test_every_route_solves_the_cvxpy_form(robust, aim):
    problem = decay(12, robust, aim).subject_to(early=lambda w: np.linspace(0, 1, 12) @ w <= 0.25)
    optimum = problem.to_cvxpy().solve(solver="CLARABEL")
    for design in problem.solve(), problem.solve(solver="CLARABEL"):
        assert [design.primal_value, design.dual_value] == pytest.approx([optimum] * 2, rel=2e-5)
        assert design.binding == ("early",)


@pytest.mark.parametrize("aim", AIMS[1:5], ids=str)
@pytest.mark.parametrize("robust", ["mean", "worst"])
def test_the_exchange_and_the_proof_each_find_the_best_runs(robust, aim, monkeypatch):
    t = np.linspace(0, 1, 6)
    V = np.array([np.c_[np.ones(6), np.exp(-k * t), -2 * t * np.exp(-k * t)] for k in (2, 5)])
    counts = np.array([np.bincount(runs, minlength=6) for runs in combinations_with_replacement(range(6), 5)])
    C = np.linalg.inv(np.einsum("dk,ski,skj->dsij", counts[(counts > 0).sum(axis=1) > 2] / 5, V, V))
    values = {
        "A": np.linalg.trace(C),
        "E": np.linalg.eigvalsh(C)[..., -1],
        "I": np.einsum("dsij,ski,skj->ds", C, V, V) / 6,
        "D": np.linalg.slogdet(C[..., 1:, 1:])[1],
    }[aim.get("criterion", "D")]
    problem = decay(6, robust, aim)
    if robust == "worst":
        at = [{"c": 0, "a": 2, "k": k} for k in (2, 5)]
        optima = [
            cs.nonlinear_design("c + a * exp(-k * t)", {"t": t}, at=one, **aim).solve().primal_value for one in at
        ]
        best = (np.exp((values - optima) / 2) if "terms" in aim else values / optima).max(axis=1).min()
    else:
        best = values.mean(axis=1).min()
    with monkeypatch.context() as patch:
        patch.setattr(search, "prove", lambda *_: False)
        assert problem.exact(5, rng=0, starts=2).primal_value == pytest.approx(best)
    monkeypatch.setattr(walk.Walk, "run", lambda *_: None)
    proved = problem.exact(5, rng=0, starts=1)
    assert (proved.status, proved.primal_value) == ("optimal", pytest.approx(best))


def test_results_have_an_axis_for_the_scenarios():
    problem = pickle.loads(pickle.dumps(cs.nonlinear_design(EMAX, {"dose": FEW}, at=GUESSES)))
    design = problem.subject_to(placebo=lambda w: cp.sum(w[:1]) >= 0.4).exact(10, rng=0, starts=1)
    score = problem.evaluate(design.runs, scale=0.1)
    for s, ed50 in enumerate(design.scenarios["ed50"]):
        X = emax_gradients(design.runs["dose"].to_numpy(), ed50)
        np.testing.assert_allclose(score.cov_params[s], 0.01 * np.linalg.inv(X.T @ X))
        shape = design.confidence_ellipsoid(10, scenario=s).matrix
        np.testing.assert_allclose(shape * stats.chi2.ppf(0.95, 3), X.T @ X)
    assert score.power({"emax": 1}).shape == (1, 3)
    assert len(score.plot().lines) == 3
    assert design.plot().get_xlabel() == "dose"
    assert "3, with efficiencies" in repr(design)
    with pytest.raises(cs.InputError, match="scenario"):
        design.confidence_ellipsoid(10)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("a + b * log(dose)", {}, r"undefined at row 0 of candidates \(dose=0\), where a=1, b=2"),
        (lambda dose, a, b: a + b * np.log(dose), {}, "undefined at row 0"),
        ("a + sqrt(dose + b - 2)", {}, "derivative in 'b' is undefined"),
        ("a - b * dose", {"family": cs.Poisson(link="identity")}, "undefined for its family at row 1"),
        ("a + b * dose^2", {}, r"\*\*"),
        ("y ~ a + b * dose", {}, "Leave out the response"),
        ("a + b * dosis", {}, "'dosis'"),
        ("a * dose", {}, "'b', which the model does not use"),
        (lambda dose, a, b, c: dose, {}, "takes 'c'"),
        (lambda dose, a, b: dose[:2] * a * b, {}, "for each of 11 rows"),
        (lambda dose, a, b: a + np.tanh(b) * dose + np.sin(1e15 * b), {}, "'b' cannot be found"),
        ("a + np.floor(b * dose)", {}, "pass the model as a function"),
        ("a + b * dose", {"family": "binomial"}, r"cs.Binomial\(\)"),
        ("a + b * dose", {"weights": [1, 2]}, "1 scenarios"),
        ("a + b * dose", {"weights": [1], "robust": "worst"}, "least_favourable"),
        ("a + b * dose", {"at": {"a": 1, "b": 2, "dose": 3}}, "both a column"),
        ("a + b * dose", {"at": {"a": 1, "b": np.nan}}, "'b'"),
    ],
)
def test_bad_models_are_refused_by_name(model, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.nonlinear_design(model, {"dose": FEW}, **{"at": {"a": 1, "b": 2}} | options)


@pytest.mark.parametrize(
    ("model", "at", "message"),
    [
        (EMAX, GUESS | {"emax": [1, 0]}, "At e0=0, emax=0, ed50=25, .* identify 'ed50'"),
        ("c + exp(-a * b * dose)", {"a": 0.1, "b": 0.3, "c": 50}, "identify 'a' and 'b'"),
        (lambda dose, a, b, c: c + np.exp(-a * b * dose), {"a": 0.1, "b": 0.3, "c": 50}, "identify 'a' and 'b'"),
    ],
)
def test_unidentified_parameters_are_named(model, at, message):
    with pytest.raises(cs.NoEstimateError, match=message):
        cs.nonlinear_design(model, {"dose": FEW}, at=at).solve()


@pytest.mark.parametrize("target", ["ed50 * 0.2 / (emax - 0.2)", lambda emax, ed50: ed50 * 0.2 / (emax - 0.2)])
def test_a_target_function_has_the_variance_of_the_delta_method(target):
    doses, guesses = np.linspace(0, 150, 16), [10, 40]
    at = {"e0": 0, "emax": 0.7, "ed50": guesses}
    model = "e0 + emax * dose / (ed50 + dose)"
    design = cs.nonlinear_design(model, {"dose": doses}, at=at, criterion="c", target=target).solve()
    variances = []
    for ed50 in guesses:
        V = np.c_[np.ones(16), doses / (ed50 + doses), -0.7 * doses / (ed50 + doses) ** 2]
        gradient = np.array([0, -ed50 * 0.2 / 0.5**2, 0.2 / 0.5])
        variances.append(gradient @ np.linalg.solve(V.T * design.weights @ V, gradient))
    assert (design.status, design.primal_value) == ("optimal", pytest.approx(np.mean(variances)))
    with pytest.raises(cs.InputError, match="target uses 'dose'"):
        cs.nonlinear_design(model, {"dose": doses}, at=at, criterion="c", target="ed50 + dose")


def test_the_worst_case_holds_on_a_whole_range():
    times, rates = np.geomspace(0.02, 5, 25), np.geomspace(0.3, 20, 500)
    information = (times * np.exp(-np.outer(rates, times))) ** 2
    efficiencies = information / information.max(axis=1, keepdims=True)
    problem = cs.nonlinear_design("exp(-rate * t)", {"t": times}, at={"rate": (0.3, 20)}, robust="worst")
    for design in problem.solve(), problem.exact(3, rng=0, starts=2):
        assert design.efficiencies.min() == pytest.approx((efficiencies @ design.weights).min(), abs=2e-3)


def test_the_mean_over_a_range_is_uniform():
    design = cs.nonlinear_design("exp(-rate * t)", cs.candidates(t=(0, 1, 101)), at={"rate": (1, 4)}).solve()
    assert design.to_frame()["t"].tolist() == [0.4]  # the reciprocal of the mean rate
    with pytest.raises(cs.InputError, match="in a list"):
        cs.nonlinear_design("exp(-rate * t)", {"t": [0.5, 1]}, at={"rate": (1, 2, 4)})


def test_the_standard_error_of_a_target():
    problem = cs.nonlinear_design(EMAX, DOSES, at=GUESS, criterion="c", target="9 * ed50 / emax")
    gradient, X = np.array([0, -225, 9]), emax_gradients(FEW, 25)
    expected = 0.3 * np.sqrt(gradient @ np.linalg.solve(X.T @ X, gradient))
    assert problem.evaluate({"dose": FEW}, scale=0.3).target_stderr == pytest.approx(expected)


@pytest.mark.parametrize("aim", [{"criterion": "c", "target": "ed50 * 0.2 / (emax - 0.2)"}, {"criterion": "A"}])
def test_a_variance_has_no_mean_over_its_pole(aim):
    with pytest.raises(cs.NoEstimateError, match="no mean over the range of 'emax'"):
        cs.nonlinear_design(EMAX, DOSES, at=GUESS | {"emax": (-0.1, 1), "ed50": (10, 50)}, **aim)
    assert cs.nonlinear_design(EMAX, DOSES, at=GUESS | {"emax": (0.25, 1)}, **aim).solve().status == "optimal"
