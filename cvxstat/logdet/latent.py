"""The penalty of a precision ``P = S - L`` with hidden variables (Chandrasekaran, Parrilo and Willsky, 2012).

It is the least ``slopes(S) + t tr L`` over all L ⪰ 0. As ``<K, P> = <K, S> - <K, L>``, a K between the slopes lies
below it exactly when ``K + t I ⪰ 0``. L is held as a root U with ``L = U Uᵀ``, so it is semidefinite and has a rank.
"""

import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.cones import Semidefinite
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats
from cvxstat.logdet.matrices import Entries


def within_trace_penalty(K: Floats, latent: float) -> Floats:
    """K, shrunk towards 0 as far as ``K + latent I ⪰ 0`` needs. That keeps it between the slopes."""
    least = linalg.eigvalsh(K, subset_by_index=(0, 0), check_finite=False)[0] if np.isfinite(K).all() else 0.0
    return K if least >= -latent else K * (latent / -least)


def with_low_rank(penalty: ConicForm, entries: Entries, trace_weights: Floats) -> ConicForm:
    """The least ``penalty(x + L) + trace_weights · diag(L)`` over L ⪰ 0, whose entries are the first auxiliaries.

    x must hold all the `entries`.
    """
    n = penalty.n
    cone = Semidefinite(entries.n)
    on_entries = penalty.A[:, :n]
    semidefinite = -cone.unpacking.T @ entries.unpacking()
    A = sparse.block_array([[on_entries, on_entries, penalty.A[:, n:]], [None, semidefinite, None]])
    cost = np.r_[penalty.c[:n], penalty.c[:n] + entries.vector(np.diag(trace_weights)), penalty.c[n:]]
    return ConicForm.of(n, A, np.r_[penalty.b, np.zeros(cone.rows)], [*penalty.cones, cone], cost)


def positive_root(matrix: Floats, least: float = 0.0) -> Floats:
    """U for which ``U Uᵀ`` is the part of a symmetric matrix whose eigenvalues exceed `least`."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > least
    return vectors[:, kept] * np.sqrt(values[kept])
