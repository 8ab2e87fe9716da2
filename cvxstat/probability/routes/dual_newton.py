"""Newton's method on the dual of a distance.

Given multipliers z, the best masses have a closed form: for entropy, an exponential family. Each step maximises a
quadratic model of the dual function over the dual cones. That is the dual of a small projection under the constraints
themselves, which `Subproblem` solves. Where few rows involve the masses, the projection has one variable for each row,
and all the other work is in proportion to the number of masses.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator, cg

from cvxstat.conic.cones import Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.form import ConicForm, by_rows
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import Explicit, column_squares, dense
from cvxstat.linalg.blocks import row_blocks, triangular_factor
from cvxstat.linalg.descent import RESOLVED, backtrack, falls_enough
from cvxstat.linalg.elimination import SparseCholesky, is_dear_to_factor
from cvxstat.linalg.factor import gram_root, triangular_root
from cvxstat.linalg.implicit import LARGEST_FACTOR
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.probability.certificate import proves_infeasible
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import Box, Distance
from cvxstat.problems.run import Run

FEW_CONSTRAINTS = 200  # that involve the masses
MOST_DENSE_ROWS = 600  # are still few, beside several times as many masses
MASSES_PER_ROW = 3
FEW_EQUALITIES = 3_000  # with no other rows, a step is one dense factorisation of this order
ITERATED_SHARE = 1e-10  # of the rows' residual, which conjugate gradients may leave
MOST_ITERATIONS = 300  # of conjugate gradients, after which the rows are factorised
MOST_DUAL_STEPS = 800  # a step divides a mass by at most e, and the smallest float is exp(-745)
CONVERGED_ROWS = 1e-13  # of a row's terms
SETTLED_MASSES = 1e-9  # of each mass: a last step that moves one further is rounding error
NEARLY_CONVERGED_ROWS = 1e-5  # from here, a step that hardly lowers the residual has met the projection's own error
LEAST_PROGRESS = 0.9
IDLE_DUAL_STEPS = 3
# times the residual: Levenberg and Marquardt's ridge, for rows that are dependent or held by bounds
MARQUARDT_RIDGE = 1e-8
LEAST_DAMPING = 1e-16
ZERO_ROW_UNIT = 1e-3  # of a row's typical terms: one whose constant is 0 may be met only as its terms vanish
RAY_TRACE = 1e-8  # of a step's largest entry: the rest still converges, and is no part of a ray
DENSE_ENOUGH = 0.04  # the share of non-zero entries from which dense blocks give a Gram matrix sooner
GRAM_BLOCK = 200_000  # entries
HALVINGS = 200  # to raise a mass of 1e-50, the first step is too long by as much


class DualPoint(NamedTuple):
    """Multipliers, their slope in x, the best masses, and the dual function with the size of its terms."""

    multipliers: Floats
    slope: Floats
    x: Floats
    value: float
    terms: float


class DualStep(NamedTuple):
    """The multipliers that the model prefers, and the `residual`: the largest relative change of a row there."""

    multipliers: Floats
    auxiliary: Floats
    residual: float
    is_solved: bool = True


def by_dual_newton(problem: ConstrainedModel, run: Run) -> MassProposal | None:
    """None if the constraints provably cannot hold."""
    if (problem.box.lower > problem.box.upper).any():
        return None
    dual = DualFunction.of(problem)
    point = dual.at(np.zeros(dual.form.rows), np.zeros(dual.form.n))
    step = DualStep(point.multipliers, np.zeros(dual.form.n_auxiliary), 1.0)
    best, idle = (point, step), 0
    for _ in range(MOST_DUAL_STEPS):
        previous = step.residual
        step = dual.step(point, max(MARQUARDT_RIDGE * min(previous, 1), LEAST_DAMPING), run.remaining)
        run.step(step.residual)
        if previous <= NEARLY_CONVERGED_ROWS and not step.is_solved:  # its multipliers could lead anywhere
            step = best[1]
            break
        change = step.multipliers - point.multipliers
        is_slow = not step.residual < previous / 2
        if is_slow and any(proves_infeasible(problem, ray) for ray in dual.rays(change, step.multipliers)):
            return None
        has_risen = point.value > best[0].value + RESOLVED * point.terms
        is_idle = not has_risen and LEAST_PROGRESS * best[1].residual < step.residual <= NEARLY_CONVERGED_ROWS
        best, idle = (best, idle + 1) if is_idle else ((point, step), 0)
        accepted = None if idle == IDLE_DUAL_STEPS else dual.search(point, change)
        if accepted is None:
            point, step = best
            break
        has_converged = step.residual <= CONVERGED_ROWS
        # Among dependent rows the multipliers can move far for nothing, and their rounding then moves the masses.
        if not has_converged or np.allclose(accepted.x, point.x, rtol=SETTLED_MASSES, atol=0):
            point = accepted
        if has_converged or run.expired:
            break
    return MassProposal(problem.box.clip(point.x), step.auxiliary, dual.original(point.multipliers))


@dataclass
class DualFunction:
    """The least of ``distance(x) + z @ (A @ (x, u) - b)`` over the box, for the rows of `form`.

    With many rows, the box joins them: a step that knew only the bounds that bind now would be far too long.
    """

    problem: ConstrainedModel
    distance: Distance
    form: ConicForm
    box: Box
    has_few_rows: bool

    def __post_init__(self) -> None:
        form = self.form
        self._touching = _rows_on_masses(form)
        self._matrix = form.matrix[:, : form.n] if form.n_auxiliary else form.matrix
        self._magnitudes = abs(self._matrix)
        self._floors = np.where(form.b == 0, ZERO_ROW_UNIT * (self._magnitudes @ self.problem.model.sizes), abs(form.b))

    @classmethod
    def of(cls, problem: ConstrainedModel) -> "DualFunction":
        distance = problem.model.objective
        assert isinstance(distance, Distance)
        form = problem.form.only(problem.is_coupling)
        if _has_few_rows(form):
            return cls(problem, distance, form, problem.box, has_few_rows=True)
        lower, upper = problem.box
        is_free = lower < upper
        identity = sparse.eye_array(form.n, format="csr")
        floored = is_free & (lower > distance.minimiser(np.where(is_free, np.inf, 0)))
        capped = is_free & (upper < np.inf)
        floors = ConicForm.inequalities(-identity[floored], -lower[floored])
        caps = ConicForm.inequalities(identity[capped], upper[capped])
        fixed = Box(np.where(is_free, -np.inf, lower), np.where(is_free, np.inf, upper))
        return cls(problem, distance, ConicForm.stack(form, floors, caps), fixed, has_few_rows=False)

    @cached_property
    def _by_masses(self) -> Explicit:
        """The rows that involve the masses, transposed."""
        matrix = self._matrix if self._touching.all() else self._matrix[self._touching]
        return matrix.T if isinstance(matrix, np.ndarray) else sparse.csr_array(matrix.T)

    def original(self, multipliers: Floats) -> Floats:
        """Multipliers for the problem's own form, with 0 on the rows that its box expresses."""
        is_coupling = self.problem.is_coupling
        spread = np.zeros(len(is_coupling))
        spread[is_coupling] = multipliers[: is_coupling.sum()]
        return spread

    def rays(self, *directions: Floats) -> Iterator[Floats]:
        """Guesses at a Farkas ray. Where the constraints conflict, the multipliers run off along one."""
        for direction in directions:
            yield self.original(direction)
            sizes = np.abs(direction) * self._floors
            is_trace = self._touching & (sizes < RAY_TRACE * sizes.max(initial=0))
            if is_trace.any():
                yield self.original(np.where(is_trace, 0.0, direction))

    def at(self, multipliers: Floats, slope: Floats) -> DualPoint:
        x = self.box.clip(self.distance.minimiser(slope))
        with np.errstate(all="ignore"):
            value = self.distance.value(x) + slope @ x - self.form.b @ multipliers
        terms = self.distance.size + np.abs(self.form.b) @ np.abs(multipliers)
        return DualPoint(multipliers, slope, x, float(value), float(terms))

    def search(self, point: DualPoint, change: Floats) -> DualPoint | None:
        """The first point along the step at which the dual function rises enough."""
        slope_change = change @ self._matrix
        decrement = float(change @ (self._matrix @ point.x - self.form.b))

        def attempt(length: float) -> DualPoint | None:
            trial = self.at(point.multipliers + length * change, point.slope + length * slope_change)
            rise = trial.value - point.value + RESOLVED * point.terms
            return trial if np.isfinite(rise) and falls_enough(rise, length, decrement) else None

        return backtrack(attempt, HALVINGS)

    def step(self, point: DualPoint, damping: float, time_limit: float) -> DualStep:
        """Near the point, ``A @ x`` falls by ``R @ R.T`` times the multipliers' change."""
        form, x = self.form, point.x
        is_inside = (self.box.lower < x) & (x < self.box.upper)
        roots = np.sqrt(self.distance.inverse_curvature(x) * is_inside)
        terms = positive(self._magnitudes @ np.abs(x) + self._floors)
        slack = form.b - self._matrix @ x
        if not self.has_few_rows:
            R = by_rows(self._matrix) @ sparse.diags_array(roots)
            # About 0 and not about x, the totals stay as they are, and rounding cannot set dependent ones in conflict.
            origin = np.divide(x, roots, out=np.zeros(form.n), where=roots > 0)
            return self._projection(point, R, origin, terms, self.distance.size / form.n, time_limit)
        if _has_many_sparse_equalities(form):
            return self._sparse_step(point, roots, slack, terms, damping)
        rows = self._touching
        root = np.zeros((max(rows.sum(), 1), form.rows))  # a subproblem needs a variable
        root[: rows.sum(), rows] = self._root(roots, terms[rows], damping)
        if form.is_polyhedral and not form.n_auxiliary and rows.all():
            change = _on_same_face(root, slack / terms, point.multipliers * terms, form.rows_in(Zero))
            if change is not None:
                residual = float(np.abs(root @ change @ root).max(initial=0))
                return DualStep(point.multipliers + change / terms, np.zeros(0), residual)
        return self._projection(point, (root * terms).T, np.zeros(len(root)), terms, self.distance.size, time_limit)

    def _sparse_step(self, point: DualPoint, roots: Floats, slack: Floats, terms: Floats, damping: float) -> DualStep:
        """The margins of a table are nearly orthogonal, so conjugate gradients need few products as a rule."""
        R = by_rows(self._matrix).copy()
        R.data *= roots[R.indices] / np.repeat(terms, np.diff(R.indptr))
        squares = R.power(2) @ np.ones(len(roots))
        ridge = damping * (squares + 1 / self.distance.size)
        damped = sparse.diags_array(ridge)
        change, is_unfinished = cg(
            aslinearoperator(R) @ aslinearoperator(R.T) + aslinearoperator(damped),
            -slack / terms,
            rtol=ITERATED_SHARE,
            atol=CONVERGED_ROWS,
            maxiter=MOST_ITERATIONS,
            M=sparse.diags_array(1 / (squares + ridge)),
        )
        if is_unfinished and not is_dear_to_factor(hessian := by_rows(R @ R.T + damped), LARGEST_FACTOR):
            change = SparseCholesky.of(hessian).solve(-slack / terms)
        return DualStep(point.multipliers + change / terms, np.zeros(0), float(np.abs(slack / terms).max()))

    def _root(self, roots: Floats, terms: Floats, damping: float) -> Floats:
        """A triangular root of the dual's damped Hessian, for rows that are divided by their terms."""
        if not len(terms):
            return np.zeros((0, 0))
        if isinstance(self._by_masses, np.ndarray):
            root = triangular_root(self._by_masses * roots[:, None])
        else:
            gram = _gram(self._by_masses, roots)
            norms = np.sqrt(positive(np.diag(gram)))
            root = gram_root(gram / np.outer(norms, norms)) * norms
        root = root / terms
        ridge = damping * (column_squares(root) + 1 / self.distance.size)
        return triangular_factor([root, np.diag(np.sqrt(ridge))], len(terms))

    def _projection(
        self, point: DualPoint, R: Explicit, origin: Floats, terms: Floats, unit: float, time_limit: float
    ) -> DualStep:
        """The step v that minimises ``‖v‖² / 2 - z @ R @ v``, where ``R @ v`` adds to ``A @ x`` within the cones.

        The subproblem's variable is ``origin + v``, and its objective is in the `unit`.
        """
        form, width = self.form, len(origin)
        R, origin = R * np.sqrt(unit), origin / np.sqrt(unit)
        A = sparse.hstack([by_rows(R), form.A[:, form.n :]], format="csr")
        b = form.b - self._matrix @ (point.x * (origin == 0) if origin.any() else point.x)
        subproblem = Subproblem(replace(form, n=width, A=A, b=b, c=np.zeros(A.shape[1])))
        gradient = -(point.multipliers @ R) / unit
        found = subproblem.minimize(Quadratic(diagonal=np.ones(width)), gradient, origin, time_limit=time_limit)
        if found.status == "infeasible":  # the dual function rises along the ray
            ray = found.multipliers * (self.distance.size / -(b @ found.multipliers))
            return DualStep(point.multipliers + ray, found.auxiliary, np.inf)
        residual = np.abs(R @ (found.x - origin) / terms).max(initial=0)
        return DualStep(unit * found.multipliers, found.auxiliary, float(residual), found.status == "solved")


def _on_same_face(root: Floats, slack: Floats, multipliers: Floats, is_equality: Mask) -> Floats | None:
    """The multipliers' change, if the rows that have one still bind, and no others do. It is exact on any scale."""
    binds = is_equality | (multipliers > 0)
    change = np.zeros(len(slack))
    if binds.any():
        factor = root if binds.all() else triangular_factor([root[:, binds]], int(binds.sum()))
        change[binds] = linalg.cho_solve((factor, False), -slack[binds], check_finite=False)
    has_signs = (is_equality | (multipliers + change >= 0)).all()
    return change if has_signs and (binds | (slack + root @ change @ root >= 0)).all() else None


def _rows_on_masses(form: ConicForm) -> Mask:
    """The rows that involve x, and not only auxiliary variables."""
    A = form.A[:, : form.n] if form.n_auxiliary else form.A
    return np.diff(A.indptr) > 0


def _has_many_sparse_equalities(form: ConicForm) -> bool:
    is_sparse = form.A.nnz < DENSE_ENOUGH * form.rows * form.n
    return form.rows > FEW_CONSTRAINTS and is_sparse and not form.n_auxiliary and bool(form.rows_in(Zero).all())


def _has_few_rows(form: ConicForm) -> bool:
    rows = _rows_on_masses(form).sum()
    if not form.n_auxiliary and form.rows_in(Zero).all():
        return rows <= FEW_EQUALITIES or _has_many_sparse_equalities(form)
    return rows <= max(FEW_CONSTRAINTS, min(MOST_DENSE_ROWS, form.n // MASSES_PER_ROW))


def _gram(matrix: sparse.csr_array, factors: Floats) -> Floats:
    """The Gram matrix of a sparse one whose rows are multiplied by `factors`."""
    entries = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    scaled = sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)
    if matrix.nnz < DENSE_ENOUGH * matrix.shape[0] * matrix.shape[1]:
        return dense(scaled.T @ scaled)
    blocks = (scaled[rows].toarray() for rows in row_blocks(*matrix.shape, GRAM_BLOCK))
    return sum((block.T @ block for block in blocks), np.zeros((matrix.shape[1],) * 2))
