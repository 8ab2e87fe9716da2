"""The conic machinery, on the projection of a point, against plain cvxpy."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import cvxstat as cs
from cvxstat.conic.constraints import Constraints
from cvxstat.conic.embedding import Embedded
from cvxstat.conic.modeling.compiling import compile_constraints, compile_form
from cvxstat.conic.solver import call_solver
from cvxstat.conic.subproblem import minimize_quadratic
from cvxstat.data.variables import NamedVariable

TARGET = np.array([2.0, -1.0, 0.5, 3.0])
SPREAD = np.diag([1.0, 2, 3, 4]) + 0.5


def lifted(x):
    t = cp.Variable(4, nonneg=True)
    return [x <= t, cp.sum(t) <= 2]


def square(x):
    return cp.reshape(x, (2, 2), order="C")


SETS = {
    "sign": lambda x: x >= 0,
    "equality": lambda x: cp.sum(x) == 1,
    "flipped": lambda x: cp.Constant(1) == cp.sum(x),
    "ball": lambda x: cp.norm(x) <= 1,
    "idle": lambda x: cp.norm(x) <= 100,
    "l1": lambda x: cp.norm1(x) <= 2,
    "box": lambda x: cp.norm_inf(x) <= 1,
    "squares": lambda x: cp.sum_squares(x) <= 2,
    "ellipsoid": lambda x: cp.quad_form(x, SPREAD) <= 3,
    "pnorm": lambda x: cp.pnorm(x, 3) <= 1,
    "power_cone": lambda x: cp.sum(cp.power(x, 1.5, approx=False)) <= 2,
    "geo_mean": lambda x: cp.geo_mean(x) >= 1.5,
    "log_sum_exp": lambda x: cp.log_sum_exp(x) <= 1,
    "entropy": lambda x: cp.sum(cp.entr(x)) >= 0.5,
    "largest": lambda x: cp.sum_largest(x, 2) <= 1,
    "huber": lambda x: cp.sum(cp.huber(x, 0.5)) <= 1,
    "monotone": lambda x: cp.diff(x) >= 0,
    "semidefinite": lambda x: cp.bmat([[x[0], x[1], 0], [x[1], x[2], x[3]], [0, x[3], 1]]) >> 0,
    "nuclear": lambda x: cp.normNuc(square(x)) <= 1,
    "matrix_rows": lambda x: square(x) <= np.array([[1, 0], [0, 2]]),
    "cone": lambda x: cp.SOC(x[0], x[1:]),
    "auxiliary": lifted,
}
every_set = pytest.mark.parametrize("name", SETS)


def stated(**functions):
    return Constraints(4).extended([NamedVariable(4, "x", [list("abcd")])], list(functions.items()))


def projection(function):
    x = cp.Variable(4)
    constraints = function(x)
    constraints = constraints if isinstance(constraints, list) else [constraints]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - TARGET) / 2), constraints)
    problem.solve(solver="SCS", eps=1e-11)
    return problem.value, x.value, [constraint.dual_value for constraint in constraints]


def bound(minorant):
    return minorant.offset + minorant.slope @ TARGET - minorant.slope @ minorant.slope / 2


def flat(value):
    return np.concatenate([flat(part) for part in value]) if isinstance(value, list) else np.ravel(value)


@every_set
@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_point_bound_and_prices_in_any_units(name, unit):
    optimum, x, duals = projection(SETS[name])
    constraints = stated(it=lambda v: SETS[name](v / unit))
    form = constraints.form.substitute(unit * np.eye(4)).balanced()
    found = minimize_quadratic(np.eye(4), -TARGET, form)
    np.testing.assert_allclose(found.x, x, atol=2e-5)
    assert form.violation(found.point) < 1e-8
    assert bound(form.minorant(found.multipliers)) == pytest.approx(optimum, abs=1e-8)
    prices = constraints.prices(form, found.point, found.multipliers)
    np.testing.assert_allclose(flat(prices.duals["it"]), flat(duals), atol=2e-4)
    assert prices.binding == (() if name == "idle" else ("it",))


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize(("atom", "degree"), [(cp.norm, 1), (cp.norm1, 1), (cp.norm_inf, 1), (cp.sum_squares, 2)])
def test_auxiliary_variables_take_the_units_of_their_rows(atom, degree, unit):
    form = stated(it=lambda v: atom(v) <= unit**degree).form.substitute(unit * np.eye(4)).balanced()
    expected = projection(lambda v: atom(v) <= 1)[1]
    np.testing.assert_allclose(minimize_quadratic(np.eye(4), -TARGET, form).x, expected, atol=1e-9)


@every_set
@pytest.mark.parametrize("noise", [1e-7, 1e-2, 1.0])
def test_any_guess_at_the_multipliers_gives_a_true_bound(name, noise):
    optimum = projection(SETS[name])[0]
    form = stated(it=SETS[name]).form.balanced()
    exact = minimize_quadratic(np.eye(4), -TARGET, form).multipliers
    for error in np.random.default_rng(0).normal(scale=noise, size=(5, form.rows)):
        value = bound(form.minorant(exact + error))
        assert value <= optimum + 1e-9
        assert noise > 1e-7 or value >= optimum - 1e-3


@every_set
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_a_named_solver_returns_the_forms_multipliers(name, solver):
    form, x = stated(it=SETS[name]).form.balanced(), cp.Variable(4)
    part = Embedded(form, x)
    call_solver(cp.Problem(cp.Minimize(cp.sum_squares(x - TARGET) / 2), part.constraints), solver, tol=1e-6)
    assert form.violation(np.r_[x.value, part.auxiliary()]) < 1e-7
    assert bound(form.minorant(part.multipliers())) == pytest.approx(projection(SETS[name])[0], abs=1e-7)


def test_free_directions_keep_what_binds():
    form = stated(budget=lambda x: cp.norm1(x) <= 2, loose=lambda x: x >= -9).form.balanced()
    found = minimize_quadratic(np.eye(4), -TARGET, form)
    directions = form.free_directions(found.point, found.multipliers)
    np.testing.assert_allclose(np.abs(directions.T), [[0.5**0.5, 0, 0, 0.5**0.5]], atol=1e-9)


def test_a_conflict_names_only_its_members():
    constraints = stated(
        fine=lambda x: x <= 9, floor=lambda x: x["a"] >= 2, other=lambda x: x[1] == 0, ball=lambda x: cp.norm(x) <= 1
    )
    with pytest.raises(cs.InfeasibleError, match=r"^The constraints 'floor' and 'ball' cannot hold together\.$"):
        constraints.require_feasible(lambda form: form.balanced())


def test_constraints_share_an_auxiliary_variable_and_survive_pickling():
    t = cp.Variable()
    constraints = pickle.loads(pickle.dumps(stated(under=lambda x: x <= t, cap=lambda x: t <= 1)))
    found = minimize_quadratic(np.eye(4), -TARGET, constraints.form.balanced())
    np.testing.assert_allclose(found.x, np.minimum(TARGET, 1), atol=1e-12)


def test_later_changes_to_arrays_and_parameters_do_not_reach_constraints_once_read():
    cap, floor = np.ones(4), cp.Parameter(value=0.0)
    constraints = stated(cap=lambda x: x <= cap, floor=lambda x: x >= floor)
    cap[:], floor.value = 9, -9
    found = minimize_quadratic(np.eye(4), -TARGET, constraints.form.balanced())
    np.testing.assert_allclose(found.x, TARGET.clip(0, 1), atol=1e-12)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: cp.norm(x) >= 1, "not convex"),
        (lambda x: x <= cp.Variable(4, boolean=True), "discrete"),
        (lambda x: x["e"] >= 0, "no entry named 'e'"),
        (lambda x: x >= np.nan, "NaN"),
        (lambda x: x >= cp.Parameter(), "no value"),
        (lambda x: cp.sum(x), "must return"),
        (lambda x: 0 <= x[0] <= 1, "could not be built"),
        (3, "function"),
    ],
)
def test_a_bad_constraint_is_named(function, cause):
    with pytest.raises(cs.InputError, match=f"'culprit'.*{cause}"):
        stated(culprit=function)


def test_multipliers_are_repaired_under_a_budget_over_many_auxiliary_variables():
    n = 5000  # a dense normal matrix of this order would take minutes
    x = cp.Variable(n)
    form = Constraints(n).extended([x], [("budget", lambda x: cp.norm1(x) <= 1)]).form.without_idle_rows()
    rough = np.random.default_rng(0).uniform(0.9, 1.1, form.rows) / 2
    rough[np.argmax(form.b)] = 1.0
    minorant = form.minorant(rough)
    assert np.abs(form.A.T @ minorant.multipliers)[n:].max() < 1e-12
    assert minorant.offset == pytest.approx(-1, abs=0.05)
    assert np.abs(minorant.slope).max() + minorant.offset <= 0  # the largest value on the ball


@pytest.mark.parametrize("solver", [None, "CLARABEL", "SCS"])
def test_an_infinite_bound_is_no_bound(solver):
    low, high = np.array([-np.inf, 0, -np.inf, 0]), np.array([1, np.inf, np.inf, 2])
    problem = cs.regression(np.eye(4), TARGET, intercept=False).subject_to(
        low=lambda b: b >= low, high=lambda b: cp.abs(b) <= high, idle=lambda b: [cp.norm(b) <= np.inf, -np.inf <= b]
    )
    fit = problem.solve(solver=solver)
    assert fit.status == "optimal"
    assert fit.binding == ("low", "high")
    assert fit.coef == pytest.approx([1, 0, 0.5, 2], abs=1e-6)
    assert fit.duals["low"] == pytest.approx([0, 1, 0, 0], abs=1e-6)
    assert fit.duals["high"] == pytest.approx([1, 0, 0, 1], abs=1e-6)
    assert problem.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(1.5)
    with pytest.raises(cs.InputError, match="'never' holds NaN, or an infinity"):
        problem.subject_to(never=lambda b: b >= high)


def test_an_empty_list_of_constraints_keeps_its_name():
    fit = cs.regression(np.eye(4), TARGET, intercept=False).subject_to(none=lambda b: []).solve()
    assert fit.duals == {"none": []}
    assert "optimal" in repr(fit)


@pytest.mark.parametrize("solver", ["HIGHS", "OSQP"])
def test_a_solver_without_cones_takes_an_elastic_net(solver):
    x = cp.Variable(4)
    form = compile_form(x, [], cp.norm1(x) + cp.sum_squares(x)).form
    part = Embedded(form, x)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - TARGET) / 2 + part.objective), part.constraints)
    call_solver(problem, solver, tol=1e-6)
    shrunk = np.sign(TARGET) * np.maximum(np.abs(TARGET) - 1, 0) / 3
    optimum = np.sum((shrunk - TARGET) ** 2 / 2 + np.abs(shrunk) + shrunk**2)
    assert problem.value == pytest.approx(optimum, rel=1e-8)
    assert bound(form.minorant(part.multipliers())) == pytest.approx(optimum, rel=1e-8)


def test_bounds_read_directly_have_the_rows_of_cvxpys_reduction():
    x, cap = cp.Variable((9, 8)), np.arange(72.0).reshape(9, 8)
    constraints = [x <= cap, x[[3, 1], 2:4] == 1, x[1:][0] >= -cap[0], x[0, 0] <= [1, 2], x[2, 2] >= cap[:2, :2]]
    direct = compile_constraints([x], constraints).form
    reduced = compile_constraints([x], [*constraints, 0 * x[0, 0] <= 1]).form.without_idle_rows()
    np.testing.assert_array_equal(direct.A.toarray(), reduced.A.toarray())
    np.testing.assert_array_equal(direct.b, reduced.b)
