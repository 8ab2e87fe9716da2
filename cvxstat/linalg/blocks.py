"""Passes over a tall matrix by blocks of rows, which stay in the cache and need no copy of the whole."""

from collections.abc import Iterable, Iterator

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import every
from cvxstat.linalg.wrappers import lapack

BLOCK = 32_768  # entries


def row_blocks(n_rows: int, width: int, entries: int = BLOCK) -> Iterator[slice]:
    """Slices that cover the rows, each with about so many `entries`, but tall enough for matrix products to pay."""
    step = max(entries // max(width, 1), min(4 * width, 1000), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def all_finite(values: Floats) -> bool:
    """Whether no entry is NaN or infinite."""
    if values.size <= BLOCK:
        return every(np.isfinite(values))
    stored = values.T if values.flags.f_contiguous else values
    return all(np.isfinite(stored[block]).all() for block in row_blocks(len(stored), values.size // len(stored)))


def triangular_factor(blocks: Iterable[Floats], width: int) -> Floats:
    """The square R of a QR factorisation of the stacked blocks, by Householder reflections. They are not changed."""
    R = np.zeros((width, width), order="F")
    for block in blocks:
        R = lapack.dtpqrt(0, min(width, 4 + width // 8, 32), R, block, overwrite_a=True)[0]
    return R
