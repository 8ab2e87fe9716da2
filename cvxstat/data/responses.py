"""The kinds of response: numbers, two labels, several classes, the two ends of an interval, or times to events."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats, Indices, Mask
from cvxstat.data.frames import as_frame, holds_numbers, pandas_index, plain_column
from cvxstat.data.levels import factorize, normal_form, require_no_twins
from cvxstat.data.tables import Table, read_column, read_table

ResponseKind = Literal["numbers", "labels", "classes", "ordered", "bounds", "events"]
_ON_PURPOSE = "give it a categorical dtype"


@record
class Response:
    """A response on the rows as given. In `table`, NaN marks a missing row, and a class is its position in `classes`.

    The two `ends` are a time and its event, or an interval's, which stand apart since they may be infinite.
    """

    kind: ResponseKind
    table: Table
    classes: tuple[Hashable, ...] | None = None
    ends: Floats | None = None

    @property
    def name(self) -> str:
        return self.table.names[0] if self.table.labelled else "y"

    def on(self, keep: Mask | None) -> tuple[Array, tuple[Hashable, ...] | None]:
        """The values on the rows that are kept, and the classes that occur there."""
        values = self.table.values[:, 0] if self.ends is None else self.ends
        values = values if keep is None else values[keep]
        if self.kind not in ("classes", "ordered"):
            return values, self.classes
        assert self.classes is not None
        occurring, codes = np.unique(values.astype(np.intp), return_inverse=True)
        classes = tuple(self.classes[code] for code in occurring)
        if len(classes) < 2:
            raise InputError(f"{self.name} must hold at least two classes, but it holds only {listed(classes)}.")
        return codes, classes


def read_response(y: Any, kind: ResponseKind) -> Response:
    """Read a response of the given kind."""
    if kind == "numbers":
        return Response(kind, read_column(y, "y"))
    if kind == "bounds":
        return _bounds(y)
    if kind == "events":
        return _events(y)
    is_numeric = isinstance(y, np.ndarray) and y.dtype.kind in "biuf" and y.size
    if kind == "labels" and is_numeric and y.min() >= 0 and y.max() <= 1:
        return Response(kind, read_column(y, "y"), (False, True) if y.dtype.kind == "b" else None)
    column, table = read_labels(y, "y")
    return _two_labels(column, table) if kind == "labels" else _classes(column, table, kind)


def read_labels(data: Any, argument: str) -> tuple[pd.Series, Table]:
    """One column of any type without its missing rows, and a table of all rows that is NaN on those."""
    frame = as_frame(data, argument)
    labelled = frame is not None
    if frame is None:
        cells = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
        if isinstance(data, np.ma.MaskedArray):
            cells = cells.astype(object)
            cells[np.ma.getmaskarray(data)] = None
        if cells.ndim not in (1, 2):
            raise InputError(f"{argument} must be one column, but it has shape {cells.shape}.")
        frame = pd.DataFrame(cells)
    if frame.shape[1] != 1:
        raise InputError(f"{argument} must be one column, but it has shape {frame.shape}.")
    column = frame.iloc[:, 0]
    missing = column.isna().to_numpy()
    table = Table(np.where(missing, np.nan, 0.0)[:, None], (str(column.name),), pandas_index(data), labelled)
    return plain_column(column[~missing] if missing.any() else column, argument), table


def with_codes(table: Table, codes: Indices) -> Table:
    """The table of `read_labels`, with a number in each row that is not missing."""
    values = table.values.copy()
    values[~np.isnan(values)] = codes
    return replace(table, values=values)


def _two_labels(column: pd.Series, table: Table) -> Response:
    """Two labels as 0 and 1, the later in order being 1. Proportions pass unchanged."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical and len(column.cat.categories) == 2:
        codes, levels = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, levels = factorize(column)
    found = levels.tolist()
    if all(isinstance(level, int | float) for level in found):
        numbers = np.array(found, dtype=float)
        # Numbers that cannot be two labels are refused later, by their row.
        if np.isinf(numbers).any() or len(found) > 2 or ((numbers >= 0) & (numbers <= 1)).all():
            are_booleans = all(isinstance(level, bool) for level in found)
            return Response("labels", with_codes(table, numbers[codes]), (False, True) if are_booleans else None)
    if not is_categorical:
        require_no_twins(levels, "y", _ON_PURPOSE)
    if len(found) != 2:
        raise InputError(f"y must hold two labels, or numbers in [0, 1], but it holds {listed(found, 5)}.")
    if not is_categorical and levels.inferred_type == "string" and _reading_order(found[0]) > _reading_order(found[1]):
        raise InputError(
            f"The later of y's two labels counts as 1, but the order of {listed(found)} depends on how they are typed. "
            f"Pass booleans, such as y == {found[0]!r}, or {_ON_PURPOSE} whose last level is the outcome to model."
        )
    return Response("labels", with_codes(table, codes), tuple(found))


def _reading_order(label: str) -> tuple[float, str]:
    """How a person would sort a label: by its number, or else whatever its case and spaces."""
    form = normal_form(label)
    return (float(form) if form.removeprefix("-").isdecimal() else np.inf), form


def _classes(column: pd.Series, table: Table, kind: ResponseKind) -> Response:
    codes, levels = factorize(column)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind == "f" and np.isinf(levels).any():
        return Response(kind, with_codes(table, column.to_numpy()))  # which is refused by its row
    if not is_categorical:
        require_no_twins(levels, "y", _ON_PURPOSE)
    are_sorted_numbers = holds_numbers(pd.Series(levels)) and levels.is_monotonic_increasing
    if kind == "ordered" and not (are_sorted_numbers or (is_categorical and column.cat.ordered)):
        raise InputError(
            f"y must hold numbers or an ordered categorical, since the order of {listed(levels.tolist(), 5)} "
            "is not known. Use pd.Categorical(y, categories=[...], ordered=True)."
        )
    return Response(kind, with_codes(table, codes), tuple(levels.tolist()))


def _events(y: Any) -> Response:
    table = read_table(y, "y")
    if table.values.shape[1] != 2:
        raise InputError(f"y must have two columns, time and event, but it has shape {table.values.shape}.")
    return Response("events", table, ends=table.values)


def _bounds(bounds: Any) -> Response:
    table = read_table(bounds, "bounds")
    if table.values.shape[1] != 2:
        raise InputError(f"bounds must have two columns, low and high, but it has shape {table.values.shape}.")
    low, high = table.values.T
    faults = {
        "Write -inf or inf, not NaN, for an end that is censored": np.isnan(low) != np.isnan(high),
        "The low end must not be above the high end": low > high,
        "No number lies in that interval": (low == np.inf) | (high == -np.inf),
    }
    for fault, rows in faults.items():
        if rows.any():
            row = int(np.argmax(rows))
            raise InputError(f"The bounds are [{low[row]:g}, {high[row]:g}] in row {table.label(row)}. {fault}.")
    name = " + ".join(table.names)
    present = Table(np.where(np.isnan(low), np.nan, 0.0)[:, None], (name,), table.index, table.labelled)
    return Response("bounds", present, ends=table.values)
