"""Intervals for the mean response at new rows, and for a new response."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse, special

from cvxstat.core.types import Array
from cvxstat.inference.inference import Inference
from cvxstat.inference.reports.means import Means
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import EPSILON, Weights
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import Matrix

BLOCK = 2**20  # entries in the gradients of the rows that are treated together


def single_means(inference: Inference, means: Means, X: Matrix, offset: Weights, level: float) -> dict[str, Array]:
    """Where a row has one mean, which rises with η: the interval of η, carried through the link."""
    rows = X.explicit()
    ones = np.ones((len(X), len(inference.params) - X.shape[1]))
    contrasts = np.hstack([ones, rows]) if isinstance(rows, np.ndarray) else sparse.hstack([ones, rows], format="csr")
    found = inference.of_contrasts(contrasts, level, offset)
    predict = partial(means.likelihood.predict, intercepts=np.zeros(0))
    return {"mean": means.at(inference.params, X, offset), "low": predict(found.low), "high": predict(found.high)}


def several_means(
    inference: Inference, means: Means, X: Matrix, offset: Weights, level: float, are_probabilities: bool
) -> dict[str, Array]:
    """Each of shape (rows, responses). A probability gets the delta method on its log odds."""
    estimates = means.at(inference.params, X, offset)
    low = np.full(estimates.shape, np.nan)
    high = np.full(estimates.shape, np.nan)
    point, move = inference.expansion()
    offset = np.broadcast_to(offset, len(X))
    for block in row_blocks(len(X), len(point), BLOCK):
        rows = X.rows(block)
        there = means.linearized(point, rows, offset[block])
        for response in range(estimates.shape[1]):
            gradients = there.gradients(rows.to_dense(), response)
            values = np.array([estimates[block, response], there.means[:, response]])
            if are_probabilities:
                values = np.clip(values, EPSILON, 1 - EPSILON)
                gradients /= (values[1] * (1 - values[1]))[:, None]
                values = special.logit(values)
            found = inference.of_functions(
                gradients, values[0], values[1] + gradients @ move, level, not are_probabilities
            )
            limits = np.array([found.low, found.high])
            low[block, response], high[block, response] = special.expit(limits) if are_probabilities else limits
    return {"mean": estimates, "low": low, "high": high}


def new_responses(
    table: dict[str, Array], quantile: Callable[[float, Array, Scatter], Array | None], scatter: Scatter, level: float
) -> dict[str, Array]:
    """The noise's reach and the mean's add in squares on each side (Zou and Donner, 2008), exactly so for Gaussians."""
    is_known = np.isfinite(table["low"]) & np.isfinite(table["high"])
    low = table["low"][is_known]
    high = table["high"][is_known]
    mean = np.clip(table["mean"][is_known], low, high)
    median = quantile(0.5, mean, scatter)
    limits = {"new_low": np.full(len(is_known), np.nan), "new_high": np.full(len(is_known), np.nan)}
    for name, sign, end in (("new_low", -1, low), ("new_high", 1, high)):
        probability = (1 + sign * level) / 2
        at_mean = quantile(probability, mean, scatter)
        at_end = quantile(probability, end, scatter)
        if median is None or at_mean is None or at_end is None:
            break
        limit = median + sign * np.hypot(at_mean - median, at_end - at_mean)
        are_counts = not (np.array([median, at_mean, at_end]) % 1).any()
        limits[name][is_known] = np.round(limit) if are_counts else limit
    return limits
