"""Information matrices, by the singular values of their roots. Leading axes, such as the scenario, are kept."""

from typing import Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.factor import COLLINEAR

IN_RANGE = 1e-11  # a vector's relative distance from a well-conditioned range that is only rounding error
TINY_SIZE = 1e-300  # stands in for a size of 0 in a divisor


@record
class Information:
    """Information ``vectors diag(values²) vectorsᵀ``. The `values` fall, and are exactly 0 beyond the rank."""

    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, rows: Floats, collinear: float = COLLINEAR) -> Self:
        """Of ``rowsᵀ rows``."""
        missing = rows.shape[-1] - rows.shape[-2]
        if missing > 0:
            rows = np.concatenate([rows, np.zeros((*rows.shape[:-2], missing, rows.shape[-1]))], axis=-2)
        _, values, vectors = np.linalg.svd(rows, full_matrices=False)
        return cls(values * (values > collinear * values[..., :1]), vectors.mT)

    @property
    def is_singular(self) -> bool:
        return not self.values.all()

    @property
    def rank(self) -> int:
        """The least among the matrices."""
        return int(np.count_nonzero(self.values, axis=-1).min())

    @property
    def root(self) -> Floats:
        """Square rows whose Gram matrix is the information."""
        return (self.vectors * self.values[..., None, :]).mT

    @property
    def inverse_root(self) -> Floats:
        """Z, such that Z Zᵀ is the pseudo-inverse."""
        return self.vectors / np.where(self.values > 0, self.values, np.inf)[..., None, :]

    @property
    def null(self) -> Floats:
        """The directions with no information."""
        return self.weaker_than(TINY_SIZE)

    def weaker_than(self, least: float) -> Floats:
        """The directions whose singular values are below `least`. A matrix with fewer than another gets zeros."""
        weak = self.values < least
        first = weak.shape[-1] - np.count_nonzero(weak, axis=-1).max()
        return (self.vectors * weak[..., None, :])[..., first:]

    def estimable(self, targets: Floats, tolerance: float = IN_RANGE) -> Mask:
        """Which rows of `targets` lie in the range."""
        return np.linalg.norm(targets @ self.null, axis=-1) <= tolerance * np.linalg.norm(targets, axis=-1)


def triangular(rows: Floats) -> Floats:
    """The square upper triangular matrix with the Gram matrix of `rows`. Its rows beyond their rank are exactly 0."""
    sizes = np.maximum(np.linalg.norm(rows, axis=-2, keepdims=True), TINY_SIZE)
    return qr_triangle(Information.of(rows / sizes).root) * sizes


def qr_triangle(rows: Floats) -> Floats:
    """The R of ``rows = Q R``."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def root_of(matrix: Floats) -> Floats:
    """F, such that F Fᵀ is the semidefinite part of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


def residuals(rows: Floats, nuisance: Floats) -> Floats:
    """What is left of the columns of `rows` once those of `nuisance` are fitted: a root of a Schur complement."""
    if not nuisance.shape[-1]:
        return rows
    nuisance = nuisance / np.maximum(np.linalg.norm(nuisance, axis=-2, keepdims=True), TINY_SIZE)
    basis = nuisance @ Information.of(nuisance).inverse_root
    return rows - basis @ (basis.mT @ rows)
