"""What every cone supplies.

An instance stands for a block of rows that may hold many cones of its kind, which are its *members*. `s` is a slack,
meant to lie in the cone K, and `z` is a multiplier, meant to lie in the dual cone K*.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats, Mask

TINY = 1e-150  # stands in for 0 under a division or a logarithm; its square is still a normal number
LEAST_PRICE = 1e-6  # of the slack's size: an interior-point solver leaves smaller multipliers on idle cones
COMPLEMENTARY = 1e-9  # the cosine of s and z below which they are orthogonal, as an idle cone's never are
AT_VERTEX = 1e-7  # the length of a balanced slack that counts as 0


class Cone(ABC):
    """`count` cones of `dimension` rows each."""

    is_round: ClassVar[bool] = False  # whether its surface has no flat part but its rays

    if TYPE_CHECKING:  # each cone has these as fields or as properties

        @property
        def count(self) -> int: ...

        @property
        def dimension(self) -> int: ...

    @property
    def rows(self) -> int:
        return self.count * self.dimension

    def members(self, vector: Floats) -> Floats:
        """The vector with one row for each member."""
        return vector.reshape(self.count, self.dimension)

    @abstractmethod
    def interior(self) -> Floats:
        """A point of size 1 well inside one member."""

    @abstractmethod
    def distance(self, s: Floats) -> float:
        """An upper bound on how far the worst member of `s` lies from K."""

    @abstractmethod
    def into_dual(self, z: Floats) -> Floats:
        """A point of K* near `z`."""

    @abstractmethod
    def projection(self, w: Floats) -> tuple[Floats, Floats]:
        """The nearest point of K* to `w`, and its Jacobian, of shape members × dimension × dimension."""

    @abstractmethod
    def tangent_weights(self, z: Floats) -> sparse.sparray:
        """A semidefinite matrix that is small in the directions in which `z` would leave K*."""

    @abstractmethod
    def for_clarabel(self) -> list[object]:
        """Clarabel's description of the members."""

    def to_clarabel(self) -> sparse.sparray | None:
        """The orthogonal map from these rows to Clarabel's; None if they are the same."""
        return None

    @abstractmethod
    def constrain(self, s: cp.Expression) -> cp.Constraint:
        """The cvxpy constraint that the vector `s` lies in K."""

    def multiplier(self, constraint: cp.Constraint) -> Floats:
        """`z`, read from a solved constraint that `constrain` made."""
        return np.column_stack([np.reshape(part, (self.count, -1)) for part in constraint.dual_value]).ravel()

    def accuracy(self, z: Floats) -> Floats:
        """The size to which each entry of a multiplier is known: its own, unless the cone's arithmetic mixes them."""
        return np.abs(z)

    def inferred(self, sizes: Floats) -> Floats:
        """The rows' sizes, with those that are NaN filled in where the others of their member imply them."""
        return sizes

    def evened(self, sizes: Floats) -> Floats:
        """Positive row sizes, raised until dividing by them maps K to itself."""
        return np.repeat(positive(self.members(sizes).max(axis=1)), self.dimension)

    def binds(self, s: Floats, z: Floats) -> Mask:
        """Which rows belong to a member that holds the optimum back. The rows must be balanced."""
        s, z = self.members(s), self.members(z)
        slack = np.linalg.norm(s, axis=1)
        price = np.linalg.norm(z, axis=1)
        orthogonal = np.abs(np.vecdot(s, z)) < COMPLEMENTARY * slack * price
        return np.repeat(orthogonal | (price > LEAST_PRICE * slack), self.dimension)

    def normals(self, s: Floats, z: Floats) -> sparse.sparray:
        """Rows N such that ``N @ ds = 0`` keeps `s` on the face of K that `z` exposes, to first order."""
        binding = self.binds(s, z)
        at_vertex = np.repeat(np.linalg.norm(self.members(s), axis=1) < AT_VERTEX, self.dimension) & binding
        tangents = block_diagonal(self.members(z)[:, None, :])[binding[:: self.dimension]]
        return sparse.vstack([tangents, sparse.eye_array(self.rows, format="csr")[at_vertex]])

    def face_equations(self, s: Floats, z: Floats) -> sparse.sparray:
        """The same for steps of any length. If the cone `is_round`, that face is only the ray through `s`."""
        if not self.is_round:
            return self.normals(s, z)
        members = self.members(s)
        pivots = np.repeat(np.abs(members).argmax(axis=1) + self.dimension * np.arange(self.count), self.dimension)
        is_ray = np.repeat(np.linalg.norm(members, axis=1) >= AT_VERTEX, self.dimension)
        ratios = np.divide(s, s[pivots], out=np.zeros(self.rows), where=is_ray)
        along_ray = sparse.csr_array((ratios, (np.arange(self.rows), pivots)), (self.rows, self.rows))
        return (sparse.eye_array(self.rows, format="csr") - along_ray)[self.binds(s, z)]


def block_diagonal(blocks: Floats) -> sparse.csr_array:
    """The matrix with this stack of blocks on its diagonal."""
    members = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, members[:-1], members)).tocsr()


def positive(sizes: Floats) -> Floats:
    """The sizes, with 1 for those that are 0."""
    return np.where(sizes > 0, sizes, 1.0)


def filled(sizes: Floats, guesses: Floats) -> Floats:
    """The sizes, with the guesses in place of NaN where those are positive and finite."""
    return np.where(np.isnan(sizes) & (guesses > 0) & (guesses < np.inf), guesses, sizes)
