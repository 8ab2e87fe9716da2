"""Linear equalities and inequalities."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from clarabel import NonnegativeConeT, ZeroConeT  # ty: ignore[missing-module-member]
from scipy import sparse

from cvxstat.conic.cones.base import Cone
from cvxstat.core.types import Floats, Mask


@dataclass(frozen=True)
class Zero(Cone):
    """Rows that are 0."""

    count: int
    dimension: int = 1

    def interior(self) -> Floats:
        return np.zeros(1)

    def distance(self, s: Floats) -> float:
        return float(np.abs(s).max())

    def into_dual(self, z: Floats) -> Floats:
        return z

    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        return w, np.ones((self.count, 1, 1))

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        return sparse.diags_array(np.full(self.count, np.abs(z).max() or 1.0))

    def for_clarabel(self) -> list[object]:
        return [ZeroConeT(self.count)]

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        return s == 0

    def multiplier(self, constraint: cp.Constraint) -> Floats:
        return -np.ravel(constraint.dual_value)

    def binds(self, s: Floats, z: Floats) -> Mask:
        return np.ones(self.count, bool)

    def normals(self, s: Floats, z: Floats) -> sparse.sparray:
        return sparse.eye_array(self.count, format="csr")


@dataclass(frozen=True)
class Nonnegative(Cone):
    """Rows that are at least 0."""

    count: int
    dimension: int = 1

    def interior(self) -> Floats:
        return np.ones(1)

    def distance(self, s: Floats) -> float:
        return float(np.maximum(-s.min(), 0.0))

    def into_dual(self, z: Floats) -> Floats:
        return np.maximum(z, 0)

    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        return np.maximum(w, 0), (w > 0).astype(float)[:, None, None]

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        return sparse.diags_array(z)

    def for_clarabel(self) -> list[object]:
        return [NonnegativeConeT(self.count)]

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        return s >= 0

    def multiplier(self, constraint: cp.Constraint) -> Floats:
        return np.ravel(constraint.dual_value)

    def binds(self, s: Floats, z: Floats) -> Mask:
        return z > np.maximum(s, 0)

    def normals(self, s: Floats, z: Floats) -> sparse.sparray:
        return sparse.eye_array(self.count, format="csr")[self.binds(s, z)]
