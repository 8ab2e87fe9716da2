"""Units for the rows and variables of a conic form, in which a solver sees numbers of size 1.

A constraint's constants say how large its auxiliary variables may be: ``t <= 100`` gives t the size 100, and then
``‖x‖² <= t`` gives x the size 10. Sizes spread in this way from the constants, and then from x to whatever is left.
They only guide the routes. No bound, status or error rests on them.
"""

from typing import Self, TypeVar

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import ExponentialCone, Semidefinite
from cvxstat.conic.cones.base import filled, positive
from cvxstat.conic.data import ConicData
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import Explicit

Rows = TypeVar("Rows", bound=Explicit)


@record
class RowScaling:
    """A map W of the rows that takes each cone to itself.

    It multiplies by `factors`, and then subtracts `shifts` times the next row from each of the `shifted` rows. That
    turns ``x <= log z`` into ``x - log s <= log(z / s)``.
    """

    factors: Floats
    shifted: Indices
    shifts: Floats

    @classmethod
    def of(cls, form: ConicData, terms: Floats) -> Self:
        """The scaling that gives size 1 to rows whose terms have these sizes."""
        if form.is_polyhedral:
            return cls.diagonal(1 / positive(terms))
        sizes = np.concatenate([cone.evened(part) for cone, part in form.blocks(terms)])
        shifted = np.flatnonzero(form.rows_in(ExponentialCone))[::3]
        return cls(1 / sizes, shifted, np.log(sizes[shifted + 2] / sizes[shifted + 1]))

    @classmethod
    def diagonal(cls, factors: Floats) -> Self:
        return cls(factors, np.zeros(0, int), np.zeros(0))

    def matrix(self) -> sparse.csr_array:
        n = len(self.factors)
        diagonal = sparse.csr_array((self.factors, np.arange(n), np.arange(n + 1)), shape=(n, n))
        if not len(self.shifted):
            return diagonal
        entries = self.shifts * self.factors[self.shifted + 1]
        return diagonal - sparse.csr_array((entries, (self.shifted, self.shifted + 1)), shape=(n, n))

    def apply(self, rows: Rows) -> Rows:
        """``W @ rows``, for a slack or a matrix."""
        if not isinstance(rows, np.ndarray):
            return self.matrix() @ rows
        scaled = rows.T * self.factors
        if len(self.shifted):
            scaled[..., self.shifted] -= self.shifts * scaled[..., self.shifted + 1]
        return scaled.T

    def to_scaled(self, multipliers: Floats) -> Floats:
        """The multipliers of the scaled rows, from those of the given ones."""
        z = multipliers / self.factors
        z[self.shifted + 1] += self.shifts * z[self.shifted]
        return z

    def from_scaled(self, multipliers: Floats) -> Floats:
        """The multipliers of the given rows, from those of the scaled ones."""
        z = multipliers.copy()
        z[self.shifted + 1] -= self.shifts * z[self.shifted]
        return z * self.factors


@record
class SizedData(ConicData):
    """Conic data that keep their units, once those are worked out."""

    @cached_property
    def sizes(self) -> Floats:
        """Typical sizes for a point, when x has size 1."""
        return column_sizes(self)

    @cached_property
    def scaling(self) -> RowScaling:
        """The scaling that gives each row size 1, when x has size 1."""
        return row_scaling(self, self.sizes)


def row_scaling(form: ConicData, sizes: Floats) -> RowScaling:
    """The scaling that gives each row size 1, when x and the auxiliary variables have these `sizes`."""
    return RowScaling.of(form, _largest_terms(form, sizes, np.abs(form.b)))


def column_sizes(form: ConicData, x_sizes: Floats | float = 1.0) -> Floats:
    """The sizes of x, as given, followed by those of the auxiliary variables."""
    sizes = _from_constants(form, np.full(form.n_auxiliary, np.nan))[0] if form.n_auxiliary else np.empty(form.n)
    sizes[: form.n] = x_sizes
    return _from_x(form, sizes, form.b != 0)


def tight_sizes(form: ConicData, x_sizes: Floats) -> Floats:
    """Like `column_sizes`, but with auxiliary variables only as large as x needs them, whatever room they are given."""
    sizes = np.concatenate([x_sizes, np.full(form.n_auxiliary, np.nan)])
    return _from_x(form, sizes, _has_x(form) | _is_curved(form))


def _has_x(form: ConicData) -> Mask:
    row, column, _ = form.entries
    return np.bincount(row[column < form.n], minlength=form.rows) > 0


def _is_curved(form: ConicData) -> Mask:
    return np.bincount(form.member_of)[form.member_of] > 1


def _from_x(form: ConicData, sizes: Floats, has_constant: Mask) -> Floats:
    """The sizes, with those that are NaN filled in from the others, and from the constants that count."""
    while np.isnan(sizes).any():
        rows = _inferred(form, _known_rows(form, sizes, has_constant))
        for proposal in (_as_inferred, _tied_diagonals, _even_cones, _even_exponentials):
            votes = _fitted_sizes(form, proposal(form, rows))
            if (np.isnan(sizes) & (votes > 0)).any():
                sizes = filled(sizes, votes)
                break
        else:
            sizes[np.isnan(sizes)] = 1.0
    return sizes


def natural_sizes(form: ConicData, objective_size: float) -> Floats:
    """For each entry of x, the size at which it fills a cone or makes a cost as large as the objective; else NaN."""
    cost = np.abs(form.c[form.n :])
    _, rows = _from_constants(form, objective_size / np.where(cost > 0, cost, np.nan))
    return least_sizes(form, np.maximum(rows, np.abs(form.b)))[: form.n]


def smallest_sizes(form: ConicData) -> Floats:
    """For each entry of x, the least size, from 1 down, at which it has as much weight in a row as the constant."""
    return np.fmin(least_sizes(form, np.abs(form.b))[: form.n], 1.0)


def largest_sizes(form: ConicData) -> Floats:
    """For each entry of x, the greatest size, from 1 up, at which it has as much weight in a row as the constants."""
    rows = np.fmax(_from_constants(form, np.full(form.n_auxiliary, np.nan))[1], np.abs(form.b))
    row, column, magnitude = form.entries
    own = column < form.n
    weights = np.bincount(row[own], magnitude[own], form.rows)
    sizes = np.ones(form.n)
    np.maximum.at(sizes, column[own], rows[row[own]] / weights[row[own]])
    return sizes


def _from_constants(form: ConicData, auxiliary: Floats) -> tuple[Floats, Floats]:
    """The sizes of columns and rows that follow from these `auxiliary` sizes and from the rows without x."""
    has_x = _has_x(form)
    curved = _is_curved(form)
    sizes = np.concatenate([np.full(form.n, np.nan), auxiliary])
    while True:
        rows = _known_rows(form, sizes, (form.b != 0) & ~has_x)
        rows[has_x & curved] = np.nan  # only the rest of its cone can limit such a row
        rows = _inferred(form, rows)
        votes = least_sizes(form, rows)
        votes[: form.n] = np.nan
        if not (np.isnan(sizes) & (votes > 0)).any():
            return sizes, rows
        sizes = filled(sizes, votes)


def _largest_terms(form: ConicData, sizes: Floats, least: Floats) -> Floats:
    row, column, magnitude = form.entries
    terms = least.copy()
    np.maximum.at(terms, row, magnitude * sizes[column])
    return terms


def _known_rows(form: ConicData, sizes: Floats, has_constant: Mask) -> Floats:
    """Each row's largest known term; NaN if it has none, and 0 if it has no terms at all."""
    terms = _largest_terms(form, np.nan_to_num(sizes), np.abs(form.b) * has_constant)
    return np.where((terms > 0) | form.is_empty, terms, np.nan)


def _inferred(form: ConicData, rows: Floats) -> Floats:
    if form.is_polyhedral:
        return rows
    with np.errstate(all="ignore"):
        return np.concatenate([cone.inferred(part) for cone, part in form.blocks(rows)])


def _fitted_sizes(form: ConicData, rows: Floats) -> Floats:
    """For each column, the size that best fills the known rows. Least squares ignores entries that are noise."""
    row, column, magnitude = form.entries
    weights = np.where(rows[row] > 0, magnitude, 0)
    width = form.A.shape[1]
    total = np.bincount(column, weights * magnitude, width)
    return np.bincount(column, weights * np.nan_to_num(rows)[row], width) / positive(total.astype(float))


def least_sizes(form: ConicData, rows: Floats) -> Floats:
    """For each column, the least size at which it would fill a known row."""
    row, column, magnitude = form.entries
    votes = np.full(form.A.shape[1], np.nan)
    np.fmin.at(votes, column, np.where(rows > 0, rows, np.nan)[row] / magnitude)
    return votes


def _as_inferred(form: ConicData, rows: Floats) -> Floats:
    return rows


def _tied_diagonals(form: ConicData, rows: Floats) -> Floats:
    """In ``log_det``, entries (i, i) and (i, j) are one auxiliary variable, which so takes its size from (j, j)."""
    rows = rows.copy()
    for cone, sizes, indices in form.blocks(rows, np.arange(form.rows)):
        if isinstance(cone, Semidefinite) and np.isnan(sizes).any():
            i, j = cone.positions
            auxiliary = abs(form.A[indices][:, form.n :])
            own = auxiliary[np.flatnonzero(i == j)[i]]
            diagonal = sizes[i == j]
            tied = ((own * auxiliary).sum(axis=1) > 0) & np.isnan(diagonal[i]) & (diagonal[j] > 0)
            ratio = own[tied].sum(axis=1) / auxiliary[tied].sum(axis=1)
            sizes[np.flatnonzero(i == j)[i[tied]]] = diagonal[j[tied]] * ratio**2
    return rows


def _even_cones(form: ConicData, rows: Floats) -> Floats:
    """An exponential cone's rows say least about each other, so they are the last to be guessed."""
    return np.where(form.rows_in(ExponentialCone), rows, _even_exponentials(form, rows))


def _even_exponentials(form: ConicData, rows: Floats) -> Floats:
    """Each unknown row is as large as the largest of its cone."""
    return filled(rows, np.fmax.reduceat(rows, form.heads)[form.member_of]) if form.rows else rows
