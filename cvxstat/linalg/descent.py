"""The backtracking search and the plain Newton loop that every family shares."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from cvxstat.core.types import Floats

Accepted = TypeVar("Accepted")

MOST_HALVINGS = 60
MOST_NEWTON_STEPS = 100
SUFFICIENT_DECREASE = 1e-4  # of the decrease that the slope predicts
RESOLVED = 1e-13  # of a value: a smaller change in it is rounding error


def backtrack(attempt: Callable[[float], Accepted | None], halvings: int = MOST_HALVINGS) -> Accepted | None:
    """What `attempt` gives at the first of the step lengths 1, 1/2, 1/4, … at which it does not give None."""
    for count in range(halvings):
        accepted = attempt(0.5**count)
        if accepted is not None:
            return accepted
    return None


def falls_enough(fall: float, length: float, decrement: float) -> bool:
    """Armijo's rule, for a step whose slope predicts a fall of `decrement` at length 1."""
    return bool(fall >= SUFFICIENT_DECREASE * length * decrement)


class NewtonModel(NamedTuple):
    """A function at one point. `direction` gives the Newton step and its decrement, which can be dear."""

    value: float
    direction: Callable[[], tuple[Floats, float]]


def minimize_by_newton(
    model_at: Callable[[Floats], NewtonModel], start: Floats, tolerance: float, steps: int = MOST_NEWTON_STEPS
) -> Floats:
    """Damped Newton steps on a convex function without constraints, until the decrement is at most `tolerance`."""
    point, model = start, model_at(start)
    for _ in range(steps):
        step, decrement = model.direction()
        if not np.isfinite(decrement):
            break
        if decrement <= tolerance:
            return point + step
        accepted = _damped_step(model_at, point, model.value, step, decrement)
        if accepted is None:
            break
        point, model = accepted
    return point


def _damped_step(
    model_at: Callable[[Floats], NewtonModel], point: Floats, value: float, step: Floats, decrement: float
) -> tuple[Floats, NewtonModel] | None:
    is_unresolved = decrement <= RESOLVED * abs(value)

    def attempt(length: float) -> tuple[Floats, NewtonModel] | None:
        trial = point + length * step
        model = model_at(trial)
        is_accepted = is_unresolved or falls_enough(value - model.value, length, decrement)
        return (trial, model) if is_accepted and np.isfinite(model.value) else None

    return backtrack(attempt)
