"""Projected gradient and Newton steps on the dual: maximise ``log det(Y + K)`` over the penalty's box of slopes K.

The dual is the side to work on. Strong correlation gives the primal a few very stiff directions, which any change to
the set of zeros disturbs, while it gives the dual a few soft ones. Every step is scaled by the precision's diagonal,
so units do not matter.

The dual and its gradient steps are those of Duchi, Gould and Koller (2008), and the Newton steps on a face of the box
those of Bertsekas (1982).
"""

import numpy as np

from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.descent import SUFFICIENT_DECREASE, backtrack
from cvxstat.logdet.matrices import cholesky, inverse, log_det, trace_of_product
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.routes.face import Face, Failures, curvature
from cvxstat.problems.run import Run

GRADIENT_STEPS = 10  # before each Newton step
MOST_STEPS = 500
SHRINK = 0.3  # of the ridge, from one stage to the next
WELL_INSIDE = 0.05  # the least eigenvalue of a standardised start that needs no ridge
NEWTON_GAP = 0.1  # a gap from which Newton's steps need little help
EARLY_ACCURACY = 0.1  # the relative accuracy of Newton's equations, far from the optimum
LEAST_DUAL_GAIN = 1e-3  # the share of the target gap below which a gain in the dual counts as none
MOST_STALLS = 5
LOG_DET_ERROR = 1e-15  # of a log-determinant, for each unit of ``Σ S_ii W_ii``
OFFSET_ERROR = 1e-9  # the relative error of an offset, which comes from a conic solver


class Ascent:
    """A dual point ``W = Y + normal + ridge + K``, which is positive definite, and its inverse S.

    K lies in `box`. The caller's constraints supply their `normal`, and add `offset` to the dual's value. The
    diagonal `ridge` makes any start definite, and `ease` takes it off in stages.
    """

    def __init__(self, Y: Floats, box: Slopes, variances: Floats, run: Run, warm: Floats | None = None) -> None:
        self.Y = Y
        self.box = box
        self._run = run
        self._variances = variances
        self.normal: Floats | float = 0.0
        self.offset = 0.0
        self.ridge = 0.0
        self._stride = 0.5
        self._base = Y
        self._failures = Failures()
        if warm is None or not self._move_to(box.shrunk(warm - Y)):
            self._start_cold()

    @property
    def W(self) -> Floats:
        return self._base + self.K

    @property
    def value(self) -> float:
        return log_det(self._factor) + self.offset

    def release(self, mask: Mask) -> None:
        """Hand the slopes on some entries to the caller, as its normal."""
        self.box = self.box.without(mask)
        self._rebase(self.K * ~mask, self.K * mask, 0.0, self.ridge)

    def adopt(self, K: Floats, normal: Floats, offset: float) -> None:
        """Move to another dual point, if it is positive definite and, unless there is a ridge, better."""
        self._rebase(K, normal, offset, 0.0, -np.inf if self.ridge else self.value)

    def ease(self) -> bool:
        """Shrink or drop the ridge. False if rounding error forbids it."""
        ridge = self.ridge
        W = self.W
        for spare, remaining in (1.5, 0.0), (1 - SHRINK / 2, SHRINK):
            if cholesky(W - np.diag(spare * ridge * self._variances)) is not None:
                return self._rebase(self.K, self.normal, self.offset, remaining * ridge)
        # Y is semidefinite, so any point between it and W is definite.
        return self._rebase(SHRINK * self.K, SHRINK * self.normal, SHRINK * self.offset, SHRINK * ridge)

    def climb(self, steps: int = GRADIENT_STEPS) -> None:
        """Gradient steps of Barzilai and Borwein's length, which may fall back as far as the value at the start."""
        weight = np.outer(self.S.diagonal(), self.S.diagonal())
        floor = self.value
        for _ in range(steps):
            K = self.K
            S = self.S
            if self._run.expired or not self._search(self._stride * S / weight, floor):
                break
            move = self.K - K
            bend = float(np.vdot(move, S - self.S))
            if not bend > self._rounding() ** 2:
                break
            self._stride = float(np.vdot(move, move * weight)) / bend

    def settle(self, target: float) -> Floats:
        """Iterate until the gap per variable is below `target` or stalls. Returns the best sparse precision."""
        n = len(self.Y)
        best = None
        least = np.inf
        accuracy = EARLY_ACCURACY
        steps = GRADIENT_STEPS // 2
        stalls = 0
        for _ in range(MOST_STEPS):
            before = self.value
            self.climb(steps)
            _, move, X = self.newton_step(accuracy)
            self._search(move, self.value)
            gain = self.value - before
            gap = self.gap(X)
            self._run.step(gap / n)
            if gain <= max(
                self._rounding(), LEAST_DUAL_GAIN * target * n
            ):  # the dual is there, and only the precision lags
                accuracy = accuracy * EARLY_ACCURACY**2
                stalls = stalls + (gap >= least / 2)
            elif gap < min(least / 5, NEWTON_GAP):  # the face is nearly right
                accuracy = min(accuracy, EARLY_ACCURACY**2)
                steps = 1
            else:
                accuracy = EARLY_ACCURACY
                steps = GRADIENT_STEPS
            if gap < least:
                best = X
                least = gap
            if least <= target * n or stalls > MOST_STALLS or self._run.expired:
                break
        return self.S if best is None else best

    def newton_step(self, accuracy: float) -> tuple[Face, Floats, Floats]:
        """The face on which K lies, K's step on it, and the precision that the step predicts, with its exact zeros."""
        K = self.K
        S = self.S
        trial = K + S / curvature(S)
        held = (trial >= self.box.high) | (trial <= self.box.low)
        move = (self.box.clip(trial) - K) * held
        face = Face(self.W, S, ~held, self._run, self._failures)
        free_move, X = face.cleared(S - S @ move @ S if move.any() else S, accuracy)
        return face, move + free_move, self.box.allowed(np.where(held, X, 0.0))

    def gap(self, X: Floats) -> float:
        """The duality gap at the precision X, with the normal and the ridge as a part of Y."""
        if (factor := cholesky(X)) is None:
            return np.inf
        mismatch = trace_of_product(X, factor, self.W, self._factor) - log_det(factor) - log_det(self._factor) - len(X)
        return mismatch + self.box.value(X) - float(np.vdot(self.K, X))

    def advance(self, move: Floats, normal: Floats, offset: float) -> float:
        """Go towards ``K + move`` and a new normal and offset, as far as raises the dual. Returns that share."""
        K = self.K
        old_normal = self.normal
        old_offset = self.offset
        value = self.value
        allowance = self._rounding() + OFFSET_ERROR * (abs(offset) + len(K))

        def attempt(length: float) -> float | None:
            trial = self.box.clip(K + length * move), old_normal + length * (normal - old_normal)
            has_moved = self._rebase(*trial, old_offset + length * (offset - old_offset), self.ridge, value - allowance)
            return length if has_moved else None

        return backtrack(attempt) or 0.0

    def _start_cold(self) -> None:
        """From the slopes that cancel most of Y, where those leave it nearly definite."""
        K = self.box.clip(-self.Y)
        if cholesky(self.Y + K - np.diag(WELL_INSIDE * self._variances)) is not None:
            self._move_to(K)
        elif cholesky(self.Y + K + np.diag(SHRINK / 2 * self._variances)) is not None:
            self._rebase(K, 0.0, 0.0, SHRINK)
        else:
            # No eigenvalue of an indefinite correlation matrix is as low as -2n.
            zero = np.zeros_like(K)
            if not self._rebase(zero, 0.0, 0.0, 1.0):
                self._rebase(zero, 0.0, 0.0, 2.0 * len(K))

    def _rounding(self) -> float:
        """The error in a log-determinant."""
        return LOG_DET_ERROR * float(self.S.diagonal() @ self._base.diagonal())

    def _search(self, move: Floats, floor: float) -> bool:
        """Take the longest of the projected steps 1, 1/2, 1/4, ... that ends far enough above `floor`."""
        floor -= self._rounding()

        def attempt(length: float) -> float | None:
            K = self.box.clip(self.K + length * move)
            predicted = max(float(np.vdot(self.S, K - self.K)), 0)
            return length if self._move_to(K, floor + SUFFICIENT_DECREASE * predicted) else None

        return backtrack(attempt) is not None

    def _move_to(self, K: Floats, floor: float = -np.inf) -> bool:
        factor = cholesky(self._base + K)
        if factor is None or log_det(factor) + self.offset < floor:
            return False
        self.K = K
        self._factor = factor
        self.S = inverse(factor)
        return True

    def _rebase(self, K: Floats, normal: Floats | float, offset: float, ridge: float, floor: float = -np.inf) -> bool:
        old = self._base, self.offset
        self._base = self.Y + normal + np.diag(ridge * self._variances)
        self.offset = offset
        if not self._move_to(K, floor):
            self._base, self.offset = old
            return False
        self.normal = normal
        self.ridge = ridge
        return True
