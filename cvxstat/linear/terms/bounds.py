"""The constraints that bound one parameter each. Routes meet them exactly."""

from typing import Self

import numpy as np

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask


@record
class Bounds:
    """``floor <= θ <= ceiling``, read from a form's linear `rows` of the kind ``factor * θ[position] <= b``.

    `is_whole` if the form says nothing else.
    """

    floor: Floats
    ceiling: Floats
    is_whole: bool
    n_rows: int
    rows: Indices
    positions: Indices
    factors: Floats
    limits: Floats
    is_equality: Mask

    @classmethod
    def of(cls, form: ConicForm) -> Self:
        row, column, _ = form.entries
        counts = np.bincount(row, minlength=form.rows)
        is_equality = form.rows_in(Zero)
        is_linear = is_equality | form.rows_in(Nonnegative)
        is_bound = (counts[row] == 1) & is_linear[row] & (column < form.n)
        rows, positions = row[is_bound], column[is_bound]
        factors = form.A.data[form.A.data != 0][is_bound]
        limits = form.b[rows] / factors + 0.0
        floor, ceiling = np.full(form.n, -np.inf), np.full(form.n, np.inf)
        from_below = (factors < 0) | is_equality[rows]
        from_above = (factors > 0) | is_equality[rows]
        np.maximum.at(floor, positions[from_below], limits[from_below])
        np.minimum.at(ceiling, positions[from_above], limits[from_above])
        always_holds = (counts == 0) & is_linear & np.where(is_equality, form.b == 0, form.b >= 0)
        is_whole = len(rows) + always_holds.sum() == form.rows
        return cls(floor, ceiling, is_whole, form.rows, rows, positions, factors, limits, is_equality[rows])

    @cached_property
    def _has_repeats(self) -> bool:
        return bool(np.bincount(self.positions).max(initial=0) > 1)

    def multipliers(self, theta: Floats, slopes: Floats) -> Floats:
        """The multipliers of the form's rows that give the bounds these `slopes` at θ."""
        candidates = slopes[self.positions] / self.factors
        holds = (theta[self.positions] == self.limits) & ((candidates > 0) | self.is_equality)
        # Where a bound is stated twice, the first statement takes its price.
        chosen = np.flatnonzero(holds)
        if self._has_repeats:
            chosen = chosen[np.unique(self.positions[holds], return_index=True)[1]]
        multipliers = np.zeros(self.n_rows)
        multipliers[self.rows[chosen]] = candidates[chosen]
        return multipliers
