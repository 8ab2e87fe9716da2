"""The arrays of a conic form, and what can be read off them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Cone, Nonnegative, Zero
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats, Indices, Mask
from cvxstat.linalg.arrays import Explicit

AnyMatrix = Floats | sparse.csr_array | sparse.csc_array | sparse.coo_array | sparse.dia_array

ALWAYS_DENSE = 40_000  # entries: below this, SciPy's overhead outweighs what sparsity saves
MOSTLY_FULL = 0.25  # the share of non-zero entries from which a dense matrix is quicker at any size


@record
class ConicData:
    """The cost ``c @ point + constant``, and rows ``b - A @ point`` in the cones. See `ConicForm`."""

    n: int
    A: sparse.csr_array
    b: Floats
    cones: tuple[Cone, ...]
    c: Floats
    constant: float

    @property
    def rows(self) -> int:
        return len(self.b)

    @property
    def n_auxiliary(self) -> int:
        return self.A.shape[1] - self.n

    @cached_property
    def is_polyhedral(self) -> bool:
        return all(isinstance(cone, Zero | Nonnegative) for cone in self.cones)

    @cached_property
    def matrix(self) -> Explicit:
        """`A`, as a dense array where that is quicker."""
        entries = self.A.shape[0] * self.A.shape[1]
        return self.A.toarray() if entries <= ALWAYS_DENSE or self.A.nnz >= MOSTLY_FULL * entries else self.A

    @cached_property
    def magnitudes(self) -> Explicit:
        """``abs(matrix)``, which gives the sizes of the terms that a row or a column adds up."""
        return abs(self.matrix)

    def combined(self, multipliers: Floats) -> Floats:
        """``multipliers @ A``."""
        return self._transposes[0] @ multipliers

    def combined_terms(self, multipliers: Floats) -> Floats:
        """The sum of the absolute terms of each entry of that."""
        return self._transposes[1] @ np.abs(multipliers)

    @cached_property
    def _transposes(self) -> tuple[AnyMatrix, AnyMatrix]:
        """SciPy would make one for each product, which takes longer than the product."""
        return self.matrix.T, self.magnitudes.T

    @cached_property
    def entries(self) -> tuple[Indices, Indices, Floats]:
        """The row, the column and the absolute value of each entry of `A` that is not 0."""
        row = np.repeat(np.arange(self.rows), np.diff(self.A.indptr))
        present = self.A.data != 0
        return row[present], self.A.indices[present].astype(np.intp), np.abs(self.A.data[present])

    @cached_property
    def is_empty(self) -> Mask:
        """Whether each row is 0, whatever the point."""
        return (np.bincount(self.entries[0], minlength=self.rows) == 0) & (self.b == 0)

    @cached_property
    def member_of(self) -> Indices:
        """For each row, the number of the single cone that it belongs to."""
        dimensions = np.repeat([cone.dimension for cone in self.cones], [cone.count for cone in self.cones] or 0)
        return np.repeat(np.arange(len(dimensions)), dimensions.astype(int))

    @cached_property
    def heads(self) -> Indices:
        """The first row of each single cone."""
        return np.flatnonzero(np.diff(self.member_of, prepend=-1))

    def blocks(self, *arrays: Array | Explicit) -> Iterator[tuple[Any, ...]]:
        """Each cone, followed by its rows of each of the arrays."""
        start = 0
        for cone in self.cones:
            yield cone, *(array[start : start + cone.rows] for array in arrays)
            start += cone.rows

    def rows_in(self, kind: type[Cone]) -> Mask:
        """Whether each row belongs to a cone of this kind."""
        kinds = np.array([isinstance(cone, kind) for cone in self.cones], bool)
        return np.repeat(kinds, np.array([cone.rows for cone in self.cones], int))

    def touched(self) -> Indices:
        """The indices of the entries of x on which the form depends."""
        is_used = self.c != 0
        is_used[self.entries[1]] = True
        return np.flatnonzero(is_used[: self.n])

    def slack(self, point: Floats) -> Floats:
        return self.b - self.matrix @ point

    def distance(self, slack: Floats) -> float:
        """How far the worst single cone's rows are from it."""
        return max((cone.distance(part) for cone, part in self.blocks(slack)), default=0.0)

    def into_dual(self, multipliers: Floats) -> Floats:
        """A point of the dual cones near the multipliers."""
        return np.concatenate([np.zeros(0), *(cone.into_dual(part) for cone, part in self.blocks(multipliers))])

    def violation(self, point: Floats) -> float:
        """How far the worst row is from its cone, in the rows' units. It guides routes; see `Constraints.evaluate`."""
        return self.distance(self.slack(point)) if np.isfinite(point).all() else np.inf
