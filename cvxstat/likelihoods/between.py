"""The loss ``-log(F(high) - F(low))`` of a value that is known only to lie between two ends.

It is convex in the ends, since F has a log-concave density (Pratt, 1981). Either end may be infinite. The difference is
taken in the tail that the interval lies in, as ``near - log(1 - exp(near - far))``, where *near* and *far* are the
negative logarithms of that tail's probability at the two ends. So it keeps its digits however far out the interval is.
"""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.likelihoods.links import Link


class EndDerivatives(NamedTuple):
    """The first and second derivatives of the loss in the two ends. They are 0 for an end that is infinite."""

    low: Floats
    high: Floats
    low_low: Floats
    low_high: Floats
    high_high: Floats


def loss_between(link: Link, low: Floats, high: Floats) -> Floats:
    """The loss of each interval: infinite or NaN unless ``low < high``."""
    only_low, only_high, both = _kinds(low, high)
    loss = np.zeros(len(low))
    loss[only_low] = -link.log_tails(low[only_low])[1]
    loss[only_high] = -link.log_tails(high[only_high])[0]
    _, near, gap = _in_own_tail(link, low[both], high[both])
    loss[both] = near - np.log(-np.expm1(-gap))
    return loss


def derivatives_between(link: Link, low: Floats, high: Floats) -> EndDerivatives:
    """The derivatives of `loss_between`: NaN unless ``low < high``."""
    only_low, only_high, both = _kinds(low, high)
    result = EndDerivatives(*np.zeros((5, len(low))))
    hazards = link.hazards(low[only_low])
    result.low[only_low] = hazards.upper
    result.low_low[only_low] = hazards.upper_curvature
    hazards = link.hazards(high[only_high])
    result.high[only_high] = -hazards.lower
    result.high_high[only_high] = hazards.lower_curvature
    for whole, part in zip(result, _with_two_ends(link, low[both], high[both]), strict=True):
        whole[both] = part
    return result


def _kinds(low: Floats, high: Floats) -> tuple[Indices, Indices, Indices]:
    """The rows that have only a low end, only a high end, and both."""
    has_low = low != -np.inf
    has_high = high != np.inf
    return np.flatnonzero(has_low & ~has_high), np.flatnonzero(has_high & ~has_low), np.flatnonzero(has_low & has_high)


def _in_own_tail(link: Link, low: Floats, high: Floats) -> tuple[Mask, Floats, Floats]:
    """Whether each interval lies to the right, *near*, and ``far - near``."""
    below_low, above_low = link.log_tails(low)
    below_high, above_high = link.log_tails(high)
    is_right = low + high > 0
    near = -np.where(is_right, above_low, below_high)
    gap = np.where(is_right, above_low - above_high, below_high - below_low)
    return is_right, near, np.where(gap > 0, gap, np.nan)


def _with_two_ends(link: Link, low: Floats, high: Floats) -> EndDerivatives:
    is_right, _, gap = _in_own_tail(link, low, high)
    at_near = -1 / np.expm1(-gap)  # the derivative of the loss in *near*
    at_far = -np.exp(-gap) * at_near
    in_gap = -at_near * at_far  # and its second derivative in their difference
    low_factor = np.where(is_right, at_near, at_far)
    high_factor = np.where(is_right, at_far, at_near)
    low_slope, low_curvature = _tail_derivatives(link, low, is_right)
    high_slope, high_curvature = _tail_derivatives(link, high, is_right)
    return EndDerivatives(
        low_factor * low_slope,
        high_factor * high_slope,
        low_factor * low_curvature + in_gap * low_slope * low_slope,
        -in_gap * low_slope * high_slope,
        high_factor * high_curvature + in_gap * high_slope * high_slope,
    )


def _tail_derivatives(link: Link, z: Floats, is_right: Mask) -> tuple[Floats, Floats]:
    hazards = link.hazards(z)
    slopes = np.where(is_right, hazards.upper, -hazards.lower)
    return slopes, np.where(is_right, hazards.upper_curvature, hazards.lower_curvature)


def placed(values: cp.Expression, is_chosen: Mask) -> cp.Expression:
    """A vector with these values in the chosen rows, and 0 in the others."""
    return sparse.eye_array(len(is_chosen), format="csc")[:, is_chosen] @ values
