"""The loss with its absorbed effects minimised out, which is again a smooth convex function of θ.

A tangent plane in θ lies below it only if the rows' slopes cancel within every level. So each expansion comes with
that proof, to the certificate's own rounding error, or with an infinite `shortfall`.
"""

from dataclasses import replace

import numpy as np

from cvxstat.core.clock import is_overdue
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.linalg.arrays import EPSILON, GRADIENT_ROUNDING, Weights, weighted_sum
from cvxstat.linalg.descent import backtrack, falls_enough
from cvxstat.linalg.levels import RESIDUAL, NormalEquations
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.objectives.in_memory import InMemory, RowExpansion
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.observations import Observations

MOST_STEPS = 200
MOST_CORRECTIONS = 8  # local steps in a row; more only chase levels whose curvature has underflowed
LOCAL = 1e-16  # of the squared slopes: a Newton decrement so small that the curvature cannot change along the step
VISIBLE_CHANGE = 1e-10  # of the loss's terms: a change that differences of values can still show
ROUGH_STEP = 1e-6  # the share of the gradient that a step may leave, where another will follow anyway
MOST_DAMPING, LEAST_DAMPING = 1e-2, 1e-8
INEXACT = 1e3  # times a column's length, as its size: so less than 1e-9 of it counts as nothing left


@record
class _Best:
    """The best `values` of the effects for one θ, and the rows there."""

    values: Floats
    eta: Floats
    slopes: Floats
    curvature: Weights
    shortfall: float


class Absorbing(InMemory):
    """Its columns are their residuals on the factors, so that the best effects hardly move with θ."""

    def _begin(self) -> None:
        data = self.rows
        assert self.smooth is not None
        assert data.effects is not None
        self._effects = data.effects
        self._fixed_equations: NormalEquations | None = None
        self._levels = self._effects.matrix.square_sums(data.weights)
        best = self._minimized(data.predictor.eta(self.start), self._effects.values)
        typical = self.smooth.typical_curvature(data.y, best.curvature)
        projected, self._response = self._effects.projected(
            data.predictor, data.weights * typical, self._fixed_equations
        )
        self.hessians = Hessians(projected, data.weights, typical)
        self._typical_levels = self._levels * np.mean(typical if np.ndim(typical) < 3 else np.asarray(typical)[0, 0])
        self.hessians.removed = INEXACT * self._lengths(self._response)
        self._length_of_start = float(self._lengths(best.values))
        self._found = self._anchor = self.start, best.values + self._response @ self.start
        self._further_response = np.zeros(self._response.shape)
        self.at_start = self._last = self._expansion(self.start, best.eta, best.slopes, best.curvature, best.shortfall)

    def _lengths(self, values: Floats) -> Floats:
        """About the length over the rows of these effects, or of each column of them."""
        return np.sqrt(self._typical_levels @ np.square(values))

    @property
    def length_of_level(self) -> float:
        return self._length_of_start

    def settled(self, theta: Floats) -> Observations:
        if not np.array_equal(theta, self._found[0]):
            self._last = self._expanded(theta)
        return replace(self.rows, effects=replace(self._effects, values=self._found[1] - self._response @ theta))

    def _expanded(self, theta: Floats) -> RowExpansion:
        """The search for the effects starts where the last Hessian predicts them, from the last ones that were best."""
        known, values = self._anchor
        best = self._minimized(self.hessians.predictor.eta(theta), values - self._further_response @ (theta - known))
        self._found = theta, best.values
        if np.isfinite(best.shortfall):
            self._anchor = self._found
        return self._expansion(theta, best.eta, best.slopes, best.curvature, best.shortfall)

    def _hessian_at(self, curvature: Weights) -> Quadratic:
        if self.hessians.multiple_of_typical(curvature) is not None:
            return self.hessians.at(curvature)
        weights = self.rows.weights
        projected, self._further_response = self._effects.projected(self.hessians.predictor, weights * curvature)
        return Hessians(projected, weights, curvature).reference_hessian

    def _rough_hessian(self, curvature: Weights) -> None:
        """A sample of the rows would miss the levels."""

    def _minimized(self, without: Floats, values: Floats) -> _Best:
        """Newton's method on the effects alone, from these `values`. `without` is the rest of η."""
        smooth, data, effects = self.smooth, self.rows, self._effects
        assert smooth is not None
        eta = replace(effects, values=values).added_to(without)
        slopes, curvature = smooth.derivatives(data.y, eta)
        distance = 0.0  # how far the slopes have moved along the curvature since then, in the Hessian's norm
        n_corrections = 0
        uncorrected = 0.0  # the squared slopes before those corrections
        damping = MOST_DAMPING
        for _ in range(MOST_STEPS):
            own = np.atleast_2d(slopes)[0]
            gradient = effects.matrix.transposed_times(data.weights * own)
            squares = weighted_sum(own * own, data.weights)
            if not np.isfinite(squares):
                break
            uncorrected = uncorrected if n_corrections else squares
            if n_corrections and squares <= EPSILON**2 * uncorrected:  # the effects fit exactly
                own[:] = gradient[:] = 0
            if self._is_cancelled(gradient, own, squares, is_corrected=n_corrections > 0):
                return _Best(values, eta, slopes, curvature, 0.0 if smooth.is_quadratic else 2 * distance**2)
            if is_overdue():
                break
            model = _damped(smooth, data.y, eta, slopes, curvature, damping)
            equations = self._equations(data.weights * model)
            step = -equations.solve(gradient, RESIDUAL if smooth.is_quadratic and not n_corrections else ROUGH_STEP)
            change = replace(effects, values=step).added_to(np.zeros(eta.shape))
            decrement = max(-float(gradient @ step), 0.0)
            mean_curvature = equations.totals.sum() / self._levels.sum()
            is_rounding = np.abs(change).max() <= GRADIENT_ROUNDING * np.abs(eta).max()
            is_local = smooth.is_quadratic or is_rounding or decrement * mean_curvature <= LOCAL * squares
            length = 1.0 if is_local else _step_length(smooth, data, eta, change, decrement)
            n_corrections = n_corrections + 1 if is_local else 0
            if length is None or n_corrections > MOST_CORRECTIONS:
                break
            values = values + length * step
            eta = eta + length * change
            if is_local:
                slopes = slopes + (model * change if eta.ndim == 1 else np.asarray(model)[0] * change[0])
                distance += np.sqrt(decrement)
            else:
                slopes, curvature = smooth.derivatives(data.y, eta)
                distance = 0.0
            damping = max(damping / 10, LEAST_DAMPING) if length == 1 else min(damping * 10, 1.0)
        return _Best(values, eta, slopes, curvature, np.inf)

    def _is_cancelled(self, sums: Floats, slopes: Floats, squares: float, is_corrected: bool) -> bool:
        """Whether the sum of the slopes in each level is rounding error.

        A level's rows are added in turn. Where many are alike their errors pile up, and no step can cancel those.
        """
        rounding = GRADIENT_ROUNDING * np.sqrt(self._levels * squares)
        is_cancelled = bool((np.abs(sums) <= rounding).all())
        if is_cancelled or not is_corrected:
            return is_cancelled
        terms = self._effects.matrix.transposed_times(self.rows.weights * np.abs(slopes))
        return bool((np.abs(sums) <= rounding + EPSILON * self._level_sizes * terms).all())

    @cached_property
    def _level_sizes(self) -> Floats:
        return self._effects.matrix.square_sums(1.0)

    def _equations(self, curvature: Weights) -> NormalEquations:
        equations = self._fixed_equations or self._effects.normal_equations(curvature)
        self._fixed_equations = equations if self.is_quadratic else None
        return equations


def _damped(
    likelihood: SmoothLikelihood, y: Floats, eta: Floats, slopes: Floats, curvature: Weights, damping: float
) -> Weights:
    """All the rows of a level may lie where the loss is straight, and then its own curvature gives no step."""
    if likelihood.is_quadratic:
        return curvature
    if eta.ndim == 1:
        secant = likelihood.secant_curvature(y, eta, slopes)
        return curvature if secant is None else np.maximum(curvature, damping * secant)
    damped = np.array(curvature)
    damped[0, 0] = np.maximum(damped[0, 0], damping * np.abs(slopes[0]) / (np.abs(eta[0]) + 1))
    return damped


def _step_length(
    likelihood: SmoothLikelihood, data: Observations, eta: Floats, change: Floats, decrement: float
) -> float | None:
    """None if no step gains."""
    losses = likelihood.loss(data.y, eta)
    if decrement <= VISIBLE_CHANGE * weighted_sum(np.abs(losses), data.weights):
        return 1.0

    def attempt(length: float) -> float | None:
        fall = weighted_sum(losses - likelihood.loss(data.y, eta + length * change), data.weights)
        return length if falls_enough(fall, length, decrement) else None

    return backtrack(attempt)
