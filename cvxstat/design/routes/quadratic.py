"""Sequential quadratic programming on a working set: for smooth criteria under constraints, and for the worst case.

Each step works in the coordinates in which M is the identity and the criterion's gradient is diagonal.
"""

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative, Semidefinite
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic
from cvxstat.core.types import Floats, Indices
from cvxstat.design.allowed import FEASIBLE, ConstraintPoint, simplex
from cvxstat.design.criteria.pooling import WorstCase
from cvxstat.design.information.spectrum import root_of
from cvxstat.design.information.whitening import moments, transformed
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.routes.interior import NEARLY, PROGRESS, trusted_length
from cvxstat.linalg.descent import backtrack
from cvxstat.problems.run import Run

MOST_STEPS = 25
WORST_CASE_HALVINGS = 10
KEPT_CURVATURE = 1e-6  # of the curvature, kept for the scenarios that are not the worst, so that they cannot drift
LOSS_ROUNDING = 1e-12


def quadratic_steps(
    model: DesignModel, chosen: Indices, weights: Floats, accuracy: float, run: Run
) -> ProposedDesign | None:
    """The best allowed weights, from allowed ones of regular information; None if the steps do not converge."""
    rows = model.space.rows(chosen)
    allowed = model.allowed.on(chosen)
    whole = ConicForm.stack(allowed, simplex(len(chosen)))
    cone = Semidefinite(model.space.n)
    i, j = np.triu_indices(model.space.n)
    shares = None
    last_error = np.inf
    for _ in range(MOST_STEPS):
        spectrum = model.space.spectrum(rows, weights)
        if spectrum.is_singular:
            break
        losses = model.criterion.losses(spectrum.inverse_root)
        if shares is None or not model.is_maximin:
            shares = model.pooling.shares(losses)
        axes, sizes, _ = np.linalg.svd(model.criterion.spread(spectrum.inverse_root))
        frame = spectrum.inverse_root @ axes
        slopes = np.pad(sizes**2, [(0, 0), (0, model.space.n - sizes.shape[1])])
        packed = moments(transformed(rows, frame))
        sensitivity = np.vecdot(packed[..., i == j], slopes[:, None])
        curvature = shares[:, None] * model.criterion.eigen_curvature(slopes[:, i], slopes[:, j])
        root = np.concatenate(packed * np.sqrt(curvature)[:, None], axis=1)

        if isinstance(model.pooling, WorstCase):
            excess = losses - model.pooling.ceilings
            form = ConicForm.stack(whole, _largest_tangent(excess - excess.max(), sensitivity, weights))
            found = _quadratic_step(root, np.zeros(len(chosen)), weights, form, run)
        else:
            found = _quadratic_step(root, shares @ sensitivity, weights, whole, run)
        if found is None:
            break
        move = found.x - weights
        change = move @ packed
        length = trusted_length(np.array([cone.matrix(part) for part in change]))
        error = np.sum(curvature * change**2)
        if isinstance(model.pooling, WorstCase):
            multipliers = np.maximum(found.multipliers[whole.rows :][: len(shares)], 0)
            shares = multipliers + KEPT_CURVATURE / len(shares)
            promised = (excess - sensitivity @ move).max()
            length, reached = _checked_length(model, model.pooling, rows, weights, move, length, excess.max(), promised)
            error = max(error, reached - promised - LOSS_ROUNDING)
        else:
            multipliers = shares
        weights = np.maximum(weights + length * move, 0)

        # The multipliers belong to the gradient as the model predicts it. That leaves a gap of second order, unless it
        # is not semidefinite, as when a scenario has only just ceased to be among the worst.
        predicted = (multipliers[:, None] * slopes)[..., None] * np.eye(model.space.n)
        predicted -= np.array([cone.matrix(part) for part in curvature * change])
        error = max(error, -np.linalg.eigvalsh(predicted).min() - LOSS_ROUNDING)
        has_stalled = PROGRESS * last_error <= error <= NEARLY  # at the accuracy of the quadratic programs
        last_error = error
        if (length == 1 and (error <= accuracy or has_stalled)) or run.expired:
            factor = frame @ root_of(predicted) * (multipliers > 0)[:, None, None]
            point = np.r_[weights, found.auxiliary[: allowed.n_auxiliary]]
            held = ConstraintPoint(allowed, point, found.multipliers[: allowed.rows])
            return ProposedDesign(chosen, weights / weights.sum(), factor, held)
    return None


def _largest_tangent(losses: Floats, sensitivity: Floats, weights: Floats) -> ConicForm:
    """The largest of the scenarios' tangents, ``losses - sensitivity @ (x - weights)``."""
    sensitivity = sensitivity - (sensitivity @ weights)[:, None]  # the same on the simplex, and better scaled
    A = np.column_stack([-sensitivity, -np.ones(len(losses))])
    return ConicForm.of(len(weights), A, -losses, [Nonnegative(len(losses))], np.r_[np.zeros(len(weights)), 1.0])


def _checked_length(
    model: DesignModel,
    worst: WorstCase,
    rows: Floats,
    weights: Floats,
    move: Floats,
    length: float,
    before: float,
    promised: float,
) -> tuple[float, float]:
    """Halve a step until the worst loss, also returned, rises by no more than the tangents promised it would fall.

    The quadratic model hardly sees the scenarios that were not the worst. Insisting on a fall would refuse the good
    steps near the optimum (the Maratos effect).
    """

    def worst_at(length: float) -> float:
        spectrum = model.space.spectrum(rows, np.maximum(weights + length * move, 0))
        return float((model.criterion.losses_of(spectrum) - worst.ceilings).max())

    def attempt(share: float) -> tuple[float, float] | None:
        reached = worst_at(share * length)
        is_accepted = reached - before <= share * length * abs(before - promised) + FEASIBLE
        return (share * length, reached) if is_accepted else None

    shortest = length / 2**WORST_CASE_HALVINGS
    return backtrack(attempt, WORST_CASE_HALVINGS) or (shortest, worst_at(shortest))


def _quadratic_step(root: Floats, sensitivity: Floats, weights: Floats, form: ConicForm, run: Run) -> ConicPoint | None:
    """Minimise ``‖root.T @ (x - weights)‖² / 2 - sensitivity @ x + form(x)``; None if the answer is not feasible."""
    k, p = root.shape
    # On the simplex a constant can be taken from all candidates, which leaves the solver no large terms to cancel.
    root = root - weights @ root
    sensitivity = sensitivity - weights @ sensitivity
    if k <= 2 * p:
        P = root @ root.T
        q = -sensitivity
    else:  # the Hessian has low rank, so the change of M becomes a variable
        link = ConicForm.equalities(sparse.hstack([root.T, -sparse.eye_array(p)]), np.zeros(p))
        form = ConicForm.stack(form.substitute(sparse.eye_array(k, k + p)), link)
        P = sparse.diags_array(np.r_[np.zeros(k), np.ones(p)])
        q = np.r_[-sensitivity, np.zeros(p)]
    found = minimize_quadratic(P, q, form, time_limit=run.remaining)
    if not form.violation(found.point) < FEASIBLE:
        return None
    return ConicPoint(found.status, found.x[:k], found.auxiliary, found.multipliers)
