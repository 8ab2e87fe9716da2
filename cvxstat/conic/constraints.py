"""The user's named constraints: checked once, then handed out as cvxpy copies or as one conic form."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.faces import linked_rows
from cvxstat.conic.feasibility import minimal_conflict, proved_infeasible
from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.compiling import (
    Compiled,
    DualValue,
    auxiliary_variables,
    compile_constraints,
    fresh_variable,
    substituted,
)
from cvxstat.conic.modeling.evaluation import ConstraintCheck, Evaluator
from cvxstat.conic.modeling.expressions import Values, split
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.conic.modeling.stating import ConstraintFunction, Stated
from cvxstat.core.errors import InfeasibleError, InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices

__all__ = ["ConstraintCheck", "ConstraintFunction", "Constraints", "Prices"]


@record
class Prices:
    """Each named constraint's multiplier in the user's units, the names of those that bind, and auxiliary values."""

    duals: dict[str, DualValue | list[DualValue]] = field(default_factory=dict)
    binding: tuple[str, ...] = ()
    auxiliary: Values = field(default_factory=dict)
    imposed: dict[str, object] = field(default_factory=dict)
    constraints: "Constraints | None" = None  # those that were priced
    at: ConstraintCheck | None = None  # and how they stand at the answer

    def with_imposed(self, **prices: object) -> Self:
        """With the prices of the factory's own constraints, each under its argument's name, and 0 where it is slack."""
        return replace(self, imposed=self.imposed | prices)


@record
class Constraints:
    """Constraints on `variables`, which are templates that no solver ever sees. False when there are none.

    The x of `form` is those variables, each flattened by rows, one after the other: `size` numbers in all.
    """

    size: int
    variables: tuple[cp.Variable, ...] = ()
    named: Mapping[str, tuple[cp.Constraint, ...]] = field(default_factory=dict)
    parameters: Values = field(default_factory=dict)  # the values that the user's Parameters had

    def __bool__(self) -> bool:
        return any(self.named.values())

    def __iter__(self) -> Iterator[str]:
        return iter(self.named)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.size, self.variables, self.named, self.parameters)  # without the cached compilation

    def extended(self, variables: Sequence[cp.Variable], functions: Sequence[tuple[str, ConstraintFunction]]) -> Self:
        """These constraints and more. Each function is called now, on the first of the variables."""
        more = Statements(self.size).extended(self.variables or variables, functions, taken=self.named).read()
        return type(self)(
            self.size, more.variables, {**self.named, **more.named}, {**self.parameters, **more.parameters}
        )

    def only(self, names: Collection[str]) -> Self:
        """The constraints with these names."""
        return type(self)(self.size, self.variables, {name: self.named[name] for name in names}, self.parameters)

    def on(self, *expressions: cp.Expression) -> list[cp.Constraint]:
        """Fresh cvxpy constraints, with `expressions` in place of the variables and new auxiliary variables."""
        others = auxiliary_variables(self.variables[: len(expressions)], self._all)
        replacements: dict[int, cp.Expression] = {variable.id: fresh_variable(variable) for variable in others}
        replacements |= {old.id: new for old, new in zip(self.variables, expressions, strict=False)}
        return [substituted(constraint, replacements) for constraint in self._all]

    def multipliers(self) -> Multipliers:
        """Fresh multipliers for a textbook's dual. Raises InputError for a constraint that is not linear."""
        return Multipliers.of(self.variables, self.named)

    @property
    def form(self) -> ConicForm:
        """The constraints as a set of x, in the user's units."""
        return self._compiled.form if self else ConicForm.everywhere(self.size)

    def evaluate(self, x: Floats, auxiliary: Floats | None, sizes: Floats) -> ConstraintCheck:
        """The user's own expressions at x, in the user's units. See `conditions` for how a violation is measured.

        `auxiliary` holds the auxiliary variables of `form`. They matter only if the user brought in variables, and
        with None the best ones are found. `sizes` holds a typical magnitude for each entry of x.
        """
        found = self._evaluator.at(x, auxiliary, sizes)
        return replace(found, auxiliary={**found.auxiliary, **self.parameters}) if self.parameters else found

    def violation(self, x: Floats, auxiliary: Floats | None, sizes: Floats) -> float:
        """The largest of the violations that `evaluate` finds."""
        return self.evaluate(x, auxiliary, sizes).violation

    def prices(
        self, form: ConicForm, point: Floats, multipliers: Floats, unit: float = 1.0, at: ConstraintCheck | None = None
    ) -> Prices:
        """Translate the multipliers of a form derived from `self.form`, whose objective was divided by `unit`.

        `at` is the evaluation of the answer. A constraint that has slack there is never listed as binding.
        """
        if not self:
            return Prices({name: [] for name in self})
        held = (multipliers * form.binds(point, multipliers)) @ form.row_map
        return self.exact_prices(multipliers @ form.row_map * unit, at, held)

    def exact_prices(self, multipliers: Floats, at: ConstraintCheck | None, held: Floats | None = None) -> Prices:
        """The same from multipliers of `self.form` that are 0 on slack rows, or of which those `held` are."""
        duals = self._dual_values(multipliers)
        held = multipliers if held is None else held
        binding = self._pricing(held)
        if at is not None:
            binding &= at.tight
            if at.at_edge - binding:
                binding |= at.at_edge & self._pricing(linked_rows(self.form, held != 0).astype(float))
        return Prices(
            {name: values[0] if len(values) == 1 else values for name, values in duals.items()},
            tuple(name for name in self if name in binding),
            {} if at is None else at.auxiliary,
            constraints=self,
            at=at,
        )

    def require_consistent(self, time_limit: float = np.inf, sizes: Floats | None = None) -> None:
        """As `require_feasible`, for the constraints alone, where the entries of x have these typical `sizes`.

        Beside a model's own restriction, such as a sum of 1, rounding error hides a conflict between tiny constants.
        """
        if not self:
            return
        sizes = np.ones(self.size) if sizes is None else sizes
        unknowns = _unknowns(self.variables)
        T = sparse.csc_array((sizes[unknowns], (np.arange(self.size), unknowns)), shape=(self.size, self.size))

        def in_touched_entries(form: ConicForm) -> ConicForm:
            return form.substitute(T[:, np.unique(unknowns[form.touched()])])

        self.require_feasible(in_touched_entries, time_limit=time_limit)

    def require_feasible(
        self, prepare: Callable[[ConicForm], ConicForm], given: str = "", time_limit: float = np.inf
    ) -> None:
        """Raise InfeasibleError, naming a minimal set in conflict, if the constraints provably cannot hold.

        `prepare` takes a form like `self.form` to one in variables of size 1, with any restrictions that the model
        itself makes; `given` describes those for the message. If time runs out, the set named may not be minimal.
        """
        deadline = time.perf_counter() + time_limit

        def conflicting(names: Collection[str], prepare: Callable[[ConicForm], ConicForm]) -> bool:
            left = deadline - time.perf_counter()
            return left > 0 and proved_infeasible(prepare(self.only(names).form), left)

        if not proved_infeasible(prepare(self.form), time_limit):
            return
        conflict = minimal_conflict(list(self), lambda names: conflicting(names, prepare))
        if not conflict:
            raise InfeasibleError(f"No point satisfies {given}.")
        subject = f"constraints {listed(conflict)}" if len(conflict) > 1 else f"constraint {listed(conflict)}"
        if given and not conflicting(conflict, lambda form: form):
            raise InfeasibleError(f"The {subject} cannot hold together with {given}.")
        raise InfeasibleError(f"The {subject} cannot hold{' together' if len(conflict) > 1 else ''}.")

    @cached_property
    def _all(self) -> list[cp.Constraint]:
        return [constraint for group in self.named.values() for constraint in group]

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.variables, self.named, lambda: self._compiled)

    @cached_property
    def _compiled(self) -> Compiled:
        try:
            return compile_constraints(self.variables, self._all)
        except Exception as error:
            for name in self if len(self.named) > 1 else ():
                self.only([name]).form  # noqa: B018  (raises for the one at fault)
            raise InputError(f"cvxpy cannot reduce constraint {listed(self)} to conic form: {error}") from error

    def _pricing(self, multipliers: Floats) -> set[str]:
        """The names of the constraints whose own rows have a multiplier that is not 0."""
        duals = self._dual_values(multipliers)
        return {name for name, values in duals.items() if any(np.any(part) for one in values for part in _parts(one))}

    def _dual_values(self, multipliers: Floats) -> dict[str, list[DualValue]]:
        values = iter(self._compiled.dual_values(multipliers))
        return {name: [_plain(next(values)) for _ in group] for name, group in self.named.items()}


class Statements:
    """A problem's named constraints as the user stated them, which `read` turns into `Constraints`."""

    def __init__(self, size: int, variables: Sequence[cp.Variable] = (), stated: Sequence[Stated] = ()) -> None:
        self._size = size
        self._variables = tuple(variables)
        self._stated = tuple(stated)
        self._last: Constraints | None = None
        self.has_parameters = any(one.parameters for one in self._stated)

    @classmethod
    def fixed(cls, constraints: Constraints) -> Self:
        """Those that always read as `constraints`."""
        stated = [Stated(name, group, ()) for name, group in constraints.named.items()]
        statements = cls(constraints.size, constraints.variables, stated)
        statements._last = constraints
        return statements

    def __iter__(self) -> Iterator[str]:
        return (one.name for one in self._stated)

    def extended(
        self,
        variables: Sequence[cp.Variable],
        functions: Sequence[tuple[Any, ConstraintFunction]],
        taken: Collection[str] = (),
    ) -> Self:
        """These statements and more. Each function is called now, on the first of the variables."""
        templates = self._variables or variables
        stated = list(self._stated)
        names = {*self, *taken}
        for name, function in functions:
            if not isinstance(name, str):
                raise InputError(f"A constraint's name must be a string, not {name!r}.")
            if name in names:
                raise InputError(f"There is already a constraint named {name!r}. Give each its own name.")
            names.add(name)
            stated.append(Stated.of(name, function, templates))
        return type(self)(self._size, templates, stated)

    def read(self) -> Constraints:
        """The constraints at the Parameters' present values. They are compiled again only if one of those changed."""
        last = self._last
        values = {key: value for one in self._stated if one.parameters for key, value in one.read().items()}
        if last is None or not all(np.array_equal(value, last.parameters[key]) for key, value in values.items()):
            named = {one.name: one.at(values) for one in self._stated}
            last = self._last = Constraints(self._size, self._variables, named, values)
        return last


def _unknowns(variables: Sequence[cp.Variable]) -> Indices:
    """For each entry of x, the first entry that is the same unknown, as those across a symmetric matrix are."""
    positions = split(np.arange(sum(variable.size for variable in variables)), variables)
    parts = []
    for variable in variables:
        own = positions[variable.id]
        parts.append(np.minimum(own, own.T) if variable.attributes["symmetric"] else own)
    return np.concatenate(parts, axis=None)


def _parts(value: DualValue) -> list[Floats | float]:
    return list(value) if isinstance(value, list) else [np.zeros(0) if value is None else value]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return value if value is None or np.ndim(value) else np.asarray(value).item()
