"""A sum of hinges with no constraints, as in quantile regression, by the method of Barrodale and Roberts (1973).

At a vertex, as many hinges as there are variables lie on their kinks. A pivot lets one of them go, and moves along that
edge past every kink that it pays to cross.
"""

import numpy as np

from cvxstat.conic.subproblem import ConicPoint
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.wrappers import lapack
from cvxstat.problems.run import Run
from cvxstat.rows.hinges import Hinges

LARGEST_SIMPLEX = 120  # variables; the pivots grow with their number, and so does the cost of each
OPTIMAL = 1e-12  # of the widest range of slopes: how far outside its range a slope may lie
LEAST_PIVOT = 1e-10  # of the largest change along an edge
NEAR = 1e-2  # of the mean distance from a kink: nearer hinges are all as good for the first vertex
ARTIFICIAL = 1e-4  # an artificial hinge is as good for it as one whose distance is the mean divided by this
REFRESH = 50  # pivots between fresh inversions


def can_pivot(hinges: Hinges, size: int) -> bool:
    """Whether the method takes these hinges, in so many variables."""
    return not hinges.restricts and size <= LARGEST_SIMPLEX


def _nearest_basis(rows: Floats, z: Floats, count: int) -> Indices:
    """Hinges that are near their kinks and far from dependent, by elimination with partial pivoting."""
    distances = np.abs(z[:count])
    weights = np.full(len(rows), ARTIFICIAL)
    weights[:count] = 1 / (distances / (distances.mean() or 1.0) + NEAR)
    swaps = lapack.dgetrf(rows * weights[:, None], overwrite_a=True)[1]
    return lapack.dlaswp(np.arange(len(rows), dtype=float)[:, None], swaps)[: len(swaps), 0].astype(np.intp)


def simplex(
    rows: Floats, shift: Floats, down: Floats, up: Floats, gradient: Floats, start: Floats, run: Run
) -> ConicPoint:
    """Minimise ``gradient @ x + Σ max(down z, up z)``, where ``z = rows @ x + shift``. The multipliers are the slopes.

    The first vertex lies near `start`. Artificial hinges, whose only slope is 0, stand in for any that it lacks.
    """
    count, n = rows.shape
    rows = np.vstack([rows, np.eye(n)])
    shift = np.concatenate([shift, -start])
    down, up = np.append(down, np.zeros(n)), np.append(up, np.zeros(n))
    width = up - down
    tolerance = OPTIMAL * width.max()
    basis = _nearest_basis(rows, rows @ start + shift, count)
    inverse = np.linalg.inv(rows[basis])
    z = shift - rows @ (inverse @ shift[basis])
    slopes = np.where(z > 0, up, down)  # of the hinges outside the basis, and 0 for those in it
    slopes[basis] = 0
    status = "stalled"
    for pivot in range(30 * n + 200):
        if pivot % REFRESH == REFRESH - 1:
            inverse = np.linalg.inv(rows[basis])
            z = shift - rows @ (inverse @ shift[basis])
        needed = -(gradient + slopes @ rows) @ inverse
        excess = np.maximum(down[basis] - needed, needed - up[basis])
        if excess.max() <= tolerance or run.expired:
            status = "solved"
            break
        leaving = int(np.argmax(np.where(excess > tolerance, excess, 0) / np.linalg.norm(inverse, axis=0)))
        rises = needed[leaving] > up[basis[leaving]]
        edge = inverse[:, leaving] * (1 if rises else -1)
        change = rows @ edge
        change[basis] = 0
        towards_kink = np.where(slopes == up, -change, change) > LEAST_PIVOT * np.abs(change).max()
        crossed = np.flatnonzero(towards_kink & (width > 0))
        lengths = np.maximum(-z[crossed] / change[crossed], 0)
        jumps = width[crossed] * np.abs(change[crossed])
        order = np.lexsort([-jumps, lengths])
        stop = int(np.searchsorted(np.cumsum(jumps[order]), excess[leaving] - tolerance))
        if stop == len(order):
            return ConicPoint("unbounded", edge, np.zeros(0), slopes[:count])
        passed, entering, length = crossed[order[:stop]], crossed[order[stop]], lengths[order[stop]]
        slopes[passed] = np.where(slopes[passed] == up[passed], down[passed], up[passed])
        slopes[entering] = 0
        slopes[basis[leaving]] = up[basis[leaving]] if rises else down[basis[leaving]]
        z += length * change
        z[basis[leaving]] = length if rises else -length
        # The formula of Sherman and Morrison, for a matrix with one row replaced.
        weights = rows[entering] @ inverse
        column = inverse[:, leaving] / weights[leaving]
        inverse -= np.outer(column, weights)
        inverse[:, leaving] = column
        basis[leaving] = entering
    slopes[basis] = np.linalg.solve(rows[basis].T, -(gradient + slopes @ rows))
    return ConicPoint(status, np.linalg.solve(rows[basis], -shift[basis]), np.zeros(0), slopes[:count])
