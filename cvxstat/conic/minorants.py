"""Lower bounds on a conic form by weak duality, and proofs that it is infeasible.

For z in the dual cones, ``h(x) >= c @ (x, u) + constant - z @ (b - A @ (x, u))``. If u drops out of the right side,
that is an affine function below h. If x drops out too and what is left is positive, no x is feasible: z is a Farkas
ray. See Boyd and Vandenberghe (2004), "Convex Optimization", sections 5.8 and 5.9.

A variable has dropped out when its terms cancel to the rounding error of those very terms. No choice of units changes
that, and it makes the result exact for a matrix A that differs from the given one by as little in each entry. (An
off-diagonal entry of a semidefinite multiplier counts as large as its two diagonal entries let it be.)
"""

import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.bordered import bordered_solver
from cvxstat.conic.cones import Semidefinite, Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.data import AnyMatrix
from cvxstat.conic.scaling import SizedData
from cvxstat.core.clock import is_overdue
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.core.waiting import interruptibly
from cvxstat.linalg.arrays import Explicit, dense

CANCELLED = 1e-13  # of the sum of a column's absolute terms: what a few hundred roundings can leave
CLEAR_MARGIN = 1e-10  # of a ray's terms: the contradiction must be far beyond what counts as cancelled
VANISHED_MULTIPLIER = 1e-9  # a multiplier that one correction shrinks by this factor is on its way to exactly 0
CORRECTIONS = 12  # before the cones around a column that will not cancel are given up
MOST_ROUNDS = 30
LATE_CORRECTIONS = 2  # when time is out; good multipliers need no more
DENSE_ROW = 300  # entries
BRIEF = 20_000  # entries, up to which a factorisation is over before anyone would interrupt it
TRACE = 1e-8  # of a ray's largest entry: what an interior-point solver leaves on rows that play no part


@record
class Minorant:
    """The affine function ``slope @ x + offset``, and the multipliers which prove that it lies below a form."""

    slope: Floats
    offset: float
    multipliers: Floats


def minorant(form: SizedData, guess: Floats, flat: AnyMatrix | None = None) -> Minorant | None:
    """The minorant of multipliers near `guess`, with no slope along the columns of `flat`; None if there are none."""
    n = form.n
    columns, cost = form.matrix[:, n:], form.c[n:]
    if flat is not None:
        columns = sparse.hstack([form.A[:, n:], form.A[:, :n] @ sparse.csr_array(flat)], format="csr")
        cost = np.concatenate([cost, form.c[:n] @ flat])
    z = _cancelling(form, guess, columns, cost)
    if z is None and cost.any():
        return None
    z = np.zeros(form.rows) if z is None else z
    return Minorant((form.c + form.combined(z))[:n], float(form.constant - form.b @ z), z)


def farkas_ray(form: SizedData, guess: Floats) -> Floats | None:
    """Multipliers near `guess` which prove that no point satisfies the rows; None if there are none."""
    scaled = np.abs(form.scaling.to_scaled(guess))
    for attempt in (guess, np.where(scaled < TRACE * scaled.max(initial=0), 0, guess)):
        z = _cancelling(form, attempt, form.matrix, np.zeros(form.A.shape[1]))
        if z is not None and -form.b @ z > CLEAR_MARGIN * (np.abs(form.b) @ np.abs(z)):
            return z
    return None


def inconsistent_equalities(form: SizedData) -> Floats:
    """A guess at a Farkas ray from the equalities alone: their least-squares residual, by QR with pivoting."""
    rows = np.flatnonzero(form.rows_in(Zero))
    A = dense(form.matrix[rows])
    A = A[:, A.any(axis=0)]
    A = A / np.abs(A).max(axis=0, initial=0)
    lengths = positive(np.linalg.norm(A, axis=1))
    b = form.b[rows] / lengths
    Q, R, _ = linalg.qr(A / lengths[:, None], pivoting=True)
    complement = Q[:, np.count_nonzero(np.abs(R.diagonal()) > CANCELLED) :]
    guess = np.zeros(form.rows)
    guess[rows] = -complement @ (b @ complement) / lengths
    return guess


def _cancelling(form: SizedData, guess: Floats, columns: Explicit, cost: Floats) -> Floats | None:
    """A z in the dual cones, near `guess`, with ``z @ columns + cost = 0``.

    Each correction is a least-squares step, weighted so that it stays near the cones.
    """
    if not np.isfinite(guess).all():
        return None
    magnitudes = abs(columns)

    def uncancelled(z: Floats) -> Mask:
        sizes = np.concatenate([np.zeros(0), *(cone.accuracy(part) for cone, part in form.blocks(z))])
        return ~(np.abs(z @ columns + cost) <= CANCELLED * (sizes @ magnitudes + np.abs(cost)))

    if not any(isinstance(cone, Semidefinite) for cone in form.cones):  # eigenvalues need balanced rows
        z = form.into_dual(guess)
        if not uncancelled(z).any():
            return z
    if not form.rows:
        return None
    scaling = form.scaling
    B = scaling.apply(sparse.csr_array(columns))
    scaled = scaling.to_scaled(guess)
    with np.errstate(all="ignore"):
        for done in range(MOST_ROUNDS):
            scaled = form.into_dual(scaled)
            z = scaling.from_scaled(scaled)
            left = uncancelled(z)
            if not left.any():
                return z
            if done >= LATE_CORRECTIONS and is_overdue():
                return None
            if done >= CORRECTIONS and (left & (cost == 0)).any():
                around = np.bincount(form.member_of, magnitudes @ (left & (cost == 0))) > 0
                scaled = np.where(around[form.member_of], 0, scaled)
                continue
            weights = sparse.block_diag([cone.tangent_weights(part) for cone, part in form.blocks(scaled)], "csr")
            corrected = scaled - _correction(B, weights, np.where(left | (done == 0), z @ columns + cost, 0))
            if not np.isfinite(corrected).all():
                return None
            scaled = np.where(np.abs(corrected) <= VANISHED_MULTIPLIER * np.abs(scaled), 0, corrected)
    return None


def _correction(B: sparse.csr_array, weights: sparse.csr_array, residual: Floats) -> Floats:
    """``W B (B' W B)⁻¹ residual``, with a ridge; NaN if that fails."""
    moves = sparse.csr_array(weights @ B)
    scale = sparse.diags_array(1 / np.sqrt(positive(np.abs((B * moves).sum(axis=0)))))
    B = sparse.csr_array(B @ scale)
    moves = sparse.csr_array(moves @ scale)
    # A dense row, such as a budget, would fill the normal equations, so it borders them instead.
    full = np.diff(B.indptr) > DENSE_ROW
    system = B[~full].T @ moves[~full] + CANCELLED * sparse.eye_array(len(residual))
    if full.any():
        system = sparse.block_array([[system, B[full].T], [moves[full], -sparse.eye_array(int(full.sum()))]])
    right = np.concatenate([scale @ residual, np.zeros(full.sum())])
    solve = bordered_solver(system) if system.nnz <= BRIEF else interruptibly(lambda: bordered_solver(system)).result()
    return moves @ solve(right)[: len(residual)]
