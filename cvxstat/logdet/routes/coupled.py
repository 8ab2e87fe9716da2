"""Newton's method for bounds and constraints. A conic solver sees only the entries that they tie together.

It is a proximal Newton method (Lee, Sun and Saunders, 2014) that keeps to the dual.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic
from cvxstat.core.types import Floats
from cvxstat.logdet.certificate import Verdict
from cvxstat.logdet.matrices import Entries, diagonal_unit, ridged_cholesky, scaled
from cvxstat.logdet.model import ConstraintRows, CovarianceModel, PrecisionProposal
from cvxstat.logdet.routes.ascent import Ascent
from cvxstat.logdet.routes.face import Face
from cvxstat.problems.run import Run

STEEPEST = 1e3  # a standardised penalty above this acts as a known zero
RESPONSE_ACCURACY = 1e-3
MOST_STALLS = 6  # short steps that gain nothing
NO_GAIN = 1e-7  # per variable
INNER_SHARE = 1e-4  # of the last gain: the gap to which the uncoupled entries are solved
LEAST_INNER_GAP = 1e-13  # where rounding error takes over
NEAR_ZERO = 1e-10  # a solver's error in a partial correlation


def proximal_newton(
    model: CovarianceModel, warm: Floats | None, best: Verdict | None, run: Run
) -> Iterator[PrecisionProposal]:
    """Ever better proposals, until no step helps.

    The constraints act on the rest of the problem through their normal on the coupled entries. Each step solves the
    rest at the present normal, measures how those entries respond to it, and lets a conic problem choose the next.
    It starts from the covariance `warm`, or from the dual point of the `best` verdict so far if that is better.
    """
    coupled = model.coupled
    is_coupled = coupled.mask()
    box = model.slopes if model.latent is None else model.slopes.without(is_coupled)
    ascent = Ascent(model.Y, box, 1 / model.diagonal_guess().diagonal(), run, warm)
    ascent.release(is_coupled)
    if best is not None:
        dual = best.dual
        ascent.adopt(dual.slope * ~is_coupled, dual.slope * is_coupled + dual.normal, dual.offset)
    target = INNER_SHARE
    stalls = 0
    while stalls < MOST_STALLS:
        ascent.settle(target)
        face, move, X = ascent.newton_step(RESPONSE_ACCURACY)
        unit = diagonal_unit(ascent.S)
        rows = ConstraintRows(model, coupled, unit)
        normal = np.zeros_like(X) + ascent.normal
        cap = STEEPEST * coupled.of(scaled(np.ones_like(X), unit * diagonal_unit(ascent.W)))
        form = ConicForm.stack(rows.form, model.penalty_form(coupled, unit, cap))
        x = coupled.vector(scaled(X, 1 / unit))
        L = ridged_cholesky(_response(face, scaled(ascent.S, 1 / unit), coupled, unit))
        step = _subproblem(form, x, L, coupled.vector(scaled(normal, unit)), run)
        if step is None:
            return
        new_normal = scaled(coupled.matrix((form.c + form.A.T @ step.multipliers)[: form.n]), 1 / unit)
        further, _ = face.cleared(-ascent.S @ (new_normal - normal) @ ascent.S, RESPONSE_ACCURACY)
        # The same change of the normal, but from the entries' move: the difference above cancels under a far bound.
        exact = scaled(coupled.matrix(linalg.solve_triangular(L, step.x, lower=True, trans="T")), 1 / unit)
        _, change = face.cleared(ascent.S @ exact @ ascent.S, RESPONSE_ACCURACY)
        Z = scaled(X + change * (X != 0), 1 / unit)
        reached = x + L @ step.x
        if model.latent is None:
            reached[(np.abs(reached) < NEAR_ZERO) & model.slopes.on(coupled).kinked] = 0.0
        Z = np.where(is_coupled, coupled.matrix(reached), Z)
        before = ascent.value
        length = ascent.advance(move + further, new_normal, -float(form.b @ step.multipliers))
        run.step()
        yield rows.proposal(Z, rows.low_rank_root(step.auxiliary), step.auxiliary, step.multipliers, ascent.W)
        gain = (ascent.value - before) / model.n
        target = max(INNER_SHARE * min(gain, 1), LEAST_INNER_GAP)
        stalls += length < 1 and gain < NO_GAIN
        if not length or (ascent.ridge and length == 1 and not ascent.ease()):
            return


def _response(face: Face, Z: Floats, coupled: Entries, unit: Floats) -> Floats:
    """How far the coupled entries of Z fall for a unit slope on each, while the zeros stay 0."""
    if face.is_rigid:
        return coupled.kronecker(Z)
    columns = []
    for i, j, length in zip(coupled.i, coupled.j, coupled.length, strict=True):
        half = np.outer(Z[i] * unit, Z[j] * unit) * length / 2
        _, fall = face.cleared(half + half.T, RESPONSE_ACCURACY, calls=len(coupled))
        columns.append(coupled.vector(fall) / (unit[coupled.i] * unit[coupled.j]))
    response = np.array(columns)
    return (response + response.T) / 2


def _subproblem(form: ConicForm, x: Floats, L: Floats, normal: Floats, run: Run) -> ConicPoint | None:
    """The e that minimises ``form + ‖e‖² / 2 - normal · L e`` at the entries ``x + L e``. ``L Lᵀ`` is the response."""
    identity = sparse.eye_array(form.n)
    found = minimize_quadratic(identity, -L.T @ normal, form.substitute(L, x), time_limit=run.remaining)
    return found if found.status in ("solved", "stalled") else None
