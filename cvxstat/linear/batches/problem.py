"""Least-squares problems that share their columns, their priors and their constraints' rows."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.conic.cones import Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.likelihoods.additive.noise import SmoothNoise
from cvxstat.linalg.factor import WELL_CONDITIONED, Cholesky
from cvxstat.linalg.quadratic import Quadratic, QuickFactor
from cvxstat.linear.prepared import Prepared
from cvxstat.priors.smooth import LawPrior

MOST_FORMED = 2000  # columns of a Hessian that is known by its products
LEAST_RCOND = 1e-13  # of H, at which its factor still gives three digits of a step, and of a gap
BATCH_ENTRIES = 400_000  # in the largest array of a batch
PER_PASS = 50  # members: with so many, the time of a product with X is arithmetic and not memory


class SharedSquares:
    """What the members of a batch share: a `prepared` problem's columns and priors, and the rows of a linear `form`.

    Attributes
    ----------
    hessian : Quadratic
        H, of the squares and the Gaussian priors.
    basis : ndarray of int
        Columns in which H has the `factor`: all, or where it is singular, those that no lasso or group covers.
    weights : ndarray or float
        Those of the squared residuals, with the noise's scale.
    A : ndarray or sparse array
        The form's rows in θ. They are inequalities, but for those where `is_equality`.
    gaussians : list
        The precision and the mode of each Gaussian prior.
    kinks : Kinks or None
        The piecewise-linear priors.
    rates : ndarray
        In each column with a single kink, as a lasso has, the lesser of the slopes on its two sides. Elsewhere 0.
    """

    def __init__(self, prepared: Prepared, form: ConicForm, basis: Indices, factor: QuickFactor) -> None:
        data = prepared.objective.data
        assert isinstance(data.likelihood, SmoothNoise)
        self.prepared = prepared
        self.form = form
        self.hessian = _hessian(prepared)
        self.basis = basis
        self.factor = factor
        self.X = data.predictor.indices[0].matrix
        self.weights = data.weights * data.likelihood.gain**2
        self.A = form.matrix @ data.layout.matrix if form.rows else np.zeros((0, prepared.size))
        self.is_equality = form.rows_in(Zero)
        zero = np.zeros(prepared.size)
        self.gaussians = [(prior.hessian(zero), _finite(prior.mode)) for prior in prepared.smooth.priors]
        self.kinks = prepared.prior_kinks
        self.rates = _rates(prepared)

    @classmethod
    def of(cls, prepared: Prepared, form: ConicForm) -> Self | None:
        """None unless all is Gaussian but for kinks and linear rows, or else a group lasso, and H has a `basis`."""
        data = prepared.objective.data
        noise = data.likelihood
        if (
            not isinstance(noise, SmoothNoise)
            or not noise.is_quadratic
            or np.any(noise.loc)
            or data.effects is not None
        ):
            return None
        if not all(isinstance(prior, LawPrior) and prior.is_quadratic for prior in prepared.smooth.priors):
            return None
        if prepared.conic_priors or not form.is_polyhedral or form.n_auxiliary:
            return None
        if prepared.groups is not None and (form.rows or prepared.prior_kinks is not None):
            return None
        is_sparse = _rates(prepared) > 0
        if prepared.groups is not None:
            is_sparse[prepared.groups.positions] = True
        for basis in (np.arange(prepared.size), np.flatnonzero(~is_sparse)):
            may_be_regular = len(basis) <= len(data) or prepared.smooth.priors
            if may_be_regular and (factor := _safe_factor(_hessian(prepared).restricted(basis))):
                return cls(prepared, form, basis, factor)
        return None

    def around(self, theta: Floats) -> Self | None:
        """The same, with the columns that θ uses in its basis; None if they add nothing, or are collinear."""
        basis = np.union1d(self.basis, np.flatnonzero(theta.any(axis=0)))
        factor = _safe_factor(self.hessian.restricted(basis)) if len(self.basis) < len(basis) <= len(self.X) else None
        return None if factor is None else type(self)(self.prepared, self.form, basis, factor)

    def solved(self, slopes: Floats) -> Floats:
        """``slopes @ H⁻¹``, within the basis."""
        return self.factor.solve(slopes.T).T

    @property
    def is_invertible(self) -> bool:
        return len(self.basis) == self.prepared.size

    def blocks(self, count: int, entries_each: int = 0) -> list[slice]:
        """So many members, in batches that fit a processor's cache, or if X does not, that repay a pass over it."""
        n_rows, n_columns = self.X.shape
        length = max(BATCH_ENTRIES // max(n_rows, n_columns, entries_each), min(self.X.stored // n_rows, PER_PASS), 1)
        return [slice(start, start + length) for start in range(0, count, length)]


@record
class Batch:
    """Each member has a row of `Y` as its response, the constraints ``A θ <= limits``, and the priors times a strength.

    One row of `Y` may serve all. `strengths` is a column, and none is below 1.
    A group lasso joins the members: each group holds all their entries.
    """

    shared: SharedSquares
    Y: Floats
    limits: Floats
    strengths: Floats

    def only(self, members: Indices) -> Self:
        return replace(
            self,
            Y=self.Y[members] if len(self.Y) > 1 else self.Y,
            limits=self.limits[members],
            strengths=self.strengths[members],
        )

    def smooth_part(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each member's residuals, and the value and the gradient of its squares and Gaussian priors."""
        shared = self.shared
        residuals = shared.X.times_each(theta)
        residuals -= self.Y
        values, gradients = self.squares(residuals) / 2, self._gradients(residuals)
        for precision, mode in shared.gaussians:
            slopes = self.strengths * precision.times_each(theta - mode)
            values += np.vecdot(slopes, theta - mode) / 2
            gradients += slopes
        return residuals, values, gradients

    def squares(self, residuals: Floats) -> Floats:
        """The weighted sum of squares of each row."""
        weights = self.shared.weights
        if isinstance(weights, np.ndarray):
            return np.einsum("ki,ki,i->k", residuals, residuals, weights)
        return weights * np.vecdot(residuals, residuals)

    def _gradients(self, residuals: Floats) -> Floats:
        X, weights = self.shared.X, self.shared.weights
        if isinstance(weights, np.ndarray):
            return X.transposed_times((residuals * weights).T).T
        return weights * X.transposed_times(residuals.T).T

    def gradients_at_zero(self) -> Floats:
        """The gradients of `smooth_part` at θ = 0, in one pass over the rows. One row may serve all."""
        shared = self.shared
        gradients = -self._gradients(self.Y)
        for precision, mode in shared.gaussians:
            if mode.any():
                gradients = gradients - self.strengths * precision.times(mode)
        return gradients


def _hessian(prepared: Prepared) -> Quadratic:
    return prepared.smooth.hessian(prepared.smooth.at(prepared.objective.start))


def _rates(prepared: Prepared) -> Floats:
    kinks = prepared.prior_kinks
    return np.zeros(prepared.size) if kinks is None else np.minimum(-kinks.down, kinks.up) * (kinks.low == kinks.high)


def _safe_factor(hessian: Quadratic) -> QuickFactor | None:
    if hessian.is_implicit and len(hessian.norms) > MOST_FORMED:
        return None
    factor = hessian.explicit.quick_factor
    least_rcond = LEAST_RCOND if isinstance(factor, Cholesky) else WELL_CONDITIONED
    return factor if factor is not None and factor.rcond > least_rcond else None


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)
