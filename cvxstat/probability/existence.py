"""Why a problem has no answer: constraints or totals in conflict, or a row that they leave no likelihood."""

from dataclasses import replace

import numpy as np

from cvxstat.conic.constraints import Constraints
from cvxstat.conic.feasibility import minimal_conflict
from cvxstat.core.errors import InfeasibleError, NoEstimateError, listed
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import dense
from cvxstat.probability.certificate import lower_bound
from cvxstat.probability.constrained import ConstrainedModel
from cvxstat.probability.model import MassModel
from cvxstat.probability.objectives import Distance, Expectation, MixtureLikelihood
from cvxstat.probability.routes.table import route_for
from cvxstat.problems.run import Run

NO_MASS = 1e-12  # a bound on a probability that is rounding error


def conflict(model: MassModel, constraints: Constraints, run: Run) -> InfeasibleError:
    """The error for a problem that is proved infeasible. It names a minimal set of totals and constraints."""
    if not isinstance(model.objective, Distance):
        model = replace(model, objective=Expectation(np.zeros(model.n), 1.0))
    propose = route_for(model.objective).propose

    def split(parts: list[tuple[str, str]]) -> tuple[list[str], list[str]]:
        return [name for kind, name in parts if kind == "total"], [name for kind, name in parts if kind != "total"]

    def conflicts(parts: list[tuple[str, str]]) -> bool:
        columns, names = split(parts)
        return (
            not run.expired
            and propose(ConstrainedModel(model.only(columns), constraints.only(names).form), run) is None
        )

    parts = [("total", column) for column in model.columns] + [("constraint", name) for name in constraints]
    columns, names = split(minimal_conflict(parts, conflicts))
    subjects = [f"totals of {listed(columns)}"] if columns else []
    if names:
        subjects.append(f"constraint{'s' * (len(names) > 1)} {listed(names)}")
    together = " together" if len(columns) + len(names) > 1 else ""
    return InfeasibleError(f"The {' and the '.join(subjects)} cannot be met{together} by {_allowed(model)}.")


def _allowed(model: MassModel) -> str:
    """What the model itself allows, in words."""
    lower, upper = model.box
    if model.is_simplex:
        return "any probability vector" + ("" if upper.all() else " that is 0 wherever the reference is")
    assert isinstance(model.objective, Distance)
    row = model.objective.reference.argmax()
    low, high = lower[row] / model.objective.reference[row], upper[row] / model.objective.reference[row]
    if high == np.inf and low in (0, -np.inf):
        return "any weights" if low else "weights that are not negative"
    return f"weights between {low:g} and {high:g} times the given ones"


def require_likelihood(problem: ConstrainedModel, x: Floats, names: list[str], run: Run) -> None:
    """Raise NoEstimateError if the constraints allow no component that explains the row which x explains least."""
    likelihood = problem.model.objective
    if not isinstance(likelihood, MixtureLikelihood) or not names:
        return
    row = int(likelihood.fitted(x).argmin())
    chance = Expectation(1.0 * (dense(likelihood.likelihoods[[row]])[0] > 0), -1.0)
    bounding = ConstrainedModel(replace(problem.model, objective=chance), problem.stated)
    proposal = route_for(chance).propose(bounding, run)
    if proposal is not None and -(lower_bound(bounding, proposal) + chance.constant) <= NO_MASS:
        raise NoEstimateError(
            f"The likelihood is 0 wherever {listed(names)} can hold: no weight is allowed on any component that "
            f"explains row {likelihood.rows[row]} of L. Loosen the constraints, or leave that row out."
        )
