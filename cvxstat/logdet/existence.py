"""Whether a precision can meet the constraints, and whether anything stops it from growing without bound."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from cvxstat.core.cones import Cone, Nonnegative, Semidefinite
from cvxstat.core.conic_form import ConicForm
from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.types import Array
from cvxstat.logdet.matrices import Entries, diagonal_unit, is_definite, root, scaled
from cvxstat.logdet.model import Model, Rows
from cvxstat.logdet.sample import Names
from cvxstat.logdet.signs import Signs

REACH = 1e11  # the growth of a precision's diagonal that counts as unbounded, where Y is singular
LARGEST_CONE = 25  # the order up to which a test of feasibility takes a whole matrix


def ceiling(model: Model, columns: Names) -> Array:
    """The diagonal beyond which a precision has diverged: infinite where the optimum is sure to be attained.

    Raises NoEstimateError where it is plain that there is none.
    """
    Y, spectrum, unlimited = model.Y, model.spectrum, np.full(model.n, np.inf)
    if penalty_suffices(model):
        return unlimited
    held = Y if spectrum.lower is None else Y + spectrum.lower / _ratio(spectrum.lower, Y)
    if (spectrum.max_condition is not None and held.any()) or is_definite(held):
        return unlimited
    if spectrum.lower is not None and is_definite(spectrum.lower):
        return unlimited
    if spectrum.max_condition is None or model.form is None:
        _require_independent(held, _unrestrained(model), columns)
    return REACH * model.diagonal_guess().diagonal() * np.where(Y.diagonal() > 0, 1, REACH)


def penalty_suffices(model: Model) -> bool:
    """Whether the optimum is sure to be attained without the bounds and constraints."""
    Y, slopes = model.Y, model.slopes
    # Where the penalty can shrink every covariance towards 0, that leaves a definite matrix.
    shrinkable = np.where(Y > 0, slopes.low < 0, slopes.high > 0) | (Y == 0) | np.eye(model.n, dtype=bool)
    return bool(Y.diagonal().all() and shrinkable.all()) or is_definite(Y)


def require_bounded(S: Array, limit: Array, columns: Names) -> None:
    """Raise NoEstimateError if a route's precision has passed its `ceiling`."""
    growth = S.diagonal() / limit
    if growth.max() > 1:
        raise _no_estimate(f"is singular in {columns.listed(np.flatnonzero(growth > 1e-6 * growth.max()))}")


def _ratio(A: Array, B: Array) -> float:
    """A factor that brings A to at least the size of B in every column where A has any."""
    both = (A.diagonal() > 0) & (B.diagonal() > 0)
    return float(np.min(A.diagonal()[both] / B.diagonal()[both], initial=1.0))


def _unrestrained(model: Model) -> Array:
    """Columns, chosen greedily, among which no entry is penalised or constrained."""
    tied = model.slopes.kinked | model.touched
    chosen, barred = [], tied.diagonal().copy()
    for column in np.lexsort([tied.sum(axis=0), model.Y.diagonal() > 0]):
        if not barred[column]:
            chosen.append(column)
            barred |= tied[column]
    return np.sort(np.array(chosen, int))


def _require_independent(Y: Array, among: Array, columns: Names) -> None:
    if not among.size:
        return
    if not Y.diagonal()[among].all():
        constant = columns.listed(np.flatnonzero(Y.diagonal() == 0))
        raise NoEstimateError(
            f"No estimate exists: there is no variance in {constant}, so the precision grows without bound. "
            "Drop what is constant, or pass lower= or max_condition=."
        )
    block = Y[np.ix_(among, among)]
    factor, order = root(scaled(block, 1 / diagonal_unit(block)))
    rank = factor.shape[1]
    if rank < len(among):
        loadings = linalg.solve_triangular(factor[order[:rank]], factor[order[rank:]].T, lower=True, trans="T")
        involved = np.r_[order[:rank][np.abs(loadings).max(axis=1) > 1e-6], order[rank:]]
        raise _no_estimate(f"is singular in {columns.listed(among[np.sort(involved)])}")


def _no_estimate(fault: str) -> NoEstimateError:
    return NoEstimateError(
        f"No estimate exists: the sample covariance {fault} (collinear columns, or too few rows), and nothing stops "
        "the precision from growing. Drop a column, or pass l1=, lower= or max_condition=."
    )


def require_feasible(model: Model, signs: Signs) -> None:
    """Raise InfeasibleError, naming the constraints in conflict, if provably no definite precision meets them."""
    stated = replace(model, slopes=signs.penalty)
    unit = diagonal_unit(model.diagonal_guess())
    off_diagonal = np.flatnonzero(np.triu(model.touched, 1).any(axis=0) | np.triu(model.touched, 1).any(axis=1))

    def prepare(form: ConicForm) -> ConicForm:
        part = replace(stated, form=form)
        entries = Entries.where(part.coupled.mask() | np.eye(model.n, dtype=bool) | _among(off_diagonal, part))
        strict = _strictly_definite(Rows(part, entries, unit).form, entries)
        return _relaxed(strict, off_diagonal if len(off_diagonal) <= LARGEST_CONE else off_diagonal[:0], model.n)

    given = ["zeros"] * bool(signs.penalty.zeros.any()) + model.spectrum.given
    signs.constraints.require_feasible(
        prepare, "a positive definite precision" + f" with {listed(given)}" * bool(given)
    )


def _among(columns: Array, model: Model) -> Array:
    """The mask of the entries that the test of definiteness covers."""
    chosen = np.full(model.n, model.n <= LARGEST_CONE)
    chosen[columns] |= len(columns) <= LARGEST_CONE
    return np.outer(chosen, chosen) & ~model.slopes.zeros


def _strictly_definite(form: ConicForm, entries: Entries) -> ConicForm:
    """A form with a point exactly when `form` has a definite one: its multiple t ≥ 1 that is at least the identity."""
    cone, width = Semidefinite(entries.n), form.A.shape[1]
    whole = sparse.csr_array(cone.unpacking.T @ entries.unpacking())
    whole.resize((cone.rows, width))
    A = sparse.block_array([[form.A, sparse.csr_array(-form.b[:, None])], [-whole, None], [None, -sparse.eye_array(1)]])
    b = np.r_[np.zeros(form.rows), -cone.vector(np.eye(entries.n)), -1]
    return ConicForm.of(width + 1, A, b, [*form.cones, cone, Nonnegative(1)])


def _relaxed(form: ConicForm, columns: Array, n: int) -> ConicForm:
    """The form, with only the diagonal of each large semidefinite cone, and its submatrix on `columns`."""
    rows, cones = [], list[Cone]()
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
