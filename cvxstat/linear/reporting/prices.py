"""What the constraints cost at an answer, and how much freedom they leave it."""

import numpy as np
from scipy import linalg

from cvxstat.conic.cones import Zero
from cvxstat.conic.constraints import Prices
from cvxstat.conic.faces import dimension
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats
from cvxstat.likelihoods.additive.exact import Exact
from cvxstat.linalg.arrays import dense
from cvxstat.linear.checking import Estimate
from cvxstat.linear.routes.coordinates import Coordinates


def prices_of(found: Estimate) -> Prices:
    """The prices of the named constraints, and of any perfect measurements, as cvxpy's for ``A @ b == y``."""
    prices = _of_named_constraints(found)
    hinges, slopes = found.prepared.hinges, found.candidate.slopes
    if hinges is None or not isinstance(found.prepared.model.likelihood, Exact) or not len(slopes):
        return prices
    return prices.with_imposed(measurements=np.ravel(hinges.coefficients) * slopes)


def _of_named_constraints(found: Estimate) -> Prices:
    """The named constraints' multipliers in the user's units, and which of them bind."""
    prepared, candidate = found.prepared, found.candidate
    constraints = prepared.constraints
    if not constraints or not len(candidate.multipliers):
        return Prices(
            {name: None if group else [] for name, group in constraints.named.items()}, (), found.constraints.auxiliary
        )
    if candidate.is_exact and not prepared.model.layout.is_perspective:
        return constraints.exact_prices(candidate.multipliers, found.constraints)
    form, point, multipliers, unit = _standardized(found)
    if prepared.model.layout.is_perspective:  # its rows are the user's times 1/σ
        unit *= found.theta[-1]
    return constraints.prices(form, point, multipliers, unit, found.constraints)


def n_free_parameters(found: Estimate) -> int:
    """The dimension of the face of the constraints on which the answer lies, as AIC counts parameters."""
    prepared, candidate = found.prepared, found.candidate
    bounds = prepared.restrictions.bounds
    size = prepared.size - prepared.model.layout.n_auxiliary
    if bounds is None or not len(candidate.multipliers):
        return size
    if candidate.is_exact:
        is_held = bounds.is_equality | (candidate.multipliers[bounds.rows] != 0)
        return size - len(set(bounds.positions[is_held]))
    form, point, multipliers, _ = _standardized(found)
    return size - (form.n - dimension(form, point, multipliers))


def binding_normals(found: Estimate) -> Floats:
    """As rows, normals in θ that span those of the face of the constraints on which the answer lies."""
    prepared, candidate = found.prepared, found.candidate
    stated = prepared.restrictions.form
    if stated is None or not len(candidate.multipliers):
        return np.zeros((0, prepared.size))
    form, point, multipliers, _ = _standardized(found)
    if form.is_polyhedral and not form.n_auxiliary:
        return dense(stated.A[form.binds(point, multipliers) | form.rows_in(Zero)])
    normals = linalg.null_space(form.free_directions(point, multipliers).T).T
    return normals / Coordinates.about(prepared, found.theta).basis


def _standardized(found: Estimate) -> tuple[ConicForm, Floats, Floats, float]:
    """The constraints' form, the point and its multipliers in coordinates of size 1, and the objective's unit."""
    form, candidate = found.prepared.restrictions.form, found.candidate
    assert form is not None
    coordinates = Coordinates.about(found.prepared, found.theta)
    auxiliary = np.resize(candidate.auxiliary, form.n_auxiliary)
    point = np.concatenate([np.zeros(form.n), auxiliary])
    return coordinates.form(form), point, candidate.multipliers[: form.rows] / coordinates.unit, coordinates.unit
