"""The Cholesky factor of a principal submatrix, updated as rows and columns come and go (Gill and others, 1974)."""

from collections.abc import Callable

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import every
from cvxstat.linalg.wrappers import lapack

Entries = Callable[[Indices, Indices], Floats]  # of a symmetric matrix, by their rows and columns

LEAST_PIVOT = 1e-4  # on a unit diagonal; with a smaller one, the new columns get a proximal term
PROXIMAL = 1e-10  # of the diagonal: far above a Gram matrix's rounding error, and far below any curvature that counts
CLOSE = 1e-3  # of the right side: what a proximal term may leave unsolved
MOST_LEAVING = 0.2  # of the columns, beyond which a fresh factor is quicker
SPARE = 1.25  # the factor by which the array outgrows the columns that it holds
PANEL = 16  # columns that LAPACK reflects at a time


@record
class ProximalSolution:
    """``H @ solution + leftover = right``. Something is left only where the columns are nearly collinear."""

    solution: Floats
    leftover: Floats
    right: Floats
    norms: Floats

    def is_close(self, rounding: Floats) -> bool:
        """Whether a few more solves would leave nothing but the right side's `rounding`."""
        if not self.leftover.any():
            return True
        allowed = rounding + CLOSE * self.norms * np.abs(self.right / self.norms).max()
        return bool((np.abs(self.leftover) <= allowed).all())


class UpdatedCholesky:
    """Solves with submatrices of one H, whose `entries` are given by their rows and columns. Threads must not share it.

    `norms` are the square roots of its diagonal. The factor lies in a corner of a larger array, so that it can grow.
    """

    def __init__(self, entries: Entries, norms: Floats) -> None:
        self._entries = entries
        self._norms = norms
        self._proximal = np.zeros(len(norms))
        self._order = np.zeros(0, np.intp)
        self._space = np.zeros((0, 0), order="F")

    @property
    def _upper(self) -> Floats:
        """The factor, above rows that LAPACK does not read."""
        return self._space[:, : len(self._order)]

    def solve(self, positions: Indices, right: Floats) -> ProximalSolution | None:
        """``H[positions, positions]⁻¹ right``; None if a column is 0."""
        spread = np.zeros(len(self._norms))
        spread[positions] = right
        is_wanted = np.zeros(len(spread), bool)
        is_wanted[positions] = True
        self._keep(is_wanted[self._order])
        is_wanted[self._order] = False
        if is_wanted.any() and not self._add(np.flatnonzero(is_wanted)):
            return None
        order, norms = self._order, self._norms[self._order]
        half = lapack.dtrtrs(self._upper, spread[order] / norms, trans=1)[0]
        spread[order] = lapack.dtrtrs(self._upper, half)[0] / norms
        solution = spread[positions]
        return ProximalSolution(solution, self._proximal[positions] * solution, right, self._norms[positions])

    def _keep(self, stays: Mask) -> None:
        if every(stays):
            return
        if np.count_nonzero(~stays) > MOST_LEAVING * len(stays):
            self._order = self._order[:0]
            return
        first = int(np.argmin(stays))
        later = self._space[: len(stays), first + stays[first:].nonzero()[0]]
        self._order = self._order[stays]
        count = len(self._order)
        if first < count:  # the rows that leave are folded into the triangle after them
            triangle, leaving = later[first:][stays[first:]], later[~stays]
            self._space[:first, first:count] = later[:first]
            self._space[first:count, first:count] = lapack.dtpqrt(0, min(PANEL, count - first), triangle, leaving)[0]

    def _add(self, new: Indices) -> bool:
        order = np.concatenate([self._order, new])
        if not self._norms[new].all():
            return False
        count, total = len(self._order), len(order)
        unit = self._entries(order, new) * (1 / self._norms[new])
        unit *= 1 / self._norms[order, None]
        above = lapack.dtrtrs(self._upper, unit[:count], trans=1)[0] if count else unit[:0]
        complement = (unit[count:] - above.T @ above if count else unit).T
        corner, failed = lapack.dpotrf(complement)
        is_collinear = failed or not corner.diagonal().min() > LEAST_PIVOT
        if is_collinear:
            corner, failed = lapack.dpotrf(complement + PROXIMAL * np.eye(len(new)))
        if failed or not np.isfinite(corner.diagonal()).all():
            return False
        self._proximal[new] = is_collinear * PROXIMAL * self._norms[new] ** 2
        if total > len(self._space):
            old = self._space[:count, :count]
            self._space = np.zeros(2 * (min(int(SPARE * total), len(self._norms)),), order="F")
            self._space[:count, :count] = old
        self._space[:count, count:total] = above
        self._space[count:total, count:total] = corner
        self._order = order
        return True


class KnownEntries:
    """The entries of a symmetric matrix of some `size`, among the columns that were asked for, up to the `most`."""

    def __init__(self, size: int, most: int) -> None:
        self._most = most
        self._slots = np.full(size, -1)
        self._order = np.zeros(0, np.intp)
        self._block = np.zeros((0, 0))

    def holds(self, positions: Indices) -> bool:
        return bool((self._slots[positions] >= 0).all())

    def learn(self, positions: Indices, entries: Entries) -> bool:
        """Work out those among these columns, unless they are too many. To make space, it forgets the others."""
        if len(positions) > self._most:
            return False
        new = positions[self._slots[positions] < 0]
        if not len(new):
            return True
        kept, known = self._order, self._block
        if len(kept) + len(new) > self._most:
            kept = np.intersect1d(kept, positions)
            known = self.entries(kept, kept)
            self._slots[:] = -1
        count = len(kept)
        self._order = np.concatenate([kept, new])
        self._slots[self._order] = np.arange(len(self._order))
        self._block = np.empty((len(self._order), len(self._order)))
        self._block[:count, :count] = known
        self._block[:, count:] = entries(self._order, new)
        self._block[count:, :count] = self._block[:count, count:].T
        return True

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        return self._block[self._slots[columns]].take(self._slots[rows], axis=1).T

    def times(self, positions: Indices, moves: Floats) -> Floats:
        """``moves @ H[positions, positions]``."""
        slots = self._slots[positions]
        spread = np.zeros((len(moves), len(self._order)))
        spread[:, slots] = moves
        return (spread @ self._block)[:, slots]
