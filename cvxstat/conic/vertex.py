"""A conic form's linear cost, minimised at a vertex where the form is a polyhedron."""

import numpy as np
from scipy.optimize import linprog

from cvxstat.conic.cones import Zero
from cvxstat.conic.form import ConicForm
from cvxstat.conic.solver import SHORTEST_LIMIT
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic

LARGEST_SIMPLEX = 20_000  # variables; an interior-point method is faster beyond
MOST_POLISHED = 1_000  # variables
# HiGHS drops coefficients below 1e-9 and has absolute tolerances, so larger units buy digits.
ROW_SCALE = 1e3
COST_SCALE = 1e6


def minimize_linear(form: ConicForm, time_limit: float = np.inf) -> ConicPoint:
    """Minimise a balanced form. A vertex has as few entries off their bounds as any answer."""
    if form.is_polyhedral and form.n <= LARGEST_SIMPLEX:
        equal = form.rows_in(Zero)
        A = ROW_SCALE * form.A
        b = ROW_SCALE * form.b
        cost = COST_SCALE * form.c
        options = {"time_limit": max(time_limit, SHORTEST_LIMIT)}
        result = linprog(cost, A[~equal], b[~equal], A[equal], b[equal], (None, None), "highs-ds", options=options)
        if result.success:
            multipliers = np.empty(form.rows)
            multipliers[equal] = result.eqlin.marginals
            multipliers[~equal] = result.ineqlin.marginals
            return ConicPoint("solved", result.x[: form.n], result.x[form.n :], -ROW_SCALE / COST_SCALE * multipliers)
    return minimize_quadratic(None, None, form, polish=form.n <= MOST_POLISHED, time_limit=time_limit)
