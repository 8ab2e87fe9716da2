"""What a route proposes, and how it says that it cannot."""

from dataclasses import field

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import every

NOTHING = np.zeros(0)


@record
class Candidate:
    """Parameters θ with their dual variables, all in the user's units. The certificate trusts none of it.

    `auxiliary` and `multipliers` belong to the problem's conic form, and `slopes` to its hinges. Each may be empty.
    It `is_exact` if the route has put coefficients on their kinks and bounds, and not merely near them. It
    `is_finished` unless the route ran out of steps.
    """

    theta: Floats
    auxiliary: Floats = field(default_factory=lambda: NOTHING)
    multipliers: Floats = field(default_factory=lambda: NOTHING)
    slopes: Floats = field(default_factory=lambda: NOTHING)
    is_exact: bool = False
    is_finished: bool = True

    @cached_property
    def is_finite(self) -> bool:
        return every(np.isfinite(self.theta))


class Infeasible(Exception):
    """A subproblem had no feasible point. It `held` these hinges, or all. The caller seeks a proof."""

    def __init__(self, held: Indices | None = None) -> None:
        self.held = held


class Unbounded(Exception):
    """A subproblem's objective falls for ever along a `direction` of θ."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction
