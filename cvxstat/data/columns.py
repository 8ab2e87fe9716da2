"""A model's columns: their names and terms, the variables behind them, and their values on other rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.covariates import Covariate
from cvxstat.data.formulas.penalized import Penalized
from cvxstat.data.formulas.reading import INTERCEPT
from cvxstat.data.formulas.terms import Terms, frame_of
from cvxstat.data.frames import collected, holds_numbers, pandas_index, require_one_query
from cvxstat.data.row_values import read_row_values
from cvxstat.data.tables import Table, complete_rows, read_like, read_sparse
from cvxstat.data.variables import Labels, NamedVariable
from cvxstat.linalg.arrays import Explicit, dense
from cvxstat.linalg.matrix import Dense, Matrix, Sparse

THRESHOLDS = "thresholds"


@record
class Columns:
    """A model's columns, without the intercept's.

    `offset` is the offset's column, or whether there was one. `fitted` holds the variables on the fitted rows: a
    formula's frame, or else the model matrix itself. `taken` are the positions in that frame of the rows in use.
    """

    names: tuple[str, ...]
    has_intercept: bool
    labelled: bool = False
    terms: Terms | None = None
    offset: str | bool = False
    response: str = "y"
    fitted: pd.DataFrame | Matrix | None = field(default=None, repr=False)
    taken: Indices | None = field(default=None, repr=False)

    @property
    def with_intercept(self) -> tuple[str, ...]:
        return (INTERCEPT, *self.names) if self.has_intercept else self.names

    @cached_property
    def term_of(self) -> tuple[str, ...]:
        """The term that each column belongs to. Without a formula, each column is its own term."""
        if self.terms is None:
            return self.names
        return tuple(block.term for block in self.terms.blocks for _ in range(block.width))

    @property
    def penalized(self) -> tuple[Penalized, ...]:
        """The smooth and pooled terms. Their columns come after all the others."""
        return () if self.terms is None else self.terms.penalized

    @property
    def n_ordinary(self) -> int:
        """The number of columns that belong to no smooth or pooled term."""
        return self.penalized[0].columns.start if self.penalized else len(self.names)

    def on(self, X: Matrix) -> Self:
        """The same columns, with this model matrix as what was `fitted`."""
        return type(self)(self.names, self.has_intercept, self.labelled, self.terms, self.offset, self.response, X)

    def positions(self, name: str) -> list[int]:
        """The position of the column of that name, or those of the term's columns. Spaces in a term do not count."""
        if name in self.names:
            return [self.names.index(name)]
        wanted = _unspaced(name)
        terms = {term for term in set(self.term_of) if _unspaced(term) == wanted} if self.terms else set()
        named = [term.columns for term in self.penalized if _unspaced(term.name) == wanted]
        if named and not terms:
            return list(range(named[0].start, named[0].stop))
        return [j for j, term in enumerate(self.term_of) if term in terms]

    def reading(self, name: str) -> list[int]:
        """The positions of the columns that depend on a variable."""
        self.require_covariate(name)
        if self.terms is None:
            return [self.names.index(name)]
        return [position for _, span in self.terms.blocks_reading.get(name, ()) for position in span]

    def variables(
        self, n_outputs: int | None = None, outputs: Sequence[Hashable] | None = None
    ) -> tuple[NamedVariable, ...]:
        """The cvxpy variables ``coef`` and ``intercept``, of those that the model has.

        With `n_outputs`, ``coef`` is columns × outputs and the intercept is a vector. `outputs` are their labels.
        """
        shape = () if n_outputs is None else (n_outputs,)
        labels = [outputs] * len(shape)
        others = {INTERCEPT: NamedVariable(shape, "intercept", labels, itself=INTERCEPT)} if self.has_intercept else {}
        return *self._coefficients(shape, labels, others), *others.values()

    def with_thresholds(self, count: int) -> tuple[NamedVariable, ...]:
        """The cvxpy variables ``coef``, if there are any, and ``thresholds``."""
        thresholds = NamedVariable(count, THRESHOLDS, itself=THRESHOLDS)
        return *self._coefficients((), [], {THRESHOLDS: thresholds}), thresholds

    def _coefficients(
        self, shape: tuple[int, ...], labels: Labels, others: Mapping[str, cp.Expression]
    ) -> list[NamedVariable]:
        """``coef``, and ``penalized`` for the smooth and pooled terms, which ``b >= 0`` should not reach."""
        count = self.n_ordinary or len(self.names)
        if not count:
            return []
        rest = len(self.names) - count
        penalized = NamedVariable((rest, *shape), "penalized") if rest else None
        coef = Coefficients(self, (count, *shape), [self.names[:count], *labels], others, penalized)
        return [coef] if penalized is None else [coef, penalized]

    def read(self, X: Any, offset: Any = None) -> tuple[Matrix, Floats | float]:
        """The model matrix and the offset of new rows."""
        require_one_query({"X": X, "offset": offset})
        X = collected(X)
        matrix = self.matrix(X)
        offset = self.offset if offset is None else offset
        if offset is True:
            raise InputError("The model has an offset, so new rows need one too: pass offset=, or offset=0 for none.")
        if offset is False:
            return matrix, 0.0
        column = read_row_values(offset, "offset", X, len(matrix))
        complete_rows({"X": Table.of_rows(len(matrix), pandas_index(X)), "offset": column}, None)
        return matrix, column.values[:, 0]

    def matrix(self, X: Any, argument: str = "X") -> Matrix:
        """The model matrix of new rows."""
        if self.terms is not None:
            return self.terms.matrix(X, argument)
        if not sparse.issparse(X):
            return Dense(read_like(X, argument, self.names, self.labelled).values)
        values, present = read_sparse(X, argument)
        complete_rows({argument: present}, None)
        if values.shape[1] != len(self.names):
            raise InputError(f"{argument} must have {len(self.names)} columns, but it has shape {values.shape}.")
        return Sparse(values)

    def read_absorbed(self, X: Any) -> tuple[Indices, ...]:
        """For each absorbed factor, the position of each new row's level among the fitted ones."""
        return () if self.terms is None else self.terms.absorbed_codes(X)

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The variables that the columns are made from."""
        return self.names if self.terms is None else self.terms.columns

    def covariate(self, name: str) -> Covariate:
        """A variable's kind, and its levels or range. A plain column of zeros and ones is a number like any other."""
        self.require_covariate(name)
        return Covariate.of(name, self.values(name)) if self.terms is None else self.terms.covariate(name)

    def require_covariate(self, name: str) -> None:
        if name not in self.covariate_names:
            known = f"Its variables are {listed(self.covariate_names, 30)}." if self.covariate_names else "It has none."
            raise InputError(f"The model has no variable named {name!r}. {known}")

    def values(self, name: str) -> pd.Series:
        """A variable on the fitted rows."""
        self.require_covariate(name)
        rows = self._fitted_rows()
        if isinstance(rows, pd.DataFrame):
            return rows[name]
        return pd.Series(dense(self._by_columns[:, [self.names.index(name)]])[:, 0], name=name)

    @cached_property
    def _by_columns(self) -> Floats | sparse.csc_array:
        assert isinstance(self.fitted, Matrix)
        entries = self.fitted.explicit()
        return entries if isinstance(entries, np.ndarray) else sparse.csc_array(entries)

    def _medians(self) -> Floats:
        entries = self._by_columns
        if isinstance(entries, np.ndarray):
            return np.median(entries, axis=0)
        medians = np.zeros(len(self.names))
        is_filled = 2 * np.diff(entries.indptr) >= entries.shape[0]
        medians[is_filled] = np.median(entries[:, is_filled].toarray(), axis=0)
        return medians

    def fitted_matrix(self, known: dict) -> Matrix:
        """The model matrix of the fitted rows. Calls that share a dict as `known` read each variable only once."""
        rows = self._fitted_rows()
        return rows if isinstance(rows, Matrix) else self._row_wise.changed(rows, {}, known, self._row_wise.blocks)

    def changed(self, name: str, values: Any, known: dict) -> Matrix:
        """Its columns that are `reading` a variable, with that set to one value, or to one for each row."""
        self.require_covariate(name)
        rows = self._fitted_rows()
        if isinstance(rows, Matrix):
            return Dense(np.full(len(rows), values, float)[:, None])
        column = pd.Series(values.array if isinstance(values, pd.Series) else values, range(len(rows)))
        blocks = [block for block, _ in self._row_wise.blocks_reading.get(name, ())]
        return self._row_wise.changed(rows, {name: column}, known, blocks)

    def typical(self, name: str, values: Any) -> Matrix:
        """The model matrix at some `values` of one variable, with the others at their median or commonest level."""
        column = pd.Series(values).reset_index(drop=True)
        rows = self._fitted_rows()
        self.require_covariate(name)
        if isinstance(rows, Matrix):
            typical = np.tile(self._medians(), (len(column), 1))
            typical[:, self.names.index(name)] = column
            return Dense(typical)
        first = np.zeros(len(column), dtype=np.intp)
        others = {
            other: self._typical_value(other).iloc[first].reset_index(drop=True) for other in self.covariate_names
        }
        return self._row_wise.changed(frame_of(others, len(column)), {name: column}, {}, self._row_wise.blocks)

    def take(self, positions: Indices, X: Matrix) -> Self:
        """These columns for some of the fitted rows, whose model matrix is `X`. Levels and ranges stay as they are."""
        if isinstance(self.fitted, pd.DataFrame):
            return replace(self, taken=positions if self.taken is None else self.taken[positions])
        return self if self.fitted is None else self.on(X)

    def _fitted_rows(self) -> pd.DataFrame | Matrix:
        if self.fitted is None:
            raise InputError("This needs the fitted rows, which are not held here. For Dask, call .compute() first.")
        if isinstance(self.fitted, pd.DataFrame) and self.taken is not None:
            return self.fitted.iloc[self.taken].reset_index(drop=True)
        return self.fitted

    def _typical_value(self, name: str) -> pd.Series:
        column = self.values(name)
        is_number = holds_numbers(column) and self.covariate(name).kind == "number"
        return pd.Series([column.median()]) if is_number else column.mode().head(1)

    @cached_property
    def _row_wise(self) -> Terms:
        assert self.terms is not None
        self.terms.require_row_wise(self.terms.codings, "so the effect of a variable cannot be worked out")
        return self.terms


class Coefficients(NamedVariable):
    """The coefficients of a linear predictor, as a constraint receives them: a vector, or columns × outputs.

    ``b["age"]`` is a column's coefficient, ``b["bs(age, df=5)"]`` are a term's, and ``b["Intercept"]`` is
    the intercept. Beside ordinary columns, only its name reaches a smooth or pooled term: ``b["s(x)"]``.
    """

    def __init__(
        self,
        columns: Columns,
        shape: tuple[int, ...],
        labels: Labels,
        others: Mapping[str, cp.Expression],
        penalized: cp.Variable | None = None,
    ) -> None:
        terms = {} if penalized is None else _by_term(columns, penalized)
        super().__init__(shape, "coef", labels, {**others, **terms})
        self.columns = columns
        self._penalized = penalized

    def times(self, rows: Explicit) -> cp.Expression:
        """``rows @ b``, for rows that have all the model's columns."""
        if self._penalized is None:
            return rows @ self
        return rows[:, : self.shape[0]] @ self + rows[:, self.shape[0] :] @ self._penalized

    def at(self, X: Any) -> cp.Expression:
        """The linear predictor at the rows of `X`, with the intercept and without the offset.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.regression("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})
        >>> problem.subject_to(cap=lambda b: b.at({"x": [10]}) <= 12).solve().predict({"x": [10]}).round(6)
        array([12.])
        """
        if self.columns.terms is not None and self.columns.terms.absorbed:
            raise InputError("b.at needs every effect to be a coefficient. Write the absorbed factors as C(...) terms.")
        predictor = self.times(self.columns.matrix(X, "the argument of b.at").explicit())
        if not self.columns.has_intercept:
            return predictor
        intercept = self._others[INTERCEPT]
        return predictor + (cp.outer(np.ones(predictor.shape[0]), intercept) if self.ndim > 1 else intercept)

    def _group(self, name: str, axis: int) -> list[int]:
        positions = self.columns.positions(name) if axis == 0 else []
        return positions if positions and positions[-1] < self.shape[0] else super()._group(name, axis)


def _by_term(columns: Columns, penalized: cp.Variable) -> dict[str, cp.Expression]:
    """The entries of each smooth or pooled term, and of each curve of a ``by=``."""
    first = columns.n_ordinary
    entries = {}
    for term in columns.penalized:
        spans = [other.columns for other in columns.penalized if other.term == term.term]
        for name, span in ((term.name, term.columns), (term.term, slice(spans[0].start, spans[-1].stop))):
            entries[name] = entries[_unspaced(name)] = penalized[span.start - first : span.stop - first]
    return entries


def _unspaced(term: str) -> str:
    return "".join(term.replace('"', "'").split())
