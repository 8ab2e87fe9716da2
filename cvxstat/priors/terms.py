"""The penalty of a smooth or pooled term, which is a Gaussian prior whose strength the data choose."""

from dataclasses import dataclass
from typing import Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats
from cvxstat.data.formulas.penalized import Penalized
from cvxstat.distributions import Gaussian
from cvxstat.linalg.arrays import Explicit
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.rows.layout import Layout

VANISHED = 1e-5  # effective degrees of freedom, below which a variance counts as 0 and a curve as a line


@dataclass(frozen=True, eq=False)
class TermPrior(SmoothPrior):
    """``strength / 2`` times the sum of the squared coefficients.

    Attributes
    ----------
    term : Penalized
    is_open : bool
        Whether the strength is still to be chosen. It is then where the search starts, or NaN.
    dispersion : float
        The one at which it was chosen: the coefficients' prior variance is ``dispersion / strength``.
    is_settled : bool
        False if the search gave up.
    """

    term: Penalized
    is_open: bool = False
    dispersion: float = 1.0
    is_settled: bool = True

    is_quadratic = True

    @classmethod
    def of(cls, term: Penalized, layout: Layout) -> Self:
        strength = np.nan if term.strength is None else term.strength
        return cls(layout.coefficients[term.ridge], layout.size, strength, term, is_open=term.strength is None)

    @property
    def ridge(self) -> Floats:
        return self.scattered(self.strength)

    def value(self, theta: Floats) -> float:
        return self.strength * float(np.square(theta[self.positions]).sum()) / 2

    def gradient(self, theta: Floats) -> Floats:
        return self.scattered(self.strength * theta[self.positions])

    def hessian(self, theta: Floats, damping: float = 0.0) -> Quadratic:
        return Quadratic(diagonal=self.ridge)

    def as_squares(self, theta: Floats) -> tuple[Explicit, Floats]:
        root, positions = self.strength**0.5, self.positions.ravel()
        return root * sparse.eye_array(self.size, format="csr")[positions], root * theta[positions]

    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return cp.sum_squares(coef) / 2, []

    def form(self) -> ConicForm:
        return self.in_theta(Gaussian(scale=1.0).conic_form(self.positions.shape))
