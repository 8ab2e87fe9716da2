"""Outcomes, and vectors that have an entry for each."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.frames import as_frame, pandas_index
from cvxstat.data.tables import read_array


def read_outcomes(outcomes: Any) -> pd.Index:
    """A number of outcomes, their labels, or a table with a row for each."""
    if isinstance(outcomes, Integral):
        return pd.RangeIndex(count(outcomes, "outcomes"))
    frame = None if isinstance(outcomes, pd.Index | Mapping) else as_frame(outcomes, "outcomes")
    if isinstance(outcomes, np.ndarray) and outcomes.ndim == 2:
        frame = pd.DataFrame(outcomes)
    if frame is not None:
        labels = pd.Index(frame.iloc[:, 0]) if frame.shape[1] == 1 else pd.MultiIndex.from_frame(frame)
    elif isinstance(outcomes, list) and outcomes and all(isinstance(one, list) for one in outcomes):
        labels = pd.Index([tuple(one) for one in outcomes])
    elif isinstance(outcomes, pd.Index):
        labels = outcomes
    elif isinstance(outcomes, list | tuple | range) or (isinstance(outcomes, np.ndarray) and outcomes.ndim == 1):
        labels = pd.Index(outcomes)
    else:
        raise InputError(
            f"outcomes must be a number, labels, or a table with a row for each, not {type(outcomes).__name__}."
        )
    return checked_labels(labels.copy(deep=True), "outcomes")


def checked_labels(labels: pd.Index, argument: str) -> pd.Index:
    """Numbers may repeat, as the values of a sample do. Names may not, since constraints select by them."""
    if not len(labels):
        raise InputError(f"{argument} is empty.")
    if labels.inferred_type == "string" and not labels.is_unique:
        raise InputError(f"{argument} has the label {listed(labels[labels.duplicated()].unique())} more than once.")
    return labels


def by_label(data: Any, argument: str, labels: pd.Index) -> Floats:
    """A vector in the order of `labels`. A series or a dict matches by label, and anything else by position."""
    data = pd.Series(data) if isinstance(data, Mapping) else data
    values = read_array(data, argument)
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.shape != labels.shape:
        raise InputError(f"{argument} must be a vector of {len(labels)} numbers, but it has shape {values.shape}.")
    index = pandas_index(data)
    if index is None or index.equals(labels):
        return values
    if index.is_unique and labels.is_unique and labels.isin(index).all():
        return values[index.get_indexer(labels)]
    if isinstance(index, pd.RangeIndex) or isinstance(labels, pd.RangeIndex):
        return values
    raise InputError(
        f"{argument} is labelled {listed(index, 6)}, where {listed(labels, 6)} are wanted. "
        "Pass an array to match by position."
    )


def require_weights(values: Floats, argument: str, labels: pd.Index) -> None:
    """Refuse weights that are negative, or all 0."""
    if values.min() < 0:
        place = values.argmin()
        raise InputError(f"{argument} must not be negative, but it is {values[place]:g} at {listed([labels[place]])}.")
    if not values.any():
        raise InputError(f"{argument} must not be 0 everywhere.")
