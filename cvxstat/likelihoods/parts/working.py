"""What a likelihood gives to standard errors and to intervals for a new response."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Array
from cvxstat.linalg.arrays import Weights

TIED = 1e-9  # of the residuals' mean size: a narrower window holds only ties and rounding error
BOFINGER_SHARE = 0.8  # makes the two bandwidths meet at about 100 rows, beyond which Bofinger's bias is harmless
EVEN_SHARE = 0.2  # of a row's information is the mean of all rows', so that a small group never has none


@dataclass(frozen=True, eq=False)
class Working:
    """Each row's share in the estimating equations, before its weight. `Predictor` gives the shapes.

    Attributes
    ----------
    slopes : ndarray
        The derivative of the loss in η.
    information : ndarray or float
        The expected derivative of the slopes.
    variance : ndarray or float, optional
        The variance of the slopes, where it is the same under any law of the noise, as it is for a quantile.
    df : float
        The degrees of freedom of the information, where that is itself a rough estimate.
    """

    slopes: Array
    information: Weights
    variance: Weights | None = None
    df: float = np.inf


@dataclass(frozen=True, eq=False)
class Scatter:
    """How far responses lie from their fitted means.

    Attributes
    ----------
    dispersion : float
        Pearson's, for a row of mean weight. It is 1 where the model's own variance is believed.
    df : float
        Its degrees of freedom.
    scale : float or None
        The fit's ``scale``.
    residuals : callable
        Gives the fit's ``residuals``, or None if its rows are in Dask.
    """

    dispersion: float
    df: float
    scale: float | None
    residuals: Callable[[], Array | None]


def evened(information: Array, counts: Weights) -> Array:
    """A rough estimate of each row's information, drawn a little towards their mean."""
    mean = np.average(information, weights=np.broadcast_to(counts, len(information)))
    return (1 - EVEN_SHARE) * information + EVEN_SHARE * mean


def quantile_working(residuals: Array, tau: float, counts: Weights, n_parameters: int) -> Working:
    """For the loss ``r (tau - [r < 0])`` of the residual r. `counts` are the rows' frequencies."""
    density, df, interpolated = density_at_zero(residuals, tau, counts, n_parameters)
    slopes = np.where(interpolated, 0.0, (residuals < 0) - tau)
    return Working(slopes, density, tau * (1 - tau), df)


def density_at_zero(residuals: Array, tau: float, counts: Weights, n_parameters: int) -> tuple[Array, float, Array]:
    """Each row's share in the density of its noise at 0, which is its quantile `tau`, by Powell's (1991) kernel.

    The window holds a set share of the rows. A fit passes through as many rows as it has parameters. Those say nothing
    of the density, so they get its mean.

    Returns the shares, their degrees of freedom, and which rows the fit passes through.
    """
    sizes = np.abs(residuals)
    counts = np.broadcast_to(counts, len(sizes))
    rounding = TIED * np.average(sizes, weights=counts)
    at_zero = sizes <= rounding
    n_at_zero = counts[at_zero].sum()
    left_out = np.where(at_zero, min(n_parameters / max(n_at_zero, 1), 1.0), 0.0)
    counts = counts * (1 - left_out)
    n = counts.sum()
    if at_zero.all() or n < 2:
        raise NoEstimateError("the fit leaves too few residuals to estimate their density.")
    share = 2 * _bandwidth(tau, n)
    width = float(np.quantile(sizes, min(share, 0.9), weights=counts, method="inverted_cdf"))
    if width <= rounding:
        raise NoEstimateError("too many residuals are exactly 0 for their density to be estimated.")
    kernel = 0.75 * np.maximum(1 - (sizes / width) ** 2, 0) / width
    mean = counts @ kernel / n
    df = (counts @ kernel) ** 2 / (counts @ kernel**2)
    density = (1 - left_out) * kernel + left_out * mean
    # With few rows in the window for each parameter, differences between the rows' densities are mostly chance.
    even = min(max(EVEN_SHARE, n_parameters / df), 1.0)
    return (1 - even) * density + even * mean, float(df), at_zero


def _bandwidth(tau: float, n: float) -> float:
    """The window's half width, in probability: Hall and Sheather's (1988), and in large samples Bofinger's (1975).

    The first keeps the level of 95% intervals, and the second steadies the standard error itself.
    """
    normal = special.ndtri(np.clip(tau, 1 / (n + 1), n / (n + 1)))
    shape = np.exp(-(normal**2)) / (2 * np.pi) / (2 * normal**2 + 1)
    hall_sheather = (1.5 * special.ndtri(0.975) ** 2 * shape / n) ** (1 / 3)
    bofinger = (4.5 * shape**2 / n) ** (1 / 5)
    return float(max(hall_sheather, BOFINGER_SHARE * bofinger))
