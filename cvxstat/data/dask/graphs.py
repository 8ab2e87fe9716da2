"""Dask's graphs: tasks on partitions, and the partitions of several arguments that hold the same rows."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.data.frames import is_dask

if TYPE_CHECKING:
    from dask.delayed import Delayed

Share = tuple[object, ...]  # what a task on one partition gets of each argument: a `Delayed`, or a plain value

FAN_IN = 8  # summaries that one task merges
# The names of tasks that give rows in no set order. Those of a disk shuffle's inner tasks differ from graph to graph.
_SHUFFLE = re.compile(r"^(?!shuffle-partition).*(?:shuffle|hash-?join)")


def tasks(function: Callable[..., Any], shares: Sequence[Sequence[object]]) -> list["Delayed"]:
    """A task for each share. The function is stored once in the graph, however many tasks call it."""
    from dask import delayed

    stored = delayed(_Stored(function), traverse=False)
    return [delayed(_Stored.call)(stored, *share) for share in shares]


class _Stored:
    """A function as plain data, which Dask does not look into."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def call(self, *arguments: Any) -> Any:
        return self._function(*arguments)


def reduced(merge: Callable[..., Any], results: list["Delayed"]) -> Any:
    """The merger of delayed results, worked out in a tree on the workers."""
    while len(results) > 1:
        results = tasks(merge, [results[start : start + FAN_IN] for start in range(0, len(results), FAN_IN)])
    return results[0].compute()


def persisted(results: list["Delayed"]) -> tuple["Delayed", ...]:
    """The results, worked out once and kept by the current `scheduler`."""
    from dask import persist

    return persist(*results)


def scheduler() -> object:
    """What runs Dask's tasks now, such as a cluster's client."""
    from dask.base import get_scheduler

    return get_scheduler()


def shares_of(X: Any, argument: str, **others: Any) -> list[Share]:
    """For each partition of X, its share of X and of the other arguments.

    Dask would optimise each collection apart, and then shuffle or fuse each in its own way. So several stay as they
    were written, in one graph where what they have in common is worked out once.
    """
    with_rows = {name: value for name, value in others.items() if value is not None and not np.isscalar(value)}
    parts = _row_partitions(X, argument, optimize=not any(map(is_dask, with_rows.values())))
    lengths = cache(lambda: _row_chunks(X) or reduced(_joined, tasks(_length, [[part] for part in parts])))
    columns = [parts]
    for name, value in others.items():
        if value is None or np.isscalar(value):
            columns.append([value] * len(parts))
        elif is_dask(value) and not _row_chunks(value):
            columns.append(_row_partitions(value, name))
        elif len(value) != sum(lengths()):
            raise InputError(f"{name} has {len(value)} rows, but {argument} has {sum(lengths())}.")
        else:
            columns.append(_cut(value, name, lengths()))
        if len(columns[-1]) != len(parts):
            raise InputError(
                f"{name} has {len(columns[-1])} partitions, but {argument} has {len(parts)}. Repartition one."
            )
    _require_same_shuffles(parts, argument, dict(zip(others, columns[1:], strict=True)))
    return list(zip(*columns, strict=True))


def _require_same_shuffles(parts: Sequence["Delayed"], argument: str, others: Mapping[str, Sequence[Any]]) -> None:
    """Rows that have been shuffled line up only with rows from the very same shuffle."""
    for name, (first, *_) in others.items():
        if first is not None and not np.isscalar(first) and _shuffles(first) != _shuffles(parts[0]):
            raise InputError(
                f"The rows of {argument} and {name} need not line up, since they do not come from the same shuffle, "
                "as in a merge or set_index. Take both as columns of one Dask frame, or call .persist() on it first."
            )


def _shuffles(part: Any) -> set[str]:
    keys = part.__dask_graph__() if is_dask(part) else ()
    return set(filter(_SHUFFLE.match, {str(key[0]) for key in keys if isinstance(key, tuple)}))


def _cut(values: Any, argument: str, lengths: tuple[int, ...]) -> list[Any]:
    """A vector or table of known length in pieces of so many rows."""
    if is_dask(values):
        return _row_partitions(values.rechunk({0: lengths}), argument)
    rows = values.iloc if isinstance(values, pd.Series | pd.DataFrame) else values
    return [deepcopy(rows[end - length : end]) for length, end in zip(lengths, np.cumsum(lengths), strict=True)]


def _row_partitions(collection: Any, argument: str, optimize: bool = False) -> list["Delayed"]:
    if hasattr(collection, "chunks") and not hasattr(collection, "divisions"):  # an array
        if collection.ndim not in (1, 2):
            raise InputError(f"{argument} must be a table of rows and columns, but it has shape {collection.shape}.")
        whole_rows = collection.rechunk({1: -1}) if collection.numblocks[1:] > (1,) else collection
        return list(whole_rows.to_delayed(optimize_graph=optimize).ravel())
    if not hasattr(collection, "divisions"):
        raise needs_compute(f"{argument} is a {type(collection).__name__}, which cannot be read")
    return list(collection.to_delayed(optimize_graph=optimize))


def _row_chunks(collection: Any) -> tuple[int, ...] | None:
    """The rows in each partition of an array, if Dask knows them."""
    if hasattr(collection, "divisions") or np.isnan(collection.chunks[0]).any():
        return None
    return collection.chunks[0]


def _length(part: Any) -> tuple[int]:
    return (part.shape[0],)


def _joined(*lengths: tuple[int, ...]) -> tuple[int, ...]:
    return sum(lengths, ())
