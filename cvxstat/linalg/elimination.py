"""Cholesky's factor of a matrix with a large diagonal block, such as a factor's, which is eliminated first.

What is left may have such a block again, as it has for nested factors, or for a slope at each level.
"""

from functools import partial
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from cvxstat.core.arguments import require_memory
from cvxstat.core.clock import require_time
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.core.waiting import interruptibly
from cvxstat.linalg.arrays import Explicit, column_squares, compact, dense, without_zeros
from cvxstat.linalg.factor import LEAST_RIDGE, LONG, Cholesky, Spectrum
from cvxstat.linalg.schur import factor_operations
from cvxstat.linalg.wrappers import lapack

CROWDED = 100  # entries for each column, from which a sparse matrix's factor may fill in
LEAST_FILLED = 500  # columns, from which it may do so however few entries it has
DENSE_COLUMN = 0.1  # the share of entries from which a column is no level of a large factor
FILLED = 0.05  # of a dense factorisation's operations, beyond which a sparse one is slower
LARGEST_FILLED = 10_000  # columns: their dense factor takes some ten seconds, and a few GiB
LEAST_ELIMINATED = 100  # columns: a smaller block is not worth a stage of its own
LEAST_SHARE = 0.2  # of the columns, for the same
DENSE_COPIES = 4  # of the inverse's root, which has a column for each one that is not eliminated
# a singular value of unit equalities, from their Gram matrix, below which one repeats the others
REDUNDANT_IN_GRAM = 1e-6


@record
class InverseRoot:
    """``H⁻¹ = local @ local.T + shared @ shared.T``, where `local` has a sparse column for each eliminated one."""

    local: sparse.csr_array
    shared: Floats

    def times(self, right: Floats) -> Floats:
        """``H⁻¹ right``."""
        total = self.shared @ (self.shared.T @ right)
        return total + self.local @ (self.local.T @ right) if self.local.nnz else total

    @cached_property
    def diagonal(self) -> Floats:
        total = column_squares(self.shared.T)
        return total + column_squares(self.local.T) if self.local.nnz else total

    def entries(self, positions: Indices) -> Floats:
        """``H⁻¹[positions][:, positions]``."""
        shared = self.shared[positions]
        if not self.local.nnz:
            return shared @ shared.T
        local = self.local[positions]
        return shared @ shared.T + (local @ local.T).toarray()

    def forbidden(self, equalities: Floats) -> tuple[Floats, float]:
        """A root of what the inverse loses on the moves with ``equalities @ d = 0``, and the log determinant gains."""
        if not len(equalities):
            return np.zeros((len(self.shared), 0)), 0.0
        moves = self.times(equalities.T)
        spectrum = Spectrum.of_gram(equalities @ moves)
        logs = np.log(spectrum.values[spectrum.values > REDUNDANT_IN_GRAM]).sum() + np.log(spectrum.scale).sum()
        return moves @ spectrum.whitening(REDUNDANT_IN_GRAM), 2 * float(logs)


@record
class Stage:
    """The columns of a diagonal `block`, with its `pivots`; and the `multipliers` that clear it from the `rest`."""

    block: slice
    rest: Indices
    pivots: Floats
    multipliers: Explicit


@record
class Elimination:
    """The `stages`, and the factor of the dense Schur complement that they leave."""

    stages: tuple[Stage, ...]
    last: Cholesky

    @classmethod
    def of(cls, gram: Explicit) -> Self:
        """For a semidefinite matrix. Where that is singular, it has a ridge at the level of rounding."""
        stages, rest = eliminate_within_memory(gram)
        return cls(stages, Cholesky.ridged(dense(rest)))

    @property
    def log_determinant(self) -> float:
        of_last = 2 * np.log(self.last.upper.diagonal() * self.last.scale).sum()
        return float(of_last + sum(np.log(stage.pivots).sum() for stage in self.stages))

    def solve(self, right: Floats) -> Floats:
        """``H⁻¹ right``, for a vector or a matrix."""
        return _solved(self.stages, self.last, right)

    def inverse_root(self) -> InverseRoot:
        last = self.last
        inverse = lapack.dtrtri(last.upper)[0] if len(last.scale) else last.upper
        shared = lifted(self.stages, np.divide(inverse, last.scale[:, None], order="C"))
        return InverseRoot(local_root(self.stages, len(inverse)), shared)


@record
class SparseCholesky:
    """The factor of a large sparse H, with a ridge at the level of rounding. `rcond` is its least pivot."""

    stages: tuple[Stage, ...]
    last: Cholesky | SuperLU
    scale: Floats
    rcond: float

    @classmethod
    def of(cls, gram: sparse.csr_array) -> Self:
        if gram.shape[0] > LONG:
            require_time()
        scale = without_zeros(np.sqrt(np.abs(gram.diagonal())))
        inverse = sparse.diags_array(1 / scale)
        unit = sparse.csr_array(inverse @ gram @ inverse + LEAST_RIDGE * sparse.eye_array(len(scale)))
        # SuperLU's ordering would find the same stages, but beside a dense row it takes quadratic time.
        stages, rest = eliminate(unit, np.ones(len(scale), bool))
        if _fills_in(rest):
            require_factorable(rest)
            rest = dense(rest)
        last = Cholesky.of(rest) if isinstance(rest, np.ndarray) else None
        if last is None:
            last = _sparse_factor(sparse.csc_array(rest))
        pivots = last.root.diagonal() ** 2 if isinstance(last, Cholesky) else last.U.diagonal()
        return cls(stages, last, scale, float(np.concatenate([pivots, *(stage.pivots for stage in stages)]).min()))

    def solve(self, right: Floats) -> Floats:
        """``H⁻¹ right``, for a vector or a matrix."""
        return (_solved(self.stages, self.last, (right.T / self.scale).T).T / self.scale).T


def _sparse_factor(matrix: sparse.csc_array) -> SuperLU:
    work = partial(splu, matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return work() if matrix.shape[0] <= LONG else interruptibly(work, check=require_time).result()


def is_dear_to_factor(gram: Explicit, least: int) -> bool:
    """Whether the Gram matrix of sparse columns fills in on at `least` so many, when its factors are eliminated."""
    if isinstance(gram, np.ndarray):
        return len(gram) >= least
    everything = np.ones(gram.shape[0], bool)
    if (block := _diagonal_block(gram, everything)) is not None:  # whose elimination may itself be dear
        n_left = gram.shape[0] - (block.stop - block.start)
        is_level = np.diff(gram.indptr) < DENSE_COLUMN * gram.shape[0]
        met = np.diff(gram[block][:, is_level].indptr) - 1.0  # each of its levels links all those that it meets
        if n_left >= least and met @ met > CROWDED * n_left:
            return True
    rest = eliminate(gram, everything)[1]
    return rest.shape[0] >= least and _fills_in(rest)


def require_factorable(gram: Explicit) -> None:
    """Refuse the Gram matrix of sparse columns, if it or its factor fills in beyond what can be waited for."""
    if not isinstance(gram, np.ndarray):
        gram = eliminate(gram, np.ones(gram.shape[0], bool))[1]
    if gram.shape[0] > LARGEST_FILLED and _fills_in(gram):
        raise InputError(
            f"This problem needs a factorisation of {gram.shape[0]:,} sparse columns that would fill in, and run for "
            "minutes. A Gaussian or Laplace prior needs none, under bounds or a few other "
            "constraints. Or drop the rarest columns."
        )


def _fills_in(gram: Explicit) -> bool:
    if isinstance(gram, np.ndarray):
        return True
    size = gram.shape[0]
    if size < LEAST_FILLED and gram.nnz < CROWDED * size:
        return False
    return factor_operations(sparse.csr_array(gram + sparse.eye_array(size))) > FILLED * size**3 / 3


def eliminate(gram: Explicit, allowed: Mask) -> tuple[tuple[Stage, ...], Explicit]:
    """The stages that are worth taking among the `allowed` columns, and the Schur complement that they leave."""
    stages = []
    while (block := _diagonal_block(gram, allowed & (gram.diagonal() > 0))) is not None:
        rest = np.delete(np.arange(gram.shape[0]), block)
        pivots = gram.diagonal()[block]
        coupling = compact(gram[block][:, rest])
        multipliers = _by_rows(coupling / pivots[:, None])
        stages.append(Stage(block, rest, pivots, multipliers))
        gram = compact(gram[rest][:, rest] - compact(coupling.T @ multipliers))
        allowed = allowed[rest]
    return tuple(stages), gram


def eliminate_within_memory(gram: Explicit) -> tuple[tuple[Stage, ...], Explicit]:
    """`eliminate` among all the columns, or a refusal if the inverse's root would not fit in memory."""
    size = gram.shape[0]
    stages, rest = eliminate(gram, np.ones(size, bool))
    what = f"Crossing {rest.shape[0]:,} coefficients with {size - rest.shape[0]:,} others"
    advice = "Pool fewer levels in the factors that cross the largest."
    require_memory(8 * DENSE_COPIES * size * rest.shape[0], what, advice)
    return stages, rest


def lifted(stages: tuple[Stage, ...], moves: Floats) -> Floats:
    """Moves of the columns that are left, with those of the eliminated ones that follow them."""
    for stage in reversed(stages):
        moves = _inserted(moves, stage, stage.multipliers @ -moves)
    return moves


def local_root(stages: tuple[Stage, ...], n_left: int) -> sparse.csr_array:
    """A root of the inverse where the columns that are left do not move."""
    local = sparse.csr_array((n_left, 0))
    for stage in reversed(stages):
        own = sparse.diags_array(stage.pivots**-0.5)
        carried = -sparse.csr_array(stage.multipliers) @ local if local.nnz else None
        first = stage.block.start
        local = sparse.block_array([[None, local[:first]], [own, carried], [None, local[first:]]], format="csr")
    return local


def _diagonal_block(gram: Explicit, allowed: Mask) -> slice | None:
    """The longest run of columns of which no two share an entry, if it is worth eliminating."""
    size = gram.shape[0]
    if size < LEAST_ELIMINATED:
        return None
    places = np.arange(size)
    if isinstance(gram, np.ndarray):
        is_shared = np.triu(gram != 0, 1)
        neighbours = np.where(is_shared.any(axis=1), is_shared.argmax(axis=1), size)
    else:
        rows, columns = gram.nonzero()
        neighbours = np.full(size, size)
        np.minimum.at(neighbours, rows[columns > rows], columns[columns > rows])
    ends = np.minimum.accumulate(np.where(allowed, neighbours, places)[::-1])[::-1]
    start = int(np.argmax(ends - places))
    end = min(int(ends[start]), size - 1)  # so that something is left
    return slice(start, end) if end - start >= max(LEAST_ELIMINATED, LEAST_SHARE * size) else None


def _solved(stages: tuple[Stage, ...], last: Cholesky | SuperLU, right: Floats) -> Floats:
    owns = []
    for stage in stages:
        owns.append(right[stage.block])
        right = right[stage.rest] - stage.multipliers.T @ owns[-1]
    solution = last.solve(right)
    for stage, own in zip(reversed(stages), reversed(owns), strict=True):
        solution = _inserted(solution, stage, (own.T / stage.pivots).T - stage.multipliers @ solution)
    return solution


def _inserted(rest: Floats, stage: Stage, own: Floats) -> Floats:
    first = stage.block.start
    return np.concatenate([rest[:first], own, rest[first:]])


def _by_rows(matrix: Explicit) -> Explicit:
    return matrix if isinstance(matrix, np.ndarray) else sparse.csr_array(matrix)
