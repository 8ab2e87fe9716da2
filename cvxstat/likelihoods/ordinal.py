"""Responses with ordered levels: the cumulative link model (McCullagh, 1980)."""

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np

from cvxstat.core.arguments import choice
from cvxstat.core.types import Array, Floats, Mask
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.between import derivatives_between, loss_between, placed
from cvxstat.likelihoods.links import LINKS
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.linalg.arrays import Weights, weighted_sum
from cvxstat.linalg.matrix import Codes, Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Index, Predictor


@dataclass(frozen=True)
class Ordinal(SmoothLikelihood, Existence, Reporting):
    """``P(y <= k) = F(thresholds[k] - η)``, where y numbers the levels from 0.

    θ is the coefficients and then the thresholds. A row has three indices: η, and the thresholds below and above its
    level. The loss is infinite unless those two are in order, so the thresholds need no constraint.
    """

    n_levels: int
    link: str = "logit"

    title: ClassVar[str] = "ordinal regression"
    restriction: ClassVar[str] = "the order of the thresholds"
    separation: ClassVar[str] = "put the levels in order perfectly in some or all rows (separation)"

    def __post_init__(self) -> None:
        choice(self.link, "link", LINKS)

    @property
    def _top(self) -> int:
        """The highest level, which is also the number of thresholds."""
        return self.n_levels - 1

    def observe(
        self, X: Matrix, y: Array, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        matrix, centre = X.centred()
        p = len(centre)
        thresholds = p + np.arange(self._top)
        below = Codes(np.where(y == 0, self._top, y - 1), self._top)
        above = Codes(y, self._top)
        indices = (Index(matrix, np.arange(p)), Index(below, thresholds), Index(above, thresholds))
        if isinstance(offset, np.ndarray) or offset:
            offset = np.outer([1.0, 0.0, 0.0], offset)
        padded = np.append(centre, np.zeros(self._top))
        layout = Layout(np.arange(p), np.eye(self._top, len(padded), p) + padded, 0.0, padded)
        return Observations(self, Predictor(indices, len(padded), offset), layout, y, weights)

    def start(self, data: Observations) -> Floats:
        totals = np.bincount(data.y, np.broadcast_to(data.weights, len(data)), self.n_levels)
        totals = np.where(totals > 0, totals, totals.sum() / len(data))  # a resample may lack a level
        mean_offset = 3 * np.mean(data.predictor.offset)  # only the first of the three indices has one
        theta = np.zeros(data.predictor.size)
        theta[-self._top :] = LINKS[self.link].quantile(np.cumsum(totals)[:-1] / totals.sum()) + mean_offset
        return theta

    def _ends(self, y: Array, eta: Floats) -> tuple[Floats, Floats]:
        """The interval in which each row's noise lies."""
        return np.where(y == 0, -np.inf, eta[1] - eta[0]), np.where(y == self._top, np.inf, eta[2] - eta[0])

    def loss(self, y: Array, eta: Floats) -> Floats:
        return loss_between(LINKS[self.link], *self._ends(y, eta))

    def derivatives(self, y: Array, eta: Floats) -> tuple[Floats, Floats]:
        ends = derivatives_between(LINKS[self.link], *self._ends(y, eta))
        with_low = -ends.low_low - ends.low_high
        with_high = -ends.low_high - ends.high_high
        curvature = [
            [np.maximum(-with_low - with_high, 0), with_low, with_high],
            [with_low, ends.low_low, ends.low_high],
            [with_high, ends.low_high, ends.high_high],
        ]
        return np.array([-ends.low - ends.high, ends.low, ends.high]), np.array(curvature)

    def expression(self, y: Array, etas: list[cp.Expression]) -> cp.Expression:
        if self.link != "logit":
            return super().expression(y, etas)
        # The logistic law has F(b) - F(a) = (1 - F(a)) F(b) (1 - exp(a - b)).
        location, below, above = etas
        has_low = y > 0
        has_high = y < self._top
        has_both = has_low & has_high
        loss = placed(cp.logistic((below - location)[has_low]), has_low)
        loss += placed(cp.logistic((location - above)[has_high]), has_high)
        if has_both.any():
            loss += placed(-cp.log(1 - cp.exp((below - above)[has_both])), has_both)
        return loss

    def open_sides(self, y: Array) -> Floats:
        return 1.0 * (y == self._top) - (y == 0)

    def recession(self, data: Observations) -> Hinges:
        above_low = Hinges.of(data.predictor, np.flatnonzero(data.y > 0), np.array([[1.0], [-1.0], [0.0]]))
        below_high = Hinges.of(data.predictor, np.flatnonzero(data.y < self._top), np.array([[-1.0], [0.0], [1.0]]))
        return Hinges.joined([above_low, below_high])

    def domain(self, data: Observations) -> Hinges | None:
        levels, rows = np.unique(data.y, return_index=True)
        rows = rows[(levels > 0) & (levels < self._top)]
        return Hinges.of(data.predictor, rows, np.array([[0.0], [-1.0], [1.0]])) if len(rows) else None

    def is_trusted(self, y: Array, is_weighted: bool, has_prior: bool) -> bool:
        return not is_weighted

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        """The probability of each level, of shape (rows, levels)."""
        cuts = np.concatenate([[-np.inf], intercepts, [np.inf]]) - linear[:, None]
        low = cuts[:, :-1].ravel()
        high = cuts[:, 1:].ravel()
        probabilities = np.where(low == high, 0.0, np.exp(-loss_between(LINKS[self.link], low, high)))
        return probabilities.reshape(len(linear), self.n_levels)

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        """The probability of a lower level than the row's, less that of a higher one (Li and Shepherd, 2012)."""
        low, high = self._ends(data.y, eta)
        return LINKS[self.link].cdf(low) + LINKS[self.link].cdf(high) - 1

    def deviance(self, data: Observations, eta: Floats) -> float:
        return 2 * weighted_sum(self.loss(data.y, eta), data.weights)

    def log_probability(self, data: Observations, eta: Floats) -> float:
        return -self.deviance(data, eta) / 2
