"""The asymmetric Laplace law of quantile regression."""

from typing import Any

from cvxstat.core.arguments import number
from cvxstat.distributions.base import Arguments
from cvxstat.distributions.piecewise_linear import PiecewiseLinear


class Quantile(PiecewiseLinear):
    """The asymmetric Laplace law, ``φ(z) = z (tau - [z < 0])``, whose `tau` quantile is `loc`.

    Parameters
    ----------
    tau : float
        The quantile that a regression estimates, between 0 and 1.
    loc, scale : array_like, optional
        ``z = (v - loc) / scale``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> y = [1.0, 2.0, 3.0, 4.0, 50.0]
    >>> round(cs.regression("y ~ 1", {"y": y}, noise=cs.Quantile(tau=0.7)).solve().intercept, 9)
    4.0
    """

    _kinks = (0.0, 0.0)
    _cumulants = PiecewiseLinear._tail_cumulants

    def __init__(self, *, tau: float, loc: Any = 0.0, scale: Any = None) -> None:
        super().__init__(loc=loc, scale=scale)
        self.tau = number(tau, "tau", 0, 1)
        self._slope_range = (self.tau - 1, self.tau)

    def _arguments(self) -> Arguments:
        return {"tau": self.tau} | super()._arguments()
