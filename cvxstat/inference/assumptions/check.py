"""An assumption with its test, and the score test from which most such tests come."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, stats

from cvxstat.core.types import Floats, Indices
from cvxstat.inference.intervals.hypotheses import HypothesisTest
from cvxstat.linalg.arrays import Explicit, Weights, dense, without_zeros

PLAINLY_FALSE = 0.001  # the p-value below which a table warns
# the share of a direction's variance left, below which the model or the other directions hold it
LEAST_VARIANCE_LEFT = 1e-10


@dataclass(frozen=True)
class Check:
    """The `assumption` is a short name, such as "noise law". The `advice` says what fails with it, and what to use."""

    assumption: str
    test: HypothesisTest
    advice: str

    @property
    def fails(self) -> bool:
        return self.test.p_value < PLAINLY_FALSE

    @property
    def warning(self) -> str:
        return f"The data contradict the model's {self.assumption} (p = {self.test.p_value:.2g}). {self.advice}"


def score_test(
    added: Floats,
    scores: Explicit,
    cross: Floats,
    hessian: Explicit,
    clusters: tuple[Indices, ...] = (),
    counts: Weights = 1.0,
    systematic: tuple[Floats, Floats] | None = None,
) -> HypothesisTest:
    """Whether some added parameters are 0, by Neyman's (1959) C(α) test, which needs no fit of the larger model.

    Parameters
    ----------
    added, scores : matrices with a row for each row of the data
        The gradient of one copy's loss, in the added parameters and in the model's own.
    cross, hessian : matrices with a row for each of the model's own parameters
        The second derivatives of the whole loss: in those and the added ones, and in those alone.
    clusters
        As in `Evidence`. The way with the fewest clusters counts.
    counts
        The rows' frequencies.
    systematic : pair of matrices, optional
        For each error that all the rows share, what one standard deviation adds to the sums of `added` and of `scores`.
    """
    hessian = dense(hessian)
    norms = without_zeros(np.sqrt(np.abs(hessian.diagonal())))[:, None]
    explained = linalg.lstsq(hessian / norms / norms.T, cross / norms, LEAST_VARIANCE_LEFT)[0] / norms
    counts = np.broadcast_to(counts, len(added))
    units = without_zeros(np.sqrt(counts @ added**2))
    efficient = (added - scores @ explained) / units
    if clusters:
        codes = min(clusters, key=np.max)
        efficient = sparse.csr_array((counts, (codes, np.arange(len(codes))))) @ efficient
        counts = np.ones(len(efficient))
    variance = (efficient.T * counts) @ efficient
    if systematic is not None:
        shared = (systematic[0] - systematic[1] @ explained) / units
        variance += shared.T @ shared
    return chi_squared(counts @ efficient, variance)


def chi_squared(score: Floats, variance: Floats) -> HypothesisTest:
    """Whether a score has mean 0. Its entries must be in units where an informative one's variance is about 1."""
    variances, directions = np.linalg.eigh(variance)
    is_seen = variances > LEAST_VARIANCE_LEFT
    count = float(np.count_nonzero(is_seen))
    if not count:
        return HypothesisTest(0.0, 1.0, (0.0, np.inf))
    distance = float(np.sum((score @ directions[:, is_seen]) ** 2 / variances[is_seen]))
    return HypothesisTest(distance / count, float(stats.chi2.sf(distance, count)), (count, np.inf))
