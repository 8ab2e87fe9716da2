"""The way in: `covariance`, and the checks on what the user knows."""

from typing import Any, Literal

import numpy as np

from cvxstat.core.arguments import choice, number
from cvxstat.core.errors import InfeasibleError, InputError
from cvxstat.core.types import Floats, Mask
from cvxstat.data.tables import read_array
from cvxstat.logdet.factories.sample import CORRELATION_ROUNDING, Names, read_sample
from cvxstat.logdet.matrices import inverse_of, is_definite, largest_eigenvalue
from cvxstat.logdet.problem import CovarianceProblem
from cvxstat.logdet.spectrum import SpectralBounds, excess

TOUCHING = 1e-9  # bounds that cross by less than this are taken to touch


def covariance(
    X: Any = None,
    *,
    sample_cov: Any = None,
    n_obs: int | None = None,
    mean: Any = None,
    l1: Any = 0,
    latent: float | None = None,
    zeros: Any = None,
    lower: Any = None,
    upper: Any = None,
    max_condition: float | None = None,
    missing: Literal["raise", "drop", "model"] = "raise",
) -> CovarianceProblem:
    """The Gaussian maximum likelihood estimate of a covariance R, given what is known about it.

    With Y the sample covariance (divisor m), it minimises over the precision S = R⁻¹::

        tr(S Y) - log det S + l1 Σ_{i≠j} |S_ij|

    This is the graphical lasso of Yuan and Lin (2007), and with `zeros` the covariance selection of Dempster (1972).
    The options combine freely, with each other and with `subject_to`, whose constraints receive S.

    Parameters
    ----------
    X : array or frame, m × n
        One observation a row.
    sample_cov : array or frame, n × n
        Y itself, in place of `X`. It may have negative eigenvalues, as pairwise deletion leaves, if `l1`, `zeros` or
        `lower` still gives the problem an optimum.
    n_obs : int, optional
        The m behind `sample_cov`. The log-likelihood and the extended BIC need it.
    mean : float or vector, optional
        The known mean; 0 is the zero-mean model. By default, the sample mean.
    l1 : float or matrix
        The penalty, which is scikit-learn's ``alpha``, in the units of Y. A symmetric matrix gives each entry its own
        weight: its diagonal is not used, and infinity is a known zero.
    latent : float, optional
        Allow for hidden variables, such as a market's factors (Chandrasekaran, Parrilo and Willsky, 2012). The
        precision is then S - L, where L is positive semidefinite and costs ``latent`` times its trace. `l1` and `zeros`
        speak of S; bounds and constraints speak of the whole precision.
    zeros : list of pairs, or boolean matrix, optional
        The pairs, by index or name, that are independent given the rest: their precision entry is 0.
    lower, upper : float or matrix, optional
        Bounds ``lower ⪯ R ⪯ upper`` in the semidefinite order. A number s means sI, a bound on the eigenvalues.
    max_condition : float, optional
        A bound on the ratio of R's largest eigenvalue to its smallest.
    missing : {"raise", "drop", "model"}
        What to do with rows of `X` that hold NaN. ``"model"`` maximises the likelihood of what was observed, by EM.
        That is right if whether a value is missing depends only on observed ones. The problem is then not convex: each
        step is certified, and the status is ``"stationary"``.

    Returns
    -------
    CovarianceProblem

    Examples
    --------
    >>> import cvxstat as cs
    >>> Y = [[1.0, 0.6, 0.3], [0.6, 1.0, 0.6], [0.3, 0.6, 1.0]]
    >>> fit = cs.covariance(sample_cov=Y, n_obs=50, l1=0.1).solve()
    >>> fit.status, list(fit.edges)
    ('optimal', [(0, 1), (1, 2)])
    >>> fit.covariance.round(4)
    array([[1.  , 0.5 , 0.25],
           [0.5 , 1.  , 0.5 ],
           [0.25, 0.5 , 1.  ]])
    """
    sample = read_sample(X, sample_cov, n_obs, mean, choice(missing, "missing", ("raise", "drop", "model")))
    columns = sample.columns
    known = _zeros(zeros, columns)
    if _is_scalar(l1):
        level = number(float(read_array(l1, "l1")), "l1", 0, closed=True)
        weights = None
    else:
        level = 1.0
        weights = _weights(l1, columns)
        known |= np.isinf(weights)
        weights[known] = 0
    spectrum = _spectrum(lower, upper, max_condition, columns)
    trace_penalty = None if latent is None else number(latent, "latent", 0)
    return CovarianceProblem(sample, level, weights, known, spectrum, trace_penalty)


def _is_scalar(value: Any) -> bool:
    return value is None or np.isscalar(value) or getattr(value, "shape", None) == ()


def _weights(l1: Any, columns: Names) -> Floats:
    weights = columns.matrix(l1, "l1", finite=False)
    np.fill_diagonal(weights, 0)
    if not (weights >= 0).all():
        i, j = np.argwhere(~(weights >= 0))[0]
        raise InputError(f"l1 must be 0 or more, but for {columns.listed([i, j])} it is {weights[i, j]:g}.")
    columns.require_symmetric(weights, "l1", CORRELATION_ROUNDING * np.where(np.isinf(weights), 0, weights))
    return (weights + weights.T) / 2


def _zeros(zeros: Any, columns: Names) -> Mask:
    """The symmetric mask of the known zeros."""
    mask = np.zeros((len(columns), len(columns)), bool)
    table = zeros.to_numpy() if hasattr(zeros, "to_numpy") else zeros
    try:
        pairs = [] if table is None else list(table)
        is_mask = bool(pairs) and all(isinstance(entry, bool | np.bool_) for entry in pairs[0])
        well_formed = is_mask or all(len(pair) == 2 and not isinstance(pair, str) for pair in pairs)
    except TypeError:
        well_formed = False
    if not well_formed:
        raise InputError("zeros must be a list of pairs, such as [(0, 1)] or [('a', 'b')], or a boolean matrix.")
    if is_mask:
        mask = columns.matrix(zeros, "zeros") != 0
    else:
        for first, second in pairs:
            mask[columns.position(first, "zeros"), columns.position(second, "zeros")] = True
    if mask.diagonal().any():
        alone = columns.listed(np.flatnonzero(mask.diagonal()))
        raise InputError(f"zeros pairs {alone} with itself, but the diagonal of a precision is positive.")
    return mask | mask.T


def _spectrum(lower: Any, upper: Any, max_condition: Any, columns: Names) -> SpectralBounds:
    low = _bound(lower, "lower", columns)
    high = _bound(upper, "upper", columns)
    if high is not None and not is_definite(high):
        raise InputError("upper must be positive definite, since the covariance below it is.")
    if low is not None and high is not None and excess(low, high) > 1 + TOUCHING:
        raise InfeasibleError("The bounds 'lower' and 'upper' cannot hold together: lower exceeds upper.")
    ratio = None
    if max_condition is not None and not (_is_scalar(max_condition) and max_condition == np.inf):
        ratio = number(max_condition, "max_condition", 1, closed=True)
    if low is not None and high is not None and ratio is not None:
        least = largest_eigenvalue(low) * largest_eigenvalue(inverse_of(high))
        if least > ratio * (1 + TOUCHING):
            raise InfeasibleError(
                f"'max_condition' cannot hold together with 'lower' and 'upper', which force at least {least:.6g}."
            )
    scalars = tuple(name for name, bound in [("lower", lower), ("upper", upper)] if _is_scalar(bound))
    return SpectralBounds(len(columns), low if low is not None and low.any() else None, high, ratio, scalars)


def _bound(bound: Any, argument: str, columns: Names) -> Floats | None:
    if not _is_scalar(bound):
        return columns.semidefinite(bound, argument)
    if bound is None or (argument == "upper" and bound == np.inf):
        return None
    return number(float(read_array(bound, argument)), argument, 0, closed=True) * np.eye(len(columns))
