"""What a fit keeps of its absorbed factors."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np
import pandas as pd

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.levels import IN_SPAN


@record
class FittedEffects:
    """Each factor's `values` by level, and the `facts` that the summary gives.

    `undetermined` is a random change in the values that no fitted row sees.
    """

    values: dict[str, pd.Series] = field(default_factory=dict)
    undetermined: tuple[Floats, ...] = ()
    facts: dict[str, str | int | None] = field(default_factory=dict)

    def at(self, codes: Sequence[Indices]) -> Floats | float:
        """The sum of the effects in new rows. It is NaN across levels that no fitted rows connect."""
        total = sum((part.to_numpy()[own] for part, own in zip(self.values.values(), codes, strict=True)), 0.0)
        if not self.undetermined:
            return total
        change = sum(part[own] for part, own in zip(self.undetermined, codes, strict=True))
        return np.where(np.abs(change) <= IN_SPAN, total, np.nan)
