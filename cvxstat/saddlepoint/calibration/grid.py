"""Where recorded values lie: on the grid of a rounding step, or in bands."""

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask

OFF_GRID = 1e-3  # of a step: always allowed
MOST_OFF_GRID = 0.02  # of a step: allowed if the storage explains it
SINGLE_PRECISION = 2e-7  # relative errors that storage and a little arithmetic leave
DOUBLE_PRECISION = 1e-14
FINEST_STEP = 1e-6  # of the median gap between values; any values lie on a grid as fine as that
CELL_MARGIN = 1e-6  # of a step: how far a cell must reach inside the bounds
MOST_CELLS = 4096  # a column with more is so finely rounded that its cells are flat
MOST_BAND_VALUES = 50  # no survey offers more bands
COMMON = 5  # rows: between two values that are as common, a cell is seldom empty by chance


@record
class Banding:
    """Row i lies in band ``index[i]``, between `edges`. A band either `hides` the true values, or holds exact ones."""

    edges: Floats
    index: Indices
    hides: Mask
    recorded: Floats


@record
class Grid:
    """A rounded column: its `step`, the bounds of its true values, its occupied cells' `centres`, each row's cell."""

    step: float
    low: float
    high: float
    centres: Floats
    index: Indices

    def banding(self) -> Banding:
        """The cells as bands, with one for each run of empty cells."""
        lows = np.maximum(self.centres - self.step / 2, self.low)
        highs = np.minimum(self.centres + self.step / 2, self.high)
        before_gap = np.append(np.diff(self.centres) > 1.5 * self.step, True)
        edges = np.sort(np.concatenate([lows, highs[before_gap]]))
        index = np.searchsorted(edges, lows)[self.index]
        return Banding(edges, index, np.ones(len(edges) - 1, bool), self.centres[self.index])


def refuse(values: Floats, name: str, fault: str) -> None:
    """Refuse a column if it has any of these faulty `values`."""
    if len(values):
        raise InputError(f"Column {name!r} of H holds {values[0]:.15g}, which {fault}.")


def read_grid(column: Floats, name: str, given: float | None, low: float, high: float) -> Grid | float:
    """A rounded column's grid; or only its step, if its cells are flat or it is exact."""
    if not low < high:
        raise InputError(f"The bounds of Rounded must rise, but column {name!r} has ({low:g}, {high:g}).")
    column = np.ascontiguousarray(column)
    values = np.unique(column)
    step = _step_of(values) if given is None else given
    if given:
        refuse(values[off_grid(values / step, values)], name, f"is not a multiple of the step {step:g}")
    if given is None and 2 < len(values) <= MOST_BAND_VALUES:
        _refuse_bands(column, values, step, name)
    half_cell = step * (0.5 - CELL_MARGIN)
    if values[0] + half_cell < low or values[-1] - half_cell > high:
        outside = values[0] if values[0] + half_cell < low else values[-1]
        refuse(np.array([outside]), name, f"no value inside the bounds ({low:g}, {high:g}) rounds to")
    if not step:
        return 0.0
    centres = values[np.append(True, values[1:] - values[:-1] > step / 2)]  # 0.1 + 0.2 and 0.3 share a cell
    if len(centres) > MOST_CELLS:
        return step
    return Grid(step, low, high, centres, np.searchsorted(centres[1:], column, "right").astype(np.int16))


def _refuse_bands(column: Floats, values: Floats, step: float, name: str) -> None:
    """Refuse common values that mostly have empty cells between them, as the codes of unequal bands do."""
    is_common = np.bincount(np.searchsorted(values, column)) >= COMMON
    gaps = np.diff(values)
    gaps = gaps[is_common[:-1] & is_common[1:] & (gaps > 10 * DOUBLE_PRECISION * np.abs(values).max())]
    if len(gaps) > 1 and np.mean(gaps > 1.5 * step) > 0.5:
        shown = listed([float(f"{value:.6g}") for value in values], 8)
        raise InputError(
            f"Column {name!r} of H holds only the values {shown}, which are too unevenly spaced to come from rounding. "
            "If they stand for bands, use cs.Banded(edges). If they are exact, leave the column out of operator. "
            "If they are rounded, give the step."
        )


def _precision(values: Floats) -> float:
    """The relative error that storing these values may have left: that of single precision, if they fit it."""
    with np.errstate(over="ignore"):
        return SINGLE_PRECISION if (values.astype(np.float32) == values).all() else DOUBLE_PRECISION


def off_grid(units: Floats, values: Floats) -> Mask:
    """Which of the values, which are so many `units` of a step, are not whole multiples of it."""
    miss = np.abs(units - np.rint(units))
    if miss.max() <= OFF_GRID:
        return np.zeros(miss.shape, bool)
    most = np.maximum(MOST_OFF_GRID, DOUBLE_PRECISION * np.abs(units))
    return miss > np.clip(_precision(values) * np.abs(units), OFF_GRID, most)


def _step_of(values: Floats) -> float:
    """The spacing of the coarsest grid through these sorted values, by Euclid's algorithm; 0 for an exact column."""
    size = np.abs(values).max()
    rounding = 10 * DOUBLE_PRECISION * size
    stored = _precision(values) * size
    gaps = np.diff(values)
    gaps = gaps[gaps > rounding]
    if len(gaps) < 2:
        return 0.0
    step = gaps.min()
    finest = max(10 * rounding, FINEST_STEP * np.median(gaps))
    while step > finest:
        multiples = np.rint(gaps / step)
        left = np.abs(gaps - multiples * step)
        off = left > np.clip(stored, OFF_GRID * step, MOST_OFF_GRID * step) * np.minimum(multiples, 10)
        if not off.any():
            step = gaps.sum() / multiples.sum()
            short = float(f"{step:.4g}")  # storage turns 0.1 into 0.09999998
            return short if abs(short - step) * multiples.sum() <= min(stored, MOST_OFF_GRID * step) else float(step)
        step = left[off].min()
    return 0.0
