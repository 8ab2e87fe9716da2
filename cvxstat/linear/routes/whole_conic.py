"""The whole problem, for a named solver."""

import cvxpy as cp
import numpy as np

from cvxstat.conic.embedding import Embedded
from cvxstat.core.arguments import require_memory
from cvxstat.linalg.arrays import LARGE
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared, stack
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged.working_set import Held, HeldHinges
from cvxstat.linear.routes.start import near_constraints, rough_fit
from cvxstat.problems.run import Run

BYTES_PER_ENTRY = 400  # of X, in cvxpy's copies and a solver's factorisation


def require_size(prepared: Prepared, advice: str) -> None:
    """Refuse a whole conic problem that would not fit in memory."""
    data = prepared.objective.data
    entries = sum(index.matrix.stored for index in data.predictor.indices) + 10 * len(data)
    require_memory(BYTES_PER_ENTRY * entries, "The whole conic problem", advice)


def by_named_solver(prepared: Prepared, run: Run) -> tuple[Candidate, str]:
    """The solver's answer to the whole problem, in coordinates of size 1 about a least-squares fit."""
    require_size(prepared, "Use the default route, with no solver.")
    coordinates = Coordinates.about(prepared, near_constraints(prepared, rough_fit(prepared), run))
    if not prepared.model.priors and not prepared.objective.hessians.is_wide and prepared.size**2 <= LARGE:
        reference = prepared.objective.reference_hessian
        if reference.root is None or not prepared.constraints:  # else the constraints would be the ill-conditioned part
            coordinates = coordinates.whitened(reference)
    x = cp.Variable(coordinates.size)
    forms = [] if prepared.whole_form is None else [coordinates.form(prepared.whole_form)]
    hinges = None
    if prepared.hinges is not None:
        everything = Held(np.arange(len(prepared.hinges)), np.zeros(len(prepared.hinges)))
        hinges = HeldHinges(prepared.hinges, everything, coordinates, prepared.hinges.z(coordinates.origin))
        forms.append(hinges.form())
    form = stack(forms)
    embedded = None if form is None else Embedded(form, x)
    objective = smooth_expression(prepared, coordinates, x) + 0 * cp.sum(x)
    constraints = [] if embedded is None else embedded.constraints
    problem = cp.Problem(
        cp.Minimize(objective if embedded is None else objective + embedded.objective),
        constraints or [0 * x[0] <= 1],  # SCS refuses a problem without constraints
    )
    run.call_solver(problem, unit=coordinates.unit)
    theta = coordinates.origin if x.value is None else coordinates.theta(np.asarray(x.value))
    method = f"whole conic problem by {run.solver}"
    if embedded is None:
        return Candidate(theta), method
    multipliers = embedded.multipliers()
    n_auxiliary, n_rows = (0, 0) if prepared.form is None else (prepared.form.n_auxiliary, prepared.form.rows)
    slopes = np.zeros(0) if hinges is None else hinges.all_slopes(hinges.slopes_from(multipliers[-forms[-1].rows :]))
    return Candidate(theta, embedded.auxiliary()[:n_auxiliary], multipliers[:n_rows] * coordinates.unit, slopes), method


def smooth_expression(prepared: Prepared, coordinates: Coordinates, x: cp.Variable) -> cp.Expression:
    """The smooth part over the unit. Squares take the unit inside, where solvers need numbers of size 1."""
    objective, unit = prepared.objective, coordinates.unit
    data = objective.data
    total: cp.Expression = cp.Constant(0.0)
    if objective.smooth is not None and objective.is_quadratic:
        slopes, curvature = objective.smooth.derivatives(data.y, data.eta(coordinates.origin))
        roots = np.sqrt(data.weights * curvature / (2 * unit))
        rows = coordinates.rows(data.predictor.jacobian(roots))
        total += cp.sum_squares(rows @ x + roots * slopes / curvature)
    elif objective.is_smooth:
        etas = data.predictor.to_cvxpy(x, coordinates.matrix, coordinates.origin)
        total += objective.smooth_expression(etas, unit)
    for prior in prepared.smooth.priors:
        if prior.is_quadratic:
            rows, residuals = prior.as_squares(coordinates.origin)
            total += cp.sum_squares((coordinates.rows(rows) @ x + residuals) / np.sqrt(2 * unit))
        else:
            total += prior.to_cvxpy(coordinates.origin + coordinates.matrix @ x)[0] / unit
    return total
