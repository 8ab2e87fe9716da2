"""From a gap in the objective to a distance in standard errors.

Near the optimum the objective rises by ``d H d / 2`` along a step d, and the estimate's covariance is ``φ H⁻¹``, where
φ is the dispersion. So a gap g puts every combination of the parameters within ``sqrt(2 g / φ)`` standard errors of its
optimal value. All that is needed is a φ that large counts or a wild row cannot inflate.

The gap is proved. The distance is exact for a quadratic, and otherwise rests on the approximation that standard errors
rest on.
"""

import math

import numpy as np
from scipy import special

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON, robust_size
from cvxstat.linear.objectives.base import Objective
from cvxstat.linear.objectives.sizes import EXACT_FIT, exact_fit_value, loss_of_residuals
from cvxstat.linear.prepared import Prepared

TIED = 1e-6  # of the residuals at the start: smaller ones are ties, or rows that the fit passes through
QUIET_SHARE = 0.1  # of the rows: the noise is measured on the quietest, whose coefficients have the least errors
LEAST_RANK = 10  # but on no fewer rows than this, or than half of them


def in_standard_errors(gap: float, prepared: Prepared, theta: Floats) -> float:
    """How far from the optimum θ can be, if the objective's terms lie `gap` above planes whose slopes cancel."""
    objective, reporting = prepared.objective, prepared.model.reporting
    if not math.isfinite(gap):
        return np.inf
    if objective.is_smooth and not (reporting.has_dispersion or reporting.is_additive):
        unresolved = float(EPSILON * objective.reference_hessian.norms @ np.abs(theta))  # by rounding θ
        return float(np.sqrt((2 * gap + unresolved * unresolved) / _stated_dispersion(prepared, theta)))
    if (quietest := _quietest_response(prepared, theta)) is not None:
        dispersion = quietest**2 if objective.is_smooth else _loss_of_one(prepared, quietest)
        return float(np.sqrt(2 * gap * _copies(prepared) / dispersion)) if dispersion else 0.0
    if gap <= exact_fit_value(objective):
        return 0.0
    of_noise = _smooth_dispersion(prepared, theta) if objective.is_smooth else _kinked_dispersion(prepared, theta)
    of_priors = sum(abs(prior.value(theta)) for prior in prepared.model.priors) / len(objective.rows)
    dispersion = of_noise / _copies(prepared) + (of_priors if np.isfinite(of_priors) else 0.0)
    # Restrictions alone, as perfect measurements are, give no standard error, and then only the gap counts.
    return float(np.sqrt(2 * gap / dispersion)) if dispersion else 0.0


def _copies(prepared: Prepared) -> float:
    """How many observations a row stands for."""
    rows = prepared.objective.rows
    return rows.total_weight / len(rows) if prepared.model.counts_rows else 1.0


def _stated_dispersion(prepared: Prepared, theta: Floats) -> float:
    """It is 1, as for counts, unless the residuals show that the size of the weights means nothing."""
    rows = prepared.objective.rows
    if prepared.model.counts_rows or rows.total_weight == len(rows):
        return 1.0
    least, most = sorted([1.0, rows.total_weight / len(rows)])
    return float(np.clip(prepared.objective.at(theta).slope_squares / len(rows), least, most))


def _smooth_dispersion(prepared: Prepared, theta: Floats) -> float:
    objective = prepared.objective
    spread = _spread(_without_ties(prepared, theta, robust_size(_residuals(objective, objective.start))))
    return objective.at(theta).slope_squares / len(objective.rows) if spread is None else spread**2


def _kinked_dispersion(prepared: Prepared, theta: Floats) -> float:
    objective = prepared.objective
    if prepared.model.layout.n_auxiliary:  # a minimax fit, whose one scale is its largest residual
        return abs(float(theta[-1]))
    spread = _spread(_without_ties(prepared, theta, objective.first_residual)) or objective.first_residual
    return _loss_of_one(prepared, spread)


def _quietest_response(prepared: Prepared, theta: Floats) -> float | None:
    """Of several responses that are fitted jointly, the least spread. Each has its own units, and none may hide."""
    objective, count = prepared.objective, prepared.model.layout.n_responses
    if count == 1:
        return None
    n_rows = len(objective.rows)  # a row can have several hinges, of which the first will do
    here, first = (_residuals(objective, at)[:n_rows].reshape(count, -1) for at in (theta, objective.start))
    sizes = map(robust_size, first - np.median(first, axis=1, keepdims=True))
    spreads = (_spread(own * (own > TIED * size)) for own, size in zip(np.abs(here), sizes, strict=True) if size)
    return min(filter(None, spreads), default=None)


def _loss_of_one(prepared: Prepared, spread: float) -> float:
    """The loss of one typical residual. For a quantile under Gaussian noise, that is φ to within a third."""
    objective = prepared.objective
    count = len(objective.rows)
    if objective.hinges is not None:
        count = np.count_nonzero(np.subtract(*objective.hinges.finite_slopes))
    return loss_of_residuals(objective, spread) / max(count, 1)


def _residuals(objective: Objective, theta: Floats) -> Floats:
    if not objective.is_smooth:
        return objective.residuals.z(theta)
    return objective.pearson_residuals(objective.at_start if theta is objective.start else objective.at(theta))


def _without_ties(prepared: Prepared, theta: Floats, at_start: float) -> Floats:
    """The residuals' sizes, with 0 for a tie. Where the responses are small too, a small residual is no tie."""
    objective, layout = prepared.objective, prepared.model.layout
    sizes = np.abs(_residuals(objective, theta))
    is_tie = sizes <= TIED * at_start
    is_doubtful = is_tie & (sizes > EXACT_FIT * at_start)
    has_units = not objective.is_smooth or prepared.model.reporting.is_additive  # those of the response
    if has_units and np.count_nonzero(is_doubtful) > QUIET_SHARE * len(sizes):
        responses = np.abs(_residuals(objective, layout.parameters(np.zeros(layout.n_variables), like=theta)))
        is_tie &= ~is_doubtful | (sizes <= TIED * responses) | (responses <= EXACT_FIT * at_start)
    return np.where(is_tie, 0.0, sizes)


def _spread(residuals: Floats) -> float | None:
    """The standard deviation of Gaussian noise with the same small absolute residuals; None if nearly all are 0."""
    sizes = residuals[residuals > 0]
    count = len(sizes)
    if count <= max(QUIET_SHARE * len(residuals), 1):
        return None
    rank = min(max(int(QUIET_SHARE * count), LEAST_RANK), (count - 1) // 2)
    return float(np.partition(sizes, rank)[rank] / special.ndtri((1 + (rank + 1) / (count + 1)) / 2))
