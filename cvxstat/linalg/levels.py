"""Least squares on the indicators of a few factors, each with any number of levels."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Explicit, Weights, column_squares
from cvxstat.linalg.matrix import Codes, side_by_side
from cvxstat.linalg.schur import SchurComplement

RESIDUAL = 1e-14  # of the right side, at which the conjugate gradients stop
IN_SPAN = 1e-6  # the most that `undetermined` changes a row that the weighted rows determine
DENSE_CELLS = 3  # for each row, up to which a crossed table is dense, since a sparse one needs sorting


class NormalEquations:
    """``D.T @ diag(weights) @ D @ effects = right``, where D is the `factors` side by side.

    The factor with the most levels has a diagonal block, and is eliminated exactly. That leaves a `SchurComplement` on
    the tables of the crossed weights, which needs no further pass over the rows.
    """

    def __init__(self, factors: Sequence[Codes], weights: Weights) -> None:
        totals = [factor.square_sums(weights) for factor in factors]
        self.totals = np.concatenate(totals)
        self._scale = np.divide(1, np.sqrt(self.totals), out=np.zeros(len(self.totals)), where=self.totals > 0)
        largest = int(np.argmax([len(total) for total in totals]))
        self._is_largest = np.repeat(np.arange(len(factors)) == largest, [len(total) for total in totals])
        others = [factor for position, factor in enumerate(factors) if position != largest]
        self._schur: SchurComplement | None = None
        if self._is_largest.all():
            return
        own, rest = self._scale[self._is_largest], self._scale[~self._is_largest]
        cross = _crossed(factors[largest], others, weights)
        gram = side_by_side(others).gram(weights)
        self._schur = SchurComplement(_scaled(gram, rest, rest), _scaled(cross, own, rest))

    def times(self, factor: float) -> "NormalEquations":
        """The equations with every weight multiplied by a positive factor. They share their work with these."""
        scaled = copy(self)
        scaled.totals = factor * self.totals
        scaled._scale = self._scale / np.sqrt(factor)
        return scaled

    def solve(self, right: Floats, residual: float = RESIDUAL) -> Floats:
        """One of the solutions, for a vector or for each column of a matrix. A level with no weight gets 0.

        It may leave a `residual` of that share of the right side.
        """
        scaled = np.atleast_2d(right.T).T * self._scale[:, None]
        if self._schur is not None:
            cross = self._schur.cross
            reduced = scaled[~self._is_largest] - cross.T @ scaled[self._is_largest]
            rest = self._schur.solve(reduced, residual * np.sqrt(column_squares(scaled)))
            scaled[~self._is_largest] = rest
            scaled[self._is_largest] -= cross @ rest
        return (scaled * self._scale[:, None]).reshape(right.shape)

    def undetermined(self) -> Floats:
        """Random effects of size 1 that cancel in every row with a weight, and in no row that those leave open."""
        random = np.random.default_rng(0).normal(size=len(self.totals))
        scaled = np.zeros(len(random))
        if self._schur is not None:
            rest = (random * np.sqrt(self.totals))[~self._is_largest, None]
            rest = rest - self._schur.solve(self._schur.times(rest), RESIDUAL * np.sqrt(column_squares(rest)))
            scaled[~self._is_largest] = rest[:, 0]
            scaled[self._is_largest] = -(self._schur.cross @ rest[:, 0])
        return np.where(self.totals > 0, scaled * self._scale, random)


def _crossed(first: Codes, others: Sequence[Codes], weights: Weights) -> Explicit:
    """The sums of the weights by a level of the `first` factor, and a level of any of the `others`."""
    height = first.n_columns + 1
    if height * sum(other.n_columns for other in others) > DENSE_CELLS * len(first):
        return sparse.hstack([sparse.csr_array(first.cross(other, weights)) for other in others], format="csr")
    tables = []
    for other in others:
        cells = Codes(other.codes * np.intp(height) + first.codes, (other.n_columns + 1) * height)
        tables.append(cells.square_sums(weights).reshape(-1, height)[:-1, :-1])
    return np.vstack(tables).T


def _scaled(table: Explicit, by_row: Floats, by_column: Floats) -> Explicit:
    if isinstance(table, np.ndarray):
        return table * by_row[:, None] * by_column
    factors = np.repeat(by_row, np.diff(table.indptr)) * by_column[table.indices]
    return sparse.csr_array((table.data * factors, table.indices, table.indptr), table.shape)
