"""Corrections that the response makes to the least certain of a calibration's means.

Each is a random effect: a column of the model, whose coefficient has a standard normal prior. So a band whose mean is
well known counts for more in the slope than one whose mean is not, such as an open one.

A cell's residual may just as well be a bend in the response, which real responses have. Taking all of it for an error
in the mean would leave the slope of the inner cells alone. So the prior is narrowed until the correction takes half at
most.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats
from cvxstat.saddlepoint.factories.variables import Variable
from cvxstat.saddlepoint.model import ErrorModel

LEAST_LEARNT_SHARE = 0.1  # the response must say at least this share of what the prior does
MOST_INFORMATION = 1.0  # and it is given no more weight than the prior
MOST_EFFECTS = 60
# Entries in the effects' columns, so that they cost little on many rows; the others still widen intervals
MOST_EFFECT_ENTRIES = 1_000_000
FEWEST_EFFECTS = 4  # that those limits leave


@dataclass(frozen=True)
class MeanCorrections:
    """One unit of effect q moves the means of ``variables[q]`` by row q of `patterns`. In θ they start at `first`."""

    variables: Sequence[Variable]
    patterns: sparse.csr_array
    first: int

    @classmethod
    def none(cls, errors: ErrorModel) -> Self:
        return cls([], sparse.csr_array((0, len(errors.y))), len(errors.data.columns.with_intercept))

    @classmethod
    def chosen(cls, errors: ErrorModel, theta: Floats, variances: Floats) -> Self:
        """Those about which the response says most, where the rows have these `variances`."""
        precisions = (1.0 if errors.counts is None else errors.counts) / variances
        candidates = list(errors.calibrated())
        informations = []
        priorities = []
        for calibration, j, variable in candidates:
            mean_errors = calibration.mean_errors(j)
            information = (precisions * variable.slopes(theta) ** 2) @ mean_errors.patterns.power(2)
            informations.append(information * mean_errors.deviations**2)
            priorities.append(informations[-1].copy())
            priorities[-1][list(mean_errors.tails)] = np.inf
        ranked = np.sort(np.concatenate([[0.0], *priorities]))[::-1]
        ranked = ranked[np.isfinite(ranked)]
        most = int(np.clip(MOST_EFFECT_ENTRIES // len(errors.y), FEWEST_EFFECTS, MOST_EFFECTS))
        least = max(ranked[min(most, len(ranked) - 1)], LEAST_LEARNT_SHARE)
        none = cls.none(errors)
        variables = []
        patterns = [none.patterns]
        for (calibration, j, variable), information, priority in zip(candidates, informations, priorities, strict=True):
            if len(kept := np.flatnonzero(priority > least)):
                mean_errors = calibration.mean_errors(j)
                deviations = mean_errors.deviations / np.sqrt(1 + information / MOST_INFORMATION)
                patterns.append((mean_errors.patterns[:, kept] * deviations[kept]).T)
                variables += [variable] * len(kept)
        return cls(variables, sparse.vstack(patterns, format="csr"), none.first)

    def __len__(self) -> int:
        return len(self.variables)

    @property
    def places(self) -> slice:
        return slice(self.first, self.first + len(self))

    def fill(self, design: Floats, theta: Floats) -> None:
        """Write their columns into the design, at the slopes of `theta`."""
        self.patterns.toarray(out=design[self.places])
        for column, variable in zip(design[self.places], self.variables, strict=True):
            column *= variable.slopes(theta)

    def correction(self, variable: Variable, theta: Floats) -> Floats | float:
        """What they add to a variable's mean in each row."""
        own = [other is variable for other in self.variables]
        return (theta[self.places] * own) @ self.patterns if any(own) else 0.0
