"""The textbook dual, the prices of the factory's constraints, and the distance from the optimum."""

import numpy as np
import pytest

import cvxstat as cs

rng = np.random.default_rng(0)
Y = np.cov((rng.normal(size=(40, 4)) + rng.normal(size=(40, 1))).T)
FLOOR = np.diag([1.5, 1.0, 0.0, 0.0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1": 0.1, "zeros": [(0, 1)], "lower": FLOOR, "upper": 3},
        {"l1": 0.2, "latent": 0.1, "zeros": [(0, 2)], "max_condition": 3},
    ],
)
def test_both_forms_have_the_optimum(options):
    problem = cs.covariance(sample_cov=Y, **options).subject_to(apart=lambda S: S[1, 2] >= 0.05)
    value = problem.solve().primal_value
    for form in problem.to_cvxpy(), problem.to_cvxpy(dual=True):
        assert form.solve(solver="CLARABEL") == pytest.approx(value, abs=1e-5)
        assert len(str(form)) < 900
    assert r"\log\det(Y" in problem._repr_markdown_()


@pytest.mark.parametrize("l1", [0, 0.1])
@pytest.mark.parametrize(
    ("name", "bound", "loosening"),
    [("lower", 1.3, -1), ("upper", 3.0, 1), ("max_condition", 2.5, 1), ("lower", FLOOR + 0.5, -np.ones((4, 4)))],
)
def test_a_bounds_price_is_the_fall_of_the_optimum(name, bound, loosening, l1):
    tight, fit, loose = (
        cs.covariance(sample_cov=Y, l1=l1, **{name: bound + step * loosening}).solve() for step in (-1e-3, 0, 1e-3)
    )
    assert np.shape(fit.duals[name]) == np.shape(bound)
    assert np.sum(fit.duals[name]) == pytest.approx((tight.primal_value - loose.primal_value) / 2e-3, rel=1e-3)


def test_a_slack_bound_costs_nothing_and_a_zero_has_cvxpys_price():
    problem = cs.covariance(sample_cov=Y, zeros=[(0, 1)], upper=100)
    fit = problem.solve()
    form = problem.to_cvxpy()
    form.solve(solver="CLARABEL")
    multiplier = form.constraints[0].dual_value
    assert fit.duals["upper"] == 0
    assert 2 * fit.duals["zeros"][0, 1] == pytest.approx(multiplier[0, 1] + multiplier[1, 0], abs=1e-4)


def test_many_rows_ask_for_a_nearer_answer():
    near = np.linalg.inv(Y) * 1.0005
    few, many = (cs.covariance(sample_cov=Y, n_obs=m).certify(near) for m in (100, 10**8))
    assert (few.status, many.status) == ("optimal", "inaccurate")
    assert many.distance == pytest.approx(0.0005 * np.sqrt(4 * 10**8 / 2), rel=0.01)


@pytest.mark.parametrize("options", [{}, {"latent": 0.3}, {"lower": 0.9}, {"latent": 0.3, "max_condition": 4}])
def test_every_route_comes_near_enough_for_many_rows(options):
    lags = np.abs(np.subtract.outer(range(12), range(12)))
    fit = cs.covariance(sample_cov=0.6**lags + 0.3, n_obs=10**8, l1=0.1, **options).solve()
    assert fit.status == "optimal"
    assert fit.distance < 0.05


@pytest.mark.parametrize("far", [1e8, 1e10])
def test_an_entry_may_be_bounded_far_from_the_datas_scale(far):
    """Given one diagonal entry of the precision, the rest is a regression, whose coefficients scale with it."""
    fit = cs.covariance(sample_cov=Y, n_obs=40).subject_to(far=lambda S: S[0, 0] >= far).solve()
    free = np.linalg.inv(Y)
    assert (fit.status, fit.method) == ("optimal", "proximal Newton")
    np.testing.assert_allclose(fit.precision[0], free[0] * far / free[0, 0], rtol=1e-6)
