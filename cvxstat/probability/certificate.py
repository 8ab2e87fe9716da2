"""The certificate of a distribution, or of survey weights.

Multipliers z on the totals and the constraints give an affine function, ``slope @ x + offset``, that is at most 0
wherever x is feasible. So the least value of the objective plus that function is a lower bound on the optimum. It is
found entry by entry for a distance, and at one outcome for an expectation or for a likelihood's tangent plane.

If the affine function alone is positive at every x, then no x is feasible, and z is a Farkas ray.
See Boyd and Vandenberghe (2004), sections 5.8 and 7.2.
"""

import numpy as np

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.constraints import Constraints
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.model import MassModel

SLOPE_ROUNDING = 1e-12  # of a slope's terms: what rounding leaves of one that is 0
CLEAR_CONFLICT = 1e-10  # of a ray's terms: far beyond what counts as cancelled
LEAST_TOTAL = 1e-4  # of a total's terms: a smaller one, such as 0, cannot serve as its own unit


def lower_bound(problem: ConstrainedModel, proposal: MassProposal) -> float:
    """A bound on the optimum, without the objective's constant."""
    minorant = problem.form.minorant(proposal.multipliers)
    assert minorant is not None  # a set always has one
    form, sizes = problem.form, np.abs(minorant.multipliers)
    with np.errstate(invalid="ignore", over="ignore"):
        least = problem.model.objective.least(minorant.slope, problem.box, proposal.x)
        # Dependent rows can have huge multipliers that cancel.
        rounding = EPSILON * (sizes @ np.abs(form.b) + (sizes @ form.magnitudes)[: form.n] @ np.abs(proposal.x))
        bound = float(least + minorant.offset - rounding)
    return bound if np.isfinite(bound) else -np.inf


def own_violations(model: MassModel, x: Floats) -> dict[str, float]:
    """How far x is from the model's own constraints: each total against itself, and the box against a typical entry."""
    terms = model.form.magnitudes @ np.abs(x)
    units = positive(np.maximum(np.abs(model.totals), LEAST_TOTAL * terms))
    off_totals = float((np.abs(model.form.slack(x)) / units).max(initial=0))
    off_box = float((np.abs(x - model.box.clip(x)) / np.maximum(np.abs(x), model.sizes)).max())
    if model.is_simplex:
        return {"probabilities": max(off_totals, off_box)}
    return {"totals": off_totals, "bounds": off_box}


def offset_violations(problem: ConstrainedModel, constraints: Constraints, x: Floats) -> dict[str, float]:
    """How far x misses the linear rows that had a large offset, against the terms that are left without it."""
    form = problem.form
    if not problem.offsets.any():
        return {}
    point = np.pad(x, (0, form.n_auxiliary))
    slack, is_equality = form.slack(point), form.rows_in(Zero)
    has_auxiliary = form.magnitudes @ np.pad(np.ones(form.n_auxiliary), (form.n, 0)) > 0
    counts = (problem.offsets != 0) & (is_equality | form.rows_in(Nonnegative)) & ~has_auxiliary
    terms = np.abs(form.b) + form.magnitudes @ np.pad(problem.model.sizes, (0, form.n_auxiliary))
    misses = counts * np.where(is_equality, np.abs(slack), np.maximum(-slack, 0)) / positive(terms)
    own, stated = np.split(misses, [len(problem.model.totals)])
    # The way from multipliers to prices also takes each row to its constraint's name.
    by_name = constraints.exact_prices(stated, None).duals if constraints else {}
    violations = {name: _largest(parts) for name, parts in by_name.items()}
    return violations | {"totals": max(float(own.max()), violations.get("totals", 0.0))}


def _largest(parts: list | Floats | float | None) -> float:
    if isinstance(parts, list):
        return max(map(_largest, parts), default=0.0)
    return 0.0 if parts is None else float(np.max(np.abs(parts)))


def proves_infeasible(problem: ConstrainedModel, ray: Floats) -> bool:
    """Whether multipliers near `ray` show that no masses meet the constraints."""
    form, (lower, upper) = problem.form, problem.box
    minorant = form.minorant(ray)
    assert minorant is not None
    sizes = np.abs(minorant.multipliers)
    slope = np.where(np.abs(minorant.slope) > SLOPE_ROUNDING * (sizes @ form.magnitudes)[: form.n], minorant.slope, 0.0)
    rising, falling = slope > 0, slope < 0
    least = slope[rising] @ lower[rising] + slope[falling] @ upper[falling]
    if problem.model.is_simplex:
        least = max(least, slope.min(where=upper > 0, initial=np.inf))
    return bool(least + minorant.offset > CLEAR_CONFLICT * (sizes @ np.abs(form.b)))
