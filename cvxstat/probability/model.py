"""One model for four problems: masses x in a box, with given totals, that minimise an objective."""

from collections.abc import Collection
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Mask
from cvxstat.probability.objectives import Box, MassObjective


@record
class MassModel:
    """Minimise the objective where ``margins @ x == totals`` and x lies in the box.

    A probability vector has one total, of 1, and no `total_labels`. A calibration labels each of its totals with a
    column and a level. `labels` names the entries of x.
    """

    objective: MassObjective
    box: Box
    margins: sparse.csr_array
    totals: Floats
    labels: pd.Index
    total_labels: pd.MultiIndex | None = None

    @classmethod
    def on_simplex(cls, objective: MassObjective, labels: pd.Index, upper: Floats | None = None) -> Self:
        """The model of a probability vector."""
        n = len(labels)
        box = Box(np.zeros(n), np.full(n, np.inf) if upper is None else upper)
        return cls(objective, box, sparse.csr_array((np.ones(n), np.arange(n), [0, n])), np.ones(1), labels)

    @property
    def n(self) -> int:
        return len(self.labels)

    @property
    def is_simplex(self) -> bool:
        return self.total_labels is None

    @property
    def mass(self) -> float:
        """About what x adds up to."""
        return 1.0 if self.is_simplex else self.objective.size

    @property
    def sizes(self) -> Floats:
        """A typical size for each entry."""
        return np.full(self.n, self.mass / self.n)

    @cached_property
    def form(self) -> ConicForm:
        return ConicForm.equalities(self.margins, self.totals)

    @cached_property
    def grand_total_rows(self) -> Mask:
        """Totals that together count every mass once: a probability vector's sum, or the first factor's levels."""
        if self.total_labels is None:
            return np.ones(1, bool)
        columns, levels = map(self.total_labels.get_level_values, (0, 1))
        return columns.isin(columns[np.asarray(levels != "")][:1])

    @property
    def columns(self) -> list[str]:
        """The sample's columns that have totals."""
        return [] if self.total_labels is None else list(self.total_labels.unique(0))

    def only(self, columns: Collection[str]) -> Self:
        """The model with the totals of these columns alone."""
        if self.total_labels is None:
            return self
        kept = self.total_labels.get_level_values(0).isin(list(columns))
        return replace(self, margins=self.margins[kept], totals=self.totals[kept], total_labels=self.total_labels[kept])
