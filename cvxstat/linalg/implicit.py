"""A Hessian that is known by its products with vectors, since forming or factorising it would cost far more."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field, replace
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg

from cvxstat.core.clock import OutOfTime, is_overdue, require_time
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit, Weights, without_zeros
from cvxstat.linalg.quadratic import NewtonStep, Quadratic, QuickFactor
from cvxstat.linalg.updating import KnownEntries

LinearMap = Callable[[Floats], Floats]

MOST_ITERATIONS = 2000  # of conjugate gradients, for one step
MOST_KNOWN = 2500  # columns, among which the entries are worked out and kept
LARGEST_FACTOR = 5000  # the order of a dense factor that takes a second or two
DENSE_SPEED = 20  # multiplications of a dense factorisation, in the time that a product takes for one
LEAST_REDUCTION = 1e-14  # of the residual: beyond this, conjugate gradients follow their own rounding error


@record
class Products(ABC):
    """A positive semidefinite matrix A. Threads must not share it, since it keeps the entries that were asked for."""

    @property
    @abstractmethod
    def squares(self) -> Floats:
        """Its diagonal."""

    @property
    @abstractmethod
    def patience(self) -> float:
        """How many products cost as much as a factor would. It is infinite if no factor can be afforded."""

    @abstractmethod
    def times(self, d: Floats) -> Floats: ...

    @abstractmethod
    def entries(self, rows: Indices, columns: Indices) -> Floats:
        """``A[rows][:, columns]``."""

    @abstractmethod
    def formed(self) -> Quadratic:
        """A itself."""

    def rough_times(self, d: Floats) -> Floats:
        """``A @ d`` to a few digits, if that is quicker."""
        return self.times(d)

    def form(self, d: Floats) -> float:
        """``d @ A @ d``."""
        return max(float(d @ self.times(d)), 0.0)

    def within(self, positions: Indices) -> LinearMap:
        """Products with ``A[positions][:, positions]``."""

        def times(d: Floats) -> Floats:
            whole = np.zeros(len(self.squares))
            whole[positions] = d
            return self.times(whole)[positions]

        return times

    def preconditioner(self, ridge: Floats) -> LinearMap | None:
        """Roughly the inverse of ``A + diag(ridge)``; None if nothing is better than the diagonal's."""
        return None

    @property
    def most_known(self) -> int:
        """The number of columns up to which their entries serve better than products."""
        return MOST_KNOWN

    @cached_property
    def known(self) -> KnownEntries:
        return KnownEntries(len(self.squares), self.most_known)


@record
class _Submatrix(Products):
    """The rows and columns of the `whole` at some `positions`."""

    whole: Products
    positions: Indices

    @cached_property
    def squares(self) -> Floats:
        return self.whole.squares[self.positions]

    @property
    def patience(self) -> float:
        return self.whole.patience

    @property
    def most_known(self) -> int:
        return self.whole.most_known

    @cached_property
    def _times(self) -> LinearMap:
        return self.whole.within(self.positions)

    def times(self, d: Floats) -> Floats:
        return self._times(d)

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        return self.whole.entries(self.positions[rows], self.positions[columns])

    def formed(self) -> Quadratic:
        if len(self.positions) > LARGEST_FACTOR:
            return self.whole.formed().restricted(self.positions)
        return Quadratic(matrix=self.whole.entries(self.positions, self.positions))

    def within(self, positions: Indices) -> LinearMap:
        return self.whole.within(self.positions[positions])


@record
class ImplicitQuadratic(Quadratic):
    """The `products`, plus any parts that a `Quadratic` may have.

    Steps come from conjugate gradients, until those have cost as much as a factor. A block of a few columns is worked
    out on its own, and whatever needs more forms the `explicit` matrix.
    """

    products: Products = field(kw_only=True)

    is_implicit: ClassVar[bool] = True

    @cached_property
    def _rest(self) -> Quadratic:
        diagonal = np.zeros(len(self.products.squares)) if self.diagonal is None else self.diagonal
        return Quadratic(self.matrix, self.root, diagonal)

    def _with_rest(self, block: Quadratic, positions: Indices | None = None) -> Quadratic:
        if self.matrix is None and self.root is None and self.diagonal is None:
            return block
        return block + (self._rest if positions is None else self._rest.restricted(positions))

    @cached_property
    def _explicit(self) -> Quadratic:
        return self._with_rest(self.products.formed())

    @property
    def explicit(self) -> Quadratic:
        return self._explicit

    def __add__(self, other: Quadratic) -> Quadratic:
        rest = self._rest + other.explicit
        return ImplicitQuadratic(rest.matrix, rest.root, rest.diagonal, products=self.products)

    __radd__ = __add__

    @cached_property
    def norms(self) -> Floats:
        return np.sqrt(self.products.squares + self._rest.norms**2)

    def times(self, d: Floats) -> Floats:
        return self.products.times(d) + self._rest.times(d)

    def form(self, d: Floats) -> float:
        used = np.flatnonzero(d != 0)
        if not self.products.known.holds(used):
            return self.products.form(d) + self._rest.form(d)
        return max(float(self.times_within(used, d[None, used])[0] @ d[used]), 0.0)

    def _learn(self, positions: Indices) -> bool:
        return self.products.known.learn(positions, self.products.entries)

    def times_within(self, free: Indices, moves: Floats) -> Floats:
        if self._learn(free):
            images = self.products.known.times(free, moves)
        else:
            times = self.products.within(free)
            images = np.array([times(move) for move in moves])
        return images + self._rest.times_within(free, moves)

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        source = self.products.known if self._learn(np.union1d(rows, columns)) else self.products
        return source.entries(rows, columns) + self._rest.entries(rows, columns)

    def can_update(self, count: int) -> bool:
        return 0 < count <= self.products.most_known

    def scaled(self, scale: Floats) -> Quadratic:
        return self.explicit.scaled(scale)

    def restricted(self, positions: Indices) -> Quadratic:
        if len(positions) == len(self.norms):
            return self
        if self._learn(positions):
            return self._with_rest(Quadratic(matrix=self.products.known.entries(positions, positions)), positions)
        rest = self._rest.restricted(positions)
        part = _Submatrix(self.products, positions)
        return replace(self, matrix=rest.matrix, root=rest.root, diagonal=rest.diagonal, products=part)

    @cached_property
    def gram(self) -> Explicit:
        return self.explicit.gram

    @cached_property
    def whole_root(self) -> Floats:
        return self.explicit.whole_root

    @cached_property
    def quick_factor(self) -> QuickFactor | None:
        return self.explicit.quick_factor

    def weak_directions(self) -> Floats:
        return self.explicit.weak_directions()

    def newton(self, gradient: Floats, rounding: Weights = 0.0, free: Indices | None = None) -> NewtonStep:
        free = np.arange(len(gradient)) if free is None else free
        step = np.zeros(len(gradient))
        rounding = np.broadcast_to(rounding, len(step))[free]
        updated = self.solve_within(free, -gradient[free]) if len(free) < len(step) else None
        if updated is not None and updated.is_close(rounding):
            step[free] = updated.solution
        elif len(free):
            step[free] = self.restricted(free).step(gradient[free], rounding)
        change = self.times(step)
        return NewtonStep(step, change, max(float(step @ change), 0.0))

    def step(self, gradient: Floats, rounding: Floats, forcing: float = 0.0) -> Floats:
        patience = self.products.patience
        # What a conic term adds is too ill-conditioned for the preconditioner.
        has_factor = "_explicit" in vars(self) or (self.matrix is not None and patience < np.inf)
        if not has_factor:
            step, is_solved = self._iterated(gradient, rounding, forcing, int(min(patience, MOST_ITERATIONS)))
            if is_solved or patience == np.inf or is_overdue():
                return step
        return self.explicit.step(gradient, rounding)

    def _iterated(self, gradient: Floats, rounding: Floats, forcing: float, iterations: int) -> tuple[Floats, bool]:
        """A step by conjugate gradients on unit columns, and whether it is as accurate as was asked."""
        scale = without_zeros(self.norms)
        step = np.zeros(len(gradient))
        if (np.abs(gradient) <= rounding).all() or not np.isfinite(gradient).all():
            return step, True

        def keep(unit_step: Floats) -> None:
            np.divide(unit_step, scale, out=step)
            require_time()

        times = self.products.rough_times if forcing else self.products.times
        inverse = self.products.preconditioner(self._rest.norms**2)
        try:
            _, unfinished = cg(
                _operator(len(step), lambda d: (times(d / scale) + self._rest.times(d / scale)) / scale),
                -gradient / scale,
                rtol=max(forcing, LEAST_REDUCTION),
                atol=float(np.median(rounding / scale)),
                maxiter=max(iterations, 1),
                M=inverse and _operator(len(step), lambda r: inverse(r * scale) * scale),
                callback=keep,
            )
        except OutOfTime:
            unfinished = True
        return (step, not unfinished) if np.isfinite(step).all() else (np.zeros(len(step)), False)


def _operator(size: int, times: LinearMap) -> LinearOperator:
    return aslinearoperator(SimpleNamespace(shape=(size, size), dtype=np.dtype(float), matvec=times))
