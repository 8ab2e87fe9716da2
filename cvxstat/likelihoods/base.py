"""A likelihood as the routes and the certificate see it: a convex loss."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import InputError
from cvxstat.core.types import Array, Floats, Indices, Mask
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.linalg.arrays import Selection, Weights
from cvxstat.linalg.matrix import Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

ALWAYS_EXISTS = Existence()


def single_index(X: Matrix, offset: Weights, has_intercept: bool, level: float = 0.0) -> tuple[Predictor, Layout]:
    """``η = offset + X @ coef + intercept``, on a centred copy of X. `level` has been subtracted from the response."""
    matrix, centre = X.with_intercept() if has_intercept else (X.copy(), np.zeros(X.shape[1]))
    return Predictor.single(matrix, offset), Layout.single(centre, has_intercept, level)


class Likelihood(ABC):
    """A convex loss for each row, as a function of its response y and its linear predictor η.

    The loss is smooth (`SmoothLikelihood`), a sum of `hinges`, or known only as a conic form (`ConicLikelihood`).
    That of a `JointLikelihood` is no sum over rows. `Predictor` gives the shapes of η. All else is in the parts that a
    class may derive from too: `Existence`, `ScaleSearch` and `Reporting`.
    """

    can_absorb: ClassVar[bool] = True  # whether one effect for each level, on the first index of η, is a model

    @property
    @abstractmethod
    def title(self) -> str:
        """That of the model, as in "Poisson regression"."""

    @property
    def existence(self) -> Existence:
        """How the loss can fail to have a minimum. That is never, unless the likelihood brings this part."""
        return self if isinstance(self, Existence) else ALWAYS_EXISTS

    def observe(
        self, X: Matrix, y: Array, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        """Lay out the model, on a copy of `X`. `penalized` marks the columns that a prior covers.

        The last output's index must begin with the columns of X, less their centre, so that X can be read back.
        """
        return Observations(self, *single_index(X, offset, has_intercept), y, weights)

    def rows(self, selection: Selection) -> Self:
        """The likelihood of some rows, where it has parameters that differ by row."""
        return self

    @property
    def units(self) -> tuple[Indices, ...]:
        """The codes of any groups of rows that resamples and folds must keep whole, as they do clusters."""
        return ()

    def start(self, data: Observations) -> Floats:
        """A θ at which the smooth part is finite: usually the fit with no coefficients."""
        return np.zeros(data.predictor.size)

    def hinges(self, data: Observations) -> Hinges | None:
        """The piecewise-linear part of the weighted loss, and any linear restrictions on η."""
        return None

    def least_value(self, data: Observations) -> float:
        """A lower bound on the weighted loss at any η: the saturated model's value."""
        return 0.0

    def null_intercept(self, data: Observations) -> float:
        """The intercept of the fit with no coefficients, or a value at which the loss is finite."""
        return 0.0

    def profiled(self, data: Observations, theta: Floats) -> Floats:
        """θ, with any parameter that only serves to state the problem set to its best value."""
        return theta

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The whole weighted loss and its restrictions, from an expression for each index of η."""
        hinges = self.hinges(data)
        return (cp.Constant(0.0), []) if hinges is None else hinges.to_cvxpy(etas)


class ConicLikelihood(Likelihood):
    """A likelihood whose loss is known only as a conic form."""

    @abstractmethod
    def conic_form(self, data: Observations) -> ConicForm:
        """The weighted loss, as a function of η."""

    @abstractmethod
    def conic_value(self, data: Observations, eta: Floats) -> float:
        """Its value."""


class SmoothLikelihood(Likelihood):
    """A likelihood whose loss has a differentiable part. Its tangent planes are the certificate's lower bounds."""

    is_quadratic = False

    @abstractmethod
    def loss(self, y: Array, eta: Floats) -> Floats:
        """Each row's loss, of shape (rows,). It is infinite or NaN outside its domain, where routes step back."""

    @abstractmethod
    def derivatives(self, y: Array, eta: Floats) -> tuple[Floats, Weights]:
        """The slopes and the curvature of `loss` in η. Some slope must not be finite where the loss is not.

        They should keep their relative accuracy in the tails. A curvature that is the same in all rows may be a number.
        """

    def expression(self, y: Array, etas: list[cp.Expression]) -> cp.Expression:
        """`loss` in cvxpy, from an expression for each index of η."""
        raise InputError(
            f"cvxpy has no exact atom for the likelihood of {self.title}, so it has no cvxpy form, and no named "
            "solver can take it. Use the default route, with no solver."
        )

    def typical_curvature(self, y: Array, curvature: Weights) -> Weights:
        """A curvature that is positive wherever the loss depends on η, given the `curvature` at the start.

        It weighs the rows when columns are tested for collinearity, and sets the units of rounding error.
        """
        return curvature if np.ndim(curvature) == 3 else float(np.mean(curvature)) or 1.0

    def secant_curvature(self, y: Array, eta: Floats, slopes: Floats) -> Floats | None:
        """Where the loss is nearly straight, the curvature of a parabola with the same slope and minimum.

        Newton's method adds a little of it, so that its Hessian is not singular far from the answer.
        """
        return np.abs(slopes) / (np.abs(eta) + 1) if eta.ndim == 1 else None

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        hinges, restrictions = super().to_cvxpy(data, etas)
        return np.broadcast_to(data.weights, len(data)) @ self.expression(data.y, etas) + hinges, restrictions
