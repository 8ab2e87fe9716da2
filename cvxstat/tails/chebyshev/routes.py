"""The semidefinite program of Chebyshev's bound, in units that keep the digits of a small chance."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative, Semidefinite
from cvxstat.conic.constraints import Constraints
from cvxstat.conic.embedding import Embedded
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import minimize_quadratic
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats
from cvxstat.problems.run import Run
from cvxstat.tails.chebyshev.certificate import Atoms, Faces, InnerEllipsoid, Majorant

BYTES_PER_CONE_ENTRY = 60  # of the square block that an interior-point solver keeps for each matrix inequality


def propose(faces: Faces, run: Run) -> tuple[Majorant, Atoms]:
    """The best quadratic that was found, and atoms beyond the faces that the moments can afford."""
    n = faces.normals.shape[1]
    constant = Majorant.constant(n)
    if faces.distances.min() <= 0:
        return constant, Atoms(np.zeros((1, n)), np.ones(1)).affordable()
    basis = np.linalg.qr(faces.normals.T).Q  # other directions do not matter
    program = _ChebyshevProgram(Faces(faces.normals @ basis, faces.distances))
    x, multipliers = program.solve(program.form, run)
    ellipsoid, atoms = program.majorant(x).ellipsoid, program.atoms(multipliers)
    best = constant
    if ellipsoid is not None:
        best = Majorant.of(InnerEllipsoid(basis @ ellipsoid.center, basis @ ellipsoid.matrix @ basis.T))
    return best if best.bound < 1 else constant, Atoms(atoms.points @ basis.T, atoms.masses).affordable()


def propose_under(constraints: Constraints, W: Floats, faces: Faces, run: Run) -> tuple[Majorant, Atoms, Floats]:
    """The same under constraints on ``W.T @ Q @ W``, with their multipliers, which add to what the atoms may spend."""
    program = _ChebyshevProgram(faces)
    images = np.array([W.T @ program.cone.matrix(one) @ W for one in np.eye(program.cone.rows)])
    # cvxpy states a matrix's symmetry in rows of its own, which rounding error would turn into constraints.
    entries = (images + images.mT).reshape(len(images), -1).T / 2
    to_stated = np.pad(entries / program.level, [(0, 0), (0, len(faces.distances))])

    def whole(stated: ConicForm) -> ConicForm:
        return ConicForm.stack(program.form, stated.substitute(to_stated))

    constraints.require_feasible(
        whole, "a quadratic that is nowhere negative, and at least 1 outside the polyhedron", run.remaining
    )
    x, multipliers = program.solve(whole(constraints.form), run)
    return program.majorant(x), program.atoms(multipliers), multipliers[program.form.rows :] / program.level


class _ChebyshevProgram:
    """Minimise tr Q, where ``(y, 1) @ Q @ (y, 1)`` is non-negative, and at least `level` beyond each face.

    By the S-lemma, each of those is a matrix inequality. A face's is stated for y in units of its own distance.
    """

    def __init__(self, faces: Faces) -> None:
        self.faces = faces
        self.units = np.maximum(faces.distances, 1)
        self.level = self.units.min() ** 2
        self.cone = Semidefinite(faces.normals.shape[1] + 1)
        size = BYTES_PER_CONE_ENTRY * (len(self.units) + 1) * self.cone.rows**2
        require_memory(size, "So many half-spaces in so many variables", "Bound the chance of smaller groups of them.")
        self.form = self._form()

    def solve(self, form: ConicForm, run: Run) -> tuple[Floats, Floats]:
        """The point and the multipliers, for its own form or one with further rows."""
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

    def majorant(self, x: Floats) -> Majorant:
        return Majorant.near(self.cone.matrix(self.cone.into_dual(x[: self.cone.rows])) / self.level, self.faces)

    def atoms(self, multipliers: Floats) -> Atoms:
        """Each face's multiplier holds the moments of the mass beyond it. An atom at its mean needs no more."""
        blocks = multipliers[: len(self.units) * self.cone.rows].reshape(len(self.units), -1)
        moments = np.array([self.cone.matrix(block)[-1] for block in blocks])
        used = moments[:, -1] > 0
        normals, distances, units = self.faces.normals[used], self.faces.distances[used], self.units[used]
        points = moments[used, :-1] * (units / moments[used, -1])[:, None]
        short = np.maximum(distances - np.vecdot(normals, points), 0)
        return Atoms(points + short[:, None] * normals, moments[used, -1] / units**2)
