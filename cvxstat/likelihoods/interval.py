"""Responses that are known only to lie in an interval: censored, grouped or exact."""

from dataclasses import replace
from typing import ClassVar, Self

import cvxpy as cp
import numpy as np

from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.distributions import Gaussian, Gumbel, Law, Logistic
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.between import derivatives_between, loss_between, placed
from cvxstat.likelihoods.links import LINKS, Link, LogLog
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import Selection, Weights, middle, weighted_sum
from cvxstat.linalg.matrix import Dense, Matrix
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Fitted, Observations
from cvxstat.rows.predictor import Index, Predictor

# An interval narrower than this many scales has the probability width × density at its middle. The error of that,
# about width² / 24, is then less than what a difference of distribution functions loses to rounding.
NARROW_INTERVAL = 1e-5
VANISHED_PRECISION = 1e-7  # of 1/σ at the start: a smaller one is a solver's error at the bound 0


@record
class Interval(SmoothLikelihood, Existence, Reporting):
    """``η + noise`` lies between the two columns of y, whose ends may be infinite or equal.

    The loss is the negative logarithm of the interval's probability, or of the density where the ends are equal. If the
    `law` has no scale σ, there are two indices, η/σ and 1/σ, in which the loss is jointly convex (Olsen, 1978).
    """

    law: Law

    title: ClassVar[str] = "interval regression"

    def __post_init__(self) -> None:
        is_plain_gaussian = isinstance(self.law, Gaussian) and self.law.cov is None
        if not (is_plain_gaussian or isinstance(self.law, Logistic | Gumbel)):
            raise InputError(
                f"The noise of an interval regression must be Gaussian (with no cov), Logistic or Gumbel, "
                f"not {self.law!r}."
            )

    @cached_property
    def link(self) -> Link:
        if isinstance(self.law, Gumbel):
            return LINKS["cloglog"] if self.law.tail == "left" else LogLog()
        return LINKS["probit" if isinstance(self.law, Gaussian) else "logit"]

    @property
    def separation(self) -> str:
        exact_fit = ", or fit every row exactly, so that the noise needs a stated scale" if self.fits_scale else ""
        return f"pick out rows that are all censored on the same side{exact_fit}"

    @property
    def fits_scale(self) -> bool:
        return self.law.scale is None

    def observe(
        self, X: Matrix, y: Floats, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        # The offset and a central level are taken out of the ends, which keeps their digits.
        shift = np.broadcast_to(offset + self.law.loc, len(y))
        points = _points(y) - shift
        points = points[np.isfinite(points)]
        level = float(middle(points)) if has_intercept and len(points) else 0.0
        ends = np.asfortranarray(y - (shift + level)[:, None])
        data = super().observe(X, ends, weights, 0.0, has_intercept, penalized)
        layout = Layout.single(data.layout.centre[: X.shape[1]], has_intercept, level, n_extra=int(self.fits_scale))
        if not self.fits_scale:
            return replace(data, layout=layout)
        precision = Index(Dense(np.ones((len(y), 1))), np.array([layout.size - 1]))
        predictor = Predictor((*data.predictor.indices, precision), layout.size)
        return replace(data, predictor=predictor, layout=replace(layout, is_perspective=True))

    def rows(self, selection: Selection) -> Self:
        return replace(self, law=self.law.take(selection)) if self.law.shape else self

    def start(self, data: Observations) -> Floats:
        theta = np.zeros(data.predictor.size)
        if self.fits_scale:
            points = np.nan_to_num(_points(data.y))
            # Gumbel's loss is exponential on one side, so no row may start far out.
            spread = max(np.sqrt(np.mean(np.square(points))), np.abs(points).max() / 5)
            widths = np.diff(data.y, axis=1)
            theta[-1] = 1 / (spread or widths[np.isfinite(widths)].max(initial=0.0) or 1.0)
        elif data.layout.n_intercepts:
            z = np.nan_to_num(_points(data.y)) / self.law.unit
            theta[-1] = self.law.harmless_shift(z) * self.law.unit.max()
        return theta

    def _location_and_precision(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """η/σ and 1/σ for each row. The latter is NaN outside the domain; a row with one end has no such limit."""
        if self.fits_scale:
            is_inside = eta[1] > 0
            return eta[0], eta[1] if is_inside.all() else np.where(is_inside | _is_censored(y), eta[1], np.nan)
        precision = np.broadcast_to(1 / self.law.unit, len(y))
        return eta * precision, precision

    def loss(self, y: Floats, eta: Floats) -> Floats:
        location, precision = self._location_and_precision(y, eta)
        low, high = y.T
        narrow, wide = _by_width(y, precision)
        loss = np.empty(len(y))
        ends = [_standardized(end[wide], location[wide], precision[wide]) for end in (low, high)]
        loss[wide] = loss_between(self.link, *ends)
        width = high[narrow] - low[narrow]
        z = precision[narrow] * (low[narrow] + width / 2) - location[narrow]
        loss[narrow] = -self.link.log_density(z) - np.log(precision[narrow] * np.where(width > 0, width, 1.0))
        return loss

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        location, precision = self._location_and_precision(y, eta)
        slopes = np.empty((2, len(y)))
        curvature = np.empty((2, 2, len(y)))
        for rows, derivatives in zip(_by_width(y, precision), (self._of_points, self._of_intervals), strict=True):
            parts = derivatives(y[:, 0][rows], y[:, 1][rows], location[rows], precision[rows])
            for whole, part in zip([*slopes, *curvature[0], curvature[1, 1]], parts, strict=True):
                whole[rows] = part
        if not self.fits_scale:
            return slopes[0] * precision, curvature[0, 0] * precision * precision
        curvature[1, 0] = curvature[0, 1]
        return slopes, curvature

    def _of_points(self, low: Floats, high: Floats, location: Floats, precision: Floats) -> tuple[Floats, ...]:
        """The slopes in the location and the precision, and then the upper triangle of the curvature."""
        point = (low + high) / 2
        slope, curvature = self.law.derivatives(precision * point - location)
        scale = 1 / precision
        return -slope, slope * point - scale, curvature, -curvature * point, curvature * point * point + scale * scale

    def _of_intervals(self, low: Floats, high: Floats, location: Floats, precision: Floats) -> tuple[Floats, ...]:
        """As `_of_points`."""
        ends = derivatives_between(self.link, *(_standardized(end, location, precision) for end in (low, high)))
        # Written about one finite end, so that the large terms of a narrow interval cancel only once.
        anchor = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0.0))
        width = np.where(np.isfinite(high), high - anchor, 0.0)
        slope = ends.low + ends.high
        mixed = ends.low_high + ends.high_high
        curvature = np.maximum(ends.low_low + ends.low_high + mixed, 0)
        return (
            -slope,
            slope * anchor + ends.high * width,
            curvature,
            -curvature * anchor - mixed * width,
            (curvature * anchor + 2 * mixed * width) * anchor + ends.high_high * width * width,
        )

    def typical_curvature(self, y: Floats, curvature: Weights) -> Weights:
        return curvature if self.fits_scale else np.broadcast_to(1 / self.law.unit**2, len(y))

    def secant_curvature(self, y: Floats, eta: Floats, slopes: Floats) -> Floats | None:
        if self.fits_scale:
            return None
        distance = np.abs(eta - np.clip(eta, *y.T))
        return np.abs(slopes) / (distance + self.law.unit)

    def expression(self, y: Floats, etas: list[cp.Expression]) -> cp.Expression:
        low, high = y.T
        is_exact = low == high
        is_bounded = np.isfinite(high - low) & ~is_exact
        # The side on which a tail's probability has an exact atom.
        has_atom = {"low": not isinstance(self.link, LogLog), "high": self.link is not LINKS["cloglog"]}
        only_low = np.isfinite(low) & ~np.isfinite(high)
        only_high = np.isfinite(high) & ~np.isfinite(low)
        is_logistic = isinstance(self.law, Logistic)
        if not is_exact.all() and (
            isinstance(self.law, Gaussian)
            or (is_bounded.any() and not is_logistic)
            or (only_low.any() and not has_atom["low"])
            or (only_high.any() and not has_atom["high"])
        ):
            return super().expression(y, etas)
        precision = etas[1] if self.fits_scale else cp.Constant(np.broadcast_to(1 / self.law.unit, len(y)))
        location = etas[0] if self.fits_scale else cp.multiply(precision, etas[0])

        def standardized(end: Floats, rows: Mask) -> cp.Expression:
            return cp.multiply(end[rows], precision[rows]) - location[rows]

        tail = cp.logistic if is_logistic else cp.exp
        parts: list[tuple[Mask, cp.Expression]] = []
        if is_exact.any():
            penalty = self.law.expression(standardized(low, is_exact)) + self.law.log_mass()
            parts.append((is_exact, penalty - cp.log(precision[is_exact])))
        # The logistic law has F(b) - F(a) = (1 - F(a)) F(b) (1 - exp(a - b)).
        for end, sign, rows in ((low, 1, only_low | is_bounded), (high, -1, only_high | is_bounded)):
            if rows.any():
                parts.append((rows, tail(sign * standardized(end, rows))))
        if is_bounded.any():
            width = cp.multiply((high - low)[is_bounded], precision[is_bounded])
            parts.append((is_bounded, -cp.log(1 - cp.exp(-width))))
        return sum((placed(part, rows) for rows, part in parts), cp.Constant(np.zeros(len(y))))

    def least_value(self, data: Observations) -> float:
        is_exact = data.y[:, 0] == data.y[:, 1]
        if self.fits_scale:
            return -np.inf if is_exact.any() else 0.0
        return weighted_sum(is_exact * (self.law.log_mass() + np.log(self.law.unit)), data.weights)

    def _positive_precision(self, data: Observations) -> Hinges:
        spread = 1 / self.start(data)[-1]
        return Hinges.of(data.predictor, np.zeros(1, int), np.array([[0.0], [spread]]))

    def hinges(self, data: Observations) -> Hinges | None:
        """If every row is censored, nothing else keeps the scale positive."""
        return self._positive_precision(data) if self.fits_scale and _is_censored(data.y).all() else None

    def require_interior(self, data: Observations, theta: Floats) -> None:
        if self.hinges(data) is not None and theta[-1] <= VANISHED_PRECISION * self.start(data)[-1]:
            raise NoEstimateError(
                "No finite estimate exists: every row is censored, and the likelihood rises for ever with the scale, "
                "since a higher limit does not make a response below it likelier. Give the noise its scale."
            )

    def open_sides(self, y: Floats) -> Floats:
        return np.isinf(y[:, 1]) * 1.0 - np.isinf(y[:, 0])

    def recession(self, data: Observations) -> Hinges | None:
        low, high = data.y.T
        is_exact = low == high
        if not self.fits_scale:
            sides = self.open_sides(data.y)
            rows = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
            is_open = sides[rows] != 0
            coefficients = np.where(is_open, sides[rows], 1.0)
            return (
                Hinges.of(data.predictor, rows, coefficients, up=np.where(is_open, 0.0, np.inf)) if any(sides) else None
            )
        # No end may move towards the middle of the noise, and the precision may only rise.
        with_low = np.flatnonzero(np.isfinite(low))
        with_high = np.flatnonzero(np.isfinite(high) & ~is_exact)
        above_low = np.array([np.ones(len(with_low)), -low[with_low]])
        below_high = np.array([-np.ones(len(with_high)), high[with_high]])
        return Hinges.joined(
            [
                Hinges.of(data.predictor, with_low, above_low, up=np.where(is_exact[with_low], np.inf, 0.0)),
                Hinges.of(data.predictor, with_high, below_high),
                self._positive_precision(data),
            ]
        )

    def is_trusted(self, y: Floats, is_weighted: bool, has_prior: bool) -> bool:
        return True

    def response_quantile(self, probability: float, mean: Floats, scatter: Scatter) -> Floats | None:
        if scatter.scale is None or self.law.shape:
            return None  # the noise differs by row, so that of a new row is not known
        return mean + self.law.loc + scatter.scale * self.link.quantile(probability)

    def predict(self, linear: Floats, intercepts: Floats) -> Floats:
        return linear + intercepts.sum()

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        """The distance from the fitted location to the interval, with its sign: 0 if the interval holds it."""
        fitted = eta[0] / eta[1] if self.fits_scale else eta
        return np.clip(fitted, *data.y.T) - fitted

    def scale(self, fitted: Fitted, counts_rows: bool) -> float | None:
        if self.fits_scale:
            return fitted.total(_fitted_scale, max)
        return self.law.unit.item() if self.law.unit.size == 1 else None

    def log_probability(self, data: Observations, eta: Floats) -> float:
        return -weighted_sum(self.loss(data.y, eta), data.weights)


def _fitted_scale(data: Observations, eta: Floats) -> float:
    return float(1 / eta[1, 0])


def _points(y: Floats) -> Floats:
    """The middle of each interval, or its one finite end, or NaN."""
    low, high = np.where(np.isfinite(y), y, np.nan).T
    return (np.fmin(low, high) + np.fmax(low, high)) / 2


def _is_censored(y: Floats) -> Mask:
    return np.isinf(y[:, 1] - y[:, 0])


def _standardized(end: Floats, location: Floats, precision: Floats) -> Floats:
    """An end in the units of the noise. One that is infinite stays so, whatever the precision."""
    return end * np.where(np.isinf(end), 1.0, precision) - location


def _by_width(y: Floats, precision: Floats) -> tuple[Indices, Indices]:
    """The rows whose intervals count as points, and the others."""
    width = y[:, 1] - y[:, 0]
    is_wide = (width == np.inf) | (width >= NARROW_INTERVAL / precision)
    return np.flatnonzero(~is_wide), np.flatnonzero(is_wide)
