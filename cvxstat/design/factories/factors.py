"""Candidates from the factors of an experiment."""

from collections.abc import Mapping, Sequence
from math import ceil, isclose, prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count, number, require_memory
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.design.factories.mixtures import COUNTLESS, Blends

Axis = tuple[float, float, int] | Floats | pd.Categorical

DIGITS = 14  # significant ones in a level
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
        Components whose shares sum to 1. A dict gives each its ``(low, high)``, and adds the vertices of that
        region, and the centroids of its edges and faces.
    steps : int
        The shares on a mixture's lattice are the multiples of ``1 / steps``.
    **factors
        A tuple of numbers is a range, ``(low, high)`` or ``(low, high, levels)``. A list or an array holds the levels
        themselves. Text makes a category, whose first level is the model's reference.

    Raises
    ------
    InputError
        If the grid is too large to hold. That is known before any of it is built. Also for a tuple such as
        ``(150, 175, 200)``, which could be a range or three levels.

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
    >>> cs.candidates(mixture={"flour": (0.55, 0.8), "water": (0, 1)}, steps=4)
       flour  water
    0  0.550  0.450
    1  0.675  0.325
    2  0.750  0.250
    3  0.800  0.200
    """
    levels = count(levels, "levels", 2)
    steps = count(steps, "steps")
    region = None if mixture is None else Blends.read(mixture, steps)
    given = named_factors("candidates", mapping, factors, region.names if region else ())
    names = [*given, *(region.names if region else ())]
    axes = {name: read_factor(name, value, levels) for name, value in given.items()}
    sizes = [axis[2] if isinstance(axis, tuple) else len(axis) for axis in axes.values()]
    _require_grid_fits(prod(sizes) * (region.lattice_size() if region else 1), len(names))
    blends = region.blends() if region else np.zeros((1, 0))
    sizes.append(len(blends))
    _require_grid_fits(prod(sizes), len(names))
    columns = {}
    for place, (name, axis) in enumerate(axes.items()):
        positions = np.repeat(np.arange(sizes[place]), prod(sizes[place + 1 :]))
        columns[name] = levels_of(axis).take(np.tile(positions, prod(sizes[:place])))
    for name, shares in zip(names[len(axes) :], blends.T, strict=True):
        columns[name] = np.tile(shares, prod(sizes[:-1]))
    return pd.DataFrame(columns, copy=False)


def named_factors(factory: str, mapping: Any, factors: dict[str, Any], others: Sequence[str]) -> dict[str, Any]:
    """Those in a dict and those given by keyword. The `others` are names that are taken."""
    if mapping is not None and not isinstance(mapping, Mapping):
        raise InputError(f"{factory} takes named factors, such as {factory}(kelvin=(300, 400)).")
    names = pd.Index([*(mapping or {}), *factors, *others])
    if names.empty:
        raise InputError(f"Give at least one factor, such as {factory}(kelvin=(300, 400)).")
    if names.has_duplicates:
        raise InputError(f"Give each factor once. Repeated: {listed(names[names.duplicated()])}.")
    return {**(mapping or {}), **factors}


def levels_of(axis: Axis) -> Floats | pd.Categorical:
    """Those that are listed, or the even ones of a range."""
    return evenly(*axis) if isinstance(axis, tuple) else axis


def _require_grid_fits(rows: int, columns: int) -> None:
    rows = min(rows, COUNTLESS)
    what = f"A grid of {'over ' * (rows == COUNTLESS)}{rows:.3g} candidates"
    require_memory(24.0 * rows * columns, what, "Use fewer levels or steps, or region() in place of a grid.")


def read_factor(name: str, value: Any, levels: int) -> Axis:
    """A factor's levels, or the arguments of linspace, which may be too many to build."""
    if isinstance(value, range):
        require_memory(48.0 * len(value), f"Factor {name!r}", "Use fewer levels.")
    if isinstance(value, tuple) and all(isinstance(v, Real) and not isinstance(v, bool) for v in value):
        if len(value) not in (2, 3):
            raise InputError(f"Factor {name!r} must be (low, high) or (low, high, levels). Put levels in a list.")
        low = number(value[0], f"The low end of {name!r}")
        high = number(value[1], f"The high end of {name!r}", low)
        if len(value) == 3 and low > 0 and isclose(value[2] - high, high - low):
            raise InputError(
                f"Factor {name!r} is ambiguous: a tuple is (low, high, number of levels), but these are evenly spaced. "
                f"For the three levels, write [{value[0]}, {value[1]}, {value[2]}]. For a range, write "
                f"numpy.linspace({value[0]}, {value[1]}, {ceil(value[2])})."
            )
        return low, high, count((*value, levels)[2], f"The number of levels in the range {name}={value}", 2)
    unordered = isinstance(value, set | frozenset | Mapping)
    column = pd.Series(list(value) if pd.api.types.is_list_like(value) else [value])
    if unordered or column.empty or not column.map(pd.api.types.is_scalar).all():
        raise InputError(f"Factor {name!r} must be a range (low, high), or a list of levels.")
    if column.isna().any() or column.isin([np.inf, -np.inf]).any() or column.duplicated().any():
        raise InputError(f"The levels of {name!r} must be distinct and finite, and none may be missing.")
    plain = column.dtype.kind in "biuf" and not isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)
    return column.to_numpy() if plain else pd.Categorical(column, categories=column)


def evenly(low: float, high: float, levels: int) -> Floats:
    """Even levels that read 0.3 on a run sheet, not 0.30000000000000004."""
    values = np.linspace(low, high, levels)
    decimals = DIGITS - 1 - int(np.floor(np.log10(max(abs(low), abs(high)))))
    if 0 <= decimals <= MOST_DECIMALS:
        values[1:-1] = values[1:-1].round(decimals) + 0.0  # adding 0 turns -0 into 0
    return values
