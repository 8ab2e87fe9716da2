"""How well a model fits its rows: the deviance, Pearson's statistic and R²."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.inference.evidence.rows import counted_rows, pearson
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.linalg.descent import NewtonModel, minimize_by_newton
from cvxstat.rows.observations import Observations, Rows

LEAST_FALL = 1e-14  # the relative fall in the loss that the next step promises


@dataclass(frozen=True)
class Goodness:
    """Each is None where the likelihood does not define it."""

    deviance: float | None = None
    pearson: float | None = None
    null_deviance: float | None = None

    @classmethod
    def of(cls, rows: Rows, theta: Floats, counts_rows: bool) -> Self:
        if not isinstance(rows.likelihood, SmoothLikelihood):
            return cls()
        deviance, statistic, start = rows.at(theta).total(partial(_measures, counts_rows))
        if deviance is None:
            return cls()
        with np.errstate(all="ignore"):  # with no intercept, the null model may be outside the domain
            return cls(deviance, statistic, _null_deviance(rows, start / rows.total_weight))

    @property
    def r_squared(self) -> float | None:
        if self.deviance is None or self.null_deviance is None or not 0 < self.null_deviance < np.inf:
            return None
        return 1 - self.deviance / self.null_deviance


def _measures(counts_rows: bool, data: Observations, eta: Floats) -> tuple[float | None, float | None, Floats]:
    """The deviance, Pearson's statistic, and the total weight times a start for the null model's intercepts."""
    likelihood = data.likelihood
    statistic = _pearson(counts_rows, data, eta) if data.predictor.is_single else None
    start = likelihood.start(data)[_intercepts(data)]
    if _has_absorbed_constant(data):
        start = np.append(start, likelihood.null_intercept(data))
    return likelihood.deviance(data, eta), statistic, data.total_weight * start


def _pearson(counts_rows: bool, data: Observations, eta: Floats) -> float:
    """Where the degrees of freedom count a proportion's trials, so must the statistic."""
    data, rows = counted_rows(data, counts_rows)
    return pearson(data, data.likelihood.working(data, eta[rows], 1.0))


def _intercepts(data: Observations) -> Indices:
    return np.setdiff1d(np.arange(data.layout.size), data.layout.coefficients)


def _has_absorbed_constant(data: Observations) -> bool:
    return data.effects is not None and data.effects.spans_constant


def _null_deviance(rows: Rows, start: Floats) -> float:
    """The deviance at the best intercepts, with every coefficient and absorbed effect at 0."""

    @cache  # each is a pass over the rows
    def model_at(*point: float) -> NewtonModel:
        deviance, gradient, hessian = rows.parts.total(partial(_null_sums, np.array(point)))
        if not len(point) or not np.isfinite(hessian).all():
            return NewtonModel(deviance / 2, lambda: (np.zeros(len(point)), 0.0))
        step: Floats = -np.linalg.lstsq(hessian, gradient)[0].astype(float)
        return NewtonModel(deviance / 2, lambda: (step, float(-gradient @ step)))

    best = minimize_by_newton(lambda point: model_at(*point), start, LEAST_FALL * model_at(*start).value)
    return 2 * model_at(*best).value


def _null_sums(point: Floats, data: Observations) -> tuple[float, Floats, Floats]:
    """The deviance of a null model, and the gradient and the Hessian of its loss in its intercepts."""
    likelihood, predictor = data.likelihood, data.predictor
    assert isinstance(likelihood, SmoothLikelihood)
    eta = predictor.eta(np.zeros(predictor.size))
    moves = [predictor.change(np.eye(1, predictor.size, j)[0]) for j in _intercepts(data)]
    moves += [np.ones(eta.shape)] * _has_absorbed_constant(data)
    moves = np.reshape(moves, (len(point), data.n_indices, len(data)))
    eta += np.tensordot(point, moves, 1).reshape(eta.shape)
    slopes, curvature = likelihood.derivatives(data.y, eta)
    curvature = np.broadcast_to(data.weights * curvature, (data.n_indices, data.n_indices, len(data)))
    gradient = np.tensordot(moves, np.reshape(data.weights * slopes, (data.n_indices, -1)))
    hessian = np.tensordot(moves, (curvature.transpose(2, 0, 1) @ moves.T).swapaxes(0, 1))
    deviance = likelihood.deviance(data, eta)
    assert deviance is not None
    return deviance, gradient, hessian
