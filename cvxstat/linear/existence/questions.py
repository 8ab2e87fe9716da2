"""When to ask whether an estimate exists. The proofs are dear, so each waits until an answer gives cause."""

import numpy as np

from cvxstat.core.clock import none_if_out_of_time
from cvxstat.linear.checking import Estimate, with_exact_zeros
from cvxstat.linear.existence import identification
from cvxstat.linear.existence.feasibility import require_feasible
from cvxstat.linear.existence.overlap import Overlap
from cvxstat.linear.objectives.sizes import data_spread
from cvxstat.problems.run import Run


def unless_separated(found: Estimate, overlap: Overlap, run: Run) -> Estimate:
    """Raise NoEstimateError if the data are separated, or where constraints hold them, go on to those."""
    if not overlap.may_recede:
        return found
    is_certified = found.certificate.meets(run.tol)
    moved = found.candidate if run.expired else overlap.checked(found.candidate, is_certified)
    if is_certified and overlap.is_in_doubt(found.candidate):
        return found.in_doubt()
    if moved is found.candidate:
        return found
    further = with_exact_zeros(found.prepared, moved, found.method, run)
    return further if further.certificate.meets(run.tol) or not is_certified else found


def require_worth_another_route(found: Estimate, run: Run) -> None:
    """Raise the error for a problem on which dearer routes would try the impossible, or follow θ for ever."""
    certificate = found.certificate
    if found.constraints.may_conflict(run.tol):
        require_feasible(found.prepared, np.zeros(0, int), run)
    if certificate.violation <= run.tol < certificate.error:
        identification.require_bounded(found.prepared, run)


@none_if_out_of_time
def require_answer(found: Estimate, run: Run) -> None:
    """Raise the error that says why there is no estimate, where what was found gives cause to look for one."""
    prepared, certificate = found.prepared, found.certificate
    if run.expired:
        return
    if not certificate.meets(run.tol):
        require_feasible(prepared, None, run)
        identification.require_bounded(prepared, run)
        return
    if found.constraints.hides_constants:
        require_feasible(prepared, None, run)
    prepared.objective.require_interior(found.theta)
    identification.require_unique(prepared, found.candidate, run)
    value = certificate.primal_value
    prepared.model.likelihood.existence.require_within(value, certificate.dual_value, bool(prepared.constraints))
    objective = prepared.objective
    # A penalty that only fades away looks like an exact fit.
    if objective.conic_form is not None and abs(value) <= run.tol * data_spread(objective, objective.start)[1]:
        identification.require_attained(prepared, found.theta, run)
