"""Checks on scalar arguments and on the memory that a request would need."""

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.memory import memory_limit
from cvxstat.core.types import Seed

Option = TypeVar("Option")

SURELY_FITS = 2**22  # bytes: so little that asking the system would cost more than the work


def number(value: Any, argument: str, low: float = -np.inf, high: float = np.inf, *, closed: bool = False) -> float:
    """A finite real number between `low` and `high`, which count as allowed when `closed`."""
    if isinstance(value, float | Real) and not isinstance(value, bool):
        real = float(value)
        if math.isfinite(real) and (low <= real <= high if closed else low < real < high):
            return real
    left = "[" if closed and low > -np.inf else "("
    right = "]" if closed and high < np.inf else ")"
    raise InputError(f"{argument} must be a number in {left}{low:g}, {high:g}{right}, not {value!r}.")


def count(value: Any, argument: str, least: int = 1) -> int:
    """A whole number of at least `least`."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < least:
        raise InputError(f"{argument} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def choice(value: Any, argument: str, allowed: Collection[Option]) -> Option:
    """One of the `allowed` values."""
    if value is None or isinstance(value, str) or np.isscalar(value):
        for option in allowed:
            if option == value:
                return option
    raise InputError(f"{argument} must be one of {listed(allowed)}, not {value!r}.")


def generator(rng: Seed) -> np.random.Generator:
    """The Generator for a seed, or the Generator itself."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a seed or a numpy.random.Generator, not {rng!r}.") from error


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse work of `size` bytes that would take more than half of the memory that this process may use."""
    if size < SURELY_FITS:
        return
    total = memory_limit()
    if size > total / 2:
        raise InputError(
            f"{what} would need about {size / 2**30:,.1f} GiB of memory, "
            f"over half of the {total / 2**30:,.1f} GiB that this process may use. {advice}"
        )


def require_extra(module: str, package: str, purpose: str) -> ModuleType:
    """Import a module of an optional dependency, or say how to install that."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {package}. Install it with: python -m pip install {package}", name=module
        ) from error
