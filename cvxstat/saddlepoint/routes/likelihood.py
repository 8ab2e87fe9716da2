"""Minus the mean log-density of the rows, with its gradient and Hessian in standardised coordinates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.saddlepoint.density.inversion import Inversion, inversion_blocks
from cvxstat.saddlepoint.density.random_sum import RandomSum
from cvxstat.saddlepoint.density.saddle import Saddles
from cvxstat.saddlepoint.density.table import Interpolation, TableAxis
from cvxstat.saddlepoint.density.terms import RandomTerm, blocks
from cvxstat.saddlepoint.routes.basis import Basis
from cvxstat.saddlepoint.routes.newton import Derivatives

TABLE_SIZES = (400, 800, 3200, 12_800)
SMALL_TABLE_SIZES = (48, 72, 108, 162, 243, 364, 546)  # with interpolation of a higher degree, where rows are few
SMALL_TABLE_ERROR = 1e-4  # in the mean cost, where the table is too coarse for the density
MOST_ROWS_FOR_SMALL_TABLES = 10_000
POINTS_PER_EDGE = 30  # that the first small table needs, times its `sharpness`
ROWS_PER_POINT = 3  # with fewer, a table saves nothing


@record
class LikelihoodDerivatives(Derivatives):
    """An expansion, with each row's saddle point, and the slope and curvature of its cost in its residual."""

    saddle_points: Floats
    slopes: Floats
    curvatures: Floats
    table_size: int | None  # of the table that they came from

    @property
    def value_error(self) -> float:
        """A table interpolates the value and the gradient apart."""
        return SMALL_TABLE_ERROR if self.table_size in SMALL_TABLE_SIZES else 0.0


@dataclass
class _RowTotals:
    """The rows' total `cost`, with its `gradient` and `hessian` in the factors.

    `cross` sums each row's columns times its ``∂²f/∂factor ∂r``, and `by_row` holds t, ``∂f/∂r`` and ``∂²f/∂r²``.
    """

    cost: float
    gradient: Floats
    hessian: Floats
    cross: Floats
    by_row: Floats


@dataclass(frozen=True)
class RowLikelihood:
    """The objective as a function of z, which gives None outside the support.

    The density is the saddle-point approximation, unless it `is_corrected`. Where all rows share their terms, a row's
    cost depends on its residual alone. It can then be interpolated in a table of `table_size` points.
    """

    terms: Sequence[RandomTerm]
    basis: Basis
    is_corrected: bool = False
    table_size: int | None = None

    def table_sizes(self) -> list[int]:
        """Those that are worth trying, in turn. The saddle point is cheap enough to need only a first approach."""
        if not all(term.is_shared for term in self.terms):
            return []
        sizes = TABLE_SIZES if self.is_corrected else TABLE_SIZES[1:2]
        if self.is_corrected and len(self.basis.residuals) <= MOST_ROWS_FOR_SMALL_TABLES:
            sharpness = TableAxis.of(RandomSum.at(self.terms, self.basis.origin)).sharpness
            small = [size for size in SMALL_TABLE_SIZES if size >= POINTS_PER_EDGE * sharpness]
            sizes = (*small, *TABLE_SIZES[1:]) if small else sizes
        return [size for size in sizes if ROWS_PER_POINT * size < len(self.basis.residuals)]

    def outside(self, z: Floats) -> Indices:
        """The rows whose residual the model cannot produce."""
        total, r = self._random_parts(z)
        return np.flatnonzero(~total.contains(r))

    def __call__(self, z: Floats, near: Derivatives | None = None) -> LikelihoodDerivatives | None:
        total, r = self._random_parts(z)
        if not total.contains(r).all():
            return None
        Q = self.basis.Q
        shares = self.basis.shares
        p, m = Q.shape
        unit = total.unit
        to_factors = self._to_factors(unit)
        with np.errstate(all="ignore"):  # only a wild trial point overflows, and it is refused below
            if self.table_size:
                sums = self._tabulated_sums(total, r)
            else:
                guess = near.saddle_points * unit if isinstance(near, LikelihoodDerivatives) else None
                sums = self._sums(total, r, shares, Q, shares, guess)
            t, slopes, curvatures = sums.by_row / [[unit], [unit], [unit * unit]]
            gradient = sums.gradient @ to_factors
            gradient[:p] -= Q @ (shares * slopes)
            hessian = to_factors.T @ sums.hessian @ to_factors
            cross = sums.cross @ to_factors / unit
            hessian[:p] -= cross
            hessian[:, :p] -= cross.T
            weighted = shares * curvatures
            hessian[:p, :p] += sum((Q[:, rows] * weighted[rows]) @ Q[:, rows].T for rows in blocks(m, p))
        value = sums.cost + np.log(unit) + sum(np.sum(shares * term.log_mass) for term in self.terms)
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            return None
        return LikelihoodDerivatives(float(value), gradient, hessian, t, slopes, curvatures, self.table_size)

    def row_gradients(self, z: Floats, at: LikelihoodDerivatives) -> Floats:
        """The gradient of each row's own cost, unweighted: rows × coordinates."""
        total, r = self._random_parts(z)
        to_factors = self._to_factors(total.unit)
        points, spreads = _table(total, r, at.table_size) if at.table_size else (r, [])
        guess = None if spreads else at.saddle_points * total.unit
        parts = self._costs(total, points, guess)
        gradients = np.vstack([costs.factor_derivatives(np.ones(len(costs.t))).gradients.T for _, costs in parts])
        gradients = gradients @ to_factors
        if spreads:
            gradients = np.vstack([spread @ gradients for _, spread in spreads])
        gradients[:, : len(self.basis.Q)] -= (self.basis.Q * at.slopes).T
        return gradients

    def _random_parts(self, z: Floats) -> tuple[RandomSum, Floats]:
        """The rows' laws, and the values that they have to produce."""
        total = RandomSum.at(self.terms, self.basis.parameters(z))
        return total, self.basis.residuals_at(z) / total.unit

    def _to_factors(self, unit: float) -> Floats:
        return np.vstack([term.size[:, None] * self.basis.T[term.columns] for term in self.terms]) / unit

    def _costs(self, total: RandomSum, r: Floats, guess: Floats | None) -> Iterator[tuple[slice, Saddles | Inversion]]:
        density = Inversion if self.is_corrected else Saddles
        for rows in inversion_blocks(len(r), total) if self.is_corrected else blocks(len(r), total.n_factors):
            yield rows, density(total.rows(rows), r[rows], None if guess is None else guess[rows])

    def _sums(
        self, total: RandomSum, r: Floats, shares: Floats, Q: Floats, Q_shares: Floats, guess: Floats | None = None
    ) -> _RowTotals:
        k = total.n_factors
        sums = _RowTotals(0.0, np.zeros(k), np.zeros((k, k)), np.zeros((len(Q), k)), np.empty((3, len(r))))
        for rows, costs in self._costs(total, r, guess):
            derivatives = costs.factor_derivatives(shares[rows])
            sums.cost += costs.cost @ shares[rows]
            sums.gradient += derivatives.gradients @ shares[rows]
            sums.hessian += derivatives.hessian
            sums.cross += Q[:, rows] @ (derivatives.mixed * Q_shares[rows]).T
            sums.by_row[:, rows] = costs.t, costs.slope, costs.curvature
        return sums

    def _tabulated_sums(self, total: RandomSum, r: Floats) -> _RowTotals:
        """The sums over a table's points, each weighted by the rows around it."""
        assert self.table_size
        points, spreads = _table(total, r, self.table_size)
        shares = self.basis.shares
        point_shares = np.sum([shares[rows] @ spread for rows, spread in spreads], axis=0)
        point_columns = np.sum([(self.basis.Q[:, rows] * shares[rows]) @ spread for rows, spread in spreads], axis=0)
        sums = self._sums(total, points, point_shares, point_columns, np.ones(len(points)))
        return replace(sums, by_row=np.vstack([spread @ sums.by_row.T for _, spread in spreads]).T)


def _table(total: RandomSum, r: Floats, size: int) -> tuple[Floats, Interpolation]:
    return TableAxis.of(total).table(r, size, degree=9 if size in SMALL_TABLE_SIZES else 3)
