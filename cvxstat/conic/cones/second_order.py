"""Second-order cones. See Alizadeh and Goldfarb (2003), "Second-order cone programming"."""

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from clarabel import SecondOrderConeT  # ty: ignore[missing-module-member]
from scipy import sparse

from cvxstat.conic.cones.base import TINY, Cone, filled, positive
from cvxstat.core.types import Floats

ROOT_HALF = np.sqrt(0.5)


@dataclass(frozen=True)
class SecondOrder(Cone):
    """Rows (t, x) with ‖x‖ ≤ t."""

    count: int
    dimension: int

    is_round: ClassVar[bool] = True

    def interior(self) -> Floats:
        return np.eye(1, self.dimension)[0]

    def distance(self, s: Floats) -> float:
        members = self.members(s)
        return float(np.maximum((np.linalg.norm(members[:, 1:], axis=1) - members[:, 0]).max(), 0.0))

    def into_dual(self, z: Floats) -> Floats:
        members = self.members(z).copy()
        members[:, 0] = np.maximum(members[:, 0], np.linalg.norm(members[:, 1:], axis=1))
        return members.ravel()

    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        members = self.members(w)
        head = members[:, 0]
        length = np.maximum(np.linalg.norm(members[:, 1:], axis=1), TINY)
        ray = np.column_stack([np.ones(self.count), members[:, 1:] / length[:, None]])
        z = (head + length)[:, None] / 2 * ray
        ratio = np.clip(head / length, -1, 1)[:, None, None]
        jacobian = ray[:, :, None] * ray[:, None, :] / 2
        jacobian[:, 1:, 1:] += (1 + ratio) * (np.eye(self.dimension - 1) / 2 - jacobian[:, 1:, 1:])
        inside = head >= length
        z[inside] = members[inside]
        jacobian[inside] = np.eye(self.dimension)
        polar = (head <= -length) | ~members.any(axis=1)
        z[polar] = 0
        jacobian[polar] = 0
        return z.ravel(), jacobian

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        """The arrow matrix of z."""
        row = np.arange(self.rows)
        head = row - row % self.dimension
        arm = sparse.coo_array((np.where(row == head, 0, z), (head, row)), shape=(self.rows, self.rows))
        return sparse.diags_array(z[head]) + arm + arm.T

    def for_clarabel(self) -> list[object]:
        return [SecondOrderConeT(self.dimension)] * self.count

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        members = cp.reshape(s, (self.count, self.dimension), order="C")
        return cp.SOC(members[:, 0], members[:, 1:], axis=1)

    def inferred(self, sizes: Floats) -> Floats:
        members = self.members(sizes)
        head = filled(members[:, 0], members[:, 1:].max(axis=1, initial=0))
        return filled(members, head[:, None]).ravel()

    def frame(self) -> sparse.sparray:
        """The reflection that takes (t, x₁) to ``(t ± x₁) / √2``, and so this cone to the rotated one, and back."""
        head = np.arange(0, self.rows, self.dimension)
        diagonal = np.ones(self.rows)
        diagonal[head] = ROOT_HALF
        diagonal[head + 1] = -ROOT_HALF
        swap = sparse.coo_array((np.full(self.count, ROOT_HALF), (head, head + 1)), shape=(self.rows, self.rows))
        return sparse.diags_array(diagonal) + swap + swap.T


@dataclass(frozen=True)
class RotatedSecondOrder(Cone):
    """Rows (p, q, x) with ‖x‖² ≤ 2pq and p, q ≥ 0.

    Squares and square roots take this form. Their p and q can differ vastly in size, and the rows ``p + q`` and
    ``p - q`` of a plain second-order cone would round the smaller away.
    """

    count: int
    dimension: int

    is_round: ClassVar[bool] = True

    @property
    def plain(self) -> SecondOrder:
        return SecondOrder(self.count, self.dimension)

    def interior(self) -> Floats:
        return np.eye(2, self.dimension).sum(axis=0)

    def distance(self, s: Floats) -> float:
        return self.plain.distance(self._reflected(s))

    def into_dual(self, z: Floats) -> Floats:
        members = self.members(z).copy()
        product = np.square(members[:, 2:]).sum(axis=1) / 2
        each = np.arange(self.count)
        larger = members[:, :2].argmax(axis=1)
        members[each, larger] = np.maximum(members[each, larger], np.sqrt(product))
        members[each, 1 - larger] = np.maximum(members[each, 1 - larger], product / positive(members[each, larger]))
        return members.ravel()

    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        z, jacobian = self.plain.projection(self._reflected(w))
        return self._reflected(z), _reflected(_reflected(jacobian).mT)

    def tangent_weights(self, z: Floats) -> sparse.sparray:
        # The reflection of the arrow matrix, written out so that a small p or q keeps its digits.
        members = self.members(z)
        row = np.arange(self.rows)
        head = row - row % self.dimension
        diagonal = np.repeat(members[:, :2].mean(axis=1), self.dimension)
        diagonal[row - head < 2] = members[:, :2].ravel()
        rest = np.where(row - head < 2, 0, z / 2)
        arms = sparse.coo_array((np.r_[rest, rest], (np.r_[head, head + 1], np.r_[row, row])), (self.rows, self.rows))
        return sparse.diags_array(diagonal) + arms + arms.T

    def for_clarabel(self) -> list[object]:
        return self.plain.for_clarabel()

    def to_clarabel(self) -> sparse.sparray:
        return self.plain.frame()

    def constrain(self, s: cp.Expression) -> cp.Constraint:
        return self.plain.constrain(sparse.csr_array(self.plain.frame()) @ s)

    def multiplier(self, constraint: cp.Constraint) -> Floats:
        return self._reflected(self.plain.multiplier(constraint))

    def inferred(self, sizes: Floats) -> Floats:
        members = self.members(sizes).copy()
        squares = members[:, 2:].max(axis=1, initial=0) ** 2
        members[:, :2] = filled(members[:, :2], squares[:, None] / members[:, 1::-1])
        members[:, 2:] = filled(members[:, 2:], np.sqrt(members[:, :2].prod(axis=1, keepdims=True)))
        return members.ravel()

    def evened(self, sizes: Floats) -> Floats:
        members = self.members(sizes).copy()
        members[:, :2] = np.where(members[:, :2] > 0, members[:, :2], positive(members.max(axis=1))[:, None])
        mean = np.sqrt(members[:, 0]) * np.sqrt(members[:, 1])
        rest = np.maximum(members[:, 2:].max(axis=1, initial=0), mean)
        members[:, :2] *= (rest / mean)[:, None]
        members[:, 2:] = rest[:, None]
        return members.ravel()

    def _reflected(self, vector: Floats) -> Floats:
        return _reflected(self.members(vector)).ravel()


def _reflected(array: Floats) -> Floats:
    """`SecondOrder.frame`, along the last axis."""
    result = array.copy()
    result[..., 0] = (array[..., 0] + array[..., 1]) * ROOT_HALF
    result[..., 1] = (array[..., 0] - array[..., 1]) * ROOT_HALF
    return result
