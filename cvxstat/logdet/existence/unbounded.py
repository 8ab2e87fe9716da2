"""Whether anything stops the precision from growing without bound."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.cones import Semidefinite
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import minimize_quadratic
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.logdet.factories.sample import Names, SampleMoments
from cvxstat.logdet.matrices import Entries, diagonal_unit, is_definite, scaled, semidefinite_root
from cvxstat.logdet.model import ConstraintRows, CovarianceModel
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.spectrum import SpectralBounds

UNBOUNDED = 1e11  # the growth of a precision's diagonal that counts as unbounded, where Y is singular
LEAST_LOADING = 1e-7  # in a relation between standardised columns; less is rounding error
MOST_RAY_ENTRIES = 1e6  # of the dense matrix in the search for a ray
RAY_ACCURACY = 1e-9  # the violation below which a direction of recession counts as one
LEAST_GROWTH = 1e-6  # beside the fastest column's; a slower one is not named
MOST_RELATIONS = 25  # that the search for a ray combines


def divergence_limit(model: CovarianceModel, columns: Names) -> Floats:
    """The diagonal beyond which a precision has diverged: infinite where the optimum is sure to be attained.

    Raises NoEstimateError where it is plain that there is none.
    """
    Y = model.Y
    spectrum = model.spectrum
    unlimited = np.full(model.n, np.inf)
    if penalty_suffices(model) or model.is_indefinite or spectrum.has_floor:
        return unlimited
    curbing = _curbing(model)
    if (spectrum.max_condition is not None and curbing.any()) or is_definite(curbing):
        return unlimited
    if spectrum.max_condition is None or model.form is None:
        _require_independent(curbing, _unrestrained(model), columns)
    return UNBOUNDED * model.diagonal_guess().diagonal() * np.where(Y.diagonal() > 0, 1, UNBOUNDED)


def penalty_suffices(model: CovarianceModel) -> bool:
    """Whether the optimum is sure to be attained without the bounds and constraints."""
    if model.is_indefinite:
        return False
    Y = model.Y
    slopes = model.slopes
    # Where the penalty can shrink every covariance towards 0, that leaves a definite matrix.
    shrinkable = np.where(Y > 0, slopes.low < 0, slopes.high > 0) | (Y == 0) | np.eye(model.n, dtype=bool)
    return bool(Y.diagonal().all() and shrinkable.all()) or is_definite(Y)


def require_bounded(S: Floats, limit: Floats, columns: Names) -> None:
    """Raise NoEstimateError if a route's precision has passed its `divergence_limit`."""
    growth = S.diagonal() / limit
    if growth.max() > 1:
        raise _unbounded(growth, columns)


def require_seen_together(seen_together: Mask, slopes: Slopes, columns: Names) -> None:
    """Raise NoEstimateError for pairs about which neither the rows nor the penalty say anything."""
    pairs = np.argwhere(np.triu(~seen_together & ~((slopes.low < 0) & (slopes.high > 0)), 1))
    if len(pairs):
        others = f", nor {len(pairs) - 1} other pair{'s' * (len(pairs) > 2)}" if len(pairs) > 1 else ""
        raise NoEstimateError(
            f"No row has both {columns.listed(pairs[0])}{others}, so the data cannot tell their covariance. Pass l1=, "
            "or list them in zeros=: either takes them to be independent given the rest."
        )


def require_enough_rows(model: CovarianceModel, sample: SampleMoments) -> None:
    """Raise NoEstimateError if the likelihood of incomplete rows is plainly unbounded.

    It often is, while EM finds a sound local maximum. So this is only for an EM that has found none.
    """
    assert sample.incomplete is not None
    if not model.is_separable or model.slopes.kinked.any():
        return
    if (found := sample.incomplete.overfitted_columns(sample.is_mean_estimated)) is not None:
        raise NoEstimateError(
            f"No estimate exists: {sample.columns.listed(found[0])} are seen together in only {found[1]} of the rows, "
            "which a plane fits exactly, so the precision grows without bound. Pass l1=, lower= or max_condition=."
        )


def _ratio(A: Floats, B: Floats) -> float:
    """A factor that brings A to at least the size of B in every column where A has any."""
    both = (A.diagonal() > 0) & (B.diagonal() > 0)
    return float(np.min(A.diagonal()[both] / B.diagonal()[both], initial=1.0))


def _unrestrained(model: CovarianceModel) -> Indices:
    """Columns, chosen greedily, among which no entry is penalised or constrained."""
    tied = model.slopes.kinked | model.touched
    chosen = []
    barred = tied.diagonal().copy()
    for column in np.lexsort([tied.sum(axis=0), model.Y.diagonal() > 0]):
        if not barred[column]:
            chosen.append(column)
            barred |= tied[column]
    return np.sort(np.array(chosen, int))


def _require_independent(Y: Floats, among: Indices, columns: Names) -> None:
    if not among.size:
        return
    if not Y.diagonal()[among].all():
        constant = columns.listed(np.flatnonzero(Y.diagonal() == 0))
        raise NoEstimateError(
            f"No estimate exists: there is no variance in {constant}, so the precision grows without bound. "
            "Drop what is constant, or pass lower= or max_condition=."
        )
    involved = np.flatnonzero(_null_space(Y[np.ix_(among, among)]).any(axis=1))
    if involved.size:
        raise _no_estimate(f"is singular in {columns.listed(among[involved])}")


def _null_space(Y: Floats) -> Floats:
    """A basis for the standardised matrix, each vector the relation of one column to the independent ones."""
    factor, order = semidefinite_root(scaled(Y, 1 / diagonal_unit(Y)))
    rank = factor.shape[1]
    basis = np.eye(len(Y))[:, order[rank:]]
    if 0 < rank < len(Y):
        loadings = linalg.solve_triangular(factor[order[:rank]], factor[order[rank:]].T, lower=True, trans="T")
        basis[order[:rank]] = np.where(np.abs(loadings) > LEAST_LOADING, -loadings, 0.0)
    return basis


def require_no_ray(model: CovarianceModel, columns: Names, time_limit: float) -> None:
    """Raise NoEstimateError if a solver finds a D ⪰ 0, with ``Y D = 0``, along which S can grow at no cost."""
    entries = Entries.where(model.touched | model.slopes.kinked)
    curbing = _curbing(model)
    order = min(MOST_RELATIONS, int(np.sqrt(2 * MOST_RAY_ENTRIES / max(len(entries), 1))))
    basis = _null_space(curbing)[:, :order]
    if model.spectrum.max_condition is not None or not basis.size:
        return
    cone = Semidefinite(basis.shape[1])
    slopes = model.slopes.on(entries)
    # D is basis M basisᵀ, for a semidefinite M of trace 1.
    products = basis[entries.i, :, None] * basis[entries.j, None, :]
    T = products.reshape(len(entries), cone.order**2) @ cone.unpacking * entries.length[:, None]
    costless = Slopes(np.where(slopes.low < 0, -np.inf, 0.0), np.where(slopes.high > 0, np.inf, 0.0)).form()
    stated = ConstraintRows(
        replace(model, spectrum=SpectralBounds(model.n)), entries, 1 / diagonal_unit(curbing)
    ).stated
    rays = ConicForm.stack(
        ConicForm.stack(replace(stated, b=np.zeros(stated.rows)), costless).substitute(T).balanced(),
        ConicForm.of(cone.rows, -sparse.eye_array(cone.rows), np.zeros(cone.rows), [cone]),
        ConicForm.equalities(cone.vector(np.eye(cone.order))[None], np.ones(1)),
    )
    found = minimize_quadratic(None, None, rays, polish=False, time_limit=time_limit)
    if rays.violation(found.point) < RAY_ACCURACY:
        growth = np.sum(basis @ cone.matrix(found.x) * basis, axis=1)
        raise _unbounded(growth, columns)


def _curbing(model: CovarianceModel) -> Floats:
    """A semidefinite matrix whose null space is where neither the data nor the lower bound hold the precision."""
    lower = model.spectrum.lower
    return model.Y if lower is None else model.Y + lower / _ratio(lower, model.Y)


def _unbounded(growth: Floats, columns: Names) -> NoEstimateError:
    """The error for a precision whose diagonal grows at these rates."""
    return _no_estimate(f"is singular in {columns.listed(np.flatnonzero(growth > LEAST_GROWTH * growth.max()))}")


def _no_estimate(fault: str) -> NoEstimateError:
    return NoEstimateError(
        f"No estimate exists: the sample covariance {fault} (collinear columns, or too few rows), and nothing stops "
        "the precision from growing. Drop a column, or pass l1=, lower= or max_condition=."
    )
