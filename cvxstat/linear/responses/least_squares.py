"""Least squares for a batch of responses that share their constraints' rows, with a proof for each.

With multipliers λ for ``A θ <= b``, the Lagrangian is a quadratic with the Hessian H. If its gradient at θ is r, its
least value lies below the loss at θ by ``λ (b - A θ) + r H⁻¹ r / 2``. That is each response's gap.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cvxstat.conic.cones import Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats, Mask
from cvxstat.likelihoods.additive.noise import SmoothNoise
from cvxstat.linalg.arrays import dense, without_zeros
from cvxstat.linalg.factor import WELL_CONDITIONED, Cholesky
from cvxstat.linear.objectives.sizes import EXACT_FIT
from cvxstat.linear.responses.model import Responses
from cvxstat.linear.responses.pivoting import MOST_ROWS, multipliers_by_pivoting

MOST_COLUMNS = 2000
PRECISE = 1e-10  # the relative gap and violation beyond which a response is left to the general routes


class Batch(NamedTuple):
    """Each response's variables, multipliers, value, gap and distance, and whether those prove it optimal."""

    variables: Floats
    multipliers: Floats
    values: Floats
    gaps: Floats
    distances: Floats
    is_proved: Mask


@dataclass(frozen=True, eq=False)
class SharedLeastSquares:
    """`form` is one response's constraints, `weights` include the noise's scale, and `inverse` is H⁻¹."""

    responses: Responses
    form: ConicForm
    weights: Floats
    inverse: Floats

    @classmethod
    def of(cls, responses: Responses, form: ConicForm) -> Self | None:
        """None unless the problem is least squares with no prior, on columns that are well conditioned."""
        data = responses.data
        noise = data.likelihood
        is_plain = isinstance(noise, SmoothNoise) and noise.is_quadratic and not np.any(noise.loc)
        if not is_plain or responses.priors or form.rows > MOST_ROWS or data.layout.size > MOST_COLUMNS:
            return None
        weights = np.broadcast_to(data.weights * noise.gain**2, len(data))
        factor = Cholesky.of(dense(data.predictor.gram(weights)))
        if factor is None or factor.rcond <= WELL_CONDITIONED:
            return None
        return cls(responses, form, weights, factor.solve(np.eye(data.layout.size)))

    def solve(self, chosen: slice, limits: Floats, tol: float) -> Batch:
        """Fit the `chosen` responses, whose rows have the constants `limits`."""
        layout, X = self.responses.first.layout, self.responses.data.predictor.indices[0].matrix
        Y, origins = self.responses.Y[chosen], self._origins(chosen)
        A = dense(self.form.matrix @ layout.matrix)
        b = limits - origins @ self.form.matrix.T
        is_equality = self.form.rows_in(Zero)

        free = X.transposed_times((Y * self.weights).T).T @ self.inverse
        M = A @ self.inverse @ A.T
        scale = without_zeros(np.sqrt(M.diagonal()))
        multipliers = multipliers_by_pivoting(M / np.outer(scale, scale), (b - free @ A.T) / scale, is_equality) / scale
        multipliers = np.where(is_equality, multipliers, np.maximum(multipliers, 0))
        theta = _on_bounds(free - multipliers @ A @ self.inverse, A, b, multipliers)

        residuals = X.times(theta.T).T - Y
        weighted = residuals * self.weights
        values = np.einsum("ki,ki->k", weighted, residuals) / 2
        gradients = X.transposed_times(weighted.T).T + multipliers @ A
        slack = b - theta @ A.T
        of_gradients = np.einsum("kj,kj->k", gradients @ self.inverse, gradients) / 2
        gaps = np.einsum("km,km->k", multipliers, slack) + of_gradients

        precise = min(PRECISE, tol)
        rounding = EXACT_FIT**2 * np.einsum("ki,ki,i->k", Y, Y, self.weights)
        excess = np.where(is_equality, np.abs(slack), -slack)
        is_feasible = (excess <= precise * (np.abs(b) + np.abs(theta) @ np.abs(A.T))).all(axis=1)
        is_proved = is_feasible & (np.abs(gaps) <= precise * values + rounding)
        distances = np.sqrt(len(X) * np.where(np.abs(gaps) > rounding, np.abs(gaps) / values, 0.0))
        return Batch(layout.moves(theta.T).T + origins, multipliers, values, gaps, distances, is_proved)

    def _origins(self, chosen: slice) -> Floats:
        """Each response's variables at θ = 0."""
        layout = self.responses.first.layout
        return np.outer(self.responses.levels[chosen], np.arange(layout.n_variables) >= layout.coefficients.size)


def _on_bounds(theta: Floats, A: Floats, b: Floats, multipliers: Floats) -> Floats:
    """θ with its simple bounds met exactly, which changes it in place."""
    for row in np.flatnonzero(np.count_nonzero(A, axis=1) == 1):
        column = np.flatnonzero(A[row])[0]
        bound = b[:, row] / A[row, column] + 0.0
        is_held = (multipliers[:, row] != 0) | ((theta[:, column] - bound) * A[row, column] > 0)
        theta[:, column] = np.where(is_held, bound, theta[:, column])
    return theta
