"""A smooth density through the counts of unequal bands.

The true value is taken as an increasing function of a standard normal *score*. The bands' cumulative shares fix the
score at each edge, and a monotone cubic (Fritsch and Butland 1984, SIAM J. Sci. Stat. Comput. 5) joins those points. It
does so on a scale that has no ends: the logarithm of the distance from a finite outer edge, or the logit between two.
So the density reproduces the counts, and it is exact for a normal variable with open ends or a log-normal one from 0.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices

ABSCISSAS, NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)
TAIL = 4.0  # an outer band is followed this far beyond its score, or beyond 0, which leaves out 1 value in 10,000
LEAST_COUNT = 0.5  # of an empty band, whose edges would otherwise share a score
TAIL_SLOPES = (0.5, 2.0)  # an outer band's slope, as multiples of the mean slope over the nearest unit of score
MOST_LOG_SLOPE = 1.5  # no open tail is taken as heavier than that of a log-normal law with this σ


class BandConstants(NamedTuple):
    """``python -m benchmarks aml_constants`` fits these to the true means of bands of real columns.

    They are standard deviations of the error in a band's mean, in half widths of a uniform law of the band's variance.
    """

    bend: float = 0.10  # for each unit by which the logarithm of the curve's slope changes to the next band
    outer: float = 0.29  # in the first or the last band


BAND_CONSTANTS = BandConstants()


@record
class BandDensity:
    """Quadrature nodes within each band, as bands × nodes: their `scores`, `values` and `log_masses`.

    `deviation` is that of the error in each band's mean, in the units of `BandConstants`.
    """

    scores: Floats
    values: Floats
    log_masses: Floats
    deviation: Floats

    @classmethod
    def of(cls, edges: Floats, count: Floats | Indices, constants: BandConstants = BAND_CONSTANTS) -> Self:
        """From the counts of three bands or more."""
        count = np.maximum(count, LEAST_COUNT)
        cuts = special.ndtri(np.cumsum(count)[:-1] / count.sum())
        knots = _unbounded(edges[1:-1], edges[0], edges[-1])
        curve = PchipInterpolator(cuts, knots)
        ends = np.concatenate([[min(cuts[0], 0) - TAIL], cuts, [max(cuts[-1], 0) + TAIL]])
        half_widths = np.diff(ends)[:, None] / 2
        scores = ends[:-1, None] + half_widths * (1 + ABSCISSAS)
        levels = np.empty(scores.shape)
        levels[1:-1] = curve(scores[1:-1])
        span = min(cuts[-1] - cuts[0], 1.0)
        for end, inner in ((0, cuts[0] + span), (-1, cuts[-1] - span)):
            secant = (curve(inner) - knots[end]) / (inner - cuts[end])
            slope = np.clip(curve(cuts[end], 1), *(secant * np.array(TAIL_SLOPES)))
            if np.isinf(edges[end]) and np.isfinite(edges[-1 - end]):
                slope = min(slope, MOST_LOG_SLOPE)
            levels[end] = knots[end] + slope * (scores[end] - cuts[end])
        log_masses = np.log(half_widths * NODE_WEIGHTS) - scores**2 / 2
        deviation = _deviations(np.diff(knots) / np.diff(cuts), count, constants)
        return cls(scores, _bounded(levels, edges[0], edges[-1]), log_masses, deviation)

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance in each band of a function that has these `values` at the nodes."""
        return moments(values, self.log_masses)


def moments(values: Floats, log_masses: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of each row of `values`."""
    shares = special.softmax(log_masses, axis=1)
    mean = np.einsum("ij,ij->i", shares, values)
    return mean, np.einsum("ij,ij->i", shares, (values - mean[:, None]) ** 2)


def _unbounded(values: Floats, low: float, high: float) -> Floats:
    if np.isinf(low) and np.isinf(high):
        return values
    above = np.log(values - low) if np.isfinite(low) else 0.0
    below = np.log(high - values) if np.isfinite(high) else 0.0
    return np.asarray(above - below)


def _bounded(levels: Floats, low: float, high: float) -> Floats:
    """The inverse of `_unbounded`."""
    if np.isinf(low):
        return levels if np.isinf(high) else high - np.exp(-levels)
    return low + (np.exp(levels) if np.isinf(high) else (high - low) * special.expit(levels))


def _deviations(slopes: Floats, count: Floats | Indices, constants: BandConstants) -> Floats:
    """A band's mean is uncertain where the curve bends, where it has to be extrapolated, and where rows are few."""
    changes = np.diff(np.log(slopes)) ** 2 if len(slopes) > 1 else np.ones(1)
    at_edges = np.pad(changes, 1, mode="edge")[: len(slopes) + 1]
    bend = np.pad((at_edges[:-1] + at_edges[1:]) / 2, 1, mode="edge")
    # With a row or two, the mean is as uncertain as one value: a third of the square of the half width.
    variance = constants.bend**2 * bend + 1 / (3 * (1 + count))
    variance[[0, -1]] += constants.outer**2
    return np.sqrt(variance)
