"""The work on one partition of a Dask collection, which runs where the partition lies."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError
from cvxstat.core.types import Indices, Missing
from cvxstat.data.dask.survey import Survey
from cvxstat.data.dask.transforms import Request, needs_compute
from cvxstat.data.formulas.codings import Labels, Value
from cvxstat.data.formulas.reading import Evaluated, Formula, row_labels
from cvxstat.data.formulas.row_dependence import is_row_wise
from cvxstat.data.formulas.sources import Source
from cvxstat.data.formulas.terms import Terms, frame_of, read_codings
from cvxstat.data.frames import holds_numbers, pandas_index
from cvxstat.data.levels import codes_among
from cvxstat.data.model_data import ModelData, formula_data, offset_record, read_model
from cvxstat.data.responses import ResponseKind, read_labels
from cvxstat.data.row_values import RowValues
from cvxstat.data.tables import NoRowsError, Table

RESPONSE = "the response"  # its name among a survey's examples


class Partition(NamedTuple):
    """One partition's share of each argument. With a formula, `X` is the frame, and there is no `y`."""

    X: Any
    y: Any
    weights: Any
    offset: Any


@dataclass(frozen=True)
class PartitionReader(ABC):
    """Reads any one partition in the same way. `classes` are the response's, once they have been learnt."""

    missing: Missing
    response: ResponseKind
    classes: tuple[Hashable, ...] | None

    @abstractmethod
    def _survey(self, partition: Partition) -> Survey: ...

    @abstractmethod
    def _read(self, partition: Partition) -> tuple[ModelData, pd.Series | None]:
        """The data, and apart from them a response of labels."""

    def survey(self, *arguments: Any) -> Survey:
        partition = Partition(*arguments)
        try:
            return self._survey(partition)
        except NoRowsError:
            return Survey((0,), partition.X.shape[0])

    def read(self, *arguments: Any) -> ModelData:
        data, labels = self._read(Partition(*arguments))
        if labels is None:
            return data
        if self.classes is None:  # proportions
            return replace(data, y=labels.to_numpy(float))
        codes = codes_among(labels, pd.Index(self.classes))
        if (codes < 0).any():
            raise InputError("The response has changed since its classes were learnt. Persist the Dask collection.")
        return replace(data, y=codes.astype(float) if self.response == "labels" else codes, classes=self.classes)

    @property
    def _has_labels(self) -> bool:
        return self.response not in ("numbers", "bounds")

    def _response_examples(self, labels: pd.Series) -> dict[str, pd.Series]:
        """What a survey must know of labels. Three different numbers already show that there are not just two."""
        if self.response == "labels" and holds_numbers(labels) and labels.dtype.kind != "b":
            is_inner = (labels > labels.min()) & (labels < labels.max())
            labels = labels.mask(is_inner, labels[is_inner].iloc[0]) if is_inner.any() else labels
        return {RESPONSE: labels}


@dataclass(frozen=True)
class TableReader(PartitionReader):
    """Reads a partition of an array, or of a frame without a formula."""

    intercept: bool | None
    argument: str

    def _survey(self, partition: Partition) -> Survey:
        data, labels = self._read(partition)
        factors = {} if labels is None else self._response_examples(labels)
        survey = Survey.of(data.n_given, frame_of({}, len(data.y)), factors, {})
        return replace(survey, columns=replace(data.columns, fitted=None))

    def _read(self, partition: Partition) -> tuple[ModelData, pd.Series | None]:
        y = partition.y
        labels = None
        if self._has_labels:
            labels, present = read_labels(y, "y")
            y = present.values[:, 0]
            y = y if present.index is None else pd.Series(y, present.index, name=present.names[0])
        data = read_model(
            partition.X,
            y,
            intercept=self.intercept,
            missing=self.missing,
            weights=partition.weights,
            offset=partition.offset,
            response="numbers" if self._has_labels else self.response,
            argument=self.argument,
            is_partition=True,
        )
        if labels is not None and data.rows is not None:
            labels = labels.iloc[np.cumsum(~np.isnan(np.asarray(y)))[data.rows] - 1]
        return data, labels


@dataclass(frozen=True)
class FormulaReader(PartitionReader):
    """Reads a partition of a formula's frame. `learning` are the sources that hold transforms with a state."""

    formula: Formula
    learning: Collection[Source]
    terms: Terms | None = None

    def summaries(self, requests: Sequence[Request], *arguments: Any) -> list[Any] | None:
        """The requested summaries of a partition, or None if it keeps no row."""
        try:
            frame = self._clean(Partition(*arguments))[0]
        except NoRowsError:
            return None
        found = []
        for request in requests:
            values = np.asarray(request.expression.evaluate(frame, "data", request.part))
            if values.shape != (len(frame),) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
                raise needs_compute(
                    f"The term {request.expression.text!r} transforms something other than one finite number in each "
                    "row, so it cannot be learnt"
                )
            found.append(request.summary.of(values.astype(float)))
        return found

    def _clean(
        self, partition: Partition, skipped: Collection[Source] = ()
    ) -> tuple[pd.DataFrame, dict[Source, Value], Indices, RowValues]:
        """The kept rows. The transforms that learn have no say in which those are, since they learn from them."""
        data = partition.X
        sides = RowValues.read(partition.weights, partition.offset, {}, data, len(data))
        wanted = sides.wanted({"data": Table.of_rows(len(data), data.index)}, self.missing)
        frame, values, rows, _ = self.formula.clean(data, self.missing, wanted, {*self.learning, *skipped})
        return frame, values, rows, sides

    def _survey(self, partition: Partition) -> Survey:
        frame, values, _, _ = self._clean(partition)
        values |= self.formula.values(frame, self.learning)
        for source, value in values.items():
            require_row_wise(source.text, is_row_wise(self.formula.expressions[source], frame, value))
        labels = {source.text: value for source, value in values.items() if isinstance(value, Labels)}
        factors = {text: value.values for text, value in labels.items()}
        counts = {text: value.counts for text, value in labels.items() if not value.is_meant}
        if self._has_labels:
            factors |= self._response_examples(self.formula.left.columns(values, frame, frame.index).iloc[:, 0])
        return Survey.of(len(partition.X), frame, factors, counts)

    def _read(self, partition: Partition) -> tuple[ModelData, pd.Series | None]:
        assert self.terms is not None
        columns = {source for source, expression in self.formula.expressions.items() if expression.is_column}
        frame, values, rows, sides = self._clean(partition, columns - set(self.formula.left.sources))
        index = row_labels(pandas_index(partition.X), rows, len(partition.X))
        values |= self.formula.values(frame, [s for s in self.formula.left.sources if s in self.learning])
        response = self.formula.left.columns(values, frame, index)
        labels = response.iloc[:, 0] if self._has_labels else None
        if labels is not None:
            response = pd.DataFrame(0.0, index, response.columns)
        frame = frame_of(
            {name: self.terms.conformed(name, frame[name], "data") for name in self.terms.columns}, len(rows)
        )
        readings = read_codings(self.terms.codings, frame, "data", index)
        found = Evaluated(self.terms, readings, response, frame, rows, index)
        kind = "numbers" if self._has_labels else self.response
        given = Table.of_rows(len(partition.X), partition.X.index)
        return formula_data(found, kind, sides, offset_record(partition.offset), given), labels


def require_row_wise(term: str, row_wise: bool) -> None:
    """Refuse a term that would mean something else in each partition."""
    if not row_wise:
        raise needs_compute(f"The value of {term!r} in a row depends on the other rows, so it cannot be worked out")
