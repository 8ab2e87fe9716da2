"""Ways in which covariates are recorded. Each says where the true value can lie, given the recorded one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.data.tables import read_array
from cvxstat.distributions import Exponential, Uniform
from cvxstat.saddlepoint.calibration.grid import COMMON, MOST_OFF_GRID, Banding, Grid, off_grid, read_grid, refuse
from cvxstat.saddlepoint.calibration.stated import StatedErrors
from cvxstat.saddlepoint.factories.by_column import ByColumn

FEWEST_BANDS = 3  # two edges between them fix a density's centre and its spread
AT_LIMIT = 1e-7  # relative: the error of single precision
QUANTILES = (0.05, 0.2, 0.5, 0.8, 0.95)  # of the exact values, through which a clipped variable's density goes
PILE = 4  # times as many rows as each of the next few values has
SHORT_OF_LIMIT = 0.5  # of the column's range: a pile that is further from an unused limit has some other cause
BESIDE_LIMIT = 0.01  # the same, where the limit itself is in use


@dataclass
class Records:
    """What the operators say of the variables, by name. `steps` has every `Rounded` one, and 0 for the exact."""

    stated: list[StatedErrors] = field(default_factory=list)
    grids: dict[str, Grid] = field(default_factory=dict)
    bandings: dict[str, Banding] = field(default_factory=dict)
    steps: dict[str, float] = field(default_factory=dict)
    at_limit: dict[str, Mask] = field(default_factory=dict)  # each one's rows at a limit or in an open band

    @property
    def uncertain(self) -> list[str]:
        return [*(name for errors in self.stated for name in errors.uncertain), *self.grids, *self.bandings]


class Recording(ABC):
    """A way of recording."""

    @abstractmethod
    def _read(self, H: Floats, names: Sequence[str], records: Records) -> None:
        """Check the recorded values, rows × names, and add what they say to `records`."""


class Rounded(Recording):
    """Covariates that were rounded to the nearest multiple of a step.

    The true value lies in the cell ``H ± step / 2``. Its density there is not flat, since that of the covariates slopes
    across the cell, and a flat cell (``Uniform(half_width=step / 2)``) is biased by about as much as least squares.
    So its mean within the cell is estimated, from the counts of the neighbouring cells and from the rest of the row.
    Standard errors include the uncertainty of those means.

    Parameters
    ----------
    step : float, or one for each column, optional
        0 marks an exact column. By default each column's step is the largest that divides the differences of its
        values, and the fit reports it in ``steps``. A continuous or two-valued column is then exact, and one of a few
        unevenly spaced values is refused: see `Banded`.
    bounds : (low, high), optional
        Limits of the true values, each a number, one for each column, or None. They cut the end cells.

    Examples
    --------
    >>> import cvxstat as cs
    >>> H = [1200, 1500, 1500, 1900, 2400, 1700]
    >>> y = [135, 160, 171, 209, 262, 190]
    >>> cs.aml(H, y, operator=cs.Rounded(), noise=cs.Gaussian(scale=2)).solve().steps
    {'x0': 100.0}
    """

    def __init__(self, step: Any = None, bounds: Any = None) -> None:
        self.step = None if step is None else ByColumn(step, "The step of Rounded", least=0)
        try:
            low, high = (None, None) if bounds is None else bounds
        except (TypeError, ValueError) as error:
            raise InputError(f"The bounds of Rounded must be a pair (low, high), not {bounds!r}.") from error
        ends = (-np.inf if low is None else low, np.inf if high is None else high)
        self.bounds = tuple(ByColumn(end, "A bound of Rounded") for end in ends)

    def _read(self, H: Floats, names: Sequence[str], records: Records) -> None:
        steps = [None] * len(names) if self.step is None else self.step.on(names).tolist()
        lows, highs = (end.on(names).tolist() for end in self.bounds)
        flat = {}
        for column, name, given, low, high in zip(H.T, names, steps, lows, highs, strict=True):
            grid = read_grid(column, name, given, low, high)
            records.steps[name] = grid.step if isinstance(grid, Grid) else grid
            if isinstance(grid, Grid):
                records.grids[name] = grid
            elif grid:
                flat[name] = [grid / 2]
        if flat:
            half_widths = np.array(list(flat.values()))
            records.stated.append(StatedErrors(Uniform(), list(flat), np.zeros((1, 1)), half_widths, None, True))

    def __repr__(self) -> str:
        return f"Rounded(step={self.step}, bounds={self.bounds})"


class Banded(Recording):
    """Covariates of which only the band is known, as when a survey asks for income in ranges.

    H names the band that holds the true value, by any number in ``[low, high)``, and not by its rank. A smooth
    density through the bands' counts gives the true value's mean in each band, and the rest of the row moves that
    mean. The response partly corrects the means that are least certain, above all that of an open band. The fit reports
    them in ``bands``, and its standard errors include what uncertainty is left.

    Parameters
    ----------
    edges : sequence of float
        The ends of three bands or more, rising. The first may be ``-inf`` and the last ``inf``.

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> rng = np.random.default_rng(0)
    >>> income = rng.lognormal(3.8, 0.6, 4000)
    >>> edges = np.array([0, 25, 50, 100, np.inf])
    >>> H, y = edges[np.digitize(income, edges) - 1], 0.2 * income + rng.normal(size=4000)
    >>> cs.aml(H, y, operator=cs.Banded(edges)).solve().coef.round(2)
    array([0.2])
    """

    def __init__(self, edges: Any) -> None:
        self.edges = read_array(edges, "The edges of Banded", finite=False)
        if self.edges.ndim != 1 or len(self.edges) <= FEWEST_BANDS:
            raise InputError(f"Banded needs a list of {FEWEST_BANDS + 1} edges or more, not {self.edges.tolist()}.")
        if not (self.edges[1:] > self.edges[:-1]).all():
            raise InputError(f"The edges of Banded must rise, but they are {self.edges.tolist()}.")

    def _read(self, H: Floats, names: Sequence[str], records: Records) -> None:
        low, high = self.edges[[0, -1]]
        for column, name in zip(H.T, names, strict=True):
            refuse(column[(column < low) | (column >= high)], name, f"is in no band of [{low:g}, {high:g})")
            index = np.searchsorted(self.edges, column, "right") - 1
            occupied = np.count_nonzero(np.bincount(index))
            if occupied < FEWEST_BANDS:
                raise InputError(
                    f"Column {name!r} of H has values in only {occupied} of its bands, and a density needs "
                    f"{FEWEST_BANDS}. Name each band by a number between its edges, not by its rank."
                )
            self._refuse_codes(column, name)
            records.bandings[name] = Banding(self.edges, index, np.ones(len(self.edges) - 1, bool), column)
            is_open = np.isinf(np.diff(self.edges))[index]
            if is_open.any() and len(np.unique(index[~is_open])) > 2:  # two closed bands cannot show a bend
                records.at_limit[name] = is_open

    def _refuse_codes(self, column: Floats, name: str) -> None:
        """A column with no more values than there are bands has one for each. If two share a band, they are codes."""
        values = np.unique(column)
        bands = np.searchsorted(self.edges, values, "right") - 1
        is_shared = (np.diff(bands) == 0) & ~np.isclose(values[1:], values[:-1], rtol=AT_LIMIT, atol=0)
        if len(values) < len(self.edges) and is_shared.any():
            k = int(is_shared.argmax())
            low, high = self.edges[bands[k] : bands[k] + 2]
            raise InputError(
                f"Column {name!r} of H holds only {listed(values.tolist(), 8)}, and {values[k]:g} and "
                f"{values[k + 1]:g} both lie in the band [{low:g}, {high:g}), so they look like codes. Name each band "
                "by one number between its edges, not by its rank."
            )

    def __repr__(self) -> str:
        return f"Banded({self.edges.tolist()})"


class SignificantDigits(Recording):
    """Covariates that were written with a number of significant digits.

    The true value is uniform on the numbers that round to the recorded one. With two digits, 340 stands for
    [335, 345], and 100 for [99.5, 105]. A recorded 0 is exact.

    Parameters
    ----------
    digits : int, or one for each column
        From 1 to 12.

    Examples
    --------
    >>> import cvxstat as cs
    >>> H, y = [1.2, 3.4, 56.0, 780.0], [2.4, 6.8, 112.9, 1551.0]
    >>> model = cs.SignificantDigits(digits=2)
    >>> cs.aml(H, y, operator=model, noise=cs.Gaussian(scale=0.01), intercept=False).solve().coef.round(2)
    array([2.])
    """

    def __init__(self, *, digits: Any) -> None:
        self.digits = ByColumn(digits, "The digits of SignificantDigits", least=1)
        if not np.isin(self.digits.values, range(13)).all():
            raise InputError(f"The digits of SignificantDigits must be whole numbers up to 12, not {self.digits}.")

    def _read(self, H: Floats, names: Sequence[str], records: Records) -> None:
        digits = self.digits.on(names)
        size = np.where(H == 0, 1.0, np.abs(H))
        leading = 10 ** (digits - 1)
        step = 10 ** np.floor(np.log10(size) + MOST_OFF_GRID / 10**digits) / leading
        units = size / step
        for column, wrong, name, kept in zip(H.T, off_grid(units, H).T, names, digits, strict=True):
            refuse(column[wrong], name, f"has more than {kept:g} significant digits")
        outward = step / 2 * (H != 0)
        inward = np.where(units < leading + 0.5, outward / 10, outward)  # below a power of ten, steps are finer
        loc = np.sign(H) * (outward - inward) / 2
        records.stated.append(StatedErrors(Uniform(), names, loc.T, (outward + inward).T / 2, are_narrow_cells=True))

    def __repr__(self) -> str:
        return f"SignificantDigits(digits={self.digits})"


class Clipped(Recording):
    """Covariates that were cut off at a limit, as top-coded incomes are.

    An entry at a limit hides an excess beyond it, and the others are exact.

    Parameters
    ----------
    low, high : float, or one for each column, optional
        Where the record saturates, on one side or both.
    limit : float, or one for each column, optional
        In place of them, ``-limit`` and ``limit``.
    scale : float, or one for each column, optional
        The mean excess, whose law is then exponential. By default it is estimated for each side, as that of an open
        band is in `Banded`. The fit reports it in ``bands``, and its standard errors include the uncertainty.

    Examples
    --------
    >>> import cvxstat as cs
    >>> H, y = [0.5, -1.0, 1.5, 2.0, -2.0], [1.5, -3.0, 4.5, 9.0, -7.0]
    >>> model = cs.Clipped(limit=2, scale=0.5)
    >>> cs.aml(H, y, operator=model, noise=cs.Gaussian(scale=0.01), intercept=False).solve().coef.round(2)
    array([3.])
    """

    def __init__(self, *, low: Any = None, high: Any = None, limit: Any = None, scale: Any = None) -> None:
        if (limit is None) == (low is None and high is None):
            raise InputError("Clipped takes low, high or both; or else limit, which stands for -limit and limit.")
        self.limit = None if limit is None else ByColumn(limit, "The limit of Clipped", least=0, positive=True)
        self.low = ByColumn(-np.inf if low is None else low, "The low of Clipped")
        self.high = ByColumn(np.inf if high is None else high, "The high of Clipped")
        self.scale = None if scale is None else ByColumn(scale, "The scale of Clipped", least=0)

    def _read(self, H: Floats, names: Sequence[str], records: Records) -> None:
        lows = self.low.on(names) if self.limit is None else -self.limit.on(names)
        highs = self.high.on(names) if self.limit is None else self.limit.on(names)
        sides = np.empty(H.T.shape)  # -1 or 1 at a limit, and 0 between them
        for j, (column, name, low, high) in enumerate(zip(H.T, names, lows, highs, strict=True)):
            if not low < high:
                raise InputError(f"The limits of Clipped must rise, but column {name!r} has ({low:g}, {high:g}).")
            sides[j] = _at_limit(column, name, high, 1) - _at_limit(column, name, low, -1)
            if sides[j].any() and (self.scale is None or self.scale.on(names)[j]):
                records.at_limit[name] = sides[j] != 0
            if self.scale is None and sides[j].any():
                records.bandings[name] = _with_open_tails(column, name, sides[j], low, high)
        if self.scale is not None:
            excess = sides * self.scale.on(names)[:, None]
            records.stated.append(StatedErrors(Exponential(), names, np.zeros((1, 1)), excess))

    def __repr__(self) -> str:
        limits = f"low={self.low}, high={self.high}" if self.limit is None else f"limit={self.limit}"
        return f"Clipped({limits}, scale={self.scale})"


def _at_limit(column: Floats, name: str, limit: float, side: int) -> Floats:
    """1 where a value is at the upper (`side` 1) or lower (-1) limit, and 0 elsewhere."""
    if np.isinf(limit):
        return np.zeros(len(column))
    short = side * (limit - column)
    tolerance = AT_LIMIT * abs(limit)
    refuse(column[short < -tolerance], name, f"is beyond the limit {limit:g}")
    is_clipped = short <= tolerance
    distances, count = np.unique(short[~is_clipped], return_counts=True)
    if len(count) > 2 and count[0] >= max(COMMON, PILE * count[1:COMMON].max(), is_clipped.sum() / 2):
        near = (BESIDE_LIMIT if is_clipped.any() else SHORT_OF_LIMIT) * np.ptp(column)
        if distances[0] <= near:
            raise InputError(
                f"Column {name!r} of H has {count[0]} rows at {limit - side * distances[0]:.15g}, just short of the "
                f"limit {limit:g}, and they would count as exact. Give Clipped the value at which the record stops."
            )
    return is_clipped.astype(float)


def _with_open_tails(column: Floats, name: str, sides: Floats, low: float, high: float) -> Banding:
    """Open bands beyond the limits that are in use, and bands of exact values that give the density its trend."""
    exact = np.unique(column[sides == 0])
    if len(exact) < FEWEST_BANDS:
        raise InputError(f"Column {name!r} of H has too few values within its limits to estimate the scale of Clipped.")
    above = np.unique(np.searchsorted(exact, np.quantile(column[sides == 0], QUANTILES)).clip(1, len(exact) - 1))
    inner = (exact[above - 1] + exact[above]) / 2
    has_low = bool((sides < 0).any())
    has_high = bool((sides > 0).any())
    edges = np.concatenate([[-np.inf], [low] if has_low else [], inner, [high] if has_high else [], [np.inf]])
    n_bands = len(edges) - 1
    index = np.select([sides < 0, sides > 0], [0, n_bands - 1], np.searchsorted(edges, column, "right") - 1)
    if not has_low and column.min() > 0 and _is_nearer_lognormal(edges[1:-1], np.bincount(index)):
        edges[0] = 0.0
    hides = np.zeros(n_bands, bool)
    hides[[0, -1]] = has_low, has_high
    return Banding(edges, index, hides, column)


def _is_nearer_lognormal(edges: Floats, count: Indices) -> bool:
    """Whether the normal quantile plot of these inner edges is straighter on the logarithmic scale."""
    scores = special.ndtri(np.cumsum(count)[:-1] / count.sum())
    plain, logarithmic = np.corrcoef([scores, edges, np.log(edges)])[0, 1:]
    return bool(logarithmic > plain)
