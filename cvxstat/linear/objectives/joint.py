"""The loss of rows that are not independent, such as those of a risk set."""

import cvxpy as cp
import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.likelihoods.joint.base import JointExpansion
from cvxstat.linalg.factor import gram_root
from cvxstat.linalg.matrix import Dense
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.objectives.base import Expansion, Objective
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

# of a column's length in the reference Hessian: with less in the exact one, Newton's method needs damping
LEAST_LENGTH_SHARE = 1e-3


@record
class WholeExpansion(Expansion):
    """With the rows' η, and the loss there."""

    eta: Floats
    loss: JointExpansion


class Joint(Objective):
    """For a `JointLikelihood`. Its columns are their residuals on the sets, which is all that the loss sees of them."""

    rows: Observations
    hessians: Hessians
    at_start: WholeExpansion

    def __init__(self, data: Observations) -> None:
        super().__init__(data)
        self.is_smooth, self.is_quadratic = True, False
        self._loss = data.likelihood.loss_of(data)
        self._columns = self._loss.within_sets(data.predictor.indices[0].matrix)
        predictor = Predictor.single(Dense(self._columns), data.predictor.offset)
        self.hessians = Hessians(predictor, data.weights, self._loss.typical_curvature)
        self.start = data.likelihood.start(data)
        self.at_start = self._last = self._expanded(self.start)

    @property
    def may_recede(self) -> bool:
        compares_rows = self._loss.sets.max() + 1 < len(self.rows)
        return bool(compares_rows) and self.rows.likelihood.may_recede(self.rows)

    def least_value(self) -> float:
        return self._loss.least_value

    def at(self, theta: Floats) -> WholeExpansion:
        if theta is self.start:
            return self.at_start
        if not np.array_equal(theta, self._last.theta):
            self._last = self._expanded(theta)
        return self._last

    def _expanded(self, theta: Floats) -> WholeExpansion:
        eta = self.hessians.predictor.eta(theta)
        loss = self._loss.at(eta)
        squares = self.hessians.in_loss_units(loss.slope_sizes, loss.slope_sizes / self.rows.weights)
        return WholeExpansion(theta, self.hessians.predictor.gradient(loss.slopes), squares, 0.0, eta, loss)

    def smooth_value(self, expansion: Expansion) -> tuple[float, float]:
        assert isinstance(expansion, WholeExpansion)
        return (expansion.loss.value, expansion.loss.size) if np.isfinite(expansion.slope_squares) else (np.inf, np.inf)

    def smooth_expression(self, etas: list[cp.Expression], unit: float) -> cp.Expression:
        return self.rows.likelihood.to_cvxpy(self.rows, etas)[0] / unit

    def hessian(self, expansion: Expansion, damping: float = 0.0, rough: bool = False) -> tuple[Quadratic, bool]:
        assert isinstance(expansion, WholeExpansion)
        exact = self._exact_hessian(expansion.loss)
        if not damping or self._is_curved(exact):
            return exact, True
        secant = np.abs(expansion.loss.slopes) / (np.abs(expansion.eta) + 1)
        return exact + self.hessians.at(damping * secant / self.rows.weights), False

    def _is_curved(self, hessian: Quadratic) -> bool:
        if (hessian.norms < LEAST_LENGTH_SHARE * self.reference_hessian.norms).any():
            return False
        return hessian.root is not None or hessian.is_well_conditioned

    def _exact_hessian(self, loss: JointExpansion) -> Quadratic:
        if not self.hessians.keeps_roots:
            return Quadratic(matrix=loss.gram(self._columns))
        basis, coordinates, unseen = self._factors
        gram = loss.gram(basis)
        root = gram_root(gram + gram.diagonal().mean() * unseen)
        return Quadratic(root=(coordinates.T @ root.T).T)  # stored by columns, since a sparse fit picks out a few

    @cached_property
    def _factors(self) -> tuple[Floats, Floats, Floats | float]:
        """Q and R with the columns as their product, and a projection that R does not see, which completes a rank."""
        if not self.hessians.is_wide:
            basis, coordinates = Dense(self._columns).orthonormalized()
            return basis.to_dense(), coordinates, 0.0
        are_together = np.equal.outer(self._loss.sets, self._loss.sets)
        return np.eye(len(self.rows)), self._columns, are_together / are_together.sum(axis=0)

    def curves_alike(self, first: Expansion, second: Expansion) -> bool:
        assert isinstance(first, WholeExpansion)
        assert isinstance(second, WholeExpansion)
        return bool(self._loss.curvature_change(first.eta - second.eta) <= np.log(2))
