"""A quadratic model under the group lasso, by Newton's method on the groups' lengths.

Since ``‖β‖`` is the least of ``(‖β‖² / t + t) / 2`` over t >= 0, the model is a ridge regression once each group's t
is given. Its value is a smooth convex function of those, and a group is exactly 0 where its t is. See Bach, Jenatton,
Mairal and Obozinski (2012), "Optimization with sparsity-inducing penalties", chapter 5.

θ may have a row for each of several responses that share one Hessian. Then they share each ridge regression's factor.
"""

from functools import partial

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit, dense
from cvxstat.linalg.descent import backtrack, falls_enough
from cvxstat.linalg.elimination import SparseCholesky
from cvxstat.linalg.factor import Cholesky
from cvxstat.linalg.quadratic import Quadratic, Woodbury
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.active_set import ActiveSet
from cvxstat.linear.routes.newton import Step, newton
from cvxstat.linear.routes.screening import Screened
from cvxstat.priors.group import squares_by_entry
from cvxstat.priors.kinked import Kinks
from cvxstat.problems.run import Run

MOST_STEPS = 200
CLIPPING_COST = 0.25  # of the model's gain: where cutting a step off at 0 loses more, the best one is sought
LEAST_SPARSE = 10_000  # entries, from which a sparse matrix repays the time that SciPy takes to make it
BALANCED = 1e-13  # of its rate: how far a group's gradient may be from the length that it has at the optimum
NEARLY_BALANCED = 1e-6  # beyond this, full steps converge until they meet rounding error


def by_group_newton(prepared: Prepared, start: Floats | None, run: Run, most_steps: int) -> Candidate:
    """Newton's method, where all that is not smooth is a group lasso, kinks and simple bounds."""
    start = prepared.objective.start if start is None else start
    return newton(prepared.smooth, group_step(prepared, run), start, run, most_steps)


def group_step(prepared: Prepared, run: Run) -> Step:
    """The minimum of a quadratic model under the groups, kinks and simple bounds."""
    return Screened(prepared, lambda kept, theta: GroupNewton(prepared, kept, run), run)


@record
class _Ridge:
    """The ridge regression at some `lengths`: its answer, the `residual` that is left for the groups, and its value.

    `system` is its Hessian in the entries that are `used`: those that lie on no kink and in no group of length 0.
    """

    lengths: Floats
    answer: Floats
    residual: Floats
    value: float
    used: Indices
    system: Quadratic


@record
class _QuadraticModel:
    """The quadratic model about the point `at`, with its gradient's rounding error."""

    hessian: Quadratic
    gradient: Floats
    at: Floats
    rounding: Floats


def _factor(system: Quadratic) -> Cholesky | SparseCholesky | Woodbury:
    factor = system.quick_factor
    return factor if factor is not None and system.is_well_conditioned else Cholesky.ridged(dense(system.gram))


class GroupNewton:
    """The `Step` of separable problems with groups, whose bounds allow 0. Entries that are not `kept` stay there."""

    def __init__(self, prepared: Prepared, kept: Indices, run: Run) -> None:
        prior = prepared.groups
        assert prior is not None
        self.prepared = prepared
        self._kinks = prepared.kinks and prepared.kinks.on(kept)
        self.kept = kept
        self.run = run
        group_of = prior.scattered(prior.groups.reshape(prior.positions.shape), -1)[kept].astype(np.intp)
        self._grouped = np.flatnonzero(group_of >= 0)
        numbers, self._groups = np.unique(group_of[self._grouped], return_inverse=True)
        self._rates = prior.strength * prior.rates[numbers]

    def contains(self, theta: Floats) -> bool:
        return self.prepared.kinks is None

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        assert hessian is not None
        at = theta[..., self.kept]
        block = hessian.restricted(self.kept).explicit
        if block.root is not None and block.root.shape[0] >= len(self.kept):
            block = Quadratic(matrix=block.gram)
        model = _QuadraticModel(block, gradient[..., self.kept], at, rounding[self.kept])
        here = self._ridge(model, self._lengths(at), at)
        previous = np.inf
        for _ in range(MOST_STEPS):
            excess = self._lengths(here.residual) / self._rates - 1
            error = np.where(here.lengths > 0, np.abs(excess), excess).max(initial=0.0)
            if not error > BALANCED or NEARLY_BALANCED > error > previous / 2 or self.run.expired:
                break
            previous = error
            slopes = -self._rates * excess * (excess + 2) / 2
            step = self._newton_step(block, here, slopes, excess)
            there = backtrack(
                partial(self._tried, model, here, step, 0.0 if error < NEARLY_BALANCED else slopes @ step)
            )
            if there is None:
                break
            here = there
        whole = np.zeros(theta.shape)
        whole[..., self.kept] = here.answer
        bounds, kinks = self.prepared.restrictions.bounds, self.prepared.kinks
        if bounds is None or kinks is None:
            return Candidate(whole, is_exact=True)
        assert self.prepared.groups is not None
        residual = -gradient - hessian.times(whole - theta) - self.prepared.groups.gradient(whole)
        prices = np.clip(residual, *kinks.subdifferential(whole)) - np.clip(residual, *kinks.slopes(whole))
        return Candidate(whole, multipliers=bounds.multipliers(whole, prices), is_exact=True)

    def _tried(self, model: _QuadraticModel, here: _Ridge, step: Floats, slope: float, length: float) -> _Ridge | None:
        """The ridge regression this far along the step, if it gains as the `slope` predicts, or if that is 0."""
        there = self._ridge(model, np.maximum(here.lengths + length * step, 0), here.answer)
        return there if not slope or falls_enough(here.value - there.value, length, -slope) else None

    def _lengths(self, vector: Floats) -> Floats:
        return np.sqrt(np.bincount(self._groups, squares_by_entry(vector)[self._grouped], len(self._rates)))

    def _ridge(self, model: _QuadraticModel, lengths: Floats, near: Floats) -> _Ridge:
        block, at, kinks = model.hessian, model.at, self._kinks
        ridges = np.zeros(len(self.kept))
        ridges[self._grouped] = (self._rates / lengths)[self._groups]
        is_used = np.isfinite(ridges)
        used = is_used.nonzero()[0]
        ridges[~is_used] = 0
        system = block.restricted(used) + Quadratic(diagonal=ridges[used])
        answer = np.where(is_used, near, 0.0)
        gradient = (model.gradient + block.times_each(answer - at) + ridges * answer)[..., used]
        if kinks is None:
            answer[..., used] -= _factor(system).solve(gradient.T).T
        elif len(used):
            step = ActiveSet(kinks.on(used), None, self.run)
            answer[used] = step.minimize(system, gradient, answer[used], model.rounding[used]).theta
        move = answer - at
        residual = -model.gradient - block.times_each(move)
        of_ridges = ridges @ squares_by_entry(answer) + self._rates @ lengths
        value = (np.vdot(model.gradient - residual, move) + of_ridges) / 2
        if kinks is None:
            return _Ridge(lengths, answer, residual, float(value), used, system)
        left, right = kinks.subdifferential(answer)
        residual -= np.clip(residual - ridges * answer, left, right)
        free = np.flatnonzero((left == right)[used])
        value += kinks.values(answer).sum()
        return _Ridge(lengths, answer, residual, float(value), used[free], system.restricted(free))

    def _newton_step(self, block: Quadratic, here: _Ridge, slopes: Floats, excess: Floats) -> Floats:
        """The step in the lengths, which keeps them from being negative.

        Newton's own step would lengthen a far too short group by only a half. So its curvature is lowered, to where the
        step is exact for orthogonal columns, and is Newton's on the reciprocal of the residual's length.
        """
        ratios = 1 + np.maximum(excess, 0)
        lowering = np.sqrt((ratios + 1) / 2) / ratios
        moving = ((here.lengths > 0) | (excess > 0)).nonzero()[0]
        curvature = Quadratic(matrix=self._curvature(block, here, moving, lowering / self._rates))
        lengths, step = here.lengths[moving], np.zeros(len(slopes))
        if curvature.is_well_conditioned:
            free = -_factor(curvature).solve(slopes[moving])
            step[moving] = np.maximum(free, -lengths)
            if curvature.form(step[moving] - free) <= CLIPPING_COST * curvature.form(free):
                return step
        signs = ActiveSet(Kinks.box(np.zeros(len(moving)), np.full(len(moving), np.inf)), None, self.run)
        rounding = BALANCED * self._rates[moving] / 4
        step[moving] = signs.minimize(curvature, slopes[moving], lengths, rounding).theta - lengths
        return step

    def _curvature(self, block: Quadratic, here: _Ridge, moving: Indices, scales: Floats) -> Floats:
        """The Hessian in the lengths of the `moving` groups, each times its scale."""
        places = np.full(len(scales), -1)
        places[moving] = np.arange(len(moving))
        is_moving = places[self._groups] >= 0
        entries, groups = self._grouped[is_moving], self._groups[is_moving]
        residual = here.residual[..., entries] * scales[groups]
        if residual.ndim == 1:
            return _unexplained(block, here, _by_columns(residual, places[groups], entries, len(self.kept)))
        ones, each = np.ones(len(entries)), np.arange(len(entries))
        by_entry = _unexplained(block, here, _by_columns(ones, each, entries, len(self.kept))) * (residual.T @ residual)
        sums = _by_columns(ones, places[groups], each, len(each))
        return sums @ by_entry @ sums.T


def _by_columns(values: Floats, rows: Indices, columns: Indices, width: int) -> Explicit:
    """The matrix with these entries, of which no two share a column."""
    shape = (rows.max() + 1, width)
    if shape[0] * width > LEAST_SPARSE:
        return sparse.csr_array((values, (rows, columns)), shape)
    matrix = np.zeros(shape)
    matrix[rows, columns] = values
    return matrix


def _unexplained(block: Quadratic, ridge: _Ridge, directions: Explicit) -> Floats:
    """The Hessian along the rows of `directions`, less what the ridge regression explains of it."""
    factor = _factor(ridge.system)
    if isinstance(factor, Woodbury) and block.root is not None and block.diagonal is None:
        images = dense(directions @ block.root.T)
        return images @ factor.residuals(images.T)
    images = dense(directions @ block.gram)
    used = images[:, ridge.used]
    return directions @ images.T - used @ factor.solve(used.T)
