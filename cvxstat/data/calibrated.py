"""What the errors of a fit need to know about weights that were calibrated."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.types import Floats
from cvxstat.linalg.elimination import SparseCholesky


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CalibratedWeights:
    """Weights under which the columns of `margins` add up to known totals.

    Attributes
    ----------
    weights, design_weights : numpy.ndarray
        One for each row of the sample, after the calibration and before it.
    margins : scipy.sparse.csr_array
        Rows by totals: what each row adds to each total, at a weight of 1.
    index : pandas.Index or None
        The sample's row labels, if it had any.
    offsets : numpy.ndarray or None
        For each total, a large constant that all its rows share and that other totals account for, or else 0.
    """

    weights: Floats
    design_weights: Floats
    margins: sparse.csr_array
    index: pd.Index | None
    offsets: Floats | None = None

    def residual_scores(self, scores: Floats) -> Floats:
        """The part of weighted scores, rows by parameters, that the totals do not fix (Deville and Särndal, 1992).

        Each row's unweighted score is replaced by its residual from a regression on the margins, under the design
        weights. `scores` has every row of the sample, with 0 on those that the fit left out.
        """
        weights = self.weights[:, None]
        unweighted = np.divide(scores, weights, out=np.zeros(scores.shape), where=weights != 0)
        margins = self._centred_margins()
        weighted_margins = sparse.diags_array(self.design_weights) @ margins
        # Every factor repeats the grand total. The factor's ridge decides between them, and the fit is the same.
        factor = SparseCholesky.of(sparse.csr_array(weighted_margins.T @ margins))
        return scores - weights * (margins @ factor.solve(weighted_margins.T @ unweighted))

    def _centred_margins(self) -> sparse.csr_array:
        """The same span. Beside a factor, a column such as a timestamp would pass for the constant."""
        if self.offsets is None or not self.offsets.any():
            return self.margins
        margins = self.margins.copy()
        margins.data -= self.offsets[margins.indices]
        return margins
