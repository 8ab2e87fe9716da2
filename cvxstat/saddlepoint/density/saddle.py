"""The saddle-point density of a block of rows, and its derivatives (Daniels 1954, Ann. Math. Statist. 25).

A row's saddle point t solves ``K'(t) = r``. Its cost, minus the logarithm of the density at r, is
``f(r, a) = t r - K(t) + log(2π K''(t)) / 2``, where a are the multipliers of its `RandomSum`.
"""

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON
from cvxstat.saddlepoint.density.random_sum import RandomSum

DEFECT = 1e-5  # K'(t) may miss r by this many deviations, since a Taylor step then leaves only the square of that
MOST_STEPS = 200
MOST_HALLEY_FACTOR = 10  # Halley's, in Newton's steps


@record
class FactorDerivatives:
    """Each row's gradient and ``∂²f/∂factor ∂r``, as columns, and the Hessian of the costs' weighted sum."""

    gradients: Floats
    mixed: Floats
    hessian: Floats


class Saddles:
    """The `cost` of each row, with its `slope` and `curvature` in r, which must be inside the support.

    `guess` is near the saddle points `t`. The cost leaves out the terms' `log_mass`.
    """

    def __init__(self, total: RandomSum, r: Floats, guess: Floats | None = None) -> None:
        low, high = total.poles(len(r))
        t = total.gaussian_saddles(r) if guess is None else guess
        t = np.where(t >= high, high / 2, np.where(t <= low, low / 2, t))
        t, self.parts = _search(total, r, t, low, high)
        value, mean, variance, third, fourth = total.cumulants(self.parts)
        defect = r - mean
        defect[defect * defect > variance] = 0  # r is beyond what floating point resolves, and Taylor's formula too
        precision = 1 / variance
        skew = third * precision
        self.total = total
        self.found = t  # the exact saddle point of `mean`, from which Taylor's formula reaches r
        self.defect = defect
        self.precision = precision
        self.adjoint = skew * precision / 2  # K''' / (2 K''²), by which derivatives pass through t
        self.t = t + defect * precision
        self.curvature = precision * (1 + precision * (fourth * precision / 2 - skew * skew))
        self.slope = t + self.adjoint + self.curvature * defect
        self.cost = t * r - value + np.log(2 * np.pi * variance) / 2
        self.cost += defect * (self.adjoint + self.curvature * defect / 2)

    def cumulant_derivatives(self) -> tuple[Floats, Floats, Floats]:
        """The derivatives of K', K'' and K''' in each multiplier, at a fixed t."""
        first = self.parts[1]
        second, third, fourth = self.total.powers[1:4] * self.parts[2:]
        return first + self.found * second, 2 * second + self.found * third, 3 * third + self.found * fourth

    def factor_derivatives(self, weights: Floats) -> FactorDerivatives:
        t = self.found
        precision = self.precision
        adjoint = self.adjoint
        _, first, second, third, fourth = self.parts
        diagonals = second * (weights * (precision - t * (t + 2 * adjoint)))
        diagonals += self.total.powers[1] * third * (weights * t * (2 * precision - adjoint * t))
        diagonals += self.total.powers[2] * fourth * (weights * t * t * precision / 2)
        of_mean, of_variance, of_skew = map(self.total.in_factors, self.cumulant_derivatives())
        coupling = of_skew * (precision * precision / 2) - of_variance * (2 * adjoint * precision)
        mixed = coupling - self.curvature * of_mean
        gradients = of_variance * (precision / 2) - self.total.in_factors(first) * t - of_mean * adjoint
        gradients += mixed * self.defect
        half = (of_mean * weights) @ (mixed + coupling).T
        half += (of_variance * (weights * precision**2 / 2)) @ of_variance.T
        return FactorDerivatives(gradients, mixed, self.total.diagonal_in_factors(diagonals) - (half + half.T) / 2)


def _search(total: RandomSum, r: Floats, t: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The saddle points and their `parts`, by Newton's method with Halley's correction, inside shrinking brackets.

    The correction makes the step exact beside a pole and at the edge of a bounded support, where Newton's crawls.
    """
    for _ in range(MOST_STEPS):
        parts = total.parts(t)
        mean, variance, third = total.cumulants(parts, slice(1, 4))
        defect = r - mean
        unsettled = np.abs(defect) > DEFECT * np.sqrt(variance) + 4 * EPSILON * np.abs(r)
        if not unsettled.any():
            return t, parts
        low = np.where(defect > 0, t, low)
        high = np.where(defect < 0, t, high)
        step = defect / variance
        moved = t + step / np.maximum(1 + step * third / (2 * variance), 1 / MOST_HALLEY_FACTOR)
        unsettled &= (moved != t) & (high - low > 4 * EPSILON * np.abs(t))
        moved = np.where(moved >= high, (t + high) / 2, np.where(moved <= low, (t + low) / 2, moved))
        t = np.where(unsettled, moved, t)
        left = np.flatnonzero(unsettled)
        if len(left) <= len(t) // 3:
            if len(left):
                t[left], parts[:, :, left] = _search(total.rows(left), r[left], t[left], low[left], high[left])
            return t, parts
    return t, total.parts(t)
