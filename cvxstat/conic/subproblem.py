"""A quadratic under conic constraints: the step that the default routes take again and again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cvxstat.conic.backends import dual_active_set, interior_point, isotonic, polish, primal_active_set, simplex
from cvxstat.conic.backends.interior_point import CAREFUL, QUICK, ROUGH, USUAL, Effort
from cvxstat.conic.backends.program import FLOOR, Program, Proposal, Status
from cvxstat.conic.cones import Zero
from cvxstat.conic.form import AnyMatrix, ConicForm, by_rows
from cvxstat.conic.minorants import farkas_ray, inconsistent_equalities
from cvxstat.conic.scaling import RowScaling, column_sizes, largest_sizes, smallest_sizes
from cvxstat.conic.squares import Squares
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import compact
from cvxstat.linalg.quadratic import Quadratic

EXACT = 1e-13  # an error in the optimality conditions that is rounding error
ACCURATE = 1e-10  # one that another run of an interior-point solver is unlikely to better
NEARLY_ACCURATE = 1e-8  # the same where the multipliers are far from unique
MANY_AUXILIARY = 50
SOLVED = 1e-6  # one that shows the answer to be on the right scale
LOST = 1e-2  # one that says nothing about which of two points is nearer
SAME_SCALE = 100.0  # the factor within which two sets of sizes are the same to an interior-point solver
RAY = 1e-8  # the relative error allowed in a direction of unboundedness
MOST_EQUALITIES = 2000  # for a dense QR factorisation


@record
class ConicPoint:
    """A proposal. When "infeasible" the multipliers are a Farkas ray; when "unbounded" the point is a direction."""

    status: Status
    x: Floats
    auxiliary: Floats
    multipliers: Floats

    @property
    def point(self) -> Floats:
        return np.concatenate([self.x, self.auxiliary])


class Subproblem:
    """Minimises quadratics plus one conic form, each time starting from the last answer. Threads must not share one.

    The form need not be balanced, but x should have size 1 in the quadratic. `near` is an answer to start from.
    """

    def __init__(self, form: ConicForm, near: ConicPoint | None = None) -> None:
        self.form = form
        self._squares = Squares.of(form)
        self._rest = form if self._squares is None else self._squares.rest
        self._last: Proposal | None = None
        if near is not None:
            rows = slice(None) if self._squares is None else self._squares.kept_rows
            columns = slice(None) if self._squares is None else self._squares.kept_columns
            self._last = Proposal(near.status, near.point[columns], near.multipliers[rows])

    def minimize(
        self, quadratic: Quadratic | None, gradient: Floats, at: Floats, *, time_limit: float = np.inf
    ) -> ConicPoint:
        """Minimise ``gradient @ (x - at) + (x - at) @ H @ (x - at) / 2 + form(x)``, where H is the `quadratic`.

        The answer is in the terms of the form as given. As a rule it meets the optimality conditions to rounding
        error, with simple bounds met exactly and multipliers of exactly 0 on slack rows. It is "infeasible" only if
        its ray has been checked, and "stalled" if no back end came near the optimum.
        """
        program = Program(self._rest, quadratic, gradient, at, self._squares)
        with np.errstate(all="ignore"):  # a back end may diverge, and is then passed over
            found = _Backends(program, self._last, time.perf_counter() + time_limit).run()
        if found.status == "solved":
            self._last = found
        point, multipliers = found.point, found.multipliers
        if self._squares is not None:
            is_ray = found.status in ("infeasible", "unbounded")
            point, multipliers = self._squares.restored(point, multipliers, is_ray=is_ray)
        return ConicPoint(found.status, point[: self.form.n], point[self.form.n :], multipliers)


@dataclass
class _Backends:
    """One pass over the back ends. Each sees the best answer so far, and each answer is polished."""

    program: Program
    earlier: Proposal | None
    deadline: float
    best: Proposal | None = None
    error: float = np.inf
    latest: Proposal | None = None
    scales: list[tuple[Floats, Effort]] = field(default_factory=list)

    def run(self) -> Proposal:
        program = self.program
        if not len(program.origin):  # as when screening keeps no column
            ray = farkas_ray(program.form, program.form.into_dual(-program.form.b))
            if ray is None:
                return Proposal("solved", program.origin, np.zeros(program.form.rows))
            return Proposal("infeasible", program.origin, ray)
        # Many auxiliary variables make the multipliers degenerate, and the last digits dear.
        is_degenerate = program.form.n_auxiliary > MANY_AUXILIARY
        pivoting, again = (ACCURATE, NEARLY_ACCURATE) if is_degenerate else (EXACT, ACCURATE)
        is_small = primal_active_set.suits(program)  # a large linear program is first given to Clarabel
        # Each back end, with the error above which it is worth running.
        plan: list[tuple[Callable[[], Proposal | None], float]] = [
            (self._isotonic, EXACT),
            (self._dual_active_set, EXACT),
            (self._earlier_answer, EXACT),
            (self._simplex if is_small else _skipped, pivoting),
            (self._primal_active_set, pivoting),
            (self._on_natural_scale, NEARLY_ACCURATE if program.has_many_curved_cones else ACCURATE),
            (_skipped if is_small else self._simplex, ACCURATE),
            (self._equalities_alone, ACCURATE),
            (self._primal_active_set, pivoting),
            (self._on_answers_scale, again),
            (self._on_datas_scale, SOLVED),
            (self._on_largest_scale, SOLVED),
            (self._on_smallest_scale, SOLVED),
            (self._on_answers_scale, again),
            (self._primal_active_set, pivoting),
            (self._on_answers_scale, SOLVED),
        ]
        for backend, enough in plan:
            found = backend() if self.error > enough and self._time_left > 0 else None
            if found is None:
                continue
            if found.status == "infeasible":
                ray = farkas_ray(program.form, found.multipliers)
                if ray is not None:
                    return Proposal("infeasible", program.origin, ray)
            elif found.status == "unbounded":
                if _is_unbounded_along(program, found.point):
                    return found
            elif np.isfinite(found.point).all() and np.isfinite(found.multipliers).all():
                self._polish(found)
        if self.best is None:
            return Proposal("stalled", program.origin, np.zeros(program.form.rows))
        return Proposal("solved" if self.error <= SOLVED else "stalled", self.best.point, self.best.multipliers)

    @property
    def _time_left(self) -> float:
        return self.deadline - time.perf_counter()

    def _polish(self, found: Proposal) -> None:
        """On a curved cone, a small error can hide a point with half its digits, so those are always polished."""
        form = self.program.form
        is_new = found is not self.earlier
        if is_new:
            self.latest = found
        if is_new and form.is_polyhedral:
            self._keep(found)
        if self.error > EXACT and polish.suits(form):
            polished = polish.solve(self.program, found, self._time_left)
            if polished is not None:
                self._keep(polished, SOLVED)  # a polish that has not converged may be far from feasible
        # Where the polish fails among many cones, another run of Clarabel would only find the earlier answer again.
        may_stand = is_new or self.program.has_many_curved_cones
        if may_stand and not form.is_polyhedral and self.error > EXACT:
            self._keep(found)

    def _keep(self, found: Proposal, worst: float = np.inf) -> None:
        found = self.program.cleaned(found)
        error = self.program.error(found)
        if error <= min(max(self.error, EXACT), worst):
            self.best = found
            self.error = error

    def _isotonic(self) -> Proposal | None:
        return isotonic.solve(self.program) if isotonic.suits(self.program) else None

    def _dual_active_set(self) -> Proposal | None:
        if not dual_active_set.suits(self.program):
            return None
        multipliers = None if self.earlier is None else self.earlier.multipliers
        return dual_active_set.solve(self.program, multipliers, self._time_left)

    def _simplex(self) -> Proposal | None:
        return simplex.solve(self.program, self._time_left, ACCURATE) if simplex.suits(self.program) else None

    def _earlier_answer(self) -> Proposal | None:
        return self.earlier if self.latest is None else None

    def _primal_active_set(self) -> Proposal | None:
        """It starts from the latest answer of another back end, which is nearly feasible."""
        if self.latest is None or self.latest.status != "solved" or not primal_active_set.suits(self.program):
            return None
        return primal_active_set.solve(self.program, self.latest, self._time_left)

    def _equalities_alone(self) -> Proposal | None:
        form = self.program.form
        if not 0 < form.rows_in(Zero).sum() <= MOST_EQUALITIES:
            return None
        return Proposal("infeasible", self.program.origin, inconsistent_equalities(form))

    def _on_natural_scale(self) -> Proposal | None:
        program = self.program
        if not program.at.any():
            return self._interior_point(program.at, program.sizes, QUICK)
        form = program.form.shifted(program.at)
        return self._interior_point(program.at, column_sizes(form, program.x_sizes(form)), QUICK)

    def _on_datas_scale(self) -> Proposal | None:
        return self._interior_point(self.program.at, column_sizes(self.program.form.shifted(self.program.at)), CAREFUL)

    def _on_smallest_scale(self) -> Proposal | None:
        form = self.program.form
        return self._interior_point(np.zeros(form.n), column_sizes(form, smallest_sizes(form)), CAREFUL)

    def _on_largest_scale(self) -> Proposal | None:
        form = self.program.form.shifted(self.program.at)
        return self._interior_point(self.program.at, column_sizes(form, largest_sizes(form)), CAREFUL)

    def _on_answers_scale(self) -> Proposal | None:
        answer = self.best if self.error < LOST else self.latest
        if answer is None:
            return None
        n = self.program.form.n
        x = answer.point[:n]
        form = self.program.form.shifted(x)
        x_sizes = np.fmin(np.maximum(np.abs(x), self.program.sizes[:n]), self.program.natural_sizes(form))
        sizes = np.maximum(np.abs(answer.point), FLOOR * column_sizes(form, x_sizes))
        sizes[:n] = x_sizes
        return self._interior_point(x, sizes, CAREFUL)

    def _interior_point(self, x: Floats, sizes: Floats, effort: Effort) -> Proposal | None:
        """Clarabel's answer, unless it has already had the problem on this scale."""
        scale = np.log(np.concatenate([sizes, np.maximum(np.abs(x - self.program.at) / sizes[: len(x)], 1)]))
        if any(effort is used and np.abs(scale - other).max() < np.log(SAME_SCALE) for other, used in self.scales):
            return None
        self.scales.append((scale, effort))
        return interior_point.solve(self.program, x, sizes, effort, self._time_left)


def _skipped() -> None:
    return None


def _is_unbounded_along(program: Program, direction: Floats) -> bool:
    form, hessian = program.form, program.hessian
    sizes = np.abs(direction) + FLOOR * program.sizes * np.abs(direction / program.sizes).max()
    change = RowScaling.of(form, form.magnitudes @ sizes).apply(-(form.matrix @ direction))
    is_flat = np.sqrt(hessian.form(direction)) <= RAY * hessian.norms @ sizes
    return bool(is_flat and program.slope(program.origin) @ direction < 0 and form.distance(change) <= RAY)


def rough_minimum(form: ConicForm, time_limit: float = np.inf) -> ConicPoint | None:
    """Where one run of Clarabel ends, on a form in variables of size 1; None if it finds no minimum."""
    origin = np.zeros(form.n)
    program = Program(form, None, origin, origin)
    found = interior_point.solve(program, origin, program.sizes, ROUGH, time_limit)
    if found is None or found.status in ("infeasible", "unbounded"):
        return None
    return ConicPoint("solved", found.point[: form.n], found.point[form.n :], found.multipliers)


def minimize_quadratic(
    P: AnyMatrix | None,
    q: Floats | None,
    form: ConicForm,
    *,
    near: ConicPoint | None = None,
    polish: bool = True,
    time_limit: float = np.inf,
) -> ConicPoint:
    """Minimise ``x @ P @ x / 2 + q @ x + form(x)`` once. `P` and `q` may be None; `near` is an answer to start from.

    Without `polish`, this is Clarabel's own answer to a form that is already balanced. That lies in the middle of the
    optimal face, and its claim of infeasibility is not checked.
    """
    origin = np.zeros(form.n)
    quadratic = None if P is None else Quadratic(P if isinstance(P, np.ndarray) else compact(by_rows(P)))
    gradient = origin if q is None else q
    if polish:
        return Subproblem(form, near).minimize(quadratic, gradient, origin, time_limit=time_limit)
    program = Program(form, quadratic, gradient, origin)
    found = interior_point.solve(program, origin, np.ones(len(program.origin)), USUAL, time_limit)
    found = found or Proposal("stalled", program.origin, np.zeros(form.rows))
    point = np.nan_to_num(found.point)
    return ConicPoint(found.status, point[: form.n], point[form.n :], np.nan_to_num(found.multipliers))
