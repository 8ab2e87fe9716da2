"""The functions that a formula may call: formulaic's, with those replaced that would misread some input."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import exp10

from cvxstat.core.errors import InputError
from cvxstat.data.formulas.formulaic_adapter import TRANSFORMS, State, stateful_transform
from cvxstat.data.formulas.splines import bs, require_spread, s
from cvxstat.data.levels import factorize


@dataclass(frozen=True)
class Declared:
    """The value of ``C(...)`` in a formula: values that are meant as levels, and how to code them.

    formulaic's own hides its arguments in a closure that expands the levels.
    """

    data: Any
    contrasts: Any = None
    levels: Iterable[Any] | None = field(default=None, kw_only=True)
    spans_intercept: bool = field(default=True, kw_only=True)


def hashed(data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False, **more: Any) -> Declared:
    """A factor whose levels are so many buckets of a hash."""
    buckets = np.asarray(TRANSFORMS["hashed"](data, levels, **more))
    return Declared(buckets, contrasts, levels=range(levels), spans_intercept=spans_intercept)


def interaction(*factors: Any) -> pd.Categorical:
    """The combinations of levels that occur, as tuples."""
    columns = [pd.Series(factor.data if isinstance(factor, Declared) else factor) for factor in factors]
    codes, levels = zip(*map(factorize, columns), strict=True)
    combined = np.zeros(len(columns[0]), dtype=np.int64)
    for own_codes, own_levels in zip(codes, levels, strict=True):
        joint = combined * (len(own_levels) + 1) + own_codes
        _, firsts, combined = np.unique(joint, return_index=True, return_inverse=True)
    found = pd.MultiIndex(levels, [own_codes[firsts] for own_codes in codes]).to_flat_index()
    return pd.Categorical.from_codes(np.where(np.min(codes, axis=0) < 0, -1, combined), found)


@stateful_transform
def scale(data: Any, center: Any = True, scale: Any = True, ddof: float = 1, *, _state: State) -> Any:
    """The values less their mean, over their standard deviation, which must not be 0."""
    if not _state and center is True and scale is True:
        require_spread(np.nanmin(data), np.nanmax(data))
    return TRANSFORMS["scale"](data, center, scale, ddof, _state=_state)


@stateful_transform
def standardize(x: Any, center: Any = True, rescale: Any = True, ddof: float = 0, *, _state: State) -> Any:
    """`scale` as patsy spells it."""
    return scale(x, center, rescale, ddof, _state=_state)


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: State) -> Any:
    """Orthogonal polynomials, or `raw` powers."""
    if not _state and not raw:
        require_values(pd.Series(x).nunique(), degree)
    return TRANSFORMS["poly"](x, degree, raw, _state=_state)


def require_values(n_distinct: int, degree: int) -> None:
    """Beyond that degree, an orthogonal polynomial is rounding error scaled up to look like a column."""
    if n_distinct <= degree:
        has = "is constant" if n_distinct == 1 else f"has only {n_distinct} distinct values"
        raise InputError(f"its variable {has}, which does not determine a polynomial of degree {degree}")


def as_number(value: Any) -> Any:
    """Booleans as 0 and 1, for ``+`` and ``-``, which NumPy and pandas would take for *or* and *not*."""
    return value * 1 if getattr(getattr(value, "dtype", None), "kind", "") == "b" else value


FUNCTIONS: dict[str, Any] = TRANSFORMS | {
    "C": Declared,
    "bs": bs,
    "exp10": exp10,  # formulaic's is x**10
    "hashed": hashed,
    "interaction": interaction,
    "pd": pd,
    "poly": poly,
    "s": s,
    "scale": scale,
    "standardize": standardize,
    "_as_number": as_number,
}
