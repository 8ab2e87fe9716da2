"""The quadratic loss that stands for a problem near its fit, and the dispersion that goes with it."""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.evidence.rows import counted_rows, pearson, squared_residuals
from cvxstat.likelihoods.family import Family
from cvxstat.linalg.arrays import Explicit, compact, dense, weighted_sum, without_zeros
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.model import Model
from cvxstat.linear.objectives.sizes import exact_fit_value, loss_of_residuals
from cvxstat.linear.prepared import Prepared
from cvxstat.rows.observations import Observations

LEAST_DISPERSION = 1e-300  # that of a response which is 0 throughout
FULL_SHARE = 4.0  # times the mean information, from which a row counts fully towards the dispersion


@record
class WorkingLoss:
    """The data's `information` at θ, and Pearson's statistic `squares` on `n_rows` that no absorbed effect uses.

    A robust loss has little curvature or none, so its information is the one on which its standard errors rest. In
    large samples its estimate behaves as that of least squares with this information and this dispersion.
    """

    information: Quadratic
    squares: float
    n_rows: float
    dispersions: tuple[float, float]

    @classmethod
    def of(cls, prepared: Prepared, theta: Floats) -> Self:
        model, objective = prepared.model, prepared.objective
        data = objective.settled(theta).in_memory("Strengths cannot be chosen")
        n_rows = data.total_weight if model.counts_rows else len(data)
        n_rows -= 0 if data.effects is None else data.effects.n_parameters()
        least, most = dispersions = _dispersions(prepared, data)
        if model.reporting.is_robust:
            return cls(*_of_robust_loss(data, theta, model.counts_rows), n_rows, dispersions)
        information = objective.hessian(objective.at(theta))[0]
        if least == most:
            return cls(information, 0.0, n_rows, dispersions)
        eta = objective.fitted(theta).total(lambda _, eta: eta)
        if isinstance(model.reporting, Family):
            return cls(information, _family_squares(model.reporting, model, data, theta, eta), n_rows, dispersions)
        return cls(information, pearson(data, model.reporting.working(data, eta, 1.0)), n_rows, dispersions)


def _family_squares(family: Family, model: Model, data: Observations, theta: Floats, eta: Floats) -> float:
    """Pearson's statistic, made fit for rare and skewed responses.

    Rows count by their information, as they do in the terms. Otherwise one claim on a policy of a day flattens every
    term, and small cells hide the overdispersion of large ones. A cap keeps the largest from deciding it alone.
    """
    working = family.working(data, eta, 1.0)
    information = np.broadcast_to(working.information, len(data))
    counts, precisions = (data.weights, 1.0) if model.counts_rows else (1.0, data.weights)
    counts = np.broadcast_to(counts, len(data))
    curvature = precisions * information
    squares = precisions * squared_residuals(working)
    if model.pooled_priors:
        moves = _pooled_leverages(model, data, curvature, counts) * -working.slopes / without_zeros(information)
        squares *= _own_growth(family, eta, moves)
        pooled = np.zeros(len(theta))  # these follow a row's own response, so they must not decide its share
        for prior in model.pooled_priors:
            pooled[prior.positions] = theta[prior.positions]
        curvature = precisions * family.information(eta - data.predictor.change(pooled))
    shares = np.minimum(curvature / (FULL_SHARE * np.average(curvature, weights=counts) or 1.0), 1)
    return weighted_sum(squares * shares, counts) / (np.average(shares, weights=counts) or 1.0)


def _own_growth(family: Family, eta: Floats, moves: Floats) -> Floats:
    """The factor by which each row's own move of the fit has raised its mean, or for a share μ(1 − μ).

    A rare large claim raises its level's effect, and with it the variance by which its square is divided. Unless that
    is undone, the dispersion falls and the effects rise further, until they hold the noise. For counts and log odds the
    factor is the variance's own. For amounts it is less, since their variance without the row is too noisy to use.
    """
    here, without = family.mean_slope(eta), family.mean_slope(eta - moves)
    return np.divide(here, without, out=np.ones(len(eta)), where=without != 0)


def _pooled_leverages(model: Model, data: Observations, curvature: Floats, counts: Floats) -> Floats:
    """Each row's leverage on its own levels' effects, if the terms acted one after another."""
    predictor = data.predictor
    remainder = np.ones(len(data))
    for prior in model.pooled_priors:
        is_own = np.zeros(predictor.size)
        is_own[prior.positions] = 1
        entries = predictor.change(is_own)  # a row has one among the term's columns
        precisions = predictor.gradient(counts * curvature * entries) + prior.strength
        remainder *= 1 - curvature * entries * predictor.change(is_own / np.where(is_own, precisions, 1))
    return 1 - remainder


def _of_robust_loss(data: Observations, theta: Floats, counts_rows: bool) -> tuple[Quadratic, float]:
    working = data.likelihood.working(data, data.eta(theta), data.weights if counts_rows else 1.0)
    curvature = data.weights * working.information
    predictor = data.predictor if data.effects is None else data.effects.projected(data.predictor, curvature)[0]
    return Quadratic(matrix=predictor.gram(curvature)), pearson(data, working)


def _dispersions(prepared: Prepared, data: Observations) -> tuple[float, float]:
    """The range of φ. It is estimated wherever the default intervals do not believe the model's variance."""
    model, likelihood = prepared.model, prepared.model.reporting
    anything = max(exact_fit_value(prepared.objective) / len(data), LEAST_DISPERSION), np.inf
    if likelihood.has_dispersion:
        return anything
    if model.believes_variance or any(prior.term.rank >= len(data) for prior in model.pooled_priors):
        return 1.0, 1.0  # in the second case, an effect for each row is the model of overdispersion
    if likelihood.is_additive:
        return anything if model.stated_priors else (1.0, 1.0)  # beside a prior, a stated scale may be a convention
    has_relative_weights = isinstance(data.weights, np.ndarray) and not model.counts_rows
    if isinstance(likelihood, Family):
        rows = counted_rows(data, model.counts_rows)[0]
        if not likelihood.is_trusted(rows.y, False, False):
            return anything if has_relative_weights else (1.0, np.inf)
    design_effect = float(np.sum(np.square(data.weights)) / np.sum(data.weights)) if has_relative_weights else 1.0
    return design_effect, design_effect


def typical_curvature(prepared: Prepared) -> float:
    """The factor that takes the flat Hessian to about the information: 1, unless the loss is piecewise linear."""
    objective = prepared.objective
    if objective.is_smooth:
        return 1.0
    size = objective.first_residual or 1.0
    return loss_of_residuals(objective, size) / (len(objective.residuals) * size**2)


def free_entries(prepared: Prepared, theta: Floats) -> Indices:
    """Those of θ that no sparse prior holds at 0."""
    return np.flatnonzero((theta != 0) | ~prepared.may_vanish)


def shrinkage(penalty: Quadratic, variances: Floats, solve: Callable[[Floats], Floats]) -> Floats:
    """The diagonal of ``(H + S)⁻¹ penalty``, from that of the inverse: the degrees of freedom that priors take."""
    taken = np.zeros(len(variances)) if penalty.diagonal is None else variances * penalty.diagonal
    if penalty.root is not None:
        root = dense(penalty.root).T
        taken += np.sum(solve(root) * root, axis=1)
    return taken


def with_equalities(hessian: Quadratic, rows: Floats) -> Explicit:
    """A Hessian that is the same on the moves which the `rows` allow, and curves along those which they decide."""
    if not len(rows):
        return hessian.gram
    lengths = without_zeros(np.linalg.norm(rows / without_zeros(hessian.norms), axis=1))
    return (hessian + Quadratic(root=compact(sparse.csr_array(rows / lengths[:, None])))).gram
