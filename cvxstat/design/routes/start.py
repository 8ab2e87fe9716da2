"""A first working set: candidates that span, with weights that the constraints allow."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic
from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.allowed import FEASIBLE, AllowedWeights, ConstraintPoint, simplex
from cvxstat.design.information.whitening import WhitenedCandidates, transformed
from cvxstat.design.model import DesignModel
from cvxstat.design.routes.selection import largest, pool_size, shortlist, varied
from cvxstat.linalg.factor import COLLINEAR
from cvxstat.problems.run import Run

STRAY_WEIGHT = 1e-9  # an interior-point solver leaves weights like this on candidates that the constraints rule out
POLISHED_ROUNDING = 1e-14
WELL_SPANNED = 0.1  # a singular value of the first candidates, where the uniform design has 1
BARELY_SPANNED = 0.03  # the same for the first allowed weights
DIVERGED_MULTIPLIERS = 1e20  # multipliers this large, on a balanced form, mean nothing
CLEAR_PROOF = 1e-3  # by how much a candidate must break a proof of infeasibility, relative to its size


@record
class FirstWorkingSet:
    """Allowed `weights` on the `chosen` candidates, among which the `basis` spans, and a `pool` of likely others."""

    basis: Indices
    pool: Indices
    chosen: Indices
    weights: Floats

    @classmethod
    def of(cls, model: DesignModel, run: Run) -> Self:
        basis, pool = _spanning(model.space, model.allowed.barred)
        if model.allowed:
            return cls(basis, pool, *_allowed_start(model, basis, run))
        return cls(basis, pool, basis, np.full(len(basis), 1 / len(basis)))

    def joined(self, others: Indices) -> Self:
        """With more candidates, at the weight 0."""
        chosen = np.union1d(self.chosen, others)
        return replace(self, chosen=chosen, weights=padded(self.chosen, self.weights, chosen))


def _spanning(space: WhitenedCandidates, barred: Indices) -> tuple[Indices, Indices]:
    """A few long candidates that span as much as those not `barred` do, and a pool of other long ones."""
    chosen = pool = np.zeros(0, int)
    weak = np.broadcast_to(np.eye(space.n), (space.n_scenarios, space.n, space.n))
    for _ in range(space.n + space.n_scenarios - 1):
        sensitivity = space.sensitivity(weak)
        sensitivity[barred] = -np.inf
        found = shortlist(sensitivity, pool_size(space.m), 0.0)
        picks = found[varied(transformed(space.rows(found), weak), sensitivity[found], 2 * space.n)]
        chosen = np.union1d(chosen, picks if len(picks) else found[:1])
        pool = np.union1d(pool, found) if len(pool) else found
        weak = space.spectrum(space.rows(chosen), np.ones(len(chosen))).weaker_than(WELL_SPANNED)
        if not weak.size:
            break
    return chosen, pool


def _allowed_start(model: DesignModel, chosen: Indices, run: Run) -> tuple[Indices, Floats]:
    """More candidates, and allowed weights on them that estimate as much as any allowed weights do."""
    space, allowed = model.space, model.allowed
    chosen, weights = _linear_optimum(allowed, chosen, None, run)
    if weights is None:
        _require_feasible(model, chosen, run)
        return chosen, np.full(len(chosen), 1 / len(chosen))
    # Minute weights, which only polished answers show, are sought if there is no other way to estimate the model.
    for polish in (False, True):
        for count in range(1, space.n + space.n_scenarios):
            spectrum = model.spectrum(chosen, weights)
            weak = model.criterion.missed(spectrum) if polish else spectrum.weaker_than(BARELY_SPANNED)
            if not weak.any() or not (gains := space.sensitivity(weak)).any():
                break
            gains[gains < COLLINEAR**2 * gains.max()] = 0
            more, extreme = _linear_optimum(allowed, chosen, gains / gains.max(), run, polish)
            if extreme is None and polish:  # nothing is proved, so the route may try
                _require_feasible(model, chosen, run)
                return chosen, weights
            if extreme is None or gains[more] @ extreme <= 2 * gains[chosen] @ weights:
                break
            weights = (count * padded(chosen, weights, more) + extreme) / (count + 1)
            chosen = more
    spectrum = model.spectrum(chosen, weights)
    if model.criterion.missed(spectrum).any() and not run.expired:
        raise NoEstimateError(
            f"No weights that satisfy {listed(model.constraints)} can estimate {model.unestimable(spectrum)}. "
            "Loosen the constraints, or drop terms."
        )
    return chosen, weights


def _require_feasible(model: DesignModel, chosen: Indices, run: Run) -> None:
    def deciding_form(form: ConicForm) -> ConicForm:
        """A small form that is feasible if any weights are. Running out of time proves nothing."""
        allowed = AllowedWeights(form, model.allowed.cap)
        more = _linear_optimum(allowed, chosen, None, run, polish=True)[0]
        return simplex(1) if run.expired else ConicForm.stack(allowed.on(more), simplex(len(more)))

    if not run.expired:
        model.constraints.require_feasible(deciding_form, model.allowed.given, time_limit=run.remaining)


def padded(chosen: Indices, weights: Floats, others: Indices) -> Floats:
    """The weights of the sorted `chosen` candidates, laid out on the sorted `others`."""
    result = np.zeros(len(others))
    result[np.isin(others, chosen)] = weights[np.isin(chosen, others)]
    return result / result.sum()


def _least_infeasible(form: ConicForm, run: Run) -> ConicPoint:
    """The point of the form whose weights are nearest to the simplex. Its multipliers show which candidates would help.

    Unlike the search for a point in both, this has an answer where they only just miss each other.
    """
    k = form.n
    A = np.block([[np.ones(k), -1], [-np.ones(k), -1]])
    A = sparse.vstack([A, sparse.hstack([-sparse.eye_array(k), -np.ones((k, 1))])])
    distance = ConicForm.of(k, A, np.r_[1.0, -1.0, np.zeros(k)], [Nonnegative(k + 2)], np.r_[np.zeros(k), 1.0])
    found = minimize_quadratic(None, None, ConicForm.stack(form, distance), time_limit=run.remaining)
    return replace(found, auxiliary=found.auxiliary[:-1])


def _linear_optimum(
    allowed: AllowedWeights, chosen: Indices, gains: Floats | None, run: Run, polish: bool = False
) -> tuple[Indices, Floats | None]:
    """Allowed weights with at least half the best ``gains @ weights``, or None, by adding to the `chosen` candidates.

    While no weights on them are allowed, the proof of that shows which candidates could mend it. Without `polish`, the
    answer lies in the middle of the optimal face, where it estimates the most.
    """
    chosen = np.union1d(chosen if len(chosen) else np.zeros(1, int), allowed.needed)
    jitter = np.random.default_rng(0)  # equal scores come in runs of like candidates
    noise = POLISHED_ROUNDING if polish else STRAY_WEIGHT
    while True:
        form = allowed.on(chosen)
        whole = ConicForm.stack(form, simplex(len(chosen)))
        cost = None if gains is None else -gains[chosen]
        found = minimize_quadratic(None, cost, whole, polish=polish, time_limit=run.remaining)
        if found.status == "stalled" and not 0 < np.abs(found.multipliers).max() < DIVERGED_MULTIPLIERS:
            found = _least_infeasible(form, run)
        feasible = found.status != "infeasible" and whole.violation(found.point) < FEASIBLE
        weights = np.where(found.x > noise, found.x, 0.0) if feasible else None
        if (feasible and gains is None) or run.expired:
            return chosen, weights
        charges = allowed.charges(ConstraintPoint(form, found.point, found.multipliers[: form.rows]))
        assert charges is not None
        scores = gains - charges if feasible and gains is not None else -charges
        level = scores[chosen].max()
        scores -= level + (abs(level) + noise if feasible else CLEAR_PROOF * abs(level))
        scores[allowed.barred] = 0
        scores[chosen] = 0
        hopeful = np.flatnonzero(scores > 0)
        if not len(hopeful):
            return chosen, weights
        picks = largest(scores[hopeful] * jitter.uniform(0.9, 1, len(hopeful)), max(len(chosen), 16))
        chosen = np.union1d(chosen, hopeful[picks])
        run.step()
