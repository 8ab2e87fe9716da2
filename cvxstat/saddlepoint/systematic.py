"""The errors in a calibration's means, as moves of the response. More rows do not remove them."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Explicit
from cvxstat.saddlepoint.calibration.cells import FLAT_DEVIATION
from cvxstat.saddlepoint.model import ErrorModel

BY_CHANCE = 2.0  # standard deviations
LINE = 2  # a fitted line absorbs the errors of as many cells
LEAST_SHOWN = 0.25  # the share of those errors that residuals are taken to show, however few the cells
LEAST_MISFIT = 0.5  # residuals that are smaller still, against their modelled variance, may be so by chance


def systematic_errors(errors: ErrorModel, theta: Floats, residuals: Floats, variances: Floats) -> Iterator[Explicit]:
    """Matrices with a column for each independent error: what one standard deviation of it adds to each row's y.

    `residuals` are those from the calibrated means before any correction, and `variances` are theirs by the model.
    """
    counts = np.ones(len(residuals)) if errors.counts is None else errors.counts
    misfit = np.average(residuals**2 / variances, weights=counts)
    precisions = counts / (variances * max(misfit, LEAST_MISFIT))
    for calibration in errors.calibrations:
        slopes = [variable.slopes(theta)[:, None] for variable in calibration.variables]
        for j, slope in enumerate(slopes):
            mean_errors = calibration.mean_errors(j)
            moves = sparse.csr_array(mean_errors.patterns * slope)
            cells = slice(mean_errors.n_cells)
            deviations = mean_errors.deviations.copy()
            deviations[cells] = _with_heaping(deviations[cells], moves[:, cells], residuals, precisions, counts)
            yield moves * deviations
        for j, patterns in calibration.further_errors():
            yield patterns * slopes[j]


def _with_heaping(
    deviations: Floats, moves: sparse.csr_array, residuals: Floats, precisions: Floats, counts: Floats
) -> Floats:
    """The offsets' deviations, raised where the cells' mean residuals stray further than they and chance allow.

    That is the only sign of values that heap inside cells. An offset of 1 moves y by the cell's column of `moves`.
    """
    scores = precisions * residuals
    squares = moves.power(2)
    information = precisions @ squares
    seen = information > 0
    if not seen.any():
        return deviations
    sums = scores @ moves
    scatter = (scores**2 / counts) @ squares - sums**2 / np.where(seen, counts @ (moves != 0), 1)
    variances = np.maximum(scatter, information)[seen]  # of the sums, where the noise is uneven too
    sensitivity = information[seen] ** 2 / variances
    # What no offset could explain is a bend in the response.
    strays = np.minimum(sums[seen] ** 2 / variances, BY_CHANCE**2 + sensitivity * FLAT_DEVIATION**2)
    effective_cells = sensitivity.sum() ** 2 / (sensitivity @ sensitivity)
    shown = max(1 - LINE / effective_cells, LEAST_SHOWN)
    expected = seen.sum() + np.sqrt(2 * seen.sum()) + shown * sensitivity @ deviations[seen] ** 2
    heaping = max(strays.sum() - expected, 0.0) / (shown * sensitivity.sum())
    return np.sqrt(deviations**2 + min(heaping, FLAT_DEVIATION**2))
