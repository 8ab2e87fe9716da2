import cvxpy as cp
import numpy as np
import pytest

import cvxstat as cs
from cvxstat.conic.constraints import Constraints
from cvxstat.conic.modeling.naming import Named, abbreviated


@pytest.mark.parametrize(("shape", "symmetric"), [((3,), False), ((2, 3), False), ((9, 9), False), ((3, 3), True)])
def test_the_dual_of_a_projection_has_its_value_and_its_prices(shape, symmetric):
    rng = np.random.default_rng(0)
    target, cap = rng.normal(size=(2, *shape))
    target = target + target.T if symmetric else target
    x = cp.Variable(shape, symmetric=symmetric)
    functions = {"cap": lambda x: x <= cap, "total": lambda x: cp.sum(x) == -2 * x.size}
    constraints = Constraints(x.size).extended([x], list(functions.items()))
    primal = cp.Problem(cp.Minimize(cp.sum_squares(x - target) / 2), [f(x) for f in functions.values()])

    multipliers = constraints.multipliers()
    slope = multipliers.added_to(-Named("t", target), symmetric=symmetric)
    dual = multipliers.completed((np.sum(target**2) - cp.sum_squares(slope)) / 2, [])
    assert dual.solve(solver="CLARABEL") == pytest.approx(primal.solve(solver="CLARABEL"), rel=1e-6)
    for name, constraint in zip(functions, primal.constraints, strict=True):
        np.testing.assert_allclose(dual.var_dict[name].value, np.ravel(constraint.dual_value), atol=2e-3)
    assert len(str(dual)) < 300


@pytest.mark.parametrize("function", [lambda b: cp.norm(b) <= 1, lambda b: b == cp.Variable()])
def test_the_dual_refuses_other_constraints_by_name(function):
    with pytest.raises(cs.InputError, match="'odd'"):
        cs.regression(np.eye(3), [1, 2, 3], intercept=False).subject_to(odd=function).to_cvxpy(dual=True)


def test_long_constants_print_as_names():
    x = cp.Variable(50, name="x")
    problem = abbreviated(cp.Problem(cp.Minimize(Named("w", np.ones(50)) @ x), [x >= np.arange(50)]))
    assert str(problem) == "minimize w @ x\nsubject to c1 <= x"
    assert problem.solve(solver="CLARABEL") == pytest.approx(49 * 25)


def test_the_dual_keeps_a_constraint_that_cvxpy_states_with_variables_of_its_own():
    rng = np.random.default_rng(0)
    problem = cs.regression(rng.normal(size=(100, 70)), rng.normal(size=100))
    problem = problem.subject_to(running=lambda b: cp.cumsum(b) <= 0.01)
    expected = problem.to_cvxpy().solve(solver="CLARABEL")
    assert problem.to_cvxpy(dual=True).solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-6)
