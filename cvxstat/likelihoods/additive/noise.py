"""Additive noise, ``y = η + noise``: what its kinds share, and the kind whose law is smooth."""

import math
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import cvxpy as cp
import numpy as np
from scipy import stats

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Mask
from cvxstat.distributions import Gaussian, Law
from cvxstat.distributions.piecewise_linear import PiecewiseLinear
from cvxstat.likelihoods.base import Likelihood, SmoothLikelihood, single_index
from cvxstat.likelihoods.parts.density import density_at_zero, quantile_working
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.likelihoods.parts.scale import ScaleSearch
from cvxstat.likelihoods.parts.working import Scatter, Working
from cvxstat.linalg.arrays import Selection, Weights, middle, weighted_sum
from cvxstat.linalg.matrix import Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Fitted, Observations

LEAST_INFORMATION = 0.05  # of a row's secant curvature, so that a small group in the tails never has none


class Additive(Likelihood, Reporting):
    """A loss that depends on ``y - η``. The offset and a central level are taken out of y, which keeps its digits."""

    title: ClassVar[str] = "regression"
    is_additive = True

    @property
    def loc(self) -> Weights:
        return 0.0

    def observe(
        self, X: Matrix, y: Floats, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        level = float(middle(y - (offset + self.loc))) if has_intercept else 0.0
        return Observations(self, *single_index(X, 0.0, has_intercept, level), y - (level + offset), weights)

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        return linear + intercepts.sum()

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        return data.y - eta

    def null_intercept(self, data: Observations) -> float:
        return float(middle(data.y - self.loc))

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats | None:
        residuals = scatter.residuals()
        return None if residuals is None else mean + np.quantile(residuals, probability, method="weibull")


@record
class Noise(Additive, ScaleSearch):
    """Noise that follows a `law`: the loss is ``φ((y - η - loc) / scale)``, at scale 1 if the law has none."""

    law: Law

    @cached_property
    def loc(self) -> Weights:
        return self.law.loc if self.law.loc.ndim else float(self.law.loc)

    @cached_property
    def gain(self) -> Weights:
        """The derivative in η of the standardised residual."""
        unit = self.law.unit
        return -1 / unit if unit.size > 1 else -1 / unit.item()

    def z(self, y: Floats, eta: Floats) -> Floats:
        """The standardised residuals."""
        z = eta - y
        if isinstance(self.loc, np.ndarray) or self.loc:
            z += self.loc
        z *= self.gain
        return z

    def rows(self, selection: Selection) -> Self:
        return replace(self, law=self.law.take(selection)) if self.law.shape else self

    @property
    def n_nuisance(self) -> int:
        return int(self.law.scale is None)

    @property
    def has_dispersion(self) -> bool:
        return self.law.scale is None or self.is_robust

    @property
    def is_robust(self) -> bool:
        return not isinstance(self.law, Gaussian)

    @property
    def is_regular(self) -> bool:
        return not any(map(math.isfinite, self.law.support))

    def pilot(self) -> Likelihood | None:
        if self.law.scale is None and self.law.scale_moves_estimate:
            return SmoothNoise(Gaussian(loc=self.law.loc))
        return None

    def fitted_scale(self, fitted: Fitted) -> float:
        deviations, weights = fitted.rows.tally(fitted.map(self._deviations))
        return self.law.fitted_scale(deviations + self.loc, weights)

    def _deviations(self, data: Observations, eta: Floats) -> tuple[Floats, Floats]:
        return self.residuals(data, eta) - self.loc, np.full(len(data), data.weights)

    def at_scale(self, scale: float) -> Likelihood:
        law = self.law.with_scale(scale) if scale else self.law.at_zero_scale()
        if law is None:
            raise NoEstimateError(f"The fit is exact, so the scale of {self.law!r} is 0. Give the noise a scale.")
        return noise_of(law)

    def scale(self, fitted: Fitted, counts_rows: bool) -> float | None:
        if self.law.scale is not None:
            return self.law.unit.item() if self.law.unit.size == 1 else None
        mean_precision = fitted.rows.total_weight / len(fitted.rows) if self._has_precisions(counts_rows) else 1.0
        return self.fitted_scale(fitted) * mean_precision**0.5

    def _has_precisions(self, counts_rows: bool) -> bool:
        return not counts_rows and isinstance(self.law, Gaussian)

    def log_likelihood(self, fitted: Fitted, counts_rows: bool) -> float | None:
        law = self.law if self.law.scale is not None else self.law.with_scale(self.scale(fitted, counts_rows))
        return fitted.total(partial(self._log_density, law, self._has_precisions(counts_rows)))

    def _log_density(self, law: Law, are_precisions: bool, data: Observations, eta: Floats) -> float:
        weights = np.full(len(data), data.weights)
        if not law.unit.any():
            return law.loglik_at_zero_scale(weights)
        z = law.standardized(self.residuals(data, eta))
        if any(map(math.isfinite, law.support)):
            z = np.clip(z, *law.support)  # the certificate reports what lies outside
        constants = law.log_mass() + np.log(np.abs(law.unit))
        if are_precisions and isinstance(data.weights, np.ndarray):
            return -float(weights @ law.penalty(z) + (constants - np.log(weights) / 2).sum())
        return -float(weights @ (law.penalty(z) + constants))


class SmoothNoise(Noise, SmoothLikelihood):
    """Noise whose φ is differentiable, such as Gaussian or Huber's."""

    @cached_property
    def is_quadratic(self) -> bool:
        return isinstance(self.law, Gaussian)

    def start(self, data: Observations) -> Floats:
        theta = np.zeros(data.predictor.size)
        if data.layout.n_intercepts and not self.is_quadratic:
            theta[-1] = self.law.harmless_shift(self.z(data.y, np.zeros(len(data)))) * self.law.unit.max()
        return theta

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self.law.penalty(self.z(y, eta))

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Weights]:
        z = self.z(y, eta)
        slopes, curvature = (z, 1.0) if self.is_quadratic else self.law.derivatives(z)
        return slopes * self.gain, curvature * self.gain**2

    def deviance(self, data: Observations, eta: Floats) -> float | None:
        return weighted_sum(self.z(data.y, eta) ** 2, data.weights) if self.is_quadratic else None

    def is_trusted(self, y: Floats, is_weighted: bool, has_prior: bool) -> bool:
        return not self.has_dispersion and not has_prior

    def working(self, data: Observations, eta: Floats, counts: Weights) -> Working:
        if self.is_quadratic:
            return super().working(data, eta, counts)
        slopes, curvature = self.law.derivatives(self.z(data.y, eta))
        least = LEAST_INFORMATION * self.secant_curvature(data.y, eta, slopes * self.gain)
        return Working(slopes * self.gain, np.maximum(curvature * self.gain**2, least))

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats | None:
        if not self.is_quadratic or self.law.shape:
            return super().response_quantile(probability, mean, scatter)
        return mean + self.loc + stats.t.ppf(probability, scatter.df) * scatter.dispersion**0.5 / np.abs(self.gain)

    def typical_curvature(self, y: Floats, curvature: Weights) -> Weights:
        return self.gain**2

    def secant_curvature(self, y: Floats, eta: Floats, slopes: Floats) -> Floats:
        return np.abs(slopes * self.gain) / (np.abs(self.z(y, eta)) + 1)

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        return self.law.expression(self.law.standardized_expression(y - etas[0]))


class KinkedNoise(Noise, Existence):
    """Noise whose φ is piecewise linear, such as Laplace's. It has a hinge for each kink in each row."""

    law: PiecewiseLinear
    restriction: ClassVar[str] = "the support of the noise"

    def hinges(self, data: Observations) -> Hinges:
        shift = self.z(data.y, np.zeros(len(data)))
        low, high = self.law.kinks
        down, up = (slope * data.weights for slope in self.law.slope_range)
        if np.all(low == high):
            return Hinges.of(data.predictor, None, self.gain, shift - low, down, up)
        below = Hinges.of(data.predictor, None, self.gain, shift - low, down, 0.0)
        above = Hinges.of(data.predictor, None, self.gain, shift - high, 0.0, up)
        return Hinges.joined([below, above])

    def working(self, data: Observations, eta: Floats, counts: Weights) -> Working:
        z = self.z(data.y, eta)
        low, high = self.law.kinks
        down, up = self.law.slope_range
        size = data.predictor.size
        if np.all(low == high):
            check = quantile_working(z - low, up / (up - down), counts, data, self.gain)
            slope = -(up - down) * self.gain
            information = check.information * (up - down) * self.gain**2
            return replace(
                check, slopes=slope * check.slopes, information=information, variance=-down * up * self.gain**2
            )
        information = np.zeros(len(z))
        slopes = np.where(z > high, up, np.where(z < low, down, 0.0))
        is_outside = slopes != 0
        df = 0.0
        for slope, kink in ((down, low), (up, high)):
            share_below = np.average(z < kink, weights=np.broadcast_to(counts, len(z)))
            density, kink_df, at_kink = density_at_zero(z - kink, share_below, counts, size)
            information += abs(slope) * density
            slopes[at_kink] = slope
            is_outside[at_kink] = False
            df += kink_df
        if not is_outside.any():  # the optimum is then a whole set, though a route may end on its edge
            raise NoEstimateError("no residual lies outside the dead zone.")
        return Working(slopes * self.gain, information * self.gain**2, df=df)


def noise_of(law: Law) -> Noise:
    """The likelihood of additive noise with this law."""
    return KinkedNoise(law) if isinstance(law, PiecewiseLinear) else SmoothNoise(law)
