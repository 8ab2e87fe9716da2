"""The values of cvxpy expressions at given points. Nothing is stored in the variables, so threads may share them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones import TINY
from cvxstat.conic.modeling.internals import AffAtom, Atom, BinaryOperator, Elementwise, GeoMean, NegExpression, Pnorm
from cvxstat.core.types import Array

Values = Mapping[int, Array]  # by the ids of variables and parameters
Term = cp.Variable | Atom
TermValue = Callable[[Term], Array]

NEARLY_SINGULAR = 1e-13  # of its diagonal: the rounding error in a computed singular matrix

_PRODUCTS = (BinaryOperator, cp.kron, cp.conv, cp.convolve)
_DEFINED_FROM_ZERO = (Elementwise, GeoMean, Pnorm)


def split(x: Array, variables: Sequence[cp.Variable]) -> dict[int, Array]:
    """The variables' values, by id, from a vector that holds each flattened by rows, one after the other."""
    values = {}
    start = 0
    for variable in variables:
        values[variable.id] = x[start : start + variable.size].reshape(variable.shape)
        start += variable.size
    return values


def nodes(tree: Atom | cp.Constraint | cp.Minimize | cp.Maximize) -> Iterator[cp.Expression]:
    """Every expression within a tree."""
    for arg in tree.args:
        yield arg
        if isinstance(arg, Atom):
            yield from nodes(arg)


def value_at(expression: cp.Expression, values: Values) -> Array:
    """The expression's value. An argument just below an atom's domain, as in ``sqrt(-1e-17)``, counts as 0."""
    if isinstance(expression, cp.Variable | cp.Parameter):
        return values[expression.id]
    if not isinstance(expression, Atom):
        return leaf_value(expression)
    arguments = [value_at(arg, values) for arg in expression.args]
    if isinstance(expression, cp.MatrixFrac):
        return _matrix_fraction(*map(as_array, arguments))
    if isinstance(expression, cp.quad_over_lin):
        arguments[1] = np.maximum(arguments[1], TINY)
    result = applied(expression, arguments)
    if isinstance(expression, _DEFINED_FROM_ZERO) and not np.isfinite(result).all():
        clipped = applied(expression, [np.maximum(as_array(argument), 0) for argument in arguments])
        return np.where(np.isfinite(result), result, clipped)
    return result


def _matrix_fraction(X: Array, P: Array) -> Array:
    """``trace(X' P⁻¹ X)``, which can be finite at a singular P, where cvxpy's explicit inverse has no digits left."""
    ridge = np.maximum(NEARLY_SINGULAR * np.abs(np.diag(P)), TINY)
    return np.abs(np.vdot(X, np.linalg.solve(P + np.diag(ridge), X)))


def applied(atom: Atom, arguments: list[Array]) -> Array:
    """The atom's function of these arguments, as a dense array of the atom's shape."""
    if not atom.size:
        return np.zeros(atom.shape)
    if not isinstance(atom, _PRODUCTS):
        arguments = [as_array(argument) for argument in arguments]
    result = as_array(atom.numeric(arguments))  # ty: ignore[missing-attribute]
    return result.reshape(atom.shape, order="F") if result.size == atom.size else np.broadcast_to(result, atom.shape)


def combination(expression: cp.Expression, term: TermValue, *, constant: bool, absolute: bool = False) -> Array:
    """Any expression is a constant plus a linear combination of *terms*, which are variables and nonlinear atoms.

    This is its value when `term` gives theirs, with or without the `constant`, and with `absolute` coefficients if
    asked. Leaving the constant out is exact, where subtracting it afterwards would cancel digits.
    """
    if isinstance(expression, cp.Variable):
        return term(expression)
    if expression.is_constant():
        value = as_array(_constant_value(expression)) if constant else np.zeros(expression.shape)
        return np.abs(value) if absolute and constant else value
    if not isinstance(expression, AffAtom):
        assert isinstance(expression, Term)
        return term(expression)
    arguments = []
    for arg in expression.args:
        if isinstance(expression, _PRODUCTS) and arg.is_constant():
            arguments.append(abs(_constant_value(arg)) if absolute else _constant_value(arg))
        else:
            arguments.append(combination(arg, term, constant=constant, absolute=absolute))
    return arguments[0] if absolute and isinstance(expression, NegExpression) else applied(expression, arguments)


def constant_part(expression: cp.Expression) -> Array:
    """What is left of an expression when its terms are 0."""
    return combination(expression, lambda term: np.zeros(term.shape), constant=True)


def _constant_value(expression: cp.Expression) -> Array:
    if isinstance(expression, cp.Constant):
        return leaf_value(expression)
    return value_at(expression, {variable.id: np.ones(variable.shape) for variable in expression.variables()})


def as_array(value: object) -> Array:
    """Any value that cvxpy gives, as a dense array."""
    if type(value) is np.ndarray:
        return value
    return value.toarray() if sparse.issparse(value) else np.asarray(value)  # ty: ignore[missing-attribute]


def leaf_value(leaf: cp.Expression) -> Any:
    """The value of a constant or a parameter: a number, an array, a sparse matrix or None."""
    return leaf.value
