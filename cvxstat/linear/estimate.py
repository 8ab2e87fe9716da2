"""From a model to certified parameters: standardise, rule out what has no answer, run a route, and check it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from cvxstat.core.arguments import require_memory
from cvxstat.core.conic_form import ConicForm
from cvxstat.core.constraints import Constraints
from cvxstat.core.errors import InfeasibleError, NoEstimateError, listed
from cvxstat.core.run import Certificate, Run
from cvxstat.core.subproblem import minimize_quadratic
from cvxstat.core.types import Array
from cvxstat.distributions import Law
from cvxstat.linear.certificate import certify
from cvxstat.linear.existence import REMEDY, is_curved, moving_columns, require_identified, require_overlap
from cvxstat.linear.model import Model
from cvxstat.linear.responses import Additive, ExponentialFamily
from cvxstat.linear.routes import default_route, whole_conic
from cvxstat.linear.scale import consistent_scale, with_noise
from cvxstat.linear.snapping import snapped
from cvxstat.linear.standard import Proposal, Standard
from cvxstat.linear.standardize import Standardizer
from cvxstat.linear.steppers import Infeasible, Unbounded

BYTES_PER_ENTRY = 400  # of X, in cvxpy's copies and a solver's factorisation


@dataclass(frozen=True)
class Estimate:
    """Certified parameters `theta`, with ``eta = matrix @ theta``. `scale` is set if it had to be found first."""

    standard: Standard
    proposal: Proposal
    theta: Array
    eta: Array
    certificate: Certificate
    method: str
    scale: float | None = None
    hessian: Array | None = None


def estimate(model: Model, constraints: Constraints, run: Run) -> Estimate:
    """Solve the problem, or raise the error that says why it has no answer."""
    law = model.response.law
    if run.solver is not None or not isinstance(law, Law | ExponentialFamily):
        advice = "Use the default route, with no solver." if run.solver else "Use a law as the noise, or fewer rows."
        size = BYTES_PER_ENTRY * len(model.matrix) * (model.matrix.shape[1] + 10)
        require_memory(size, "The whole conic problem", advice)
    standardizer = Standardizer(model, constraints.form if constraints else None)
    standard = _start(standardizer, constraints)
    if isinstance(law, Law) and law.scale is None and law._scale_moves_estimate:
        scale = consistent_scale(standardizer, standard, run)
        noise = law._with_scale(scale) if scale else law._at_zero_scale()
        if noise is None:
            raise NoEstimateError(f"The fit is exact, so the scale of {law!r} is 0. Give the noise a scale.")
        return replace(estimate(with_noise(model, noise), constraints, run), scale=scale)
    try:
        found = _solve(standardizer, standard, run)
    except Infeasible:
        found = _checked(standard, Proposal.at(standard, np.zeros(standard.n)), "feasibility check", run)
    except Unbounded as error:
        names = listed(moving_columns(standard, error.direction))
        raise NoEstimateError(f"The penalty falls for ever along {names}. Change it, {REMEDY}.") from None
    if found.certificate.violation > run.tol and not run.expired:
        _require_feasible(standard, constraints, run)
    if found.certificate.error <= run.tol:
        require_identified(found.standard, found.proposal)
    _require_width(model, found)
    return found


def _start(standardizer: Standardizer, constraints: Constraints) -> Standard:
    """The problem about a start that is not far from the constraints."""
    standard = standardizer.first()
    for _ in range(3 if constraints else 0):
        assert standard.constraints is not None
        if not standard.constraints.n_auxiliary and standard.constraints.violation(np.zeros(standard.n)) == 0:
            break
        nearest = minimize_quadratic(sparse.eye_array(standard.n), None, standard.constraints, polish=False)
        if nearest.status != "solved":
            constraints.require_feasible(standard.restated)
        if nearest.status == "infeasible":
            # Constraints far from the data look impossible until the problem is stated on their scale.
            standard = standardizer.about(standard.origin, 1e6 * standard.size)
        elif np.abs(nearest.x).max() > 3:
            standard = standardizer.about(standard.theta(nearest.x))
        else:
            break
    require_identified(standard)
    return standard


def _solve(standardizer: Standardizer, standard: Standard, run: Run) -> Estimate:
    is_glm = isinstance(standard.model.response, ExponentialFamily)
    overlap = cache(partial(require_overlap, standard)) if is_glm else None
    if run.solver is not None:
        if overlap is not None:
            overlap()
        return _checked(standard, *whole_conic(standard, run), run)
    best = None
    for attempt in range(4):
        found = _checked(standard, *default_route(standard, run, on_slow=overlap), run)
        if best is None or found.certificate.error <= max(best.certificate.error, run.tol):
            best = found
        if run.expired or not np.isfinite(found.theta).all():
            break
        # The start can be on another scale than the answer: gross outliers, or a prior that overrules the data.
        z = standardizer.base + standardizer.gain * found.eta
        coarse = not isinstance(standard.model.response.law, ExponentialFamily) and standardizer.is_robust
        if not (coarse and standardizer.size_of(z) < 1e-4 * standard.size) and (
            found.certificate.error <= min(run.tol, 1e-8) or attempt > 1
        ):
            break
        standard = standardizer.about(found.theta)
    assert best is not None
    if overlap is not None and not run.expired:
        standard = best.standard
        curvatures = [
            term.law._derivatives(term.z_from_data(best.theta) if term is standard.prior else term.base + best.eta)[1]
            for term in standard.smooth
        ]
        if len(standard.model.matrix) < standard.n and standard.prior is not None:
            overlap()
            return best
        parts = [term.hessian(curvature) for term, curvature in zip(standard.smooth, curvatures, strict=True)]
        if best.certificate.error > run.tol or not is_curved(standard, sum(parts[1:], parts[0])):
            overlap()
        best = replace(best, hessian=parts[0])
    return best


def _checked(standard: Standard, proposal: Proposal, method: str, run: Run) -> Estimate:
    proposal, theta = (proposal, standard.theta(proposal.x)) if run.solver else snapped(standard, proposal)
    eta = standard.model.matrix @ theta
    with np.errstate(all="ignore"):  # a solver that failed can propose anything
        return Estimate(standard, proposal, theta, eta, certify(standard, proposal, theta, eta, run.tol), method)


def _require_feasible(standard: Standard, constraints: Constraints, run: Run) -> None:
    """Raise InfeasibleError if the constraints provably conflict with the supports of the noise and the prior."""
    model, limits, given = standard.model, list(standard.penalties), []
    response = model.response
    if isinstance(response, Additive) and isinstance(response.law, Law) and response.law._support == (-1, 1):
        peak = replace(model, response=replace(response, peak=True), prior=None)
        with suppress(NoEstimateError):  # the prior identifies what the minimax fit cannot
            estimate(peak, constraints, Run(tol=run.tol))
    if standard.noise is None:
        given.append("the domain of the noise's penalty")
    if model.prior is not None and model.prior.is_conic:
        given.append("the support of the prior")
    for term in standard.kinked:
        if np.isfinite(term.law._support).any() and not getattr(response, "peak", False):
            rows = np.arange(term.n_candidates)
            limits.append(term.form(rows, np.zeros(len(rows)), standard.unit))
            noise = "the measurements" if term.law._support == (0, 0) else f"the support of the noise, {term.law!r}"
            given.append(noise if term is standard.noise else "the support of the prior")
    constraints.require_feasible(lambda form: ConicForm.stack(standard.restated(form), *limits), " and ".join(given))


def _require_width(model: Model, found: Estimate) -> None:
    """Raise InfeasibleError if even the minimax fit provably leaves a residual outside the given half width."""
    response = model.response
    if not getattr(response, "peak", False) or response.law.scale is None:
        return
    given, certificate = float(response.law.scale.max()), found.certificate
    if certificate.dual_value > given * (1 + 1e-9):
        held = " under the constraints" * (found.standard.constraints is not None)
        which = "largest " * (response.law.scale.size > 1)
        raise InfeasibleError(
            f"No fit{held} keeps every residual within the noise's {which}half_width of {given:.10g}. "
            f"The least that fits is {certificate.primal_value:.10g}."
        )
