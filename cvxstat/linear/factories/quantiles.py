"""Several quantile regressions at once."""

from typing import Any

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.types import Missing
from cvxstat.data.dask.partitions import read_rows
from cvxstat.data.tables import read_array
from cvxstat.likelihoods.additive.quantiles import Quantiles
from cvxstat.linear.factories.statement import ErrorKind, WeightType, state
from cvxstat.linear.problem import LinearProblem
from cvxstat.priors.reading import PriorArgument


def quantiles(
    X: Any,
    y: Any,
    /,
    *,
    taus: Any,
    prior: PriorArgument = None,
    intercept: bool | None = None,
    weights: Any = None,
    weight_type: WeightType = None,
    offset: Any = None,
    errors: ErrorKind = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    lags: int | None = None,
    missing: Missing = "raise",
) -> LinearProblem:
    """Quantile regressions that do not cross.

    Minimise ``Σₖ Σᵢ wᵢ max(τₖ rᵢₖ, (τₖ - 1) rᵢₖ) + Σ φ_prior(xⱼₖ)``, where ``r = y - offset - intercept - X x`` has a
    column for each τ, subject to the fitted quantiles being in order on every row of X.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        The columns and the response, or a formula and its data.
    taus : sequence of float
        Probabilities between 0 and 1, in rising order.
    prior, intercept, weights, weight_type, offset, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem
        Its constraints receive a matrix of columns × taus.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.quantiles("y ~ 1", {"y": [1, 2, 3, 4, 100]}, taus=[0.25, 0.5, 0.75]).solve().intercept.round(9)
    array([2., 3., 4.])
    """
    levels = np.atleast_1d(read_array(taus, "taus"))
    if levels.ndim != 1 or not len(levels) or not (np.diff(levels, prepend=0.0, append=1.0) > 0).all():
        raise InputError(f"taus must be distinct probabilities between 0 and 1, in rising order, not {taus!r}.")
    options = {"intercept": intercept, "missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    data = read_rows(X, y, **options)
    outputs = tuple(levels.tolist())
    return LinearProblem(
        *state(data, Quantiles(outputs), prior, errors=errors, weight_type=weight_type, outputs=outputs)
    )
