"""Reading a matrix of responses."""

from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.data.model_data import read_model
from cvxstat.data.tables import complete_rows, read_table
from cvxstat.distributions import Gaussian, Law, Penalty, Uniform
from cvxstat.likelihoods.additive.noise import noise_of
from cvxstat.linalg.arrays import middle
from cvxstat.linear.factories.statement import WeightType, checked_law, state
from cvxstat.linear.responses.model import Responses
from cvxstat.linear.responses.problem import ResponsesProblem
from cvxstat.priors.reading import read_priors

FOR_INTERVALS = ("errors", "cluster", "strata", "time", "lags")


def is_matrix(y: Any) -> bool:
    """Whether `y` has several columns."""
    if isinstance(y, list | tuple):
        return len(y) > 0 and np.ndim(y[0]) == 1 and len(y[0]) > 1
    shape = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def regression_of_responses(
    X: Any, Y: Any, noise: Any, prior: Any, weight_type: WeightType, options: dict[str, Any]
) -> ResponsesProblem:
    """`options` are those of `regression` that concern the rows."""
    if given := [name for name in FOR_INTERVALS if options.pop(name) is not None]:
        raise InputError(f"A fit of several responses has no intervals, so it takes no {listed(given)}.")
    table = read_table(Y, "y", copy=False)
    first = table.values[:, 0]
    if (complete := complete_rows({"y": table}, options["missing"])) is not None:
        first = np.where(complete, first, np.nan)
    data = read_model(X, first if table.index is None else pd.Series(first, table.index), copy=False, **options)
    law = checked_law(_shared_law(noise), data, has_prior=prior is not None)

    columns, labels = data.columns, table.names if table.labelled else range(table.values.shape[1])
    priors = read_priors(prior, columns.names, columns.term_of, labels)
    has_penalty = any(isinstance(one, Penalty) for one in (prior if isinstance(prior, list | tuple) else [prior]))
    model, shown = state(data, noise_of(law), None if has_penalty else prior, weight_type=weight_type)

    values = table.values if data.rows is None else table.values[data.rows]
    values = values if data.offset is None else values - data.offset[:, None]
    levels = middle(values) if columns.has_intercept else np.zeros(len(labels))
    responses = Responses(model, np.subtract(values, levels).T, levels, labels, priors)
    return ResponsesProblem(responses, f"{shown.description} with noise {law}")


def _shared_law(noise: Any) -> Law:
    is_correlated = isinstance(noise, Gaussian) and noise.cov is not None
    if not isinstance(noise, Law) or isinstance(noise, Uniform) or is_correlated or noise.shape:
        raise InputError(
            f"Several responses cannot have the noise {noise!r}. They take one law for all the rows, and not Uniform "
            "or a Penalty. Give weights, or fit each response alone."
        )
    return noise
