"""The whole conic problem, for a named solver."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.embedding import Embedded
from cvxstat.core.arguments import require_memory
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import MixtureLikelihood
from cvxstat.problems.run import Run

BYTES_PER_ENTRY = 600  # of a whole program, in cvxpy and a solver together
ENTRIES_PER_MASS = 6


def by_named_solver(problem: ConstrainedModel, run: Run) -> MassProposal:
    """The solver sees masses whose mean is 1, and an objective whose slopes are about 1."""
    model, objective = problem.model, problem.model.objective
    entries = problem.form.A.nnz + ENTRIES_PER_MASS * model.n
    if isinstance(objective, MixtureLikelihood):
        entries += objective.likelihoods.size
    require_memory(
        BYTES_PER_ENTRY * entries, f"solver={run.solver!r}", "Leave out solver: the default route needs less."
    )

    relative = cp.Variable(model.n)
    part = Embedded(problem.form.substitute(sparse.diags_array(model.sizes)), relative)
    lower, upper = (bound / model.sizes for bound in model.box)
    floored, capped = np.flatnonzero(lower > -np.inf), np.flatnonzero(upper < np.inf)
    constraints = list(part.constraints)
    if floored.size:
        constraints.append(relative[floored] >= lower[floored])
    if capped.size:
        constraints.append(relative[capped] <= upper[capped])
    unit = objective.size / model.n
    whole = cp.Problem(cp.Minimize(model.n * objective.standardized(relative)), constraints)
    run.call_solver(whole, unit=unit, shift=objective.constant)
    x = model.sizes if relative.value is None else model.sizes * np.asarray(relative.value)
    return MassProposal(problem.box.clip(x), part.auxiliary(), unit * part.multipliers())
