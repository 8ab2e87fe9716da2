"""Coefficients read from affine expressions, against cvxpy's own values."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import cvxstat as cs
from cvxstat.conic.modeling import affine
from cvxstat.conic.modeling.expressions import constant_part

RNG = np.random.default_rng(0)
M, W, ROW = RNG.normal(size=(5, 3)), RNG.normal(size=(3, 4)), RNG.normal(size=4)
EXPRESSIONS = {
    "variable": lambda B, v, s: B,
    "differences": lambda B, v, s: cp.diff(B, 2, axis=1) - 1,
    "indices": lambda B, v, s: B[[2, 0, 0], [1, 3, 3]] + v[::-1][:3] - B[W > 0][0],
    "broadcasts": lambda B, v, s: B + v + s + B[:, :1] + W,
    "entrywise": lambda B, v, s: cp.multiply(W, B - 2) / ROW + cp.multiply(v, W) + 3 * s,
    "sparse factor": lambda B, v, s: cp.multiply(sparse.csr_array(W * (W > 0)), B),
    "left": lambda B, v, s: M @ (B + 1),
    "right": lambda B, v, s: B.T @ sparse.csr_array(M.T),
    "vectors": lambda B, v, s: cp.hstack([B @ ROW, M[0] @ B, v @ W.T, W @ v, ROW @ v, v @ ROW, 7]),
    "chain": lambda B, v, s: M.T @ (M @ B) @ W.T,
    "outer": lambda B, v, s: cp.outer(v, ROW) + cp.outer(ROW[::-1], v),
    "sums": lambda B, v, s: cp.sum(B, axis=0) + cp.sum(B, axis=1, keepdims=True) + cp.sum(B) + cp.mean(v) + cp.sum(s),
    "shapes": lambda B, v, s: cp.reshape(B, (2, 6), "C") - 2 * cp.reshape(B.T, (2, 6), "F"),
    "stacks": lambda B, v, s: cp.vstack([B, v, ROW]) + cp.concatenate([W[:2], B], axis=0),
    "diagonals": lambda B, v, s: cp.diag(v)[:3, :3] + cp.diag(B[:, :3]) + cp.vec(cp.upper_tri(B[:, 1:]), "F"),
    "three axes": lambda B, v, s: cp.sum(cp.transpose(cp.reshape(B, (2, 3, 2), "C"), (2, 0, 1)), axis=(0, 2)),
    "other atoms": lambda B, v, s: cp.cumsum(v) + cp.trace(B[:, :3]) + cp.convolve(ROW, v)[:4] + cp.kron(W, B)[1, 4:8],
    "running sums": lambda B, v, s: cp.cumsum(B, axis=0) - 2 * cp.cumsum(B + v, axis=-1),
    "constant": lambda B, v, s: cp.Constant(W) + 1,
    "times 0": lambda B, v, s: 0 * v + cp.hstack([ROW, v])[:4],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_coefficients_give_cvxpys_values(name):
    variables = [cp.Variable((3, 4)), cp.Variable(4), cp.Variable()]
    for variable in variables:
        variable.value = np.random.default_rng(1).normal(size=variable.shape)
    expression = EXPRESSIONS[name](*variables)
    x = np.concatenate([np.ravel(variable.value) for variable in variables])
    assert affine.is_readable(expression)
    found = affine.coefficients(expression, variables) @ x + constant_part(expression).ravel("F")
    expected = expression.value.toarray() if sparse.issparse(expression.value) else expression.value
    assert found == pytest.approx(np.ravel(expected, "F"), abs=1e-12)


def test_other_expressions_are_left_to_cvxpy():
    v = cp.Variable(100)
    others = [cp.abs(v), cp.sum(cp.square(v)), cp.real(1j * v), cp.multiply(v, v), cp.cumsum(v), cp.Parameter() * v]
    assert not any(map(affine.is_readable, others))


IDLE = {
    "centred": lambda b: cp.sum(b - cp.mean(b)) == 0,
    "centred by a matrix": lambda b: np.ones(6) @ ((np.eye(6) - 1 / 6) @ b) <= 0,
    "one point twice": lambda b: cp.diff(np.outer([0.1 + 0.2, 0.3], np.arange(6)) @ b) >= 0,
    "constants too": lambda b: b[0] + 0.1 + 0.2 == b[0] + 0.3,
}


@pytest.mark.parametrize("has_ball", [False, True])
@pytest.mark.parametrize("name", IDLE)
def test_terms_that_cancel_leave_no_constraint(name, has_ball):
    y = np.arange(1.0, 7)
    problem = cs.regression(np.eye(6), y, intercept=False).subject_to(idle=IDLE[name], floor=lambda b: b >= 2)
    fit = (problem.subject_to(ball=lambda b: cp.norm(b) <= 20) if has_ball else problem).solve()
    assert fit.status == "optimal"
    assert fit.coef == pytest.approx(np.maximum(y, 2), abs=1e-6)


@pytest.mark.parametrize("size", [950, 1026, 1500])
def test_the_rounding_of_a_long_sum_leaves_no_constraint(size):
    v = cp.Variable(size)
    assert affine.linear_rows(cp.sum(v - cp.mean(v)), [v])[0].nnz == 0
    assert affine.linear_rows(cp.sum(v - 0.999999 * cp.mean(v)), [v])[0].data == pytest.approx(np.full(size, 1e-6))


def test_a_large_term_that_cancels_hides_no_small_one():
    v = cp.Variable(2)
    A, b = affine.linear_rows(cp.diff(np.array([[1e18, 1], [1e18, 3], [1e18, 3]]) @ v) - 5, [v])
    assert (A.toarray().tolist(), b.tolist()) == ([[0, 2], [0, 0]], [5, 5])
