"""A time limit as the long steps of linear algebra see it. They know nothing of the solve that they serve."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_due = ContextVar("due", default=math.inf)


class OutOfTime(Exception):
    """A step that has no partial result was cut short. Whoever sets a `Deadline` catches this."""


class Deadline:
    """Within this context, and in this thread, steps give up after so many `seconds`, whatever an outer one says."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        self._outer = _due.set(time.perf_counter() + self._seconds)

    def __exit__(self, *_: object) -> None:
        _due.reset(self._outer)


def is_overdue() -> bool:
    """Whether an iteration should stop with what it has."""
    return time.perf_counter() >= _due.get()


def require_time() -> None:
    """Raise OutOfTime if the deadline has passed."""
    if is_overdue():
        raise OutOfTime


def none_if_out_of_time(work: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome | None]:
    """The same function, which gives None if a step of it is cut short."""

    @wraps(work)
    def attempt(*arguments: Arguments.args, **named: Arguments.kwargs) -> Outcome | None:
        try:
            return work(*arguments, **named)
        except OutOfTime:
            return None

    return attempt
