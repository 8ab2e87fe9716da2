"""Sums of the linear inequalities' slacks that cancel most of a contrast's error.

Any weights that are not negative give a valid bound, so they need not be the best. They depend on the information
alone, so the data have no say in which bound is tried.
"""

from typing import Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.covariances.approximation import Approximation
from cvxstat.inference.intervals.region import Region
from cvxstat.linalg.arrays import without_zeros

AMPLE_SLACK = 6.0  # standard errors of slack, beyond which the second bound never wins, and so needs no share
DESCENT_STEPS = 100
KEPT = 4  # inequalities for each parameter, since a shape states many that are nearly the same
FEWEST_FITTED = 64  # contrasts that get weights of their own; the others take a multiple of those that suit them best
MOST_CANDIDATES = 4000  # contrasts, among which those are chosen
MOST_GRAM_ENTRIES = 100_000  # in the Gram matrix of the inequalities or its root, beyond which there is no second bound


@record
class Slacks:
    """The unit directions of some inequalities, and their slacks at the law's centre in those units."""

    normals: Floats
    values: Floats

    @classmethod
    def of(cls, law: Approximation, region: Region) -> Self | None:
        """None if there are too many, or if none is near to binding."""
        A, b = region.inequalities
        rank = len(law.meat)
        count = min(A.shape[0], KEPT * rank)
        if count * min(count, rank) > MOST_GRAM_ENTRIES:
            return None
        normals = law.directions(A)
        usable = law.is_estimable(A) & normals.any(axis=1)
        lengths = np.linalg.norm(normals[usable], axis=1)
        normals = normals[usable] / lengths[:, None]
        values = (b - A @ law.centre)[usable] / lengths
        kept = _spread_out(normals, count)
        if not (values[kept] < AMPLE_SLACK * np.sqrt(law.variances(normals[kept]))).any():
            return None
        return cls(normals[kept], values[kept])

    def explaining(self, directions: Floats) -> tuple[Floats, Floats]:
        """For each direction, a sum of the normals that is near it, and that sum of the slacks."""
        count = max(FEWEST_FITTED, 2 * directions.shape[1])
        if len(directions) <= count:
            weights = _nonnegative_fit(directions, self.normals)
            return weights @ self.normals, weights @ self.values
        seen = directions[:: len(directions) // MOST_CANDIDATES + 1] @ (np.linalg.pinv(self.normals) @ self.normals)
        seen /= without_zeros(np.linalg.norm(seen, axis=1))[:, None]
        sums, values = self.explaining(seen[_spread_out(seen, count)])
        lengths = without_zeros(np.linalg.norm(sums, axis=1))
        products = directions @ (sums.T / lengths)
        best = products.argmax(axis=1)
        multiples = np.maximum(products[np.arange(len(best)), best], 0) / lengths[best]
        return multiples[:, None] * sums[best], multiples * values[best]


def _spread_out(units: Floats, count: int) -> Indices:
    """Up to so many of some unit rows, each as far as can be from those before it."""
    if len(units) <= count:
        return np.arange(len(units))
    chosen = np.empty(count, np.intp)
    nearness = np.where(units.any(axis=1), -2.0, 2.0)
    for k in range(count):
        chosen[k] = nearness.argmin()
        np.maximum(nearness, units @ units[chosen[k]], out=nearness)
    return chosen


def _nonnegative_fit(targets: Floats, rows: Floats) -> Floats:
    """For each target, weights >= 0 whose sum of the rows is near it, by Beck and Teboulle's (2009) FISTA."""
    gram = rows @ rows.T
    rate = 1 / np.linalg.norm(rows, 2) ** 2
    descent = np.eye(len(rows)) - rate * gram
    products = rate * targets @ rows.T
    weights = np.zeros_like(products)
    ahead = weights
    for step in range(DESCENT_STEPS):
        previous = weights
        weights = np.maximum(ahead @ descent + products, 0)
        ahead = weights + step / (step + 3) * (weights - previous)
    return weights
