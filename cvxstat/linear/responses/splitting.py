"""The constraints on all the responses, as a set for each, where they treat each response alone."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cvxstat.conic.constraints import ConstraintCheck, Constraints
from cvxstat.conic.feasibility import proved_infeasible
from cvxstat.conic.form import ConicForm
from cvxstat.conic.scaling import column_sizes
from cvxstat.core.errors import InfeasibleError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices


@record
class SplitForm:
    """A `form` in variables × `count` responses, with the response to which each row and each column belongs."""

    form: ConicForm
    count: int
    of_row: Indices
    of_column: Indices

    @classmethod
    def of(cls, form: ConicForm, count: int) -> Self | None:
        """None if some cone, or a chain of them through auxiliary variables, holds two responses."""
        form = form.without_idle_rows()
        row, column, _ = form.entries
        n_cones = len(form.heads)
        # The nodes of a graph are the responses, then the auxiliary variables, and then the single cones.
        node_of_column = np.concatenate([np.arange(form.n) % count, count + np.arange(form.n_auxiliary)])
        node_of_row = count + form.n_auxiliary + form.member_of
        n_nodes = count + form.n_auxiliary + n_cones
        edges = sparse.coo_array((np.ones(len(row)), (node_of_row[row], node_of_column[column])), (n_nodes, n_nodes))
        n_parts, part = connected_components(edges, directed=False)
        response = np.zeros(n_parts, np.intp)  # a part that holds no response goes with the first
        response[part[:count]] = np.arange(count)
        if not np.array_equal(response[part[:count]], np.arange(count)):
            return None
        return cls(form, count, response[part[node_of_row]], response[part[node_of_column]])

    @cached_property
    def _rows(self) -> tuple[Indices, Indices]:
        return _grouped(self.of_row, self.count)

    @cached_property
    def _columns(self) -> tuple[Indices, Indices]:
        return _grouped(self.of_column, self.count)

    @cached_property
    def _kinds(self) -> Indices:
        """The position of each row's cone among the form's."""
        return np.repeat(np.arange(len(self.form.cones)), [cone.rows for cone in self.form.cones])

    def rows(self, k: int) -> Indices:
        """Those of one response."""
        order, starts = self._rows
        return order[starts[k] : starts[k + 1]]

    def columns(self, k: int) -> Indices:
        """One response's variables, and then its auxiliary ones."""
        order, starts = self._columns
        return order[starts[k] : starts[k + 1]]

    def own_form(self, k: int) -> ConicForm:
        """One response's constraints, in a time that does not grow with the number of responses."""
        form, rows, columns = self.form, self.rows(k), self.columns(k)
        own = form.A[rows]
        A = sparse.csr_array((own.data, np.searchsorted(columns, own.indices), own.indptr), (len(rows), len(columns)))
        kinds, counts = np.unique(self._kinds[rows], return_counts=True)
        cones = [form.cones[kind] for kind in kinds]
        cones = [replace(cone, count=int(n) // cone.dimension) for cone, n in zip(cones, counts, strict=True)]
        return ConicForm.of(form.n // self.count, A, form.b[rows], cones)

    def shared_rows(self) -> Indices | None:
        """Responses × rows, if the rows are linear and differ between responses only in their constants."""
        form, (order, starts) = self.form, self._rows
        if not form.is_polyhedral or form.n_auxiliary or np.ptp(np.diff(starts)):
            return None
        rows = order.reshape(self.count, -1)
        A = form.A[order]
        lengths = np.diff(A.indptr).reshape(rows.shape)
        if (lengths != lengths[0]).any():
            return None
        parts = A.data.reshape(self.count, -1), A.indices.reshape(self.count, -1) // self.count
        return rows if all((part == part[0]).all() for part in (*parts, self._kinds[rows])) else None


def _grouped(owners: Indices, count: int) -> tuple[Indices, Indices]:
    """The positions in order of their owners, and where each owner's begin."""
    return np.argsort(owners, kind="stable"), np.append(0, np.cumsum(np.bincount(owners, minlength=count)))


@record
class OwnConstraints(Constraints):
    """One response's rows. The user's own expressions are evaluated later, for all the responses together."""

    own: ConicForm = field(kw_only=True)

    def __bool__(self) -> bool:
        return bool(self.own.rows)

    @property
    def form(self) -> ConicForm:
        return self.own

    def evaluate(self, x: Floats, auxiliary: Floats | None, sizes: Floats) -> ConstraintCheck:
        point = np.concatenate([x, np.zeros(self.own.n_auxiliary) if auxiliary is None else auxiliary])
        units = np.maximum(np.abs(point), column_sizes(self.own, sizes))
        return ConstraintCheck({"constraints": self.own.rescaled(units).violation(point / units)})

    def require_feasible(
        self, prepare: Callable[[ConicForm], ConicForm], given: str = "", time_limit: float = np.inf
    ) -> None:
        if proved_infeasible(prepare(self.own), time_limit):
            raise InfeasibleError(f"The constraints cannot hold{f' together with {given}' if given else ''}.")
