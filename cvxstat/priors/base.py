"""What every prior provides."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats, Indices, Mask


@record
class Prior(ABC):
    """A convex penalty on the entries of θ at `positions`, of shape (coefficients,) or (coefficients, outputs).

    θ has `size` entries. The penalty is that of the stated distribution times `strength`.
    """

    positions: Indices
    size: int
    strength: float

    @abstractmethod
    def value(self, theta: Floats) -> float:
        """The penalty. Outside its domain it need not be finite."""

    @abstractmethod
    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The penalty at strength 1 and its support, in cvxpy, on coefficients shaped as `positions`."""

    @abstractmethod
    def form(self) -> ConicForm:
        """The penalty as a conic form in θ."""

    def times(self, factor: float) -> Self:
        """A multiple of the penalty."""
        return replace(self, strength=factor * self.strength)

    def on(self, is_kept: Mask) -> Self:
        """The same penalty for a θ that is 0 outside this mask. It may be stated on fewer entries."""
        return self

    def contains(self, theta: Floats) -> bool:
        """False if θ lies outside a support beyond which `value` is still finite."""
        return True

    @property
    def least_value(self) -> float:
        """A lower bound on the penalty."""
        return 0.0

    @property
    def confined(self) -> Indices:
        """The entries of θ that the penalty keeps finite: all its own if it grows in every direction, and else none."""
        return self.positions.ravel()

    def to_cvxpy(self, theta: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The penalty and its support, in cvxpy."""
        coef = cp.reshape(theta[self.positions.ravel()], self.positions.shape, order="C")
        penalty, support = self.expression(coef)
        return self.strength * penalty, support

    def in_theta(self, form: ConicForm) -> ConicForm:
        """A form at strength 1 in the flattened coefficients, as the penalty's form in θ."""
        return form.substitute(sparse.eye_array(self.size, format="csr")[self.positions.ravel()]).times(self.strength)

    def scattered(self, values: Array | float, elsewhere: float = 0.0) -> Floats:
        """Values for the coefficients, as a vector over θ."""
        vector = np.full(self.size, elsewhere)
        vector[self.positions] = values
        return vector
