"""Measurements without noise."""

from typing import ClassVar

import numpy as np

from cvxstat.likelihoods.additive.noise import Additive
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.linalg.arrays import without_zeros
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations


class Exact(Additive, Existence):
    """The restriction ``η = y``. Each equation is met relative to its own size."""

    title: ClassVar[str] = "perfect measurements"
    restriction: ClassVar[str] = "the measurements"
    is_random = False

    def hinges(self, data: Observations) -> Hinges:
        entries = data.predictor.jacobian()
        sizes = without_zeros(np.sqrt((entries * entries).sum(axis=1)))
        return Hinges.of(data.predictor, None, -1 / sizes, data.y / sizes, -np.inf, np.inf)
