"""Every optimum shares one optimum's multipliers, and so lies on the face of the constraints that they expose."""

import numpy as np

from cvxstat.conic.cones import Zero
from cvxstat.conic.faces import exposed_directions
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import GRADIENT_ROUNDING
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.sizes import typical_sizes
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.terms.hinges import HingePlane

RELATIVE_PRICE_ROUNDING = 1e-13  # of the largest multiplier
SPARE_DIRECTIONS = 200
CLEAR_PRICE = 1e3  # times its rounding error: a multiplier that shows that every optimum lies on that bound


def coordinates_at(prepared: Prepared, theta: Floats) -> Coordinates:
    """Those in which each entry has the size that its column gives it."""
    return Coordinates(theta, typical_sizes(prepared.objective), Coordinates.about(prepared, theta).unit)


def most_directions(prepared: Prepared) -> int:
    """Well above the rank of the data."""
    return 2 * prepared.objective.rows.greatest_rank + SPARE_DIRECTIONS


def optimal_face(
    prepared: Prepared, candidate: Candidate, coordinates: Coordinates, clear: float = CLEAR_PRICE
) -> Floats | None:
    """An orthonormal basis, in these coordinates, of the moves along it.

    It is None if the candidate does not say, or if there are far more of them than the data could determine.
    """
    form = prepared.restrictions.form
    if form is None or not len(candidate.multipliers) or len(candidate.auxiliary) < form.n_auxiliary:
        return None
    point = np.concatenate([np.zeros(form.n), candidate.auxiliary[: form.n_auxiliary]])
    multipliers = _clear_multipliers(prepared, candidate, clear) / coordinates.unit
    return exposed_directions(coordinates.form(form), point, multipliers, most_directions(prepared))


def held_by_bounds(prepared: Prepared, candidate: Candidate) -> Indices:
    """The entries of θ that a simple bound holds at a price."""
    bounds = prepared.restrictions.bounds
    assert bounds is not None
    if not len(candidate.multipliers):
        return np.flatnonzero(bounds.floor == bounds.ceiling)
    is_priced = _clear_multipliers(prepared, candidate, CLEAR_PRICE)[bounds.rows] != 0
    on_bound = candidate.theta[bounds.positions] == bounds.limits
    return bounds.positions[bounds.is_equality | (on_bound & is_priced)]


def _clear_multipliers(prepared: Prepared, candidate: Candidate, clear: float) -> Floats:
    """The constraints' multipliers, with 0 for a cone whose price is not `clear` times the gradient's rounding."""
    form = prepared.restrictions.form
    assert form is not None
    rounding = prepared.smooth.at(candidate.theta).rounding
    if prepared.hinges is not None:
        rounding = rounding + HingePlane(prepared.hinges, prepared.objective, candidate).rounding
    if (flat := prepared.flat_directions) is not None:  # a strong penalty puts a price on θ's last digit
        rounding = rounding + GRADIENT_ROUNDING * (abs(flat.A) @ np.abs(candidate.theta)) @ abs(flat.A)
    multipliers = candidate.multipliers[: form.rows]
    row, column, magnitude = form.entries
    is_on_theta = column < form.n
    prices = (np.abs(multipliers[row]) * magnitude)[is_on_theta]
    rounding = np.maximum(rounding, RELATIVE_PRICE_ROUNDING * prices.max(initial=0))
    members, count = form.member_of[row[is_on_theta]], len(form.heads)
    is_clear = np.bincount(members, prices > clear * rounding[column[is_on_theta]], count) > 0
    is_auxiliary = np.bincount(members, minlength=count) == 0  # whose price only passes on that of the others
    return np.where((is_clear | is_auxiliary)[form.member_of] | form.rows_in(Zero), multipliers, 0.0)
