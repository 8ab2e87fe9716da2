"""The variables that a model's columns are made from, and new values of them in the form that the fit saw."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.data.frames import holds_numbers
from cvxstat.data.levels import codes_among, factorize


@dataclass(frozen=True)
class Covariate:
    """A variable as the fit saw it.

    A number has a range, from `low` to `high`. A factor or a boolean has `levels`, and they are `ordered` if their
    order has a meaning: that of an ordered categorical, of numbers or of dates.
    """

    name: str
    kind: Literal["number", "boolean", "factor"]
    levels: tuple[Hashable, ...] = ()
    ordered: bool = False
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def of(cls, name: str, column: pd.Series, is_declared_factor: bool = False) -> Self:
        if column.dtype.kind == "b":
            return cls(name, "boolean", tuple(np.unique(column).tolist()), ordered=True)
        if holds_numbers(column) and not is_declared_factor:
            return cls(name, "number", ordered=True, low=float(column.min()), high=float(column.max()))
        levels = factorize(column)[1]
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            return cls(name, "factor", tuple(levels.tolist()), ordered=True)
        is_ordered = levels.inferred_type not in ("string", "bytes") and not levels.inferred_type.startswith("mixed")
        return cls(name, "factor", tuple((levels.sort_values() if is_ordered else levels).tolist()), is_ordered)


def like_fitted(column: pd.Series, fitted: pd.Series, subject: str) -> pd.Series:
    """A plain column of new rows in the type of the `fitted` one, so that every term reads it as it did then."""
    if isinstance(fitted.dtype, pd.CategoricalDtype):
        return _categorical_like(column, fitted.dtype, subject)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    if fitted.dtype.kind in "mM":
        return _times_like(column, fitted, subject)
    if column.dtype.kind == "M" and pd.api.types.infer_dtype(fitted.head(1)) == "date":
        return column.dt.date
    was_numeric = holds_numbers(fitted.head(1))
    if was_numeric != holds_numbers(column):
        expected = "numbers" if was_numeric else f"values such as {fitted.iloc[0]!r}"
        raise InputError(f"{subject} must hold {expected}, as it did in the fit, but it holds {column.tolist()[0]!r}.")
    if fitted.dtype.kind == "b" and column.isin([0, 1]).all():
        return column.astype(bool)
    if fitted.dtype.kind == "f":
        return column.astype(float)
    return column


def _times_like(column: pd.Series, fitted: pd.Series, subject: str) -> pd.Series:
    """The same instants or durations in the fitted zone and unit, on which an hour or a count of ticks depends."""
    zone = getattr(fitted.dtype, "tz", None)
    if pd.api.types.infer_dtype(column) in ("date", "datetime"):
        column = pd.to_datetime(column, utc=getattr(column.iloc[0], "tzinfo", None) is not None)
    if column.dtype.kind != fitted.dtype.kind or hasattr(column.dtype, "tz") != (zone is not None):
        raise InputError(
            f"{subject} must hold times such as {fitted.iloc[0]}, {'without' if zone is None else 'with'} a time zone "
            f"as in the fit, but it holds {column.tolist()[0]!r}."
        )
    return (column if zone is None else column.dt.tz_convert(zone)).dt.as_unit(fitted.dt.unit)


def _categorical_like(column: pd.Series, dtype: pd.CategoricalDtype, subject: str) -> pd.Series:
    categories = dtype.categories
    codes = codes_among(column, categories)
    if (codes < 0).any():
        unseen = pd.Index(column[codes < 0].tolist()).unique()
        if dtype.ordered or holds_numbers(pd.Series(unseen)) != holds_numbers(pd.Series(categories)):
            raise InputError(f"{subject} has a level that the model has not seen: {listed(unseen.tolist(), 5)}.")
        categories = categories.append(unseen)  # a term such as I(site == 'north') has a value for them
        codes = codes_among(column, categories)
    return pd.Series(pd.Categorical.from_codes(codes, categories, dtype.ordered), column.index)
