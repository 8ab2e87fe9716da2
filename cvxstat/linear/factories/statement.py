"""What every factory does with the data that it has read."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError
from cvxstat.core.types import Mask
from cvxstat.data.dask.partitions import Partitions
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.data.model_data import ModelData
from cvxstat.data.sampling import Sampling, SurveyDesign, TimeSeries
from cvxstat.distributions import Distribution, Gaussian, Law, Uniform
from cvxstat.inference.evidence.base import Errors, read_errors
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.joint.conditional import ConditionalLogistic
from cvxstat.linalg.matrix import Matrix, Uncentred
from cvxstat.linear.factories.absorbing import conditioned, informative_rows, require_long_levels, with_effects
from cvxstat.linear.factories.partitioning import observe_partitions
from cvxstat.linear.factories.penalizing import placed, stated_priors, with_terms
from cvxstat.linear.model import Model
from cvxstat.linear.reporting.absorption import Absorption
from cvxstat.linear.reporting.presentation import Presentation
from cvxstat.rows.observations import Observations

WeightType = Literal["precision", "frequency"] | None
ErrorKind = Errors | None


def state(
    data: ModelData | Partitions,
    likelihood: Likelihood,
    prior: Any,
    *,
    errors: ErrorKind = None,
    weight_type: WeightType = None,
    outputs: Sequence[Hashable] | None = None,
    noise: Distribution | None = None,
) -> tuple[Model, Presentation]:
    """The model of `data`, which may be a view of the user's arrays, and the rest of its statement.

    `outputs` label the columns of ``coef`` where that is a matrix. `noise` is for the repr.
    """
    counts_rows = choice(weight_type, "weight_type", (None, "precision", "frequency")) == "frequency"
    errors = read_errors(errors)
    columns = data.columns
    priors = [] if prior is None else stated_priors(prior, columns, outputs)
    penalized = np.zeros(len(columns.names), bool)
    for one in priors:
        penalized[one.covered] = True
    for term in columns.penalized:
        penalized[term.ridge] = True
    show = partial(
        Presentation,
        classes=data.classes,
        errors=errors,
        counts_rows=counts_rows,
        outputs=outputs,
        noise=noise,
        prior=repr(prior) if priors else None,
    )
    n_outputs = None if outputs is None else len(outputs)
    if isinstance(data, Partitions):
        rows = observe_partitions(data, likelihood, penalized)
        shown = show(likelihood.title, partial(columns.variables, n_outputs, outputs), n_dropped=data.n_dropped)
    else:
        data, rows, absorption = _observe(data, likelihood, penalized, errors, counts_rows)
        columns = data.columns if data.columns.fitted is not None else data.columns.on(_own_columns(rows))
        shown = show(
            f"conditional {likelihood.title}" if isinstance(rows.likelihood, ConditionalLogistic) else likelihood.title,
            partial(columns.variables, n_outputs, outputs),
            points=data.points,
            clusters=data.clusters,
            sampling=data.sampling,
            n_dropped=data.n_dropped,
            offset=0.0 if data.offset is None else data.offset,
            absorption=absorption,
        )
    placed_priors = tuple([placed(one, rows.layout) for one in priors])
    model = Model(rows, placed_priors, columns, counts_rows, believes_variance=errors == "model")
    return with_terms(model) if columns.penalized else model, shown


def _observe(
    data: ModelData, likelihood: Likelihood, penalized: Mask, errors: ErrorKind, counts_rows: bool
) -> tuple[ModelData, Observations, Absorption | None]:
    """Of rows in memory, those that are informative, their observations, and what is absorbed."""
    absorption = None
    if data.absorbed:
        data, likelihood, absorption = informative_rows(data, likelihood, errors, counts_rows)
        if (conditional := conditioned(data, likelihood, counts_rows)) is not None:
            data, likelihood = replace(data, absorbed=()), conditional
    weights = 1.0 if data.weights is None else data.weights
    offset = 0.0 if data.offset is None else data.offset
    observations = likelihood.observe(data.X, data.y, weights, offset, data.columns.has_intercept, penalized)
    if data.absorbed:
        observations = with_effects(observations, data)
        require_long_levels(observations, errors, counts_rows)
    if data.sampling is not None:
        _require_known_errors(data.sampling, errors, counts_rows)
    return data, observations, absorption


def _require_known_errors(sampling: Sampling, errors: ErrorKind, counts_rows: bool) -> None:
    is_survey = isinstance(sampling, SurveyDesign)
    if is_survey and counts_rows:
        raise InputError('weight_type="frequency" cannot go with strata or a calibration, whose rows are the sample.')
    has_lags = isinstance(sampling, TimeSeries) and sampling.lags is not None
    if errors in ("HC2", "HC3") and (is_survey or has_lags):
        raise InputError(f"errors={errors!r} is not offered with lags, strata or a calibration. Leave it out.")


def checked_law(law: Any, data: ModelData | Partitions, has_prior: bool) -> Law:
    """The law of the noise on the rows that are used."""
    if not isinstance(law, Law):
        raise InputError(f"noise must be a distribution, such as Laplace(scale=1), not {law!r}.")
    is_correlated = isinstance(law, Gaussian) and law.cov is not None
    if is_correlated or law.shape:
        law = _on_used_rows(law.broadcast_to((data.n_given,), "the noise"), data, is_correlated)
    if data.is_weighted and (is_correlated or isinstance(law, Uniform)):
        raise InputError(f"weights have no meaning with noise {law!r}. Put each row's accuracy in the noise itself.")
    if law.scale is None and has_prior and not is_correlated:
        raise InputError(f"With a prior, the noise needs its {law.scale_name} too: their ratio decides the answer.")
    if law.scale is not None and not np.all(np.isfinite(law.scale) & (law.scale != 0)):
        raise InputError(f"The noise's {law.scale_name} must be finite and not 0.")
    return law


def _on_used_rows(law: Law, data: ModelData | Partitions, is_correlated: bool) -> Law:
    if isinstance(data, ModelData):
        law.require_rows(data.index, "the noise")
        return law if data.rows is None else law.take(data.rows)
    if is_correlated or math.prod(law.shape) > 1:
        raise needs_compute("Noise that differs by row cannot be fitted", "Give weights or an offset instead. ")
    return law


def _own_columns(observations: Observations) -> Matrix:
    """X, read back from the model's centred copy of it, so that a problem holds only one."""
    layout = observations.layout
    positions = layout.last_output
    if observations.predictor.is_single:
        return Uncentred(observations.predictor.indices[0].matrix, layout.centre[positions])
    first = positions[:1].tolist()
    holders = (index for index in observations.predictor.indices if index.positions[:1].tolist() == first)
    matrix = next(holders, observations.predictor.indices[0]).matrix
    return Uncentred(matrix, layout.centre[positions])
