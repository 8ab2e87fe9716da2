"""The logarithm of Chernoff's bound, and its certificate.

For independent standard entries z with the cumulant function k, and any u >= 0, the chance of ``G @ z <= h`` is at most
``exp(h @ u + Σ k(-G.T @ u))``. The gradient of that exponent is ``h - G @ y``, where y is the mean of the tilted law.
Where y lies in the event, the tangent plane is least at u = 0, which bounds the best exponent from below.
See Boyd and Vandenberghe (2004), section 7.4.2.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxstat.conic.feasibility import proved_infeasible
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats
from cvxstat.distributions import Law
from cvxstat.linalg.arrays import GRADIENT_ROUNDING

ON_FACE = 1e-12  # of a row's terms: a tilted mean that is outside the event by less is in it


class Tilted(NamedTuple):
    """The exponent at the multipliers u, and the means and variances of the entries under that tilt."""

    u: Floats
    value: float
    means: Floats
    variances: Floats


@dataclass(frozen=True)
class Exponent:
    """The event ``G @ z <= h``, whose rows have length 1 or 0, and the law whose standard form z has."""

    law: Law
    G: Floats
    h: Floats

    def at(self, u: Floats) -> Tilted:
        """The value is infinite where the tilted law does not exist."""
        tilt = -(u @ self.G)
        low, high = self.law.slope_range
        if not ((low < tilt) & (tilt < high)).all():
            return Tilted(u, np.inf, np.full(len(tilt), np.nan), np.full(len(tilt), np.nan))
        cumulants = self.law.cumulants(tilt[None])[:3]
        values, means, variances = (np.broadcast_to(one, (1, len(tilt)))[0] for one in cumulants)
        return Tilted(u, float(self.h @ u + values.sum()), means, variances)

    def gradient(self, point: Tilted) -> Floats:
        return self.h - self.G @ point.means

    def gradient_terms(self, point: Tilted) -> Floats:
        """What the gradient adds up, with how far rounding the tilt moves the means."""
        magnitudes = np.abs(self.G)
        return np.abs(self.h) + magnitudes @ (np.abs(point.means) + point.variances * (point.u @ magnitudes))

    def rounding(self, point: Tilted) -> float:
        """The error in the value."""
        return GRADIENT_ROUNDING * float(point.u @ (np.abs(self.h) + np.abs(self.G) @ np.abs(point.means)))

    def lower_bound(self, point: Tilted) -> float:
        gradient = self.gradient(point)
        if not (gradient >= -ON_FACE * self.gradient_terms(point)).all():
            return -np.inf
        return point.value - float(np.abs(gradient) @ point.u) - self.rounding(point)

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
