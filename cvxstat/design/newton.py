"""Newton's method for the smooth criteria on a working set: interior-point alone, or in QP steps under constraints.

Both work in the coordinates in which the current M is the identity.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from cvxstat.core.cones import Semidefinite
from cvxstat.core.conic_form import ConicForm
from cvxstat.core.run import Run
from cvxstat.core.subproblem import minimize_quadratic
from cvxstat.core.types import Array
from cvxstat.design.model import Model, Proposal
from cvxstat.design.region import Held, simplex
from cvxstat.design.whitening import by_candidate, moments, reach_of, root_of

MOST_SHRINKING = 0.6  # of M in one step, in any direction: beyond that the quadratic model misleads


def interior_point(model: Model, chosen: Array, accuracy: float, run: Run) -> Proposal | None:
    """The best weights on the simplex, by a predictor-corrector method; None if the candidates do not span."""
    rows, criterion = model.space.rows(chosen), model.criterion
    k, responses, n = rows.shape
    weights, slacks = np.full(k, 1 / k), np.zeros(0)
    best, least, stalled = None, np.inf, 0
    for _ in range(200):
        spectrum = model.space.spectrum(rows, weights)
        if spectrum.null.size:
            break
        inverse_root = spectrum.inverse_root
        spread = criterion.spread(inverse_root)
        local = rows.reshape(-1, n) @ inverse_root
        image = local @ spread
        reach = by_candidate(np.einsum("ki,ki->k", image, image), responses)
        reach -= weights @ reach
        gap = reach.max()
        stalled = 0 if gap < 0.7 * least or least > 1e-8 else stalled + 1
        if gap < least:
            best, least = Proposal(chosen, weights, inverse_root @ spread), gap
        if gap <= accuracy or stalled > 2 or run.expired:
            break
        slacks = slacks if len(slacks) else 1.5 * gap - reach
        hessian = criterion.order * by_candidate((local @ local.T) * (image @ image.T), responses)
        hessian.flat[:: k + 1] = hessian.diagonal() * (1 + 1e-13) + slacks / weights
        cholesky, failed = lapack.dpotrf(hessian.T, overwrite_a=True, clean=False)
        if failed:
            break
        move, slack_move = _direction(cholesky, reach, weights, slacks, np.zeros(k))
        predicted = (weights + _room(weights, move) * move) @ (slacks + _room(slacks, slack_move) * slack_move)
        # The barrier must not fall far below the true gap, which the curvature keeps from following the prediction.
        barrier = max(predicted**3 / (weights @ slacks) ** 2, 0.01 * gap) / k
        correction = move * slack_move * _room(weights, move)
        move, slack_move = _direction(cholesky, reach, weights, slacks, barrier - correction)
        change = local.T @ (local * np.repeat(move, responses)[:, None])
        weights = weights + min(_room(weights, move), _trusted(change)) * move
        weights, slacks = weights / weights.sum(), slacks + _room(slacks, slack_move) * slack_move
    return best


def _direction(cholesky: Array, reach: Array, weights: Array, slacks: Array, products: Array) -> tuple[Array, Array]:
    """The Newton step to the point where ``weights * slacks = products``, which keeps the weights' sum."""
    free, balancing = lapack.dpotrs(cholesky, np.array([reach + products / weights, np.ones(len(reach))]).T)[0].T
    move = free - balancing * (free.sum() / balancing.sum())
    return move, (products - slacks * move) / weights - slacks


def _room(positive: Array, move: Array) -> float:
    """The step, up to 1, that goes most of the way to the boundary."""
    return 0.995 / max(-(move / positive).min(), 0.995)


def _trusted(change: Array) -> float:
    return MOST_SHRINKING / max(-np.linalg.eigvalsh(change)[0], MOST_SHRINKING)


def quadratic_steps(model: Model, chosen: Array, weights: Array, accuracy: float, run: Run) -> Proposal | None:
    """The best allowed weights, from allowed ones of regular information; None if the steps do not converge."""
    rows, criterion, form = model.space.rows(chosen), model.criterion, model.region.on(chosen)
    whole, cone = ConicForm.stack(form, simplex(len(chosen))), Semidefinite(model.space.n)
    i, j = np.triu_indices(model.space.n)
    for _ in range(25):
        spectrum = model.space.spectrum(rows, weights)
        if spectrum.null.size:
            break
        axes, sizes, _ = np.linalg.svd(criterion.spread(spectrum.inverse_root))
        frame, shares = spectrum.inverse_root @ axes, sizes**2
        packed, curvature = moments(rows @ frame), criterion.order * (shares[i] + shares[j]) / 2
        step = _quadratic_step(packed * np.sqrt(curvature), reach_of(rows, frame * sizes), weights, whole, run)
        if step is None:
            break
        target, auxiliary, multipliers = step
        change = packed.T @ (target - weights)
        length = _trusted(cone.matrix(change))
        weights = np.maximum(weights + length * (target - weights), 0)
        if (length == 1 and change @ (curvature * change) <= accuracy) or run.expired:
            # The multipliers belong to the gradient as the model predicts it, which leaves a gap of second order.
            factor = frame @ root_of(np.diag(shares) - cone.matrix(curvature * change))
            held = Held(form, np.r_[weights, auxiliary], multipliers[: form.rows])
            return Proposal(chosen, weights / weights.sum(), factor, held)
    return None


def _quadratic_step(
    root: Array, reach: Array, weights: Array, form: ConicForm, run: Run
) -> tuple[Array, Array, Array] | None:
    """Minimise ``‖root.T @ (x - weights)‖² / 2 - reach @ x`` on the form: x, its auxiliaries and the multipliers."""
    k, p = root.shape
    if k <= 2 * p:
        P = root @ root.T
        q = -reach - P @ weights
    else:  # the Hessian has low rank, so the change of M becomes a variable
        link = ConicForm.equalities(sparse.hstack([root.T, -sparse.eye_array(p)]), root.T @ weights)
        form = ConicForm.stack(form.substitute(sparse.eye_array(k, k + p)), link)
        P, q = sparse.diags_array(np.r_[np.zeros(k), np.ones(p)]), np.r_[-reach, np.zeros(p)]
    found = minimize_quadratic(P, q, form, time_limit=run.remaining)
    return (found.x[:k], found.auxiliary, found.multipliers) if form.violation(found.point) < 1e-7 else None
