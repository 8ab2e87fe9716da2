"""A route's candidate together with its certificate."""

import math
from dataclasses import replace

from cvxstat.conic.modeling.evaluation import ConstraintCheck
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.certificate import Bound, certify
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.primal import DEFAULT_TOL, evaluate
from cvxstat.linear.routes.snapping import snapped, within_bounds
from cvxstat.problems.run import Certificate, Run

SNAPPING_COST = 1e-2  # of the error that `optimal` allows by default: what exact zeros may cost


@record
class Estimate:
    """A candidate with its certificate. If a `scale` had to be found first, `prepared` is the problem at that scale."""

    prepared: Prepared
    candidate: Candidate
    certificate: Certificate
    bound: Bound
    constraints: ConstraintCheck
    method: str
    scale: float | None = None

    @property
    def theta(self) -> Floats:
        return self.candidate.theta

    @property
    def shortfall(self) -> float:
        return self.certificate.shortfall(DEFAULT_TOL)

    def in_doubt(self) -> "Estimate":
        """With no claim to be near the estimate, because there may be none, or it may be another problem's."""
        return replace(self, certificate=replace(self.certificate, distance=math.inf))


def checked(prepared: Prepared, candidate: Candidate, method: str, run: Run) -> Estimate:
    """The candidate with its certificate."""
    if (profiled := prepared.objective.profiled(candidate.theta)) is not candidate.theta:
        candidate = replace(candidate, theta=profiled)
    primal = evaluate(prepared, candidate)
    certificate, bound = certify(prepared, candidate, primal, run)
    return Estimate(prepared, candidate, certificate, bound, primal.constraints, method)


def with_exact_zeros(prepared: Prepared, candidate: Candidate, method: str, run: Run) -> Estimate:
    """The candidate on the bounds and zeros that it all but touches, unless that spoils its certificate."""
    candidate = within_bounds(prepared, candidate)
    exact = candidate if candidate.is_exact else snapped(prepared, candidate)
    found = checked(prepared, exact, method, run)
    if exact is candidate or run.expired or (found.shortfall <= SNAPPING_COST and found.certificate.meets(run.tol)):
        return found
    return min(found, checked(prepared, candidate, method, run), key=lambda one: one.shortfall)
