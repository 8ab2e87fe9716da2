"""Sums of squares in a form's cost, taken out of their cones and kept as a quadratic.

cvxpy writes ``‖r‖²`` as a variable t with a cost, and a cone that says ``‖r‖² <= t``. Undoing that often leaves only
linear rows, as for the elastic net or Huber's loss, and it keeps all the digits of a small r.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import RotatedSecondOrder
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import LARGE, Explicit, compact, dense
from cvxstat.linalg.quadratic import Quadratic


@record
class Squares:
    """A form, split into the `rest` and ``‖target - matrix @ point‖² / 2``, in the variables that the rest keeps.

    Each cone ``‖r‖² <= 2pq`` that was taken out has a constant p, and a q that is a variable with a cost and no other
    use. `fixed`, `free` and `variable` hold the rows of p and q and the column of that variable; `weights` hold the
    cost of q; and `cone_of` says which of these cones each of the `residual` rows r belongs to.
    """

    whole: ConicForm
    rest: ConicForm
    kept_rows: Mask
    kept_columns: Mask
    fixed: Indices
    free: Indices
    variable: Indices
    weights: Floats
    residual: Indices
    cone_of: Indices

    @classmethod
    def of(cls, form: ConicForm) -> Self | None:
        """The split; None if the form's cost holds no such squares."""
        if not form.c[form.n :].any() or not any(isinstance(cone, RotatedSecondOrder) for cone in form.cones):
            return None
        row, column, _ = form.entries
        counts = np.bincount(row, minlength=form.rows)
        last_column = np.zeros(form.rows, int)
        last_column[row] = column
        heads = form.heads[form.rows_in(RotatedSecondOrder)[form.heads]]
        fixed = np.where(counts[heads] == 0, heads, heads + 1)
        free = 2 * heads + 1 - fixed
        variable = last_column[free]
        coefficient = form.A.sum(axis=1)[free]
        taken = (counts[fixed] == 0) & (form.b[fixed] > 0) & (counts[free] == 1) & (variable >= form.n)
        taken &= (np.bincount(column)[variable] == 1) & (form.c[variable] * coefficient < 0)
        if not taken.any():
            return None
        fixed, free, variable = fixed[taken], free[taken], variable[taken]
        kept_rows = ~np.isin(form.member_of, form.member_of[fixed])
        kept_columns = np.delete(np.arange(form.A.shape[1]), variable)
        residual = np.setdiff1d(np.flatnonzero(~kept_rows), np.concatenate([fixed, free]))
        cone_of = np.searchsorted(form.member_of[fixed], form.member_of[residual])
        rest = form.only(kept_rows)
        rest = replace(rest, A=rest.A[:, kept_columns], c=form.c[kept_columns])
        weights = -form.c[variable] / coefficient[taken]
        return cls(form, rest, kept_rows, kept_columns, fixed, free, variable, weights, residual, cone_of)

    @cached_property
    def _factors(self) -> Floats:
        return np.sqrt(self.weights / self.whole.b[self.fixed])[self.cone_of]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.whole.A[self.residual][:, self.kept_columns] * self._factors[:, None])

    @cached_property
    def target(self) -> Floats:
        return self.whole.b[self.residual] * self._factors

    @property
    def constant(self) -> float:
        """What the cost of the variables that were taken out holds besides the squares."""
        return -float(self.weights @ self.whole.b[self.free])

    @cached_property
    def hessian(self) -> Quadratic:
        single = np.diff(self.matrix.indptr) <= 1
        root = None if single.all() else compact(self.matrix[~single])
        return Quadratic(root=root, diagonal=self.matrix[single].power(2).sum(axis=0))

    @cached_property
    def constant_terms(self) -> Floats:
        """The absolute terms that the target adds to the slope."""
        return np.abs(self.target) @ abs(self.matrix)

    def slope(self, point: Floats) -> Floats:
        return (self.matrix @ point - self.target) @ self.matrix

    def restored(self, point: Floats, multipliers: Floats, *, is_ray: bool) -> tuple[Floats, Floats]:
        """A point and multipliers of the rest, as those of the whole form. The squares play no part in a ray."""
        whole_point = np.zeros(self.whole.A.shape[1])
        whole_point[self.kept_columns] = point
        z = np.zeros(self.whole.rows)
        z[self.kept_rows] = multipliers
        if is_ray:
            return whole_point, z
        r = self.whole.slack(whole_point)[self.residual]
        p = self.whole.b[self.fixed]
        q = np.bincount(self.cone_of, r * r) / (2 * p)
        whole_point[self.variable] = (q - self.whole.b[self.free]) * self.weights / self.whole.c[self.variable]
        z[self.fixed] = self.weights * q / p
        z[self.free] = self.weights
        z[self.residual] = -r * self._factors**2
        return whole_point, z


def padded(quadratic: Quadratic, width: int) -> Quadratic:
    """The same quadratic, in more variables than it depends on."""
    extra = width - len(quadratic.norms)
    if not extra:
        return quadratic
    matrix, root, diagonal = quadratic.matrix, quadratic.root, quadratic.diagonal
    return Quadratic(
        None if matrix is None else _enlarged(matrix, width, width),
        None if root is None else _enlarged(root, root.shape[0], width),
        None if diagonal is None else np.concatenate([diagonal, np.zeros(extra)]),
    )


def _enlarged(matrix: Explicit, rows: int, columns: int) -> Explicit:
    if rows * columns > LARGE:
        larger = sparse.csr_array(matrix, copy=True)
        larger.resize((rows, columns))
        return larger
    larger = np.zeros((rows, columns))
    larger[: matrix.shape[0], : matrix.shape[1]] = dense(matrix)
    return larger
