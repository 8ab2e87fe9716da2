"""Which method runs on which problem, and which proposal stands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from cvxstat.logdet.certificate import Verdict, certify
from cvxstat.logdet.existence.feasibility import require_feasible
from cvxstat.logdet.existence.unbounded import divergence_limit, penalty_suffices, require_bounded, require_no_ray
from cvxstat.logdet.factories.sample import Names
from cvxstat.logdet.matrices import diagonal_unit
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.logdet.routes.closed_form import clipped
from cvxstat.logdet.routes.coupled import proximal_newton
from cvxstat.logdet.routes.interior import interior_point, interior_suits
from cvxstat.logdet.routes.profile import PROFILE_MARGIN, profiled_descent
from cvxstat.logdet.routes.separable import NEWTON_MARGIN, by_blocks
from cvxstat.logdet.routes.splitting import admm
from cvxstat.logdet.routes.whole import require_conic_memory, through_solver
from cvxstat.logdet.signs import Signs
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.run import Run

FEW_COUPLED = 60  # entries, up to which Newton's method goes first
MOST_COUPLED = 1300  # entries, up to which it takes over from ADMM
MOST_STAGES = 400  # of ADMM
STAGES_BEFORE_RAY = 12
MOST_PROFILE_STAGES = 16
MOST_NEWTON_STEPS = 150
ADMM_MARGIN = 1e-2  # the share of tol at which ADMM stops
NEAR_ZEROS = 1e-5, 1e-7, 1e-9  # partial correlations that may be a method's error in place of 0


def estimate(
    model: CovarianceModel, signs: Signs, columns: Names, run: Run, start: PrecisionProposal | None
) -> tuple[Verdict, str]:
    """The best certified proposal, and the name of the method that made it."""
    if run.solver is not None:
        require_conic_memory(model.n, len(model.spectrum.limits) + (model.latent is not None), run.solver)
    search = _RouteSearch(model, signs, columns, run, start)
    return _by_named_solver(model, signs, columns, run, search) if run.solver else search.best()


def _by_named_solver(
    model: CovarianceModel, signs: Signs, columns: Names, run: Run, search: "_RouteSearch"
) -> tuple[Verdict, str]:
    verdict = _with_exact_zeros(model, certify(model, through_solver(model, run)), run.tol)
    require_bounded(verdict.proposal.precision, search.limit, columns)
    if not verdict.certificate.meets(run.tol) and not run.expired:
        if not model.is_separable:
            require_feasible(model, signs, run.remaining)
        if np.isfinite(search.limit).any():  # a solver cannot tell a far optimum from none, and the default route can
            left = max(run.remaining, 0) if np.isfinite(run.remaining) else None
            _RouteSearch(model, signs, columns, Run(time_limit=left, progress=False)).best()
    return verdict, "whole conic problem"


class _RouteSearch:
    """The default route: those of `ROUTES` that apply, until one is certified. `start` is an earlier answer."""

    def __init__(
        self, model: CovarianceModel, signs: Signs, columns: Names, run: Run, start: PrecisionProposal | None = None
    ) -> None:
        self.model = model
        self.limit = divergence_limit(model, columns)
        self._signs = signs
        self._columns = columns
        self._run = run
        self._start = start
        self._warm = None if start is None else start.dual_covariance
        self._best: Verdict | None = None
        self._admm = admm(model, model.diagonal_guess(), run)  # each of its turns goes on from the last

    def best(self) -> tuple[Verdict, str]:
        """The first certified verdict, or else the least bad, and the name of its route."""
        model = self.model
        run = self._run
        method = ""
        for route in (route for route in ROUTES if route.applies(self)):
            if (verdict := route.attempt(self)) is None:
                continue
            if self._best is None or self._shortfall(verdict) <= self._shortfall(self._best):
                self._best = verdict
                method = route.name
            if self._best.certificate.meets(run.tol) or run.expired:
                break
            if route.may_diverge and not self.is_attained and self._best.certificate.dual_value == -np.inf:
                require_no_ray(model, self._columns, run.remaining)
        assert self._best is not None
        return (self._best if method in EXACTLY_SPARSE else _with_exact_zeros(model, self._best, run.tol)), method

    @property
    def is_attained(self) -> bool:
        """Whether the optimum is sure to be attained."""
        return bool(np.isinf(self.limit).all())

    @property
    def n_coupled(self) -> int:
        return len(self.model.coupled)

    @property
    def may_relax(self) -> bool:
        """Whether the problem without its bounds and constraints is worth solving."""
        return not self.n_coupled or penalty_suffices(self.model)

    @property
    def may_have_low_rank(self) -> bool:
        """Whether L is not 0 in the best answer so far, or else in the earlier one."""
        latest = self._start if self._best is None else self._best.proposal
        return self.model.latent is not None and (latest is None or bool(np.any(latest.low_rank)))

    @property
    def conic_size(self) -> int:
        """A bound gives Clarabel a dense block for all the entries, however many of them are known zeros."""
        n = self.model.n
        return n * (n + 1) // 2 if self.model.spectrum else self.n_coupled

    def closed_form(self) -> Verdict | None:
        proposal = clipped(self.model.Y, self.model.spectrum)
        return None if proposal is None else self._judged(proposal)

    def dual_newton(self) -> Verdict:
        relaxed = replace(self.model, spectrum=SpectralBounds(self.model.n), form=None)
        verdict = self._judged(by_blocks(relaxed, self._warm, self._run, self.limit))
        self._warm = verdict.proposal.dual_covariance
        return verdict

    def proximal_gradient(self) -> Verdict:
        stream = profiled_descent(self.model, None if self._start is None else self._start.sparse, self._run)
        return self._followed(stream, MOST_PROFILE_STAGES, PROFILE_MARGIN)

    def require_feasible(self) -> None:
        require_feasible(self.model, self._signs, self._run.remaining)

    def require_consistent(self) -> None:
        unit = diagonal_unit(self.model.diagonal_guess())
        self._signs.constraints.require_consistent(self._run.remaining, np.outer(unit, unit).ravel())

    def admm(self, stages: int) -> Verdict:
        return self._followed(self._admm, min(stages, MOST_STAGES), ADMM_MARGIN)

    def interior_point(self) -> Verdict:
        return self._followed(interior_point(self.model, self._run), MOST_NEWTON_STEPS, NEWTON_MARGIN)

    def proximal_newton(self) -> Verdict:
        stream = proximal_newton(self.model, self._warm, self._best, self._run)
        return self._followed(stream, MOST_NEWTON_STEPS, NEWTON_MARGIN)

    def _shortfall(self, verdict: Verdict) -> float:
        return verdict.certificate.shortfall(self._run.tol)

    def _judged(self, proposal: PrecisionProposal) -> Verdict:
        require_bounded(proposal.precision, self.limit, self._columns)
        return certify(self.model, proposal)

    def _followed(self, stream: Iterator[PrecisionProposal], most: int, share: float) -> Verdict:
        """The best of the next proposals, up to one within a `share` of the tolerance, or a stall inside it."""
        tol = self._run.tol
        stalls = 0
        best = self._judged(next(stream, PrecisionProposal(self.model.diagonal_guess())))
        for step in range(most - 1):
            least = self._shortfall(best)
            is_enough = least <= 1 and best.certificate.error <= share * tol
            if is_enough or stalls > max(2, step / 2) or self._run.expired or (proposal := next(stream, None)) is None:
                break
            verdict = self._judged(proposal)
            stalls += least <= 1 and self._shortfall(verdict) > least / 2
            best = verdict if self._shortfall(verdict) <= least else best
        return best


@dataclass(frozen=True)
class _CovarianceRoute:
    """An `attempt` gives a verdict or None. One that `may_diverge` is followed by a search for a ray."""

    name: str
    applies: Callable[[_RouteSearch], bool]
    attempt: Callable[[_RouteSearch], Verdict | None]
    may_diverge: bool = True


EXACTLY_SPARSE = "dual Newton", "proximal gradient"
ROUTES = (
    _CovarianceRoute(
        "closed form",
        lambda search: search.is_attained and not search.model.slopes.kinked.any(),
        _RouteSearch.closed_form,
        may_diverge=False,
    ),
    _CovarianceRoute(
        "dual Newton",
        lambda search: search.may_relax and not search.may_have_low_rank,
        _RouteSearch.dual_newton,
        may_diverge=False,
    ),
    _CovarianceRoute(
        "proximal gradient",
        lambda search: search.model.latent is not None and penalty_suffices(search.model),
        _RouteSearch.proximal_gradient,
    ),
    _CovarianceRoute(  # where the last route found no use for L, and was slow for that reason
        "dual Newton",
        lambda search: search.model.latent is not None and search.may_relax and not search.may_have_low_rank,
        _RouteSearch.dual_newton,
    ),
    _CovarianceRoute(
        "proof of infeasibility", lambda search: not search.model.is_separable, _RouteSearch.require_feasible
    ),
    _CovarianceRoute(  # a short turn, after which to look for a ray if there is no bound yet
        "ADMM",
        lambda search: search.n_coupled > FEW_COUPLED and not search.is_attained,
        lambda search: search.admm(STAGES_BEFORE_RAY),
    ),
    _CovarianceRoute(  # Newton's method is the surer, but its cost grows fast, so ADMM gets longer the more is coupled
        "ADMM",
        lambda search: search.n_coupled > FEW_COUPLED,
        lambda search: search.admm(search.n_coupled // 4),
    ),
    _CovarianceRoute(
        "interior point",
        lambda search: search.n_coupled > 0 and interior_suits(search.model),
        _RouteSearch.interior_point,
    ),
    _CovarianceRoute(
        "proximal Newton",
        lambda search: search.n_coupled > 0 and not interior_suits(search.model) and search.conic_size <= MOST_COUPLED,
        _RouteSearch.proximal_newton,
    ),
    _CovarianceRoute(  # which would otherwise be found only after the longest turn
        "proof of a contradiction", lambda search: search.model.form is not None, _RouteSearch.require_consistent
    ),
    _CovarianceRoute("ADMM", lambda search: search.n_coupled > 0, lambda search: search.admm(MOST_STAGES)),
)


def _with_exact_zeros(model: CovarianceModel, verdict: Verdict, tol: float) -> Verdict:
    """The verdict on the same point with exact zeros, if that is as good a proof."""
    for size in NEAR_ZEROS:
        proposal = verdict.proposal.with_exact_zeros(size)
        if np.array_equal(proposal.precision, verdict.proposal.precision):
            break
        cleaned = certify(model, proposal)
        if cleaned.certificate.shortfall(tol) <= max(verdict.certificate.shortfall(tol), ADMM_MARGIN):
            return cleaned
    return verdict
