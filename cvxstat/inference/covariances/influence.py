"""Bell and McCaffrey's (2002) degrees of freedom, which say on how many units a sandwich variance really rests.

If the model is right, the HC2 variance of a contrast is a quadratic form in normal errors, with a matrix M that has a
row for each unit. Satterthwaite's degrees of freedom are ``trace(M)² / trace(M²)``.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit, column_squares, dense
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import as_matrix

LIGHT = 0.002  # units with less leverage than this leave over 500 degrees of freedom, so a bound will do for them
FEW_UNITS = 5000  # up to so many are all kept
EXACT_WORK = 4_000_000  # multiplications for each contrast, up to which all of M is used
ENTRY_COST = 60  # multiplications in a matrix product that take as long as the passes over one loading
IN_CACHE = 2**16  # entries
FEWEST_CONTRASTS = 32  # in a block


@record
class InfluentialUnits:
    """Rows or clusters, as `heights` consecutive rows each, which are orthogonal within a unit.

    Dense `rows` are whitened, so that their squared lengths are the `leverages`. Sparse ones have yet to be.
    """

    rows: Explicit
    leverages: Floats
    heights: Indices
    counts: Floats

    @classmethod
    def joined(cls, parts: "list[InfluentialUnits]", rank: int) -> Self:
        if not parts:
            return cls(np.zeros((0, rank)), np.zeros(0), np.zeros(0, int), np.zeros(0))
        rows = [part.rows for part in parts]
        return cls(
            np.vstack([dense(part) for part in rows])
            if isinstance(rows[0], np.ndarray)
            else sparse.vstack(rows, format="csr"),
            np.concatenate([part.leverages for part in parts]),
            np.concatenate([part.heights for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @property
    def are_rows(self) -> bool:
        return len(self.heights) == len(self.leverages)

    def totals(self, values: Floats) -> Floats:
        """The sum over each unit's rows, along the first axis."""
        if self.are_rows:
            return values
        return self.weighing(np.ones(len(values))) @ values

    def weighing(self, weights: Floats) -> sparse.csr_array:
        """The matrix that takes weighted `totals`."""
        return sparse.csr_array((weights, np.arange(len(weights)), np.append(0, np.cumsum(self.heights))))


@record
class Influence:
    """The influential `units` of a sandwich. All others have a leverage of at most `lightest`."""

    units: InfluentialUnits
    lightest: float
    whitening: Floats

    def inverse_df(self, directions: Floats, sampled: Floats) -> Floats:
        """``trace(M²)`` for contrasts that are unit rows in whitened coordinates. `sampled` is each one's trace."""
        n_rows, rank = self.units.rows.shape[0], self.whitening.shape[1]
        n_units = len(self.units.heights)
        is_exact = not self.lightest and n_rows * rank + n_units * rank * min(n_units, rank) <= EXACT_WORK
        n_pairs = rank * (rank + 1) // 2
        count = len(directions)
        if n_rows and (n_units + count) * n_pairs**2 < count * n_rows * (rank + ENTRY_COST):
            return self._by_quartic_form(directions, sampled, is_exact)
        if not is_exact:
            return _by_blocks(lambda block: self._bound(directions[block], sampled[block]), count, n_rows)
        if self.units.are_rows:
            return self._exact_for_rows(directions)
        return np.array([self._exact_for_clusters(direction) for direction in directions])

    def joint_df(self, directions: Floats) -> float:
        """For orthonormal rows, those of the Wishart law that matches their covariance (Tipton, 2015), less one."""
        count = len(directions)
        units = self.units
        if units.are_rows:
            moves = self._moves(directions)
            blocks = row_blocks(len(units.heights), count)
            traces = np.concatenate([np.zeros(0), *(column_squares((units.rows[rows] @ moves).T) for rows in blocks)])
            squares = traces**2
        else:
            parts = np.split(self._loadings(directions), np.cumsum(units.heights)[:-1])
            traces = np.array([np.square(part).sum() for part in parts])
            squares = np.array([np.square(part.T @ part).sum() for part in parts])
        light = (count + 1) * self.lightest * max(count - units.counts @ traces, 0.0)
        spread = units.counts @ (squares + traces**2) + light
        return max(count * (count + 1) / spread - 1, 1.0) if spread else np.inf

    def score_changes(self, directions: Floats, step: Floats) -> Floats:
        """The sum of the outer products of how the units' scores along these directions change with a whitened step."""
        if not self.units.are_rows:
            changes = self.units.totals(self._loadings(directions) * self._loadings(step[None]))
            return (changes.T * self.units.counts) @ changes
        moves = self._moves(directions)
        weights = self.units.counts * self._loadings(step[None])[:, 0] ** 2
        return moves.T @ (as_matrix(self.units.rows).gram(weights) @ moves)

    def _moves(self, directions: Floats) -> Floats:
        return directions.T if isinstance(self.units.rows, np.ndarray) else self.whitening @ directions.T

    def _loadings(self, directions: Floats) -> Floats:
        return self.units.rows @ self._moves(directions)

    def _bound(self, directions: Floats, sampled: Floats) -> Floats:
        units = self.units
        loadings = self._loadings(directions)
        inflation = self._bounded_inflation[:, None]
        squares = np.square(loadings, out=loadings)
        diagonal = units.totals(squares)
        light = np.maximum(sampled - units.counts @ diagonal, 0)
        if units.are_rows:
            heavy = (units.counts * inflation[:, 0]) @ np.square(squares, out=squares)
        else:
            heavy = units.counts @ (diagonal * units.totals(squares * inflation))
        return heavy + light * self.lightest / (1 - self.lightest)

    @property
    def _bounded_inflation(self) -> Floats:
        # M lies below the diagonal matrix of the inflated squares, which bounds trace(M²), exactly so for the mean of
        # a group. For a unit of high leverage that bound is far too large, since M holds little beside its diagonal.
        return np.minimum(1 / (1 - self.units.leverages), 2)

    def _exact_for_clusters(self, direction: Floats) -> float:
        """``M = diag(inflated) - U U'``, where each unit's row of U is its rows, weighed by the adjusted loadings."""
        units = self.units
        loadings = self._whitened_rows @ direction
        adjusted = loadings / np.sqrt(1 - units.leverages)
        weighing = units.weighing(adjusted)
        diagonal = weighing @ (adjusted * (1 - units.leverages))
        inflated = weighing @ adjusted
        U = (weighing @ self._whitened_rows) * np.sqrt(units.counts)[:, None]
        products = U @ U.T if len(U) < U.shape[1] else U.T @ U
        return units.counts @ (inflated * (2 * diagonal - inflated)) + np.square(products).sum()

    def _by_quartic_form(self, directions: Floats, sampled: Floats, is_exact: bool) -> Floats:
        """The same value or bound for many contrasts: both are quadratic in the `_pairs` of a direction."""
        units = self.units
        shares = self._shares(np.ones(len(units.leverages)))
        if is_exact:
            inflation = 1 / (1 - units.leverages)
            inflated = self._shares(inflation)
            adjusted = self._shares(np.sqrt(inflation))
            squares = _as_sandwich(adjusted.T @ adjusted, directions.shape[1])
            form = inflated.T @ (2 * shares - inflated) + squares.T @ squares
        else:
            form = shares.T @ self._shares(self._bounded_inflation)
        total = np.sqrt(units.counts) @ shares

        def inverse_df(block: slice) -> Floats:
            pairs = _pairs(directions[block])
            light = np.maximum(sampled[block] - pairs @ total, 0)
            return np.vecdot(pairs @ form, pairs) + light * self.lightest / (1 - self.lightest)

        return _by_blocks(inverse_df, len(directions), len(form))

    def _shares(self, weights: Floats) -> Floats:
        """For each unit, the weighted sum of its rows' `_pairs`, times the root of its count."""
        units, rows = self.units, self._whitened_rows
        weights = weights * np.repeat(np.sqrt(units.counts), units.heights)
        if units.are_rows:
            return _pairs(rows) * weights[:, None]
        first, second = np.triu_indices(rows.shape[1])
        sums = [(units.weighing(weights * column) @ rows)[:, j:] for j, column in enumerate(rows.T)]
        return np.hstack(sums) * np.where(first == second, 1, 2**0.5)

    def _exact_for_rows(self, directions: Floats) -> Floats:
        """The same for single rows z, where ``trace((U U')²)`` is the squared norm of ``Σ inflated z z'``."""
        units, rows = self.units, self._whitened_rows
        inflation = 1 / (1 - units.leverages)
        weights = units.counts * inflation
        squared_norms = _norms_of_sums(rows, weights)

        def exact(block: slice) -> Floats:
            squares = np.square(self._loadings(directions[block]))
            return squared_norms(squares) + (weights * (2 - inflation)) @ np.square(squares)

        return _by_blocks(exact, len(directions), len(rows))

    @cached_property
    def _whitened_rows(self) -> Floats:
        rows = self.units.rows
        return rows if isinstance(rows, np.ndarray) else rows @ self.whitening


def _norms_of_sums(rows: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """From some directions' ``(z · d)²`` to ``‖Σ weight (z · d)² z z'‖²``, over the `rows` z, in the quicker order."""
    if len(rows) <= rows.shape[1] * (rows.shape[1] + 1) // 2:
        form = np.square(rows @ rows.T) * weights * weights[:, None]
        return lambda squares: np.einsum("ic,ic->c", squares, form @ squares)
    pairs = _pairs(rows * weights[:, None] ** (1 / 2))
    return lambda squares: column_squares(pairs.T @ squares)


def _as_sandwich(gram: Floats, size: int) -> Floats:
    """From ``Σ h h'``, where h holds the pairs of a symmetric H, to the matrix of ``D ↦ Σ H D H`` on pairs."""
    first, second = np.triu_indices(size)
    lengths = np.where(first == second, 1, 2**0.5)
    lengths = np.outer(lengths, lengths)
    place = np.zeros((size, size), np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    products = gram / lengths
    straight = products[place[np.ix_(first, first)], place[np.ix_(second, second)]]
    crossed = products[place[np.ix_(first, second)], place[np.ix_(second, first)]]
    return (straight + crossed) / 2 * lengths


def _pairs(rows: Floats) -> Floats:
    """The distinct entries of each ``z z'``, scaled so that ``_pairs(y) · _pairs(z) = (y · z)²``."""
    first, second = np.triu_indices(rows.shape[1])
    columns = np.ascontiguousarray(rows.T)
    pairs = columns[first]
    pairs *= columns[second]
    pairs *= np.where(first == second, 1, 2**0.5)[:, None]
    return pairs.T


def _by_blocks(function: Callable[[slice], Floats], n_contrasts: int, n_rows: int) -> Floats:
    length = IN_CACHE // (n_rows + 1) + FEWEST_CONTRASTS
    parts = [function(slice(start, start + length)) for start in range(0, n_contrasts, length)]
    return np.concatenate([np.zeros(0), *parts])


def hotelling_law(wishart_df: float, count: float) -> tuple[float, float]:
    """A factor and degrees of freedom ν, such that ``factor * Wald / count`` follows F(count, ν)."""
    df = wishart_df - count + 1
    return 1.0 if np.isinf(df) else df / wishart_df, df
