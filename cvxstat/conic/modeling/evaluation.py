"""The user's named constraints at one point: which hold, and which have no slack."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field

import cvxpy as cp
import numpy as np

from cvxstat.conic.backends.program import FLOOR
from cvxstat.conic.cones.base import positive
from cvxstat.conic.feasibility import best_auxiliary
from cvxstat.conic.modeling.compiling import Compiled, auxiliary_variables, compile_constraints
from cvxstat.conic.modeling.conditions import Point, Requirement, conditions
from cvxstat.conic.modeling.expressions import Values, as_array, split
from cvxstat.conic.scaling import row_scaling, tight_sizes
from cvxstat.core.records import record
from cvxstat.core.types import Floats

TIGHT = 1e-4  # the relative slack up to which a constraint may count as binding; solvers stop short of the boundary


@record
class ConstraintCheck:
    """The user's own expressions at one point.

    Attributes
    ----------
    violations : dict
        Each named constraint's relative violation, which is 0 where it holds.
    tight : frozenset
        The names of those that have no slack in some entry.
    at_edge : frozenset
        The names of those in which an atom is at the edge of its domain, as ``sqrt(b)`` is at 0.
    auxiliary : dict
        The values of the user's own auxiliary variables, by their ids.
    hides_constants : bool
        Whether some constraint holds only as nearly as its terms are known, and not as nearly as its constant. A
        contradiction among such constants would not show in the violations.
    sizes : ndarray
        The typical size of each entry of x, against which the violations were measured.
    """

    violations: dict[str, float] = field(default_factory=dict)
    tight: frozenset[str] = frozenset()
    at_edge: frozenset[str] = frozenset()
    auxiliary: Values = field(default_factory=dict)
    hides_constants: bool = False
    sizes: Floats | None = None

    @property
    def violation(self) -> float:
        return max(self.violations.values(), default=0.0)

    def may_conflict(self, tol: float) -> bool:
        """Whether the point fails to show that the constraints can hold together."""
        return self.hides_constants or self.violation > tol


class Evaluator:
    """Evaluates `named` constraints on `variables`. It calls `compiled` only if they bring in other variables."""

    def __init__(
        self,
        variables: Sequence[cp.Variable],
        named: Mapping[str, Sequence[cp.Constraint]],
        compiled: Callable[[], Compiled],
    ) -> None:
        self._variables = variables
        self._named = named
        self._compiled = compiled
        self._own = auxiliary_variables(variables, [one for group in named.values() for one in group])
        self._conditions = {name: _all_conditions(group) for name, group in named.items()}

    def at(self, x: Floats, auxiliary: Floats | None, sizes: Floats) -> ConstraintCheck:
        """See `Constraints.evaluate`."""
        if not np.isfinite(x).all():
            return ConstraintCheck({name: np.inf for name, group in self._named.items() if group})
        own, own_sizes = self._own_values(x, auxiliary, sizes)
        point = Point(split(x, self._variables) | own, split(sizes, self._variables) | own_sizes)
        violations = {}
        tight = set()
        at_edge = set()
        hides = False
        for name, group in self._conditions.items():
            if group is None:
                violations[name] = self._violation_of_form(name, point)
                tight.add(name)
                continue
            excesses = [condition.excess(point) for condition in group]
            violations[name] = max([0.0, *excesses])
            for condition, excess in zip(group, excesses, strict=True):
                hides = hides or (excess > 0 and condition.hides_constant(point))
                if excess >= -TIGHT:
                    (at_edge if condition.implied else tight).add(name)
        return ConstraintCheck(violations, frozenset(tight), frozenset(at_edge), own, hides, sizes)

    def _own_values(
        self, x: Floats, auxiliary: Floats | None, sizes: Floats
    ) -> tuple[dict[int, Floats], dict[int, Floats]]:
        """The values and the typical sizes of the user's auxiliary variables."""
        if not self._own:
            return {}, {}
        compiled = self._compiled()
        auxiliary = best_auxiliary(compiled.form, x, sizes) if auxiliary is None else auxiliary
        found = compiled.auxiliary_values(np.concatenate([x, np.nan_to_num(auxiliary)]))
        typical = compiled.auxiliary_values(tight_sizes(compiled.form, sizes))
        values = {}
        own_sizes = {}
        for variable in self._own:
            # Projecting makes the variable's attributes, such as nonneg, hold exactly.
            values[variable.id] = as_array(variable.project(found[variable.id])).reshape(variable.shape)
            size = np.abs(as_array(typical[variable.id])).reshape(variable.shape)
            own_sizes[variable.id] = np.where(size > 0, size, size.max() or 1.0)
        return values, own_sizes

    def _violation_of_form(self, name: str, point: Point) -> float:
        """For a constraint that is stated as a cone, or defined by one: its rows, each against its own terms."""
        variables = [*self._variables, *self._own]
        form = compile_constraints(variables, self._named[name]).form
        x = np.concatenate([point.values[variable.id].ravel() for variable in variables])
        sizes = positive(np.concatenate([point.sizes[variable.id].ravel() for variable in variables]))
        whole = np.concatenate([x, best_auxiliary(form, x, sizes)])
        typical = np.maximum(np.abs(whole), FLOOR * tight_sizes(form, sizes))
        return form.distance(row_scaling(form, typical).apply(form.slack(whole)))


def _all_conditions(constraints: Sequence[cp.Constraint]) -> list[Requirement] | None:
    """None if any of the constraints cannot be evaluated directly."""
    found = []
    for constraint in constraints:
        own = conditions(constraint)
        if own is None:
            return None
        found += own
    return found
