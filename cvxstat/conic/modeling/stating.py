"""Reading what a user's constraint function returns."""

from collections.abc import Callable, Iterator, Sequence
from traceback import walk_tb
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.modeling.freezing import frozen
from cvxstat.core.errors import InputError

ConstraintFunction = Callable[[Any], Any]

LONGEST_QUOTE = 200  # characters of a constraint in a message


def stated(name: str, function: ConstraintFunction, templates: Sequence[cp.Variable]) -> tuple[cp.Constraint, ...]:
    """Call the user's function on the first template, and check and freeze what it returns."""
    if not callable(function):
        raise InputError(f"Constraint {name!r} must be a function of the variable, such as lambda x: x >= 0.")
    try:
        result = function(templates[0])
        returned = tuple(result) if isinstance(result, list | tuple | Iterator) else (result,)
    except Exception as error:
        # pandas takes over an operator from its left, and fails on cvxpy's operand without saying why.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
        in_pandas = not isinstance(error, KeyError) and any(module.startswith("pandas.") for module in modules)
        advice = ". If a pandas object meets the variable, convert it with .to_numpy()." if in_pandas else ""
        raise InputError(f"Constraint {name!r} could not be built: {error}{advice}") from error
    return tuple(_checked(name, one, templates) for one in returned)


def _checked(name: str, given: Any, templates: Sequence[cp.Variable]) -> cp.Constraint:
    if not isinstance(given, cp.Constraint):
        raise InputError(
            f"Constraint {name!r} must return a cvxpy constraint or a list of them, not {type(given).__name__}."
        )
    constraint = frozen(_variable_first(_without_infinite_bounds(given), templates), f"Constraint {name!r}")
    discrete = any(v.attributes["boolean"] or v.attributes["integer"] for v in constraint.variables())
    if discrete or isinstance(constraint, cp.FiniteSet):
        raise InputError(f"Constraint {name!r} is not convex: it uses discrete variables.")
    if not constraint.is_dcp():
        raise InputError(f"Constraint {name!r} is not convex by cvxpy's rules (DCP): {str(given)[:LONGEST_QUOTE]}")
    return constraint


def _variable_first(constraint: cp.Constraint, templates: Sequence[cp.Variable]) -> cp.Constraint:
    """An equality of the problem's variable b with auxiliary ones s, as ``b == ...``, which fixes its dual's sign.

    Python itself turns ``s == b`` around, since b's class is derived from that of s, but leaves ``1 * s == b`` alone.
    """
    if not isinstance(constraint, cp.constraints.Equality) or constraint.args[1] is not templates[0]:
        return constraint
    left, right = constraint.args
    used = {variable.id for variable in left.variables()}
    if used and used.isdisjoint(template.id for template in templates):
        return cp.constraints.Equality(right, left)
    return constraint


def _without_infinite_bounds(constraint: cp.Constraint) -> cp.Constraint:
    """An inequality whose entries with no bound read ``0 <= 1``, so that its dual keeps its shape."""
    if not isinstance(constraint, cp.constraints.Inequality):
        return constraint
    low, high = constraint.args
    for sign, bound, bounded in ((1, high, low), (-1, low, high)):
        values = None if bound.variables() else bound.value
        if values is None or sparse.issparse(values) or not np.any(values == sign * np.inf):
            continue
        free = np.broadcast_to(values == sign * np.inf, constraint.shape)
        kept = cp.multiply(1.0 - free, bounded)
        limits = np.where(free, sign, values)
        return kept <= limits if sign > 0 else kept >= limits
    return constraint
