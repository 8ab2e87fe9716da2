"""The objective and the constraints at a point, straight from the data and the user's own expressions."""

import math

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.sizes import exact_fit_value, typical_sizes
from cvxstat.linear.prepared import Prepared
from cvxstat.problems.run import Certificate

DEFAULT_TOL = 1e-6
VALUE_ROUNDING = 1e-13  # of the sum of the loss's absolute terms, which may cancel


@record
class Primal:
    """The objective's `value`, and the violations of the model's `own` restrictions and the user's `constraints`.

    A gap is measured against the value. Where that is next to 0, as for an exact fit, it need only be as small as the
    value's own rounding error, so `gap_unit` is no less than that over the default tolerance.
    """

    value: float
    gap_unit: float
    own: float
    constraints: ConstraintCheck

    def certificate(self, bound: float, distance: float) -> Certificate:
        named = self.constraints.violations
        return Certificate(self.value, bound, max([self.own, *named.values()]), self.gap_unit, named, distance)


def evaluate(prepared: Prepared, candidate: Candidate) -> Primal:
    """Measure a candidate's parameters. Of its other parts, only the constraints' auxiliary variables count."""
    theta = candidate.theta
    if not candidate.is_finite:
        return Primal(np.inf, 1.0, np.inf, ConstraintCheck())
    values, violations = zip(*[term.measure(candidate) for term in prepared.terms], strict=True)
    value = sum(values)
    if not math.isfinite(value):
        return Primal(np.inf, 1.0, max(violations), constraints_at(prepared, candidate))
    rounding = VALUE_ROUNDING * prepared.smooth.at(theta).size + exact_fit_value(prepared.objective)
    gap_unit = max(abs(value), rounding / DEFAULT_TOL)
    return Primal(value, gap_unit, max(violations), constraints_at(prepared, candidate))


def constraints_at(prepared: Prepared, candidate: Candidate) -> ConstraintCheck:
    """The user's own constraint expressions at the candidate."""
    layout, form, theta = prepared.model.layout, prepared.restrictions.form, candidate.theta
    if form is None:
        return ConstraintCheck()
    auxiliary = None
    if len(candidate.auxiliary) >= form.n_auxiliary:
        auxiliary = candidate.auxiliary[: form.n_auxiliary] / (theta[-1] if layout.is_perspective else 1.0)
    return prepared.constraints.evaluate(layout.variables(theta), auxiliary, _variable_sizes(prepared, theta))


def _variable_sizes(prepared: Prepared, theta: Floats) -> Floats:
    """Typical sizes of the variables of the user's constraints, from their columns."""
    layout = prepared.model.layout
    sizes = typical_sizes(prepared.objective)
    sizes = np.concatenate([sizes[layout.coefficients.ravel()], abs(layout.intercepts) @ sizes])
    return sizes / abs(theta[-1]) if layout.is_perspective else sizes
