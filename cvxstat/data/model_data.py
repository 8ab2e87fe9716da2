"""The one way in for regression data: arrays, frames, or a formula and a frame."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats, Indices, Mask, Missing
from cvxstat.data.columns import Columns
from cvxstat.data.formulas.reading import INTERCEPT, Evaluated, Formula, formula_columns
from cvxstat.data.frames import (
    collected,
    column_names,
    holds_numbers,
    n_rows_of,
    named_columns,
    pandas_index,
    require_one_query,
)
from cvxstat.data.responses import ResponseKind, read_response
from cvxstat.data.row_values import RowValues, groupings, renumbered
from cvxstat.data.sampling import Sampling
from cvxstat.data.tables import Table, complete_rows, numbered_names, read_sparse, read_table, require_enough_left
from cvxstat.linalg.blocks import all_finite
from cvxstat.linalg.matrix import Dense, Matrix, Sparse


@record
class Absorbed:
    """An absorbed factor. Row i is at the level ``levels[codes[i]]``."""

    name: str
    levels: pd.Index
    codes: Indices


@record
class ModelData:
    """Complete rows in arrays that the reader owns.

    Attributes
    ----------
    X
        The model matrix, without a column for the intercept.
    y
        Numbers; or each row's position in `classes`; or rows × 2 for the ends of intervals, which may be infinite;
        or columns of times, events and any entries.
    rows, n_given, index
        The positions of these rows among the `n_given` that were passed, or None for all; and the labels of all.
    variable
        The one numeric variable on which the model depends, if it has just one and no offset.
    clusters
        For each way of clustering, the rows' clusters, numbered from 0.
    sampling
        The rows' order in time, or the design of their survey.
    n_dropped
        The number of rows that were left out for a missing value or a weight of zero.
    """

    X: Matrix
    y: Array  # floats, or the positions of classes
    columns: Columns
    weights: Floats | None
    offset: Floats | None
    classes: tuple[Hashable, ...] | None
    rows: Indices | None
    n_given: int
    variable: Floats | None = None
    index: pd.Index | None = None
    clusters: tuple[Indices, ...] = ()
    sampling: Sampling = None
    absorbed: tuple[Absorbed, ...] = ()
    n_dropped: int = 0

    @property
    def points(self) -> tuple[Floats, Floats] | None:
        """What a plot of the fitted curve shows."""
        return None if self.variable is None or self.y.ndim > 1 else (self.variable, self.y)

    def take(self, rows: Indices | Mask | slice) -> Self:
        """Some rows, by a mask or by positions, which may repeat. Classes and absorbed levels keep their codes."""
        positions = np.arange(len(self.y))[rows]
        X = self.X.rows(positions)

        def taken(vector: Array | None) -> Array | None:
            return None if vector is None else vector[positions]

        return replace(
            self,
            X=X,
            y=self.y[positions],
            columns=self.columns.take(positions, X),
            weights=taken(self.weights),
            offset=taken(self.offset),
            rows=positions if self.rows is None else self.rows[positions],
            variable=taken(self.variable),
            clusters=tuple(renumbered(codes[positions]) for codes in self.clusters),
            sampling=self.sampling and self.sampling.take(positions),
            absorbed=tuple(replace(factor, codes=factor.codes[positions]) for factor in self.absorbed),
        )

    def row_label(self, row: int) -> Hashable:
        """How the user knows one of these rows: by its label in the index, or else by its position as given."""
        position = int(row if self.rows is None else self.rows[row])
        return position if self.index is None else self.index[position]

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    def supported(self, supports: Callable[[Array], Mask], demand: str) -> Self:
        """These data, if `supports` allows every row's response. The `demand` reads like "must not be negative"."""
        allowed = supports(self.y)
        if not allowed.all():
            row = int(np.argmin(allowed))
            value = ", ".join(f"{end:g}" for end in np.atleast_1d(self.y[row]))
            more = np.count_nonzero(~allowed) - 1
            others = f", and {more:,} more row{'s are' if more > 1 else ' is'} at fault" if more else ""
            raise InputError(
                f"{self.columns.response} {demand}, but it is {value} in row {self.row_label(row)}{others}."
            )
        return self


def read_model(
    X: Any,
    y: Any,
    *,
    intercept: bool | None = None,
    missing: Missing = "raise",
    weights: Any = None,
    offset: Any = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    lags: Any = None,
    entry: Any = None,
    response: ResponseKind = "numbers",
    absorb: bool = False,
    penalize: bool = False,
    argument: str = "X",
    copy: bool = True,
    is_partition: bool = False,
) -> ModelData:
    """Read ``X, y`` or ``formula, frame``. A zero weight drops its row.

    A formula may have factors after a ``|`` only with `absorb`, and smooth or pooled terms only with `penalize`.
    Without `copy`, the result's X may be the user's own array, for a caller that copies it anyway. Of a partition,
    any share of the rows may be dropped.
    """
    choice(intercept, "intercept", (None, True, False))
    choice(missing, "missing", ("raise", "drop"))
    is_plain = weights is offset is cluster is strata is time is lags is None and response == "numbers"
    if is_plain and _are_ready(X, y):
        matrix = Dense(X.copy() if copy else X)
        names = numbered_names(X.shape[1])
        columns = Columns(names, intercept is None or bool(intercept), fitted=matrix if copy else None)
        return ModelData(matrix, y.copy(), columns, weights=None, offset=None, classes=None, rows=None, n_given=len(y))
    groups = groupings(cluster, strata, time, lags)
    beside = {"weights": weights, "offset": offset, "entry": entry, **groups}
    reserved = [value for value in beside.values() if isinstance(value, str)]
    if isinstance(X, str):
        data = collected(y)
        formula = Formula.of(
            X,
            formula_columns(data, "data"),
            "data",
            n_responses=2 if response in ("bounds", "events") else 1,
            is_interval=response == "bounds",
            intercept=intercept,
            absorb=absorb,
            penalize=penalize,
            reserved=reserved,
            data=data,
        )
        require_one_query({"data": y, **beside, **formula.vectors})
        given = Table.of_rows(n_rows_of(data, "data"), pandas_index(data))
        sides = RowValues.read(weights, offset, groups, data, len(given.values), lags, entry)
        found = formula.evaluate(data, missing, sides.wanted({"data": given}, missing))
        require_enough_left(len(found.rows), _n_weighted(sides, given), lambda: formula.n_missing(data))
        return formula_data(found, response, sides, offset_record(offset), given)
    require_one_query({argument: X, "y": y, **beside})
    matrix, given, names = _read_matrix(X, argument, reserved, copy)
    sides = RowValues.read(weights, offset, groups, X, len(matrix), lags, entry)
    outcome = read_response(y, response)
    keep = sides.wanted({argument: given, "bounds" if response == "bounds" else "y": outcome.table}, missing)
    rows = None if keep is None else np.flatnonzero(keep)
    if rows is not None and not is_partition:
        require_enough_left(len(rows), _n_weighted(sides, given), given.n_missing)
    matrix = matrix if rows is None else matrix.rows(rows)
    is_owned = copy or rows is not None or isinstance(matrix, Sparse)
    columns = Columns(
        names,
        has_intercept=intercept is None or bool(intercept),
        labelled=given.labelled and not isinstance(matrix, Sparse),
        offset=offset_record(offset),
        response=outcome.name,
        fitted=matrix if is_owned else None,
    )
    require_estimable(columns, argument)
    index = pandas_index(y) if given.index is None else given.index
    return _model_data(matrix, *outcome.on(keep), columns, sides, rows, len(given.values), index)


def _are_ready(X: Any, y: Any) -> bool:
    """Whether these are finite floats, in several columns and one, which need no more reading."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray or X.dtype != float or y.dtype != float:
        return False
    fit_together = X.ndim == 2 and X.shape[1] > 1 and len(X) > 0 and y.shape == X.shape[:1]
    return fit_together and all_finite(X) and all_finite(y)


def _n_weighted(sides: RowValues, given: Table) -> int:
    """The number of rows that no weight of zero has left out on purpose."""
    weights = sides.vector("weights", None)
    return len(given.values) if weights is None else int(np.count_nonzero(weights))


def formula_data(
    found: Evaluated, response: ResponseKind, sides: RowValues, offset: str | bool, given: Table
) -> ModelData:
    """The data of a formula that has been evaluated on some of the `given` rows."""
    n_given = len(given.values)
    terms = found.terms
    outcome = read_response(found.response, response)
    complete_rows({"y": outcome.table}, None)
    columns = Columns(terms.names, terms.has_intercept, True, terms, offset, outcome.name, found.frame)
    require_estimable(columns, "data")
    rows = None if len(found.rows) == n_given else found.rows
    absorbed = tuple(Absorbed(term.name, term.levels, term.codes(found.readings, "data")) for term in terms.absorbed)
    return _model_data(found.X, *outcome.on(None), columns, sides, rows, n_given, given.index, absorbed)


def offset_record(offset: Any) -> str | bool:
    """What `Columns` remembers of an offset: the name of its column, or whether there was one."""
    return offset if isinstance(offset, str) else offset is not None


def require_estimable(columns: Columns, argument: str) -> None:
    """Refuse a model with no coefficients, or with two that would both be called the intercept."""
    if columns.has_intercept and INTERCEPT in columns.names:
        raise InputError(f"{argument} has a column named {INTERCEPT!r}. Drop it, or pass intercept=False.")
    if not (columns.names or columns.has_intercept or (columns.terms and columns.terms.absorbed)):
        raise InputError(f"The model has nothing to estimate: {argument} gives no columns, and there is no intercept.")


def _read_matrix(X: Any, argument: str, reserved: Collection[str], copy: bool) -> tuple[Matrix, Table, tuple[str, ...]]:
    """The matrix, a table that shows where it is missing or infinite, and its columns' names."""
    if not isinstance(X, np.ndarray) and sparse.issparse(X):
        values, present = read_sparse(X, argument)
        return Sparse(values), present, numbered_names(values.shape[1])
    labels = column_names(X, argument) if reserved else None
    if labels is None:
        table = read_table(X, argument, copy=copy)
    else:
        others = named_columns(X, argument, [label for label in labels if label not in reserved])
        table = replace(read_table(others, argument), index=pandas_index(X))
    return Dense(table.values), table, table.names


def _model_data(
    X: Matrix,
    y: Array,
    classes: tuple[Hashable, ...] | None,
    columns: Columns,
    sides: RowValues,
    rows: Indices | None,
    n_given: int,
    index: pd.Index | None,
    absorbed: tuple[Absorbed, ...] = (),
) -> ModelData:
    entry = sides.vector("entry", rows)
    return ModelData(
        X=X,
        y=y if entry is None else np.column_stack([y, entry]),
        columns=columns,
        weights=sides.vector("weights", rows),
        offset=sides.vector("offset", rows),
        classes=classes,
        rows=rows,
        n_given=n_given,
        variable=_only_variable(columns, X),
        index=index,
        clusters=sides.clusters(rows),
        sampling=sides.sampling(rows),
        absorbed=absorbed,
        n_dropped=n_given - len(y),
    )


def _only_variable(columns: Columns, X: Matrix) -> Floats | None:
    terms = columns.terms
    if columns.offset is not False or len(columns.covariate_names) != 1:
        return None
    if terms is None:
        return X.to_dense()[:, 0].copy()
    column = columns.values(terms.columns[0])
    is_curve = terms.is_numeric and not terms.absorbed and holds_numbers(column) and column.dtype.kind != "b"
    return column.to_numpy(float) if is_curve else None
