"""What standard errors must admit because the laws of rounded entries are themselves estimates.

It is worked out for weighted least squares on the entries' means, which depends on those means alone, and linearly.
"""

import numpy as np

from cvxstat.core.types import Array
from cvxstat.saddlepoint.basis import Basis
from cvxstat.saddlepoint.cells import Cells
from cvxstat.saddlepoint.operators import ErrorModel
from cvxstat.saddlepoint.terms import row_variances
from cvxstat.saddlepoint.tilts import dependent_leans

DEPENDENCE_DOUBT = 0.1  # the relative error of what other columns add to the leans, even where two estimates agree
UNSEEN = 2.0  # the fit absorbs part of the leans' errors, so their variance is this many times what residuals show


def added_covariance(errors: ErrorModel, basis: Basis, z: Array, free: Array) -> Array:
    """The covariance to add to Wald's, for the estimate z that can move along the columns of `free`.

    It has three parts: the errors of the cells' leans, those of the rows' leans, and the distance from z to the
    least-squares fit. Only z relies on the laws' variances and shapes, so that distance shows what harm they do.
    """
    theta, (p, m) = basis.parameters(z), basis.Q.shape
    design, noise = errors.design(means=True), errors.terms[-1]
    residuals = errors.y - theta[:p] @ design - theta[-1] * noise.size @ noise.means()
    variances = np.broadcast_to(row_variances(errors.terms, theta), m)
    weights = 1 / np.maximum(variances, 1e-20 * variances.max())
    design = design.T @ (basis.T[:p] @ free)
    influence = (design * weights[:, None]) @ np.linalg.pinv((design.T * weights) @ design, 1e-12, hermitian=True)
    distance = residuals @ influence
    residuals -= design @ distance
    weights *= min(max(m - p, 1) / (weights @ residuals**2 or 1.0), 2.0)  # few residuals may be small by chance
    coef = theta[errors.data.columns.has_intercept : p]
    total = np.outer(distance, distance)
    for j, cells in errors.cells.items():
        effects = coef[j] * cells.half_width
        moves = cells.sums(influence) * (effects * _doubts(cells, effects, residuals, weights))[:, None]
        total += moves.T @ moves
    for j, leans in dependent_leans(errors.data.X, errors.cells):
        cells = errors.cells[j]
        overall, local = (leans.clip(-1, 1) * (coef[j] * cells.half_width)[cells.index]) @ influence
        moves = np.array([overall - local, DEPENDENCE_DOUBT * (overall + local) / 2])
        total += moves.T @ moves
    return free @ total @ free.T


def _doubts(cells: Cells, effects: Array, residuals: Array, weights: Array) -> Array:
    """The cells' doubts, raised where their mean residuals stray further than those doubts and chance allow.

    That is the only sign of values that heap inside cells. A lean of 1 moves y by the cell's entry of `effects`.
    """
    sums, precision = cells.sums(np.column_stack([weights * residuals, weights])).T
    sensitivity, n_cells = effects**2 * precision, len(effects)
    expected = n_cells + np.sqrt(2 * n_cells) + sensitivity @ cells.doubt**2 / UNSEEN
    excess = max(np.sum(sums**2 / precision) - expected, 0.0)
    heaping = UNSEEN * excess / max(sensitivity.sum(), 3 * UNSEEN * excess, 1e-300)  # at most a flat cell's variance
    return np.sqrt(cells.doubt**2 + heaping)
