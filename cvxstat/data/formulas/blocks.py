"""The columns of a formula's terms. A large factor stays as its codes, and a small model is one dense array."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.parser.types import Factor as ParsedFactor
from formulaic.parser.types import Term
from scipy.sparse import csr_array

from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Array
from cvxstat.data.formulas.codings import Coding, Factor
from cvxstat.data.formulas.syntax import Product, Source
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import Codes, Dense, Matrix, Sparse, side_by_side

SMALL_MODEL = 1_000_000  # entries, up to which dense products are as quick as any
_BYTES_PER_COLUMN = 500  # for its name, and its entries in the vectors that any fit needs
_BYTES_PER_ENTRY = 48  # of a sparse product, with its working arrays
_ADVICE = "Drop interactions of factors with many levels, or absorb such factors, as in 'y ~ x | firm'."

# What each coding reads from some rows: numbers as rows × columns, or a factor's codes.
Readings = Mapping[Coding, Array]


@dataclass(frozen=True, eq=False)
class Part:
    """One expression's share of a block. `matrix` is a factor's contrasts; `kept` are the numeric columns in use."""

    coding: Coding
    names: tuple[str, ...]
    matrix: csr_array | None = None
    kept: list[int] | None = None

    @cached_property
    def column_of_level(self) -> Array | None:
        """For a coding by indicators, each level's column, or -1 for the reference level."""
        if self.matrix is None:
            return None
        entries = np.diff(self.matrix.indptr)
        if entries.max() > 1 or (self.matrix.data != 1).any():
            return None
        columns = np.full(len(entries), -1, dtype=np.intp)
        columns[entries > 0] = self.matrix.indices
        return columns

    def dense(self, reading: Array) -> Array:
        if self.matrix is None:
            return reading if self.kept is None else reading[:, self.kept]
        if len(reading) >= self.matrix.shape[0]:
            return self.matrix.toarray()[reading]
        return self.matrix[reading].toarray()

    def sparse(self, reading: Array) -> csr_array:
        return csr_array(self.dense(reading)) if self.matrix is None else self.matrix[reading]

    def entries(self, reading: Array) -> Array:
        """The number of non-zero entries in each row."""
        return np.count_nonzero(reading, axis=1) if self.matrix is None else np.diff(self.matrix.indptr)[reading]


@dataclass(frozen=True, eq=False)
class Block:
    """All products of one column from each part, the first part's varying fastest. They belong to one term."""

    term: str
    parts: tuple[Part, ...]
    scale: float = 1.0

    @property
    def width(self) -> int:
        return math.prod(len(part.names) for part in self.parts)

    @property
    def names(self) -> list[str]:
        choices = itertools.product(*(part.names for part in reversed(self.parts)))
        return [":".join(reversed(choice)) for choice in choices]

    @property
    def has_factor(self) -> bool:
        return any(part.matrix is not None for part in self.parts)

    def dense(self, readings: Readings, rows: slice = slice(None)) -> Array:
        product = reduce(_dense_products, (part.dense(readings[part.coding][rows]) for part in self.parts))
        return product if self.scale == 1 else self.scale * product

    def sparse(self, readings: Readings) -> csr_array:
        return self.scale * reduce(_sparse_products, (part.sparse(readings[part.coding]) for part in self.parts))

    def compact(self, readings: Readings) -> Matrix:
        """The block without its zeros."""
        if all(p.column_of_level is not None or (p.matrix is None and len(p.names) == 1) for p in self.parts):
            return self._codes(readings)
        entries = reduce(np.multiply, (part.entries(readings[part.coding]).astype(float) for part in self.parts))
        require_memory(_BYTES_PER_ENTRY * entries.sum(), f"The term {self.term!r}", _ADVICE)
        return Sparse(self.sparse(readings))

    def _codes(self, readings: Readings) -> Codes:
        codes: Array | None = None
        values: Array | None = None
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
        if self.scale != 1:
            values = self.scale * (np.ones(len(codes)) if values is None else values)
        return Codes(codes, self.width, values)


def _dense_products(fast: Array, slow: Array) -> Array:
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(fast), -1)


def _sparse_products(fast: csr_array, slow: csr_array) -> csr_array:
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
    return csr_array((fast.data[in_fast] * slow.data[in_slow], columns, starts), shape=shape)


def assemble(blocks: Sequence[Block], readings: Readings, n_rows: int) -> Matrix:
    """The blocks side by side: as one array if that is small, or if factors give at most half of the columns."""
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


def dense_matrix(blocks: Sequence[Block], readings: Readings, n_rows: int) -> Array:
    """The blocks side by side, as a new array."""
    edges = np.cumsum([0, *(block.width for block in blocks)]).tolist()
    require_memory(8 * n_rows * edges[-1], f"The formula's {edges[-1]:,} columns", "Drop terms, or use fewer rows.")
    values = np.empty((n_rows, edges[-1]))
    for rows in row_blocks(n_rows, edges[-1], SMALL_MODEL // 8):
        for block, (start, end) in zip(blocks, itertools.pairwise(edges), strict=True):
            values[rows, start:end] = block.dense(readings, rows)
    return values


def plan_blocks(terms: Sequence[Product], codings: Mapping[Source, Coding], has_constant: bool) -> tuple[Block, ...]:
    """The blocks of some terms, with a factor's constant left out wherever earlier columns already span it."""
    number = {source: index for index, source in enumerate(codings)}
    numbered = tuple(tuple(number[source] for source in term.sources) for term in terms)
    in_order = list(codings.values())
    spans = tuple(coding.spans_intercept for coding in in_order)
    parts: dict[tuple[int, bool], Part] = {}
    blocks = []
    for term, layouts in zip(terms, _full_rank_layout(numbered, spans, has_constant), strict=True):
        for layout in layouts:
            parts |= {key: _part(in_order[key[0]], key[1]) for key in layout if key not in parts}
            block = Block(term.name, tuple(parts[key] for key in layout), term.scale)
            require_memory(_BYTES_PER_COLUMN * block.width, f"The {block.width:,} columns of {term.name!r}", _ADVICE)
            blocks.append(block)
    return tuple(block for block in blocks if block.width)


def _part(coding: Coding, reduced: bool) -> Part:
    if isinstance(coding, Factor):
        matrix, names = coding.coding(reduced)
        return Part(coding, names, matrix=matrix)
    if not reduced:
        return Part(coding, coding.names)
    kept = [j for j in range(len(coding.names)) if j != coding.redundant]
    return Part(coding, tuple(coding.names[j] for j in kept), kept=kept)


@lru_cache(maxsize=128)
def _full_rank_layout(
    terms: tuple[tuple[int, ...], ...], spans_intercept: tuple[bool, ...], has_constant: bool
) -> list[list[list[tuple[int, bool]]]]:
    """For each term its blocks, and for each of those its expressions and whether they are reduced.

    The rule is patsy's, which formulaic applies here to a frame of two rows with the same kinds of columns.
    """
    if not any(spans_intercept):
        return [[[(index, False) for index in term]] for term in terms]
    frame = pd.DataFrame(
        {f"v{index}": ["a", "b"] if spans else [0.0, 1.0] for index, spans in enumerate(spans_intercept)}
    )
    constant = [Term([ParsedFactor("1", eval_method="literal")])] if has_constant else []
    others = [Term([ParsedFactor(f"v{index}", eval_method="lookup") for index in term]) for term in terms]
    spec = SimpleFormula([*constant, *others], _ordering="none").get_model_matrix(frame, output="numpy").model_spec
    assert spec is not None
    assert spec.structure is not None
    return [
        [[(int(part.factor.expr[1:]), part.reduced) for part in block.factors] for block in term.scoped_terms]
        for term in spec.structure[len(constant) :]
    ]
