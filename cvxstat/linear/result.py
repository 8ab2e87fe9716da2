"""From certified parameters to the `Fit` that the user reads."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from cvxstat.core.clock import Deadline
from cvxstat.core.errors import AccuracyWarning
from cvxstat.core.types import Floats
from cvxstat.inference.absorbed import FittedEffects
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.fit import Fit
from cvxstat.inference.inference import Inference
from cvxstat.inference.reports.fitted_rows import sample_of
from cvxstat.inference.sample import UNSETTLED, Later, Sample, Smoothing
from cvxstat.linear.checking import Estimate
from cvxstat.linear.model import Model
from cvxstat.linear.refits.relaxing import relaxed_fit
from cvxstat.linear.reporting.presentation import Presentation
from cvxstat.linear.reporting.prices import binding_normals, n_free_parameters, prices_of
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.linear.smoothing.report import pooled_effects, smoothing_of
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Observations, Rows


@np.errstate(all="ignore")  # an answer that is not certified can be anything
def fit_of(found: Estimate, shown: Presentation, run: Run) -> Fit:
    """The result of a solve. What it works out later must not refer to `found`, which holds the solve's work."""
    prepared, theta = found.prepared, found.theta
    model = prepared.model
    likelihood = model.reporting
    is_cut_short = run.expired and not found.certificate.meets(run.tol)
    with Deadline(0) if is_cut_short else nullcontext():
        rows = prepared.objective.settled(theta)
    variables = reported_variables(prepared, theta)
    prices = prices_of(found)
    absorbed = FittedEffects() if shown.absorption is None else shown.absorption.of_fit(rows, theta)
    certified = run.conclude(found.certificate, found.method, prices)
    all_coef, intercepts = model.layout.split(variables.copy())
    coef = all_coef[: model.columns.n_ordinary]
    has_thresholds = len(intercepts) > 0 and not model.columns.has_intercept
    n_absorbed = 0 if rows.effects is None else rows.effects.n_parameters()
    n_estimated = None if model.priors else n_free_parameters(found) + n_absorbed
    n_nuisance = likelihood.n_nuisance if found.scale is None else 1
    effects = {name: values.copy() for name, values in absorbed.values.items()}  # `predict` reads the originals
    smoothing = None
    if model.term_priors:
        effects = effects | pooled_effects(model, all_coef, shown.outputs)
        smoothing = Later(partial(smoothing_of, model, theta, binding_normals(found), n_nuisance))
        if not all(prior.is_settled for prior in model.term_priors):
            warnings.warn(UNSETTLED, AccuracyWarning, stacklevel=6)

    def details() -> tuple[Inference, Sample]:
        optimum = _optimum(model, rows, theta, shown)
        sample = sample_of(optimum, shown.offset, shown.mixing, n_estimated, shown.checks)
        inference = Inference(variables[optimum.order], optimum, constraints, optimum.order, is_optimal)
        return inference, sample if smoothing is None else replace(sample, smoothing=smoothing)

    constraints, is_optimal = prepared.constraints, certified["status"] == "optimal"
    if found.scale is not None and likelihood.shown_theta is None:
        scale = Later.known(found.scale)
    else:
        scale = Later(partial(_scale, model, rows, theta, shown, smoothing, bool(prices.binding)))
    if not isinstance(rows, Observations):  # files can change, and a cluster can close
        scale = Later.known(scale.value)
    fit = Fit(
        **certified,
        coef=coef,
        intercept=_intercept(np.zeros(0) if has_thresholds else intercepts, coef),
        thresholds=intercepts if has_thresholds else None,
        effects=effects,
        n_obs=len(rows),
        n_dropped=shown.n_dropped,
        theta=likelihood.shown_theta,
        classes=shown.classes,
        _scale=scale,
        _n_params=None if n_estimated is None else n_estimated + n_nuisance,
        _columns=model.columns,
        _details=Later(details),
        _likelihood=likelihood,
        _outputs=shown.outputs,
        _shapes=shown.shapes,
        _points=shown.points,
        _absorbed=absorbed,
    )
    return fit if shown.extended is None else shown.extended(fit, _optimum(model, rows, theta, shown))


def _scale(
    model: Model, rows: Rows, theta: Floats, shown: Presentation, smoothing: Later[Smoothing] | None, is_bound: bool
) -> float | None:
    """The likelihood's own. Beside smooth terms, Gaussian noise has REML's, which counts their degrees of freedom."""
    likelihood = model.reporting
    if shown.mixing is not None:
        return None
    fitted = rows.at(theta)
    scale = likelihood.scale(fitted, shown.counts_rows)
    is_gaussian = likelihood.is_additive and likelihood.has_dispersion and not likelihood.is_robust
    if scale is None or smoothing is None or not is_gaussian:
        return scale
    chosen = [prior.dispersion for prior in model.term_priors if prior.term.strength is None and prior.is_settled]
    if chosen and not is_bound:
        return chosen[0] ** 0.5
    size = fitted.sample_size(shown.counts_rows)
    return scale * (size / max(size - smoothing.value.edf, 1.0)) ** 0.5


def _intercept(intercepts: Floats, coef: Floats) -> float | Floats:
    if coef.ndim == 1:
        return float(intercepts[0]) if len(intercepts) else 0.0
    return intercepts if len(intercepts) else np.zeros(coef.shape[1])


def _optimum(model: Model, rows: Rows, theta: Floats, shown: Presentation) -> Optimum:
    return Optimum(
        data=rows,
        theta=theta,
        order=model.layout.order,
        refit=partial(relaxed_fit, model),
        priors=model.priors,
        believes_priors=shown.believes_priors,
        errors=shown.errors,
        clusters=shown.clusters,
        sampling=shown.sampling,
        counts_rows=shown.counts_rows,
    )
