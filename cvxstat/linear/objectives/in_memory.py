"""The loss of rows that are in memory."""

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.likelihoods.base import ConicLikelihood
from cvxstat.linalg.arrays import Weights, every, is_same_point, weighted_sum
from cvxstat.linalg.matrix import Dense
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.objectives.base import Expansion, Objective
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.observations import Fitted, Observations
from cvxstat.rows.sparse_hessians import by_products

ENOUGH_CURVED = 5000  # rows: with so many, the Hessian needs no help from the secants of the others
LEAST_REUSED = 100  # parameters, from which a Hessian costs several passes over the rows
REUSED = 1.25  # the factor by which no row's curvature may have changed, for the last Hessian to serve another step
LEAST_BLOCKED, CACHED_ROWS = 50_000, 8192  # rows in all, and in a block
STRAIGHT = 1e-6  # of the largest curvature


@record
class RowExpansion(Expansion):
    """With each row's η, slopes and curvature."""

    eta: Floats
    slopes: Floats
    curvature: Weights


class InMemory(Objective):
    """It begins at the likelihood's own start, unless it is given one."""

    rows: Observations
    hessians: Hessians
    at_start: RowExpansion

    def __init__(self, data: Observations, start: Floats | None = None) -> None:
        super().__init__(data)
        self.hinges = data.likelihood.hinges(data)
        self.start = data.likelihood.start(data) if start is None else start
        self._last: RowExpansion | None = None
        self._recent: tuple[Floats, Quadratic] | None = None  # the last Hessian, after its curvature
        if self.smooth is None:
            self.hessians = Hessians(self.residuals.predictor, 1.0, self.residuals.curvature(1.0))
        else:
            self._begin()

    def _begin(self) -> None:
        eta = self.rows.predictor.eta(self.start)
        slopes, curvature = self._derivatives(eta)
        self.hessians = self._hessians_from(curvature)
        self.at_start = self._last = self._expansion(self.start, eta, slopes, curvature)

    def _derivatives(self, eta: Floats) -> tuple[Floats, Weights]:
        assert self.smooth is not None
        return self.smooth.derivatives(self.rows.y, eta)

    def _hessians_from(self, curvature: Weights) -> Hessians:
        """Given the curvature at the start. The rates of hinges are too uneven for conjugate gradients."""
        assert self.smooth is not None
        data = self.rows
        hessians = Hessians(data.predictor, data.weights, self.smooth.typical_curvature(data.y, curvature))
        return by_products(hessians) if self.hinges is None else hessians

    @cached_property
    def conic_form(self) -> ConicForm | None:
        if not isinstance(self.rows.likelihood, ConicLikelihood):
            return None
        return self.rows.likelihood.conic_form(self.rows).substitute(self.rows.predictor.jacobian())

    @cached_property
    def may_recede(self) -> bool:
        return self.rows.likelihood.existence.may_recede(self.rows)

    @cached_property
    def _least_value(self) -> float:
        return self.rows.likelihood.least_value(self.rows)

    def least_value(self) -> float:
        return self._least_value

    def profiled(self, theta: Floats) -> Floats:
        return self.rows.likelihood.profiled(self.rows, theta)

    def require_interior(self, theta: Floats) -> None:
        self.rows.likelihood.existence.require_interior(self.rows, theta)

    def fitted(self, theta: Floats) -> Fitted:
        return self.rows.with_eta(self.at(theta).eta) if self.is_smooth else self.rows.at(theta)

    def at(self, theta: Floats) -> RowExpansion:
        if theta is self.start:
            return self.at_start
        if self._last is None or not is_same_point(theta, self._last.theta):
            self._last = None  # frees its rows first
            self._last = self._expanded(theta)
        return self._last

    def _expanded(self, theta: Floats) -> RowExpansion:
        predictor = self.rows.predictor
        if len(self.rows) >= LEAST_BLOCKED and predictor.is_single and isinstance(predictor.indices[0].matrix, Dense):
            return self._expanded_in_blocks(theta)
        eta = predictor.eta(theta)
        return self._expansion(theta, eta, *self._derivatives(eta))

    def _expanded_in_blocks(self, theta: Floats) -> RowExpansion:
        """Each block is still in the cache when its slopes are known, so X is read from memory only once."""
        eta, slopes, curvatures = (np.empty(len(self.rows)) for _ in range(3))
        gradient = np.zeros(len(theta))
        for rows, block in self._blocks:
            eta[rows] = block.predictor.eta(theta)
            slopes[rows], curvature = block.likelihood.derivatives(block.y, eta[rows])
            curvatures[rows] = curvature
            gradient += block.predictor.gradient(block.weights * slopes[rows])
        squares = self.hessians.in_loss_units(self._weighted(slopes), slopes)
        return RowExpansion(theta, gradient, squares, 0.0, eta, slopes, curvatures if np.ndim(curvature) else curvature)

    @cached_property
    def _blocks(self) -> list[tuple[slice, Observations]]:
        spans = [slice(first, first + CACHED_ROWS) for first in range(0, len(self.rows), CACHED_ROWS)]
        return [(rows, self.rows.rows(rows)) for rows in spans]

    def _expansion(
        self, theta: Floats, eta: Floats, slopes: Floats, curvature: Weights, shortfall: float = 0.0
    ) -> RowExpansion:
        weighted = self._weighted(slopes)
        gradient = self.hessians.predictor.gradient(weighted)
        squares = self.hessians.in_loss_units(weighted, slopes)
        return RowExpansion(theta, gradient, squares, shortfall, eta, slopes, curvature)

    def _weighted(self, slopes: Floats) -> Floats:
        weights = self.rows.weights
        return slopes * weights if isinstance(weights, np.ndarray) or weights != 1 else slopes

    def smooth_value(self, expansion: Expansion) -> tuple[float, float]:
        assert self.smooth is not None
        assert isinstance(expansion, RowExpansion)
        if self.is_quadratic:
            return expansion.slope_squares / 2, expansion.slope_squares / 2
        losses = self.smooth.loss(self.rows.y, expansion.eta)
        return weighted_sum(losses, self.rows.weights), weighted_sum(np.abs(losses), self.rows.weights)

    def hessian(self, expansion: Expansion, damping: float = 0.0, rough: bool = False) -> tuple[Quadratic, bool]:
        assert isinstance(expansion, RowExpansion)
        if self.is_quadratic:
            return self.reference_hessian, True
        damped = self.damped_curvature(expansion, damping)
        curvature = expansion.curvature if damped is None else damped
        factor = 2 if rough and not self.reference_hessian.is_implicit else REUSED  # products cost the same when stale
        if damping and (recent := self._recent_within(curvature, factor)) is not None:
            return recent, False
        if damped is None and rough and (sampled := self._rough_hessian(curvature)) is not None:
            return sampled, False
        self._recent = None  # frees its memory first
        hessian = self._hessian_at(curvature)
        if len(self.start) >= LEAST_REUSED and np.ndim(curvature) in (1, 2):
            self._recent = np.asarray(curvature), hessian
        return hessian, damped is None

    def recent_hessian(self, expansion: Expansion) -> Quadratic | None:
        assert isinstance(expansion, RowExpansion)
        return self._recent_within(expansion.curvature, 2)

    def _recent_within(self, curvature: Weights, factor: float) -> Quadratic | None:
        return self._recent[1] if self._recent is not None and _are_within(self._recent[0], curvature, factor) else None

    def damped_curvature(self, expansion: RowExpansion, damping: float) -> Floats | None:
        """Each row's curvature, but no less than `damping` times its secant's; None if there is no need of that."""
        assert self.smooth is not None
        curvature = expansion.curvature
        if not damping or np.ndim(curvature) != 1 or _is_mostly_curved(np.asarray(curvature)):
            return None
        secant = self.smooth.secant_curvature(self.rows.y, expansion.eta, expansion.slopes)
        if secant is None or not np.count_nonzero(damping * secant > curvature):
            return None
        return np.maximum(curvature, damping * secant)

    def pearson_residuals(self, expansion: Expansion) -> Floats:
        assert self.smooth is not None
        assert isinstance(expansion, RowExpansion)
        secant = self.smooth.secant_curvature(self.rows.y, expansion.eta, expansion.slopes)
        curvature = expansion.curvature if secant is None else np.maximum(expansion.curvature, secant)
        return np.nan_to_num(expansion.slopes * np.sqrt(self.rows.weights / curvature))

    def _hessian_at(self, curvature: Weights) -> Quadratic:
        return self.hessians.accurately_at(curvature)

    def _rough_hessian(self, curvature: Weights) -> Quadratic | None:
        return self.hessians.rough(curvature)

    def curves_alike(self, first: Expansion, second: Expansion) -> bool:
        assert isinstance(first, RowExpansion)
        assert isinstance(second, RowExpansion)
        one, other = first.curvature, second.curvature
        if np.ndim(one) == 3:
            one, other = np.diagonal(one), np.diagonal(other)
        return _are_within(one, other, 2)

    def hinge_hessian(self, rates: Floats) -> Quadratic:
        assert self.hinges is not None
        return self.hessians.at(self.hinges.curvature(rates) / self.hessians.weights)


def _are_within(one: Weights, other: Weights, factor: float) -> bool:
    return every(np.less_equal(one, factor * other)) and every(np.less_equal(other, factor * one))


def _is_mostly_curved(curvature: Floats) -> bool:
    return len(curvature) > ENOUGH_CURVED and int(np.sum(curvature > STRAIGHT * curvature.max())) > ENOUGH_CURVED
