"""Reading the matrix P, and the priors and costs that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Array
from cvxstat.data.tables import as_frame, read_array

TOTAL_TOLERANCE = 1e-6  # of a column's sum: what single precision leaves


@dataclass(frozen=True)
class Likelihoods:
    """P with its labels. ``values[s, j, k]`` is the probability of outcome k under hypothesis j in model s."""

    values: Array
    hypotheses: pd.Index
    outcomes: pd.Index
    stacked: bool

    def require_pair(self, purpose: str) -> None:
        if len(self.hypotheses) != 2:
            raise InputError(f"{purpose} takes two hypotheses, but P has {len(self.hypotheses)} columns.")

    def by_hypothesis(self, data: Any, argument: str, axes: int) -> Array:
        """A vector or a square matrix over the hypotheses. Labels match by name, and anything else by position."""
        data = pd.Series(data) if isinstance(data, Mapping) and axes == 1 else data
        frame = as_frame(data, argument)
        values = read_array(data, argument)
        shape = (len(self.hypotheses),) * axes
        if values.shape != shape:
            raise InputError(f"{argument} must have shape {shape}, to match the columns of P, not {values.shape}.")
        for axis, labels in enumerate([] if frame is None else frame.axes[:axes]):
            if labels.is_unique and self.hypotheses.isin(labels).all():
                values = values.take(labels.get_indexer(self.hypotheses), axis)
            elif not isinstance(labels, pd.RangeIndex) and not isinstance(self.hypotheses, pd.RangeIndex):
                raise InputError(
                    f"{argument} is labelled {listed(labels)}, but the hypotheses are {listed(self.hypotheses)}."
                )
        return values

    def rule(self, data: Any, argument: str) -> Array:
        """A rule, hypotheses by outcomes. A frame matches by label, and may also be laid out like P."""
        values = np.array(read_array(data, argument))
        shape = self.values.shape[1:]
        if (frame := as_frame(data, argument)) is None:
            if values.shape != shape:
                raise InputError(f"{argument} must have shape {shape}, hypotheses by outcomes, not {values.shape}.")
            return values
        # polars has no row labels, so rows that are merely numbered go by position.
        is_numbered = isinstance(frame.index, pd.RangeIndex) and len(frame) == len(self.outcomes)
        index = self.outcomes if is_numbered and not _same_labels(frame.index, self.outcomes) else frame.index
        for matrix, rows, columns in (values.T, frame.columns, index), (values, frame.index, frame.columns):
            if _same_labels(rows, self.hypotheses) and _same_labels(columns, self.outcomes):
                return matrix[np.ix_(rows.get_indexer(self.hypotheses), columns.get_indexer(self.outcomes))]
        raise InputError(
            f"{argument} must have a column for each hypothesis, {listed(self.hypotheses)}, and a row for each "
            f"outcome, {listed(self.outcomes, 6)}. Pass an array, hypotheses by outcomes, to match by position."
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
        advice = " Only minimax_detector takes a stack of models." * (given.ndim == 3 and not stack)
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
