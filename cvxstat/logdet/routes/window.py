"""Bounds that are multiples of one matrix, and so only confine each eigenvalue of the covariance to a window.

For the bound on the condition number, see Won, Lim, Kim and Rajaratnam (2013).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq

from cvxstat.core.types import Floats
from cvxstat.logdet.spectrum import SpectralBounds

PROPORTIONAL = 1e-14  # the relative error within which one matrix is a multiple of another
LOWEST_FLOOR = 1e-20  # of the highest possible one; the search for the least eigenvalue needs a finite bracket
FLOOR_ACCURACY = 1e-15  # of its logarithm


@dataclass(frozen=True)
class EigenvalueRange:
    """The eigenvalues lie within [low, high], and at most `ratio` apart."""

    low: float = 0.0
    high: float = np.inf
    ratio: float | None = None

    @classmethod
    def of(cls, spectrum: SpectralBounds, shape: Floats) -> Self | None:
        """The window for the eigenvalues relative to `shape`, if every bound is a multiple of that."""
        ends = [0.0, np.inf]
        for end, bound in enumerate([spectrum.lower, spectrum.upper]):
            if bound is not None:
                ends[end] = float(bound.trace() / shape.trace())
                if not np.allclose(bound, ends[end] * shape, rtol=PROPORTIONAL, atol=0):
                    return None
        return cls(ends[0], ends[1], spectrum.max_condition)

    def fit(self, values: Floats, step: float = 0.0) -> tuple[Floats, list[Floats]]:
        """The r in the window that minimises ``Σ values / r + log r + step / (2 r²)``, and each limit's multipliers.

        With no step, this is the likelihood of a sample covariance with these eigenvalues.
        """
        total = np.abs(values) + np.sqrt(values**2 + 4 * step)
        wanted = np.where(values > 0, total / 2, 2 * step / np.maximum(total, np.finfo(float).tiny))

        def prices(fitted: Floats) -> tuple[Floats, Floats]:
            slope = fitted - values - (step and step / fitted)
            return np.where(fitted > wanted, slope, 0.0), np.where(fitted < wanted, -slope, 0.0)

        def imbalance(log_floor: float) -> float:
            raised, cut = prices(wanted.clip(np.exp(log_floor), np.exp(log_floor) * ratio))
            return float(ratio * raised.sum() - cut.sum())

        fitted = wanted.clip(self.low, self.high)
        ratio = self.ratio or np.inf
        tight = self.ratio is not None and fitted.max() > ratio * fitted.min()
        if tight:
            top = np.log(fitted.max() / ratio)
            bottom = np.log(max(fitted.min(), fitted.max() / ratio / len(values) * LOWEST_FLOOR))
            if imbalance(top) > 0 > imbalance(bottom):
                floor = np.exp(brentq(imbalance, bottom, top, xtol=FLOOR_ACCURACY))
            else:
                floor = np.exp(top if imbalance(top) <= 0 else bottom)
            fitted = wanted.clip(floor, floor * ratio)
        return fitted, self._shared(*prices(fitted), tight)

    def _shared(self, raised: Floats, cut: Floats, tight: bool) -> list[Floats]:
        """The prices, in the order of the limits. Where two hold one end, they share it so that τ drops out."""
        floating = []
        if self.ratio is not None:
            worths = self.ratio * raised.sum(), cut.sum()
            common = max(min(worths), 0.0) * tight
            floating = [price * (common and common / worth) for price, worth in zip((raised, cut), worths, strict=True)]
            raised = raised - floating[0]
            cut = cut - floating[1]
        fixed = [price for price, is_given in [(raised, self.low > 0), (cut, self.high < np.inf)] if is_given]
        return fixed + floating
