"""Finitely many regressors whose convex hull holds those of a whole region.

A variance ``vᵀ W v`` is convex in v, so an ellipsoid that holds these holds the region. Where the terms are polynomials
in the ranges, they are their coefficients in a basis of B-splines, which are non-negative and sum to 1.
"""

from collections.abc import Collection
from math import prod

import numpy as np
from scipy.interpolate import BSpline

from cvxstat.core.types import Floats, Indices
from cvxstat.design.coordinate.monomials import MOST_MONOMIAL_DEGREE
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.factories.region import crossed
from cvxstat.design.information.points import Points

PIECES = (16, 8, 4, 2, 1)
FINE_HULL = 1500  # points, within which ranges are cut into more than two pieces
MOST_HULL_ENTRIES = 4_000_000


def hull(candidates: Candidates, hard: Collection[str]) -> tuple[Points, Indices] | None:
    """The points, and which setting of the `hard` factors each has; None if none are known, or they are too many."""
    region = candidates.region
    assert region is not None
    assert candidates.model is not None
    degrees = candidates.model.degrees(region.ranges)
    if degrees is None or max(degrees.values(), default=0) > MOST_MONOMIAL_DEGREE:
        return None

    def size(pieces: int) -> int:
        sizes = [degree + (pieces if degree > 1 else 1) for degree in degrees.values()]
        return prod(sizes) * prod(map(len, region.levels.values()))

    most = MOST_HULL_ENTRIES // candidates.points.regressors[:, 0].size
    pieces = next((n for n in PIECES if size(n) <= (min(FINE_HULL, most) if n > 2 else most)), None)
    if pieces is None:
        return None
    axes, maps = [], {}
    for j, (name, (low, high)) in enumerate(zip(region.names, region.ends.T, strict=True)):
        if name in degrees:
            maps[j] = _control_map(degrees[name], pieces)
        axes.append(np.linspace(low, high, degrees[name] + 1) if name in degrees else np.arange(high + 1))
    settings = crossed(axes)
    regressors = candidates.at(settings).regressors[0]
    varying = [j for j, axis in enumerate(axes) if len(axis) > 1]
    controls = regressors.reshape(*(len(axes[j]) for j in varying), -1)
    for place, j in enumerate(varying):
        if j in maps:
            controls = np.moveaxis(np.tensordot(maps[j], controls, (1, place)), 0, place)
    places = crossed([np.arange(len(maps.get(j, axis)), dtype=float) for j, axis in enumerate(axes)])
    # A condition on a range is left out, which can only weaken the bound.
    is_kept = np.ones(len(places), bool) if (region.is_restricted & region.is_range).any() else region.allows(places)
    hard_settings = np.unique(places[is_kept][:, np.isin(region.names, list(hard))], axis=0, return_inverse=True)[1]
    return Points(controls.reshape(1, -1, *regressors.shape[1:])[:, is_kept]), hard_settings.ravel()


def _control_map(degree: int, pieces: int) -> Floats:
    """From a polynomial's values at evenly spaced points to its coefficients in B-splines, which are weights."""
    if degree < 2:
        return np.eye(degree + 1)
    knots = np.r_[np.zeros(degree), np.linspace(0, 1, pieces + 1), np.ones(degree)]
    places = np.linspace(0, 1, 4 * (pieces + degree))
    lagrange = np.vander(places, degree + 1) @ np.linalg.inv(np.vander(np.linspace(0, 1, degree + 1)))
    return np.linalg.lstsq(BSpline.design_matrix(places, knots, degree).toarray(), lagrange)[0]
