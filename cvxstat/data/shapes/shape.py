"""Constraints on the shape of a linear predictor in one variable."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real

import cvxpy as cp

from cvxstat.core.errors import InputError
from cvxstat.data.columns import Coefficients, Columns
from cvxstat.data.shapes.inequalities import Range, ShapeRows

_DERIVATIVE_AND_SIGN = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


@dataclass(frozen=True)
class Shape:
    """A function for ``subject_to``, from the coefficients to linear inequalities on them."""

    kind: str
    variable: str | int
    order: tuple[Hashable, ...] | None
    over: Range | None = None

    def __call__(self, b: cp.Expression) -> list[cp.Constraint]:
        if not isinstance(b, Coefficients):
            raise InputError(f"{self!r} needs the coefficients of a model with variables, as subject_to passes them.")
        columns = b.columns
        name = self._name(columns)
        derivative, sign = _DERIVATIVE_AND_SIGN[self.kind]
        if columns.terms is None:
            if self.order is not None:
                raise InputError(f"order is for a factor in a formula, but {name!r} is a plain column.")
            # A plain column enters as a straight line, which is both convex and concave.
            return [sign * b[name] >= 0] if derivative == 1 else []
        rows = self._rows(columns).rows()
        return [b.times(sign * rows) >= 0] if rows.shape[0] else []

    def holds_beyond(self, columns: Columns) -> bool:
        """Whether a number's shape goes on beyond the data, as that of an ``s`` curve does."""
        return columns.terms is not None and self._rows(columns).holds_beyond()

    def _rows(self, columns: Columns) -> ShapeRows:
        assert columns.terms is not None
        derivative = _DERIVATIVE_AND_SIGN[self.kind][0]
        name = self._name(columns)
        return ShapeRows(columns.terms, name, derivative, self.order, self.over, columns.fitted is not None)

    def _name(self, columns: Columns) -> str:
        name = str(self.variable)
        if not columns.labelled and name.isdecimal():
            name = f"x{name}"
        absorbed = columns.terms.absorbed if columns.terms else ()
        if any(name in factor.expression.variables for term in absorbed for factor in term.factors):
            raise InputError(f"{name!r} is absorbed, so its effects cannot be constrained. Move it before the '|'.")
        columns.require_covariate(name)
        return name

    def __repr__(self) -> str:
        return f"{self.kind}({self.variable!r}{f', over={self.over}' if self.over else ''})"


def _shape(kind: str, variable: str | int, order: Iterable[Hashable] | None, over: Range | None) -> Shape:
    if not isinstance(variable, str | Integral):
        raise InputError(f"{kind} takes the name of one variable, as in {kind}('age'), not {variable!r}.")
    over = None if over is None else _range(over)
    if order is None:
        return Shape(kind, variable, None, over)
    levels = () if isinstance(order, str | set | frozenset) or not isinstance(order, Iterable) else tuple(order)
    if not levels or len(set(levels)) < len(levels):
        raise InputError(f"order must list the levels of {variable!r} from first to last, each once, not {order!r}.")
    return Shape(kind, variable, levels, over)


def _range(over: Range) -> Range:
    ends = tuple(over) if isinstance(over, Iterable) else ()
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] < ends[1]:
        raise InputError(f"over must be two numbers, (low, high), of which the first is less, not {over!r}.")
    return float(ends[0]), float(ends[1])


def increasing(variable: str | int, *, order: Iterable[Hashable] | None = None, over: Range | None = None) -> Shape:
    """The constraint that the linear predictor η never falls as a variable rises: ``∂η/∂x >= 0``.

    It covers every term that holds the variable. It holds over the variable's whole observed range, and at every level
    of what the variable interacts with. A factor's reference level counts.

    Parameters
    ----------
    variable : str or int
        A column of the frame, or the position of a column of an array.
    order : list, optional
        A factor's levels from first to last. Text needs it, unless it is an ordered categorical.
    over : (float, float), optional
        The range on which the shape holds, in place of the observed one. It may be part of that, or reach beyond it.

    Returns
    -------
    callable
        A constraint for ``subject_to``. It raises `InputError` there if the shape cannot be enforced.

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"size": ["S", "M", "L"], "y": [1.0, 4.0, 2.0]}
    >>> rising = cs.increasing("size", order=["S", "M", "L"])
    >>> cs.regression("y ~ size", data).subject_to(rising=rising).solve().predict(data).round(6)
    array([1., 3., 3.])
    """
    return _shape("increasing", variable, order, over)


def decreasing(variable: str | int, *, order: Iterable[Hashable] | None = None, over: Range | None = None) -> Shape:
    """The constraint that the linear predictor η never rises as a variable rises: ``∂η/∂x <= 0``.

    Parameters
    ----------
    variable, order, over
        As in `increasing`.

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"dose": [1, 2, 4], "y": [5.0, 1.0, 3.0]}
    >>> cs.regression("y ~ C(dose)", data).subject_to(falling=cs.decreasing("dose")).solve().predict(data).round(6)
    array([5., 2., 2.])
    """
    return _shape("decreasing", variable, order, over)


def convex(variable: str | int, *, order: Iterable[Hashable] | None = None, over: Range | None = None) -> Shape:
    """The constraint that the slope of the linear predictor η in a variable never falls: ``∂²η/∂x² >= 0``.

    Levels that are numbers stand at their values, and other levels at equal steps.

    Parameters
    ----------
    variable, order, over
        As in `increasing`.

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"x": [0, 1, 2, 3], "y": [1.0, 4.0, 5.0, 4.0]}
    >>> cs.regression("y ~ x + I(x**2)", data).subject_to(bowl=cs.convex("x")).solve().predict(data).round(6)
    array([2., 3., 4., 5.])
    """
    return _shape("convex", variable, order, over)


def concave(variable: str | int, *, order: Iterable[Hashable] | None = None, over: Range | None = None) -> Shape:
    """The constraint that the slope of the linear predictor η in a variable never rises: ``∂²η/∂x² <= 0``.

    Levels that are numbers stand at their values, and other levels at equal steps.

    Parameters
    ----------
    variable, order, over
        As in `increasing`.

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"x": [0, 1, 2, 3], "y": [1.0, 4.0, 5.0, 4.0]}
    >>> cs.regression("y ~ x + I(x**2)", data).subject_to(dome=cs.concave("x")).solve().predict(data).round(6)
    array([1., 4., 5., 4.])
    """
    return _shape("concave", variable, order, over)
