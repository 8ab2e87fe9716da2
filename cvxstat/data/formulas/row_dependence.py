"""Whether the value of a term in one row depends on the other rows, found by evaluating a few rows again."""

import ast
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError
from cvxstat.core.types import Indices
from cvxstat.data.formulas.codings import Labels, Numbers, Value, value_of
from cvxstat.data.formulas.expressions import Expression
from cvxstat.data.formulas.sources import value_nodes

TRIAL_ROWS = 6
# Values that differ by less than this share of their size differ by rounding, as sums in another order do.
SAME_VALUE = 1e-9
_ROW_WISE = {"C", "bs", "center", "cr", "log", "poly", "s", "scale"}
# No trial can tell these from a comparison, which also gives an answer where a value is missing.
_READS_MISSING = {
    "fillna",
    "ffill",
    "bfill",
    "interpolate",
    "nan_to_num",
    "isnan",
    "isna",
    "isnull",
    "notna",
    "notnull",
}


def is_row_wise(expression: Expression, frame: pd.DataFrame, value: Value) -> bool:
    """Whether a few rows on their own get the `value` that they have in the whole frame.

    It is false of ``I(x - x.mean())`` and ``lag(x)``, and true of ``center(x)``, which remembers its mean.
    """
    if expression.is_column or _is_known_row_wise(expression):
        return True
    frame = frame[list(expression.variables)]
    return all(_repeats(expression, frame, value, rows) for rows in _trials(frame))


def _is_known_row_wise(expression: Expression) -> bool:
    """Whether it is one of the formula's own row-wise functions of a column, with options that read none."""
    match expression.tree:
        case ast.Call(func=ast.Name(id=function), args=operands, keywords=options):
            code = [*operands[1:], *(option.value for option in options)]
            code += [first for first in operands[:1] if not isinstance(first, ast.Name)]
            return function in _ROW_WISE and not expression.context and not any(map(value_nodes, code))
    return False


def require_rows_can_go(expression: Expression, frame: pd.DataFrame, value: Value) -> None:
    """Refuse a term whose meaning changes when rows are dropped before it is evaluated."""
    words = {getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(expression.tree)}
    reads_missing = (words - set(expression.columns)) & _READS_MISSING
    if reads_missing or not (is_row_wise(expression, frame, value) or _ignores_order(expression, frame, value)):
        raise InputError(
            f"The term {expression.text!r} looks at other rows or at missing values, but rows are dropped before a "
            "formula is evaluated. Make it a column of the frame first."
        )


def require_fitted_rows(expression: Expression, fitted: pd.DataFrame, frame: pd.DataFrame, argument: str) -> None:
    """A term that is not row-wise keeps its meaning only on the fitted rows, in an order that does not change it."""
    rows = _matching_rows(fitted, frame)
    if rows is None or not _repeats(expression, fitted, value_of(expression, fitted, argument), rows):
        raise depends_on_rows(expression, f"so it would mean something else in {argument} than in the fit")


def depends_on_rows(expression: Expression, consequence: str) -> InputError:
    """The error for a term that is not row-wise."""
    return InputError(
        f"The value of {expression.text!r} in a row depends on the other rows, {consequence}. Use center(x) or "
        "scale(x), which remember their statistics, write the numbers in, or make the term a column of the frame."
    )


def _matching_rows(fitted: pd.DataFrame, frame: pd.DataFrame) -> Indices | None:
    """The position of each row among the fitted ones, if the frames hold the same rows."""
    if fitted.shape != frame.shape or frame.empty:
        return None
    hashed = cast(Callable[..., pd.Series], pd.util.hash_pandas_object)  # pandas loads it lazily, with no type
    fitted_hashes, hashes = (hashed(rows, index=False).to_numpy() for rows in (fitted, frame))
    rows = np.empty(len(frame), dtype=np.intp)
    rows[np.argsort(hashes, kind="stable")] = np.argsort(fitted_hashes, kind="stable")
    return rows if np.array_equal(fitted_hashes[rows], hashes) else None


def _ignores_order(expression: Expression, frame: pd.DataFrame, value: Value) -> bool:
    return _repeats(expression, frame, value, np.random.default_rng(0).permutation(len(frame)))


def _trials(frame: pd.DataFrame) -> Iterator[Indices]:
    """Rows whose statistics are unlike the whole frame's: scattered ones, and each variable's extremes."""
    size = max(min(TRIAL_ROWS, len(frame) // 2), 1)
    yield np.random.default_rng(0).choice(len(frame), size, replace=False)
    for _, column in frame.items():
        keys = column.to_numpy() if column.dtype.kind in "iuf" else pd.factorize(column)[0]
        order = np.argpartition(keys, [size - 1, len(keys) - size])
        yield order[:size]
        yield order[-size:]


def _repeats(expression: Expression, frame: pd.DataFrame, value: Value, rows: Indices) -> bool:
    try:
        part = frame.iloc[rows].reset_index(drop=True)
        again = value_of(expression, part, "data", as_labels=isinstance(value, Labels))
    except InputError:
        return False
    if isinstance(value, Labels):
        assert isinstance(again, Labels)
        return value.values.iloc[rows].tolist() == again.values.tolist()
    if not isinstance(again, Numbers) or again.names != value.names:
        return False
    expected = value.values[rows]
    sample = np.vstack([expected, value.values[:: max(len(frame) // 100, 1)]])
    size = np.abs(sample, where=np.isfinite(sample), out=np.zeros_like(sample)).max(axis=0)
    return bool(np.isclose(again.values, expected, rtol=0, atol=SAME_VALUE * size, equal_nan=True).all())
