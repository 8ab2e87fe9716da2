"""What a likelihood gives to standard errors and to intervals for a new response."""

from collections.abc import Callable

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Weights

EVEN_SHARE = 0.2  # of a row's information is the mean of all rows', so that a small group never has none


@record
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
    is_smoothed : bool
        Whether the slopes are those of a response whose ties were spread out, so that the fit does not balance them.
    """

    slopes: Floats
    information: Weights
    variance: Weights | None = None
    df: float = np.inf
    is_smoothed: bool = False


@record
class Scatter:
    """How far responses lie from their fitted means.

    Attributes
    ----------
    dispersion : float or ndarray
        Pearson's, for new rows of mean weight. It is 1 where the model's own variance is believed.
    df : float
        Its degrees of freedom.
    scale : float or None
        The fit's ``scale``.
    residuals : callable
        Gives the fit's ``residuals``, or None if its rows are in Dask.
    """

    dispersion: Weights
    df: float
    scale: float | None
    residuals: Callable[[], Floats | None]
