"""The proof of a design's efficiency, from any weights, any ellipsoid and any multipliers.

For allowed weights λ, ``tr(W M(λ)) <= Σ λ_k score_k <= max score``, where a candidate's score is
``v_kᵀ W v_k + tr(W M₀)`` less what the constraints' multipliers charge for it. So W over the largest score is dual
feasible, and the criterion's dual at that point bounds every design. This is the equivalence theorem of Kiefer and
Wolfowitz (1960). With several scenarios, each has its own W, and the scores are summed over them.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck, Prices
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.allowed import ConstraintPoint
from cvxstat.design.information.whitening import sensitivity_of
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.problems.run import Certificate

MARKUPS = (0, 1e-12, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7, 5e-7)  # from rounding error to half of the default tolerance
LEAST_LEVEL = 1e-200  # a largest score below this cannot be divided by


@record
class DualBound:
    """A feasible dual point and its `loss`, which pools the scenarios' `losses`.

    The ellipsoids' `roots` are in the user's units. `scores` are at most 1, and barred candidates have theirs apart.
    """

    loss: float
    losses: Floats
    roots: Floats
    sensitivity: Floats
    scores: Floats
    barred_scores: Floats
    held: ConstraintPoint | None

    @property
    def ellipsoids(self) -> Floats:
        return self.roots @ self.roots.mT

    def at(self, regressors: Floats, prior: Floats) -> Self:
        """With the scores of other candidates, which are free of constraints and in the user's units."""
        scores = sensitivity_of(regressors, self.roots) + np.sum((prior @ self.roots) ** 2)
        return replace(self, sensitivity=scores, scores=scores)


def bound(model: DesignModel, proposal: ProposedDesign) -> DualBound:
    """Scale the proposal's ellipsoid until it is feasible. This takes one pass over the candidates."""
    space, allowed, held = model.space, model.allowed, proposal.held
    sensitivity = space.sensitivity(proposal.factor)
    charges = allowed.charges(held)
    if space.prior.size:
        sensitivity += np.sum((space.prior @ proposal.factor) ** 2)
    scores = sensitivity if not allowed else sensitivity - (0.0 if charges is None else charges)
    barred = scores[allowed.barred]
    scores[allowed.barred] = -np.inf
    level = float(scores.max())
    if not LEAST_LEVEL < level < np.inf:
        return no_bound(model)
    sensitivity /= level
    if scores is not sensitivity:
        scores /= level
    held = held and replace(held, multipliers=held.multipliers / level)
    feasible = bound_at(model, proposal.factor / np.sqrt(level))
    return replace(feasible, sensitivity=sensitivity, scores=scores, barred_scores=barred / level, held=held)


def bound_at(model: DesignModel, factor: Floats) -> DualBound:
    """Of an ellipsoid that is known to be feasible. It holds no scores."""
    losses = model.criterion.dual_losses(factor)
    roots, nothing = model.space.transform @ factor, np.zeros(0)
    return DualBound(float(model.pooling.dual_loss(losses)), losses, roots, nothing, nothing, nothing, None)


def no_bound(model: DesignModel) -> DualBound:
    """The ellipsoid 0, which proves nothing."""
    space, zeros = model.space, np.zeros(model.space.m)
    losses = np.full(space.n_scenarios, -np.inf)
    return DualBound(-np.inf, losses, 0 * space.transform, zeros, zeros, np.zeros(len(model.allowed.barred)), None)


def partial_scores(model: DesignModel, factor: Floats, charges: Floats | None, chosen: Indices, rows: Floats) -> Floats:
    """The unscaled scores of the `chosen` candidates, whose whitened regressors are `rows`."""
    scores = sensitivity_of(rows, factor) + np.sum((model.space.prior @ factor) ** 2)
    return scores if charges is None else scores - charges[chosen]


def with_best_charges(model: DesignModel, proposal: ProposedDesign) -> tuple[ProposedDesign, Floats | None]:
    """The proposal with its multipliers a little larger, if that lowers its own largest score, and their charges.

    A candidate that is held to a minute weight has a huge variance and a huge charge, so the solver's error in their
    difference would spoil the bound. Overcharging it costs the bound no more than the factor itself.
    """
    charges = model.allowed.charges(proposal.held)
    if charges is None or proposal.held is None:
        return proposal, None
    sensitivity = sensitivity_of(model.space.rows(proposal.chosen), proposal.factor)
    markup = 1 + MARKUPS[np.argmin([(sensitivity - (1 + extra) * charges[proposal.chosen]).max() for extra in MARKUPS])]
    held = replace(proposal.held, multipliers=markup * proposal.held.multipliers)
    return replace(proposal, held=held), markup * charges


def check_constraints(model: DesignModel, chosen: Indices, weights: Floats) -> ConstraintCheck:
    """The user's own expressions, at these weights on the `chosen` candidates and 0 on all others."""
    if not model.constraints:
        return ConstraintCheck()
    m = model.allowed.m
    return model.constraints.evaluate(
        np.bincount(chosen, weights, m).astype(float), None, np.full(m, 1 / max(len(chosen), 1))
    )


def certify(model: DesignModel, loss: float, check: ConstraintCheck, dual: DualBound) -> Certificate:
    """The values, in the user's units, of a design with this loss and of a bound."""
    dual_value = model.value(dual.loss) if dual.loss > -np.inf else -np.inf
    return Certificate(model.value(loss), dual_value, check.violation, model.unit(loss), check.violations)


def prices(model: DesignModel, dual: DualBound, check: ConstraintCheck) -> Prices:
    """The multipliers behind a bound, in the user's units. Only what is tight in `check` can be listed as binding."""
    if dual.held is None or not model.allowed:
        form = model.constraints.form
        found = model.constraints.prices(form, np.zeros(form.A.shape[1]), np.zeros(form.rows), at=check)
        return replace(found, binding=())
    held = model.allowed.as_stated(dual.held, np.maximum(dual.barred_scores - 1, 0))
    return model.constraints.prices(held.form, held.point, held.multipliers, model.unit(dual.loss), at=check)


def prices_of_relaxation(
    model: DesignModel, relaxed: ProposedDesign, dual: DualBound, check: ConstraintCheck
) -> Prices:
    """The prices of the best weights, with the auxiliary variables of the design in `check`."""
    found = prices(model, dual, check_constraints(model, relaxed.chosen, relaxed.weights))
    return replace(found, auxiliary=check.auxiliary)
