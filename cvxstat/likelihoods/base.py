"""What every likelihood provides."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.types import Array
from cvxstat.likelihoods.parts.working import Scatter, Working
from cvxstat.linalg.arrays import Selection, Weights
from cvxstat.linalg.matrix import Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Fitted, Observations, Rows
from cvxstat.rows.predictor import Predictor


class Likelihood(ABC):
    """A convex loss for each row, as a function of its response y and its linear predictor η.

    The loss is a sum of up to three parts, of which most likelihoods have only the first: a smooth one
    (`SmoothLikelihood`), piecewise-linear `hinges`, and a `conic_form`. `Predictor` gives the shapes of η.
    """

    restriction: ClassVar[str] = "the likelihood's own restrictions"  # what its hinges forbid, in an InfeasibleError
    is_random: ClassVar[bool] = True  # whether other rows would give another answer
    can_absorb: ClassVar[bool] = True  # whether one effect for each level, on the first index of η, is a model
    n_auxiliary: ClassVar[int] = 0  # the entries of θ that only serve to state the problem

    @property
    @abstractmethod
    def title(self) -> str:
        """That of the model, as in "Poisson regression"."""

    @property
    def separation(self) -> str:
        """What separated columns do, to end the sentence "..., whose values ..."."""
        return "predict the outcome perfectly in some or all rows (separation)"

    def observe(
        self, X: Matrix, y: Array, weights: Weights, offset: Weights, has_intercept: bool, penalized: Array
    ) -> Observations:
        """Lay out the model, on a copy of `X`. `penalized` marks the columns that a prior covers.

        The last output's index must begin with the columns of X, less their centre, so that X can be read back.
        """
        matrix, centre = X.with_intercept() if has_intercept else (X.copy(), np.zeros(X.shape[1]))
        return Observations(self, Predictor.single(matrix, offset), Layout.single(centre, has_intercept), y, weights)

    def rows(self, selection: Selection) -> Self:
        """The likelihood of some rows, where it has parameters that differ by row."""
        return self

    def start(self, data: Observations) -> Array:
        """A θ at which the smooth part is finite: usually the fit with no coefficients."""
        return np.zeros(data.predictor.size)

    def hinges(self, data: Observations) -> Hinges | None:
        """The piecewise-linear part of the weighted loss, and any linear restrictions on η."""
        return None

    def conic_form(self, data: Observations) -> ConicForm | None:
        """The part of the weighted loss that is known only as a conic form, as a function of η."""
        return None

    def conic_value(self, data: Observations, eta: Array) -> float:
        """The value of that part."""
        return 0.0

    def least_value(self, data: Observations) -> float:
        """A lower bound on the weighted loss at any η: the saturated model's value."""
        return 0.0

    def open_sides(self, y: Array) -> Array:
        """For each row, 1 or -1 if its loss falls for ever as the first index of η goes that way, and else 0."""
        return np.zeros(len(y))

    def null_intercept(self, data: Observations) -> float:
        """The intercept of the fit with no coefficients, or a value at which the loss is finite."""
        return 0.0

    def recession(self, data: Observations) -> Hinges | None:
        """The restrictions on a direction of θ under which no row's loss rises, however far one goes.

        Each is ``z >= 0`` where the loss keeps falling as z grows, or ``z = 0``, on a predictor without its offset.
        None means that every row's loss rises in the end, whichever way its η moves.
        """
        return None

    def may_recede(self, data: Observations) -> bool:
        """Whether `recession` gives any restrictions."""
        return self.recession(data) is not None

    def profiled(self, data: Observations, theta: Array) -> Array:
        """θ, with any parameter that only serves to state the problem set to its best value."""
        return theta

    def normalized(self, data: Rows, variables: Array) -> Array:
        """Variables that were found elsewhere, in this model's convention where that changes nothing else."""
        return variables

    def loosened(self, data: Rows) -> Observations | None:
        """A model whose fit says how far the restrictions are from holding, if there is one."""
        return None

    def require_within(self, primal_value: float, dual_value: float, is_constrained: bool) -> None:
        """Raise InfeasibleError if an optimum of this value contradicts what the likelihood states."""
        return None

    def require_interior(self, data: Observations, theta: Array) -> None:
        """Raise NoEstimateError if the optimum θ is a limit of models, and is no model itself."""
        return None

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The whole weighted loss and its restrictions, from an expression for each index of η."""
        hinges = self.hinges(data)
        return (cp.Constant(0.0), []) if hinges is None else hinges.to_cvxpy(etas)

    # Where an unknown scale moves the estimate, as Huber's does, each is fitted to the other until they agree.

    def pilot(self) -> "Likelihood | None":
        """The likelihood whose fit gives the first scale; None unless there is such a scale to find."""
        return None

    def fitted_scale(self, fitted: Fitted) -> float:
        """The scale that suits this fit. It may be 0."""
        raise NotImplementedError

    def at_scale(self, scale: float) -> "Likelihood":
        """The likelihood with its scale known. At 0, it is the limiting model."""
        raise NotImplementedError

    # What a fit reports.

    @property
    def shown_theta(self) -> float | None:
        """The negative binomial's θ, which a fit shows in place of a scale."""
        return None

    @property
    def n_nuisance(self) -> int:
        """How many parameters outside θ are estimated, for AIC."""
        return 0

    @abstractmethod
    def predict(self, linear: Array, intercepts: Array) -> Array:
        """The mean response, from ``offset + X @ coef`` of shape (rows,) or (rows, outputs) and the intercepts."""

    @abstractmethod
    def residuals(self, data: Observations, eta: Array) -> Array:
        """The response less its fitted mean."""

    def scale(self, fitted: Fitted, counts_rows: bool) -> float | None:
        """The noise's scale, as given or at its estimate. `counts_rows` if the weights are frequencies."""
        return None

    def log_likelihood(self, fitted: Fitted, counts_rows: bool) -> float | None:
        """The log-likelihood with all its constants; None if the loss is no likelihood."""
        return fitted.total(self.log_probability)

    def log_probability(self, data: Observations, eta: Array) -> float | None:
        """Some rows' share in the log-likelihood, where that has no dispersion to be estimated from all of them."""
        return None

    def deviance(self, data: Observations, eta: Array) -> float | None:
        """Twice the weighted loss above the saturated model's, at dispersion 1; None where that has no meaning."""
        return None

    # What intervals and tests need.

    has_dispersion = False  # whether the model leaves a factor on its variance to be estimated
    is_additive = False  # whether y is η plus noise, whose stated scale may be a mere convention
    is_robust = False  # whether the loss is chosen for its robustness, and is not believed
    has_trials = False  # whether y is the share of successes among trials, which frequency weights count
    is_regular = True  # whether estimates are asymptotically normal, as they are not when the noise has a hard edge

    def is_trusted(self, y: Array, is_weighted: bool, has_prior: bool) -> bool:
        """Whether standard errors are by default the model's own. Frequencies do not count as weights here."""
        return False

    def working(self, data: Observations, eta: Array, counts: Weights) -> Working:
        """The rows' slopes and information. `counts` are their frequencies, or 1.

        Where there are none, it raises NoEstimateError with the end of the sentence "No standard errors: ...".
        """
        raise NoEstimateError("the loss is no likelihood. problem.bootstrap() gives intervals.")

    def response_quantile(self, probability: float, mean: Array, scatter: Scatter) -> Array | None:
        """That quantile of a new response where `predict` gives `mean`; None if the response is not a number."""
        return None


class SmoothLikelihood(Likelihood):
    """A likelihood whose loss has a differentiable part. Its tangent planes are the certificate's lower bounds."""

    is_quadratic = False

    @abstractmethod
    def loss(self, y: Array, eta: Array) -> Array:
        """Each row's loss, of shape (rows,). It is infinite or NaN outside its domain, where routes step back."""

    @abstractmethod
    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Weights]:
        """The slopes and the curvature of `loss` in η. Some slope must not be finite where the loss is not.

        They should keep their relative accuracy in the tails. A curvature that is the same in all rows may be a number.
        """

    def working(self, data: Observations, eta: Array, counts: Weights) -> Working:
        return Working(*self.derivatives(data.y, eta))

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

    def secant_curvature(self, y: Array, eta: Array, slopes: Array) -> Array | None:
        """Where the loss is nearly straight, the curvature of a parabola with the same slope and minimum.

        Newton's method adds a little of it, so that its Hessian is not singular far from the answer.
        """
        return np.abs(slopes) / (np.abs(eta) + 1) if eta.ndim == 1 else None

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        hinges, restrictions = super().to_cvxpy(data, etas)
        return np.broadcast_to(data.weights, len(data)) @ self.expression(data.y, etas) + hinges, restrictions
