"""Average marginal effects, through every term that holds a variable."""

from collections.abc import Iterator
from dataclasses import field, replace

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.data.columns import Columns
from cvxstat.inference.inference import Inference
from cvxstat.inference.intervals.constrained import Intervals
from cvxstat.inference.reports.means import Means
from cvxstat.inference.sample import Sample
from cvxstat.linalg.arrays import Explicit, Weights, without_zeros
from cvxstat.linalg.matrix import Matrix, as_matrix

# A column is differenced over a share of the variable's value, but within these shares of its spread.
SLOPE_STEP = 1e-6
LEAST_SLOPE_STEP = 1e-10
GREATEST_STEP = 1e-4
ETA_STEP = 1e-3  # for the mean's second derivative, which is a difference of differences
SLOPE_JUMP = 0.01  # the relative change in a column's slope, when its step is doubled, that shows it to jump
EVEN = 1e-5  # the relative spread of the rows' effects that differencing alone can cause


@record
class MarginalEffect:
    """An effect on each response's mean, in each of the `rows`. Its `gradient` is that of their weighted average.

    `change` is the average change in the model's columns, so the effect on η is that times the coefficients.
    """

    label: str
    rows: Floats
    gradient: Floats
    change: Floats


@record
class MarginalEffects:
    """Averages over the fitted rows."""

    columns: Columns
    means: Means
    sample: Sample
    weights: Floats  # they sum to 1
    _known: dict = field(default_factory=dict)  # what has been read of the variables as they were fitted

    def intervals(self, name: str, inference: Inference, level: float) -> Iterator[tuple[str, Floats, Intervals]]:
        """For a number's slope, or each level's difference: its label, and its value and interval for each response."""
        point, move = inference.expansion()
        margins = list(self._margins(name, point))
        fitted = margins if point is inference.params else self._margins(name, inference.params)
        for margin, own in zip(margins, fitted, strict=True):
            estimates = self.weights @ own.rows
            centres = self.weights @ margin.rows + margin.gradient @ move
            variances = self._sampling_variances(margin.rows)
            is_contrast = self.means.is_linear and not variances.any()
            found = inference.of_functions(margin.gradient, estimates, centres, level, is_contrast, variances)
            if not is_contrast and self.means.rises_with_eta:
                found = self._signed(found, margin, estimates, inference)
            yield margin.label, estimates, found

    def _sampling_variances(self, effects: Floats) -> Floats:
        """Those of the averages, since another sample would have other rows."""
        deviations = effects - self.weights @ effects
        sample = self.sample
        if sample.are_rows_fixed or not np.abs(deviations).max() > EVEN * np.abs(effects).max():
            return np.zeros(effects.shape[1])
        shares = self.weights[:, None] * deviations
        if not sample.clusters:
            copies = self.weights[:, None] * sample.size if sample.counts_rows else 1.0
            return (shares**2 / copies).sum(axis=0) * sample.size / (sample.size - 1)
        rows = np.arange(len(shares))
        ways = [sparse.csr_array((np.ones(len(rows)), (codes, rows))) @ shares for codes in sample.clusters]
        return np.max([np.square(totals).sum(axis=0) * len(totals) / (len(totals) - 1) for totals in ways], axis=0)

    def _signed(self, found: Intervals, margin: MarginalEffect, estimates: Floats, inference: Inference) -> Intervals:
        """An effect on the mean has the sign of that on η, which the constraints may fix."""
        if inference.region is None:
            return found
        by_output = np.kron(margin.change, np.eye(len(estimates))).astype(float)
        contrasts = np.pad(by_output, ((0, 0), (len(inference.params) - by_output.shape[1], 0)))
        is_rising, is_falling = inference.region.signs(contrasts)
        low = np.where(is_rising, np.maximum(found.low, np.minimum(estimates, 0)), found.low)
        high = np.where(is_falling, np.minimum(found.high, np.maximum(estimates, 0)), found.high)
        return replace(found, low=low, high=high)

    def _margins(self, name: str, params: Floats) -> Iterator[MarginalEffect]:
        covariate = self.columns.covariate(name)
        if covariate.kind != "number":
            labels = [name if covariate.kind == "boolean" else f"{name}[{level}]" for level in covariate.levels[1:]]
            yield from self._differences(name, covariate.levels, labels, params)
            return
        values = self.columns.values(name).to_numpy(float)
        if (covariate.low, covariate.high) == (0, 1) and not (values * (1 - values)).any():
            yield from self._differences(name, (0, 1), [name], params)
        else:
            yield self._slope(name, values, covariate.low, covariate.high, params)

    def _differences(
        self, name: str, levels: tuple[object, ...], labels: list[str], params: Floats
    ) -> Iterator[MarginalEffect]:
        def at(level: object) -> tuple[Floats, Floats, Floats]:
            X = self.columns.changed(name, level, self._known)
            there = self.means.linearized(params, X, self.sample.offset)
            return there.means, there.total_gradient(X, self.weights), X.transposed_times(self.weights)

        base = at(levels[0])
        for level, label in zip(levels[1:], labels, strict=True):
            yield MarginalEffect(label, *(own - first for own, first in zip(at(level), base, strict=True)))

    def _slope(self, name: str, values: Floats, low: float, high: float, params: Floats) -> MarginalEffect:
        """By the chain rule, since the columns need a far shorter step than the link does."""
        X = self.columns.changed(name, values, self._known)
        offset = self.sample.offset
        there = self.means.linearized(params, X, offset)
        slopes = self._column_slopes(name, values, low, high)
        if slopes is None:
            n_responses = there.means.shape[1]
            return MarginalEffect(
                name, np.nan * there.means, np.zeros((n_responses, len(params))), np.zeros(X.shape[1])
            )
        rates = slopes.times(self.means.split(params)[1])
        gradient = there.total_gradient(slopes, self.weights)
        gradient[:, : there.by_intercept.shape[2]] = 0
        if not self.means.is_linear:
            steps = ETA_STEP / without_zeros(np.abs(rates).reshape(len(X), -1).max(axis=1))
            for sign in (1, -1):
                moved = self.means.linearized(params, X, offset + sign * steps * rates.T)
                gradient += sign * moved.total_gradient(X, self.weights / (2 * steps)) * rates.any()
        rows = np.einsum("nro,no->nr", there.by_output, rates.reshape(len(X), -1))
        return MarginalEffect(name, rows, gradient, slopes.transposed_times(self.weights))

    def _column_slopes(self, name: str, values: Floats, low: float, high: float) -> Matrix | None:
        """None where the variable acts through a step, such as ``I(x > 3)``, since that has no slope."""
        if low == high:
            return None
        if self.columns.terms is None or self.columns.terms.is_linear_in(name):
            one, zero = (self.columns.changed(name, end, self._known).explicit() for end in (1.0, 0.0))
            slopes = one - zero
            return as_matrix(slopes) if (self.weights @ abs(slopes)).any() else None
        spread = np.abs(values - np.median(values)).mean()
        steps = np.clip(
            SLOPE_STEP * np.abs(values), 0 if low > 0 else LEAST_SLOPE_STEP * spread, GREATEST_STEP * spread
        )

        def differenced(steps: Weights) -> Explicit:
            above = np.minimum(values + steps, high)
            below = np.maximum(values - steps, low)
            upper, lower = (self.columns.changed(name, ends, self._known).explicit() for ends in (above, below))
            return as_matrix(upper - lower).scaled(1 / (above - below))

        slopes = differenced(steps)
        sizes = self.weights @ abs(slopes)
        is_smooth = (self.weights @ abs(differenced(2 * steps) - slopes) <= SLOPE_JUMP * sizes).all()
        return as_matrix(slopes) if is_smooth and sizes.any() else None
