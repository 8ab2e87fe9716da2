"""Acceleration of a fixed-point iteration (Anderson, 1965; Walker and Ni, 2011)."""

import numpy as np

from cvxstat.core.types import Floats

MEMORY = 10  # past steps that are combined
LARGEST_GROWTH = 4  # of the squared residual, beyond which a jump is taken back
HISTORY_RIDGE = 1e-10  # past steps are often nearly collinear
RESIDUAL_RIDGE = 1e-6  # keeps a jump short while the residual hardly changes
SMALLEST_FLOAT = np.finfo(float).tiny


class Anderson:
    """Anderson acceleration, which falls back on the plain step when a jump makes the residual grow."""

    def __init__(self) -> None:
        self._last: tuple[Floats, Floats] | None = None
        self._count = 0
        self._gram = np.zeros((MEMORY, MEMORY))
        self._least = np.inf

    def next(self, state: Floats, residual: Floats) -> Floats:
        """The state to try after this one."""
        plain = state + residual
        if self._last is None:
            self._moves, self._changes = np.empty((2, MEMORY, len(state)))
            self._last = plain, residual
            return plain
        last_plain, last_residual = self._last
        self._least = min(self._least, float(last_residual @ last_residual))
        if self._count and not residual @ residual <= LARGEST_GROWTH * self._least:
            self._count = 0
            return last_plain

        slot = self._count % MEMORY
        self._count += 1
        self._last = plain, residual
        used = min(self._count, MEMORY)
        self._moves[slot] = plain - last_plain
        self._changes[slot] = residual - last_residual
        self._gram[slot, :used] = self._gram[:used, slot] = self._changes[:used] @ self._changes[slot]

        gram = self._gram[:used, :used]
        ridge = HISTORY_RIDGE * gram.trace() + RESIDUAL_RIDGE * (residual @ residual) + SMALLEST_FLOAT
        weights = np.linalg.solve(gram + ridge * np.eye(used), self._changes[:used] @ residual)
        return plain - weights @ self._moves[:used]
