"""The part of the model that treats each entry by itself: the l1 penalty, known zeros and known signs."""

from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.logdet.matrices import Entries, scaled


@record
class Slopes:
    """The function ``Σ max(low * S, high * S)``, where ``low <= 0 <= high``. An infinite slope forbids that sign.

    ``<K, S>`` lies below it exactly when ``low <= K <= high``.
    """

    low: Floats
    high: Floats

    @classmethod
    def symmetric(cls, weights: Floats) -> Self:
        """The function ``Σ weights * abs(S)``."""
        return cls(-weights, weights)

    def __getitem__(self, key: tuple[Indices, ...]) -> Self:
        return type(self)(self.low[key], self.high[key])

    @property
    def kinked(self) -> Mask:
        return self.low < self.high

    @property
    def zeros(self) -> Mask:
        return np.isinf(self.low) & np.isinf(self.high)

    def scaled(self, unit: Floats) -> Self:
        """The same function of Z, where ``S = scaled(Z, unit)``."""
        return type(self)(scaled(self.low, unit), scaled(self.high, unit))

    def less(self, K: Floats) -> Self:
        """The function less ``<K, S>``, for a K between the slopes."""
        return type(self)(self.low - K, self.high - K)

    def on(self, entries: Entries) -> Self:
        """The same function of the coordinates of some entries."""
        return type(self)(entries.vector(self.low), entries.vector(self.high))

    def value(self, S: Floats) -> float:
        rising = S > 0
        falling = S < 0
        return float(self.high[rising] @ S[rising] + self.low[falling] @ S[falling])

    def allowed(self, S: Floats) -> Floats:
        """S, with 0 in place of each entry whose sign is forbidden."""
        return np.where(np.isinf(np.where(S > 0, self.high, self.low)), 0.0, S)

    def clip(self, K: Floats) -> Floats:
        return np.clip(K, self.low, self.high)

    def shrunk(self, K: Floats) -> Floats:
        """A slope from K, scaled as a whole as far as that can bring it into the box, which keeps Y + K definite."""
        inside = self.clip(K)
        cut = (inside != K) & (inside != 0)
        return self.clip(K * np.min(inside[cut] / K[cut], initial=1.0))

    def without(self, mask: Mask) -> Self:
        """The same function of all but some entries."""
        return type(self)(np.where(mask, 0.0, self.low), np.where(mask, 0.0, self.high))

    def subgradient(self, S: Floats, near: Floats) -> Floats:
        """The subgradient at S that is nearest to `near`."""
        return np.where(S > 0, self.high, np.where(S < 0, self.low, self.clip(near)))

    def capped(self, cap: Floats | float) -> Self:
        """The finite slopes, cut to at most `cap`. A solver cannot weigh a slope of 1e10 against one of 1."""
        low = np.maximum(self.low, -cap)
        high = np.minimum(self.high, cap)
        return type(self)(np.where(np.isinf(self.low), -np.inf, low), np.where(np.isinf(self.high), np.inf, high))

    def form(self) -> ConicForm:
        """The function of a vector, as conic data."""
        pick = sparse.eye_array(len(self.low), format="csr")
        no_fall = np.isinf(self.low)
        no_rise = np.isinf(self.high)
        both = self.kinked & ~no_fall & ~no_rise
        only_up = no_fall & ~no_rise
        only_down = no_rise & ~no_fall
        # max(low x, high x) is a linear term plus a multiple of t ≥ abs(x).
        linear = np.select([only_up, only_down], [self.high, self.low], 0.0)
        linear[both] = (self.low[both] + self.high[both]) / 2
        t = sparse.eye_array(int(both.sum()))
        A = sparse.block_array([[pick[both], -t], [-pick[both], -t], [-pick[only_up], None], [pick[only_down], None]])
        cost = np.r_[linear, (self.high[both] - self.low[both]) / 2]
        signs = ConicForm.of(len(linear), A, np.zeros(A.shape[0]), [Nonnegative(A.shape[0])], cost)
        return ConicForm.stack(ConicForm.equalities(pick[self.zeros], np.zeros(self.zeros.sum())), signs)
