"""A primal-dual interior-point method for criterion E, on a working set without constraints.

It maximises t subject to ``S = M - t K Kᵀ ⪰ 0``, with the direction of Helmberg, Rendl, Vanderbei and Wolkowicz (1996).
Each candidate's information has a low rank, so a step factorises one matrix of the order of the working set, where a
general solver's also grows with the square of the terms.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.information.whitening import by_candidate, flattened
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.routes.interior import Iterate, barrier_cholesky, best_iterate, step_length
from cvxstat.linalg.wrappers import lapack
from cvxstat.problems.run import Run

MOST_STEPS = 50
USABLE = 1e-7  # a gap that will do where rounding error stops the steps
TO_CONE = 0.95  # the share of the way to the cone's boundary that a step may go


class _PrimalDual(NamedTuple):
    """The weights and then t, with their S; and the ellipsoid W, with the candidates' slacks. Or a step in all."""

    variables: Floats
    S: Floats
    W: Floats
    slacks: Floats

    @property
    def weights(self) -> Floats:
        return self.variables[:-1]

    @property
    def complementarity(self) -> float:
        return float(np.vdot(self.S, self.W) + self.weights @ self.slacks)


def eigenvalue_steps(
    model: DesignModel, chosen: Indices, _weights: Floats, accuracy: float, run: Run
) -> ProposedDesign | None:
    """The best weights on the simplex, in one scenario; None if the steps stop short of them."""
    best, _ = best_iterate(_iterates(model, model.space.rows(chosen)), MOST_STEPS, accuracy, run)
    if best is None or (best.gap > max(accuracy, min(USABLE, run.tol / 10)) and not run.expired):
        return None
    return ProposedDesign(chosen, best.weights, best.factor)


@record
class _Pencil:
    """S as a function of the weights and t: ``known + Σ w_k v_k v_kᵀ - t B``, where the rows of V are the v_k."""

    V: Floats
    responses: int
    B: Floats
    known: Floats

    def linear_part(self, variables: Floats) -> Floats:
        return (self.V.T * np.repeat(variables[:-1], self.responses)) @ self.V - variables[-1] * self.B

    def adjoint(self, matrix: Floats) -> Floats:
        return np.r_[by_candidate(np.vecdot(self.V @ matrix, self.V), self.responses), -np.vdot(self.B, matrix)]


class _NewtonSystem:
    """At a strictly feasible primal and dual point, given with the triangular roots of S and W."""

    def __init__(self, pencil: _Pencil, point: _PrimalDual, root_of_S: Floats, root_of_W: Floats) -> None:
        self._pencil = pencil
        self._point = point
        self._inverse_roots = lapack.dtrtri(root_of_S)[0], lapack.dtrtri(root_of_W)[0]
        self._inverse = self._inverse_roots[0] @ self._inverse_roots[0].T
        V = np.pad(pencil.V, [(0, pencil.responses), (0, 0)])  # with a place for t
        by_W, by_S = V @ root_of_W.T, V @ self._inverse_roots[0]
        products = by_W @ by_W.T.copy()  # the copy avoids a symmetric product, whose mirroring is slower
        products *= by_S @ by_S.T.copy()
        hessian = by_candidate(products, pencil.responses)
        hessian[-1] = hessian[:, -1] = -pencil.adjoint(point.W @ pencil.B @ self._inverse)
        # Scaling all the variables hardly changes S. The weights' sum rules that out, and so does this.
        hessian[:-1, :-1] += hessian.diagonal()[:-1] @ point.weights
        self.cholesky = barrier_cholesky(hessian, np.r_[point.slacks / point.weights, 0])

    def step(self, matrix_aim: Floats, aims: Floats) -> _PrimalDual:
        """Towards ``W S = matrix_aim`` and ``weights * slacks = aims``."""
        point, wanted = self._point, matrix_aim @ self._inverse
        sides = np.c_[self._pencil.adjoint(wanted) + np.r_[aims / point.weights, 1], np.r_[np.ones(len(aims)), 0]]
        free, balancing = lapack.dpotrs(self.cholesky, sides)[0].T
        move = free - balancing * free[:-1].sum() / balancing[:-1].sum()
        change = self._pencil.linear_part(move)
        W = wanted - point.W @ change @ self._inverse
        slacks = (aims - point.slacks * move[:-1]) / point.weights
        return _PrimalDual(move, change, (W + W.T) / 2 - point.W, slacks - point.slacks)

    def after(self, step: _PrimalDual) -> _PrimalDual:
        """The point after as much of the step as keeps each side strictly feasible."""
        point = self._point
        primal = min(step_length(point.weights, step.weights), _cone_length(self._inverse_roots[0], step.S))
        dual = min(step_length(point.slacks, step.slacks), _cone_length(self._inverse_roots[1], step.W))
        variables = point.variables + primal * step.variables
        S = self._pencil.known + self._pencil.linear_part(variables)
        return _PrimalDual(variables, S, point.W + dual * step.W, point.slacks + dual * step.slacks)


def _iterates(model: DesignModel, rows: Floats) -> Iterator[Iterate]:
    """Mehrotra's steps, in coordinates in which the first M is the identity, and the largest t that it allows is 1."""
    _, k, responses, n = rows.shape
    uniform = model.space.spectrum(rows, np.full(k, 1 / k))
    if uniform.is_singular:
        return
    Z = uniform.inverse_root[0]
    prior, K = model.space.prior[0] @ Z, Z.T @ model.criterion.targets[0]
    pencil = _Pencil(flattened(rows)[0] @ Z, responses, K @ K.T / np.linalg.matrix_norm(K, ord=2) ** 2, prior.T @ prior)
    S = np.eye(n) - pencil.B / 2
    W = np.linalg.inv(S) / np.trace(np.linalg.solve(S, pencil.B))
    scores = pencil.adjoint(W)[:-1]
    point = _PrimalDual(np.r_[np.full(k, 1 / k), 1 / 2], S, W, 1.5 * scores.max() - scores)
    while True:
        (root_of_S, S_failed), (root_of_W, W_failed) = lapack.dpotrf(point.S), lapack.dpotrf(point.W)
        if S_failed or W_failed:
            return
        level = pencil.adjoint(point.W)[:-1].max() + np.vdot(pencil.known, point.W)
        reached = np.vdot(pencil.B, point.W) * point.variables[-1]
        factor = (Z @ root_of_W.T)[None] / np.sqrt(level)
        yield Iterate(point.weights / point.weights.sum(), factor, level / reached - 1 if reached > 0 else np.inf)

        system = _NewtonSystem(pencil, point, root_of_S, root_of_W)
        if system.cholesky is None:
            return
        bold = system.step(np.zeros((n, n)), np.zeros(k))
        barrier = system.after(bold).complementarity ** 2 / point.complementarity / (n + k)
        point = system.after(system.step(barrier * np.eye(n) - bold.W @ bold.S, barrier - bold.weights * bold.slacks))


def _cone_length(inverse_root: Floats, change: Floats) -> float:
    return TO_CONE / max(-np.linalg.eigvalsh(inverse_root.T @ change @ inverse_root)[0], TO_CONE)
