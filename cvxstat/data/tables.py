"""Reading arrays, series and frames as floats. Errors name the argument, and the column and row."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask, Missing
from cvxstat.data.frames import as_frame, named_columns, pandas_index, require_aligned, require_distinct
from cvxstat.linalg.blocks import all_finite

LEAST_SHARE_LEFT = 0.1  # of the rows, after those with a missing value are dropped


class NoRowsError(InputError):
    """No row is left to fit. One partition of a larger table may well be like that."""


@record
class Table:
    """A float matrix that the reader owns. An array's columns are named x0, x1, ... and it is not `labelled`."""

    values: Floats
    names: tuple[str, ...]
    index: pd.Index | None
    labelled: bool

    @classmethod
    def of_rows(cls, n_rows: int, index: pd.Index | None) -> Self:
        """A table without columns, for checking that other tables line up with some rows."""
        return cls(np.empty((n_rows, 0)), (), index, labelled=True)

    def label(self, row: int) -> Hashable:
        """A row's label in the index, or else its position."""
        return row if self.index is None else self.index[row]

    def n_missing(self) -> pd.Series:
        return pd.Series(np.isnan(self.values).sum(axis=0), self.names)

    def rows(self, keep: Mask) -> Self:
        return replace(self, values=self.values[keep], index=None if self.index is None else self.index[keep])


@lru_cache(maxsize=16)
def numbered_names(n_columns: int) -> tuple[str, ...]:
    """The names of an array's columns."""
    return tuple(f"x{j}" for j in range(n_columns))


def read_array(data: Any, argument: str, *, finite: bool = True, copy: bool = True) -> Floats:
    """A float array of any shape, C-ordered if it is a `copy`. With ``finite=False``, what is missing is NaN."""
    frame = as_frame(data, argument)
    if frame is not None:
        values = np.array(_frame_values(frame, argument), order="C" if copy else "K", copy=copy or None)
        values = values[:, 0] if len(getattr(data, "shape", "2d")) == 1 else values
    elif not isinstance(data, np.ndarray) and sparse.issparse(data):
        raise InputError(f"{argument} is sparse, and must be dense here. Pass {argument}.toarray().")
    else:
        masked = isinstance(data, np.ma.MaskedArray)
        try:
            values = np.asarray(data)
        except ValueError as error:
            raise InputError(f"{argument} is ragged: its rows differ in length.") from error
        if values.dtype.kind in "biuf":
            values = np.array(values, float, order="C" if copy else "K", copy=copy or masked or None)
        else:
            cells = np.asarray(data, object) if isinstance(data, list | tuple) else values
            columns = pd.DataFrame(cells.reshape(len(cells) if cells.ndim else 1, -1)).add_prefix("x")
            values = _frame_values(columns, argument, named=cells.ndim > 1).reshape(cells.shape)
        if masked:
            values[np.ma.getmaskarray(data)] = np.nan
    if finite and not np.isfinite(values).all():
        where = tuple(int(i) for i in np.argwhere(~np.isfinite(values))[0])
        place = f" at position {where[0] if len(where) == 1 else where}" if where else ""
        if frame is not None:
            place = f" in column {str(frame.columns[where[1] if where[1:] else 0])!r}, row {frame.index[where[0]]}"
        raise InputError(f"{argument} holds {values[where]}{place}, and must be finite.")
    return values


def read_table(data: Any, argument: str, *, copy: bool = True) -> Table:
    """A matrix, in which NaN marks what is missing. A vector is one column. Without `copy`, it may be a view."""
    frame = as_frame(data, argument)
    values = read_array(data if frame is None else frame, argument, finite=False, copy=copy)
    if values.ndim not in (1, 2):
        raise InputError(f"{argument} must be a table of rows and columns, but it has shape {values.shape}.")
    values = values[:, None] if values.ndim == 1 else values
    if frame is None:
        return Table(values, numbered_names(values.shape[1]), None, labelled=False)
    names = tuple(map(str, frame.columns))
    require_distinct(names, argument)
    return Table(values, names, pandas_index(data), labelled=True)


def read_column(data: Any, argument: str) -> Table:
    """A vector or a table of one column."""
    table = read_table(data, argument)
    if table.values.shape[1] != 1:
        raise InputError(f"{argument} must be one column, but it has shape {table.values.shape}.")
    return table


def read_sparse(data: Any, argument: str) -> tuple[sparse.csr_array, Table]:
    """A copy of a sparse matrix, and a table that shows where it is missing or infinite."""
    if data.dtype.kind not in "biuf" or data.ndim != 2:
        raise InputError(f"{argument} must be a matrix of real numbers, but it is {data.dtype} of shape {data.shape}.")
    values = sparse.csr_array(data, dtype=float, copy=True)
    values.sum_duplicates()
    marks = []
    names = []
    for is_faulty in (np.isinf(values.data), np.isnan(values.data)):
        entries = np.flatnonzero(is_faulty)
        if len(entries):
            mark = np.zeros(values.shape[0])
            mark[np.searchsorted(values.indptr, entries, side="right") - 1] = values.data[entries]
            marks.append(mark)
            names.append(f"x{values.indices[entries[0]]}")  # an error names the first fault alone
    return values, Table(np.reshape(marks, (len(marks), values.shape[0])).T, tuple(names), None, labelled=True)


def complete_rows(tables: dict[str, Table], missing: Missing | None) -> Mask | None:
    """Check that the tables' rows line up, and return the mask of those with no NaN: None when all are complete.

    Infinity is always an error. ``missing=None`` is "raise" for a caller that has no such option.
    """
    if missing is not None:
        choice(missing, "missing", ("raise", "drop"))
    first, leading = next(iter(tables.items()))
    keep = None
    indexed = None
    for argument, table in tables.items():
        if len(table.values) != len(leading.values):
            raise InputError(f"{argument} has {len(table.values)} rows, but {first} has {len(leading.values)}.")
        if table.index is not None:
            indexed = indexed or (argument, table.index)
            require_aligned(table.index, argument, indexed[1], indexed[0])
        if all_finite(table.values):
            continue
        finite = np.isfinite(table.values)
        refused = np.isinf(table.values) if missing == "drop" else ~finite
        if refused.any():
            row, column = np.argwhere(refused)[0]
            place = f"column {table.names[column]!r}, " if table.labelled or len(table.names) > 1 else ""
            place += f"row {table.label(row)}"
            if np.isinf(table.values[row, column]):
                raise InputError(f"{argument} is infinite in {place}. Correct it, or set it to NaN to mark it missing.")
            advice = ' Pass missing="drop" to leave out such rows.' if missing else ""
            raise InputError(f"{argument} has a missing value (NaN) in {place}.{advice}")
        keep = np.asarray(finite.all(axis=1) & (True if keep is None else keep))
    if not len(leading.values) or (keep is not None and not keep.any()):
        raise NoRowsError(f"{first} has no {'rows' if keep is None else 'row without missing values'}.")
    return keep


def require_enough_left(n_left: int, n_given: int, n_missing: Callable[[], pd.Series] | None = None) -> None:
    """Refuse what ``missing="drop"`` has left, if that is almost nothing. `n_missing` counts the gaps by column."""
    if n_left >= LEAST_SHARE_LEFT * n_given:
        return
    worst = pd.Series() if n_missing is None else n_missing().nlargest(3)
    gaps = ", ".join(f"{name!r} lacks {n:,}" for name, n in worst.items() if n)
    raise InputError(
        f'missing="drop" would leave only {n_left:,} of {n_given:,} rows{f" ({gaps})" if gaps else ""}. '
        "Leave out the columns with the most gaps, or drop the rows yourself if those few are meant."
    )


def read_matrix(data: Any, argument: str, missing: Missing | None = None) -> Table:
    """A matrix with only complete rows."""
    table = read_table(data, argument)
    keep = complete_rows({argument: table}, missing)
    if keep is None:
        return table
    require_enough_left(int(keep.sum()), len(keep), table.n_missing)
    return table.rows(keep)


def read_like(data: Any, argument: str, names: Sequence[str], labelled: bool, keeps_gaps: bool = False) -> Table:
    """New rows of a table that was seen before. Columns match by name if both are frames, else by position."""
    frame = as_frame(data, argument, only=names) if labelled else None
    if frame is not None:
        data = named_columns(frame, argument, names)
    table = (read_table if keeps_gaps else read_matrix)(data, argument)
    if table.values.shape[1] != len(names):
        raise InputError(f"{argument} must have {len(names)} columns, but it has shape {np.shape(data)}.")
    return table


def _frame_values(frame: pd.DataFrame, argument: str, named: bool = True) -> Floats:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return frame.to_numpy(float)
    values = np.empty(frame.shape)
    for j, (name, column) in enumerate(frame.items()):
        values[:, j] = _numbers(column, f"Column {str(name)!r} of {argument}" if named else argument)
    return values


def _numbers(column: pd.Series, subject: str) -> Floats:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if isinstance(column.dtype, pd.CategoricalDtype):
        raise InputError(f"{subject} is categorical. Use a formula, which codes its levels, or convert it to numbers.")
    if column.dtype.kind in "mM":
        raise InputError(f"{subject} holds dates or durations. Convert it to numbers in the unit that you mean.")
    cells = column.to_numpy(object)
    absent = column.isna().to_numpy()
    for row, cell in zip(column.index[~absent], cells[~absent], strict=True):
        if not isinstance(cell, Real | Decimal | np.bool_):
            kind = "text" if isinstance(cell, str | bytes) else f"a {type(cell).__name__}"
            advice = " Convert it to numbers. Categories belong on the right of a formula." if kind == "text" else ""
            raise InputError(f"{subject} holds {kind}, not a real number: {cell!r} in row {row}.{advice}")
    return np.where(absent, np.nan, cells).astype(float)
