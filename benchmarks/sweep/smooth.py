"""How far a point is from the minimum of a smooth objective, by Newton's method in NumPy.

The search starts at the point that is judged. So a point is found wrong only if a better feasible one is in hand, and
right only if the search converges beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.arrays import Floats
from benchmarks.sweep.losses import Expansion

MOST_STEPS = 200
MOST_HALVINGS = 60
CONVERGED = 1e-3  # a step's length, in standard errors
MOST_PIVOTS = 1000
SLACK = 1e-7  # in standard errors: how far a step may leave the cone
FEASIBLE = 1e-7  # of the linear predictor: how far the best point may lie outside the cone
NULL = 1e-13  # of the largest singular value: a direction that moves nothing
LEAST_CURVATURE = 1e-15  # of the largest
LEAST_UNDER_A_LASSO = 1e-7  # the same, where columns may be collinear
CANCELLED = 1e-7  # of a loss: a change below this is taken from the slopes, and not from a difference of values


@dataclass(frozen=True)
class Penalties:
    """``lasso @ abs(θ) + ridge @ θ² / 2``, under ``cone @ θ >= 0``."""

    lasso: Floats
    ridge: Floats
    cone: Floats


@dataclass(frozen=True)
class Distance:
    """A distance in standard errors. Unless it `is_settled`, the optimum was not reached and may be further."""

    value: float
    is_settled: bool = True


@dataclass(frozen=True)
class Smooth:
    """The weighted sum of a `loss` of each row's arguments, ``maps @ θ + shift``.

    `maps` is rows × arguments × parameters, and `dispersion` takes the arguments to the variance of a unit of loss.
    By default that is 1, or the median weight if that is more, since weights need not count rows.
    """

    maps: Floats
    shift: Floats
    weights: Floats
    loss: Callable[[Floats], Expansion]
    dispersion: Callable[[Floats], float] | None = None

    def distance(self, theta: Floats, penalties: Penalties) -> Distance:
        """The distance of θ from the minimum, or from the cone if that is more."""
        try:
            return _Search(self, penalties).distance(theta)
        except np.linalg.LinAlgError:
            return Distance(0.0, is_settled=False)


class _Search:
    """Proximal Newton steps, in coordinates in which the columns are orthonormal."""

    def __init__(self, objective: Smooth, penalties: Penalties) -> None:
        self.objective, self.penalties = objective, penalties
        flat = objective.maps.reshape(-1, objective.maps.shape[2])
        lengths = np.linalg.norm(flat, axis=0)
        lengths[lengths == 0] = 1
        is_penalised = penalties.lasso + penalties.ridge > 0
        stacked = np.r_[flat / lengths, np.eye(len(lengths))[is_penalised]]
        _, values, vectors = np.linalg.svd(stacked, full_matrices=False)
        is_kept = values > NULL * values[0]
        self.basis = (vectors[is_kept] / values[is_kept, None] / lengths).T
        self.coordinates = vectors[is_kept] * values[is_kept, None] * lengths
        self.maps = objective.maps @ self.basis

    def distance(self, theta: Floats) -> Distance:
        if not all(np.isfinite(part).all() for part in self._expand(theta)):
            return Distance(np.inf)
        inside, outside_by = theta, 0.0
        if (self.penalties.cone @ theta < 0).any():
            step, outside_by = self._step(theta, project=True)
            inside = theta + step
        best, is_settled = self._descend(inside)
        if not self._is_feasible(best, theta):
            return Distance(0.0, is_settled=False)
        root, _ = self._roots(self._expand(best)[2])
        by_curvature = np.linalg.norm(root @ (best - inside))
        by_value = np.sqrt(2 * max(-self._change(inside, best - inside), 0))
        return Distance(max(outside_by, min(by_curvature, by_value)) / self._deviation(best), is_settled)

    def _descend(self, theta: Floats) -> tuple[Floats, bool]:
        for _ in range(MOST_STEPS):
            step, length = self._step(theta)
            if length <= CONVERGED * self._deviation(theta):
                return theta, True
            shorter = (step / 2**halvings for halvings in range(MOST_HALVINGS))
            step = next((trial for trial in shorter if self._change(theta, trial) < 0), None)
            if step is None:
                break
            theta = theta + step
        return theta, False

    def _is_feasible(self, theta: Floats, start: Floats) -> bool:
        size = np.linalg.norm(self.coordinates @ np.c_[theta, start])
        allowed = FEASIBLE * size * np.linalg.norm(self.penalties.cone @ self.basis, axis=1)
        return bool(np.all(self.penalties.cone @ theta >= -allowed))

    def _arguments(self, theta: Floats) -> Floats:
        return self.objective.maps @ theta + self.objective.shift

    def _deviation(self, theta: Floats) -> float:
        if not self.objective.dispersion:
            return np.sqrt(max(np.median(self.objective.weights), 1))
        return np.sqrt(self.objective.dispersion(self._arguments(theta)))

    def _expand(self, theta: Floats) -> Expansion:
        values, slopes, curvatures = self.objective.loss(self._arguments(theta))
        weights, count = self.objective.weights, self.maps.shape[1]
        slopes, curvatures = slopes.reshape(-1, count), curvatures.reshape(-1, count, count)
        return weights * values, weights[:, None] * slopes, weights[:, None, None] * curvatures

    def _change(self, theta: Floats, step: Floats) -> float:
        """The objective's change along a step, row by row, so that one huge loss hides nothing."""
        moved = theta + step
        (before, slopes, _), (after, later_slopes, _) = self._expand(theta), self._expand(moved)
        trapezoids = np.sum((slopes + later_slopes) / 2 * (self.objective.maps @ step), axis=1)
        changes = np.where(np.abs(after - before) < CANCELLED * np.abs(before), trapezoids, after - before)
        lasso = self.penalties.lasso @ (np.abs(moved) - np.abs(theta))
        return changes.sum() + lasso + self.penalties.ridge @ (step * (theta + moved)) / 2

    def _roots(self, curvatures: Floats) -> tuple[Floats, Floats]:
        """R and its inverse, where RᵀR is the Hessian."""
        size = self.maps.shape[2]
        hessian = self.maps.reshape(-1, size).T @ (curvatures @ self.maps).reshape(-1, size)
        values, vectors = np.linalg.eigh(hessian + self.basis.T * self.penalties.ridge @ self.basis)
        least = LEAST_UNDER_A_LASSO if self.penalties.lasso.any() else LEAST_CURVATURE
        roots = np.sqrt(np.maximum(values, least * values[-1]))
        return (vectors * roots).T @ self.coordinates, self.basis @ (vectors / roots)

    def _step(self, theta: Floats, project: bool = False) -> tuple[Floats, float]:
        """Newton's step, or the shortest one into the cone, and its length. Its dual is least squares in a box."""
        _, slopes, curvatures = self._expand(theta)
        root, inverse = self._roots(curvatures)
        gradient = np.tensordot(slopes, self.objective.maps, 2) + self.penalties.ridge * theta
        whitened = gradient @ inverse * (not project)
        rates = self.penalties.lasso * (not project)
        normals = np.r_[inverse[rates > 0], -self.penalties.cone @ inverse].T
        low = np.r_[-rates[rates > 0], np.zeros(len(self.penalties.cone))]
        high = np.r_[rates[rates > 0], np.full(len(self.penalties.cone), np.inf)]
        if normals.size:
            start = np.r_[(rates * np.sign(theta))[rates > 0], np.zeros(len(self.penalties.cone))]
            whitened += _nearest(normals, root @ theta - whitened, (low, high), start, SLACK * self._deviation(theta))
        return -inverse @ whitened, float(np.linalg.norm(whitened))


def _nearest(normals: Floats, target: Floats, box: tuple[Floats, Floats], start: Floats, slack: float) -> Floats:
    """The combination of some columns, with weights in a box, that is nearest to a target, by an active set.

    It is Lawson and Hanson's method. A column enters only if that gains more than `slack`, which keeps dependent
    columns out: SciPy's versions let them in, and then return a wrong answer.
    """
    lengths = np.linalg.norm(normals, axis=0)
    normals, low, high, weights = normals / lengths, box[0] * lengths, box[1] * lengths, start * lengths
    slack = max(slack, NULL * np.linalg.norm(target))
    is_free = np.zeros(len(low), bool)
    for _ in range(MOST_PIVOTS):
        slopes = (target - normals @ weights) @ normals
        gains = np.abs(slopes) * np.where(slopes > 0, weights < high, weights > low) * ~is_free
        if gains.max() <= slack:
            return normals @ weights
        is_free[gains.argmax()] = True
        while is_free.any():
            move = np.zeros(len(low))
            move[is_free] = np.linalg.lstsq(normals[:, is_free], target - normals @ weights)[0]
            limits = np.where(move > 0, high, low)
            shares = np.where(move == 0, np.inf, (limits - weights) / move)
            first = shares.argmin()
            weights += min(shares[first], 1) * move
            if shares[first] >= 1:
                break
            weights[first], is_free[first] = limits[first], False
    raise np.linalg.LinAlgError
