"""The cones to which cvxpy reduces every convex constraint, one class each."""

from cvxstat.conic.cones.base import TINY, Cone
from cvxstat.conic.cones.exponential import ExponentialCone
from cvxstat.conic.cones.linear import Nonnegative, Zero
from cvxstat.conic.cones.power import Power
from cvxstat.conic.cones.second_order import RotatedSecondOrder, SecondOrder
from cvxstat.conic.cones.semidefinite import Semidefinite

__all__ = [
    "TINY",
    "Cone",
    "ExponentialCone",
    "Nonnegative",
    "Power",
    "RotatedSecondOrder",
    "SecondOrder",
    "Semidefinite",
    "Zero",
]
