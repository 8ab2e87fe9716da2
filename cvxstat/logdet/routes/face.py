"""Newton's equations for the dual, when only some of its entries may move."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cvxstat.core.types import Floats, Mask
from cvxstat.logdet.matrices import Entries, ridged_cholesky
from cvxstat.problems.run import Run

MOST_FACTORED = 6000  # unknowns
SUPPORT_ITERATIONS = 50
MOST_DENSE_VARIABLES = 100  # up to which dense products are always the faster
SPARSE = 0.1  # the share of non-zeros in the precision, up to which sparse products pay
MOST_ITERATIONS = 400
REFINEMENTS = 5  # iterations that correct the rounding error of a factorisation


@dataclass
class Failures:
    """Which ways of solving failed on the last face, which the next one resembles."""

    support_fails: bool = False
    iteration_fails: int = 0  # times in a row


class Face:
    """The dual's Hessian ``D ↦ S D S`` at W, whose inverse is S, on the entries that are `free`.

    To first order, moving W by D moves the precision by ``-S D S``. Newton's step is the D that clears the precision's
    free entries.
    """

    def __init__(self, W: Floats, S: Floats, free: Mask, run: Run, failures: Failures) -> None:
        self._W = W
        self._S = S
        self._free = free
        self._run = run
        n = len(S)
        self._n_free = np.count_nonzero(free) // 2
        self._unknowns = min(self._n_free, n * (n + 1) // 2 - self._n_free)
        # A factorisation's cost in iterations, both counted in multiplications at the speed of BLAS.
        factorisation = self._unknowns**3 / 4 + 300 * self._unknowns**2
        iteration = 2 * n**3 + 100 * n**2 + 1e6
        self._factoring_cost = 4 + factorisation / iteration
        self._is_sparse = n > MOST_DENSE_VARIABLES and n * n - 2 * self._n_free < SPARSE * n * n
        self._failures = failures
        self._weight = free / curvature(S)
        self._solve: Callable[[Floats], Floats] | None = None

    @property
    def is_rigid(self) -> bool:
        """Whether no entry is free."""
        return not self._n_free

    def cleared(self, X: Floats, accuracy: float, calls: int = 1) -> tuple[Floats, Floats]:
        """D on the free entries, and ``X - S D S``, which is 0 there to a relative `accuracy`.

        `calls` is how many such systems the caller has, since they can share one factorisation.
        """
        if (
            self._is_sparse
            and not self._failures.support_fails
            and (found := self._on_support(X, accuracy)) is not None
        ):
            return found
        D = np.zeros_like(X)
        X = X.copy()
        target = accuracy**2 * float(np.vdot(X, X * self._weight))
        if self._unknowns > MOST_FACTORED:
            self._iterate(D, X, target, MOST_ITERATIONS, self._scale)
        elif self._solve or not self._iterated_cheaply(D, X, target, calls):
            self._solve = self._solve or self._factored()
            self._iterate(D, X, target, REFINEMENTS, self._solve)
        return (D + D.T) / 2, (X + X.T) / 2

    def _iterated_cheaply(self, D: Floats, X: Floats, target: float, calls: int) -> bool:
        """Iterate for as long as a factorisation would take, or less after each failure."""
        budget = min(self._factoring_cost / calls, MOST_ITERATIONS) / 4**self._failures.iteration_fails
        done = self._iterate(D, X, target, int(budget), self._scale)
        self._failures.iteration_fails = 0 if done else min(self._failures.iteration_fails + 1, 2)
        return done

    def _on_support(self, X: Floats, accuracy: float) -> tuple[Floats, Floats] | None:
        """The same by conjugate gradients in the few entries y that are not free: ``D = W (unwanted - y) W``.

        They are preconditioned by the whole Hessian's inverse, in whose norm the residual bounds the error in D.
        """
        W = self._W
        S = self._S
        support = Entries.where(~self._free)
        unwanted = X * self._free
        move = W @ unwanted @ W
        residual = support.vector(move)
        energy = np.vdot(move, unwanted)
        y = np.zeros(len(support))
        direction = np.zeros(len(support))
        size = np.inf
        for _ in range(SUPPORT_ITERATIONS):
            preconditioned = support.sandwich(S, residual)
            previous = size
            size = float(residual @ preconditioned)
            if size <= accuracy**2 * energy or self._run.expired:
                change = support.matrix(y) - unwanted
                D = -(W @ change @ W)
                return (D + D.T) / 2 * self._free, X + change
            direction = preconditioned + size / previous * direction
            product = support.sandwich(W, direction)
            if not ((bend := direction @ product) > 0 and energy > 0):
                break
            y = y + size / bend * direction
            residual = residual - size / bend * product
            energy = energy - size**2 / bend
        self._failures.support_fails = True  # as it does on strong correlation
        return None

    def _scale(self, X: Floats) -> Floats:
        return X * self._weight

    def _iterate(
        self, D: Floats, X: Floats, target: float, budget: int, precondition: Callable[[Floats], Floats]
    ) -> bool:
        """Preconditioned conjugate gradients, in place. Whether there is no more to do."""
        direction = np.zeros_like(X)
        size = np.inf
        for step in range(budget + 1):
            scaled = self._scale(X)
            if np.vdot(X, scaled) <= target or self._run.expired:
                return True
            if step == budget:
                break
            scaled = scaled if precondition == self._scale else precondition(X)
            previous = size
            size = float(np.vdot(X, scaled))
            direction *= size / previous
            direction += scaled
            product = self._S @ direction @ self._S
            if not (size > 0 and (bend := np.vdot(direction, product)) > 0):
                break
            D += size / bend * direction
            X -= size / bend * product
        return False

    def _factored(self) -> Callable[[Floats], Floats]:
        """A direct solver, in the free entries or in the precision's other entries, whichever are fewer."""
        W = self._W
        in_free = self._n_free == self._unknowns
        entries = Entries.where(self._free if in_free else ~self._free)
        factor = ridged_cholesky(entries.kronecker(self._S if in_free else W))

        def solve(X: Floats) -> Floats:
            return entries.matrix(linalg.cho_solve((factor, True), entries.vector(X), check_finite=False))

        def through_the_others(X: Floats) -> Floats:
            X = X * self._free
            D = W @ (X - solve(W @ X @ W)) @ W
            return (D + D.T) / 2 * self._free

        return solve if in_free else through_the_others


def curvature(S: Floats) -> Floats:
    """The diagonal of the Hessian ``D ↦ S D S``, for the entries off the diagonal."""
    return np.outer(S.diagonal(), S.diagonal()) + S * S
