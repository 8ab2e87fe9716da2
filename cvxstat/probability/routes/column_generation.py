"""A bound on an expectation: a linear objective on a set of outcomes, which grows while another would improve it."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, Subproblem, minimize_quadratic
from cvxstat.conic.vertex import MOST_POLISHED, minimize_linear
from cvxstat.core.types import Floats, Indices
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import Expectation
from cvxstat.probability.routes.working_set import PRICE_ROUNDING, OutcomeSet
from cvxstat.problems.run import Run

FEW_OUTCOMES = 500  # are solved whole
BOUND_GOAL = 1e-4  # of the gap that `tol` allows
OTHER_UNIT = 30.0  # the factor by which the costs' spread must differ from their unit to be worth another solve
MOST_UNITS = 6
MOST_PIVOTED = 3_000  # rows that are not bounds: the simplex method's time grows with their square


def by_column_generation(problem: ConstrainedModel, run: Run) -> MassProposal | None:
    """None if the constraints provably cannot hold.

    Each solve sees the costs about the last one's value, in units of their spread under its distribution.
    """
    objective, form = problem.model.objective, problem.form
    assert isinstance(objective, Expectation)
    needs_many = problem.box.upper.max() * FEW_OUTCOMES < 1
    outcomes = OutcomeSet(problem, wants_all=form.n <= FEW_OUTCOMES or needs_many)
    level, unit, units_tried = 0.0, objective.size, 1
    while (found := outcomes.solve(partial(_least_cost, (objective.costs - level) / unit, run))) is not None:
        multipliers = unit * found.multipliers
        multipliers[0] -= level  # the price of the sum
        reduced = objective.costs + (multipliers @ form.matrix)[: form.n]
        value = objective.value(found.x)
        gap = abs(value - reduced.min() + form.b @ multipliers)
        has_grown = outcomes.admit(reduced, reduced[outcomes.columns].min() - PRICE_ROUNDING * unit)
        spread = max(np.abs(objective.costs - value) @ found.x, gap)
        is_settled = gap <= BOUND_GOAL * run.tol * objective.gap_unit(found.x)
        is_other_unit = not is_settled and units_tried < MOST_UNITS and not 1 / OTHER_UNIT < spread / unit < OTHER_UNIT
        if run.expired or is_settled or not (has_grown or is_other_unit):
            return found._replace(multipliers=multipliers)
        if is_other_unit:
            level, unit, units_tried = value, spread, units_tried + 1
    return None


def _least_cost(costs: Floats, run: Run, columns: Indices, form: ConicForm) -> ConicPoint:
    """A vertex if there is one, polished so that tiny probabilities keep their digits."""
    run.step()
    mean_mass = 1 / form.n if form.n > MOST_POLISHED else 1.0
    # An outcome of a wild cost can have only so much mass.
    sizes = mean_mass / np.maximum(np.abs(costs[columns]), 1)
    scaled = ConicForm.of(form.n, form.A, form.b, form.cones).substitute(sparse.diags_array(sizes))
    balanced = scaled.rescaled(scaled.sizes)
    gradient = costs[columns] * sizes / mean_mass
    program = replace(balanced, c=np.r_[gradient, np.zeros(form.n_auxiliary)])
    if np.count_nonzero(np.diff(form.A.indptr) > 1) <= MOST_PIVOTED:
        found = minimize_linear(program, run.remaining)
    else:
        found = minimize_quadratic(None, None, program, polish=False, time_limit=run.remaining)
    if found.status == "stalled" and not run.expired:  # a subproblem tries other settings and units
        found = Subproblem(balanced).minimize(None, gradient, np.zeros(form.n), time_limit=run.remaining)
    elif found.status == "solved" and form.is_polyhedral and form.n <= MOST_POLISHED:
        found = Subproblem(balanced, found).minimize(None, gradient, np.zeros(form.n), time_limit=run.remaining)
    multipliers = mean_mass * (found.multipliers @ balanced.row_map)
    return ConicPoint(found.status, sizes * found.x, found.auxiliary * scaled.sizes[form.n :], multipliers)
