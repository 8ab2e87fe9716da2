"""Models whose objective is dominated by a few rows, so that a small relative gap says nothing of the estimate."""

import numpy as np
from scipy import special

from benchmarks.fuzz.matrices import log_uniform
from benchmarks.sweep import responses, terms
from benchmarks.sweep.datasets import Column
from benchmarks.sweep.model import Model

DECADES = 12
WILD_VALUES = (9999.0, 99999999.0, 1e12, 9.96921e36)  # codes for a missing value. The last is netCDF's
LARGEST_COVARIATE = 1e12


def _shapes(rng: np.random.Generator) -> dict[str, str]:
    return {"x": str(rng.choice(["increasing", "decreasing"]))} if rng.random() < 0.3 else {}


def spanning_decades(rng: np.random.Generator) -> Model:
    """Groups, of which one may be small, whose means lie up to twelve decades apart."""
    m, count = int(log_uniform(rng, 60, 3000)), int(rng.integers(2, 5))
    groups = np.r_[np.repeat(np.arange(count), 10), rng.choice(count, m - 10 * count, p=rng.dirichlet([0.5] * count))]
    decades = rng.uniform(4, DECADES)
    levels = 10 ** (decades * rng.permutation(np.r_[0, 1, rng.random(count - 2)]))
    x = rng.normal(size=m)
    mean = 2 * levels[groups] * np.exp(rng.choice([0, 1e-3, 0.3]) * x)
    shift = levels[groups] + x + rng.normal(size=m)
    choices = [
        *3 * [responses.poisson(1.0 * rng.poisson(mean))],
        responses.negative_binomial(1.0 * rng.negative_binomial(5, 5 / (5 + mean)), 5.0),
        responses.tweedie(mean * rng.gamma(3, 1 / 3, m), 2),
        responses.tweedie(rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)), 1.5),
        responses.least_squares(shift),
        responses.huber(shift, 1.0),
    ]
    response, group = rng.choice(choices), Column("g", 1.0 * groups, is_number=False)
    source = f"means over {decades:.1f} decades, in groups of {np.bincount(groups)}"
    if rng.random() < 0.25:
        return Model(source, response, [terms.line("x", x)], _shapes(rng), {"g": group})
    return Model(source, response, [terms.line("x", x), terms.factor("g", group)], _shapes(rng))


def with_a_wild_row(rng: np.random.Generator) -> Model:
    """Ordinary rows, and one whose response or covariate is a code for a missing value."""
    m = int(log_uniform(rng, 50, 500))
    x, z = rng.normal(size=(2, m))
    eta = 0.5 + 0.5 * x - z
    y, counts, wild = eta + rng.normal(size=m), 1.0 * rng.poisson(np.exp(eta)), float(rng.choice(WILD_VALUES))
    events = 1.0 * (rng.random(m) < special.expit(eta))
    if rng.random() < 0.7:
        y[0], counts[0] = wild * rng.choice([-1, 1]), min(wild, 1e8)
        source, others = f"one response near {wild:g}", []
    else:
        x[0] = min(wild, LARGEST_COVARIATE) * rng.choice([-1, 1])
        source, others = f"one covariate of {x[0]:g}", 2 * [responses.binomial(events, "logit")]
    robust = [responses.huber(y, 1.0), responses.median(y), responses.quantile(y, 0.8), responses.dead_zone(y, 0.3)]
    response = rng.choice([*robust, responses.with_noise(y, "Logistic", 1.0), responses.poisson(counts), *others])
    return Model(source, response, [terms.line("x", x), terms.line("z", z)], _shapes(rng))


def extreme(rng: np.random.Generator) -> Model:
    """A model of either kind."""
    return (spanning_decades if rng.random() < 0.5 else with_a_wild_row)(rng)
