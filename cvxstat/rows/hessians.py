"""Hessians of sums over rows, each in the form that keeps its digits at the least cost."""

import math

import numpy as np

from cvxstat.core.clock import Deadline
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Explicit, Weights, dense, every, without_zeros
from cvxstat.linalg.blocks import triangular_factor
from cvxstat.linalg.factor import gram_root, triangular_root
from cvxstat.linalg.matrix import Matrix
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.column_space import ColumnSpace
from cvxstat.rows.predictor import Index, Predictor, of_rows

LARGEST_COPY = 20_000_000  # entries: a sparse matrix beyond this is never made dense
LONGEST_QR = 3e10  # multiplications, or a few seconds: nor one whose factorisation would take more
LARGEST_ROOT = 2_000_000  # entries, for a QR factorisation at each step
LOST_DIGITS = 1e-13  # the reciprocal condition number at which a Gram matrix gives no more than 3 digits
SAME_CURVATURE = 1e-14  # the rounding error of a mean
ROWS_PER_COLUMN = 200  # a sample of so many rows gives a Hessian to about 15%
LONGEST_STRIDE = 20  # between sampled rows: so many cost little beside a pass over them all
SAMPLED_SHARE = 0.9  # of a rough Hessian; the rest is the reference one, which sees the rows that the sample missed


class Hessians(ColumnSpace):
    """The Hessians in θ of ``Σ weights loss(η)``, for any curvature of the loss.

    The *reference* Hessian is the one at the curvature `typical`. If it is ill-conditioned, each matrix is factorised
    once as ``Q R``, and a Hessian is kept as a root: that of its small, well-conditioned counterpart on Q, times R.
    """

    def __init__(self, predictor: Predictor, weights: Weights, typical: Weights) -> None:
        self.predictor = predictor
        self.weights = weights
        self.typical = typical

    @property
    def is_wide(self) -> bool:
        ridged = self.predictor.ridged
        return self.predictor.n_rows * len(self.predictor.indices) < self.predictor.size - (
            0 if ridged is None else len(ridged)
        )

    def _without_ridged(self, hessian: Quadratic) -> Quadratic:
        ridged = self.predictor.ridged
        return hessian if ridged is None else hessian.restricted(np.delete(np.arange(self.predictor.size), ridged))

    @cached_property
    def reference_gram(self) -> Quadratic:
        return Quadratic(matrix=self.predictor.gram(self.weights * self.typical))

    @cached_property
    def keeps_roots(self) -> bool:
        """Whether forming a Hessian would cost too much, or lose digits that a QR factorisation can keep."""
        if self.is_wide:
            return True
        for index in self.predictor.indices:
            X = index.matrix
            if X.dense_entries > max(X.stored, min(LARGEST_COPY, LONGEST_QR / max(X.shape[1], 1))):
                return False
        with Deadline(math.inf):  # not even an unfinished fit can be judged without the reference Hessian
            return not self._without_ridged(self.reference_gram).is_well_conditioned

    @cached_property
    def reference_hessian(self) -> Quadratic:
        return Quadratic(root=self._root(self.typical)) if self.keeps_roots else self.reference_gram

    def at(self, curvature: Weights) -> Quadratic:
        """The Hessian at this curvature."""
        ratio = self.multiple_of_typical(curvature)
        if ratio == 1:
            return self.reference_hessian
        if self.keeps_roots:
            return Quadratic(root=self._root(curvature))
        if ratio is not None and self.reference_hessian.matrix is not None:
            return Quadratic(matrix=ratio * self.reference_hessian.matrix)
        return Quadratic(matrix=self.predictor.gram(self.weights * curvature))

    def accurately_at(self, curvature: Weights) -> Quadratic:
        """The same. Where a few rows hold nearly all the curvature, a root from the rows keeps the others' digits."""
        hessian = self.at(curvature)
        predictor = self.predictor
        is_small = predictor.n_rows * len(predictor.indices) * predictor.size <= LARGEST_ROOT
        if not is_small or not isinstance(hessian.matrix, np.ndarray) or hessian is self.reference_hessian:
            return hessian
        factor = self._without_ridged(hessian).quick_factor
        if (factor is not None and factor.rcond > LOST_DIGITS) or not np.isfinite(hessian.matrix).all():
            return hessian
        return Quadratic(root=triangular_factor([dense(predictor.root(self.weights * curvature))], predictor.size))

    def rough(self, curvature: Weights, rows_per_column: int = ROWS_PER_COLUMN) -> Quadratic | None:
        """An estimate of the Hessian from a sample of the rows; None where that would save little."""
        widest = max(index.matrix.shape[1] for index in self.predictor.indices)
        stride = min(self.predictor.n_rows // (rows_per_column * widest), LONGEST_STRIDE)
        if stride < 3 or self.reference_hessian.matrix is None or self.multiple_of_typical(curvature) is not None:
            return None
        sample = slice(None, None, stride)
        sampled = self.predictor.rows(sample).gram(of_rows(self.weights, sample) * of_rows(curvature, sample))
        ratio = _mean_size(curvature) / _mean_size(self.typical)
        return Quadratic(
            matrix=SAMPLED_SHARE * stride * sampled + (1 - SAMPLED_SHARE) * ratio * self.reference_hessian.matrix
        )

    @cached_property
    def length_of_constant(self) -> float:
        typical = (
            self.typical[0, 0] if isinstance(self.typical, np.ndarray) and self.typical.ndim == 3 else self.typical
        )
        weighted = self.weights * typical
        return float(weighted.sum() if isinstance(weighted, np.ndarray) else weighted * self.predictor.n_rows) ** 0.5

    def in_loss_units(self, weighted_slopes: Floats, slopes: Floats) -> float:
        """The weighted sum of the squared slopes, each divided by the typical curvature."""
        typical = self.typical
        if not isinstance(typical, np.ndarray):
            return float(weighted_slopes.ravel().dot(slopes.ravel())) / typical
        if typical.ndim == 1:
            return float(weighted_slopes @ (slopes / typical))
        return float(np.einsum("km,km->k", weighted_slopes, slopes) @ self._inverse_mean_curvature)

    @cached_property
    def _inverse_mean_curvature(self) -> Floats:
        return 1 / without_zeros(np.diagonal(self.typical).mean(axis=0))

    def root_along(self, directions: Floats) -> Floats:
        return triangular_root(np.transpose([self._weighted_change(direction) for direction in directions.T]))

    def _weighted_change(self, direction: Floats) -> Floats:
        """A vector whose squared length is the reference Hessian's along the direction."""
        change = self.predictor.change(direction)
        if self.predictor.is_single:
            return np.sqrt(self.weights * self.typical) * change
        change_in_slopes = np.einsum("ijm,jm->im", self.typical, change)
        return (change_in_slopes * np.sqrt(self.weights * self._inverse_mean_curvature[:, None])).ravel()

    def multiple_of_typical(self, curvature: Weights) -> float | None:
        """The factor by which this curvature differs from the typical one, if it is the same in every row."""
        if not isinstance(self.typical, np.ndarray) and not isinstance(curvature, np.ndarray):
            return curvature / self.typical
        if isinstance(self.typical, np.ndarray):
            return 1.0 if np.array_equal(curvature, self.typical) else None
        first = float(np.ravel(curvature)[0])
        if not every(np.equal(curvature, first)):
            return None
        return 1.0 if math.isclose(first, self.typical, rel_tol=SAME_CURVATURE) else first / self.typical

    def _root(self, curvature: Weights) -> Explicit:
        weighted = self.weights * curvature
        if self.is_wide and self.predictor.is_single:
            return self.predictor.jacobian(np.sqrt(weighted))
        orthonormal, triangle = self._orthonormal
        return gram_root(dense(orthonormal.gram(weighted))) @ triangle

    @cached_property
    def _orthonormal(self) -> tuple[Predictor, Floats]:
        """A predictor with orthonormal columns, and the matrix that takes θ to its parameters."""
        factors: dict[Matrix, tuple[Matrix, Floats]] = {}
        indices, blocks, size = [], [], 0
        for index in self.predictor.indices:
            if index.matrix not in factors:
                factors[index.matrix] = index.matrix.orthonormalized()
            Q, R = factors[index.matrix]
            block = np.zeros((len(R), self.predictor.size))
            block[:, index.positions] = R
            indices.append(Index(Q, size + np.arange(len(R))))
            blocks.append(block)
            size += len(R)
        return Predictor(tuple(indices), size), np.vstack(blocks)


def _mean_size(curvature: Weights) -> float:
    return float(np.mean(np.trace(curvature) if np.ndim(curvature) == 3 else curvature))
