"""One call of ``solve``: its settings, clock and progress bar, and the verdict on its certificate."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import Any, Self, TypedDict

import cvxpy as cp
import numpy as np
from tqdm import tqdm

from cvxstat.conic.constraints import Prices
from cvxstat.conic.modeling.expressions import Values
from cvxstat.conic.modeling.internals import Solver
from cvxstat.conic.solver import SolverClaim, call_solver, installed, name_of
from cvxstat.core.arguments import choice, number
from cvxstat.core.errors import AccuracyWarning, InputError
from cvxstat.core.progress import LONG_RUN, progress_bar
from cvxstat.core.records import cached_property, record
from cvxstat.problems.solution import Solution

GIVEN_POINT = "given point"  # the `method` of what ``certify`` returns
MOST_DISTANCE = 0.05  # standard errors, between an optimal estimate and the exact optimum


@record
class Certificate:
    """Values recomputed from the data. `tol` bounds the violation, and the gap in multiples of `gap_unit`.

    `violations` says how far each constraint is broken, by name. `violation` must be at least the largest of them.
    `distance` bounds how many standard errors an estimate is from the optimum, in a family that has them.
    """

    primal_value: float
    dual_value: float
    violation: float
    gap_unit: float
    violations: Mapping[str, float] = field(default_factory=dict)
    distance: float | None = None

    @classmethod
    def of(cls, primal_value: float, dual_value: float, gap_unit: float, *groups: Mapping[str, float]) -> Self:
        """The certificate of named violations. A user's constraint may share its name with one of the model's own."""
        violations: dict[str, float] = {}
        for name, amount in (item for group in groups for item in group.items()):
            violations[name] = float(np.maximum(amount, violations.get(name, 0.0)))
        return cls(primal_value, dual_value, float(np.max([0.0, *violations.values()])), gap_unit, violations)

    @cached_property
    def error(self) -> float:
        """The larger of the violation and the scaled gap. A primal value below the bound counts as a gap too."""
        gap = abs(float(self.primal_value) - float(self.dual_value))
        scaled = gap / float(self.gap_unit) if self.gap_unit > 0 else math.inf
        scaled, violation = scaled if gap else 0.0, float(self.violation)
        return math.inf if math.isnan(scaled + violation) else max(scaled, violation)

    def shortfall(self, tol: float) -> float:
        """The error as a multiple of what "optimal" allows. A distance counts as the gap that goes with it."""
        ratio = (self.distance or 0.0) / MOST_DISTANCE
        return math.inf if math.isnan(ratio) else max(self.error / tol, ratio * ratio)

    def meets(self, tol: float) -> bool:
        """Whether the answer is optimal."""
        return self.shortfall(tol) <= 1


class Conclusion(TypedDict):
    """The fields that every `Solution` has."""

    status: str
    primal_value: float
    dual_value: float
    violation: float
    distance: float | None
    broken: tuple[str, ...]
    duals: dict[str, Any]
    binding: tuple[str, ...]
    method: str
    iterations: int
    solve_time: float
    solver: str | None
    solver_status: str | None
    solver_value: float | None
    _auxiliary: Values
    _imposed: tuple[str, ...]


class Run:
    """The state of one solve, so that problems hold none. Use it as a context manager."""

    def __init__(
        self,
        *,
        solver: str | Solver | None = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        progress: bool | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> None:
        if solver_options is not None and not isinstance(solver_options, Mapping):
            raise InputError(f"solver_options must be a dict, not {type(solver_options).__name__}.")
        if solver_options and solver is None:
            raise InputError("solver_options needs a solver, such as solver='CLARABEL'.")
        self._solver = None if solver is None else installed(solver)
        self.solver = None if self._solver is None else name_of(self._solver)
        self.tol = number(tol, "tol", 0, 1)
        self.iterations = 0
        self._options = dict(solver_options or {})
        self._progress = choice(progress, "progress", (None, True, False))
        self._bar: tqdm | None = None
        self._claim: SolverClaim | None = None
        self._start = time.perf_counter()
        self._limit = np.inf if time_limit is None else number(time_limit, "time_limit", 0, closed=True)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @property
    def remaining(self) -> float:
        return self._limit - self.elapsed

    @property
    def expired(self) -> bool:
        return self._limit < math.inf and self.elapsed >= self._limit

    def step(self, error: float | None = None) -> None:
        """Count one iteration of a route, and show its current error if it has one."""
        self.iterations += 1
        if self._bar is None and (self._progress or (self._progress is None and self.elapsed > LONG_RUN)):
            self._bar = progress_bar(self._progress, desc="solving", unit=" steps", initial=self.iterations - 1)
        if self._bar is not None:
            if error is not None:
                self._bar.set_postfix_str(f"error {error:.1e}", refresh=False)
            self._bar.update()

    def call_solver(
        self, problem: cp.Problem, *, unit: float = 1.0, shift: float = 0.0, link: Callable[[float], float] = float
    ) -> SolverClaim:
        """Send a standardised problem to the named solver. The user's objective is ``unit * link(value) + shift``."""
        assert self._solver is not None
        claim = call_solver(problem, self._solver, tol=self.tol, time_limit=self.remaining, options=self._options)
        self._claim = claim if claim.value is None else replace(claim, value=unit * link(claim.value) + shift)
        self.iterations += claim.iterations
        return self._claim

    def warn_if_inaccurate(self, solution: Solution) -> None:
        """The warning points at whoever called the caller."""
        if solution.status == "inaccurate":
            cause = "The time limit ran out" if self.expired else f"The route ({solution.method}) stopped"
            distance = f", up to {solution.distance:.2g} standard errors away" if solution.distance else ""
            warnings.warn(
                f"{cause} before the answer met tol={self.tol:g}: primal value {solution.primal_value:.8g}, "
                f"dual value {solution.dual_value:.8g}, violation {solution.violation:.2g}{distance}.",
                AccuracyWarning,
                stacklevel=3,
            )

    def conclude(
        self, certificate: Certificate, method: str, prices: Prices | None = None, status: str | None = None
    ) -> Conclusion:
        """The fields of a Solution. `status` is for the two claims that are weaker than "optimal".

        Raises InfeasibleError if the answer leaves a doubt that the priced constraints can hold, and they cannot.
        """
        claim, prices = self._claim, prices or Prices()
        if prices.constraints and prices.at and prices.at.may_conflict(self.tol) and not self.expired:
            prices.constraints.require_consistent(self.remaining, prices.at.sizes)
        imposed = {name: price for name, price in prices.imposed.items() if name not in prices.duals}
        return {
            "status": status or ("optimal" if certificate.meets(self.tol) else "inaccurate"),
            "primal_value": float(certificate.primal_value),
            "dual_value": float(certificate.dual_value),
            "violation": float(certificate.violation),
            "distance": certificate.distance,
            "broken": tuple(name for name, amount in certificate.violations.items() if not amount <= self.tol),
            "duals": prices.duals | imposed,
            "_imposed": tuple(imposed),
            "binding": prices.binding,
            "_auxiliary": prices.auxiliary,
            "method": method,
            "iterations": self.iterations,
            "solve_time": self.elapsed,
            "solver": None if claim is None else claim.solver,
            "solver_status": None if claim is None else claim.status,
            "solver_value": None if claim is None else claim.value,
        }
