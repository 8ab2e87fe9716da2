"""The route of approximate maximum likelihood: Newton's method from one start or several, each inside the support."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.run import Run
from cvxstat.core.subproblem import ConicPoint
from cvxstat.core.types import Array
from cvxstat.distributions import Gaussian
from cvxstat.saddlepoint.basis import Basis
from cvxstat.saddlepoint.likelihood import Likelihood, RowExpansion
from cvxstat.saddlepoint.newton import Iterate, Objective, descend, examine
from cvxstat.saddlepoint.operators import ErrorModel
from cvxstat.saddlepoint.region import Region
from cvxstat.saddlepoint.terms import Term, row_variances

STARTS = 8
ROUGH = 0.1  # the tolerance of a fit that only leads to another
BLURS = 4.0 ** -np.arange(16)  # in deviations of a typical row


class Route:
    """One solve. `prior_rows` are those of a Gaussian prior."""

    def __init__(self, errors: ErrorModel, basis: Basis, region: Region, prior_rows: Array | None, run: Run) -> None:
        self._errors, self._region, self._prior_rows, self._run = errors, region, prior_rows, run
        self._likelihood = Likelihood(errors.terms, basis)

    def solve(self) -> Iterate:
        """The best point that the starts lead to, examined on the exact likelihood."""
        found = []
        for z in self._starts():
            found.append(self._from(self._region.nearest(z)))
            if self._run.expired:
                break
        reached = [iterate for iterate in found if isinstance(iterate, Iterate)]
        if not reached:
            raise self._unreachable(found[0])
        lowest = min(iterate.value for iterate in reached)
        return min((it for it in reached if it.value <= lowest + 1e-9 * (1 + abs(lowest))), key=lambda it: it.error)

    def _starts(self) -> Iterator[Array]:
        basis = self._likelihood.basis
        yield np.zeros(basis.T.shape[1])

    def _from(self, at: ConicPoint) -> Iterate | ConicPoint:
        """The end of the descent from a point; or, if none was found inside the support, the nearest miss."""
        exact, tol = self._likelihood, self._run.tol
        for blur in BLURS:
            if not len(exact.outside(at.x)):
                break
            at = self._blurred_fit(at, blur)
        near = None
        if exact.is_worth_tabulating:
            near = self._descend(replace(exact, tabulated=True), at, tol)
        return self._descend(exact, near.at if near else at, tol, near) or at

    def _blurred_fit(self, at: ConicPoint, blur: float) -> ConicPoint:
        """The fit with more noise, Gaussian, which has no edge. As that noise shrinks, the fit enters the support."""
        basis, terms = self._likelihood.basis, self._likelihood.terms
        theta = basis.parameters(at.x)
        deviation = np.sqrt(np.mean(row_variances(terms, theta)) or np.mean(basis.residuals_at(at.x) ** 2) or 1.0)
        fixed = replace(basis, origin=np.append(basis.origin, 1.0), T=np.vstack([basis.T, np.zeros(len(at.x))]))
        extra = Term.of(Gaussian(), [len(theta)], np.full((1, 1), blur * deviation))
        found = self._descend(Likelihood([*terms, extra], fixed), at, ROUGH * blur)
        return found.at if found else at

    def _descend(
        self, likelihood: Likelihood, at: ConicPoint, tol: float, near: Iterate | None = None
    ) -> Iterate | None:
        objective = self._with_prior(likelihood)
        start = examine(objective, self._region.form, at, near)
        return start and descend(objective, self._region.form, start, self._run, tol)

    def _with_prior(self, likelihood: Likelihood) -> Objective:
        if self._prior_rows is None:
            return likelihood
        basis, (p, m) = likelihood.basis, likelihood.basis.Q.shape
        rows = self._prior_rows / np.sqrt(m)
        A, b = rows[:, :p] @ basis.T[:p], rows[:, p] - rows[:, :p] @ basis.origin[:p]
        gram = A.T @ A

        def objective(z: Array, near: RowExpansion | None) -> RowExpansion | None:
            if (own := likelihood(z, near)) is None:
                return None
            miss = A @ z - b
            return replace(
                own, value=own.value + miss @ miss / 2, gradient=own.gradient + miss @ A, hessian=own.hessian + gram
            )

        return objective

    def _unreachable(self, miss: Any) -> NoEstimateError:
        rows = self._errors.positions(self._likelihood.outside(miss.x))
        cause = "The time limit ran out before any" if self._run.expired else "No"
        return NoEstimateError(
            f"{cause} coefficients were found under which these bounded errors can produce y. The nearest miss leaves "
            f"out the rows at {listed(rows, 6)}. Widen the errors, or take Gaussian noise."
        )
