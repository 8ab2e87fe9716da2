"""Rows with gaps: the Gaussian likelihood of what was observed, and the expected moments of the whole rows.

Under a precision P, the gaps g of a centred row x have the covariance ``P_gg⁻¹`` and the mean ``-P_gg⁻¹ (P x)_g``,
where x holds 0 in them. So a row needs an inverse only as large as its gaps, and rows with as many gaps share a batch.
"""

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.logdet.matrices import diagonal_unit, log_det, ridged_cholesky, scaled

HELD_INVERSE_ENTRIES = 2**20  # of the inverses that are held at once
FULLEST_PATTERNS = 100  # that are searched for columns with too few rows


@record
class _Batch:
    """Some `rows` with equally many gaps. Row r has its gaps in the columns ``patterns[pattern_of[r]]``."""

    rows: Indices
    patterns: Indices
    pattern_of: Indices


@record
class ExpectedMoments:
    """The whole rows' expected `mean`, and their covariance `Y` about it.

    `misfit` is the mean of ``xᵀ R⁻¹ x + log det R`` on each row's observed entries.
    """

    mean: Floats
    Y: Floats
    misfit: float


@record
class IncompleteRows:
    """`values` has NaN in its gaps, and something else in every row."""

    values: Floats

    @cached_property
    def is_missing(self) -> Mask:
        return np.isnan(self.values)

    @cached_property
    def seen_together(self) -> Mask:
        """Whether any row has both of two columns."""
        is_seen = 1.0 - self.is_missing
        return is_seen.T @ is_seen > 0

    def overfitted_columns(self, is_mean_estimated: bool) -> tuple[Indices, int] | None:
        """Columns that so few rows have together that a plane fits those exactly, and the number of those rows."""
        patterns, counts = np.unique(~self.is_missing, axis=0, return_counts=True)
        for pattern in patterns[np.argsort(-patterns.sum(axis=1))[:FULLEST_PATTERNS]]:
            n_rows = int(counts[patterns[:, pattern].all(axis=1)].sum())
            if n_rows - is_mean_estimated < pattern.sum():
                return np.flatnonzero(pattern), n_rows
        return None

    def as_if_independent(self, mean: Floats | None) -> tuple[Floats, Floats]:
        """Y and the mean that EM expects under the best diagonal covariance. A constant column gets exactly 0."""
        counts = np.maximum(len(self.values) - self.is_missing.sum(axis=0), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            if mean is None:
                first = np.nan_to_num(self.values[self.is_missing.argmin(axis=0), np.arange(len(counts))])
                mean = first + np.nansum(self.values - first, axis=0) / counts
            centred = np.where(self.is_missing, 0.0, self.values - mean)
            sums = centred.T @ centred
        Y = sums / len(centred)
        np.fill_diagonal(Y, sums.diagonal() / counts)
        return Y, mean

    def expected(self, precision: Floats, mean: Floats, is_mean_estimated: bool = False) -> ExpectedMoments:
        """The E-step at these parameters."""
        n_rows, n = self.values.shape
        unit = diagonal_unit(precision)
        P = scaled(precision, 1 / unit)
        filled = np.where(self.is_missing, 0.0, (self.values - mean) * unit)
        gradients = filled @ P
        uncertainty = np.zeros(n * n)
        gap_log_dets = 0.0
        for batch in self._batches:
            i = batch.patterns[:, :, None]
            j = batch.patterns[:, None, :]
            blocks = P[i, j]
            covariances = np.linalg.inv(blocks)
            counts = np.bincount(batch.pattern_of)
            uncertainty += np.bincount((i * n + j).ravel(), (covariances * counts[:, None, None]).ravel(), n * n)
            gap_log_dets += counts @ (np.linalg.slogdet(blocks)[1] + 2 * np.log(unit[batch.patterns]).sum(axis=1))
            gaps = batch.rows[:, None], batch.patterns[batch.pattern_of]
            filled[gaps] = -(covariances[batch.pattern_of] @ gradients[gaps][:, :, None])[:, :, 0]

        factor = ridged_cholesky(P)
        squares = np.sum((filled @ factor) ** 2)
        misfit = (squares + gap_log_dets) / n_rows - log_det(factor) - 2 * np.log(unit).sum()
        shift = filled.mean(axis=0) if is_mean_estimated else np.zeros(n)
        filled -= shift
        Y = scaled(filled.T @ filled + uncertainty.reshape(n, n), 1 / unit) / n_rows
        return ExpectedMoments(mean + shift / unit, (Y + Y.T) / 2, float(misfit))

    def loss(self, misfit: float) -> float:
        """The mean negative log-density of a row's observed entries, with its constant."""
        n_seen = self.values.size - np.count_nonzero(self.is_missing)
        return (misfit + n_seen / len(self.values) * np.log(2 * np.pi)) / 2

    @cached_property
    def _batches(self) -> list[_Batch]:
        n_gaps = self.is_missing.sum(axis=1)
        batches = []
        for size in np.unique(n_gaps[n_gaps > 0]):
            rows = np.flatnonzero(n_gaps == size)
            for part in np.array_split(rows, min(len(rows), 1 + len(rows) * size**2 // HELD_INVERSE_ENTRIES)):
                gaps = np.nonzero(self.is_missing[part])[1].reshape(len(part), size)
                patterns, pattern_of = np.unique(gaps, axis=0, return_inverse=True)
                batches.append(_Batch(part, patterns, pattern_of.ravel()))
        return batches
