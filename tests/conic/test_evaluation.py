"""The user's own expressions at a point, and the copies that keep them exact."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS
from cvxpy.transforms.partial_optimize import partial_optimize
from scipy import sparse

import cvxstat as cs
from cvxstat.conic.constraints import Constraints
from cvxstat.conic.modeling.compiling import compile_form
from cvxstat.conic.subproblem import Subproblem
from cvxstat.data.variables import NamedVariable
from cvxstat.linalg.quadratic import Quadratic


def stated(shape, **functions):
    return Constraints(int(np.prod(shape))).extended([NamedVariable(shape, "b")], list(functions.items()))


def violation(function, x, sizes=1.0):
    x = np.array(x, float)
    return stated(x.shape, it=function).violation(x.ravel(), None, np.broadcast_to(sizes, x.size))


def project(constraints, target):
    target = np.ravel(target).astype(float)
    found = Subproblem(constraints.form).minimize(Quadratic(np.eye(len(target))), 0 * target, target)
    at = constraints.evaluate(found.x, found.auxiliary, np.ones(len(target)))
    assert at.violation < 1e-9
    return found.x, constraints.prices(constraints.form, found.point, found.multipliers, at=at)


@pytest.mark.parametrize("sizes", [1e-8, 1.0, 1e8])
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda b: b <= 2, [1, 3], 0.5),
        (lambda b: cp.sum(b) == 4, [1, 2], 0.25),
        (lambda b: cp.norm(b - 100) - 4 <= 0, [103, 104], 0.25),
        (lambda b: cp.exp(b[0]) <= 1e30, [np.log(2e30), 0], 1.0),
        (lambda b: cp.sum_squares(b) <= 1e-20, [1e-10, 1e-10], 1.0),
        (lambda b: cp.diag(b) << np.diag([1e-12, 1e12]), [2e-12, 0], 1.0),
        (lambda b: cp.log(b) >= 0, [0.9, 5], -np.log(0.9)),
        (lambda b: cp.log(b) >= -5, [0, 5], np.inf),
        (lambda b: b <= 2, [np.nan, 0], np.inf),
    ],
)
def test_a_violation_counts_against_the_constraints_own_constant(function, x, expected, sizes):
    assert violation(function, x, sizes) == pytest.approx(expected)


def test_without_a_constant_it_counts_against_the_smaller_typical_size():
    assert violation(lambda b: b >= 0, [-1e-3, 5], 10.0) == pytest.approx(1e-4)
    assert violation(lambda b: b[0] <= b[1], [1, 0.5], np.array([1, 1e8])) > 0.1
    assert violation(lambda b: cp.norm(b[1:]) <= b[0], [1, 0, 2], np.array([1, 1, 1e8])) > 0.1
    assert violation(lambda b: cp.norm(b[1:]) <= b[0], [0, 1e-15, 0]) < 1e-14


def test_an_atoms_domain_is_part_of_its_constraint():
    assert violation(lambda b: b**3 <= 1, [-0.5, 0]) == pytest.approx(0.5)
    assert violation(lambda b: [cp.square(b) <= 1, b**2.0 <= 1, b**4 <= 1], [-0.5, 0]) == 0
    assert violation(lambda b: cp.sum(cp.sqrt(b)) >= 1, [-1e-17, 1]) < 1e-15


def cone_by_minimum(b):
    t = cp.Variable(2)
    return partial_optimize(cp.Problem(cp.Minimize(cp.sum(t)), [t >= b, t >= -b]), [t]) <= 1


@pytest.mark.parametrize(
    ("function", "inside", "outside"),
    [
        (lambda b: cp.SOC(b[0], b[1:]), [1, 1], [1, 1.1]),
        (lambda b: cp.ExpCone(b[0], cp.Constant(1), b[1]), [0, 1], [0, 0.9]),
        (lambda b: cp.PowCone3D(b[0], b[1], cp.Constant(1), 0.5), [4, 0.25], [4, 0.2]),
        (lambda b: cp.NonNeg(b), [0, 1], [-0.1, 1]),
        (cone_by_minimum, [0.5, -0.5], [0.6, -0.6]),
    ],
)
def test_constraints_stated_as_cones(function, inside, outside):
    assert violation(function, inside) < 1e-9
    assert violation(function, outside) > 1e-2


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_best_auxiliary_variables_are_found_and_the_culprit_is_named(unit):
    t = cp.Variable(2, nonneg=True)
    w = cp.Variable()
    constraints = stated(
        2, budget=lambda b: [cp.abs(b) <= t, cp.sum(t) <= unit], line=lambda b: b == w * np.array([1, -1])
    )

    def broken(x):
        found = constraints.evaluate(unit * np.array(x), None, np.full(2, unit))
        return [name for name, amount in found.violations.items() if amount > 1e-9]

    assert broken([0.5, -0.5]) == broken([0, 0]) == []
    assert broken([0.6, -0.6]) == ["budget"]
    assert broken([0.2, 0.1]) == ["line"]


def test_threads_may_share_constraints():
    constraints = stated(1, cap=lambda b: cp.square(b) <= 1)
    points = np.linspace(1, 2, 200)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: constraints.violation(np.array([x]), None, np.ones(1)), points))
    np.testing.assert_allclose(found, points**2 - 1, atol=1e-15)


@pytest.mark.parametrize(
    "function",
    [
        lambda b: cp.diff(b, axis=1) >= 1,
        lambda b: cp.sum(b, axis=0) == 1e14 + np.arange(3),
        lambda b: sparse.csr_array([[1.0, -2], [0, 3]]) @ b / 4 <= -b[::-1],
        lambda b: cp.kron(np.ones((3, 1)), b[:1, :2]) >= b.T,
        lambda b: cp.hstack([cp.trace(b[:, 1:]), 5, b[0, 1]]) - cp.multiply([1, -2, 3], b[1]) >= 2,
    ],
)
def test_small_affine_constraints_have_cvxpys_rows(function):
    x = cp.Variable(6)
    expected = compile_form(x, [function(cp.reshape(x, (2, 3), order="C"))]).form.without_idle_rows()
    form = stated((2, 3), it=function).form.without_idle_rows()
    np.testing.assert_allclose(form.matrix, expected.matrix)
    np.testing.assert_allclose(form.b, expected.b)
    assert form.cones == expected.cones


@pytest.mark.parametrize("columns", [3, 40])
def test_a_matrix_variable_has_duals_of_its_own_shape(columns):
    target = np.random.default_rng(0).normal(size=(columns, 2))
    x, prices = project(stated(target.shape, signs=lambda b: b >= 0), target)
    np.testing.assert_allclose(x.reshape(target.shape), target.clip(0), atol=1e-14)
    np.testing.assert_allclose(prices.duals["signs"], (-target).clip(0), atol=1e-14)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_quadratic_form_keeps_its_small_pivots(kind, sign):
    scale = np.array([1e7, 1])
    P = sign * kind(np.array([[2.0, 1], [1, 2]]) * np.outer(scale, scale))
    form = stated(2, it=lambda b: sign * cp.quad_form(b, P) <= 6).form.substitute(np.diag(1 / scale))
    found = Subproblem(form).minimize(Quadratic(np.eye(2)), np.zeros(2), np.full(2, 5.0))
    np.testing.assert_allclose(found.x, [1, 1], rtol=1e-12)


def test_a_quadratic_form_that_is_indefinite_in_its_small_entries_is_refused():
    with pytest.raises(cs.InputError, match="not convex"):
        stated(2, it=lambda b: cp.quad_form(b, np.diag([1, -1e-12])) <= 1)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b: cp.pnorm(b, 2.0009) <= 1, 2 ** (-1 / 2.0009)),
        (lambda b: cp.power(b, np.pi) <= 2, 2 ** (1 / np.pi)),
        (lambda b: cp.power(-b, 6) <= 2, 0),
        (lambda b: [cp.geo_mean(cp.hstack([b[0], 1]), [1, np.pi]) >= 2, b[0] == b[1]], 2 ** (1 + np.pi)),
    ],
)
def test_exponents_are_not_rounded(function, expected):
    np.testing.assert_allclose(project(stated(2, it=function), [5, 5])[0], expected, rtol=1e-10, atol=1e-10)


def test_everything_that_a_constraint_captured_is_frozen():
    held = [0]
    mask = np.array([False, True, False, False])
    upper = np.ones(1)
    width = cp.Parameter(nonneg=True, value=1.0)
    t = cp.Variable(1, bounds=[-upper, upper])
    constraints = stated(
        4,
        zero=lambda b: b[held] == 0,
        masked=lambda b: b[mask] <= 2,
        bounded=lambda b: b[2] <= t + 0 * t,
        robust=lambda b: cp.huber(b[3], width) <= 3,
    )
    held.append(1)
    mask[:] = True
    upper[:] = 9
    width.value = 0.01
    np.testing.assert_allclose(project(pickle.loads(pickle.dumps(constraints)), [5] * 4)[0], [0, 2, 1, 2], atol=1e-9)


def test_an_equalitys_dual_does_not_depend_on_how_python_reads_it():
    s = cp.Variable(2)
    forms = [lambda b: [s == b, s <= 1], lambda b: [1 * s == b, s <= 1], lambda b: [b == s, s <= 1]]
    for function in forms:
        np.testing.assert_allclose(project(stated(2, it=function), [3, 0])[1].duals["it"][0], [2, 0], atol=1e-12)


def test_binding_lists_a_domains_edge_but_no_slack_constraint():
    constraints = stated(
        3,
        root=lambda b: cp.sqrt(b[0]) + 1 >= 0,
        tight=lambda b: cp.norm(b[1:]) <= 1,
        loose=lambda b: cp.norm(b[1:]) <= 2,
    )
    assert project(constraints, [-1, 3, 4])[1].binding == ("root", "tight")
    assert project(constraints, [1, 0.3, 0.4])[1].binding == ()
    assert project(stated(1, root=lambda b: cp.sqrt(b) >= 0), [-1])[1].binding == ("root",)


def test_a_conflict_is_still_reported_when_there_is_no_time_to_narrow_it(monkeypatch):
    constraints = stated(2, fine=lambda b: b[1] <= 1, high=lambda b: b[0] >= 1, low=lambda b: b[0] <= 0)
    readings = iter([0.0])
    monkeypatch.setattr("cvxstat.conic.constraints.time", SimpleNamespace(perf_counter=lambda: next(readings, 1e9)))
    with pytest.raises(cs.InfeasibleError, match="'fine', 'high' and 'low' cannot hold together"):
        constraints.require_feasible(lambda form: form, time_limit=1000)


def test_a_solution_gives_the_values_of_auxiliary_variables():
    level = cp.Variable()
    X = np.random.default_rng(0).normal(size=(30, 3))
    fit = cs.covariance(X).subject_to(equal=lambda S: cp.diag(S) == level).solve()
    assert fit.value(level) == pytest.approx(np.asarray(fit.precision)[0, 0])
    assert pickle.loads(pickle.dumps(fit)).value(cp.sqrt(4 * level)) == pytest.approx(2 * fit.value(level) ** 0.5)
    with pytest.raises(cs.InputError, match="auxiliary variable 'stranger'"):
        fit.value(cp.Variable(name="stranger"))


def test_a_solver_object():
    class Mine(SCS):
        def name(self):
            return "MINE"

    problem = cs.optimal_design(np.vander(np.linspace(-1, 1, 9), 3))
    design = problem.solve(solver=Mine(), time_limit=60)
    assert (design.status, design.solver) == ("optimal", "MINE")
    with pytest.raises(cs.InputError, match="name of its own"):
        problem.solve(solver=SCS())
