"""The semidefinite program of Chebyshev's bound, in units that keep the digits of a small chance."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative, Semidefinite
from cvxstat.conic.embedding import Embedded
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import minimize_quadratic
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats
from cvxstat.problems.run import Run
from cvxstat.tails.chebyshev.certificate import Atoms, Faces, InnerEllipsoid

CENTRE_RIDGE = 1e-9  # of the quadratic's trace: along a flatter direction, a solver does not know the centre
BYTES_PER_CONE_ENTRY = 60  # of the square block that an interior-point solver keeps for each matrix inequality


def propose(faces: Faces, run: Run) -> tuple[InnerEllipsoid | None, Atoms]:
    """An ellipsoid inside the faces, if one was found, and atoms beyond them. The mean must lie inside."""
    basis = np.linalg.qr(faces.normals.T).Q  # other directions do not matter
    program = _ChebyshevProgram(Faces(faces.normals @ basis, faces.distances))
    x, multipliers = program.solve(run)
    ellipsoid, atoms = program.ellipsoid(x), program.atoms(multipliers)
    if ellipsoid is not None:
        ellipsoid = InnerEllipsoid(basis @ ellipsoid.center, basis @ ellipsoid.matrix @ basis.T)
    return ellipsoid, Atoms(atoms.points @ basis.T, atoms.masses).affordable()


class _ChebyshevProgram:
    """Minimise tr Q, where ``(y, 1) @ Q @ (y, 1)`` is non-negative, and at least `level` beyond each face.

    By the S-lemma, each of those is a matrix inequality. A face's is stated for y in units of its own distance.
    """

    def __init__(self, faces: Faces) -> None:
        self.faces = faces
        self.units = np.maximum(faces.distances, 1)
        self.level = self.units.min() ** 2
        self.cone = Semidefinite(faces.normals.shape[1] + 1)

    def solve(self, run: Run) -> tuple[Floats, Floats]:
        size = BYTES_PER_CONE_ENTRY * (len(self.units) + 1) * self.cone.rows**2
        require_memory(size, "So many half-spaces in so many variables", "Bound the chance of smaller groups of them.")
        form = self._form()
        if not run.solver:
            run.step()
            found = minimize_quadratic(None, None, form, time_limit=run.remaining)
            return found.x, found.multipliers
        x = cp.Variable(form.n)
        part = Embedded(form, x)
        run.call_solver(cp.Problem(cp.Minimize(part.objective), part.constraints), unit=1 / self.level)
        return np.zeros(form.n) if x.value is None else np.asarray(x.value), part.multipliers()

    def _form(self) -> ConicForm:
        """In the entries of Q, and then a multiplier for each face."""
        cone, count = self.cone, len(self.units)
        last = np.eye(cone.order)[-1]
        powers = sum(last[side] for side in cone.positions)
        on_entries = [sparse.diags_array(-(unit**-powers)) for unit in (*self.units, 1.0)]
        sides = np.c_[self.faces.normals, -self.faces.distances / self.units]
        on_multipliers = sparse.block_diag([cone.vector(np.outer(side, last))[:, None] for side in sides])
        A = sparse.block_array(
            [[sparse.vstack(on_entries[:-1]), on_multipliers], [on_entries[-1], None], [None, -sparse.eye_array(count)]]
        )
        limits = np.kron(-self.level / self.units**2, cone.vector(np.outer(last, last)))
        b = np.r_[limits, np.zeros(cone.rows + count)]
        cost = np.r_[cone.interior(), np.zeros(count)]
        return ConicForm.of(len(cost), A, b, [*[cone] * (count + 1), Nonnegative(count)], cost)

    def ellipsoid(self, x: Floats) -> InnerEllipsoid | None:
        Q = self.cone.matrix(self.cone.into_dual(x[: self.cone.rows])) / self.level
        P, q = Q[:-1, :-1], Q[:-1, -1]
        if not np.trace(P) > 0:
            return None
        center = -np.linalg.solve(P + CENTRE_RIDGE * np.trace(P) * np.eye(len(P)), q)
        floor = Q[-1, -1] + q @ center
        if floor >= 1 or (self.faces.normals @ center >= self.faces.distances).any():
            return None
        return InnerEllipsoid(center, P / (1 - floor)).inside(self.faces)

    def atoms(self, multipliers: Floats) -> Atoms:
        """Each face's multiplier holds the moments of the mass beyond it. An atom at its mean needs no more."""
        blocks = multipliers[: len(self.units) * self.cone.rows].reshape(len(self.units), -1)
        moments = np.array([self.cone.matrix(block)[-1] for block in blocks])
        used = moments[:, -1] > 0
        normals, distances, units = self.faces.normals[used], self.faces.distances[used], self.units[used]
        points = moments[used, :-1] * (units / moments[used, -1])[:, None]
        short = np.maximum(distances - np.vecdot(normals, points), 0)
        return Atoms(points + short[:, None] * normals, moments[used, -1] / units**2)
