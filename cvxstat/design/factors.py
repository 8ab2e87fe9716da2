"""Candidates from the factors of an experiment."""

from collections.abc import Mapping, Sequence
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count, number, require_memory
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Array
from cvxstat.design.selection import ranges

DIGITS = 14
MOST_DECIMALS = 22  # higher powers of 10 are not exact


def candidates(
    mapping: Mapping[str, Any] | None = None,
    /,
    *,
    levels: int = 5,
    mixture: Sequence[str] | Mapping[str, tuple[float, float]] | None = None,
    steps: int = 10,
    **factors: Any,
) -> pd.DataFrame:
    """Every combination of the factors' levels, as a frame for `optimal_design`.

    Parameters
    ----------
    mapping : dict, optional
        Factors whose names are not Python identifiers, or are those of other arguments.
    levels : int
        The number of evenly spaced levels of a range that gives none.
    mixture : list of str, or dict, optional
        Components whose shares sum to 1. A dict gives each its ``(low, high)``.
    steps : int
        The shares of a mixture are the multiples of ``1 / steps``.
    **factors
        A tuple of numbers is a range, ``(low, high)`` or ``(low, high, levels)``. A list or an array holds the levels
        themselves. Text makes a category, whose first level is the model's reference.

    Raises
    ------
    InputError
        If the grid is too large to hold. That is known before any of it is built.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.candidates(kelvin=(300, 400, 3), catalyst=["Pt", "Ni"])
       kelvin catalyst
    0   300.0       Pt
    1   300.0       Ni
    2   350.0       Pt
    3   350.0       Ni
    4   400.0       Pt
    5   400.0       Ni
    >>> cs.candidates(mixture={"flour": (0.5, 1), "water": (0.25, 1), "fat": (0, 1)}, steps=4)
       flour  water   fat
    0   0.50   0.25  0.25
    1   0.50   0.50  0.00
    2   0.75   0.25  0.00
    """
    if mapping is not None and not isinstance(mapping, Mapping):
        raise InputError("candidates takes named factors, such as candidates(kelvin=(300, 400)).")
    levels, steps = count(levels, "levels", 2), count(steps, "steps")
    given, bounds = [*(mapping or {}).items(), *factors.items()], _components(mixture, steps)
    names = pd.Index([name for name, _ in [*given, *bounds]])
    if names.empty:
        raise InputError("Give at least one factor, such as candidates(kelvin=(300, 400)).")
    if names.has_duplicates:
        raise InputError(f"Give each factor once. Repeated: {listed(names[names.duplicated()])}.")
    axes = {name: _axis(name, value, levels) for name, value in given}
    sizes = [axis[2] if isinstance(axis, tuple) else len(axis) for axis in axes.values()]
    low, high = np.array([limits for _, limits in bounds], int).reshape(-1, 2).T
    sizes.append(_count_blends(low, high, steps) if bounds else 1)
    rows = min(prod(sizes), 10**30)
    what = f"A grid of {'over ' * (rows == 10**30)}{rows:.3g} candidates"
    require_memory(24.0 * rows * len(names), what, "Use fewer levels or steps, or a random sample of the region.")
    columns = {}
    for place, (name, axis) in enumerate(axes.items()):
        values = _evenly(*axis) if isinstance(axis, tuple) else axis
        columns[name] = values[
            np.tile(np.repeat(np.arange(sizes[place]), prod(sizes[place + 1 :])), prod(sizes[:place]))
        ]
    for (name, _), shares in zip(bounds, _blends(low, high, steps).T, strict=True):
        columns[name] = np.tile(shares / steps, prod(sizes[:-1]))
    return pd.DataFrame(columns, copy=False)


def _axis(name: str, value: Any, levels: int) -> Any:
    """A factor's levels, or the arguments of linspace, which may be too many to build."""
    if isinstance(value, range):
        require_memory(48.0 * len(value), f"Factor {name!r}", "Use fewer levels.")
    if isinstance(value, tuple) and all(isinstance(v, Real) and not isinstance(v, bool) for v in value):
        if len(value) not in (2, 3):
            raise InputError(f"Factor {name!r} must be (low, high) or (low, high, levels). Put levels in a list.")
        low = number(value[0], f"The low end of {name!r}")
        high = number(value[1], f"The high end of {name!r}", low)
        return low, high, count((*value, levels)[2], f"The number of levels in the range {name}={value}", 2)
    unordered = isinstance(value, set | frozenset | Mapping)
    column = pd.Series(list(value) if pd.api.types.is_list_like(value) else [value])
    if unordered or column.empty or not column.map(pd.api.types.is_scalar).all():
        raise InputError(f"Factor {name!r} must be a range (low, high), or a list of levels.")
    if column.isna().any() or column.isin([np.inf, -np.inf]).any() or column.duplicated().any():
        raise InputError(f"The levels of {name!r} must be distinct and finite, and none may be missing.")
    plain = column.dtype.kind in "biuf" and not isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)
    return column.to_numpy() if plain else pd.Categorical(column, categories=column)


def _evenly(low: float, high: float, levels: int) -> Array:
    """Even levels that read 0.3 on a run sheet, not 0.30000000000000004."""
    values = np.linspace(low, high, levels)
    decimals = DIGITS - 1 - int(np.floor(np.log10(max(abs(low), abs(high)))))
    if 0 <= decimals <= MOST_DECIMALS:
        values[1:-1] = values[1:-1].round(decimals) + 0.0  # adding 0 turns -0 into 0
    return values


def _components(mixture: Any, steps: int) -> list[tuple[str, tuple[int, int]]]:
    """Each component's name, and its least and most steps."""
    if mixture is None:
        return []
    if not pd.api.types.is_list_like(mixture, allow_sets=False) or len(mixture) < 2:
        raise InputError("mixture must be a list of two or more names, or a dict from names to (low, high).")
    components = []
    for name in mixture:
        limits = mixture[name] if isinstance(mixture, Mapping) else (0, 1)
        if not isinstance(limits, tuple | list) or len(limits) != 2:
            raise InputError(f"Component {name!r} of the mixture must have bounds (low, high), not {limits!r}.")
        low, high = (number(limit, f"A bound of {name!r}", 0, 1, closed=True) * steps for limit in limits)
        components.append((name, (int(np.ceil(low - 1e-9)), int(np.floor(high + 1e-9)))))
    return components


def _count_blends(low: Array, high: Array, steps: int) -> int:
    if (low > high).any() or not low.sum() <= steps <= high.sum():
        raise InputError(f"No mixture in multiples of 1/{steps} lies within the bounds. Widen them, or change steps.")
    require_memory(48.0 * steps, f"A mixture in {steps} steps", "Use fewer steps.")
    ways = np.r_[1.0, np.zeros(steps - low.sum())]  # to spend each amount on the components so far
    for room in high - low:
        totals = np.cumsum(ways)
        ways = np.minimum(totals - np.r_[np.zeros(room + 1), totals][: len(ways)], 1e30)
    return int(ways[-1]) if ways.max() < 1e30 else 10**30


def _blends(low: Array, high: Array, steps: int) -> Array:
    """All whole vectors within the bounds that sum to `steps`."""
    blends = np.zeros((1, 0), int)
    for j in range(len(low)):
        left = steps - blends.sum(axis=1)
        least, most = np.maximum(low[j], left - high[j + 1 :].sum()), np.minimum(high[j], left - low[j + 1 :].sum())
        parents, values = ranges(least, most + 1)
        blends = np.column_stack([blends[parents], values])
    return blends
