"""Least squares on the indicators of a few factors, each with any number of levels."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import EPSILON, Explicit, Weights, column_squares, dense
from cvxstat.linalg.factor import LEAST_RIDGE, Cholesky
from cvxstat.linalg.matrix import Codes, side_by_side

LEAST_PIVOT = 1e-7  # of the diagonal preconditioner, where a level is all but nested in the largest factor
RESIDUAL = 1e-14  # of the right side, at which the conjugate gradients stop
IN_SPAN = 1e-6  # the most that `undetermined` changes a row that the weighted rows determine
DENSE_CELLS = 3  # for each row, up to which a crossed table is dense, since a sparse one needs sorting
SMALL = 200  # levels, up to which a dense factor costs next to nothing
PATIENCE = 30  # steps of conjugate gradients, after which a factorisation is considered
MOST_STEPS = 20_000
OPERATIONS_PER_ENTRY = 10  # that a factorisation does in the time in which a product reads one entry
MOST_PRODUCTS = 30  # for each entry of the crossed table: the cost up to which the Schur complement is formed
MOST_OPERATIONS = 3e9  # of a factorisation, which nothing can interrupt: about a second
HUB = 10  # times the median number of neighbours: a level, such as a year, that is eliminated last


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


class SchurComplement:
    """``gram - cross.T @ cross``, which is singular, with systems solved by preconditioned conjugate gradients.

    Where the levels are well mixed, its diagonal is a good preconditioner, and a factor would fill in. Where few rows
    connect them, as when workers seldom move, the diagonal is a poor one, and a factor is sparse.
    """

    def __init__(self, gram: Explicit, cross: Explicit) -> None:
        self.cross = cross
        self._gram = gram
        # The ridge is each level's rounding error, which must not pile up along the directions that no row sees.
        is_dense = isinstance(cross, np.ndarray)
        n_terms = (
            np.full(cross.shape[1], len(cross)) if is_dense else np.bincount(cross.indices, minlength=cross.shape[1])
        )
        self._ridge = LEAST_RIDGE + EPSILON * n_terms[:, None]
        self._diagonal = np.maximum(gram.diagonal() - column_squares(cross), LEAST_PIVOT)[:, None]
        self._is_slow = self._is_factored = len(n_terms) <= SMALL

    def times(self, columns: Floats) -> Floats:
        if self._is_slow and self._matrix is not None and self._matrix.size <= self._entries:
            return self._matrix @ columns
        return self._gram @ columns - self.cross.T @ (self.cross @ columns)

    def solve(self, right: Floats, tolerances: Floats) -> Floats:
        """For each column, to a residual as long as its tolerance. A second solve takes back what the ridge took."""
        solution = self._ridged_solve(right, tolerances)
        return solution + self._ridged_solve(self._ridge * solution, tolerances)

    def _ridged_solve(self, right: Floats, tolerances: Floats) -> Floats:
        """The diagonal serves until it has cost as much as a factor would."""
        solution = np.zeros(right.shape)
        improve = partial(self._improve, solution, right.copy(), tolerances)
        if not self._is_slow:
            self._is_slow = not improve(self._by_diagonal, PATIENCE)
        if self._is_slow and not self._is_factored:
            is_affordable = self._factor_operations <= MOST_OPERATIONS
            steps = self._factor_operations / (OPERATIONS_PER_ENTRY * self._entries) if is_affordable else MOST_STEPS
            self._is_factored = not improve(self._by_diagonal, int(steps)) and is_affordable
        if self._is_factored:
            improve(self._by_factor, PATIENCE)
        return solution

    @property
    def _entries(self) -> int:
        """That a product reads, if the matrix is not formed."""
        return self._gram.size + 2 * self.cross.size

    def _by_diagonal(self, residuals: Floats) -> Floats:
        return residuals / self._diagonal

    def _improve(
        self,
        solution: Floats,
        residuals: Floats,
        tolerances: Floats,
        preconditioned: Callable[[Floats], Floats],
        steps: int,
    ) -> bool:
        """Conjugate gradients on all the columns at once, in place. It says whether they converged."""
        directions = np.zeros(solution.shape)
        previous = np.ones(len(tolerances))
        for _ in range(steps):
            is_open = column_squares(residuals) > tolerances**2
            if not is_open.any():
                return True
            descent = preconditioned(residuals)
            squares = np.einsum("ij,ij->j", residuals, descent)
            directions = descent + _ratios(squares, previous, is_open) * directions
            images = self.times(directions) + self._ridge * directions
            lengths = _ratios(squares, np.einsum("ij,ij->j", directions, images), is_open)
            if not lengths.any():
                break
            solution += lengths * directions
            residuals -= lengths * images
            previous = squares
        return False

    @cached_property
    def _matrix(self) -> Explicit | None:
        """The complement itself, unless it is dear to form."""
        cross = self.cross
        if isinstance(cross, np.ndarray):
            return dense(self._gram) - cross.T @ cross if cross.shape[1] ** 3 <= MOST_OPERATIONS else None
        if cross.shape[1] > SMALL and np.square(np.diff(cross.indptr), dtype=float).sum() > MOST_PRODUCTS * cross.nnz:
            return None
        return sparse.csr_array(sparse.csr_array(self._gram) - cross.T @ cross)

    @cached_property
    def _ridged(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.csr_array(self._matrix) + sparse.diags_array(self._ridge[:, 0]))

    @cached_property
    def _factor_operations(self) -> float:
        return np.inf if self._matrix is None else _operations(self._ridged)

    @cached_property
    def _by_factor(self) -> Callable[[Floats], Floats]:
        assert self._matrix is not None
        if isinstance(self._matrix, np.ndarray) or len(self._ridge) <= SMALL:
            return Cholesky.ridged(dense(self._matrix) + np.diag(self._ridge[:, 0])).solve
        options = {"SymmetricMode": True}
        return splu(self._ridged.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve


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


def _operations(matrix: sparse.csr_array) -> float:
    """What a factorisation costs in the order of Cuthill and McKee. That of least degree is seldom worse."""
    neighbours = np.diff(matrix.indptr)
    is_hub = neighbours > HUB * np.median(neighbours)
    inner = matrix[~is_hub][:, ~is_hub]
    order = csgraph.reverse_cuthill_mckee(inner, symmetric_mode=True)
    inner = inner[order][:, order]
    widths = np.arange(len(order)) - np.minimum.reduceat(inner.indices, inner.indptr[:-1])
    n_hubs = float(is_hub.sum())
    return float(np.square(widths + n_hubs).sum()) + n_hubs**3


def _ratios(numerators: Floats, denominators: Floats, is_wanted: Mask) -> Floats:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=is_wanted & (denominators > 0))


def _scaled(table: Explicit, by_row: Floats, by_column: Floats) -> Explicit:
    if isinstance(table, np.ndarray):
        return table * by_row[:, None] * by_column
    factors = np.repeat(by_row, np.diff(table.indptr)) * by_column[table.indices]
    return sparse.csr_array((table.data * factors, table.indices, table.indptr), table.shape)
