"""Interior-point methods for the smooth criteria, on a working set without constraints.

They work in the coordinates in which the current M is the identity, and follow Mehrotra (1992) and Lu and Pong (2013).
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.information.spectrum import Information
from cvxstat.design.information.whitening import by_candidate, flattened
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.linalg.wrappers import lapack
from cvxstat.problems.run import Run

MOST_SHRINKING = 0.6  # of M in one step, in any direction: beyond that the quadratic model misleads
MOST_BOLD_STEPS = 40
MOST_CAREFUL_STEPS = 300
NEARLY = 1e-8  # a gap below which rounding error may stall the steps
PROGRESS = 0.7  # a step that leaves more of the gap than this counts as stalled
MOST_STALLED = 4
SHORT = 0.3  # relative moves of the weights that count as on the central path
BARRIER_DIVISOR = 5  # of the barrier, each time that the path is reached
TO_BOUNDARY = 0.995  # the share of the way that a step may go
LEAST_BARRIER = 0.01  # relative to the true gap, which the curvature keeps from following the prediction
HESSIAN_RIDGE = 1e-13  # relative: it covers the rounding error of a semidefinite Hessian


@record
class Iterate:
    """Weights and ellipsoids, and how far apart their losses are on the working set."""

    weights: Floats
    factor: Floats
    gap: float


def interior_point(
    model: DesignModel, chosen: Indices, _weights: Floats, accuracy: float, run: Run
) -> ProposedDesign | None:
    """The best weights on the simplex; None if the candidates do not span.

    Predictor-corrector steps are fast, but can cycle where the optimum is nearly singular. Then the central path is
    followed closely instead. Both start from the centre, whatever weights are known.
    """
    bold = _predictor_corrector if model.criterion.is_determinant else _elfving_steps
    found = []
    for steps, most in ((bold, MOST_BOLD_STEPS), (_path_following, MOST_CAREFUL_STEPS)):
        best, is_final = best_iterate(steps(model, model.space.rows(chosen)), most, accuracy, run)
        if best is not None:
            found.append(best)
            if is_final or best.gap <= NEARLY / 100:
                break
    best = min(found, key=lambda point: point.gap, default=None)
    return None if best is None else ProposedDesign(chosen, best.weights, best.factor)


def best_iterate(iterates: Iterator[Iterate], most: int, accuracy: float, run: Run) -> tuple[Iterate | None, bool]:
    """The one of least gap, and whether further steps would be of no use."""
    best, least, stalled = None, np.inf, 0
    for point in islice(iterates, most):
        stalled = 0 if point.gap < PROGRESS * least or point.gap > NEARLY else stalled + 1
        if point.gap < least:
            best, least = point, point.gap
        if point.gap <= accuracy or stalled > MOST_STALLED or run.expired:
            return best, True
    return best, False


def trusted_length(changes: Floats) -> float:
    """The share of a change in M = I, in every scenario, over which the quadratic model holds."""
    return MOST_SHRINKING / max(-np.linalg.eigvalsh(changes).min(), MOST_SHRINKING)


class _InteriorDesign:
    """Positive weights of regular information. `sensitivity` is minus the gradient, less its mean under the weights."""

    def __init__(self, model: DesignModel, rows: Floats, weights: Floats, spectrum: Information) -> None:
        inverse_root = spectrum.inverse_root
        spread = model.criterion.spread(inverse_root)
        self._shares = np.ones(1) if len(rows) == 1 else model.pooling.shares(model.criterion.losses(inverse_root))
        self._criterion = model.criterion
        self._responses = rows.shape[2]
        self._local = flattened(rows) @ inverse_root
        self._image = self._local @ spread
        self.weights = weights
        self.sensitivity = by_candidate(self._shares @ np.vecdot(self._image, self._image), self._responses)
        self.sensitivity -= weights @ self.sensitivity
        factor = inverse_root @ spread * np.sqrt(self._shares)[:, None, None]
        self.iterate = Iterate(weights, factor, self.sensitivity.max())

    @classmethod
    def at(cls, model: DesignModel, rows: Floats, weights: Floats) -> "_InteriorDesign | None":
        weights = weights / weights.sum()
        spectrum = model.space.spectrum(rows, weights)
        return None if spectrum.is_singular else cls(model, rows, weights, spectrum)

    def cholesky(self, slacks: Floats) -> Floats | None:
        """The factor of the Hessian plus the barrier's."""
        products = self._criterion.curvature(self._local @ self._local.mT, self._image @ self._image.mT)
        hessian = products[0] if len(products) == 1 else np.tensordot(self._shares, products, 1)
        return barrier_cholesky(by_candidate(hessian, self._responses), slacks / self.weights)

    def moved(self, move: Floats) -> Floats:
        """The weights after as much of the move as is safe."""
        changes = self._local.mT @ (self._local * np.repeat(move, self._responses)[:, None])
        return self.weights + min(step_length(self.weights, move), trusted_length(changes)) * move


def _predictor_corrector(model: DesignModel, rows: Floats) -> Iterator[Iterate]:
    k = rows.shape[1]
    point = _InteriorDesign.at(model, rows, np.ones(k))
    if point is None:
        return
    slacks = 1.5 * point.iterate.gap - point.sensitivity
    while point is not None:
        yield point.iterate
        weights = point.weights
        if (cholesky := point.cholesky(slacks)) is None:
            return
        move, slack_move = _direction(cholesky, point.sensitivity, weights, slacks, np.zeros(k))
        products = _corrected_products(weights, slacks, move, slack_move, point.iterate.gap)
        move, slack_move = _direction(cholesky, point.sensitivity, weights, slacks, products)
        point = _InteriorDesign.at(model, rows, point.moved(move))
        slacks = slacks + step_length(slacks, slack_move) * slack_move


def _elfving_steps(model: DesignModel, rows: Floats) -> Iterator[Iterate]:
    """For a trace: maximise ``2 tr Kᵀ F - tr Fᵀ M₀ F - t`` subject to ``‖Fᵀ v_k‖² <= t`` (after Elfving, 1952).

    The weights are the multipliers. F is an iterate of its own, and equals M⁻¹ K only in the end. So it stays moderate
    where the optimal M is singular or nearly so, as it is in raw units, and the steps stay long.
    """
    flat, prior = flattened(rows), model.space.prior
    _, k, responses, _ = rows.shape

    def products(first: Floats, second: Floats) -> Floats:
        return by_candidate(np.einsum("ski,ski->k", first, second), responses)

    weights = np.full(k, 1 / k)
    spectrum = model.space.spectrum(rows, weights)
    if spectrum.is_singular:
        return
    Z = spectrum.inverse_root
    shares = model.pooling.shares(model.criterion.losses(Z))
    K = model.criterion.targets
    K = K * (np.sqrt(shares) / np.linalg.matrix_norm(Z.mT @ K))[:, None, None]  # the criterion starts at 1
    factor = Z @ (Z.mT @ K)
    sensitivity = products(flat @ factor, flat @ factor)
    slacks = 1.5 * sensitivity.max() - sensitivity
    while not spectrum.is_singular:
        Z = spectrum.inverse_root
        local, image, spread = flat @ Z, flat @ factor, Z.mT @ K
        sensitivity = products(image, image)
        level = sensitivity.max() + np.sum((prior @ factor) ** 2)
        value = np.vdot(spread, spread)
        gap = value * level / np.vdot(K, factor) ** 2 - 1
        yield Iterate(weights, factor / np.sqrt(level), gap)

        hessian = 2 * by_candidate(((local @ local.mT) * (image @ image.mT)).sum(axis=0), responses)
        if (cholesky := barrier_cholesky(hessian, slacks / weights)) is None:
            return
        predicted = 2 * products(image, local @ spread) - sensitivity
        predicted -= weights @ predicted
        move, slack_move = _direction(cholesky, predicted, weights, slacks, np.zeros(k))
        wanted = _corrected_products(weights, slacks, move, slack_move, value * min(gap, 1))
        move, slack_move = _direction(cholesky, predicted, weights, slacks, wanted)
        ideal = Z @ (spread - local.mT @ (image * np.repeat(move, responses)[:, None]))
        length = min(step_length(weights, move), step_length(slacks, slack_move))
        weights = weights + length * move
        weights /= weights.sum()
        slacks = slacks + length * slack_move
        factor = factor + length * (ideal - factor)
        spectrum = model.space.spectrum(rows, weights)


def _path_following(model: DesignModel, rows: Floats) -> Iterator[Iterate]:
    """Damped Newton steps on ``loss - barrier · Σ log weights``. The barrier falls once they are short."""
    k = rows.shape[1]
    point = _InteriorDesign.at(model, rows, np.ones(k))
    barrier = centred_for = 1 / k
    while point is not None:
        yield point.iterate
        # The first step after a fall keeps the old curvature, which makes it the tangent of the path.
        slacks = centred_for / point.weights
        if (cholesky := point.cholesky(slacks)) is None:
            return
        move = _direction(cholesky, point.sensitivity, point.weights, slacks, np.full(k, barrier))[0]
        shrinking = -(move / point.weights).min()
        is_centred = centred_for == barrier and np.abs(move / point.weights).max() < SHORT
        length = 1 if centred_for > barrier and shrinking < 0.95 else 0.5 / max(shrinking, 0.5)
        point = _InteriorDesign.at(model, rows, point.weights + length * move)
        centred_for = barrier
        if is_centred:
            barrier /= BARRIER_DIVISOR


def barrier_cholesky(hessian: Floats, barrier: Floats) -> Floats | None:
    """The factor of `hessian`, which is overwritten, plus a diagonal."""
    hessian.flat[:: len(barrier) + 1] = hessian.diagonal() * (1 + HESSIAN_RIDGE) + barrier
    factor, failed = lapack.dpotrf(hessian.T, overwrite_a=True, clean=False)
    return None if failed else factor


def _corrected_products(weights: Floats, slacks: Floats, move: Floats, slack_move: Floats, gap: float) -> Floats:
    """Mehrotra's aim for ``weights * slacks``, from the moves that would take them all to 0."""
    length = step_length(weights, move)
    predicted = (weights + length * move) @ (slacks + step_length(slacks, slack_move) * slack_move)
    barrier = max(predicted**3 / (weights @ slacks) ** 2, LEAST_BARRIER * gap) / len(weights)
    return barrier - length * move * slack_move


def _direction(
    cholesky: Floats, sensitivity: Floats, weights: Floats, slacks: Floats, products: Floats
) -> tuple[Floats, Floats]:
    """The Newton step to the point where ``weights * slacks = products``, which keeps the weights' sum."""
    sides = np.array([sensitivity + products / weights, np.ones(len(sensitivity))]).T
    free, balancing = lapack.dpotrs(cholesky, sides)[0].T
    move = free - balancing * (free.sum() / balancing.sum())
    return move, (products - slacks * move) / weights - slacks


def step_length(positive: Floats, move: Floats) -> float:
    """The step, up to 1, that goes most of the way to the boundary."""
    return TO_BOUNDARY / max(-(move / positive).min(), TO_BOUNDARY)
