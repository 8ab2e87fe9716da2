"""Firth's (1993) estimate, about which intervals hold where the maximum likelihood estimate is biased or infinite.

It minimises ``loss - ½ log det(information)``. That removes the first-order bias of logistic and Poisson regression,
and is finite under separation for the other links too (Kosmidis and Firth, 2021) and for Cox's partial likelihood
(Heinze and Schemper, 2001).
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np
from scipy import linalg

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.inference.covariances.bread import Bread
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.family import LogLinear
from cvxstat.likelihoods.joint.base import JointExpansion, JointLikelihood, JointLoss
from cvxstat.linalg.arrays import Explicit, dense, weighted_sum
from cvxstat.linalg.descent import NewtonModel, minimize_by_newton
from cvxstat.linalg.matrix import Dense
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.rows.observations import Observations, Rows

INFORMATION_STEP = 1e-4  # in η, for the slope of the information
SETTLED = 1e-8  # the squared length of a step, in standard errors


@record
class PenalizedLikelihood(ABC):
    """A smooth loss, its Gaussian priors and Jeffreys' penalty, where ``equalities @ θ`` is as at `theta`."""

    rows: Rows
    theta: Floats
    priors: tuple[SmoothPrior, ...]
    equalities: Floats
    dispersion: float

    @abstractmethod
    def _null(self) -> Floats:
        """The θ of the fit with no coefficients."""

    @abstractmethod
    def _plain_gram(self) -> Explicit:
        """A matrix that is singular only along the moves that no row sees."""

    @abstractmethod
    def _loss_sums(self, theta: Floats) -> tuple[float, Floats, Explicit]:
        """The loss, its gradient and its information."""

    @abstractmethod
    def _penalty_slope(self, whitening: Floats, theta: Floats) -> Floats:
        """The gradient of Jeffreys' penalty, where the inverse information is ``whitening @ whitening.T``."""

    @abstractmethod
    def _penalty_sums(self, whitening: Floats, theta: Floats) -> tuple[Floats, Explicit]:
        """That gradient, and roughly the curvature: a row's leverage acts as that much of a further trial."""

    def _further_step(self, whitening: Floats, theta: Floats) -> Floats:
        """That part of the first-order bias which the penalty does not remove, whitened."""
        return np.zeros(whitening.shape[1])

    def bias(self) -> tuple[float, Floats | None]:
        """The greatest first-order bias of a parameter, in standard errors, and the penalty's gradient."""
        try:
            whitening = self._whitening(linalg.cholesky(self._sums(self.theta)[2]))
        except linalg.LinAlgError:
            return np.inf, None
        slope = self._penalty_slope(whitening, self.theta)
        further = self._further_step(whitening, self.theta)
        # The user's own parameters, since θ has its intercepts at a centre that depends on the order of the rows.
        loadings = self.rows.layout.jacobian(self.theta) @ whitening
        biases = loadings @ (slope @ whitening + further / self.dispersion)
        variances = np.square(loadings).sum(axis=1)
        greatest = np.max(biases[variances > 0] ** 2 / variances[variances > 0], initial=0)
        return float(np.sqrt(self.dispersion * greatest)), self.dispersion * slope

    def corrected(self) -> Floats:
        """From the fit with no coefficients, since `theta` may be far out, where there is next to no curvature.

        Jeffreys' penalty is not convex. If that ends above `theta`, it was a local minimum, and `theta` starts afresh.
        """
        start = self._basis.T @ (self._metric @ (self._null() - self.theta))
        at_theta = np.zeros(len(start))
        point = minimize_by_newton(self._model, start, SETTLED * self.dispersion)
        if self._model(at_theta).value < self._model(point).value:
            point = minimize_by_newton(self._model, at_theta, SETTLED * self.dispersion)
        theta = self.theta + self._basis @ point
        whitening = self._whitening(linalg.cholesky(self._sums(theta)[2]))
        return theta - whitening @ self._further_step(whitening, theta)

    @cached_property
    def _prior_hessian(self) -> Floats:
        size = len(self.theta)
        return sum((dense(prior.hessian(self.theta).gram) for prior in self.priors), np.zeros((size, size)))

    @cached_property
    def _metric(self) -> Floats:
        return dense(self._plain_gram()) + self._prior_hessian

    @cached_property
    def _basis(self) -> Floats:
        """Orthonormal moves that the equalities allow and the rows or priors see."""
        return Bread.of(Quadratic(matrix=self._metric), self.equalities).whitening

    def _whitening(self, root: Floats) -> Floats:
        return linalg.solve_triangular(root, self._basis.T, trans="T").T

    def _in_basis(self, information: Explicit) -> Floats:
        return self._basis.T @ (dense(information) + self._prior_hessian) @ self._basis

    def _sums(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """The value and the gradient without Jeffreys' penalty, and the information in the basis."""
        value, gradient, information = self._loss_sums(theta)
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
            penalty_slope, penalty_curvature = self._penalty_sums(self._whitening(root), theta)
            slope = self._basis.T @ (gradient + self.dispersion * penalty_slope)
            curvature = information + self.dispersion * self._basis.T @ (penalty_curvature @ self._basis)
            step = -np.linalg.solve(curvature, slope)
            return step, float(-slope @ step)

        return NewtonModel(value - self.dispersion * np.log(root.diagonal()).sum(), direction)


class PenalizedRows(PenalizedLikelihood):
    """For a loss that is a sum over rows."""

    def _null(self) -> Floats:
        return self.rows.parts.total(_weighted_start) / self.rows.total_weight

    def _plain_gram(self) -> Explicit:
        return self.rows.parts.total(_plain_gram)

    def _loss_sums(self, theta: Floats) -> tuple[float, Floats, Explicit]:
        return self.rows.at(theta).total(_loss_sums)

    def _penalty_slope(self, whitening: Floats, theta: Floats) -> Floats:
        return self.rows.at(theta).total(partial(_penalty_slope, whitening @ whitening.T))

    def _penalty_sums(self, whitening: Floats, theta: Floats) -> tuple[Floats, Explicit]:
        return self.rows.at(theta).total(partial(_penalty_sums, whitening @ whitening.T))


class PenalizedJoint(PenalizedLikelihood):
    """For a loss that compares rows with each other."""

    rows: Observations

    @cached_property
    def _loss(self) -> JointLoss:
        assert isinstance(self.rows.likelihood, JointLikelihood)
        return self.rows.likelihood.loss_of(self.rows)

    @cached_property
    def _columns(self) -> Floats:
        return self._loss.within_sets(self.rows.predictor.indices[0].matrix)

    def _at(self, theta: Floats) -> JointExpansion:
        return self._loss.at(self._columns @ theta + self.rows.predictor.offset)

    def _null(self) -> Floats:
        return np.zeros(len(self.theta))

    def _plain_gram(self) -> Explicit:
        return Dense(self._columns).gram(self.rows.weights)

    def _loss_sums(self, theta: Floats) -> tuple[float, Floats, Explicit]:
        loss = self._at(theta)
        return loss.value, loss.slopes @ self._columns, loss.gram(self._columns)

    def _penalty_slope(self, whitening: Floats, theta: Floats) -> Floats:
        return -self._at(theta).trace_slopes(self._columns @ whitening) @ self._columns / 2

    def _penalty_sums(self, whitening: Floats, theta: Floats) -> tuple[Floats, Explicit]:
        roots = self._at(theta).shares(self._columns)[1]
        leverages = np.square(roots @ whitening).sum(axis=1)
        return self._penalty_slope(whitening, theta), Dense(roots).gram(leverages / self.rows.weights)

    def _further_step(self, whitening: Floats, theta: Floats) -> Floats:
        return self.rows.likelihood.information_covariance(self.rows, self._at(theta), self._columns @ whitening)


def penalized_kind(rows: Rows) -> type[PenalizedLikelihood]:
    """The class that suits these rows' likelihood."""
    return PenalizedJoint if isinstance(rows.likelihood, JointLikelihood) else PenalizedRows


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
    covariances = _eta_covariances(inverse, data)
    information = _information(data, eta)
    leverages = np.einsum("ijn,ijn->n", covariances, information)
    is_count = isinstance(data.likelihood, LogLinear)  # whose penalty is straight in η, or nearly so
    curvature = _gram(data, 0 * information if is_count else leverages * information)
    return data.predictor.gradient(_slopes(covariances, data, eta)), curvature
