"""The coefficients of an affine cvxpy expression, by the chain rule, in a small share of the time of cvxpy's reduction.

Each entry of the whole is a weighted sum of the entries of one part. Those sums, a sparse matrix, are passed down to
the variables.
"""

from collections.abc import Iterator, Sequence

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.form import Entries, by_rows, entries_of, from_entries
from cvxstat.conic.modeling.expressions import applied, as_array, combination, constant_part, nodes, value_at
from cvxstat.conic.modeling.internals import (
    SELECTIONS,
    AddExpression,
    AffAtom,
    DivExpression,
    MulExpression,
    NegExpression,
    Sum,
)
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import EPSILON

MOST_EVALUATIONS = 60  # of an atom at unit vectors; beyond this cvxpy's reduction is quicker
CANCELLED_TERMS = 1e-14  # of the sizes of the terms that were added up: a smaller sum has no digit that can be trusted


def is_readable(expression: cp.Expression, most_evaluations: float = MOST_EVALUATIONS) -> bool:
    """Whether the expression is real and affine, and `coefficients` can read each of its atoms."""
    return all(not part.is_complex() and _has_rule(part, most_evaluations) for part in _parts(expression))


def _parts(expression: cp.Expression) -> list[cp.Expression]:
    return [expression, *nodes(expression)] if isinstance(expression, AffAtom) else [expression]


def _has_rule(part: cp.Expression, most_evaluations: float) -> bool:
    if not isinstance(part, AffAtom):
        return isinstance(part, cp.Variable | cp.Constant)
    if isinstance(part, (*SELECTIONS, AddExpression, NegExpression, Sum)):
        return True
    if isinstance(part, cp.cumsum) and part.ndim and isinstance(part.axis, int):
        return part.shape[part.axis] <= most_evaluations
    varying = [arg for arg in part.args if arg.variables()]
    is_product = isinstance(part, cp.multiply | DivExpression) or _is_matrix_product(part)
    return len(varying) <= 1 and (is_product or sum(arg.size for arg in varying) <= most_evaluations)


def _is_matrix_product(atom: AffAtom) -> bool:
    return type(atom) is MulExpression and all(arg.ndim in (1, 2) for arg in atom.args)


def linear_rows(expression: cp.Expression, variables: Sequence[cp.Variable]) -> tuple[sparse.csr_array, Floats]:
    """A and b, for which the expression is ``A @ x - b``.

    An entry whose terms all cancel, as in ``sum(x - mean(x))``, has a row of exact zeros. Constraints mean the same at
    any scale, so the rounding error that was left would otherwise bind like any other row.
    """
    A, b = coefficients(expression, variables), 0.0 - constant_part(expression).ravel("F")
    if not _may_cancel(expression):
        return A, b
    longest_sum = max(part.size for part in _parts(expression) if part.variables())
    rounding = max(CANCELLED_TERMS, EPSILON * longest_sum)
    rows, _, values = entries_of(A)
    terms = combination(expression, lambda term: np.ones(term.shape), constant=False, absolute=True).ravel("F")
    if (is_idle := np.bincount(rows, np.abs(values), len(b)) <= rounding * terms).any():
        is_idle &= (abs(A) > rounding * coefficients(expression, variables, absolute=True)).sum(axis=1) == 0
        A.data[is_idle[rows]] = 0
        A.eliminate_zeros()
        constants = combination(expression, lambda term: np.zeros(term.shape), constant=True, absolute=True)
        b[is_idle & (np.abs(b) < rounding * constants.ravel("F"))] = 0
    return A, b


def _may_cancel(expression: cp.Expression) -> bool:
    """A coefficient has one term at most, if one atom acts on one use of a variable."""
    steps = [part for part in _parts(expression) if not isinstance(part, AddExpression | NegExpression)]
    n_uses = sum(isinstance(part, cp.Variable) for part in steps)
    return n_uses > 1 or sum(bool(part.variables()) for part in steps) > 2


def coefficients(
    expression: cp.Expression, variables: Sequence[cp.Variable], absolute: bool = False
) -> sparse.csr_array:
    """A row for each entry of the expression, by columns as in cvxpy, and a column for each entry of x.

    If `absolute`, each is the sum of its terms' sizes.
    """
    ends = np.cumsum([variable.size for variable in variables])
    starts = {variable.id: end - variable.size for variable, end in zip(variables, ends, strict=True)}
    whole = np.arange(expression.size), _places(expression).ravel("F"), np.ones(expression.size)
    uses = _passed_down(expression, whole, absolute)
    found = [(rows, starts[key] + places, weights) for key, (rows, places, weights) in uses]
    if not found:
        return sparse.csr_array((expression.size, ends[-1]))
    matrix = from_entries(found, (expression.size, ends[-1]))
    matrix.eliminate_zeros()
    return matrix


def _passed_down(part: cp.Expression, sums: Entries, absolute: bool) -> Iterator[tuple[int, Entries]]:
    """For each use of a variable within the part, its id and the sums in its entries."""
    if isinstance(part, cp.Variable):
        yield part.id, sums
    elif isinstance(part, AffAtom) and len(sums[0]):
        for position, arg in enumerate(part.args):
            if arg.variables():
                yield from _passed_down(arg, _in_argument(part, position, sums, absolute), absolute)


def _in_argument(atom: AffAtom, position: int, sums: Entries, absolute: bool) -> Entries:
    rows, places, weights = sums
    arg = atom.args[position]
    if isinstance(atom, SELECTIONS):
        numbers = [_places(arg) + 1 if k == position else np.zeros(one.shape) for k, one in enumerate(atom.args)]
        sources = applied(atom, numbers).ravel()[places].astype(np.intp)
        is_own = sources > 0
        return rows[is_own], sources[is_own] - 1, weights[is_own]
    if isinstance(atom, NegExpression):
        return rows, places, weights if absolute else -weights
    if isinstance(atom, cp.multiply | DivExpression):
        factors = np.broadcast_to(as_array(value_at(atom.args[1 - position], {})), atom.shape).ravel()[places]
        factors = np.abs(factors) if absolute else factors
        weights = weights / factors if isinstance(atom, DivExpression) else weights * factors
    if isinstance(atom, AddExpression | cp.multiply | DivExpression):
        return rows, np.broadcast_to(_places(arg), atom.shape).ravel()[places], weights
    jacobian = _jacobian(atom, position)
    return entries_of(from_entries([sums], (rows.max() + 1, atom.size)) @ (abs(jacobian) if absolute else jacobian))


def _jacobian(atom: AffAtom, position: int) -> sparse.csr_array:
    """Of an atom that adds up entries of its one argument that varies."""
    arg = atom.args[position]
    if isinstance(atom, Sum):
        axes = np.arange(arg.ndim) if atom.axis is None else np.atleast_1d(atom.axis)
        terms = np.moveaxis(_places(arg), axes.tolist(), range(-len(axes), 0)).ravel()
        starts = np.arange(atom.size + 1) * (arg.size // atom.size)
        return sparse.csr_array((np.ones(arg.size), terms, starts), shape=(atom.size, arg.size))
    if isinstance(atom, cp.cumsum) and atom.ndim and isinstance(atom.axis, int):
        lines = np.moveaxis(_places(arg), atom.axis, 0)
        later, earlier = (lines[steps].ravel() for steps in np.tril_indices(len(lines)))
        return from_entries([(later, earlier, np.ones(len(later)))], (atom.size, arg.size))
    if _is_matrix_product(atom):
        factor = value_at(atom.args[1 - position], {})
        factor = factor if position else factor.T
        factor = by_rows(factor.reshape(1, -1) if factor.ndim == 1 else factor)
        if factor.shape[1] == arg.size:
            return factor
        identity = sparse.eye_array(arg.size // factor.shape[1])
        return sparse.kron(*((factor, identity) if position else (identity, factor)), format="csr")
    columns = []
    for unit in np.eye(arg.size):
        arguments = [unit.reshape(arg.shape) if one is arg else value_at(one, {}) for one in atom.args]
        columns.append(applied(atom, arguments).ravel())
    return by_rows(np.transpose(columns))


def _places(expression: cp.Expression) -> Indices:
    return np.arange(expression.size).reshape(expression.shape)
