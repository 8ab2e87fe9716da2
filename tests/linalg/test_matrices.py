"""Every kind of matrix and of Hessian against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from cvxstat.linalg.arrays import dense
from cvxstat.linalg.matrix import Codes, Dense, Sparse, side_by_side
from cvxstat.linalg.quadratic import Quadratic

rng = np.random.default_rng(0)
KINDS = {
    "dense": Dense(rng.normal(size=(40, 3))),
    "sparse": Sparse(sparse.random_array((40, 4), density=0.3, rng=rng, format="csr")),
    "factor": Codes(rng.integers(4, size=40), 3),
    "factor times number": Codes(rng.integers(21, size=40), 20, rng.normal(size=40)),
}
KINDS["side by side"] = side_by_side(list(KINDS.values()))


@pytest.mark.parametrize("weights", [2.0, rng.normal(size=40)], ids=["one weight", "signed weights"])
@pytest.mark.parametrize("kind", KINDS)
def test_products(kind, weights):
    X = KINDS[kind]
    plain = X.to_dense()
    weighted = (plain.T * weights).T
    v, u = rng.normal(size=(X.shape[1], 2)), rng.normal(size=(40, 2))
    for pick in (0, slice(None)):
        assert_allclose(X.times(v[:, pick]), plain @ v[:, pick], atol=1e-12)
        assert_allclose(X.transposed_times(u[:, pick]), plain.T @ u[:, pick], atol=1e-12)
    assert_allclose(dense(X.gram(weights)), plain.T @ weighted, atol=1e-12)
    assert_allclose(X.square_sums(weights), np.diag(plain.T @ weighted), atol=1e-12)
    assert_allclose(X.row_quadratic(v @ v.T), np.square(plain @ v).sum(axis=1), atol=1e-12)
    for other in KINDS.values():
        assert_allclose(dense(X.cross(other, weights)), weighted.T @ other.to_dense(), atol=1e-12)
    assert_allclose(X.rows(np.array([3, 3, 1])).columns(np.array([0, 2])).to_dense(), plain[[3, 3, 1]][:, [0, 2]])
    extended, centre = X.with_intercept()
    assert_allclose(extended.to_dense(), np.c_[plain - centre, np.ones(40)])


@pytest.mark.parametrize("shape", [(30, 6), (6, 30)])
@pytest.mark.parametrize("form", ["matrix", "root", "sparse root"])
@pytest.mark.parametrize("some", [False, True])
def test_newton_steps(shape, form, some):
    R, gradient = rng.normal(size=shape), rng.normal(size=shape[1])
    diagonal = np.r_[0, rng.random(shape[1] - 1)]
    parts = {"matrix": R.T @ R} if form == "matrix" else {"root": R if form == "root" else sparse.csr_array(R)}
    free = np.arange(0, shape[1], 1 + some)
    found = Quadratic(**parts, diagonal=diagonal).newton(gradient, free=free)
    H = R.T @ R + np.diag(diagonal)
    assert_allclose(found.step[free], -np.linalg.solve(H[np.ix_(free, free)], gradient[free]), atol=1e-9)
    assert_allclose(found.change, H @ found.step, atol=1e-9)
    assert found.decrement == pytest.approx(found.step @ H @ found.step)


def test_a_root_keeps_the_digits_that_its_square_loses():
    root = np.array([[1, 1], [0, 1e-10]])
    assert Quadratic(root=root).newton(np.array([0, 1e-20])).step == pytest.approx([1, -1], rel=1e-5)
