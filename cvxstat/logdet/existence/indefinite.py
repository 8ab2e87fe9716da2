"""A sample covariance with negative eigenvalues, such as pairwise deletion or rounding leaves.

For any K between the penalty's slopes, ``<S, Y> + penalty(S)`` equals ``<S, Y + K>`` plus a penalty whose slopes are
less by K. So if some such K makes ``Y + K`` positive definite, the problem is an ordinary one. If none does, the
objective falls without bound, unless a lower bound on the covariance stops it.
"""

import numpy as np

from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.logdet.factories.sample import Names, negative_eigenvalue
from cvxstat.logdet.matrices import diagonal_unit, is_definite, scaled
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.routes.ascent import Ascent
from cvxstat.problems.run import Run

MOST_RIDGE_STAGES = 60  # each more than halves the ridge's distance from the least that would do
STAGE_GAP = 1e-4
RIDGE_STEP = 0.6  # the share of the least eigenvalue that a stage takes off the ridge


class IndefiniteError(InputError, NoEstimateError):
    """The penalty does not make up for a negative eigenvalue. Either the matrix or the penalty may be at fault."""

    @classmethod
    def of(cls, Y: Floats, columns: Names, has_latent: bool) -> "IndefiniteError":
        remedy = "The penalty and the known zeros do not make up for that. Pass a larger l1=, or a positive lower=."
        if has_latent:
            remedy = 'With latent=, pass a positive lower=, or else the rows themselves with missing="model".'
        return cls(f"sample_cov is not positive semidefinite: {negative_eigenvalue(Y, columns)}. {remedy}")


def definite_shift(Y: Floats, slopes: Slopes, run: Run) -> Floats | None:
    """A K between the slopes that makes ``Y + K`` positive definite, or None.

    Shrinking all covariances alike is usually enough. If not, it adds a ridge that makes Y definite, and then in turn
    maximises the log-determinant over K and lowers the ridge.
    """
    if is_definite(Y + (K := slopes.shrunk(-Y))):
        return K
    if not slopes.kinked.any():
        return None
    unit = diagonal_unit(Y)

    def least_eigenvalue(matrix: Floats) -> float:
        return float(np.linalg.eigvalsh(scaled(matrix, 1 / unit))[0])

    K = np.zeros_like(Y)
    ridge = -2 * least_eigenvalue(Y)
    for _ in range(MOST_RIDGE_STAGES):
        W = Y + K + np.diag(ridge * unit**2)
        if not is_definite(W):
            break
        ascent = Ascent(W, slopes.less(K), unit**2, run, warm=W)
        S = ascent.settle(STAGE_GAP)
        K = slopes.clip(K + ascent.K)
        least = least_eigenvalue(ascent.W)
        if RIDGE_STEP * least >= ridge:
            return K
        if np.vdot(S, Y) + slopes.value(S) < 0:
            break  # the objective falls without bound along this S
        ridge -= RIDGE_STEP * least
    return None
