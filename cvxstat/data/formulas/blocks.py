"""The columns of a formula's terms. A large factor stays as its codes, and a small model is one dense array."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cvxstat.core.arguments import require_memory
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats, Indices
from cvxstat.data.formulas.codings import Coding, Factor, Numeric
from cvxstat.data.formulas.formulaic_adapter import full_rank_layout
from cvxstat.data.formulas.sources import Product, Source
from cvxstat.linalg.arrays import row_products
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import Codes, Dense, Matrix, Sparse, side_by_side

SMALL_MODEL = 1_000_000  # entries, up to which dense products are as quick as any
_BYTES_PER_COLUMN = 500  # for its name, and its entries in the vectors that any fit needs
_BYTES_PER_ENTRY = 48  # of a sparse product, with its working arrays
_ADVICE = "Drop interactions of factors with many levels, or absorb such factors, as in 'y ~ x | firm'."

# What each coding reads from some rows: numbers as rows × columns, or a factor's codes.
Reading = Array
Readings = Mapping[Coding, Reading]


@record
class Part:
    """One expression's share of a block. `matrix` is a factor's contrasts; `kept` are the numeric columns in use."""

    coding: Coding
    names: tuple[str, ...]
    matrix: csr_array | None = None
    kept: list[int] | None = None

    @cached_property
    def column_of_level(self) -> Indices | None:
        """For a coding by indicators, each level's column, or -1 for the reference level."""
        if self.matrix is None:
            return None
        entries = np.diff(self.matrix.indptr)
        if entries.max() > 1 or (self.matrix.data != 1).any():
            return None
        columns = np.full(len(entries), -1, dtype=np.intp)
        columns[entries > 0] = self.matrix.indices
        return columns

    def dense(self, reading: Reading) -> Floats:
        if self.matrix is None:
            return reading if self.kept is None else reading[:, self.kept]
        if len(reading) >= self.matrix.shape[0]:
            return self.matrix.toarray()[reading]
        return self.matrix[reading].toarray()

    def sparse(self, reading: Reading) -> csr_array:
        return csr_array(self.dense(reading)) if self.matrix is None else self.matrix[reading]

    def entries(self, reading: Reading) -> Indices:
        """The number of non-zero entries in each row."""
        return np.count_nonzero(reading, axis=1) if self.matrix is None else np.diff(self.matrix.indptr)[reading]


@record
class ColumnBlock:
    """All products of one column from each part, the first part's varying fastest. They belong to one term."""

    term: str
    parts: tuple[Part, ...]

    @property
    def width(self) -> int:
        return math.prod(len(part.names) for part in self.parts)

    @property
    def is_pooled(self) -> bool:
        coding = self.parts[0].coding
        return isinstance(coding, Factor) and coding.pooled_as is not None

    @property
    def names(self) -> list[str]:
        if self.is_pooled:
            return [f"{self.term}[{level}]" for level in self.parts[0].names]
        choices = itertools.product(*(part.names for part in reversed(self.parts)))
        return [":".join(reversed(choice)) for choice in choices]

    @property
    def has_factor(self) -> bool:
        return any(part.matrix is not None for part in self.parts)

    def dense(self, readings: Readings, rows: slice = slice(None)) -> Floats:
        return reduce(_dense_products, (part.dense(readings[part.coding][rows]) for part in self.parts))

    def sparse(self, readings: Readings) -> csr_array:
        return reduce(row_products, (part.sparse(readings[part.coding]) for part in self.parts))

    def compact(self, readings: Readings) -> Matrix:
        """The block without its zeros."""
        if all(p.column_of_level is not None or (p.matrix is None and len(p.names) == 1) for p in self.parts):
            return self._codes(readings)
        entries = reduce(np.multiply, (part.entries(readings[part.coding]).astype(float) for part in self.parts))
        require_memory(_BYTES_PER_ENTRY * entries.sum(), f"The term {self.term!r}", _ADVICE)
        return Sparse(self.sparse(readings))

    def _codes(self, readings: Readings) -> Codes:
        codes: Indices | None = None
        values: Floats | None = None
        stride = 1
        for part in self.parts:
            reading = readings[part.coding]
            if part.column_of_level is None:
                column = part.dense(reading)[:, 0]
                values = column.copy() if values is None else values * column
                continue
            # A reference level pushes the code past the last column, whatever the other factors add.
            steps = np.where(part.column_of_level < 0, self.width, stride * part.column_of_level)[reading]
            codes = steps if codes is None else np.minimum(codes + steps, self.width)
            stride *= len(part.names)
        assert codes is not None
        return Codes(codes, self.width, values)


def _dense_products(fast: Floats, slow: Floats) -> Floats:
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(fast), -1)


def assemble(blocks: Sequence[ColumnBlock], readings: Readings, n_rows: int) -> Matrix:
    """The blocks side by side: as one array if that is small, or if factors give at most half of the columns.

    Pooled terms, which come last, are always codes.
    """
    if pooled := [block.compact(readings) for block in blocks if block.is_pooled]:
        return side_by_side([assemble(blocks[: -len(pooled)], readings, n_rows), *pooled])
    width = sum(block.width for block in blocks)
    factor_width = sum(block.width for block in blocks if block.has_factor)
    if n_rows * width <= SMALL_MODEL or 2 * factor_width <= width:
        return Dense(dense_matrix(blocks, readings, n_rows))
    matrices: list[Matrix] = []
    for has_factor, run in itertools.groupby(blocks, key=lambda block: block.has_factor):
        if has_factor:
            matrices += [block.compact(readings) for block in run]
        else:
            matrices.append(Dense(dense_matrix(list(run), readings, n_rows)))
    return side_by_side(matrices)


def dense_matrix(blocks: Sequence[ColumnBlock], readings: Readings, n_rows: int) -> Floats:
    """The blocks side by side, as a new array."""
    edges = np.cumsum([0, *(block.width for block in blocks)]).tolist()
    require_memory(8 * n_rows * edges[-1], f"The formula's {edges[-1]:,} columns", "Drop terms, or use fewer rows.")
    values = np.empty((n_rows, edges[-1]))
    for rows in row_blocks(n_rows, edges[-1], SMALL_MODEL // 8):
        for block, (start, end) in zip(blocks, itertools.pairwise(edges), strict=True):
            values[rows, start:end] = block.dense(readings, rows)
    return values


def plan_blocks(
    terms: Sequence[Product], codings: Mapping[Source, Coding], has_constant: bool
) -> tuple[ColumnBlock, ...]:
    """The blocks of some terms, with a factor's constant left out wherever earlier columns already span it.

    Smooth terms come last, each with its curve as its first part.
    """
    number = {source: index for index, source in enumerate(codings)}
    numbered = tuple(tuple(number[source] for source in term.sources) for term in terms)
    in_order = list(codings.values())
    spans = tuple(coding.spans_intercept for coding in in_order)
    parts: dict[tuple[int, bool], Part] = {}
    blocks = []
    for term, layouts in zip(terms, full_rank_layout(numbered, spans, has_constant), strict=True):
        for layout in layouts:
            parts |= {key: part_of(in_order[key[0]], key[1]) for key in layout if key not in parts}
            own = sorted((parts[key] for key in layout), key=lambda part: not part.coding.expression.is_smooth)
            block = ColumnBlock(term.name, tuple(own))
            require_memory(_BYTES_PER_COLUMN * block.width, f"The {block.width:,} columns of {term.name!r}", _ADVICE)
            blocks.append(block)
    blocks.sort(key=lambda block: any(part.coding.expression.is_smooth for part in block.parts))
    return tuple(block for block in blocks if block.width)


def part_of(coding: Coding, reduced: bool) -> Part:
    """The columns of a coding, without the constant if they are `reduced`."""
    if isinstance(coding, Numeric) and coding.is_boolean and not reduced:
        coding = Factor(coding.expression, pd.Index([False, True]))
    if isinstance(coding, Factor):
        matrix, names = coding.coding(reduced)
        return Part(coding, names, matrix=matrix)
    if not reduced or coding.redundant is None:
        return Part(coding, coding.names)
    kept = [j for j in range(len(coding.names)) if j != coding.redundant]
    return Part(coding, tuple(coding.names[j] for j in kept), kept=kept)
