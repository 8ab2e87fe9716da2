"""What is left of the normal equations of several factors when the largest has been eliminated."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import EPSILON, Explicit, column_squares, dense
from cvxstat.linalg.factor import LEAST_RIDGE, Cholesky

LEAST_PIVOT = 1e-7  # of the diagonal preconditioner, where a level is all but nested in the largest factor
FEW_LEVELS = 200  # levels, up to which a dense factor costs next to nothing
PATIENCE = 30  # steps of conjugate gradients, after which a factorisation is considered
MOST_STEPS = 20_000
OPERATIONS_PER_ENTRY = 10  # that a factorisation does in the time in which a product reads one entry
MOST_PRODUCTS = 30  # for each entry of the crossed table: the cost up to which the Schur complement is formed
MOST_OPERATIONS = 3e9  # of a factorisation, which nothing can interrupt: about a second
HUB = 10  # times the median number of neighbours: a level, such as a year, that is eliminated last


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
        self._is_slow = self._is_factored = len(n_terms) <= FEW_LEVELS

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
        if (
            cross.shape[1] > FEW_LEVELS
            and np.square(np.diff(cross.indptr), dtype=float).sum() > MOST_PRODUCTS * cross.nnz
        ):
            return None
        return sparse.csr_array(sparse.csr_array(self._gram) - cross.T @ cross)

    @cached_property
    def _ridged(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.csr_array(self._matrix) + sparse.diags_array(self._ridge[:, 0]))

    @cached_property
    def _factor_operations(self) -> float:
        return np.inf if self._matrix is None else factor_operations(self._ridged)

    @cached_property
    def _by_factor(self) -> Callable[[Floats], Floats]:
        assert self._matrix is not None
        if isinstance(self._matrix, np.ndarray) or len(self._ridge) <= FEW_LEVELS:
            matrix = dense(self._matrix)
            below_zero = np.maximum(-matrix.diagonal(), 0)  # the rounding error of a level that is nested in another
            return Cholesky.ridged(matrix + np.diag(self._ridge[:, 0] + 2 * below_zero)).solve
        return _sparse_solver(self._ridged)


def _sparse_solver(matrix: sparse.csr_array) -> Callable[[Floats], Floats]:
    """The search for an order of least degree is slow on hubs, so it is made without them, and they go last."""
    factorize = partial(splu, diag_pivot_thresh=0, options={"SymmetricMode": True})
    is_hub = _is_hub(matrix)
    inner = factorize(matrix[~is_hub][:, ~is_hub].tocsc(), permc_spec="MMD_AT_PLUS_A")
    if not is_hub.any():
        return inner.solve
    order = np.append(np.flatnonzero(~is_hub)[np.argsort(inner.perm_c)], np.flatnonzero(is_hub))
    places = np.argsort(order)
    whole = factorize(matrix[order][:, order].tocsc(), permc_spec="NATURAL")
    return lambda right: whole.solve(right[order])[places]


def _is_hub(matrix: sparse.csr_array) -> Mask:
    neighbours = np.diff(matrix.indptr)
    return neighbours > HUB * np.median(neighbours)


def factor_operations(matrix: sparse.csr_array) -> float:
    """About what a factorisation costs in the order of least degree, which does well on two kinds of graph.

    In a narrow one, each level meets a few that are near it in the order of Cuthill and McKee. In one that is nearly
    a tree, only a core with about one level for every two cycles fills in.
    """
    is_hub = _is_hub(matrix)
    n_hubs = float(is_hub.sum())
    inner = matrix[~is_hub][:, ~is_hub]
    order = csgraph.reverse_cuthill_mckee(inner, symmetric_mode=True)
    inner = inner[order][:, order]
    widths = np.arange(len(order)) - np.minimum.reduceat(inner.indices, inner.indptr[:-1])
    n_edges = (inner.nnz - len(order)) / 2
    n_cycles = n_edges - len(order) + csgraph.connected_components(inner, directed=False)[0]
    if_narrow = float(np.square(widths + n_hubs).sum())
    if_tree = len(order) * (1 + n_hubs) ** 2 + (n_cycles / 2 + n_hubs) ** 3 / 3
    return min(if_narrow, if_tree) + n_hubs**3


def _ratios(numerators: Floats, denominators: Floats, is_wanted: Mask) -> Floats:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=is_wanted & (denominators > 0))
