"""Certified estimates along a falling grid of strengths: in batches where those apply, and else each from the last."""

from collections.abc import Callable, Iterator

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck
from cvxstat.core.types import Floats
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


def along(
    prepared: Prepared, strengths: Floats, start: Floats | None, new_run: Callable[[], Run]
) -> Iterator[tuple[Estimate, Run]]:
    """The certified estimate at each strength."""
    for method, proofs in in_batches(prepared, strengths, start, new_run, is_priced=True):
        for member in range(len(proofs.theta)):
            run = new_run()
            yield _estimate(prepared.with_strength(float(strengths[member])), proofs, member, method, run), run
        strengths, start = strengths[len(proofs.theta) :], proofs.theta[-1]
    yield from one_by_one(prepared, strengths, start, new_run)


def one_by_one(
    prepared: Prepared, strengths: Floats, start: Floats | None, new_run: Callable[[], Run]
) -> Iterator[tuple[Estimate, Run]]:
    """The same by the routes of a single fit."""
    for strength in strengths:
        problem, run = prepared.with_strength(float(strength)), new_run()
        guess = _from_gram_matrix(problem, start, run) if _has_exact_model(problem) else None
        found = estimate(problem, run, start, guess)
        start = found.theta if np.isfinite(found.theta).all() else start
        yield found, run
        if prepared.model.has_open_strengths:
            prepared = prepared.with_priors(prepared.model.with_terms_of(found.prepared.model, True).priors)


def in_batches(
    prepared: Prepared, strengths: Floats, start: Floats | None, new_run: Callable[[], Run], is_priced: bool
) -> Iterator[tuple[str, Proofs]]:
    """The route's name and the fits, for the first strengths, as far as batches apply and prove them.

    A fit that `is_priced` gives a bound no price where the lasso would hold its coefficient anyway. Pivots do not.
    """
    least = float(strengths.min())
    if not _is_least_squares(prepared) or not strengths.max() < WIDEST_GRID * least:
        return
    if prepared.objective.hessians.is_wide and not prepared.has_only(Smooth):
        return
    form = prepared.constraints.form
    shared = SharedSquares.of(prepared.with_strength(least), form)
    if shared is None:
        return
    has_exact_model = _has_exact_model(prepared)
    may_pivot = not (is_priced and form.rows and has_exact_model)
    pivoting = Pivoting(shared) if may_pivot and Pivoting.applies(shared, True, MOST_PIVOTED) else None
    if pivoting is None and not has_exact_model:
        return
    require_full_rank(prepared)
    y, limits = prepared.objective.data.y, form.b - form.matrix @ prepared.model.layout.origin
    for chosen in shared.blocks(len(strengths)):
        own, run = strengths[chosen], new_run()
        if run.expired:
            return
        batch = Batch(shared, y[None], np.tile(limits, (len(own), 1)), own[:, None] / least)
        with np.errstate(all="ignore"):
            if pivoting is None:
                method, proofs = "active set", proofs_of(batch, *_in_turn(prepared, own, start, new_run), run.tol)
            else:
                method, proofs = "batched pivoting", pivoting.solve(batch, run.tol, REFINED)
        if n_proved := int(np.append(proofs.is_proved, False).argmin()):
            yield method, Proofs._make(part[:n_proved] for part in proofs)
        if n_proved < len(own):
            return
        start = proofs.theta[-1]


def _is_least_squares(prepared: Prepared) -> bool:
    objective = prepared.objective
    is_quadratic = objective.is_smooth and prepared.smooth.is_quadratic and not prepared.model.has_open_strengths
    return is_quadratic and prepared.groups is None and not objective.reference_hessian.is_implicit


def _has_exact_model(prepared: Prepared) -> bool:
    """Whether the active-set method finds the optimum from the Gram matrix alone, with no pass over the rows."""
    if (
        not _is_least_squares(prepared)
        or prepared.objective.hessians.is_wide
        or not prepared.has_only(Smooth, KinkTerm)
    ):
        return False
    return prepared.kinks is None or bool((prepared.kinks.floor <= prepared.kinks.ceiling).all())


def _from_gram_matrix(prepared: Prepared, start: Floats | None, run: Run) -> Candidate:
    with np.errstate(all="ignore"):
        tangent = prepared.smooth.at(prepared.objective.start)
        step = ActiveSet(prepared.kinks, prepared.restrictions.bounds, run, start)
        return step.minimize(prepared.smooth.hessian(tangent), tangent.gradient, tangent.theta, tangent.noise)


def _in_turn(
    prepared: Prepared, strengths: Floats, start: Floats | None, new_run: Callable[[], Run]
) -> tuple[Floats, Floats]:
    """θ and the multipliers at each strength, from the Gram matrix."""
    thetas = np.zeros((len(strengths), prepared.size))
    multipliers = np.zeros((len(strengths), prepared.constraints.form.rows))
    for member, strength in enumerate(strengths):
        found = _from_gram_matrix(prepared.with_strength(float(strength)), start, new_run())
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
