"""The two bounds, each with its proof."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvxstat.core.types import Floats, Mask
from cvxstat.problems.solution import Solution
from cvxstat.tails.chernoff.model import Exponent, Tilted
from cvxstat.tails.problem import HalfSpaces


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChebyshevBound(Solution):
    """A bound on the chance of leaving a polyhedron, the ellipsoid that proves it, and a law that attains it.

    Attributes
    ----------
    points, probabilities : numpy.ndarray
        The atoms of a law with the given mean and covariance, one in each row, and their masses.
    outside : numpy.ndarray
        Which of them were put on a face or beyond it. Their mass is ``dual_value``, or less under constraints.
    quadratic : numpy.ndarray
        The Q of ``(x, 1) @ Q @ (x, 1)``, which is nowhere negative and at least 1 outside. The bound is its mean.
    center, matrix : numpy.ndarray or None
        That quadratic is below 1 only in the ellipsoid ``(x - center) @ matrix @ (x - center) <= 1``, which lies in the
        polyhedron. They are None if it is nowhere below 1.

    Examples
    --------
    >>> import cvxstat as cs
    >>> worst = cs.chebyshev_bound(0, 1, A=[[1], [-1]], b=2).solve()
    >>> round(worst.bound, 6), worst.matrix.round(6)
    (0.25, array([[0.25]]))
    """

    points: Floats
    probabilities: Floats
    outside: Mask
    quadratic: Floats
    center: Floats | None
    matrix: Floats | None
    _region: HalfSpaces

    @property
    def bound(self) -> float:
        """No law with these moments leaves the polyhedron more often."""
        return self.primal_value

    def to_frame(self) -> pd.DataFrame:
        """The worst law, with a row for each atom."""
        masses = pd.DataFrame({"probability": self.probabilities, "outside": self.outside})
        return pd.concat([pd.DataFrame(self.points, columns=self._region.labels), masses], axis=1)

    def _facts(self) -> dict[str, object]:
        return {"bound": self.bound}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChernoffBound(Solution):
    """Chernoff's bound. ``primal_value`` is its logarithm, which does not underflow.

    Attributes
    ----------
    multipliers : numpy.ndarray or None
        u, with one entry for each row of A: how fast the logarithm rises with that entry of b.
    point : numpy.ndarray or None
        The mean of the law tilted by ``exp(-u @ A @ x)``: without constraints, the likeliest way for the event to
        happen. Both are None where the event has no mass, and the bound is 0.

    Examples
    --------
    >>> import cvxstat as cs
    >>> far = cs.chernoff_bound(cs.Gaussian(), A=[-1, -1], b=-30).solve()
    >>> round(far.primal_value, 6), far.point.round(6)
    (-225.0, array([15., 15.]))
    """

    multipliers: Floats | None
    point: Floats | None
    _region: HalfSpaces
    _exponent: Exponent
    _tilted: Tilted | None

    @property
    def bound(self) -> float:
        """The event's chance is no larger."""
        return float(np.exp(min(self.primal_value, 0)))

    @property
    def gap(self) -> float:
        """``primal_value - dual_value``: the logarithm of how far the bound may exceed Chernoff's best."""
        return 0.0 if self.point is None else self.primal_value - self.dual_value

    def to_frame(self) -> pd.DataFrame:
        """A row for each half-space: its limit, the value of its row at `point`, and its multiplier."""
        A, b, _ = self._region
        if self.point is None:
            return pd.DataFrame({"b": b, "at_point": np.nan, "multiplier": np.nan})
        return pd.DataFrame({"b": b, "at_point": A @ self.point, "multiplier": self.multipliers})

    def _facts(self) -> dict[str, object]:
        return {"bound": self.bound}
