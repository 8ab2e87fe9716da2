"""An interior-point method for bounds with a penalty, zeros or signs. Its steps do not depend on the columns' units.

Each bound has a slack X and a multiplier Λ, which follow ``X Λ = μ I`` as μ falls. The log-determinant is one more
such pair, S and Y + K, for which μ stops at 1. See Tütüncü, Toh and Todd (2003), and Nesterov and Todd (1997).
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from cvxstat.core.types import Floats
from cvxstat.logdet.matrices import Entries, diagonal_unit, ridged_cholesky
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.spectrum import Limit
from cvxstat.problems.run import Run

FIRST_SLACK = 100  # how far inside its cone each slack starts, in the units of the first guess
TO_BOUNDARY = 0.9  # the share of the way that a step may go
BARRIER_SHARE = 0.1  # of μ, after a whole step
LEAST_MU = 1e-13  # where rounding error takes over
STALLED_STEP = 1e-6  # a shorter step means that it has stalled
LARGEST_SYSTEM = 4e7  # entries of the dense matrix that each step factors


def interior_suits(model: CovarianceModel) -> bool:
    """Whether the model is of this method's kind, and small enough for it."""
    rows = (1 + len(model.spectrum.limits)) * model.n * (model.n + 1) / 2
    return model.form is None and model.latent is None and rows * len(model.coupled) <= LARGEST_SYSTEM


def interior_point(model: CovarianceModel, run: Run) -> Iterator[PrecisionProposal]:
    """A proposal at each step, until rounding error stops the steps."""
    entries = model.coupled
    guess = model.diagonal_guess()
    unit = diagonal_unit(guess)
    mu = FIRST_SLACK * max(float((guess.diagonal() * model.Y.diagonal()).max()), 1.0)
    definite = Limit("definite", -1, sparse.eye_array(model.n, format="csr"), np.zeros_like(guess))
    pairs = [_Pair(limit, entries, guess, mu) for limit in [definite, *model.spectrum.limits]]
    kinks = _SplitKinks(model.slopes.on(entries), 1 / (unit[entries.i] * unit[entries.j]), mu)
    # The point is the precision's entries, and then the level τ if there is one.
    floating = model.spectrum.max_condition is not None
    point = np.r_[entries.vector(guess), [guess.diagonal().min()] * floating]
    cost = np.r_[entries.vector(model.Y), [0.0] * floating]
    length = 0.0
    while mu > LEAST_MU:
        target = mu * max(BARRIER_SHARE, (1 - length) ** 2)
        systems = [pair.system(point, max(target, 1.0) if pair is pairs[0] else target) for pair in pairs]
        stiffness, force = kinks.system(point, target)
        side = sum(J.T @ wanted for J, wanted in systems) - cost - force
        move = _solve([*(J for J, _ in systems), np.diag(np.sqrt(stiffness))[stiffness > 0]], side)
        if not np.isfinite(move).all():
            return
        inverse_lengths = [pair.aim(J @ move) for pair, (J, _) in zip(pairs, systems, strict=True)]
        length = TO_BOUNDARY / max(*inverse_lengths, kinks.aim(move), TO_BOUNDARY)
        if length < STALLED_STEP:
            return
        for pair in pairs:
            pair.advance(length)
        kinks.advance(length)
        point = point + length * move
        mu = mu + length * (target - mu)
        run.step()
        yield PrecisionProposal(
            entries.matrix(point[: len(entries)]), pairs[0].multiplier, [p.multiplier for p in pairs[1:]]
        )


def _solve(blocks: list[Floats], side: Floats) -> Floats:
    """The solution of ``Jᵀ J x = side``, for the stacked blocks J. Forming that product would lose half the digits."""
    R = linalg.qr(np.vstack(blocks), mode="raw", overwrite_a=True, check_finite=False)[1]
    return linalg.cho_solve((R, False), side, check_finite=False)


class _Pair:
    """A limit's slack X and multiplier Λ, in Nesterov and Todd's basis T: ``Tᵀ X T = diag σ``, ``Λ = T diag σ Tᵀ``."""

    def __init__(self, limit: Limit, entries: Entries, guess: Floats, mu: float) -> None:
        self._limit = limit
        self._entries = entries
        self._own = Entries.all(len(limit.bound))
        bound = limit.bound.diagonal() * (guess.diagonal().min() if limit.floating else 1)
        slack = FIRST_SLACK * (bound + (limit.G * limit.G).T @ guess.diagonal())
        self._sigma = np.full(len(slack), np.sqrt(mu))
        self._T = np.diag(np.sqrt(self._sigma / slack))

    @property
    def multiplier(self) -> Floats:
        return self._T * self._sigma @ self._T.T

    def system(self, point: Floats, mu: float) -> tuple[Floats, Floats]:
        """J, by which a move of the point moves X, and the Λ that this μ asks for if the point stays."""
        limit = self._limit
        entries = self._entries
        own = self._own
        T = self._T
        H = limit.G @ T
        first = H[entries.i].T * entries.length / 2
        second = H[entries.j].T
        J = (first[own.i] * second[own.j] + first[own.j] * second[own.i]) * (-limit.sign * own.length[:, None])
        if len(point) > len(entries):
            J = np.column_stack([J, limit.floating * limit.sign * own.vector(T.T @ limit.bound @ T)])
        S = entries.matrix(point[: len(entries)])
        slack = limit.sign * (limit.bound * (point[-1] if limit.floating else 1) - limit.G.T @ S @ limit.G)
        self._residual = T.T @ slack @ T - np.diag(self._sigma)
        self._centre = np.diag(mu / self._sigma)
        return J, own.vector(self._centre - self._residual)

    def aim(self, move: Floats) -> float:
        """Set the moves of X and Λ. Returns the inverse of the share of them that reaches the boundary."""
        primal = self._residual + self._own.matrix(move)
        self._moves = primal, self._centre - np.diag(self._sigma) - primal
        unit = np.sqrt(np.outer(self._sigma, self._sigma))
        return max(-float(linalg.eigvalsh(move / unit)[0]) for move in self._moves)

    def advance(self, length: float) -> None:
        primal, dual = (ridged_cholesky(np.diag(self._sigma) + length * move) for move in self._moves)
        axes, self._sigma, _ = linalg.svd(dual.T @ primal, lapack_driver="gesvd")
        self._T = self._T @ dual @ axes / np.sqrt(self._sigma)


class _SplitKinks:
    """Each kinked entry as a rise less a fall, and its slope's slack below `high` and above `low`, in two rows.

    An infinite slope has infinite slack and a part of 0.
    """

    SIGNS = np.array([[1.0], [-1.0]])

    def __init__(self, slopes: Slopes, unit: Floats, mu: float) -> None:
        self._at = np.flatnonzero(slopes.kinked)
        low = slopes.low[self._at]
        high = slopes.high[self._at]
        self._slope = unit[self._at] * ((low == 0) * 1.0 - (high == 0))
        self._slack = np.array([high - self._slope, self._slope - low])
        self._parts = mu / self._slack

    def system(self, point: Floats, mu: float) -> tuple[Floats, Floats]:
        """The slopes that this μ asks for are ``force + stiffness * move``."""
        self._centre = mu / self._slack
        self._compliance = (self._parts / self._slack).sum(axis=0)
        self._residual = point[self._at] - (self.SIGNS * self._centre).sum(axis=0)
        stiffness, force = np.zeros((2, len(point)))
        stiffness[self._at] = 1 / self._compliance
        force[self._at] = self._slope + self._residual / self._compliance
        return stiffness, force

    def aim(self, move: Floats) -> float:
        """Set the moves of the slopes and parts. Returns the inverse of the share of them that reaches the boundary."""
        self._slope_move = (self._residual + move[self._at]) / self._compliance
        closing = self.SIGNS * self._slope_move / self._slack
        self._growth = self._centre - self._parts + self._parts * closing
        used = self._parts > 0
        return float(np.max(np.r_[closing[used], -self._growth[used] / self._parts[used]], initial=0))

    def advance(self, length: float) -> None:
        self._slope = self._slope + length * self._slope_move
        self._slack = self._slack - length * self.SIGNS * self._slope_move
        self._parts = self._parts + length * self._growth
