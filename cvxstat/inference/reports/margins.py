"""Average marginal effects, through every term that holds a variable."""

import math
from collections.abc import Iterator
from dataclasses import field, replace
from functools import cache
from itertools import islice

import numpy as np
from scipy import sparse

from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.data.columns import Columns
from cvxstat.inference.inference import BLOCK, Inference
from cvxstat.inference.intervals.constrained import Intervals
from cvxstat.inference.intervals.region import Region
from cvxstat.inference.reports.means import Linearized, Means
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
    """An effect on each response's mean: its weighted `average` over the rows, and that average's `gradient`.

    `variances` are those from sampling the rows. `change` is the average change in the model's columns, so the effect
    on η is that times the coefficients.
    """

    label: str
    average: Floats
    variances: Floats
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

    def table(self, names: list[str], inference: Inference, level: float) -> tuple[list[str], Floats, Intervals]:
        """The labels of numbers' slopes and levels' differences, and for each response their values and intervals."""
        point, move = inference.expansion()
        margins = self._margins(names, point)
        labels, averages, parts = [], [], []
        fitted = None if point is inference.params else self._margins(names, inference.params)
        count = BLOCK // len(point) // math.prod(self.means.shape[1:]) + 1
        while batch := list(islice(margins, count)):
            labels += [margin.label for margin in batch]
            owns = batch if fitted is None else islice(fitted, len(batch))
            averages.append(np.concatenate([own.average for own in owns]))
            parts.append(self._intervals(batch, averages[-1], move, inference, level))
        if not labels:
            raise InputError("These variables have one level each, so they have no marginal effects.")
        return labels, np.concatenate(averages), Intervals.joined(parts)

    def _intervals(
        self, margins: list[MarginalEffect], estimates: Floats, move: Floats, inference: Inference, level: float
    ) -> Intervals:
        gradients = np.vstack([margin.gradient for margin in margins])
        centres = np.concatenate([margin.average for margin in margins]) + gradients @ move
        variances = np.concatenate([margin.variances for margin in margins])
        is_even = [not margin.variances.any() for margin in margins]
        is_contrast = np.repeat(is_even, len(margins[0].average)) & self.means.is_linear
        found = Intervals.unavailable(len(estimates))
        for is_linear in (True, False):
            own = is_contrast == is_linear
            part = inference.of_functions(
                gradients[own], estimates[own], centres[own], level, is_linear, variances[own]
            )
            if own.any() and not is_linear and self.means.rises_with_eta and inference.region is not None:
                changes = np.kron([margin.change for margin in margins], np.eye(len(margins[0].average)))[own]
                part = _signed(part, changes.astype(float), estimates[own], inference.region)
            for heading, column in vars(part).items():
                getattr(found, heading)[own] = column
        return found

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

    @cached_property
    def _matrix(self) -> Matrix:
        return self.columns.fitted_matrix(self._known)

    def _margins(self, names: list[str], params: Floats) -> Iterator[MarginalEffect]:
        products = self.means.products(params, self._matrix, self.sample.offset)
        there = cache(lambda: self.means.linearized(params, products))
        for name in names:
            covariate = self.columns.covariate(name)
            if covariate.kind != "number":
                labels = [name if covariate.kind == "boolean" else f"{name}[{one}]" for one in covariate.levels[1:]]
                yield from self._differences(name, covariate.levels, labels, params, products)
                continue
            values = self.columns.values(name).to_numpy(float)
            if (covariate.low, covariate.high) == (0, 1) and not (values * (1 - values)).any():
                yield from self._differences(name, (0, 1), [name], params, products)
            else:
                slopes = self._column_slopes(name, values, covariate.low, covariate.high)
                yield self._slope(name, slopes, params, products, there())

    def _differences(
        self, name: str, levels: tuple[object, ...], labels: list[str], params: Floats, products: Floats
    ) -> Iterator[MarginalEffect]:
        positions = self.columns.reading(name)
        coef = self.means.split(params)[1][positions]
        others = products - self.columns.changed(name, self.columns.values(name), self._known).times(coef)

        def at(level: object) -> tuple[Floats, Floats, Floats, Floats]:
            own = self.columns.changed(name, level, self._known)
            there = self.means.linearized(params, own.times(coef) + (0 if self.means.is_linear else others))
            by_intercept, by_coefficient = self._gradient(there, self.weights)
            by_coefficient[:, positions] = there.total_by_coefficient(own, self.weights)
            return there.means, by_intercept, by_coefficient, own.transposed_times(self.weights)

        base = at(levels[0])
        for level, label in zip(levels[1:], labels, strict=True):
            yield self._effect(label, positions, *(own - first for own, first in zip(at(level), base, strict=True)))

    def _slope(
        self, name: str, slopes: Matrix | None, params: Floats, products: Floats, there: Linearized
    ) -> MarginalEffect:
        """By the chain rule, since the columns need a far shorter step than the link does."""
        n_rows, n_responses = there.means.shape
        if slopes is None:
            flat = np.zeros((n_responses, len(params)))
            unknown = np.full(n_responses, np.nan)
            return MarginalEffect(name, unknown, np.zeros(n_responses), flat, np.zeros(self._matrix.shape[1]))
        positions = self.columns.reading(name)
        rates = slopes.times(self.means.split(params)[1][positions])
        steps = ETA_STEP / without_zeros(np.abs(rates).reshape(n_rows, -1).max(axis=1))
        bend = there
        if not self.means.is_linear:
            above, below = (self.means.linearized(params, products + sign * (steps * rates.T).T) for sign in (1, -1))
            bend = replace(
                there, by_output=above.by_output - below.by_output, by_intercept=above.by_intercept - below.by_intercept
            )
        by_intercept, by_coefficient = self._gradient(bend, self.weights / (2 * steps))
        by_coefficient[:, positions] += there.total_by_coefficient(slopes, self.weights)
        rows = np.einsum("nro,no->nr", there.by_output, rates.reshape(n_rows, -1))
        return self._effect(name, positions, rows, by_intercept, by_coefficient, slopes.transposed_times(self.weights))

    def _gradient(self, there: Linearized, weights: Floats) -> tuple[Floats, Floats]:
        """In the intercepts and coefficients. An effect on a linear mean rests only on its variable's own columns."""
        if not self.means.is_linear:
            return there.total_by_intercept(weights), there.total_by_coefficient(self._matrix, weights)
        _, n_responses, n_outputs = there.by_output.shape
        return np.zeros(there.by_intercept.shape[1:]), np.zeros((n_responses, self._matrix.shape[1], n_outputs))

    def _effect(
        self, label: str, positions: list[int], rows: Floats, by_intercept: Floats, by_coefficient: Floats, own: Floats
    ) -> MarginalEffect:
        """From the effect in each of the `rows`, and the average change in the variable's `own` columns."""
        change = np.zeros(self._matrix.shape[1])
        change[positions] = own
        gradient = np.hstack([by_intercept, by_coefficient.reshape(len(by_coefficient), -1)])
        return MarginalEffect(label, self.weights @ rows, self._sampling_variances(rows), gradient, change)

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


def _signed(found: Intervals, changes: Floats, estimates: Floats, region: Region) -> Intervals:
    """An effect on the mean has the sign of that on η, which the constraints may fix."""
    is_rising, is_falling = region.signs(np.pad(changes, ((0, 0), (len(region.estimate) - changes.shape[1], 0))))
    low = np.where(is_rising, np.maximum(found.low, np.minimum(estimates, 0)), found.low)
    high = np.where(is_falling, np.minimum(found.high, np.maximum(estimates, 0)), found.high)
    return replace(found, low=low, high=high)
