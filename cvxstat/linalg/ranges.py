"""Sums over ranges of positions, such as the times at which each row is at risk."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask


@record
class _Runs:
    """Runs of about one length, whose `positions` are the rows of a grid. `ends` marks the cell where a piece ends."""

    positions: Indices
    ends: sparse.csr_array
    placing: sparse.csr_array | None  # adds each cell to its position, unless the cells are the positions in order


class Ranges:
    """The matrix A of `size` columns, whose row i has ones from ``start[i]`` up to but not including ``stop[i]``.

    A difference of two cumulative sums would lose a small sum beside a large one, so nothing is subtracted. Each range
    is cut at a pivot, and the pieces that lead away from one pivot share a run of cumulative sums. The pivot is the
    start of a range that `is_anchored`, as many share one start. Otherwise it is the roundest binary number within.
    """

    def __init__(self, start: Indices, stop: Indices, size: int, is_anchored: Mask) -> None:
        self.shape = len(start), size
        last = np.maximum(stop - 1, start)
        bits = np.maximum(np.frexp(start ^ last)[1] - 1, 0)
        pivots = np.where(is_anchored, start, last >> bits << bits)
        lengths = np.concatenate([stop - pivots, pivots - start])
        pieces = np.flatnonzero(lengths > 0)
        keys = np.concatenate([2 * pivots, 2 * pivots + 1])[pieces]  # odd for a piece that leads backwards
        self._runs = list(self._grouped(pieces % len(start), keys, lengths[pieces]))

    def _grouped(self, rows: Indices, keys: Indices, lengths: Indices) -> Iterator[_Runs]:
        n_rows, size = self.shape
        longest = np.zeros(2 * size + 2, np.intp)
        np.maximum.at(longest, keys, lengths)
        octaves = np.frexp(longest)[1]
        for octave in np.unique(octaves[longest > 0]):
            own = np.flatnonzero(octaves == octave)
            steps = np.arange(longest[own].max())
            positions = np.clip(own[:, None] // 2 + np.where(own[:, None] % 2, -1 - steps, steps), 0, size - 1)
            is_here = octaves[keys] == octave
            cells = np.searchsorted(own, keys[is_here]) * len(steps) + lengths[is_here] - 1
            count = positions.size
            ends = sparse.csr_array((np.ones(len(cells)), (cells, rows[is_here])), shape=(count, n_rows))
            placing = sparse.csr_array((np.ones(count), (positions.ravel(), np.arange(count))), shape=(size, count))
            yield _Runs(positions, ends, None if np.array_equal(positions.ravel(), np.arange(size)) else placing)

    def times(self, values: Floats) -> Floats:
        """``A @ values``: the sum over each row's range, of a vector or of each column."""
        total = np.zeros((self.shape[0], *values.shape[1:]))
        for runs in self._runs:
            sums = np.cumsum(values[runs.positions], axis=1)
            total += runs.ends.T @ sums.reshape(runs.positions.size, *values.shape[1:])
        return total

    def transposed_times(self, factors: Floats, columns: Floats | None = None) -> Floats:
        """``A.T @ factors``, or ``A.T @ diag(factors) @ columns``: the sum over the rows that cover each position."""
        width = () if columns is None else columns.shape[1:]
        total = None
        for runs in self._runs:
            sums = runs.ends @ factors if columns is None else runs.ends @ sparse.diags_array(factors) @ columns
            inwards = sums.reshape(*runs.positions.shape, *width)[:, ::-1]
            np.cumsum(inwards, axis=1, out=inwards)
            placed = sums if runs.placing is None else runs.placing @ sums
            total = placed if total is None else np.add(total, placed, out=total)
        return np.zeros((self.shape[1], *width)) if total is None else total
