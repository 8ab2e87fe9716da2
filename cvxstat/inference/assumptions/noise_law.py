"""Whether an interval regression's noise has its stated law, without which a censored fit is biased.

The test is against models that stretch the noise: by a factor that varies with the columns, on one side more than on
the other, or in both tails. Stretching moves each interval's ends, so the likelihood itself gives the scores.
"""

from dataclasses import replace

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.inference.assumptions.check import Check, score_test
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.likelihoods.interval import Interval
from cvxstat.rows.observations import Observations

STRETCH_STEP = 1e-4  # of the stretch, in central differences
MOST_FILLED = 10_000_000  # zeros of a sparse matrix that the test may write out
FEWEST_ROWS_PER_COLUMN = 30  # with fewer, the spread may vary only with the fitted mean

ADVICE = (
    "Its spread varies or its shape differs, so the estimates may be biased and the intervals may miss. Try another "
    "noise, a scale for each row, or the logarithms of the bounds."
)


# Each stretch takes standardised noise to how far it moves, and to the derivative of that.


def _even(z: Floats) -> tuple[Floats, Floats]:
    return z, np.ones(z.shape)


def _one_side(z: Floats) -> tuple[Floats, Floats]:
    return np.hypot(1, z), z / np.hypot(1, z)


def _middle(z: Floats) -> tuple[Floats, Floats]:
    return np.tanh(z), 1 - np.tanh(z) ** 2


def noise_law_checks(data: Observations, optimum: Optimum) -> tuple[Check, ...]:
    """The one test, for an `Interval` likelihood."""
    theta, clusters, counts_rows = optimum.theta, optimum.clusters, optimum.counts_rows
    likelihood = data.likelihood
    assert isinstance(likelihood, Interval)
    eta = data.eta(theta)
    slopes, curvature = likelihood.derivatives(data.y, eta)
    if data.effects is not None:
        data = replace(data, predictor=data.effects.projected(data.predictor, data.weights * curvature)[0])
    location, scale = (eta[0] / eta[1], 1 / eta[1]) if likelihood.fits_scale else (eta, likelihood.law.unit)
    scale = np.broadcast_to(scale, len(data))[:, None]
    z = np.where(np.isfinite(data.y), (data.y - location[:, None]) / scale, 0.0)
    is_exact = data.y[:, 0] == data.y[:, 1]
    ones = np.ones((len(data), 1))
    added = []
    cross = []
    for stretch, columns in ((_even, _spread_columns(data, location)), (_one_side, ones), (_middle, ones)):
        move, slope = stretch(z)
        above, below = data.y + STRETCH_STEP * scale * move, data.y - STRETCH_STEP * scale * move
        score = (likelihood.loss(above, eta) - likelihood.loss(below, eta)) / (2 * STRETCH_STEP) - is_exact * slope[
            :, 0
        ]
        change = (likelihood.derivatives(above, eta)[0] - likelihood.derivatives(below, eta)[0]) / (2 * STRETCH_STEP)
        added.append(score[:, None] * columns)
        cross += [data.predictor.gradient(data.weights * change * column) for column in columns.T]
    counts, weights = (data.weights, 1.0) if counts_rows else (1.0, data.weights)
    test = score_test(
        np.hstack(added) * np.reshape(weights, (-1, 1)),
        data.predictor.jacobian(weights * slopes),
        np.transpose(cross),
        data.predictor.gram(data.weights * curvature),
        clusters,
        counts,
    )
    return (Check("noise law", test, ADVICE),)


def _spread_columns(data: Observations, location: Floats) -> Floats:
    matrix = data.predictor.indices[0].matrix
    is_tall = len(data) >= FEWEST_ROWS_PER_COLUMN * matrix.shape[1]
    is_affordable = len(data) * matrix.shape[1] <= MOST_FILLED + 2 * matrix.stored
    columns = matrix.to_dense() if is_tall and is_affordable else location - location.mean()
    return np.column_stack([np.ones(len(data)), columns])
