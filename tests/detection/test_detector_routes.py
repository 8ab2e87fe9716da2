"""Every route against closed forms, and against the linear program written out by hand."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cvxstat as cs

TEXTBOOK = np.array([[0.7, 0.1], [0.2, 0.1], [0.05, 0.7], [0.05, 0.1]])
Q = stats.norm.sf
every_route = pytest.mark.parametrize("solver", [None, "CLARABEL", "SCS", "HIGHS"])
seeds = st.integers(0, 2**32)


def binomials(trials, rates=(0.5, 0.75)):
    return stats.binom.pmf(np.arange(trials + 1)[:, None], trials, rates)


def normals(means, bins=80):
    return cs.discretize([stats.norm(mean) for mean in means], np.linspace(-4, 4, bins + 1)).to_numpy()


def tied(rng, outcomes, hypotheses):
    counts = rng.integers(0, 3, (outcomes, hypotheses)).astype(float)
    counts[0] += counts.sum(axis=0) == 0
    return counts / counts.sum(axis=0)


def worst_error(models, contamination=0.0):
    m, n = models[0].T.shape
    T = cp.Variable((m, n), nonneg=True)
    right = [(1 - contamination) * T[j] @ P[:, j] + contamination * cp.min(T[j]) for P in models for j in range(m)]
    return cp.Problem(cp.Minimize(1 - cp.min(cp.hstack(right))), [cp.sum(T, axis=0) == 1]).solve(solver="HIGHS")


def assert_proved(detector, optimum, floor=1e-8):
    assert detector.status == "optimal"
    assert detector.primal_value == pytest.approx(optimum, rel=2e-6, abs=floor)
    assert detector.dual_value <= optimum + 1e-7 * abs(optimum) + floor
    assert detector.rule.min() >= 0
    np.testing.assert_allclose(detector.rule.sum(axis=0), 1, rtol=1e-12)


@every_route
def test_the_textbook_example(solver):
    assert_proved(cs.bayes_detector(TEXTBOOK).solve(solver=solver), 0.15)
    assert_proved(cs.neyman_pearson(TEXTBOOK, alpha=0.2).solve(solver=solver), 0.15)
    minimax = cs.minimax_detector(TEXTBOOK).solve(solver=solver)
    assert_proved(minimax, 1 / 6)
    np.testing.assert_allclose(minimax.rule[0], [1, 2 / 3, 0, 0], atol=1e-6)
    np.testing.assert_allclose(minimax.least_favorable_prior, [1 / 3, 2 / 3], atol=1e-6)


@every_route
def test_robust_normals(solver):
    assert_proved(cs.minimax_detector(normals([-1, 1]), contamination=0.1).solve(solver=solver), 0.9 * Q(1) + 0.1)
    stack = cs.minimax_detector([normals([-u, u]) for u in (2, 0.5, 1)]).solve(solver=solver)
    assert_proved(stack, Q(0.5))
    np.testing.assert_allclose(stack.least_favorable_weights.sum(axis=1), [0, 1, 0], atol=1e-6)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("alpha", [1e-3, 1e-12, 1e-20])
def test_tiny_false_alarm_rates_are_met_to_relative_precision(alpha, solver):
    P, cut = binomials(200), np.argmax(stats.binom.sf(np.arange(201), 200, 0.5) <= alpha)
    share = (alpha - stats.binom.sf(cut, 200, 0.5)) / P[cut, 0]
    miss = stats.binom.cdf(cut, 200, 0.75) - share * P[cut, 1]
    stated = cs.bayes_detector(P, prior=[0, 1]).subject_to(size=lambda T: T[1] @ P[:, 0] <= alpha)
    for problem in (cs.neyman_pearson(P, alpha=alpha), stated):
        detector = problem.solve(solver=solver)
        assert_proved(detector, miss, floor=0)
        assert detector.rule[1] @ P[:, 0] / alpha == pytest.approx(1)


def test_a_size_of_zero_with_ratios_that_overflow():
    detector = cs.neyman_pearson([[1, 0.25], [5e-324, 0.5], [0, 0.25]], alpha=0).solve()
    assert_proved(detector, 0.75)


def test_contamination_that_swamps_the_error_rates():
    assert_proved(cs.minimax_detector(binomials(199, (0.35, 0.95)), contamination=0.01).solve(), 0.01)
    assert_proved(cs.minimax_detector(binomials(199, (0.93, 0.4)), contamination=0.3).solve(), 0.3)


def test_tiny_error_rates_keep_their_digits():
    P = binomials(401, (0.2, 0.8))
    for models in (P, [P, P]):
        assert_proved(cs.minimax_detector(models).solve(), stats.binom.sf(200, 401, 0.2), floor=0)


@given(seeds, st.integers(1, 40), st.sampled_from([0, 0.01, 0.3, 1]))
def test_sorting_with_ties_and_zeros(seed, outcomes, share):
    P = tied(np.random.default_rng(seed), outcomes, 2)
    assert_proved(cs.minimax_detector(P, contamination=share).solve(), worst_error([P], share))
    problem = cs.neyman_pearson(P, alpha=share)
    test = problem.solve()
    assert_proved(test, problem.to_cvxpy().solve(solver="HIGHS"))
    mixed = P[test.rule.all(axis=0)]
    assert len(np.unique(np.arctan2(*mixed.T).round(12))) <= 1


@given(seeds, st.integers(2, 4), st.sampled_from([3, 600]), st.integers(1, 2), st.sampled_from([0, 0.05]))
def test_grouping_matches_the_linear_program(seed, hypotheses, outcomes, models, share):
    stack = np.random.default_rng(seed).dirichlet(np.ones(outcomes), (models, hypotheses)).swapaxes(1, 2)
    detector = cs.minimax_detector(stack, contamination=share).solve()
    assert_proved(detector, worst_error(stack, share), floor=1e-6)
    assert detector.error_rates.max() == pytest.approx(detector.primal_value)


def test_many_outcomes_against_a_closed_form():
    P = np.tile(np.r_[0.7 * np.eye(4), np.full((1, 4), 0.3)], (10_000, 1)) / 10_000
    assert_proved(cs.minimax_detector(P).solve(), 0.225)


@given(seeds, st.sampled_from([1e-8, 1, 1e8]))
def test_costs_in_any_unit(seed, unit):
    rng = np.random.default_rng(seed)
    P, prior, costs = tied(rng, 12, 3), rng.dirichlet(np.ones(3)), rng.normal(size=(3, 3))
    least = np.einsum("ij,j,kj->ik", costs, prior, P).min(axis=0).sum()
    for solver in (None, "CLARABEL"):
        detector = cs.bayes_detector(P, prior=prior / unit, costs=costs * unit).solve(solver=solver)
        assert_proved(detector, least * unit, floor=1e-7 * unit)


def test_a_tie_of_the_likelihood_ratio_test_goes_to_the_first_hypothesis():
    np.testing.assert_array_equal(cs.bayes_detector(TEXTBOOK, prior=[1, 2]).solve().rule[0], [1, 1, 0, 0])


CONSTRAINTS = {
    "linear": lambda P: lambda T: T[1] @ P[:, 0] <= 0.02,
    "equality": lambda P: lambda T: T[0] @ P[:, 0] == 0.9,
    "one outcome": lambda P: lambda T: T[2, len(P) // 2] >= 0.5,
    "norm": lambda P: lambda T: cp.norm((T @ P)[1:, 0]) <= 0.05,
    "entropy": lambda P: lambda T: cp.sum(cp.entr(T @ P[:, 0])) >= 1,
}


@pytest.mark.parametrize("factory", [cs.bayes_detector, cs.minimax_detector])
@pytest.mark.parametrize("bins", [20, 400])
@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_constraints_and_their_prices_match_cvxpy(factory, bins, kind):
    P = normals([-1, 0, 1.5], bins)
    problem = factory(P).subject_to(rule=CONSTRAINTS[kind](P))
    plain = problem.to_cvxpy()
    optimum = plain.solve(solver="CLARABEL", max_step_fraction=0.9, tol_feas=1e-10, tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    detector = problem.solve()
    assert_proved(detector, optimum, floor=1e-6)
    assert detector.duals["rule"] == pytest.approx(plain.constraints[-1].dual_value, rel=5e-3)
    assert detector.binding == ("rule",)


def test_an_entropy_constraint_that_strands_long_interior_steps():
    for seed in range(12):
        P = tied(np.random.default_rng(seed), 200, 3)
        problem = cs.bayes_detector(P).subject_to(varied=lambda T, P=P: cp.sum(cp.entr(T @ P.mean(axis=1))) >= 0.3)
        assert_proved(problem.solve(), 1 - P.max(axis=1).sum() / 3)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("bins", [20, 2000])
def test_a_conflict_names_its_constraints(bins, solver):
    P = normals([0, 1], bins)
    problem = cs.bayes_detector(P).subject_to(
        idle=lambda T: T[0, 0] >= 0, calm=lambda T: T[1] @ P[:, 0] <= 0.01, keen=lambda T: T[0] @ P[:, 1] <= 0.01
    )
    with pytest.raises(cs.InfeasibleError, match="constraints 'calm' and 'keen' cannot"):
        problem.solve(solver=solver)


@given(seeds, st.integers(1, 40))
def test_a_solver_stopped_early_still_gives_a_lower_bound(seed, steps):
    P = tied(np.random.default_rng(seed), 15, 3)
    with warnings.catch_warnings(action="ignore", category=cs.AccuracyWarning):
        detector = cs.minimax_detector(P).solve(solver="SCS", solver_options={"max_iters": steps})
    optimum = worst_error([P])
    assert detector.dual_value - 1e-9 <= optimum <= detector.primal_value + 1e-9
    assert detector.status == "inaccurate" or detector.primal_value == pytest.approx(optimum, rel=2e-6)


def test_a_time_limit_gives_a_valid_bracket():
    problem = cs.minimax_detector(normals([-1, 0, 1.5], 5000))
    with pytest.warns(cs.AccuracyWarning, match="time limit"):
        hurried = problem.solve(time_limit=0)
    assert hurried.dual_value < problem.solve().primal_value < hurried.primal_value


def test_threads_and_pickles_share_a_problem():
    problem = cs.bayes_detector(TEXTBOOK, prior=[0, 1]).subject_to(size=lambda T: (T @ TEXTBOOK)[1, 0] <= 0.2)
    with ThreadPoolExecutor(4) as pool:
        detectors = list(pool.map(lambda p: p.solve(), [problem] * 7 + [pickle.loads(pickle.dumps(problem))]))
    for detector in pickle.loads(pickle.dumps(detectors)):
        assert_proved(detector, 0.15)
        assert detector.duals["size"] == pytest.approx(0.5)


@pytest.mark.parametrize("shape", [(300, 12), (30, 40)])
def test_many_hypotheses_agree_with_the_plain_program(shape):
    P = np.random.default_rng(0).dirichlet(np.ones(shape[0]), shape[1]).T
    T = cp.Variable(shape, nonneg=True)
    least = cp.Problem(cp.Minimize(cp.max(1 - cp.sum(cp.multiply(T, P), axis=0))), [cp.sum(T, axis=1) == 1])
    assert cs.minimax_detector(P).solve().primal_value == pytest.approx(least.solve("CLARABEL"), rel=1e-6)
