"""The certificate of every linear model: weak duality, in the user's coefficients and with no change of basis.

The objective is a sum of convex terms, and below each lies a plane. If the slopes of those planes cancel, their sum is
a constant that lies below the whole objective. That constant is the dual value.

Slopes count as cancelled when what is left in each column is the rounding error of that column's own terms. The bound
is then exact for data that differ from the given ones by as little. Anything more must be cancelled by moving the
planes, at a cost that the bound pays, so that ill-conditioned columns cannot hide it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxstat.linear.candidate import Candidate
from cvxstat.linear.distance import in_standard_errors
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.primal import Primal
from cvxstat.linear.routes.duals import other_duals
from cvxstat.linear.terms.base import Plane
from cvxstat.problems.run import Certificate, Run

MOST_CORRECTIONS = 8
STRICTER = 30  # after a correction that did not help
NEGLIGIBLE_COST = 1e-10  # of the gap's unit: the height that planes may give up to absorb a slope
UNRESOLVED = 1e-2  # of the gap's unit: where θ is so large that rounding moves the value by more, it proves nothing
GOOD_ENOUGH = 1e-2  # of what `optimal` allows: an error for which no dearer bound is tried


@dataclass(frozen=True)
class Bound:
    """A `value` below the objective at every feasible point: the sum of the `planes`, or of the terms' least values."""

    value: float
    planes: tuple[Plane, ...] = ()

    def certificate(self, prepared: Prepared, point: Candidate, primal: Primal) -> Certificate:
        """What this bound proves about a point."""
        # Two large values cannot show a small difference, so the gap behind the distance is summed term by term.
        gap = sum(plane.gap(point) for plane in self.planes) if self.planes else abs(primal.value - self.value)
        return primal.certificate(self.value, in_standard_errors(gap, prepared, point.theta))


def certify(prepared: Prepared, candidate: Candidate, primal: Primal, run: Run) -> tuple[Certificate, Bound]:
    """The best certificate that the candidate's dual variables lead to, and the bound on which it rests."""
    tried = []
    for bound in _lower_bounds(prepared, candidate, primal.gap_unit, run):
        if bound is not None:
            tried.append((bound.certificate(prepared, candidate, primal), bound))
            if tried[-1][0].shortfall(run.tol) <= GOOD_ENOUGH:
                break
    proving = [pair for pair in tried if pair[0].meets(run.tol)]
    return max(proving or tried, key=lambda pair: pair[1].value)


def _lower_bounds(prepared: Prepared, candidate: Candidate, gap_unit: float, run: Run) -> Iterator[Bound | None]:
    """Bounds, each dearer than the last. Slopes of 0 always give one, which is what certifies an exact fit."""
    is_finite = np.isfinite(candidate.theta).all()
    if is_finite:
        yield _cancelled(prepared, candidate, gap_unit, NEGLIGIBLE_COST)
    yield Bound(prepared.least_value())
    if is_finite:
        for guess in other_duals(prepared, candidate, run):
            yield _cancelled(prepared, guess, gap_unit, NEGLIGIBLE_COST if guess is not candidate else run.tol)


def _cancelled(prepared: Prepared, candidate: Candidate, gap_unit: float, allowance: float) -> Bound | None:
    """Start from each term's plane at the candidate, and adjust them until their slopes cancel; None if they do not.

    At a kink, a plane can absorb some of the others' slopes, and may give up `allowance` times `gap_unit` to do so.
    What is left is cancelled by a Newton step, which tilts every plane that can be tilted.
    """
    planes = [plane for term in prepared.terms if (plane := term.plane(candidate)) is not None]
    if len(planes) < len(prepared.terms):
        return None
    zero = np.zeros(prepared.size)
    is_moving = np.zeros(prepared.size, bool)  # the entries that Newton steps cancel
    ignored = 0.5  # the share of the rounding error that a step need not cancel
    excess = np.inf
    for _ in range(MOST_CORRECTIONS):
        residual = zero + sum(plane.slope for plane in planes)
        noise = zero + sum(plane.noise for plane in planes)
        if not np.isfinite(noise @ residual):
            return None
        budget = np.where(is_moving, 0.0, allowance * gap_unit / max(prepared.size, 1))
        for plane in planes:
            residual = plane.absorb(residual, noise, budget)

        if (np.abs(residual) <= noise).all():
            value = sum(plane.height() for plane in planes)
            is_resolved = noise @ np.abs(candidate.theta) <= UNRESOLVED * gap_unit
            return Bound(value, tuple(planes)) if is_resolved and np.isfinite(value) else None

        previous, excess = excess, np.nanmax(np.abs(residual) / noise)
        if excess > previous / 2:  # one column's rounding error is hiding what is left in another
            ignored /= STRICTER
        is_moving |= sum(plane.pinned for plane in planes) == 0
        compliances = [compliance for plane in planes if (compliance := plane.compliance()) is not None]
        if not compliances:
            return None
        system = sum(compliances[1:], compliances[0])
        newton = system.newton(residual, ignored * noise, np.flatnonzero(is_moving))
        for plane in planes:
            plane.tilt(newton, system)
    return None
