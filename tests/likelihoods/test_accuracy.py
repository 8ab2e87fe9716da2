"""Tails against arithmetic of many digits, and densities and quantiles against SciPy's and plain sums."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import cvxstat as cs
from cvxstat.likelihoods.between import derivatives_between, loss_between
from cvxstat.likelihoods.links import LINKS, LogLog
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.matrix import Dense

# Each link with its lower and upper tail.
TAILS = {
    "logit": (LINKS["logit"], lambda z: 1 / (1 + mp.exp(-z)), lambda z: 1 / (1 + mp.exp(z))),
    "probit": (LINKS["probit"], mp.ncdf, lambda z: mp.ncdf(-z)),
    "cloglog": (LINKS["cloglog"], lambda z: -mp.expm1(-mp.exp(z)), lambda z: mp.exp(-mp.exp(z))),
    "loglog": (LogLog(), lambda z: mp.exp(-mp.exp(-z)), lambda z: -mp.expm1(-mp.exp(-z))),
}
INTERVALS = [(-60, -59), (-12, -11.99), (-1, 2), (0.3, 0.301), (-4, 4), (11, 13), (45, 45.5)]
INTERVALS += [(-np.inf, end) for end in (-60, -12, 0.2, 4)] + [(end, np.inf) for end in (-4, -0.2, 12, 60)]


@pytest.mark.parametrize("name", TAILS)
@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_an_interval_keeps_its_digits_in_the_tails(name, low, high):
    link, below, above = TAILS[name]

    def loss(a, b):
        if np.isinf(low) or np.isinf(high):
            return -mp.log(below(b) if np.isinf(low) else above(a))
        return -mp.log(above(a) - above(b) if low > 0 else below(b) - below(a))

    with mp.workdps(80):
        point = np.nan_to_num([low, high], posinf=0, neginf=0).tolist()
        expected = [float(mp.diff(loss, point, order)) for order in [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]]
    ends = np.array([[low], [high]], float)
    assert_allclose(np.ravel([loss_between(link, *ends), *derivatives_between(link, *ends)]), expected, 1e-9, 1e-45)


def test_a_class_that_is_nearly_certain_keeps_its_digits():
    eta = np.array([[50.0], [1.0]])
    others = (1 + np.e) * np.exp(-50)
    slopes, curvature = Multinomial(3).derivatives(np.array([1]), eta)
    assert_allclose([*Multinomial(3).loss(np.array([1]), eta), -slopes[0, 0], curvature[0, 0, 0]], others, 1e-12)


def observed(family, y, weights=1.0):
    return family.observe(Dense(np.zeros((len(y), 0))), y, weights, 0.0, True, np.zeros(0, bool))


def tweedie_density(y, mean, dispersion, power):
    """A plain sum over the number of amounts."""
    counts = np.arange(1, 1500)[:, None]
    rate = mean ** (2 - power) / ((2 - power) * dispersion)
    amounts = stats.gamma(counts * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))
    positive = (stats.poisson.pmf(counts, rate) * amounts.pdf(np.where(y > 0, y, 1))).sum(axis=0)
    return np.where(y > 0, positive, np.exp(-rate))


@pytest.mark.parametrize(("power", "rate"), [(1.2, 1.0), (1.5, 200.0), (1.9, 3.0)])
def test_tweedies_likelihood_and_quantiles_are_those_of_a_compound_poisson_law(power, rate):
    rng = np.random.default_rng(0)
    shape = (2 - power) / (power - 1)
    draws = rng.gamma(shape * rng.poisson(rate, 200_000))
    y, mean, family = draws[:20], np.full(20, rate * shape), cs.Tweedie(power=power)
    dispersion = mean[0] ** (2 - power) / ((2 - power) * rate)

    def cost(ratio):
        return -np.log(tweedie_density(y, mean, dispersion * ratio, power)).sum()

    best = optimize.minimize_scalar(cost, bounds=(0.3, 3))
    assert family.log_likelihood(observed(family, y).with_eta(np.log(mean)), False) == pytest.approx(
        -best.fun, rel=1e-8
    )
    for probability in (0.025, 0.5, 0.975):
        quantile = family.response_quantile(probability, mean[:1], Scatter(dispersion, np.inf, None, lambda: y))
        assert (draws < quantile).mean() - 0.004 <= probability <= (draws <= quantile).mean() + 0.004


@pytest.mark.parametrize("theta", [0.05, 2.0, 300.0])
def test_theta_is_the_likeliest(theta):
    rng = np.random.default_rng(1)
    mean = rng.uniform(50, 500, 400)
    y, weights = rng.negative_binomial(theta, theta / (theta + mean)) * 1.0, rng.uniform(1, 2, 400)

    def cost(log_theta):
        return -weights @ stats.nbinom.logpmf(y, np.exp(log_theta), 1 / (1 + mean / np.exp(log_theta)))

    best = optimize.brentq(lambda point: cost(point + 1e-3) - cost(point - 1e-3), np.log(theta) - 1, np.log(theta) + 1)
    data = observed(cs.NegativeBinomial(), y, weights)
    fitted = data.likelihood.at_scale(data.likelihood.fitted_scale(data.with_eta(np.log(mean))))
    assert (fitted.theta, fitted.log_probability(data, np.log(mean))) == pytest.approx((np.exp(best), -cost(best)))


def test_a_large_count_that_is_fitted_exactly_does_not_hide_overdispersion():
    y = np.array([0.0, 0, 0, 12] * 20 + [1e6])
    mean = np.append(np.full(80, 3.0), 1e6)
    assert np.sum((y - mean) ** 2 - y) < 0  # so Poisson's law is a local maximum
    family = cs.NegativeBinomial()
    assert family.fitted_scale(observed(family, y).with_eta(np.log(mean))) > 1
    assert family.fitted_scale(observed(family, np.round(mean)).with_eta(np.log(mean))) == 0
