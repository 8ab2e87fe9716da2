"""The power cone. See Hien (2015), "Differential properties of Euclidean projection onto power cone"."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from clarabel import PowerConeT  # ty: ignore[missing-module-member]
from scipy import sparse
from scipy.special import expit

from cvxstat.conic.cones.base import TINY, filled, positive
from cvxstat.conic.cones.three_rows import Boundary, ThreeRows, increasing_root
from cvxstat.core.types import Floats, Mask

FURTHEST_SHARE = 150.0  # the log odds beyond which a share of the third row is nothing, or all of it


@dataclass(frozen=True)
class Power(ThreeRows):
    """Rows (x, y, z) with x^a y^(1 - a) ≥ abs(z). The dual cone has x / a and y / (1 - a) in place of x and y."""

    count: int
    exponent: float

    def _mean(self, x: Floats, y: Floats) -> Floats:
        return x**self.exponent * y ** (1 - self.exponent)

    def _dual_mean(self, u: Floats, v: Floats) -> Floats:
        return self._mean(u / self.exponent, v / (1 - self.exponent))

    def _needed(self, x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats]:
        """The x that would put y and z on the boundary, and the y that would put x and z there."""
        a = self.exponent
        with np.errstate(all="ignore"):
            return (z / y ** (1 - a)) ** (1 / a), (z / x**a) ** (1 / (1 - a))

    def interior(self) -> Floats:
        return np.array([1.0, 1.0, 0.0])

    def distance(self, s: Floats) -> float:
        members = self.members(s)
        x, y = np.maximum(members[:, :2], TINY).T
        z = np.abs(members[:, 2])
        needed_x, needed_y = self._needed(x, y, z)
        move = np.min([z - self._mean(x, y), needed_x - x, needed_y - y], axis=0)
        return float((np.maximum(move, 0) - np.minimum(members[:, :2], 0).sum(axis=1)).max())

    def into_dual(self, z: Floats) -> Floats:
        members = self.members(z)
        u, v = np.maximum(members[:, :2], 0).T
        # Near an edge, raising the row that is nearly 0 is a far smaller move than shrinking the third.
        a = self.exponent
        needed_u, needed_v = self._needed(u / a, v / (1 - a), np.abs(members[:, 2]))
        excess = np.abs(members[:, 2]) - self._dual_mean(u, v)
        u = np.where((excess > 0) & (a * needed_u - u < excess), a * needed_u, u)
        excess = np.abs(members[:, 2]) - self._dual_mean(u, v)
        v = np.where((excess > 0) & ((1 - a) * needed_v - v < excess), (1 - a) * needed_v, v)
        limit = self._dual_mean(u, v)
        return np.column_stack([u, v, np.clip(members[:, 2], -limit, limit)]).ravel()

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        u, v, w = self.members(z).T
        a = self.exponent
        one = np.ones(self.count)
        zero = np.zeros(self.count)
        along = np.array([[one, zero, w * a / positive(u)], [zero, one, w * (1 - a) / positive(v)], [zero, zero, one]])
        return self._weights_along(along, np.array([u, v, self._dual_mean(u, v) - np.abs(w)]))

    def for_clarabel(self) -> list[object]:
        return [PowerConeT(self.exponent)] * self.count

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        return cp.PowCone3D(*self._columns(s), np.full(self.count, self.exponent))

    def inferred(self, sizes: Floats) -> Floats:
        x, y, z = self.members(sizes).T
        return filled(self.members(sizes), np.column_stack([*self._needed(x, y, z), self._mean(x, y)])).ravel()

    def evened(self, sizes: Floats) -> Floats:
        members = self.members(sizes)
        x, y = np.where(members[:, :2] > 0, members[:, :2], positive(members.max(axis=1))[:, None]).T
        mean = self._mean(x, y)
        return (np.column_stack([x, y, mean]) * np.maximum(members[:, 2] / mean, 1)[:, None]).ravel()

    def _flat_cases(self, w: Floats) -> tuple[Mask, Mask]:
        u, v, last = w.T
        in_cone = (u <= 0) & (v <= 0) & (self._mean(np.abs(u), np.abs(v)) >= np.abs(last))
        in_dual = (u > 0) & (v > 0) & (self._dual_mean(np.abs(u), np.abs(v)) >= np.abs(last))
        at_edge = ~in_cone & ~in_dual & (last == 0)
        # Near an edge the projection keeps the third row if the positive row has the larger exponent.
        follows = np.where(u > 0, self.exponent, 1 - self.exponent) > 0.5
        kept = in_dual[:, None] | (at_edge[:, None] & np.column_stack([u > 0, v > 0, follows]))
        return in_cone | in_dual | at_edge, kept

    def _boundary(self, w: Floats) -> Boundary:
        a = self.exponent
        length = np.linalg.norm(w, axis=1)
        x, y, z = -w.T / length
        size = np.abs(z)

        def projected(log_odds: Floats) -> tuple[Floats, Floats, Floats]:
            """The nearest point of K, if its third row keeps this share of z."""
            kept = size * expit(log_odds)
            product = kept * size * expit(-log_odds)
            return _positive_root(x, a * product), _positive_root(y, (1 - a) * product), kept

        def excess(log_odds: Floats) -> Floats:
            first, second, kept = projected(log_odds)
            return kept - self._mean(first, second)

        limit = np.full(len(w), FURTHEST_SHARE)
        first, second, _ = projected(increasing_root(excess, -limit, limit))
        ratio = np.clip(np.maximum(first, TINY) / np.maximum(second, TINY), TINY, 1 / TINY)
        ray = np.column_stack([ratio ** (1 - a), ratio**-a, np.sign(z)])
        normal = np.array([a, 1 - a, -1]) / ray
        rates = np.array([1 - a, -a, 0])
        return Boundary(ray, normal, ray * rates, -normal * rates)


def _positive_root(x: Floats, c: Floats) -> Floats:
    """The positive t with ``t² - x t = c``, without cancellation."""
    larger = (np.abs(x) + np.sqrt(x * x + 4 * c)) / 2
    return np.where(x >= 0, larger, c / larger)
