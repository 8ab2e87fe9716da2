"""Several designs that are improved side by side, so that each NumPy call serves them all.

Replacing some rows of a design changes its information by ``Uᵀ S U``, where U holds the new rows and then the old, and
S their signs. The determinant lemma and Woodbury's identity need only the capacitance ``S + U M⁻¹ Uᵀ``. Arrays have
the axes designs × scenarios × ..., and trial 0 is always the rows as they are.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.information.points import Points
from cvxstat.design.model import DesignModel

LEAST_RATIO = 1e-4  # of the determinants: a step that leaves less would lose a dimension, and is not taken
SPANNING_RIDGE = 1e-6  # of one run's information: it gives a singular design an inverse that updates can bear


@record
class SheetModel:
    """A `model` whose last columns are effects, which a run has by the `coding` of its group."""

    model: DesignModel
    coding: Floats
    groups: Indices

    def regressors(self, points: Points) -> Floats:
        """Of one point for each run, in the user's units."""
        return points.with_effects(self.coding[self.groups])

    @property
    def group_runs(self) -> list[slice]:
        ends = np.cumsum(np.bincount(self.groups)).tolist()
        return [slice(start, end) for start, end in pairwise([0, *ends])]

    def chains(self, points: Points, n_designs: int) -> "Chains":
        """From the points of whole designs, one design after another."""
        candidates = self.model.candidates
        has_fixed_nuisance = self.model.criterion.q == len(candidates.names) and candidates.points.root_weights is None
        return Chains(self.model, self.rows(points, np.tile(self.groups, (n_designs, 1))), has_fixed_nuisance)

    def rows(self, points: Points, groups: Indices) -> Floats:
        """Designs × scenarios × ... × responses × terms, whitened. The `groups` are shaped designs × ..."""
        transform = self.model.space.transform / np.sqrt(len(self.groups))
        n_scenarios, _, responses, n = points.regressors.shape
        rows = points.regressors.reshape(n_scenarios, -1, n) @ transform[:, :n]
        rows = rows.reshape(n_scenarios, -1, responses, rows.shape[2])
        if self.coding.size:
            effects = (self.coding @ transform[:, n:])[:, groups.ravel(), None]
            rows += effects if points.root_weights is None else points.root_weights * effects
        return rows.reshape(n_scenarios, *groups.shape, *rows.shape[2:]).swapaxes(0, 1)


class Chains:
    """Designs by their whitened `rows`, designs × scenarios × runs × responses × terms, and their `losses`."""

    def __init__(self, model: DesignModel, rows: Floats, has_fixed_nuisance: bool) -> None:
        """With a fixed nuisance, its information is the same for all designs, so that a subset's D is the whole's."""
        criterion, space = model.criterion, model.space
        self._model = model
        self._known = space.prior.mT @ space.prior + SPANNING_RIDGE / rows.shape[2] * np.eye(space.n)
        self._nuisance = None
        if criterion.is_determinant and criterion.q < space.n and not has_fixed_nuisance:
            self._nuisance = np.linalg.qr(criterion.targets, mode="complete").Q[..., criterion.q :]
        self.reset(rows)

    def reset(self, rows: Floats) -> None:
        """Start afresh from these rows, which also clears the updates' rounding error."""
        self.rows = np.array(rows)
        flat = self.rows.reshape(*rows.shape[:2], -1, rows.shape[-1])
        information = self._known + flat.mT @ flat
        roots = np.linalg.inv(np.linalg.cholesky(information)).mT
        self._scenario_losses = self._model.criterion.triangular_losses(roots)
        self._inverse = roots @ roots.mT
        if self._nuisance is not None:
            basis = self._nuisance
            self._nuisance_inverse = basis @ np.linalg.inv(basis.mT @ information @ basis) @ basis.mT

    def keep(self, designs: Indices) -> None:
        self.rows, self._inverse = self.rows[designs], self._inverse[designs]
        self._scenario_losses = self._scenario_losses[designs]
        if self._nuisance is not None:
            self._nuisance_inverse = self._nuisance_inverse[designs]

    @property
    def losses(self) -> Floats:
        return self._model.pooling.loss(self._scenario_losses)

    def true_losses(self) -> Floats:
        """Without the ridge, under which a design that nearly estimates a target would pass for one that does."""
        model = self._model
        if model.criterion.needs_regular:
            return self.losses
        return np.array([model.loss_of(model.space.spectrum(rows, np.ones(rows.shape[1]))) for rows in self.rows])

    def changes(self, trials: Floats) -> Floats:
        """Designs × trials: what each adds to the loss. `trials` is designs × scenarios × trials × rows × terms."""
        criterion = self._model.criterion
        if criterion.is_determinant:
            ratios, _ = _replaced(self._inverse, trials)
            is_sound = ratios > LEAST_RATIO
            if self._nuisance is not None:
                ratios /= np.maximum(_replaced(self._nuisance_inverse, trials)[0], LEAST_RATIO)
            changes = np.log(np.maximum(ratios, LEAST_RATIO)) / -criterion.q
        else:
            ratios, falls = _replaced(self._inverse, trials, criterion.targets)
            left = 1 - falls * np.exp(criterion.offsets - self._scenario_losses)[..., None]
            is_sound = (ratios > LEAST_RATIO) & (left > 0)
            changes = np.log(np.maximum(left, LEAST_RATIO))
        changes[~is_sound] = np.inf
        changes[..., 0] = 0
        self._changes = changes
        if changes.shape[1] == 1:
            return changes[:, 0].copy()
        return self._model.pooling.loss(self._scenario_losses[:, None] + changes.mT) - self.losses[:, None]

    def move(self, runs: slice, trials: Floats, picks: Indices) -> Indices:
        """Give each design the trial that it picks, out of those just weighed. Return the designs that changed."""
        moved = np.flatnonzero(picks)
        if not len(moved):
            return moved
        new = trials[moved, :, picks[moved]]
        both = np.concatenate([new, trials[moved, :, 0]], axis=2)
        self._inverse[moved] = _updated(self._inverse[moved], both)
        if self._nuisance is not None:
            self._nuisance_inverse[moved] = _updated(self._nuisance_inverse[moved], both)
        self._scenario_losses[moved] += self._changes[moved, :, picks[moved]]
        self.rows[moved, :, runs] = new.reshape(*new.shape[:2], -1, *self.rows.shape[3:])
        return moved


def _replaced(inverse: Floats, trials: Floats, targets: Floats | None = None) -> tuple[Floats, Floats]:
    """For each trial, the ratio of the determinants, and the fall in the trace that any `targets` weigh."""
    n_rows = trials.shape[3]
    flat = trials.reshape(*trials.shape[:2], -1, trials.shape[4])
    solved = flat @ inverse
    if n_rows == 1:
        own, cross = np.vecdot(solved, flat), np.vecdot(solved, flat[:, :, :1])
        grown, kept = 1 + own, 1 - own[..., :1]
        ratios = grown * kept + cross**2
        if targets is None:
            return ratios, ratios
        images = solved @ targets
        squares = np.vecdot(images, images)
        falls = kept * squares + 2 * cross * np.vecdot(images, images[:, :, :1]) - grown * squares[..., :1]
        return ratios, falls / np.maximum(ratios, LEAST_RATIO)
    signs = _signs(n_rows)
    capacitance = signs + _pair_products(solved.reshape(trials.shape), trials)
    ratios = np.linalg.det(capacitance) * (-1) ** n_rows
    if targets is None:
        return ratios, ratios
    capacitance[~(ratios > LEAST_RATIO)] = signs
    images = (solved @ targets).reshape(*trials.shape[:4], -1)
    return ratios, np.linalg.trace(np.linalg.solve(capacitance, _pair_products(images, images)))


def _pair_products(first: Floats, second: Floats) -> Floats:
    """``U Wᵀ`` for each trial, where U holds its `first` rows and then those of trial 0, and W its `second`.

    It must be symmetric, as it is if one is the other times a symmetric matrix.
    """
    n_rows = first.shape[3]
    products = np.empty((*first.shape[:3], 2 * n_rows, 2 * n_rows))
    products[..., :n_rows, :n_rows] = own = first @ second.mT
    products[..., n_rows:, n_rows:] = own[:, :, :1]
    products[..., :n_rows, n_rows:] = cross = first @ second[:, :, :1].mT
    products[..., n_rows:, :n_rows] = cross.mT
    return products


def _updated(inverse: Floats, both: Floats) -> Floats:
    solved = both @ inverse
    capacitance = _signs(both.shape[2] // 2) + solved @ both.mT
    inverse -= solved.mT @ (np.linalg.inv(capacitance) @ solved)
    return inverse


@cache
def _signs(n_rows: int) -> Floats:
    return np.diag(np.repeat([1.0, -1.0], n_rows))
