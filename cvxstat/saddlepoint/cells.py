"""The cells of rounded columns, tilted by the slope of the covariates' fitted log-density."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.types import Array


@dataclass(frozen=True)
class Cells:
    """A column's occupied cells, and for each row the `index` of its own."""

    step: float
    index: Array
    shift: Array  # from the recorded value to the midpoint
    half_width: Array
    slope: Array  # of the column's log-density
    doubt: Array  # the standard deviation of the error in the cell's mean

    @classmethod
    def of(cls, column: Array, values: Array, step: float, low: float, high: float) -> Self:
        if not step:
            return cls(0.0, *[np.zeros(0)] * 5)
        codes = np.rint((column - values[0]) / step).astype(np.int64)
        occupied, index, counts = np.unique(codes, return_inverse=True, return_counts=True)
        around = occupied + np.arange(-1, 2)[:, None]
        place = np.searchsorted(occupied, around).clip(max=len(occupied) - 1)
        n = np.where(occupied[place] == around, counts[place], 0)
        centre = values[0] + step * around
        lo, hi = np.clip(centre - step / 2, low, high), np.clip(centre + step / 2, low, high)
        mid, half = (lo + hi) / 2, (hi - lo) / 2
        height = np.log((n + 0.5) / np.maximum(half / step, 1e-3))
        bend = np.log(n[0] + 0.5) + np.log(n[2] + 0.5) - 2 * np.log(n[1] + 0.5)
        for side, end in ((0, 0), (2, -1)):
            height[side, end], mid[side, end] = height[1, end], mid[1, end]
        slope = (height[2] - height[0]) / np.maximum(mid[2] - mid[0], 1e-3 * step)
        return cls(step, index, mid[1] - centre[1], half[1], slope, half[1] * np.minimum(0.1 * np.abs(bend), 3**-0.5))


def tilted_cells(H: Array, cells: Mapping[int, Cells]) -> tuple[Array, Array, Array]:
    """Each entry's shift to its midpoint, half width and tilt."""
    m, n = H.shape
    s = H.std(axis=0)
    s[s == 0] = 1
    z = (H - H.mean(axis=0)) / s
    R = z.T @ z / m
    np.fill_diagonal(R, 1)
    lam = min(1, n * (n - 1) / max(m * ((R**2).sum() - n), 1e-300)) if n > 1 else 1
    P = np.linalg.inv((1 - lam) * R + lam * np.eye(n)) - np.eye(n)
    js = list(cells)
    b = -(P[js] @ z.T) / s[js, None]
    shift, half, a = (
        np.array([getattr(c, k)[c.index] for c in cells.values()]) for k in ("shift", "half_width", "slope")
    )
    return shift, half, half * (a + b)


def doubt_scatter(cells: Mapping[int, Cells], coef: Array, loads: Array) -> Array:
    """The covariance that the doubt about the cells adds to the gradient."""
    total = np.zeros((len(loads), len(loads)))
    for j, c in cells.items():
        if c.step:
            m = len(c.index)
            J = loads @ sparse.csr_array((np.ones(m), c.index, np.arange(m + 1))) * (c.doubt * coef[j])
            total += J @ J.T
    return total
