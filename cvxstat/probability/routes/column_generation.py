"""A bound on an expectation: a linear objective on a working set, which grows while an outcome would improve it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, Subproblem
from cvxstat.conic.vertex import MOST_POLISHED, minimize_linear
from cvxstat.core.types import Floats, Indices
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import Expectation
from cvxstat.probability.routes.working_set import PRICE_ROUNDING, WorkingSet
from cvxstat.problems.run import Run


def by_column_generation(problem: ConstrainedModel, run: Run) -> MassProposal | None:
    """None if the constraints provably cannot hold."""
    objective, form = problem.model.objective, problem.form
    assert isinstance(objective, Expectation)
    costs = objective.costs / objective.size
    working = WorkingSet(problem, wants_all=form.n <= MOST_POLISHED // 2)
    mean_mass = 1 / form.n if working.has_all and form.n > MOST_POLISHED else 1.0

    def restricted(columns: Indices, form: ConicForm) -> ConicPoint:
        run.step()
        return _least_cost(costs[columns], form, mean_mass, run.remaining)

    while (proposal := working.solve(restricted)) is not None:
        reduced = costs + (proposal.multipliers @ form.matrix)[: form.n]
        if run.expired or not working.admit(reduced, reduced[working.columns].min() - PRICE_ROUNDING):
            return proposal._replace(multipliers=proposal.multipliers * objective.size)
    return None


def _least_cost(costs: Floats, form: ConicForm, mean_mass: float, time_limit: float) -> ConicPoint:
    """A vertex if there is one, polished so that tiny probabilities keep their digits."""
    scaled = form.substitute(mean_mass * sparse.eye_array(form.n))
    balanced = scaled.rescaled(scaled.sizes)
    found = minimize_linear(replace(balanced, c=np.r_[costs, np.zeros(form.n_auxiliary)]), time_limit)
    if found.status == "solved" and form.is_polyhedral and form.n <= MOST_POLISHED:
        found = Subproblem(balanced, found).minimize(None, costs, np.zeros(form.n), time_limit=time_limit)
    multipliers = mean_mass * (found.multipliers @ balanced.row_map)
    return ConicPoint(found.status, mean_mass * found.x, found.auxiliary * scaled.sizes[form.n :], multipliers)
