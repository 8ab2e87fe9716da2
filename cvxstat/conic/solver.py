"""Sending a whole cvxpy problem to a named solver."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.conic.modeling.internals import KNOWN_SOLVERS, Solver
from cvxstat.core.errors import InputError, listed
from cvxstat.core.waiting import interruptibly

_TIME_OPTION = {"CLARABEL": "time_limit", "SCS": "time_limit_secs", "OSQP": "time_limit", "HIGHS": "time_limit"}
_ACCURACY_OPTIONS = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "SCS": ("eps_abs", "eps_rel"),
    "OSQP": ("eps_abs", "eps_rel"),
    "HIGHS": ("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
    "ECOS": ("abstol", "reltol", "feastol"),
    "CVXOPT": ("abstol", "reltol", "feastol"),
}
_MARGIN = 1e-4  # a solver measures its errors in its own way, so it is asked for this share of tol
_LOOSEST = 1e-6  # a looser tol than this saves a solver little, and its multipliers become too rough to repair
_TIGHTEST = 1e-14  # no solver can do better
_FINEST = {"HIGHS": 1e-10}  # it refuses anything smaller
SHORTEST_LIMIT = 1e-3  # seconds: solvers read a limit of 0 as none
_SCS_INTERRUPTED = -5


@dataclass(frozen=True)
class SolverClaim:
    """What a solver said of its own work. None of it enters a certificate."""

    solver: str
    status: str
    value: float | None
    iterations: int


def installed(solver: Any) -> str | Solver:
    """A cvxpy solver object as it is, or the name of an installed solver in cvxpy's spelling."""
    if isinstance(solver, Solver):
        if solver.name() in cp.settings.SOLVERS:
            raise InputError(f"A solver object needs a name of its own, not {solver.name()!r}: override its name().")
        return solver
    if not isinstance(solver, str) or solver.upper() not in cp.installed_solvers():
        raise InputError(f"solver={solver!r} is not installed. Choose from {listed(cp.installed_solvers(), 99)}.")
    return solver.upper()


def name_of(solver: str | Solver) -> str:
    """The name of a solver, however it was given."""
    return solver if isinstance(solver, str) else solver.name()


def _kind(solver: str | Solver) -> str:
    """The name of cvxpy's own solver whose settings apply: a subclass of its interface takes the same ones."""
    if isinstance(solver, str):
        return solver
    bases = [known.name() for known in KNOWN_SOLVERS if isinstance(solver, type(known))]
    return next(iter(bases), solver.name())


def _settings(kind: str, tol: float, time_limit: float) -> dict[str, Any]:
    accuracy = max(min(tol, _LOOSEST) * _MARGIN, _FINEST.get(kind, _TIGHTEST))
    settings: dict[str, Any] = dict.fromkeys(_ACCURACY_OPTIONS.get(kind, ()), accuracy)
    if kind == "CLARABEL":
        settings["accept_unknown"] = True  # the last iterate is still worth certifying
    if time_limit == np.inf:
        return settings
    seconds = max(time_limit, SHORTEST_LIMIT)
    if kind in _TIME_OPTION:
        return settings | {_TIME_OPTION[kind]: seconds}
    if kind == "SCIPY":
        return settings | {"scipy_options": {"method": "highs", "time_limit": seconds}}
    raise InputError(f"time_limit is not available for {kind}: set its own limit in solver_options.")


def call_solver(
    problem: cp.Problem,
    given: str | Solver,
    *,
    tol: float,
    time_limit: float = np.inf,
    options: Mapping[str, Any] = {},
) -> SolverClaim:
    """Solve `problem` well inside `tol`. Its variables and duals stay None if the solver gives none."""
    solver = name_of(given)
    settings = _settings(_kind(given), tol, time_limit) | dict(options)
    verbose = bool(settings.pop("verbose", False))
    try:
        data, chain, inverse_data = problem.get_problem_data(given, solver_opts=dict(settings))
    except cp.SolverError as error:
        raise InputError(f"solver={solver!r} cannot take this problem. Try 'CLARABEL', or no solver.") from error
    outcome = interruptibly(lambda: chain.solve_via_data(problem, data, False, verbose, settings))
    try:
        raw = outcome.result()
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in Clarabel is no Exception
        if options and isinstance(error, Exception):
            raise InputError(f"{solver} refused solver_options={dict(options)}: {error}") from error
        return SolverClaim(solver, cp.SOLVER_ERROR, None, 0)
    if _kind(given) == "SCS" and raw["info"]["status_val"] == _SCS_INTERRUPTED:
        raise KeyboardInterrupt
    solution = chain.invert(raw, inverse_data)
    present = solution.status in cp.settings.SOLUTION_PRESENT and all(
        np.isfinite(solution.primal_vars[variable.id]).all() for variable in problem.variables()
    )
    if present:
        with np.errstate(all="ignore"):  # cvxpy evaluates the objective, perhaps outside its domain
            problem.unpack(solution)
    value = float(solution.opt_val) if present else None
    return SolverClaim(solver, solution.status, value, int(solution.attr.get(cp.settings.NUM_ITERS) or 0))
