"""Model matrices. Everything else reaches X through `Matrix`, so one route serves dense and sparse data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import linalg, sparse

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats, Indices
from cvxstat.linalg.arrays import FEW_COLUMNS, Explicit, Selection, Weights, compact, dense, middle, product
from cvxstat.linalg.blocks import BLOCK, row_blocks


class Matrix(ABC):
    """A matrix X of m rows and p columns. `weights` are a number, or one for each row, of either sign."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def stored(self) -> int:
        """The number of entries that are held in memory."""

    @abstractmethod
    def times(self, v: Floats) -> Floats:
        """``X @ v``, for `v` of shape (p,) or (p, k)."""

    @abstractmethod
    def transposed_times(self, v: Floats) -> Floats:
        """``X.T @ v``, for `v` of shape (m,) or (m, k)."""

    @abstractmethod
    def rows(self, selection: Selection) -> "Matrix":
        """Some rows, by a slice, a mask or positions."""

    @abstractmethod
    def explicit(self) -> Explicit:
        """The matrix as a NumPy array if it is dense, and else as a SciPy sparse array. Do not change it."""

    def __len__(self) -> int:
        return self.shape[0]

    def times_each(self, vectors: Floats) -> Floats:
        """``vectors @ X.T``, stored by rows."""
        return np.ascontiguousarray(self.times(vectors.T).T)

    @property
    def dense_entries(self) -> int:
        """The number of entries that `orthonormalized` holds."""
        return math.prod(self.shape)

    def orthonormalized(self) -> tuple["Matrix", Floats]:
        """Q and R with ``X = Q R``, where the columns of Q are well conditioned."""
        Q, R = linalg.qr(self.to_dense(), mode="economic", check_finite=False)
        return Dense(Q), R

    def to_dense(self) -> Floats:
        """The matrix as a NumPy array. Do not change it."""
        return dense(self.explicit())

    def columns(self, selection: Selection) -> "Matrix":
        """Some columns. All of them are the matrix itself."""
        positions = np.arange(self.shape[1])
        return self if np.array_equal(positions[selection], positions) else as_matrix(self.explicit()[:, selection])

    def scaled(self, factors: Weights) -> Explicit:
        """``diag(factors) @ X``."""
        if isinstance(factors, np.ndarray):
            product = self.explicit() * factors[:, None]
            return product if isinstance(product, np.ndarray) else sparse.csr_array(product)
        return self.explicit() if factors == 1 else self.explicit() * factors

    def gram(self, weights: Weights) -> Explicit:
        """``X.T @ diag(weights) @ X``. It is sparse only if it is large and mostly 0."""
        return compact(self.cross(self, weights))

    def cross(self, other: "Matrix", weights: Weights) -> Explicit:
        """``X.T @ diag(weights) @ other``."""
        weighted = other.scaled(weights)
        if isinstance(weighted, np.ndarray):
            return self.transposed_times(weighted)
        return (weighted.T @ self.explicit()).T

    def square_sums(self, weights: Weights) -> Floats:
        """The diagonal of `gram`."""
        entries = self.explicit()
        return (entries * entries).T @ np.broadcast_to(weights, len(self))

    def row_quadratic(self, inner: Floats) -> Floats:
        """``x @ inner @ x`` for each row x, as leverages and the variances of predictions need."""
        values = np.empty(len(self))
        for block in row_blocks(*self.shape):
            part = self.rows(block)
            values[block] = (part.explicit() * part.times(inner)).sum(axis=1)
        return values

    def centred(self) -> tuple["Matrix", Floats]:
        """A copy less a central row, and that row. Sparse columns keep their zeros, so their centre is 0."""
        return self.copy(), np.zeros(self.shape[1])

    def less(self, centre: Floats) -> "Matrix":
        """A copy less a row that `centred` gave for other rows of the same columns."""
        return Dense(self.to_dense() - centre) if centre.any() else self.copy()

    def with_intercept(self, centre: Floats | None = None) -> tuple["Matrix", Floats]:
        """As `centred`, or `less` a given centre, with a last column of ones."""
        centred, centre = self.centred() if centre is None else (self.less(centre), centre)
        return side_by_side([centred, Dense(np.ones((len(self), 1)))]), centre

    def copy(self) -> "Matrix":
        """A matrix that shares no memory with this one."""
        return as_matrix(self.explicit().copy())


@record
class Dense(Matrix):
    """A NumPy array."""

    values: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def stored(self) -> int:
        return self.values.size

    def times(self, v: Floats) -> Floats:
        return product(self.values, v)

    def times_each(self, vectors: Floats) -> Floats:
        return vectors @ self.values.T

    def transposed_times(self, v: Floats) -> Floats:
        return (v.T @ self.values).T if v.ndim > 1 else v.dot(self.values)

    def rows(self, selection: Selection) -> "Dense":
        taken = self.values[selection]
        return Dense(np.asfortranarray(taken) if _layout(self.shape) == "F" else taken)

    def explicit(self) -> Floats:
        return self.values

    def gram(self, weights: Weights) -> Floats:
        if not isinstance(weights, np.ndarray):
            return weights * self.values.T.dot(self.values)
        # A product of a matrix with itself costs half as much, so each sign is taken through its square root.
        if weights.min(initial=0.0) >= 0:
            return self._outer_products(np.sqrt(weights))
        positive = self._outer_products(np.sqrt(np.maximum(weights, 0)))
        return positive - self._outer_products(np.sqrt(np.maximum(-weights, 0)))

    def _outer_products(self, factors: Floats) -> Floats:
        m, p = self.shape
        if m * p <= BLOCK:
            scaled = self.values * factors[:, None]
            return scaled.T.dot(scaled)
        total = np.zeros((p, p))
        used = np.flatnonzero(factors) if np.count_nonzero(factors) < m / 2 else None
        for block in row_blocks(m if used is None else len(used), p):
            rows = block if used is None else used[block]
            scaled = self.values[rows] * factors[rows, None]
            total += scaled.T @ scaled
        return total

    def cross(self, other: Matrix, weights: Weights) -> Explicit:
        if isinstance(other, Dense) and other.shape[1] <= self.shape[1]:
            return super().cross(other, weights)
        return other.cross(self, weights).T

    def square_sums(self, weights: Weights) -> Floats:
        if isinstance(weights, np.ndarray):
            return np.einsum("i,ij,ij->j", weights, self.values, self.values)
        return weights * np.einsum("ij,ij->j", self.values, self.values)

    def centred(self) -> tuple["Dense", Floats]:
        centre = middle(self.values)
        return self.less(centre), centre

    def less(self, centre: Floats) -> "Dense":
        return Dense(np.subtract(self.values, centre, order=_layout(self.shape)))

    def with_intercept(self, centre: Floats | None = None) -> tuple["Dense", Floats]:
        m, p = self.shape
        centre = middle(self.values) if centre is None else centre
        values = np.empty((m, p + 1), order=_layout(self.shape))
        padded = np.zeros(p + 1)
        padded[:p] = centre
        for block in row_blocks(m, p + 1):
            rows = values[block]
            rows[:, :p] = self.values[block]
            rows[:, p] = 1
            rows -= padded
        return Dense(values), centre

    def copy(self) -> "Dense":
        return Dense(self.values.copy(order=_layout(self.shape)))


def _layout(shape: tuple[int, int]) -> Literal["C", "F"]:
    """A wide matrix is stored by columns, since a sparse fit picks out a few."""
    return "F" if shape[0] < shape[1] else "C"


@record
class Sparse(Matrix):
    """A SciPy sparse array, stored by rows."""

    values: sparse.csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def stored(self) -> int:
        return self.values.nnz

    def times(self, v: Floats) -> Floats:
        if v.ndim == 1 and "transposed" in vars(self):
            used = np.flatnonzero(v != 0)
            if len(used) < FEW_COLUMNS * len(v):
                return v[used] @ self.transposed[used]
        return self.values @ v

    @cached_property
    def transposed(self) -> sparse.csr_array:
        """A copy by columns. Once there is one, `times` reads only those that its vector uses."""
        return sparse.csr_array(self.values.T)

    def copy(self) -> "Sparse":
        """With the narrowest positions that serve, since products are limited by the speed of memory."""
        values = self.values
        kind = np.int32 if max(values.nnz, *values.shape) <= np.iinfo(np.int32).max else np.int64
        parts = values.data.copy(), values.indices.astype(kind), values.indptr.astype(kind)
        return Sparse(sparse.csr_array(parts, values.shape))

    def transposed_times(self, v: Floats) -> Floats:
        return self.values.T @ v

    def rows(self, selection: Selection) -> "Sparse":
        return Sparse(self.values[selection])

    def explicit(self) -> sparse.csr_array:
        return self.values

    def square_sums(self, weights: Weights) -> Floats:
        values = self.values
        if not values.has_canonical_format:  # an entry may be stored in parts
            return super().square_sums(weights)
        squares = sparse.csr_array((np.square(values.data), values.indices, values.indptr), values.shape)
        return squares.T @ np.broadcast_to(weights, len(self))


@record
class Codes(Matrix):
    """At most one entry in each row, as a factor has: row i holds ``values[i]``, or 1, in the column ``codes[i]``.

    A code equal to `n_columns` marks a row of zeros, such as one at the reference level.
    """

    codes: Indices
    n_columns: int
    values: Floats | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.n_columns

    @property
    def stored(self) -> int:
        return len(self.codes)

    def times(self, v: Floats) -> Floats:
        padded = np.concatenate([v, np.zeros((1, *v.shape[1:]))])
        picked = padded.take(self.codes, axis=0)
        return picked if self.values is None else (picked.T * self.values).T

    def transposed_times(self, v: Floats) -> Floats:
        if v.ndim == 2:
            return self.explicit().T @ v
        return self._sums(v if self.values is None else v * self.values)

    def _sums(self, entries: Weights) -> Array:
        """The sum of the `entries` at each level."""
        if isinstance(entries, np.ndarray):
            return np.bincount(self.codes, entries, self.n_columns + 1)[:-1]
        return float(entries) * np.bincount(self.codes, minlength=self.n_columns + 1)[:-1]

    def _weighted(self, weights: Weights) -> Weights:
        return weights if self.values is None else weights * self.values

    def rows(self, selection: Selection) -> "Codes":
        return Codes(self.codes[selection], self.n_columns, None if self.values is None else self.values[selection])

    def explicit(self) -> sparse.csr_array:
        present = self.codes < self.n_columns
        starts = np.concatenate([[0], np.cumsum(present)])
        entries = np.ones(starts[-1]) if self.values is None else self.values[present]
        return sparse.csr_array((entries, self.codes[present], starts), shape=self.shape)

    def square_sums(self, weights: Weights) -> Floats:
        return self._sums(self._weighted(self._weighted(weights)))

    def cross(self, other: Matrix, weights: Weights) -> Explicit:
        if other is self:
            return sparse.diags_array(self.square_sums(weights), format="csr")
        entries = self._weighted(weights)
        if isinstance(other, Dense):
            # One entry in each column of the transpose, so that SciPy needs no sorting and no weighted copy of `other`.
            m = len(self)
            parts = (np.broadcast_to(entries, m).astype(float, copy=False), self.codes, np.arange(m + 1))
            return (sparse.csc_array(parts, shape=(self.n_columns + 1, m)) @ other.values)[:-1]
        if not isinstance(other, Codes):
            return super().cross(other, weights)
        entries = np.broadcast_to(other._weighted(entries), len(self))
        height, width = self.n_columns + 1, other.n_columns + 1
        if height * width > len(self):
            return sparse.csr_array((entries, (self.codes, other.codes)), shape=(height, width))[:-1, :-1]
        cells = self.codes.astype(np.intp, copy=False) * width + other.codes
        sums: Array = np.bincount(cells, entries, height * width)
        return sums.reshape(height, width)[:-1, :-1]

    def copy(self) -> "Codes":
        return Codes(self.codes.astype(np.intp), self.n_columns, None if self.values is None else self.values.copy())


@record
class SideBySide(Matrix):
    """Blocks of columns of different kinds. Make one with `side_by_side`."""

    blocks: tuple[Matrix, ...]

    @cached_property
    def _spans(self) -> list[slice]:
        ends = np.cumsum([block.shape[1] for block in self.blocks])
        return [slice(end - block.shape[1], end) for block, end in zip(self.blocks, ends, strict=True)]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks[0]), int(self._spans[-1].stop)

    @property
    def stored(self) -> int:
        return sum(block.stored for block in self.blocks)

    def times(self, v: Floats) -> Floats:
        total = np.zeros((len(self), *v.shape[1:]))
        for block, span in zip(self.blocks, self._spans, strict=True):
            total += block.times(v[span])
        return total

    def transposed_times(self, v: Floats) -> Floats:
        return np.concatenate([block.transposed_times(v) for block in self.blocks])

    def rows(self, selection: Selection) -> "SideBySide":
        return SideBySide(tuple(block.rows(selection) for block in self.blocks))

    def explicit(self) -> sparse.csr_array:
        return sparse.hstack([sparse.csr_array(block.explicit()) for block in self.blocks], format="csr")

    def gram(self, weights: Weights) -> Explicit:
        grid: list[list[Explicit]] = []
        for i, block in enumerate(self.blocks):
            below = [grid[j][i].T for j in range(i)]
            above = [block.cross(other, weights) for other in self.blocks[i + 1 :]]
            grid.append([*below, block.gram(weights), *above])
        return compact(grid)

    def cross(self, other: Matrix, weights: Weights) -> Explicit:
        return compact([[block.cross(other, weights)] for block in self.blocks])

    def square_sums(self, weights: Weights) -> Floats:
        return np.concatenate([block.square_sums(weights) for block in self.blocks])

    def centred(self) -> tuple[Matrix, Floats]:
        blocks, centres = zip(*(block.centred() for block in self.blocks), strict=True)
        return SideBySide(blocks), np.concatenate(centres)

    def less(self, centre: Floats) -> "SideBySide":
        return SideBySide(tuple(block.less(centre[span]) for block, span in zip(self.blocks, self._spans, strict=True)))

    def copy(self) -> "SideBySide":
        return SideBySide(tuple(block.copy() for block in self.blocks))


@record
class Uncentred(Matrix):
    """The first columns of a `centred` matrix with their `centre` added back, which is done only on demand."""

    centred_matrix: Matrix
    centre: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.centred_matrix), len(self.centre)

    @property
    def stored(self) -> int:
        return self.centred_matrix.stored

    def times(self, v: Floats) -> Floats:
        extra = np.zeros((self.centred_matrix.shape[1] - len(v), *v.shape[1:]))
        return self.centred_matrix.times(np.concatenate([v, extra])) + self.centre @ v

    def transposed_times(self, v: Floats) -> Floats:
        products = self.centred_matrix.transposed_times(v)[: len(self.centre)]
        return products + np.multiply.outer(self.centre, v.sum(axis=0))

    def rows(self, selection: Selection) -> "Uncentred":
        return Uncentred(self.centred_matrix.rows(selection), self.centre)

    def columns(self, selection: Selection) -> Matrix:
        positions = np.arange(len(self.centre))[selection]
        part = self.centred_matrix.columns(positions)
        return Dense(part.to_dense() + self.centre[positions]) if self.centre[positions].any() else part

    def explicit(self) -> Explicit:
        return self.columns(slice(None)).explicit()

    def centred(self) -> tuple[Matrix, Floats]:
        is_whole = self.centred_matrix.shape[1] == len(self.centre)
        return self.centred_matrix if is_whole else self.centred_matrix.columns(slice(len(self.centre))), self.centre


def as_matrix(values: Explicit) -> Matrix:
    """A NumPy or SciPy array as a `Matrix`, without a copy where none is needed."""
    return Dense(values) if isinstance(values, np.ndarray) else Sparse(sparse.csr_array(values))


def side_by_side(matrices: Sequence[Matrix]) -> Matrix:
    """The columns of the matrices, in order. Neighbours that are dense are joined."""
    blocks: list[Matrix] = []
    for matrix in matrices:
        for block in matrix.blocks if isinstance(matrix, SideBySide) else [matrix]:
            if blocks and isinstance(last := blocks[-1], Dense) and isinstance(block, Dense):
                blocks[-1] = Dense(np.hstack([last.values, block.values]))
            elif block.shape[1]:
                blocks.append(block)
    if not blocks:
        return Dense(np.zeros((len(matrices[0]), 0)))
    return blocks[0] if len(blocks) == 1 else SideBySide(tuple(blocks))
