"""The saddle-point density of a sum of independent variables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.distributions import Law
from cvxstat.saddlepoint.calibration.stated import checked_law
from cvxstat.saddlepoint.density.inversion import Inversion, inversion_blocks
from cvxstat.saddlepoint.density.random_sum import RandomSum
from cvxstat.saddlepoint.density.saddle import Saddles
from cvxstat.saddlepoint.density.terms import RandomTerm, blocks


def saddlepoint_logpdf(y: Any, terms: Iterable[Law]) -> Floats | float:
    """The saddle-point approximation to the log-density of a sum of independent variables.

    With K the sum of their cumulant functions and t the solution of ``K'(t) = y``, it is
    ``K(t) - t y - log(2π K''(t)) / 2``. That is exact for Gaussian terms, and otherwise keeps a bounded *relative*
    error far into the tails. It is not renormalised.

    Parameters
    ----------
    y : array_like
        Where to evaluate it.
    terms : sequence of laws
        Gaussian, Uniform, Laplace, Exponential or Quantile. Their parameters broadcast against `y`.

    Returns
    -------
    ndarray or float
        ``-inf`` outside the support and on its edge.

    Examples
    --------
    The sum of ten exponential variables has the gamma density, whose logarithm at 30 is -12.191.

    >>> import cvxstat as cs
    >>> cs.saddlepoint_logpdf([30.0, -1.0], [cs.Exponential(scale=1)] * 10).round(3)
    array([-12.183,    -inf])
    """
    values = read_array(y, "y", finite=False)
    if not isinstance(terms, Iterable) or not (laws := list(terms)):
        raise InputError("terms must be a list of one law or more, such as [cs.Uniform(half_width=1), cs.Gaussian()].")
    laws = [checked_law(law, f"terms[{index}]") for index, law in enumerate(laws)]
    try:
        shape = np.broadcast_shapes(values.shape, *(law.shape for law in laws))
    except ValueError as error:
        raise InputError(f"The parameters of terms do not broadcast with y, of shape {values.shape}.") from error
    if not all(shape):
        return np.empty(shape)
    if not np.all(sum(np.abs(law.unit) for law in laws)):
        raise InputError("The sum has no density where every one of terms has the scale 0.")
    parts = [RandomTerm.of(law, [0], np.broadcast_to(law.unit, shape).reshape(1, -1)) for law in laws]
    centred = np.broadcast_to(values - sum(law.loc for law in laws), shape)
    return _logpdf(RandomSum.at(parts, np.ones(1)), centred, is_corrected=False)


def _logpdf(total: RandomSum, values: Floats, is_corrected: bool) -> Floats | float:
    r = values.ravel() / total.unit
    inside = np.flatnonzero(total.contains(r))
    result = np.where(np.isnan(r), np.nan, -np.inf)
    density = Inversion if is_corrected else Saddles
    with np.errstate(all="ignore"):  # so far out that the cost overflows, the density is 0
        for block in inversion_blocks(len(inside), total) if is_corrected else blocks(len(inside), total.n_factors):
            rows = inside[block]
            result[rows] = np.fmax(-density(total.rows(rows), r[rows]).cost - np.log(total.unit), -np.inf)
    return result.reshape(values.shape)[()]


@dataclass(frozen=True, repr=False)
class RowDensity(Plottable):
    """The fitted law of one row's response, as `AMLFit.density` returns it.

    Attributes
    ----------
    observed, mean, std : float
        The row's response, and the mean and the standard deviation that the fit gives it.
    name : str
        The response's name.

    Examples
    --------
    >>> import cvxstat as cs
    >>> H, y = [1, 2, 3, 4], [2.5, 3.5, 6.2, 7.9]
    >>> fit = cs.aml(H, y, operator=cs.Uniform(half_width=0.5), noise=cs.Gaussian(scale=0.1)).solve()
    >>> total = sum(fit.density(row).logpdf(y[row]) for row in range(4))
    >>> bool(abs(total - fit.loglik) < 1e-9)
    True
    """

    observed: float
    name: str
    _centre: float
    _terms: tuple[RandomTerm, ...]  # of this row alone
    _theta: Floats
    _is_corrected: bool

    def _cumulants(self) -> Floats:
        """The mean and the variance of the random part."""
        total = RandomSum.at(self._terms, self._theta)
        return total.cumulants(total.parts(np.zeros(1)))[1:3, 0] * [total.unit, total.unit**2]

    @property
    def mean(self) -> float:
        return self._centre + float(self._cumulants()[0])

    @property
    def std(self) -> float:
        return float(np.sqrt(self._cumulants()[1]))

    def logpdf(self, y: Any) -> Floats | float:
        """The logarithm of the density at `y`: the saddle point's, corrected unless the fit itself took it as it is."""
        values = read_array(y, "y", finite=False)
        terms = [term.rows(np.zeros(values.size, int)) for term in self._terms]
        log_mass = sum(float(np.sum(term.log_mass)) for term in self._terms)
        return _logpdf(RandomSum.at(terms, self._theta), values - self._centre, self._is_corrected) - log_mass

    def __repr__(self) -> str:
        return f"<RowDensity of {self.name}: observed {self.observed:.6g}, mean {self.mean:.6g}, std {self.std:.6g}>"
