"""Whether the constraints can hold, alone and with the supports of the noise and the prior."""

import numpy as np
from scipy import sparse

from cvxstat.core.conic_form import ConicForm
from cvxstat.core.constraints import Constraints
from cvxstat.core.errors import InfeasibleError
from cvxstat.core.run import Certificate
from cvxstat.core.subproblem import minimize_quadratic
from cvxstat.linear.responses import Exact
from cvxstat.linear.standard import Standard
from cvxstat.linear.standardize import Standardizer


def near_constraints(standardizer: Standardizer, constraints: Constraints) -> Standard:
    """The problem about a start that is not far from the constraints. Raises InfeasibleError if they conflict."""
    standard = standardizer.first()
    for _ in range(3):
        form = standard.constraints
        if form is None or (not form.n_auxiliary and form.violation(np.zeros(standard.n)) == 0):
            break
        nearest = minimize_quadratic(sparse.eye_array(standard.n), None, form, polish=False)
        if nearest.status != "solved":
            constraints.require_feasible(standard.restated)
        if nearest.status == "infeasible":
            # Constraints far from the data look impossible until the problem is stated on their scale.
            standard = standardizer.about(standard.origin, 1e6 * standard.size)
        elif np.abs(nearest.x).max() > 3:
            standard = standardizer.about(standard.theta(nearest.x))
        else:
            break
    return standard


def require_supported(standard: Standard, constraints: Constraints) -> None:
    """Raise InfeasibleError if the constraints provably conflict with the supports of the noise and the prior."""
    model, limits, given = standard.model, list(standard.penalties), []
    if standard.noise is None:
        given.append("the domain of the noise's penalty")
    if model.prior is not None and model.prior.is_conic:
        given.append("the support of the prior")
    for term in standard.kinked:
        if np.isfinite(term.law._support).any() and not model.response.peak:
            rows = np.arange(term.n_candidates)
            limits.append(term.form(rows, np.zeros(len(rows)), standard.unit))
            noise = "the measurements" if isinstance(term.law, Exact) else f"the support of the noise, {term.law!r}"
            given.append(noise if term is standard.noise else "the support of the prior")
    constraints.require_feasible(lambda form: ConicForm.stack(standard.restated(form), *limits), " and ".join(given))


def require_width(standard: Standard, certificate: Certificate) -> None:
    """Raise InfeasibleError if even the minimax fit provably leaves a residual outside the given half width."""
    response = standard.model.response
    if not response.peak or response.law.scale is None:
        return
    given = float(response.law.scale.max())
    if certificate.dual_value > given * (1 + 1e-9):
        held = "" if standard.constraints is None else " under the constraints"
        which = "largest " if response.law.scale.size > 1 else ""
        raise InfeasibleError(
            f"No fit{held} keeps every residual within the noise's {which}half_width of {given:.10g}. "
            f"The least that fits is {certificate.primal_value:.10g}."
        )
