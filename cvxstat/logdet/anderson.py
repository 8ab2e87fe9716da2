"""Acceleration of a fixed-point iteration."""

import numpy as np

from cvxstat.core.types import Array

MEMORY = 10  # past steps that are combined


class Anderson:
    """Anderson acceleration, which falls back on the plain step when a jump makes the residual grow."""

    def __init__(self) -> None:
        self._last: tuple[Array, Array] | None = None
        self._count, self._gram, self._least = 0, np.zeros((MEMORY, MEMORY)), np.inf

    def next(self, state: Array, residual: Array) -> Array:
        """The state to try after this one."""
        plain = state + residual
        if self._last is None:
            self._moves, self._changes = np.empty((2, MEMORY, len(state)))
            self._last = plain, residual
            return plain
        last_plain, last_residual = self._last
        self._least = min(self._least, float(last_residual @ last_residual))
        if self._count and not residual @ residual <= 4 * self._least:
            self._count = 0
            return last_plain
        slot, self._count, self._last = self._count % MEMORY, self._count + 1, (plain, residual)
        used = min(self._count, MEMORY)
        self._moves[slot], self._changes[slot] = plain - last_plain, residual - last_residual
        self._gram[slot, :used] = self._gram[:used, slot] = self._changes[:used] @ self._changes[slot]
        gram = self._gram[:used, :used]
        ridge = 1e-10 * gram.trace() + 1e-6 * (residual @ residual) + 1e-300
        return (
            plain - np.linalg.solve(gram + ridge * np.eye(used), self._changes[:used] @ residual) @ self._moves[:used]
        )
