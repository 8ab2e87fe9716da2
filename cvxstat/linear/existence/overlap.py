"""When to look for separation. Its linear programs are dear, and a loss that curves at its minimum needs none."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.types import Array
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.linalg.arrays import dense
from cvxstat.linalg.factor import Cholesky, SparseCholesky, Spectrum
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.existence import REMEDY
from cvxstat.linear.existence.identification import moving_columns
from cvxstat.linear.existence.separation import Separation
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.written_out import WrittenOut
from cvxstat.problems.run import Run
from cvxstat.rows.partitioned import Partitioned

CURVED = 1e-6  # of the flat Hessian: with more curvature in every direction, a converged Newton method proves a minimum


class Overlap:
    """Whether the data of one problem overlap, so that the likelihood has a maximum."""

    def __init__(self, prepared: Prepared, run: Run) -> None:
        self.prepared = prepared
        self.run = run

    @cached_property
    def _written(self) -> WrittenOut:
        return WrittenOut.of(self.prepared)

    @cached_property
    def _separation(self) -> Separation:
        return Separation(self._written.prepared, self.run)

    def require(self) -> None:
        """Raise NoEstimateError if the likelihood rises for ever in a direction that the constraints allow."""
        self._separation.require_overlap()

    def checked(self, candidate: Candidate, is_certified: bool) -> Candidate:
        """As `require`, if the candidate leaves any doubt. Where constraints hold separated data, it moves to them."""
        prepared = self.prepared
        if not prepared.objective.may_recede or (is_certified and self._is_curved(candidate.theta)):
            return candidate
        if isinstance(prepared.model.observations, Partitioned):
            if prepared.smooth.at(candidate.theta).is_finite and not self._is_curved(candidate.theta):
                raise self._suspected(candidate.theta)
            return candidate
        self.require()
        whole = replace(candidate, theta=self._written.theta(candidate.theta))
        moved = self._separation.drifted(whole)
        return candidate if moved is whole else self._written.back(moved)

    def _is_curved(self, theta: Array) -> bool:
        prepared = self.prepared
        free = prepared.unconfined
        tangent = prepared.smooth.at(theta)
        if not len(free) or not tangent.is_finite:
            return not len(free)
        surplus = prepared.smooth.hessian_near(tangent).restricted(free).gram
        surplus = surplus - CURVED * prepared.objective.flat.restricted(free).gram
        if isinstance(surplus, np.ndarray):
            return Cholesky.of(surplus) is not None
        return SparseCholesky.of(surplus).rcond > 0

    def _suspected(self, theta: Array) -> NoEstimateError:
        """The linear programs need the rows, so on partitions the flat directions can only be named."""
        prepared = self.prepared
        free = prepared.unconfined
        whitening = Spectrum.of_root(prepared.objective.flat.restricted(free).whole_root).whitening()
        hessian = dense(prepared.smooth.hessian_near(prepared.smooth.at(theta)).restricted(free).gram)
        shares, vectors = np.linalg.eigh(whitening.T @ hessian @ whitening)
        directions = np.zeros((prepared.size, max(np.count_nonzero(shares <= CURVED), 1)))
        directions[free] = whitening @ vectors[:, : directions.shape[1]]
        names = listed(moving_columns(prepared, directions))
        doubt = f"The likelihood is all but flat along {names}, as it is if their values "
        doubt += f"{prepared.model.likelihood.separation}. That cannot be proved"
        return NoEstimateError(str(needs_compute(doubt, f"Drop or merge those columns, {REMEDY} that bounds them. ")))
