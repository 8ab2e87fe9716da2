"""Private copies of the user's cvxpy expressions, restated wherever cvxpy's reduction would lose something."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.modeling.expressions import Values, as_array, leaf_value
from cvxstat.conic.modeling.internals import (
    GeoMean,
    GeoMeanApprox,
    PerspectiveAtom,
    Pnorm,
    PnormApprox,
    Power,
    QuadForm,
    with_new_id,
)
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON

Tree = TypeVar("Tree", cp.Expression, cp.Constraint)

SLIGHTLY_INDEFINITE = 1e-10  # an eigenvalue of a correlation matrix this far below 0 is rounding error, as in cvxpy
SQUARES_AND_ROOTS = (-1, 0, 0.25, 0.5, 1)  # with the even powers, these are best left as second-order cones


class Freezer:
    """Copies expressions and constraints, in the same variables, so that the user's later changes cannot reach them.

    Powers and p-norms take power cones, since cvxpy's towers of second-order cones round the exponent and are hard to
    solve. A quadratic form becomes a sum of squares, since cvxpy drops its small pivots.

    A Parameter that has an entry in `values` becomes that constant. Any other stays, and is noted in `parameters`.
    `subject` starts the message of any InputError.
    """

    def __init__(self, subject: str, values: Values | None = None) -> None:
        self._subject = subject
        self._values = values or {}
        self.parameters: dict[int, cp.Parameter] = {}

    def frozen(self, tree: Tree) -> Tree:
        result = self._copy(tree)
        if isinstance(tree, cp.Constraint):
            with_new_id(result)
        return result

    def _copy(self, node: Any) -> Any:
        """`node` is anything that cvxpy keeps in a tree: an expression, a constraint, an index key or a setting."""
        if isinstance(node, cp.Variable):
            return node if node.attributes["bounds"] is None else self._bounded(node)
        if isinstance(node, cp.Constant | cp.Parameter):
            return self._leaf(node)
        if not isinstance(node, cp.Expression | cp.Constraint):
            return copy.deepcopy(node)
        if not all(isinstance(arg, cp.Expression) for arg in node.args):
            return node.tree_copy({id(leaf): self._leaf(leaf) for leaf in (*node.constants(), *node.parameters())})
        args = [self._copy(arg) for arg in node.args]
        if isinstance(node, QuadForm):
            return _quadratic_form(*args)
        if isinstance(node, Power):
            return _power(node, args[0], self._leaf(node.p))
        data = node.get_data()
        has_variables = any(isinstance(item, cp.Expression) and item.variables() for item in data or ())
        if data is None or (has_variables and not isinstance(node, PerspectiveAtom)):
            return node.copy(args)
        data = [self._copy(item) for item in data]
        if isinstance(node, PnormApprox) and node.original_p != 2:
            return Pnorm(*args, *data)
        if isinstance(node, GeoMeanApprox):
            return GeoMean(*args, *data) if node.approx_error > EPSILON else node.copy(args)
        return type(node)(*args, *data)

    def _bounded(self, variable: cp.Variable) -> cp.Variable:
        attributes = stated_attributes(variable)
        bounds = [self._copy(bound) for bound in attributes["bounds"]]
        bounds = [one.value if isinstance(one, cp.Expression) and not one.parameters() else one for one in bounds]
        attributes["bounds"] = bounds
        return cp.Variable(variable.shape, name=variable.name(), var_id=variable.id, **attributes)

    def _leaf(self, leaf: cp.Expression) -> cp.Expression:
        if isinstance(leaf, cp.Parameter) and leaf.id not in self._values:
            self.parameters[leaf.id] = leaf
            return leaf
        value = self._values[leaf.id] if isinstance(leaf, cp.Parameter) else leaf_value(leaf)
        if not np.isfinite(value.data if sparse.issparse(value) else value).all():
            raise InputError(f"{self._subject} holds NaN, or an infinity that is not simply the absence of a bound.")
        return cp.Constant(value)  # which makes its own copy


def read_parameters(parameters: Iterable[cp.Parameter], subject: str) -> dict[int, Floats]:
    """A copy of each parameter's value as it is now, by id."""
    values = {}
    for parameter in parameters:
        if not has_value(parameter):
            raise InputError(f"{subject} uses the parameter {parameter.name()}, which has no value.")
        values[parameter.id] = np.array(as_array(leaf_value(parameter)))
    return values


def has_value(parameter: cp.Parameter) -> bool:
    """Whether the user has given it one."""
    return leaf_value(parameter) is not None


def stated_attributes(variable: cp.Variable) -> dict[str, Any]:
    """The keywords, such as ``nonneg=True``, that make another variable like this one."""
    return {key: value for key, value in variable.attributes.items() if value is not None and value is not False}


def _power(atom: Power, base: cp.Expression, given: cp.Expression) -> cp.Expression:
    if given.parameters():
        return type(atom)(base, given, atom.max_denom)
    exponent = float(leaf_value(given))
    exponent = int(exponent) if exponent.is_integer() else exponent  # cvxpy gives x**2.0 the domain x >= 0
    simple = exponent in SQUARES_AND_ROOTS or (0 < exponent <= atom.max_denom and exponent % 2 == 0)
    return (type(atom) if simple else Power)(base, exponent, atom.max_denom)


def _quadratic_form(x: cp.Expression, P: cp.Expression) -> cp.Expression:
    """``x @ P @ x``, by a factorisation of P with a unit diagonal, in which no column's units can hide it."""
    if P.variables() or P.parameters() or P.is_complex() or x.is_complex():
        return QuadForm(x, P)
    matrix = leaf_value(P)
    diagonal = matrix.diagonal()
    sign = -1.0 if diagonal.sum() < 0 else 1.0
    scale = np.sqrt(np.where(diagonal != 0, np.abs(diagonal), np.abs(diagonal).max() or 1.0))
    correlations = sign * matrix * (1 / scale) * (1 / scale)[:, None]
    correlations = (correlations + correlations.T) / 2
    scaled = cp.multiply(scale, cp.vec(x, order="F"))
    promised = isinstance(P, cp.psd_wrap)
    if sparse.issparse(matrix) or not x.is_affine():
        kept = sparse.csc_array(correlations) if sparse.issparse(matrix) else correlations
        return sign * cp.quad_form(scaled, kept, assume_PSD=promised)
    root = _root(correlations, promised)
    if root is None:
        return QuadForm(scaled, cp.Constant(sign * correlations))  # cvxpy's rules then find it not convex
    squares = cp.sum_squares(root @ scaled)
    return squares if sign > 0 else -squares


def _root(correlations: Floats, promised: bool) -> Floats | None:
    """R with ``R.T @ R = correlations`` to rounding error; None if that is indefinite, and not `promised` otherwise."""
    values, vectors = np.linalg.eigh(correlations)
    if values[0] < -SLIGHTLY_INDEFINITE * values[-1] and not promised:
        return None
    kept = values > len(values) * EPSILON * values[-1]
    if kept.all() and values[0] > SLIGHTLY_INDEFINITE * values[-1]:
        return np.linalg.cholesky(correlations).T  # it keeps the zeros of a diagonal or banded matrix
    return (vectors[:, kept] * np.sqrt(values[kept])).T if kept.any() else np.zeros((1, len(values)))
