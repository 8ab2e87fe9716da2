"""What a formula's transforms learn from rows that lie in partitions, through summaries that can be merged.

Each function here is a generator. It yields a `Summary`, is sent that summary of all rows, and ends by filling the
transform's state as formulaic would have on the rows together.
"""

import ast
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.data.formulas import splines
from cvxstat.data.formulas.expressions import Expression
from cvxstat.data.formulas.formulaic_adapter import State
from cvxstat.data.formulas.functions import FUNCTIONS, require_values

BINS = 512  # by which one pass over the rows narrows the search for a quantile


@record
class Summary:
    """`of` summarises the values in one partition, and `merge` makes one summary of two."""

    of: Callable[[Floats], Any]
    merge: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Request:
    """A summary of the values that a `part` of an expression takes."""

    expression: Expression
    part: ast.expr
    summary: Summary


Fitting = Generator[Summary, Any, None]
Options = dict[str, Any]


def needs_compute(what: str, alternative: str = "") -> InputError:
    """The error for something that cannot be done where the rows lie."""
    return InputError(
        f"{what} while the rows are in Dask partitions. {alternative}If they fit in memory, call .compute() first."
    )


def fit_transforms(expression: Expression) -> Generator[Request, Any, None]:
    """Fit an expression's transforms, the innermost first."""
    for learner in expression.learners():
        options = expression.options(learner)
        if learner.function not in _FITS or options is None:
            raise needs_compute(f"The term {expression.text!r} cannot be learnt")
        fitting = _FITS[learner.function](learner.function, options, learner.state)
        try:
            summary = next(fitting)
            while True:
                summary = fitting.send((yield Request(expression, learner.call.args[0], summary)))
        except StopIteration:
            pass
        except (TypeError, ValueError) as error:
            raise expression.refusal("data", error) from error


@dataclass(frozen=True)
class Moments:
    """The count, mean, sum of squares about the mean, and range of some values."""

    n: int
    mean: float
    squares: float
    low: float
    high: float

    @staticmethod
    def of(values: Floats) -> "Moments":
        mean = values.mean()
        return Moments(len(values), mean, np.sum((values - mean) ** 2), values.min(), values.max())

    def merge(self, other: "Moments") -> "Moments":
        """By the update of Chan, Golub and LeVeque (1983), which loses nothing to a large mean."""
        n = self.n + other.n
        step = other.mean - self.mean
        squares = self.squares + other.squares + step**2 * self.n * other.n / n
        return Moments(n, self.mean + step * other.n / n, squares, min(self.low, other.low), max(self.high, other.high))


_MOMENTS = Summary(Moments.of, Moments.merge)


def _scale(function: str, options: Options, state: State) -> Fitting:
    moments = yield _MOMENTS
    centre = options.get("center", True)
    spread = options.get("scale", options.get("rescale", False))
    if centre is True and spread is True:
        splines.require_spread(moments.low, moments.high)
    if centre is True:
        centre = moments.mean
    if spread is True:
        squares = moments.squares + moments.n * (moments.mean - centre) ** 2
        spread = np.sqrt(squares / (moments.n - options["ddof"]))
    FUNCTIONS["scale"](np.zeros(0), center=centre, scale=spread, _state=state)


def _poly(function: str, options: Options, state: State) -> Fitting:
    """The recurrence of the orthogonal polynomials, from a QR factorisation of the powers (Golub and Welsch, 1969)."""
    if options["raw"]:
        return
    moments = yield _MOMENTS
    degree = options["degree"]
    require_values(len((yield _sites(np.zeros(0), degree))), degree)
    spread = np.sqrt(moments.squares / moments.n)
    R = yield Summary(partial(_factor_of_powers, moments.mean, spread, degree), _merged_factor)
    ratios = np.diag(R, 1) / np.diag(R)[:-1]
    state["alpha"] = dict(enumerate(moments.mean + spread * np.diff(ratios, prepend=0.0)))
    state["norms2"] = dict(enumerate((np.diag(R) * spread ** np.arange(degree + 1)) ** 2))


def _factor_of_powers(mean: float, spread: float, degree: int, values: Floats) -> Floats:
    powers = np.vander((values - mean) / spread, degree + 1, increasing=True)
    return _merged_factor(np.zeros((degree + 1, degree + 1)), powers)


def _merged_factor(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack([first, second]), mode="r"))


def _b_spline(function: str, options: Options, state: State) -> Fitting:
    moments = yield _MOMENTS
    low, high = _bounds(options, moments)
    degree = options["degree"]
    splines.require_spread(low, high)
    shares = splines.quantile_shares(options["df"], options["knots"], degree, options["include_intercept"])
    if len(shares):
        knots = yield from _quantiles(shares, low, high)
        if splines.are_tied(knots, low, high):
            knots = splines.moved_inside(knots, low, high)
            knots = splines.identified(knots, low, high, degree, (yield _sites(knots, degree, low, high)))
        options = options | {"df": None, "knots": knots}
    FUNCTIONS[function](np.array([low, high]), **options, _state=state)


def _sites(knots: Floats, degree: int, low: float = -np.inf, high: float = np.inf) -> Summary:
    """The `distinct_sites` of the values from `low` to `high`."""

    def of(*parts: Floats) -> Floats:
        values = np.concatenate(parts)
        values = values[(values >= low) & (values <= high)]
        return splines.distinct_sites(knots, degree, values) if len(values) else values

    return Summary(of, of)


def _cubic_spline(function: str, options: Options, state: State) -> Fitting:
    if options["knots"] is None:
        what = f"{function}(..., df=) puts its knots at quantiles of the distinct values, which cannot be found"
        raise needs_compute(what, "Give knots=[...], or use bs. ")
    moments = yield _MOMENTS
    low, high = _bounds(options, moments)
    options = options | {"lower_bound": low, "upper_bound": high}
    if isinstance(options["constraints"], str) and options["constraints"] == "center":
        sums = yield Summary(partial(_basis_sums, function, options | {"constraints": None, "df": None}), np.add)
        options["constraints"] = sums[None] / moments.n
    FUNCTIONS[function](np.array([low, high]), **options, _state=state)


def _basis_sums(function: str, options: Options, values: Floats) -> Floats:
    return np.array([column.sum() for column in FUNCTIONS[function](values, **options).values()])


def _bounds(options: Options, moments: Moments) -> tuple[float, float]:
    low, high = options["lower_bound"], options["upper_bound"]
    return moments.low if low is None else low, moments.high if high is None else high


def _quantiles(shares: Floats, least: float, most: float) -> Generator[Summary, Any, Floats]:
    """NumPy's quantiles of the values from `least` to `most`, exactly, by narrowing brackets on their ranks."""
    n = (yield Summary(partial(_tally, least, most, np.array([most])), _merged_tally))[0, 0]
    places = shares * (n - 1)
    ranks = np.concatenate([np.floor(places), np.ceil(places)])
    low = np.full(len(ranks), float(least))
    high = np.full(len(ranks), float(most))
    each = np.arange(len(ranks))
    while (low < high).any():
        edges = np.linspace(low, high, BINS, axis=1)
        counts, below, above = yield Summary(partial(_tally, least, most, edges), _merged_tally)
        first = np.argmax(counts > ranks[:, None], axis=1)
        high = below[each, first]
        low = np.where(first > 0, above[each, first - 1], high)
    floor, ceiling = np.split(low, 2)
    return floor + (places % 1) * (ceiling - floor)


def _tally(least: float, most: float, edges: Floats, values: Floats) -> Floats:
    """For each edge, the number of values up to it, the largest of those, and the smallest of the others."""
    ordered = np.sort(values[(values >= least) & (values <= most)])
    counts = np.searchsorted(ordered, edges, side="right")
    padded = np.concatenate([[-np.inf], ordered, [np.inf]])
    return np.stack([counts, padded[counts], padded[counts + 1]])


def _merged_tally(first: Floats, second: Floats) -> Floats:
    return np.stack([first[0] + second[0], np.maximum(first[1], second[1]), np.minimum(first[2], second[2])])


_FITS: dict[str, Callable[[str, Options, State], Fitting]] = {
    **dict.fromkeys(["center", "scale", "standardize"], _scale),
    **dict.fromkeys(["cr", "cs", "cc"], _cubic_spline),
    "bs": _b_spline,
    "poly": _poly,
}
