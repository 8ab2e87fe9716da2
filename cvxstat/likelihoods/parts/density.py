"""The density of the noise at a quantile, which is that quantile's information."""

import numpy as np
from scipy import special

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats, Mask
from cvxstat.likelihoods.parts.working import EVEN_SHARE, Working
from cvxstat.linalg.arrays import Weights
from cvxstat.rows.observations import Observations
from cvxstat.rows.spread import robust_scale

NARROWEST_WINDOW = 1e-9  # of the residuals' mean size: a narrower window holds only ties and rounding error
BOFINGER_SHARE = 0.8  # makes the two bandwidths meet at about 100 rows, beyond which Bofinger's bias is harmless
SCALED_ROWS = 20.0  # in the window for each parameter, before densities may differ by more than the fitted scale says
NEIGHBOUR_SHARE = 0.05  # of the ties at 0: with fewer residuals one gap away, the ties are an atom and no rounding


def quantile_working(
    residuals: Floats, tau: float, counts: Weights, data: Observations, gain: Weights = 1.0
) -> Working:
    """For the loss ``r (tau - [r < 0])`` of the residual r, which moves by `gain` with η. `counts` are frequencies.

    Residuals are first divided by their fitted scale, so that a noisy minority has its share of the kernel's window. A
    rounded response is spread evenly over its gap, as by Machado and Santos Silva's (2005) jitter, but in expectation.
    """
    matrix = data.predictor.indices[0].matrix
    counts = np.broadcast_to(counts, len(residuals))
    gap = np.abs(gain) * _rounding(residuals / gain, data.y, counts, matrix.shape[1])
    spread = robust_scale(matrix, residuals, counts, least=gap / 4)
    scale = 1.0 if spread is None else spread.fitted
    even_rows = 1.0 if spread is None else SCALED_ROWS
    density, df, interpolated = density_at_zero(residuals / scale, tau, counts, matrix.shape[1], gap / scale, even_rows)
    is_smoothed = bool(np.any(gap))
    below = np.clip(0.5 - residuals / gap, 0, 1) if is_smoothed else np.where(interpolated, tau, residuals < 0)
    return Working(below - tau, density / scale, tau * (1 - tau), df, is_smoothed)


def density_at_zero(
    residuals: Floats, tau: float, counts: Weights, n_parameters: int, gap: Weights = 0.0, even_rows: float = 1.0
) -> tuple[Floats, float, Mask]:
    """Each row's share in the density of its noise at 0, which is its quantile `tau`, by Powell's (1991) kernel.

    The window holds a set share of the rows. A fit passes through as many rows as it has parameters. Those say nothing
    of the density, so they get its mean. Each residual stands for an interval of the width `gap`. With
    `even_rows` in the window for each parameter, or fewer, all rows are taken to have the same density.

    Returns the shares, their degrees of freedom, and which rows the fit passes through.
    """
    sizes = np.abs(residuals)
    counts = np.broadcast_to(counts, len(sizes))
    rounding = NARROWEST_WINDOW * np.average(sizes, weights=counts)
    at_zero = sizes <= rounding
    n_at_zero = counts[at_zero].sum()
    left_out = np.where(at_zero, min(n_parameters / max(n_at_zero, 1), 1.0), 0.0)
    counts = counts * (1 - left_out)
    n = counts.sum()
    if at_zero.all() or n < 2:
        raise NoEstimateError("the fit leaves too few residuals to estimate their density.")
    share = 2 * _bandwidth(tau, n)
    width = float(np.quantile(sizes, min(share, 0.9), weights=counts, method="inverted_cdf"))
    if np.any(gap):
        widths = np.maximum(width, gap)
        kernel = (_kernel_cdf((sizes + gap / 2) / widths) - _kernel_cdf((sizes - gap / 2) / widths)) / gap
    elif width <= rounding:
        raise NoEstimateError("too many residuals are exactly 0 for their density to be estimated.")
    else:
        kernel = 0.75 * np.maximum(1 - (sizes / width) ** 2, 0) / width
    mean = counts @ kernel / n
    df = (counts @ kernel) ** 2 / (counts @ kernel**2)
    density = (1 - left_out) * kernel + left_out * mean
    # With few rows in the window for each parameter, differences between the rows' densities are mostly chance.
    even = min(max(EVEN_SHARE, even_rows * n_parameters / df), 1.0)
    return (1 - even) * density + even * mean, float(df), at_zero


def _rounding(residuals: Floats, y: Floats, counts: Floats, n_parameters: int) -> float:
    """The gap between the response's values, if the fit passes through more of them than it must; or else 0."""
    sizes = np.abs(residuals)
    rounding = NARROWEST_WINDOW * np.average(sizes, weights=counts)
    at_zero = sizes <= rounding
    n_at_zero = counts[at_zero].sum()
    if n_at_zero <= n_parameters:
        return 0.0
    values, positions = np.unique(y, return_inverse=True)
    gaps = np.diff(values, prepend=values[0], append=values[-1])
    wider = np.maximum(gaps[:-1], gaps[1:])[positions[at_zero]]
    gap = float(np.quantile(wider, 0.5, weights=counts[at_zero], method="inverted_cdf"))
    is_neighbour = ~at_zero & (sizes <= gap + rounding)
    return gap if counts[is_neighbour].sum() >= NEIGHBOUR_SHARE * n_at_zero else 0.0


def _kernel_cdf(u: Floats) -> Floats:
    u = np.clip(u, -1, 1)
    return 0.5 + 0.75 * u - 0.25 * u**3


def _bandwidth(tau: float, n: float) -> float:
    """The window's half width, in probability: Hall and Sheather's (1988), and in large samples Bofinger's (1975).

    The first keeps the level of 95% intervals, and the second steadies the standard error itself.
    """
    normal = special.ndtri(np.clip(tau, 1 / (n + 1), n / (n + 1)))
    shape = np.exp(-(normal**2)) / (2 * np.pi) / (2 * normal**2 + 1)
    hall_sheather = (1.5 * special.ndtri(0.975) ** 2 * shape / n) ** (1 / 3)
    bofinger = (4.5 * shape**2 / n) ** (1 / 5)
    return float(max(hall_sheather, BOFINGER_SHARE * bofinger))
