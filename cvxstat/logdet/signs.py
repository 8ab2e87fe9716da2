"""The user's constraints that only fix the sign of an entry, which the penalty takes over, and their prices."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.constraints import Constraints, Prices
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats
from cvxstat.logdet.certificate import Verdict
from cvxstat.logdet.matrices import diagonal_unit
from cvxstat.logdet.penalty import Slopes


class Signs:
    """Splits `constraints` into rows ``a S_ij <= 0`` or ``== 0``, which join `penalty` in `slopes`, and the `rest`.

    Where the penalty acts on another matrix than the constraints do, it cannot `take_over` any.
    """

    def __init__(self, constraints: Constraints, penalty: Slopes, take_over: bool = True) -> None:
        self.constraints = constraints
        self.penalty = penalty
        self.slopes = penalty
        self.rest: ConicForm | None = None
        if not constraints:
            return
        form = constraints.form
        row, column, _ = form.entries
        is_equality = form.rows_in(Zero)
        is_linear = is_equality | form.rows_in(Nonnegative)
        is_single = np.bincount(row, minlength=form.rows) == 1
        is_sign = (is_linear & is_single & (form.b == 0))[row] & (column < form.n) & take_over
        rows = row[is_sign]
        i, j = np.divmod(column[is_sign], len(penalty.low))
        a = form.A.sum(axis=1)[rows]

        is_off_diagonal = i != j
        holds_anyway = (a < 0) & ~is_equality[rows]  # of a diagonal entry, which is positive
        kept = np.ones(form.rows, bool)
        kept[rows[is_off_diagonal | holds_anyway]] = False
        if (rest := form.only(kept).without_idle_rows()).rows:
            self.rest = ConicForm.of(rest.n, rest.A, rest.b, rest.cones)
            self._rest_map = rest.row_map

        self._rows = rows[is_off_diagonal]
        self._a = a[is_off_diagonal]
        self._is_equality = is_equality[self._rows]
        self._i = np.minimum(i, j)[is_off_diagonal]
        self._j = np.maximum(i, j)[is_off_diagonal]
        self.slopes = Slopes(penalty.low.copy(), penalty.high.copy())
        for slope, sign in (self.slopes.low, -1), (self.slopes.high, 1):
            forbids = self._is_equality | (sign * self._a > 0)
            slope[self._i[forbids], self._j[forbids]] = sign * np.inf
            slope[self._j[forbids], self._i[forbids]] = sign * np.inf

    def prices(self, verdict: Verdict) -> Prices:
        """Each named constraint's multiplier, through a form that holds each row's slack at the answer."""
        if not self.constraints:
            return self.constraints.prices(ConicForm.everywhere(0), np.zeros(0), np.zeros(0))
        proposal = verdict.proposal
        deviations = diagonal_unit(proposal.precision)
        unit = deviations[self._i] * deviations[self._j]
        multipliers = self._multipliers(verdict.dual.slope) * np.sign(self._a) * unit
        slack = np.abs(proposal.precision[self._i, self._j]) / unit
        row_map = sparse.diags_array(1 / (np.abs(self._a) * unit)) @ self.constraints.form.row_map[self._rows]
        cones = [Zero(int(self._is_equality.sum())), Nonnegative(int((~self._is_equality).sum()))]
        if self.rest is not None and proposal.rows is not None:
            stated = proposal.rows.stated
            multipliers = np.r_[multipliers, proposal.multipliers]
            slack = np.r_[slack, stated.slack(proposal.point())]
            row_map = sparse.vstack([row_map, stated.row_map @ self._rest_map])
            cones = [*cones, *stated.cones]
        at_answer = ConicForm.of(0, sparse.csr_array((len(slack), 0)), slack, cones)
        at_answer = replace(at_answer, row_map=sparse.csr_array(row_map))
        return self.constraints.prices(at_answer, np.zeros(0), multipliers, at=verdict.evaluation)

    def _multipliers(self, slope: Floats) -> Floats:
        """Each row's share of the slope that the penalty cannot supply. Rows on the same entry share it equally."""
        surplus = 2 * (slope - self.penalty.clip(slope))[self._i, self._j]
        is_active = self._is_equality | (surplus * self._a > 0)
        _, entry = np.unique(self._i * len(slope) + self._j, return_inverse=True)
        return surplus * is_active / np.maximum(np.bincount(entry, is_active)[entry], 1)
