"""The outcomes that may have mass. Under few constraints an optimum needs few, and prices show which (Carathéodory)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint
from cvxstat.core.types import Floats, Indices
from cvxstat.probability.certificate import proves_infeasible
from cvxstat.probability.constrained import FEW_ROWS, ConstrainedModel, MassProposal, rows_on_masses

STRETCHES = 40  # of the outcomes, each of which may give one: on a fine grid, the best are all neighbours
FIRST_COLUMNS = 100
PRICE_ROUNDING = 1e-14  # of the objective's size

# Given some columns and the form in them alone, the answer to a problem under that form.
Restricted = Callable[[Indices, ConicForm], ConicPoint]


class WorkingSet:
    """Some `columns` of the problem's form, or every one if the form has many rows or the caller `wants_all`."""

    def __init__(self, problem: ConstrainedModel, *, wants_all: bool = False) -> None:
        self.problem = problem
        n = problem.form.n
        self.has_all = wants_all or rows_on_masses(problem.form).sum() > FEW_ROWS
        evenly = np.linspace(0, n - 1, n if self.has_all else min(n, FIRST_COLUMNS))
        self.columns = np.round(evenly).astype(np.intp)

    def keep(self, columns: Indices) -> None:
        if not self.has_all:
            self.columns = columns

    def admit(self, costs: Floats, level: float) -> bool:
        """Add outcomes whose costs are below `level`. Whether there were any."""
        outside = np.full(-(-len(costs) // STRETCHES) * STRETCHES, np.inf)
        outside[: len(costs)] = costs
        outside[self.columns] = np.inf
        stretches = outside.reshape(STRETCHES, -1)
        best = stretches.argmin(axis=1) + np.arange(STRETCHES) * stretches.shape[1]
        entering = best[outside[best] < level]
        self.columns = np.union1d(self.columns, entering)
        return len(entering) > 0

    def solve(self, restricted: Restricted) -> MassProposal | None:
        """The answer on the working set, grown until it holds a feasible point. None if there provably is none."""
        form = self.problem.form
        while True:
            found = restricted(self.columns, self._form())
            multipliers = found.multipliers[: form.rows]
            x = np.zeros(form.n)
            if found.status != "infeasible":
                x[self.columns] = np.maximum(found.x, 0)
                return MassProposal(x, found.auxiliary, multipliers)
            if proves_infeasible(self.problem, multipliers):
                return None
            slope = (multipliers @ form.matrix)[: form.n]
            if not self.admit(slope, slope[self.columns].min()):
                return MassProposal(x, np.zeros(form.n_auxiliary), np.zeros(form.rows))

    def _form(self) -> ConicForm:
        """The problem's rows in the columns, and then their signs."""
        form, count = self.problem.form, len(self.columns)
        kept = np.r_[self.columns, form.n : form.A.shape[1]]
        part = replace(form, n=count, A=form.A[:, kept], c=form.c[kept])
        return ConicForm.stack(part, ConicForm.inequalities(-sparse.eye_array(count), np.zeros(count)))
