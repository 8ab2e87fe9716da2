"""How rows depend on each other beyond their clusters: by time, or by a survey's design."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Indices
from cvxstat.data.calibrated import CalibratedWeights
from cvxstat.linalg.arrays import Selection

FEWEST_BLOCKS = 6  # of time: fewer would leave too few degrees of freedom


@record
class TimeSeries:
    """Each row's position among the distinct times, and Newey and West's `lags` if any were given."""

    periods: Indices
    lags: int | None

    def take(self, positions: Selection) -> Self:
        return replace(self, periods=self.periods[positions])

    def blocks(self) -> Indices:
        """Each row's block of time. Blocks are long, so they are nearly independent (Bester, Conley and Hansen, 2011).

        Of T periods, there are √T / 2 blocks, so that both their number and their length grow.
        """
        distinct, ranks = np.unique(self.periods, return_inverse=True)
        if len(distinct) < 2:
            raise InputError("time must have at least two distinct values, but it has only one.")
        count = min(max(round(len(distinct) ** 0.5 / 2), FEWEST_BLOCKS), len(distinct))
        return ranks * count // len(distinct)


@record
class SurveyDesign:
    """The design of the whole sample. Rows that a fit leaves out still count in it, as those outside a domain do.

    Attributes
    ----------
    units : ndarray
        The sampling unit of each row of the sample: its cluster, or else itself. It is -1 where that is unknown.
    strata : ndarray
        The stratum of each unit.
    rows : ndarray
        The positions in the sample of the fitted rows.
    """

    units: Indices
    strata: Indices
    rows: Indices
    calibration: CalibratedWeights | None

    def take(self, positions: Selection) -> Self:
        return replace(self, rows=self.rows[positions])


Sampling = TimeSeries | SurveyDesign | None
