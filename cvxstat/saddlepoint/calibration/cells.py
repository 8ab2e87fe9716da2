"""The cells of rounded columns, and what their counts say of where in each the true values lie.

A cell's *offset* is the mean of the true values in it, in half widths from its midpoint.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.distributions import Uniform
from cvxstat.saddlepoint.calibration.base import by_cell
from cvxstat.saddlepoint.calibration.grid import Grid

N_NEIGHBOURS = 2  # on each side, which give the log-density's slope and the change in its curvature
FLAT_DEVIATION = 3**-0.5  # that of an offset about which nothing is known
EMPTY = 1e-6  # steps: a cell that its bounds cut to less than this holds nothing


class CellConstants(NamedTuple):
    """``python -m benchmarks aml_constants`` fits these to the true offsets of real columns."""

    edge: float = 9.1  # the drop in the log-density's curvature at which a hard edge has even odds
    most_bend: float = 3.2  # a curvature beyond this is an edge or a heap, and says no more
    bend: float = 0.054  # this and the rest are standard deviations of an offset's error: for each unit of curvature,
    zigzag: float = 0.11  # for each unit of it that changes sign in both neighbours,
    offset: float = 0.24  # and for each unit of the offset itself


CELL_CONSTANTS = CellConstants()


@record
class Cells:
    """One column's occupied cells, cut to its bounds. Row i lies in cell ``index[i]``."""

    index: Indices
    count: Floats
    shift: Floats  # from the recorded value to the midpoint
    half_width: Floats
    offset: Floats
    deviation: Floats  # of the error in the offset

    @classmethod
    def of(cls, grids: Sequence[Grid], counts: Floats | None, constants: CellConstants = CELL_CONSTANTS) -> list[Self]:
        """The cells of each grid, where each row `counts` so many times.

        All are worked out together, since a column may have only a few rows.
        """
        sizes = [len(grid.centres) for grid in grids]
        owner = np.repeat(np.arange(len(grids)), sizes)
        centre = np.concatenate([grid.centres for grid in grids])
        step, low, high = np.array([(grid.step, grid.low, grid.high) for grid in grids]).T[:, owner]
        count = np.concatenate([np.bincount(grid.index, counts) for grid in grids])
        # These have a row for each neighbour, and are in steps from the cell's centre.
        places = np.arange(-N_NEIGHBOURS, N_NEIGHBOURS + 1)[:, None]
        left, right = (np.clip(places + side, (low - centre) / step, (high - centre) / step) for side in (-0.5, 0.5))
        middle = (left + right) / 2
        width = right - left
        nearby = _neighbours(count, np.where(np.diff(owner), np.inf, np.rint(np.diff(centre) / step[1:])))
        log_density = np.log((nearby + width / 2) / np.where(width > EMPTY, width, np.nan))
        slopes = np.diff(log_density, axis=0) / np.diff(middle, axis=0)  # NaN beyond the bounds
        offset = _offsets(slopes, width[N_NEIGHBOURS], constants)
        deviation = _deviations(slopes, offset, constants)
        fields = count, step * middle[N_NEIGHBOURS], step * width[N_NEIGHBOURS] / 2, offset, deviation
        spans = zip(grids, np.cumsum(sizes).tolist(), sizes, strict=True)
        return [cls(grid.index, *(field[end - size : end] for field in fields)) for grid, end, size in spans]

    @property
    def variance(self) -> Floats:
        """In half widths: nearly that of a tilted uniform law with this offset."""
        return (1 - self.offset**2) ** 2 / 3

    def means(self, values: Floats, counts: Floats | None) -> Floats:
        """For each cell, the mean of its rows of `values`."""
        members = by_cell(self.index, np.ones(len(self.index)) if counts is None else counts, len(self.count))
        return members.T @ values / self.count[:, None]


def _neighbours(count: Floats, apart: Floats) -> Floats:
    """The counts of each cell and its neighbours, where consecutive occupied cells are `apart` so many steps."""
    slots = np.cumsum(np.append(N_NEIGHBOURS, np.minimum(apart, N_NEIGHBOURS + 1))).astype(int)
    padded = np.zeros(slots[-1] + N_NEIGHBOURS + 1)
    padded[slots] = count
    return padded[slots + np.arange(-N_NEIGHBOURS, N_NEIGHBOURS + 1)[:, None]]


def _offsets(slopes: Floats, width: Floats, constants: CellConstants) -> Floats:
    """The offsets, from the four slopes of the log-density around each cell.

    Where the density is smooth, the slope towards each neighbour implies an offset, and the two are averaged. Where it
    falls abruptly, the cell probably holds a hard edge, and its shortfall against the trend says how full it is.
    """
    sides = np.asarray(Uniform().cumulants(slopes[1:3] * width / 2)[1])
    smooth = np.nansum(sides, axis=0) / np.maximum(np.isfinite(sides).sum(axis=0), 1)
    before, bend, after = np.diff(slopes, axis=0)
    rising = slopes[1] + slopes[2] > 0
    inner_bend = np.where(rising, after, before)
    filled = np.exp(np.fmin(inner_bend, 0))
    at_edge = np.where(rising, 1 - filled, filled - 1)
    drop = np.fmax(inner_bend - bend, 0)
    return smooth + (at_edge - smooth) * drop**2 / (drop**2 + constants.edge**2)


def _deviations(slopes: Floats, offset: Floats, constants: CellConstants) -> Floats:
    """An offset is uncertain where it is large, where the log-density bends, and where heaps make it zigzag."""
    bends = np.diff(slopes, axis=0)
    before, bend, after = np.abs(bends)
    bend = np.fmin(np.where(np.isnan(bend), np.fmin(before, after), bend), constants.most_bend)
    zigzag = np.fmax(np.minimum(*(-np.sign(bends[1]) * bends[::2])), 0).clip(max=bend)
    variance = (constants.offset * offset) ** 2 + (constants.bend * bend) ** 2 + (constants.zigzag * zigzag) ** 2
    return np.minimum(np.sqrt(variance), FLAT_DEVIATION)
