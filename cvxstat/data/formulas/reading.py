"""A formula on a frame. Its names are resolved, its rows cleaned, and its terms learnt."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Indices, Mask, Missing
from cvxstat.data.formulas.blocks import ColumnBlock, Reading, Readings, assemble, dense_matrix, part_of, plan_blocks
from cvxstat.data.formulas.codings import Coding, Factor, Labels, Numeric, Value, learn_coding, value_of
from cvxstat.data.formulas.expressions import Expression, called_names
from cvxstat.data.formulas.response import LeftSide
from cvxstat.data.formulas.row_dependence import is_row_wise, require_rows_can_go
from cvxstat.data.formulas.scope import caller_values, row_vectors
from cvxstat.data.formulas.sources import Pooled, Source, sources_of
from cvxstat.data.formulas.syntax import Syntax, parse_formula
from cvxstat.data.formulas.terms import (
    AbsorbedTerm,
    Terms,
    combinations,
    frame_of,
    presence,
    read_codings,
    value_presence,
)
from cvxstat.data.frames import (
    collected,
    column_names,
    is_plain_dtype,
    named_series,
    pandas_index,
    plain_column,
    require_distinct,
)
from cvxstat.data.levels import require_groups_meant, require_levels_meant
from cvxstat.data.tables import NoRowsError, Table, complete_rows
from cvxstat.linalg.matrix import Matrix

INTERCEPT = "Intercept"
_RESPONSE_SHAPES = {
    0: "no response, as in '~ a + b'",
    1: "one response, as in 'y ~ a + b'",
    2: "the two ends of the response on its left, as in 'low + high ~ a + b'",
}
_TIME_AND_EVENT = "a time and an event on its left, as in 'time + event ~ a + b'"


@record
class Evaluated:
    """A formula on the `rows` of a frame, by position. They have the labels `index`, and the variables `frame`."""

    terms: Terms
    readings: Readings
    response: pd.DataFrame
    frame: pd.DataFrame
    rows: Indices
    index: pd.Index

    @property
    def X(self) -> Matrix:
        """The model matrix without the intercept's column."""
        return assemble(self.terms.blocks, self.readings, len(self.rows))

    @property
    def matrix(self) -> Table:
        """The same as an array."""
        values = dense_matrix(self.terms.blocks, self.readings, len(self.rows))
        return Table(values, self.terms.names, self.index, labelled=True)


@dataclass(frozen=True)
class Formula:
    """A formula whose names are resolved: to columns, to the caller's `vectors`, or to values and functions."""

    syntax: Syntax
    expressions: Mapping[Source, Expression]
    vectors: Mapping[str, ExtensionArray]
    has_intercept: bool
    argument: str
    is_interval: bool = True  # whether two responses are the ends of one
    copies: bool = True  # whether it copies the variables, as it must if they outlive the call that reads them

    @classmethod
    def of(
        cls,
        text: str,
        columns: Sequence[str],
        argument: str,
        *,
        n_responses: int,
        is_interval: bool = True,
        intercept: bool | None = None,
        absorb: bool = False,
        penalize: bool = False,
        reserved: Collection[str] = (),
        data: Any = None,
    ) -> Self:
        """Resolve a formula against a frame's columns. A dot stands for no `reserved` column.

        Other names are looked up where the user called cvxstat from. They count as columns if they hold a value for
        each row of `data`. The model must be able to `absorb` factors, or to `penalize` smooth and pooled terms.
        """
        syntax = parse_formula(text, tuple(columns), tuple(reserved))
        if len(set(syntax.response)) != n_responses or len(syntax.response) != n_responses:
            advice = " Add columns inside I(...)." if len(syntax.response) > n_responses > 0 else ""
            shape = _RESPONSE_SHAPES[n_responses] if is_interval or n_responses < 2 else _TIME_AND_EVENT
            raise InputError(f"The formula {text!r} must have {shape}.{advice}")
        if n_responses == 1 and any(term.sources == syntax.response for term in syntax.terms):
            raise InputError(f"The formula {text!r} has its response on the right as well, where it explains itself.")
        if syntax.absorbed and not absorb:
            raise InputError(
                f"This model cannot absorb the factors after the '|' in {text!r}. Add them as C(...) terms."
            )
        sources = list(dict.fromkeys([*syntax.response, *syntax.on_right, *(term.labels for term in syntax.pooled)]))
        outside = {name for source in sources for name in source.names()} - set(columns)
        called = (called_names(source.tree()[0]) for source in sources if not source.is_name)
        scope = caller_values(outside.union(*called))
        vectors = (
            {}
            if data is None
            else row_vectors({name: scope[name] for name in outside & set(scope)}, sources, data, argument)
        )
        known = dict.fromkeys([*columns, *vectors])
        expressions = {source: Expression.of(source, known, scope, argument) for source in sources}
        penalized = [*(e.text for e in expressions.values() if e.is_smooth), *(term.name for term in syntax.pooled)]
        if penalized and not penalize:
            raise InputError(
                f"This model takes no smooth or pooled term, such as {penalized[0]!r}. "
                "Write bs(x, df=6) for a curve, or C(g) for a factor."
            )
        _require_curves_alone(syntax, expressions)
        has_intercept = syntax.has_intercept if intercept is None else bool(intercept)
        return cls(syntax, expressions, vectors, has_intercept and not syntax.absorbed, argument, is_interval)

    @property
    def variables(self) -> list[str]:
        """The columns and vectors that the formula reads."""
        return list(dict.fromkeys(name for expression in self.expressions.values() for name in expression.variables))

    @cached_property
    def left(self) -> LeftSide:
        return LeftSide(self.syntax, self.expressions, self.argument, self.is_interval)

    def n_missing(self, data: Any) -> pd.Series:
        """The number of gaps in each variable."""
        return frame_of(*self._given(data)).isna().sum()

    def _given(self, data: Any) -> tuple[dict[str, pd.Series], int]:
        """The variables as they were passed, and their length."""
        given, n_given = named_series(
            data, self.argument, [name for name in self.variables if name not in self.vectors]
        )
        return given | {name: pd.Series(vector) for name, vector in self.vectors.items()}, n_given

    def clean(
        self, data: Any, missing: Missing | None, wanted: Mask | None = None, skipped: Collection[Source] = ()
    ) -> tuple[pd.DataFrame, dict[Source, Value], Indices, int]:
        """The plain variables and the values of the terms on the complete rows; those rows; and how many were given.

        Incomplete rows go before any transform learns from the data. The `skipped` sources are not evaluated.
        """
        given, n_given = self._given(data)
        index = pandas_index(data)
        judged = self.left.excused(given) if self.left.ends else given
        masks = [complete_rows({self.argument: presence(judged, n_given, index)}, missing), wanted]
        rows = np.flatnonzero(reduce(np.logical_and, [m for m in masks if m is not None], np.ones(n_given, bool)))
        sources = [source for source in self.expressions if source not in skipped]
        for source in sources:
            self.expressions[source].require_memory_for(len(rows))
        while len(rows):
            frame = self._plain(given, rows)
            values = self.values(frame, sources)
            if len(rows) < n_given:
                for source, value in values.items():
                    require_rows_can_go(self.expressions[source], frame, value)
            masks = self._missing_values(values, row_labels(index, rows, n_given), missing)
            if not masks:
                return frame, values, rows, n_given
            rows = rows[np.all(masks, axis=0)]
            for source in sources:
                self.expressions[source].state.clear()  # to be learnt again from the rows that are left
        raise NoRowsError(f"{self.argument} has no row without missing values.")

    def values(self, frame: pd.DataFrame, sources: Iterable[Source]) -> dict[Source, Value]:
        """The values of some sources on a plain frame."""
        return {source: value_of(self.expressions[source], frame, self.argument) for source in sources}

    def learn(self, frame: pd.DataFrame, values: Mapping[Source, Value]) -> tuple[Terms, Readings]:
        """The terms, with the levels that they have on clean rows, and what their codings read there."""
        tied = [e for source, e in self.expressions.items() if not is_row_wise(e, frame, values[source])]
        codings = {source: self._coding(source, values[source]) for source in sources_of(self.syntax.terms)}
        for nest, quotient in self.syntax.nests:
            if all(isinstance(c := codings.get(source), Numeric) and not c.is_boolean for source in nest):
                raise InputError(f"In a formula, / nests terms within a factor. To divide, write I({quotient}).")
        readings = {coding: coding.read(values[source], self.argument) for source, coding in codings.items()}
        absorbed = []
        for term in self.syntax.absorbed:
            factors = tuple(self._grouping(source, frame, readings) for source in term.sources)
            levels = factors[0].levels if len(factors) == 1 else combinations(factors, readings).unique().sort_values()
            absorbed.append(AbsorbedTerm(term.name, factors, levels))
        blocks = plan_blocks(self.syntax.terms, codings, self.has_intercept or bool(absorbed))
        blocks += tuple(self._pooled_block(term, frame, values, readings) for term in self.syntax.pooled)
        used = dict.fromkeys([*codings.values(), *(part.coding for block in blocks for part in block.parts)])
        readings |= read_codings([coding for coding in used if coding not in readings], frame, self.argument)
        terms = Terms(tuple(used), blocks, self.has_intercept, frame, tuple(absorbed), tuple(tied))
        require_distinct(terms.names, "The formula")
        return terms, readings

    def _missing_values(self, values: Mapping[Source, Value], index: pd.Index, missing: Missing | None) -> list[Mask]:
        """For each term that the formula's code has made missing somewhere, the mask of the other rows."""
        masks = []
        for source, value in values.items():
            expression = self.expressions[source]
            if not expression.is_column and source not in self.left.ends:
                masks.append(complete_rows({self.argument: value_presence(expression, value, index)}, missing))
        return [mask for mask in masks if mask is not None]

    def _plain(self, given: Mapping[str, pd.Series], rows: Indices) -> pd.DataFrame:
        columns: dict[str, pd.Series | Array] = {}
        for name, column in given.items():
            if is_plain_dtype(column.dtype):
                columns[name] = self._own(column.to_numpy()) if len(rows) == len(column) else column.to_numpy()[rows]
                continue
            own = column.array.copy() if len(rows) == len(column) else column.array[rows]
            column = pd.Series(own, dtype=column.dtype, copy=False)
            columns[name] = plain_column(column, f"Column {name!r} of {self.argument}")
        return frame_of(columns, len(rows))

    def _own(self, values: Array) -> Array:
        """A copy, or else a view through which a term's code cannot change the user's data."""
        return values.copy() if self.copies else np.broadcast_to(values, values.shape)

    def _coding(self, source: Source, value: Value) -> Coding:
        if isinstance(value, Labels) and not value.is_meant:
            require_levels_meant(source.text, value.counts, self.argument)
        return learn_coding(self.expressions[source], value)

    def _grouping(self, source: Source, frame: pd.DataFrame, readings: dict[Coding, Reading]) -> Factor:
        """A factor that is absorbed or pooled. What it reads is added to the `readings`."""
        value = value_of(self.expressions[source], frame, self.argument, as_labels=True)
        factor = learn_coding(self.expressions[source], value)
        assert isinstance(value, Labels)
        assert isinstance(factor, Factor)
        if value.declared is None and not isinstance(value.values.dtype, pd.CategoricalDtype):
            require_groups_meant(source.text, factor.levels, self.argument)
        readings[factor] = factor.read(value, self.argument)
        return factor

    def _pooled_block(
        self, term: Pooled, frame: pd.DataFrame, values: Mapping[Source, Value], readings: dict[Coding, Reading]
    ) -> ColumnBlock:
        # The factors of a:b are checked one by one, before their combinations.
        *_, factor = [self._grouping(s, frame, readings) for s in dict.fromkeys([*term.group.sources, term.labels])]
        if len(factor.levels) < 2:
            raise InputError(f"The term {term.name!r} needs at least two levels to pool, but it has only one.")
        group = replace(factor, pooled_as=term.group.name)
        readings[group] = readings.pop(factor)
        if term.slope is None:
            return ColumnBlock(term.name, (part_of(group, reduced=False),))
        slope = learn_coding(self.expressions[term.slope], values[term.slope])
        if not isinstance(slope, Numeric) or len(slope.names) != 1:
            raise InputError(
                f"The slope in {term.name!r} must be that of one number. "
                f"For a factor f, write (1 | f:{term.group.name})."
            )
        return ColumnBlock(term.name, (part_of(group, reduced=False), part_of(slope, reduced=True)))

    def evaluate(self, data: Any, missing: Missing | None, wanted: Mask | None = None) -> Evaluated:
        """Learn the terms from a frame, or from its `wanted` rows, and evaluate them there."""
        frame, values, rows, n_given = self.clean(data, missing, wanted)
        terms, readings = self.learn(frame, values)
        index = row_labels(pandas_index(data), rows, n_given)
        return Evaluated(terms, readings, self.left.columns(values, frame, index), frame, rows, index)


def _require_curves_alone(syntax: Syntax, expressions: Mapping[Source, Expression]) -> None:
    """Refuse an ``s`` that is not a term of its own, since its penalty would be lost."""
    others = [term.sources[bool(term.written) :] for term in syntax.terms]
    inside = {*syntax.response, *sources_of(syntax.pooled, syntax.absorbed)}.union(*others)
    for source, expression in expressions.items():
        if expression.is_smooth and (source in inside or sum(c.function == "s" for c in expression.learners()) > 1):
            raise InputError(f"In {source.text!r}, s(...) must be a term of its own. To interact, write s(x, by=g).")


def formula_columns(data: Any, argument: str) -> list[str]:
    """The names of the columns that a formula may use."""
    columns = column_names(data, argument)
    if columns is None:
        raise InputError(f"With a formula, {argument} must be a frame, not {type(data).__name__}.")
    return columns


def evaluate_formula(formula: str, data: Any, argument: str, *, response: bool) -> Evaluated:
    """Evaluate a formula on a frame that has no missing values."""
    data = collected(data)
    resolved = Formula.of(formula, formula_columns(data, argument), argument, n_responses=int(response), data=data)
    return resolved.evaluate(data, None)


def row_labels(index: pd.Index | None, rows: Indices, n_given: int) -> pd.Index:
    """The labels of some rows in the index, or else their positions."""
    index = pd.RangeIndex(n_given) if index is None else index
    return index if len(rows) == n_given else index[rows]
