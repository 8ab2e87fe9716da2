"""What the exponential and power cones share: a boundary that is a curve of rays in three dimensions."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones.base import Cone, block_diagonal
from cvxstat.core.types import Floats, Mask

BITS = 60  # of a bracket: enough to find every digit of a number in the hundreds
BATCH = 400  # NumPy takes hardly longer over this many numbers than over one


class Boundary(NamedTuple):
    """For each member, a `ray` of K's boundary, the `normal` of K* that is orthogonal to it, and their derivatives."""

    ray: Floats
    normal: Floats
    ray_slope: Floats
    normal_slope: Floats


class ThreeRows(Cone):
    """Cones in three rows each."""

    dimension = 3

    @abstractmethod
    def _boundary(self, w: Floats) -> Boundary:
        """The ray and normal such that ``w = a normal - b ray`` with a, b > 0, for the members that have one."""

    @abstractmethod
    def _flat_cases(self, w: Floats) -> tuple[Mask, Mask]:
        """Which members project by keeping or zeroing each entry, and the entries that they keep."""

    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        members = self.members(w)
        with np.errstate(all="ignore"):
            flat, kept = self._flat_cases(members)
            z = np.where(kept, members, 0.0)
            jacobian = kept[:, :, None] * np.eye(3)
            if not flat.all():
                z[~flat], jacobian[~flat] = _onto_boundary(members[~flat], self._boundary(members[~flat]))
        return z.ravel(), jacobian

    def _weights_along(self, directions: Floats, weights: Floats) -> sparse.sparray:
        return block_diagonal(np.einsum("dim,dm,djm->mij", directions, weights, directions))

    def _columns(self, s: cp.Expression) -> tuple[cp.Expression, cp.Expression, cp.Expression]:
        return s[0::3], s[1::3], s[2::3]


def _onto_boundary(w: Floats, boundary: Boundary) -> tuple[Floats, Floats]:
    """The projection moves freely along the normal, not at all along the ray, and in part along the third axis."""
    ray_length = np.linalg.norm(boundary.ray, axis=1, keepdims=True)
    normal_length = np.linalg.norm(boundary.normal, axis=1, keepdims=True)
    ray = boundary.ray / ray_length
    normal = boundary.normal / normal_length
    tangent = np.cross(ray, normal)
    along_normal = np.maximum(np.vecdot(w, normal), 0)
    along_ray = np.maximum(-np.vecdot(w, ray), 0)
    dual_speed = along_normal * np.abs(np.vecdot(boundary.normal_slope / normal_length, tangent))
    primal_speed = along_ray * np.abs(np.vecdot(boundary.ray_slope / ray_length, tangent))
    share = np.nan_to_num(dual_speed / (dual_speed + primal_speed))
    jacobian = np.einsum("mi,mj->mij", normal, normal) + np.einsum("m,mi,mj->mij", share, tangent, tangent)
    return along_normal[:, None] * normal, jacobian


def increasing_root(function: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """Where each entry of an increasing function crosses 0. Few entries cut their brackets in many parts at once."""
    bits = int(np.clip(np.log2(BATCH / len(low)), 1, 6))
    cuts = np.arange(1.0, 2**bits)[:, None]
    width = high - low
    for _ in range(-(-BITS // bits)):
        width = width / 2**bits
        low = low + width * (function(low + cuts * width) < 0).sum(axis=0)
    return low + width / 2
