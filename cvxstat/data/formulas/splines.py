"""The splines ``bs`` and ``s`` of a formula. Each keeps in `_state` what it has learnt, its `knots` among that."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from scipy.sparse.csgraph import structural_rank

from cvxstat.core.arguments import choice, count, number
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.formulas.formulaic_adapter import State, basis, stateful_transform
from cvxstat.linalg.blocks import row_blocks

CUBIC = 3
IN_CACHE = 2**17  # entries
DEFAULT_BASIS_SIZE = 20
SHIFT_INWARDS = 1 / 8  # of the way to the next knot, as in R
EXTRAPOLATIONS = ("raise", "clip", "na", "zero", "extend")


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Iterable[float] | None = None,
    degree: int = CUBIC,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
    *,
    _state: State,
) -> Any:
    """B-splines with these inner `knots`, or with as many at quantiles of x as give `df` columns."""
    x = np.asarray(x, dtype=float)
    degree = count(degree, "degree", least=0)
    choice(extrapolation, "extrapolation", EXTRAPOLATIONS)
    if not _state:
        finite = x[np.isfinite(x)]
        low = finite.min() if lower_bound is None else lower_bound
        high = finite.max() if upper_bound is None else upper_bound
        require_spread(low, high)
        shares = quantile_shares(df, knots, degree, include_intercept)
        if len(shares):
            inside = finite[(finite >= low) & (finite <= high)]
            knots = np.quantile(inside, shares)
            if are_tied(knots, low, high):
                knots = moved_inside(knots, low, high)
                knots = identified(knots, low, high, degree, distinct_sites(knots, degree, inside))
        _state["knots"] = _all_knots(() if knots is None else knots, low, high, degree)
    all_knots = _state["knots"]
    clipped = np.clip(x, all_knots[0], all_knots[-1])
    is_outside = np.isfinite(x) & (clipped != x)
    if extrapolation == "raise" and is_outside.any():
        raise InputError(
            f"{x[is_outside][0]:g} is beyond the spline's bounds, {all_knots[0]:g} and {all_knots[-1]:g}. "
            "Say how it goes on, with extrapolation='extend' or 'clip'"
        )
    points = np.where(np.isfinite(x), x if extrapolation == "extend" else clipped, all_knots[0])
    values = BSpline.design_matrix(points, all_knots, degree, extrapolate=True).toarray(order="F")
    if extrapolation in ("na", "zero"):
        values[is_outside] = np.nan if extrapolation == "na" else 0.0
    columns = dict(enumerate(_with_gaps(values, x).T))
    return basis({j: column for j, column in columns.items() if j or include_intercept}, include_intercept)


def require_spread(low: float, high: float) -> None:
    """Refuse an empty range."""
    if not low < high:
        raise InputError("its variable is constant" if low == high else "its lower bound is above its upper bound")


def quantile_shares(df: int | None, knots: Iterable[float] | None, degree: int, include_intercept: bool) -> Floats:
    """The probabilities at whose quantiles the inner knots stand, if `df` is given."""
    if df is None:
        return np.zeros(0)
    if knots is not None:
        raise InputError("give df or knots, not both")
    without_knots = degree + bool(include_intercept)
    n_knots = count(df, "df", least=without_knots) - without_knots
    return np.linspace(0, 1, n_knots + 2)[1:-1]


def are_tied(knots: Floats, low: float, high: float) -> bool:
    """Whether any sorted knots equal each other or an end."""
    return not np.diff([low, *knots, high]).all()


def moved_inside(knots: Floats, low: float, high: float) -> Floats:
    """Quantiles with those at an end moved inside, as R's ``bs`` moves them. If all are at the ends, none is left."""
    inner = knots[(knots > low) & (knots < high)]
    if not len(inner):
        return inner
    return np.clip(knots, low + SHIFT_INWARDS * (inner[0] - low), high - SHIFT_INWARDS * (high - inner[-1]))


def distinct_sites(knots: Floats, degree: int, values: Floats) -> Floats:
    """So many distinct values between each two knots that a spline which is 0 at them is 0 at all the `values`."""
    distinct = np.unique(values)
    firsts = np.searchsorted(distinct, [-np.inf, *knots])
    return distinct[np.unique(np.minimum(firsts[:, None] + np.arange(degree + 1), len(distinct) - 1))]


def identified(knots: Floats, low: float, high: float, degree: int, sites: Floats) -> Floats:
    """The knots without those that add nothing at the `sites`, where R would give a coefficient of NA."""

    def rank(inner: Floats) -> int:
        """By Schoenberg and Whitney's theorem, the pattern of zeros decides it."""
        values = BSpline.design_matrix(sites, _all_knots(inner, low, high, degree), degree)
        values.eliminate_zeros()
        return structural_rank(values)

    full_rank = rank(knots)
    for place in reversed(range(len(knots))):
        fewer = np.delete(knots, place)
        if rank(fewer) == full_rank:
            knots = fewer
    return knots


def _all_knots(inner: Iterable[float], low: float, high: float, degree: int) -> Floats:
    inner = np.sort(np.array(list(inner), dtype=float))
    if not ((inner > low) & (inner < high)).all():
        raise InputError(f"its knots must lie between {low:g} and {high:g}, or else give lower_bound and upper_bound")
    return np.pad([low, *inner, high], degree, mode="edge").astype(float)


def _with_gaps(values: Floats, x: Floats) -> Floats:
    """A basis that is missing or infinite where x is, so that such rows are reported."""
    is_gap = ~np.isfinite(x)
    values[is_gap] = x[is_gap, None]
    return values


@stateful_transform
def s(x: Any, *others: Any, k: int = DEFAULT_BASIS_SIZE, strength: float | None = None, _state: State) -> Any:
    """A centred cubic P-spline (Eilers and Marx, 1996) that goes on as a straight line beyond the data.

    Column 0 is x in standard units. The other k − 2 are orthogonal to it and to the constant on the fitted rows, and
    the sum of their squared coefficients is that of the second differences of the B-splines' coefficients.
    """
    if others:
        raise InputError("a surface in two variables is not offered. Write s(x) + s(z), s(x, by=z) or s(x, k=10)")
    if np.asarray(x).dtype.kind not in "iuf" or getattr(x, "dtype", None) == "category":
        raise InputError("a curve needs a number. For a factor write (1 | g), or s(x, by=g)")
    x = np.asarray(x, dtype=float)
    if not _state:
        _state["strength"] = None if strength is None else number(strength, "strength", low=0)
        _state.update(_learn_curve(x[np.isfinite(x)], count(k, "k", least=CUBIC + 1)))
    spline = BSpline(_state["knots"], _state["coefficients"], CUBIC)
    low, high = _state["range"]
    clipped = np.clip(np.where(np.isfinite(x), x, low), low, high)
    values = np.empty((len(x), spline.c.shape[1]), order="F")  # its columns are read one by one
    for rows in row_blocks(*values.shape, IN_CACHE):
        values[rows] = BSpline.design_matrix(clipped[rows], spline.t, CUBIC, extrapolate=True) @ spline.c
    is_beyond = np.isfinite(x) & (clipped != x)
    values[is_beyond] += (x - clipped)[is_beyond, None] * spline(clipped[is_beyond], nu=1)
    return basis(dict(enumerate(_with_gaps(values, x).T)), spans_intercept=False)


def _learn_curve(x: Floats, k: int) -> State:
    """Equally spaced knots, and the coefficients of each column in their B-splines."""
    distinct = np.unique(x)
    low, high = distinct[0], distinct[-1]
    require_spread(low, high)
    if len(distinct) == 2:
        raise InputError("its variable has only two values, so it can only enter as a line")
    k = max(min(k, len(distinct)), CUBIC + 1)
    steps = np.arange(-CUBIC, k + 1) / (k - CUBIC)
    knots = low * (1 - steps) + high * steps  # which meets both ends exactly
    splines = BSpline.design_matrix(x, knots, CUBIC, extrapolate=True)
    line = (knots[2:-2] - x.mean()) / x.std()  # Greville's abscissae reproduce x
    wiggles = np.linalg.pinv(np.diff(np.eye(k), 2, axis=0))
    means = splines.T @ np.ones(len(x)) / len(x)
    slopes = splines.T @ (splines @ line) / len(x)
    wiggles -= means @ wiggles + np.outer(line, slopes @ wiggles)
    return {"knots": knots, "range": (low, high), "coefficients": np.column_stack([line, wiggles])}
