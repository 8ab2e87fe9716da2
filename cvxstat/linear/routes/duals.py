"""Other dual variables for a candidate whose own prove too little. Like all that routes give, they are only guesses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import optimize, sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.minorants import Minorant
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import LARGE, dense, without_zeros
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.sizes import typical_sizes
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged.working_set import capacity
from cvxstat.linear.terms.base import Plane, total_hessian
from cvxstat.linear.terms.conic import ConicTerm
from cvxstat.linear.terms.groups import GroupTerm
from cvxstat.problems.run import Run
from cvxstat.rows.hinges import Hinges

SHRINKAGES = (1e-10, 1e-8, 1e-7)  # of the dual variables, which the bound then loses in about the same share
INSIDE = 1e-9  # of the largest slope: one that is nearer to an end of its range cannot move towards it
LARGEST_REFIT = 4_000_000  # entries
NEAR_KINK = 1e-9  # of a coefficient's typical size: how far short of a kink or a bound a solver may stop


def other_duals(prepared: Prepared, candidate: Candidate, run: Run) -> Iterator[Candidate]:
    """The candidate with one guess after another, each dearer than the last."""
    if run.expired and prepared.hinges is not None:
        return  # the slopes of a solver that was cut short are seldom mended
    if prepared.kinks is not None and not candidate.is_exact:
        yield candidate  # a solver may have stopped well short of a kink
    if prepared.hinges is not None:
        yield from _with_refitted_slopes(prepared, prepared.hinges, candidate)
        # Too few of the hinges' slopes may be free to cancel the rest. Shrinking them all leaves each some slack.
        for share in SHRINKAGES:
            kept = 1 - share
            yield replace(candidate, slopes=kept * candidate.slopes, multipliers=kept * candidate.multipliers)
    form = prepared.form
    if form is None or prepared.is_separable or not len(candidate.multipliers):
        return
    if prepared.smooth.at(candidate.theta).is_finite and not run.expired:
        for minorant in _cancelling_minorants(prepared, form, candidate, run):
            if minorant is not None:
                yield replace(candidate, multipliers=minorant.multipliers)


def _with_refitted_slopes(prepared: Prepared, hinges: Hinges, candidate: Candidate) -> Iterator[Candidate]:
    """Where fewer hinges lie on their kinks than θ has entries, no tilt cancels every column exactly.

    The nearest ones' slopes can still bring each within its own rounding error, by non-negative least squares.
    """
    planes = [plane for term in prepared.terms if (plane := term.plane(candidate)) is not None]
    if len(planes) < len(prepared.terms) or not len(candidate.slopes):
        return
    zero = np.zeros(prepared.size)
    left = zero + sum(plane.slope for plane in planes)
    rounding = without_zeros(zero + sum(plane.rounding for plane in planes))
    for plane in planes:
        left = plane.absorb(left, rounding, zero)
    weights = (sum(plane.absorbs for plane in planes) == 0) / rounding
    slopes = np.clip(candidate.slopes, hinges.down, hinges.up)
    nearest = np.argsort(np.abs(hinges.z(candidate.theta)))[: capacity(prepared.size)]
    is_movable = np.array([hinges.up - slopes, slopes - hinges.down])[:, nearest] > INSIDE * np.abs(slopes).max()
    side, place = is_movable.nonzero()
    moved, signs = nearest[place], 1.0 - 2 * side
    if 0 < len(moved) * prepared.size <= LARGEST_REFIT and np.isfinite(left * weights).all():
        with suppress(RuntimeError):  # too many steps
            moves = optimize.nnls(signs * (dense(hinges.jacobian(moved)) * weights).T, -left * weights)[0]
            np.add.at(slopes, moved, signs * moves)
        yield replace(candidate, slopes=slopes)


def _cancelling_minorants(
    prepared: Prepared, form: ConicForm, candidate: Candidate, run: Run
) -> Iterator[Minorant | None]:
    """Where the data cannot take up what is left of the slopes, the multipliers may.

    Failing that, they are found afresh for the linearised problem, which has a minimum if the constraints bound θ (the
    gap of Frank and Wolfe, 1956).
    """
    terms = [term for term in prepared.terms if not isinstance(term, ConicTerm | GroupTerm)]
    planes = [plane for term in terms if (plane := term.plane(candidate)) is not None]
    of_priors, free = _nonsmooth_priors(prepared, candidate.theta)
    gradient = sum((plane.slope for plane in planes), of_priors)
    linearised = replace(form, c=form.c + np.pad(gradient, (0, form.n_auxiliary)))
    columns = sparse.eye_array(prepared.size, format="csr")[:, free]
    if (weak := _weak_directions(planes, free)) is not None:
        yield linearised.minorant(candidate.multipliers, columns @ weak)
    yield linearised.minorant(candidate.multipliers, columns)
    if not run.expired:
        coordinates = Coordinates.about(prepared, candidate.theta)
        zero = np.zeros(prepared.size)
        found = Subproblem(coordinates.form(linearised)).minimize(None, zero, zero, time_limit=run.remaining)
        yield linearised.minorant(found.multipliers * coordinates.unit, columns)


def _nonsmooth_priors(prepared: Prepared, theta: Floats) -> tuple[Floats, Indices]:
    """The gradient of the kinks and the groups, and the entries of θ in which they have one, and so absorb nothing."""
    gradient = np.zeros(prepared.size)
    is_free = np.ones(prepared.size, bool)
    if (kinks := prepared.prior_kinks) is not None:
        near = NEAR_KINK * typical_sizes(prepared.objective)
        left = kinks.subdifferential(theta - near)[0]
        is_free = left == kinks.subdifferential(theta + near)[1]
        gradient += np.where(is_free, left, 0)
    if (groups := prepared.groups) is not None:
        is_free &= ~groups.is_zero(theta)
        gradient += groups.gradient(theta)
    return gradient, np.flatnonzero(is_free)


def _weak_directions(planes: list[Plane], free: Indices) -> Floats | None:
    """Within these entries of θ, the directions in which the planes can cancel a slope only at a great cost."""
    if len(free) ** 2 > LARGE or not len(free):
        return None
    hessian = total_hessian(planes)
    if hessian is None:
        return None
    weak = hessian.restricted(free).weak_directions()
    return weak if 0 < weak.shape[1] < len(free) else None
