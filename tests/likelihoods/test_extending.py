"""A family from outside the package, with only what the manual's page on the architecture asks of one."""

import cvxpy as cp
import numpy as np
import pytest

import cvxstat as cs


class InverseGaussian(cs.Family):
    """With the canonical link, whose loss is finite only where η is positive."""

    title = "inverse Gaussian regression"
    has_dispersion = True

    def loss(self, y, eta):
        return y * eta / 2 - np.sqrt(eta)

    def derivatives(self, y, eta):
        return (y - self.mean(eta)) / 2, self.information(eta)

    def mean(self, eta):
        return eta**-0.5

    def mean_slope(self, eta):
        return -(eta**-1.5) / 2

    def variance(self, mean):
        return mean**3

    def information(self, eta):
        return eta**-1.5 / 4

    def saturated_loss(self, y):
        return -0.5 / y


class WithStart(InverseGaussian):
    def null_intercept(self, data):
        return np.mean(data.y) ** -2


rng = np.random.default_rng(0)
X = rng.random((200, 2))
y = rng.wald((1 + X @ [2.0, 1.0]) ** -0.5, 5.0)


def test_a_new_family_is_fitted_under_constraints():
    fit = cs.glm(X, y, family=WithStart()).subject_to(small=lambda b: cp.norm(b) <= 1).solve()
    b, a = cp.Variable(2), cp.Variable()
    best = cp.Problem(cp.Minimize(y @ (X @ b + a) / 2 - cp.sum(cp.sqrt(X @ b + a))), [cp.norm(b) <= 1]).solve()
    assert fit.status == "optimal"
    assert fit.primal_value == pytest.approx(best, rel=1e-7)


def test_a_family_that_needs_a_start_says_so():
    with pytest.raises(cs.InputError, match="null_intercept"):
        cs.glm(X, y, family=InverseGaussian()).solve()
