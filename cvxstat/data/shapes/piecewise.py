"""Functions of one variable as piecewise polynomials, and linear conditions for the sign of their derivatives.

The pieces are found by Chebyshev interpolation and bisection (Pachón, Platte and Trefethen, 2010, "Piecewise-smooth
chebfuns"). Polynomials and splines are recovered to rounding, and other smooth functions to `INTERPOLATION_ERROR`.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.interpolate import make_interp_spline

from cvxstat.core.records import record
from cvxstat.core.types import Floats

INTERPOLATION_ERROR = 1e-12  # of a function's size: well above the rounding in a spline's basis
WORST_ACCURACY = 1e-8  # the most that is put down to the rounding of a variable far from 0, such as a timestamp
LEAST_JUMP = 1e-6  # of a function's size: above the rise of a square root between neighbouring floats
KINK = 1e-4  # of the nearby slope: above what is left of a cubic whose knot was found only by bisection
MOST_DEGREE = 16
MOST_FITS = 4000  # a break that no knot or constant announces takes about 200
LEAST_PARTS = 32  # of a piece, for its control points; their distance from the curve falls with the square of it
N_SIZE_POINTS = 256  # evenly spaced points at which the functions' sizes are measured

_NODES = chebyshev.chebpts1(2 * MOST_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_EPSILON = np.finfo(float).eps

# From points to the values there of several functions, points × functions.
Functions = Callable[[Floats], Floats]


class NotPiecewiseSmoothError(Exception):
    """The functions have too many breaks, or too much noise, to be followed."""


@record
class Piece:
    """Polynomials that equal the functions on an open interval, to within `error`.

    `coefficients` are Chebyshev's, degrees × functions. `ends` are the functions' values at the two ends themselves.
    """

    low: float
    high: float
    coefficients: Floats
    error: Floats
    ends: Floats

    def derivative(self, order: int) -> tuple[Floats, Floats]:
        """The Chebyshev coefficients of a derivative, and a bound on its error by Markov's inequality."""
        stretch = 2 / (self.high - self.low)
        degrees = (np.arange(len(self.coefficients))[:, None] * (self.coefficients != 0)).max(axis=0)
        error = self.error * (stretch * np.maximum(degrees, order) ** 2) ** order
        return np.asarray(chebyshev.chebder(self.coefficients, order, stretch), float), error

    def limit(self, side: int, order: int = 0) -> Floats:
        """The limit of a derivative at the left end (-1) or the right end (1)."""
        coefficients = self.derivative(order)[0] if order else self.coefficients
        return side ** np.arange(len(coefficients)) @ coefficients


@record
class Piecewise:
    """Several functions on an interval. `ends` are their values at its ends, and `size` is their largest magnitude."""

    pieces: list[Piece]
    ends: Floats
    size: Floats

    def jumps(self) -> Floats:
        """The functions' changes where they are not continuous, jumps × functions."""
        chain = [self.ends[0]]
        changes = []
        for piece in self.pieces:
            changes.append(np.diff([*chain, piece.ends[0], piece.limit(-1)], axis=0))
            chain = [piece.limit(1), piece.ends[1]]
        changes.append(np.diff([*chain, self.ends[1]], axis=0))
        return _beyond(np.vstack(changes), LEAST_JUMP * self.size)

    def kinks(self) -> Floats:
        """The changes in slope from one piece to the next, kinks × functions."""
        changes = [np.zeros((0, len(self.size)))]
        for left, right in itertools.pairwise(self._sloped()):
            slopes, errors = zip(left.derivative(1), right.derivative(1), strict=True)
            nearby = np.abs(np.vstack(slopes)).max(axis=0)
            changes.append(_beyond((right.limit(-1, 1) - left.limit(1, 1))[None], KINK * nearby + sum(errors)))
        return np.vstack(changes)

    def control_points(self, order: int, parts_in_all: int) -> Floats:
        """Rows R such that ``R @ b >= 0`` makes that derivative of ``functions @ b`` non-negative inside each piece.

        They are the derivative's B-spline coefficients on a fine grid, whose convex hull holds its values (de Boor,
        2001, "A Practical Guide to Splines"). The condition is also necessary where the derivative is linear.
        """
        pieces = self._sloped()
        n_parts = max(LEAST_PARTS, parts_in_all // len(pieces))
        rows = []
        for piece in pieces:
            coefficients, error = piece.derivative(order)
            rows.append(_beyond(_to_control_points(len(coefficients) - 1, n_parts) @ coefficients, error))
        return np.vstack(rows)

    def _sloped(self) -> list[Piece]:
        """The pieces without the slivers that bisection leaves at a kink, across which nothing changes measurably."""
        width = self.pieces[-1].high - self.pieces[0].low
        return [
            piece
            for piece in self.pieces
            if piece.high - piece.low > LEAST_JUMP * width
            or (np.abs(piece.coefficients[1:]) > piece.error / KINK).any()
        ]


def _beyond(rows: Floats, error: Floats) -> Floats:
    """Rows without their entries that are within the error of 0, and without the rows that then vanish."""
    rows = np.where(np.abs(rows) > error, rows, 0.0)
    return rows[rows.any(axis=1)]


@lru_cache(maxsize=64)
def _to_control_points(degree: int, n_parts: int) -> Floats:
    """The map from a polynomial's Chebyshev coefficients to its B-spline coefficients on equal parts of [-1, 1]."""
    if degree <= 1:
        return chebyshev.chebvander(np.array([-1.0, 1.0]), degree)
    knots = np.pad(np.linspace(-1, 1, n_parts + 1), degree, mode="edge")
    sites = np.lib.stride_tricks.sliding_window_view(knots[1:-1], degree).mean(axis=1)  # Greville's
    return make_interp_spline(sites, chebyshev.chebvander(sites, degree), k=degree, t=knots).c


def as_piecewise(functions: Functions, observed: Floats, knots: Floats, suspects: Floats) -> Piecewise:
    """Follow some functions over the range of the sorted points `observed`, at which they are also checked.

    Pieces always end at the `knots`. The `suspects` are tried first where another break must be found.
    """
    low, high = observed[0], observed[-1]
    edges = np.unique([low, high, *knots[(knots > low) & (knots < high)]])
    spans = list(itertools.pairwise(edges))
    resolution = 4 * _EPSILON * max(abs(low), abs(high))
    probes = np.concatenate([[low, high], observed, edges, np.linspace(low, high, N_SIZE_POINTS)])
    # A call costs far more than a point, so one serves the first try at every span, which is a spline's only one.
    points = [probes, *(_sample_points(*span, observed, resolution) for span in spans)]
    values, *of_spans = np.split(functions(np.concatenate(points)), np.cumsum([len(part) for part in points])[:-1])
    size = np.abs(values).max(axis=0)
    fitter = _Fitter(functions, observed, suspects, size, resolution)
    pieces = [
        piece for span, own in zip(spans, of_spans, strict=True) for piece in fitter.merged(fitter.split(*span, own))
    ]
    if not pieces:
        raise NotPiecewiseSmoothError
    return Piecewise(pieces, values[:2], size)


def _sample_points(
    low: float, high: float, observed: Floats, resolution: float, also: tuple[float, ...] = ()
) -> Floats:
    """An interval's ends, its nodes, and then the points at which a piece is checked."""
    inside = observed[(observed > low) & (observed < high)]
    nodes = (low + high) / 2 + (high - low) / 2 * _NODES
    return np.concatenate([[low, high], nodes, [low + resolution, high - resolution], also, inside])


@dataclass
class _Fitter:
    """`resolution` is the distance below which points of the range can hardly be told apart."""

    functions: Functions
    observed: Floats
    suspects: Floats
    size: Floats
    resolution: float
    n_fits: int = 0

    def split(self, low: float, high: float, values: Floats | None = None) -> Iterator[Piece]:
        """Pieces that cover an interval, but for gaps of a few floats at jumps."""
        if high - low <= 4 * self.resolution:
            return
        found = self.fit(low, high, values=values)
        if isinstance(found, Piece):
            yield found
            return
        suspects = self.suspects[(self.suspects > low) & (self.suspects < high)]
        for span in itertools.pairwise([low, *(suspects if len(suspects) else [found]), high]):
            yield from self.split(*span)

    def merged(self, pieces: Iterator[Piece]) -> list[Piece]:
        """The pieces, with neighbours joined wherever one polynomial serves for both."""
        kept: list[Piece] = []
        for piece in pieces:
            joined = self.fit(kept[-1].low, piece.high, kept[-1].high, piece.low) if kept else None
            if isinstance(joined, Piece):
                kept[-1] = joined
            else:
                kept.append(piece)
        return kept

    def fit(self, low: float, high: float, *also: float, values: Floats | None = None) -> Piece | float:
        """One piece for the interval, or else a point at which to split it. `values` are at its `_sample_points`."""
        self.n_fits += 1
        if self.n_fits > MOST_FITS:
            raise NotPiecewiseSmoothError
        middle = (low + high) / 2
        radius = (high - low) / 2
        points = _sample_points(low, high, self.observed, self.resolution, also)
        checks = points[2 + len(_NODES) :]
        values = self.functions(points) if values is None else values
        ends, at_nodes, at_checks = np.split(values, [2, 2 + len(_NODES)])
        from_rounding = np.ptp(at_nodes, axis=0) * self.resolution / radius
        error = np.minimum(INTERPOLATION_ERROR * self.size + from_rounding, WORST_ACCURACY * self.size)
        coefficients = _TO_COEFFICIENTS @ at_nodes
        needed = np.logical_or.accumulate(np.abs(coefficients[::-1]) > error)[::-1]
        degree = max(np.count_nonzero(needed.any(axis=1)) - 1, 0)
        if degree > MOST_DEGREE:
            return middle
        coefficients = (coefficients * needed)[: degree + 1]
        misfit = np.abs(chebyshev.chebvander((checks - middle) / radius, degree) @ coefficients - at_checks)
        missed = (misfit > MOST_DEGREE * error).any(axis=1)  # each coefficient that was left out may add its error
        if missed.any():
            return middle if missed[:2].any() else float(checks[np.argmax(missed)])
        return Piece(low, high, coefficients, error, ends)
