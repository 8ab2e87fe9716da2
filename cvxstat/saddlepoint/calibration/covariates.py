"""What a recorded row says about its true values: its covariates, and their correlations."""

from typing import Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats


@record
class Covariates:
    """`Z` has mean 0 and variance 1 in each column, or is 0 in a constant one. `deviations` are the columns' own."""

    Z: Floats
    deviations: Floats
    correlations: Floats

    @classmethod
    def of(cls, Z: Floats, counts: Floats | None) -> Self:
        """From rows × columns, whose memory it takes over. Each row `counts` so many times."""
        shares = np.full(len(Z), 1 / len(Z)) if counts is None else counts / counts.sum()
        Z -= Z[0].copy()  # so that a constant column becomes exactly 0
        Z -= shares @ Z
        deviations = np.sqrt(np.einsum("i,ij,ij->j", shares, Z, Z))
        deviations[deviations == 0] = 1.0
        Z /= deviations
        correlations = Z.T @ Z / len(Z) if counts is None else (Z.T * shares) @ Z
        return cls(Z, deviations, correlations)
