"""The piecewise-linear part of the loss."""

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON, GRADIENT_ROUNDING, robust_size
from cvxstat.linalg.quadratic import NewtonStep, Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.base import Objective
from cvxstat.linear.terms.base import Plane, Term
from cvxstat.rows.hinges import Hinges

LEAST_SLACK = 1e-12  # of the largest slope: lets a slope at the end of its range take up rounding error
LEAST_UNIT = 1e-7  # of the terms that a restriction adds up: smaller units would be lost in their rounding


class HingeTerm(Term):
    """``Σ max(down z, up z)``, for affine functions z of θ."""

    def __init__(self, hinges: Hinges, objective: Objective) -> None:
        self.hinges = hinges
        self.objective = objective

    def value(self, theta: Floats) -> float:
        return self.hinges.value(self.hinges.z(theta))

    def measure(self, candidate: Candidate) -> tuple[float, float]:
        z = self.hinges.z(candidate.theta)
        return self.hinges.value(z), self._violation(z) if self.hinges.restricts else 0.0

    def _violation(self, z: Floats) -> float:
        """An inequality's excess is measured against a typical z, and an equation's against the terms of one."""
        hinges = self.hinges
        excess = hinges.excess(z)
        if not excess.any():
            return 0.0
        level = abs(self.objective.rows.layout.level) * np.abs(hinges.coefficients).mean()
        terms = (np.abs(hinges.shift).mean() or level) + np.abs(z - hinges.shift).mean()
        if self.objective.is_smooth:  # an exact fit can leave no terms at all in these rows
            terms = max(terms, np.abs(hinges.change(self.objective.start)).mean())
        typical = max(float(np.median(np.abs(z))), LEAST_UNIT * (terms + LEAST_UNIT * level))
        is_equation = np.isinf(hinges.down) & np.isinf(hinges.up)
        return float((excess / np.where(is_equation, terms, typical)).max())

    def plane(self, candidate: Candidate) -> "HingePlane":
        return HingePlane(self.hinges, self.objective, candidate)


class HingePlane(Plane):
    """``Σ slopes z``, which lies below the hinges while each slope is between its `down` and its `up`."""

    def __init__(self, hinges: Hinges, objective: Objective, candidate: Candidate) -> None:
        self.hinges = hinges
        self.objective = objective
        self.z = hinges.z(candidate.theta)
        given = candidate.slopes if len(candidate.slopes) else np.zeros(len(hinges))
        self._take(np.where(np.isfinite(given), given, 0.0))

    def _take(self, slopes: Floats) -> None:
        self.slopes = np.clip(slopes, self.hinges.down, self.hinges.up)
        self.slope = self.hinges.gradient(self.slopes)
        terms = self.objective.hinge_norms * np.sqrt(self.slopes @ self.slopes)  # by Cauchy and Schwarz
        self.rounding = GRADIENT_ROUNDING * terms

    def height(self) -> float:
        return float(self.slopes @ self.z)

    def gap(self, point: Candidate) -> float:
        z = self.hinges.z(point.theta)
        down, up = self.hinges.finite_slopes
        return float(np.abs(np.where(z > 0, up, down) - self.slopes) @ np.abs(z))

    def hessian(self) -> Quadratic:
        """A slope changes in proportion to the slack in its range, and more freely the nearer its kink is."""
        largest = np.abs(self.slopes).max() or 1.0
        slack = np.minimum(np.minimum(self.slopes - self.hinges.down, self.hinges.up - self.slopes), largest)
        distances = np.abs(self.z) + (np.sqrt(EPSILON) * robust_size(self.z) or 1.0)
        self._rates = (slack + LEAST_SLACK * largest) / distances
        return self.objective.hinge_hessian(self._rates)

    def tilt(self, newton: NewtonStep, system: Quadratic) -> None:
        self._take(self.slopes + self._rates * self.hinges.change(newton.step))
