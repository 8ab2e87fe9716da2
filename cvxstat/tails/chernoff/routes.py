"""Newton's method on Chernoff's exponent, and the same problem for a named solver."""

from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones.base import positive
from cvxstat.conic.embedding import Embedded
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.types import Floats
from cvxstat.linalg.descent import backtrack, falls_enough
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.problems.run import Run
from cvxstat.tails.chernoff.dual import cumulant_expression
from cvxstat.tails.chernoff.model import Exponent, Tilted

MOST_TILTING_STEPS = 600  # near an edge of the support, a step only doubles the tilt
USUAL_STEPS = 30  # after which the event may be empty
SMALL_DECREMENT = 1e-9  # the exponent cannot show a smaller fall beside its rounding, and the step is safe
FINAL_STEPS = 2  # after which only rounding error changes
TILT_RIDGE = 1e-14  # on a Hessian of unit diagonal, which is singular if there are more rows than variables


class TiltProposal(NamedTuple):
    """A point, and the multipliers of the user's constraints there."""

    point: Tilted
    multipliers: Floats


def by_newton(exponent: Exponent, stated: ConicForm, run: Run) -> TiltProposal | None:
    """The least exponent in the `stated` set. None if the event provably has no mass.

    It starts from 0, which the set may not hold. The first full step enters it.
    """
    count = len(exponent.h)
    signs = ConicForm.inequalities(-sparse.eye_array(count), np.zeros(count))
    subproblem = Subproblem(signs)
    point, multipliers, final_steps = exponent.at(np.zeros(count)), np.zeros(stated.rows), 0
    is_feasible = not stated.rows
    for taken in range(MOST_TILTING_STEPS):
        if final_steps == FINAL_STEPS or run.expired:
            break
        if taken == USUAL_STEPS and exponent.misses_support():
            return None
        run.step()
        gradient, root = exponent.gradient(point), (exponent.G * np.sqrt(point.variances)).T
        sizes = 1 / positive(np.linalg.norm(root, axis=0))
        quadratic = Quadratic(root=root * sizes, diagonal=np.full(count, TILT_RIDGE))
        if stated.rows:
            subproblem = Subproblem(ConicForm.stack(signs, stated.substitute(sparse.diags_array(sizes))))
        found = subproblem.minimize(quadratic, gradient * sizes, point.u / sizes, time_limit=run.remaining)
        step, multipliers = np.maximum(found.x, 0) * sizes - point.u, found.multipliers[count:]
        decrement = -float(gradient @ step)
        is_final = is_feasible and abs(decrement) <= max(SMALL_DECREMENT, exponent.rounding(point))
        must_fall = is_feasible and not is_final
        is_feasible = is_feasible or np.isfinite(exponent.at(point.u + step).value)
        accepted = backtrack(partial(_attempt, exponent, point, step, decrement if must_fall else None))
        if accepted is None:
            break
        point, final_steps = accepted, final_steps + is_final
        if exponent.only_touches_support(point.u):
            return None
    # A tilted mean within the event shows that it is not empty, and costs far less than a linear program.
    is_doubtful = taken <= USUAL_STEPS and not run.expired and not exponent.holds_mean(point)
    return None if is_doubtful and exponent.misses_support() else TiltProposal(point, multipliers)


def _attempt(exponent: Exponent, point: Tilted, step: Floats, decrement: float | None, length: float) -> Tilted | None:
    trial = exponent.at(point.u + length * step)
    falls = decrement is None or falls_enough(point.value - trial.value, length, decrement)
    return trial if falls and np.isfinite(trial.value) else None


def by_named_solver(exponent: Exponent, stated: ConicForm, run: Run) -> Tilted:
    """The solver's multipliers, or 0 if it gives none."""
    u = cp.Variable(len(exponent.h))
    objective = exponent.h @ u + cumulant_expression(exponent.law, -exponent.G.T @ u)
    run.call_solver(
        cp.Problem(cp.Minimize(objective), [u >= 0, *(Embedded(stated, u).constraints if stated.rows else [])])
    )
    return exponent.at(np.zeros(u.size) if u.value is None else np.maximum(np.asarray(u.value), 0))
