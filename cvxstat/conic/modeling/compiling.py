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
    Exponential,
    Nonnegative,
    Power,
    RotatedSecondOrder,
    SecondOrder,
    Semidefinite,
    Zero,
)
from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.expressions import combination, constant_part, nodes, split
from cvxstat.conic.modeling.freezing import stated_attributes
from cvxstat.conic.modeling.internals import AffAtom, PerspectiveAtom, Reduction, with_new_id
from cvxstat.core.types import Array

DualValue = Array | float | list[Array] | None

MOST_EVALUATIONS = 60  # of constraints at unit vectors; beyond this cvxpy's reduction is quicker


@dataclass(frozen=True)
class Compiled(ABC):
    """A conic form, and the way back from its points and multipliers to the constraints that it came from."""

    form: ConicForm

    @abstractmethod
    def dual_values(self, multipliers: Array) -> list[DualValue]:
        """What each constraint's ``dual_value`` would hold, had a solver returned these multipliers."""

    def auxiliary_values(self, point: Array) -> dict[int, Array]:
        """The values of the user's own auxiliary variables at a point of the form, by their ids."""
        return {}


@dataclass(frozen=True)
class _Evaluated(Compiled):
    """Affine constraints, each with its `rows` of the form, in its own shape."""

    rows: Sequence[Array]

    def dual_values(self, multipliers: Array) -> list[DualValue]:
        return [multipliers[rows] for rows in self.rows]


@dataclass(frozen=True)
class _Reduced(Compiled):
    """What cvxpy's reduction for SCS made. The form has its columns in another `order`, and `rotation` on its rows."""

    constraints: Sequence[cp.Constraint]
    reduction: Reduction
    order: Array
    rotation: sparse.csr_array | None
    originals: Mapping[int, int]  # the id of the user's variable, by that of its copy

    def dual_values(self, multipliers: Array) -> list[DualValue]:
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

    def auxiliary_values(self, point: Array) -> dict[int, Array]:
        found, _ = self.reduction.inverted(point[np.argsort(self.order)], np.zeros(self.form.rows))
        return {original: found[copy] for copy, original in self.originals.items()}


def compile_constraints(variables: Sequence[cp.Variable], constraints: Sequence[cp.Constraint]) -> Compiled:
    """The set that the constraints allow. Its x is the variables, each flattened by rows, one after the other."""
    size = sum(variable.size for variable in variables)
    auxiliary = auxiliary_variables(variables, constraints)
    if not auxiliary and size * len(constraints) <= MOST_EVALUATIONS and all(map(is_affine, constraints)):
        return _by_evaluation(variables, constraints)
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
    scales = {atom.args[0].id: fresh_variable(atom.args[0]) for atom in atoms if atom.args[0].id in parts}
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
    cones += [Exponential(dims.exp)]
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


def _by_evaluation(variables: Sequence[cp.Variable], constraints: Sequence[cp.Constraint]) -> Compiled:
    """Read the coefficients of a few affine constraints from their values at the unit vectors."""
    size = sum(variable.size for variable in variables)
    units = [split(unit, variables) for unit in np.eye(size)]
    equalities = sum(constraint.size for constraint in constraints if isinstance(constraint, Equality))
    total = sum(constraint.size for constraint in constraints)
    A = np.zeros((total, size))
    b = np.zeros(total)
    next_row: dict[type, int] = {Equality: 0, Inequality: equalities}
    positions = []
    for constraint in constraints:
        rows = next_row[type(constraint)] + np.arange(constraint.size).reshape(constraint.shape, order="F")
        next_row[type(constraint)] += constraint.size
        b[rows] = -constant_part(constraint.expr)
        for column, unit in enumerate(units):
            A[rows, column] = combination(constraint.expr, lambda term, unit=unit: unit[term.id], constant=False)
        positions.append(rows)
    return _Evaluated(ConicForm.of(size, A, b, [Zero(equalities), Nonnegative(total - equalities)]), positions)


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
