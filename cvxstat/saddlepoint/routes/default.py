"""The route of approximate maximum likelihood: Newton's method from one start or several, each inside the support."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cvxstat.conic.subproblem import ConicPoint
from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.types import Floats
from cvxstat.problems.run import Run
from cvxstat.saddlepoint.density.terms import NOISE_SCALE, RandomTerm, row_variances
from cvxstat.saddlepoint.model import ErrorModel
from cvxstat.saddlepoint.routes.constrained import FeasibleSet
from cvxstat.saddlepoint.routes.likelihood import LikelihoodDerivatives, RowLikelihood
from cvxstat.saddlepoint.routes.newton import MOST_STEPS, AMLIterate, Derivatives, SmoothFunction, descend, examine
from cvxstat.saddlepoint.routes.objective import AMLObjective

STARTS = 8
FEW_STARTS = 3  # are enough if they agree, and there are MANY_ROWS for each coefficient
MANY_ROWS = 5
SCATTER = 3.0  # of the further starts, in standard errors
LEADING_TOLERANCE = 0.1  # the tolerance of a fit that only leads to another
SMOOTHINGS = 4.0 ** -np.arange(24)  # deviations of added Gaussian noise, in those of a typical row
STEPS_NEAR_EDGE = 60  # Newton's method crawls along an edge, so it is not given long where there may be one
LEAST_DEVIATION_SHARE = 1e-7  # of a row's deviation at the start: one that has fallen this far is on its way to 0
FARTHEST_SADDLE = 1e6  # times the row's deviation; beyond it, derivatives are mostly rounding error


@dataclass(frozen=True)
class AMLRoute:
    """One solve of `likelihood`, which is the objective's own or the saddle-point version of it."""

    errors: ErrorModel
    objective: AMLObjective
    likelihood: RowLikelihood
    feasible: FeasibleSet
    run: Run

    def solve(self) -> AMLIterate:
        """The best point that the starts lead to."""
        starts = list(self._starts())
        if self.likelihood.is_corrected and len(starts) > 1:
            # The two densities have the same basins, and the saddle point's is far cheaper to search.
            found = self._uncorrected()._best_from(starts)
            starts = [self._with_noise(found.at, self.likelihood.basis.origin[NOISE_SCALE] / 2).x]
        return self._best_from(starts)

    def _best_from(self, starts: list[Floats]) -> AMLIterate:
        p, m = self.likelihood.basis.Q.shape
        tol = self.run.tol
        reached: list[AMLIterate] = []
        misses: list[ConicPoint] = []
        for z in starts:
            end = self._from(self.feasible.nearest(z, self.run))
            if isinstance(end, AMLIterate):
                reached.append(end)
            else:
                misses.append(end)
            agreed = m >= MANY_ROWS * p and len(_lowest(reached, tol)) == len(reached) >= FEW_STARTS
            if agreed or self.run.expired or len(misses) >= FEW_STARTS:
                break
        if not reached:
            raise self._unreachable(misses[0])
        reached = [iterate for iterate in reached if not self._has_collapsed(iterate)]
        if not reached:
            raise NoEstimateError(
                "The noise's scale cannot be estimated: the likelihood grows without bound as it falls to 0, since "
                "some rows can be fitted exactly. Give it, as in cs.Gaussian(scale=1)."
            )
        return min(_lowest(reached, tol), key=lambda iterate: iterate.error)

    def _starts(self) -> Iterator[Floats]:
        """Least squares; then, if the operator's errors have exponential tails, fixed points scattered around it.

        Such errors can explain a far residual in more than one way, and each way is a local optimum.
        """
        basis = self.likelihood.basis
        p, m = basis.Q.shape
        size = basis.T.shape[1]
        yield np.zeros(size)
        if any(np.isfinite(term.law.slope_range).any() for term in self.likelihood.terms[:-1]):
            scatter = np.random.default_rng(0).normal(size=(STARTS - 1, size)) * (SCATTER / np.sqrt(m))
            scatter[:, p:] = 0  # the noise's scale
            yield from scatter

    def _from(self, at: ConicPoint) -> AMLIterate | ConicPoint:
        """The end of the descent from a point; or, if none was found inside the support, the nearest miss."""
        tol = self.run.tol
        for smoothing in SMOOTHINGS:
            if not len(self.likelihood.outside(at.x)):
                break
            found = self._smoothed_fit(at, smoothing * self._deviation(at), LEADING_TOLERANCE * smoothing)
            at = found.at if found else at
        end = self._inside(at)
        if end is None or not self.objective.may_have_edge or self.run.expired:
            return end or at
        if self._touches_edge(end):
            end = replace(end, error=np.inf)
        if end.error <= tol:
            return end
        if self.likelihood.is_corrected:
            # An edge fixes the estimate whatever the density's shape inside, so there is no bias to correct.
            edge = self._uncorrected()._along_edge(at)
            return edge if edge and edge.on_edge and edge.error < end.error else end
        edge = self._along_edge(at)
        return edge if edge and (edge.error < end.error or edge.value < end.value) else end

    def _uncorrected(self) -> "AMLRoute":
        return replace(self, likelihood=replace(self.likelihood, is_corrected=False))

    def _inside(self, at: ConicPoint) -> AMLIterate | None:
        """The descent within the support: on tables first, if the rows share one, and then row by row.

        A table's error falls as the fourth power of its spacing, so a point that suits two tables in turn suits the
        rows. That spares the corrected density its integral in every row.
        """
        tol = self.run.tol
        near = None
        for size in self.likelihood.table_sizes():
            found = self._descend(replace(self.likelihood, table_size=size), at, tol, steps=STEPS_NEAR_EDGE)
            if found is None:
                break
            if near is not None and found.error <= tol and np.linalg.norm(found.at.x - at.x) <= tol:
                return found
            near = found
            at = found.at
        steps = STEPS_NEAR_EDGE if self.objective.may_have_edge else MOST_STEPS
        return self._descend(self.likelihood, at, tol, near, steps)

    def _has_collapsed(self, end: AMLIterate) -> bool:
        """Whether the descent was chasing an infinite density, in rows whose whole variance was falling to 0."""
        if end.error <= self.run.tol or not self.objective.estimates_scale:
            return False
        first = row_variances(self.likelihood.terms, self.likelihood.basis.origin)
        return bool(np.any(self._variances(end.at) < LEAST_DEVIATION_SHARE**2 * first))

    def _touches_edge(self, end: AMLIterate) -> bool:
        assert isinstance(end.expansion, LikelihoodDerivatives)
        return bool(np.max(np.abs(end.expansion.saddle_points) * np.sqrt(self._variances(end.at))) > FARTHEST_SADDLE)

    def _along_edge(self, at: ConicPoint) -> AMLIterate | None:
        """An optimum that may lie on the edge of the support, where a row with one random term keeps its density.

        Added Gaussian noise acts there as the barrier of an interior-point method. Its gradient stands for the edge's
        multipliers, and what it adds to the value for their complementarity, so both count in the error.
        """
        tol = self.run.tol
        deviation = self._deviation(at)
        stages: list[AMLIterate] = []
        for smoothing in SMOOTHINGS[1:]:
            smooth = self._smoothed_fit(at, smoothing * deviation, tol)
            if smooth is None:
                break
            at = smooth.at
            if inside := self._descend(self.likelihood, at, tol, smooth, steps=0):
                error = max(smooth.error, abs(smooth.value - inside.value))
                stages.append(replace(inside, error=error, on_edge=True))
                stalled = smooth.error == error and len(stages) > 2 and error > stages[-2].error > stages[-3].error
                if error <= tol or stalled:
                    break
            if self.run.expired:
                break
        if not stages:
            return None
        best = min(stages, key=lambda stage: stage.error)
        inner = self._descend(self.likelihood, best.at, tol, best, steps=3)  # the optimum may be inside after all
        return inner if inner and inner.error <= tol and not self._touches_edge(inner) else best

    def _variances(self, at: ConicPoint) -> Floats:
        return row_variances(self.likelihood.terms, self.likelihood.basis.parameters(at.x))

    def _deviation(self, at: ConicPoint) -> float:
        """Of a typical row."""
        residuals = self.likelihood.basis.residuals_at(at.x)
        return float(np.sqrt(np.mean(self._variances(at)) or np.mean(residuals**2) or 1.0))

    def _with_noise(self, at: ConicPoint, least: float) -> ConicPoint:
        """The point with an estimated noise scale of `least` or more, since a scale of 0 is always stationary."""
        basis = self.likelihood.basis
        if not self.objective.estimates_scale or abs(basis.parameters(at.x)[NOISE_SCALE]) >= least:
            return at
        return replace(at, x=np.append(at.x[:-1], (least - basis.origin[NOISE_SCALE]) / basis.T[NOISE_SCALE, -1]))

    def _smoothed_fit(self, at: ConicPoint, deviation: float, tol: float) -> AMLIterate | None:
        """The fit with more noise, Gaussian, which has no edge. As that shrinks, the fits enter the support."""
        smoothed = replace(self.likelihood, terms=[*self.likelihood.terms, RandomTerm.gaussian(deviation)])
        return self._descend(smoothed, self._with_noise(at, deviation), tol, steps=STEPS_NEAR_EDGE)

    def _descend(
        self,
        likelihood: RowLikelihood,
        at: ConicPoint,
        tol: float,
        near: AMLIterate | None = None,
        steps: int = MOST_STEPS,
    ) -> AMLIterate | None:
        function = self._with_penalty(likelihood)
        start = examine(function, self.feasible.form, at, near)
        return start and descend(function, self.feasible.form, start, self.run, tol, steps)

    def _with_penalty(self, likelihood: RowLikelihood) -> SmoothFunction:
        if self.objective.penalty is None:
            return likelihood
        A, b = self.objective.penalty_in_z()
        gram = A.T @ A

        def penalized(z: Floats, near: Derivatives | None) -> Derivatives | None:
            if (own := likelihood(z, near)) is None:
                return None
            miss = A @ z - b
            return replace(
                own, value=own.value + miss @ miss / 2, gradient=own.gradient + miss @ A, hessian=own.hessian + gram
            )

        return penalized

    def _unreachable(self, miss: ConicPoint) -> NoEstimateError:
        rows = self.errors.positions(self.likelihood.outside(miss.x))
        cause = "The time limit ran out before any" if self.run.expired else "No"
        return NoEstimateError(
            f"{cause} coefficients were found under which these bounded errors can produce y. The nearest miss leaves "
            f"out the rows at {listed(rows, 6)}. Widen the errors, or take Gaussian noise."
        )


def _lowest(reached: list[AMLIterate], tol: float) -> list[AMLIterate]:
    """Those that share the lowest value, within `tol`."""
    lowest = min((iterate.value for iterate in reached), default=0.0)
    return [iterate for iterate in reached if iterate.value <= lowest + tol]
