"""The fit of many responses."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.types import Floats, Mask
from cvxstat.data.columns import Columns
from cvxstat.problems.solution import Solution

MOST_SHOWN = 8  # responses in the summary


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResponsesFit(Solution):
    """What `regression` finds for a matrix of responses. For intervals, fit a response alone.

    The values are sums over the responses, and ``distance`` is the largest of theirs.

    Attributes
    ----------
    coef : ndarray of shape (columns, responses)
    intercept : ndarray of shape (responses,)
        It is 0 in a model with none.
    is_optimal : ndarray of bool
        Whether each response's own certificate holds. The status is ``"optimal"`` only if all do.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.regression([[1, 0], [0, 1]], [[2, -1, 0], [3, 4, -5]], intercept=False)
    >>> problem.subject_to(signs=lambda b: b >= 0).solve().coef.round(9)
    array([[2., 0., 0.],
           [3., 4., 0.]])
    """

    coef: Floats
    intercept: Floats
    is_optimal: Mask
    _columns: Columns
    _labels: Sequence[Hashable]

    @property
    def params(self) -> Floats:
        """``coef``, below a row of intercepts if the model has them."""
        return np.vstack([self.intercept, self.coef]) if self._columns.has_intercept else self.coef

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """The fitted responses of these rows, of shape (rows, responses)."""
        matrix, shift = self._columns.read(X, offset)
        return matrix.times(self.coef) + self.intercept + np.reshape(shift, (-1, 1))

    def to_frame(self) -> pd.DataFrame:
        """``params``, with a column for each response."""
        return pd.DataFrame(self.params, pd.Index(self._columns.with_intercept), pd.Index(self._labels))

    def _facts(self) -> dict[str, object]:
        return {"responses": f"{len(self._labels):,}, of which {np.count_nonzero(self.is_optimal):,} are optimal"}

    def _table(self) -> pd.DataFrame:
        return self.to_frame().iloc[:, :MOST_SHOWN]
