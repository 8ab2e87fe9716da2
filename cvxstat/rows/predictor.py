"""The linear predictor η as a function of a model's parameters θ."""

from dataclasses import replace
from itertools import groupby
from typing import Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.core.arguments import require_memory
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit, Selection, Weights, compact, dense, stacked
from cvxstat.linalg.matrix import Matrix

HESSIAN_COPIES = 4  # of a dense one, on the way to its factor


@record
class Index:
    """One linear index, ``matrix @ θ[positions]``."""

    matrix: Matrix
    positions: Indices


@record
class Predictor:
    """``η = offset + indices(θ)``, for θ of `size` entries.

    Most likelihoods have a single index, which uses all of θ in order. Then η, its slopes and its curvature have shape
    (rows,). With k indices, η and the slopes have shape (k, rows), and the curvature (k, k, rows).

    The entries that are `ridged` always have a penalty, so their columns may be collinear at no cost in digits.
    """

    indices: tuple[Index, ...]
    size: int
    offset: Weights = 0.0
    ridged: Indices | None = None

    @classmethod
    def single(cls, matrix: Matrix, offset: Weights = 0.0) -> Self:
        size = matrix.shape[1]
        return cls((Index(matrix, np.arange(size)),), size, offset)

    @property
    def is_single(self) -> bool:
        return len(self.indices) == 1

    @property
    def n_rows(self) -> int:
        return self.indices[0].matrix.shape[0]

    def eta(self, theta: Floats) -> Floats:
        change = self.change(theta)
        if isinstance(self.offset, np.ndarray) or self.offset:
            change += self.offset
        return change

    def change(self, step: Floats) -> Floats:
        """How η changes when θ moves by `step`."""
        if self.is_single:
            return self.indices[0].matrix.times(step) if np.count_nonzero(step) else np.zeros(self.n_rows)
        changes = [matrix.times_each(step[positions]) for matrix, _, positions in self._runs]
        return np.concatenate(changes) if len(changes) > 1 else changes[0]

    @cached_property
    def _runs(self) -> list[tuple[Matrix, slice, Indices]]:
        """Neighbouring indices that share a matrix, which is then read once: it, their span, and their positions."""
        runs, first = [], 0
        for matrix, indices in groupby(self.indices, key=lambda index: index.matrix):
            positions = np.array([index.positions for index in indices])
            runs.append((matrix, slice(first, first + len(positions)), positions))
            first += len(positions)
        return runs

    def gradient(self, slopes: Floats) -> Floats:
        """The gradient in θ of a sum over rows that has these slopes in η."""
        if self.is_single:
            return self.indices[0].matrix.transposed_times(slopes)
        gradient = np.zeros(self.size)
        for matrix, span, positions in self._runs:
            np.add.at(gradient, positions, matrix.transposed_times(slopes[span].T).T)
        return gradient

    def gram(self, curvature: Weights) -> Explicit:
        """The Hessian in θ of a sum over rows that has this curvature in η."""
        if self.is_single:
            return self.indices[0].matrix.gram(curvature)
        curvature = np.asarray(curvature)
        require_memory(8 * HESSIAN_COPIES * self.size**2, f"The Hessian of {self.size:,} parameters", "Drop columns.")
        hessian = np.zeros((self.size, self.size))
        for i, first in enumerate(self.indices):
            for j, second in enumerate(self.indices[i:], start=i):
                weights = np.broadcast_to(curvature[i, j], self.n_rows)
                if not weights.any():
                    continue
                same = first.matrix is second.matrix
                block = dense(first.matrix.gram(weights) if same else first.matrix.cross(second.matrix, weights))
                hessian[np.ix_(first.positions, second.positions)] += block
                if j > i:
                    hessian[np.ix_(second.positions, first.positions)] += block.T
        return hessian

    def jacobian(self, coefficients: Weights = 1.0) -> Explicit:
        """For each row, the derivative in θ of ``Σ coefficients η``, where `coefficients` is shaped as η.

        With the slopes of a loss as `coefficients`, these are the rows' scores.
        """
        if self.is_single:
            return self.indices[0].matrix.scaled(coefficients)
        factors = np.broadcast_to(coefficients, (len(self.indices), self.n_rows))
        identity = sparse.eye_array(self.size, format="csr")
        blocks = [index.matrix.scaled(factor) for index, factor in zip(self.indices, factors, strict=True)]
        if sparse.issparse(max(blocks, key=lambda block: block.shape[1])):  # a narrow dense one would fill the sum
            blocks = [sparse.csr_array(block) for block in blocks]
        parts = [block @ identity[index.positions] for block, index in zip(blocks, self.indices, strict=True)]
        return compact(sum(parts[1:], parts[0]))

    def root(self, curvature: Weights) -> Explicit:
        """A matrix R for which ``R.T @ R`` is `gram`. Each row's rows of it follow each other, one for each index."""
        if self.is_single:
            return self.jacobian(np.sqrt(curvature))
        values, vectors = np.linalg.eigh(np.moveaxis(np.asarray(curvature), -1, 0))
        factors = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        parts = stacked([self.jacobian(factor) for factor in factors.T])
        by_row = np.arange(parts.shape[0]).reshape(len(self.indices), -1).T.ravel()
        return parts[by_row] if isinstance(parts, np.ndarray) else sparse.csr_array(parts[by_row])

    def to_cvxpy(
        self, x: cp.Expression, basis: Explicit | None = None, origin: Floats | None = None
    ) -> list[cp.Expression]:
        """An expression for each index of η, where θ is `x`, or else ``origin + basis @ x``."""
        shifts = self.eta(np.zeros(self.size) if origin is None else origin).reshape(len(self.indices), -1)
        return [
            shift + index.matrix.explicit() @ x[index.positions]
            if basis is None
            else shift + (index.matrix.explicit() @ basis[index.positions]) @ x
            for index, shift in zip(self.indices, shifts, strict=True)
        ]

    def rows(self, selection: Selection) -> Self:
        """The predictor of some rows. Indices that share a matrix still do."""
        taken = {matrix: matrix.rows(selection) for matrix in dict.fromkeys(index.matrix for index in self.indices)}
        indices = tuple(replace(index, matrix=taken[index.matrix]) for index in self.indices)
        return replace(self, indices=indices, offset=of_rows(self.offset, selection))


def of_rows(values: Weights, selection: Selection) -> Weights:
    """Some rows of an array whose last axis runs over rows. A number, or an axis of length 1, stands for every row."""
    if isinstance(values, np.ndarray) and values.ndim and values.shape[-1] > 1:
        return values[..., selection]
    return values
