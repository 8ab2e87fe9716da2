"""The Laplace law."""

from cvxstat.distributions.piecewise_linear import PiecewiseLinear


class Laplace(PiecewiseLinear):
    """The double exponential law: ``φ(z) = abs(z)``.

    As noise it gives least absolute deviations, and as a prior the lasso.

    Parameters
    ----------
    loc : array_like
        The median.
    scale : array_like, optional
        The mean absolute deviation.

    Examples
    --------
    >>> import cvxstat as cs
    >>> float(cs.Laplace(scale=0.5).logpdf(1.0))
    -2.0
    """

    _slope_range = (-1.0, 1.0)
    _kinks = (0.0, 0.0)
    _cumulants = PiecewiseLinear._tail_cumulants
