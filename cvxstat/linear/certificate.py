"""The certificate of every linear model: weak duality, in the user's coefficients and with no change of basis.

The objective is a sum of convex terms f, and below each lies a plane. With its height h at the candidate c, and its
slope g, that is ``f(θ) >= h + g @ (θ - c)`` for every θ. If the slopes add up to 0, then the objective is at least
``Σ h`` everywhere. That constant is the dual value. A constraint is a term too: 0 where it holds, and infinite outside.

Slopes count as cancelled when what is left in each column is the rounding error of that column's own terms. The bound
is then exact for data that differ from the given ones by as little. Anything more must be cancelled by moving the
planes, at a cost that the bound pays, so that ill-conditioned columns cannot hide it.

Only the test in `_cancelled`, each `Plane` and the terms' least values need be believed. The rest decides only how good
a bound is. Heights are judged against `gap_unit`: the size of the objective at c, kept clear of its rounding error.
"""

import math
from collections.abc import Iterator

import numpy as np

from cvxstat.core.clock import is_overdue, none_if_out_of_time
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON, every
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.distance import in_standard_errors
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.primal import Primal
from cvxstat.linear.routes.duals import other_duals
from cvxstat.linear.terms.base import Plane, total_hessian
from cvxstat.problems.run import Certificate, Run

MOST_CORRECTIONS = 8
STRICTER = 30  # after a correction that did not help
NEGLIGIBLE_COST = 1e-10  # of the gap's unit: the height that planes may give up to absorb a slope
UNRESOLVED = 1e-2  # of the gap's unit: where θ is so large that rounding moves the value by more, it proves nothing
GOOD_ENOUGH = 1e-2  # of what `optimal` allows: an error for which no dearer bound is tried


@record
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
    """The highest bound that proves the candidate optimal, or failing that the highest of all, with its certificate.

    A certificate's `shortfall` is its error as a multiple of what `optimal` allows.
    """
    tried, proving = [], []
    for bound in _lower_bounds(prepared, candidate, primal.gap_unit, run):
        if bound is None:
            continue
        certificate = bound.certificate(prepared, candidate, primal)
        shortfall = certificate.shortfall(run.tol)
        tried.append((certificate, bound))
        if shortfall <= 1:
            proving.append((certificate, bound))
        if shortfall <= GOOD_ENOUGH:
            break
    return max(proving or tried, key=lambda pair: pair[1].value)


def _lower_bounds(prepared: Prepared, candidate: Candidate, gap_unit: float, run: Run) -> Iterator[Bound | None]:
    """Bounds, each dearer than the last. Slopes of 0 always give one, which is what certifies an exact fit."""
    if candidate.is_finite:
        yield _cancelled(prepared, candidate, gap_unit, NEGLIGIBLE_COST)
    yield Bound(prepared.least_value())
    if candidate.is_finite:
        for guess in other_duals(prepared, candidate, run):
            # Where the guess is to try the same again, the planes may give up all that the tolerance allows.
            yield _cancelled(prepared, guess, gap_unit, run.tol if guess is candidate else NEGLIGIBLE_COST)


@none_if_out_of_time
def _cancelled(prepared: Prepared, candidate: Candidate, gap_unit: float, allowance: float) -> Bound | None:
    """Start from each term's plane at the candidate, and move them until their slopes cancel; None if they do not.

    At a kink, a plane can absorb some of the others' slopes, and may give up `allowance` times `gap_unit` to do so.
    """
    planes = [plane for term in prepared.terms if (plane := term.plane(candidate)) is not None]
    if len(planes) < len(prepared.terms):  # the candidate's dual variables gave some term no plane
        return None
    zero = np.zeros(prepared.size)  # which makes a vector of a sum of plain numbers
    budget = zero + allowance * gap_unit / max(prepared.size, 1)  # the height that may be given up in each column
    tilting = _Tilting(planes, prepared.size)
    for _ in range(MOST_CORRECTIONS):
        slope = zero + sum(plane.slope for plane in planes)
        rounding = zero + sum(plane.rounding for plane in planes)
        if not math.isfinite(rounding.dot(slope)):  # some entry of either is not finite
            return None
        for plane in planes:
            slope = plane.absorb(slope, rounding, budget)

        if every(np.abs(slope) <= rounding):
            value = sum(plane.height() for plane in planes)
            # A slope as large as `rounding` may be left. Between 0 and the candidate, it must hardly move the sum.
            is_resolved = rounding.dot(np.abs(candidate.theta)) <= UNRESOLVED * gap_unit
            return Bound(value, tuple(planes)) if is_resolved and math.isfinite(value) else None

        if not tilting.step(slope, rounding):
            return None
        budget = np.where(tilting.columns, 0.0, budget)  # no height is spent on what tilting cancels
    return None


class _Tilting:
    """Newton's method on the planes' total slope, in the `columns` where absorbing has ever left some of it."""

    def __init__(self, planes: list[Plane], size: int) -> None:
        self.planes = planes
        self.columns = np.zeros(size, bool)
        self._ignored = 0.5  # the share of the rounding error that a step need not cancel
        self._excess = np.inf  # the largest ratio of slope to rounding error before the last step

    def step(self, slope: Floats, rounding: Floats) -> bool:
        """Tilt the planes so as to cancel this `slope`. False if none of them can be tilted, or time is up."""
        if self._excess < np.inf and is_overdue():  # more than one step would go on to solve the problem
            return False
        n_absorbing = sum(plane.absorbs for plane in self.planes)
        self.columns |= n_absorbing == 0
        free = np.flatnonzero(self.columns)
        hessian = total_hessian(self.planes)
        if hessian is None or not hessian.can_solve(len(free)):
            return False
        excess = np.nanmax(np.abs(slope) / rounding)
        if excess > self._excess / 2:  # one column's rounding error is hiding what is left in another
            self._ignored /= STRICTER
        self._excess = excess
        newton = hessian.newton(slope, self._ignored * rounding, free)
        if hessian.is_implicit and np.nanmax(np.abs(newton.change) / rounding) > max(excess, 1) / EPSILON**0.5:
            return False  # conjugate gradients ran off along a flat direction
        for plane in self.planes:
            plane.tilt(newton, hessian)
        return True
