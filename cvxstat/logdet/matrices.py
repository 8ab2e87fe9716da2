"""Symmetric matrices: factorisations that do not mind the units of the columns, and sets of entries as vectors."""

from typing import Self

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.blas import dtrmm  # ty: ignore[missing-module-member]

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.factor import Cholesky
from cvxstat.linalg.wrappers import lapack

SINGULAR = 1e-13  # the share of a column's variance that the other columns must leave unexplained
SMALL_TRIANGLE = 64
CACHED_ENTRIES = 2**15  # of the rows that are worked on together
CANCELLING = 1e3  # the size of a term of tr(A B) from which the sum loses too many digits


def cholesky(matrix: Floats) -> Floats | None:
    """The lower factor, or None if the matrix is not positive definite."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    return None if failed or not np.isfinite(factor.diagonal()).all() else factor


def ridged_cholesky(matrix: Floats) -> Floats:
    """The factor of a matrix that only rounding error can make indefinite, after the least ridge that cures that."""
    if (factor := cholesky(matrix)) is not None:
        return factor
    try:
        return Cholesky.ridged(matrix.T).root.T
    except np.linalg.LinAlgError:  # a route has diverged, and the certificate will reject its step
        return np.eye(len(matrix))


def log_det(factor: Floats) -> float:
    """The log-determinant of the matrix whose Cholesky factor this is."""
    return 2 * float(np.log(factor.diagonal()).sum())


def inverse(factor: Floats) -> Floats:
    """The inverse of the matrix whose Cholesky factor this is."""
    half = factor.copy(order="F")
    _invert_triangle(half)
    half = lapack.dlauum(half, lower=True, overwrite_c=True)[0]
    whole = np.add(half, half.T, order="C")
    np.fill_diagonal(whole, half.diagonal())
    return whole


def _invert_triangle(L: Floats) -> None:
    """Invert in place by halves, which runs at the speed of a matrix product. OpenBLAS's own routine does not."""
    if len(L) <= SMALL_TRIANGLE:
        L[:] = lapack.dtrtri(L, lower=True)[0]
        return
    cut = len(L) // 2
    first = L[:cut, :cut]
    corner = L[cut:, :cut]
    second = L[cut:, cut:]
    _invert_triangle(first)
    _invert_triangle(second)
    corner[:] = dtrmm(-1.0, second, dtrmm(1.0, first, corner, side=1, lower=True), lower=True)


def inverse_of(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix."""
    return inverse(ridged_cholesky(matrix))


def trace_of_product(A: Floats, A_factor: Floats, B: Floats, B_factor: Floats) -> float:
    """``tr(A B)`` for definite matrices with these Cholesky factors.

    Where the plain sum would cancel, a sum of squares shares its rounding error with the two log-determinants, which
    keeps that error out of a duality gap.
    """
    if (A.diagonal() * B.diagonal()).max() < CANCELLING:
        return float(np.vdot(A, B))
    return float(np.sum((A_factor.T @ B_factor) ** 2))


def is_definite(matrix: Floats) -> bool:
    """Whether a symmetric matrix is positive definite by more than rounding error."""
    return semidefinite_root(matrix)[0].shape[1] == len(matrix)


def largest_eigenvalue(matrix: Floats) -> float:
    """The one eigenvalue that is accurate whatever the units of the columns."""
    return float(linalg.eigvalsh(matrix)[-1])


def diagonal_unit(matrix: Floats) -> Floats:
    """The square roots of the diagonal, with 1 where that is not positive."""
    return np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))


def scaled(matrix: Floats, unit: Floats) -> Floats:
    """The matrix with its rows and its columns multiplied by `unit`."""
    return matrix * np.outer(unit, unit)


def semidefinite_root(matrix: Floats) -> tuple[Floats, Indices]:
    """F of full column rank with ``F @ F.T`` the matrix, and the order of rows that makes F triangular."""
    unit = diagonal_unit(matrix)
    factor, pivots, rank, _ = lapack.dpstrf(scaled(matrix, 1 / unit), tol=SINGULAR, lower=True)
    return np.tril(factor)[np.argsort(pivots), :rank] * unit[:, None], pivots - 1


def semidefinite_part(matrix: Floats) -> Floats:
    """The matrix without the negative eigenvalues of its correlations, or any row whose diagonal is not positive."""
    used = matrix.diagonal() > 0
    unit = diagonal_unit(matrix)
    values, vectors = np.linalg.eigh(scaled(matrix, used / unit))
    half = vectors * np.sqrt(np.maximum(values, 0)) * (used * unit)[:, None]
    return half @ half.T


def gaussian_loss(S: Floats, Y: Floats) -> float:
    """The mean negative log-density, under the precision S, of rows whose second moment about the mean is Y."""
    return (float(np.vdot(S, Y)) - log_det(ridged_cholesky(S)) + len(S) * np.log(2 * np.pi)) / 2


@record
class Entries:
    """Positions ``i <= j`` of a symmetric n × n matrix, as orthonormal coordinates: √2 times those off the diagonal."""

    n: int
    i: Indices
    j: Indices

    @classmethod
    def where(cls, mask: Mask) -> Self:
        """The entries of a symmetric mask, by rows."""
        return cls(len(mask), *np.nonzero(np.triu(mask)))

    @classmethod
    def all(cls, n: int) -> Self:
        return cls(n, *np.triu_indices(n))

    def __len__(self) -> int:
        return len(self.i)

    def __getitem__(self, chosen: Indices | slice) -> Self:
        return type(self)(self.n, self.i[chosen], self.j[chosen])

    @cached_property
    def length(self) -> Floats:
        """Each coordinate over its entry."""
        return np.where(self.i == self.j, 1.0, np.sqrt(2))

    def of(self, matrix: Floats) -> Floats:
        return matrix[self.i, self.j]

    def vector(self, matrix: Floats) -> Floats:
        return self.of(matrix) * self.length

    def matrix(self, vector: Floats) -> Floats:
        matrix = np.zeros((self.n, self.n))
        matrix[self.i, self.j] = matrix[self.j, self.i] = vector / self.length
        return matrix

    def mask(self) -> Mask:
        return self.matrix(self.length) != 0

    def unpacking(self, unit: Floats | None = None) -> sparse.csr_array:
        """The map from the coordinates of Z to ``scaled(Z, unit)``, flattened by rows."""
        half = self.length / 2 * (1 if unit is None else unit[self.i] * unit[self.j])
        places = np.r_[self.i * self.n + self.j, self.j * self.n + self.i], np.tile(np.arange(len(self)), 2)
        return sparse.csr_array((np.tile(half, 2), places), shape=(self.n**2, len(self)))

    def kronecker(self, A: Floats) -> Floats:
        """The matrix of ``X ↦ A X A`` on these entries. Only the upper triangle, which `cholesky` reads, is sure."""
        left = A.take(self.i, axis=1)
        right = A.take(self.j, axis=1)
        weight = self.length / np.sqrt(2)
        product = np.zeros((len(self), len(self)))
        for start in range(0, len(self), 64):
            rows = slice(start, start + 64)
            i = self.i[rows]
            j = self.j[rows]
            block = left[i, start:] * right[j, start:] + right[i, start:] * left[j, start:]
            product[rows, start:] = block * np.outer(weight[rows], weight[start:])
        return product

    def sandwich(self, A: Floats, vector: Floats) -> Floats:
        """``A X A`` on these entries, where X has these coordinates. It is for entries that are few."""
        half = sparse.csr_array((vector * self.length / 2, (self.i, self.j)), shape=(self.n, self.n))
        left = np.ascontiguousarray(((half + half.T) @ A).T)
        size = max(CACHED_ENTRIES // self.n, 1)
        parts = [slice(start, start + size) for start in range(0, len(self), size)]
        return np.concatenate([np.vecdot(A[self.i[part]], left[self.j[part]]) for part in parts]) * self.length
