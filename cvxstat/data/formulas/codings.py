"""How the value of an expression becomes columns: numbers as they are, and a factor's levels through its contrasts."""

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.data.formulas.expressions import Expression
from cvxstat.data.formulas.formulaic_adapter import (
    Contrasts,
    CustomContrasts,
    SumContrasts,
    TreatmentContrasts,
    unwrapped,
)
from cvxstat.data.formulas.functions import Declared
from cvxstat.data.frames import holds_numbers, plain_column
from cvxstat.data.levels import codes_among, factorize
from cvxstat.data.tables import read_array


@record
class Numbers:
    """The numeric value of an expression, rows × columns. The `redundant` column goes if there is an intercept."""

    values: Floats
    names: tuple[str, ...]
    redundant: int | None = None
    is_boolean: bool = False


@dataclass(frozen=True)
class Labels:
    """The value of an expression that is a factor.

    `declared` holds the arguments of its ``C(...)``, if it has one. `is_meant` says that the user asked for levels.
    """

    values: pd.Series
    declared: Declared | None
    is_meant: bool

    @cached_property
    def factorized(self) -> tuple[Indices, pd.Index]:
        return factorize(self.values)

    @property
    def missing(self) -> Mask:
        return self.factorized[0] < 0

    @property
    def counts(self) -> pd.Series:
        """The number of rows at each level."""
        codes, levels = self.factorized
        return pd.Series(np.bincount(codes, minlength=len(levels)), levels)


Value = Numbers | Labels


def value_of(expression: Expression, frame: pd.DataFrame, argument: str, *, as_labels: bool = False) -> Value:
    """Evaluate an expression, and sort its value into numbers or labels."""
    found = expression.evaluate(frame, argument)
    if expression.is_column and not as_labels and found.dtype.kind in "biuf":
        return Numbers(found.to_numpy(float)[:, None], (expression.text,), is_boolean=found.dtype.kind == "b")
    declared = found if isinstance(found, Declared) else None
    column, redundant = unwrapped(found.data if declared else found)
    if isinstance(column, Mapping):
        if declared or as_labels:
            raise InputError(f"The factor {expression.text!r} must be one column, not {len(column)}.")
        return _several_columns(expression, column, redundant, len(frame))
    _require_one_per_row(expression, column, len(frame))
    if isinstance(column, pd.Series) and not expression.is_column:
        _require_rows_in_order(expression, column.index, frame.index)
    column = column if isinstance(column, pd.Series) else pd.Series(column)
    if column.dtype.kind == "c":
        raise InputError(f"The term {expression.text!r} holds complex numbers in {argument}, and must be real.")
    if not expression.is_column and not column.hasnans:
        column = plain_column(column, f"The term {expression.text!r}")
    if declared or as_labels or not holds_numbers(column.dropna() if column.dtype == object else column):
        # Code that makes labels from numbers or dates, as k.astype(str) does, is a request for levels.
        is_made = not expression.is_column and all(frame[name].dtype != object for name in expression.variables)
        return Labels(column, declared, bool(declared) or is_made or isinstance(column.dtype, pd.CategoricalDtype))
    return Numbers(
        column.to_numpy(float, na_value=np.nan)[:, None], (expression.text,), is_boolean=column.dtype.kind == "b"
    )


def _require_one_per_row(expression: Expression, values: ArrayLike, n_rows: int) -> None:
    if np.shape(values) != (n_rows,):
        raise InputError(
            f"The term {expression.text!r} must give a value for each of the {n_rows} rows, "
            f"but its shape is {np.shape(values)}."
        )


def _require_rows_in_order(expression: Expression, index: pd.Index, own: pd.Index) -> None:
    """Values match rows by position, but a method such as ``groupby(...).rolling`` moves the rows with their labels."""
    labels = index.get_level_values(-1)
    if not labels.equals(own) and labels.isin(own).all() and own.isin(labels).all():
        raise InputError(
            f"The term {expression.text!r} gives its rows in another order than the data's. Make it a column first, "
            "or end it with .to_numpy() to match rows by position."
        )


def _several_columns(
    expression: Expression, columns: Mapping[Hashable, ArrayLike], redundant: Hashable | None, n_rows: int
) -> Numbers:
    fields = list(columns)
    values = np.empty((n_rows, len(fields)), order="F")
    for j, key in enumerate(fields):
        _require_one_per_row(expression, columns[key], n_rows)
        values[:, j] = read_array(columns[key], f"the term {expression.text!r}", finite=False, copy=False)
    names = tuple(f"{expression.text}[{key}]" for key in fields)
    return Numbers(values, names, None if redundant is None else fields.index(redundant))


@record
class Numeric:
    """A numeric expression and the names of its columns. A boolean is one column only where its False is spanned."""

    expression: Expression
    names: tuple[str, ...]
    redundant: int | None
    is_boolean: bool = False

    @property
    def spans_intercept(self) -> bool:
        return self.redundant is not None or self.is_boolean

    def read(self, value: Value, argument: str) -> Floats:
        """The numbers, rows × columns."""
        if not isinstance(value, Numbers) or value.names != self.names:
            raise InputError(f"The term {self.expression.text!r} must be numeric in {argument}, as it was in the fit.")
        return value.values


@record
class Factor:
    """An expression whose values are levels. `is_listed` says that the formula gave the levels.

    The factor of a pooled term is `pooled_as` a name such as ``a:b``. Each level has a column, and a new one has none.
    """

    expression: Expression
    levels: pd.Index
    contrasts: Contrasts = field(default_factory=TreatmentContrasts)
    spans_intercept: bool = True
    is_listed: bool = False
    pooled_as: str | None = None

    def read(self, value: Value, argument: str) -> Indices:
        """The position of each row's level."""
        assert isinstance(value, Labels)
        codes, found = value.factorized
        if found is self.levels:
            return codes
        positions = codes_among(pd.Series(found), self.levels)
        if self.pooled_as:
            positions[positions < 0] = len(self.levels)
        elif (positions < 0).any():
            why = "the formula does not list" if self.is_listed else "the model has not seen"
            unknown = listed(found[positions < 0].tolist(), 5)
            raise InputError(f"{argument} has a level of {self.expression.text!r} that {why}: {unknown}.")
        return positions[codes]

    def coding(self, reduced: bool) -> tuple[sparse.csr_array, tuple[str, ...]]:
        """The contrast matrix, levels × columns, and its columns' names. `reduced` leaves out the constant."""
        text = self.expression.text
        levels = self.levels.tolist()
        if self.pooled_as:
            return sparse.eye_array(len(levels) + 1, len(levels), format="csr"), tuple(map(str, levels))
        if reduced and len(levels) == 1:
            return sparse.csr_array((1, 0)), ()
        if not isinstance(self.contrasts, TreatmentContrasts | SumContrasts):
            require_memory(16 * len(levels) ** 2, f"The contrasts of {text!r}", "Use the default contrasts.")
        try:
            fields = self.contrasts.get_coding_column_names(levels, reduced)
            if type(self.contrasts) is TreatmentContrasts:
                matrix = _indicators(levels, set(fields))
            else:
                matrix = sparse.csr_array(self.contrasts.get_coding_matrix(levels, reduced, sparse=True), dtype=float)
        except ValueError as error:
            raise InputError(f"The contrasts of {text!r} do not fit its levels: {error}") from error
        if matrix.shape[0] != len(levels):
            raise InputError(f"The contrasts of {text!r} must have a row for each of its {len(levels)} levels.")
        pattern = self.contrasts.get_factor_format(levels, reduced)
        return matrix, tuple(pattern.format(name=text, field=label) for label in fields)


def _indicators(levels: Sequence[Hashable], kept: Set[Hashable]) -> sparse.csr_array:
    """The identity, with only the columns of the `kept` levels."""
    ends = np.cumsum([0, *(level in kept for level in levels)])
    return sparse.csr_array((np.ones(len(kept)), np.arange(len(kept)), ends), shape=(len(levels), len(kept)))


Coding = Numeric | Factor


def learn_coding(expression: Expression, value: Value) -> Coding:
    """The coding of an expression that has this value on the fitted rows."""
    if isinstance(value, Numbers):
        return Numeric(expression, value.names, value.redundant, value.is_boolean)
    declared = value.declared
    if declared is None:
        return Factor(expression, value.factorized[1])
    contrasts = TreatmentContrasts if declared.contrasts is None else declared.contrasts
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    try:
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"The contrasts of {expression.text!r} cannot be read: {error}") from error
    is_listed = declared.levels is not None
    levels = value.factorized[1] if declared.levels is None else pd.Index(list(declared.levels))
    if levels.has_duplicates:
        raise InputError(f"The term {expression.text!r} lists a level twice.")
    return Factor(expression, levels, contrasts, declared.spans_intercept, is_listed)
