"""Newton's method for bounds and constraints. A conic solver sees only the entries that they tie together.

It is a proximal Newton method (Lee, Sun and Saunders, 2014) that keeps to the dual.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic
from cvxstat.core.types import Floats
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


def proximal_newton(model: CovarianceModel, warm: Floats | None, run: Run) -> Iterator[PrecisionProposal]:
    """Ever better proposals, until no step helps.

    The constraints act on the rest of the problem through their pull on the coupled entries. Each step solves the
    rest at the present pull, measures how those entries respond to it, and lets a conic problem choose the next.
    """
    coupled = model.coupled
    ascent = Ascent(model.Y, model.slopes, 1 / model.diagonal_guess().diagonal(), run, warm)
    ascent.release(coupled.mask())
    target = INNER_SHARE
    stalls = 0
    while stalls < MOST_STALLS:
        ascent.settle(target)
        face, move, X = ascent.newton_step(RESPONSE_ACCURACY)
        unit = diagonal_unit(ascent.S)
        rows = ConstraintRows(model, coupled, unit)
        pull = np.zeros_like(X) + ascent.pull
        penalty = model.slopes.scaled(unit).on(coupled)
        cap = STEEPEST * coupled.of(scaled(np.ones_like(X), unit * diagonal_unit(ascent.W)))
        form = ConicForm.stack(rows.form, penalty.capped(cap).form())
        x = coupled.vector(scaled(X, 1 / unit))
        response = _response(face, scaled(ascent.S, 1 / unit), coupled, unit)
        answer = _subproblem(form, x, response, coupled.vector(scaled(pull, unit)), run)
        if answer is None:
            return
        new_pull = scaled(coupled.matrix((form.c + form.A.T @ answer.multipliers)[: form.n]), 1 / unit)
        further, change = face.cleared(-ascent.S @ (new_pull - pull) @ ascent.S, RESPONSE_ACCURACY)
        Z = scaled(X + change * (X != 0), 1 / unit)
        reached = np.where((np.abs(answer.x) < NEAR_ZERO) & penalty.kinked, 0.0, answer.x)
        Z = np.where(coupled.mask(), coupled.matrix(reached), Z)
        before = ascent.value
        length = ascent.advance(move + further, new_pull, -float(form.b @ answer.multipliers))
        run.step()
        yield rows.proposal(Z, answer.auxiliary, answer.multipliers, ascent.W)
        gain = (ascent.value - before) / model.n
        target = max(INNER_SHARE * min(gain, 1), LEAST_INNER_GAP)
        stalls += length < 1 and gain < NO_GAIN
        if not length or (ascent.ridge and length == 1 and not ascent.ease()):
            return


def _response(face: Face, Z: Floats, coupled: Entries, unit: Floats) -> Floats:
    """How far the coupled entries of Z fall for a unit pull on each, while the zeros stay 0."""
    if face.is_rigid:
        return coupled.kronecker(Z)
    columns = []
    for i, j, length in zip(coupled.i, coupled.j, coupled.length, strict=True):
        half = np.outer(Z[i] * unit, Z[j] * unit) * length / 2
        _, fall = face.cleared(half + half.T, RESPONSE_ACCURACY, calls=len(coupled))
        columns.append(coupled.vector(fall) / (unit[coupled.i] * unit[coupled.j]))
    response = np.array(columns)
    return (response + response.T) / 2


def _subproblem(form: ConicForm, x: Floats, response: Floats, pull: Floats, run: Run) -> ConicPoint | None:
    """Minimise ``form + ‖e‖² / 2 - pull · L e`` at the entries ``x + L e``, where ``L Lᵀ`` is the response."""
    L = ridged_cholesky(response)
    identity = sparse.eye_array(form.n)
    found = minimize_quadratic(identity, -L.T @ pull, form.substitute(L, x), time_limit=run.remaining)
    return replace(found, x=x + L @ found.x) if found.status in ("solved", "stalled") else None
