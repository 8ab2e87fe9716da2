"""What every likelihood must do for the routes and the certificate. A new one needs only a line in `CASES`."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import cvxstat as cs
from cvxstat.likelihoods.additive.noise import noise_of
from cvxstat.likelihoods.additive.quantiles import Quantiles
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.interval import Interval
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.likelihoods.ordinal import Ordinal
from cvxstat.linalg.arrays import dense
from cvxstat.linalg.matrix import as_matrix

M, P = 24, 3


def shares(rng):
    return rng.choice([0, 0.25, 1], M)


def counts(rng):
    return rng.poisson(1.5, M) * 1.0


def amounts(rng):
    return rng.gamma(2, size=M)


def numbers(rng):
    return rng.normal(3, 2, M)


def levels(count):
    return lambda rng: np.arange(M) % count


def bounds(*kinds):
    reach = {"exact": (0, 0), "left": (-np.inf, 0), "right": (0, np.inf), "band": (-1, 0.5), "narrow": (0, 1e-7)}
    return lambda rng: numbers(rng)[:, None] + np.resize([reach[kind] for kind in kinds], (M, 2))


EVERY_BOUND = bounds("exact", "left", "right", "band", "narrow")
# The likelihood, its responses, and whether cvxpy can state it.
CASES = {
    "logit": (cs.Binomial(), shares, True),
    "probit": (cs.Binomial("probit"), shares, False),
    "cloglog": (cs.Binomial("cloglog"), shares, False),
    "poisson": (cs.Poisson(), counts, True),
    "poisson, identity": (cs.Poisson("identity"), counts, True),
    "gamma": (cs.Gamma(), amounts, True),
    "tweedie": (cs.Tweedie(power=1.3), counts, True),
    "negative binomial": (cs.NegativeBinomial(theta=0.7), counts, True),
    "negative binomial, limit": (cs.NegativeBinomial(theta=np.inf), counts, True),
    "tobit": (Interval(cs.Gaussian()), EVERY_BOUND, False),
    "tobit, scales": (Interval(cs.Gaussian(loc=1, scale=np.linspace(1, 2, M))), EVERY_BOUND, False),
    "uncensored": (Interval(cs.Gaussian()), bounds("exact"), True),
    "log-logistic": (Interval(cs.Logistic()), EVERY_BOUND, True),
    "log-logistic, scale": (Interval(cs.Logistic(scale=2)), EVERY_BOUND, True),
    "weibull": (Interval(cs.Gumbel(tail="left")), bounds("exact", "right"), True),
    "weibull, bands": (Interval(cs.Gumbel(tail="left")), EVERY_BOUND, False),
    "gumbel": (Interval(cs.Gumbel(scale=3)), bounds("exact", "left"), True),
    "gumbel, bands": (Interval(cs.Gumbel()), EVERY_BOUND, False),
    "ordinal": (Ordinal(4), levels(4), True),
    "ordinal, two": (Ordinal(2), levels(2), True),
    "ordinal, probit": (Ordinal(3, "probit"), levels(3), False),
    "ordinal, cloglog": (Ordinal(5, "cloglog"), levels(5), False),
    "multinomial": (Multinomial(4), levels(4), True),
    "multinomial, two": (Multinomial(2), levels(2), True),
    "quantiles": (Quantiles((0.2, 0.5, 0.9)), numbers, True),
    "quantiles, one": (Quantiles((0.3,)), numbers, True),
    "gaussian noise": (noise_of(cs.Gaussian(scale=2)), numbers, True),
    "logistic noise": (noise_of(cs.Logistic(scale=2)), numbers, True),
    "gumbel noise": (noise_of(cs.Gumbel(scale=2)), numbers, True),
    "laplace noise": (noise_of(cs.Laplace(scale=2)), numbers, True),
}
SMOOTH = [name for name, case in CASES.items() if isinstance(case[0], SmoothLikelihood)]


def observed(name, penalized=(False,) * P, kind=np.asarray):
    rng = np.random.default_rng(0)
    likelihood, responses, _ = CASES[name]
    X = as_matrix(kind(rng.normal(1, 1, (M, P))))
    offset = 0.0 if isinstance(likelihood, Multinomial) else rng.uniform(0, 0.3, M)
    data = likelihood.observe(X, responses(rng), rng.uniform(0.5, 2, M), offset, True, np.array(penalized))
    return data, likelihood.start(data) + 0.03 * rng.normal(size=data.predictor.size), rng


def smooth_value(data, theta):
    with np.errstate(all="ignore"):
        return data.weights @ data.likelihood.loss(data.y, data.predictor.eta(theta))


def value(data, theta):
    """The whole loss, which is infinite where a restriction is broken."""
    total = smooth_value(data, theta) if isinstance(data.likelihood, SmoothLikelihood) else 0.0
    if (hinges := data.likelihood.hinges(data)) is not None:
        z = hinges.z(theta)
        total += np.inf if hinges.excess(z).any() else hinges.value(z)
    return np.inf if np.isnan(total) else total


def gradient(data, theta):
    with np.errstate(all="ignore"):
        slopes = data.likelihood.derivatives(data.y, data.predictor.eta(theta))[0]
        return data.predictor.gradient(data.weights * slopes)


@pytest.mark.parametrize("penalized", [(False,) * P, (True, False, True)])
@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_agree_with_differences(name, penalized):
    data, theta, _ = observed(name, penalized)
    steps = 1e-5 * np.eye(len(theta))
    slopes = [(smooth_value(data, theta + step) - smooth_value(data, theta - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(gradient(data, theta), slopes, rtol=1e-6, atol=1e-7)
    curvature = data.likelihood.derivatives(data.y, data.predictor.eta(theta))[1]
    hessian = [(gradient(data, theta + step) - gradient(data, theta - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(dense(data.predictor.gram(data.weights * curvature)), hessian, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", SMOOTH)
def test_tangent_planes_and_the_least_value_lie_below_the_loss(name):
    data, theta, rng = observed(name)
    points = [theta + size * rng.normal(size=len(theta)) for size in np.geomspace(1e-3, 10, 40)]
    values = np.array([smooth_value(data, point) for point in points])
    inside = np.isfinite(values)
    assert inside.sum() >= 10
    for point, height, is_inside in zip(points, values, inside, strict=True):
        slopes = gradient(data, point)
        assert np.isfinite(slopes).all() == is_inside
        if is_inside and height < 1e100:
            plane = height + (np.array(points) - point) @ slopes
            assert (plane[inside] <= values[inside] + 1e-9 * (1 + abs(height))).all()
    assert data.likelihood.least_value(data) <= min(value(data, point) for point in points)


@pytest.mark.parametrize("name", CASES)
def test_the_cvxpy_form_is_the_loss_or_is_refused(name):
    data, theta, _ = observed(name)
    if isinstance(data.likelihood, Quantiles):
        theta[P :: P + 1] += np.arange(len(data.likelihood.taus))
    variable = cp.Variable(len(theta))
    offsets = np.broadcast_to(data.predictor.offset, (len(data.predictor.indices), M))
    etas = [
        index.matrix.explicit() @ variable[index.positions] + offset
        for index, offset in zip(data.predictor.indices, offsets, strict=True)
    ]
    if not CASES[name][2]:
        with pytest.raises(cs.InputError, match="no exact atom"):
            data.likelihood.to_cvxpy(data, etas)
        return
    objective, restrictions = data.likelihood.to_cvxpy(data, etas)
    assert objective.is_convex()
    variable.value = theta
    if restrictions:
        cp.Problem(cp.Minimize(objective), [*restrictions, variable == theta]).solve(solver="CLARABEL")
    assert objective.value == pytest.approx(value(data, theta), rel=1e-7)


@pytest.mark.parametrize("name", SMOOTH)
def test_recession_allows_the_directions_in_which_a_rows_loss_never_rises(name):
    whole, theta, rng = observed(name)
    for row in range(10):
        data = whole.rows(np.array([row]))
        restrictions = data.likelihood.existence.recession(data)
        for direction in rng.normal(size=(6, len(theta))):
            allowed = restrictions is not None and not restrictions.excess(restrictions.change(direction)).any()
            values = np.array([value(data, theta + distance * direction) for distance in [0, *np.geomspace(1, 1e5, 9)]])
            assert allowed == (np.isfinite(values).all() and (np.diff(values) <= 1e-9).all())


@pytest.mark.parametrize("name", CASES)
def test_rows_sparse_columns_and_pickles_give_the_same_loss(name):
    data, theta, _ = observed(name)
    if isinstance(data.likelihood, Quantiles):
        theta[P :: P + 1] += np.arange(len(data.likelihood.taus))
    assert np.isfinite(value(data, data.likelihood.start(data)))
    is_first = np.arange(M) < 10
    parts = [pickle.loads(pickle.dumps(data.rows(rows))) for rows in (is_first, ~is_first)]
    assert sum(value(part, theta) for part in parts) == pytest.approx(value(data, theta))
    uncentred = observed(name, kind=sparse.csr_array)[0]
    same = uncentred.layout.parameters(data.layout.variables(theta), theta)
    assert value(uncentred, same) == pytest.approx(value(data, theta))
