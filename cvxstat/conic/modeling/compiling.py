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
from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling import affine
from cvxstat.conic.modeling.expressions import constant_part, nodes
from cvxstat.conic.modeling.freezing import stated_attributes
from cvxstat.conic.modeling.internals import PerspectiveAtom, Reduction, with_new_id
from cvxstat.core.types import Floats, Indices

DualValue = Floats | float | list[Floats] | None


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
        return _read_directly(variables, constraints)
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
    copies = [
        _as_rows(one, variables, x)
        if one.size and is_affine(one) and not auxiliary_variables(variables, [one])
        else substituted(one, parts | fresh | scales)
        for one in constraints
    ]
    return compile_form(x, [*copies, *links], originals={copy.id: original for original, copy in fresh.items()})


def compile_form(
    x: cp.Variable,
    constraints: Sequence[cp.Constraint],
    objective: cp.Expression | float = 0.0,
    originals: Mapping[int, int] = {},
) -> Compiled:
    """The conic form of `objective` plus the indicator of `constraints`, as a function of the plain vector `x`."""
    if not constraints and isinstance(objective, cp.Expression) and affine.is_readable(objective):
        cost = affine.coefficients(objective, [x]).toarray()[0]
        form = ConicForm.of(x.size, np.zeros((0, x.size)), np.zeros(0), [], cost, constant_part(objective).item())
        return _ReadDirectly(form, [])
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


def is_affine(constraint: cp.Constraint, most_evaluations: float = affine.MOST_EVALUATIONS) -> bool:
    """Whether it is a real linear equality or inequality, whose coefficients can be read at that cost."""
    return isinstance(constraint, Inequality | Equality) and affine.is_readable(constraint.expr, most_evaluations)


def _as_rows(constraint: cp.Constraint, variables: Sequence[cp.Variable], x: cp.Variable) -> cp.Constraint:
    """An affine constraint for cvxpy's reduction, with the rows that it would have alone."""
    A, b = affine.linear_rows(constraint.expr, variables)
    excess = cp.reshape(A @ x - b, constraint.shape, order="F")
    return excess == 0 if isinstance(constraint, Equality) else excess <= 0


def _read_directly(variables: Sequence[cp.Variable], constraints: Sequence[cp.Constraint]) -> Compiled:
    """The form of affine constraints, with the equalities first."""
    size = sum(variable.size for variable in variables)
    if not constraints:
        return _ReadDirectly(ConicForm.everywhere(size), [])
    blocks = []
    limits = []
    positions = {}
    rows = 0
    for k, constraint in sorted(enumerate(constraints), key=lambda pair: isinstance(pair[1], Inequality)):
        block, limit = affine.linear_rows(constraint.expr, variables)
        blocks.append(block)
        limits.append(limit)
        positions[k] = rows + np.arange(constraint.size).reshape(constraint.shape, order="F")
        rows += constraint.size
    equalities = sum(constraint.size for constraint in constraints if isinstance(constraint, Equality))
    A = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
    form = ConicForm.of(size, A, np.concatenate(limits), [Zero(equalities), Nonnegative(rows - equalities)])
    return _ReadDirectly(form, [positions[k] for k in range(len(constraints))])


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
