"""The figures of a linear model that need its rows, each worked out on first use."""

from contextlib import suppress
from functools import partial

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.inference.assumptions.check import Check
from cvxstat.inference.assumptions.noise_law import noise_law_check
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.reports.goodness import Goodness
from cvxstat.inference.sample import Later, Sample
from cvxstat.likelihoods.interval import Interval
from cvxstat.linalg.arrays import Weights
from cvxstat.rows.observations import Observations, Rows


def sample_of(optimum: Optimum, offset: Weights, mixing: Floats | None, n_estimated: int | None) -> Sample:
    """`mixing` takes decorrelated residuals back to the rows', if the noise is correlated."""
    rows, theta, counts_rows = optimum.data, optimum.theta, optimum.counts_rows
    is_here = isinstance(rows, Observations)
    return Sample(
        size=rows.total_weight if counts_rows else len(rows),
        residuals=Later(partial(_residuals, rows, theta, mixing)) if is_here else Later.known(None),
        loglik=Later(partial(_log_likelihood, rows, theta, counts_rows, mixing)),
        goodness=Later(partial(Goodness.of, rows, theta, counts_rows)),
        weights=rows.weights if is_here else 1.0,
        offset=offset,
        mean_weight=1.0 if counts_rows else rows.total_weight / len(rows),
        n_estimated=n_estimated,
        entries=rows.entries if is_here else np.inf,
        checks=Later(partial(_checks, optimum)),
    )


def _checks(optimum: Optimum) -> tuple[Check, ...]:
    data = optimum.data
    if isinstance(data, Observations) and isinstance(data.likelihood, Interval):
        with suppress(ValueError):  # the information at an answer that is not certified need not be finite
            return (noise_law_check(data, optimum.theta, optimum.clusters, optimum.counts_rows),)
    return ()


def _residuals(data: Observations, theta: Floats, mixing: Floats | None) -> Floats:
    residuals = data.likelihood.residuals(data, data.eta(theta))
    return residuals if mixing is None else mixing @ residuals


def _log_likelihood(rows: Rows, theta: Floats, counts_rows: bool, mixing: Floats | None) -> float | None:
    value = rows.likelihood.log_likelihood(rows.at(theta), counts_rows)
    return value if mixing is None or value is None else value - float(np.log(mixing.diagonal()).sum())
