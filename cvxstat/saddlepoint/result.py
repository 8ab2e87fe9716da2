"""The result of approximate maximum likelihood."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count
from cvxstat.core.errors import InputError
from cvxstat.core.summary import first_few
from cvxstat.core.types import Floats
from cvxstat.inference.fit import Fit
from cvxstat.saddlepoint.density.row_density import RowDensity
from cvxstat.saddlepoint.effects import MeanCorrections
from cvxstat.saddlepoint.model import ErrorModel

MOST_STEPS_SHOWN = 8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AMLFit(Fit):
    """A `Fit` by approximate maximum likelihood. It claims a stationary point, and no global optimum.

    ``loglik`` is the log-likelihood that the fit maximised, under the density that ``method`` names. ``primal_value``
    is minus that, plus the prior's penalty, and ``dual_value`` is ``-inf``. ``residuals`` and ``predict`` take
    covariates as they are given, so pass true values to ``predict``. ``plot(row=i)`` draws a density.

    Attributes
    ----------
    stationarity : float
        The size of the gradient (projected, under constraints) as the length of a Newton step, in standard deviations
        of one row. The status is ``"stationary"`` when it meets ``tol``.
    saddle_points : ndarray
        Each row's t, which solves ``K'(t) = y``. For Gaussian laws it is the residual over its variance.
    steps : dict
        The step of each `Rounded` variable, by name; 0 where it was taken as exact.
    bands : dict of frames
        For each variable that is `Banded`, or `Clipped` with no scale: the bands that hide its value, from ``low`` to
        ``high``, with their ``rows`` and the estimated ``mean`` of the true value. Under a transform such as
        ``log(income)``, that term is the key, and the numbers are on its scale.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.aml([1, 2, 3, 4], [2.5, 3.5, 6.2, 7.9], operator=cs.Rounded(), noise=cs.Gaussian(scale=0.1)).solve()
    >>> fit.status, fit.dual_value, fit.steps, fit.saddle_points.shape
    ('stationary', -inf, {'x0': 1.0}, (4,))
    """

    stationarity: float
    saddle_points: Floats
    steps: dict[str, float]
    bands: dict[str, pd.DataFrame]
    _errors: ErrorModel
    _effects: MeanCorrections
    _theta: Floats
    _is_published: bool

    def density(self, row: int = 0) -> RowDensity:
        """The fitted law of the response in one of the rows that were used, by position. It has a ``plot`` method."""
        if count(row, "row", 0) >= self.n_obs:
            raise InputError(f"row must be below {self.n_obs}, the number of rows that were used, not {row}.")
        row = int(row)
        model = self._errors.published
        observed = float(self._errors.data.y[row])
        centre = observed - model.y[row] + self.params @ model.design[:, row]
        for variable in self._errors.variables.values():
            moves = variable.slopes(self._theta) * self._effects.correction(variable, self._theta)
            centre += np.broadcast_to(moves, self.n_obs)[row]
        terms = tuple(term.rows(np.array([row])) for term in model.terms)
        return RowDensity(observed, self._columns.response, float(centre), terms, self._theta, not self._is_published)

    def _facts(self) -> dict[str, object]:
        steps = [f"{name}: {step:g}" if step else f"{name}: exact" for name, step in self.steps.items()]
        shown = first_few(steps, MOST_STEPS_SHOWN) or None
        return {"stationarity": f"{self.stationarity:.2g}"} | super()._facts() | {"rounding steps": shown}
