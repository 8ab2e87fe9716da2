"""The group lasso."""

from cvxstat.core.types import Floats
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.terms.base import Plane, Term
from cvxstat.priors.group import GroupPrior


class GroupTerm(Term):
    """``Σ rates norm2(group)``."""

    def __init__(self, prior: GroupPrior) -> None:
        self.prior = prior

    def value(self, theta: Floats) -> float:
        return self.prior.value(theta)

    def plane(self, candidate: Candidate) -> "GroupPlane":
        return GroupPlane(self.prior, candidate.theta)

    def corners(self) -> list[Floats]:
        return [self.prior.scattered(0.0, float("inf"))]


class GroupPlane(Plane):
    """A plane through 0, which lies below the penalty if in no group its slope is longer than that group's rate."""

    def __init__(self, prior: GroupPrior, theta: Floats) -> None:
        self.prior = prior
        self.theta = theta
        self.slope = prior.gradient(theta)

    def absorb(self, total: Floats, rounding: Floats, budget: Floats) -> Floats:
        wanted = self.slope - total
        self._slopes = self.prior.nearest_slopes(wanted)
        left = self._slopes - wanted
        self.absorbs = self.prior.is_zero(self.theta) & (left == 0)
        return left

    def height(self) -> float:
        return float(self._slopes @ self.theta)

    def gap(self, point: Candidate) -> float:
        return abs(self.prior.value(point.theta) - float(self._slopes @ point.theta))

    def hessian(self) -> Quadratic:
        """There is nothing to tilt: what a step asks of the groups, they absorb."""
        return self.prior.hessian(self.theta)
