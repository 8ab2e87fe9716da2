"""Which method runs on which problem, and which proposal stands."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.logdet.certificate import Verdict, certify
from cvxstat.logdet.existence.feasibility import require_consistent, require_feasible
from cvxstat.logdet.existence.unbounded import divergence_limit, penalty_suffices, require_bounded, require_no_ray
from cvxstat.logdet.factories.sample import Names
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.logdet.routes.closed_form import clipped
from cvxstat.logdet.routes.coupled import proximal_newton
from cvxstat.logdet.routes.interior import interior_point, interior_suits
from cvxstat.logdet.routes.separable import NEWTON_MARGIN, by_blocks
from cvxstat.logdet.routes.splitting import admm
from cvxstat.logdet.routes.whole import require_conic_memory, through_solver
from cvxstat.logdet.signs import Signs
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.run import Run

ITERATIVE = "ADMM", "interior point", "proximal Newton"
FEW_COUPLED = 60  # entries, up to which Newton's method goes first
MOST_COUPLED = 1300  # entries, up to which it takes over from ADMM
MOST_STAGES = 400  # of ADMM
STAGES_BEFORE_RAY = 12
MOST_NEWTON_STEPS = 150
ADMM_MARGIN = 1e-2  # the share of tol at which ADMM stops
NEAR_ZEROS = 1e-5, 1e-7, 1e-9  # partial correlations that may be a method's error in place of 0


def estimate(
    model: CovarianceModel, signs: Signs, columns: Names, run: Run, start: Floats | None
) -> tuple[Verdict, str]:
    """The best certified proposal, and the name of the method that made it."""
    if run.solver is not None:
        require_conic_memory(model.n, len(model.spectrum.limits), run.solver)
    search = _RouteSearch(model, signs, columns, run)
    verdict, method = _by_named_solver(model, signs, columns, run, search) if run.solver else search.best(start)
    if verdict.evaluation.hides_constants:
        require_consistent(model, signs, run.remaining)
    return verdict, method


def _by_named_solver(
    model: CovarianceModel, signs: Signs, columns: Names, run: Run, search: "_RouteSearch"
) -> tuple[Verdict, str]:
    verdict = _with_exact_zeros(model, certify(model, through_solver(model, run)), run.tol)
    require_bounded(verdict.proposal.precision, search.limit, columns)
    if verdict.error > run.tol and not run.expired:
        if not model.is_separable:
            require_feasible(model, signs, run.remaining)
            require_consistent(model, signs, run.remaining)
        if np.isfinite(search.limit).any():  # a solver cannot tell a far optimum from none, and the default route can
            left = max(run.remaining, 0) if np.isfinite(run.remaining) else None
            _RouteSearch(model, signs, columns, Run(time_limit=left, progress=False)).best(None)
    return verdict, "whole conic problem"


class _RouteSearch:
    """The default route: methods in turn, until one is certified."""

    def __init__(self, model: CovarianceModel, signs: Signs, columns: Names, run: Run) -> None:
        self._model = model
        self._signs = signs
        self._columns = columns
        self._run = run
        self.limit = divergence_limit(model, columns)
        self._start = model.diagonal_guess()

    def best(self, warm: Floats | None) -> tuple[Verdict, str]:
        """The first certified verdict, or else the least bad. `warm` is a covariance to start from."""
        run = self._run
        found = None
        for verdict, method in self._attempts(warm):
            if found is None or verdict.error <= found[0].error:
                found = verdict, method
            if found[0].error <= run.tol or run.expired:
                break
            if method in ITERATIVE and np.isfinite(self.limit).any() and found[0].certificate.dual_value == -np.inf:
                require_no_ray(self._model, self._columns, run.remaining)
        assert found is not None
        return found if self._model.is_separable else (_with_exact_zeros(self._model, found[0], run.tol), found[1])

    def _attempts(self, warm: Floats | None) -> Iterator[tuple[Verdict, str]]:
        model = self._model
        run = self._run
        relaxed = replace(model, spectrum=SpectralBounds(model.n), form=None)
        coupled = len(model.coupled)
        is_attained = np.isinf(self.limit).all()
        if is_attained and not model.slopes.kinked.any() and (closed := clipped(model.Y, model.spectrum)) is not None:
            yield self._judged(closed), "closed form"
        if not coupled or penalty_suffices(model):
            verdict = self._judged(by_blocks(relaxed, warm, run, self.limit))
            yield verdict, "dual Newton"
            warm = verdict.proposal.dual_covariance
        if not model.is_separable:
            require_feasible(model, self._signs, run.remaining)
        if not coupled:
            return
        stream = admm(model, self._start, run)
        if coupled > FEW_COUPLED:
            if not is_attained:  # a pause, in which to look for a ray if there is no bound yet
                yield self._followed(stream, STAGES_BEFORE_RAY, ADMM_MARGIN), "ADMM"
            # Newton's method is the surer, but its cost grows fast, so ADMM gets longer the more is coupled.
            yield self._followed(stream, min(coupled // 4, MOST_STAGES), ADMM_MARGIN), "ADMM"
        # A bound gives Clarabel a dense block for all the entries, however many of them are known zeros.
        conic_size = model.n * (model.n + 1) // 2 if model.spectrum else coupled
        if interior_suits(model):
            yield self._followed(interior_point(model, run), MOST_NEWTON_STEPS, NEWTON_MARGIN), "interior point"
        elif conic_size <= MOST_COUPLED:
            yield self._followed(proximal_newton(model, warm, run), MOST_NEWTON_STEPS, NEWTON_MARGIN), "proximal Newton"
        require_consistent(model, self._signs, run.remaining)
        yield self._followed(stream, MOST_STAGES, ADMM_MARGIN), "ADMM"

    def _judged(self, proposal: PrecisionProposal) -> Verdict:
        require_bounded(proposal.precision, self.limit, self._columns)
        return certify(self._model, proposal)

    def _followed(self, stream: Iterator[PrecisionProposal], most: int, share: float) -> Verdict:
        """The best of the next proposals, up to one within a `share` of the tolerance, or a stall inside it."""
        tol = self._run.tol
        stalls = 0
        best = self._judged(next(stream, PrecisionProposal(self._start)))
        for step in range(most - 1):
            done = best.error <= share * tol or stalls > max(2, step / 2) or self._run.expired
            if done or (proposal := next(stream, None)) is None:
                break
            verdict = self._judged(proposal)
            stalls += best.error <= tol and verdict.error > best.error / 2
            best = verdict if verdict.error <= best.error else best
        return best


def _with_exact_zeros(model: CovarianceModel, verdict: Verdict, tol: float) -> Verdict:
    """The verdict on the same point with exact zeros, if that is as good a proof."""
    for size in NEAR_ZEROS:
        proposal = verdict.proposal.with_exact_zeros(size)
        if np.array_equal(proposal.precision, verdict.proposal.precision):
            break
        cleaned = certify(model, proposal)
        if cleaned.error <= max(verdict.error, ADMM_MARGIN * tol):
            return cleaned
    return verdict
