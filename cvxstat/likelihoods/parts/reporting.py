"""What a fit reports of a likelihood, and what its intervals need. No route reads any of it."""

from abc import ABC, abstractmethod

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.parts.working import Scatter, Working
from cvxstat.linalg.arrays import Weights
from cvxstat.rows.observations import Fitted, Observations


class Reporting(ABC):
    """The part of a likelihood that turns its optimum into predictions, measures of fit and standard errors."""

    is_random = True  # whether other rows would give another answer
    has_dispersion = False  # whether the model leaves a factor on its variance to be estimated
    is_additive = False  # whether y is η plus noise, whose stated scale may be a mere convention
    is_robust = False  # whether the loss is chosen for its robustness, and is not believed
    has_trials = False  # whether y is the share of successes among trials, which frequency weights count
    is_linear_in_weights = True  # whether a factor on all the weights only multiplies the log-likelihood
    is_regular = True  # whether estimates are asymptotically normal, as they are not when the noise has a hard edge

    @property
    def shown_theta(self) -> float | None:
        """The negative binomial's θ, which a fit shows in place of a scale."""
        return None

    @property
    def n_nuisance(self) -> int:
        """How many parameters outside θ are estimated, for AIC."""
        return 0

    @abstractmethod
    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        """The mean response, from ``offset + X @ coef`` of shape (rows,) or (rows, outputs) and the intercepts."""

    @abstractmethod
    def residuals(self, data: Observations, eta: Floats) -> Floats:
        """The response less its fitted mean."""

    def scale(self, fitted: Fitted, counts_rows: bool) -> float | None:
        """The noise's scale, as given or at its estimate. `counts_rows` if the weights are frequencies."""
        return None

    def log_likelihood(self, fitted: Fitted, counts_rows: bool) -> float | None:
        """The log-likelihood with all its constants; None if the loss is no likelihood."""
        return fitted.total(self.log_probability)

    def log_probability(self, data: Observations, eta: Floats) -> float | None:
        """Some rows' share in the log-likelihood, where that has no dispersion to be estimated from all of them."""
        return None

    def deviance(self, data: Observations, eta: Floats) -> float | None:
        """Twice the weighted loss above the saturated model's, at dispersion 1; None where that has no meaning."""
        return None

    def is_trusted(self, y: Floats, is_weighted: bool, has_prior: bool) -> bool:
        """Whether standard errors are by default the model's own. Frequencies do not count as weights here."""
        return False

    def working(self, data: Observations, eta: Floats, counts: Weights) -> Working:
        """The rows' slopes and information. `counts` are their frequencies, or 1.

        Where there are none, it raises NoEstimateError with the end of the sentence "No standard errors: ...".
        """
        if isinstance(self, SmoothLikelihood):
            return Working(*self.derivatives(data.y, eta))
        raise NoEstimateError("the loss is no likelihood. problem.bootstrap() gives intervals.")

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats | None:
        """That quantile of a new response where `predict` gives `mean`; None if the response is not a number."""
        return None
