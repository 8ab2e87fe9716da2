from dataclasses import replace
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import cvxstat as cs
from benchmarks import harness
from benchmarks.fuzz import matrices, planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.outcomes import FAULTS, RIGHT, Outcome

QUICK_SAMPLE = range(20)
OTHER_SAMPLES = {"decades": range(16), "wild": range(12, 28), "named": range(6, 15), "certify": range(31, 44)}


@pytest.mark.parametrize("family", harness.PARTS["fuzz"].families)
def test_a_quick_sample_has_no_fault(family):
    trials = list(harness.run("fuzz", [family], OTHER_SAMPLES.get(family, QUICK_SAMPLE)))
    assert not [str(trial) for trial in trials if trial.outcome in FAULTS]
    assert sum(trial.outcome in RIGHT for trial in trials) >= len(trials) - 1


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        ("aml", 100525),
        ("aml", 100981),
        ("covariance", 101432),
        ("design", 201529),
        ("linear", 201466),
        ("models", 200907),
    ],
)
def test_a_contradiction_is_found_however_small_or_ill_conditioned(family, seed):
    assert harness.run_case("fuzz", family, seed).outcome == Outcome.REFUSED


def answering(**claims):
    fields = {"status": "optimal", "method": "", "primal_value": 1.0, "dual_value": 1.0, "violation": 0.0} | claims
    return lambda: SimpleNamespace(solve=lambda **_: SimpleNamespace(**fields))


def raising(error):
    def problem():
        raise error

    return problem


ONE = Optimum(1.0, 1.0, lambda solution: 1.0)


@pytest.mark.parametrize(
    ("problem", "truth", "outcome"),
    [
        (answering(), ONE, Outcome.OPTIMAL),
        (answering(status="inaccurate", dual_value=0.0), ONE, Outcome.INACCURATE),
        (answering(status="inaccurate", dual_value=1.001), ONE, Outcome.FALSE_BOUND),
        (answering(primal_value=1.001), ONE, Outcome.FALSE_STATUS),
        (answering(), replace(ONE, objective=lambda solution: np.nan), Outcome.FALSE_STATUS),
        (answering(), replace(ONE, violation=lambda solution: 1e-3), Outcome.FALSE_STATUS),
        (answering(), cs.InfeasibleError, Outcome.FALSE_STATUS),
        (raising(cs.InfeasibleError()), cs.InfeasibleError, Outcome.REFUSED),
        (raising(cs.NoEstimateError()), cs.InfeasibleError, Outcome.FALSE_ERROR),
        (raising(cs.InfeasibleError()), ONE, Outcome.FALSE_ERROR),
    ],
)
def test_the_judge_sees_each_fault(problem, truth, outcome):
    assert Case("", problem, truth).judge()[0] == outcome


@pytest.mark.parametrize("kind", planting.KINDS)
def test_a_planted_point_is_the_projection_of_its_normal(kind):
    rng = np.random.default_rng(4)
    x, scale = np.array([0.0, 1.5, 1.5, -0.7]), np.array([1.0, 2.0, 0.5, 1.0])
    planted = planting.plant(rng, x, scale, count=1, kinds=[kind])
    while not planted.normal.any():
        planted = planting.plant(rng, x, scale, count=1, kinds=[kind])
    v = cp.Variable(4)
    (stated,) = [function(v) for function in planted.functions.values()]
    constraints = stated if isinstance(stated, list) else [stated]
    cp.Problem(cp.Minimize(cp.sum_squares(v - x - planted.normal)), constraints).solve(solver="CLARABEL")
    np.testing.assert_allclose(v.value, x, atol=1e-3)
    assert planted.violation(x) < 1e-14 < planted.violation(x + planted.normal)


def test_a_matrix_has_the_condition_number_asked_for():
    rng = np.random.default_rng(0)
    assert np.linalg.cond(matrices.conditioned(rng, 9, 4, 1e9)) == pytest.approx(1e9, rel=1e-4)
    assert np.linalg.cond(matrices.positive_definite(rng, 4, 1e9)) == pytest.approx(1e9, rel=1e-4)
