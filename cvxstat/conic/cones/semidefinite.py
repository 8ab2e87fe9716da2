"""The cone of positive semidefinite matrices."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from clarabel import PSDTriangleConeT  # ty: ignore[missing-module-member]
from scipy import sparse

from cvxstat.conic.cones.base import Cone, filled
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices


@dataclass(frozen=True)
class Semidefinite(Cone):
    """One symmetric matrix, as its upper triangle by rows with the off-diagonal entries times √2."""

    order: int
    count: int = 1

    @cached_property
    def dimension(self) -> int:
        return self.order * (self.order + 1) // 2

    @cached_property
    def positions(self) -> tuple[Indices, Indices]:
        """The matrix's row and column for each of the cone's rows."""
        return np.triu_indices(self.order)

    @cached_property
    def unpacking(self) -> sparse.csr_array:
        """The isometry from the rows to the flattened matrix."""
        i, j = self.positions
        half = np.where(i == j, 0.5, np.sqrt(0.5))
        entries = (np.r_[i * self.order + j, j * self.order + i], np.tile(np.arange(self.rows), 2))
        return sparse.csr_array((np.tile(half, 2), entries), shape=(self.order**2, self.rows))

    def matrix(self, vector: Floats) -> Floats:
        return (self.unpacking @ vector).reshape(self.order, self.order)

    def vector(self, matrix: Floats) -> Floats:
        return self.unpacking.T @ np.ravel(matrix)

    def interior(self) -> Floats:
        return np.equal(*self.positions).astype(float)

    def distance(self, s: Floats) -> float:
        return max(-float(np.linalg.eigvalsh(self.matrix(s))[0]), 0.0)

    def into_dual(self, z: Floats) -> Floats:
        """The nearest point of the cone."""
        values, vectors = np.linalg.eigh(self.matrix(z))
        return z if values[0] >= 0 else self.vector(vectors * np.maximum(values, 0) @ vectors.T)

    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        """The Jacobian is that of Sun and Sun (2002), "Semismooth matrix-valued functions"."""
        values, vectors = np.linalg.eigh(self.matrix(w))
        kept = np.maximum(values, 0)
        i, j = self.positions
        total = np.abs(values[i]) + np.abs(values[j])
        slopes = np.divide(kept[i] + kept[j], total, out=np.zeros(self.rows), where=total > 0)
        weights = np.where(i == j, np.sqrt(0.5), 1.0)
        basis = (vectors[i][:, i] * vectors[j][:, j] + vectors[i][:, j] * vectors[j][:, i]) * np.outer(weights, weights)
        return self.vector(vectors * kept @ vectors.T), (basis * slopes @ basis.T)[None]

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        return self.unpacking.T @ sparse.kron(self.matrix(z), sparse.eye_array(self.order)) @ self.unpacking

    def for_clarabel(self) -> list[object]:
        return [PSDTriangleConeT(self.order)]

    def to_clarabel(self) -> sparse.sparray:
        return sparse.eye_array(self.rows, format="csr")[np.lexsort(self.positions)]

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        return cp.reshape(self.unpacking @ s, (self.order, self.order), order="C") >> 0

    def multiplier(self, constraint: cp.Constraint) -> Floats:
        return self.vector(constraint.dual_value)

    def accuracy(self, z: Floats) -> Floats:
        i, j = self.positions
        root = np.sqrt(np.abs(z[i == j]))
        return np.maximum(np.abs(z), root[i] * root[j])

    def inferred(self, sizes: Floats) -> Floats:
        i, j = self.positions
        diagonal = sizes[i == j]
        needed = np.zeros(self.order)
        np.fmax.at(needed, i, np.where(diagonal[j] > 0, sizes**2 / diagonal[j], 0))
        np.fmax.at(needed, j, np.where(diagonal[i] > 0, sizes**2 / diagonal[i], 0))
        root = np.sqrt(filled(diagonal, needed))
        return filled(sizes, root[i] * root[j])

    def evened(self, sizes: Floats) -> Floats:
        """Dividing by these scales the matrix on both sides, so that each entry counts in its own units."""
        i, j = self.positions
        diagonal = sizes[i == j]
        root = np.sqrt(np.where(diagonal > 0, diagonal, sizes.max() or 1.0))
        return root[i] * root[j]

    def normals(self, s: Floats, z: Floats) -> sparse.sparray:
        values, vectors = np.linalg.eigh(self.matrix(z - s))
        held = vectors[:, values > 0].T
        return sparse.csr_array(np.kron(held, held) @ self.unpacking)
