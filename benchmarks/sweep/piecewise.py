"""How far a point is from the minimum of a piecewise-linear objective, by HiGHS."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from benchmarks.arrays import Floats
from benchmarks.sweep.smooth import NULL, Distance, Penalties

MEDIAN_ERROR = 1.86  # a median's standard error, times the root of the rows, in median absolute Gaussian residuals
LOSS_OF_ONE_ERROR = 0.93  # the rise in a sum of absolute residuals at one standard error, in the same unit
FITTED = 1e-7  # of a residual's terms: a row that the fit passes through
FAR = 1e6  # spreads: a residual is cut to this, since only its sign matters


@dataclass(frozen=True)
class Piecewise:
    """The sum of ``max(low * r, high * r)``, where ``r = targets - maps @ θ``. An infinite slope is a constraint.

    The first `rows` terms are the data's own, and `weight` is their mean weight.
    """

    maps: Floats
    targets: Floats
    low: Floats
    high: Floats
    rows: int
    weight: float

    def distance(self, theta: Floats, penalties: Penalties) -> Distance:
        """The distance of θ from the optima, or from the constraints if that is more.

        Optima need not be unique, so θ is only as far as both its fitted values and its objective say.
        """
        is_penalised, bounds = penalties.lasso > 0, len(penalties.cone)
        maps = np.r_[self.maps, np.eye(len(theta))[is_penalised], penalties.cone]
        low = np.r_[self.low, -penalties.lasso[is_penalised], np.zeros(bounds)]
        high = np.r_[self.high, penalties.lasso[is_penalised], np.full(bounds, np.inf)]
        residuals = np.r_[self.targets, np.zeros(len(maps) - len(self.maps))] - maps @ theta
        spread = self._spread(theta)

        whitened = maps @ self._basis(is_penalised)
        lengths = np.maximum(np.linalg.norm(whitened, axis=1), NULL)
        is_broken = np.where(residuals > 0, np.isinf(high), np.isinf(low))
        outside_by = np.max(np.abs(residuals / lengths)[is_broken], initial=0)
        residuals[is_broken] = 0
        gains = np.clip(residuals / lengths / spread, -FAR, FAR)
        box = np.c_[low, high] * lengths[:, None] / self.weight
        normals = (whitened / lengths[:, None]).T
        dual = optimize.linprog(-gains, A_eq=normals, b_eq=np.zeros(len(normals)), bounds=box)
        if not dual.success:
            return Distance(outside_by / (MEDIAN_ERROR * spread), is_settled=False)

        moves = -whitened @ dual.eqlin.marginals * spread
        slopes = np.where(residuals > moves, high, low)
        slopes_before = np.where(residuals > 0, high, low)
        slopes, slopes_before = (np.where(np.isfinite(each), each, 0) for each in (slopes, slopes_before))
        fall = slopes @ moves + (slopes_before - slopes) @ residuals
        by_value = np.sqrt(max(fall, 0) / (LOSS_OF_ONE_ERROR * spread * self.weight))
        by_fit = np.linalg.norm(moves[: self.rows]) / (MEDIAN_ERROR * spread)
        return Distance(max(outside_by / (MEDIAN_ERROR * spread), min(by_value, by_fit)))

    def _spread(self, theta: Floats) -> float:
        """The median absolute residual of the rows that the fit does not pass through."""
        maps, targets = self.maps[: self.rows], self.targets[: self.rows]
        sizes = np.abs(targets - maps @ theta)
        typical = np.median(np.abs(targets[targets != 0]))
        rounding = FITTED * max(np.median(np.abs(maps) @ np.abs(theta)), typical)
        missed = sizes[sizes > rounding]
        return float(np.median(missed)) if missed.size else rounding

    def _basis(self, is_penalised: np.ndarray) -> Floats:
        """Coordinates in which the columns are orthonormal."""
        lengths = np.linalg.norm(self.maps, axis=0)
        lengths[lengths == 0] = 1
        stacked = np.r_[self.maps / lengths, np.eye(len(lengths))[is_penalised]]
        _, values, vectors = np.linalg.svd(stacked, full_matrices=False)
        return (vectors / values[:, None] / lengths).T
