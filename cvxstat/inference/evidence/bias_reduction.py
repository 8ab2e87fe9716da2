"""Firth's (1993) estimate, about which intervals hold where the maximum likelihood estimate is biased or infinite.

It minimises ``loss - ½ log det(information)``. That removes the first-order bias of logistic and Poisson regression,
and is finite under separation for the other links too (Kosmidis and Firth, 2021).
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from cvxstat.core.types import Floats
from cvxstat.inference.covariances.bread import Bread
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.family import LogLinear
from cvxstat.linalg.arrays import Explicit, dense, weighted_sum
from cvxstat.linalg.descent import NewtonModel, minimize_by_newton
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.rows.observations import Observations, Rows

INFORMATION_STEP = 1e-4  # in η, for the slope of the information
SETTLED = 1e-8  # the squared length of a step, in standard errors


@dataclass(frozen=True, eq=False)
class PenalizedLikelihood:
    """A smooth loss, its Gaussian priors and Jeffreys' penalty, where ``equalities @ θ`` is as at `theta`."""

    rows: Rows
    theta: Floats
    priors: tuple[SmoothPrior, ...]
    equalities: Floats
    dispersion: float

    def bias(self) -> float:
        """The first-order bias at `theta`, in standard errors, of the entry of θ for which that is greatest."""
        information = self._sums(self.theta)[2]
        try:
            inverse = self._inverse(linalg.cholesky(information))
        except linalg.LinAlgError:
            return np.inf
        biases = inverse @ self.rows.at(self.theta).total(partial(_penalty_slope, inverse))
        variances = inverse.diagonal()
        return float(
            np.sqrt(self.dispersion * np.max(biases[variances > 0] ** 2 / variances[variances > 0], initial=0))
        )

    def minimizer(self) -> Floats:
        """From the fit with no coefficients, since `theta` may be far out, where there is next to no curvature."""
        null = self.rows.parts.total(_weighted_start) / self.rows.total_weight
        start = self._basis.T @ (self._metric @ (null - self.theta))
        return self.theta + self._basis @ minimize_by_newton(self._model, start, SETTLED * self.dispersion)

    @cached_property
    def _prior_hessian(self) -> Floats:
        size = len(self.theta)
        return sum((dense(prior.hessian(self.theta).gram) for prior in self.priors), np.zeros((size, size)))

    @cached_property
    def _metric(self) -> Floats:
        return dense(self.rows.parts.total(_plain_gram)) + self._prior_hessian

    @cached_property
    def _basis(self) -> Floats:
        """Orthonormal moves that the equalities allow and the rows or priors see."""
        return Bread.of(Quadratic(matrix=self._metric), self.equalities).whitening

    def _inverse(self, root: Floats) -> Floats:
        whitening = linalg.solve_triangular(root, self._basis.T, trans="T")
        return whitening.T @ whitening

    def _in_basis(self, information: Explicit) -> Floats:
        return self._basis.T @ (dense(information) + self._prior_hessian) @ self._basis

    def _sums(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """The value and the gradient without Jeffreys' penalty, and the information in the basis."""
        value, gradient, information = self.rows.at(theta).total(_loss_sums)
        value += sum(prior.value(theta) for prior in self.priors)
        gradient = gradient + sum(prior.gradient(theta) for prior in self.priors)
        return value, gradient, self._in_basis(information)

    def _model(self, point: Floats) -> NewtonModel:
        theta = self.theta + self._basis @ point
        value, gradient, information = self._sums(theta)
        try:
            root = linalg.cholesky(information)
        except (linalg.LinAlgError, ValueError):
            return NewtonModel(np.inf, lambda: (point, np.inf))

        def direction() -> tuple[Floats, float]:
            sums = partial(_penalty_sums, self._inverse(root))
            penalty_slope, penalty_curvature = self.rows.at(theta).total(sums)
            slope = self._basis.T @ (gradient + self.dispersion * penalty_slope)
            curvature = information + self.dispersion * self._basis.T @ (penalty_curvature @ self._basis)
            step = -np.linalg.solve(curvature, slope)
            return step, float(-slope @ step)

        return NewtonModel(value - self.dispersion * np.log(root.diagonal()).sum(), direction)


def _weighted_start(data: Observations) -> Floats:
    return data.total_weight * data.likelihood.start(data)


def _plain_gram(data: Observations) -> Explicit:
    unit = 1.0 if data.predictor.is_single else np.eye(data.n_indices)[:, :, None]
    return data.predictor.gram(data.weights * unit)


def _information(data: Observations, eta: Floats) -> Floats:
    """Of shape (indices, indices, rows)."""
    information = data.likelihood.working(data, eta, 1.0).information
    return np.reshape(information, (data.n_indices, data.n_indices, -1))


def _gram(data: Observations, curvature: Floats) -> Explicit:
    return data.predictor.gram(curvature[0, 0] if data.predictor.is_single else curvature)


def _loss_sums(data: Observations, eta: Floats) -> tuple[float, Floats, Explicit]:
    likelihood = data.likelihood
    assert isinstance(likelihood, SmoothLikelihood)
    gradient = data.predictor.gradient(likelihood.derivatives(data.y, eta)[0] * data.weights)
    information = _gram(data, data.weights * _information(data, eta))
    return weighted_sum(likelihood.loss(data.y, eta), data.weights), gradient, information


def _eta_covariances(inverse: Floats, data: Observations) -> Floats:
    """Those of each row's indices, times its weight, where θ has the covariance `inverse`."""
    indices = data.predictor.indices
    if data.predictor.is_single:
        return (data.weights * indices[0].matrix.row_quadratic(inverse))[None, None]
    columns = {index.matrix: index.matrix.to_dense() for index in indices}
    pairs = [
        np.einsum("ij,ij->i", columns[a.matrix] @ inverse[np.ix_(a.positions, b.positions)], columns[b.matrix])
        for a in indices
        for b in indices
    ]
    return data.weights * np.reshape(pairs, (len(indices), len(indices), -1))


def _slopes(covariances: Floats, data: Observations, eta: Floats) -> Floats:
    """The penalty's, in η."""
    moves = INFORMATION_STEP * np.eye(data.n_indices).reshape(data.n_indices, *eta.shape[:-1], 1)
    changes = (_information(data, eta + move) - _information(data, eta - move) for move in moves)
    return np.reshape([np.einsum("ijn,ijn->n", covariances, change) for change in changes], eta.shape) / (
        -4 * INFORMATION_STEP
    )


def _penalty_slope(inverse: Floats, data: Observations, eta: Floats) -> Floats:
    return data.predictor.gradient(_slopes(_eta_covariances(inverse, data), data, eta))


def _penalty_sums(inverse: Floats, data: Observations, eta: Floats) -> tuple[Floats, Explicit]:
    """The penalty's gradient, and roughly its curvature: a row's leverage acts as that much of a further trial."""
    covariances = _eta_covariances(inverse, data)
    information = _information(data, eta)
    leverages = np.einsum("ijn,ijn->n", covariances, information)
    is_count = isinstance(data.likelihood, LogLinear)  # whose penalty is straight in η, or nearly so
    curvature = _gram(data, 0 * information if is_count else leverages * information)
    return data.predictor.gradient(_slopes(covariances, data, eta)), curvature
