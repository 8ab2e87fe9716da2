"""The logarithm of Chernoff's bound, and its certificate.

For independent standard entries z with the cumulant function k, and any u >= 0, the chance of ``G @ z <= h`` is at most
``exp(h @ u + Σ k(-G.T @ u))``. Take any tilt t whose law has its mean ``y = k'(t)`` in the event. Since k lies above
its tangent at t, no exponent is below ``Σ k(t) - t @ y``, which is minus the rate function at y.
Constraints on u add the slope of their multipliers to h.
See Boyd and Vandenberghe (2004), section 7.4.2.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxstat.conic.cones.base import positive
from cvxstat.conic.feasibility import proved_infeasible
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.distributions import Law
from cvxstat.linalg.arrays import GRADIENT_ROUNDING

ON_FACE = 1e-14  # of a row's terms: a tilted mean that is outside the event by less is in it
TILT_CORRECTIONS = 3


class Tilted(NamedTuple):
    """The exponent at the multipliers u, and the means and variances of the entries under that tilt."""

    u: Floats
    value: float
    means: Floats
    variances: Floats


@record
class Exponent:
    """The event ``G @ z <= h``, whose rows have length 1 or 0, and the law whose standard form z has."""

    law: Law
    G: Floats
    h: Floats

    def at(self, u: Floats) -> Tilted:
        """The value is infinite where the tilted law does not exist."""
        values, means, variances = self._cumulants(-(u @ self.G))
        return Tilted(u, float(self.h @ u + values.sum()), means, variances)

    def gradient(self, point: Tilted) -> Floats:
        return self.h - self.G @ point.means

    def rounding(self, point: Tilted) -> float:
        """The error in the value."""
        return GRADIENT_ROUNDING * float(point.u @ (np.abs(self.h) + np.abs(self.G) @ np.abs(point.means)))

    def lower_bound(self, point: Tilted, slope: Floats | float = 0.0) -> float:
        """The best of the point's own tilt, and of those that Newton's method moves towards the binding faces.

        It bounds the exponent plus ``slope @ u``.
        """
        tilt, binds, bound = -(point.u @ self.G), point.u > 0, -np.inf
        for left in reversed(range(TILT_CORRECTIONS)):
            values, means, variances = self._cumulants(tilt)
            if not np.isfinite(values).all():
                break
            slack = self.h + slope - self.G @ means
            terms = np.abs(self.h) + np.abs(slope) + np.abs(self.G) @ (np.abs(means) + variances * np.abs(tilt))
            if (slack >= -ON_FACE * terms).all():
                outside = point.u @ np.maximum(-slack, 0)
                bound = max(bound, float(values.sum() - tilt @ means - outside) - self.rounding(point))
            if not left:
                break
            binds = binds | (slack < 0)
            roots = np.sqrt(variances)
            tilt = tilt + np.linalg.lstsq(self.G[binds] * roots, slack[binds])[0] / positive(roots)
        return bound

    def lower_bound_in(self, stated: ConicForm, point: Tilted, multipliers: Floats) -> float:
        """The same for u in the `stated` set, from a guess at its multipliers."""
        if not stated.rows:
            return self.lower_bound(point)
        minorant = stated.minorant(multipliers)
        assert minorant is not None  # a set always has one
        return self.lower_bound(point, minorant.slope) + minorant.offset

    @property
    def domain(self) -> ConicForm:
        """The closure of the set of u >= 0 at which the exponent is finite."""
        low, high = self.law.slope_range
        count, n = self.G.shape
        A = sparse.vstack([-sparse.eye_array(count), self.G.T, -self.G.T], format="csr")
        b = np.r_[np.zeros(count), np.repeat([-low, high], n)]
        return ConicForm.inequalities(A[np.isfinite(b)], b[np.isfinite(b)])

    def _cumulants(self, tilt: Floats) -> Floats:
        """Each entry's cumulant function, mean and variance. The first is infinite outside its domain."""
        low, high = self.law.slope_range
        if not ((low < tilt) & (tilt < high)).all():
            return np.repeat([[np.inf], [np.nan], [np.nan]], len(tilt), axis=1)
        return np.array([np.broadcast_to(one, (1, len(tilt)))[0] for one in self.law.cumulants(tilt[None])[:3]])

    def holds_mean(self, point: Tilted) -> bool:
        """Whether the mean under this tilt lies in the event, to rounding error."""
        terms = np.abs(self.h) + np.abs(self.G) @ np.abs(point.means)
        return bool((self.gradient(point) >= -ON_FACE * terms).all())

    def misses_support(self) -> bool:
        """Whether the event provably holds no value of z."""
        low, high = self.law.support
        n = self.G.shape[1]
        forms = [ConicForm.inequalities(self.G, self.h)]
        for sign, edge in (-1, low), (1, high):
            if np.isfinite(edge):
                forms.append(ConicForm.inequalities(sign * sparse.eye_array(n), np.full(n, sign * edge)))
        return proved_infeasible(ConicForm.stack(*forms))

    def only_touches_support(self, u: Floats) -> bool:
        """Whether the rows, combined by u, leave no more than an edge of the support, which has no mass."""
        tilt = -(u @ self.G)
        low, high = self.law.support
        return bool(tilt.any() and self.h @ u + np.sum(tilt[tilt > 0] * high) + np.sum(tilt[tilt < 0] * low) <= 0)
