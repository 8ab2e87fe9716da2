"""Rows with gaps, by EM (Dempster, Laird and Rubin, 1977; with a penalty, Städler and Bühlmann, 2012).

Each step solves and certifies the ordinary problem for the expected moments. Plain steps crawl where much is missing,
so the moments are extrapolated by Anderson's method, and an extrapolation that raises the objective is taken back.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy import linalg

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.descent import RESOLVED
from cvxstat.logdet.certificate import Verdict
from cvxstat.logdet.factories.sample import SampleMoments, is_semidefinite
from cvxstat.logdet.incomplete import ExpectedMoments
from cvxstat.logdet.matrices import diagonal_unit, ridged_cholesky
from cvxstat.logdet.model import PrecisionProposal
from cvxstat.logdet.routes.anderson import MEMORY, SMALLEST_FLOAT, Anderson
from cvxstat.problems.run import MOST_DISTANCE, Run

MOST_EM_STEPS = 1000
EM_MARGIN = 1e-4  # the share of tol that the squared distance aims for
MOST_IDLE_STEPS = 5  # that do not halve the distance, once it is small enough

# From Y and an earlier answer, to the verdict on the ordinary problem and the name of its route.
Maximisation = Callable[[Floats, PrecisionProposal | None], tuple[Verdict, str]]


@record
class EMStep:
    """The `verdict` of an M-step, the `mean` that goes with it, and the E-step at those two."""

    verdict: Verdict
    method: str
    mean: Floats
    expected: ExpectedMoments

    @property
    def objective(self) -> float:
        """The observed entries' misfit, plus the penalty."""
        return self.verdict.certificate.primal_value - self.verdict.misfit + self.expected.misfit

    def length(self, change: Floats) -> float:
        """The size of a change to the moments, in standard deviations of one whole row."""
        factor = ridged_cholesky(self.verdict.proposal.precision)
        of_mean = change[0] @ factor
        of_covariance = factor.T @ change[1:] @ factor
        return float(np.sqrt(of_mean @ of_mean + linalg.norm(of_covariance) ** 2 / 2))


def expectation_maximisation(
    sample: SampleMoments, maximise: Maximisation, start: PrecisionProposal | None, run: Run
) -> tuple[EMStep, float, bool]:
    """The last step, its estimated distance from the fixed point in standard errors, and whether it is stationary.

    The iteration's state is the mean, stacked on Y.
    """
    rows = sample.incomplete
    assert rows is not None
    assert sample.mean is not None
    n = len(sample.Y)

    def step_at(moments: Floats, near: PrecisionProposal | None) -> EMStep:
        verdict, method = maximise((moments[1:] + moments[1:].T) / 2, near)
        expected = rows.expected(verdict.proposal.precision, moments[0], sample.is_mean_estimated)
        return EMStep(verdict, method, moments[0], expected)

    def extrapolated_step(moments: Floats, last: EMStep) -> EMStep | None:
        if not is_semidefinite(moments[1:]):
            return None
        try:
            step = step_at(moments, last.verdict.proposal)
        except NoEstimateError:  # only a plain step shows that there is none
            return None
        gap = abs(step.verdict.certificate.primal_value - step.verdict.certificate.dual_value)
        allowance = min(gap, run.tol * n) + RESOLVED * (abs(last.objective) + n)
        return step if step.objective <= last.objective + allowance else None

    state = np.vstack([sample.mean, sample.Y])
    if start is not None:
        state = _stacked(rows.expected(start.precision, sample.mean, sample.is_mean_estimated))
    deviations = diagonal_unit(sample.Y)
    unit = np.outer(np.r_[1.0, deviations], deviations)
    acceptable = min(np.sqrt(run.tol * n), MOST_DISTANCE / np.sqrt(len(rows.values)))
    aim = min(np.sqrt(EM_MARGIN * run.tol * n), acceptable / 10)

    step = step_at(state, start)
    history = Anderson()
    slowness = deque([1.0], MEMORY)  # each extrapolation over its plain step
    least = np.inf
    idle = 0
    for _ in range(MOST_EM_STEPS):
        plain = _stacked(step.expected)
        jump = history.next((state / unit).ravel(), ((plain - state) / unit).ravel()).reshape(unit.shape) * unit
        jump[0] = jump[0] if sample.is_mean_estimated else sample.mean
        length = step.length(plain - state)
        slowness.append(step.length(jump - state) / max(length, SMALLEST_FLOAT))
        distance = length * max(1.0, *slowness)
        run.step(distance)
        idle = idle + 1 if least / 2 < distance <= acceptable else 0
        least = least if idle else min(least, distance)
        if distance <= aim or idle > MOST_IDLE_STEPS or run.expired:
            break
        if (following := extrapolated_step(jump, step)) is None:
            history = Anderson()
            state, step = plain, step_at(plain, step.verdict.proposal)
        else:
            state, step = jump, following
    is_stationary = bool(distance <= acceptable) and step.verdict.certificate.meets(run.tol)
    return step, float(distance * np.sqrt(len(rows.values))), is_stationary


def _stacked(moments: ExpectedMoments) -> Floats:
    return np.vstack([moments.mean, moments.Y])
