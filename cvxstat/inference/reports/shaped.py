"""Bands that have the shape which their curve was given."""

from collections.abc import Iterator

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
class ShapedCurve:
    """Some `rows` that differ only in a shape's variable. Each is at one of the distinct and rising `places`.

    Those `within` the shape's range may have others on each side, where the curve goes on beyond the data.
    """

    kind: str
    rows: Indices
    places: Floats
    place_of: Indices
    within: slice

    def conformed(self, limits: Floats, side: int, is_simultaneous: bool) -> Floats:
        """These rows' lower limits if `side` is -1, or their upper ones if it is 1."""
        sign = SIGNS[self.kind]
        values = np.empty(len(self.places))
        values[self.place_of] = sign * limits
        is_lower = side * sign < 0
        if not np.isfinite(values).all():
            return limits
        if self.kind in ("concave", "convex"):
            # Concave curves have a concave lower envelope, but their upper one can have any shape.
            values = _concave_majorant(self.places, values) if is_lower and is_simultaneous else values
        elif is_simultaneous:
            values = np.maximum.accumulate(values) if is_lower else np.minimum.accumulate(values[::-1])[::-1]
        else:
            values = _rising(values, self.within)
        return sign * values[self.place_of]


@record
class ShapedBand:
    """The `curves` among some rows."""

    curves: tuple[ShapedCurve, ...] = ()
    n_shapes: int = 0

    @classmethod
    def of(cls, shapes: tuple[Shape, ...], columns: Columns, frame: pd.DataFrame) -> "ShapedBand":
        """`frame` has the variables that may differ between the rows."""
        return cls(tuple(curve for shape in shapes for curve in _curves(shape, columns, frame)), len(shapes))

    def conformed(self, limits: Floats, side: int, is_simultaneous: bool) -> Floats:
        """As `ShapedCurve.conformed`, for limits of η without its offset."""
        limits = limits.copy()
        for _ in range(MOST_SWEEPS):
            before = limits.copy()
            for curve in self.curves:
                limits[curve.rows] = curve.conformed(limits[curve.rows], side, is_simultaneous)
            if self.n_shapes == 1 or np.allclose(limits, before, rtol=1e-12, atol=0, equal_nan=True):
                break
        return limits


def _curves(shape: Shape, columns: Columns, frame: pd.DataFrame) -> Iterator[ShapedCurve]:
    name = str(shape.variable)
    if name not in frame:
        return
    covariate = columns.covariate(name)
    if covariate.kind == "number":
        places = frame[name].to_numpy(float)
        low, high = shape.over or (covariate.low, covariate.high)
        inside = np.flatnonzero(((low <= places) & (places <= high)) | shape.holds_beyond(columns))
    elif shape.kind in ("increasing", "decreasing") and shape.over is None:
        places = pd.Index(shape.order or covariate.levels).get_indexer(frame[name])
        low, high = 0, np.inf
        inside = np.flatnonzero(places >= 0)
    else:
        return
    others = frame.drop(columns=name).iloc[inside]
    groups = others.groupby(list(others), observed=True).ngroup().to_numpy() if others.shape[1] else 0 * inside
    order = np.argsort(groups, kind="stable")
    order = order[np.bincount(groups)[groups[order]] > 1]
    for rows in np.split(inside[order], 1 + np.flatnonzero(np.diff(groups[order]))):
        distinct, place_of = np.unique(places[rows], return_inverse=True)
        if len(distinct) > 1:
            within = slice(np.searchsorted(distinct, low), np.searchsorted(distinct, high, side="right"))
            yield ShapedCurve(shape.kind, rows, distinct, place_of, within)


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
