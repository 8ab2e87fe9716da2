"""The values outside the frame that a formula names, from where the user called cvxstat."""

import ast
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from cvxstat.data.formulas.sources import Source, value_nodes
from cvxstat.data.frames import as_frame, is_arrow_array, n_rows_of, pandas_index, require_aligned


@dataclass(frozen=True)
class _Module:
    """A module in a formula's context, by name, since modules do not pickle."""

    name: str


def caller_values(names: Iterable[str]) -> dict[str, object]:
    """The values of those names that the user's code can see. Containers are copied, so that later edits do no harm."""
    frame = inspect.currentframe()
    while frame and frame.f_back and _is_ours(frame):
        frame = frame.f_back
    scope = frame.f_globals | dict(frame.f_locals) if frame else {}
    return {name: _frozen(scope[name]) for name in names if name in scope}


def _is_ours(frame: FrameType) -> bool:
    in_package = frame.f_globals.get("__name__", "").startswith("cvxstat.")
    return in_package and frame.f_code.co_filename == frame.f_globals.get("__file__")  # a doctest borrows the globals


def _frozen(value: object) -> object:
    if isinstance(value, ModuleType):
        return _Module(value.__name__)
    if isinstance(value, list | dict | set | np.ndarray | pd.Series | pd.DataFrame | pd.Categorical):
        return value.copy()
    return value


def live(context: Mapping[str, object]) -> dict[str, object]:
    """The context with its modules imported again."""
    return {name: import_module(v.name) if isinstance(v, _Module) else v for name, v in context.items()}


def row_vectors(
    values: Mapping[str, Any], sources: Sequence[Source], data: Any, argument: str
) -> dict[str, ExtensionArray]:
    """Those of the caller's values that are columns in all but place: they hold a value for each row of `data`."""
    vectors = {}
    for name, vector in values.items():
        if not _is_vector(vector) or len(vector) != n_rows_of(data, argument):
            continue
        if not any(_is_operand(name, source) for source in sources):
            continue
        index = pandas_index(data)
        if isinstance(vector, pd.Series) and index is not None:
            require_aligned(vector.index, name, index, argument)
        frame = as_frame(vector, name)
        vectors[name] = (pd.Series(vector) if frame is None else frame.iloc[:, 0]).array
    return vectors


def _is_vector(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(np.isscalar(entry) or entry is None for entry in value)
    return len(getattr(value, "shape", ())) == 1 or is_arrow_array(value)


def _is_operand(name: str, source: Source) -> bool:
    """Whether code uses a name as data, and not only as an option such as ``levels=`` or the set in ``isin``."""
    tree, stand_ins = source.tree()
    options = set()
    for node in ast.walk(tree):
        match node:
            case ast.keyword(value=option) | ast.Call(func=ast.Attribute(attr="isin" | "map"), args=[*_, option]):
                options.add(option)
    return any(stand_ins.get(node.id, node.id) == name for node in value_nodes(tree) if node not in options)
