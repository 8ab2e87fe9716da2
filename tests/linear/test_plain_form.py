"""The cvxpy form of a fit that is a linear program suits every solver of linear programs."""

import numpy as np
import pytest

import cvxstat as cs


@pytest.mark.filterwarnings("ignore:invalid value encountered in matmul")  # cvxpy's, as it propagates bounds
@pytest.mark.parametrize("solver", ["HIGHS", "SCS"])
@pytest.mark.parametrize("noise", [cs.Laplace(), cs.Quantile(tau=0.2), cs.DeadZone(half_width=0.3)], ids=repr)
def test_piecewise_linear_noise_in_plain_cvxpy(noise, solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    problem = cs.regression(X, X @ [1, 2, 3] + rng.normal(size=40), noise=noise)
    assert problem.to_cvxpy().solve(solver=solver) == pytest.approx(problem.solve().primal_value, rel=1e-4)
