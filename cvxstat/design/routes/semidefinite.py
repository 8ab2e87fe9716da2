"""A primal-dual interior-point method for criterion E, on a working set without constraints.

It maximises t subject to ``S = M - t K Kᵀ ⪰ 0``, with the direction of Helmberg, Rendl, Vanderbei and Wolkowicz (1996).
Each candidate's information has a low rank, so a step factorises one matrix of the order of the working set, where a
general solver's also grows with the square of the terms.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.design.information.whitening import by_candidate, flattened
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.routes.interior import Iterate, barrier_cholesky, best_iterate, step_length
from cvxstat.linalg.wrappers import lapack
from cvxstat.problems.run import Run

MOST_STEPS = 50
USABLE = 1e-8  # a gap that will do where rounding error stops the steps
TO_CONE = 0.95  # the share of the way to the cone's boundary that a step may go


class _Step(NamedTuple):
    """Changes of the weights and then t, of S, of the ellipsoid W, and of the candidates' slacks."""

    variables: Floats
    excess: Floats
    ellipsoid: Floats
    slacks: Floats


def eigenvalue_steps(model: DesignModel, chosen: Indices, _weights: Floats, accuracy: float, run: Run) -> ProposedDesign | None:
    """The best weights on the simplex, in one scenario; None if the steps stop short of them."""
    best, _ = best_iterate(_iterates(model, model.space.rows(chosen)), MOST_STEPS, accuracy, run)
    if best is None or (best.gap > max(accuracy, USABLE) and not run.expired):
        return None
    return ProposedDesign(chosen, best.weights, best.factor)


def _iterates(model: DesignModel, rows: Floats) -> Iterator[Iterate]:
    _, k, responses, n = rows.shape
    weights = np.full(k, 1 / k)
    uniform = model.space.spectrum(rows, weights)
    if uniform.is_singular:
        return
    # In these coordinates the first M is the identity, and the largest t that it allows is 1.
    Z = uniform.inverse_root[0]
    V, prior, K = flattened(rows)[0] @ Z, model.space.prior[0] @ Z, Z.T @ model.criterion.targets[0]
    K = K / np.linalg.matrix_norm(K, ord=2)
    B, known = K @ K.T, prior.T @ prior

    def excess_of(variables: Floats) -> Floats:
        return (V.T * np.repeat(variables[:k], responses)) @ V - variables[k] * B

    def products(matrix: Floats) -> Floats:
        """With each candidate's information, and then with the coefficient of t."""
        return np.r_[by_candidate(np.vecdot(V @ matrix, V), responses), -np.vdot(B, matrix)]

    variables = np.r_[weights, 0.5]
    W = np.linalg.inv(known + excess_of(variables))
    W /= np.vdot(B, W)
    slacks = 1.5 * products(W)[:k].max() - products(W)[:k]
    is_weight = np.r_[np.ones(k), 0]
    while True:
        weights, S = variables[:k], known + excess_of(variables)
        (root_of_S, S_failed), (root_of_W, W_failed) = lapack.dpotrf(S), lapack.dpotrf(W)
        if S_failed or W_failed:
            return
        inverse_roots = lapack.dtrtri(root_of_S)[0], lapack.dtrtri(root_of_W)[0]
        S_inverse = inverse_roots[0] @ inverse_roots[0].T
        level = products(W)[:k].max() + np.vdot(known, W)
        gap = level / (np.vdot(B, W) * variables[k]) - 1 if variables[k] > 0 else np.inf
        yield Iterate(weights / weights.sum(), (Z @ root_of_W.T)[None] / np.sqrt(level), gap)

        by_W, by_S = V @ root_of_W.T, V @ inverse_roots[0]
        hessian = np.empty((k + 1, k + 1))
        hessian[:k, :k] = by_candidate((by_W @ by_W.T) * (by_S @ by_S.T), responses)
        hessian[k] = hessian[:, k] = -products(W @ B @ S_inverse)
        # Scaling all the variables hardly changes S. The weights' sum rules that out, and so does this.
        hessian[:k, :k] += hessian.diagonal()[:k] @ weights
        if (cholesky := barrier_cholesky(hessian, np.r_[slacks / weights, 0])) is None:
            return

        def step_to(matrix_aim: Floats, aims: Floats) -> _Step:  # noqa
            """Towards ``W S = matrix_aim`` and ``weights * slacks = aims``."""
            wanted = matrix_aim @ S_inverse
            free, balancing = lapack.dpotrs(cholesky, np.c_[products(wanted) + np.r_[aims / weights, 1], is_weight])[0].T
            move = free - balancing * (free @ is_weight) / (balancing @ is_weight)
            change = excess_of(move)
            ellipsoid = wanted - W @ change @ S_inverse
            return _Step(move, change, (ellipsoid + ellipsoid.T) / 2 - W, (aims - slacks * move[:k]) / weights - slacks)

        def lengths(step: _Step) -> tuple[float, float]:
            primal = min(step_length(weights, step.variables[:k]), _cone_length(inverse_roots[0], step.excess))
            return primal, min(step_length(slacks, step.slacks), _cone_length(inverse_roots[1], step.ellipsoid))

        step = step_to(np.zeros((n, n)), np.zeros(k))
        primal, dual = lengths(step)
        total = np.vdot(S, W) + weights @ slacks
        predicted = np.vdot(S + primal * step.excess, W + dual * step.ellipsoid)
        predicted += (weights + primal * step.variables[:k]) @ (slacks + dual * step.slacks)
        barrier = predicted**2 / total / (n + k)
        step = step_to(barrier * np.eye(n) - step.ellipsoid @ step.excess, barrier - step.variables[:k] * step.slacks)
        primal, dual = lengths(step)
        variables = variables + primal * step.variables
        W, slacks = W + dual * step.ellipsoid, slacks + dual * step.slacks


def _cone_length(inverse_root: Floats, change: Floats) -> float:
    return TO_CONE / max(-np.linalg.eigvalsh(inverse_root.T @ change @ inverse_root)[0], TO_CONE)
