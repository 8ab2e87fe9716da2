"""From cvxpy constraints to a conic form, and from the form's multipliers back to their dual values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from cvxstat.conic.cones import (
    Cone,
    ExponentialCone,
    Nonnegative,
    Power,
    RotatedSecondOrder,
    SecondOrder,
    Semidefinite,
    Zero,
)
from cvxstat.conic.form import ConicForm, by_rows
from cvxstat.conic.modeling.expressions import as_array, combination, constant_part, nodes, split, value_at
from cvxstat.conic.modeling.freezing import stated_attributes
from cvxstat.conic.modeling.internals import SELECTIONS, AffAtom, PerspectiveAtom, Reduction, with_new_id
from cvxstat.core.types import Floats, Indices

DualValue = Floats | float | list[Floats] | None

MOST_EVALUATIONS = 60  # of constraints at unit vectors; beyond this cvxpy's reduction is quicker


@dataclass(frozen=True)
class Compiled(ABC):
    """A conic form, and the way back from its points and multipliers to the constraints that it came from."""

    form: ConicForm

    @abstractmethod
    def dual_values(self, multipliers: Floats) -> list[DualValue]:
        """What each constraint's ``dual_value`` would hold, had a solver returned these multipliers."""

    def auxiliary_values(self, point: Floats) -> dict[int, Floats]:
        """The values of the user's own auxiliary variables at a point of the form, by their ids."""
        return {}


@dataclass(frozen=True)
class _ReadDirectly(Compiled):
    """Affine constraints, each with its `rows` of the form, in its own shape."""

    rows: Sequence[Indices]

    def dual_values(self, multipliers: Floats) -> list[DualValue]:
        return [multipliers[rows] for rows in self.rows]


@dataclass(frozen=True)
class _Reduced(Compiled):
    """What cvxpy's reduction for SCS made. The form has its columns in another `order`, and `rotation` on its rows."""

    constraints: Sequence[cp.Constraint]
    reduction: Reduction
    order: Indices
    rotation: sparse.csr_array | None
    originals: Mapping[int, int]  # the id of the user's variable, by that of its copy

    def dual_values(self, multipliers: Floats) -> list[DualValue]:
        multipliers = multipliers if self.rotation is None else multipliers @ self.rotation
        _, found = self.reduction.inverted(np.zeros(len(self.order)), multipliers)
        values: list[DualValue] = []
        for constraint in self.constraints:
            value = found.get(constraint.id)
            if value is not None and isinstance(constraint, Inequality | Equality):
                value = np.reshape(value, constraint.shape, order="F")
            elif value is not None:
                private = constraint.copy()  # other threads share the original
                private.save_dual_value(value)
                value = private.dual_value
            values.append(value)
        return values

    def auxiliary_values(self, point: Floats) -> dict[int, Floats]:
        found, _ = self.reduction.inverted(point[np.argsort(self.order)], np.zeros(self.form.rows))
        return {original: found[copy] for copy, original in self.originals.items()}


def compile_constraints(variables: Sequence[cp.Variable], constraints: Sequence[cp.Constraint]) -> Compiled:
    """The set that the constraints allow. Its x is the variables, each flattened by rows, one after the other."""
    size = sum(variable.size for variable in variables)
    auxiliary = auxiliary_variables(variables, constraints)
    if not auxiliary and all(map(is_affine, constraints)):
        sides = [_bounded_side(constraint) for constraint in constraints]
        if size * sides.count(None) <= MOST_EVALUATIONS:
            return _by_evaluation(variables, constraints, sides)
    x = cp.Variable(size)
    parts = {}
    start = 0
    for variable in variables:
        part = x if variable.shape == x.shape else x[start : start + variable.size]
        part = part if part.shape == variable.shape else cp.reshape(part, variable.shape, order="C")
        parts[variable.id] = cp.symmetric_wrap(part) if variable.attributes["symmetric"] else part
        start += variable.size
    fresh = {variable.id: fresh_variable(variable) for variable in auxiliary}
    # cvxpy wants a variable of its own, and no part of x, as the scale of a perspective.
    atoms = [node for constraint in constraints for node in nodes(constraint) if isinstance(node, PerspectiveAtom)]
    scales = {one.id: fresh_variable(one) for atom in atoms for one in atom.args[0].variables() if one.id in parts}
    links = [scale == parts[key] for key, scale in scales.items()]
    copies = [substituted(constraint, parts | fresh | scales) for constraint in constraints]
    return compile_form(x, [*copies, *links], originals={copy.id: original for original, copy in fresh.items()})


def compile_form(
    x: cp.Variable,
    constraints: Sequence[cp.Constraint],
    objective: cp.Expression | float = 0.0,
    originals: Mapping[int, int] = {},
) -> Compiled:
    """The conic form of `objective` plus the indicator of `constraints`, as a function of the plain vector `x`."""
    anchor = 0 * x[0] <= 1  # SCS needs a constraint, and cvxpy drops a variable that none mentions
    problem = cp.Problem(cp.Minimize(objective), [*constraints, anchor])
    reduction = Reduction(problem)
    start = reduction.first_columns[x.id]
    columns = np.arange(len(reduction.c))
    order = np.concatenate([columns[start : start + x.size], columns[:start], columns[start + x.size :]])
    A = sparse.csr_array(reduction.A if start == 0 else reduction.A[:, order])
    b = reduction.b
    dims = reduction.dimensions
    second_order, rotation = _second_order_cones(A, dims.zero + dims.nonneg, dims.soc)
    if rotation is not None:
        A = rotation @ A
        b = rotation @ b
    cones: list[Cone] = [Zero(dims.zero), Nonnegative(dims.nonneg), *second_order]
    cones += [Semidefinite(side) for side in dims.psd]
    cones += [ExponentialCone(dims.exp)]
    cones += [Power(len(list(run)), float(exponent)) for exponent, run in groupby(dims.p3d)]
    form = ConicForm.of(x.size, A, b, cones, reduction.c[order], reduction.offset)
    return _Reduced(form, constraints, reduction, order, rotation, originals)


def auxiliary_variables(variables: Sequence[cp.Variable], constraints: Sequence[cp.Constraint]) -> list[cp.Variable]:
    """The variables that the constraints bring in besides `variables`."""
    found = {variable.id: variable for constraint in constraints for variable in constraint.variables()}
    known = {variable.id for variable in variables}
    return [variable for key, variable in found.items() if key not in known]


def fresh_variable(variable: cp.Variable) -> cp.Variable:
    """A new variable like this one."""
    return cp.Variable(variable.shape, name=variable.name(), **stated_attributes(variable))


def substituted(constraint: cp.Constraint, replacements: Mapping[int, cp.Expression]) -> cp.Constraint:
    """A new constraint, with expressions in place of the variables whose ids are the keys."""
    leaves = [*constraint.variables(), *(node for node in nodes(constraint) if isinstance(node, cp.Variable))]
    return with_new_id(constraint.tree_copy({id(leaf): replacements[leaf.id] for leaf in leaves}))


def is_affine(constraint: cp.Constraint) -> bool:
    """Whether it is a real linear equality or inequality."""
    if not isinstance(constraint, Inequality | Equality) or constraint.expr.is_complex():
        return False
    return all(isinstance(node, AffAtom | cp.Variable | cp.Constant) for node in nodes(constraint))


def _bounded_side(constraint: cp.Constraint) -> int | None:
    """Which of its two sides only selects entries of a variable, where the other is a constant."""
    for side in (0, 1):
        selected = constraint.args[side]
        while isinstance(selected, SELECTIONS):
            selected = selected.args[0]
        if isinstance(selected, cp.Variable) and not constraint.args[1 - side].variables():
            return side
    return None


def _by_evaluation(
    variables: Sequence[cp.Variable], constraints: Sequence[cp.Constraint], sides: Sequence[int | None]
) -> Compiled:
    """The form of simple bounds and a few other affine constraints, without cvxpy's reduction."""
    size = sum(variable.size for variable in variables)
    order = sorted(range(len(constraints)), key=lambda k: isinstance(constraints[k], Inequality))
    blocks = []
    limits = []
    positions = {}
    rows = 0
    for k in order:
        constraint, side = constraints[k], sides[k]
        A, b = _affine_rows(variables, constraint) if side is None else _bound_rows(variables, constraint, side)
        blocks.append(A)
        limits.append(b)
        positions[k] = rows + np.arange(len(b)).reshape(constraint.shape, order="F")
        rows += len(b)
    equalities = sum(constraint.size for constraint in constraints if isinstance(constraint, Equality))
    A = blocks[0] if len(blocks) == 1 else sparse.vstack([by_rows(np.zeros((0, size))), *blocks], format="csr")
    form = ConicForm.of(
        size, A, np.concatenate([np.zeros(0), *limits]), [Zero(equalities), Nonnegative(rows - equalities)]
    )
    return _ReadDirectly(form, [positions[k] for k in range(len(constraints))])


def _bound_rows(
    variables: Sequence[cp.Variable], constraint: cp.Constraint, side: int
) -> tuple[sparse.csr_array, Floats]:
    """A selection from the numbers of the entries of x gives the columns."""
    size = sum(variable.size for variable in variables)
    sign = 1.0 if side == 0 else -1.0
    columns = np.empty(constraint.shape, int, order="F")
    columns[...] = value_at(constraint.args[side], split(np.arange(size), variables))
    b = np.empty(constraint.shape, order="F")
    b[...] = sign * as_array(value_at(constraint.args[1 - side], {})) + 0.0
    entries = (np.full(b.size, sign), columns.ravel("F"), np.arange(b.size + 1))
    return sparse.csr_array(entries, shape=(b.size, size)), b.ravel("F")


def _affine_rows(variables: Sequence[cp.Variable], constraint: cp.Constraint) -> tuple[sparse.csr_array, Floats]:
    """The coefficients are the values at the unit vectors."""
    size = sum(variable.size for variable in variables)
    A = np.empty((constraint.size, size))
    for column, unit in enumerate(split(row, variables) for row in np.eye(size)):
        A[:, column] = combination(constraint.expr, lambda term, unit=unit: unit[term.id], constant=False).ravel("F")
    return by_rows(A), -constant_part(constraint.expr).ravel("F")


def _second_order_cones(
    A: sparse.csr_array, start: int, dimensions: Sequence[int]
) -> tuple[list[Cone], sparse.csr_array | None]:
    """The cones from row `start` on, and a map of the rows that takes the sums and differences in them apart.

    cvxpy writes ``‖x‖² <= 4pq`` with the rows ``p + q`` and ``p - q``. Those become 2p and q, with no rounding.
    """
    if not len(dimensions):
        return [], None
    heads = start + np.cumsum(dimensions) - dimensions
    first = A[heads]
    second = A[np.minimum(heads + 1, A.shape[0] - 1)]
    rotated = (abs(first * second).sum(axis=1) > 0) & (np.array(dimensions) > 2)
    cones: list[Cone] = [
        (RotatedSecondOrder if is_rotated else SecondOrder)(len(list(run)), dimension)
        for (dimension, is_rotated), run in groupby(zip(dimensions, rotated, strict=True))
    ]
    if not rotated.any():
        return cones, None
    p = heads[rotated]
    diagonal = np.ones(A.shape[0])
    diagonal[p + 1] = -0.5
    beside = np.repeat([1.0, 0.5], len(p))
    swap = sparse.csr_array((beside, (np.r_[p, p + 1], np.r_[p + 1, p])), shape=(A.shape[0], A.shape[0]))
    return cones, sparse.csr_array(swap + sparse.diags_array(diagonal))
