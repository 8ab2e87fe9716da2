"""Bands that have the shape which their curve was given."""

from typing import Self

import numpy as np
import pandas as pd
from scipy import optimize

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.columns import Columns
from cvxstat.data.shapes.shape import Shape

MOST_SWEEPS = 20  # over several shapes, each of which may disturb the last
SIGNS = {"increasing": 1, "decreasing": -1, "concave": 1, "convex": -1}


@record
class ShapedCurves:
    """Sets of `rows` that differ only in a shape's variable, one `curve_of` after another, each by rising `places`.

    The shape was stated from `low` to `high`. Places outside that are where the curve goes on beyond the data.
    """

    kind: str
    rows: Indices
    curve_of: Indices
    places: Floats
    low: float
    high: float

    @classmethod
    def of(cls, shape: Shape, columns: Columns, frame: pd.DataFrame) -> Self | None:
        name = str(shape.variable)
        if name not in frame:
            return None
        covariate = columns.covariate(name)
        if covariate.kind == "number":
            places = frame[name].to_numpy(float)
            low, high = shape.over or (covariate.low, covariate.high)
            inside = np.flatnonzero(((low <= places) & (places <= high)) | shape.holds_beyond(columns))
        elif shape.kind in ("increasing", "decreasing") and shape.over is None:
            places = pd.Index(shape.order or covariate.levels).get_indexer(frame[name]).astype(float)
            low, high = 0, np.inf
            inside = np.flatnonzero(places >= 0)
        else:
            return None
        curve_of = np.zeros(len(inside), np.intp)
        for other in frame.columns.drop(name):
            codes, levels = pd.factorize(frame[other], use_na_sentinel=False)
            curve_of = pd.factorize(curve_of * len(levels) + codes[inside])[0]
        order = np.lexsort((places[inside], curve_of))
        return cls(shape.kind, inside[order], curve_of[order], places[inside[order]], low, high)

    def conformed(self, limits: Floats, side: int, is_simultaneous: bool) -> Floats:
        """These rows' lower limits if `side` is -1, or their upper ones if it is 1."""
        sign = SIGNS[self.kind]
        values = sign * limits
        is_lower = side * sign < 0
        is_doubtful = (np.diff(self.curve_of) == 0) & (np.diff(self.places) > 0)
        if self.kind in ("increasing", "decreasing"):
            is_doubtful &= values[1:] < values[:-1]
        elif not (is_lower and is_simultaneous):
            return limits  # concave curves have a concave lower envelope, but their upper one can have any shape
        for curve in np.unique(self.curve_of[1:][is_doubtful]):
            own = slice(*np.searchsorted(self.curve_of, [curve, curve + 1]))
            if np.isfinite(values[own]).all():
                places, first, place_of = np.unique(self.places[own], return_index=True, return_inverse=True)
                values[own] = self._shaped(places, values[own][first], is_lower, is_simultaneous)[place_of]
        return sign * values

    def _shaped(self, places: Floats, values: Floats, is_lower: bool, is_simultaneous: bool) -> Floats:
        if self.kind in ("concave", "convex"):
            return _concave_majorant(places, values)
        if is_simultaneous:
            return np.maximum.accumulate(values) if is_lower else np.minimum.accumulate(values[::-1])[::-1]
        return _rising(values, slice(np.searchsorted(places, self.low), np.searchsorted(places, self.high, "right")))


@record
class ShapedBand:
    """The curves of each shape among some rows."""

    shapes: tuple[ShapedCurves, ...] = ()

    @classmethod
    def of(cls, shapes: tuple[Shape, ...], columns: Columns, frame: pd.DataFrame) -> Self:
        """`frame` has the variables that may differ between the rows."""
        return cls(tuple(curves for shape in shapes if (curves := ShapedCurves.of(shape, columns, frame))))

    def conformed(self, limits: Floats, side: int, is_simultaneous: bool) -> Floats:
        """As `ShapedCurves.conformed`, for limits of η without its offset."""
        limits = limits.copy()
        for _ in range(MOST_SWEEPS):
            before = limits.copy()
            for curves in self.shapes:
                limits[curves.rows] = curves.conformed(limits[curves.rows], side, is_simultaneous)
            if len(self.shapes) < 2 or np.allclose(limits, before, rtol=1e-12, atol=0, equal_nan=True):
                break
        return limits


def _rising(values: Floats, within: slice) -> Floats:
    """Pointwise limits that never fall.

    The greatest of many limits that each hold 95% of the time holds less often, but their mean does not. Those beyond
    the data can be far wider, so they follow their neighbours and are left out of the means.
    """
    values = values.copy()
    if within.stop > within.start:
        values[within] = optimize.isotonic_regression(values[within]).x
    last = max(within.stop - 1, 0)
    values[last:] = np.maximum.accumulate(values[last:])
    values[within.start :: -1] = np.minimum.accumulate(values[within.start :: -1])
    return values


def _concave_majorant(places: Floats, values: Floats) -> Floats:
    steps = np.diff(places)
    slopes = optimize.isotonic_regression(np.diff(values) / steps, weights=steps, increasing=False).x
    return values[0] + np.append(0, np.cumsum(slopes * steps))
