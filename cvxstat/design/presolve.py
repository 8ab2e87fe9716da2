"""Shrinking the constraints on a working set, in which every absent candidate leaves rows and variables behind."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxstat.conic.cones import Cone, Nonnegative, RotatedSecondOrder, SecondOrder
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats, Mask

Hashes = NDArray[np.uint64]

FEW_AUXILIARIES = 50
MOST_REFINEMENTS = 10


def presolved(form: ConicForm, charges: Floats) -> ConicForm:
    """The same set of weights, in fewer rows. `charges` says how much each row would charge the absent candidates."""
    if form.is_polyhedral and not form.n_auxiliary:
        return form
    form = _without_echoes(form, charges)
    return _merged(form) if form.n_auxiliary > FEW_AUXILIARIES else form


def _without_echoes(form: ConicForm, charges: Floats) -> ConicForm:
    """Drop zeros from a norm, and of equal bounds on a variable, keep the one that best keeps absent candidates out."""
    kept: list[Mask] = []
    cones: list[Cone] = []
    for cone, A, b, charge in form.blocks(form.A, form.b, charges):
        keep, entries = np.ones(cone.rows, bool), np.diff(A.indptr)
        if isinstance(cone, SecondOrder | RotatedSecondOrder) and cone.count == 1:
            keep[2:] = (entries[2:] > 0) | (b[2:] != 0)
            cone = replace(cone, dimension=int(keep.sum()))
        elif isinstance(cone, Nonnegative):
            single = np.flatnonzero(entries == 1)
            bounds = np.array([b[single], A.data[A.indptr[single]], A.indices[A.indptr[single]]])
            order = np.lexsort([-charge[single], *bounds])
            repeated = ~np.diff(bounds[:, order]).any(axis=0)
            keep[single[order[1:][repeated]]] = False
            cone = Nonnegative(int(keep.sum()))
        kept.append(keep)
        cones.append(cone)
    keep = np.concatenate(kept)
    return replace(form, A=form.A[keep], b=form.b[keep], cones=tuple(cones), row_map=form.row_map[keep])


def _merged(form: ConicForm) -> ConicForm:
    """Give auxiliary variables that play the same part one value, and their rows equal shares of one multiplier.

    By convexity, averaging over such classes keeps a point feasible, and the shares keep a multiplier dual feasible.
    """
    colours = _colours(form)
    if colours is None:
        return form
    row_colours, column_colours = colours
    classes = np.r_[: form.n, form.n + np.unique(column_colours[form.n :], return_inverse=True)[1]]
    joining = sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes))))).T
    firsts, shares, cones = [], [], []
    for cone, rows in form.blocks(np.arange(form.rows)):
        heads = row_colours[rows[:: cone.dimension]]
        _, first, kinds, sizes = np.unique(heads, return_index=True, return_inverse=True, return_counts=True)
        averaging = sparse.csr_array((1 / sizes[kinds], (kinds, np.arange(cone.count))))
        firsts.append(rows.reshape(cone.count, -1)[first].ravel())
        shares.append(sparse.kron(averaging, sparse.eye_array(cone.dimension)))
        cones.append(replace(cone, count=len(first)))
    kept, row_map = np.concatenate(firsts), sparse.block_diag(shares, format="csr") @ form.row_map
    A = sparse.csr_array(form.A[kept] @ joining)
    return replace(form, A=A, b=form.b[kept], cones=tuple(cones), c=form.c @ joining, row_map=row_map)


def _colours(form: ConicForm) -> tuple[Hashes, Hashes] | None:
    """Colour refinement: rows, or columns, keep one colour while they hold the same entries in the same colours."""
    entries = form.A.tocoo()
    (row, column), values = entries.coords, _mixed(entries.data.view(np.uint64))
    places = np.concatenate([np.tile(np.arange(cone.dimension), cone.count) for cone in form.cones]).astype(np.uint64)
    blocks = np.repeat(np.arange(len(form.cones), dtype=np.uint64), [cone.rows for cone in form.cones])
    rows = _mixed(_mixed(_mixed(blocks) + places) + form.b.view(np.uint64))
    columns = _mixed(np.minimum(np.arange(form.A.shape[1]), form.n).astype(np.uint64))
    members, n_colours = np.cumsum(places == 0) - 1, (0, 0)
    for _ in range(MOST_REFINEMENTS):
        np.add.at(rows, row, _mixed(values + columns[column]))
        cones = np.add.reduceat(_mixed(rows), np.flatnonzero(places == 0))
        rows = _mixed(cones[members] + places)
        np.add.at(columns, column, _mixed(values + rows[row]))
        columns = _mixed(columns)
        before, n_colours = n_colours, (len(np.unique(cones)), len(np.unique(columns)))
        if n_colours == before:
            return rows, columns
    return None


def _mixed(keys: Hashes) -> Hashes:
    """A hash of 64-bit words that is one to one, and whose sums hardly ever collide."""
    for odd in (0x9E3779B97F4A7C15, 0xD1B54A32D192ED03, 0x9E3779B97F4A7C15):
        keys = (keys + np.uint64(1)) * np.uint64(odd)
        keys ^= keys >> np.uint64(31)
    return keys
