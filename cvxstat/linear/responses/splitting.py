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
from cvxstat.linalg.blocks import row_blocks


@record
class SplitForm:
    """A `form` in variables × `count` responses, with the response to which each row and auxiliary variable belongs."""

    form: ConicForm
    count: int
    of_row: Indices
    of_auxiliary: Indices

    @classmethod
    def of(cls, form: ConicForm, count: int) -> Self | None:
        """None if some cone, or a chain of them through auxiliary variables, holds two responses."""
        if not (form.A.data.all() and np.diff(form.A.indptr).all()):
            form = form.without_idle_rows()
            form = replace(form, A=sparse.csr_array(form.A.multiply(form.A != 0)))
        # The nodes of a graph are the responses and then the auxiliary variables. A cone links its own to one of them.
        columns, n_nodes = form.A.indices, count + form.n_auxiliary
        nodes = (columns % count).astype(np.int32)
        nodes[columns >= form.n] = columns[columns >= form.n] - form.n + count
        cone_of_row = (np.arange(form.rows) if form.is_polyhedral else form.member_of).astype(np.int32)
        cones = np.repeat(cone_of_row, np.diff(form.A.indptr))
        hubs = np.zeros(form.rows, np.int32)
        hubs[cones] = nodes
        links = np.flatnonzero(hubs[cones] != nodes)
        edges = sparse.coo_array((np.ones(len(links)), (hubs[cones[links]], nodes[links])), (n_nodes, n_nodes))
        n_parts, part = connected_components(edges, directed=False)
        response = np.zeros(n_parts, np.int32)  # a part that holds no response goes with the first
        response[part[:count]] = np.arange(count)
        owners = response[part]
        if not np.array_equal(owners[:count], np.arange(count)):
            return None
        return cls(form, count, owners[hubs[cone_of_row]], owners[count:])

    @cached_property
    def _rows(self) -> tuple[Indices, Indices]:
        return _grouped(self.of_row, self.count)

    @cached_property
    def _auxiliary(self) -> tuple[Indices, Indices]:
        return _grouped(self.of_auxiliary, self.count)

    def _kinds(self, rows: Indices) -> Indices:
        """The position of each row's cone among the form's."""
        return np.searchsorted(np.cumsum([cone.rows for cone in self.form.cones]), rows, side="right")

    def rows(self, k: int) -> Indices:
        """Those of one response."""
        order, starts = self._rows
        return order[starts[k] : starts[k + 1]]

    def columns(self, k: int) -> Indices:
        """One response's variables, and then its auxiliary ones."""
        order, starts = self._auxiliary
        return np.append(np.arange(k, self.form.n, self.count), self.form.n + order[starts[k] : starts[k + 1]])

    def own_form(self, k: int) -> ConicForm:
        """One response's constraints, in a time that does not grow with the number of responses."""
        form, rows, columns = self.form, self.rows(k), self.columns(k)
        if not len(rows):
            return ConicForm.everywhere(len(columns))
        own = form.A[rows]
        A = sparse.csr_array((own.data, np.searchsorted(columns, own.indices), own.indptr), (len(rows), len(columns)))
        kinds, counts = np.unique(self._kinds(rows), return_counts=True)
        cones = [form.cones[kind] for kind in kinds]
        cones = [replace(cone, count=int(n) // cone.dimension) for cone, n in zip(cones, counts, strict=True)]
        return ConicForm.of(form.n // self.count, A, form.b[rows], cones)

    def shared_rows(self) -> Indices | None:
        """Responses × rows, if the rows are linear and differ between responses only in their constants."""
        form, (order, starts) = self.form, self._rows
        if not form.is_polyhedral or form.n_auxiliary or np.ptp(np.diff(starts)):
            return None
        rows = order.reshape(self.count, -1)
        others = (np.vstack([rows[0], rows[block]]) for block in row_blocks(*rows.shape))
        return rows if not form.rows or all(map(self._are_alike, others)) else None

    def _are_alike(self, rows: Indices) -> bool:
        A = self.form.A[rows.ravel()]
        lengths = np.diff(A.indptr).reshape(rows.shape)
        if (lengths != lengths[0]).any():
            return False
        parts = A.data.reshape(len(rows), -1), A.indices.reshape(len(rows), -1) // self.count, self._kinds(rows)
        return all((part == part[0]).all() for part in parts)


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
