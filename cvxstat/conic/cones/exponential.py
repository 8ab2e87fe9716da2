"""The exponential cone. See Friberg (2023), "Projection onto the exponential cone"."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from clarabel import ExponentialConeT  # ty: ignore[missing-module-member]
from scipy import sparse
from scipy.special import rel_entr

from cvxstat.conic.cones.base import TINY, filled, positive
from cvxstat.conic.cones.three_rows import Boundary, ThreeRows, increasing_root
from cvxstat.core.types import Floats, Mask

LARGEST_EXPONENT = 500  # its exponential does not overflow
USUAL_EXPONENT = 100  # x / y rarely exceeds this where the cone matters
STEEPEST_TANGENT = 1e20  # a cap on a tangent's slope, so that its square stays finite
FURTHEST_RAY = 40  # the inverse hyperbolic sine of the ratio x / y beyond which rays cannot be told apart


@dataclass(frozen=True)
class ExponentialCone(ThreeRows):
    """Rows (x, y, z) with y exp(x / y) ≤ z. The dual cone has rows (u, v, w) with -u exp(v / u - 1) ≤ w."""

    count: int

    def interior(self) -> Floats:
        return np.array([-1.0, 1.0, 1.0])

    def distance(self, s: Floats) -> float:
        x, y, z = self.members(s).T
        to_face = np.linalg.norm([np.maximum(x, 0), y, np.minimum(z, 0)], axis=0)
        above_zero = np.maximum(y, TINY)
        lower_x = x + rel_entr(above_zero, np.maximum(z, TINY)) - np.minimum(z, 0)
        raise_z = above_zero * np.exp(np.minimum(x / above_zero, LARGEST_EXPONENT)) - z
        moved = np.maximum(np.minimum(lower_x, raise_z), 0) - np.minimum(y, 0)
        return float(np.minimum(to_face, moved).max())

    def into_dual(self, z: Floats) -> Floats:
        u, v, w = self.members(z).T
        u = np.minimum(u, 0)
        w = np.maximum(w, 0)
        # Raising w is often the least move by far: where the exponential underflows, it is 0 in place of very little.
        needed = np.maximum(-u * np.exp(np.clip(v / np.minimum(u, -TINY) - 1, None, LARGEST_EXPONENT)), TINY)
        raised = (needed > w) & (needed - w < np.minimum(u + rel_entr(-u, w) - v, -u))
        w = np.where(raised, needed, w)
        u = np.where(w > 0, u, 0)
        return np.column_stack([u, np.maximum(v, u + rel_entr(-u, w)), w]).ravel()

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        u, v, w = self.members(z).T
        one = np.ones(self.count)
        zero = np.zeros(self.count)
        ratio = np.maximum(-u, TINY) / np.maximum(w, TINY)
        along = np.array(
            [[one, -np.log(ratio), zero], [zero, -np.minimum(ratio, STEEPEST_TANGENT), one], [zero, one, zero]]
        )
        return self._weights_along(along, np.array([-u, w, np.maximum(v - u - rel_entr(-u, w), 0)]))

    def for_clarabel(self) -> list[object]:
        return [ExponentialConeT()] * self.count

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        return cp.ExpCone(*self._columns(s))

    def inferred(self, sizes: Floats) -> Floats:
        members = self.members(sizes).copy()
        members[:, 0] = filled(members[:, 0], members[:, 1])
        return members.ravel()

    def evened(self, sizes: Floats) -> Floats:
        """The row z has its own size, for which x must be shifted by a multiple of y; `RowScaling` does that."""
        x, y, z = self.members(sizes).T
        y = positive(np.maximum(y, x / USUAL_EXPONENT))
        return np.column_stack([y, y, np.where(z > 0, z, y)]).ravel()

    def _flat_cases(self, w: Floats) -> tuple[Mask, Mask]:
        x, y, z = -w.T
        in_cone = (y > 0) & (x + rel_entr(y, z) <= 0)
        in_dual = (x > 0) & (rel_entr(x, -z) <= x - y)
        at_edge = (x <= 0) & (y <= 0)
        kept = in_dual[:, None] | (at_edge[:, None] & (w > 0) & [False, True, True])
        return in_cone | in_dual | at_edge, kept

    def _boundary(self, w: Floats) -> Boundary:
        x, y, z = -w.T

        def excess(angle: Floats) -> Floats:
            ratio = np.sinh(angle)
            power = np.exp(ratio.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))
            along_ray = np.maximum((ratio - 1) * x + y, 0)
            along_normal = np.maximum(x - ratio * y, 0)
            return along_ray * power - along_normal / power - z * (ratio * (ratio - 1) + 1)

        low = np.clip(np.arcsinh(np.where(x > 0, 1 - y / x, -np.inf)), -FURTHEST_RAY, FURTHEST_RAY)
        high = np.clip(np.arcsinh(np.where(y > 0, x / y, np.inf)), -FURTHEST_RAY, FURTHEST_RAY)
        ratio = np.sinh(increasing_root(excess, low, high))
        # The ray (r, 1, exp r) and the normal (-1, r - 1, exp -r), each scaled so as not to overflow.
        falling = np.exp(-np.maximum(ratio, 0))
        rising = np.exp(np.minimum(ratio, 0))
        zero = np.zeros(len(w))
        return Boundary(
            ray=np.column_stack([ratio * falling, falling, rising]),
            normal=np.column_stack([-rising, (ratio - 1) * rising, falling]),
            ray_slope=np.column_stack([falling, zero, rising]),
            normal_slope=np.column_stack([zero, rising, -falling]),
        )
