"""The whole conic problem, standardised, through a named solver."""

import cvxpy as cp
import numpy as np

from cvxstat.conic.embedding import Embedded
from cvxstat.conic.form import ConicForm
from cvxstat.core.arguments import require_memory
from cvxstat.logdet.matrices import Entries, diagonal_unit, scaled
from cvxstat.logdet.model import ConstraintRows, CovarianceModel, PrecisionProposal
from cvxstat.problems.run import Run

STEEPEST = 1e4  # a standardised penalty above this acts as a known zero
BYTES_PER_ROW = 4000  # of cvxpy's compilation and a first-order solver
BYTES_PER_HESSIAN_ENTRY = 24  # of an interior-point solver, whose Hessian is dense on each semidefinite cone


def require_conic_memory(n: int, n_limits: int, solver: str) -> None:
    """Refuse a conic form that would not fit in memory. cvxpy writes log det with a cone of order 2n."""
    cones = np.array([n * (2 * n + 1)] + [n * (n + 1) / 2] * n_limits, float)
    size = BYTES_PER_ROW * cones.sum() + (solver != "SCS") * BYTES_PER_HESSIAN_ENTRY * (cones @ cones)
    require_memory(size, f"The whole conic problem in {n:,} variables, through {solver},", "Use the default route.")


def through_solver(model: CovarianceModel, run: Run) -> PrecisionProposal:
    """Whatever point and multipliers the solver leaves."""
    unit = diagonal_unit(model.diagonal_guess())
    entries = Entries.all(model.n)
    rows = ConstraintRows(model, entries, unit)
    penalty = model.penalty_form(entries, unit, STEEPEST)
    x = cp.Variable(len(entries))
    Z = cp.reshape(entries.unpacking() @ x, (model.n, model.n), order="C")
    embedded = Embedded(ConicForm.stack(rows.form, penalty), x)
    objective = entries.vector(scaled(model.Y, unit)) @ x - cp.log_det(Z) + embedded.objective
    run.call_solver(cp.Problem(cp.Minimize(objective), embedded.constraints), shift=-2 * float(np.log(unit).sum()))
    found = np.eye(model.n) if x.value is None else entries.matrix(np.asarray(x.value))
    multipliers = embedded.multipliers()
    K = entries.matrix((embedded.form.c + embedded.form.A.T @ multipliers)[: len(entries)])
    auxiliary = embedded.auxiliary()
    return rows.proposal(found, rows.low_rank_root(auxiliary), auxiliary, multipliers, model.Y + scaled(K, 1 / unit))
