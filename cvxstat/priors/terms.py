"""The penalty of a smooth or pooled term, which is a Gaussian prior whose strength the data choose."""

from cvxstat.core.records import record
from cvxstat.data.formulas.penalized import Penalized
from cvxstat.priors.smooth import IndependentPrior

VANISHED_EDF = 1e-5  # effective degrees of freedom, below which a variance counts as 0 and a curve as a line


@record
class TermPrior(IndependentPrior):
    """``strength / 2`` times the sum of the squares of a `term`'s penalised coefficients.

    Attributes
    ----------
    is_open : bool
        Whether the strength is still to be chosen. It is then where the search starts, or NaN.
    dispersion : float
        The one at which it was chosen: the coefficients' prior variance is ``dispersion / strength``.
    is_settled : bool
        False if the search gave up.
    """

    term: Penalized
    is_open: bool = False
    dispersion: float = 1.0
    is_settled: bool = True
