"""The differentiable part of the objective: the smooth loss and the smooth priors."""

import math

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import GRADIENT_ROUNDING, every, is_same_point
from cvxstat.linalg.quadratic import NewtonStep, Quadratic, QuickFactor
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.base import Expansion, Objective
from cvxstat.linear.terms.base import Plane, Term
from cvxstat.priors.smooth import SmoothPrior

LOCAL = 1e-16  # of the objective: a Newton decrement so small that the curvature cannot change along the step


@record
class Tangent:
    """The smooth part at `theta`.

    `rounding` bounds the gradient's rounding error. `slope_squares` is as in `Expansion`, with the priors' share.
    """

    smooth: "Smooth"
    theta: Floats
    gradient: Floats
    rounding: Floats
    slope_squares: float
    rows: Expansion | None

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.slope_squares)

    @property
    def shortfall(self) -> float:
        """As in `Expansion`."""
        return 0.0 if self.rows is None else self.rows.shortfall

    @cached_property
    def _values(self) -> tuple[float, float]:
        loss, size = (0.0, 0.0) if self.rows is None else self.smooth.objective.smooth_value(self.rows)
        for prior in self.smooth.priors:
            penalty = prior.value(self.theta)
            loss, size = loss + penalty, size + penalty
        return loss, size

    @property
    def value(self) -> float:
        return self._values[0]

    @property
    def size(self) -> float:
        """The sum of the absolute terms of the value."""
        return self._values[1]


class Smooth(Term):
    """It keeps its last tangent and its last exact Hessian, so that the certificate need not work them out again."""

    def __init__(self, objective: Objective, priors: list[SmoothPrior]) -> None:
        self.objective = objective
        self.priors = priors
        self.exists = objective.is_smooth or bool(priors)
        self._has_quadratic_priors = all(prior.is_quadratic for prior in priors)
        self.is_quadratic = objective.is_quadratic and self._has_quadratic_priors
        # The curvature that the priors give to each entry on its own, everywhere.
        ridges = [part for prior in priors if (part := prior.ridge) is not None]
        self.ridge = sum(ridges[1:], ridges[0]) if ridges else None
        self._tangent: Tangent | None = None
        self._exact: tuple[Tangent, Quadratic] | None = None

    def value(self, theta: Floats) -> float:
        return self.at(theta).value

    def plane(self, candidate: Candidate) -> "TangentPlane":
        return TangentPlane(self.at(candidate.theta))

    def corners(self) -> list[Floats]:
        """Hinges may leave the priors at their mode."""
        return [] if self.objective.is_smooth else [prior.mode for prior in self.priors]

    def at(self, theta: Floats) -> Tangent:
        last = self._tangent
        if last is not None and is_same_point(theta, last.theta):
            return last
        del last
        self._tangent = None  # frees its rows first
        if self.objective.is_smooth:
            rows = self.objective.at(theta)
            gradient = rows.gradient
            squares = rows.slope_squares
            # By Cauchy and Schwarz, this bounds the sum of the absolute terms behind each entry of the gradient.
            rounding = self.objective.reference_hessian.norms * (GRADIENT_ROUNDING * math.sqrt(squares))
        else:
            rows = None
            gradient = rounding = np.zeros(len(theta))
            squares = 0.0
        for prior in self.priors:
            gradient = gradient + prior.gradient(theta)
            rounding = rounding + GRADIENT_ROUNDING * prior.gradient_terms(theta)
            squares += 2 * prior.value(theta)
        self._tangent = Tangent(self, theta, gradient, rounding, squares, rows)
        return self._tangent

    def hessian(self, tangent: Tangent, damping: float = 0.0, rough: bool = False) -> Quadratic:
        """The Hessian, with `damping` and `rough` as in `Objective.hessian`."""
        if self._exact is not None and (self.is_quadratic or self._exact[0] is tangent):
            return self._exact[1]
        parts = [prior.hessian(tangent.theta, damping) for prior in self.priors]
        is_exact = not damping or self._has_quadratic_priors
        if tangent.rows is not None:
            loss, loss_is_exact = self.objective.hessian(tangent.rows, damping, rough)
            parts.append(loss)
            is_exact &= loss_is_exact
        hessian = sum(parts[1:], parts[0]) if parts else Quadratic(diagonal=np.zeros(len(tangent.theta)))
        if is_exact:
            self._exact = tangent, hessian
        return hessian

    def hessian_near(self, tangent: Tangent) -> Quadratic:
        """A Hessian within a factor of 2 of the exact one, in every direction."""
        if self._exact is not None and not self.is_quadratic and self._has_quadratic_priors:
            known, hessian = self._exact
            if known.rows is None or tangent.rows is None or self.objective.curves_alike(known.rows, tangent.rows):
                return hessian
        recent = None if tangent.rows is None or self.is_quadratic else self.objective.recent_hessian(tangent.rows)
        if recent is None:
            return self.hessian(tangent)
        return sum((prior.hessian(tangent.theta) for prior in self.priors), recent)


class TangentPlane(Plane):
    """A tangent plane, at the candidate or where a tilt has led.

    A short step d is not taken. The slope changes by ``H d``, and the plane is lowered by as much as the step could
    cost: ``d H d / 2`` for a quadratic, and else four times that, since H is known only to within a factor of 2.
    That is the one place where a bound assumes something: that the curvature holds along a step as short as `LOCAL`.
    """

    def __init__(self, tangent: Tangent) -> None:
        self.smooth = tangent.smooth
        self.origin = tangent
        self._touch(tangent)

    def _touch(self, tangent: Tangent) -> None:
        self.tangent = tangent
        self.slope = tangent.gradient if tangent.is_finite else np.nan
        self.rounding = tangent.rounding
        self._bend: Floats | float = 0.0  # what the short steps have added to the slope
        self._length = 0.0  # their length, in the Hessian's norm
        self._absorbed: Floats | float = 0.0
        self._absorbed_length = 0.0

    def absorb(self, total: Floats, rounding: Floats, budget: Floats) -> Floats:
        """A ridge takes any slope, by a step in its own term alone. So do squares whose factor is at hand."""
        self._absorbed, self._absorbed_length, self.absorbs = 0.0, 0.0, np.False_
        if (ridge := self.smooth.ridge) is not None:
            is_offered = (budget > 0) & (ridge > 0)
            squares = float(np.sum(np.square(total[is_offered]) / ridge[is_offered]))
        elif not every(np.abs(total) <= rounding) and every(budget > 0) and (factor := self._factor_at_hand()):
            is_offered = budget > 0
            squares = abs(float(total @ factor.solve(total)))
        else:
            return total
        if not squares / 2 <= budget[is_offered].sum():
            return total
        self._absorbed = np.where(is_offered, -total, 0.0)
        self._absorbed_length = squares**0.5
        self.absorbs = is_offered
        return total + self._absorbed

    def _factor_at_hand(self) -> QuickFactor | None:
        """That of least squares on well-conditioned columns, which the search for collinearity has made."""
        smooth = self.smooth
        if not smooth.is_quadratic or not smooth.objective.is_smooth:
            return None
        reference = smooth.objective.reference_hessian
        is_dense_gram = isinstance(reference.matrix, np.ndarray) and smooth.hessian(self.tangent) is reference
        return reference.quick_factor if is_dense_gram and reference.is_well_conditioned else None

    def hessian(self) -> Quadratic:
        self._hessian = self.smooth.hessian_near(self.tangent)
        return self._hessian

    def tilt(self, newton: NewtonStep, system: Quadratic) -> None:
        hessian, step = self._hessian, newton.step
        own = newton if system is hessian else NewtonStep(step, hessian.times(step), hessian.form(step))
        if not self.smooth.is_quadratic and own.decrement > self._short_decrement():
            self._touch(self.smooth.at(self.tangent.theta + step))
            return
        self._bend = self._bend + own.change
        self._length += own.decrement**0.5
        self.slope = self.tangent.gradient + self._bend
        self.rounding = self.tangent.rounding + GRADIENT_ROUNDING * np.abs(self._bend)

    def _short_decrement(self) -> float:
        """The decrement up to which the quadratic model is taken as exact. Rounding θ alone can leave the second."""
        tangent = self.tangent
        of_rounding = float(np.square(16 * GRADIENT_ROUNDING * self._hessian.norms @ np.abs(tangent.theta)))
        return max(LOCAL * max(tangent.slope_squares, tangent.size), of_rounding)

    @property
    def _lowering(self) -> float:
        length = self._length if self.smooth.is_quadratic else 2 * self._length
        return (length + self._absorbed_length) ** 2 / 2 + self.tangent.shortfall

    def height(self) -> float:
        tangent = self.tangent
        if tangent is self.origin:
            return tangent.value - self._lowering
        way = self.origin.theta - tangent.theta
        # Where the loss is straight, a tilt can move the tangent very far, which magnifies its slope's error.
        uncertain = tangent.rounding + np.abs(self._bend + self._absorbed)
        rise = (self.slope + self._absorbed) @ way - uncertain @ np.abs(way)
        return tangent.value + float(rise) - self._lowering

    def gap(self, point: Candidate) -> float:
        """Half the squared way to the point, in the mean Hessian along it. Slopes give that, with no values."""
        there = self.origin if point.theta is self.origin.theta else self.smooth.at(point.theta)
        if there is self.tangent:
            return self._lowering
        squared = abs((there.gradient - self.tangent.gradient) @ (there.theta - self.tangent.theta))
        return (np.sqrt(squared / 2) + self._lowering**0.5) ** 2 if there.is_finite else np.inf
