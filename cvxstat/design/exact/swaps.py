"""What moving one run from one candidate to another does to the criterion, for all pairs at once.

In the coordinates in which M is the identity, a swap adds ``u uᵀ - o oᵀ``. The determinant lemma and Woodbury's
identity then need only inner products. A *change* rises with the loss, and equals its difference to first order.
"""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.design.model import DesignModel
from cvxstat.linalg.wrappers import blas, lapack

LEAST_DETERMINANT_SHARE = 1e-6  # a swap that leaves this share of the determinant has lost a dimension
OVERFLOWING_EXPONENT = 700  # beyond which exp overflows


@record
class Position(ABC):
    """A design, by the `inverse_roots` Z of its information in each scenario, and its loss."""

    model: DesignModel
    inverse_roots: Floats
    loss: float

    @abstractmethod
    def changes(self, leaving: Floats, entering: Floats) -> Floats:
        """Leaving × entering. A candidate of zeros in `leaving` gives the changes from adding a run."""

    @abstractmethod
    def change_to(self, loss: float) -> float:
        """The change that leads to `loss`."""

    @abstractmethod
    def effort(self, for_pairs: float, for_rows: float) -> float:
        """The work of `changes`, from that of the determinant lemma and of the products with Z in one scenario."""

    @property
    def least_ratio(self) -> float:
        """Of the determinants. A design that may be singular is kept from that by the ridge alone."""
        return LEAST_DETERMINANT_SHARE if self.model.criterion.needs_regular else LEAST_DETERMINANT_SHARE**2


def position_of(model: DesignModel, roots: Floats, ridges: Floats, spanning: bool = False) -> Position:
    """A design that must be regular and is not has an infinite loss, and follows the determinant until it is.

    With `spanning`, so does a design that need not be.
    """
    criterion, n = model.criterion, model.space.n
    triangles = (lapack.dgeqrf(rows)[0][:n] for rows in np.concatenate([roots, ridges], axis=1))
    inverse_roots = np.array([lapack.dtrtri(triangle)[0] for triangle in triangles]) * _upper(n)
    if (criterion.needs_regular or spanning) and np.square(ridges @ inverse_roots).sum() > 0.5:
        return _Singular(model, inverse_roots, np.inf)
    losses = criterion.triangular_losses(inverse_roots)
    loss = float(model.pooling.loss(losses))
    if len(losses) > 1 or (criterion.is_determinant and criterion.q < n):
        return _PooledPosition(model, inverse_roots, loss, losses)
    return (_ByDeterminant if criterion.is_determinant else _ByTrace)(model, inverse_roots, loss)


@cache
def _upper(n: int) -> Floats:
    return np.triu(np.ones((n, n)))


class _ByDeterminant(Position):
    """Criterion D in one scenario. A change is the relative fall in the determinant, over n."""

    def changes(self, leaving: Floats, entering: Floats) -> Floats:
        Z = self.inverse_roots[0]
        ratios, _ = _swapped(_times(leaving[0], Z), _times(entering[0], Z))
        collapsed = ratios <= self.least_ratio
        changes = np.subtract(1, ratios, out=ratios)
        changes *= 1 / len(Z)
        changes[collapsed] = np.inf
        return changes

    def change_to(self, loss: float) -> float:
        n = self.model.space.n
        return np.inf if loss == np.inf else -float(np.expm1(min(n * (self.loss - loss), OVERFLOWING_EXPONENT))) / n

    def effort(self, for_pairs: float, for_rows: float) -> float:
        return for_pairs + for_rows


class _Singular(Position):
    """A change is the relative fall in the determinant, over n, in the mean over the scenarios."""

    def changes(self, leaving: Floats, entering: Floats) -> Floats:
        scenarios = zip(leaving, entering, self.inverse_roots, strict=True)
        ratios = sum(_swapped(_times(old, Z), _times(new, Z))[0] for old, new, Z in scenarios) / len(leaving)
        return np.where(ratios > 0, (1 - ratios) / self.model.space.n, np.inf)

    def change_to(self, loss: float) -> float:
        return -np.inf

    def effort(self, for_pairs: float, for_rows: float) -> float:
        return len(self.inverse_roots) * (for_pairs + for_rows)


class _ByTrace(Position):
    """A variance in one scenario. A change is its relative rise."""

    def changes(self, leaving: Floats, entering: Floats) -> Floats:
        Z = self.inverse_roots[0]
        spread = self.model.criterion.spread(self.inverse_roots)[0]
        ratios, falls = _swapped(_times(leaving[0], Z), _times(entering[0], Z), spread)
        changes = np.negative(falls, out=falls)
        changes[ratios <= self.least_ratio] = np.inf
        return changes

    def change_to(self, loss: float) -> float:
        return float(np.expm1(loss - self.loss))

    def effort(self, for_pairs: float, for_rows: float) -> float:
        return 2.5 * for_pairs + for_rows


@record
class _PooledPosition(Position):
    """Several scenarios, or a subset's determinant. A change is the difference of the losses itself."""

    losses: Floats

    def changes(self, leaving: Floats, entering: Floats) -> Floats:
        criterion = self.model.criterion
        spreads = criterion.spread(self.inverse_roots)
        losses = np.empty((len(spreads), leaving.shape[1], entering.shape[1]))
        for s, (Z, spread) in enumerate(zip(self.inverse_roots, spreads, strict=True)):
            old, new = _times(leaving[s], Z), _times(entering[s], Z)
            ratios, falls = _swapped(old, new, None if criterion.is_determinant else spread)
            collapsed = ratios <= self.least_ratio
            if criterion.is_determinant and criterion.q < len(Z):
                # The information on the subset has the determinant of the whole, over that of the nuisance.
                nuisance = np.linalg.qr(spread, mode="complete").Q[:, criterion.q :]
                ratios /= np.maximum(_swapped(_times(old, nuisance), _times(new, nuisance))[0], self.least_ratio)
            if criterion.is_determinant:
                losses[s] = np.log(np.maximum(ratios, LEAST_DETERMINANT_SHARE**2)) / -criterion.q
            else:
                losses[s] = np.log(np.maximum(1 - falls, LEAST_DETERMINANT_SHARE**2))
            losses[s] += self.losses[s]
            losses[s][collapsed] = np.inf
        return self.model.pooling.loss(np.moveaxis(losses, 0, -1)) - self.loss

    def change_to(self, loss: float) -> float:
        return loss - self.loss

    def effort(self, for_pairs: float, for_rows: float) -> float:
        return len(self.losses) * (1e5 + 5 * for_pairs + for_rows)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """The rows times a matrix, stored term by term, which suits the products that follow."""
    return (matrix.T @ rows.reshape(-1, rows.shape[2]).T).T.reshape(*rows.shape[:2], matrix.shape[1])


def _swapped(old: Floats, new: Floats, spread: Floats | None = None) -> tuple[Floats, Floats]:
    """For each pair, the ratio of the determinants, and the relative fall in the trace that any `spread` weighs."""
    if old.shape[1] > 1:
        return _swapped_groups(old, new, spread)
    old, new = old[:, 0], new[:, 0]
    kept = 1 - _squares(old)
    grown = 1 + _squares(new)
    cross = old @ new.T
    squares = np.square(cross, out=cross if spread is None else None)
    # This adds the outer product in place.
    ratios = blas.dger(1.0, grown, kept, a=squares.T, overwrite_a=True).T
    if spread is None:
        return ratios, np.zeros(0)
    old, new = old @ spread, new @ spread
    falls = 2 * old @ new.T
    falls *= cross
    falls += np.column_stack([kept, -_squares(old)]) @ np.array([_squares(new), grown])
    falls /= np.maximum(ratios, LEAST_DETERMINANT_SHARE**2)
    return ratios, falls


def _swapped_groups(old: Floats, new: Floats, spread: Floats | None) -> tuple[Floats, Floats]:
    """The same, where a run has several responses."""
    responses = old.shape[1]
    signs = np.diag(np.repeat([1.0, -1.0], responses))
    capacitance = signs + _pair_grams(old, new)
    ratios = np.linalg.det(capacitance) * (-1) ** responses
    if spread is None:
        return ratios, np.zeros(0)
    capacitance[ratios <= LEAST_DETERMINANT_SHARE**2] = signs
    solved = np.linalg.solve(capacitance, _pair_grams(old @ spread, new @ spread))
    return ratios, np.trace(solved, axis1=2, axis2=3)


def _squares(rows: Floats) -> Floats:
    return np.einsum("ki,ki->k", rows, rows)


def _pair_grams(old: Floats, new: Floats) -> Floats:
    """For each pair, the Gram matrix of the entering candidate's rows followed by the leaving one's."""
    r = old.shape[1]
    cross = np.tensordot(old, new, (2, 2)).transpose(0, 2, 1, 3)
    grams = np.empty((len(old), len(new), 2 * r, 2 * r))
    grams[..., :r, :r], grams[..., r:, r:] = new @ new.mT, (old @ old.mT)[:, None]
    grams[..., r:, :r], grams[..., :r, r:] = cross, cross.mT
    return grams
