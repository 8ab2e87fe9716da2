"""From certified parameters to the `Fit` that the user reads."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from cvxstat.core.errors import AccuracyWarning
from cvxstat.core.types import Floats
from cvxstat.inference.absorbed import FittedEffects
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.fit import Fit
from cvxstat.inference.inference import Inference
from cvxstat.inference.reports.fitted_rows import sample_of
from cvxstat.inference.sample import UNSETTLED, Later, Sample
from cvxstat.inference.survival.baseline import Baseline
from cvxstat.inference.survival.fit import CoxFit
from cvxstat.likelihoods.joint.cox import Cox
from cvxstat.linalg.arrays import weighted_sum
from cvxstat.linear.checking import Estimate
from cvxstat.linear.refits.relaxing import relaxed_fit
from cvxstat.linear.reporting.presentation import Presentation
from cvxstat.linear.reporting.prices import binding_normals, n_free_parameters, prices_of
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.linear.smoothing.report import pooled_effects, smoothing_of
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Rows


def fit_of(found: Estimate, shown: Presentation, run: Run) -> Fit:
    """The result of a solve."""
    model, objective = found.prepared.model, found.prepared.objective
    likelihood = model.reporting
    is_cut_short = run.expired and not found.certificate.meets(run.tol)
    limit = objective.limited_by(run) if is_cut_short else nullcontext()
    with np.errstate(all="ignore"), limit:  # an answer that is not certified can be anything
        rows = objective.settled(found.theta)
        scale = None if shown.mixing is not None else likelihood.scale(objective.fitted(found.theta), shown.counts_rows)
        variables = reported_variables(found.prepared, found.theta)
        prices = prices_of(found)
        absorbed = FittedEffects() if shown.absorption is None else shown.absorption.of_fit(rows, found.theta)
    all_coef, intercepts = model.layout.split(variables)
    coef = all_coef[: model.columns.n_ordinary]
    has_thresholds = len(intercepts) > 0 and not model.columns.has_intercept
    n_absorbed = 0 if rows.effects is None else rows.effects.n_parameters()
    n_estimated = None if model.priors else n_free_parameters(found) + n_absorbed
    n_nuisance = likelihood.n_nuisance if found.scale is None else 1
    certified = run.conclude(found.certificate, found.method, prices)
    is_optimal = certified["status"] == "optimal"
    optimum = _optimum(found, rows, shown)
    sample = sample_of(optimum, shown.offset, shown.mixing, n_estimated)
    if model.term_priors:
        smoothing = Later(partial(smoothing_of, model, found.theta, binding_normals(found), n_nuisance))
        sample = replace(sample, smoothing=smoothing)
        is_settled = all(prior.is_settled for prior in model.term_priors)
        if is_settled or not run.expired:  # the degrees of freedom cost as much as a round of the search
            scale = _restricted_scale(found, scale, sample, bool(prices.binding))
        if not is_settled:
            warnings.warn(UNSETTLED, AccuracyWarning, stacklevel=5)
    return _kind_of_fit(rows, found.theta, shown.counts_rows)(
        **certified,
        coef=coef,
        intercept=_intercept(np.zeros(0) if has_thresholds else intercepts, coef),
        thresholds=intercepts if has_thresholds else None,
        effects=absorbed.values | pooled_effects(model, all_coef, shown.outputs),
        n_obs=len(rows),
        n_dropped=shown.n_dropped,
        scale=found.scale if found.scale is not None and likelihood.shown_theta is None else scale,
        theta=likelihood.shown_theta,
        _n_params=None if n_estimated is None else n_estimated + n_nuisance,
        classes=shown.classes,
        _columns=model.columns,
        _inference=Inference(variables[optimum.order], optimum, found.prepared.constraints, optimum.order, is_optimal),
        _sample=sample,
        _likelihood=likelihood,
        _outputs=shown.outputs,
        _shapes=shown.shapes,
        _points=shown.points,
        _absorbed=absorbed,
    )


def _kind_of_fit(rows: Rows, theta: Floats, counts_rows: bool) -> Callable[..., Fit]:
    if not isinstance(rows.likelihood, Cox):
        return Fit
    data = rows.in_memory("Risk sets cannot be formed")
    n_events = weighted_sum(data.y[:, 1], data.weights if counts_rows else 1.0)
    return partial(CoxFit, n_events=n_events, _baseline=Later(partial(Baseline.of, data, theta)))


def _restricted_scale(found: Estimate, scale: float | None, sample: Sample, is_bound: bool) -> float | None:
    """Gaussian noise's scale as REML has it: the residuals' squares over their degrees of freedom."""
    model = found.prepared.model
    if (
        scale is None
        or model.reporting.is_robust
        or not (model.reporting.is_additive and model.reporting.has_dispersion)
    ):
        return scale
    chosen = [prior.dispersion for prior in model.term_priors if prior.term.strength is None and prior.is_settled]
    if chosen and not is_bound:
        return chosen[0] ** 0.5
    smoothing = sample.smoothing.value
    assert smoothing is not None
    return scale * (sample.size / max(sample.size - smoothing.edf, 1.0)) ** 0.5


def _intercept(intercepts: Floats, coef: Floats) -> float | Floats:
    if coef.ndim == 1:
        return float(intercepts.sum())
    return intercepts if len(intercepts) else np.zeros(coef.shape[1])


def _optimum(found: Estimate, rows: Rows, shown: Presentation) -> Optimum:
    model = found.prepared.model
    return Optimum(
        data=rows,
        theta=found.theta,
        order=model.layout.order,
        refit=partial(relaxed_fit, model),
        priors=model.priors,
        believes_priors=shown.believes_priors,
        errors=shown.errors,
        clusters=shown.clusters,
        sampling=shown.sampling,
        counts_rows=shown.counts_rows,
    )
