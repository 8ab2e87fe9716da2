"""The left side of a formula: one response, or the two ends of an interval."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Array
from cvxstat.data.formulas.codings import Factor, Labels, Value, learn_coding
from cvxstat.data.formulas.expressions import Expression
from cvxstat.data.formulas.sources import Source
from cvxstat.data.formulas.syntax import Syntax


@dataclass(frozen=True)
class LeftSide:
    """The response of a formula whose sources have these `expressions`."""

    syntax: Syntax
    expressions: Mapping[Source, Expression]
    argument: str
    is_interval: bool  # whether two sources are the ends of one

    @property
    def sources(self) -> list[Source]:
        return list(self.syntax.response)

    @cached_property
    def ends(self) -> list[Source]:
        """The sources that are only ends of an interval. They may be infinite, and the reader of bounds judges them."""
        is_interval = self.is_interval and len(self.sources) == 2
        return [source for source in self.sources if is_interval and source not in self.syntax.on_right]

    def excused(self, given: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
        """A stand-in for the variables, in which an interval's ends are only ever missing, and never infinite."""
        of_ends = [self.expressions[source].variables for source in self.ends]
        others = {name for source, e in self.expressions.items() if source not in self.ends for name in e.variables}
        missing = {name: given[name].isna().to_numpy() for variables in of_ends for name in variables}
        if len(missing) == 2 and all(len(variables) == 1 for variables in of_ends):
            # A row that lacks one of its own two ends stays, to be refused: dropping it would drop the censored rows.
            missing = dict.fromkeys(missing, np.logical_and(*missing.values()))
        marks = {name: pd.Series(np.where(gaps, np.nan, 0.0)) for name, gaps in missing.items() if name not in others}
        return {**given, **marks}

    def columns(self, values: Mapping[Source, Value], frame: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
        """The response on the rows of a plain frame, where the sources have those `values`."""
        columns = {s.text: self._column(self.expressions[s], values[s], frame) for s in self.sources}
        return pd.DataFrame(columns, index=index, copy=False)

    def _column(self, expression: Expression, value: Value, frame: pd.DataFrame) -> Array | ExtensionArray:
        if expression.is_column:
            return frame[expression.variables[0]].array  # as it is, since booleans and integers may be labels
        if not isinstance(value, Labels):
            if len(value.names) != 1:
                raise InputError(
                    f"The response {expression.text!r} must be one column of {self.argument}, not several."
                )
            return value.values[:, 0]
        if value.declared is None:
            return value.values.array
        if value.declared.levels is None:
            return pd.Categorical(value.values)
        coding = learn_coding(expression, value)
        assert isinstance(coding, Factor)
        return pd.Categorical.from_codes(coding.read(value, self.argument), coding.levels, ordered=True)
