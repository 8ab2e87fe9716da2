"""Least squares for a batch of responses that share their constraints' rows and their prior, with a proof for each.

A row of ``A θ - b`` costs the most that a multiplier λ between two limits can make of it. The limits are 0 and infinity
for an inequality, both infinite for an equality, and minus and plus the slope for a lasso. At any such λ the Lagrangian
is a quadratic with the Hessian H. If its gradient at θ is r, its least value lies below the objective at θ by the
lasso's penalty plus ``λ (b - A θ) + r H⁻¹ r / 2``. That is each response's gap.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from cvxstat.conic.cones import Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Mask
from cvxstat.distributions import Laplace
from cvxstat.likelihoods.additive.noise import SmoothNoise
from cvxstat.linalg.arrays import dense, without_zeros
from cvxstat.linalg.factor import Cholesky
from cvxstat.linear.batches.pivoting import MOST_ROWS, closing_multipliers, multipliers_by_pivoting
from cvxstat.linear.objectives.sizes import EXACT_FIT
from cvxstat.linear.responses.model import Responses
from cvxstat.priors.smooth import LawPrior, SmoothPrior

MOST_COLUMNS = 2000
PRECISE = 1e-10  # the relative gap and violation beyond which a response is left to the general routes
LEAST_RCOND = 1e-13  # of H, at which its factor still gives three digits of a step, and of a gap
REFINEMENTS = 4


class Batch(NamedTuple):
    """Each response's θ, multipliers, Lagrangian's gradient, value, gap and distance, and whether it is optimal."""

    theta: Floats
    multipliers: Floats
    gradients: Floats
    values: Floats
    gaps: Floats
    distances: Floats
    is_proved: Mask


@record
class SharedLeastSquares:
    """What the responses share. `form` is one response's constraints, and `weights` include the noise's scale.

    The Gaussian priors cost ``‖prior_rows θ + prior_residuals‖² / 2``. The rows of `A` are the constraints' and then
    the lasso's, whose constants are its `kinks`, and their multipliers lie from `low` to `high`. H⁻¹ is the square
    ``inverse_root @ inverse_root.T``.

    Along a path, each response has the priors times its own entry of `strengths`, which is a column. Then the columns
    of `inverse_root` are orthogonal under the Gaussian priors too, which have these `prior_shares` of their curvature.
    """

    responses: Responses
    form: ConicForm
    weights: Floats
    prior_rows: Floats
    prior_residuals: Floats
    A: Floats
    kinks: Floats
    low: Floats
    high: Floats
    inverse_root: Floats
    strengths: Floats | float = 1.0
    prior_shares: Floats | float = 0.0

    @classmethod
    def of(cls, responses: Responses, form: ConicForm) -> Self | None:
        """None unless the noise is Gaussian, each prior is Gaussian or Laplace's, and H is not nearly singular."""
        data = responses.data
        noise, size = data.likelihood, data.layout.size
        is_plain = isinstance(noise, SmoothNoise) and noise.is_quadratic and not np.any(noise.loc)
        if not is_plain or size > MOST_COLUMNS:
            return None
        squares = [(np.zeros((0, size)), np.zeros(0))]
        rows = [dense(form.matrix @ data.layout.matrix)]
        kinks: list[Floats] = [np.zeros(0)]
        slopes: list[Floats] = [np.full(form.rows, np.inf)]
        for prior in responses.first.priors:
            if isinstance(prior, SmoothPrior) and prior.is_quadratic:
                squares.append(prior.as_squares(np.zeros(size)))
            elif isinstance(prior, LawPrior) and isinstance(prior.law, Laplace):
                rows.append(np.eye(size)[prior.positions])
                kinks.append(prior.scattered(prior.law.loc)[prior.positions])
                slopes.append(prior.scattered(prior.strength / prior.law.unit)[prior.positions])
            else:
                return None
        high = np.concatenate(slopes)
        if len(high) > MOST_ROWS:
            return None
        low = -high
        low[: form.rows][~form.rows_in(Zero)] = 0
        prior_rows = np.vstack([dense(R) for R, _ in squares])
        prior_residuals = np.concatenate([r for _, r in squares])
        weights = np.broadcast_to(data.weights * noise.gain**2, len(data))
        factor = Cholesky.of(dense(data.predictor.gram(weights)) + prior_rows.T @ prior_rows)
        if factor is None or factor.rcond <= LEAST_RCOND:
            return None
        inverse_root = linalg.solve_triangular(factor.root, np.eye(size))
        A, constants = np.vstack(rows), np.concatenate(kinks)
        return cls(responses, form, weights, prior_rows, prior_residuals, A, constants, low, high, inverse_root)

    def along(self, strengths: Floats) -> Self | None:
        """With a strength for each response; None if the pivots would then need another matrix for each."""
        if not len(self.prior_rows):
            return replace(self, strengths=strengths[:, None])
        if len(self.A):
            return None
        _, values, turn = np.linalg.svd(self.prior_rows @ self.inverse_root)
        shares = np.pad(values**2, (0, len(turn) - len(values)))
        return replace(self, strengths=strengths[:, None], prior_shares=shares, inverse_root=self.inverse_root @ turn.T)

    def solve(self, chosen: slice, limits: Floats, tol: float) -> tuple[Floats, Batch]:
        """The variables of the `chosen` responses, whose rows have the constants `limits`, and their proofs."""
        layout, X = self.responses.first.layout, self.responses.data.predictor.indices[0].matrix
        Y = self.responses.Y[chosen]
        origins = np.outer(self.responses.levels[chosen], np.arange(layout.n_variables) >= layout.coefficients.size)
        b = np.hstack([limits - origins @ self.form.matrix.T, np.tile(self.kinks, (len(Y), 1))])
        M, scale = self._dual_hessian

        of_priors = self.strengths * self.prior_residuals @ self.prior_rows
        free = self._newton_steps(of_priors - X.transposed_times((Y * self.weights).T).T)
        low, high = self._limits
        slack = b - free @ self.A.T
        multipliers = multipliers_by_pivoting(M, slack / scale, low * scale, high * scale) / scale
        batch = self._judged(Y, b, free + self._newton_steps(multipliers @ self.A), multipliers, tol)
        for _ in range(REFINEMENTS):  # collinear columns and exact fits need more digits than one step gives
            if not len(left := np.flatnonzero(~batch.is_proved)):
                break
            own = replace(self, strengths=self.strengths[left]) if isinstance(self.strengths, np.ndarray) else self
            refined = own._refined(b[left], batch.theta[left], batch.multipliers[left], batch.gradients[left])
            for whole, part in zip(batch, own._judged(Y[left], b[left], *refined, tol), strict=True):
                whole[left] = part
        return layout.moves(batch.theta.T).T + origins, batch

    @cached_property
    def _dual_hessian(self) -> tuple[Floats, Floats]:
        """``A H⁻¹ Aᵀ`` with a diagonal near 1, and the rows' scales. Powers of 2 keep a multiplier on its limit."""
        whitened = self.A @ self.inverse_root
        scale = np.exp2(np.log2(without_zeros(np.linalg.norm(whitened, axis=1))).round())
        return whitened @ whitened.T / np.outer(scale, scale), scale

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        """Of each response's multipliers."""
        return self.strengths * self.low, self.strengths * self.high

    @cached_property
    def _curvatures(self) -> Floats | float:
        """Of each response's objective, along the columns of `inverse_root`."""
        return 1 + (self.strengths - 1) * self.prior_shares

    def _newton_steps(self, gradients: Floats) -> Floats:
        return (-gradients @ self.inverse_root / self._curvatures) @ self.inverse_root.T

    def _binds(self, slack: Floats, multipliers: Floats) -> Mask:
        """The rows whose multiplier is at no limit, and the constraints with no slack."""
        low, high = self._limits
        return ((low < multipliers) & (multipliers < high)) | ((slack <= 0) & np.isinf(self.high))

    def _refined(self, b: Floats, theta: Floats, multipliers: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """θ and the multipliers after a Newton step on the rows that bind."""
        M, scale = self._dual_hessian
        slack = b - theta @ self.A.T
        after = slack - self._newton_steps(gradients) @ self.A.T
        change = closing_multipliers(M, after / scale, self._binds(slack, multipliers)) / scale
        return theta + self._newton_steps(gradients + change @ self.A), multipliers + change

    def _judged(self, Y: Floats, b: Floats, theta: Floats, multipliers: Floats, tol: float) -> Batch:
        X, A = self.responses.data.predictor.indices[0].matrix, self.A
        multipliers = np.clip(multipliers, *self._limits)
        theta = _on_bounds(theta, A, b, self._binds(b - theta @ A.T, multipliers))
        slack = b - theta @ A.T
        is_constraint = np.isinf(self.high)

        residuals = X.times(theta.T).T - Y
        weighted = residuals * self.weights
        of_priors = theta @ self.prior_rows.T + self.prior_residuals
        lasso = (self.strengths * np.abs(slack)) @ np.where(is_constraint, 0.0, self.high)
        slopes = self.strengths * of_priors
        values = (np.einsum("ki,ki->k", weighted, residuals) + np.vecdot(slopes, of_priors)) / 2 + lasso
        gradients = X.transposed_times(weighted.T).T + slopes @ self.prior_rows + multipliers @ A
        whitened = gradients @ self.inverse_root
        gaps = lasso + np.vecdot(multipliers, slack) + np.vecdot(whitened / self._curvatures, whitened) / 2
        gaps = np.minimum(gaps, values)  # 0 is a lower bound too

        precise = min(PRECISE, tol)
        rounding = EXACT_FIT**2 * np.einsum("ki,ki,i->k", Y, Y, self.weights)
        excess = np.where(np.isinf(self.low), np.abs(slack), -slack) * is_constraint
        is_feasible = (excess <= precise * (np.abs(b) + np.abs(theta) @ np.abs(A.T))).all(axis=1)
        is_proved = is_feasible & (np.abs(gaps) <= precise * values + rounding)
        distances = np.sqrt(len(X) * np.where(np.abs(gaps) > rounding, np.abs(gaps) / values, 0.0))
        return Batch(theta, multipliers, gradients, values, gaps, distances, is_proved)


def _on_bounds(theta: Floats, A: Floats, b: Floats, binds: Mask) -> Floats:
    """θ with the simple bounds and kinks that bind met exactly, which changes it in place."""
    for row in np.flatnonzero(np.count_nonzero(A, axis=1) == 1):
        column = np.flatnonzero(A[row])[0]
        theta[:, column] = np.where(binds[:, row], b[:, row] / A[row, column] + 0.0, theta[:, column])
    return theta
