"""From certified parameters to the `Fit` that the user reads."""

from functools import partial

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.inference.absorbed import FittedEffects
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.fit import Fit
from cvxstat.inference.inference import Inference
from cvxstat.inference.reports.fitted_rows import sample_of
from cvxstat.linear.estimate import Estimate
from cvxstat.linear.presentation import Presentation
from cvxstat.linear.prices import n_free_parameters, prices_of
from cvxstat.linear.refits.relaxing import relaxed_fit
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Rows


def fit_of(found: Estimate, shown: Presentation, run: Run) -> Fit:
    """The result of a solve."""
    model, objective = found.prepared.model, found.prepared.objective
    likelihood = model.reporting
    with np.errstate(all="ignore"):  # an answer that is not certified can be anything
        rows = objective.settled(found.theta)
        scale = None if shown.mixing is not None else likelihood.scale(objective.fitted(found.theta), shown.counts_rows)
        variables = reported_variables(found.prepared, found.theta)
        prices = prices_of(found)
        absorbed = FittedEffects() if shown.absorption is None else shown.absorption.of_fit(rows, found.theta)
    coef, intercepts = model.layout.split(variables)
    has_thresholds = len(intercepts) > 0 and not model.columns.has_intercept
    n_absorbed = 0 if rows.effects is None else rows.effects.n_parameters()
    n_estimated = None if model.priors else n_free_parameters(found) + n_absorbed
    n_nuisance = likelihood.n_nuisance if found.scale is None else 1
    certified = run.conclude(found.certificate, found.method, prices)
    is_optimal = certified["status"] == "optimal"
    optimum = _optimum(found, rows, shown)
    return Fit(
        **certified,
        coef=coef,
        intercept=_intercept(np.zeros(0) if has_thresholds else intercepts, coef),
        thresholds=intercepts if has_thresholds else None,
        effects=absorbed.values,
        n_obs=len(rows),
        n_dropped=shown.n_dropped,
        scale=found.scale if found.scale is not None and likelihood.shown_theta is None else scale,
        theta=likelihood.shown_theta,
        _n_params=None if n_estimated is None else n_estimated + n_nuisance,
        classes=shown.classes,
        _columns=model.columns,
        _inference=Inference(variables[optimum.order], optimum, found.prepared.constraints, optimum.order, is_optimal),
        _sample=sample_of(optimum, shown.offset, shown.mixing, n_estimated),
        _likelihood=likelihood,
        _outputs=shown.outputs,
        _shapes=shown.shapes,
        _points=shown.points,
        _absorbed=absorbed,
    )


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
