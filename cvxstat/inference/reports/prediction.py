"""Intervals for the mean response at new rows, and for a new response."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse, special

from cvxstat.core.types import Floats
from cvxstat.inference.covariances.approximation import Approximation
from cvxstat.inference.inference import Inference
from cvxstat.inference.intervals.simultaneous import pointwise_level
from cvxstat.inference.reports.means import Means
from cvxstat.inference.reports.shaped import ShapedBand
from cvxstat.inference.sample import Sample
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import EPSILON, Weights
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import Matrix

BLOCK = 2**20  # entries in the gradients of the rows that are treated together
MOST_QUANTILES = 200_000  # in one call to SciPy, which does not see Ctrl-C
PROBED = 64  # means, for each at which a quantile is first tried


def single_means(
    inference: Inference,
    means: Means,
    X: Matrix,
    offset: Weights,
    level: float,
    simultaneous: bool,
    band: ShapedBand,
    unseen: Weights,
) -> dict[str, Floats]:
    """Where a row has one mean, which rises with η: the interval of η, carried through the link.

    `unseen` is the variance of the effects of pooled levels that the fit has not seen.
    """
    rows = X.explicit()
    ones = np.ones((len(X), len(inference.params) - X.shape[1]))
    contrasts = np.hstack([ones, rows]) if isinstance(rows, np.ndarray) else sparse.hstack([ones, rows], format="csr")
    if simultaneous:
        blocks = (contrasts[block] for block in row_blocks(len(X), len(inference.params), BLOCK))
        level = level ** (1 / len(X)) if np.any(unseen) else pointwise_level(inference.law, blocks, level)
    found = inference.of_contrasts(contrasts, level, variances=unseen)
    table = {"mean": means.at(inference.params, X, offset)}
    for heading, limits, side in (("low", found.low, -1), ("high", found.high, 1)):
        table[heading] = means.likelihood.predict(band.conformed(limits, side, simultaneous) + offset, np.zeros(0))
    return table


def several_means(
    inference: Inference, means: Means, X: Matrix, offset: Weights, level: float, simultaneous: bool, band: ShapedBand
) -> dict[str, Floats]:
    """Each of shape (rows, responses). A probability gets the delta method on its log odds."""
    estimates = means.at(inference.params, X, offset)
    low = np.full(estimates.shape, np.nan)
    high = np.full(estimates.shape, np.nan)
    point, move = inference.expansion()
    offset = np.broadcast_to(offset, len(X))

    def expansions() -> Iterator[tuple[tuple[slice, int], Floats, Floats]]:
        for block in row_blocks(len(X), len(point), BLOCK):
            rows = X.rows(block)
            there = means.linearized(point, means.products(point, rows, offset[block]))
            for response in range(estimates.shape[1]):
                yield (block, response), there.means[:, response], there.gradients(rows.to_dense(), response)

    if simultaneous:
        level = pointwise_level(inference.law, (gradients for _, _, gradients in expansions()), level)
    for place, centres, gradients in expansions():
        values = np.array([estimates[place], centres])
        if not means.is_linear:
            values = np.clip(values, EPSILON, 1 - EPSILON)
            gradients /= (values[1] * (1 - values[1]))[:, None]
            values = special.logit(values)
        found = inference.of_functions(gradients, values[0], values[1] + gradients @ move, level, means.is_linear)
        limits = np.array([found.low, found.high])
        low[place], high[place] = limits if means.is_linear else special.expit(limits)
    if means.is_linear:  # a class's probability does not have the shape of its η
        for limits, side in ((low, -1), (high, 1)):
            for each in limits.T:
                each[:] = band.conformed(each - offset, side, simultaneous) + offset
    return {"mean": estimates, "low": low, "high": high}


def new_responses(
    table: dict[str, Floats],
    X: Matrix,
    means: Means,
    law: Approximation,
    sample: Sample,
    scale: float | None,
    level: float,
) -> dict[str, Floats]:
    """The noise's width and the mean's add in squares on each side (Zou and Donner, 2008), exactly so for Gaussians."""
    if len(X) > MOST_QUANTILES:
        parts = [
            new_responses({name: table[name][rows] for name in table}, X.rows(rows), means, law, sample, scale, level)
            for rows in row_blocks(len(X), 1, MOST_QUANTILES)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    is_known = np.isfinite(table["low"]) & np.isfinite(table["high"])
    low = table["low"][is_known]
    high = table["high"][is_known]
    mean = np.clip(table["mean"][is_known], low, high)
    quantile = _response_quantiles(X.rows(np.flatnonzero(is_known)), means, law, sample, scale)
    median = quantile(0.5, mean)
    limits = {"new_low": np.full(len(is_known), np.nan), "new_high": np.full(len(is_known), np.nan)}
    for name, sign, end in (("new_low", -1, low), ("new_high", 1, high)):
        probability = (1 + sign * level) / 2
        at_mean = quantile(probability, mean)
        at_end = quantile(probability, end)
        if median is None or at_mean is None or at_end is None:
            break
        limit = median + sign * np.hypot(at_mean - median, at_end - at_mean)
        are_counts = not (np.array([median, at_mean, at_end]) % 1).any()
        limits[name][is_known] = np.round(limit) if are_counts else limit
    return limits


def _response_quantiles(
    X: Matrix, means: Means, law: Approximation, sample: Sample, scale: float | None
) -> Callable[[float, Floats], Floats | None]:
    """A quantile of new responses at these rows, as a function of its probability and their means."""
    likelihood = means.likelihood
    is_estimated = np.isfinite(law.dispersion_df)
    dispersion = law.dispersion / sample.mean_weight if is_estimated else law.dispersion
    scatter = Scatter(dispersion, law.dispersion_df, scale, lambda: sample.residuals.value)
    spread = sample.spread.value if is_estimated else None
    if spread is None:
        return partial(_by_steps, partial(likelihood.response_quantile, scatter=scatter))
    if not likelihood.is_robust:
        return partial(likelihood.response_quantile, scatter=replace(scatter, dispersion=dispersion * spread.at(X)))
    standardized = replace(scatter, residuals=lambda: sample.residuals.value / np.sqrt(spread.fitted))

    def quantile(probability: float, mean: Floats) -> Floats | None:
        even = likelihood.response_quantile(probability, mean, standardized)
        return None if even is None else mean + (even - mean) * np.sqrt(spread.at(X))

    return quantile


def _by_steps(quantile: Callable[[float, Floats], Floats | None], probability: float, mean: Floats) -> Floats | None:
    """A count's quantile is dear. It rises in steps, so it is known between two means at which it is equal."""
    if len(mean) < PROBED**2:
        return quantile(probability, mean)
    probes = np.unique(np.r_[mean[::PROBED], mean.min(), mean.max()])
    known = quantile(probability, probes)
    if known is None or np.diff(known).all():
        return quantile(probability, mean)
    above = np.searchsorted(probes, mean).clip(1)
    found = known[above]
    is_open = known[above - 1] != found
    found[is_open] = quantile(probability, mean[is_open])
    return found
