"""Sparse equations that hold one unknown at 0 or tie two together, as those of signs and orders do."""

import numpy as np
from scipy import sparse

from cvxstat.linalg.arrays import column_squares


def without_ties(equations: sparse.csr_array, negligible: float) -> tuple[sparse.csr_array, sparse.csr_array]:
    """An orthonormal basis of the solutions of those with one or two entries, and the other equations in that basis.

    Each equation has length 1, and an entry that is `negligible` counts as 0.

    >>> basis, left = without_ties(sparse.csr_array([[1.0, 0, 0], [0, 0.8, -0.6]]), 1e-9)
    >>> basis.toarray().round(9).tolist(), left.shape
    ([[0.0], [0.6], [0.8]], (0, 1))
    """
    basis = sparse.eye_array(equations.shape[1], format="csr")
    equations = equations.copy()
    while True:
        equations.data[np.abs(equations.data) <= negligible] = 0
        equations.eliminate_zeros()
        counts = np.diff(equations.indptr)
        if (counts == 2).any():
            step = _tied(equations[counts == 2])
        else:
            is_free = np.ones(equations.shape[1], bool)
            is_free[equations[counts == 1].indices] = False
            step = sparse.eye_array(len(is_free), format="csr")[:, is_free]
        if step.shape[0] == step.shape[1] or not np.isfinite(step.data).all():
            return basis, equations[counts > 0]
        basis, equations = basis @ step, equations @ step


def _tied(pairs: sparse.csr_array) -> sparse.csr_array:
    """A unit column for each tree of unknowns, in which each follows the earliest one that an equation ties it to."""
    pairs.sort_indices()
    (earlier, later), (of_earlier, of_later) = pairs.indices.reshape(-1, 2).T, pairs.data.reshape(-1, 2).T
    by_earlier = np.argsort(earlier)
    chosen = by_earlier[np.unique(later[by_earlier], return_index=True)[1]]
    size = pairs.shape[1]
    leader, ratio = np.arange(size), np.ones(size)
    leader[later[chosen]] = earlier[chosen]
    ratio[later[chosen]] = -of_earlier[chosen] / of_later[chosen]
    with np.errstate(all="ignore"):  # a long chain can overflow, and is then left as it is
        while (leader[leader] != leader).any():
            leader, ratio = leader[leader], ratio * ratio[leader]
        trees = sparse.csr_array((ratio, (np.arange(size), np.unique(leader, return_inverse=True)[1])))
        lengths = np.sqrt(column_squares(trees))
        trees.data /= np.where(np.isfinite(lengths), lengths, np.nan)[trees.indices]
    return trees
