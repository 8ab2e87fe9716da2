"""The default route: solve on a few candidates, and bring in those that lie outside the ellipsoid."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.certificate import DualBound, bound, check_constraints, partial_scores, with_best_charges
from cvxstat.design.criteria import Eigenvalue
from cvxstat.design.criteria.pooling import WorstCase
from cvxstat.design.information.whitening import moments
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.routes.conic import conic_step, whole_problem
from cvxstat.design.routes.interior import interior_point
from cvxstat.design.routes.quadratic import quadratic_steps
from cvxstat.design.routes.selection import largest, pool_size, shortlist, varied
from cvxstat.design.routes.semidefinite import eigenvalue_steps
from cvxstat.design.routes.start import STRAY_WEIGHT, FirstWorkingSet, padded
from cvxstat.problems.run import Run

NEWTON_GOAL = 1e-10  # the gap at which rounds stop, where Newton's method solves them
CONIC_GOAL = 1e-8  # and where Clarabel does
LOCAL_GOAL = 1e-8  # for one scenario of several, whose optimum is only a yardstick
FIRST_ACCURACY = 1e-2  # early working sets are not worth solving well
LAST_ACCURACY = 1e-15  # on the support itself, steps go on until rounding error stops them
CLEAR_SLACK = 1e-4  # a candidate with more is not about to be used
LEAST_RATIOS = (1, 1e-3, 1e-6, 1e-9)  # of a weight to its slack, at which a candidate counts as used
ENTERING = 6  # candidates in a round, for each term
MOST_ENTERING = 200  # beyond those, to match the number in use
MOST_ROUNDS = 500
MOST_THINNED = 1500  # candidates among which a vertex is sought
THINNING_SECONDS = 2e-9  # per multiplication in that search, which cannot be interrupted


def with_local_optima(model: DesignModel, robust: str, run: Run) -> DesignModel:
    """The model, once it knows the best allowed design for each of its scenarios, which efficiencies refer to."""
    if model.space.n_scenarios == 1:
        return model
    floors, ceilings = np.empty((2, model.space.n_scenarios))
    start = first = FirstWorkingSet.of(model, run)
    for scenario in range(len(floors)):
        local = model.only(scenario)
        proposal, dual = _generate(local, start, min(LOCAL_GOAL, run.tol / 100), run)
        floors[scenario] = dual.loss
        start = first.joined(proposal.chosen[proposal.weights > CLEAR_SLACK])  # the next scenario is often alike
        ceilings[scenario] = local.loss(proposal.chosen, proposal.weights)
    pooling = WorstCase(floors, ceilings) if robust == "worst" else model.pooling
    return replace(model, pooling=pooling, local_floors=floors)


def relax(model: DesignModel, run: Run) -> tuple[ProposedDesign, DualBound]:
    """The optimal weights and their bound, by the route that `run` names."""
    start = FirstWorkingSet.of(model, run)
    goal = min(NEWTON_GOAL, run.tol / 10)
    if not run.solver:
        proposal, dual = _generate(model, start, goal, run)
        return _sparsest(model, start, proposal, dual, run), dual
    proposal = whole_problem(model, model.spectrum(start.chosen, start.weights), run)
    dual = bound(model, proposal)
    if model.loss(proposal.chosen, proposal.weights) - dual.loss > run.tol / 2 and not run.expired:
        # A solver's multipliers are often rougher than its weights, and the verdict is on the weights.
        repaired = _generate(model, start, goal, run)[1]
        dual = max(dual, repaired, key=lambda found: found.loss)
    return proposal, dual


def _takes_newton(model: DesignModel) -> bool:
    """Quadratic steps need a regular M, and the optimum for one combination in one scenario is often singular."""
    is_one_combination = model.criterion.q * model.space.n_scenarios == 1 and not model.criterion.needs_regular
    return model.criterion.is_smooth and not is_one_combination


class Method(NamedTuple):
    """A way to find the best weights on a working set. It gives None if it fails."""

    applies: Callable[[DesignModel], bool]
    solve: Callable[[DesignModel, Indices, Floats, float, Run], ProposedDesign | None]


def _is_on_simplex(model: DesignModel) -> bool:
    return not model.allowed and not model.is_maximin


def _is_plain_eigenvalue(model: DesignModel) -> bool:
    criterion = model.criterion
    return (
        isinstance(criterion, Eigenvalue)
        and criterion.needs_regular
        and model.space.n_scenarios == 1
        and not model.allowed
    )


METHODS = (
    Method(lambda model: _takes_newton(model) and _is_on_simplex(model), interior_point),
    Method(lambda model: _takes_newton(model) and not _is_on_simplex(model), quadratic_steps),
    Method(_is_plain_eigenvalue, eigenvalue_steps),
)


def _solve_on(
    model: DesignModel, start: FirstWorkingSet, chosen: Indices, weights: Floats, accuracy: float, run: Run
) -> ProposedDesign:
    """By the first method that applies and succeeds. The conic solver takes any problem."""
    for method in METHODS:
        if method.applies(model) and (proposal := method.solve(model, chosen, weights, accuracy, run)):
            return proposal
    attainable = model.spectrum(start.chosen, start.weights)
    return conic_step(model, chosen, model.losses(chosen, weights), attainable, run)


def _generate(model: DesignModel, start: FirstWorkingSet, goal: float, run: Run) -> tuple[ProposedDesign, DualBound]:
    """Column generation. Most rounds look only at a pool of candidates, which a pass renews when it runs dry."""
    space = model.space
    pool, chosen, weights = start.pool, start.chosen, start.weights
    by_newton = _takes_newton(model)
    goal = goal if by_newton else max(goal, min(CONIC_GOAL, run.tol / 10))
    finest = goal / 100 if by_newton else goal / 2
    accuracy = FIRST_ACCURACY if any(method.applies(model) for method in METHODS) else finest
    pool_rows = space.rows(pool)
    dropped = np.zeros(0, int)
    for _ in range(MOST_ROUNDS):
        proposal, charges = with_best_charges(model, _solve_on(model, start, chosen, weights, accuracy, run))
        own = partial_scores(model, proposal.factor, charges, chosen, space.rows(chosen))
        level = own.max()
        if run.expired or not level > 0:
            break
        gains = partial_scores(model, proposal.factor, charges, pool, pool_rows) / level - 1
        if gains.max() <= goal and accuracy == finest:
            dual = bound(model, proposal)
            inside = dual.scores[chosen].max()
            if inside >= 1 - goal or dual.loss == -np.inf:
                return proposal, dual
            pool = shortlist(dual.scores, max(pool_size(space.m), len(chosen)), 0.99 * inside)
            pool_rows = space.rows(pool)
            gains = dual.scores[pool] / inside - 1
            del dual
        run.step(gains.max())
        gains[np.isin(pool, chosen) | (gains <= goal / 2)] = 0
        idle = _idle(model, proposal.weights, 1 - own / level)
        in_use = int(np.count_nonzero(~idle))
        entering = varied(pool_rows, gains, max(ENTERING * space.n, min(in_use, MOST_ENTERING)))
        if model.allowed:  # constraints may need many candidates that are alike
            entering = np.r_[entering, largest(gains, min(in_use, int(np.count_nonzero(gains))))]
        # No candidate leaves twice, so the rounds cannot cycle.
        leaving = np.setdiff1d(chosen[idle], np.r_[dropped, start.basis])
        dropped = np.r_[dropped, leaving]
        following = np.union1d(np.setdiff1d(chosen, leaving), pool[entering])
        weights = padded(chosen, proposal.weights, following)
        chosen = following
        accuracy = max(min(gains.max() ** 2 / 10, accuracy), finest)
    return proposal, bound(model, proposal)


def _idle(model: DesignModel, weights: Floats, slacks: Floats) -> Mask:
    """Which candidates can leave. An interior point gives each a weight that falls as its slack grows."""
    if not _is_on_simplex(model):
        return (slacks > CLEAR_SLACK) & (weights < STRAY_WEIGHT)
    return slacks > 10 * weights + CLEAR_SLACK


def _sparsest(
    model: DesignModel, start: FirstWorkingSet, proposal: ProposedDesign, dual: DualBound, run: Run
) -> ProposedDesign:
    """The same optimum with exact zeros: solved again on the fewest candidates that lose nothing."""
    loss = model.loss(proposal.chosen, proposal.weights)
    allowance = min(NEWTON_GOAL / 10 if _takes_newton(model) else CONIC_GOAL, run.tol / 10)
    allowance = max(allowance, min(loss - dual.loss, run.tol / 10) if loss < np.inf else 0)
    strayed = max(_violation(model, proposal), allowance)
    for chosen, weights in _supports(model, proposal, 1 - dual.scores[proposal.chosen], run):
        if model.loss(chosen, weights) < np.inf and not run.expired:
            found = _solve_on(model, start, chosen, weights, LAST_ACCURACY, run)
            kept = model.loss(chosen, found.weights) <= loss + allowance
            if kept and _violation(model, found) <= strayed:
                return found
    return proposal


def _violation(model: DesignModel, proposal: ProposedDesign) -> float:
    beyond_cap = 0.0 if model.allowed.cap is None else proposal.weights.max() - model.allowed.cap
    return max(check_constraints(model, proposal.chosen, proposal.weights).violation, beyond_cap)


def _supports(
    model: DesignModel, proposal: ProposedDesign, slacks: Floats, run: Run
) -> Iterator[tuple[Indices, Floats]]:
    """Guesses at the support, the boldest first, with weights on them."""
    size = 0
    for least_ratio in LEAST_RATIOS:
        used = proposal.weights > least_ratio * np.maximum(slacks, STRAY_WEIGHT)
        if used.sum() == size or run.expired:
            continue
        size = used.sum()
        chosen, weights = proposal.chosen[used], proposal.weights[used]
        entries = size * model.space.n_scenarios * model.space.n**2 / 2
        if size <= MOST_THINNED and entries * size * THINNING_SECONDS < run.remaining:
            # Where the optimum is not unique, a vertex has the same information, and the same constraint values.
            rows = model.allowed.on(chosen).A[:, :size]
            information = moments(model.space.rows(chosen)).mT
            system = np.vstack([*information, np.ones(size), rows[rows.count_nonzero(1) > 0].toarray()])
            if np.linalg.matrix_rank(system) < size:
                vertex = nnls(system, system @ weights, maxiter=30 * size)[0]
                used = vertex > STRAY_WEIGHT
                yield chosen[used], vertex[used] / vertex[used].sum()
        yield chosen, weights / weights.sum()
