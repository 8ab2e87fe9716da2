"""The default routes, and the order in which they are tried until one is certified."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cvxstat.core.types import Array
from cvxstat.linalg.arrays import LARGE, dense, without_zeros
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.coordinates import Coordinates
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes import interior
from cvxstat.linear.routes.active_set import ActiveSet
from cvxstat.linear.routes.groups import GroupNewton
from cvxstat.linear.routes.newton import MOST_STEPS, Step, newton
from cvxstat.linear.routes.screening import Screened
from cvxstat.linear.routes.simplex import LARGEST_SIMPLEX, simplex
from cvxstat.linear.routes.start import near_constraints, rough_fit
from cvxstat.linear.routes.working_set import Held, WorkingSet, capacity
from cvxstat.problems.run import Run

# A route takes the problem, a point to start from if one is known, and the run. It gives a candidate and its own name.
Route = Callable[[Prepared, Array | None, Run], tuple[Candidate, str]]

LEAST_SCREENED = 200  # coefficients under a sparse prior: with fewer, a conic subproblem holds them all
PATIENCE = 20  # Newton steps, after which it is time to ask whether a minimum exists


def default_routes(prepared: Prepared) -> list[Route]:
    """Each route starts from the best point so far, and so states the problem on the scale of the answer."""
    may_whiten = prepared.size**2 <= LARGE
    is_unhinged = prepared.objective.is_smooth and prepared.hinges is None
    if is_unhinged and prepared.has_only_kinks:
        first, conic = by_active_set, [by_conic_newton] if prepared.kinks is not None else []
    elif (
        is_unhinged
        and prepared.is_separable
        and prepared.groups
        and prepared.may_vanish[prepared.groups.positions].all()
    ):
        first, conic = by_groups, [by_conic_newton]
    elif prepared.objective.is_smooth:
        first, conic = by_conic_newton, [partial(by_conic_newton, whiten=True)] * may_whiten
    else:
        conic = [by_working_set, *[partial(by_working_set, whiten=True)] * may_whiten]
        pivoting = partial(by_working_set, may_pivot=True)
        return [by_simplex if _is_small_and_plain(prepared) else pivoting, pivoting, *conic]
    return [partial(first, most_steps=PATIENCE), first, *conic]


def by_active_set(
    prepared: Prepared, start: Array | None, run: Run, most_steps: int = MOST_STEPS
) -> tuple[Candidate, str]:
    """Newton's method, where all that is not smooth is kinks and simple bounds."""
    step = ActiveSet(prepared.kinks, prepared.restrictions.bounds, run)
    candidate = newton(prepared.smooth, step, prepared.objective.start if start is None else start, run, most_steps)
    if prepared.kinks is not None:
        return candidate, "active set"
    return candidate, "QR" if prepared.smooth.is_quadratic else "Newton"


def by_groups(prepared: Prepared, start: Array | None, run: Run, most_steps: int = MOST_STEPS) -> tuple[Candidate, str]:
    """Newton's method, where all that is not smooth is a group lasso, kinks and simple bounds."""
    step = Screened(prepared, lambda kept, theta: GroupNewton(prepared, kept, run), run)
    start = prepared.objective.start if start is None else start
    return newton(prepared.smooth, step, start, run, most_steps), "group Newton"


def by_conic_newton(
    prepared: Prepared, start: Array | None, run: Run, most_steps: int = MOST_STEPS, whiten: bool = False
) -> tuple[Candidate, str]:
    """Newton's method, in which each step is a conic problem in θ alone."""
    start = prepared.objective.start if start is None else start
    if _is_screened(prepared) and not whiten:
        step: Step = _screened_working_set(prepared, run)
    else:
        step = WorkingSet(prepared.whole_form, prepared.hinges, _coordinates(prepared, start, whiten), run)
    return _own_part(prepared, newton(prepared.smooth, step, start, run, most_steps)), "constrained Newton"


def _is_small_and_plain(prepared: Prepared) -> bool:
    hinges = prepared.hinges
    if hinges is None or hinges.restricts or prepared.model.priors or prepared.form is not None:
        return False
    is_small = len(hinges) <= capacity(prepared.size) and prepared.size <= LARGEST_SIMPLEX
    return is_small and prepared.objective.flat.root is None


def by_simplex(prepared: Prepared, start: Array | None, run: Run) -> tuple[Candidate, str]:
    """For a few hinges and nothing else, on columns that are well conditioned."""
    hinges, norms = prepared.hinges, without_zeros(prepared.objective.flat.norms)
    assert hinges is not None
    origin = prepared.objective.start if start is None else start
    rows = dense(hinges.jacobian(np.arange(len(hinges)))) / norms
    zero = np.zeros(len(origin))
    run.step()
    found = simplex(rows, hinges.z(origin), hinges.down, hinges.up, zero, zero, run)
    return Candidate(origin + found.x / norms, slopes=found.multipliers, is_exact=True), "simplex"


def by_working_set(
    prepared: Prepared, start: Array | None, run: Run, whiten: bool = False, may_pivot: bool = False
) -> tuple[Candidate, str]:
    """For a loss that is not smooth: an interior-point method on all the hinges, then an exact program on a few."""
    hinges = prepared.hinges
    if _is_screened(prepared) and prepared.objective.hessians.is_wide and not whiten:
        theta = prepared.objective.start if start is None else start
        return _own_part(prepared, _minimum(prepared, _screened_working_set(prepared, run), theta, run)), "working set"
    form = prepared.whole_form
    theta = near_constraints(prepared, rough_fit(prepared), run) if start is None else start
    # With nothing stated on the coefficients themselves, no coordinates are better than orthogonal ones.
    whiten |= form is None and prepared.objective.flat.root is not None and not prepared.model.priors
    held: Held | None = None
    if hinges is not None and interior.is_worthwhile(hinges, prepared.size):
        step: Step = ActiveSet(prepared.kinks, None, run)
        if not prepared.has_only_kinks:
            step = WorkingSet(form, None, _coordinates(prepared, theta, whiten), run)
        theta, held = interior.interior_start(prepared, step, theta, run)
    step = WorkingSet(form, hinges, _coordinates(prepared, theta, whiten), run, held, may_pivot)
    return _own_part(prepared, _minimum(prepared, step, theta, run)), "conic" if hinges is None else "working set"


def _minimum(prepared: Prepared, step: Step, theta: Array, run: Run) -> Candidate:
    if prepared.smooth.exists:
        return newton(prepared.smooth, step, theta, run)
    run.step()
    return step.minimize(None, np.zeros(len(theta)), theta, np.zeros(len(theta)))


def _is_screened(prepared: Prepared) -> bool:
    return prepared.size >= LEAST_SCREENED and int(prepared.may_vanish.sum()) >= LEAST_SCREENED


def _screened_working_set(prepared: Prepared, run: Run) -> Step:
    def restricted(kept: Array, theta: Array) -> Step:
        form = prepared.whole_form_on(np.isin(np.arange(prepared.size), kept))
        return WorkingSet(form, prepared.hinges, Coordinates.about(prepared, theta).only(kept), run)

    return Screened(prepared, restricted, run)


def _coordinates(prepared: Prepared, theta: Array, whiten: bool) -> Coordinates:
    coordinates = Coordinates.about(prepared, theta)
    return coordinates.whitened(prepared.objective.flat) if whiten else coordinates


def _own_part(prepared: Prepared, candidate: Candidate) -> Candidate:
    """A candidate for the problem's `whole_form`, as one for its `form`."""
    n_auxiliary, n_rows = (0, 0) if prepared.form is None else (prepared.form.n_auxiliary, prepared.form.rows)
    return replace(candidate, auxiliary=candidate.auxiliary[:n_auxiliary], multipliers=candidate.multipliers[:n_rows])
