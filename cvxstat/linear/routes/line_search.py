"""How far to go along a Newton step."""

import math
from collections.abc import Callable

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linear.terms.smooth import Smooth, Tangent

CLEAR_DECREASE = 0.05  # of the decrement: with so much, the whole step is taken
VISIBLE_CHANGE = 1e-10  # of the objective: a change that differences of values can still show
SHORTEST = 1e-30  # step length
BRACKET = 1e-3  # the relative width at which a search has found its root
NEARLY_LEVEL = 0.2  # of the derivative at the start
BRACKET_MARGIN = 0.1  # of the bracket: how far from its ends each trial stays


def step_length(smooth: Smooth, tangent: Tangent, end: Floats, decrement: float) -> float:
    """A length in [0, 1] that nearly minimises an upper bound on the objective, on the way to `end`.

    By convexity the terms that are not smooth lie below their chord, and since the step minimises the model, the
    bound's derivative starts at ``-decrement`` or less. Derivatives keep their digits where values would not.
    """
    direction = end - tangent.theta

    def derivative(length: float) -> float:
        there = smooth.at(end if length == 1 else tangent.theta + length * direction)
        rise = float((there.gradient - tangent.gradient) @ direction)
        return rise / decrement - 1 if there.is_finite and math.isfinite(rise) else np.inf

    at_end = derivative(1.0)
    if at_end <= CLEAR_DECREASE:
        return 1.0
    if at_end < 1 and decrement > VISIBLE_CHANGE * tangent.size:
        above_tangent = smooth.at(end).value - tangent.value - tangent.gradient @ direction
        if above_tangent <= (1 - CLEAR_DECREASE) * decrement:
            return 1.0
    return _before_root(derivative, at_end)


def _before_root(derivative: Callable[[float], float], at_end: float) -> float:
    """A length at which the derivative, which rises from -1 to `at_end`, has almost reached 0."""
    low, at_low = 0.0, -1.0
    high, at_high = 1.0, at_end
    while high > SHORTEST and high - low > BRACKET * high:
        # False position, kept from the ends, where an exponential or a sharp bend would make it crawl.
        share = np.clip(at_low / (at_low - at_high), BRACKET_MARGIN, 1 - BRACKET_MARGIN)
        length = low + share * (high - low)
        value = derivative(length)
        if -NEARLY_LEVEL <= value <= 0:
            return length
        if value < 0:
            low, at_low = length, value
        else:
            high, at_high = length, value
    return low
