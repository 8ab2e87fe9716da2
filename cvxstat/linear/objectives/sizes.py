"""The sizes that the data give to residuals and to parameters."""

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON, robust_size, without_zeros
from cvxstat.linear.objectives.base import Objective

FINEST = 1e-6  # residuals count as at least this share of those at the start, so that an exact fit has a size too
EXACT_FIT = 1e-12  # residuals of this share of the response's spread are those of an exact fit


def data_spread(objective: Objective, theta: Floats) -> tuple[float, float]:
    """The length of the residuals at θ in the metric of the reference Hessian, never 0, and the size of their loss."""
    level = FINEST * objective.length_of_level
    if objective.is_smooth:
        first = np.sqrt(objective.at_start.slope_squares) or level or 1.0
        here = np.sqrt(objective.at(theta).slope_squares) if theta is not objective.start else first
        spread = min(max(here, FINEST * first), first) if np.isfinite(here) else first
        return spread, spread**2
    residuals = objective.residuals
    root_count = np.sqrt(len(residuals))
    first = objective.first_residual or level / root_count or 1.0
    size = first if theta is objective.start else max(robust_size(residuals.z(theta)), FINEST * first)
    return size * root_count, loss_of_residuals(objective, size)


def loss_of_residuals(objective: Objective, size: float) -> float:
    """For a loss with no smooth part, its size if every residual had this one."""
    if objective.hinges is not None:
        down, up = objective.hinges.finite_slopes
        return size * float(np.sum(np.abs(down) + np.abs(up))) / 2
    return max(finite_size(_conic_loss(objective, sign * size)) for sign in (1, -1))


def typical_sizes(objective: Objective) -> Floats:
    """The size that each entry of θ would have if its column alone explained the response."""
    sizes = data_spread(objective, objective.start)[0] / without_zeros(objective.reference_hessian.norms)
    count = objective.rows.layout.n_responses
    if count == 1:
        return sizes
    responses = objective.data.y.reshape(count, -1)
    own = without_zeros(responses.std(axis=1))
    return sizes * np.repeat(own / own.max(), len(sizes) // count)


def exact_fit_value(objective: Objective) -> float:
    """The loss of residuals that are only the rounding error of the response."""
    level = 4 * EPSILON * objective.length_of_level
    if objective.is_smooth:
        return (EXACT_FIT * objective.at_start.slope_squares**0.5 + level) ** 2
    size = EXACT_FIT * objective.first_residual + level / np.sqrt(len(objective.residuals))
    if objective.hinges is not None:
        return 2 * loss_of_residuals(objective, size)
    return finite_size(_conic_loss(objective, size) - _conic_loss(objective, 0.0))


def finite_size(value: float) -> float:
    """The absolute value, or 0 if it is not finite."""
    return abs(value) if np.isfinite(value) else 0.0


def _conic_loss(objective: Objective, residual: float) -> float:
    data = objective.data
    return data.likelihood.conic_value(data, data.y - residual)
