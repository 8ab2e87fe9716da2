"""What the certificate and a named solver need of an objective."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvxstat.core.types import Floats


class Box(NamedTuple):
    """Bounds on each entry, which may be infinite."""

    lower: Floats
    upper: Floats

    def clip(self, x: Floats) -> Floats:
        return np.clip(x, self.lower, self.upper)


class MassObjective(ABC):
    """A convex function of the masses x, which are probabilities or survey weights, plus a `constant`.

    The constant stays apart, so that it rounds no gap.
    """

    @property
    @abstractmethod
    def constant(self) -> float:
        """What the user's objective adds to `value`."""

    @property
    @abstractmethod
    def size(self) -> float:
        """How much the function changes when a good share of the mass moves."""

    @abstractmethod
    def value(self, x: Floats) -> float:
        """The function without its constant."""

    @abstractmethod
    def least(self, slope: Floats, box: Box, near: Floats) -> float:
        """A lower bound on ``value(x) + slope @ x`` over the masses that the model allows, which lie in the box.

        It is exact if `near` is a minimiser.
        """

    def gap_unit(self, x: Floats) -> float:
        """What the gap is measured against."""
        return self.size

    @property
    def likelihood_unit(self) -> float | None:
        """Where there are standard errors, a gap of g of these puts x within √(2g) of them from the optimum."""
        return None

    @abstractmethod
    def standardized(self, relative: cp.Variable) -> cp.Expression:
        """``value / size`` in cvxpy, as a function of the masses over their mean."""
