"""The random parts of a block of rows, at given parameters.

A row's random part is ``Σ_j a_j z_j``. Its cumulant function is ``K(t) = Σ_j k_j(a_j t + tilt_j)``, and the
*multipliers* a are linear in the terms' *factors*, which all rows share. Matrices have a column for each row of data.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import EPSILON
from cvxstat.saddlepoint.density.terms import RandomTerm, Rows

FARTHEST_POLE = 1e60  # stands for infinity, and its fourth power is still finite
TINY_VARIANCE = 1e-100  # stands for 0 in a quotient


@record
class RandomSum:
    """`factors` holds ``θ[columns] * size`` for each term, in a `unit` that keeps their powers in range."""

    terms: Sequence[RandomTerm]
    factors: Sequence[Floats]
    unit: float

    @classmethod
    def at(cls, terms: Sequence[RandomTerm], theta: Floats) -> "RandomSum":
        factors = [theta[term.columns] * term.size for term in terms]
        unit = max(float(np.abs(part).max()) for part in factors) or 1.0
        return cls(terms, [part / unit for part in factors], unit)

    def rows(self, rows: Rows) -> "RandomSum":
        return RandomSum([term.rows(rows) for term in self.terms], self.factors, self.unit)

    @property
    def n_factors(self) -> int:
        return sum(map(len, self.factors))

    @cached_property
    def _multipliers(self) -> list[Floats]:
        return [term.multipliers(factors) for term, factors in zip(self.terms, self.factors, strict=True)]

    @cached_property
    def powers(self) -> Floats:
        """The powers 0 to 4 of the multipliers: indexed by the power, then j, then the row if rows differ."""
        n_rows = max(part.shape[1] for part in self._multipliers)
        powers = np.ones((5, sum(term.n_variables for term in self.terms), n_rows))
        for _, multipliers, own in self.by_term():
            powers[1, own] = multipliers
        for n in range(2, 5):
            np.multiply(powers[n - 1], powers[1], out=powers[n])
        return powers

    def by_term(self) -> Iterator[tuple[RandomTerm, Floats, slice]]:
        """Each term, its multipliers, and its places among the j."""
        start = 0
        for term, multipliers in zip(self.terms, self._multipliers, strict=True):
            yield term, multipliers, slice(start, start + len(multipliers))
            start += len(multipliers)

    def contains(self, r: Floats) -> Mask:
        """Whether each r is strictly inside its row's support."""
        for term, factors in zip(self.terms, self.factors, strict=True):
            if term.law.support == (-np.inf, np.inf) and term.width is None and term.multipliers(factors).any():
                return np.isfinite(r)
        above = below = np.zeros(1)
        for term, factors in zip(self.terms, self.factors, strict=True):
            multipliers = term.multipliers(factors)
            rising = np.maximum(multipliers, 0).sum(axis=0)
            falling = np.minimum(multipliers, 0).sum(axis=0)
            low, high = term.law.support
            below = below + rising * np.where(rising, low, 0) + falling * np.where(falling, high, 0)
            above = above + rising * np.where(rising, high, 0) + falling * np.where(falling, low, 0)
        return (below < r) & (r < above)

    def poles(self, n_rows: int) -> tuple[Floats, Floats]:
        """The ends of the interval of t on which K is finite, moved just inside."""
        inverses = np.zeros((2, n_rows))
        for term, multipliers, _ in self.by_term():
            for slope in filter(np.isfinite, term.law.slope_range):
                inverse = multipliers / slope
                np.maximum(inverses[0], -inverse.min(axis=0), out=inverses[0])
                np.maximum(inverses[1], inverse.max(axis=0), out=inverses[1])
        distances = (1 - 8 * EPSILON) / np.maximum(inverses, 1 / FARTHEST_POLE)
        return -distances[0], distances[1]

    def gaussian_saddles(self, r: Floats) -> Floats:
        """The saddle points if the sum were Gaussian."""
        pairs = list(zip(self.terms, self.factors, strict=True))
        mean = sum(term.rough_mean(factors) for term, factors in pairs if term.is_skewed)
        variance = sum(term.rough_variance(factors) for term, factors in pairs)
        return (r - mean) / np.maximum(variance, TINY_VARIANCE)

    def parts(self, t: Floats) -> Floats:
        """The n-th derivative of k_j at ``a_j t + tilt_j``, indexed by n = 0, ..., 4, then j, then the row."""
        parts = np.empty((*self.powers.shape[:2], len(t)))
        for term, multipliers, own in self.by_term():
            u = multipliers * t
            if term.tilt is not None:
                u += term.tilt
            for n, values in enumerate(term.law.cumulants(u)):
                parts[n, own] = values
        return parts

    def cumulants(self, parts: Floats, orders: slice = slice(None)) -> Floats:
        """K and its derivatives of these `orders`, from their `parts`."""
        if self.powers.shape[2] == 1:
            return (self.powers[orders, None, :, 0] @ parts[orders])[:, 0]
        return np.einsum("nji,nji->ni", self.powers[orders], parts[orders])

    def in_factors(self, derivatives: Floats) -> Floats:
        """Derivatives in the multipliers, along the first axis, as derivatives in the factors."""
        if all(term.width is None and not term.is_joint for term in self.terms):
            return derivatives
        result = np.empty((self.n_factors, *derivatives.shape[1:]), derivatives.dtype)
        start = 0
        for term, _, own in self.by_term():
            width = 1.0 if term.width is None else np.expand_dims(term.width, tuple(range(1, derivatives.ndim - 1)))
            np.multiply(derivatives[own], width, out=result[start : start + len(term.columns)])
            start += len(term.columns)
        return result

    def diagonal_in_factors(self, diagonals: Floats) -> Floats:
        """The sum over rows of diagonal Hessians in the multipliers, as a Hessian in the factors."""
        result = np.zeros((self.n_factors, self.n_factors))
        start = 0
        for term, _, own in self.by_term():
            places = slice(start, start + len(term.columns))
            weighted = diagonals[own] if term.width is None else diagonals[own] * term.width
            if term.is_joint:
                result[places, places] = weighted.sum() if term.width is None else weighted @ term.width.T
            else:
                sums = weighted.sum(axis=1) if term.width is None else np.einsum("ji,ji->j", weighted, term.width)
                result[places, places] = np.diag(sums)
            start = places.stop
        return result
