"""The polyhedron of either bound."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.frames import as_frame
from cvxstat.data.tables import read_array, require_aligned


class HalfSpaces(NamedTuple):
    """The rows of ``A @ x`` against b. `names` are those of A's columns, if it is a frame."""

    A: Floats
    b: Floats
    names: pd.Index | None

    @classmethod
    def read(cls, A: Any, b: Any) -> Self:
        """A vector or a series is one row, and one number serves every row."""
        frame = as_frame(A.to_frame().T if isinstance(A, pd.Series) else A, "A")
        matrix = np.atleast_2d(read_array(A if frame is None else frame, "A"))
        if matrix.ndim != 2 or not matrix.size:
            raise InputError(f"A must have a row for each half-space, but it has shape {matrix.shape}.")
        limits = read_array(b, "b")
        if limits.shape not in ((), (len(matrix),)):
            raise InputError(
                f"b must have one entry for each of the {len(matrix)} rows of A, not shape {limits.shape}."
            )
        if isinstance(A, pd.DataFrame) and isinstance(b, pd.Series):
            require_aligned(b.index, "b", A.index, "A")
        names = None if frame is None or isinstance(frame.columns, pd.RangeIndex) else frame.columns
        return cls(matrix, np.broadcast_to(limits, len(matrix)), names)

    def in_order_of(self, names: pd.Index | None, n: int) -> Self:
        """The half-spaces in n variables. If both have names, columns match by those, and one left out is 0."""
        if names is not None and self.names is not None:
            if not (self.names.is_unique and self.names.isin(names).all()):
                raise InputError(f"A has the columns {listed(self.names)}, but the variables are {listed(names)}.")
            matrix = np.zeros((len(self.A), n))
            matrix[:, names.get_indexer(self.names)] = self.A
            return self._replace(A=matrix, names=names)
        if self.A.shape[1] != n:
            raise InputError(f"A must have a column for each of the {n} variables, but it has shape {self.A.shape}.")
        return self if names is None else self._replace(names=names)

    @property
    def labels(self) -> pd.Index:
        return pd.Index([f"x{j}" for j in range(self.A.shape[1])]) if self.names is None else self.names
