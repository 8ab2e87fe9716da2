"""Average marginal effects, through every term that holds a variable."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxstat.core.types import Array
from cvxstat.data.columns import Columns
from cvxstat.inference.reports.means import Means
from cvxstat.linalg.arrays import Weights

STEP = 1e-4  # of a variable's spread: differences of the mean's gradient need a longer step than those of the mean
JUMP = 0.01  # the relative change in a slope, when its step is doubled, that shows the mean to jump


@dataclass(frozen=True, eq=False)
class Margins:
    """Averages over the fitted rows, whose `weights` sum to 1."""

    columns: Columns
    means: Means
    weights: Array
    offset: Weights

    def effects(self, name: str, params: Array) -> Iterator[tuple[str, Array, Array]]:
        """A number's slope, or each level's difference: its label, and for each response its value and gradient."""
        covariate = self.columns.covariate(name)
        if covariate.kind == "number":
            yield name, *self._slope(name, covariate.low, covariate.high, params)
            return
        reference, *others = covariate.levels
        base, base_gradient = self._total(name, reference, self.weights, params)
        for level in others:
            value, gradient = self._total(name, level, self.weights, params)
            yield (name if covariate.kind == "boolean" else f"{name}[{level}]"), value - base, gradient - base_gradient

    def _slope(self, name: str, low: float, high: float, params: Array) -> tuple[Array, Array]:
        """NaN where the variable acts through a step, such as ``I(x > 3)``, since that has no slope."""
        values = self.columns.values(name).to_numpy(float)
        if low == high:
            value, gradient = self._total(name, values, self.weights, params)
            return np.nan * value, 0 * gradient
        spread = np.abs(values - np.median(values)).mean()
        steps = STEP * (np.minimum(values, spread) if low > 0 else spread)  # as a logarithm needs

        def slope(steps: Weights) -> tuple[Array, Array]:
            above = np.minimum(values + steps, high)
            below = np.maximum(values - steps, low)
            weights = self.weights / (above - below)
            upper, upper_gradient = self._total(name, above, weights, params)
            lower, lower_gradient = self._total(name, below, weights, params)
            return upper - lower, upper_gradient - lower_gradient

        value, gradient = slope(steps)
        if self.columns.terms is None:
            return value, gradient
        change = np.abs(slope(2 * steps)[1] - gradient).max()
        is_smooth = change < JUMP * np.abs(gradient).max()
        return (value, gradient) if is_smooth else (np.nan * value, 0 * gradient)

    def _total(self, name: str, values: object, weights: Array, params: Array) -> tuple[Array, Array]:
        X = self.columns.changed(name, values)
        return self.means.linearized(params, X, self.offset).totals(X, weights)
