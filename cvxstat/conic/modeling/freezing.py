"""Private copies of the user's cvxpy expressions, restated wherever cvxpy's reduction would lose something."""

import copy
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.geo_mean import GeoMean, GeoMeanApprox
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.lin_ops.lin_utils import get_id
from scipy import sparse

from cvxstat.conic.modeling.expressions import leaf_value
from cvxstat.core.errors import InputError
from cvxstat.core.types import Array
from cvxstat.linalg.arrays import EPSILON

Tree = TypeVar("Tree", cp.Expression, cp.Constraint)

SLIGHTLY_INDEFINITE = 1e-10  # an eigenvalue of a correlation matrix this far below 0 is rounding error, as in cvxpy
SQUARES_AND_ROOTS = (-1, 0, 0.25, 0.5, 1)  # with the even powers, these are best left as second-order cones


def frozen(tree: Tree, subject: str) -> Tree:
    """A copy of an expression or constraint, in the same variables, that the user's later changes cannot reach.

    Parameters become constants. Powers and p-norms take power cones, since cvxpy's towers of second-order cones round
    the exponent and are hard to solve. A quadratic form becomes a sum of squares, since cvxpy drops its small pivots.
    `subject` starts the message of any InputError.
    """
    result = _frozen(tree, subject)
    if isinstance(result, cp.Constraint):
        result.id = get_id()  # cvxpy finds duals by id, and a copy keeps the original's
    return result


def _frozen(node: Any, subject: str) -> Any:
    """`node` is anything that cvxpy keeps in a tree: an expression, a constraint, an index key or a setting."""
    if isinstance(node, cp.Variable):
        return node if node.attributes["bounds"] is None else _with_frozen_bounds(node, subject)
    if isinstance(node, cp.Constant | cp.Parameter):
        return _constant(node, subject)
    if not isinstance(node, cp.Expression | cp.Constraint):
        return copy.deepcopy(node)
    if not all(isinstance(arg, cp.Expression) for arg in node.args):
        return node.tree_copy({id(leaf): _constant(leaf, subject) for leaf in (*node.constants(), *node.parameters())})
    args = [_frozen(arg, subject) for arg in node.args]
    if isinstance(node, QuadForm):
        return _quadratic_form(*args)
    if isinstance(node, Power):
        exponent = float(leaf_value(_constant(node.p, subject)))
        exponent = int(exponent) if exponent.is_integer() else exponent  # cvxpy gives x**2.0 the domain x >= 0
        simple = exponent in SQUARES_AND_ROOTS or (0 < exponent <= node.max_denom and exponent % 2 == 0)
        return (type(node) if simple else Power)(args[0], exponent, node.max_denom)
    data = node.get_data()
    if data is None or any(isinstance(item, cp.Expression) and item.variables() for item in data):
        return node.copy(args)
    data = [_frozen(item, subject) for item in data]
    if isinstance(node, PnormApprox) and node.original_p != 2:
        return Pnorm(*args, *data)
    if isinstance(node, GeoMeanApprox):
        return GeoMean(*args, *data) if node.approx_error > EPSILON else node.copy(args)
    return type(node)(*args, *data)


def stated_attributes(variable: cp.Variable) -> dict[str, Any]:
    """The keywords, such as ``nonneg=True``, that make another variable like this one."""
    return {key: value for key, value in variable.attributes.items() if value is not None and value is not False}


def _with_frozen_bounds(variable: cp.Variable, subject: str) -> cp.Variable:
    attributes = stated_attributes(variable)
    attributes["bounds"] = [
        _frozen(bound, subject).value if isinstance(bound, cp.Expression) else copy.deepcopy(bound)
        for bound in attributes["bounds"]
    ]
    return cp.Variable(variable.shape, name=variable.name(), var_id=variable.id, **attributes)


def _constant(leaf: cp.Expression, subject: str) -> cp.Constant:
    value = leaf_value(leaf)
    if value is None:
        raise InputError(f"{subject} uses the parameter {leaf.name()}, which has no value.")
    if not np.isfinite(value.data if sparse.issparse(value) else value).all():
        raise InputError(f"{subject} holds NaN, or an infinity that is not simply the absence of a bound.")
    return cp.Constant(copy.deepcopy(value))


def _quadratic_form(x: cp.Expression, P: cp.Expression) -> cp.Expression:
    """``x @ P @ x``, by a factorisation of P with a unit diagonal, in which no column's units can hide it."""
    if P.variables() or P.is_complex() or x.is_complex():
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


def _root(correlations: Array, promised: bool) -> Array | None:
    """R with ``R.T @ R = correlations`` to rounding error; None if that is indefinite, and not `promised` otherwise."""
    values, vectors = np.linalg.eigh(correlations)
    if values[0] < -SLIGHTLY_INDEFINITE * values[-1] and not promised:
        return None
    kept = values > len(values) * EPSILON * values[-1]
    if kept.all() and values[0] > SLIGHTLY_INDEFINITE * values[-1]:
        return np.linalg.cholesky(correlations).T  # it keeps the zeros of a diagonal or banded matrix
    return (vectors[:, kept] * np.sqrt(values[kept])).T if kept.any() else np.zeros((1, len(values)))
