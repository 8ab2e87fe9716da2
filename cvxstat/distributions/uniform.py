"""The uniform law."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.distributions.piecewise_linear import PiecewiseLinear

FRACTION_LIMIT = 2.5  # up to here, the continued fraction is exact to rounding error


class Uniform(PiecewiseLinear):
    """Bounded errors: ``φ(z) = 0`` on [-1, 1], with ``z = (v - loc) / half_width``.

    As noise with no prior it gives the minimax fit. It takes no ``scale``, which in SciPy means the full width.

    Parameters
    ----------
    half_width : array_like, optional
        The largest possible error.
    loc : array_like, optional
        The centre, by default 0.
    low, high : array_like, optional
        The ends of the interval, in place of the other two.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.Uniform(low=0, high=1).logpdf([0.5, 1.5])
    array([  0., -inf])
    """

    scale_name = "half_width"
    support = _kinks = (-1.0, 1.0)
    _slope_range = (-np.inf, np.inf)

    def __init__(self, *, half_width: Any = None, loc: Any = None, low: Any = None, high: Any = None) -> None:
        super().__init__(loc=0.0 if loc is None else loc, scale=half_width)
        if low is None and high is None:
            return
        if low is None or high is None or half_width is not None or loc is not None:
            raise InputError("Uniform takes either half_width (and loc), or both low and high.")
        self.loc, self.scale = self._read(low, "low"), self._read(high, "high")
        self._check_shapes()
        labels = list(self._labels.values())
        if labels and not labels[0].equals(labels[-1]):
            raise InputError("The low and high of Uniform must have the same labels, in the same order.")
        if np.any(self.loc > self.scale):
            raise InputError("The low of Uniform must not exceed its high.")
        self.loc, self.scale = np.asarray((self.loc + self.scale) / 2), np.asarray((self.scale - self.loc) / 2)
        self._labels = dict.fromkeys(self._arrays, labels[0]) if labels else {}

    @property
    def half_width(self) -> Floats | None:
        """The largest possible error."""
        return self.scale

    def _cumulants(self, u: Floats) -> Sequence[Floats | float]:
        if u.min() >= -FRACTION_LIMIT and u.max() <= FRACTION_LIMIT:
            return _near_cumulants(u)
        cumulants, far = (
            _near_cumulants(u.clip(-FRACTION_LIMIT, FRACTION_LIMIT)),
            np.flatnonzero(np.abs(u) > FRACTION_LIMIT),
        )
        for values, patch in zip(cumulants, _far_cumulants(u.take(far)), strict=True):
            values.put(far, patch)
        return cumulants

    def fitted_scale(self, residuals: Floats, weights: Floats) -> float:
        return float(np.abs(residuals - self.loc).max())


def _convergent() -> tuple[Floats, Floats]:
    """Polynomials in s, highest power first, whose ratio is ``1 / (5 + s / (7 + s / (9 + ... + s / 23)))``."""
    numerator, denominator = np.ones(1), np.full(1, 23.0)
    for odd in range(21, 3, -2):
        numerator, denominator = denominator, np.polyadd(odd * denominator, np.append(numerator, 0))
    return numerator, denominator


_NUMERATOR, _DENOMINATOR = _convergent()


def _horner(coefficients: Floats, s: Floats) -> Floats:
    total = coefficients[0] * s
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= s
    total += coefficients[-1]
    return total


def _near_cumulants(u: Floats) -> tuple[Floats, ...]:
    """``log(sinh u / u)`` and four derivatives, in forms that do not cancel near 0.

    All follow from Lambert's continued fraction ``coth u - 1/u = u / (3 + u² / (5 + u² / (7 + ...)))``. Most of a fit's
    time is spent here, so the expressions reuse their memory.
    """
    square = u * u
    excess = _horner(_NUMERATOR, square)
    excess /= _horner(_DENOMINATOR, square)
    ratio = square * excess
    ratio += 3
    np.reciprocal(ratio, out=ratio)  # k' / u
    excess -= ratio
    excess *= ratio  # (k'' - k' / u) / u²
    second = square * excess
    second += ratio
    bend = ratio * second
    bend += excess
    bend *= -2  # the third derivative over u
    first, third = np.multiply(ratio, u, out=ratio), bend * u
    bend += second * second
    bend += first * third
    excess *= 2
    excess -= bend
    fourth = np.multiply(excess, 2, out=excess)
    square *= second
    value = np.log1p(np.negative(square, out=square), out=square)
    value *= -0.5
    return value, first, second, third, fourth


def _far_cumulants(u: Floats) -> tuple[Floats, ...]:
    """The same, in forms that do not overflow."""
    size, inverse = np.abs(u), 1 / u
    decay = np.exp(-2 * np.minimum(size, 300))
    coth, csch2 = np.copysign((1 + decay) / (1 - decay), u), 4 * decay / (1 - decay) ** 2
    square = inverse * inverse
    return (
        size + np.log((1 - decay) / (2 * size)),
        coth - inverse,
        square - csch2,
        2 * (csch2 * coth - square * inverse),
        6 * square * square - csch2 * (6 * csch2 + 4),
    )
