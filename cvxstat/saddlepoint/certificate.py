"""How far a point is from stationary, worked out from the gradient there."""

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint
from cvxstat.core.types import Floats
from cvxstat.linalg.factor import Cholesky
from cvxstat.linalg.wrappers import lapack

REFLECTION = 1.5  # times the lowest eigenvalue's size: what is added leaves half of that as the least curvature
LEAST_SHIFT = 1e-12  # of the largest entry: above the rounding error of the eigenvalue


def convexified(hessian: Floats) -> tuple[Floats, Cholesky]:
    """The Hessian, shifted by a multiple of I if it is not positive definite, and its factor.

    See Nocedal and Wright, *Numerical Optimization*, section 3.4.
    """
    if factor := Cholesky.of(hessian):
        return hessian, factor
    lowest = lapack.dsyevr(hessian, compute_v=False, range="I", il=1, iu=1)[0][0]
    shift = REFLECTION * abs(lowest) + LEAST_SHIFT * (np.abs(hessian).max() or 1.0)
    shifted = hessian + shift * np.eye(len(hessian))
    return shifted, Cholesky.ridged(shifted)


def stationarity(gradient: Floats, hessian: Floats, form: ConicForm, at: ConicPoint) -> float:
    """The largest residual of the first-order conditions for minimising a smooth function plus the form.

    Any multipliers give an affine function below the form. The point is stationary if it is feasible, that function
    touches the form there, and its slope cancels the gradient. What is left of the gradient, its projection, is
    measured by the inverse Hessian, and so has no units: it is the length of a Newton step in deviations of one row.
    """
    slack = 0.0
    if form.rows:
        minorant = form.minorant(at.multipliers)
        if minorant is None:
            return np.inf
        gradient = gradient + minorant.slope
        complementarity = abs(minorant.multipliers @ form.slack(at.point))
        slack = max(complementarity / max(np.abs(minorant.multipliers).sum(), 1.0), form.violation(at.point))
    decrement = np.sqrt(max(gradient @ convexified(hessian)[1].solve(gradient), 0.0))
    return float(max(decrement, slack))
