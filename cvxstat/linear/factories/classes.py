"""Regression on a response with several classes, in order or not."""

from dataclasses import replace
from functools import partial
from typing import Any

from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Missing
from cvxstat.data.dask.partitions import read_rows
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.likelihoods.ordinal import Ordinal
from cvxstat.linear.factories.statement import ErrorKind, WeightType, state
from cvxstat.linear.problem import LinearProblem
from cvxstat.priors.reading import PriorArgument

BYTES_PER_PAIR = 80  # of thresholds, in their layout, the Hessian and its factors


def ordinal(
    X: Any,
    y: Any,
    /,
    *,
    link: str = "logit",
    prior: PriorArgument = None,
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
    """Regression on ordered levels, by cumulative links.

    Minimise ``-Σ wᵢ log P(yᵢ) + Σ φ_prior(xⱼ)``, where ``P(y <= k) = F(thresholds[k] - offset - X x)``. The thresholds
    take the place of an intercept, and a constraint reaches them as ``b["thresholds"]``.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        `y` holds numbers, or an ordered categorical.
    link : {"logit", "probit", "cloglog"}
        The inverse of F. The logit gives proportional odds.
    prior, weights, weight_type, offset, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.ordinal("grade ~ 1", {"grade": [1, 2, 2, 3]}).solve()
    >>> fit.classes, fit.thresholds.round(4)  # the log odds of 1/4 and 3/4
    ((1, 2, 3), array([-1.0986,  1.0986]))
    """
    options = {"missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    data = read_rows(X, y, response="ordered", **options)
    data = replace(data, columns=replace(data.columns, has_intercept=False))
    n_levels = len(data.classes or ())
    require_memory(
        BYTES_PER_PAIR * n_levels**2,
        f"An ordinal response with {n_levels:,} levels",
        "Group its values into fewer levels, or use regression.",
    )
    model, shown = state(data, Ordinal(n_levels, link), prior, errors=errors, weight_type=weight_type)
    return LinearProblem(model, replace(shown, variables=partial(model.columns.with_thresholds, n_levels - 1)))


def multinomial(
    X: Any,
    y: Any,
    /,
    *,
    prior: PriorArgument = None,
    intercept: bool | None = None,
    weights: Any = None,
    weight_type: WeightType = None,
    errors: ErrorKind = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    lags: int | None = None,
    missing: Missing = "raise",
) -> LinearProblem:
    """Logistic regression on several classes in no order.

    Minimise ``Σ wᵢ (log Σₖ exp ηᵢₖ - ηᵢ,yᵢ) + Σ φ_prior(xⱼₖ)``, where ``η = intercept + X x`` has a column for each
    class. The first class's coefficients are 0, except those that a prior covers, since it treats every class alike.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        `y` holds labels. A categorical's order decides which class is first.
    prior, intercept, weights, weight_type, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem
        Its constraints receive a matrix of columns × classes, as in ``b["income", "bus"]``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.multinomial("mode ~ 1", {"mode": ["bus", "car", "car", "rail"]}).solve()
    >>> fit.classes, fit.intercept.round(4) + 0
    (('bus', 'car', 'rail'), array([0.    , 0.6931, 0.    ]))
    """
    options = {"intercept": intercept, "missing": missing, "weights": weights}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    data = read_rows(X, y, response="classes", **options)
    likelihood = Multinomial(len(data.classes or ()))
    return LinearProblem(*state(data, likelihood, prior, errors=errors, weight_type=weight_type, outputs=data.classes))
