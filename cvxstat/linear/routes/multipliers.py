"""A few linear constraints beside kinks and bounds, on a Hessian that is known only by its products.

The constraints become a quadratic penalty, which the active set takes as part of the Hessian, and their multipliers
shift it until they hold. This is the method of multipliers; see Nocedal and Wright (2006), section 17.4.
"""

from dataclasses import replace

import numpy as np

from cvxstat.conic.cones import Zero
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import without_zeros
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.active_set import SLACKNESS, ActiveSet
from cvxstat.linear.routes.newton import newton
from cvxstat.problems.run import Run

MOST_COUPLING = 100  # rows, each of which costs conjugate gradients a step
MOST_SHIFTS = 40
FIRST_STIFFNESS = 1e3  # a row's penalty over the data's curvature along it, if the columns were orthogonal
STIFFER, STIFFEST = 30.0, 1e12  # the factor after a shift that gains too little, and the limit
ENOUGH_GAIN = 0.1  # the share of the worst excess that a shift may leave
HOLDS = 1e-12  # of a row's terms
UNMET = 1e-9  # the same: with more left after all the shifts, the next route takes over


def coupling_rows(prepared: Prepared) -> Indices | None:
    """The rows of the constraints that are no simple bounds; None unless they are few and linear."""
    form, bounds = prepared.restrictions.form, prepared.restrictions.bounds
    if form is None or bounds is None or prepared.penalty_forms or form.n_auxiliary or not form.is_polyhedral:
        return None
    rows = np.setdiff1d(form.entries[0], bounds.rows)
    return rows if 0 < len(rows) <= MOST_COUPLING else None


def by_multipliers(prepared: Prepared, start: Floats | None, run: Run, most_steps: int) -> Candidate:
    """Newton's method, in which each step is a few runs of the active set."""
    theta = prepared.objective.start if start is None else start
    return newton(prepared.smooth, AugmentedLagrangian(prepared, run), theta, run, most_steps)


class AugmentedLagrangian:
    """The `Step`, under ``A θ <= b`` or equalities. It keeps its `prices` and its `stiffness` between calls."""

    def __init__(self, prepared: Prepared, run: Run) -> None:
        form, rows = prepared.restrictions.form, coupling_rows(prepared)
        assert form is not None
        assert rows is not None
        self.rows, self.A, self.b = rows, form.A[rows].toarray(), form.b[rows]
        self.is_equality = form.rows_in(Zero)[rows]
        self.n_rows = form.rows
        self.run = run
        self.prices = np.zeros(len(rows))
        self.stiffness = FIRST_STIFFNESS
        self._inner = ActiveSet(prepared.kinks, prepared.restrictions.bounds, run)
        self._inner.slackness = SLACKNESS

    def contains(self, theta: Floats) -> bool:
        return False

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        assert hessian is not None
        unit_weights = 1 / np.square(self.A / without_zeros(hessian.norms)).sum(axis=1)
        at_theta = self.A @ theta - self.b
        excess, worst = at_theta, np.inf
        for _ in range(MOST_SHIFTS):
            weights = self.stiffness * unit_weights
            held = self.is_equality | (self.prices + weights * excess > 0)
            penalty = Quadratic(root=np.sqrt(weights[held, None]) * self.A[held])
            slope = (self.prices + weights * at_theta)[held] @ self.A[held]
            found = self._inner.minimize(hessian + penalty, gradient + slope, theta, rounding)

            excess = self.A @ found.theta - self.b
            shifted = self.prices + weights * excess
            # A row that was not held had no penalty, so its excess says nothing of its price.
            prices = np.where(self.is_equality, shifted, np.maximum(shifted, 0) * held)
            before, worst = worst, self._worst(excess, found.theta, held)
            if worst <= HOLDS or self.run.expired:
                break
            self.prices = prices
            if worst > ENOUGH_GAIN * before and (held == (self.is_equality | (shifted > 0))).all():
                self.stiffness = min(STIFFER * self.stiffness, STIFFEST)

        sizes = np.abs(found.theta) + np.abs(found.theta).mean()  # a row's own entries may all be on their way to 0
        if self._worst(excess, sizes, held) > UNMET and not self.run.expired:
            return Candidate(theta, is_finished=False)

        multipliers = found.multipliers.copy() if len(found.multipliers) else np.zeros(self.n_rows)
        multipliers[self.rows] = prices
        return replace(found, multipliers=multipliers, is_exact=False)

    def _worst(self, excess: Floats, theta: Floats, held: Mask) -> float:
        """Of the rows that are broken, or held with slack, the largest excess over the row's terms."""
        terms = np.abs(self.A) @ np.abs(theta) + np.abs(self.b)
        errors = np.where(held, np.abs(excess), np.maximum(excess, 0))
        return float((errors / np.where(terms > 0, terms, 1.0)).max())
