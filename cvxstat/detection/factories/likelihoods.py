"""Reading the matrix P, and the priors and costs that go with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.tables import as_frame, read_array

TOTAL_TOLERANCE = 1e-6  # of a column's sum: what single precision leaves


@record
class Likelihoods:
    """P with its labels. ``values[s, j, k]`` is the probability of outcome k under hypothesis j in model s."""

    values: Floats
    hypotheses: pd.Index
    outcomes: pd.Index
    stacked: bool

    def require_pair(self, purpose: str) -> None:
        if len(self.hypotheses) != 2:
            raise InputError(f"{purpose} takes two hypotheses, but P has {len(self.hypotheses)} columns.")

    def by_hypothesis(self, data: Any, argument: str) -> Floats:
        """A vector over the hypotheses. Labels match by name, and anything else by position."""
        data = pd.Series(data) if isinstance(data, Mapping) else data
        frame = as_frame(data, argument)
        values = read_array(data, argument)
        shape = (len(self.hypotheses),)
        if values.shape != shape:
            raise InputError(f"{argument} must have shape {shape}, to match the columns of P, not {values.shape}.")
        return values if frame is None else values[self._places(frame.index, argument)]

    def costs(self, data: Any) -> tuple[Floats, pd.Index]:
        """A matrix of decisions by hypotheses, and the decisions. Those that are hypotheses come first."""
        frame = as_frame(data, "costs")
        values = read_array(data, "costs")
        hypotheses, m = self.hypotheses, len(self.hypotheses)
        rows = None if frame is None or isinstance(frame.index, pd.RangeIndex) else frame.index
        are_actions = rows is not None and rows.is_unique and not rows.isin(hypotheses).any()
        if values.ndim != 2 or values.shape[1] != m or len(values) < (2 if are_actions else m):
            raise InputError(
                f"costs must have shape {(m, m)}, to match the columns of P, or more rows for other decisions, "
                f"not {values.shape}."
            )
        values = values if frame is None else values[:, self._places(frame.columns, "costs")]
        is_numbered = isinstance(hypotheses, pd.RangeIndex)
        if len(values) == m and (is_numbered or not are_actions):
            return values if frame is None else values[self._places(frame.index, "costs")], hypotheses
        if rows is None:
            return values, hypotheses.append(pd.RangeIndex(m, len(values)))
        if are_actions:
            return values, rows
        first = self._places(rows, "costs")
        others = np.setdiff1d(np.arange(len(rows)), first)
        return values[np.r_[first, others]], rows[np.r_[first, others]]

    def _places(self, labels: pd.Index, argument: str) -> Indices:
        """Where each hypothesis is among the labels. If either are merely numbered, they match by position."""
        if labels.is_unique and self.hypotheses.isin(labels).all():
            return labels.get_indexer(self.hypotheses)
        if isinstance(labels, pd.RangeIndex) or isinstance(self.hypotheses, pd.RangeIndex):
            return np.arange(len(self.hypotheses))
        raise InputError(f"{argument} is labelled {listed(labels)}, but the hypotheses are {listed(self.hypotheses)}.")

    def rule(self, data: Any, argument: str, decisions: pd.Index) -> Floats:
        """A rule, decisions by outcomes. A frame matches by label, and may also be laid out like P."""
        values = np.array(read_array(data, argument))
        shape = len(decisions), len(self.outcomes)
        if (frame := as_frame(data, argument)) is None:
            if values.shape != shape:
                raise InputError(f"{argument} must have shape {shape}, decisions by outcomes, not {values.shape}.")
            return values
        # polars has no row labels, so rows that are merely numbered go by position.
        is_numbered = isinstance(frame.index, pd.RangeIndex) and len(frame) == len(self.outcomes)
        index = self.outcomes if is_numbered and not _same_labels(frame.index, self.outcomes) else frame.index
        for matrix, rows, columns in (values.T, frame.columns, index), (values, frame.index, frame.columns):
            if _same_labels(rows, decisions) and _same_labels(columns, self.outcomes):
                return matrix[np.ix_(rows.get_indexer(decisions), columns.get_indexer(self.outcomes))]
        raise InputError(
            f"{argument} must have a column for each decision, {listed(decisions)}, and a row for each "
            f"outcome, {listed(self.outcomes, 6)}. Pass an array, decisions by outcomes, to match by position."
        )


def _same_labels(given: pd.Index, wanted: pd.Index) -> bool:
    return len(given) == len(wanted) and given.is_unique and bool(wanted.isin(given).all())


def read_likelihoods(P: Any, *, stack: bool = False) -> Likelihoods:
    """Check and copy P, which may be a stack of matrices if `stack`."""
    frames = [as_frame(P, "P")]
    if isinstance(P, list | tuple) and any(hasattr(model, "columns") for model in P):
        frames = [as_frame(model, "P") for model in P]
        P = [read_array(model, f"P[{s}]") for s, model in enumerate(P)]
    given = read_array(P, "P", copy=False)
    if given.ndim not in (2, 2 + stack) or not given.size or given.shape[-1] < 2:
        advice = " roc takes one model, not a stack." if given.ndim == 3 and not stack else ""
        raise InputError(
            "P must have a row for each outcome and a column for each of two or more hypotheses, "
            f"but it has shape {given.shape}.{advice}"
        )
    values = np.array(given.swapaxes(-1, -2), order="C", ndmin=3)
    values.flags.writeable = False
    outcomes, hypotheses = _labels(frames, given.shape[-2:])
    likelihoods = Likelihoods(values, hypotheses, outcomes, given.ndim == 3)
    _require_distributions(likelihoods)
    return likelihoods


def _labels(frames: list[pd.DataFrame | None], shape: tuple[int, ...]) -> tuple[pd.Index, pd.Index]:
    """The outcomes and hypotheses, on which all the models that are frames must agree."""
    labelled = [(s, frame) for s, frame in enumerate(frames) if frame is not None]
    outcomes, hypotheses = labelled[0][1].axes if labelled else map(pd.RangeIndex, shape)
    for s, frame in labelled[1:]:
        if not (frame.index.equals(outcomes) and frame.columns.equals(hypotheses)):
            raise InputError(
                f"P[{s}] and P[{labelled[0][0]}] differ in their labels. Give every model the same rows and columns."
            )
    for labels, kind in ((outcomes, "row"), (hypotheses, "column")):
        if not labels.is_unique:
            raise InputError(f"P has more than one {kind} labelled {listed(labels[labels.duplicated()].unique())}.")
    return outcomes, hypotheses


def _require_distributions(P: Likelihoods) -> None:
    values = P.values
    outcomes = P.outcomes

    def column(s: int, j: int) -> str:
        return f"Column {listed([P.hypotheses[j]])} of P{f'[{s}]' * P.stacked}"

    if values.min() < 0:
        s, j, k = np.argwhere(values < 0)[0]
        raise InputError(f"{column(s, j)} holds the negative probability {values[s, j, k]:g} in row {outcomes[k]}.")
    with np.errstate(over="ignore"):
        totals = values.sum(axis=2)
        for s, j in np.argwhere(np.abs(totals - 1) > TOTAL_TOLERANCE)[:1]:
            transposed = np.allclose(values.sum(axis=1), 1, rtol=0, atol=TOTAL_TOLERANCE)
            advice = "Its rows do, so pass its transpose." if transposed else "Each column is one distribution."
            raise InputError(f"{column(s, j)} sums to {totals[s, j]:.9g}, and must sum to 1. {advice}")
