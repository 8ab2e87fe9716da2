"""The Hessian of a quadratic model, in whichever form keeps its digits and its sparsity."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from cvxstat.core.clock import require_time
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import (
    Explicit,
    Weights,
    column_squares,
    compact,
    dense,
    product,
    stacked,
)
from cvxstat.linalg.elimination import SparseCholesky
from cvxstat.linalg.factor import WELL_CONDITIONED, Cholesky, Spectrum, gram_root
from cvxstat.linalg.updating import ProximalSolution, UpdatedCholesky

LARGEST_SUM_OF_ROOTS = 2000  # parameters, up to which ill-conditioned columns are factorised in each partition
LARGEST_WOODBURY = 4000  # rows: the system that replaces H is dense, and of this order
LARGEST_SINGULAR = 5000  # columns
LONG_SVD = 1000  # columns, from which a decomposition is not begun when time is out
LEAST_UPDATED = 100  # parameters, below which a fresh factor is as quick
MOST_PER_ROW = 2  # columns for each row of a root, beyond which a system in the rows is quicker
NEAR_NULL_PROBES = 8  # the null directions sought in a large sparse H; a few are enough to name columns


@record
class NewtonStep:
    """The `step` d that minimises ``gradient @ d + d @ H @ d / 2``, with ``change = H d`` and ``decrement = d H d``."""

    step: Floats
    change: Floats
    decrement: float


@record
class Quadratic:
    """``H = matrix + root.T @ root + diag(diagonal)``, where any part may be absent.

    A `root` stands for data that are wide, so that H would be too large, or ill-conditioned, so that forming H would
    lose the digits that matter. If H `is_regularized`, a ridge has been added, and Cholesky's factor always serves.
    """

    matrix: Explicit | None = None
    root: Explicit | None = None
    diagonal: Floats | None = None
    is_regularized: bool = False

    is_implicit: ClassVar[bool] = False

    def __add__(self, other: "Quadratic") -> "Quadratic":
        matrices = [part for part in (self.matrix, other.matrix) if part is not None]
        roots = [part for part in (self.root, other.root) if part is not None]
        diagonals = [part for part in (self.diagonal, other.diagonal) if part is not None]
        total = Quadratic(
            sum(matrices[1:], matrices[0]) if matrices else None,
            stacked(roots) if len(roots) > 1 else next(iter(roots), None),
            sum(diagonals[1:], diagonals[0]) if diagonals else None,
        )
        if roots and not matrices and diagonals:  # spares a pass over the root, which each ridge of a path shares
            vars(total)["norms"] = np.sqrt(self.norms**2 + other.norms**2)
        return total

    @property
    def explicit(self) -> "Quadratic":
        """The same H, with no part that is known only by its products."""
        return self

    def times(self, d: Floats) -> Floats:
        """``H @ d``."""
        total = np.zeros(len(d)) if self.diagonal is None else self.diagonal * d
        if self.matrix is not None:
            total += self.matrix @ d
        if self.root is not None:
            total += product(self.root, d) @ self.root
        return total

    def times_each(self, moves: Floats) -> Floats:
        """``moves @ H``, for a vector or for rows."""
        if moves.ndim == 1:
            return self.times(moves)
        if self.is_implicit or self.root is not None:
            return self.times_within(np.arange(moves.shape[1]), moves)
        total = np.zeros(moves.shape) if self.matrix is None else moves @ self.matrix
        return total if self.diagonal is None else total + moves * self.diagonal

    def times_within(self, free: Indices, moves: Floats) -> Floats:
        """``moves @ H[free, free]``."""
        total = np.zeros(moves.shape) if self.diagonal is None else moves * self.diagonal[free]
        if self.matrix is not None:
            whole = np.zeros((len(moves), self.matrix.shape[0]))
            whole[:, free] = moves
            total += (whole @ self.matrix)[:, free]
        if self.root is not None:
            columns = self.root.T[free]
            total += (columns @ (moves @ columns).T).T
        return total

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        """``H[rows][:, columns]``."""
        is_square = np.array_equal(rows, columns)
        if self.root is None:
            block = np.zeros((len(rows), len(columns)))
        else:
            picked = self.root.T[rows]  # a product with itself costs half as much
            block = dense(picked @ (picked if is_square else self.root.T[columns]).T)
        if self.matrix is not None:
            block += dense(self.matrix[columns][:, rows]).T
        if self.diagonal is not None:
            row, column = np.diag_indices(len(rows)) if is_square else (rows[:, None] == columns).nonzero()
            block[row, column] += self.diagonal[rows[row]]
        return block

    @cached_property
    def _updated_factor(self) -> UpdatedCholesky:
        return UpdatedCholesky(replace(self).entries, self.norms)  # a copy, so that no cycle holds the memory

    def can_update(self, count: int) -> bool:
        """Whether, for blocks of so many columns, updating one dense factor is quicker than making a fresh one."""
        is_dense = all(isinstance(part, np.ndarray) for part in (self.matrix, self.root) if part is not None)
        is_narrow = self.root is None or count <= MOST_PER_ROW * self.root.shape[0]
        return is_dense and is_narrow and len(self.norms) >= LEAST_UPDATED and count > 0

    def solve_within(self, free: Indices, right: Floats) -> ProximalSolution | None:
        """``H[free, free]⁻¹ right``, by updating the factor of the last call; None where that is not safe or quick."""
        return self._updated_factor.solve(free, right) if self.can_update(len(free)) else None

    def form(self, d: Floats) -> float:
        """``d @ H @ d``."""
        value = 0.0 if self.diagonal is None else self.diagonal @ d**2
        if self.matrix is not None:
            value += max(d.dot(self.matrix.dot(d)), 0.0)
        if self.root is not None:
            value += np.square(product(self.root, d)).sum()
        return float(value)

    @cached_property
    def norms(self) -> Floats:
        """The square roots of H's diagonal."""
        parts = [] if self.diagonal is None else [self.diagonal]
        if self.matrix is not None:
            parts.append(np.abs(self.matrix.diagonal()))
        if self.root is not None:
            parts.append(column_squares(self.root))
        return np.sqrt(sum(parts[1:], parts[0]))

    def scaled(self, scale: Floats) -> "Quadratic":
        """``diag(scale) @ H @ diag(scale)``."""
        return Quadratic(
            None if self.matrix is None else _stored_by_rows(self.matrix * scale * scale[:, None]),
            None if self.root is None else _stored_by_rows(self.root * scale),
            None if self.diagonal is None else self.diagonal * scale**2,
        )

    def restricted(self, positions: Indices) -> "Quadratic":
        """The rows and columns of H at these positions, which are in order and distinct."""
        if len(positions) == len(self.norms):
            return self
        matrix = self.matrix
        if isinstance(matrix, np.ndarray):
            matrix = matrix.take(positions, axis=0).take(positions, axis=1)
        elif matrix is not None:
            matrix = compact(matrix[positions][:, positions])
        return Quadratic(
            matrix,
            None if self.root is None else self.root[:, positions],
            None if self.diagonal is None else self.diagonal[positions],
            self.is_regularized,
        )

    @cached_property
    def gram(self) -> Explicit:
        """H itself."""
        parts = [] if self.matrix is None else [self.matrix]
        if self.root is not None:
            parts.append(compact(self.root.T @ self.root))
        if self.diagonal is not None:
            stays_sparse = not any(isinstance(part, np.ndarray) for part in parts)
            parts.append(compact(sparse.diags_array(self.diagonal)) if stays_sparse else np.diag(self.diagonal))
        return sum(parts[1:], parts[0])

    @cached_property
    def whole_root(self) -> Floats:
        """A dense R with ``H = R.T @ R``."""
        parts = [] if self.root is None else [dense(self.root)]
        if self.matrix is not None:
            parts.append(gram_root(dense(self.matrix)))
        if self.diagonal is not None:
            parts.append(np.diag(np.sqrt(self.diagonal))[self.diagonal > 0])
        return np.vstack(parts)

    @cached_property
    def quick_factor(self) -> "QuickFactor | None":
        """A factor that does not reveal the rank; None if H is plainly singular."""
        root, diagonal = self.root, self.diagonal
        if root is not None and self.matrix is None and root.shape[0] < min(root.shape[1], LARGEST_WOODBURY):
            return None if diagonal is None else Woodbury.of(root, diagonal)
        gram = self.gram
        return Cholesky.of(gram, norms=self.norms) if isinstance(gram, np.ndarray) else SparseCholesky.of(gram)

    @cached_property
    def is_well_conditioned(self) -> bool:
        return self.quick_factor is not None and self.quick_factor.rcond > WELL_CONDITIONED

    @property
    def _trusted_factor(self) -> "QuickFactor | None":
        """The quick factor, unless a step needs the spectrum to keep its digits."""
        factor = self.quick_factor
        return factor if self.is_well_conditioned or self.is_regularized or isinstance(factor, SparseCholesky) else None

    @cached_property
    def spectrum(self) -> Spectrum:
        if len(self.norms) > LONG_SVD:
            require_time()
        return Spectrum.of_gram(dense(self.gram)) if self.root is None else Spectrum.of_root(self.whole_root)

    def can_solve(self, count: int) -> bool:
        """Whether a step in so many columns is affordable. For a singular H, it needs a square of that order."""
        if self.root is None or self.matrix is not None or self.diagonal is not None:
            return True
        return count <= max(self.root.shape[0], LARGEST_SINGULAR)

    def newton(self, gradient: Floats, rounding: Weights = 0.0, free: Indices | None = None) -> NewtonStep:
        """The Newton step, in the `free` coordinates if they are given. `rounding` is the gradient's rounding error."""
        if free is None or len(free) == len(gradient):
            if (factor := self._trusted_factor) is not None:
                step = factor.solve(-gradient)
                return NewtonStep(step, -gradient, max(-float(gradient @ step), 0.0))
            free = np.arange(len(gradient))
        step = np.zeros(len(gradient))
        if not len(free):
            return NewtonStep(step, np.zeros(len(gradient)), 0.0)
        updated = self.solve_within(free, -gradient[free]) if len(free) < len(step) else None
        if updated is not None and updated.is_close(np.broadcast_to(rounding, gradient.shape)[free]):
            step[free] = updated.solution
            change = self.times(step)
            return NewtonStep(step, change, max(float(step @ change), 0.0))
        part = self.restricted(free)
        if (factor := part._trusted_factor) is not None:
            step[free] = -factor.solve(gradient[free])
            return NewtonStep(step, self.times(step), max(-float(gradient @ step), 0.0))
        spectrum = part.spectrum
        coordinates = -spectrum.coordinates(gradient[free], np.broadcast_to(rounding, gradient.shape)[free])
        step[free] = spectrum.direction(coordinates)
        if self.root is None or spectrum.left is None:
            change = self.times(step)
        else:
            # The step can be long, and ``root @ step`` would lose to cancellation what the coordinates still hold.
            image = spectrum.left[: self.root.shape[0]] @ coordinates
            change = image @ self.root + Quadratic(self.matrix, None, self.diagonal).times(step)
        change[free] = -gradient[free]
        return NewtonStep(step, change, float(coordinates @ coordinates))

    def step(self, gradient: Floats, rounding: Floats, forcing: float = 0.0) -> Floats:
        """The Newton step alone. If it is found by iteration, it may leave the share `forcing` of the gradient."""
        factor = self._trusted_factor
        return self.newton(gradient, rounding).step if factor is None else factor.solve(-gradient)

    def weak_directions(self) -> Floats:
        """As columns, directions among which lie those that H does not see: none, if it is well conditioned."""
        n = len(self.norms)
        if self.is_well_conditioned:
            return np.zeros((n, 0))
        factor = self.quick_factor
        if not isinstance(factor, SparseCholesky):
            return self.spectrum.null_space(WELL_CONDITIONED**0.5)
        # Inverse iteration, in which the factor's ridge magnifies the null space above all else.
        probes = np.random.default_rng(0).normal(size=(n, NEAR_NULL_PROBES))
        for _ in range(2):
            probes = np.linalg.qr(factor.solve(probes * factor.scale[:, None]) * factor.scale[:, None])[0]
        return probes / factor.scale[:, None]


@record
class SumOfRoots:
    """A sum of Hessians that are given by their roots. Its own `root` never has more rows than columns."""

    root: Floats

    @classmethod
    def of(cls, root: Floats) -> Self:
        return cls(np.asarray(np.linalg.qr(root, mode="r")))

    def __add__(self, other: "SumOfRoots") -> "SumOfRoots":
        return SumOfRoots.of(np.vstack([self.root, other.root]))

    @property
    def quadratic(self) -> Quadratic:
        return Quadratic(root=self.root)


@record
class Woodbury:
    """Solves with ``root.T @ root + diag(diagonal)`` through a system in the rows, of which there are fewer.

    The few `free` columns, whose diagonal is 0, are eliminated last.
    """

    root: Explicit
    inverse_diagonal: Floats
    free: Indices
    kernel: Cholesky
    free_block: Cholesky
    rcond: float

    @classmethod
    def of(cls, root: Explicit, diagonal: Floats) -> Self | None:
        free = np.flatnonzero(diagonal == 0)
        if len(free) > root.shape[0]:
            return None
        inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
        scaled = root * np.sqrt(inverse)
        system = dense(scaled @ scaled.T) + np.eye(root.shape[0])
        kernel = Cholesky.of(system)
        columns = dense(root[:, free])
        free_block = kernel and Cholesky.of(columns.T @ kernel.solve(columns))
        if kernel is None or free_block is None:
            return None
        # The last step of `solve` cancels by a factor of the system's size.
        return cls(root, inverse, free, kernel, free_block, min(free_block.rcond, len(system) / system.trace()))

    def solve(self, right: Floats) -> Floats:
        columns = dense(self.root[:, self.free])
        inverse = self.inverse_diagonal if right.ndim == 1 else self.inverse_diagonal[:, None]
        image = self.kernel.solve(self.root @ (inverse * right))
        free_part = self.free_block.solve(right[self.free] - columns.T @ image)
        image += self.kernel.solve(columns @ free_part)
        solution = inverse * (right - self.root.T @ image)
        solution[self.free] = free_part
        return solution

    def residuals(self, responses: Floats) -> Floats:
        """Those of the ridge regression, on the root's columns, of each column of `responses`."""
        columns = dense(self.root[:, self.free])
        return self.kernel.solve(responses - columns @ self.free_block.solve(self.kernel.solve(columns).T @ responses))


QuickFactor = Cholesky | SparseCholesky | Woodbury


def _stored_by_rows(matrix: Explicit) -> Explicit:
    return matrix if isinstance(matrix, np.ndarray) else sparse.csr_array(matrix)
