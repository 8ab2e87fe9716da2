"""The route for a penalty, known zeros and known signs alone.

The problem splits into blocks as in Witten, Friedman and Simon (2011), and Mazumder and Hastie (2012).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cvxstat.core.types import Floats
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.logdet.routes.ascent import Ascent
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.run import Run

SMALL_BLOCK = 50  # columns: smaller blocks are solved together
NEWTON_MARGIN = 1e-4  # the share of tol that the gap aims for, since entries are only as good as its square root
LAST_RIDGE = 1e-30  # far past the ridge at which the precision counts as unbounded
SMALL_RIDGE = 1e-3  # below which each stage is solved, where growth must be told from a lagging dual
STAGE_GAP = 1e-3  # per variable, at such a stage


def by_blocks(model: CovarianceModel, warm: Floats | None, run: Run, limit: Floats) -> PrecisionProposal:
    """Solve one block at a time. Two blocks are independent if the penalty can cancel Y between them.

    `warm` is a covariance to start from. The route gives up where the precision's diagonal passes `limit`.
    """
    _, labels = connected_components(sparse.csr_array(model.slopes.clip(-model.Y) != -model.Y), directed=False)
    sizes = np.bincount(labels)
    if len(sizes) == 1:
        return _one_block(model, warm, run, limit)
    is_small = sizes < SMALL_BLOCK
    shared_batch = np.cumsum(sizes * is_small) // SMALL_BLOCK
    own_batch = -1 - np.arange(len(sizes))
    batches = np.where(is_small, shared_batch, own_batch)[labels]
    precision = np.zeros_like(model.Y)
    dual_covariance = np.zeros_like(model.Y)
    for batch in np.unique(batches):
        columns = np.flatnonzero(batches == batch)
        block = np.ix_(columns, columns)
        together = labels[columns, None] == labels[columns]
        part = CovarianceModel(
            model.Y[block] * together, model.slopes[block], SpectralBounds(len(columns)), n_obs=model.n_obs
        )
        found = _one_block(part, None if warm is None else warm[block] * together, run, limit[columns])
        precision[block] = found.precision * together
        dual_covariance[block] = found.dual_covariance
    return PrecisionProposal(precision, dual_covariance)


def _one_block(model: CovarianceModel, warm: Floats | None, run: Run, limit: Floats) -> PrecisionProposal:
    ascent = Ascent(model.Y, model.slopes, 1 / model.diagonal_guess().diagonal(), run, warm)
    while ascent.ridge:
        if ascent.ridge < SMALL_RIDGE and np.isfinite(limit).any():
            ascent.settle(STAGE_GAP)
        else:
            ascent.climb()
        run.step()
        if run.expired or (ascent.S.diagonal() > limit).any() or ascent.ridge < LAST_RIDGE or not ascent.ease():
            return PrecisionProposal(ascent.S, ascent.W)
    return PrecisionProposal(ascent.settle(min(NEWTON_MARGIN * run.tol, model.gap_target(run.tol) / 10)), ascent.W)
