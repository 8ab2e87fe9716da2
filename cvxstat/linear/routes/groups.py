"""A quadratic model under the group lasso, by Newton's method on the groups' lengths.

Since ``‖β‖`` is the least of ``(‖β‖² / t + t) / 2`` over t >= 0, the model is a ridge regression once each group's t
is given. Its value is a smooth convex function of those, and a group is exactly 0 where its t is. See Bach, Jenatton,
Mairal and Obozinski (2012), "Optimization with sparsity-inducing penalties", chapter 5.
"""

from functools import partial

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import dense
from cvxstat.linalg.descent import backtrack, falls_enough
from cvxstat.linalg.elimination import SparseCholesky
from cvxstat.linalg.factor import Cholesky
from cvxstat.linalg.quadratic import Quadratic, Woodbury
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.active_set import ActiveSet
from cvxstat.linear.routes.newton import newton
from cvxstat.linear.routes.screening import Screened
from cvxstat.priors.kinked import Kinks
from cvxstat.problems.run import Run

MOST_STEPS = 200
BALANCED = 1e-13  # of its rate: how far a group's gradient may be from the length that it has at the optimum
NEARLY_BALANCED = 1e-6  # beyond this, full steps converge until they meet rounding error


def by_group_newton(prepared: Prepared, start: Floats | None, run: Run, most_steps: int) -> Candidate:
    """Newton's method, where all that is not smooth is a group lasso, kinks and simple bounds."""
    step = Screened(prepared, lambda kept, theta: GroupNewton(prepared, kept, run), run)
    return newton(prepared.smooth, step, prepared.objective.start if start is None else start, run, most_steps)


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
    noise: Floats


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

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, noise: Floats) -> Candidate:
        assert hessian is not None
        at = theta[self.kept]
        block = hessian.restricted(self.kept).explicit
        if block.root is not None and block.root.shape[0] >= len(at):
            block = Quadratic(matrix=block.gram)
        model = _QuadraticModel(block, gradient[self.kept], at, noise[self.kept])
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
        whole = np.zeros(len(theta))
        whole[self.kept] = here.answer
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
        return np.sqrt(np.bincount(self._groups, vector[self._grouped] ** 2, len(self._rates)))

    def _ridge(self, model: _QuadraticModel, lengths: Floats, near: Floats) -> _Ridge:
        block, at, kinks = model.hessian, model.at, self._kinks
        ridges = np.zeros(len(at))
        ridges[self._grouped] = (self._rates / lengths)[self._groups]
        used = np.flatnonzero(np.isfinite(ridges))
        system = block.restricted(used) + Quadratic(diagonal=ridges[used])
        answer = np.zeros(len(at))
        answer[used] = near[used]
        gradient = (model.gradient + block.times(answer - at))[used] + ridges[used] * answer[used]
        if kinks is None:
            answer[used] -= _factor(system).solve(gradient)
        elif len(used):
            step = ActiveSet(kinks.on(used), None, self.run)
            answer[used] = step.minimize(system, gradient, answer[used], model.noise[used]).theta
        residual = -model.gradient - block.times(answer - at)
        value = (
            (model.gradient - residual) @ (answer - at) + ridges[used] @ answer[used] ** 2 + self._rates @ lengths
        ) / 2
        if kinks is None:
            return _Ridge(lengths, answer, residual, float(value), used, system)
        left, right = kinks.subdifferential(answer)
        own = np.zeros(len(at))
        own[used] = ridges[used] * answer[used]
        residual -= np.clip(residual - own, left, right)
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
        entries = here.residual[self._grouped] * (lowering / self._rates)[self._groups]
        directions = sparse.csr_array((entries, (self._groups, self._grouped)), (len(slopes), len(here.residual)))
        factor = _factor(here.system)
        if isinstance(factor, Woodbury) and block.root is not None and block.diagonal is None:
            images = dense(directions @ block.root.T)
            curvature = Quadratic(matrix=images @ factor.residuals(images.T))
        else:
            images = dense(directions @ block.gram)
            used = images[:, here.used]
            curvature = Quadratic(matrix=directions @ images.T - used @ factor.solve(used.T))
        bounds = Kinks.box(np.zeros(len(slopes)), np.full(len(slopes), np.inf))
        found = ActiveSet(bounds, None, self.run).minimize(curvature, slopes, here.lengths, BALANCED * self._rates / 4)
        return found.theta - here.lengths
