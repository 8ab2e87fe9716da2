"""Convex sets and functions as conic data, which routes can transform and certificates can check."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic import faces, minorants
from cvxstat.conic.cones import Cone, Nonnegative, RotatedSecondOrder, Zero
from cvxstat.conic.data import ALWAYS_DENSE, AnyMatrix
from cvxstat.conic.minorants import Minorant
from cvxstat.conic.scaling import RowScaling, SizedData, row_scaling
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import dense

Entries = tuple[Indices, Indices, Floats]  # the rows, columns and values of a sparse matrix

FEW_PRODUCTS = 1_000_000  # multiplications: the same for a product of matrices


@record
class ConicForm(SizedData):
    """The convex function ``h(x) = min over u of c @ (x, u) + constant, where b - A @ (x, u) lies in the cones``.

    With ``c = 0`` it is the indicator of a set. `x` has `n` entries, `u` are auxiliary variables, and a *point* is
    the two together. The rows are ``row_map`` times those of the form that this one was derived from.
    """

    row_map: sparse.csr_array

    @classmethod
    def of(
        cls,
        n: int,
        A: AnyMatrix,
        b: Floats,
        cones: Sequence[Cone],
        c: Floats | None = None,
        constant: float = 0,
    ) -> Self:
        """A form that is derived from no other. Empty cones are left out."""
        cost = np.zeros(A.shape[1]) if c is None else c
        kept = tuple(cone for cone in cones if cone.rows)
        rows = len(b)
        identity = sparse.csr_array((np.ones(rows), np.arange(rows), np.arange(rows + 1)), shape=(rows, rows))
        return cls(n, by_rows(A), b, kept, cost, constant, identity)

    @classmethod
    @lru_cache  # SciPy takes as long to make its empty matrices as a small fit takes
    def everywhere(cls, n: int) -> Self:
        """The form that allows every x."""
        return cls.of(n, np.zeros((0, n)), np.zeros(0), [])

    @classmethod
    def inequalities(cls, A: AnyMatrix, b: Floats) -> Self:
        """The set ``A @ x <= b``."""
        return cls.of(A.shape[1], A, b, [Nonnegative(len(b))])

    @classmethod
    def equalities(cls, A: AnyMatrix, b: Floats) -> Self:
        """The set ``A @ x == b``."""
        return cls.of(A.shape[1], A, b, [Zero(len(b))])

    @classmethod
    def stack(cls, *forms: "ConicForm") -> Self:
        """The sum of forms in the same x. Their rows, and their auxiliary variables, follow each other in order."""
        n = forms[0].n
        offsets = np.cumsum([0, *(form.n_auxiliary for form in forms)])
        columns = [f.A.indices + offset * (f.A.indices >= n) for f, offset in zip(forms, offsets, strict=False)]
        starts = np.cumsum(np.concatenate([[0], *(np.diff(form.A.indptr) for form in forms)]))
        values = np.concatenate([form.A.data for form in forms])
        A = sparse.csr_array((values, np.concatenate(columns), starts), shape=(len(starts) - 1, n + offsets[-1]))
        c = np.concatenate([np.sum([form.c[:n] for form in forms], axis=0), *(form.c[n:] for form in forms)])
        cones = [cone for form in forms for cone in form.cones]
        return cls.of(n, A, np.concatenate([form.b for form in forms]), cones, c, sum(f.constant for f in forms))

    def substitute(self, T: AnyMatrix, origin: Floats | None = None) -> Self:
        """The form in the variable y, where ``x = origin + T @ y``. A vector as `T` stands for a diagonal."""
        n = self.n
        form = self if origin is None else self.shifted(origin)
        if isinstance(T, np.ndarray) and T.ndim == 1:
            return form._in_multiples_of(np.concatenate([T, np.ones(self.n_auxiliary)]))
        is_small = n * T.shape[1] * (self.rows + 1) <= FEW_PRODUCTS and self.rows * self.A.shape[1] <= ALWAYS_DENSE
        if is_small or (isinstance(T, np.ndarray) and isinstance(self.matrix, np.ndarray)):
            T = T if isinstance(T, np.ndarray) else T.toarray()
            matrix = dense(self.matrix)
            A = np.hstack([matrix[:, :n] @ T, matrix[:, n:]])
        elif self.n_auxiliary:
            A = sparse.hstack([self.A[:, :n] @ sparse.csr_array(T), self.A[:, n:]], format="csr")
        else:
            A = self.A @ sparse.csr_array(T)
        return replace(form, n=T.shape[1], A=by_rows(A), c=np.concatenate([self.c[:n] @ T, self.c[n:]]))

    def shifted(self, origin: Floats) -> Self:
        """The form in the variable ``x - origin``."""
        point = np.concatenate([origin, np.zeros(self.n_auxiliary)])
        return replace(self, b=self.slack(point), constant=self.constant + self.c @ point)

    def perspective(self) -> Self:
        """The form of ``t h(x / t)`` in the variable (x, t), for t > 0, which is the caller's to ensure.

        It has the same rows, each multiplied by t. So its auxiliary variables are t times this form's, and its
        multipliers are this form's divided by t if h is a set.
        """
        A = sparse.hstack([self.A[:, : self.n], by_rows(-self.b[:, None]), self.A[:, self.n :]], format="csr")
        c = np.insert(self.c, self.n, self.constant)
        return replace(self, n=self.n + 1, A=A, b=np.zeros(self.rows), c=c, constant=0.0)

    def mapped(self, rows: AnyMatrix) -> Self:
        """The form with its rows multiplied by a matrix. It is the same function if that takes each cone to itself."""
        return replace(self, A=by_rows(rows @ self.A), b=rows @ self.b, row_map=by_rows(rows @ self.row_map))

    def times(self, factor: float) -> Self:
        """The form of ``factor * h``."""
        return replace(self, c=self.c * factor, constant=self.constant * factor)

    def only(self, kept: Mask) -> Self:
        """The form with only the rows that the mask `kept` marks. It must mark all of a single cone, or none."""
        if kept.all():
            return self
        counts = [(cone, int(part.sum()) // cone.dimension) for cone, part in self.blocks(kept)]
        cones = tuple(replace(cone, count=count) for cone, count in counts if count)
        return replace(self, A=self.A[kept], b=self.b[kept], cones=cones, row_map=self.row_map[kept])

    def rescaled(self, sizes: Floats, scaling: RowScaling | None = None) -> Self:
        """The form in the variables ``point / sizes``, with its rows scaled to size 1 or by `scaling`."""
        return self.mapped((scaling or row_scaling(self, sizes)).matrix())._in_multiples_of(sizes)

    def _in_multiples_of(self, sizes: Floats) -> Self:
        A = self.A.copy()  # SciPy sorts indices in place, so two matrices must not share them
        A.data *= sizes[A.indices]
        return replace(self, A=A, c=self.c * sizes)

    def balanced(self, T: AnyMatrix | None = None, origin: Floats | None = None) -> Self:
        """The same function, with rows and auxiliary variables of size 1 when x is. With `T`, it substitutes first.

        Linear rows that hold whatever the point are left out, and rotated cones become plain second-order ones.
        """
        form = (self if T is None else self.substitute(T, origin)).without_idle_rows()
        form = form.rescaled(form.sizes, form.scaling)
        if not any(isinstance(cone, RotatedSecondOrder) for cone in form.cones):
            return form
        cones = tuple(cone.plain if isinstance(cone, RotatedSecondOrder) else cone for cone in form.cones)
        frames = [
            cone.plain.frame() if isinstance(cone, RotatedSecondOrder) else sparse.eye_array(cone.rows)
            for cone in form.cones
        ]
        return replace(form.mapped(sparse.block_diag(frames, format="csr")), cones=cones)

    def without_idle_rows(self) -> Self:
        """The form without the linear rows that hold whatever the point."""
        constant = np.bincount(self.entries[0], minlength=self.rows) == 0
        holds = (self.rows_in(Zero) & (self.b == 0)) | (self.rows_in(Nonnegative) & (self.b >= 0))
        return self.only(~(constant & holds))

    def binds(self, point: Floats, multipliers: Floats) -> Mask:
        """Which rows hold the optimum back. The objective and x should have size 1."""
        return faces.binding_rows(self, point, multipliers)

    def free_directions(self, point: Floats, multipliers: Floats) -> Floats:
        """An orthonormal basis of the moves of x that keep the binding rows binding, to first order."""
        return faces.free_directions(self, point, multipliers)

    def minorant(self, multipliers: Floats, flat: AnyMatrix | None = None) -> Minorant | None:
        """An affine function below h, from any guess at the multipliers; None if the guess cannot be repaired.

        Its slope is 0 along the columns of `flat`. A set always has a minorant, since multipliers of 0 will do.
        """
        return minorants.minorant(self, multipliers, flat)


def from_entries(parts: Sequence[Entries], shape: tuple[int, int]) -> sparse.csr_array:
    """The sum of the parts. SciPy's own assembly of a small matrix from blocks takes several times as long."""
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    starts = np.concatenate([[0], np.bincount(rows, minlength=shape[0]).cumsum()])
    matrix = sparse.csr_array((values[order], columns[order], starts), shape=shape)
    matrix.sum_duplicates()
    return matrix


def entries_of(matrix: AnyMatrix, top: int = 0, left: int = 0) -> Entries:
    """The entries of a block whose first is at (`top`, `left`)."""
    matrix = by_rows(matrix)
    return np.repeat(top + np.arange(matrix.shape[0]), np.diff(matrix.indptr)), left + matrix.indices, matrix.data


def by_rows(matrix: AnyMatrix) -> sparse.csr_array:
    """The matrix in compressed rows. SciPy's own conversion of a small dense one takes several times as long."""
    if not isinstance(matrix, np.ndarray):
        return matrix if isinstance(matrix, sparse.csr_array) else sparse.csr_array(matrix)
    present = matrix != 0
    starts = np.concatenate([[0], present.sum(axis=1).cumsum()])
    return sparse.csr_array((matrix[present], present.nonzero()[1], starts), shape=matrix.shape, dtype=float)
