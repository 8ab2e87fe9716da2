"""The values of a variable at which a formula's expressions change from one smooth piece to the next."""

import ast
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from cvxstat.core.types import Floats
from cvxstat.data.formulas.expressions import Expression

MOST_CONSTANTS = 256  # a longer array is a table, not a list of break points

# From values of the variable to a frame with all that the expressions read.
FrameAt = Callable[[Floats], pd.DataFrame]


def knots(expressions: Iterable[Expression], frame_at: FrameAt, grid: Floats) -> Floats:
    """The values within a grid at which a spline's argument, such as ``log(x)``, meets one of its knots."""
    found = [np.zeros(0)]
    for expression in expressions:
        for learner in expression.learners():
            if "knots" not in learner.state or not learner.call.args:
                continue
            heights, argument = np.unique(learner.state["knots"]), learner.call.args[0]
            is_variable = isinstance(argument, ast.Name) and len(expression.variables) == 1
            value = partial(_value, expression, argument, frame_at)
            found.append(heights if is_variable else _crossings(value, grid, heights))
    return np.concatenate(found)


def constants(expressions: Iterable[Expression]) -> Floats:
    """The numbers that the expressions name, with both signs. Hinges and steps are likely to be there."""
    found = [0.0]
    for expression in expressions:
        written = [node.value for node in ast.walk(expression.tree) if isinstance(node, ast.Constant)]
        for value in (*written, *expression.context.values()):
            is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
            entries = value[:MOST_CONSTANTS] if is_sequence else [value]
            found += [float(entry) for entry in entries if isinstance(entry, Real)]
    return np.unique([found, np.negative(found)])


def _value(expression: Expression, part: ast.expr, frame_at: FrameAt, points: Floats) -> Floats:
    return np.ravel(expression.evaluate(frame_at(points), "the model", part))


def _crossings(function: Callable[[Floats], Floats], grid: Floats, heights: Floats) -> Floats:
    """Where a function passes some heights, by bisection between the points of a grid."""
    values = function(grid)
    if np.array_equal(values, grid):
        return heights
    inner = heights[(heights > values.min()) & (heights < values.max())]
    cell, which = np.nonzero(np.diff(values[:, None] > inner, axis=0))
    low, high = grid[cell], grid[cell + 1]
    starts_above = values[cell] > inner[which]
    for _ in range(np.finfo(float).nmant if len(cell) else 0):
        middle = (low + high) / 2
        is_before = (function(middle) > inner[which]) == starts_above
        low = np.where(is_before, middle, low)
        high = np.where(is_before, high, middle)
    return high
