"""An argument that has a number for each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array


class ByColumn:
    """An argument that is one number for all columns, or one for each: in order, or by name in a dict or a Series."""

    def __init__(self, value: Any, argument: str, *, least: float = -np.inf, positive: bool = False) -> None:
        value = pd.Series(value) if isinstance(value, dict) else value
        labelled = isinstance(value, pd.Series) and not value.index.equals(pd.RangeIndex(len(value)))
        self._labels = [str(label) for label in value.index] if labelled else None
        self.values = read_array(value, argument, finite=least > -np.inf)
        self._argument = argument
        if self.values.ndim > 1:
            raise InputError(f"{argument} must be one number, or one for each column, not a matrix.")
        if not np.all(self.values > least if positive else self.values >= least):
            rule = "a number" if least == -np.inf else f"{'above' if positive else 'at least'} {least:g}"
            raise InputError(f"{argument} must be {rule}, not {self}.")

    def on(self, names: Sequence[str]) -> Floats:
        """The value for each of these columns."""
        if self._labels is not None:
            if sorted(self._labels) != sorted(names):
                raise InputError(f"{self._argument} is labelled {listed(self._labels)}, not {listed(names)}.")
            return self.values[[self._labels.index(name) for name in names]]
        if self.values.ndim and len(self.values) != len(names):
            raise InputError(f"{self._argument} has {len(self.values)} entries for {len(names)} columns.")
        return np.broadcast_to(self.values, len(names))

    def __repr__(self) -> str:
        return str(self.values.tolist()) if self.values.ndim else f"{self.values:g}"
