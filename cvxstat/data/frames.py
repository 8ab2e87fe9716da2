"""Frames and series of any library as pandas ones, with the meaning of their categories and integers intact."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed


def is_dask(data: Any) -> bool:
    """Whether this is a Dask frame, series or array. Dask itself need not be installed."""
    return type(data).__module__.partition(".")[0] in ("dask", "dask_expr")


def is_arrow_array(data: Any) -> bool:
    """Whether this is an Arrow array, in one chunk or several. Arrow itself need not be installed."""
    return type(data).__module__.startswith("pyarrow") and hasattr(data, "null_count")


def is_query(data: Any) -> bool:
    """Whether this is a lazy frame other than Dask's. Each run of it may give the rows in another order."""
    if data is None or isinstance(data, np.ndarray | pd.DataFrame | pd.Series | str | dict | list) or is_dask(data):
        return False
    return isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame)


def collected(data: Any) -> Any:
    """A lazy frame's rows, or anything else as it is."""
    return nw.from_native(data).collect().to_native() if is_query(data) else data


def require_one_query(arguments: Mapping[str, Any]) -> None:
    """Refuse a lazy frame beside any other argument that has rows, since nothing makes them line up."""
    with_rows = [name for name, value in arguments.items() if value is not None and not np.isscalar(value)]
    for name in with_rows if len(with_rows) > 1 else ():
        if is_query(arguments[name]):
            raise InputError(
                f"{name} is a lazy frame, whose rows may come in any order, so {listed(with_rows)} need not line up. "
                "Call .collect() once and take them all from that, or pass a formula and the names of columns."
            )


def as_frame(data: Any, argument: str, only: Collection[str] | None = None) -> pd.DataFrame | None:
    """Any frame, series or dict of columns as a pandas frame; None for anything else.

    Columns that are not named in `only` may be left out, which saves converting them.
    """
    if isinstance(data, np.ndarray | list | tuple | float | int):
        return None
    if isinstance(data, pd.Series):
        return data.to_frame(argument if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, dict):
        return _frame_of_dict(data, argument)
    if isinstance(data, pd.Categorical | pd.CategoricalIndex):
        return pd.DataFrame({argument: pd.Categorical(data)})
    if is_dask(data):
        raise InputError(
            f"{argument} is a Dask collection, and here its rows would all be brought into this process. "
            "If they fit in memory, call .compute() on it first."
        )
    if is_arrow_array(data) and hasattr(data, "buffers"):  # narwhals takes only chunked arrays
        data = import_module("pyarrow").chunked_array([data])
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        return pd.DataFrame({frame.name or argument: _pandas_column(frame)})
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return None
    if only is not None:
        names = frame.collect_schema().names()
        frame = frame.select([name for name in names if name in only] or names[:1])  # one column keeps the length
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    # By column, since narwhals' own to_pandas needs pyarrow.
    return pd.DataFrame({column.name or argument: _pandas_column(column) for column in frame.iter_columns()})


def _frame_of_dict(data: dict[Hashable, Any], argument: str) -> pd.DataFrame:
    """Columns match by position, as they do in separate arguments. pandas would sort series by their labels."""
    index = pandas_index(data)
    columns = {}
    for name, column in data.items():
        subject = f"column {name!r} of {argument}"
        column = pd.Series(column) if isinstance(column, dict) else column
        if isinstance(column, pd.Series) and index is not None:
            require_aligned(column.index, subject, index, "the first series there")
        frame = None if np.isscalar(column) else as_frame(column, subject)
        columns[name] = frame.iloc[:, 0].array if frame is not None and frame.shape[1] == 1 else column
    try:
        return pd.DataFrame(columns, index=index)
    except ValueError as error:
        raise InputError(f"{argument} cannot be read as a frame: {error}") from error


def _pandas_column(column: nw.Series) -> np.ndarray | pd.api.extensions.ExtensionArray | pd.Series:
    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(column.to_numpy(), categories=dtype.categories, ordered=True)
    if dtype == nw.Categorical:
        # Arrow's dictionaries carry an order. Those of polars are shared between columns, in no order.
        is_arrow = column.implementation.is_pyarrow()
        return column.to_native().to_pandas().array if is_arrow else pd.Categorical(column.to_numpy())
    if (dtype == nw.Boolean or dtype.is_integer()) and column.null_count():
        return pd.array(column.to_list())  # NumPy would make floats of them
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        instants = pd.DatetimeIndex(column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy(), tz="UTC")
        return instants.tz_convert(dtype.time_zone).array
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    return column.to_numpy()


def column_names(data: Any, argument: str) -> list[str] | None:
    """The names of a frame's columns, as text, without reading its rows; None for anything but a frame."""
    if not isinstance(data, pd.DataFrame | pd.Series | dict) and not is_dask(data):
        frame = nw.from_native(data, pass_through=True)
        if isinstance(frame, nw.DataFrame | nw.LazyFrame):
            return frame.collect_schema().names()
    frame = as_frame(data, argument)
    return None if frame is None else [str(label) for label in frame.columns.tolist()]


def n_rows_of(data: Any, argument: str) -> int:
    """The number of rows in a frame."""
    frame = as_frame(data, argument, only=())
    assert frame is not None
    return len(frame)


def named_columns(data: Any, argument: str, names: Iterable[str]) -> pd.DataFrame:
    """The columns of a frame that have those names, in that order. A label that is not text matches as text."""
    names = list(names)
    frame, positions = _located(data, argument, names)
    chosen = frame if positions == list(range(frame.shape[1])) else frame.iloc[:, positions]
    return chosen if chosen.columns.tolist() == names else chosen.set_axis(names, axis="columns")


def named_series(data: Any, argument: str, names: Sequence[str]) -> tuple[dict[str, pd.Series], int]:
    """The `named_columns` one by one, which copies nothing; and the number of rows."""
    frame, positions = _located(data, argument, names)
    labels = frame.columns.tolist()
    return {name: frame[labels[position]] for name, position in zip(names, positions, strict=True)}, len(frame)


def _located(data: Any, argument: str, names: Sequence[str]) -> tuple[pd.DataFrame, list[int]]:
    frame = as_frame(data, argument, only=names)
    if frame is None:
        raise InputError(f"{argument} must be a frame, not {type(data).__name__}.")
    labels = [str(label) for label in frame.columns.tolist()]
    position = {label: index for index, label in enumerate(labels)}
    absent = [name for name in names if name not in position]
    if absent:
        raise no_such_column(
            absent[0],
            column_names(data, argument) or (),
            f"{argument} lacks the column{'s' * (len(absent) > 1)} {listed(absent)}: it",
        )
    wanted = set(names)
    require_distinct([label for label in labels if label in wanted], argument)
    return frame, [position[name] for name in names]


def no_such_column(name: str, columns: Collection[str], opening: str) -> InputError:
    """The error for a column that is not there. The `opening` ends by naming the frame."""
    by_form = {column.casefold().strip(): column for column in columns}
    nearest = get_close_matches(name.casefold(), by_form, n=1)
    guess = f" Did you mean {by_form[nearest[0]]!r}?" if nearest else ""
    return InputError(f"{opening} has only {listed(columns, 30) or 'no columns'}.{guess}")


def require_aligned(index: pd.Index, argument: str, other_index: pd.Index, other: str) -> None:
    """Rows match by position, so their labels must agree."""
    if not index.equals(other_index):
        raise InputError(
            f"The index of {argument} differs from the index of {other}. "
            "Align them, or pass .to_numpy() to match rows by position."
        )


def require_distinct(names: Collection[str], argument: str) -> None:
    """Refuse columns that share a name."""
    if len(set(names)) < len(names):
        labels = pd.Index(list(names))
        raise InputError(f"{argument} has more than one column named {listed(labels[labels.duplicated()].unique())}.")


def pandas_index(data: Any) -> pd.Index | None:
    """The row labels, where the user's object has any."""
    if isinstance(data, dict):
        labelled = (pd.Series(column) for column in data.values() if isinstance(column, pd.Series | dict))
        return next((column.index for column in labelled), None)
    return data.index if isinstance(data, pd.Series | pd.DataFrame) else None


def is_plain_dtype(dtype: object) -> bool:
    """Whether it is NumPy's for booleans, integers, 64-bit floats or times, which pandas takes as they are."""
    return isinstance(dtype, np.dtype) and (dtype.kind in "biumM" or dtype == np.float64)


def plain_column(column: pd.Series, subject: str) -> pd.Series:
    """A complete column with one of a few dtypes: bool, a NumPy integer, float, categorical, dates or objects."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or is_plain_dtype(dtype):
        return column
    if isinstance(dtype, pd.ArrowDtype) and (dtype.kind in "mM" or hasattr(dtype.pyarrow_dtype, "ordered")):
        times_or_levels = nw.from_native(column, series_only=True).to_arrow()
        return times_or_levels.to_pandas(date_as_object=False).set_axis(column.index)
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        return column.astype(bool)
    if kind == "integer":
        return pd.Series(np.array(column.tolist()), column.index)  # too large for 64 bits, they stay objects
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return column.astype(float)
    if kind.startswith("mixed"):
        example = next((cell for cell in column if isinstance(cell, str)), column.iloc[0])
        raise InputError(f"{subject} mixes values of different types, such as {example!r}.")
    return column.astype(object) if kind == "string" and dtype != np.dtype(object) else column


def holds_numbers(column: pd.Series) -> bool:
    """Whether a plain column holds booleans, integers or floats."""
    return column.dtype.kind in "biuf" or (column.dtype == object and pd.api.types.infer_dtype(column) == "integer")
