"""The mean response as a function of a fit's parameters, with its derivatives."""

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.likelihoods.additive.noise import Additive
from cvxstat.likelihoods.additive.quantiles import Quantiles
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.interval import Interval
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.linalg.arrays import Weights
from cvxstat.linalg.matrix import Matrix

DIFFERENCE_STEP = 1e-5  # relative: near the cube root of the machine's precision, where a central difference is best


@record
class Linearized:
    """Each row's means, of shape (rows, responses), and their derivatives along a third axis."""

    means: Floats
    by_output: Floats
    by_intercept: Floats

    def gradients(self, X: Floats, response: int) -> Floats:
        """For each row of X, the gradient of one of its means in ``params``."""
        by_coefficient = X[:, :, None] * self.by_output[:, None, response]
        return np.hstack([self.by_intercept[:, response], by_coefficient.reshape(len(X), -1)])

    def total_gradient(self, X: Matrix, weights: Floats) -> Floats:
        """For each response, the gradient in ``params`` of the weighted sum of its means."""
        n_rows, n_responses, n_outputs = self.by_output.shape
        by_coefficient = X.transposed_times(weights[:, None] * self.by_output.reshape(n_rows, -1))
        by_coefficient = by_coefficient.reshape(-1, n_responses, n_outputs).swapaxes(0, 1).reshape(n_responses, -1)
        return np.hstack([np.tensordot(weights, self.by_intercept, 1), by_coefficient])


@record
class Means:
    """``params`` are the intercepts or thresholds, and then by rows the coefficients, which have this `shape`."""

    likelihood: Reporting
    shape: tuple[int, ...]
    has_thresholds: bool

    @property
    def is_linear(self) -> bool:
        """Whether the mean is η itself."""
        if isinstance(self.likelihood, Family):
            return getattr(self.likelihood, "link", None) == "identity"
        return isinstance(self.likelihood, Additive | Interval | Quantiles)

    @property
    def rises_with_eta(self) -> bool:
        """Whether each mean has an η of its own, and rises with it."""
        return self.is_linear or (len(self.shape) == 1 and not self.has_thresholds)

    def split(self, params: Floats) -> tuple[Floats, Floats]:
        """The intercepts and the coefficients."""
        count = len(params) - int(np.prod(self.shape))
        return params[:count], params[count:].reshape(self.shape)

    def at(self, params: Floats, X: Matrix, offset: Weights) -> Floats:
        return self.likelihood.predict(*self._arguments(params, X, offset))

    def linearized(self, params: Floats, X: Matrix, offset: Weights) -> Linearized:
        linear, thresholds = self._arguments(params, X, offset)
        n_rows = len(linear)

        def means(move: Weights = 0.0, threshold_move: Weights = 0.0) -> Floats:
            return self.likelihood.predict(linear + move, thresholds + threshold_move).reshape(n_rows, -1)

        if self.is_linear:
            count = linear.size // n_rows
            by_output = np.broadcast_to(np.eye(count), (n_rows, count, count))
            return Linearized(means(), by_output, by_output[:, :, : len(self.split(params)[0])])
        steps = DIFFERENCE_STEP * np.maximum(np.abs(linear).reshape(n_rows, -1), 1)
        moves = [(steps * unit).reshape(linear.shape) for unit in np.eye(steps.shape[1])]
        by_output = np.stack([means(move) - means(-move) for move in moves], axis=2) / (2 * steps[:, None, :])
        if self.has_thresholds:
            changes = [means(0.0, move) - means(0.0, -move) for move in DIFFERENCE_STEP * np.eye(len(thresholds))]
            return Linearized(means(), by_output, np.stack(changes, axis=2) / (2 * DIFFERENCE_STEP))
        return Linearized(means(), by_output, by_output[:, :, : len(self.split(params)[0])])

    def _arguments(self, params: Floats, X: Matrix, offset: Weights) -> tuple[Floats, Floats]:
        """What `predict` takes, with any large constant cancelled, so that a small step keeps its digits."""
        intercepts, coef = self.split(params)
        linear = (X.times(coef).T + offset).T
        if self.has_thresholds:
            return linear - intercepts.mean(), intercepts - intercepts.mean()
        return (linear + intercepts if len(intercepts) else linear), np.zeros(0)
