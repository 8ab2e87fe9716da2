"""The face of a convex set on which an optimum lies: the rows that bind there, and the moves that they leave free."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from cvxstat.conic.cones import Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.scaling import RowScaling, SizedData, row_scaling
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import column_squares
from cvxstat.linalg.ties import without_ties

DEPENDENT = 1e-9  # a singular value of unit normals below which they are linearly dependent
LEAST_TIED = 200  # unknowns, from which it pays to solve the shortest equations first
ROUGHLY_DEPENDENT = 1e-4  # the same for curved cones, whose normals are only as good as the square root of the gap


def binding_rows(form: SizedData, point: Floats, multipliers: Floats) -> Mask:
    """Which rows hold the optimum back."""
    _, scaling = _units(form, point)
    slack = scaling.apply(form.slack(point))
    parts = [cone.binds(s, z) for cone, s, z in form.blocks(slack, scaling.to_scaled(multipliers))]
    return np.concatenate([np.zeros(0, bool), *parts])


def free_directions(form: SizedData, point: Floats, multipliers: Floats) -> Floats:
    """An orthonormal basis of the moves of x that keep the binding rows binding, to first order."""
    return _null_space(*_face(form, point, multipliers)) if form.rows else np.eye(form.n)


def exposed_directions(form: SizedData, point: Floats, multipliers: Floats, most: int) -> Floats | None:
    """The same for moves of any length, which a ball does not allow. None if there are plainly more than `most`."""
    if not form.rows:
        return None
    basis, normals = _face(form, point, multipliers, exactly=True)
    return _null_space(basis, normals) if normals.shape[1] - len(normals) <= most else None


def _null_space(basis: sparse.csr_array | None, normals: Floats) -> Floats:
    _, values, vectors = np.linalg.svd(normals, full_matrices=len(normals) < normals.shape[1])
    free = vectors[np.count_nonzero(values > DEPENDENT) :].T
    return free if basis is None else basis @ free


def _face(
    form: SizedData, point: Floats, multipliers: Floats, exactly: bool = False
) -> tuple[sparse.csr_array | None, Floats]:
    """An orthonormal basis of some moves of x, or None for all; and in it, the normals of those that are free."""
    sizes, scaling = _units(form, point)
    blocks = form.blocks(scaling.apply(form.slack(point)), scaling.to_scaled(multipliers))
    parts = [cone.face_equations(s, z) if exactly else cone.normals(s, z) for cone, s, z in blocks]
    normals = sparse.csr_array(sparse.block_diag(parts) @ scaling.apply(form.A))
    normals.data *= np.append(np.ones(form.n), sizes[form.n :])[normals.indices]
    normals.data /= np.repeat(positive(np.sqrt(column_squares(normals.T))), np.diff(normals.indptr))
    if normals.shape[1] < LEAST_TIED:
        basis = None
        own, of_auxiliary = np.hsplit(normals.toarray(), [form.n])
    else:
        tied, normals = without_ties(normals, DEPENDENT)
        lengths = np.sqrt(column_squares(tied[: form.n]))
        moves_x = lengths > DEPENDENT
        basis = sparse.csr_array(tied[: form.n][:, moves_x] / lengths[moves_x])
        own, of_auxiliary = normals[:, moves_x].toarray() / lengths[moves_x], normals[:, ~moves_x].toarray()
    auxiliary = linalg.orth(of_auxiliary, DEPENDENT if form.is_polyhedral else ROUGHLY_DEPENDENT)
    return basis, own - auxiliary @ (auxiliary.T @ own)


def dimension(form: SizedData, point: Floats, multipliers: Floats) -> int:
    """The number of `free_directions`."""
    if form.is_polyhedral and not form.n_auxiliary:
        row, column, _ = form.entries
        is_held = (binding_rows(form, point, multipliers) | form.rows_in(Zero))[row]
        last = np.full(form.rows, -1)
        np.maximum.at(last, row[is_held], column[is_held])
        last = last[last >= 0]
        if np.bincount(last).max(initial=0) <= 1:  # rows in echelon form, as those of an order are, are independent
            return form.n - len(last)
    _, normals = _face(form, point, multipliers)
    return normals.shape[1] - int(np.count_nonzero(np.linalg.svdvals(normals) > DEPENDENT))


def linked_rows(form: SizedData, marked: Mask) -> Mask:
    """Which rows are linked to the `marked` ones, through shared cones and auxiliary variables."""
    row, column, _ = form.entries
    auxiliary = column >= form.n
    members = len(form.heads)
    links = (form.member_of[row[auxiliary]], members + column[auxiliary] - form.n)
    graph = sparse.coo_array((np.ones(auxiliary.sum()), links), shape=(members + form.n_auxiliary,) * 2)
    components = connected_components(graph, directed=False)[1][form.member_of]
    return np.isin(components, components[marked])


def _units(form: SizedData, point: Floats) -> tuple[Floats, RowScaling]:
    sizes = np.maximum(np.abs(point), form.sizes)
    if not len(point):
        return sizes, RowScaling.of(form, np.ones(form.rows))  # the rows are slacks that the caller has scaled
    return sizes, row_scaling(form, sizes)
