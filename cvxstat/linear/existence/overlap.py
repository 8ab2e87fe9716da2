"""When to look for separation. Its linear programs are dear, and a loss that curves at its minimum needs none."""

import numpy as np

from cvxstat.core.clock import none_if_out_of_time
from cvxstat.core.types import Floats
from cvxstat.linalg.elimination import SparseCholesky
from cvxstat.linalg.factor import WELL_CONDITIONED, Cholesky
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.existence.optimal_face import coordinates_at, optimal_face
from cvxstat.linear.existence.separation import Separation
from cvxstat.linear.prepared import Prepared
from cvxstat.problems.run import Run

# Of the reference Hessian: with more curvature in every direction, a converged Newton method proves a minimum.
CURVED = 1e-6
FIRM_PRICE = 1e9  # times its rounding error, and so far beyond a conic solver's error too


class Overlap:
    """Whether the data of one problem overlap, so that the likelihood has a maximum."""

    def __init__(self, prepared: Prepared, run: Run) -> None:
        self.prepared = prepared
        self.run = run
        self.may_recede = prepared.objective.may_recede and len(prepared.unconfined) > 0
        self._separation: Separation | None = None

    def _searched(self, theta: Floats | None = None) -> Separation:
        self._separation = self._separation or Separation(self.prepared, self.run)
        self._separation.require_overlap(theta)
        return self._separation

    def require(self) -> None:
        """Raise NoEstimateError if the likelihood rises for ever in a direction that the constraints allow."""
        if self.may_recede:
            self._searched()

    def checked(self, candidate: Candidate, is_certified: bool) -> Candidate:
        """As `require`, if the candidate leaves any doubt. Where constraints hold separated data, it moves to them."""
        if is_certified and self._is_curved(candidate):
            return candidate
        return self._searched(candidate.theta).drifted(candidate)

    def is_in_doubt(self, candidate: Candidate) -> bool:
        """Whether separation could not be ruled out, as when time ran out, so that θ may be no estimate at all."""
        is_undecided = self.run.expired or (self._separation is not None and self._separation.is_undecided)
        return is_undecided and not self._is_curved(candidate)

    @none_if_out_of_time
    def _is_curved(self, candidate: Candidate) -> bool:
        prepared = self.prepared
        free = prepared.unconfined
        tangent = prepared.smooth.at(candidate.theta)
        if not tangent.is_finite:
            return False
        if tangent.rows is not None and prepared.objective.is_surely_curved(tangent.rows, CURVED, free):
            return True
        if len(free) > prepared.objective.rows.greatest_rank:
            return self._is_curved_on_face(candidate, prepared.smooth.hessian_near(tangent))
        surplus = prepared.smooth.hessian_near(tangent).restricted(free).gram
        surplus = surplus - CURVED * prepared.objective.reference_hessian.restricted(free).gram
        if isinstance(surplus, np.ndarray):
            return Cholesky.of(surplus) is not None
        return SparseCholesky.of(surplus).rcond > 0

    def _is_curved_on_face(self, candidate: Candidate, hessian: Quadratic) -> bool:
        """Wide data are flat in most directions, but the loss rises along any that leaves a priced constraint."""
        prepared = self.prepared
        coordinates = coordinates_at(prepared, candidate.theta)
        face = optimal_face(prepared, candidate, coordinates, FIRM_PRICE)
        if face is None or face.shape[1] > prepared.objective.rows.greatest_rank:
            return False
        moves = face.T * coordinates.scales
        surplus = hessian.times_each(moves) - CURVED * prepared.objective.reference_hessian.times_each(moves)
        factor = Cholesky.of(surplus @ moves.T)
        return factor is not None and factor.rcond > WELL_CONDITIONED
