"""A conic form's linear cost, minimised at a vertex where the form is a polyhedron."""

import numpy as np

from cvxstat.conic.backends import simplex
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic

MOST_POLISHED = 1_000  # variables


def minimize_linear(form: ConicForm, time_limit: float = np.inf) -> ConicPoint:
    """Minimise a balanced form. A vertex has as few entries off their bounds as any answer."""
    if form.is_polyhedral and form.n <= simplex.MOST_VARIABLES:
        found = simplex.vertex(form, form.c, time_limit)
        if found is not None:
            return ConicPoint("solved", found.point[: form.n], found.point[form.n :], found.multipliers)
    return minimize_quadratic(None, None, form, polish=form.n <= MOST_POLISHED, time_limit=time_limit)
