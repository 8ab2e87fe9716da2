"""Minus the approximate log-likelihood per row, with its gradient and Hessian in standardised coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cvxstat.core.types import Array
from cvxstat.saddlepoint.basis import Basis
from cvxstat.saddlepoint.newton import Expansion
from cvxstat.saddlepoint.saddle import RandomSum, Saddles
from cvxstat.saddlepoint.terms import Term, blocks

NODES = 1024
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
        # The sums run over sites: the rows themselves, or the nodes of a table, weighted by the rows around them.
        sites, weights, loads, guess = r, np.ones(m), Q, None
        if self.tabulated:
            sites, spread = _interpolation(r)
            weights, loads = weights @ spread, Q @ spread
        elif near is not None:
            guess = near.saddle_points * unit
        to_factors = np.vstack([term.size[:, None] * self.basis.T[term.columns] for term in self.terms]) / unit
        k = len(to_factors)
        cost, pull, bend, cross = 0.0, np.zeros(k), np.zeros((k, k)), np.zeros((p, k))
        by_site = np.empty((3, len(sites)))
        with np.errstate(all="ignore"):  # only a wild trial point overflows, and it is refused below
            for rows in blocks(len(sites), max(len(term.size) for term in self.terms)):
                saddles = Saddles(total.rows(rows), sites[rows], None if guess is None else guess[rows])
                by_site[:, rows] = saddles.t, saddles.slope, saddles.curvature
                block_pull, block_bend, mixed = saddles.factor_derivatives(weights[rows])
                cost += saddles.cost @ weights[rows]
                pull += block_pull
                bend += block_bend
                cross += loads[:, rows] @ mixed.T
            t, slopes, curvatures = (spread @ by_site.T).T if self.tabulated else by_site
            gradient, hessian = pull @ to_factors, to_factors.T @ bend @ to_factors
            gradient[:p] -= Q @ slopes / unit
            cross = cross @ to_factors / unit
            hessian[:p] -= cross
            hessian[:, :p] -= cross.T
            curvatures = curvatures / unit / unit
            hessian[:p, :p] += sum((Q[:, rows] * curvatures[rows]) @ Q[:, rows].T for rows in blocks(m, p))
        value = (cost + sum(term.log_mass for term in self.terms)) / m + np.log(unit)
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            return None
        return RowExpansion(value, gradient / m, hessian / m, t / unit)


def _interpolation(r: Array) -> tuple[Array, sparse.csr_array]:
    """Nodes that span `r`, and the matrix of cubic interpolation from them. They thin out towards the outliers."""
    position = np.arcsinh(r / 4)
    low, high = position.min(), position.max()
    position = (position - low) * ((NODES - 1) / (high - low or 1.0))
    left = position.astype(np.int32).clip(1, NODES - 3)
    offset = position - left
    square = offset * offset
    weights = np.array([np.ones(len(r)), offset, square, square * offset]).T @ _CUBICS
    nodes = (left[:, None] + np.arange(-1, 3, dtype=np.int32)).ravel()
    spread = sparse.csr_array((weights.ravel(), nodes, np.arange(0, len(nodes) + 1, 4)), shape=(len(r), NODES))
    return (4 * np.sinh(np.linspace(low, high, NODES))).clip(r.min(), r.max()), spread
