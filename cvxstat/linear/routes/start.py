"""Where a route begins when it needs to know the size of the residuals."""

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import robust_size
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged.working_set import WorkingSet
from cvxstat.problems.run import Run

START_ROUNDING = 1e-14  # of the terms of a gradient


def rough_fit(prepared: Prepared) -> Floats:
    """The least-squares fit, or the start itself where outliers or a prior make that the better of the two."""
    objective, start = prepared.objective, prepared.objective.start
    if objective.hessians.is_wide:
        return start
    if objective.is_smooth:
        tangent = prepared.smooth.at(start)
        fitted = start + prepared.smooth.hessian(tangent, damping=1.0).newton(tangent.gradient, tangent.rounding).step
        return fitted if prepared.value(fitted) < prepared.value(start) else start
    residuals = objective.residuals
    z = residuals.z(start)
    rounding = START_ROUNDING * objective.reference_hessian.norms * np.linalg.norm(z)
    fitted = objective.profiled(start + objective.reference_hessian.newton(residuals.gradient(z), rounding).step)
    start = objective.profiled(start)
    if prepared.model.priors and not residuals.restricts:
        return fitted if prepared.value(fitted) < prepared.value(start) else start
    return fitted if robust_size(residuals.z(fitted)) <= 2 * robust_size(residuals.z(start)) else start


def near_constraints(prepared: Prepared, theta: Floats, run: Run) -> Floats:
    """The nearest point, column by column, that meets the user's constraints. They may lie far from the data."""
    form = prepared.restrictions.form
    if form is None or (not form.n_auxiliary and form.violation(theta) == 0):
        return theta
    coordinates = Coordinates.about(prepared, theta)
    distance = Quadratic(diagonal=coordinates.unit / coordinates.basis**2)
    zero = np.zeros(len(theta))
    nearest = WorkingSet(form, None, coordinates, run).minimize(distance, zero, theta, zero).theta
    is_defined = np.isfinite(nearest).all() and prepared.smooth.at(nearest).is_finite
    return prepared.objective.profiled(nearest) if is_defined else theta
