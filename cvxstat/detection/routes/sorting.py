"""Two hypotheses, solved exactly by sorting the likelihood ratios.

The tests are those of Neyman and Pearson (1933). The model of contamination is that of Huber (1965).
"""

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.detection.certificate import RuleProposal

TIED_NUMBERS = 2e-15  # numbers that are this close, relatively, differ only by rounding
LARGEST_RATIO = 1e305  # a ratio that overflows must still rank below a truly infinite one


class Ranking:
    """The outcomes by falling q / p, and the tests that decide for q on the first `cuts[v]` of them.

    Cuts fall only between different ratios. Each error rate is summed from its small end, and so keeps its digits.
    """

    def __init__(self, p: Floats, q: Floats) -> None:
        with np.errstate(all="ignore"):
            ratios = np.where(p > 0, np.minimum(q / p, LARGEST_RATIO), np.where(q > 0, np.inf, 0))
        self.order = np.argsort(ratios)[::-1]
        self.ratios = ratios[self.order]
        self.p = p[self.order]
        self.q = q[self.order]
        self.cuts = np.flatnonzero(np.r_[True, self.ratios[1:] < self.ratios[:-1] * (1 - TIED_NUMBERS), True])
        self.false_positive = self.before(self.p)
        self.false_negative = self.after(self.q)

    def before(self, masses: Floats) -> Floats:
        return np.r_[0, np.cumsum(masses)][self.cuts]

    def after(self, masses: Floats) -> Floats:
        return np.r_[np.cumsum(masses[::-1])[::-1], 0][self.cuts]

    def neyman_pearson(self, alpha: float) -> RuleProposal:
        """The most powerful test of size at most `alpha`."""
        sizes = self.false_positive
        perfect = int(np.argmax(self.false_negative == 0))
        v = int(np.searchsorted(sizes, alpha * (1 + TIED_NUMBERS), side="right")) - 1
        if v >= perfect or alpha == 1:
            return RuleProposal(self._rule(self.cuts[perfect], self.cuts[perfect], 1, 0), np.array([0.0, 1.0]))
        spare = alpha - sizes[v] if sizes[v] < alpha * (1 - TIED_NUMBERS) else 0.0
        rule = self._rule(self.cuts[v], self.cuts[v + 1], sizes[v + 1] - alpha, spare)
        return RuleProposal(rule, np.array([self.ratios[self.cuts[v]], 1.0]))

    def minimax(self, contamination: float) -> RuleProposal:
        """The test at which the two error rates are equal, with the slope of the curve there as its prior."""
        x = self.false_positive
        y = self.false_negative
        cuts = self.cuts
        if contamination:
            x, y, cuts = self._contaminated(contamination)
        v = int(np.argmax(x >= y))
        over, under = (
            high - low if low < high * (1 - TIED_NUMBERS) else 0.0 for high, low in [(x[v], y[v]), (y[v - 1], x[v - 1])]
        )
        start = cuts[v - 1]
        stop = cuts[v]
        weights = (1 - contamination) * np.array([self.q[start:stop].sum(), self.p[start:stop].sum()])
        weights += contamination * np.array([v == len(cuts) - 1, v == 1])
        return RuleProposal(self._rule(start, stop, over, under if over else 1.0), weights / weights.sum())

    def _contaminated(self, share: float) -> tuple[Floats, Floats, Indices]:
        """The vertices of the worst-case curve, each less any share that is common to its two rates.

        Contamination adds its share to both error rates, except for the two constant rules, which are never wrong
        under one hypothesis. The curve runs from each of those along its tangent to the shifted tests. The tangents
        are found by their slopes, since the share can swamp the rates themselves.
        """
        x = (1 - share) * self.false_positive
        y = (1 - share) * self.false_negative
        widest = x[-1] + share
        tallest = y[0] + share
        inner = slice(0)
        if np.any((x + share) / widest + (y + share) / tallest < 1):
            slopes = self.ratios[self.cuts[:-1]]
            first = np.count_nonzero(slopes * (x[:-1] + share) > (1 - share) * self.before(self.q)[:-1])
            last = np.count_nonzero(slopes * (1 - share) * self.after(self.p)[1:] > y[1:] + share)
            inner = slice(int(min(first, last)), int(max(first, last)) + 1)
        return np.r_[0, x[inner], widest], np.r_[tallest, y[inner], 0], np.r_[0, self.cuts[inner], self.cuts[-1]]

    def _rule(self, start: int, stop: int, for_p: float, for_q: float) -> Floats:
        """Decide for q before `start` and for p from `stop` on, and between them at the odds `for_p` to `for_q`."""
        alarm = np.zeros(len(self.order), bool)
        alarm[self.order[:start]] = True
        rule = np.array([~alarm, alarm], float)
        rule[:, self.order[start:stop]] = np.array([[for_p], [for_q]]) / (for_p + for_q)
        return rule
