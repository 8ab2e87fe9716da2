"""All that is known only as a conic form: the user's constraints, and any `Penalty`."""

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.conic.minorants import Minorant
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.base import Objective
from cvxstat.linear.objectives.sizes import typical_sizes
from cvxstat.linear.terms.base import Plane, Term
from cvxstat.linear.terms.bounds import Bounds
from cvxstat.priors.base import Prior

MULTIPLIER_ROUNDING = 1e-13  # of a column's absolute terms: as far as multipliers can be made to cancel


class ConicTerm(Term):
    """A `form` of the constraints, among which are the simple `bounds`, and then of the penalties.

    Its last `n_penalty_rows` state the conic part of the loss, and the `priors`.
    """

    def __init__(
        self, form: ConicForm, bounds: Bounds | None, n_penalty_rows: int, priors: list[Prior], objective: Objective
    ) -> None:
        self.form = form
        self.bounds = bounds
        self.n_penalty_rows = n_penalty_rows
        self.priors = priors
        self.objective = objective
        self._last: tuple[Floats, float] | None = None  # cvxpy takes milliseconds to evaluate a penalty

    def value(self, theta: Floats) -> float:
        if self._last is None or self._last[0] is not theta:
            loss = 0.0 if self.objective.conic_form is None else self.objective.conic_value(theta)
            self._last = theta, loss + sum(prior.value(theta) for prior in self.priors)
        return self._last[1]

    def measure(self, candidate: Candidate) -> tuple[float, float]:
        """The constraints are no part of this: they are checked in the user's own expressions."""
        form, theta = self.form, candidate.theta
        value = self.value(theta)
        is_inside = np.isfinite(value) and all(prior.contains(theta) for prior in self.priors)
        if is_inside or len(candidate.auxiliary) < form.n_auxiliary:
            return value, 0.0
        # A hair outside a penalty's domain it has no value, but its epigraph does, and the violation says how far.
        point = np.concatenate([theta, candidate.auxiliary])
        sizes = np.maximum(np.abs(point), np.pad(typical_sizes(self.objective), (0, form.n_auxiliary)))
        sizes = np.where(sizes > 0, sizes, 1.0)
        penalties = form.only(np.arange(form.rows) >= form.rows - self.n_penalty_rows)
        return float(form.c @ point) + form.constant, penalties.rescaled(sizes).violation(point / sizes)

    def plane(self, candidate: Candidate) -> "ConicPlane | None":
        """A simple bound that holds exactly is left to the kinks, which can then absorb a slope of either sign."""
        if not len(candidate.multipliers):
            return None
        multipliers = candidate.multipliers.copy()
        if self.bounds is not None:
            multipliers[self.bounds.rows[candidate.theta[self.bounds.positions] == self.bounds.limits]] = 0
        minorant = self.form.minorant(multipliers)
        return None if minorant is None else ConicPlane(self, minorant, candidate.theta)

    def corners(self) -> list[Floats]:
        coefficients = self.objective.rows.layout.coefficients
        zeros = np.full(self.form.n, np.inf)
        touched = self.form.touched()
        zeros[touched[np.isin(touched, coefficients)]] = 0
        return [zeros]


class ConicPlane(Plane):
    """The affine function that multipliers in the dual cones give; see `conic.minorants`."""

    def __init__(self, term: ConicTerm, minorant: Minorant, theta: Floats) -> None:
        form = term.form
        self.term = term
        self.minorant = minorant
        self.theta = theta
        self.slope = minorant.slope
        terms = np.abs(form.c) + form.combined_terms(minorant.multipliers)
        self.rounding = MULTIPLIER_ROUNDING * terms[: form.n]

    def _at(self, theta: Floats) -> float:
        return float(self.minorant.slope @ theta + self.minorant.offset)

    def height(self) -> float:
        return self._at(self.theta)

    def gap(self, point: Candidate) -> float:
        """Here two values do cancel, so what their rounding may hide counts too. The last digits of θ do not."""
        value, _ = self.term.measure(point)
        gap = abs(value - self._at(point.theta)) + EPSILON * abs(value)
        return max(gap - float(np.sum(self.rounding * np.abs(point.theta))), 0.0)
