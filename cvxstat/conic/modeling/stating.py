"""Reading what a user's constraint function returns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.modeling.expressions import Values, value_at
from cvxstat.conic.modeling.freezing import Freezer, has_value, read_parameters
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats

ConstraintFunction = Callable[[Any], Any]

LONGEST_QUOTE = 200  # characters of a constraint in a message


@dataclass(frozen=True)
class Stated:
    """What one of the user's functions returned, with every constant copied. Its Parameters are still the user's."""

    name: str
    constraints: tuple[cp.Constraint, ...]
    parameters: tuple[cp.Parameter, ...]

    @classmethod
    def of(cls, name: str, function: ConstraintFunction, templates: Sequence[cp.Variable]) -> Self:
        """Call the function on the first template. A Parameter need not have a value yet."""
        given = [_variable_first(one, templates) for one in _returned(name, function, templates[0])]
        freezer = Freezer(f"Constraint {name!r}")
        copies = tuple(freezer.frozen(_without_infinite_bounds(one, {})) for one in given)
        stated = cls(name, copies, tuple(freezer.parameters.values()))
        if all(has_value(parameter) for parameter in stated.parameters):
            stated.at(stated.read())  # fail now, not in solve
        return stated

    def read(self) -> dict[int, Floats]:
        """The parameters' values as they are now."""
        return read_parameters(self.parameters, f"Constraint {self.name!r}")

    def at(self, values: Values) -> tuple[cp.Constraint, ...]:
        """The constraints with these values in place of their parameters."""
        fixed = self.constraints
        if self.parameters:
            freezer = Freezer(f"Constraint {self.name!r}", values)
            fixed = tuple(freezer.frozen(_without_infinite_bounds(one, values)) for one in fixed)
        for constraint in fixed:
            _require_convex(self.name, constraint)
        return fixed


def _returned(name: str, function: ConstraintFunction, template: cp.Variable) -> tuple[cp.Constraint, ...]:
    if not callable(function):
        raise InputError(f"Constraint {name!r} must be a function of the variable, such as lambda x: x >= 0.")
    try:
        result = function(template)
        returned = tuple(result) if isinstance(result, list | tuple | Iterator) else (result,)
    except Exception as error:
        # pandas takes over an operator from its left, and fails on cvxpy's operand without saying why.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
        in_pandas = not isinstance(error, KeyError) and any(module.startswith("pandas.") for module in modules)
        advice = ". If a pandas object meets the variable, convert it with .to_numpy()." if in_pandas else ""
        raise InputError(f"Constraint {name!r} could not be built: {error}{advice}") from error
    for one in returned:
        if not isinstance(one, cp.Constraint):
            raise InputError(
                f"Constraint {name!r} must return a cvxpy constraint or a list of them, not {type(one).__name__}."
            )
    return returned


def _require_convex(name: str, constraint: cp.Constraint) -> None:
    discrete = any(v.attributes["boolean"] or v.attributes["integer"] for v in constraint.variables())
    if discrete or isinstance(constraint, cp.FiniteSet):
        raise InputError(f"Constraint {name!r} is not convex: it uses discrete variables.")
    if not constraint.is_dcp():
        quote = str(constraint)[:LONGEST_QUOTE]
        raise InputError(f"Constraint {name!r} is not convex by cvxpy's rules (DCP): {quote}")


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


def _without_infinite_bounds(constraint: cp.Constraint, parameters: Values) -> cp.Constraint:
    """An inequality whose entries with no bound read ``0 <= 1``, so that its dual keeps its shape."""
    if not isinstance(constraint, cp.constraints.Inequality):
        return constraint
    low, high = constraint.args
    for sign, bound, bounded in ((1, high, low), (-1, low, high)):
        if bound.variables() or any(parameter.id not in parameters for parameter in bound.parameters()):
            continue
        values = value_at(bound, parameters) if bound.parameters() else bound.value
        if sparse.issparse(values) or not np.any(values == sign * np.inf):
            continue
        free = np.broadcast_to(values == sign * np.inf, constraint.shape)
        kept = cp.multiply(1.0 - free, bounded)
        limits = np.where(free, sign, values)
        return kept <= limits if sign > 0 else kept >= limits
    return constraint
