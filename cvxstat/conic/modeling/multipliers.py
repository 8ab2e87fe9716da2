"""The user's linear constraints as they enter a textbook's Lagrange dual."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality
from scipy import sparse

from cvxstat.conic.modeling import affine
from cvxstat.conic.modeling.compiling import auxiliary_variables, is_affine
from cvxstat.conic.modeling.expressions import constant_part
from cvxstat.conic.modeling.naming import Named
from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats


@record
class LinearRows:
    """One constraint ``A @ x <= b`` or ``A @ x == b``, and its multiplier, which bears its name."""

    A: sparse.csr_array
    b: Floats
    is_equality: bool
    multiplier: cp.Variable

    @classmethod
    def of(cls, name: str, variables: Sequence[cp.Variable], constraint: cp.Constraint) -> Self:
        rows = np.arange(constraint.size).reshape(constraint.shape, order="F").ravel()
        A = affine.coefficients(constraint.expr, variables)[rows]
        b = 0.0 - constant_part(constraint.expr).ravel()
        return cls(A, b, isinstance(constraint, Equality), cp.Variable(constraint.size, name=name))


@dataclass(frozen=True)
class Multipliers:
    """The terms ``λ @ (A @ x - b)`` that the user's constraints add to the Lagrangian. False when there are none.

    x is the problem's variables, each flattened by rows, one after the other. A family's dual needs only the slope
    ``A.T @ λ`` in x. `completed` then subtracts ``b @ λ``, and gives λ its sign.
    """

    rows: tuple[LinearRows, ...] = ()

    @classmethod
    def of(cls, variables: Sequence[cp.Variable], named: Mapping[str, Sequence[cp.Constraint]]) -> Self:
        """Raises InputError for a constraint that is not linear in the variables alone."""
        rows = []
        for name, group in named.items():
            if auxiliary_variables(variables, group) or not all(is_affine(one, np.inf) for one in group):
                raise InputError(
                    f"The dual is written only for linear constraints without auxiliary variables, which {name!r} is "
                    "not. solve() still gives the dual's value, and that constraint's price."
                )
            for number, constraint in enumerate(group):
                rows.append(LinearRows.of(name if len(group) == 1 else f"{name}_{number}", variables, constraint))
        return cls(tuple(rows))

    def __bool__(self) -> bool:
        return bool(self.rows)

    def slope(self, shape: tuple[int, ...], start: int = 0, *, symmetric: bool = False) -> cp.Expression | None:
        """``A.T @ λ`` for the variable of this shape that begins at entry `start` of x; None if no row touches it."""
        entries = slice(start, start + int(np.prod(shape)))
        terms = []
        for rows in self.rows:
            A = rows.A[:, entries]
            if symmetric:
                A = (A + A[:, np.arange(A.shape[1]).reshape(shape).T.ravel()]) / 2
            if A.count_nonzero():
                suffix = f"[:, {entries.start}:{entries.stop}]" if start else ""
                terms.append(Named(f"A_{rows.multiplier.name()}{suffix}", A).T @ rows.multiplier)
        if not terms:
            return None
        total = reduce(add, terms)
        return total if total.shape == shape else cp.reshape(total, shape, order="C")

    def added_to(self, gradient: cp.Expression, start: int = 0, *, symmetric: bool = False) -> cp.Expression:
        """``gradient + A.T @ λ``, where `gradient` has the shape of its variable. See `slope`."""
        slope = self.slope(gradient.shape, start, symmetric=symmetric)
        return gradient if slope is None else gradient + slope

    def completed(self, objective: cp.Expression, constraints: Sequence[cp.Constraint]) -> cp.Problem:
        """The dual, from the family's own part of it."""
        for rows in self.rows:
            if rows.b.any():
                objective = objective - Named(f"b_{rows.multiplier.name()}", rows.b) @ rows.multiplier
        signs = [rows.multiplier >= 0 for rows in self.rows if not rows.is_equality]
        return cp.Problem(cp.Maximize(objective), [*constraints, *signs])
