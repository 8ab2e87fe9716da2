"""Sparse systems with a few dense rows and columns, such as those of a budget or of the data."""

from collections.abc import Callable

import numpy as np
import qdldl  # ty: ignore[import-not-found]
from scipy import sparse
from scipy.sparse.linalg import splu

from cvxstat.core.types import Floats
from cvxstat.linalg.wrappers import lapack

Solver = Callable[[Floats], Floats]

LARGEST_BORDER = 20_000_000  # entries, which are held densely
FEW_ENTRIES = 20_000
PANEL = 4  # columns that SuperLU takes at a time; its default is for factors that are far denser


def dense_solver(system: Floats) -> Solver:
    """A function that solves with the matrix, by LU. Its answers are not finite if the matrix is singular."""
    factor, pivots, _ = lapack.dgetrf(system)
    return lambda right: lapack.dgetrs(factor, pivots, right)[0]


def bordered_solver(system: sparse.sparray) -> Solver:
    """The same for a sparse matrix that is quasi-definite up to its scaling, and so needs no pivoting.

    Dense rows would make the search for an ordering slow, so they are eliminated last, by their Schur complement.
    """
    system = sparse.csr_array(system)
    order = system.shape[0]
    border = np.diff(system.indptr) > 3 * np.sqrt(order)
    if border.all():
        return dense_solver(system.toarray())
    if not border.any() or border.sum() * order > LARGEST_BORDER:
        return _sparse_solver(system)
    upper, lower = system[~border], system[border]
    inner = _sparse_solver(upper[:, ~border])
    eliminated = inner(upper[:, border].toarray(order="F"))
    coupling = lower[:, ~border]
    outer = dense_solver(lower[:, border].toarray() - coupling @ eliminated)

    def solve(right: Floats) -> Floats:
        first = inner(right[~border])
        solution = np.empty(order)
        solution[border] = outer(right[border] - coupling @ first)
        solution[~border] = first - eliminated @ solution[border]
        return solution

    return solve


def _sparse_solver(system: sparse.csr_array) -> Solver:
    """In a large system, SuperLU's search for an ordering takes longer than its factorisation, and QDLDL's does not."""
    if system.nnz <= FEW_ENTRIES:
        return _factorised(system, "MMD_AT_PLUS_A")
    pattern = sparse.csr_array((np.ones(system.nnz), system.indices, system.indptr), shape=system.shape)
    dominant = sparse.triu(pattern + pattern.T, format="csc") + sparse.diags_array(
        np.full(system.shape[0], 4.0 * system.nnz)
    )
    order = qdldl.Solver(sparse.csc_matrix(dominant), upper=True).factors()[2]
    ordered = _factorised(system[order][:, order], "NATURAL")
    places = np.argsort(order)
    return lambda right: ordered(right[order])[places]


def _factorised(system: sparse.csr_array, ordering: str) -> Solver:
    try:
        options = {"SymmetricMode": True}
        return splu(system.tocsc(), ordering, diag_pivot_thresh=0, relax=1, panel_size=PANEL, options=options).solve
    except RuntimeError:
        return lambda right: np.full(right.shape, np.nan)
