"""What a fit shows of its absorbed factors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.inference.absorbed import FittedEffects
from cvxstat.likelihoods.joint.conditional import ConditionalLogistic
from cvxstat.rows.observations import Observations, Rows


@dataclass
class LeftOut:
    """Counts of the rows that the effects fit exactly whatever the coefficients, which fixest and ppmlhdfe leave out.

    `singletons` are alone at their level. The `one_sided` lie in `one_sided_groups`, such as those with no event. The
    `separated` take a combination of several factors' effects.
    """

    singletons: int = 0
    one_sided: int = 0
    one_sided_groups: int = 0
    separated: int = 0


@record
class Absorption:
    """The absorbed factors' `levels` by name, and for each factor a mask of those that were `fitted`."""

    levels: dict[str, pd.Index]
    fitted: tuple[Mask, ...]
    left_out: LeftOut

    def of_fit(self, rows: Rows, theta: Floats) -> FittedEffects:
        """The first factor carries the constant, and each later one has 0 at its first fitted level."""
        if isinstance(rows, Observations) and isinstance(rows.likelihood, ConditionalLogistic):
            rows = rows.likelihood.unconditional(rows, rows.eta(theta))
        assert rows.effects is not None
        factors, layout = rows.effects.factors, rows.layout
        first, *later = factors.split(rows.effects.values)
        first = first + sum(part[0] for part in later) - factors.spans_constant * (layout.centre @ theta)
        unit = 1 / theta[-1] if layout.is_perspective else 1.0
        values = self._labelled([unit * first, *(unit * (part - part[0]) for part in later)])
        undetermined = self._labelled(factors.split(factors.unweighted.undetermined())) if later else {}
        return FittedEffects(values, tuple(part.to_numpy() for part in undetermined.values()), self._facts())

    def _labelled(self, parts: Sequence[Floats]) -> dict[str, pd.Series]:
        labelled = {}
        for (name, levels), fitted, part in zip(self.levels.items(), self.fitted, parts, strict=True):
            values = np.full(len(levels), np.nan)
            values[fitted] = part
            labelled[name] = pd.Series(values, levels, name=name)
        return labelled

    def _facts(self) -> dict[str, str | int | None]:
        left_out = self.left_out
        counts = (f"{name} ({fitted.sum():,} levels)" for name, fitted in zip(self.levels, self.fitted, strict=True))
        one_sided = f"{left_out.one_sided_groups:,}, with {left_out.one_sided:,} rows"
        return {
            "absorbed": ", ".join(counts),
            "singletons left out": left_out.singletons or None,
            "groups left out for no events, or only events": one_sided if left_out.one_sided else None,
            "separated rows left out": left_out.separated or None,
        }
