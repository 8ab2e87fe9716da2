"""Any convex penalty."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.modeling.expressions import Values, as_array
from cvxstat.conic.modeling.freezing import Freezer
from cvxstat.conic.modeling.internals import AddExpression, DivExpression, MulExpression, Pnorm, Promote, Sum
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.distributions.base import Distribution
from cvxstat.linalg.arrays import Explicit


class Penalty(Distribution):
    """Any convex cvxpy expression of the residuals or the coefficients, summed and used as written.

    It has no density, so a fit with it as noise has no ``scale``, ``loglik`` or standard errors.

    Parameters
    ----------
    fn : callable
        Maps a cvxpy vector to a convex expression. With weights it must give one entry a row. A cvxpy
        Parameter in it is read at each solve. As a prior it receives the ``b`` of a constraint, with its terms and
        ``b.at``, and a sum of squares is the Gaussian prior that it equals.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.regression("y ~ 1", {"y": [0.0, 1.0, 2.0]}, noise=cs.Penalty(lambda v: v**4)).solve()
    >>> round(fit.intercept, 4), round(fit.primal_value, 6)
    (1.0, 2.0)
    """

    def __init__(self, fn: Callable[[cp.Expression], Any]) -> None:
        if not callable(fn):
            raise InputError("Penalty takes a function of a cvxpy vector, such as lambda v: v**4.")
        self.fn = fn
        self._name = str(getattr(fn, "__name__", fn))
        self.parameters: tuple[cp.Parameter, ...] = ()  # known once it is frozen
        self._template: cp.Variable | None = None

    def frozen_on(self, v: cp.Variable) -> Self:
        """The penalty as it reads now on `v`, whatever becomes of the lists and arrays that its function refers to."""
        return self._frozen(self._terms(v), v, {})

    def frozen_within(self, first: cp.Variable, reached: Sequence[cp.Variable]) -> tuple[Self, bool]:
        """As `frozen_on`, for a function that may reach other variables through the `first`.

        The flag says that it does. The penalty is then on the entries of all the variables, each flattened by rows.
        """
        variables = [first, *reached]
        terms = self._terms(first, reached)
        if all(variable is first for variable in terms.variables()):
            plain = cp.Variable(first.shape)
            return self._frozen(terms.tree_copy({id(first): plain}), plain, {}), False
        ends = np.cumsum([variable.size for variable in variables])
        flat = cp.Variable(ends[-1])
        parts = {
            id(v): cp.reshape(flat[end - v.size : end], v.shape, "C") for v, end in zip(variables, ends, strict=True)
        }
        return self._frozen(terms.tree_copy(parts), flat, {}), True

    @property
    def n_entries(self) -> int:
        """The size of a frozen penalty's argument."""
        assert self._template is not None
        return self._template.size

    def after(self, matrix: Explicit, origin: Floats) -> Self:
        """A frozen penalty at ``matrix @ v + origin``, as a function of v."""
        v = cp.Variable((matrix.shape[1], *origin.shape[1:]))
        return self._frozen(self.fn(matrix @ v + origin), v, {})

    def at(self, values: Values) -> Self:
        """A frozen penalty with these values in place of its `parameters`."""
        assert self._template is not None
        return self._frozen(self.fn(self._template), self._template, values)

    def _frozen(self, terms: cp.Expression, template: cp.Variable, values: Values) -> Self:
        freezer = Freezer("Penalty", values)
        fixed = copy.copy(self)
        fixed.fn = partial(_substituted, freezer.frozen(terms), template)
        fixed.parameters = tuple(freezer.parameters.values())
        fixed._template = template
        return fixed

    def _terms(self, v: cp.Expression, reached: Sequence[cp.Variable] = ()) -> cp.Expression:
        try:
            terms = self.fn(v)
        except Exception as error:
            raise InputError(f"The function of Penalty failed on a cvxpy vector: {error}") from error
        if not isinstance(terms, cp.Expression) or not terms.is_convex() or terms.is_complex():
            raise InputError("The function of Penalty must return an expression that is convex by cvxpy's rules (DCP).")
        if {variable.id for variable in terms.variables()} - {variable.id for variable in (*v.variables(), *reached)}:
            raise InputError("The function of Penalty must not bring in variables of its own.")
        return terms

    def cvxpy_penalty(
        self, v: cp.Expression, weights: Floats | None = None
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        terms = self._terms(v)
        if weights is not None and terms.shape != v.shape:
            raise InputError(
                f"With weights, the function of Penalty must give one entry a row, not shape {terms.shape}."
            )
        return cp.sum(terms) if weights is None else weights @ terms, []

    def is_nonnegative(self, shape: int | tuple[int, ...]) -> bool:
        """Whether cvxpy's rules of signs prove that the penalty is never below 0."""
        return bool(self.cvxpy_penalty(cp.Variable(shape))[0].is_nonneg())

    def is_coercive(self, shape: int | tuple[int, ...]) -> bool:
        """Whether the penalty plainly grows without bound in every direction, as a norm plus anything positive does."""
        return _is_coercive(self._terms(cp.Variable(shape)))

    def __repr__(self) -> str:
        return f"Penalty({self._name})"


def _is_coercive(terms: cp.Expression) -> bool:
    """Of the sum of the terms."""
    if isinstance(terms, AddExpression):
        return all(arg.is_nonneg() for arg in terms.args) and any(map(_is_coercive, terms.args))
    if isinstance(terms, Sum | Promote):
        return _is_coercive(terms.args[0])
    if isinstance(terms, cp.multiply | DivExpression) or (isinstance(terms, MulExpression) and terms.size == 1):
        varying = [arg for arg in terms.args if not arg.is_constant()]
        factors = [as_array(arg.value) for arg in terms.args if arg.is_constant()]
        return len(varying) == 1 and bool((factors[0] > 0).all()) and _is_coercive(varying[0])
    is_norm = isinstance(terms, cp.norm1 | cp.norm_inf | cp.abs | cp.quad_over_lin | Pnorm) and terms.is_convex()
    return is_norm and isinstance(terms.args[0], cp.Variable) and all(arg.is_constant() for arg in terms.args[1:])


def _substituted(terms: cp.Expression, template: cp.Variable, v: cp.Expression) -> cp.Expression:
    """`terms` with `v` in the template's place. A resample of weighted rows can be shorter, and has a term a row."""
    if v.size == template.size:
        return terms.tree_copy({id(template): v})
    return terms.tree_copy({id(template): v[np.arange(template.size) % v.size]})[: v.size]
