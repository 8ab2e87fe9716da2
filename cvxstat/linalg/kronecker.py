"""Combinations of several linear indices that share one model matrix, as the rows of a single matrix."""

import numpy as np
from scipy import sparse

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import LARGE, Explicit, Selection, Weights, compact, dense, row_products
from cvxstat.linalg.matrix import Matrix, as_matrix

MOST_PRODUCTS = 4_000_000  # entries: up to this, the products of each pair of columns are kept


@record
class Kronecker(Matrix):
    """``kron(combinations, X)``, which is never formed. Each of its `combinations` has a block of X's rows."""

    combinations: Explicit
    X: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.combinations.shape[0] * len(self.X), self.combinations.shape[1] * self.X.shape[1]

    @property
    def stored(self) -> int:
        return self.X.stored

    @property
    def dense_entries(self) -> int:
        return self.X.dense_entries

    def times(self, v: Floats) -> Floats:
        if v.ndim == 2:
            return np.column_stack([self.times(column) for column in v.T])
        combined = self.combinations @ v.reshape(-1, self.X.shape[1])
        return self.X.times_each(combined).ravel()

    def transposed_times(self, v: Floats) -> Floats:
        if v.ndim == 2:
            return np.column_stack([self.transposed_times(column) for column in v.T])
        return (self.X.transposed_times(v.reshape(-1, len(self.X)).T) @ self.combinations).T.ravel()

    def rows(self, selection: Selection) -> Matrix:
        combination, row = np.divmod(np.arange(len(self))[selection], len(self.X))
        own = sparse.csr_array(self.X.rows(row).explicit())
        if len(row) * self.shape[1] <= LARGE:
            factors = dense(self.combinations[combination])
            return as_matrix((factors[:, :, None] * own.toarray()[:, None]).reshape(len(row), self.shape[1]))
        return as_matrix(compact(row_products(own, sparse.csr_array(self.combinations)[combination])))

    def explicit(self) -> Explicit:
        return compact(sparse.kron(self.combinations, sparse.csr_array(self.X.explicit()), format="csr"))

    def orthonormalized(self) -> tuple["Kronecker", Floats]:
        Q, R = self.X.orthonormalized()
        return Kronecker(self.combinations, Q), np.kron(np.eye(self.combinations.shape[1]), R)

    def gram(self, weights: Weights) -> Explicit:
        """Only indices that share a combination have a block, so neighbours give a block-tridiagonal matrix."""
        count, width = self.combinations.shape[1], self.X.shape[1]
        first, second = self._pairs
        factors = self.combinations[:, first] * self.combinations[:, second]
        blocks = (factors.T @ self._grams(weights)).reshape(-1, width, width)
        size = count * width
        if size**2 > LARGE:
            starts = np.searchsorted(first, np.arange(count + 1))
            return compact(sparse.bsr_array((blocks, second, starts), shape=(size, size)).tocsr())
        gram = np.zeros((count, width, count, width))
        gram[first, :, second] = blocks
        return gram.reshape(size, size)

    @cached_property
    def _pairs(self) -> tuple[Indices, ...]:
        sizes = abs(sparse.csr_array(self.combinations))
        return sparse.csr_array(sizes.T @ sizes).sorted_indices().nonzero()

    def _grams(self, weights: Weights) -> Floats:
        """X's own for each combination, each flattened to a row."""
        if not np.ndim(weights):
            return np.tile(dense(self.X.gram(weights)).ravel(), (self.combinations.shape[0], 1))
        by_combination = np.broadcast_to(weights, len(self)).reshape(-1, len(self.X))
        if self.X.dense_entries * self.X.shape[1] <= MOST_PRODUCTS:
            return by_combination @ self._products
        return np.array([dense(self.X.gram(own)).ravel() for own in by_combination])

    @cached_property
    def _products(self) -> Floats:
        X = self.X.to_dense()
        return (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)
