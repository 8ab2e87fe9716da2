import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, sparse, special, stats

import cvxstat as cs

FACES = np.arange(1, 7)
GRID = np.linspace(-1, 1, 12)
L = stats.norm.pdf(np.random.default_rng(0).normal(size=(30, 1)), GRID, 0.5)
PROBLEMS = {
    "entropy": cs.max_entropy(GRID),
    "divergence": cs.max_entropy(GRID, reference=np.arange(1, 13)),
    "bound": cs.expectation_bound(np.sin(3 * GRID)),
    "mixture": cs.mixture(L, weights=np.arange(30) % 4),
}
LINEAR = {"mean": lambda p: GRID @ p == -0.1, "cap": lambda p: p <= 0.11, "floor": lambda p: p[0:2] >= 0.105}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_primal_the_dual_and_the_prices_are_cvxpys(name):
    problem = PROBLEMS[name].subject_to(LINEAR)
    fit, plain, dual = problem.solve(), problem.to_cvxpy(), problem.to_cvxpy(dual=True)
    assert fit.status == "optimal"
    assert [plain.solve(solver="CLARABEL"), dual.solve(solver="CLARABEL")] == pytest.approx([fit.primal_value] * 2)
    for price, constraint in zip(fit.duals.values(), plain.constraints[-3:], strict=True):
        np.testing.assert_allclose(price, constraint.dual_value, atol=2e-3, rtol=2e-3)
    assert max(len(str(plain)), len(str(dual))) < 400
    assert "**Dual**" in problem._repr_markdown_()


@pytest.mark.parametrize("name", PROBLEMS)
def test_curved_constraints_named_solvers_and_given_points(name):
    problem = PROBLEMS[name].subject_to(near=lambda p: cp.norm(p - 1 / 12) <= 0.1, mean=lambda p: GRID @ p <= -0.05)
    fit, named = pickle.loads(pickle.dumps(problem.solve())), problem.solve(solver="CLARABEL")
    assert (fit.status, named.status) == ("optimal", "optimal")
    expected = problem.to_cvxpy().solve(solver="CLARABEL")
    assert [fit.primal_value, named.primal_value, named.solver_value] == pytest.approx([expected] * 3)
    assert named.binding == fit.binding
    assert problem.certify(fit.to_frame()["probability"]).status == "optimal"
    assert problem.certify(np.full(12, 1 / 12)).broken == ("mean",)
    assert problem.certify(2 * fit.probabilities).broken[0] == "probabilities"
    assert "optimal" in repr(fit)
    assert fit.plot(Figure().subplots()).get_ylabel() == "probability"


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_a_conflict_is_named(name, solver):
    problem = PROBLEMS[name].subject_to(
        mean=lambda p: GRID @ p >= 0.8, cap=lambda p: p <= 0.9, square=lambda p: GRID**2 @ p <= 0.6
    )
    with pytest.raises(cs.InfeasibleError, match="constraints 'mean' and 'square' cannot"):
        problem.solve(solver=solver)


def test_maximum_entropy_is_an_exponential_family_to_its_far_tail():
    x = np.linspace(-20, 20, 401)
    fit = cs.max_entropy(x).subject_to(moments=lambda p: np.array([x, x**2]) @ p == [0, 1]).solve()
    np.testing.assert_allclose(fit.probabilities, special.softmax(-(x**2) / 2), rtol=1e-8)
    assert fit.duals["moments"] == pytest.approx([0, 0.5], abs=1e-9)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (lambda p: FACES @ p == 6, [0, 0, 0, 0, 0, 1]),
        (lambda p: cp.sum(p[["5", "6"]]) == 0, [0.25] * 4 + [0, 0]),
        (lambda p: p["6"] == 0.5, [0.1] * 5 + [0.5]),
        (lambda p: [cp.sum(p) == 1, p >= 0], [1 / 6] * 6),
    ],
)
def test_maximum_entropy_on_the_edge_of_what_is_possible(constraint, expected):
    fit = cs.max_entropy(FACES).subject_to(known=constraint).solve()
    assert (fit.status, fit.probabilities) == ("optimal", pytest.approx(expected, abs=1e-8))


def test_a_tiny_chance_is_met_to_its_own_digits():
    fit = cs.max_entropy(6).subject_to(rare=lambda p: p[4] + p[5] <= 1e-30).solve()
    assert (fit.status, fit.binding) == ("optimal", ("rare",))
    assert fit.probabilities[4:] == pytest.approx([5e-31] * 2, rel=1e-9, abs=0)
    raised = cs.max_entropy(3, reference=[1, 1e-40, 1e-40]).subject_to(often=lambda p: p[1] + p[2] >= 0.5).solve()
    assert raised.probabilities == pytest.approx([0.5, 0.25, 0.25])


def test_a_reference_matches_by_label_and_its_zeros_stay():
    problem = cs.max_entropy(["a", "b", "c"], reference={"c": 0, "b": 3, "a": 1})
    assert problem.solve().probabilities == pytest.approx([0.25, 0.75, 0])
    with pytest.raises(cs.InfeasibleError, match="wherever the reference is"):
        problem.subject_to(some=lambda p: p["c"] >= 0.1).solve()


def test_a_shape_on_many_outcomes_is_an_isotonic_regression():
    counts = np.random.default_rng(0).poisson(np.linspace(20, 2, 300)) + 1
    falls = {"falls": lambda p: cp.diff(p) <= 0}
    logarithms = optimize.isotonic_regression(np.log(counts), increasing=False).x
    nearest = cs.max_entropy(300, reference=counts).subject_to(falls).solve()
    np.testing.assert_allclose(nearest.probabilities, special.softmax(logarithms), rtol=1e-6)
    likeliest = cs.mixture(sparse.eye_array(300), weights=counts).subject_to(falls).solve()
    expected = optimize.isotonic_regression(counts / counts.sum(), increasing=False).x
    np.testing.assert_allclose(likeliest.probabilities, expected, rtol=1e-6)


def test_a_bound_on_many_outcomes_is_cantellis():
    x = np.arange(-10_000, 10_001) / 1000
    fit = cs.expectation_bound(x >= 4).subject_to(moments=lambda p: np.array([x, x**2]) @ p == [0, 1]).solve()
    assert (fit.status, fit.bound) == ("optimal", pytest.approx(1 / 17))
    assert x[fit.probabilities > 1e-9].tolist() == [-0.25, 4]


def test_a_bound_keeps_its_digits_when_it_is_small_or_one_value_is_wild():
    x = np.array([0, 1, 2, 1e12])
    small = cs.expectation_bound(x > 2).subject_to(mean=lambda p: x @ p == 1).solve()
    assert small.bound == pytest.approx(1e-12, abs=0, rel=1e-3)
    wild = cs.expectation_bound(x, "lower").subject_to(cap=lambda p: p <= 0.4)
    assert wild.solve().bound == pytest.approx(0.8)
    assert wild.certify([0.2, 0.4, 0.4, 0]).status == "inaccurate"


def test_small_counts_beside_large_ones_are_estimated():
    counts = np.array([1e9, 3, 1e9, 9])
    problem = cs.mixture(np.eye(4), weights=counts).subject_to(order=lambda p: p[1] >= p[3])
    fit = problem.solve()
    assert (fit.status, fit.probabilities[1] * counts.sum()) == ("optimal", pytest.approx(6, rel=1e-3))
    wrong = problem.certify(np.array([1e9, 60, 1e9, 60]) / (2e9 + 120))
    assert wrong.gap < 1e-6 * counts.sum()
    assert (wrong.status, wrong.distance > 5) == ("inaccurate", True)


def test_a_wide_mixture_meets_lindsays_condition_whatever_the_rows_units():
    rng = np.random.default_rng(1)
    means = np.linspace(-30, 30, 3000)
    z = rng.normal(size=200) + rng.choice([-20, 0, 1, 25], 200)
    densities = stats.norm.pdf(z[:, None] - means)
    fit = cs.mixture(pd.DataFrame(densities * 10.0 ** rng.uniform(-200, 200, (200, 1)), columns=means)).solve()
    fitted = densities @ fit.probabilities
    assert (densities / fitted[:, None]).mean(axis=0).max() < 1 + 1e-8
    np.testing.assert_allclose(fit.posterior, densities * fit.probabilities / fitted[:, None], atol=1e-12)
    np.testing.assert_allclose(fit.posterior_mean(), fit.posterior @ means, atol=1e-12)


def test_constraints_that_leave_a_row_no_likelihood_are_named():
    frame = pd.DataFrame(np.eye(3), ["u", "v", "w"], ["a", "b", "c"])
    with pytest.raises(cs.NoEstimateError, match=r"'never'.*row w"):
        cs.mixture(frame).subject_to(never=lambda p: p["c"] == 0).solve()
    faint = cs.mixture(frame + 1e-40).subject_to(never=lambda p: p["c"] == 0).solve()
    assert (faint.status, faint.probabilities) == ("optimal", pytest.approx([0.5, 0.5, 0]))


def test_a_parameter_is_read_at_each_solve():
    mean = cp.Parameter(value=3.5)
    problem = cs.max_entropy(FACES).subject_to(mean=lambda p: FACES @ p == mean)
    fair = problem.solve()
    mean.value = 5
    assert [FACES @ fit.probabilities for fit in (fair, problem.solve())] == pytest.approx([3.5, 5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.max_entropy("abc"), "not str"),
        (lambda: cs.max_entropy([]), "empty"),
        (lambda: cs.max_entropy(["a", "a"]), "'a' more than once"),
        (lambda: cs.max_entropy(2, reference=[1, -1]), "must not be negative"),
        (lambda: cs.max_entropy(["a", "b"], reference={"a": 1, "c": 1}), "labelled 'a' and 'c'"),
        (lambda: cs.expectation_bound([1, np.nan]), "position 1"),
        (lambda: cs.expectation_bound([1, 2], side="top"), "side must be"),
        (lambda: cs.mixture([[1, 1], [1, -2]]), "-2 in row 1, column 1.*log-likelihoods"),
        (lambda: cs.mixture(sparse.csr_array([[1, np.nan]])), "nan in row 0, column 1"),
        (lambda: cs.mixture([[1, 1], [0, 0]]), "explains row 1"),
        (lambda: cs.mixture([1, 2]), "shape"),
        (lambda: cs.mixture(np.eye(2), weights=[1, 2, 3]), "2 numbers"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(cs.InputError, match=message):
        call()


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_a_large_offset_in_a_moment_changes_nothing(name, solver):
    days = np.arange(12.0)
    plain = PROBLEMS[name].subject_to(mean=lambda p: days @ p == 3).solve()
    problem = PROBLEMS[name].subject_to(mean=lambda p: (days + 2e9) @ p == 3 + 2e9)
    fit = problem.solve(solver=solver)
    assert (fit.status, fit.binding) == ("optimal", ("mean",))
    assert (fit.primal_value, fit.duals) == (pytest.approx(plain.primal_value), pytest.approx(plain.duals, rel=1e-3))
    assert problem.certify(PROBLEMS[name].solve().probabilities).broken == ("mean",)


def test_a_curved_constraint_with_slack_changes_nothing():
    faces, radius = np.arange(6), cp.Parameter(value=0.9)
    die = cs.max_entropy(6).subject_to(ball=lambda p: cp.norm(p) <= radius, cap=lambda p: cp.square(p) <= 0.5)
    alone = die.solve()
    assert (alone.status, alone.duals["ball"], alone.value(radius)) == ("optimal", 0, 0.9)
    assert alone.duals["cap"].tolist() == [0] * 6
    tilted = die.subject_to(mean=lambda p: faces @ p == 3.5)
    assert list(tilted.solve().duals) == ["ball", "cap", "mean"]
    radius.value = 0.474
    found = tilted.solve()
    assert (found.status, found.binding) == ("optimal", ("ball", "mean"))
    assert found.primal_value == pytest.approx(tilted.to_cvxpy().solve(solver="CLARABEL"), abs=1e-6)


def test_a_mixture_of_many_counts_is_exact_under_a_curved_constraint_on_many_weights():
    rng = np.random.default_rng(0)
    grid = np.linspace(-4, 4, 800)
    L = np.exp(-((rng.normal(size=(60, 1)) * 1.5 - grid) ** 2) / 2)
    problem = cs.mixture(L, weights=np.full(60, 1e6)).subject_to(spread=lambda p: cp.norm(p[::4]) <= 1e-2)
    found = problem.subject_to(used=lambda p: cp.sum(p[::4]) >= 0.1).solve()
    assert (found.status, found.binding) == ("optimal", ("spread", "used"))


def test_a_sparse_mixture_that_fills_in_is_solved_by_products(monkeypatch):
    rng = np.random.default_rng(0)
    likelihoods = rng.random((400, 60)) * (rng.random((400, 60)) < 0.1) + np.eye(60)[np.arange(400) % 60]
    monkeypatch.setattr("cvxstat.probability.routes.mixture_newton.LEAST_ITERATED", 10)
    monkeypatch.delattr("cvxstat.probability.routes.mixture_newton.Subproblem")
    weights = cs.mixture(sparse.csr_array(likelihoods)).solve().probabilities
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    assert (likelihoods / (likelihoods @ weights)[:, None]).mean(axis=0).max() < 1 + 1e-9  # Lindsay's condition


def test_a_shape_on_thousands_of_outcomes_meets_the_closed_form():
    """The worst falling law is an atom at 0 and a uniform one (Khinchine), here on the whole range."""
    x = np.linspace(0, 1, 3201)
    bound = cs.expectation_bound(x > 0.7).subject_to(falling=lambda p: cp.diff(p) <= 0, mean=lambda p: x @ p == 0.3)
    assert bound.solve().bound == pytest.approx(0.6 * np.mean(x > 0.7), rel=1e-6)
