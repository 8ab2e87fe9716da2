"""The differentiable part of the objective: the smooth loss and the smooth priors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxstat.core.types import Array
from cvxstat.linalg.arrays import GRADIENT_ROUNDING
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.objectives.base import Expansion, Objective
from cvxstat.priors.smooth import SmoothPrior


@dataclass(frozen=True, eq=False)
class Tangent:
    """The smooth part at `theta`.

    `terms` bounds the sum of the absolute terms behind each entry of the gradient. `slope_squares` is as in
    `Expansion`, with the priors' share.
    """

    smooth: "Smooth"
    theta: Array
    gradient: Array
    terms: Array
    slope_squares: float
    rows: Expansion | None

    @property
    def noise(self) -> Array:
        """The gradient's rounding error."""
        return GRADIENT_ROUNDING * self.terms

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.slope_squares))

    @property
    def shortfall(self) -> float:
        """As in `Expansion`."""
        return 0.0 if self.rows is None else self.rows.shortfall

    @cached_property
    def _values(self) -> tuple[float, float]:
        loss, size = (0.0, 0.0) if self.rows is None else self.smooth.objective.smooth_value(self.rows)
        penalty = sum(prior.value(self.theta) for prior in self.smooth.priors)
        return loss + penalty, size + penalty

    @property
    def value(self) -> float:
        return self._values[0]

    @property
    def size(self) -> float:
        """The sum of the absolute terms of the value."""
        return self._values[1]


class Smooth:
    """It keeps its last tangent and its last exact Hessian, so that the certificate need not work them out again."""

    def __init__(self, objective: Objective, priors: list[SmoothPrior]) -> None:
        self.objective = objective
        self.priors = priors
        self.exists = objective.is_smooth or bool(priors)
        self.is_quadratic = objective.is_quadratic and all(prior.is_quadratic for prior in priors)
        self._tangent: Tangent | None = None
        self._exact: tuple[Tangent, Quadratic] | None = None

    def at(self, theta: Array) -> Tangent:
        last = self._tangent
        if last is not None and (theta is last.theta or np.array_equal(theta, last.theta)):
            return last
        del last
        self._tangent = None  # frees its rows first
        if self.objective.is_smooth:
            rows = self.objective.at(theta)
            gradient = rows.gradient
            squares = rows.slope_squares
            terms = self.objective.flat.norms * np.sqrt(squares)  # by Cauchy and Schwarz
        else:
            rows = None
            gradient = terms = np.zeros(len(theta))
            squares = 0.0
        for prior in self.priors:
            gradient = gradient + prior.gradient(theta)
            terms = terms + prior.gradient_terms(theta)
            squares += 2 * prior.value(theta)
        self._tangent = Tangent(self, theta, gradient, terms, squares, rows)
        return self._tangent

    def hessian(self, tangent: Tangent, damping: float = 0.0, rough: bool = False) -> Quadratic:
        """The Hessian, with `damping` and `rough` as in `Objective.hessian`."""
        if self._exact is not None and (self.is_quadratic or self._exact[0] is tangent):
            return self._exact[1]
        parts = [prior.hessian(tangent.theta, damping) for prior in self.priors]
        is_exact = not damping or all(prior.is_quadratic for prior in self.priors)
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
        if self._exact is not None and all(prior.is_quadratic for prior in self.priors):
            known, hessian = self._exact
            if known.rows is None or tangent.rows is None or self.objective.curves_alike(known.rows, tangent.rows):
                return hessian
        return self.hessian(tangent)
