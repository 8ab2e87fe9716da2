"""Regression with additive noise, and with none."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.types import Missing
from cvxstat.data.dask.partitions import Partitions, read_rows
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.data.model_data import ModelData, read_model
from cvxstat.distributions import Distribution, Gaussian, Penalty, Uniform
from cvxstat.likelihoods.additive.exact import Exact
from cvxstat.likelihoods.additive.minimax import BoundedNoise, with_peak
from cvxstat.likelihoods.additive.noise import SmoothNoise, noise_of
from cvxstat.likelihoods.additive.penalty import PenaltyNoise
from cvxstat.linalg.matrix import Dense
from cvxstat.linear.factories.responses import is_matrix, regression_of_responses
from cvxstat.linear.factories.statement import ErrorKind, WeightType, checked_law, state
from cvxstat.linear.model import Model
from cvxstat.linear.problem import LinearProblem
from cvxstat.linear.responses.problem import ResponsesProblem
from cvxstat.priors.reading import PriorArgument
from cvxstat.rows.predictor import Predictor

_GAUSSIAN = Gaussian()


def regression(
    X: Any,
    y: Any,
    /,
    *,
    noise: Distribution = _GAUSSIAN,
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
) -> LinearProblem | ResponsesProblem:
    """Maximum likelihood or MAP regression under any noise law.

    Minimise ``Σ wᵢ φ(rᵢ) + Σ φ_prior(xⱼ)`` over the coefficients x and the intercept, where
    ``r = y - offset - intercept - X x`` and φ is the noise's penalty. `Uniform` noise with no prior gives the minimax
    fit, whose objective is ``max abs(r)``; with a prior it is the constraint ``abs(r) <= half_width``.

    Parameters
    ----------
    X, y : array, sparse matrix or frame, and vector; or str and frame
        The columns and the response, or a formula and its data. A formula is code: never take one from a stranger.
        A matrix `y` has one response in each column.
    noise : Distribution
        The law of the errors. Without a scale, the objective is that at scale 1, and the scale is estimated.
    prior : Distribution, GroupLaplace, or a list of them, optional
        The law of the coefficients, without the intercept. It needs its scale, and the noise's. The penalties of a
        list add. A coefficient is free if its scale is infinite, or if a dict of scales leaves it out.
    intercept : bool, optional
        By default a formula decides, and arrays and frames get one.
    weights : vector or str, or the result of `calibrate`, optional
        A weight for each row, or the name of their column. A zero weight drops its row.
    weight_type : {"precision", "frequency"}, optional
        Weights count rows only if they are frequencies. Otherwise only their ratios matter to the default intervals.
    offset : vector or str, optional
        A known part of the response, or the name of its column.
    errors : {"model", "HC0", "HC1", "HC2", "HC3"}, optional
        The kind of standard errors. The default does not rely on the model's variance.
    cluster : vector or str, or a list of two, optional
        Rows of the same cluster may have correlated errors.
    strata : vector or str, optional
        The strata of a survey, in each of which rows or clusters were sampled apart.
    time : vector or str, optional
        Each row's time. Rows that are near in time may have correlated errors, within a unit of a panel or across.
    lags : int, optional
        With `time`, use Newey and West's covariance over so many periods.
    missing : {"raise", "drop"}
        What to do about rows with NaN.

    Returns
    -------
    LinearProblem
        Or for a matrix `y`, a problem whose ``b`` is columns × responses, and whose result is a `ResponsesFit`.

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 5, 7, 100]}
    >>> fit = cs.regression("y ~ x", data, noise=cs.Laplace()).solve()
    >>> fit.status, fit.params.round(9), round(fit.dual_value, 9)
    ('optimal', array([1., 2.]), 91.0)
    """
    options = {"intercept": intercept, "missing": missing, "weights": weights, "offset": offset}
    options |= {"cluster": cluster, "strata": strata, "time": time, "lags": lags}
    if not isinstance(X, str) and is_matrix(y):
        return regression_of_responses(X, y, noise, prior, weight_type, options | {"errors": errors})
    data = read_rows(X, y, **options)
    if isinstance(noise, Penalty):
        noise = _checked_penalty(noise, data)
        likelihood = PenaltyNoise(noise)
    else:
        noise = checked_law(noise, data, has_prior=prior is not None)
        likelihood = BoundedNoise(noise) if isinstance(noise, Uniform) else noise_of(noise)
    if weight_type == "precision" and not isinstance(noise, Gaussian):
        raise InputError('weight_type="precision" is for Gaussian noise. Give other noise a scale for each row.')
    model, shown = state(data, likelihood, prior, errors=errors, weight_type=weight_type, noise=noise)
    if isinstance(noise, Uniform) and not model.priors:
        model = replace(model, observations=with_peak(model.observations))
    if isinstance(noise, Gaussian) and noise.cov is not None:
        if shown.absorption is not None:
            raise InputError("Effects cannot be absorbed under noise Gaussian(cov=...). Write them as C(...) terms.")
        if shown.clusters or shown.sampling:
            raise InputError(
                "cluster has no meaning with noise Gaussian(cov=...), which states every correlation. Nor have time "
                "and strata."
            )
        return LinearProblem(_decorrelated(model, noise), replace(shown, mixing=noise.cholesky))
    return LinearProblem(model, shown)


def perfect_measurements(A: Any, y: Any, /, *, prior: PriorArgument) -> LinearProblem:
    """The likeliest x, under a prior, that reproduces noiseless measurements.

    Minimise ``Σ φ_prior(xⱼ)`` subject to ``A x = y``. A `Laplace` prior gives basis pursuit, and a `Gaussian` one the
    solution of least norm. Measurements that contradict each other raise `InfeasibleError`.

    Parameters
    ----------
    A, y : array, sparse matrix or frame, and vector
        The measurements. There is no intercept.
    prior : Distribution, GroupLaplace, or a list of them
        The law of x, with its scale.

    Returns
    -------
    LinearProblem

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.perfect_measurements([[1, 2, 4]], [8], prior=cs.Laplace(scale=1)).solve().coef.round(9)
    array([0., 0., 2.])
    """
    model, shown = state(read_model(A, y, intercept=False, argument="A", copy=False), Exact(), prior)
    if not model.priors:
        raise InputError("perfect_measurements needs a prior with a finite scale, such as prior=Laplace(scale=1).")
    return LinearProblem(model, shown)


def _checked_penalty(penalty: Penalty, data: ModelData | Partitions) -> Penalty:
    if isinstance(data, Partitions):
        raise needs_compute("A Penalty on the residuals cannot be fitted")
    residuals = cp.Variable(len(data.y))
    frozen = penalty.frozen_on(residuals)
    frozen.cvxpy_penalty(residuals, data.weights)  # fail now, not in solve
    return frozen


def _decorrelated(model: Model, noise: Gaussian) -> Model:
    """Generalised least squares, as ordinary least squares on rows that are independent with variance 1."""
    data = model.observations.in_memory("Correlated noise cannot be fitted")
    white = Gaussian(loc=noise.whiten(np.broadcast_to(noise.loc, len(data))), scale=1.0)
    predictor = Predictor.single(Dense(noise.whiten(data.predictor.indices[0].matrix.to_dense())))
    observations = replace(data, likelihood=SmoothNoise(white), predictor=predictor, y=noise.whiten(data.y))
    return replace(model, observations=observations)
