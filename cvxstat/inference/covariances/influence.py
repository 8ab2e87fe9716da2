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

LIGHT = 0.002  # units with less leverage than this leave over 500 degrees of freedom, so a bound will do for them
FEW_UNITS = 5000  # up to so many are all kept
EXACT_WORK = 4_000_000  # multiplications for each contrast, up to which all of M is used
BLOCK = 2**20  # entries
IN_CACHE = 2**16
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
        return np.add.reduceat(values, np.cumsum(self.heights) - self.heights)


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
        if not is_exact:
            return _by_blocks(lambda block: self._bound(directions[block], sampled[block]), len(directions), n_rows)
        if self.units.are_rows:
            return self._exact_for_rows(directions)
        length = BLOCK // (n_rows * rank) + 1
        parts = [
            self._exact_for_clusters(directions[start : start + length]) for start in range(0, len(directions), length)
        ]
        return np.concatenate([np.zeros(0), *parts])

    def joint_df(self, directions: Floats) -> float:
        """For orthonormal rows, those of the Wishart law that matches their covariance (Tipton, 2015), less one."""
        count = len(directions)
        units = self.units
        loadings = self._loadings(directions)
        traces = units.totals(np.square(loadings).sum(axis=1))
        squares = traces**2
        if not units.are_rows:
            parts = np.split(loadings, np.cumsum(units.heights)[:-1])
            squares = np.array([np.square(part.T @ part).sum() for part in parts])
        light = (count + 1) * self.lightest * max(count - units.counts @ traces, 0.0)
        spread = units.counts @ (squares + traces**2) + light
        return max(count * (count + 1) / spread - 1, 1.0) if spread else np.inf

    def score_changes(self, directions: Floats, step: Floats) -> Floats:
        """How each unit's score along these directions changes with a whitened step."""
        return self.units.totals(self._loadings(directions) * self._loadings(step[None]))

    def _loadings(self, directions: Floats) -> Floats:
        rows = self.units.rows
        return rows @ (directions.T if isinstance(rows, np.ndarray) else self.whitening @ directions.T)

    def _bound(self, directions: Floats, sampled: Floats) -> Floats:
        units = self.units
        loadings = self._loadings(directions)
        # M lies below the diagonal matrix of the inflated squares, which bounds trace(M²), exactly so for the mean of
        # a group. For a unit of high leverage that bound is far too large, since M holds little beside its diagonal.
        inflation = np.minimum(1 / (1 - units.leverages[:, None]), 2)
        squares = np.square(loadings, out=loadings)
        diagonal = units.totals(squares)
        light = np.maximum(sampled - units.counts @ diagonal, 0)
        if units.are_rows:
            heavy = (units.counts * inflation[:, 0]) @ np.square(squares, out=squares)
        else:
            heavy = units.counts @ (diagonal * units.totals(squares * inflation))
        return heavy + light * self.lightest / (1 - self.lightest)

    def _exact_for_clusters(self, directions: Floats) -> Floats:
        """``M = diag(inflated) - U U'``, where each unit's row of U is its rows, weighed by the adjusted loadings."""
        units = self.units
        loadings = self._loadings(directions)
        adjusted = loadings / np.sqrt(1 - units.leverages[:, None])
        diagonal = units.totals(np.square(loadings))
        inflated = units.totals(np.square(adjusted))
        U = units.totals(adjusted[:, :, None] * self._whitened_rows[:, None, :]).swapaxes(0, 1)
        U = U * np.sqrt(units.counts)[:, None]
        products = U @ U.swapaxes(1, 2) if U.shape[1] < U.shape[2] else U.swapaxes(1, 2) @ U
        return units.counts @ (inflated * (2 * diagonal - inflated)) + np.square(products).sum(axis=(1, 2))

    def _exact_for_rows(self, directions: Floats) -> Floats:
        """The same for single rows z, where ``trace((U U')²)`` is the squared norm of ``Σ inflated z z'``."""
        units, rows = self.units, self._whitened_rows
        inflation = 1 / (1 - units.leverages)
        weights = units.counts * inflation
        squared_norms = _norms_of_sums(rows, weights, len(directions))

        def exact(block: slice) -> Floats:
            squares = np.square(self._loadings(directions[block]))
            return squared_norms(directions[block], squares) + (weights * (2 - inflation)) @ np.square(squares)

        return _by_blocks(exact, len(directions), len(rows))

    @cached_property
    def _whitened_rows(self) -> Floats:
        rows = self.units.rows
        return rows if isinstance(rows, np.ndarray) else rows @ self.whitening


def _norms_of_sums(rows: Floats, weights: Floats, count: int) -> Callable[[Floats, Floats], Floats]:
    """From some of `count` directions d and their ``(z · d)²`` to ``‖Σ weight (z · d)² z z'‖²``, over the `rows` z.

    The three ways differ only in the order of their products.
    """
    n_pairs = rows.shape[1] * (rows.shape[1] + 1) // 2
    if len(rows) <= n_pairs:
        form = np.square(rows @ rows.T) * weights * weights[:, None]
        return lambda _, squares: np.einsum("ic,ic->c", squares, form @ squares)
    if count <= n_pairs:
        pairs = _pairs(rows * weights[:, None] ** (1 / 2))
        return lambda _, squares: column_squares(pairs.T @ squares)
    pairs = _pairs(rows * weights[:, None] ** (1 / 4))
    fourth_moments = pairs.T @ pairs
    return lambda directions, _: column_squares(fourth_moments @ _pairs(directions).T)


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
