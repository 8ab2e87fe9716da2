"""Binary outcomes and proportions."""

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.arguments import choice
from cvxstat.core.types import Floats, Mask
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.links import LINKS
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import weighted_sum
from cvxstat.rows.observations import Observations

TITLES = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}


@dataclass(frozen=True)
class Binomial(Family):
    """The proportion y of successes in as many trials as the row's weight.

    The loss is ``-y log F(η) - (1 - y) log(1 - F(η))``, where F is the probability of success.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
        F is the logistic or the normal distribution function, or ``1 - exp(-exp η)``. Only the first has a cvxpy form.

    Examples
    --------
    >>> import cvxstat as cs
    >>> round(float(cs.Binomial(link="probit").mean(1.96)), 3)
    0.975
    """

    link: str = "logit"

    support: ClassVar[str] = "must hold two labels, or numbers in [0, 1]"
    has_trials = True

    def __post_init__(self) -> None:
        choice(self.link, "link", LINKS)

    @property
    def title(self) -> str:
        return f"{TITLES[self.link]} regression"

    def supports(self, y: Floats) -> Mask:
        return (y >= 0) & (y <= 1)

    def mean(self, eta: Floats) -> Floats:
        return LINKS[self.link].cdf(eta)

    def mean_slope(self, eta: Floats) -> Floats:
        return np.exp(LINKS[self.link].log_density(eta))

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def information(self, eta: Floats) -> Floats:
        hazards = LINKS[self.link].hazards(eta)
        return hazards.lower * hazards.upper

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return LINKS[self.link].cross_entropy(y, eta)

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return LINKS[self.link].cross_entropy_derivatives(y, eta)

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        if self.link != "logit":
            return super().expression(y, etas)
        return cp.logistic(etas[0]) - cp.multiply(y, etas[0])

    def saturated_loss(self, y: Floats) -> Floats:
        return np.zeros(len(y)) if _is_binary(y) else special.entr(y) + special.entr(1 - y)

    def null_intercept(self, data: Observations) -> float:
        half_a_row = 0.5 / (len(data) + 1)  # keeps the start finite when all outcomes are the same
        share = min(max(weighted_sum(data.y, data.weights) / data.total_weight, half_a_row), 1 - half_a_row)
        return float(LINKS[self.link].quantile(share) - np.mean(data.predictor.offset))

    def open_sides(self, y: Floats) -> Floats:
        return 1.0 * (y == 1) - (y == 0)

    def is_trusted(self, y: Floats, is_weighted: bool, has_prior: bool) -> bool:
        return not is_weighted and _is_binary(y)

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats:
        return 1.0 * (probability > 1 - mean)

    def log_probability(self, data: Observations, eta: Floats) -> float:
        value = -weighted_sum(self.loss(data.y, eta), data.weights)
        if _is_binary(data.y):
            return value
        successes = data.weights * data.y
        log_orderings = -np.log1p(data.weights) - special.betaln(successes + 1, data.weights - successes + 1)
        return value + float(log_orderings.sum())


def _is_binary(y: Floats) -> bool:
    return not (y * (1 - y)).any()
