"""A few constraints of any kind, on a Hessian H that is known only by its products.

Constraints with normals N move the free minimiser only within the span of ``H⁻¹ N``, so the conic subproblem has one
variable for each normal. This is the range-space method of Gill, Murray and Wright (1981), section 5.4.
"""

import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import without_zeros
from cvxstat.linalg.factor import Spectrum
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate, Infeasible
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.active_set import FORCING, SLACKNESS
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged.working_set import LEAST_SECONDS
from cvxstat.linear.routes.newton import newton
from cvxstat.problems.run import Run

MOST_NORMALS = 50  # each costs a solve by conjugate gradients
SEEN = 1e-7  # the least singular value that a Gram matrix resolves


def has_few_normals(form: ConicForm) -> bool:
    """Whether a form has few rows that depend on θ, or depends on few of its entries."""
    rows = _slopes(form)
    return 0 < min(rows.shape[0], len(np.unique(rows.indices))) <= MOST_NORMALS


def by_range_space(prepared: Prepared, start: Floats | None, run: Run, most_steps: int) -> Candidate:
    """Newton's method, where all that is not smooth is a conic form with few normals."""
    assert prepared.form is not None
    theta = prepared.objective.start if start is None else start
    step = RangeSpace(prepared.form, Coordinates.about(prepared, theta), run)
    return newton(prepared.smooth, step, theta, run, most_steps)


class RangeSpace:
    """The `Step`. Its solves are rough, so it works on what the last multipliers leave of the gradient."""

    def __init__(self, form: ConicForm, diagonal: Coordinates, run: Run) -> None:
        self.form = form
        self.unit = diagonal.unit
        self.run = run
        self._normals = _normals(form, diagonal.scales)
        self._known_slope = np.zeros(form.n)
        self._span: tuple[Quadratic, Floats] | None = None

    def contains(self, theta: Floats) -> bool:
        return False

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        assert hessian is not None
        form, basis = self.form, self._basis(hessian)
        free_step = hessian.step(gradient + self._known_slope, SLACKNESS * rounding, FORCING)
        coordinates = Coordinates(theta + free_step, basis, self.unit)
        linear = coordinates.gradient(gradient + hessian.times(free_step))
        identity, zero = Quadratic(diagonal=np.ones(coordinates.size)), np.zeros(coordinates.size)
        seconds = max(self.run.remaining, LEAST_SECONDS)
        found = Subproblem(coordinates.form(form)).minimize(identity, linear, zero, time_limit=seconds)
        if found.status == "infeasible":
            raise Infeasible
        multipliers = found.multipliers * self.unit
        self._known_slope = (form.c + form.combined(multipliers))[: form.n]
        return Candidate(coordinates.theta(found.x), found.auxiliary, multipliers)

    def _basis(self, hessian: Quadratic) -> Floats:
        """Of the span, as columns, in which the Hessian is the objective's unit times I."""
        if self._span is None or self._span[0] is not hessian:
            exact = np.zeros(self.form.n)
            moves = np.array([hessian.step(normal, exact, FORCING) for normal in self._normals])
            gram = moves @ np.transpose([hessian.times(move) for move in moves])
            self._span = hessian, moves.T @ Spectrum.of_gram(gram).whitening(SEEN) * self.unit**0.5
        return self._span[1]


def _slopes(form: ConicForm) -> sparse.csr_array:
    """The gradients in θ of the form's cost and rows, but for those that are 0."""
    rows = sparse.vstack([sparse.csr_array(form.c[None, : form.n]), form.A[:, : form.n]], format="csr")
    return rows[np.diff(rows.indptr) > 0]


def _normals(form: ConicForm, scales: Floats) -> Floats:
    """As rows, a basis of those gradients, which is orthonormal where the entries of θ have these `scales`."""
    rows = _slopes(form)
    used = np.unique(rows.indices)
    standard = rows[:, used].toarray() * scales[used]
    basis = linalg.orth(standard.T / without_zeros(np.linalg.norm(standard, axis=1)))
    normals = np.zeros((basis.shape[1], form.n))
    normals[:, used] = basis.T / scales[used]
    return normals
