"""The dead-zone law."""

from typing import Any

import numpy as np
from scipy import optimize

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.distributions.base import Arguments
from cvxstat.distributions.piecewise_linear import PiecewiseLinear


class DeadZone(PiecewiseLinear):
    """A flat centre with exponential tails: the penalty is ``max(abs(v - loc) - half_width, 0) / scale``.

    Parameters
    ----------
    half_width : array_like
        Errors up to this size, in the units of v, cost nothing.
    loc, scale : array_like, optional
        The centre, and the mean excess in the tails.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.DeadZone(half_width=0.25, scale=0.25).logpdf([0.1, 0.75]) + 0
    array([ 0., -2.])
    """

    _arrays = ("loc", "scale", "half_width")
    _slope_range = (-1.0, 1.0)

    def __init__(self, *, half_width: Any, loc: Any = 0.0, scale: Any = None) -> None:
        super().__init__(loc=loc, scale=scale)
        self.half_width = self._read(half_width, "half_width")
        if (self.half_width < 0).any():
            raise InputError("The half_width of DeadZone must not be negative.")
        self._check_shapes()

    @property
    def _kinks(self) -> tuple[Floats, Floats]:
        return -self.half_width / self.unit, self.half_width / self.unit

    def fitted_scale(self, residuals: Floats, weights: Floats) -> float:
        excess = super().fitted_scale(residuals, weights)
        if excess == 0:
            return 0.0

        def score(scale: float) -> float:
            return (
                np.average(np.broadcast_to(scale**2 / (scale + self.half_width), weights.shape), weights=weights)
                - excess
            )

        return optimize.brentq(score, excess / 2, 2 * (excess + self.half_width.max()), xtol=1e-15 * excess)

    def loglik_at_zero_scale(self, weights: Floats) -> float:
        return -float(np.sum(weights * np.log(2 * self.half_width))) if self.half_width.all() else np.inf

    def _arguments(self) -> Arguments:
        return {"half_width": self.half_width} | super()._arguments()
