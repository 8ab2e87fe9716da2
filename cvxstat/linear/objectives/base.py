"""What routes and the certificate may ask of the data."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.linalg.arrays import is_same_point, robust_size
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.column_space import ColumnSpace
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Fitted, Observations, Rows


@record
class Expansion:
    """The smooth loss at `theta`. Outside its domain, `slope_squares` is not finite.

    Attributes
    ----------
    slope_squares : float
        The weighted sum of the squared slopes over the typical curvature. For least squares it is twice the loss.
    shortfall : float
        What a lower bound must give up, because absorbed effects are not exactly at their best values.
    """

    theta: Floats
    gradient: Floats
    slope_squares: float
    shortfall: float


class Objective(ABC):
    """The weighted loss of some `rows`. One serves one solve, since it keeps what it works out.

    Attributes
    ----------
    start : ndarray
        A θ at which the smooth part is finite; `at_start` is its expansion there.
    hessians : ColumnSpace
        The columns' sizes and collinearities.
    hinges : Hinges or None
        The piecewise-linear part of the loss.
    is_smooth, is_quadratic : bool
        Whether the loss has a smooth part; and whether that, if there is one, is a quadratic.
    """

    _null: tuple[Indices, Floats] | None = None
    start: Floats
    hinges: Hinges | None = None

    if TYPE_CHECKING:  # each kind sets these, to its own kind of each

        @property
        def at_start(self) -> Expansion: ...

        @property
        def hessians(self) -> ColumnSpace: ...

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.smooth = rows.likelihood if isinstance(rows.likelihood, SmoothLikelihood) else None
        self.is_smooth = self.smooth is not None
        self.is_quadratic = self.smooth is None or self.smooth.is_quadratic

    @property
    def data(self) -> Observations:
        """The rows themselves, which only a loss that is not smooth should need."""
        return self.rows.in_memory("This problem cannot be solved")

    @property
    def reference_hessian(self) -> Quadratic:
        """The Hessian at a typical curvature. It has the collinearities of the columns, and gives their units."""
        return self.hessians.reference_hessian

    @property
    def length_of_level(self) -> float:
        """That of what was taken out of the response before the start, whose rounding error the residuals hold."""
        return self.hessians.length_of_constant * abs(self.rows.layout.level)

    def null_space(self, positions: Indices) -> Floats:
        """As columns, the directions of θ, within these entries, along which no row's loss changes."""
        if self._null is None or not is_same_point(positions, self._null[0]):  # each fit of a path asks the same
            self._null = positions, self.hessians.null_space(positions, self.rows.layout.centre)
        return self._null[1]

    def settled(self, theta: Floats) -> Rows:
        """The rows, with any absorbed effects at their best values for θ."""
        return self.rows

    def fitted(self, theta: Floats) -> Fitted:
        return self.settled(theta).at(theta)

    def profiled(self, theta: Floats) -> Floats:
        """θ, with any parameter that only serves to state the problem set to its best value."""
        return theta

    def require_interior(self, theta: Floats) -> None:
        """Raise NoEstimateError if the optimum θ is a limit of models, and is no model itself."""
        return None

    @abstractmethod
    def least_value(self) -> float:
        """A lower bound on the loss at any θ."""

    @property
    @abstractmethod
    def may_recede(self) -> bool:
        """Whether some row's loss falls for ever as its η moves one way."""

    # The smooth part.

    @abstractmethod
    def at(self, theta: Floats) -> Expansion: ...

    @abstractmethod
    def smooth_value(self, expansion: Expansion) -> tuple[float, float]:
        """Its value, and the sum of its absolute terms."""

    def smooth_expression(self, etas: list[cp.Expression], unit: float) -> cp.Expression:
        """Its value over the `unit` in cvxpy, from an expression for each index of η."""
        assert self.smooth is not None
        data = self.data
        return np.broadcast_to(data.weights / unit, len(data)) @ self.smooth.expression(data.y, etas)

    @abstractmethod
    def hessian(self, expansion: Expansion, damping: float = 0.0, rough: bool = False) -> tuple[Quadratic, bool]:
        """Its Hessian, and whether that is exact.

        No row's curvature is taken as less than `damping` times its secant's. If `rough`, a sample of rows may serve.
        With any damping, so may the Hessian of a point close by, such as the last one on a path.
        """

    def recent_hessian(self, expansion: Expansion) -> Quadratic | None:
        """One that is at hand, if it is within a factor of 2 of this expansion's in every direction."""
        return None

    def pearson_residuals(self, expansion: Expansion) -> Floats:
        """Each row's slope over the root of its curvature, both weighted. There are none if the rows are elsewhere."""
        return np.zeros(0)

    def curves_alike(self, first: Expansion, second: Expansion) -> bool:
        """Whether each row's curvature at one is known to be within a factor of 2 of that at the other."""
        return first is second

    def is_surely_curved(self, expansion: Expansion, share: float, positions: Indices) -> bool:
        """Whether the Hessian, unformed, is known to exceed a `share` of the reference one in these entries."""
        return False

    # The parts that are not smooth.

    @property
    def conic_form(self) -> ConicForm | None:
        """The part of the loss that is known only as a conic form, in θ."""
        return None

    def conic_value(self, theta: Floats) -> float:
        return self.data.likelihood.conic_value(self.data, self.data.predictor.eta(theta))

    @cached_property
    def residuals(self) -> Hinges:
        """Where the loss has no smooth part, the affine functions of θ whose sizes are those of the residuals."""
        if self.hinges is not None:
            return self.hinges
        return Hinges.of(self.data.predictor, None, -1.0, self.data.y, -1.0, 1.0)

    @cached_property
    def first_residual(self) -> float:
        """The typical size of those at the start."""
        return robust_size(self.residuals.z(self.start))

    def hinge_hessian(self, rates: Floats) -> Quadratic:
        """The Hessian of ``rates @ z**2 / 2``, for the hinges' z."""
        raise NotImplementedError

    @cached_property
    def hinge_norms(self) -> Floats:
        """The lengths of the columns of the hinges' Jacobian."""
        assert self.hinges is not None
        return self.hinge_hessian(np.ones(len(self.hinges))).norms if self.is_smooth else self.reference_hessian.norms
