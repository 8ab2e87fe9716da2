"""The Hessian of a large sparse matrix, such as word counts, whose Gram matrix and its factor would fill in."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Weights
from cvxstat.linalg.elimination import LARGEST_FILLED, is_dear_to_factor, require_factorable
from cvxstat.linalg.factor import LONG
from cvxstat.linalg.implicit import DENSE_SPEED, LARGEST_FACTOR, ImplicitQuadratic, LinearMap, Products
from cvxstat.linalg.matrix import Codes, Matrix, SideBySide, Sparse
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.hessians import Hessians

LEAST_COLUMNS = 1000
LEAST_PATIENCE = 100  # products: a factor that costs less is always the better choice
FEW_IN_ROW = 4  # entries: such rows code a few factors or the edges of a graph, and their Gram matrix is cheap
NARROW = 0.1  # of the columns: rows that span no more give a banded Gram matrix, as a blur's do
SAMPLED_PAIRS = 200  # of entries that share a row, for each column
PAIR_COST = 5  # of a pair of entries in a sparse Gram matrix, over that of an entry in a product


class SparseColumns:
    """A model `matrix`, with the copies of it that its Hessians share."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    @property
    def _blocks(self) -> tuple[Matrix, ...]:
        return self.matrix.blocks if isinstance(self.matrix, SideBySide) else (self.matrix,)

    @cached_property
    def prefers_products(self) -> bool:
        """Whether products are likely to be much quicker than a factor."""
        widest = max(self._blocks, key=lambda block: block.shape[1])
        # Elimination suits a few factors or the edges of a graph, unless they are well mixed.
        if any(isinstance(block, Codes) for block in self._blocks):
            return self.matrix.shape[1] - widest.shape[1] >= LONG and is_dear_to_factor(self.matrix.gram(1.0), LONG)
        if not isinstance(widest, Sparse) or widest.shape[1] < LEAST_COLUMNS or widest.stored <= len(widest):
            return False
        if widest.stored <= FEW_IN_ROW * len(widest):
            return self.patience > LEAST_PATIENCE and is_dear_to_factor(self.matrix.gram(1.0), LEAST_COLUMNS // 2)
        return self.patience > LEAST_PATIENCE and _bandwidth(widest.values) > NARROW * widest.shape[1]

    @cached_property
    def patience(self) -> float:
        """As in `Products`."""
        order, stored = min(self.matrix.shape), self.matrix.stored
        if order > LARGEST_FACTOR:
            return np.inf
        return (PAIR_COST * stored**2 / len(self.matrix) + order**3 / 3 / DENSE_SPEED) / (2 * stored)

    def require_factorable(self) -> None:
        """Refuse at once what a sample of the rows shows to fill in, since more rows can only add to that."""
        X = self.matrix
        if min(X.shape) > LARGEST_FILLED:
            stride = max(X.stored**2 // len(X) // (SAMPLED_PAIRS * X.shape[1]), 1)
            sample = sparse.csr_array(X.rows(slice(None, None, stride)).explicit())
            require_factorable(sparse.csr_array(sample.T @ sample))

    @cached_property
    def transposed(self) -> sparse.csr_array:
        parts = [block.transposed if isinstance(block, Sparse) else block.explicit().T for block in self._blocks]
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")


@record
class SparseProducts(Products):
    """``X.T @ diag(weights) @ X``, which `explicit` forms."""

    columns: SparseColumns
    weights: Weights
    explicit: Callable[[], Quadratic]

    @cached_property
    def squares(self) -> Floats:
        return self.columns.matrix.square_sums(self.weights)

    @property
    def patience(self) -> float:
        return self.columns.patience

    def times(self, d: Floats) -> Floats:
        X = self.columns.matrix
        return X.transposed_times(self.weights * X.times(d))

    def form(self, d: Floats) -> float:
        image = self.columns.matrix.times(d)
        return float(image @ (self.weights * image))

    def within(self, positions: Indices) -> LinearMap:
        picked = self.columns.transposed[positions]
        return lambda d: picked @ (self.weights * (d @ picked))

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        if len(rows) == len(columns) == 1 and rows[0] == columns[0]:  # the intercept's, which need no copy of X
            return self.squares[rows, None]
        weighted = self.columns.transposed[columns]
        weighted.data *= self.weights[weighted.indices] if isinstance(self.weights, np.ndarray) else self.weights
        return (self.columns.transposed[rows] @ weighted.T).toarray()

    def formed(self) -> Quadratic:
        self.columns.require_factorable()
        return self.explicit()


class SparseHessians(Hessians):
    """Where one must be formed after all, `formed` does that. Several indices are taken through a sparse root."""

    def __init__(self, formed: Hessians, columns: SparseColumns) -> None:
        super().__init__(formed.predictor, formed.weights, formed.typical)
        self.formed = formed
        self.columns = columns

    @cached_property
    def reference_hessian(self) -> Quadratic:
        return self._implicit(self.typical)

    def at(self, curvature: Weights) -> Quadratic:
        return self.reference_hessian if self.multiple_of_typical(curvature) == 1 else self._implicit(curvature)

    def rough(self, curvature: Weights, rows_per_column: int = 0) -> None:
        """A sample of the rows would miss the rare columns."""

    def _implicit(self, curvature: Weights) -> Quadratic:
        explicit = partial(self.formed.at, curvature)
        if self.predictor.is_single:
            return ImplicitQuadratic(products=SparseProducts(self.columns, self.weights * curvature, explicit))
        root = Sparse(sparse.csr_array(self.predictor.root(self.weights * curvature)))
        return ImplicitQuadratic(products=SparseProducts(SparseColumns(root), 1.0, explicit))


def by_products(hessians: Hessians) -> Hessians:
    """The same Hessians, known by their products if that is likely to be much quicker."""
    predictor = hessians.predictor
    if predictor.size < LEAST_COLUMNS or predictor.ridged is not None:
        return hessians
    columns = SparseColumns(predictor.indices[0].matrix)
    return SparseHessians(hessians, columns) if columns.prefers_products else hessians


def _bandwidth(values: sparse.csr_array) -> int:
    starts = values.indptr[:-1][np.diff(values.indptr) > 0]
    return int((np.maximum.reduceat(values.indices, starts) - np.minimum.reduceat(values.indices, starts)).max())
