"""The corrected density, against closed forms and the exact maximum likelihood that they give."""

import numpy as np
import pytest
from scipy import optimize, stats

import cvxstat as cs
from tests.saddlepoint.test_fit import BOX, data


def box_logpdf(r, half_width, sigma):
    """Of a uniform variable plus a Gaussian one."""
    mass = stats.norm.sf(np.abs(r), half_width, sigma) - stats.norm.sf(np.abs(r), -half_width, sigma)
    return np.log(mass / (2 * half_width))


def exponential_logpdf(r, scale, sigma):
    return stats.exponnorm.logpdf(r, scale / sigma, scale=sigma)


CASES = {
    "uniform": (lambda size: cs.Uniform(half_width=size), box_logpdf),
    "exponential": (lambda size: cs.Exponential(scale=size), exponential_logpdf),
}


@pytest.mark.parametrize(("m", "uneven", "sigma"), [(400, True, 0.1), (400, False, None), (5000, False, None)])
@pytest.mark.parametrize("name", CASES)
def test_the_default_is_exact_maximum_likelihood(name, m, uneven, sigma):
    law, logpdf = CASES[name]
    rng = np.random.default_rng(0)
    H = rng.normal(size=m)
    sizes = rng.uniform(0.3, 0.9, m) if uneven else 0.6
    y = 1 + 2 * (H + law(sizes).sample(m, rng)) + 0.1 * rng.normal(size=m)
    fit = cs.aml(H, y, operator={0: law(sizes)}, noise=cs.Gaussian(scale=sigma), errors="model").solve()

    def cost(v):
        return -logpdf(y - v[0] - v[1] * H, v[1] * sizes, sigma or v[2]).sum()

    exact = optimize.minimize(cost, [1, 2, 0.1], method="Nelder-Mead", options={"xatol": 1e-7})
    assert (fit.status, fit.method) == ("stationary", "corrected saddle-point Newton")
    assert (np.abs(fit.params - exact.x[:2]) < 0.05 * fit.to_frame()["stderr"]).all()
    assert fit.scale == pytest.approx(sigma or exact.x[2], rel=0.01)
    assert fit.loglik == pytest.approx(-exact.fun, abs=2e-3 * m)
    assert fit.density(3).logpdf(y[3]) == pytest.approx(
        logpdf(fit.residuals[3], fit.coef[0] * np.broadcast_to(sizes, m)[3], fit.scale), abs=5e-3
    )


def test_the_published_estimator_has_the_bias_that_the_default_removes():
    rng = np.random.default_rng(0)
    H = rng.integers(0, 5, 40_000)
    y = H + BOX.sample(len(H), rng) + 0.1 * rng.normal(size=len(H))
    tables = [
        cs.aml(H, y, operator=BOX, noise=cs.Gaussian(scale=0.1), density=density).solve().to_frame().loc["x0"]
        for density in ("corrected", "saddlepoint")
    ]
    corrected, published = (abs(table["estimate"] - 1) / table["stderr"] for table in tables)
    assert corrected < 2 < 3 < published


@pytest.mark.parametrize("noise", [cs.Laplace(scale=0.2), cs.Uniform(half_width=0.2), cs.Exponential(scale=0.2)])
@pytest.mark.parametrize("law", [BOX, cs.Laplace(scale=0.2)])
def test_other_laws_end_stationary_near_the_truth(law, noise):
    fit = cs.aml(*data(law, m=220, noise=noise), operator=law, noise=noise).solve()
    table = fit.to_frame()
    assert (fit.status, fit.method) == ("stationary", "corrected saddle-point Newton")
    assert (np.abs(table["estimate"] - [1, 2, -1, 0.5]) < 3.5 * table["stderr"]).all()


def test_too_many_integrals_give_weighted_least_squares(monkeypatch):
    monkeypatch.setattr("cvxstat.saddlepoint.routes.objective.MOST_INTEGRATED_ENTRIES", 100)
    rng = np.random.default_rng(0)
    H, sizes = rng.normal(size=(2, 2000))
    y = 2 * (H + sizes * rng.exponential(size=2000)) + 0.1 * rng.normal(size=2000)
    fit = cs.aml(H, y, operator={0: cs.Exponential(scale=sizes)}, noise=cs.Gaussian(scale=0.1)).solve()
    expected = np.polyfit(H + sizes, y, 1, w=1 / np.hypot(0.1, 2 * sizes))
    assert fit.method == "regression calibration"
    np.testing.assert_allclose(fit.params, expected[::-1], atol=1e-3)


@pytest.mark.parametrize("law", [BOX, cs.Exponential(scale=0.5)], ids=repr)
def test_tables_of_a_density_with_sharp_edges_lead_to_the_rows_own_optimum(law, monkeypatch):
    rng = np.random.default_rng(0)
    H = rng.uniform(0, 10, (1200, 2))
    y = (H + law.sample(H.shape, rng=rng)) @ [-30, 1] + rng.normal(size=len(H))
    problem = cs.aml(H, y, operator=law, noise=cs.Gaussian(scale=1))
    fit = problem.solve()
    monkeypatch.setattr("cvxstat.saddlepoint.routes.likelihood.ROWS_PER_POINT", len(H))
    assert fit.status == "stationary"
    assert np.abs((fit.params - problem.solve().params) / fit.to_frame()["stderr"]).max() < 1e-3
