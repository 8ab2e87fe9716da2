"""The mean response as a function of a fit's parameters, with its derivatives."""

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.likelihoods.additive.noise import Additive
from cvxstat.likelihoods.additive.quantiles import Quantiles
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.interval import Interval
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.linalg.arrays import Weights
from cvxstat.linalg.matrix import Matrix

DIFFERENCE_STEP = 1e-5  # relative: near the cube root of the machine's precision, where a central difference is best


@record
class Linearized:
    """Each row's means, of shape (rows, responses), and their derivatives along a third axis.

    Threshold j moves only levels j and j + 1, so `by_intercept` then holds the even ones' sum and the odd ones'.
    """

    means: Floats
    by_output: Floats
    by_intercept: Floats
    has_thresholds: bool = False

    def gradients(self, X: Floats, response: int) -> Floats:
        """For each row of X, the gradient of one of its means in ``params``."""
        by_coefficient = X[:, :, None] * self.by_output[:, None, response]
        by_intercept = self._each_intercept(self.by_intercept[:, response], np.array([response]))
        return np.hstack([by_intercept, by_coefficient.reshape(len(X), -1)])

    def total_by_intercept(self, weights: Floats) -> Floats:
        """The gradient of the weighted sum of the rows' means, of shape (responses, intercepts)."""
        return self._each_intercept(np.tensordot(weights, self.by_intercept, 1), np.arange(self.means.shape[1]))

    def total_by_coefficient(self, X: Matrix, weights: Floats) -> Floats:
        """The same, of shape (responses, columns, outputs)."""
        n_rows, n_responses, n_outputs = self.by_output.shape
        totals = X.transposed_times(weights[:, None] * self.by_output.reshape(n_rows, -1))
        return totals.reshape(-1, n_responses, n_outputs).swapaxes(0, 1)

    def _each_intercept(self, derivatives: Floats, responses: Indices) -> Floats:
        if not self.has_thresholds:
            return derivatives
        thresholds = np.arange(self.means.shape[1] - 1)
        return derivatives[:, thresholds % 2] * np.isin(responses[:, None] - thresholds, (0, 1))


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

    def products(self, params: Floats, X: Matrix, offset: Weights) -> Floats:
        """η without the intercepts."""
        return (X.times(self.split(params)[1]).T + offset).T

    def at(self, params: Floats, X: Matrix, offset: Weights) -> Floats:
        return self.likelihood.predict(*self._arguments(params, self.products(params, X, offset)))

    def linearized(self, params: Floats, products: Floats) -> Linearized:
        linear, thresholds = self._arguments(params, products)
        n_intercepts = len(self.split(params)[0])
        n_rows = len(linear)

        def means(move: Weights = 0.0, threshold_move: Weights = 0.0) -> Floats:
            return self.likelihood.predict(linear + move, thresholds + threshold_move).reshape(n_rows, -1)

        if self.is_linear:
            count = linear.size // n_rows
            by_output = np.broadcast_to(np.eye(count), (n_rows, count, count))
            return Linearized(means(), by_output, by_output[:, :, :n_intercepts])
        if isinstance(self.likelihood, Multinomial):
            chances = means()
            by_output = chances[:, :, None] * (np.eye(chances.shape[1]) - chances[:, None, :])
            return Linearized(chances, by_output, by_output[:, :, :n_intercepts])
        steps = DIFFERENCE_STEP * np.maximum(np.abs(linear).reshape(n_rows, -1), 1)
        moves = [(steps * unit).reshape(linear.shape) for unit in np.eye(steps.shape[1])]
        by_output = np.stack([means(move) - means(-move) for move in moves], axis=2) / (2 * steps[:, None, :])
        if self.has_thresholds:
            parities = np.arange(n_intercepts) % 2 == np.array([[0], [1]])
            changes = [means(0.0, move) - means(0.0, -move) for move in DIFFERENCE_STEP * parities]
            return Linearized(means(), by_output, np.stack(changes, axis=2) / (2 * DIFFERENCE_STEP), True)
        return Linearized(means(), by_output, by_output[:, :, :n_intercepts])

    def _arguments(self, params: Floats, linear: Floats) -> tuple[Floats, Floats]:
        """What `predict` takes, with any large constant cancelled, so that a small step keeps its digits."""
        intercepts = self.split(params)[0]
        if self.has_thresholds:
            return linear - intercepts.mean(), intercepts - intercepts.mean()
        return (linear + intercepts if len(intercepts) else linear), np.zeros(0)
