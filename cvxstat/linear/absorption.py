"""What a fit shows of its absorbed factors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.types import Array
from cvxstat.rows.effects import Effects


@dataclass(frozen=True, eq=False)
class Absorption:
    """The absorbed factors' `levels` by name, and for each factor a mask of those that were `fitted`.

    Rows are left out, as fixest leaves them, where their level's effect fits them exactly whatever the coefficients.
    `n_singletons` are alone at their level. `n_one_sided` lie in `n_one_sided_groups`, such as those with no event.
    """

    levels: dict[str, pd.Index]
    fitted: tuple[Array, ...]
    n_singletons: int
    n_one_sided: int
    n_one_sided_groups: int

    def labelled(self, effects: Effects) -> dict[str, pd.Series]:
        """The first factor carries the constant, and each later one has 0 at its first fitted level."""
        ends = np.cumsum([factor.n_columns for factor in effects.factors])
        parts = [np.pad(part, (0, 1 - effects.spans_constant)) for part in np.split(effects.values, ends[:-1])]
        parts = [parts[0] + sum(part[0] for part in parts[1:]), *(part - part[0] for part in parts[1:])]
        return {
            name: pd.Series(part, levels[fitted], name=name).reindex(levels)
            for (name, levels), fitted, part in zip(self.levels.items(), self.fitted, parts, strict=True)
        }

    def facts(self) -> dict[str, Any]:
        """For the summary."""
        counts = (f"{name} ({fitted.sum():,} levels)" for name, fitted in zip(self.levels, self.fitted, strict=True))
        one_sided = f"{self.n_one_sided_groups:,}, with {self.n_one_sided:,} rows"
        return {
            "absorbed": ", ".join(counts),
            "singletons left out": self.n_singletons or None,
            "groups left out for no events, or only events": one_sided if self.n_one_sided else None,
        }
