"""The loss of a multinomial regression with many parameters, whose curvature is kept as probabilities."""

import numpy as np

from cvxstat.conic.cones import TINY
from cvxstat.core.types import Floats, Indices
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.linalg.arrays import Weights
from cvxstat.linear.objectives.base import Expansion
from cvxstat.linear.objectives.in_memory import InMemory, RowExpansion
from cvxstat.rows.class_hessians import ClassColumns, ClassHessians
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.layout import FIXED
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

LEAST_PARAMETERS = 100  # with fewer, a Gram matrix for each pair of classes is as quick
CLASS_DAMPING = 30  # times that of one index, since a step overshoots a rare class by the reciprocal of its share


def has_many_classes(data: Observations) -> bool:
    """Whether `ManyClasses` suits. It does not where columns with no prior need a QR factorisation for their digits."""
    likelihood, predictor = data.likelihood, data.predictor
    if predictor.size < LEAST_PARAMETERS or not isinstance(likelihood, Multinomial) or likelihood.n_classes < 3:
        return False
    if predictor.ridged is not None:
        return False
    bare = np.flatnonzero(_columns_of(data).slots[0] == FIXED)
    if len(bare) <= 1:
        return True
    return not Hessians(Predictor.single(predictor.indices[-1].matrix.columns(bare)), data.weights, 1.0).keeps_roots


def _columns_of(data: Observations) -> ClassColumns:
    others = data.predictor.indices[1 - data.likelihood.n_classes :]
    first = np.full(len(others[0].positions), FIXED)
    first[: len(data.layout.coefficients)] = data.layout.coefficients[:, 0]
    return ClassColumns(others[0].matrix, np.array([first, *(index.positions for index in others)]))


class ManyClasses(InMemory):
    """An expansion's `curvature` is the probability of each class in each row."""

    def _derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        return self.rows.likelihood.slopes_and_probabilities(self.rows.y, eta)

    def _hessians_from(self, curvature: Weights) -> ClassHessians:
        data = self.rows
        return ClassHessians(data.predictor, data.weights, _columns_of(data), np.asarray(curvature)[:, 0].copy())

    def damped_curvature(self, expansion: RowExpansion, damping: float) -> Floats | None:
        """A row whose own class is all but ruled out has a slope and no curvature, so that class is given a share."""
        probabilities = np.asarray(expansion.curvature)
        own = self.rows.y, np.arange(len(self.rows))
        secant = 1 / (1 - np.log(np.maximum(probabilities[own], TINY)))
        least = CLASS_DAMPING * damping * secant
        if not (probabilities[own] < least).any():
            return None
        damped = probabilities.copy()
        damped[own] = np.maximum(damped[own], least)
        return damped / damped.sum(axis=0)

    def is_surely_curved(self, expansion: Expansion, share: float, positions: Indices) -> bool:
        assert isinstance(expansion, RowExpansion)
        assert isinstance(self.hessians, ClassHessians)
        return self.hessians.exceeds_reference(np.asarray(expansion.curvature), share, positions)
