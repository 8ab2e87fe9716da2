"""Regression on responses that are censored, or known only to lie in a band."""

from dataclasses import replace
from typing import Any

from cvxstat.core.types import Missing
from cvxstat.data.dask.partitions import read_rows
from cvxstat.distributions import Gaussian, Law
from cvxstat.inference.assumptions.noise_law import noise_law_checks
from cvxstat.likelihoods.interval import Interval
from cvxstat.linear.factories.statement import ErrorKind, WeightType, checked_law, state
from cvxstat.linear.problem import LinearProblem
from cvxstat.priors.reading import PriorArgument

_GAUSSIAN = Gaussian()


def interval_regression(
    X: Any,
    bounds: Any,
    /,
    *,
    noise: Law = _GAUSSIAN,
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
    """Regression on responses that lie in intervals, such as Tobit and Weibull regression.

    Minimise ``-Σ wᵢ log P(lowᵢ <= ηᵢ + noise <= highᵢ) + Σ φ_prior(xⱼ)``, where ``η = offset + intercept + X x``, and
    the density stands for the probability where the ends are equal. This is convex in ``(x / σ, 1 / σ)``, so an unknown
    scale σ is certified too.

    Parameters
    ----------
    X, bounds : array, sparse matrix or frame, and two columns; or str and frame
        Each response's low and high end. An infinite end is censoring. A formula reads ``"low + high ~ x"``.
    noise : Gaussian, Logistic or Gumbel
        On the logarithms of times, ``Gumbel(tail="left")`` gives Weibull regression.
    prior, intercept, weights, weight_type, offset, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> data = {"low": [-np.inf, 1, 2, 3], "high": [1, 2, 3, np.inf]}
    >>> fit = cs.interval_regression("low + high ~ 1", data).solve()
    >>> round(fit.intercept, 6), round(fit.scale, 4)  # the quartiles of the fitted law are 1, 2 and 3
    (2.0, 1.4826)
    """
    options = {"intercept": intercept, "missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    data = read_rows(X, bounds, response="bounds", **options)
    noise = checked_law(noise, data, has_prior=prior is not None)
    model, shown = state(data, Interval(noise), prior, errors=errors, weight_type=weight_type, noise=noise)
    return LinearProblem(model, replace(shown, checks=noise_law_checks))
