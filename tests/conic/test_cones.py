"""Each cone's projection, against its defining conditions and finite differences."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import block_diag

from cvxstat.conic.cones import ExponentialCone, Nonnegative, Power, RotatedSecondOrder, SecondOrder, Semidefinite

CONES = [
    Nonnegative(9),
    SecondOrder(30, 4),
    RotatedSecondOrder(30, 4),
    Semidefinite(4),
    ExponentialCone(60),
    Power(60, 0.3),
    Power(60, 0.8),
]
every_cone = pytest.mark.parametrize("cone", CONES, ids=str)


@every_cone
def test_the_projection_is_cvxpys(cone):
    w = np.random.default_rng(0).normal(size=cone.rows)
    s = cp.Variable(cone.rows)
    cp.Problem(cp.Minimize(cp.sum_squares(s + w)), [cone.constrain(s)]).solve(solver="SCS", eps=1e-9)
    np.testing.assert_allclose(cone.projection(w)[0], w + s.value, atol=1e-6)  # Moreau's decomposition


@every_cone
def test_the_projection_splits_entries_of_very_different_sizes(cone):
    rng = np.random.default_rng(1)
    for _ in range(10):
        w = rng.normal(size=cone.rows) * 10 ** rng.uniform(-8, 0, cone.rows)
        z = cone.projection(w)[0]
        assert cone.distance(z - w) < 1e-12
        assert np.abs(cone.into_dual(z) - z).max() < 1e-12
        assert abs(z @ (z - w)) < 1e-12


@every_cone
def test_the_jacobian_is_the_projections_derivative(cone):
    w, direction = np.random.default_rng(2).normal(size=(2, cone.rows))
    difference = (cone.projection(w + 1e-6 * direction)[0] - cone.projection(w - 1e-6 * direction)[0]) / 2e-6
    np.testing.assert_allclose(block_diag(*cone.projection(w)[1]) @ direction, difference, atol=1e-6)


@every_cone
def test_any_guess_is_moved_into_the_dual_cone(cone):
    rng = np.random.default_rng(3)
    guess = rng.normal(size=cone.rows) * rng.integers(2, size=cone.rows)
    z = cone.into_dual(guess)
    np.testing.assert_allclose(cone.projection(z)[0], z, atol=1e-12)
    assert not cone.into_dual(np.zeros(cone.rows)).any()
