"""Generalised linear models."""

from typing import Any

from cvxstat.core.errors import InputError
from cvxstat.core.types import Missing
from cvxstat.data.dask.partitions import read_rows
from cvxstat.likelihoods.binomial import Binomial
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.poisson import Poisson
from cvxstat.linear.factories.statement import ErrorKind, WeightType, state
from cvxstat.linear.problem import LinearProblem
from cvxstat.priors.reading import PriorArgument


def glm(
    X: Any,
    y: Any,
    /,
    *,
    family: Family,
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
    """A generalised linear model.

    Minimise ``Σ wᵢ loss(yᵢ, ηᵢ) + Σ φ_prior(xⱼ)``, where ``η = offset + intercept + X x``, and the loss is the family's
    negative log-likelihood at dispersion 1.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        A response that the family cannot give is refused by its row.
    family : Family
        `Binomial`, `Poisson`, `NegativeBinomial`, `Gamma` or `Tweedie`.
    prior, intercept, weights, weight_type, offset, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"car": ["old", "old", "new", "new"], "cost": [1, 3, 5, 7]}
    >>> cs.glm("cost ~ car", data, family=cs.Gamma()).solve().predict({"car": ["old", "new"]}).round(9)
    array([2., 6.])
    """
    if not isinstance(family, Family):
        raise InputError(
            "family must be one of Binomial(), Poisson(), NegativeBinomial(), Gamma() and Tweedie(power=...), with its "
            f"brackets, not {family!r}. For Gaussian noise, use regression."
        )
    options: dict[str, Any] = {"intercept": intercept, "missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    data = read_rows(X, y, response="labels" if family.has_trials else "numbers", **options)
    data = data.supported(family.supports, family.support)
    return LinearProblem(*state(data, family, prior, errors=errors, weight_type=weight_type))


def logistic(
    X: Any,
    y: Any,
    /,
    *,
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
    """Logistic regression.

    Minimise ``Σ wᵢ (log(1 + exp ηᵢ) - yᵢ ηᵢ) + Σ φ_prior(xⱼ)``, where ``η = offset + intercept + X x``. Separated data
    raise `NoEstimateError`, unless the prior or a constraint bounds the estimate.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        `y` holds proportions in [0, 1], booleans, or two labels, of which the later in order counts as 1.
    weights : vector or str, optional
        The number of trials behind each proportion.
    prior, intercept, weight_type, offset, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"dose": [0, 1], "cured": [0.2, 0.8], "patients": [10, 10]}
    >>> cs.logistic("cured ~ dose", data, weights="patients").solve().predict({"dose": [0, 0.5]}).round(9)
    array([0.2, 0.5])
    """
    options: dict[str, Any] = {"intercept": intercept, "missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    return glm(X, y, family=Binomial(), prior=prior, weight_type=weight_type, errors=errors, **options)


def poisson(
    X: Any,
    y: Any,
    /,
    *,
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
    """Poisson regression with the log link.

    Minimise ``Σ wᵢ (exp ηᵢ - yᵢ ηᵢ) + Σ φ_prior(xⱼ)``, where ``η = offset + intercept + X x``. A group with no events
    raises `NoEstimateError`, unless the prior or a constraint bounds the estimate.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        `y` holds counts, or any numbers that are not negative.
    offset : vector or str, optional
        Usually the logarithm of the exposure.
    prior, intercept, weights, weight_type, errors, cluster, strata, time, lags, missing
        As in `regression`.

    Returns
    -------
    LinearProblem

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"shift": ["day", "day", "night", "night"], "faults": [1, 3, 5, 7]}
    >>> cs.poisson("faults ~ shift", data).solve().predict({"shift": ["day", "night"]}).round(9)
    array([2., 6.])
    """
    options: dict[str, Any] = {"intercept": intercept, "missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    return glm(X, y, family=Poisson(), prior=prior, weight_type=weight_type, errors=errors, **options)
