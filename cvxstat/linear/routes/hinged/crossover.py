"""From a point near the minimum of a sum of hinges to the exact one, by projection (Mehrotra and Ye, 1993)."""

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import GRADIENT_ROUNDING, compact, robust_size
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.rows.hinges import Hinges

REFINEMENTS = 2
ON_KINK = 1e-11  # of a typical z
SLOPE_SLACK = 1e-9  # of the largest slope


def projected(hinges: Hinges, theta: Floats, slopes: Floats, active: Indices) -> Candidate | None:
    """The nearest θ and slopes at which the `active` hinges lie on their kinks; None unless that is the optimum."""
    rows = hinges.jacobian(active)
    normal = Quadratic(matrix=compact(rows.T @ rows))
    unit = robust_size(hinges.z(theta))
    steepest = np.abs(slopes).max()
    rounding = GRADIENT_ROUNDING * np.sqrt(len(hinges)) * normal.norms
    exact = hinges.tangents(hinges.z(theta)).copy()
    exact[active] = slopes[active]
    for _ in range(REFINEMENTS):
        theta = theta + normal.newton(hinges.z(theta)[active] @ rows, unit * rounding).step
        exact[active] += rows @ normal.newton(hinges.gradient(exact), steepest * rounding).step
    z = hinges.z(theta)
    slack = SLOPE_SLACK * steepest
    is_in_range = ((hinges.down - slack <= exact) & (exact <= hinges.up + slack)).all()
    is_touching = (np.abs(z) <= ON_KINK * unit) | (exact == np.where(z > 0, hinges.up, hinges.down))
    is_stationary = (np.abs(hinges.gradient(exact)) <= slack * normal.norms).all()
    return (
        Candidate(theta, slopes=exact, is_exact=True) if is_in_range and is_touching.all() and is_stationary else None
    )
