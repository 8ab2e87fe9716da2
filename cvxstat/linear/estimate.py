"""From a prepared problem to certified parameters, or to the error that says why there are none."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cvxstat.core.clock import Deadline, OutOfTime
from cvxstat.core.errors import InfeasibleError, NoEstimateError, listed
from cvxstat.core.types import Floats
from cvxstat.likelihoods.parts.scale import ScaleSearch
from cvxstat.linear.candidate import Candidate, Infeasible, Unbounded
from cvxstat.linear.checking import Estimate, checked, with_exact_zeros
from cvxstat.linear.existence import REMEDY, identification
from cvxstat.linear.existence.feasibility import require_feasible
from cvxstat.linear.existence.overlap import Overlap
from cvxstat.linear.existence.questions import require_answer, require_worth_another_route, unless_separated
from cvxstat.linear.model import Model
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.scale import consistent_scale
from cvxstat.linear.routes.table import ROUTES, main_route
from cvxstat.linear.routes.whole_conic import by_named_solver, require_size
from cvxstat.linear.smoothing.strengths import choose_strengths
from cvxstat.linear.written_out import WrittenOut
from cvxstat.problems.run import Run

FULL_PRECISION = 1e-3  # of the error that `optimal` allows by default: with more, the next route is tried too
PATIENCE = 20  # Newton steps, after which it is time to ask whether a minimum exists


@np.errstate(all="ignore")  # steps may leave the domain, and a solver that failed can propose anything
def estimate(prepared: Prepared, run: Run, start: Floats | None = None) -> Estimate:
    """Solve the problem, from the parameters `start` if a neighbouring problem has given some."""
    if prepared.objective.conic_form is not None:
        require_size(prepared, "Use a law as the noise, or fewer rows.")
    with Deadline(run.remaining):
        try:
            identification.require_full_rank(prepared)
            prepared, scale, start = at_outer_parameters(prepared, start, run)
            is_scale_unsettled = scale is not None and run.expired  # time ran out during its search
            found = _by_named_solver(prepared, run) if run.solver else _by_default_routes(prepared, start, run)
            require_answer(found, run)
        except OutOfTime:  # while asking whether there is an estimate
            prepared, _, _ = at_outer_parameters(prepared, start, run)
            return checked(prepared, Candidate(prepared.objective.start), "feasibility check", run).in_doubt()
        except Unbounded as error:
            names = listed(identification.moving_columns(prepared, error.direction))
            raise NoEstimateError(f"The penalty falls for ever along {names}. Change it, {REMEDY}.") from None
        except InfeasibleError:
            _require_loosened_fit(prepared, run)
            raise
    if scale is None:
        return found
    return replace(found.in_doubt() if is_scale_unsettled else found, scale=scale)


def _require_loosened_fit(prepared: Prepared, run: Run) -> None:
    """Raise the InfeasibleError that says how far the likelihood's restrictions are from holding, if there is one."""
    model = prepared.model
    if (loosened := model.likelihood.existence.loosened(model.observations)) is not None:
        with suppress(NoEstimateError):  # the prior identifies what this fit cannot
            own = Run(tol=run.tol, time_limit=max(run.remaining, 0) if run.remaining < np.inf else None, progress=False)
            estimate(Prepared.of(Model(loosened, (), model.columns), prepared.constraints), own)


def at_outer_parameters(
    prepared: Prepared, start: Floats | None, run: Run
) -> tuple[Prepared, float | None, Floats | None]:
    """The problem with its strengths and any scale that moves the estimate found; that scale; and a start."""
    likelihood = prepared.model.likelihood
    pilot = likelihood.pilot() if isinstance(likelihood, ScaleSearch) else None
    if prepared.model.has_open_strengths:
        chosen = choose_strengths(prepared, pilot, start, run)
        if pilot is None:
            return chosen.prepared, None, chosen.theta
        prepared, pilot, start = chosen.prepared, chosen.last.model.likelihood, chosen.theta
    if pilot is None:
        return prepared, None, start
    first = _by_default_routes(prepared.with_likelihood(pilot), start, run)
    return consistent_scale(prepared, first.prepared, first.theta, run)


def _by_named_solver(prepared: Prepared, run: Run) -> Estimate:
    """The solver's answer, judged as it is given."""
    written = WrittenOut.of(prepared)
    Overlap(prepared, run).require()  # or the solver would chase the estimate until it gave up
    try:
        candidate, method = by_named_solver(written.prepared, run)
        candidate = written.back(candidate)
    except Infeasible as error:
        require_feasible(prepared, error.held, run)
        candidate, method = Candidate(prepared.objective.start), "feasibility check"
    return checked(prepared, candidate, method, run)


def _by_default_routes(prepared: Prepared, start: Floats | None, run: Run) -> Estimate:
    """Try the routes in turn, each from the last point, until one reaches full precision."""
    overlap = Overlap(prepared, run)
    best: Estimate | None = None
    for method, propose in _attempts(prepared, run):
        try:
            found = with_exact_zeros(prepared, propose(start), method, run)
        except Infeasible as error:
            if best is None:  # a route's word is no proof, and means nothing once another has found a point
                require_feasible(prepared, error.held, run)
            continue
        except Unbounded:
            if best is None and prepared.penalty_forms and not run.expired:  # only a `Penalty` can fall for ever
                raise
            continue
        found = unless_separated(found, overlap, run)
        if best is None or found.shortfall <= max(best.shortfall, FULL_PRECISION):
            best = found
        is_precise = best.shortfall <= FULL_PRECISION and best.certificate.meets(run.tol)
        if run.expired or (is_precise and found.candidate.is_finished):
            break
        if best is found:
            require_worth_another_route(found, run)
        if found.candidate.is_finite and prepared.smooth.at(found.theta).is_finite:
            start = found.theta
    return best or checked(prepared, Candidate(prepared.objective.start), "feasibility check", run)


def _attempts(prepared: Prepared, run: Run) -> Iterator[tuple[str, Callable[[Floats | None], Candidate]]]:
    """Each attempt's name, and its answer from a start.

    The main route comes twice: it first stops after a few steps, so that a problem with no minimum is soon found out.
    """
    main = main_route(prepared)
    yield main.name, partial(main.propose, prepared, run=run, most_steps=PATIENCE)
    for route in ROUTES:
        if route.applies(prepared):
            yield route.name, partial(route.propose, prepared, run=run)
