"""Where a few discrete rows decide each pooled effect, its posterior is skewed, and the joint mode is biased.

Laplace's approximation integrates the effects out, which adds ``log det H / 2`` to the objective, with H for their
Hessian. One Newton step on that term removes most of the bias (Breslow and Lin, 1995).
"""

import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.interval import Interval
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.likelihoods.ordinal import Ordinal
from cvxstat.linalg.arrays import Explicit
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.elimination import Elimination
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.terms import TermPrior
from cvxstat.rows.observations import Observations, Rows
from cvxstat.rows.predictor import Predictor

SKEWNESS_STEP = 1e-5  # of each index, for the loss's third derivative


def laplace_gradient(data: Rows, theta: Floats, terms: tuple[TermPrior, ...]) -> Floats | None:
    """The gradient of that term, in the loss's units; None if there is no such term, or it does not depend on θ."""
    pooled = [prior for prior in terms if prior.term.kind == "pooled"]
    likelihood = data.likelihood
    if (
        not pooled
        or not isinstance(data, Observations)
        or not isinstance(likelihood, Family | Multinomial | Ordinal | Interval)
    ):
        return None
    eta = data.eta(theta)
    positions = np.sort(np.concatenate([prior.positions.ravel() for prior in pooled]))
    gram = data.predictor.gram(data.weights * likelihood.derivatives(data.y, eta)[1])
    hessian = Quadratic(matrix=gram, diagonal=np.sum([prior.ridge for prior in pooled], axis=0)).restricted(positions)
    inverse = Elimination.of(hessian.gram).inverse_root()
    placing = sparse.eye_array(len(theta), format="csr")[:, positions]
    variances = sum(_covariances(data.predictor, placing @ root) for root in (inverse.local, inverse.shared))
    slopes = [np.sum(variances * change, axis=(0, 1)) for change in _curvature_changes(likelihood, data.y, eta)]
    dispersion = max(prior.dispersion for prior in pooled)
    return dispersion * data.predictor.gradient(data.weights * np.reshape(slopes, eta.shape)) / 2


def _covariances(predictor: Predictor, root: Explicit) -> Floats:
    """Of each row's indices, if θ has the covariance ``root @ root.T``: of shape (indices, indices, rows)."""
    count = len(predictor.indices)
    covariances = np.empty((count, count, predictor.n_rows))
    for rows in row_blocks(predictor.n_rows, root.shape[1] if isinstance(root, np.ndarray) else 1):
        moves = [index.matrix.explicit() @ root[index.positions] for index in predictor.rows(rows).indices]
        covariances[..., rows] = [[(first * second).sum(axis=1) for first in moves] for second in moves]
    return covariances


def _curvature_changes(likelihood: SmoothLikelihood, y: Floats, eta: Floats) -> list[Floats]:
    """The derivative of the curvature in each index."""
    indices = np.atleast_2d(eta)
    changes = []
    for unit, index in zip(np.eye(len(indices)), indices, strict=True):
        step = SKEWNESS_STEP * (np.abs(index).mean() or 1.0)
        move = (step * unit[:, None] * np.ones(len(y))).reshape(eta.shape)
        above, below = (likelihood.derivatives(y, eta + sign * move)[1] for sign in (1, -1))
        changes.append(np.nan_to_num((above - below) / (2 * step)))
    return changes
