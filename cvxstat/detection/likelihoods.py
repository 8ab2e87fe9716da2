"""Reading the matrix P, and the priors and costs that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.tables import as_frame, read_array
from cvxstat.core.types import Array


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


def read_likelihoods(P: Any, *, stack: bool = False) -> Likelihoods:
    """Check and copy P, which may be a stack of matrices if `stack`."""
    frames = [as_frame(P, "P")]
    if isinstance(P, list | tuple) and len(P) and len(getattr(P[0], "columns", ())):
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
    outcomes, hypotheses = map(pd.RangeIndex, given.shape[-2:]) if frames[0] is None else frames[0].axes
    for s, frame in enumerate(frames[1:], 1):
        if frame is not None and not (frame.index.equals(outcomes) and frame.columns.equals(hypotheses)):
            raise InputError(f"P[{s}] and P[0] differ in their labels. Give every model the same rows and columns.")
    for labels, kind in ((outcomes, "row"), (hypotheses, "column")):
        if not labels.is_unique:
            raise InputError(f"P has more than one {kind} labelled {listed(labels[labels.duplicated()].unique())}.")

    def column(s: int, j: int) -> str:
        return f"Column {listed([hypotheses[j]])} of P{f'[{s}]' * (given.ndim == 3)}"

    if values.min() < 0:
        s, j, k = np.argwhere(values < 0)[0]
        raise InputError(f"{column(s, j)} holds the negative probability {values[s, j, k]:g} in row {outcomes[k]}.")
    with np.errstate(over="ignore"):
        totals = values.sum(axis=2)
        for s, j in np.argwhere(np.abs(totals - 1) > 1e-6)[:1]:
            transposed = np.allclose(values.sum(axis=1), 1, rtol=0, atol=1e-6)
            advice = "Its rows do, so pass its transpose." if transposed else "Each column is one distribution."
            raise InputError(f"{column(s, j)} sums to {totals[s, j]:.9g}, and must sum to 1. {advice}")
    values.flags.writeable = False
    return Likelihoods(values, hypotheses, outcomes, given.ndim == 3)
