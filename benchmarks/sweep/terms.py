"""The terms of a formula, with their columns and the inequalities of their shapes built in NumPy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from benchmarks.arrays import Floats
from benchmarks.sweep.datasets import Column

SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}  # derivative, and sign
POINTS = (1, 2, 64)  # between two knots, at which a constant, linear or quadratic derivative must have its sign
INWARDS = 1 / 8  # of the way to the next knot
WORST_CONDITION = 1e10
MOST_LEVELS = 8
FEWEST_SPLINE_VALUES = 12


@dataclass(frozen=True)
class Term:
    """A term's `text` and `columns`, and the `variables` that it needs in the frame.

    `derivatives` holds, for each order that a shape may speak of, rows that take the coefficients to that derivative.
    """

    text: str
    columns: Floats
    variables: dict[str, Any]
    derivatives: dict[int, Floats] = field(default_factory=dict)


def categorical(column: Column) -> pd.Categorical:
    """A column as an ordered factor, whose labels sort in the reverse of its order."""
    labels = [f"level_{code:03}" for code in range(column.levels, 0, -1)]
    return pd.Categorical.from_codes(column.codes, labels, ordered=True)


def dummies(column: Column) -> Floats:
    """An indicator for each level."""
    return np.eye(column.levels)[column.codes]


def line(name: str, x: Floats) -> Term:
    """A plain column."""
    return Term(name, x[:, None], {name: x}, {1: np.ones((1, 1))})


def factor(name: str, column: Column) -> Term:
    """A factor whose first level is the reference."""
    effects = np.eye(column.levels)[:, 1:]
    derivatives = {order: np.diff(effects, order, axis=0) for order in (1, 2) if order < column.levels}
    return Term(name, dummies(column)[:, 1:], {name: categorical(column)}, derivatives)


def spline(name: str, x: Floats, degree: int, count: int) -> Term:
    """B-splines with `count` inner knots at quantiles, of which those at an end move inside, as in R.

    Where that gives no smooth basis of full rank, the formula states knots at quantiles of the distinct values.
    """
    shares, low, high = np.linspace(0, 1, count + 2)[1:-1], x.min(), x.max()
    knots = np.quantile(x, shares)
    if len(inner := knots[(knots > low) & (knots < high)]):
        knots = np.clip(knots, low + INWARDS * (inner[0] - low), high - INWARDS * (high - inner[-1]))
        if np.unique(knots, return_counts=True)[1].max() <= max(degree - 1, 1):
            term = _b_splines(name, x, degree, knots, f"df={degree + count}")
            if np.linalg.cond(np.c_[np.ones(len(x)), term.columns]) < WORST_CONDITION:
                return term
    knots = np.quantile(np.unique(x), shares)
    return _b_splines(name, x, degree, knots, f"knots={knots.tolist()}")


def _b_splines(name: str, x: Floats, degree: int, inner: Floats, size: str) -> Term:
    knots = np.r_[[x.min()] * (degree + 1), inner, [x.max()] * (degree + 1)]
    basis = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)
    breaks = np.unique(knots)
    starts, ends = breaks[:-1], np.nextafter(breaks[1:], -np.inf)
    derivatives = {
        order: basis(np.linspace(starts, ends, POINTS[degree - order]).ravel(), order)
        for order in (1, 2)
        if order <= degree
    }
    return Term(f"bs({name}, {size}, degree={degree})", basis(x), {name: x}, derivatives)


def product(first: Term, second: Term) -> Term:
    """The interaction of a term of one column with another term. Both are in the model too."""
    return Term(f"{first.text}:{second.text}", first.columns * second.columns, {})


def draw_term(rng: np.random.Generator, name: str, column: Column) -> Term:
    """One of the terms that a column can give."""
    x, chance = column.values, rng.random()
    if not column.is_number or (column.levels <= MOST_LEVELS and chance < 0.5):
        return factor(name, column)
    if column.levels >= FEWEST_SPLINE_VALUES and chance < 0.3:
        return spline(name, x, int(rng.choice([1, 2, 3, 3, 3])), int(rng.integers(1, 4)))
    if column.levels > 2 and chance < 0.4:
        slopes = np.array([[1, 2 * x.min()], [1, 2 * x.max()]])
        return Term(f"{name} + I({name}**2)", np.c_[x, x**2], {name: x}, {1: slopes, 2: np.array([[0.0, 1.0]])})
    if x.min() > 0 and chance < 0.5:
        return Term(f"log({name})", np.log(x)[:, None], {name: x}, {1: np.ones((1, 1)), 2: -np.ones((1, 1))})
    return line(name, x)
