"""How far the user's own constraints are from holding at a point, with no conic form in between.

An excess is divided by the constraint's own constant. Where that is 0, it is divided by the terms that the constraint
adds up, and where those are small too, by what they would be if the variables had their typical sizes.
"""

from typing import Literal

import cvxpy as cp
import numpy as np

from cvxstat.conic.modeling.expressions import (
    Term,
    TermValue,
    Values,
    applied,
    combination,
    constant_part,
    leaf_value,
    nodes,
    value_at,
)
from cvxstat.conic.modeling.internals import AffAtom, Atom, PerspectiveAtom, Power, SuppFuncAtom, own_domain
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats

# A constant below this share of the terms beside it is lost among their errors, and so cannot serve as the unit.
LEAST_CONSTANT = 1e-4
VISIBLE_CONSTANT = 1e-6  # of a constant


@record
class Point:
    """The `values` of the variables and their typical `sizes`, by id. Many constraints share what is derived here."""

    values: Values
    sizes: Values

    @cached_property
    def _magnitudes(self) -> Values:
        return {key: np.abs(value) for key, value in self.values.items()}

    @cached_property
    def _reciprocals(self) -> Values:
        return {key: 1 / size for key, size in self.sizes.items()}

    def magnitude(self, term: Term) -> Floats:
        return self._magnitudes[term.id] if isinstance(term, cp.Variable) else np.abs(value_at(term, self.values))

    def typical(self, expression: cp.Expression) -> Floats:
        """The sum of the absolute coefficients, times the harmonic mean of the terms' typical sizes.

        That mean follows the smallest size, so that one coefficient of a tiny column cannot excuse the others.
        """
        weight = _absolute_sum(expression, lambda term: np.ones(term.shape))
        reciprocal = _absolute_sum(expression, self._reciprocal_size)
        return np.where(reciprocal > 0, weight / reciprocal * weight, 0.0)

    def _reciprocal_size(self, term: Term) -> Floats:
        """An atom's typical size is its value when each argument is as small as its smallest typical entry."""
        if isinstance(term, cp.Variable):
            return self._reciprocals[term.id]
        typical = {place: self.typical(arg) for place, arg in enumerate(term.args) if not arg.is_constant()}
        least = {place: float(size.min(where=size > 0, initial=np.inf)) for place, size in typical.items()}
        smallest = min(least.values())
        if not np.isfinite(smallest) or not (_at_levels(term, dict.fromkeys(least, 0.0)) == 0).all():
            return np.ones(term.shape)  # a logarithm or an exponential, which has no units
        size = _at_levels(term, least)
        return 1 / np.where((size > 0) & np.isfinite(size), size, smallest)


@record
class Requirement:
    """That `expression` is at most 0, is 0, or is a negative semidefinite matrix.

    A condition that is `implied` keeps an atom's argument in its domain, as ``sqrt(b)`` implies ``b >= 0``.
    """

    expression: cp.Expression
    kind: Literal["nonpositive", "zero", "semidefinite"]
    implied: bool = False

    def excess(self, point: Point) -> float:
        """The relative violation of the worst entry. It is negative where every entry has slack."""
        with np.errstate(all="ignore"):
            value = value_at(self.expression, point.values)
            if self.kind == "semidefinite":
                excess = self._largest_eigenvalue(value, self._unit(point))
            else:
                value = np.abs(value) if self.kind == "zero" else value
                if value.max(initial=-np.inf) == 0:  # whatever the unit
                    return 0.0
                exact = (value == 0) | np.isinf(value)
                excess = np.where(exact, value, value / self._unit(point)).max(initial=-np.inf)
        return np.inf if np.isnan(excess) else float(excess)

    def hides_constant(self, point: Point) -> bool:
        """Whether some entry is off by a visible share of its constant, which larger terms beside it excuse."""
        with np.errstate(all="ignore"):
            value = value_at(self.expression, point.values)
        value = np.abs(value) if self.kind == "zero" else value
        return self.kind != "semidefinite" and bool(
            ((self._constant > 0) & (value > VISIBLE_CONSTANT * self._constant)).any()
        )

    @cached_property
    def _constant(self) -> Floats:
        return np.abs(constant_part(self.expression))

    def _unit(self, point: Point) -> Floats:
        terms = _absolute_sum(self.expression, point.magnitude)
        unit = np.maximum(self._constant, LEAST_CONSTANT * terms)
        if self._constant.all():
            return unit
        return np.where(self._constant > 0, unit, np.fmax(terms, point.typical(self.expression)))

    @staticmethod
    def _largest_eigenvalue(value: Floats, unit: Floats) -> float:
        """Scaling by the diagonal's units on both sides keeps the signs of the eigenvalues."""
        if not np.isfinite(value).all():
            return np.inf
        diagonal = np.diagonal(unit, axis1=-2, axis2=-1)
        root = np.sqrt(np.where(diagonal > 0, diagonal, unit.max() or 1.0))
        scaled = value / root[..., None] / root[..., None, :]
        return float(np.linalg.eigvalsh((scaled + scaled.mT.conj()) / 2).max())


def conditions(constraint: cp.Constraint) -> tuple[Requirement, ...] | None:
    """What a constraint asks for; None if it is defined only through its conic form, as a partial minimum is."""
    atoms = [node for node in nodes(constraint) if not isinstance(node, AffAtom | cp.Variable | cp.Constant)]
    stated = _stated(constraint)
    if stated is None or any(not isinstance(a, Atom) or isinstance(a, PerspectiveAtom | SuppFuncAtom) for a in atoms):
        return None
    domains = [one for atom in atoms if isinstance(atom, Atom) for one in _domain(atom) if one.variables()]
    implied = [Requirement(c.expression, c.kind, implied=True) for one in domains for c in _stated(one) or ()]
    return (*stated, *implied)


def _stated(constraint: cp.Constraint) -> list[Requirement] | None:
    kinds = cp.constraints
    if isinstance(constraint, kinds.Inequality | kinds.NonPos):
        return [Requirement(constraint.expr, "nonpositive")]
    if isinstance(constraint, kinds.Equality | kinds.Zero):
        return [Requirement(constraint.expr, "zero")]
    if isinstance(constraint, kinds.NonNeg):
        return [Requirement(-constraint.expr, "nonpositive")]
    if isinstance(constraint, kinds.PSD):
        return [Requirement(-constraint.expr, "semidefinite")]
    if isinstance(constraint, kinds.SOC):
        t, X = constraint.args
        norms = cp.norm(X, 2, axis=constraint.axis if X.ndim > 1 else None)
        return [Requirement(cp.vec(norms, order="F") - cp.vec(t, order="F"), "nonpositive")]
    return None


def _domain(atom: Atom) -> list[cp.Constraint]:
    if type(atom) is Power and leaf_value(atom.p) > 0 and leaf_value(atom.p) % 2 == 0:
        return []  # cvxpy's exact reduction of an even power allows any sign, whatever its stated domain
    return own_domain(atom)


def _absolute_sum(expression: cp.Expression, term: TermValue) -> Floats:
    return combination(expression, term, constant=False, absolute=True)


def _at_levels(atom: Atom, levels: dict[int, float]) -> Floats:
    """The atom's absolute value when the arguments at these places have these values in every entry."""
    arguments = [np.full(arg.shape, levels[k]) if k in levels else leaf_value(arg) for k, arg in enumerate(atom.args)]
    return np.abs(applied(atom, arguments))
