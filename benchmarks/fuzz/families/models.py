"""Planted optima for generalised linear, interval, ordinal, multinomial and quantile regression.

The objective is linear in the rows' weights. So a case draws a point, data, a prior and constraints, and then tilts the
weights until the point meets the KKT conditions. Each loss is written here again, from SciPy's distributions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import special, stats

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import condition_number, conditioned, log_uniform, units

STEP = 1e-5  # of a central difference. The gradient's error, near 1e-10, moves the optimal value only by its square
BALANCED = 1e-11  # the residual of the KKT conditions at which the weights are right
LAWS = {
    "Gaussian": (cs.Gaussian, stats.norm),
    "Logistic": (cs.Logistic, stats.logistic),
    "left Gumbel": (partial(cs.Gumbel, tail="left"), stats.gumbel_l),
    "right Gumbel": (cs.Gumbel, stats.gumbel_r),
}
LINKS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


@dataclass(frozen=True)
class Model:
    """A response, drawn where ``X @ coef`` is known. `others` are the intercepts and any estimated scale.

    `losses` takes ``X @ coef`` and the others to each row's loss, and `factory` takes X and the common arguments.
    """

    name: str
    factory: Callable[..., cs.Problem]
    losses: Callable[[Floats, Floats], Floats]
    others: Floats
    others_of: Callable[[Any], Floats] = lambda fit: np.atleast_1d(fit.intercept)
    unit: float = 1.0  # of the coefficients and the others
    takes_prior: bool = True


def _glm(rng: np.random.Generator, linear: Floats) -> Model:
    m = len(linear)
    offset = rng.normal(0, 0.3, m)
    level = rng.uniform(0, 8)
    mean = np.exp(linear + offset + level)
    kind = rng.choice(["probit", "cloglog", "gamma", "Tweedie", "negative binomial", "identity"])
    if kind in LINKS:
        law = LINKS[kind]
        level = rng.uniform(-1, 0.5)
        trials = rng.choice([1, 5])
        y = rng.binomial(trials, law.cdf(linear + offset + level)) / trials
        family, loss = cs.Binomial(kind), lambda eta: -y * law.logcdf(eta) - (1 - y) * law.logsf(eta)
    elif kind == "gamma":
        level = rng.uniform(-20, 20)
        y = np.exp(linear + offset + level) * rng.gamma(log_uniform(rng, 0.3, 30), size=m)
        family, loss = cs.Gamma(), lambda eta: y / np.exp(eta) + eta
    elif kind == "Tweedie":
        p = rng.uniform(1.05, 1.95)
        y = mean * rng.gamma(rng.poisson(1, m))
        family, loss = (
            cs.Tweedie(power=p),
            lambda eta: np.exp((2 - p) * eta) * (1 / (2 - p) + y / np.exp(eta) / (p - 1)),
        )
    elif kind == "negative binomial":
        theta = float(log_uniform(rng, 0.2, 1e3))
        y = rng.negative_binomial(theta, theta / (theta + mean))
        family, loss = (
            cs.NegativeBinomial(theta=theta),
            lambda eta: (y + theta) * np.log1p(np.exp(eta) / theta) - y * eta,
        )
    else:
        level = 0.2 - (linear + offset).min()
        y = rng.poisson(linear + offset + level)
        family, loss = cs.Poisson("identity"), lambda eta: eta - special.xlogy(y, eta)
    factory = lambda X, **options: cs.glm(X, y, family=family, offset=offset, **options)  # noqa: E731
    return Model(repr(family), factory, lambda xb, others: loss(xb + offset + others[0]), np.array([level]))


def _between(law: Any, low: Floats, high: Floats) -> Floats:
    return -np.log(np.where(low > 0, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)))


def _interval(rng: np.random.Generator, linear: Floats) -> Model:
    m = len(linear)
    name = str(rng.choice(list(LAWS)))
    noise, law = LAWS[name]
    unit = float(log_uniform(rng, 1e-6, 1e6))
    scale = unit * float(log_uniform(rng, 0.03, 3))
    level = unit * rng.normal(0, 30)
    y = unit * linear + level + scale * law.rvs(size=m, random_state=rng)
    below, above = rng.exponential(scale, (2, m))
    kinds = rng.choice(4, m, p=rng.dirichlet([3, 3, 1, 1]))  # exact, in a band, and censored on either side
    low = y - np.choose(kinds, [0, below, np.inf, below])
    high = y + np.choose(kinds, [0, above, above, np.inf])
    is_stated = rng.random() < 0.4
    is_exact = kinds == 0

    def losses(xb: Floats, others: Floats) -> Floats:
        sigma = scale if is_stated else others[1]
        z_low, z_high = (np.array([low, high]) - xb - others[0]) / sigma
        values = np.log(sigma) - law.logpdf(np.where(is_exact, z_low, 0))
        values[~is_exact] = _between(law, z_low[~is_exact], z_high[~is_exact])
        return values

    def factory(X: Floats, **options: Any) -> cs.Problem:
        return cs.interval_regression(X, np.c_[low, high], noise=noise(scale=scale if is_stated else None), **options)

    count = 1 if is_stated else 2
    name = f"intervals with {name} noise of {'stated' if is_stated else 'unknown'} scale {scale:.3g}"
    others = np.array([level, scale][:count])
    return Model(
        name, factory, losses, others, lambda fit: np.array([fit.intercept, fit.scale][:count]), unit, is_stated
    )


def _ordinal(rng: np.random.Generator, linear: Floats) -> Model:
    link = str(rng.choice(list(LINKS)))
    offset = rng.normal(0, 0.3, len(linear))
    latent = linear + offset + LINKS[link].rvs(size=len(linear), random_state=rng)
    thresholds = np.quantile(latent, np.linspace(0, 1, rng.integers(3, 8))[1:-1])
    y = np.digitize(latent, thresholds)

    def losses(xb: Floats, others: Floats) -> Floats:
        cuts = np.r_[-np.inf, others, np.inf]
        return _between(LINKS[link], cuts[y] - xb - offset, cuts[y + 1] - xb - offset)

    factory = lambda X, **options: cs.ordinal(X, y, link=link, offset=offset, **options)  # noqa: E731
    return Model(f"ordinal {link}, {y.max() + 1} levels", factory, losses, thresholds, lambda fit: fit.thresholds)


def _multinomial(rng: np.random.Generator, linear: Floats) -> Model:
    intercepts = rng.normal(0, 0.3, linear.shape[1] - 1)
    y = (linear + np.r_[0, intercepts] + rng.gumbel(size=linear.shape)).argmax(axis=1)

    def losses(xb: Floats, others: Floats) -> Floats:
        return -special.log_softmax(xb + np.r_[0, others], axis=1)[np.arange(len(y)), y]

    factory = lambda X, **options: cs.multinomial(X, y, **options)  # noqa: E731
    return Model(f"multinomial, {linear.shape[1]} classes", factory, losses, intercepts, lambda fit: fit.intercept[1:])


def _quantiles(rng: np.random.Generator, linear: Floats) -> Model:
    """The planted curves touch in one row, and each passes through some responses."""
    m, count = linear.shape
    taus = np.linspace(0, 1, count + 2)[1:-1]
    intercepts = np.r_[0, np.cumsum(-np.diff(linear, axis=1).min(axis=0))] + np.arange(count) * rng.choice([0, 1])
    edges = np.c_[linear[:, 0] - 2, linear + intercepts, linear[:, -1] + intercepts[-1] + 2]
    band = rng.integers(count + 1, size=m)
    share = rng.uniform(0.1, 0.9, m) * (rng.random(m) > 0.1)
    y = edges[np.arange(m), band] + share * np.diff(edges, axis=1)[np.arange(m), band]

    def losses(xb: Floats, others: Floats) -> Floats:
        residuals = y[:, None] - xb - others
        return np.maximum(taus * residuals, (taus - 1) * residuals).sum(axis=1)

    return Model(
        f"{count} quantiles", lambda X, **options: cs.quantiles(X, y, taus=taus, **options), losses, intercepts
    )


def _balancing_weights(gradients: Floats, target: Floats) -> Floats | None:
    """Weights ``exp(gradients @ tilt)`` whose weighted sum of the rows' gradients is `target`, by Newton's method."""
    tilt = np.zeros(len(target))
    for _ in range(60):
        weights = np.exp(gradients @ tilt)
        residual = weights @ gradients - target
        if (np.abs(residual) <= BALANCED * (weights @ np.abs(gradients))).all():
            return weights if weights.min() > 1e-6 else None
        step = np.linalg.lstsq(gradients.T * weights @ gradients, residual)[0]
        tilt -= step / max(np.abs(gradients @ step).max(), 1)
    return None


def _draw(rng: np.random.Generator) -> Case | None:
    p = int(rng.integers(1, 7))
    m = int(rng.integers(150, 500))
    draw_model = rng.choice([_glm, _glm, _glm, _interval, _interval, _ordinal, _multinomial, _quantiles])
    outputs = (int(rng.integers(2, 5)),) if draw_model in (_multinomial, _quantiles) else ()
    condition = condition_number(rng, 1e4)
    standard = conditioned(rng, m, p, condition)
    standard = standard / standard.std(axis=0) + rng.choice([0, 0.3]) * rng.normal(size=p)
    prior_kind = rng.choice(["no", "Gaussian", "Laplace"], p=[0.6, 0.2, 0.2])
    first = int(draw_model is _multinomial and prior_kind == "no")  # the first class's coefficients are then 0
    coef = rng.normal(0, 0.5 / p**0.5, (p, *outputs)) * (rng.random((p, *outputs)) < 0.8)
    coef[..., :first] = 0
    if draw_model is _multinomial and not first:
        # The loss cannot balance a prior along the sum over classes, so the prior must be at its least there.
        coef -= (np.mean if prior_kind == "Gaussian" else np.median)(coef, axis=1, keepdims=True)
    model = draw_model(rng, standard @ coef)
    prior_kind = prior_kind if model.takes_prior else "no"

    column_units = units(rng, p)
    X = standard * column_units
    coef_scale = (np.ones(coef.shape).T * model.unit / column_units).T
    coef = coef * coef_scale

    def entries(b: Any) -> Any:
        if not outputs:
            return b
        return cp.vec(b[:, first:], order="C") if isinstance(b, cp.Expression) else b[:, first:].ravel()

    def row_losses(point: Floats) -> Floats:
        moved = np.zeros(coef.shape)
        moved[..., first:] = point[: len(x)].reshape(moved[..., first:].shape)
        return model.losses(X @ moved, point[len(x) :])

    x = entries(coef)
    sizes = np.r_[entries(coef_scale), np.full(len(model.others), model.unit)]
    point = np.r_[x, model.others]
    gradients = np.transpose([row_losses(point + step) - row_losses(point - step) for step in np.diag(STEP * sizes)])
    gradients /= 2 * STEP
    force = np.sqrt(m) * np.sqrt(np.mean(gradients**2))  # of constraints and the prior: about one standard error
    count = 0 if rng.random() < 0.25 or (draw_model is _multinomial and not first) else None
    constraints = planting.plant(rng, x, sizes[: len(x)], count=count, entries=entries)

    power = {"no": 0, "Gaussian": 2, "Laplace": 1}[prior_kind]
    prior_scale = model.unit / column_units / force ** (1 / max(power, 1))
    prior = getattr(cs, prior_kind)(scale=prior_scale) if power else None
    z = (coef.T / prior_scale).T
    prior_slopes = ((z if power == 2 else np.sign(z) * power).T / prior_scale).T

    def penalty(b: Floats) -> float:
        return np.sum(np.abs(b.T / prior_scale) ** power) / power if power else 0.0

    pull = (force * constraints.normal + entries(prior_slopes)) * sizes[: len(x)]
    weights = _balancing_weights(gradients, -np.r_[pull, np.zeros(len(model.others))])
    if weights is None:
        return None

    def objective(fit: Any) -> float:
        return weights @ model.losses(X @ fit.coef, model.others_of(fit)) + penalty(fit.coef)

    def problem(functions: dict[str, Any]) -> cs.Problem:
        return model.factory(X, weights=weights, prior=prior).subject_to(functions)

    description = f"{model.name}, {m} × {p}, condition {condition:.0e}, {prior_kind} prior"
    if rng.random() < 0.08:
        clash = planting.contradiction(rng, sizes[: len(x)], entries=entries)
        return Case(f"{description}, {list(clash)}", partial(problem, clash), cs.InfeasibleError)
    losses = row_losses(point)
    value = weights @ losses + penalty(coef)
    optimum = Optimum(value, max(abs(value), m), objective, lambda fit: constraints.violation(fit.coef))
    return Case(f"{description}, {constraints}", partial(problem, constraints.functions), optimum)


def _separated(rng: np.random.Generator) -> Case:
    """One column marks rows that the model can fit better and better for ever."""
    m = int(rng.integers(40, 300))
    is_marked = np.arange(m) < rng.integers(1, 10)
    X = np.c_[rng.normal(size=(m, 2)), is_marked] * units(rng, 3)
    y = np.where(is_marked, 0, rng.integers(3, size=m))
    bounds = np.c_[np.where(is_marked, -np.inf, y), y]
    problems = {
        "probit": lambda: cs.glm(X, y > 0, family=cs.Binomial("probit")),
        "cloglog": lambda: cs.glm(X, y == 0, family=cs.Binomial("cloglog")),
        "Tweedie": lambda: cs.glm(X, y, family=cs.Tweedie(power=1.5)),
        "negative binomial": lambda: cs.glm(X, y, family=cs.NegativeBinomial()),
        "Tobit": lambda: cs.interval_regression(X, bounds),
        "Gumbel of stated scale": lambda: cs.interval_regression(X, bounds, noise=cs.Gumbel(scale=1)),
        "ordinal": lambda: cs.ordinal(X, y),
        "multinomial": lambda: cs.multinomial(X, y),
    }
    name = str(rng.choice(list(problems)))
    return Case(f"{name}, {is_marked.sum()} of {m} rows separated", problems[name], cs.NoEstimateError)


def make(rng: np.random.Generator) -> Case:
    """A case. One that no positive weights can balance is drawn again."""
    if rng.random() < 0.1:
        return _separated(rng)
    while (case := _draw(rng)) is None:
        pass
    return case
