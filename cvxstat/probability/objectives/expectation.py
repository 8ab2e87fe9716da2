"""The expectation of given values."""

import cvxpy as cp
import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.probability.objectives.base import Box, MassObjective

NEGLIGIBLE_BOUND = 1e-4  # of the values' spread: a smaller bound cannot serve as its own unit


@record
class Expectation(MassObjective):
    """``sign * values @ p``, for a probability vector p. The sign is -1 for an upper bound."""

    values: Floats
    sign: float

    @cached_property
    def constant(self) -> float:
        return self.sign * float(np.median(self.values))

    @cached_property
    def costs(self) -> Floats:
        """The signed values, less the constant."""
        return self.sign * self.values - self.constant

    @cached_property
    def size(self) -> float:
        """A spread that one wild value cannot inflate."""
        deviations = np.abs(self.costs[self.costs != 0])
        return float(np.quantile(deviations, 0.5, method="lower")) if deviations.size else 1.0

    def value(self, x: Floats) -> float:
        return float(self.costs @ x)

    def least(self, slope: Floats, box: Box, near: Floats) -> float:
        return float((self.costs + slope).min())

    def gap_unit(self, x: Floats) -> float:
        """The bound is the estimate. It counts against its own terms, so a small chance keeps its digits."""
        terms = min(np.abs(self.values) @ np.abs(x), max(np.abs(self.costs) @ np.abs(x), self.size))
        return max(float(terms), NEGLIGIBLE_BOUND * self.size)

    def standardized(self, relative: cp.Variable) -> cp.Expression:
        return self.costs / (self.size * relative.size) @ relative
