"""Curved constraints join the problem only once an answer breaks them.

One with slack changes nothing, yet its cones would send every step to an interior-point solver, which is slower and
less exact than the methods for linear rows.
"""

from typing import NamedTuple

from cvxstat.conic.constraints import Constraints
from cvxstat.conic.modeling.compiling import auxiliary_variables
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.existence import conflict
from cvxstat.probability.model import MassModel
from cvxstat.probability.routes.table import route_for
from cvxstat.problems.run import Run


class Relaxation(NamedTuple):
    """The `problem` under the constraints that were `imposed`, and an answer. Its bounds hold under them all."""

    imposed: Constraints
    left_out: Constraints
    problem: ConstrainedModel
    proposal: MassProposal


def by_relaxation(model: MassModel, constraints: Constraints, run: Run) -> Relaxation:
    """The answer of the objective's route. Raises InfeasibleError if the constraints provably cannot hold."""
    waiting = _curved(constraints)
    while True:
        imposed = constraints.only([name for name in constraints if name not in waiting]) if waiting else constraints
        problem, left_out = ConstrainedModel(model, imposed.form), constraints.only(waiting)
        proposal = route_for(model.objective).propose(problem, run)
        if proposal is None:
            raise conflict(model, imposed, run)
        violations = left_out.evaluate(proposal.x, None, model.sizes).violations if waiting else {}
        if run.expired or not any(violations.values()):
            return Relaxation(imposed, left_out, problem, proposal)
        waiting = [name for name in waiting if violations[name] == 0]


def _curved(constraints: Constraints) -> list[str]:
    """Those that are not linear, and that bring in no variables which others could share."""
    if constraints.form.is_polyhedral:
        return []
    return [
        name
        for name, group in constraints.named.items()
        if not auxiliary_variables(constraints.variables, group) and not constraints.only([name]).form.is_polyhedral
    ]
