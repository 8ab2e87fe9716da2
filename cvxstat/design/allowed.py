"""The weights that the user's constraints allow, seen from a few candidates at a time."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import ExponentialCone, Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import minimize_quadratic
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.presolve import presolved

FEASIBLE = 1e-7  # a balanced form that a solver meets this well counts as met


@record
class ConstraintPoint:
    """The constraints on some candidates' weights, with a solver's point and its multipliers for their rows."""

    form: ConicForm
    point: Floats
    multipliers: Floats


class AllowedWeights:
    """The `stated` conic form in all the weights, followed by a `cap` on each. False when it has no rows.

    A candidate is `barred` if a row of its own holds its weight at 0. It never enters a working set, and that row's
    multiplier is whatever keeps it out. One is `needed` if its weight is under a logarithm: a working set without it
    would be infeasible, but with no proof of that to point to it.
    """

    def __init__(self, stated: ConicForm, cap: float | None = None) -> None:
        self.stated = stated
        self.cap = cap
        self.m = stated.n
        form = stated
        if cap is not None:
            form = ConicForm.stack(stated, ConicForm.inequalities(sparse.eye_array(self.m), np.full(self.m, cap)))
        self.form = form
        A = form.A.copy()
        A.eliminate_zeros()
        self._matrix = A[:, : self.m]
        self._row_sums = self._matrix.sum(axis=1)
        self.equal = form.rows_in(Zero)
        self.polyhedral = self.equal | form.rows_in(Nonnegative)
        self.linear = self.polyhedral & (np.diff(A.indptr) == np.diff(self._matrix.indptr))
        arguments = np.flatnonzero(form.rows_in(ExponentialCone))[2::3]
        self.needed = np.unique(self._matrix[arguments[np.diff(self._matrix.indptr)[arguments] == 1]].indices)
        rows = np.flatnonzero(self.linear & (np.diff(A.indptr) == 1) & (form.b == 0))
        rows = rows[self.equal[rows] | (A.data[A.indptr[rows]] > 0)]
        self.barred, first = np.unique(A.indices[A.indptr[rows]], return_index=True)
        rows = rows[first]
        self._bars = sparse.csr_array(
            (1 / A.data[A.indptr[rows]], (np.arange(len(rows)), rows)), (len(rows), form.rows)
        )

    def __bool__(self) -> bool:
        return self.form.rows > 0

    @property
    def given(self) -> str:
        """What holds besides the stated constraints, for a message."""
        return "weights that are non-negative and sum to 1" + ("" if self.cap is None else ", with repeats=False")

    def on(self, chosen: Indices) -> ConicForm:
        """The balanced form in the weights of the `chosen` candidates, when all others are 0."""
        if not self:
            return ConicForm.everywhere(len(chosen))
        selection = sparse.csc_array((np.ones(len(chosen)), chosen, np.arange(len(chosen) + 1)), (self.m, len(chosen)))
        return presolved(self.form.substitute(selection), self._row_sums).balanced()

    def charges(self, held: ConstraintPoint | None) -> Floats | None:
        """What the multipliers charge for each candidate: ``charges @ weights <= 0`` for all allowed weights."""
        if held is None or not self:
            return None
        minorant = held.form.minorant(held.multipliers)
        assert minorant is not None
        return self._matrix.T @ (held.form.row_map.T @ minorant.multipliers) + minorant.offset

    def as_stated(self, held: ConstraintPoint, excess: Floats) -> ConstraintPoint:
        """`held`, mapped to the stated rows. Those that bar candidates cancel the `excess` of their scores."""
        bars = ConicForm.inequalities(sparse.csr_array((len(excess), held.form.n)), np.zeros(len(excess)))
        row_map = sparse.vstack([held.form.row_map, self._bars], format="csr")[:, : self.stated.rows]
        form = replace(ConicForm.stack(held.form, bars), row_map=row_map)
        return ConstraintPoint(form, held.point, np.r_[held.multipliers, excess])


def simplex(k: int) -> ConicForm:
    """Weights that are non-negative and sum to 1."""
    A = sparse.vstack([np.ones((1, k)), -sparse.eye_array(k)])
    return ConicForm.of(k, A, np.r_[1.0, np.zeros(k)], [Zero(1), Nonnegative(k)])


def nearest(form: ConicForm, weights: Floats) -> ConstraintPoint:
    """`weights`, with the auxiliary variables and the multipliers of the nearest point that the form allows."""
    k, identity = len(weights), sparse.eye_array(len(weights))
    A = sparse.hstack([sparse.vstack([identity, -identity]), -np.ones((2 * k, 1))])
    distance = ConicForm.of(k, A, np.r_[weights, -weights], [Nonnegative(2 * k)], np.r_[np.zeros(k), 1.0])
    found = minimize_quadratic(None, None, ConicForm.stack(form, distance), polish=False)
    return ConstraintPoint(form, np.r_[weights, found.auxiliary[:-1]], found.multipliers[: form.rows])
