"""The Cholesky factor of a principal submatrix, updated as rows and columns come and go (Gill and others, 1974)."""

from collections.abc import Callable

import numpy as np

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.wrappers import lapack

LEAST_PIVOT = 1e-4  # on a unit diagonal; a smaller one calls for a factorisation that measures the conditioning
MOST_LEAVING = 0.2  # of the columns, beyond which a fresh factor is quicker
PANEL = 16  # columns that LAPACK reflects at a time


class UpdatedCholesky:
    """Solves with submatrices of one H, whose `entries` are given by their rows and columns. Threads must not share it.

    `norms` are the square roots of its diagonal.
    """

    def __init__(self, entries: Callable[[Indices, Indices], Floats], norms: Floats) -> None:
        self._entries = entries
        self._norms = norms
        self._order = np.zeros(0, np.intp)
        self._upper = np.zeros((0, 0), order="F")

    def solve(self, positions: Indices, right: Floats) -> Floats | None:
        """``H[positions, positions]⁻¹ right``; None if that is nearly singular."""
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
        return spread[positions]

    def _keep(self, stays: Mask) -> None:
        if stays.all():
            return
        if np.count_nonzero(~stays) > MOST_LEAVING * len(stays):
            stays = np.zeros(len(stays), bool)
        first = int(np.argmin(stays))
        columns = self._upper.T[stays]
        upper = columns.compress(stays, axis=1).T
        if first < len(upper):  # the rows that leave are folded into the triangle after them
            leaving = columns[first:, ~stays].T
            panel = min(PANEL, len(upper) - first)
            upper[first:, first:] = lapack.dtpqrt(0, panel, upper[first:, first:], leaving)[0]
        self._upper = upper
        self._order = self._order[stays]

    def _add(self, new: Indices) -> bool:
        order = np.concatenate([self._order, new])
        if not self._norms[new].all():
            return False
        count = len(self._order)
        unit = self._entries(order, new) / self._norms[new] / self._norms[order, None]
        above = lapack.dtrtrs(self._upper, unit[:count], trans=1)[0] if count else unit[:0]
        corner, failed = lapack.dpotrf(unit[count:] - above.T @ above)
        if failed or not corner.diagonal().min() > LEAST_PIVOT:
            return False
        upper = np.empty((len(order), len(order)), order="F")
        upper[:count, :count] = self._upper
        upper[count:, :count] = 0
        upper[:count, count:] = above
        upper[count:, count:] = corner
        self._upper = upper
        self._order = order
        return True
