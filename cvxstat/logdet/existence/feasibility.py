"""Whether any positive definite precision meets the constraints."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Cone, Nonnegative, Semidefinite
from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import listed
from cvxstat.core.types import Indices, Mask
from cvxstat.logdet.matrices import Entries, diagonal_unit
from cvxstat.logdet.model import ConstraintRows, CovarianceModel
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.signs import Signs

LARGEST_CONE = 25  # the order up to which the test takes a whole matrix


def require_feasible(model: CovarianceModel, signs: Signs, time_limit: float) -> None:
    """Raise InfeasibleError, naming the constraints in conflict, if provably no definite precision meets them."""
    stated = replace(model, slopes=signs.penalty)
    if model.latent is not None:  # L can fill any known zero
        stated = replace(model, slopes=Slopes.symmetric(np.zeros_like(model.Y)), latent=None)
    unit = diagonal_unit(model.diagonal_guess())
    off_diagonal = np.flatnonzero(np.triu(model.touched, 1).any(axis=0) | np.triu(model.touched, 1).any(axis=1))

    def prepare(form: ConicForm) -> ConicForm:
        part = replace(stated, form=form)
        entries = Entries.where(part.coupled.mask() | np.eye(model.n, dtype=bool) | _among(off_diagonal, part))
        strict = _strictly_definite(ConstraintRows(part, entries, unit).form, entries)
        return _relaxed(strict, off_diagonal if len(off_diagonal) <= LARGEST_CONE else off_diagonal[:0], model.n)

    given = ["zeros", *model.spectrum.given] if stated.slopes.zeros.any() else model.spectrum.given
    description = "a positive definite precision" + (f" with {listed(given)}" if given else "")
    signs.constraints.require_feasible(prepare, description, time_limit)


def _among(columns: Indices, model: CovarianceModel) -> Mask:
    """The mask of the entries that the test of definiteness covers."""
    chosen = np.full(model.n, model.n <= LARGEST_CONE)
    chosen[columns] |= len(columns) <= LARGEST_CONE
    return np.outer(chosen, chosen) & ~model.slopes.zeros


def _strictly_definite(form: ConicForm, entries: Entries) -> ConicForm:
    """A form with a point exactly when `form` has a definite one: its multiple t ≥ 1 that is at least the identity."""
    cone = Semidefinite(entries.n)
    width = form.A.shape[1]
    whole = sparse.csr_array(cone.unpacking.T @ entries.unpacking())
    whole.resize((cone.rows, width))
    A = sparse.block_array([[form.A, sparse.csr_array(-form.b[:, None])], [-whole, None], [None, -sparse.eye_array(1)]])
    b = np.r_[np.zeros(form.rows), -cone.vector(np.eye(entries.n)), -1]
    return ConicForm.of(width + 1, A, b, [*form.cones, cone, Nonnegative(1)])


def _relaxed(form: ConicForm, columns: Indices, n: int) -> ConicForm:
    """The form, with only the diagonal of each large semidefinite cone, and its submatrix on `columns`."""
    rows = []
    cones = list[Cone]()
    for cone, indices in form.blocks(np.arange(form.rows)):
        if isinstance(cone, Semidefinite) and cone.order > LARGEST_CONE:
            i, j = np.triu_indices(cone.order)
            inner = columns if cone.order == n else columns[:0]
            rows += [indices[i == j], indices[np.isin(i, inner) & np.isin(j, inner)]]
            cones += [Nonnegative(cone.order), Semidefinite(len(inner))]
        else:
            rows.append(indices)
            cones.append(cone)
    A = form.A[np.concatenate(rows)]
    used = np.unique(A.indices)
    return ConicForm.of(len(used), A[:, used], form.b[np.concatenate(rows)], cones)
