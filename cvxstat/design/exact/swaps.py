"""What moving one run from one candidate to another does to the criterion, for all pairs at once.

In the coordinates in which M is the identity, a swap adds ``u uᵀ - o oᵀ``. The determinant lemma and Woodbury's
identity then need only inner products. A *change* rises with the loss, and equals its difference to first order.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from cvxstat.core.types import Array
from cvxstat.design.criteria import Criterion

COLLAPSE = 1e-6  # a swap that leaves this share of the determinant has lost a dimension


@dataclass(frozen=True)
class Position:
    """A design's `inverse_root` Z. Its `spread` weighs the covariance, and is None where the determinant counts."""

    inverse_root: Array
    spread: Array | None
    loss: float
    least_ratio: float

    @classmethod
    def of(cls, criterion: Criterion, root: Array, ridge: Array, spanning: bool = False) -> "Position":
        """A design that must be regular and is not has an infinite loss, and follows the determinant until it is.

        With `spanning`, so does a design that need not be.
        """
        n = len(ridge)
        triangle = lapack.dgeqrf(np.vstack([root, ridge]))[0][:n]
        inverse_root = np.triu(lapack.dtrtri(triangle)[0])
        if (criterion.needs_regular or spanning) and np.sum((ridge @ inverse_root) ** 2) > 0.5:
            return cls(inverse_root, None, np.inf, 0.0)
        spread = None if criterion.order == 1 else criterion.spread(inverse_root)
        least_ratio = COLLAPSE if criterion.needs_regular else COLLAPSE**2
        return cls(inverse_root, spread, float(criterion.losses(inverse_root)), least_ratio)

    def change_to(self, loss: float) -> float:
        """The change that leads to `loss`."""
        if self.loss == np.inf:
            return -np.inf
        if loss == np.inf or self.spread is not None:
            return float(np.expm1(loss - self.loss))
        n = len(self.inverse_root)
        return -float(np.expm1(min(n * (self.loss - loss), 700))) / n

    def changes(self, leaving: Array, entering: Array) -> Array:
        """Leaving × entering. A row of zeros in `leaving` gives the changes from adding a run."""
        n = len(self.inverse_root)
        old, new = self._whitened(leaving), self._whitened(entering)
        ratios, falls = self._single(old[:, 0], new[:, 0]) if leaving.shape[1] == 1 else self._several(old, new)
        collapsed = ratios <= self.least_ratio
        if falls is None:
            changes = np.subtract(1, ratios, out=ratios)
            changes *= 1 / n
        else:
            changes = np.negative(falls, out=falls)
        changes[collapsed] = np.inf
        return changes

    def _whitened(self, rows: Array) -> Array:
        """The rows times Z, stored term by term, which suits the products that follow."""
        return (self.inverse_root.T @ rows.reshape(-1, rows.shape[2]).T).T.reshape(rows.shape)

    def _single(self, old: Array, new: Array) -> tuple[Array, Array | None]:
        """The ratios of the determinants, and the relative falls in the weighted trace of the covariance."""
        kept, grown, cross = 1 - _squares(old), 1 + _squares(new), old @ new.T
        squares = np.square(cross, out=cross if self.spread is None else None)
        ratios = blas.dger(1.0, grown, kept, a=squares.T, overwrite_a=True).T  # adds the outer product in place
        if self.spread is None:
            return ratios, None
        old, new = old @ self.spread, new @ self.spread
        falls = 2 * old @ new.T
        falls *= cross
        falls += np.column_stack([kept, -_squares(old)]) @ np.array([_squares(new), grown])
        falls /= np.maximum(ratios, COLLAPSE**2)
        return ratios, falls

    def _several(self, old: Array, new: Array) -> tuple[Array, Array | None]:
        responses = old.shape[1]
        signs = np.diag(np.repeat([1.0, -1.0], responses))
        capacitance = signs + _pair_grams(old, new)
        ratios = np.linalg.det(capacitance) * (-1) ** responses
        if self.spread is None:
            return ratios, None
        capacitance[ratios <= self.least_ratio] = signs
        solved = np.linalg.solve(capacitance, _pair_grams(old @ self.spread, new @ self.spread))
        return ratios, np.trace(solved, axis1=2, axis2=3)


def _squares(rows: Array) -> Array:
    return np.einsum("ki,ki->k", rows, rows)


def _pair_grams(old: Array, new: Array) -> Array:
    """For each pair, the Gram matrix of the entering candidate's rows followed by the leaving one's."""
    r = old.shape[1]
    cross = np.tensordot(old, new, (2, 2)).transpose(0, 2, 1, 3)
    grams = np.empty((len(old), len(new), 2 * r, 2 * r))
    grams[..., :r, :r], grams[..., r:, r:] = new @ new.mT, (old @ old.mT)[:, None]
    grams[..., r:, :r], grams[..., :r, r:] = cross, cross.mT
    return grams
