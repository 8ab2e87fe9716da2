"""Where to start: least squares weighted by each row's variance, which also gives the coordinates."""

from dataclasses import dataclass, replace

import numpy as np

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.linalg.wrappers import lapack
from cvxstat.saddlepoint.density.terms import NOISE_SCALE, PLACE_OF_ONE, row_variances
from cvxstat.saddlepoint.routes.basis import Basis, LeastSquares, least_squares
from cvxstat.saddlepoint.row_model import RowModel, add_means

REWEIGHTINGS = 3
SHRINKINGS = 2
LEAST_VARIANCE = 1e-20  # of the largest, so that every row has a finite weight
NO_NOISE = 1e-14  # of y: residuals that are rounding error
LEAST_NOISE = 0.1  # the noise starts at no less than this share of the residuals' variance


@dataclass(frozen=True)
class WeightedStart:
    """The `fit` of a Gaussian model with the same means and variances, and its noise's `scale`."""

    fit: LeastSquares
    scale: float

    @property
    def theta(self) -> Floats:
        return np.append(self.fit.estimate, [self.scale, 1.0])

    def basis(self, model: RowModel) -> Basis:
        """The coordinates around it. They take over the memory of the model's design."""
        p = len(model.design)
        T = np.zeros((p + 2, p + model.estimates_scale))
        T[:p, :p] = self.fit.T
        T[NOISE_SCALE, p:] = self.scale
        residuals = model.y - self.fit.estimate @ model.design
        return Basis(self.theta, T, self.fit.whiten(model.design), residuals, model.shares, model.total_weight)


def gaussian_start(model: RowModel, penalty: Floats | None, pilot: Floats | None = None) -> WeightedStart:
    """Reweighted least squares from the estimate `pilot`. The rows ``[A b]`` of `penalty` add ``‖A x - b‖² / 2``."""
    design = model.design
    *operator_terms, noise = model.terms
    add_means(design, operator_terms)
    is_plain = penalty is None and not noise.is_skewed and all(term.width is None for term in model.terms)
    is_settled = not model.estimates_scale and all(term.columns[0] == PLACE_OF_ONE for term in operator_terms)
    # The first fit sets the size of the errors, which a prior has to be weighed against.
    fit = least_squares(design, model.y, model.shares) if pilot is None or is_plain else None
    estimate = pilot if fit is None else fit.estimate
    scale = 1.0
    variances = np.ones(1)
    for _ in range(1 if is_plain or is_settled else REWEIGHTINGS):
        assert estimate is not None
        residuals = model.y - estimate @ design
        from_operator = row_variances(operator_terms, np.r_[estimate, scale, 1.0])
        if model.estimates_scale:
            scale = _noise_deviation(model, residuals, from_operator, variances, penalty) / np.sqrt(noise.variance)
        variances = from_operator + noise.rough_variance(scale * noise.size)
        variances = np.maximum(variances, LEAST_VARIANCE * variances.max() or model.shares @ residuals**2 or 1.0)
        if is_plain and fit is not None:
            fit = fit.at_deviation(float(np.sqrt(variances[0])))
        else:
            centred = model.y - scale * noise.size @ noise.means()
            fit = least_squares(design, centred, model.shares / variances, penalty)
        estimate = fit.estimate
    assert fit is not None
    if is_plain and not model.estimates_scale:
        fit = _shrunk(fit, model, float(model.shares @ residuals**2), float(variances[0]))
    add_means(design, operator_terms, -1.0)
    return WeightedStart(fit, scale)


def _shrunk(fit: LeastSquares, model: RowModel, mean_square: float, variance: float) -> LeastSquares:
    """The fit, moved towards that of the Gaussian likelihood, where all rows share a `variance` that grows with x.

    That is a ridge regression, whose weight is the share of the variance that the residuals do not show. With hardly
    more rows than columns it is far from least squares, and much cheaper to reach here than by the route's steps.
    """
    p = len(fit.estimate)
    squares = np.zeros(p + 2)
    for term in model.terms:
        squares[term.columns] += term.variance / variance * term.size**2
    deviations = np.sqrt(squares[:p])
    B = deviations[:, None] * fit.T
    b = deviations * fit.estimate
    gram = B.T @ B
    z = np.zeros(p)
    for _ in range(SHRINKINGS):
        modelled = squares[p:].sum() + np.sum((b + B @ z) ** 2)
        shown = mean_square / variance + z @ z
        if shown >= modelled:
            break
        solution, failed = lapack.dposv(np.eye(p) / (1 - shown / modelled) + gram, b @ B)[1:]
        z = z if failed else -solution
    return replace(fit, estimate=fit.estimate + fit.T @ z)


def _noise_deviation(
    model: RowModel, residuals: Floats, from_operator: Floats, variances: Floats, penalty: Floats | None
) -> float:
    """What the operator leaves of the residuals' deviation, and at least a part of it, since 0 is always stationary."""
    m = len(residuals)
    p = len(model.design) - (0 if penalty is None else len(penalty))
    if m <= p or (np.abs(residuals).max() <= NO_NOISE * np.abs(model.y).max() and not np.all(from_operator)):
        cause = f"{m} rows leave nothing over from {p} coefficients" if m <= p else "the model fits y exactly"
        raise NoEstimateError(f"The noise's scale cannot be estimated: {cause}. Give it, as in cs.Gaussian(scale=1).")
    weights = model.shares * (variances.min() / variances) ** 2
    seen = np.average(residuals**2, weights=weights) * m / (m - p)
    explained = np.sum(weights * from_operator) / weights.sum()
    return float(np.sqrt(max(seen - explained, LEAST_NOISE * seen, LEAST_NOISE**2 * explained)))
