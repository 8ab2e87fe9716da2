"""Small operations on NumPy and SciPy arrays alike."""

import numpy as np
from scipy import sparse

from cvxstat.core.types import Array, Floats, Indices, Mask

Explicit = Floats | sparse.csr_array
Selection = Indices | Mask | slice
Weights = Floats | float

EPSILON = float(np.finfo(float).eps)
GRADIENT_ROUNDING = 4 * EPSILON  # of the sum of a gradient's absolute terms, which overstates its error
LARGE = 500**2  # entries: below this, dense arithmetic is quicker however many are 0
FEW_COLUMNS = 0.2  # the share of a matrix's columns up to which it pays to pick them out
FEW_SCATTERED = 0.025  # the same for a matrix that is stored by rows
MOSTLY_ZERO = 0.05  # the share of non-zero entries up to which a sparse factorisation is quicker
SHORT_MASK = 10_000  # entries
OUTLYING = 10  # times the median entry: larger ones do not count towards a typical size


def dense(matrix: Explicit) -> Floats:
    """A dense or sparse matrix as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def is_same_point(first: Array, second: Array) -> bool:
    """Whether two vectors are equal to the last bit, so that what was worked out for one holds for the other."""
    return first is second or first.tobytes() == second.tobytes()


def every(mask: Mask) -> bool:
    """``mask.all()``, in a third of the time for a short one."""
    return b"\0" not in mask.tobytes() if mask.size < SHORT_MASK else bool(mask.all())


def compact(grid: Explicit | list[list[Explicit]]) -> Explicit:
    """A matrix, or a grid of blocks as one: sparse if it is large and mostly 0, and else dense."""
    grid = grid if isinstance(grid, list) else [[grid]]
    blocks = [block for row in grid for block in row]
    entries = sum(block.shape[0] * block.shape[1] for block in blocks)
    if entries > LARGE and sum(block.size for block in blocks) < MOSTLY_ZERO * entries:
        return sparse.block_array([[sparse.csr_array(block) for block in row] for row in grid], format="csr")
    return dense(blocks[0]) if len(blocks) == 1 else np.block([[dense(block) for block in row] for row in grid])


def stacked(blocks: list[Explicit]) -> Explicit:
    """The rows of the blocks, in order."""
    return compact([[block] for block in blocks])


def row_products(fast: sparse.csr_array, slow: sparse.csr_array) -> sparse.csr_array:
    """The Kronecker product of each pair of rows."""
    n_fast = np.diff(fast.indptr).astype(np.int64)
    counts = n_fast * np.diff(slow.indptr)
    starts = np.concatenate([[0], np.cumsum(counts)])
    row = np.repeat(np.arange(len(counts)), counts)
    in_slow, in_fast = np.divmod(np.arange(starts[-1]) - starts[row], n_fast[row])
    in_slow += slow.indptr[row]
    in_fast += fast.indptr[row]
    columns = fast.indices[in_fast] + fast.shape[1] * slow.indices[in_slow].astype(np.int64)
    shape = (len(counts), fast.shape[1] * slow.shape[1])
    return sparse.csr_array((fast.data[in_fast] * slow.data[in_slow], columns, starts), shape=shape)


def column_squares(matrix: Explicit) -> Floats:
    """The sum of squares of each column."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->j", matrix, matrix)
    return (matrix * matrix).sum(axis=0)


def middle(values: Floats) -> Floats:
    """A central entry of each column, from a few rows. Subtracting it is exact where the column's offset is large."""
    sample = values[:: max(len(values) // 32, 1) | 1].copy()
    sample.sort(axis=0)
    return sample[len(sample) // 2]


def robust_size(z: Floats) -> float:
    """A typical entry, whatever the gross outliers."""
    root_mean_square = float(np.sqrt(z @ z / len(z))) if len(z) else 0.0
    if not root_mean_square:
        return 0.0
    sample = np.abs(z[:: len(z) // 2000 + 1])
    sample = sample[sample > 0]
    middle = np.partition(sample, len(sample) // 2)[len(sample) // 2] if len(sample) else np.inf
    return min(root_mean_square, OUTLYING * float(middle))


def without_zeros(sizes: Floats) -> Floats:
    """The sizes of columns. One of zeros has no size of its own, so it takes a typical one."""
    if np.count_nonzero(sizes) == len(sizes):
        return sizes
    return np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1.0)


def product(matrix: Explicit, vector: Floats) -> Floats:
    """``matrix @ vector``. Of a large matrix, it reads only the columns that the vector uses, if they are few."""
    if isinstance(matrix, np.ndarray) and matrix.size > LARGE and vector.ndim == 1:
        used = np.flatnonzero(vector)
        if len(used) < (FEW_COLUMNS if matrix.flags.f_contiguous else FEW_SCATTERED) * len(vector):
            return vector[used] @ matrix.T[used]
    return matrix.dot(vector)


def weighted_sum(values: Floats, weights: Weights) -> float:
    """``Σ weights values``."""
    return float(weights @ values if isinstance(weights, np.ndarray) else weights * np.add.reduce(values))
