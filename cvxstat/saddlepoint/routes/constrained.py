"""The user's constraints, and anything else that is not smooth, as one conic form in standardised coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck, Constraints, Prices
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats
from cvxstat.data.model_data import ModelData
from cvxstat.linalg.arrays import without_zeros
from cvxstat.problems.run import Run
from cvxstat.rows.layout import Layout
from cvxstat.saddlepoint.routes.basis import Basis
from cvxstat.saddlepoint.routes.newton import project

COEFFICIENT_ROUNDING = 1e-11  # of the terms that add up to a coefficient: what is left of them where it is held at 0
PINNED = 1e-8  # of a coefficient's fastest change in any direction: its change along the free ones, if it has none


class FeasibleSet:
    """`constraints`, and `own` forms that are already in z, which `given` describes if they restrict the point."""

    def __init__(
        self, constraints: Constraints, data: ModelData, basis: Basis, own: Sequence[ConicForm] = (), given: str = ""
    ) -> None:
        self._constraints = constraints
        self._data = data
        self._basis = basis
        self._own = own
        self._given = given
        layout = Layout.single(np.zeros(len(data.columns.names)), data.columns.has_intercept)
        self._order = np.argsort(layout.order)  # takes the parameters to the constraints' variables
        self.form = self._prepared(constraints.form) if constraints or own else ConicForm.everywhere(basis.T.shape[1])

    def _prepared(self, stated: ConicForm) -> ConicForm:
        users = stated.balanced(self._basis.T[self._order], self._basis.origin[self._order])
        form = ConicForm.stack(users, *(own.balanced() for own in self._own))
        return replace(form, row_map=form.row_map[:, : users.rows] @ users.row_map)

    def nearest(self, z: Floats, run: Run) -> ConicPoint:
        """A feasible point near z."""
        found = project(self.form, z)
        if found.status != "solved":
            self._constraints.require_feasible(self._prepared, self._given, run.remaining)
        return found

    def parameters(self, at: ConicPoint) -> Floats:
        """The parameters at a point, with exact zeros where the form holds a coefficient at 0."""
        theta = self._basis.parameters(at.x)
        T = self._basis.T
        if self.form.rows:
            is_rounding = np.abs(theta) <= COEFFICIENT_ROUNDING * (
                np.abs(self._basis.origin) + np.abs(T) @ (1 + np.abs(at.x))
            )
            is_pinned = np.abs(T @ self.free_directions(at)).max(axis=1, initial=0) <= PINNED * np.abs(T).max(axis=1)
            theta[is_rounding & is_pinned] = 0.0
        return theta

    def free_directions(self, at: ConicPoint) -> Floats:
        return self.form.free_directions(at.point, at.multipliers)

    def evaluate(self, theta: Floats) -> ConstraintCheck:
        """The user's own expressions."""
        return (
            self._constraints.evaluate(theta[self._order], None, self._sizes)
            if self._constraints
            else ConstraintCheck()
        )

    @cached_property
    def _sizes(self) -> Floats:
        """A coefficient's typical size is the one at which its column alone explains y."""
        H = self._data.X.to_dense()
        if self._data.columns.has_intercept:
            spread = float(self._data.y.std()) or 1.0
            return np.append(spread / without_zeros(H.std(axis=0)), spread)
        return (np.linalg.norm(self._data.y) or 1.0) / without_zeros(np.linalg.norm(H, axis=0))

    def prices(self, at: ConicPoint, evaluation: ConstraintCheck, unit: float = 1.0) -> Prices:
        """The prices, where the objective was divided by `unit` times the rows' total weight."""
        return self._constraints.prices(
            self.form, at.point, at.multipliers, unit * self._basis.total_weight, evaluation
        )


def refuse_solver(run: Run, subject: str) -> None:
    """Refuse a named solver, since no conic problem could be sent to it."""
    if run.solver:
        raise InputError(f"{subject} is not a convex problem, so solver={run.solver!r} cannot take it. Leave that out.")
