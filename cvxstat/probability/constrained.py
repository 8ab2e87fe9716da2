"""A model with the user's constraints, as the routes and the certificate see it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.probability.centring import large_offsets, without_offsets
from cvxstat.probability.model import MassModel
from cvxstat.probability.objectives import Box

CROSSED_BY_ROUNDING = 1e-12  # of a bound: one that passes the opposite bound by less is no conflict


class MassProposal(NamedTuple):
    """Masses, with the auxiliary variables and a guess at the multipliers of a constrained model's form."""

    x: Floats
    auxiliary: Floats
    multipliers: Floats


class EntryBounds(NamedTuple):
    """Entries of the form whose rows say no more than ``coefficient * x[column] <= coefficient * bound``, or ``==``."""

    row: Indices
    column: Indices
    coefficient: Floats
    bound: Floats
    is_equality: Mask


@dataclass(frozen=True)
class ConstrainedModel:
    """The model, and the conic form of the user's constraints."""

    model: MassModel
    stated: ConicForm

    @cached_property
    def form(self) -> ConicForm:
        """The totals, and then the user's rows, without their `offsets`."""
        return without_offsets(self._stacked, self.offsets, self.model.totals[self.model.grand_total_rows].sum())

    @cached_property
    def offsets(self) -> Floats:
        """The multiple of the grand total that is taken from each row."""
        return large_offsets(self._stacked) if self.model.grand_total_rows.any() else np.zeros(self._stacked.rows)

    @cached_property
    def _stacked(self) -> ConicForm:
        return ConicForm.stack(self.model.form, self.stated) if self.stated.rows else self.model.form

    @cached_property
    def bounds(self) -> EntryBounds:
        """The rows with one entry, and those that hold a sum of non-negative masses at 0."""
        form = self.form
        is_equality = form.rows_in(Zero)
        is_linear = is_equality | form.rows_in(Nonnegative)
        rows = np.flatnonzero(is_linear & ((np.diff(form.A.indptr) == 1) | (form.b == 0)))
        part = form.A[rows].tocoo()
        part.eliminate_zeros()
        row, column = rows[part.row], part.col.astype(np.intp)

        def in_every_entry(holds: Mask) -> Mask:
            return np.bincount(row, ~holds, form.rows) == 0

        is_mass = column < form.n
        starts_at_zero = is_mass & (self.model.box.lower.take(column, mode="clip") == 0)
        is_single = (np.bincount(row, minlength=form.rows) == 1) & in_every_entry(is_mass)
        has_one_sign = in_every_entry(part.data > 0) | (is_equality & in_every_entry(part.data < 0))
        kept = (is_single | (has_one_sign & in_every_entry(starts_at_zero)))[row]
        row, coefficient = row[kept], part.data[kept]
        return EntryBounds(row, column[kept], coefficient, form.b[row] / coefficient, is_equality[row])

    @cached_property
    def box(self) -> Box:
        """The model's box, narrowed by those rows."""
        bounds = self.bounds
        lower, upper = self.model.box.lower.copy(), self.model.box.upper.copy()
        from_below = bounds.is_equality | (bounds.coefficient < 0)
        from_above = bounds.is_equality | (bounds.coefficient > 0)
        np.maximum.at(lower, bounds.column[from_below], bounds.bound[from_below])
        np.minimum.at(upper, bounds.column[from_above], bounds.bound[from_above])
        is_rounding = np.isclose(lower, upper, rtol=CROSSED_BY_ROUNDING, atol=0)
        return Box(np.where(is_rounding, np.minimum(lower, upper), lower), upper)

    @cached_property
    def is_coupling(self) -> Mask:
        """The rows that the box does not express, and that do not hold whatever the point."""
        form = self.form
        is_constant = form.magnitudes @ np.ones(form.A.shape[1]) == 0
        holds = (form.rows_in(Zero) & (form.b == 0)) | (form.rows_in(Nonnegative) & (form.b >= 0))
        return (np.bincount(self.bounds.row, minlength=form.rows) == 0) & ~(is_constant & holds)
