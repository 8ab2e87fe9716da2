"""A conic form as part of a cvxpy problem, for a named solver."""

import cvxpy as cp
import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.expressions import as_array
from cvxstat.conic.squares import Squares
from cvxstat.core.types import Floats


class Embedded:
    """A form in the vector expression `x`, of size about 1: add `objective` and `constraints` to a cvxpy problem.

    The solver sees balanced rows, and sums of squares in the cost as a quadratic, so that a solver without cones can
    take an elastic net. What is read back is in the terms of the form as given.
    """

    def __init__(self, form: ConicForm, x: cp.Expression) -> None:
        self.form = form
        self._squares = Squares.of(form)
        rest = form if self._squares is None else self._squares.rest
        rest = ConicForm.of(rest.n, rest.A, rest.b, rest.cones, rest.c).without_idle_rows()
        self._sizes = rest.sizes
        self._balanced = rest.rescaled(self._sizes)
        self._auxiliary = cp.Variable(rest.n_auxiliary) if rest.n_auxiliary else None
        self._x = x
        point = x if self._auxiliary is None else cp.hstack([x, self._auxiliary])
        self.objective = self._balanced.c @ point + form.constant if rest.c.any() else form.constant
        if self._squares is not None:
            residuals = self._squares.matrix @ cp.multiply(self._sizes, point) - self._squares.target
            self.objective += cp.sum_squares(residuals) / 2 + self._squares.constant
        blocks = self._balanced.blocks(self._balanced.A, self._balanced.b)
        self.constraints = [cone.constrain(b - A @ point) for cone, A, b in blocks]

    def auxiliary(self) -> Floats:
        """The auxiliary variables after a solve; zeros stand in where the solver left none."""
        return self._answer()[0][self.form.n :]

    def multipliers(self) -> Floats:
        """The multipliers of the form's rows after a solve; zeros stand in where the solver left none."""
        return self._answer()[1]

    def _answer(self) -> tuple[Floats, Floats]:
        variables = [self._x] if self._auxiliary is None else [self._x, self._auxiliary]
        values = [np.zeros(part.size) if part.value is None else as_array(part.value) for part in variables]
        point = np.concatenate(values) * self._sizes
        parts = [
            np.zeros(cone.rows) if constraint.dual_variables[0].value is None else cone.multiplier(constraint)
            for cone, constraint in zip(self._balanced.cones, self.constraints, strict=True)
        ]
        multipliers = self._balanced.row_map.T @ np.concatenate([np.zeros(0), *parts])
        return (
            (point, multipliers) if self._squares is None else self._squares.restored(point, multipliers, is_ray=False)
        )
