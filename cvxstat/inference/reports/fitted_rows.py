"""The figures of a linear model that need its rows, each worked out on first use."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.inference.assumptions.check import Check
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.evidence.rows import squared_residuals
from cvxstat.inference.reports.goodness import Goodness
from cvxstat.inference.sample import Later, Sample
from cvxstat.likelihoods.family import Family
from cvxstat.linalg.arrays import Weights
from cvxstat.rows.observations import Observations, Rows
from cvxstat.rows.spread import Spread, mean_size, robust_scale

# Tests a model's assumptions, on the rows of its optimum.
Checker = Callable[[Observations, Optimum], tuple[Check, ...]]


def sample_of(
    optimum: Optimum, offset: Weights, mixing: Floats | None, n_estimated: int | None, checker: Checker | None
) -> Sample:
    """`mixing` takes decorrelated residuals back to the rows', if the noise is correlated."""
    rows, theta, counts_rows = optimum.data, optimum.theta, optimum.counts_rows
    is_here = isinstance(rows, Observations)
    n_absorbed = 0 if rows.effects is None else rows.effects.n_parameters()
    loglik = Later(partial(_log_likelihood, rows, theta, counts_rows, mixing))
    return Sample(
        size=rows.total_weight if counts_rows else len(rows),
        residuals=Later(partial(_residuals, rows, theta, mixing)) if is_here else Later.known(None),
        loglik=loglik,
        goodness=Later(partial(Goodness.of, rows, theta, counts_rows)),
        weights=rows.weights if is_here else 1.0,
        offset=offset,
        mean_weight=1.0 if counts_rows else rows.total_weight / len(rows),
        n_estimated=n_estimated,
        n_free=None if n_estimated is None else n_estimated - n_absorbed,
        entries=rows.entries if is_here else np.inf,
        counts_rows=counts_rows,
        clusters=optimum.clusters,
        are_rows_fixed=optimum.errors == "model",
        rescaled_loglik=Later(partial(_rescaled_loglik, optimum, loglik)),
        spread=Later(partial(_spread, optimum)) if is_here and mixing is None else Later.known(None),
        checks=Later(partial(_checks, checker, optimum)),
    )


def _rescaled_loglik(optimum: Optimum, loglik: Later[float | None]) -> float | None:
    rows = optimum.data
    if loglik.value is None or not _weights_are_relative(optimum):
        return None
    mean_weight = rows.total_weight / len(rows)
    if isinstance(rows, Observations) and not rows.likelihood.is_linear_in_weights:
        return _log_likelihood(replace(rows, weights=rows.weights / mean_weight), optimum.theta, False, None)
    return loglik.value / mean_weight


def _weights_are_relative(optimum: Optimum) -> bool:
    """A Gaussian's or a gamma's weights are precisions, and those of proportions are their trials."""
    likelihood = optimum.data.likelihood
    has_precisions = not likelihood.is_robust and (likelihood.has_dispersion or likelihood.is_additive)
    if optimum.counts_rows or optimum.errors == "model" or has_precisions:
        return False
    is_weighted, has_shares = optimum.data.parts.total(_weights_and_shares)
    return bool(is_weighted and not has_shares)


def _weights_and_shares(data: Observations) -> tuple[int, int]:
    has_shares = data.likelihood.has_trials and (data.y * (1 - data.y)).any()
    return int(isinstance(data.weights, np.ndarray)), int(has_shares)


def _spread(optimum: Optimum) -> Spread | None:
    data = optimum.data
    assert isinstance(data, Observations)
    likelihood = data.likelihood
    if optimum.errors == "model" or likelihood.has_trials or not data.predictor.is_single:
        return None
    eta = data.eta(optimum.theta)
    matrix = data.predictor.indices[0].matrix
    counts = data.weights if optimum.counts_rows else 1.0
    if likelihood.is_robust:
        scale = robust_scale(matrix, likelihood.residuals(data, eta), counts)
        found = None if scale is None else scale.power(2)
    elif likelihood.is_additive or isinstance(likelihood, Family):
        found = mean_size(matrix, squared_residuals(likelihood.working(data, eta, counts)), counts)
    else:
        return None
    if found is None:
        return None
    # The matrix holds the model's columns less their centre, and then any column of ones.
    columns = data.layout.coefficients
    slopes = found.slopes[columns]
    constant = found.constant + found.slopes[len(columns) :].sum() - data.layout.centre[columns] @ slopes
    return Spread(slopes, float(constant), found.fitted)


def _checks(checker: Checker | None, optimum: Optimum) -> tuple[Check, ...]:
    if checker is not None and isinstance(optimum.data, Observations):
        with suppress(ValueError):  # the information at an answer that is not certified need not be finite
            return checker(optimum.data, optimum)
    return ()


def _residuals(data: Observations, theta: Floats, mixing: Floats | None) -> Floats:
    residuals = data.likelihood.residuals(data, data.eta(theta))
    return residuals if mixing is None else mixing @ residuals


def _log_likelihood(rows: Rows, theta: Floats, counts_rows: bool, mixing: Floats | None) -> float | None:
    value = rows.likelihood.log_likelihood(rows.at(theta), counts_rows)
    return value if mixing is None or value is None else value - float(np.log(mixing.diagonal()).sum())
