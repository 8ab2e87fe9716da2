"""A quadratic under conic constraints, and how far a point is from its optimality (KKT) conditions."""

from typing import Literal

import numpy as np

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.form import ConicForm
from cvxstat.conic.scaling import RowScaling, column_sizes, least_sizes, natural_sizes, tight_sizes
from cvxstat.conic.squares import Squares, padded
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.quadratic import Quadratic

Status = Literal["solved", "infeasible", "unbounded", "stalled"]

FLOOR = 1e-4  # of a variable's typical size: an entry at 0 has no size of its own, so its errors count against this
RUNAWAY_SIZE = 1e3  # times its typical size: a variable that runs off further must not make a constant look negligible
ZERO_ROUNDING = 1e-18  # of a typical size: what Newton's method leaves of an entry that should be 0
UNSEEN_CONSTANT = 1e-10  # of a row's constant
MANY_CONES = 500
BOUND_ROUNDING = 1e-14  # of a variable's size: a distance from a binding bound that is rounding error


@record
class Proposal:
    """What a back end found. An "infeasible" one holds a ray in `multipliers`, and an "unbounded" one in `point`."""

    status: Status
    point: Floats
    multipliers: Floats


@record
class Units:
    """The sizes against which each optimality condition is measured at one point.

    Attributes
    ----------
    variables : ndarray
        Of each variable.
    slopes : ndarray
        Of the terms that each variable's equation of stationarity adds up.
    rows : RowScaling
        It gives each row's terms the size 1.
    prices : ndarray
        For each scaled row, the size at which its cone's multiplier matters to some variable.
    """

    variables: Floats
    slopes: Floats
    rows: RowScaling
    prices: Floats


@record
class Program:
    """Minimise ``gradient @ (x - at) + (x - at) @ H @ (x - at) / 2 + squares(point) + form(x)``."""

    form: ConicForm
    quadratic: Quadratic | None
    gradient: Floats
    at: Floats
    squares: Squares | None = None

    @cached_property
    def origin(self) -> Floats:
        """`at`, with auxiliary variables of 0."""
        return np.concatenate([self.at, np.zeros(self.form.n_auxiliary)])

    @cached_property
    def hessian(self) -> Quadratic:
        """The objective's Hessian in all the variables."""
        width = len(self.origin)
        own = Quadratic(diagonal=np.zeros(width)) if self.quadratic is None else padded(self.quadratic, width)
        return own if self.squares is None else own + self.squares.hessian

    def slope(self, point: Floats) -> Floats:
        """The objective's gradient in all the variables."""
        n = self.form.n
        slope = self.form.c.copy() if self.squares is None else self.form.c + self.squares.slope(point)
        slope[:n] += (
            self.gradient if self.quadratic is None else self.gradient + self.quadratic.times(point[:n] - self.at)
        )
        return slope

    def slope_terms(self, sizes: Floats) -> Floats:
        """The sum of the absolute terms of `slope`, at a point whose entries have these sizes."""
        terms = np.abs(self.form.c) + self._magnitudes.times(sizes + np.abs(self.origin))
        terms[: self.form.n] += np.abs(self.gradient)
        return terms if self.squares is None else terms + self.squares.constant_terms

    def unstructured_terms(self, point: Floats) -> Floats:
        """The slope's terms, but for those of ``root @ step``, whose errors miss the root's weak directions."""
        H = self.hessian
        step = point - self.origin
        terms = Quadratic(self._magnitudes.matrix, None, H.diagonal).times(np.abs(step)) + np.abs(
            self.slope(self.origin)
        )
        return terms if H.root is None else terms + np.abs(H.root @ step) @ self._magnitudes.root

    @cached_property
    def _magnitudes(self) -> Quadratic:
        H = self.hessian
        matrix, root = (None if part is None else abs(part) for part in (H.matrix, H.root))
        return Quadratic(matrix, root, H.diagonal)

    @property
    def is_linear(self) -> bool:
        """Of the objective."""
        return self.quadratic is None and self.squares is None

    @cached_property
    def is_constant(self) -> bool:
        return self.is_linear and not self.gradient.any() and not self.form.c.any()

    @cached_property
    def has_many_curved_cones(self) -> bool:
        return sum(cone.count for cone in self.form.cones if cone.dimension > 1) > MANY_CONES

    @cached_property
    def objective_size(self) -> float:
        """How much the quadratic changes when an entry of x changes by 1."""
        curvature = 0.0 if self.quadratic is None else self.quadratic.norms.max(initial=0) ** 2
        return float(max(np.abs(self.gradient).max(initial=0), curvature)) or 1.0

    def natural_sizes(self, form: ConicForm) -> Floats:
        """How far each entry of x can go before it fills a cone or a penalty of `form`, this one's or a shift of it."""
        sizes = np.full(form.n, np.inf)
        if form.n_auxiliary or not form.is_polyhedral:
            sizes = np.fmin(sizes, natural_sizes(form, self.objective_size))
        if self.squares is not None:
            sizes = np.minimum(sizes, np.sqrt(self.objective_size) / self.squares.hessian.norms[: form.n])
        return sizes

    def x_sizes(self, form: ConicForm) -> Floats:
        """1 for each entry of x, or its natural size if that is less."""
        return np.minimum(self.natural_sizes(form), 1.0)

    @cached_property
    def sizes(self) -> Floats:
        """A typical size for each variable."""
        return column_sizes(self.form, self.x_sizes(self.form))

    @cached_property
    def _floors(self) -> Floats:
        """A budget with plenty of slack makes its auxiliary variables large, which must not excuse their errors."""
        if not self.form.n_auxiliary:
            return FLOOR * self.sizes
        return FLOOR * np.minimum(self.sizes, tight_sizes(self.form, self.sizes[: self.form.n]))

    @cached_property
    def _noise(self) -> Floats:
        """The size below which an entry is taken for 0. That must not break a row whose constant is tiny too."""
        return np.fmin(
            ZERO_ROUNDING / FLOOR * self._floors, UNSEEN_CONSTANT * least_sizes(self.form, np.abs(self.form.b))
        )

    def units(self, point: Floats, multipliers: Floats) -> Units:
        """The sizes against which the optimality conditions are measured."""
        form = self.form
        variables = np.abs(point) + self._floors
        own = self.slope_terms(variables)
        objective = float(np.max(own * variables, initial=0)) or 1.0
        floor = FLOOR * objective / np.maximum(variables, self.sizes)
        slopes = np.where(own > 0, own, floor) + form.combined_terms(multipliers)
        modest = form.magnitudes @ np.minimum(np.abs(point), RUNAWAY_SIZE * self.sizes)
        rows = RowScaling.of(form, np.abs(form.b) + np.where(self._has_limit, modest, form.magnitudes @ variables))
        if not form.rows:
            return Units(variables, slopes, rows, np.zeros(0))
        influence = np.maximum.reduceat(rows.factors * (form.magnitudes @ (1 / slopes)), form.heads)
        present = np.maximum.reduceat(np.abs(rows.to_scaled(multipliers)), form.heads)
        return Units(variables, slopes, rows, np.maximum(1 / positive(influence), present)[form.member_of])

    def error(self, proposal: Proposal) -> float:
        """The worst of the errors in stationarity, feasibility and complementarity, each relative to its own terms."""
        form, point, z = self.form, proposal.point, proposal.multipliers
        units = self.units(point, z)
        slack = units.rows.apply(form.slack(point))
        stationarity = np.abs(self.slope(point) + form.combined(z)) / units.slopes
        complementarity = np.bincount(form.member_of, slack * units.rows.to_scaled(z) / units.prices)
        error = np.max([stationarity.max(initial=0), form.distance(slack), np.abs(complementarity).max(initial=0)])
        return np.inf if np.isnan(error) else float(error)

    def cleaned(self, proposal: Proposal) -> Proposal:
        """The proposal with its multipliers in the dual cones, and with simple bounds and zeros met exactly."""
        point = np.where(np.abs(proposal.point) < self._noise, 0, proposal.point)
        z = np.zeros(self.form.rows) if self.is_constant else proposal.multipliers
        if self.form.is_polyhedral:
            z = self.form.into_dual(z)
        else:
            rows = self.units(point, z).rows
            z = rows.from_scaled(self.form.into_dual(rows.to_scaled(z)))
        row, column, coefficient, bound = self._bounds
        excess = (point[column] - bound) * np.sign(coefficient)
        on_bound = (z[row] != 0) & (np.abs(excess) <= BOUND_ROUNDING * (np.abs(bound) + self.sizes[column]))
        moved = (excess > 0) | on_bound
        point[column[moved]] = bound[moved]
        return Proposal(proposal.status, point, z)

    @cached_property
    def _has_limit(self) -> Mask:
        """The linear rows with a constant, which is their unit however small it is."""
        return (self.form.b != 0) & (self.form.rows_in(Nonnegative) | self.form.rows_in(Zero))

    @cached_property
    def _bounds(self) -> tuple[Indices, Indices, Floats, Floats]:
        """The linear rows that hold one variable each, with that variable, its coefficient and its bound."""
        form = self.form
        single = (np.diff(form.A.indptr) == 1) & (form.rows_in(Nonnegative) | form.rows_in(Zero))
        row = np.flatnonzero(single)
        row = row[form.A.data[form.A.indptr[row]] != 0]
        coefficient = form.A.data[form.A.indptr[row]]
        return row, form.A.indices[form.A.indptr[row]], coefficient, form.b[row] / coefficient + 0.0
