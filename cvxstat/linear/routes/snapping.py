"""Exact zeros and bounds: coefficients that a conic subproblem left within its accuracy of one are put on it."""

from dataclasses import replace

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import GRADIENT_ROUNDING, without_zeros
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.coordinates import Coordinates

SNAPPING_RADIUS = 1e-9  # of a coefficient's scale in the subproblem
INTERCEPT_ROUNDING = 1e-13  # of the terms that make up an intercept
PREDICTOR_ROUNDING = 4 * GRADIENT_ROUNDING  # of the terms that make up the linear predictor


def snapped(prepared: Prepared, candidate: Candidate) -> Candidate:
    """The candidate with its coefficients on the kinks, bounds and zeros that they all but touch."""
    theta, kinks = candidate.theta, prepared.kinks
    targets = [corner for term in prepared.terms for corner in term.corners()]
    if not targets or not np.isfinite(theta).all():
        return candidate
    radius = SNAPPING_RADIUS * np.minimum(
        Coordinates.about(prepared, theta).scales, np.inf if kinks is None else _width(prepared)
    )
    # After an exact fit those scales are tiny, but an entry is still no surer than the sum that it is part of.
    norms = without_zeros(prepared.objective.reference_hessian.norms)
    radius = np.maximum(radius, PREDICTOR_ROUNDING * (norms @ np.abs(theta)) / norms)
    distances = np.abs(np.array(targets) - theta)
    nearest = np.array(targets)[distances.argmin(axis=0), np.arange(len(theta))]
    moved = np.where(distances.min(axis=0) <= radius + INTERCEPT_ROUNDING * np.abs(theta), nearest + 0.0, theta)
    return candidate if np.array_equal(moved, theta) else replace(candidate, theta=moved)


def _width(prepared: Prepared) -> Floats:
    assert prepared.kinks is not None
    width = prepared.kinks.ceiling - prepared.kinks.floor
    return np.where(width > 0, width, np.inf)


def within_bounds(prepared: Prepared, candidate: Candidate) -> Candidate:
    """The candidate with its simple bounds met exactly."""
    kinks = prepared.kinks
    if kinks is None:
        return candidate
    inside = np.clip(candidate.theta, kinks.floor, kinks.ceiling)
    return candidate if np.array_equal(inside, candidate.theta) else replace(candidate, theta=inside)


def reported_variables(prepared: Prepared, theta: Floats) -> Floats:
    """The user's coefficients and intercepts. One goes on its bound if only the rounding of that map keeps it off."""
    layout = prepared.model.layout
    variables = layout.variables(theta)
    if not prepared.constraints:
        return variables
    bounds = prepared.restrictions.stated_bounds
    terms = np.abs(variables)
    terms[layout.coefficients.size :] = abs(layout.level) + abs(layout.intercepts) @ np.abs(theta) / (
        abs(theta[-1]) if layout.is_perspective else 1
    )
    for edge in (bounds.floor, bounds.ceiling):
        variables = np.where(np.abs(variables - edge) <= INTERCEPT_ROUNDING * terms, edge, variables)
    return variables
