"""The objective and the constraints at a point, straight from the data and the user's own expressions."""

from dataclasses import dataclass

import numpy as np

from cvxstat.conic.constraints import Evaluation
from cvxstat.core.types import Array
from cvxstat.linalg.arrays import EPSILON
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.coordinates import typical_sizes
from cvxstat.linear.prepared import Prepared
from cvxstat.priors.kinked import Kinks
from cvxstat.problems.run import Certificate
from cvxstat.rows.hinges import Hinges

DEFAULT_TOL = 1e-6
EXACT_FIT = 1e-12  # residuals of this share of the response's spread are those of an exact fit
VALUE_ROUNDING = 1e-13  # of the sum of the loss's absolute terms, which may cancel
LEAST_UNIT = 1e-7  # of the terms that a restriction adds up: smaller units would be lost in their rounding


@dataclass(frozen=True)
class Primal:
    """The objective's `value`, and the violations of the model's `own` restrictions and the user's `constraints`.

    A gap is measured against the value. Where that is next to 0, as for an exact fit, it need only be as small as the
    value's own rounding error, so `gap_unit` is no less than that over the default tolerance.
    """

    value: float
    gap_unit: float
    own: float
    constraints: Evaluation

    def certificate(self, bound: float) -> Certificate:
        named = self.constraints.violations
        return Certificate(self.value, bound, max([self.own, *named.values()]), self.gap_unit, named)


def evaluate(prepared: Prepared, candidate: Candidate) -> Primal:
    """Measure a candidate's parameters. Of its other parts, only the constraints' auxiliary variables count."""
    theta = candidate.theta
    if not np.isfinite(theta).all():
        return Primal(np.inf, 1.0, np.inf, Evaluation())
    tangent = prepared.smooth.at(theta)
    value = tangent.value
    own = 0.0
    if (hinges := prepared.hinges) is not None:
        z = hinges.z(theta)
        value += hinges.value(z)
        own = _hinge_violation(prepared, hinges, theta, z)
    if prepared.prior_kinks is not None:
        own = max(own, _support_violation(prepared, prepared.prior_kinks, theta))
    penalties, outside = _penalties(prepared, candidate)
    value = value + penalties if np.isfinite(value + penalties) else np.inf
    rounding = VALUE_ROUNDING * tangent.size + _exact_fit_value(prepared)
    gap_unit = max(abs(value), rounding / DEFAULT_TOL) if np.isfinite(value) else 1.0
    return Primal(value, gap_unit, max(own, outside), constraints_at(prepared, candidate))


def constraints_at(prepared: Prepared, candidate: Candidate) -> Evaluation:
    """The user's own constraint expressions at the candidate."""
    layout, form, theta = prepared.model.layout, prepared.restrictions.form, candidate.theta
    if form is None:
        return Evaluation()
    auxiliary = None
    if len(candidate.auxiliary) >= form.n_auxiliary:
        auxiliary = candidate.auxiliary[: form.n_auxiliary] / (theta[-1] if layout.is_perspective else 1.0)
    return prepared.constraints.evaluate(layout.variables(theta), auxiliary, _variable_sizes(prepared, theta))


def _variable_sizes(prepared: Prepared, theta: Array) -> Array:
    """Typical sizes of the variables of the user's constraints, from their columns."""
    layout = prepared.model.layout
    sizes = typical_sizes(prepared)
    sizes = np.concatenate([sizes[layout.coefficients.ravel()], np.abs(layout.intercepts) @ sizes])
    return sizes / abs(theta[-1]) if layout.is_perspective else sizes


def _hinge_violation(prepared: Prepared, hinges: Hinges, theta: Array, z: Array) -> float:
    """An inequality's excess is measured against a typical z, and an equation's against the terms of one."""
    if not hinges.restricts:
        return 0.0
    excess = hinges.excess(z)
    if not excess.any():
        return 0.0
    level = abs(prepared.model.layout.level) * np.abs(hinges.coefficients).mean()
    terms = (np.abs(hinges.shift).mean() or level) + np.abs(z - hinges.shift).mean()
    is_equation = np.isinf(hinges.down) & np.isinf(hinges.up)
    unit = np.where(is_equation, terms, max(float(np.median(np.abs(z))), LEAST_UNIT * (terms + LEAST_UNIT * level)))
    return float((excess / unit).max())


def _support_violation(prepared: Prepared, kinks: Kinks, theta: Array) -> float:
    """Each coefficient's excess is measured against its bound, or where that is 0, against its typical size."""
    edge = np.clip(theta, kinks.floor, kinks.ceiling)
    outside = edge != theta
    if not outside.any():
        return 0.0
    unit = np.minimum(np.where(edge != 0, np.abs(edge), typical_sizes(prepared)), kinks.ceiling - kinks.floor)
    return float((np.abs(theta - edge) / unit)[outside].max())


def _penalties(prepared: Prepared, candidate: Candidate) -> tuple[float, float]:
    """The value of the parts that are neither smooth nor hinges, and how far θ lies outside their domains."""
    value = prepared.nonsmooth_value(candidate.theta)
    form = prepared.form
    if form is None or not prepared.penalty_forms or len(candidate.auxiliary) < form.n_auxiliary:
        return value, 0.0
    point = np.concatenate([candidate.theta, candidate.auxiliary])
    rows = np.arange(form.rows) >= form.rows - sum(part.rows for part in prepared.penalty_forms)
    if np.isfinite(value) and all(prior.contains(candidate.theta) for prior in prepared.conic_priors):
        return value, 0.0
    # A hair outside a penalty's domain it has no value, but its epigraph does, and the violation says how far.
    kinked = sum(prior.value(candidate.theta) for prior in prepared.kinked_priors)
    sizes = np.maximum(np.abs(point), np.pad(typical_sizes(prepared), (0, form.n_auxiliary)))
    sizes = np.where(sizes > 0, sizes, 1.0)
    return kinked + float(form.c @ point) + form.constant, form.only(rows).rescaled(sizes).violation(point / sizes)


def _exact_fit_value(prepared: Prepared) -> float:
    """The loss of residuals that are only the rounding error of the response."""
    objective = prepared.objective
    level = 4 * EPSILON * abs(prepared.model.layout.level) * objective.hessians.length_of_constant
    if objective.is_smooth:
        return (EXACT_FIT * np.sqrt(objective.at_start.slope_squares) + level) ** 2
    residuals = objective.residuals
    size = EXACT_FIT * float(np.abs(residuals.shift).mean()) + level / np.sqrt(len(residuals))
    if objective.hinges is not None:
        down, up = residuals.finite_slopes
        return size * float(np.sum(np.abs(down) + np.abs(up)))
    data = objective.data
    rise = data.likelihood.conic_value(data, data.y - size) - data.likelihood.conic_value(data, data.y)
    return abs(rise) if np.isfinite(rise) else 0.0
