"""Certified estimates along a falling grid of strengths: in batches where those apply, and else each from the last."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import every
from cvxstat.linear.batches.certificate import Proofs, proofs_of
from cvxstat.linear.batches.problem import Batch, SharedSquares
from cvxstat.linear.batches.routes import Pivoting
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.certificate import Bound
from cvxstat.linear.checking import Estimate
from cvxstat.linear.estimate import estimate
from cvxstat.linear.existence.identification import require_full_rank
from cvxstat.linear.existence.questions import require_answer
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.primal import Primal, constraints_at
from cvxstat.linear.routes.active_set import ActiveSet
from cvxstat.linear.terms.kinks import KinkTerm
from cvxstat.linear.terms.smooth import Smooth
from cvxstat.problems.run import Certificate, Run

MOST_PIVOTED = 30  # kinks and constraints: with more, pivots from a cold start cost more than steps from the last fit
WIDEST_GRID = 1e10  # the ratio of strengths over which one factor of the Hessian keeps enough digits
REFINED = 1e-9  # standard errors: pivots on the dual lose digits, so a fit that is further off is refined


class Attempt(NamedTuple):
    """A batch of `strengths`, the name of the route that solved it, and what is proved of each."""

    strengths: Floats
    method: str
    proofs: Proofs

    def only(self, members: Indices) -> "Attempt":
        return Attempt(self.strengths[members], self.method, Proofs._make(part[members] for part in self.proofs))


def along(
    prepared: Prepared,
    strengths: Floats,
    start: Floats | None,
    new_run: Callable[[], Run],
    batches: Iterable[Attempt] = (),
) -> Iterator[tuple[Estimate, Run]]:
    """The certified estimate at each strength. What the `batches` have not proved is solved alone."""
    members = ((batch, member) for batch in batches for member in range(len(batch.strengths)))
    for strength in strengths:
        batch, member = next(members, (None, 0))
        problem, run = prepared.with_strength(float(strength)), new_run()
        if batch is None or not np.isfinite(batch.proofs.theta[member]).all():
            found = estimate(problem, run, start)
        elif batch.proofs.is_proved[member]:
            found = _estimate(problem, batch.proofs, member, batch.method, run)
        else:
            found = estimate(problem, run, batch.proofs.theta[member])
        start = found.theta if found.candidate.is_finite else start
        yield found, run
        if prepared.model.has_open_strengths:
            prepared = prepared.with_priors(prepared.model.with_terms_of(found.prepared.model, True).priors)


def in_batches(
    prepared: Prepared, strengths: Floats, start: Floats | None, new_run: Callable[[], Run], is_priced: bool
) -> Iterator[Attempt]:
    """All the strengths in order, or none if batches do not apply.

    A fit that `is_priced` gives a bound no price where the lasso would hold its coefficient anyway. Pivots do not.
    """
    least = float(strengths.min())
    if not _is_least_squares(prepared) or not strengths.max() < WIDEST_GRID * least or new_run().expired:
        return
    if prepared.objective.hessians.is_wide and not prepared.has_only(Smooth):
        return
    form = prepared.constraints.form
    shared = SharedSquares.of(prepared.with_strength(least), form)
    if shared is None:
        return
    has_active_set = _has_active_set(prepared)
    may_pivot = not (is_priced and form.rows and has_active_set)
    pivoting = Pivoting(shared) if may_pivot and Pivoting.applies(shared, len(strengths), MOST_PIVOTED) else None
    if pivoting is None and not has_active_set:
        return
    require_full_rank(prepared)
    y, limits = prepared.objective.data.y, form.b - form.matrix @ prepared.model.layout.origin
    for chosen in shared.blocks(len(strengths)):
        own, tol = strengths[chosen], new_run().tol
        batch = Batch(shared, y[None], np.tile(limits, (len(own), 1)), own[:, None] / least)
        with np.errstate(all="ignore"):
            if pivoting is None:
                method, proofs = "active set", proofs_of(batch, *_by_active_set(prepared, own, start, new_run), tol)
            else:
                method, proofs = "batched pivoting", pivoting.solve(batch, tol, REFINED)
        yield Attempt(own, method, proofs)
        start = proofs.theta[-1] if proofs.is_proved[-1] else start


def _is_least_squares(prepared: Prepared) -> bool:
    objective = prepared.objective
    is_quadratic = objective.is_smooth and prepared.smooth.is_quadratic and not prepared.model.has_open_strengths
    return is_quadratic and prepared.groups is None and not objective.reference_hessian.is_implicit


def _has_active_set(prepared: Prepared) -> bool:
    """Whether the active-set method finds the optimum from the Gram matrix alone, with no pass over the rows."""
    kinks = prepared.kinks
    is_separable = prepared.has_only(Smooth, KinkTerm) and (kinks is None or every(kinks.floor <= kinks.ceiling))
    return is_separable and not prepared.objective.hessians.is_wide


def _by_active_set(
    prepared: Prepared, strengths: Floats, start: Floats | None, new_run: Callable[[], Run]
) -> tuple[Floats, Floats]:
    """θ and the multipliers at each strength, each from the last."""
    thetas = np.zeros((len(strengths), prepared.size))
    multipliers = np.zeros((len(strengths), prepared.constraints.form.rows))
    for member, strength in enumerate(strengths):
        problem = prepared.with_strength(float(strength))
        tangent = problem.smooth.at(problem.objective.start)
        step = ActiveSet(problem.kinks, problem.restrictions.bounds, new_run(), start)
        found = step.minimize(problem.smooth.hessian(tangent), tangent.gradient, tangent.theta, tangent.rounding)
        start = thetas[member] = found.theta
        multipliers[member, : len(found.multipliers)] = found.multipliers
    return thetas, multipliers


def _estimate(prepared: Prepared, proofs: Proofs, member: int, method: str, run: Run) -> Estimate:
    """One member of a batch, at which the user's own constraints are evaluated as for any fit."""
    candidate = Candidate(proofs.theta[member].copy(), multipliers=proofs.multipliers[member], is_exact=True)
    value, bound = proofs.values[member], proofs.values[member] - proofs.gaps[member]
    distance = float(proofs.distances[member])
    if not prepared.constraints:
        certificate = Certificate(value, bound, 0.0, np.inf, distance=distance)  # the gap has met `tol` already
        return Estimate(prepared, candidate, certificate, Bound(bound), ConstraintCheck(), method)
    with np.errstate(all="ignore"):
        checks = constraints_at(prepared, candidate)
        certificate = Primal(value, np.inf, 0.0, checks).certificate(bound, distance)
        if not certificate.meets(run.tol):
            return estimate(prepared, run, candidate.theta)
        found = Estimate(prepared, candidate, certificate, Bound(bound), checks, method)
        require_answer(found, run)
    return found
