"""The smooth and pooled terms of a formula: each brings its columns, its penalty and that penalty's rank."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.data.formulas.blocks import ColumnBlock
from cvxstat.data.formulas.codings import Factor
from cvxstat.linalg.matrix import Codes, Matrix, SideBySide


@record
class Penalized:
    """Columns whose coefficients share one strength λ, in the penalty ``λ / 2 * sum(coef[ridge] ** 2)``.

    Attributes
    ----------
    name
        Such as ``s(x)``, ``s(x):g[a]`` for one level of a ``by=``, ``(1 | g)`` or ``(0 + x | a:b)``.
    term
        The term as the formula has it, which the levels of a ``by=`` share.
    variables
        The columns of the frame that it reads.
    columns, ridge
        Positions among the model's columns: all of these, and those under the penalty. A curve's first is its line.
    strength
        λ, if the formula fixes it.
    group, levels, factors
        A pooled term's factor, such as ``g`` or ``a:b``; the level of each column; and the variables that make it.
    """

    kind: Literal["smooth", "pooled"]
    name: str
    term: str
    variables: tuple[str, ...]
    columns: slice
    ridge: slice
    strength: float | None = None
    group: str | None = None
    levels: pd.Index | None = None
    factors: tuple[str, ...] = ()

    @property
    def rank(self) -> int:
        return self.ridge.stop - self.ridge.start


def penalized_terms(blocks: Sequence[ColumnBlock]) -> Iterator[Penalized]:
    """The penalties of some blocks that stand side by side."""
    start = 0
    for block in blocks:
        variables = tuple(dict.fromkeys(name for part in block.parts for name in part.coding.expression.variables))
        first, *others = block.parts
        if block.is_pooled:
            assert isinstance(first.coding, Factor)
            span = slice(start, start + block.width)
            group, levels, factors = first.coding.pooled_as, first.coding.levels, first.coding.expression.variables
            yield Penalized("pooled", block.term, block.term, variables, span, span, None, group, levels, factors)
        elif (curve := first.coding.expression.curve) is not None:
            width = len(first.names)
            names = [f"{curve.name}:{by}" for by in others[0].names] if others else [curve.name]
            for name, line in zip(names, range(start, start + block.width, width), strict=True):
                span, ridge = slice(line, line + width), slice(line + 1, line + width)
                yield Penalized("smooth", name, block.term, variables, span, ridge, curve.strength)
        start += block.width


def unseen_squares(X: Matrix, n_pooled: int) -> Iterator[Floats]:
    """For each pooled term of a model matrix, the square of what a new level's effect would multiply in each row."""
    blocks = X.blocks if isinstance(X, SideBySide) else (X,)
    for block in blocks[len(blocks) - n_pooled :]:
        assert isinstance(block, Codes)
        yield (block.codes == block.n_columns) * np.square(1.0 if block.values is None else block.values)


def compared_levels(
    X: Matrix, pooled: Sequence[Penalized], name: str, values: Sequence[Hashable]
) -> tuple[Matrix, list[Floats]]:
    """The model matrix X at some `values` of a variable, made fit for comparing its rows with the first.

    With it comes, for each pooled term, the sum of the squares of what new levels' effects multiply in each difference.
    """
    blocks = list(X.blocks) if isinstance(X, SideBySide) else [X]
    squares = []
    for place, term in enumerate(pooled, start=len(blocks) - len(pooled)):
        block = blocks[place]
        assert isinstance(block, Codes)
        block = blocks[place] = _within_nesting(block, term, name, values)
        unseen = (block.codes == block.n_columns) * (1.0 if block.values is None else block.values)
        squares.append(unseen**2 + unseen[0] ** 2 if name in term.factors else (unseen - unseen[0]) ** 2)
    return SideBySide(tuple(blocks)) if len(blocks) > 1 else blocks[0], squares


def _within_nesting(block: Codes, term: Penalized, name: str, values: Sequence[Hashable]) -> Codes:
    """Where each town lies in one region, towns are compared each in its own, and regions without their towns."""
    if name not in term.factors or len(term.factors) == 1 or term.levels is None:
        return block
    parts = [pd.Index(part) for part in zip(*term.levels, strict=True)] if isinstance(term.levels[0], tuple) else []
    if len(parts) != len(term.factors):
        return block
    own = parts[term.factors.index(name)]
    if own.is_unique:
        codes = own.get_indexer(pd.Index(values))
        return replace(block, codes=np.where(codes < 0, block.codes, codes))
    return replace(block, values=np.zeros(len(block))) if any(part.is_unique for part in parts) else block
