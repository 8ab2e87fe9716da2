"""Steps on the few coefficients that a sparse prior does not hold at 0.

The others are left out until the optimality conditions ask for them, as in Tibshirani and others (2012), "Strong
rules for discarding predictors in lasso-type problems". So the answer is that of the whole problem.
"""

from collections.abc import Callable

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate, Infeasible
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.newton import Step
from cvxstat.problems.run import Run

JOINING_RATIO = 0.95  # of what the prior can hold at 0: an entry with so high a ratio joins before it must
HELD = 1 - 1e-9  # a lower ratio than this is held, whatever the rounding
LEAST_JOINING = 30  # entries in a round, or half as many as are kept already


class Screened:
    """A `Step` made of steps on some entries of θ. `restricted` builds one from their positions and a point."""

    def __init__(self, prepared: Prepared, restricted: Callable[[Indices, Floats], Step], run: Run) -> None:
        self.prepared = prepared
        self.restricted = restricted
        self.run = run
        self._is_kept = ~prepared.may_vanish
        self._step: Step | None = None
        self._last: Candidate | None = None

    def contains(self, theta: Floats) -> bool:
        return self.prepared.form is None and self.prepared.kinks is None and self.prepared.hinges is None

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        if theta[..., ~self._is_kept].any():
            self._is_kept |= np.atleast_2d(theta).any(axis=0)
            self._step = None
        if self._last is None and self.prepared.is_separable and self.prepared.hinges is None:
            self._admit(self.prepared.kkt_ratio(gradient))
        while True:
            self._step = self._step or self.restricted(np.flatnonzero(self._is_kept), theta)
            try:
                self._last = self._step.minimize(hessian, gradient, theta, rounding)
            except Infeasible:
                if self._is_kept.all():
                    raise
                self._admit(JOINING_RATIO + self.prepared.kkt_ratio(gradient))  # the constraints need more of them
                continue
            if self._is_kept.all():
                return self._last
            slope = gradient if hessian is None else gradient + hessian.times_each(self._last.theta - theta)
            kkt_ratio = self.prepared.kkt_ratio(slope + self.prepared.dual_slope(self._last))
            if self.run.expired or not (kkt_ratio[~self._is_kept] > HELD).any():
                return self._last
            self._admit(kkt_ratio)

    def _admit(self, kkt_ratio: Floats) -> None:
        waiting = np.sort(kkt_ratio[~self._is_kept])[::-1]
        count = max(np.count_nonzero(self._is_kept) // 2, LEAST_JOINING)
        threshold = max(waiting[:count].min(initial=np.inf), JOINING_RATIO)
        self._is_kept |= kkt_ratio >= threshold
        self._is_kept |= not self._is_kept.any() and np.arange(len(kkt_ratio)) == np.argmax(kkt_ratio)
        self._step = None
