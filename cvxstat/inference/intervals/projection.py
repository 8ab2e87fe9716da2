"""The nearest point of a convex set, and how freely it follows the point that is projected."""

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, Subproblem
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.linalg.quadratic import Quadratic

NUDGE = 1e-2  # standard errors: small against a curved set, and large against a solver's error
MOST_PROBES = 40  # for the trace of a projection's Jacobian; in more dimensions they are random


class Projection:
    """Onto a `form` whose first `dimension` entries are in standard errors. Moves of the others cost nothing."""

    def __init__(self, form: ConicForm, dimension: int) -> None:
        self._solver = Subproblem(form)
        self._size = form.n
        self._dimension = dimension
        self._metric = Quadratic(diagonal=1.0 * (np.arange(form.n) < dimension))

    def nearest(self, point: Floats) -> ConicPoint:
        found = self._solver.minimize(self._metric, np.zeros(self._size), np.pad(point, (0, self._size - len(point))))
        if found.status != "solved":
            raise NoEstimateError("No parameters were found that satisfy this together with the equality constraints.")
        return found

    def divergence(self, found: ConicPoint) -> float:
        """The trace of the Jacobian at 0, whose projection is `found`. On a polyhedron, it is the face's dimension."""
        dimension = self._dimension
        if dimension <= MOST_PROBES:
            probes = np.eye(dimension)
        else:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (MOST_PROBES, dimension)) / np.sqrt(MOST_PROBES)
        return float(sum(probe @ (self.nearest(NUDGE * probe).x - found.x)[:dimension] / NUDGE for probe in probes))
