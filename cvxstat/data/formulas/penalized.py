"""The smooth and pooled terms of a formula: each brings its columns, its penalty and that penalty's rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cvxstat.core.types import Floats
from cvxstat.data.formulas.blocks import ColumnBlock
from cvxstat.data.formulas.codings import Factor
from cvxstat.linalg.matrix import Codes, Matrix, SideBySide


@dataclass(frozen=True, eq=False)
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
    group, levels
        A pooled term's factor, such as ``g`` or ``a:b``, and the level of each column.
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
            group, levels = first.coding.pooled_as, first.coding.levels
            yield Penalized("pooled", block.term, block.term, variables, span, span, group=group, levels=levels)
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
