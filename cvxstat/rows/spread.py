"""How the size of the noise varies with the columns: log-linearly, as in Harvey (1976)."""

from functools import partial

import numpy as np
from scipy import special

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Weights, dense
from cvxstat.linalg.descent import NewtonModel, minimize_by_newton
from cvxstat.linalg.factor import Spectrum
from cvxstat.linalg.matrix import Dense, Matrix, side_by_side

MOST_COLUMNS = 2000  # beyond which the noise is taken as even
UNEVEN = 0.05  # the p-value below which it is not
PRIOR_ROWS = 2.0  # of the mean size, for each parameter, so that a few small residuals do not set a rare level's noise
COLLINEAR_IN_GRAM = 1e-6
SETTLED_SPREAD = 1e-6  # the squared length of a step, in standard errors or so
RESIDUAL_CUTOFF = 20.0  # times its expected size, at which a residual is cut off


@record
class Spread:
    """``exp(constant + matrix @ slopes)``, which is `fitted` on the rows that it was learnt from."""

    slopes: Floats
    constant: float
    fitted: Floats

    def at(self, matrix: Matrix) -> Floats:
        """At new rows, where it stays within the range that was seen."""
        limits = np.log([self.fitted.min(), self.fitted.max()])
        return np.exp(np.clip(self.constant + matrix.times(self.slopes), *limits))

    def power(self, exponent: float) -> "Spread":
        return Spread(exponent * self.slopes, exponent * self.constant, self.fitted**exponent)


def mean_size(matrix: Matrix, sizes: Floats, counts: Weights) -> Spread | None:
    """The expected `sizes` as multiples of their mean, by gamma regression; None if they show no unevenness."""
    return _Regressors(matrix, counts).mean_size(sizes) if matrix.shape[1] <= MOST_COLUMNS else None


def robust_scale(matrix: Matrix, residuals: Floats, counts: Weights, least: Weights = 0.0) -> Spread | None:
    """The residuals' scale, up to a factor, from the roots of their distances to their centre, of at `least` so much.

    An outlier's size does not matter.
    """
    if matrix.shape[1] > MOST_COLUMNS:
        return None
    regressors = _Regressors(matrix, counts)
    scale = 1.0
    found = None
    for _ in range(2):  # the first fit says which residuals are outlying
        sizes = np.maximum(np.abs(residuals), least) / scale
        limit = RESIDUAL_CUTOFF * scale * np.quantile(sizes, 0.75, weights=regressors.counts, method="inverted_cdf")
        clipped = np.clip(residuals, -limit, limit)
        roots = regressors.mean_size(np.sqrt(np.maximum(np.abs(clipped - regressors.fitted(clipped)), least)))
        if roots is None:
            break
        found = roots.power(2)
        scale = found.fitted
    return found


class _Regressors:
    """A matrix with a column of ones, and coordinates in which their Gram matrix is I."""

    def __init__(self, matrix: Matrix, counts: Weights) -> None:
        self.counts = np.broadcast_to(counts, len(matrix))
        self._columns = side_by_side([matrix, Dense(np.ones((len(matrix), 1)))])
        self._whitening = Spectrum.of_gram(dense(self._columns.gram(counts))).whitening(COLLINEAR_IN_GRAM)

    def fitted(self, values: Floats) -> Floats:
        """By least squares."""
        return self._at(self._coordinates(values))

    def mean_size(self, sizes: Floats) -> Spread | None:
        mean = np.average(sizes, weights=self.counts)
        if not 0 < mean < np.inf or not self._explain(sizes / mean - 1):
            return None
        prior_rows = PRIOR_ROWS * self._columns.row_quadratic(self._whitening @ self._whitening.T)
        model = partial(self._gamma_model, (sizes / mean + prior_rows) / (1 + prior_rows))
        point = minimize_by_newton(model, np.zeros(self._whitening.shape[1]), SETTLED_SPREAD)
        coefficients = self._whitening @ point
        return Spread(coefficients[:-1], float(coefficients[-1]), np.exp(self._at(point)))

    def _explain(self, deviations: Floats) -> bool:
        """By Koenker's (1981) test."""
        explained = np.square(self._coordinates(deviations)).sum()
        variance = np.average(deviations**2, weights=self.counts)
        return bool(explained > variance * special.chdtri(self._whitening.shape[1] - 1, UNEVEN))

    def _gamma_model(self, sizes: Floats, point: Floats) -> NewtonModel:
        logs = self._at(point)
        with np.errstate(over="ignore"):
            ratios = sizes * np.exp(-logs)

        def direction() -> tuple[Floats, float]:
            step = self._coordinates(ratios - 1)
            return step, float(step @ step)

        return NewtonModel(float(self.counts @ (ratios + logs)), direction)

    def _coordinates(self, values: Floats) -> Floats:
        return self._columns.transposed_times(self.counts * values) @ self._whitening

    def _at(self, point: Floats) -> Floats:
        return self._columns.times(self._whitening @ point)
