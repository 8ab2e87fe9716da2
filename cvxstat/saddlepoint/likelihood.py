"""Minus the approximate log-likelihood per row, with its gradient and Hessian in standardised coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cvxstat.core.types import Array
from cvxstat.saddlepoint.basis import Basis
from cvxstat.saddlepoint.newton import Expansion
from cvxstat.saddlepoint.saddle import RandomSum, Saddles
from cvxstat.saddlepoint.terms import Term, blocks

NODES = 1024
NODE_SCALE = 4.0  # nodes are evenly spaced out to about this many times the largest factor
# The cubics that are 1 at one of the nodes -1, 0, 1 and 2, and 0 at the others, by increasing power.
_CUBICS = np.linalg.inv(np.vander([-1.0, 0.0, 1.0, 2.0], increasing=True))


@dataclass(frozen=True)
class RowExpansion(Expansion):
    """An expansion, with each row's saddle point."""

    saddle_points: Array


def random_sum(terms: Sequence[Term], theta: Array) -> tuple[RandomSum, float]:
    """The rows' random parts at the parameters `theta`, in a unit that keeps their powers in range; and that unit."""
    factors = [theta[term.columns] * term.size for term in terms]
    unit = max(float(np.abs(part).max()) for part in factors) or 1.0
    return RandomSum(terms, [part / unit for part in factors]), unit


@dataclass(frozen=True)
class Likelihood:
    """The objective as a function of z, which gives None outside the support.

    Where all rows share their terms, a row's cost depends on its residual alone. It can then be `tabulated` on a grid
    and interpolated, which is far cheaper on many rows and nearly exact.
    """

    terms: Sequence[Term]
    basis: Basis
    tabulated: bool = False

    @property
    def is_worth_tabulating(self) -> bool:
        return len(self.basis.residuals) > 4 * NODES and all(term.is_shared for term in self.terms)

    def outside(self, z: Array) -> Array:
        """The rows whose residual the model cannot produce."""
        total, unit = random_sum(self.terms, self.basis.parameters(z))
        return np.flatnonzero(~total.contains(self.basis.residuals_at(z) / unit))

    def __call__(self, z: Array, near: RowExpansion | None = None) -> RowExpansion | None:
        total, unit = random_sum(self.terms, self.basis.parameters(z))
        r, Q = self.basis.residuals_at(z) / unit, self.basis.Q
        p, m = Q.shape
        if not total.contains(r).all():
            return None
        to_factors = np.vstack([term.size[:, None] * self.basis.T[term.columns] for term in self.terms]) / unit
        with np.errstate(all="ignore"):  # only a wild trial point overflows, and it is refused below
            if self.tabulated:
                sums = _tabulated_sums(total, r, Q)
            else:
                sums = _sums(total, r, np.ones(m), Q, None if near is None else near.saddle_points * unit)
            t, slopes, curvatures = sums.by_row
            gradient, hessian = sums.pull @ to_factors, to_factors.T @ sums.bend @ to_factors
            gradient[:p] -= Q @ slopes / unit
            cross = sums.cross @ to_factors / unit
            hessian[:p] -= cross
            hessian[:, :p] -= cross.T
            curvatures = curvatures / unit / unit
            hessian[:p, :p] += sum((Q[:, rows] * curvatures[rows]) @ Q[:, rows].T for rows in blocks(m, p))
        value = (sums.cost + sum(term.log_mass for term in self.terms)) / m + np.log(unit)
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            return None
        return RowExpansion(value, gradient / m, hessian / m, t / unit)


@dataclass
class _Sums:
    """The rows' total `cost`, with its gradient (`pull`) and Hessian (`bend`) in the factors.

    `cross` sums each row's loads times its ``∂²f/∂a∂r``, and `by_row` holds t, ``∂f/∂r`` and ``∂²f/∂r²``.
    """

    cost: float
    pull: Array
    bend: Array
    cross: Array
    by_row: Array


def _sums(total: RandomSum, r: Array, weights: Array, loads: Array, guess: Array | None = None) -> _Sums:
    k = sum(map(len, total.factors))
    sums = _Sums(0.0, np.zeros(k), np.zeros((k, k)), np.zeros((len(loads), k)), np.empty((3, len(r))))
    for rows in blocks(len(r), k):
        saddles = Saddles(total.rows(rows), r[rows], None if guess is None else guess[rows])
        pull, bend, mixed = saddles.factor_derivatives(weights[rows])
        sums.cost += saddles.cost @ weights[rows]
        sums.pull += pull
        sums.bend += bend
        sums.cross += loads[:, rows] @ mixed.T
        sums.by_row[:, rows] = saddles.t, saddles.slope, saddles.curvature
    return sums


def _tabulated_sums(total: RandomSum, r: Array, Q: Array) -> _Sums:
    """The sums over nodes that span `r`, each weighted by the rows around it. They thin out towards the outliers."""
    positions = np.arcsinh(r / NODE_SCALE)
    low, high = positions.min(), positions.max()
    nodes = (NODE_SCALE * np.sinh(np.linspace(low, high, NODES))).clip(r.min(), r.max())
    positions = (positions - low) * ((NODES - 1) / (high - low or 1.0))
    spreads = [(rows, _interpolation(positions[rows])) for rows in blocks(len(r), 3)]
    weights = sum(np.bincount(spread.indices, spread.data, NODES) for _, spread in spreads)
    sums = _sums(total, nodes, np.asarray(weights), np.asarray(sum(Q[:, rows] @ spread for rows, spread in spreads)))
    return replace(sums, by_row=np.vstack([spread @ sums.by_row.T for _, spread in spreads]).T)


def _interpolation(positions: Array) -> sparse.csr_array:
    """The matrix of cubic interpolation from the nodes 0, 1, 2, ... to these positions."""
    left = positions.astype(np.int32).clip(1, NODES - 3)
    offset = positions - left
    square = offset * offset
    weights = np.array([np.ones(len(left)), offset, square, square * offset]).T @ _CUBICS
    nodes = (left[:, None] + np.arange(-1, 3, dtype=np.int32)).ravel()
    starts = np.arange(0, len(nodes) + 1, 4, dtype=np.int32)
    return sparse.csr_array((weights.ravel(), nodes, starts), shape=(len(left), NODES))
