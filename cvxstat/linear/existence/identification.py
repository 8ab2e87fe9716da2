"""Collinear columns: directions that the data do not see, and that no prior or constraint decides."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.types import Floats, Indices
from cvxstat.likelihoods.joint.base import JointLikelihood
from cvxstat.linalg.arrays import compact, every
from cvxstat.linalg.factor import Spectrum
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.existence import REMEDY
from cvxstat.linear.existence.optimal_face import coordinates_at, held_by_bounds, most_directions, optimal_face
from cvxstat.linear.model import PRECISION
from cvxstat.linear.objectives.sizes import data_spread, typical_sizes
from cvxstat.linear.prepared import Prepared, stack
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.terms.bounds import Bounds
from cvxstat.problems.run import Run
from cvxstat.rows.column_space import KEPT_DIGITS

# The least move, in coordinates of size 1, that shows a set to be more than a point. Along a tangent to a curved set,
# a solver's error shows as its square root.
LEAST_MOVE, LEAST_CURVED_MOVE = 1e-4, 3e-2
BASIS_ROUNDING = 1e-12  # of the largest entry of a row: what a change of basis leaves where there should be 0
QUICK_RANK = 500  # columns, whose rank is found sooner than a face of the constraints
PROBE_LENGTH = 1e3  # times the residuals at the start


def require_full_rank(prepared: Prepared) -> None:
    """Raise NoEstimateError for collinear columns, if there is no constraint or penalty that could decide them."""
    if prepared.restrictions.form is None and all(len(prior.confined) for prior in prepared.model.priors):
        rows, free = prepared.model.observations, prepared.unconfined
        if len(free) > rows.greatest_rank:  # counting decides it, and any of them may be to blame
            raise _collinear(prepared, np.isin(np.arange(prepared.size), free) * typical_sizes(prepared.objective))
        if (null := prepared.objective.null_space(free)).size:
            raise _collinear(prepared, null)


def require_unique(prepared: Prepared, candidate: Candidate, run: Run) -> None:
    """Raise NoEstimateError if the constraints let an optimum move in a direction that the data do not see."""
    form = prepared.restrictions.form
    if prepared.form is None and not prepared.model.priors:  # `require_full_rank` has decided it
        return None
    if form is None or prepared.conic_priors:
        return require_bounded(prepared, run, None if form is None else held_by_bounds(prepared, candidate))
    objective = prepared.objective
    is_quick = (
        not objective.hessians.is_wide
        if objective.reference_hessian.is_implicit
        else objective.reference_hessian.is_well_conditioned
    )
    if is_quick and not objective.null_space(prepared.unconfined).size:
        return None
    free = np.setdiff1d(prepared.unconfined, held_by_bounds(prepared, candidate))
    if _are_seen(prepared, free, QUICK_RANK) or _is_decided_by_priors(prepared):
        return None
    coordinates = coordinates_at(prepared, candidate.theta)
    face = None if prepared.is_separable else optimal_face(prepared, candidate, coordinates)
    if face is not None:
        free = np.intersect1d(free, np.flatnonzero(face.any(axis=1)))
    if _are_seen(prepared, free):
        return None
    standard = coordinates.form(form)
    if (flat := prepared.flat_directions) is not None:
        standard = ConicForm.stack(standard, flat.substitute(coordinates.basis))
    for basis in _unseen_bases(prepared, coordinates, free, face):
        if (moves := _extent(standard, basis, run)).size:
            raise _collinear(prepared, coordinates.basis[:, None] * moves)
    return None


def _unseen_bases(prepared: Prepared, coordinates: Coordinates, free: Indices, face: Floats | None) -> Iterator[Floats]:
    """Orthonormal bases of moves that the data do not see, of which the last holds all that an optimum could make."""
    if face is not None and face.shape[1] < prepared.size:
        yield _unseen_within(prepared, coordinates, face)
        return
    # Where the optimum is far from unique, some of the columns show that. The largest are the least likely on a bound.
    by_size = free[np.argsort(-np.abs(coordinates.origin / coordinates.basis)[free])]
    some = np.sort(by_size[: most_directions(prepared)])
    for entries in [some, free] if len(some) < len(free) else [free]:
        yield linalg.orth(prepared.objective.null_space(entries) / coordinates.basis[:, None])


def _are_seen(prepared: Prepared, free: Indices, most: float = np.inf) -> bool:
    """Whether the data determine these entries of θ. Of more than `most`, it is not asked."""
    rows = prepared.objective.rows
    return len(free) <= min(rows.greatest_rank, most) and not prepared.objective.null_space(free).size


def _is_decided_by_priors(prepared: Prepared) -> bool:
    """Whether quadratic priors that are flat in some directions plainly see all that the data do not."""
    if (flat := prepared.flat_directions) is None:
        return False
    data, prior = prepared.objective.reference_hessian.explicit, Quadratic(root=compact(flat.A))
    sizes = prepared.objective.hessians.column_sizes(prepared.model.layout.centre)
    both = data + prior.scaled(np.full(prepared.size, data.norms.max() / prior.norms.max()))  # any strength would do
    return both.is_well_conditioned and every(both.norms > KEPT_DIGITS * sizes)


def require_bounded(prepared: Prepared, run: Run, held: Indices | None = None) -> None:
    """Raise NoEstimateError if θ can go on for ever in a direction that neither the data nor any penalty sees.

    The entries that are `held` are the same at every optimum.
    """
    if prepared.form is None and prepared.flat_directions is None:
        return
    objective = prepared.objective
    free = prepared.unconfined if held is None else np.setdiff1d(prepared.unconfined, held)
    if (len(free) > QUICK_RANK and _is_decided_by_priors(prepared)) or _are_seen(prepared, free):
        return
    form = stack([prepared.restrictions.form, prepared.flat_directions, *(p.form() for p in prepared.conic_priors)])
    if form is None:
        return
    coordinates = Coordinates(np.zeros(prepared.size), typical_sizes(prepared.objective), 1.0)
    cone = recession_cone(coordinates.form(form))
    root = objective.reference_hessian.explicit.root
    if sparse.issparse(root):  # its null space would be dense, and its rows are not
        rows = coordinates.rows(sparse.csr_array(root))
        unseen = ConicForm.stack(cone, ConicForm.equalities(rows, np.zeros(rows.shape[0])))
        if not _extent(unseen, _columns(prepared.size, np.setdiff1d(free, _forced_to_zero(unseen))), run).size:
            return
    touched = np.intersect1d(cone.touched(), free)
    if objective.hessians.is_wide and not _extent(cone, _columns(prepared.size, touched), run).size:
        free = np.setdiff1d(free, touched)  # which spares the null space of wide data
    null = objective.null_space(free)
    if null.size and (moves := _extent(cone, linalg.orth(null / coordinates.basis[:, None]), run)).size:
        raise _collinear(prepared, coordinates.basis[:, None] * moves)


def require_attained(prepared: Prepared, theta: Floats, run: Run) -> None:
    """Raise NoEstimateError if a `Penalty` on the residuals never rises along some direction, as ``exp`` does not."""
    assert prepared.form is not None
    coordinates = Coordinates(np.zeros(prepared.size), typical_sizes(prepared.objective), 1.0)
    moves = _extent(recession_cone(coordinates.form(prepared.form)), _columns(prepared.size, prepared.unconfined), run)
    objective = prepared.objective
    far = PROBE_LENGTH * data_spread(prepared.objective, objective.start)[0]
    for move in (coordinates.basis[:, None] * moves).T:
        # On ill-conditioned columns a solver can take a slow rise for none, so the penalty itself is asked.
        length = np.sqrt(objective.reference_hessian.form(move))
        if length and objective.conic_value(theta + far / length * move) <= objective.conic_value(theta):
            names = listed(moving_columns(prepared, move))
            raise NoEstimateError(f"No estimate exists: the penalty never rises along {names}. Change it, {REMEDY}.")


def recession_cone(form: ConicForm) -> ConicForm:
    """The directions in which one can go for ever while the form does not rise."""
    form = form.balanced()
    A = sparse.vstack([form.A, sparse.csr_array(form.c[None] / (np.abs(form.c).max() or 1))])
    return ConicForm.of(form.n, A, np.zeros(form.rows + 1), [*form.cones, Nonnegative(1)])


def moving_columns(prepared: Prepared, directions: Floats) -> list[str]:
    """The names of the parameters that change along the columns of `directions`."""
    hessians = prepared.objective.hessians
    return prepared.model.moving_columns(directions, hessians.column_sizes(prepared.model.layout.centre))


def _columns(size: int, positions: Indices) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")[:, positions]


def _unseen_within(prepared: Prepared, coordinates: Coordinates, face: Floats) -> Floats:
    """An orthonormal basis of the directions of x in the span of `face` that the data and the priors do not see."""
    if not face.size:
        return face
    hessian, used = prepared.objective.reference_hessian, np.flatnonzero(face.any(axis=1))
    root = hessian.restricted(used).scaled(coordinates.scales[used]).whole_root
    confined = np.setdiff1d(np.arange(prepared.size), prepared.unconfined)
    seen = np.vstack([root @ face[used] / (hessian.norms * coordinates.scales).max(), face[confined]])
    return face @ Spectrum.of_root(seen, np.ones(face.shape[1])).null_space()


def _forced_to_zero(cone: ConicForm) -> Indices:
    """The entries in an equation whose terms can have only one sign, as under the margins of a table of counts."""
    bounds = Bounds.of(cone)
    signs = np.pad(1.0 * (bounds.floor == 0) - (bounds.ceiling == 0), (0, cone.n_auxiliary))
    balance = (cone.A > 0) @ signs - (cone.A < 0) @ signs
    is_forcing = cone.rows_in(Zero) & (np.abs(balance) == np.diff(cone.A.indptr))
    return cone.A[is_forcing].indices


def _extent(form: ConicForm, basis: Floats | sparse.csr_array, run: Run) -> Floats:
    """As columns, points other than 0 of a set around 0, within the span of an orthonormal basis."""
    size = basis.shape[1]
    if not size or run.expired:
        return np.zeros((form.n, 0))
    form = form.balanced()
    along = form.substitute(basis)
    along.A.data[np.abs(along.A.data) < BASIS_ROUNDING] = 0
    along = replace(along, b=np.where(np.abs(along.b) < BASIS_ROUNDING, 0, along.b) if along.is_polyhedral else along.b)
    # A set that is more than a point has a width in almost every direction.
    probe = np.random.default_rng(0).normal(size=size)
    least = LEAST_MOVE if along.is_polyhedral else LEAST_CURVED_MOVE
    subproblem = Subproblem(along)
    ends = [subproblem.minimize(Quadratic(diagonal=np.ones(size)), sign * probe, np.zeros(size)) for sign in (1, -1)]
    moves = [basis @ end.x for end in ends if end.status == "solved" and np.abs(end.x).max() > least]
    return np.reshape(moves, (-1, form.n)).T


def _collinear(prepared: Prepared, directions: Floats) -> NoEstimateError:
    names = moving_columns(prepared, directions)
    if prepared.objective.hessians.is_wide:
        m = len(prepared.model.observations)
        cause = f"{m} rows cannot determine {prepared.size} parameters, among them {listed(names)}"
    elif prepared.model.observations.effects is not None:
        cause = f"the absorbed effects are collinear with {listed(names)}"
    elif isinstance(likelihood := prepared.model.likelihood, JointLikelihood):
        cause = f"{likelihood.baseline} are collinear with {listed(names)}"
    elif names == [PRECISION]:
        return NoEstimateError("The scale is not identified, since every limit is the same. Give the noise its scale.")
    elif len(names) == 1:
        cause = f"the column {listed(names)} is 0 throughout"
    else:
        cause = f"the columns {listed(names)} are collinear"
    return NoEstimateError(f"The estimate is not identified: {cause}. Drop a column, {REMEDY} that decides it.")
