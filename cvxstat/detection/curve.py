"""The exact trade-off between the two kinds of error."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.canvas import Plottable
from cvxstat.core.types import Floats
from cvxstat.detection.factories.likelihoods import read_likelihoods
from cvxstat.detection.routes.sorting import Ranking


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TradeOffCurve(Plottable):
    """The least false-negative rate at each false-positive rate, as `roc` returns it.

    Its vertices are the likelihood-ratio tests, and randomising between two of them reaches the line that joins them.

    Attributes
    ----------
    false_positive, false_negative, true_positive : numpy.ndarray
        The rates at the vertices. `false_positive` rises strictly from 0.
    thresholds : numpy.ndarray
        Each vertex decides for the second hypothesis where ``q / p`` is at least its threshold.
    hypotheses : pandas.Index
        The two labels.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.roc([[0.75, 0.25], [0.25, 0.75]]).auc
    0.75
    """

    false_positive: Floats
    false_negative: Floats
    true_positive: Floats
    thresholds: Floats
    hypotheses: pd.Index

    @property
    def auc(self) -> float:
        """The area under the curve of true against false positives."""
        return float(np.trapezoid(self.true_positive, self.false_positive))

    def to_frame(self) -> pd.DataFrame:
        """The vertices as a table."""
        columns = ("false_positive", "false_negative", "true_positive")
        return pd.DataFrame({name: getattr(self, name) for name in columns} | {"threshold": self.thresholds})

    def __repr__(self) -> str:
        return f"<TradeOffCurve: {len(self.thresholds)} vertices, area {self.auc:.6g}>"


def roc(P: Any, /) -> TradeOffCurve:
    """The exact trade-off curve of two hypotheses, also called the receiver operating characteristic.

    No rule has a point ``(P_fp, P_fn)`` below it, and every point on it is a Neyman-Pearson test.

    Parameters
    ----------
    P : array_like or frame
        Outcomes by two hypotheses, ``[p q]``. Each column sums to 1.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.roc([[0.7, 0.1], [0.2, 0.1], [0.05, 0.7], [0.05, 0.1]]).to_frame().round(3)
       false_positive  false_negative  true_positive  threshold
    0            0.00             1.0            0.0        inf
    1            0.05             0.3            0.7     14.000
    2            0.10             0.2            0.8      2.000
    3            0.30             0.1            0.9      0.500
    4            1.00             0.0            1.0      0.143
    """
    likelihoods = read_likelihoods(P)
    likelihoods.require_pair("roc")
    p, q = likelihoods.values[0]
    return trade_off(p, q, likelihoods.hypotheses)


def trade_off(p: Floats, q: Floats, hypotheses: pd.Index) -> TradeOffCurve:
    """The curve of two distributions that have been checked."""
    ranking = Ranking(p, q)
    best = np.r_[np.diff(ranking.false_positive) > 0, True]  # of the tests of one size, the last is the most powerful
    return TradeOffCurve(
        false_positive=ranking.false_positive[best],
        false_negative=ranking.false_negative[best],
        true_positive=ranking.before(ranking.q)[best],
        thresholds=np.r_[np.inf, ranking.ratios][ranking.cuts[best]],
        hypotheses=hypotheses,
    )
