"""The outcomes that may have mass. Under few constraints an optimum needs few (Carathéodory), and prices show which."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.probability.certificate import proves_infeasible
from cvxstat.probability.constrained import ConstrainedModel, MassProposal

FIRST_COLUMNS = 100
FEWEST_STRETCHES = 40  # of the outcomes, each of which may give one: on a fine grid, the best are all neighbours
SET_GROWTH = 0.5  # the most stretches, as a share of the support, so that a large support takes few rounds
MOST_DEPARTURES = 4
NARROW_ROW = 8  # entries: such rows, as of a monotone shape, tie an outcome's mass to that of its neighbours
PRICE_ROUNDING = 1e-14  # of the objective's size

# Given some columns and the form in them alone, the answer to a problem under that form.
Restricted = Callable[[Indices, ConicForm], ConicPoint]


class OutcomeSet:
    """Some `columns` of the problem's form, or every one if the caller `wants_all`."""

    def __init__(self, problem: ConstrainedModel, *, wants_all: bool = False) -> None:
        self._problem = problem
        form, n = problem.form, problem.form.n
        self._by_columns = sparse.csc_array(form.A)
        is_narrow = problem.is_coupling & (np.diff(form.A.indptr) <= NARROW_ROW)
        is_tied = np.bincount(form.A[is_narrow].indices, minlength=n)[:n] > 0
        self._stays = is_tied | (problem.box.lower > 0) | wants_all
        self._departures = np.zeros(n, int)
        self._needed = 0  # how many outcomes the last answer used
        self._is_in = self._stays.copy()
        self._is_in[np.round(np.linspace(0, n - 1, min(n, FIRST_COLUMNS))).astype(np.intp)] = True

    @property
    def columns(self) -> Indices:
        return np.flatnonzero(self._is_in)

    def keep(self, wanted: Mask) -> None:
        """Make these the set. An outcome leaves only so often, since prices that are not unique can cycle."""
        leaving = self._is_in & ~(wanted | self._stays | (self._departures == MOST_DEPARTURES))
        self._is_in = (self._is_in | wanted) & ~leaving
        self._departures += leaving

    def admit(self, costs: Floats, level: float) -> bool:
        """Add outcomes whose costs are below `level`. Whether there were any."""
        count = max(FEWEST_STRETCHES, int(SET_GROWTH * self._needed))
        outside = np.pad(np.where(self._is_in, np.inf, costs), (0, -len(costs) % count), constant_values=np.inf)
        stretches = outside.reshape(count, -1)
        best = stretches.argmin(axis=1) + np.arange(count) * stretches.shape[1]
        entering = best[outside[best] < level]
        self._is_in[entering] = True
        return len(entering) > 0

    def solve(self, restricted: Restricted) -> MassProposal | None:
        """The answer on the set, grown until it holds a feasible point. None if there provably is none."""
        form = self._problem.form
        while True:
            columns = self.columns
            part = self._form(columns)
            found = restricted(columns, part)
            multipliers = (found.multipliers @ part.row_map)[: form.rows]
            x = np.zeros(form.n)
            self._needed = len(columns) if found.status == "infeasible" else np.count_nonzero(found.x > 0)
            if found.status != "infeasible":
                x[columns] = np.maximum(found.x, 0)
                return MassProposal(x, found.auxiliary, multipliers)
            if proves_infeasible(self._problem, multipliers):
                return None
            slope = (multipliers @ form.matrix)[: form.n]
            if not self.admit(slope, slope[columns].min()):
                return MassProposal(x, np.zeros(form.n_auxiliary), np.zeros(form.rows))

    def _form(self, columns: Indices) -> ConicForm:
        """The problem's rows that matter to these columns, and then their signs."""
        form, count = self._problem.form, len(columns)
        kept = np.r_[columns, form.n : form.A.shape[1]]
        part = replace(form, n=count, A=self._by_columns[:, kept].tocsr(), c=form.c[kept])
        signs = ConicForm.inequalities(-sparse.eye_array(count), np.zeros(count))
        return ConicForm.stack(part, signs).without_idle_rows()
