"""Piecewise-linear priors, such as the lasso's, together with simple bounds."""

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.base import Objective
from cvxstat.linear.objectives.sizes import typical_sizes
from cvxstat.linear.terms.base import Plane, Term
from cvxstat.priors.kinked import Kinks


class KinkTerm(Term):
    """All the `kinks`. Those `of_priors` lack the user's bounds, which are checked with the other constraints."""

    def __init__(self, kinks: Kinks, of_priors: Kinks | None, objective: Objective) -> None:
        self.kinks = kinks
        self.of_priors = of_priors
        self.objective = objective

    def value(self, theta: Floats) -> float:
        return 0.0 if self.of_priors is None else float(self.of_priors.values(theta).sum())

    def measure(self, candidate: Candidate) -> tuple[float, float]:
        """A coefficient's excess is measured against its bound, or where that is 0, against its typical size."""
        theta, support = candidate.theta, self.of_priors
        if support is None or support.contains(theta):
            return self.value(theta), 0.0
        edge = support.clipped(theta)
        sizes = np.where(edge != 0, np.abs(edge), typical_sizes(self.objective))
        excess = np.abs(theta - edge) / np.minimum(sizes, support.ceiling - support.floor)
        return self.value(theta), float(excess[edge != theta].max())

    def plane(self, candidate: Candidate) -> "KinkPlane":
        return KinkPlane(self.kinks, candidate.theta)

    def corners(self) -> list[Floats]:
        return [self.kinks.floor, self.kinks.ceiling, self.kinks.low, self.kinks.high]


class KinkPlane(Plane):
    """A supporting line in each entry. At a kink or a bound, it may have any slope in the subdifferential."""

    def __init__(self, kinks: Kinks, theta: Floats) -> None:
        self.kinks = kinks
        self.theta = theta
        self.least, self.greatest = kinks.subdifferential(theta)

    def absorb(self, total: Floats, rounding: Floats, budget: Floats) -> Floats:
        self._slopes = np.minimum(np.maximum(-total, self.least), self.greatest)
        self._cost = 0.0
        left = total + self._slopes
        self.absorbs = (self.least < self.greatest) & (left == 0)
        is_open = (np.abs(left) > rounding) & (budget > 0)
        if not is_open.any():
            return left
        # A line that touches at a kink or a bound close by serves as well, as when a solver stops just short of one.
        costs = np.zeros(len(total))
        places = np.flatnonzero(is_open)
        costs[places] = self.kinks.on(places).shortfall(-total[places], self.theta[places])
        is_close = is_open & (costs <= budget)
        self._slopes = np.where(is_close, -total, self._slopes)
        self._cost = float(costs[is_close].sum())
        self.absorbs |= is_close
        return total + self._slopes

    def height(self) -> float:
        return float(self.kinks.values(self.theta).sum()) - self._cost

    def gap(self, point: Candidate) -> float:
        inside = self.kinks.clipped(self.theta)
        way = point.theta - inside
        if not way.any():
            return self._cost
        rise = self.kinks.values(point.theta) - self.kinks.values(inside)
        return float(np.abs(rise - self._slopes * way).sum()) + self._cost
