"""The right side of a formula, with all that it learnt from its data, and its value on new rows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats, Indices
from cvxstat.data.covariates import Covariate, like_fitted
from cvxstat.data.formulas.blocks import ColumnBlock, Reading, Readings, assemble, dense_matrix
from cvxstat.data.formulas.codings import Coding, Factor, Labels, Value, value_of
from cvxstat.data.formulas.expressions import Expression
from cvxstat.data.formulas.penalized import Penalized, penalized_terms
from cvxstat.data.formulas.row_dependence import depends_on_rows, require_fitted_rows
from cvxstat.data.frames import is_plain_dtype, named_series, pandas_index, plain_column
from cvxstat.data.tables import Table, complete_rows
from cvxstat.linalg.matrix import Matrix


@record
class AbsorbedTerm:
    """A factor after the ``|``, or the combinations of several that occur."""

    name: str
    factors: tuple[Factor, ...]
    levels: pd.Index

    def codes(self, readings: Readings, argument: str) -> Indices:
        """The position of each row's level."""
        if len(self.factors) == 1:
            return readings[self.factors[0]]
        found = combinations(self.factors, readings)
        codes = self.levels.get_indexer(found)
        if (codes < 0).any():
            unseen = listed(found[codes < 0].unique().tolist(), 5)
            raise InputError(f"{argument} has a level of {self.name!r} that the model has not seen: {unseen}.")
        return codes


def combinations(factors: Sequence[Factor], readings: Readings) -> pd.MultiIndex:
    """Each row's levels of some factors."""
    names = [factor.expression.text for factor in factors]
    return pd.MultiIndex([factor.levels for factor in factors], [readings[factor] for factor in factors], names=names)


@record
class Terms:
    """A formula's columns, without the intercept's.

    `frame` holds the variables on the rows that the terms were learnt from. `tied` are the expressions whose value in
    a row depends on the other rows, so that they have no value on new ones.
    """

    codings: tuple[Coding, ...]
    blocks: tuple[ColumnBlock, ...]
    has_intercept: bool
    frame: pd.DataFrame
    absorbed: tuple[AbsorbedTerm, ...] = ()
    tied: tuple[Expression, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for block in self.blocks for name in block.names)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The variables that the columns are made from."""
        return variables_of(self.codings)

    @cached_property
    def blocks_reading(self) -> dict[str, list[tuple[ColumnBlock, range]]]:
        """For each variable, the blocks that depend on it, with their columns."""
        found: dict[str, list[tuple[ColumnBlock, range]]] = {}
        for block, end in zip(self.blocks, accumulate(block.width for block in self.blocks), strict=True):
            for name in variables_of(part.coding for part in block.parts):
                found.setdefault(name, []).append((block, range(end - block.width, end)))
        return found

    @cached_property
    def penalized(self) -> tuple[Penalized, ...]:
        return tuple(penalized_terms(self.blocks))

    @cached_property
    def _pooled_variables(self) -> tuple[str, ...]:
        """The variables whose values are the levels of a pooled term."""
        return variables_of(block.parts[0].coding for block in self.blocks if block.is_pooled)

    @property
    def is_numeric(self) -> bool:
        """Whether the terms can be evaluated between the values that they have seen."""
        return not self.tied and not any(isinstance(coding, Factor) for coding in self.codings)

    def covariate(self, name: str) -> Covariate:
        is_declared = any(coding.expression.declared_column == name for coding in self.codings)
        return Covariate.of(name, self.frame[name], is_declared or self.is_only_pooled(name))

    def is_only_pooled(self, name: str) -> bool:
        others = (coding for coding in self.codings if not (isinstance(coding, Factor) and coding.pooled_as))
        return name in self._pooled_variables and name not in variables_of(others)

    def matrix(self, data: Any, argument: str = "X") -> Matrix:
        """The model matrix of new rows."""
        readings, n_rows = self._read_new(self.codings, data, argument)
        return assemble(self.blocks, readings, n_rows)

    def table(self, data: Any, argument: str = "X") -> Table:
        """The model matrix of new rows, as an array."""
        readings, n_rows = self._read_new(self.codings, data, argument)
        return Table(dense_matrix(self.blocks, readings, n_rows), self.names, pandas_index(data), labelled=True)

    def absorbed_codes(self, data: Any, argument: str = "X") -> tuple[Indices, ...]:
        """The codes of new rows in each absorbed factor."""
        if not self.absorbed:
            return ()
        readings, _ = self._read_new([f for term in self.absorbed for f in term.factors], data, argument)
        return tuple(term.codes(readings, argument) for term in self.absorbed)

    def changed(
        self,
        frame: pd.DataFrame,
        changes: dict[str, pd.Series],
        known: dict[Coding, Reading],
        blocks: Sequence[ColumnBlock],
    ) -> Matrix:
        """Some blocks of the model matrix of some fitted rows, with other values of some variables.

        What the other variables give is taken from `known`, and added to it.
        """
        argument = "the changed rows"
        used = dict.fromkeys(part.coding for block in blocks for part in block.parts)
        own = [coding for coding in used if not changes.keys().isdisjoint(coding.expression.variables)]
        known |= read_codings((one for one in used if one not in own and one not in known), frame, argument)
        columns = {other: frame[other] for other in variables_of(own)}
        columns |= {name: self.conformed(name, values, argument) for name, values in changes.items()}
        return assemble(blocks, known | read_codings(own, frame_of(columns, len(frame)), argument), len(frame))

    def is_linear_in(self, name: str) -> bool:
        """Whether a variable enters only as itself, alone or times others."""
        return all(coding.expression.is_column for coding in self.codings if name in coding.expression.variables)

    def require_row_wise(self, codings: Iterable[Coding], consequence: str) -> None:
        for coding in codings:
            if coding.expression in self.tied:
                raise depends_on_rows(coding.expression, consequence)

    def conformed(self, name: str, column: pd.Series, argument: str) -> pd.Series:
        """New values of a variable, in the type that it had in the fit."""
        subject = f"Column {name!r} of {argument}"
        fitted = self.frame[name]
        if is_plain_dtype(column.dtype) and column.dtype == fitted.dtype:
            return column
        if isinstance(fitted.dtype, pd.CategoricalDtype) and self.is_only_pooled(name):
            fitted = fitted.head(1).cat.as_unordered()  # so that a new level needs no place in the order
        return like_fitted(plain_column(column, subject), fitted, subject)

    def _read_new(self, codings: Sequence[Coding], data: Any, argument: str) -> tuple[Readings, int]:
        names = variables_of(codings)
        given, n_rows = named_series(data, argument, names)
        complete_rows({argument: presence(given, n_rows, pandas_index(data))}, None)
        frame = frame_of({name: self.conformed(name, given[name], argument) for name in names}, n_rows)
        for coding in codings:
            if coding.expression in self.tied:
                require_fitted_rows(coding.expression, self.frame[list(names)], frame, argument)
        return read_codings(codings, frame, argument, pandas_index(data)), n_rows


def variables_of(codings: Iterable[Coding]) -> tuple[str, ...]:
    """The columns of the frame that some codings read."""
    return tuple(dict.fromkeys(name for coding in codings for name in coding.expression.variables))


def frame_of(columns: Mapping[str, pd.Series | Array], n_rows: int) -> pd.DataFrame:
    """Columns as a frame that shares their memory, and whose index counts the rows."""
    index = pd.RangeIndex(n_rows)
    return pd.DataFrame({name: _on(index, column) for name, column in columns.items()}, index=index, copy=False)


def _on(index: pd.Index, column: pd.Series | Array) -> pd.Series | Array:
    """A column that pandas will neither align by its labels nor give another type."""
    if not isinstance(column, pd.Series):
        return column
    if is_plain_dtype(column.dtype):
        return column.to_numpy()
    return pd.Series(column.array, index, column.dtype, copy=False)


def read_codings(
    codings: Iterable[Coding], frame: pd.DataFrame, argument: str, index: pd.Index | None = None
) -> dict[Coding, Reading]:
    """What each coding reads from a plain frame, whose rows have the labels `index`."""
    readings = {}
    for coding in codings:
        value = value_of(coding.expression, frame, argument, as_labels=isinstance(coding, Factor))
        if not coding.expression.is_column:
            complete_rows({argument: value_presence(coding.expression, value, index)}, None)
        readings[coding] = coding.read(value, argument)
    return readings


def presence(columns: Mapping[str, pd.Series], n_rows: int, index: pd.Index | None) -> Table:
    """A stand-in for columns of any types that keeps only what is missing or infinite."""
    marks = {name: gaps for name, column in columns.items() if (gaps := _gaps(column)) is not None}
    return Table(np.reshape(list(marks.values()), (len(marks), n_rows)).T, tuple(marks), index, labelled=True)


def _gaps(column: pd.Series) -> Floats | None:
    """Numbers that are NaN or infinite where the column is; None if it never is."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()
    elif pd.api.types.infer_dtype(column) in ("floating", "mixed-integer-float", "decimal"):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        missing = pd.isna(column.array)
        return np.where(missing, np.nan, 0.0) if missing.any() else None
    return None if np.isfinite(values).all() else values.astype(float)


def value_presence(expression: Expression, value: Value, index: pd.Index | None) -> Table:
    """A table that shows where the value of an expression is missing or infinite."""
    if isinstance(value, Labels):
        return Table(np.where(value.missing, np.nan, 0.0)[:, None], (expression.text,), index, labelled=True)
    return Table(value.values, (expression.text,) * len(value.names), index, labelled=True)
