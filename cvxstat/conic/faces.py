"""The face of a convex set on which an optimum lies: the rows that bind there, and the moves that they leave free."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from cvxstat.conic.cones import Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.scaling import RowScaling, SizedData, row_scaling
from cvxstat.core.types import Floats, Mask

DEPENDENT = 1e-9  # a singular value of unit normals below which they are linearly dependent
ROUGHLY_DEPENDENT = 1e-4  # the same for curved cones, whose normals are only as good as the square root of the gap


def binding_rows(form: SizedData, point: Floats, multipliers: Floats) -> Mask:
    """Which rows hold the optimum back."""
    _, scaling = _units(form, point)
    slack = scaling.apply(form.slack(point))
    parts = [cone.binds(s, z) for cone, s, z in form.blocks(slack, scaling.to_scaled(multipliers))]
    return np.concatenate([np.zeros(0, bool), *parts])


def free_directions(form: SizedData, point: Floats, multipliers: Floats) -> Floats:
    """An orthonormal basis of the moves of x that keep the binding rows binding, to first order."""
    if not form.rows:
        return np.eye(form.n)
    sizes, scaling = _units(form, point)
    slack = scaling.apply(form.slack(point))
    parts = [cone.normals(s, z) for cone, s, z in form.blocks(slack, scaling.to_scaled(multipliers))]
    normals = (sparse.block_diag(parts) @ scaling.apply(form.A)).toarray()
    normals[:, form.n :] *= sizes[form.n :]
    normals /= positive(np.linalg.norm(normals, axis=1, keepdims=True))
    own = normals[:, : form.n]
    auxiliary = linalg.orth(normals[:, form.n :], DEPENDENT if form.is_polyhedral else ROUGHLY_DEPENDENT)
    _, values, vectors = np.linalg.svd(own - auxiliary @ (auxiliary.T @ own), full_matrices=len(own) < form.n)
    return vectors[np.count_nonzero(values > DEPENDENT) :].T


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
    return free_directions(form, point, multipliers).shape[1]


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
