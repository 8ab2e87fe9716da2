"""Several quantile regressions that do not cross (Bondell, Reich and Wang, 2010)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import cvxpy as cp
import numpy as np

from cvxstat.core.types import Floats, Mask
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.parts.density import quantile_working
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.likelihoods.parts.working import Working
from cvxstat.linalg.arrays import Weights, dense, middle
from cvxstat.linalg.kronecker import Kronecker
from cvxstat.linalg.matrix import Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Index, Predictor


@dataclass(frozen=True)
class Quantiles(Likelihood, Reporting):
    """``Σ max(τ r, (τ - 1) r)`` over the `taus`, with ``r = y - η[τ]``, where each row's η must rise with τ.

    Each τ has an index, and a block of θ. The offset and a central level are taken out of y, which keeps its digits.
    """

    taus: tuple[float, ...]

    title: ClassVar[str] = "non-crossing quantile regression"
    has_dispersion = True
    is_robust = True

    def observe(
        self, X: Matrix, y: Floats, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        level = float(middle(y - offset)) if has_intercept else 0.0
        single = super().observe(X, y - (level + offset), weights, 0.0, has_intercept, penalized)
        count = len(self.taus)
        blocks = np.arange(count * single.layout.size).reshape(count, -1)
        indices = tuple(Index(single.predictor.indices[0].matrix, block) for block in blocks)
        intercepts = np.kron(np.eye(count), dense(single.layout.intercepts))
        layout = Layout(blocks[:, : X.shape[1]].T, intercepts, level, np.tile(single.layout.centre, count))
        return Observations(self, Predictor(indices, blocks.size), layout, single.y, weights)

    def hinges(self, data: Observations) -> Hinges:
        """Each quantile's residuals, and then each rise from one quantile to the next, which must not be negative."""
        count = len(self.taus)
        combinations = np.vstack([-np.eye(count), np.diff(np.eye(count), axis=0)])
        predictor = Predictor.single(Kronecker(combinations, data.predictor.indices[0].matrix))
        weights = np.broadcast_to(data.weights, len(data))
        zeros = np.zeros((count - 1) * len(data))
        shift = np.append(np.tile(data.y, count), zeros).astype(float)
        down = np.append(np.outer(np.subtract(self.taus, 1), weights), zeros - np.inf)
        up = np.append(np.outer(self.taus, weights), zeros)
        return Hinges.of(predictor, None, 1.0, shift, down, up)

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        rises = [high - low for low, high in pairwise(etas)]
        return self.hinges(data).to_cvxpy([cp.hstack([-eta for eta in etas] + rises)])

    def working(self, data: Observations, eta: Floats, counts: Weights) -> Working:
        """Each quantile's own, since in large samples true quantiles do not cross and the restriction does not bind."""
        residuals = self.residuals(data, eta).T
        parts = [quantile_working(each, tau, counts, data) for each, tau in zip(residuals, self.taus, strict=True)]
        if len(parts) == 1:
            return parts[0]
        slopes = np.array([part.slopes for part in parts])
        information = np.eye(len(parts))[:, :, None] * np.array([part.information for part in parts])
        variance = np.minimum.outer(self.taus, self.taus) - np.outer(self.taus, self.taus)
        df = min(part.df for part in parts)
        return Working(slopes, information, variance[:, :, None], df, any(part.is_smoothed for part in parts))

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        """Each quantile, of shape (rows, taus)."""
        return linear + intercepts if len(intercepts) else linear

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        return (data.y - np.atleast_2d(eta)).T
