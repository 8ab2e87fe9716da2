"""Whether the response is straight in a variable, as it must be beyond a limit or in an open band for the fit to hold.

Nothing shows the response out there, so the test is for a bend within the limits: a squared term, in the rows whose
values are exact or in closed bands. Those rows are chosen by their covariates alone, so least squares on them is
unbiased. Errors in the bands' estimated means would look like a bend, so the test allows for them.
"""

import numpy as np
from scipy import linalg, sparse

from cvxstat.core.errors import listed
from cvxstat.core.types import Floats
from cvxstat.inference.assumptions.check import Check, score_test
from cvxstat.linalg.arrays import without_zeros
from cvxstat.saddlepoint.factories.variables import recorded_values
from cvxstat.saddlepoint.model import ErrorModel

NO_RESIDUAL = 1e-10  # of the response: residuals that are rounding error


def straightness_checks(errors: ErrorModel, are_frequencies: bool) -> tuple[Check, ...]:
    """One joint test for all the variables that reach a limit, if there are any, and rows enough."""
    if not errors.at_limit:
        return ()
    is_within = ~np.any(list(errors.at_limit.values()), axis=0)
    design = errors.calibrated_design()[:, is_within].T
    squares = np.vstack([_squares(errors, name) for name in errors.at_limit])[:, is_within].T
    if len(design) <= design.shape[1] + squares.shape[1]:
        return ()
    data = errors.data
    y = errors.y[is_within]
    weights = np.ones(len(y)) if data.weights is None else data.weights[is_within]
    roots = np.sqrt(weights)
    norms = without_zeros(linalg.norm(design, axis=0))
    design = design / norms
    theta = linalg.lstsq(design * roots[:, None], y * roots)[0]
    residuals = y - design @ theta
    if np.abs(residuals).max() <= NO_RESIDUAL * np.abs(y).max():
        return ()
    slopes = (residuals if are_frequencies else weights * residuals)[:, None]
    weighted = design.T * weights
    clusters = tuple(codes[is_within] for codes in data.clusters)
    counts = weights if are_frequencies else 1.0
    moves = _mean_errors(errors, theta / norms)[is_within].T * weights
    cross, hessian = weighted @ squares, weighted @ design
    systematic = moves @ squares, moves @ design
    test = score_test(slopes * squares, slopes * design, cross, hessian, clusters, counts, systematic)
    advice = (
        f"It bends in {listed(errors.at_limit)} within the limits, and is unlikely to be straight beyond them, so the "
        "estimates may be biased and the intervals may miss. Try a transform, such as the logarithm, or fit only the "
        "rows within the limits."
    )
    return (Check("straight response", test, advice),)


def _mean_errors(errors: ErrorModel, theta: Floats) -> sparse.csr_array:
    """Rows × errors: what one standard deviation of each error in the tested variables' means adds to y."""
    moves = [sparse.csr_array((len(errors.y), 0))]
    for calibration, j, variable in errors.calibrated():
        if variable.name in errors.at_limit:
            found = calibration.mean_errors(j)
            moves.append(found.patterns * variable.slopes(theta)[:, None] * found.deviations)
    return sparse.hstack(moves, format="csr")


def _squares(errors: ErrorModel, name: str) -> Floats:
    """The variable's square, on the scale of its transform, in each of its terms: terms × rows."""
    variable = errors.variables[name]
    values = recorded_values(errors.data.columns, errors.H, [name])[:, 0]
    if variable.transform is not None:
        values = variable.transform(values)
    for calibration, j, calibrated in errors.calibrated():
        if calibrated.name == name:
            values = values + calibration.shift(j)
    squares = (values - values.mean()) ** 2
    return squares[None] if variable.loads is None else variable.loads * squares
