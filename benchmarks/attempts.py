"""One instance through one route, and what the solver and the certificate each say of it."""

import os
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import cvxpy as cp
from threadpoolctl import threadpool_limits

import cvxstat as cs
from benchmarks import problems

DEFAULT = "default"
PLAIN = "plain "
FORMS = ("standardised", "plain")


@dataclass(frozen=True)
class Attempt:
    """An instance and a route: "default", a solver's name, or "plain " and a solver's name."""

    problem: str
    size: str
    conditioning: str
    seed: int
    route: str


def plan(
    families: Iterable[str],
    sizes: Iterable[str],
    conditionings: Iterable[str],
    seeds: int,
    solvers: Iterable[str],
    forms: Iterable[str],
) -> list[Attempt]:
    """Every attempt of a selection, once. Problems that are not convex have only their default route."""
    names = [name for name, kind in problems.KINDS.items() if kind.family in families]
    routes = [
        PLAIN + solver if form == "plain" and solver != DEFAULT else solver for form in forms for solver in solvers
    ]
    attempts = (
        Attempt(name, size, conditioning, seed, route)
        for size, seed, name, conditioning, route in product(sizes, range(seeds), names, conditionings, routes)
        if route == DEFAULT or problems.KINDS[name].convex
    )
    return list(dict.fromkeys(attempts))


def perform(attempt: Attempt, tol: float) -> dict[str, Any]:
    """Time an attempt, from the factory's call on. It changes settings of its process, which should be its own."""
    os.environ["RAYON_NUM_THREADS"] = "1"  # Clarabel's threads
    threadpool_limits(1)
    warnings.simplefilter("ignore")  # the row says what they would
    if not _warm_up(attempt, tol):
        return {"status": "unsupported"}
    factory = problems.instance(attempt.problem, attempt.size, attempt.conditioning, attempt.seed)
    cpu, wall = time.process_time(), time.perf_counter()
    try:
        found = _solve(factory, attempt.route, tol)
    except cs.CvxstatError as error:
        found = {"status": "refused", "message": f"{type(error).__name__}: {error}"}
    return found | {"cpu_seconds": time.process_time() - cpu, "wall_seconds": time.perf_counter() - wall}


def _warm_up(attempt: Attempt, tol: float) -> bool:
    """Pay for first calls on a miniature, and say whether the route takes this kind of problem."""
    factory = problems.miniature(attempt.problem)
    try:
        if attempt.route.startswith(PLAIN):
            factory().to_cvxpy().get_problem_data(attempt.route.removeprefix(PLAIN))
        _solve(factory, attempt.route, tol)
    except (cp.SolverError, cs.InputError):
        if attempt.route == DEFAULT:
            raise
        return False
    return True


def _solve(factory: problems.Factory, route: str, tol: float) -> dict[str, Any]:
    if route.startswith(PLAIN):
        return _solve_plainly(factory().to_cvxpy(), route.removeprefix(PLAIN))
    solution = factory().solve(solver=None if route == DEFAULT else route, tol=tol, progress=False)
    fields = ("status", "method", "iterations", "primal_value", "dual_value", "violation")
    return {name: getattr(solution, name) for name in (*fields, "solver_status", "solver_value")}


def _solve_plainly(problem: cp.Problem, solver: str) -> dict[str, Any]:
    """What a user of cvxpy alone would get: their own units, cvxpy's settings, and no certificate."""
    with suppress(cp.SolverError):
        problem.solve(solver=solver)
        claim = {"solver_status": problem.status, "solver_value": float(problem.value)}
        return claim | {"status": "unchecked", "iterations": problem.solver_stats.num_iters}
    return {"status": "unchecked", "solver_status": cp.SOLVER_ERROR}
