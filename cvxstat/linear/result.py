"""From certified parameters to the `Fit` that the user reads."""

from functools import partial

import numpy as np

from cvxstat.core.types import Array
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.fit import Fit
from cvxstat.inference.inference import Inference
from cvxstat.inference.reports.goodness import Goodness
from cvxstat.inference.sample import Later, Sample
from cvxstat.linear.estimate import Estimate
from cvxstat.linear.presentation import Presentation
from cvxstat.linear.prices import n_free_parameters, prices_of
from cvxstat.linear.refits.relaxing import relaxed_fit
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Observations, Rows


def fit_of(found: Estimate, shown: Presentation, run: Run) -> Fit:
    """The result of a solve."""
    model, objective = found.prepared.model, found.prepared.objective
    likelihood = model.likelihood
    with np.errstate(all="ignore"):  # an answer that is not certified can be anything
        rows = objective.settled(found.theta)
        scale = None if shown.mixing is not None else likelihood.scale(objective.fitted(found.theta), shown.counts_rows)
        variables = reported_variables(found.prepared, found.theta)
        prices = prices_of(found)
    coef, intercepts = model.layout.split(variables)
    has_thresholds = len(intercepts) > 0 and not model.columns.has_intercept
    n_absorbed = 0 if rows.effects is None else rows.effects.n_parameters()
    n_estimated = None if model.priors else n_free_parameters(found) + n_absorbed
    n_nuisance = likelihood.n_nuisance if found.scale is None else 1
    certified = run.conclude(found.certificate, found.method, prices)
    return Fit(
        **certified,
        coef=coef,
        intercept=_intercept(np.zeros(0) if has_thresholds else intercepts, coef),
        thresholds=intercepts if has_thresholds else None,
        effects=_effects(rows, found.theta, shown),
        n_obs=len(rows),
        n_dropped=shown.n_dropped,
        scale=found.scale if found.scale is not None and likelihood.shown_theta is None else scale,
        theta=likelihood.shown_theta,
        n_params=None if n_estimated is None else n_estimated + n_nuisance,
        classes=shown.classes,
        _columns=model.columns,
        _inference=_inference(found, rows, shown, variables, is_optimal=certified["status"] == "optimal"),
        _sample=_sample(rows, found.theta, shown, n_estimated),
        _likelihood=likelihood,
        _outputs=shown.outputs,
        _points=shown.points,
        _absorption={} if shown.absorption is None else shown.absorption.facts(),
    )


def params_order(n_variables: int, n_intercepts: int) -> Array:
    """Where each of a fit's ``params``, which begin with the intercepts, lies among the variables, which end so."""
    return (np.arange(n_variables) - n_intercepts) % n_variables


def _intercept(intercepts: Array, coef: Array) -> float | Array:
    if coef.ndim == 1:
        return float(intercepts.sum())
    return intercepts if len(intercepts) else np.zeros(coef.shape[1])


def _effects(rows: Rows, theta: Array, shown: Presentation) -> dict:
    if rows.effects is None or shown.absorption is None:
        return {}
    unit = 1 / theta[-1] if rows.layout.is_perspective else 1.0
    return {name: unit * values for name, values in shown.absorption.labelled(rows.effects).items()}


def _inference(found: Estimate, rows: Rows, shown: Presentation, variables: Array, is_optimal: bool) -> Inference:
    model = found.prepared.model
    order = params_order(len(variables), len(model.layout.intercepts))
    refit = partial(relaxed_fit, model)
    optimum = Optimum(rows, found.theta, order, refit, model.priors, shown.errors, shown.clusters, shown.counts_rows)
    return Inference(variables[order], optimum, found.prepared.constraints, order, is_optimal)


def _sample(rows: Rows, theta: Array, shown: Presentation, n_estimated: int | None) -> Sample:
    is_here = isinstance(rows, Observations)
    return Sample(
        size=rows.total_weight if shown.counts_rows else len(rows),
        residuals=Later(partial(_residuals, rows, theta, shown.mixing)) if is_here else Later.known(None),
        loglik=Later(partial(_log_likelihood, rows, theta, shown.counts_rows, shown.mixing)),
        goodness=Later(partial(Goodness.of, rows, theta, shown.counts_rows)),
        weights=rows.weights if is_here else 1.0,
        offset=shown.offset,
        mean_weight=1.0 if shown.counts_rows else rows.total_weight / len(rows),
        n_estimated=n_estimated,
        entries=rows.entries if is_here else np.inf,
    )


def _residuals(data: Observations, theta: Array, mixing: Array | None) -> Array:
    residuals = data.likelihood.residuals(data, data.eta(theta))
    return residuals if mixing is None else mixing @ residuals


def _log_likelihood(rows: Rows, theta: Array, counts_rows: bool, mixing: Array | None) -> float | None:
    value = rows.likelihood.log_likelihood(rows.at(theta), counts_rows)
    return value if mixing is None or value is None else value - float(np.log(mixing.diagonal()).sum())
