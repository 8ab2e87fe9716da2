"""The variance of the whitened gradient for a time series, and under a survey's design."""

import numpy as np
from scipy import ndimage, sparse

from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import SurveyDesign
from cvxstat.inference.covariances.bread import Bread
from cvxstat.inference.evidence.base import Evidence
from cvxstat.linalg.arrays import Explicit, dense

COPIES = 4  # of the whitened scores, which are dense


def newey_west(evidence: Evidence, bread: Bread, periods: Indices, lags: int) -> Floats:
    """Bartlett's weights on the autocovariances of each period's total score (Driscoll and Kraay, 1998, in a panel)."""
    totals = _totals(evidence.scores(slice(None)), periods, evidence.counts) @ bread.whitening
    kernel = 1 - np.abs(np.arange(-lags, lags + 1)) / (lags + 1)
    meat = totals.T @ ndimage.convolve1d(totals, kernel, axis=0, mode="constant")
    return (meat + meat.T) / 2


def within_strata(evidence: Evidence, bread: Bread, design: SurveyDesign) -> Floats:
    """The spread of the units' scores within their strata, for sampling with replacement (Binder, 1983)."""
    require_memory(8 * COPIES * len(design.units) * bread.rank, "A survey's errors", "Absorb the large factors.")
    scores = np.zeros((len(design.units), bread.rank))
    scores[design.rows] = evidence.scores(slice(None)) @ bread.whitening
    if design.calibration is not None:
        scores = design.calibration.residual_scores(scores)
    is_known = design.units >= 0
    totals = dense(_totals(scores[is_known], design.units[is_known]))
    sizes = np.bincount(design.strata)[design.strata, None]
    deviations = totals - dense(_totals(totals, design.strata))[design.strata] / sizes
    return deviations.T @ (deviations * sizes / (sizes - 1))


def _totals(rows: Explicit, groups: Indices, counts: Floats | None = None) -> Explicit:
    counts = np.ones(len(groups)) if counts is None else counts
    return sparse.csr_array((counts, (groups, np.arange(len(groups))))) @ rows
