"""What the certificate and a named solver need of an objective."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvxstat.core.types import Floats

# A log-likelihood within g of its maximum is within √(2g) standard errors of it. This g makes that a twentieth.
RESOLVED_GAP = (1 / 20) ** 2 / 2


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

    constant: float = 0.0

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

    @abstractmethod
    def gap_unit(self, x: Floats, tol: float) -> float:
        """A gap of `tol` times this shows that x is right, and not only its value."""

    @abstractmethod
    def standardized(self, relative: cp.Variable) -> cp.Expression:
        """``value / size`` in cvxpy, as a function of the masses over their mean."""
