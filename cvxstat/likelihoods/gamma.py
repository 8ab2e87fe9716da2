"""Positive responses whose standard deviation is proportional to their mean."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.types import Floats, Mask
from cvxstat.likelihoods.family import LogLinear, log_rate
from cvxstat.likelihoods.links import capped_exp
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import weighted_sum
from cvxstat.rows.observations import Fitted, Observations


@dataclass(frozen=True)
class Gamma(LogLinear):
    """Positive amounts, such as the size of a claim, with the log link and the loss ``y exp(-η) + η``.

    The variance is the dispersion times the square of the mean. The log-likelihood is taken at the mean deviance as
    the dispersion, as R's is.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.Gamma().variance(3.0)
    9.0
    """

    title: ClassVar[str] = "gamma regression"
    has_dispersion = True
    support: ClassVar[str] = "must be positive for the Gamma family (Tweedie allows zeros)"

    def supports(self, y: Floats) -> Mask:
        return y > 0

    def variance(self, mean: Floats) -> Floats:
        return mean * mean

    def information(self, eta: Floats) -> Floats:
        return np.ones(np.shape(eta))

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats:
        if not np.any(scatter.dispersion):
            return mean
        return mean * scatter.dispersion * special.gammaincinv(1 / scatter.dispersion, probability)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return y * capped_exp(-eta) + eta

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        ratio = y * capped_exp(-eta)
        return 1 - ratio, ratio

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        return cp.exp(np.log(y) - etas[0]) + etas[0]

    def saturated_loss(self, y: Floats) -> Floats:
        return 1 + np.log(y)

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        log_ratio = np.log(y) - eta
        return 2 * (np.expm1(log_ratio) - log_ratio)

    def null_intercept(self, data: Observations) -> float:
        return log_rate(data, power=2.0)

    @property
    def n_nuisance(self) -> int:
        return 1

    def log_likelihood(self, fitted: Fitted, counts_rows: bool) -> float:
        dispersion = fitted.total(self.deviance) / fitted.sample_size(counts_rows)
        return fitted.total(partial(self._log_density, dispersion, counts_rows)) if dispersion > 0 else np.inf

    def _log_density(self, dispersion: float, counts_rows: bool, data: Observations, eta: Floats) -> float:
        counts, precisions = (data.weights, 1.0) if counts_rows else (1.0, data.weights)
        shape = precisions / dispersion
        at_the_mode = shape * (np.log(shape) - 1) - special.gammaln(shape) - np.log(data.y)
        return weighted_sum(at_the_mode - shape * self.unit_deviance(data.y, eta) / 2, counts)
