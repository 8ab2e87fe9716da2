"""Bell and McCaffrey's (2002) degrees of freedom, which say on how many units a sandwich variance really rests.

If the model is right, the HC2 variance of a contrast is a quadratic form in normal errors, with a matrix M that has a
row for each unit. Satterthwaite's degrees of freedom are ``trace(M)² / trace(M²)``.
"""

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
FEWEST_CONTRASTS = 16  # in a block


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
        is_of_clusters = is_exact and not self.units.are_rows
        length = BLOCK // (n_rows * rank) + 1 if is_of_clusters else IN_CACHE // (n_rows + 1) + FEWEST_CONTRASTS
        blocks = [slice(start, start + length) for start in range(0, len(directions), length)]
        if is_exact:
            exact = self._exact_for_clusters if is_of_clusters else self._exact_for_rows
            parts = [exact(directions[block]) for block in blocks]
        else:
            parts = [self._bound(directions[block], sampled[block]) for block in blocks]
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
        """The same for single rows z, where ``trace((U U')²)`` is a quadratic form with the matrix ``(z_i · z_j)²``."""
        units = self.units
        inflation = 1 / (1 - units.leverages)
        squares = np.square(self._loadings(directions))
        on_diagonal = (units.counts * inflation * (2 - inflation)) @ np.square(squares)
        squares *= (units.counts * inflation)[:, None]
        if len(squares) <= self.whitening.shape[1] ** 2 // 2:
            return on_diagonal + np.einsum("ic,ic->c", squares, self._squared_products @ squares)
        return on_diagonal + column_squares(self._outer_products.T @ squares)

    @cached_property
    def _squared_products(self) -> Floats:
        return np.square(self._whitened_rows @ self._whitened_rows.T)

    @cached_property
    def _outer_products(self) -> Floats:
        """The distinct entries of each ``z z'``, scaled so that their own products are the `_squared_products`."""
        first, second = np.triu_indices(self.whitening.shape[1])
        return self._whitened_rows[:, first] * self._whitened_rows[:, second] * np.where(first == second, 1, 2**0.5)

    @cached_property
    def _whitened_rows(self) -> Floats:
        rows = self.units.rows
        return rows if isinstance(rows, np.ndarray) else rows @ self.whitening


def hotelling_law(wishart_df: float, count: float) -> tuple[float, float]:
    """A factor and degrees of freedom ν, such that ``factor * Wald / count`` follows F(count, ν)."""
    df = wishart_df - count + 1
    return 1.0 if np.isinf(df) else df / wishart_df, df
