"""Any convex penalty on the coefficients."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.distributions import Penalty
from cvxstat.priors.base import Prior
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.priors.squares import gaussian_of


@record
class ShapedPenalty:
    """A `Penalty` on coefficients of one shape. What cvxpy works out about it serves every strength."""

    penalty: Penalty
    shape: tuple[int, ...]

    @cached_property
    def form(self) -> ConicForm:
        return self.penalty.conic_form(self.shape)

    @cached_property
    def is_nonnegative(self) -> bool:
        return self.penalty.is_nonnegative(self.shape)

    @cached_property
    def is_coercive(self) -> bool:
        return self.penalty.is_coercive(self.shape)


@record
class PenaltyPrior(Prior):
    """A `Penalty`, which the routes know only as a conic form."""

    shaped: ShapedPenalty

    @cached_property
    def gaussian(self) -> SmoothPrior | None:
        """The same prior, if it is a sum of squares. Any Parameters must have been read."""
        found = gaussian_of(self.shaped.penalty, self.positions, self.size)
        return found and replace(found, strength=self.strength)

    def value(self, theta: Floats) -> float:
        return self.strength * self.shaped.penalty.total_penalty(theta[self.positions])

    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return self.shaped.penalty.cvxpy_penalty(coef)

    def form(self) -> ConicForm:
        return self.in_theta(self.shaped.form)

    @property
    def least_value(self) -> float:
        return 0.0 if self.shaped.is_nonnegative else -np.inf

    @property
    def confined(self) -> Indices:
        """Any other may ignore some coefficients, or some combinations of them."""
        return self.positions.ravel() if self.shaped.is_coercive else np.zeros(0, int)
