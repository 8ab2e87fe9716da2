"""The routes that solve conic or linear subproblems, and so take any constraint and any penalty."""

from dataclasses import replace

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import dense, without_zeros
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes import interior_first
from cvxstat.linear.routes.active_set import ActiveSet
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged import interior
from cvxstat.linear.routes.hinged.simplex import can_pivot, simplex
from cvxstat.linear.routes.hinged.working_set import Held, WorkingSet
from cvxstat.linear.routes.newton import Step, newton
from cvxstat.linear.routes.screening import Screened
from cvxstat.linear.routes.snapping import snapped
from cvxstat.linear.routes.start import near_constraints, rough_fit
from cvxstat.linear.terms.hinges import HingeTerm
from cvxstat.linear.terms.kinks import KinkTerm
from cvxstat.linear.terms.smooth import Smooth
from cvxstat.problems.run import Run

LEAST_SCREENED = 200  # coefficients under a sparse prior: with fewer, a conic subproblem holds them all


def by_conic_newton(
    prepared: Prepared, start: Floats | None, run: Run, most_steps: int, whiten: bool = False
) -> Candidate:
    """Newton's method, in which each step is a conic problem in θ alone."""
    theta = prepared.objective.start if start is None else start
    if _is_screened(prepared) and not whiten:
        return _minimum(prepared, _screened_working_set(prepared, run), theta, run, most_steps)
    step = WorkingSet(prepared.whole_form, prepared.hinges, _coordinates(prepared, theta, whiten), run)
    if start is None and interior_first.is_worthwhile(prepared):
        theta = interior_first.interior_start(prepared, step, theta)
    return _minimum(prepared, step, theta, run, most_steps)


def by_simplex(prepared: Prepared, start: Floats | None, run: Run, most_steps: int) -> Candidate:
    """For a few hinges and nothing else, on columns that are well conditioned."""
    hinges, norms = prepared.hinges, without_zeros(prepared.objective.reference_hessian.norms)
    assert hinges is not None
    origin = prepared.objective.start if start is None else start
    rows = dense(hinges.jacobian(np.arange(len(hinges)))) / norms
    zero = np.zeros(len(origin))
    run.step()
    found = simplex(rows, hinges.z(origin), hinges.down, hinges.up, zero, zero, run)
    return Candidate(origin + found.x / norms, slopes=found.multipliers, is_exact=True)


def by_working_set(
    prepared: Prepared, start: Floats | None, run: Run, most_steps: int, whiten: bool = False, may_pivot: bool = False
) -> Candidate:
    """For a loss that is not smooth: an interior-point method on all the hinges, then an exact program on a few."""
    if _is_screened(prepared) and prepared.objective.hessians.is_wide and not whiten:
        theta = prepared.objective.start if start is None else start
        return _minimum(prepared, _screened_working_set(prepared, run), theta, run, most_steps)
    hinges, form = prepared.hinges, prepared.whole_form
    theta = near_constraints(prepared, rough_fit(prepared), run) if start is None else start
    if form is not None:  # what rounding leaves of a 0 would pass for a row's constant, and so become its unit
        theta = snapped(prepared, Candidate(theta)).theta
    # With nothing stated on the coefficients themselves, no coordinates are better than orthogonal ones.
    whiten |= prepared.has_only(HingeTerm) and prepared.objective.reference_hessian.root is not None
    held: Held | None = None
    if hinges is not None and interior.is_worthwhile(hinges, prepared.size):
        if prepared.has_only(HingeTerm, KinkTerm, Smooth):
            step: Step = ActiveSet(prepared.kinks, None, run)
        else:
            step = WorkingSet(form, None, _coordinates(prepared, theta, whiten), run)
        method = interior.InteriorPoint(prepared, hinges, step, theta)
        # Where the simplex method cannot finish, a conic subproblem would cost more than all the steps before it.
        may_project = may_pivot and prepared.has_only(HingeTerm) and not can_pivot(hinges, prepared.size)
        if may_project and (found := interior.interior_minimum(method, run)):
            return found
        held = interior.working_set(method, run)
        theta = method.theta
        if held is None:
            return Candidate(theta, slopes=method.slopes, is_finished=False)
    step = WorkingSet(form, hinges, _coordinates(prepared, theta, whiten), run, held, may_pivot)
    return _minimum(prepared, step, theta, run, most_steps)


def _minimum(prepared: Prepared, step: Step, theta: Floats, run: Run, most_steps: int) -> Candidate:
    """Steps are in the problem's `whole_form`, and a candidate's dual variables in its `form`."""
    if prepared.smooth.exists:
        found = newton(prepared.smooth, step, theta, run, most_steps)
    else:
        run.step()
        found = step.minimize(None, np.zeros(len(theta)), theta, np.zeros(len(theta)))
    n_auxiliary, n_rows = (0, 0) if prepared.form is None else (prepared.form.n_auxiliary, prepared.form.rows)
    return replace(found, auxiliary=found.auxiliary[:n_auxiliary], multipliers=found.multipliers[:n_rows])


def _is_screened(prepared: Prepared) -> bool:
    return prepared.size >= LEAST_SCREENED and int(prepared.may_vanish.sum()) >= LEAST_SCREENED


def _screened_working_set(prepared: Prepared, run: Run) -> Step:
    def restricted(kept: Indices, theta: Floats) -> Step:
        form = prepared.whole_form_on(np.isin(np.arange(prepared.size), kept))
        return WorkingSet(form, prepared.hinges, Coordinates.about(prepared, theta).only(kept), run)

    return Screened(prepared, restricted, run)


def _coordinates(prepared: Prepared, theta: Floats, whiten: bool) -> Coordinates:
    coordinates = Coordinates.about(prepared, theta)
    return coordinates.whitened(prepared.objective.reference_hessian) if whiten else coordinates
