"""Responses with several classes in no order: multinomial logistic regression."""

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Array, Floats, Mask
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.linalg.arrays import Weights, weighted_sum
from cvxstat.linalg.matrix import Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import FIXED, Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Index, Predictor

COPIES = 3  # of a large array, that a fit holds at one time
ADVICE = "Merge rare classes, or use regression or ordinal if the response is a number."


@dataclass(frozen=True)
class Multinomial(SmoothLikelihood, Existence, Reporting):
    """``P(y = k)`` is proportional to ``exp η[k]``, where y numbers the classes from 0.

    Adding the same to every class's coefficient changes no probability. A prior settles that for the columns it covers.
    For the others, and for the intercept, the first class's coefficient is 0; so with no prior that class has no index.
    """

    n_classes: int

    title: ClassVar[str] = "multinomial regression"
    can_absorb: ClassVar[bool] = False
    separation: ClassVar[str] = "tell some classes from others perfectly in some or all rows (separation)"

    def observe(
        self, X: Matrix, y: Array, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        n_others = self.n_classes - 1
        p = X.shape[1]
        width = p + has_intercept
        entries = self.n_classes * (COPIES**2 * len(y) + COPIES * self.n_classes * width)  # η's, and the intercepts'
        require_memory(8 * entries, f"A multinomial regression with {self.n_classes:,} classes", ADVICE)
        matrix, centre = X.with_intercept() if has_intercept else (X.copy(), np.zeros(p))
        covered = np.arange(p)[penalized]
        blocks = len(covered) + np.arange(n_others * width).reshape(n_others, width)
        indices = [Index(matrix, block) for block in blocks]
        coefficients = np.column_stack([np.full(p, FIXED), blocks[:, :p].T])
        if len(covered):
            coefficients[covered, 0] = np.arange(len(covered))
            indices.insert(
                0, Index(matrix.columns(slice(p) if len(covered) == p else covered), coefficients[covered, 0])
            )
        centres = np.concatenate([centre[covered], np.tile(np.append(centre, np.zeros(width - p)), n_others)])
        intercepts = np.zeros((self.n_classes * has_intercept, len(centres)))
        for row, block in zip(intercepts[1:], blocks, strict=False):
            row[: len(covered)] = centre[covered]
            row[block] = np.append(-centre, 1.0)
        layout = Layout(coefficients, intercepts, 0.0, centres)
        return Observations(self, Predictor(tuple(indices), len(centres)), layout, y, weights)

    def start(self, data: Observations) -> Floats:
        theta = np.zeros(data.predictor.size)
        totals = np.bincount(data.y, np.broadcast_to(data.weights, len(data)), self.n_classes)
        if data.layout.n_intercepts and totals.all():
            intercepts = [index.positions[-1] for index in data.predictor.indices[1 - self.n_classes :]]
            theta[intercepts] = np.log(totals[1:] / totals[0])
        return theta

    def _of_every_class(self, eta: Floats) -> Floats:
        """η of shape (classes, rows), as a new array."""
        eta = np.atleast_2d(eta)
        return np.concatenate([np.zeros((self.n_classes - len(eta), eta.shape[1])), eta])

    def _odds(self, y: Array, eta: Floats) -> tuple[Floats, Floats]:
        """Each class's odds against the likeliest, with 0 for the row's own class; and the logarithm of the latter."""
        odds = self._of_every_class(eta)
        odds -= odds.max(axis=0)
        own = y, np.arange(len(y))
        log_own = odds[own]
        np.exp(odds, out=odds)
        odds[own] = 0
        return odds, log_own

    def loss(self, y: Array, eta: Floats) -> Floats:
        odds, log_own = self._odds(y, eta)
        return np.log1p(odds.sum(axis=0) + np.expm1(log_own)) - log_own

    def slopes_and_probabilities(self, y: Array, eta: Floats) -> tuple[Floats, Floats]:
        """The slope in each index of η, and the probability of every class, which determines the curvature."""
        odds, log_own = self._odds(y, eta)
        own = y, np.arange(len(y))
        own_odds = np.exp(log_own)
        other_odds = odds.sum(axis=0)
        total = own_odds + other_odds
        probabilities = np.divide(odds, total, out=odds)
        slopes = probabilities.copy()
        slopes[own] = -other_odds / total  # 1 - p would lose the digits of a row that is fitted well
        probabilities[own] = own_odds / total
        return slopes[1] if eta.ndim == 1 else slopes[-len(eta) :], probabilities

    def derivatives(self, y: Array, eta: Floats) -> tuple[Floats, Floats]:
        slopes, probabilities = self.slopes_and_probabilities(y, eta)
        if eta.ndim == 1:
            return slopes, probabilities[0] * probabilities[1]
        what = f"The curvature of {self.n_classes:,} classes in {len(y):,} rows"
        require_memory(8 * COPIES * len(eta) ** 2 * len(y), what, ADVICE)
        kept = probabilities[-len(eta) :]
        is_own = np.arange(self.n_classes)[-len(eta) :, None] == y
        curvature = -kept[:, None] * kept
        diagonal = np.arange(len(eta))
        curvature[diagonal, diagonal] = kept * np.where(is_own, -slopes, 1 - kept)
        return slopes, curvature

    def expression(self, y: Array, etas: list[cp.Expression]) -> cp.Expression:
        eta = cp.vstack([np.zeros(len(y))] * (self.n_classes - len(etas)) + etas)
        is_own = np.arange(self.n_classes)[:, None] == y
        return cp.log_sum_exp(eta, axis=0) - cp.sum(cp.multiply(is_own, eta), axis=0)

    def may_recede(self, data: Observations) -> bool:
        return True  # known without the restrictions, which are large

    def recession(self, data: Observations) -> Hinges:
        """No other class may gain on a row's own."""
        others, rows = np.nonzero(np.arange(self.n_classes)[:, None] != data.y)
        classes = np.arange(self.n_classes - len(data.predictor.indices), self.n_classes)[:, None]
        coefficients = np.subtract(classes == data.y[rows], classes == others, dtype=float)
        return Hinges.of(data.predictor, rows, coefficients[0] if data.predictor.is_single else coefficients)

    def is_trusted(self, y: Array, is_weighted: bool, has_prior: bool) -> bool:
        return not is_weighted

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        """The probability of each class, of shape (rows, classes)."""
        return special.softmax(linear + intercepts if len(intercepts) else linear, axis=1)

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        """The indicator of each class less its probability, of shape (rows, classes)."""
        probabilities = special.softmax(self._of_every_class(eta), axis=0).T
        return (data.y[:, None] == np.arange(self.n_classes)) - probabilities

    def deviance(self, data: Observations, eta: Floats) -> float:
        return 2 * weighted_sum(self.loss(data.y, eta), data.weights)

    def log_probability(self, data: Observations, eta: Floats) -> float:
        return -self.deviance(data, eta) / 2
