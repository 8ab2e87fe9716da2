"""Separation: directions of recession, along which the likelihood rises for ever.

Linear programs find them, as in Konis (2007), "Linear programming algorithms for detecting separated data in binary
logistic regression models". Each holds a few of the rows' margins, and those that its answer breaks join them until
there are none. Where the constraints stop every such direction, the estimate lies on those constraints.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, sparse

from cvxstat.conic.backends.simplex import most_pivots
from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Explicit, column_squares, dense, without_zeros
from cvxstat.linalg.factor import Spectrum
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.existence import REMEDY
from cvxstat.linear.existence.identification import moving_columns, recession_cone
from cvxstat.linear.existence.margins import Margins
from cvxstat.linear.prepared import Prepared, stack
from cvxstat.problems.run import Run

# Changes in a margin of length 1, along a direction of size 1.
LEAST_GAIN = 1e-6  # anything less is a solver's error
TIE = 1e-9
SIMPLEX_TOLERANCE = 1e-10
ROUGH_LENGTH = 30  # the factor to which that length is known; a margin that is held must never seem broken

MARGINS_PER_ENTRY, SPARE_MARGINS = 4, 100  # that a program takes in at a time
LINPROG_ILL_CONDITIONED = 4  # the status of SciPy's linprog
BULK = 0.9  # the quantile that gives a column its size, whatever its far entries
INTERCEPT_COST = 1e-3  # beside a coefficient's, so that the sparsest direction may move the intercept
LEAST_FOLLOWED = 60  # parameters: with fewer, the programs are quick, and name the guilty columns better
SETTLED_ENTRY = 1e-5  # of a step's largest entry: a smaller one belongs to a coefficient that is converging
CHIEF = 0.1  # of the largest change in the margins that one column makes
MOST_NAMED = 12  # rounds of seeking guilty columns
MOST_MARGINS = 2000  # among which the least is sought
MEAN_MARGIN = 1e-3  # its weight beside the least, so that groups of rows which do not hold the least go on too
VALUE_ROUNDING = 1e-13  # of the sum of the loss's absolute terms


class Separation:
    """The directions of recession of a problem. Each linear program is solved at most once, and only on demand.

    The programs' variable is x, of size 1, and the move is ``basis @ x``. It changes no entry that a prior confines.
    If a search for a ray fails, the question `is_undecided`.
    """

    def __init__(self, prepared: Prepared, run: Run) -> None:
        self.prepared = prepared
        self.run = run
        self.is_undecided = False
        margins = Margins.of(prepared.model.observations, prepared.objective.start)
        self._count = MARGINS_PER_ENTRY * (len(prepared.unconfined) + margins.size - prepared.size) + SPARE_MARGINS
        self._held = margins.sample(self._count)
        self._basis = _basis(prepared, self._held.rows)
        self._theta_basis = self._basis[: prepared.size]
        self._margins = margins.measured_in(self._basis)
        gain = self._margins.total_gradient() @ self._basis
        self._gain = gain / (np.abs(gain).max(initial=0) or 1)

    @cached_property
    def allowed_directions(self) -> list[ConicForm]:
        """The recession cone of the constraints and penalties, if there are any."""
        form = stack([self.prepared.form, self.prepared.flat_directions])
        return [] if form is None else [recession_cone(form.substitute(self._theta_basis))]

    @cached_property
    def unconstrained_ray(self) -> Floats | None:
        """The x of a direction of recession of the likelihood alone."""
        return self._ray([])

    @cached_property
    def allowed_ray(self) -> Floats | None:
        """The x of a direction of recession of the whole problem."""
        if self.unconstrained_ray is None or not self.allowed_directions:
            return self.unconstrained_ray
        return self._ray(self.allowed_directions)

    def require_overlap(self, theta: Floats | None = None) -> None:
        """Raise NoEstimateError if the likelihood rises for ever in a direction that the constraints allow.

        `theta` is as far as Newton's method has come.
        """
        if theta is not None and (ray := self._followed_ray(theta)) is not None:
            culprits = self._chief_culprits(ray)
        elif self.allowed_ray is not None:
            culprits = self._culprits(self.allowed_ray)
        else:
            return
        along = listed(culprits) or "the absorbed effects"
        raise NoEstimateError(
            f"No finite estimate exists: the likelihood rises for ever along {along}, whose values "
            f"{self.prepared.model.likelihood.existence.separation}. "
            f"Drop or merge those columns, {REMEDY} that bounds them."
        )

    def _followed_ray(self, theta: Floats) -> Floats | None:
        """The x of the ray that Newton's method is on, which spares large programs: its next step, or else θ itself."""
        prepared, basis = self.prepared, self._basis
        if basis.shape[0] > prepared.size or basis.shape[1] < LEAST_FOLLOWED or self.allowed_directions:
            return None
        tangent = prepared.smooth.at(theta)
        if not tangent.is_finite:
            return None
        step = prepared.smooth.hessian(tangent).newton(tangent.gradient, free=prepared.unconfined).step
        for move in (step, theta):
            x = move @ basis / column_squares(basis)
            x /= np.abs(x).max() or 1
            x[np.abs(x) < SETTLED_ENTRY] = 0
            broken, gain = self._margins.broken(basis @ x, TIE, 1)
            if not len(broken) and gain > LEAST_GAIN:
                return x
        return None

    def _chief_culprits(self, ray: Floats) -> list[str]:
        """The columns that change the margins most along it."""
        prepared = self.prepared
        move = np.zeros(prepared.size)
        positions = prepared.model.coefficient_positions
        move[positions] = (self._theta_basis @ ray)[positions]
        effects = np.abs(move) * prepared.objective.reference_hessian.norms
        chief = moving_columns(prepared, np.where(effects >= CHIEF * effects.max(), move, 0))
        columns = set(prepared.model.columns.names)
        return [name for name in chief if name in columns] or moving_columns(prepared, self._theta_basis @ ray)

    def drifted(self, candidate: Candidate) -> Candidate:
        """Move separated coefficients to their bounds. Newton's method stops early here, as the gradient underflows.

        No row's margin may fall. Far out, the rows with the least margin make up the whole loss, so the move makes
        that margin largest.
        """
        prepared, ray, theta = self.prepared, self.unconstrained_ray, candidate.theta
        form = prepared.restrictions.form
        if ray is None or form is None or prepared.conic_priors or not np.isfinite(theta).all():
            return candidate
        margins = Margins.of(prepared.objective.settled(theta), theta).measured_in(self._basis)
        lowest = margins.lowest_raised(self._basis @ ray, LEAST_GAIN, MOST_MARGINS)
        gains = sparse.csr_array(lowest.rows @ self._basis)
        A = sparse.hstack([-gains, sparse.csr_array(np.ones((len(lowest), 1)))])
        cost = np.append(-MEAN_MARGIN * self._gain, -1.0)
        least_margin = ConicForm.of(len(ray), A, lowest.ranks, [Nonnegative(len(lowest))], cost)
        allowed = form.substitute(self._theta_basis, theta)
        point, _ = self._minimum([allowed, least_margin])
        if point is None:
            return candidate
        moved = theta + self._theta_basis @ point[: len(ray)]
        before = prepared.smooth.at(theta)
        if not prepared.value(moved) <= before.value + VALUE_ROUNDING * before.size + prepared.nonsmooth_value(theta):
            return candidate
        return replace(candidate, theta=moved, auxiliary=point[len(ray) : len(ray) + form.n_auxiliary])

    def _ray(self, cones: list[ConicForm]) -> Floats | None:
        """The x within these cones and the unit cube that lowers no margin, and raises their sum most."""
        if not self._gain.any():
            return None
        identity = sparse.eye_array(len(self._gain))
        cube = ConicForm.inequalities(sparse.vstack([identity, -identity]), np.ones(2 * len(self._gain)))
        point, gain = self._minimum([replace(cube, c=-self._gain), *cones])
        self.is_undecided |= point is None
        return point[: len(self._gain)] if point is not None and gain > LEAST_GAIN else None

    def _minimum(self, forms: list[ConicForm]) -> tuple[Floats | None, float]:
        """The point that minimises these forms and breaks no margin, and the most that it raises one."""
        while not self.run.expired:
            held = self._held.cone(self._basis)
            point = _solved(ConicForm.stack(*forms, held), self.run.remaining)
            if point is None:
                break
            x = point[: held.n]
            if np.abs(x).max() <= TIE:
                return point, 0.0
            size = max(float(np.abs(x).max()), 1.0)
            error = held.violation(x)
            if error > LEAST_GAIN * size:
                break
            broken, gain = self._margins.broken(self._basis @ x, max(TIE * size, ROUGH_LENGTH * error), self._count)
            if not len(broken):
                return point, gain
            self._held += broken
        return None, 0.0

    def _culprits(self, ray: Floats) -> list[str]:
        """The sparsest directions name the guilty columns: find one, hold its columns still, and look for another."""
        prepared = self.prepared
        layout, names = prepared.model.layout, prepared.model.columns.names
        sizes = prepared.objective.hessians.column_sizes(layout.centre)
        changes = sparse.csr_array(sparse.diags_array(sizes) @ self._theta_basis)
        changes /= abs(changes).max() or 1
        costs = np.full(prepared.size, INTERCEPT_COST)
        costs[prepared.model.coefficient_positions] = 1
        cones = self.allowed_directions
        found: dict[str, None] = {}
        for count in range(MOST_NAMED + 1):
            sparsest = self._sparsest(ray, changes, costs, cones) if count < MOST_NAMED else ray
            moving = moving_columns(prepared, self._theta_basis @ np.where(np.abs(sparsest) > TIE, sparsest, 0))
            columns = [index for index, name in enumerate(names) if name in moving]
            found |= dict.fromkeys([names[index] for index in columns] or moving)
            still = np.intersect1d(layout.coefficients[columns], prepared.model.coefficient_positions)
            cones = [*cones, ConicForm.equalities(changes[still], np.zeros(len(still)))]
            another = self._ray(cones) if columns else None
            if another is None:
                break
            ray = another
        return list(found)

    def _sparsest(self, ray: Floats, changes: sparse.csr_array, costs: Floats, cones: list[ConicForm]) -> Floats:
        """Of the rays that gain as much as this one, that with the least ``costs @ abs(changes @ x)``."""
        identity = sparse.eye_array(len(costs))
        A = sparse.block_array([[changes, -identity], [-changes, -identity], [-self._gain[None], None]])
        b = np.append(np.zeros(2 * len(costs)), -self._gain @ ray)
        norm = ConicForm.of(len(ray), A, b, [Nonnegative(len(b))], np.append(np.zeros(len(ray)), costs))
        point, _ = self._minimum([norm, *cones])
        return ray if point is None else point[: len(ray)]


def _basis(prepared: Prepared, sample: sparse.csr_array) -> Explicit:
    """Moves that change a typical margin by about 1: in the entries of θ that are not confined, and in each effect."""
    objective, free = prepared.objective, prepared.unconfined
    sizes = without_zeros(objective.reference_hessian.norms) / objective.hessians.length_of_constant
    own: Explicit = sparse.diags_array(1 / _bulk_sizes(sample[:, : prepared.size], sizes), format="csr")[:, free]
    # A tall matrix has a root only if it is ill-conditioned.
    if objective.reference_hessian.root is not None and not objective.hessians.is_wide and len(free):
        root = objective.reference_hessian.root @ dense(own) / objective.hessians.length_of_constant
        spectrum = Spectrum.of_root(root, np.ones(len(free)))
        own = own @ np.hstack([spectrum.whitening(), spectrum.null_space()])
    n_effects = sample.shape[1] - prepared.size
    return sparse.csr_array(sparse.block_diag([own, sparse.eye_array(n_effects)])) if n_effects else own


def _bulk_sizes(sample: sparse.csr_array, sizes: Floats) -> Floats:
    """The columns' sizes without their far entries, where a sample of the rows can tell."""
    is_filled = (sample != 0).sum(axis=0) > sample.shape[0] / 2
    bulk = sizes.copy()
    bulk[is_filled] = np.quantile(np.abs(sample[:, is_filled].toarray()), BULK, axis=0, method="lower")
    return np.where(bulk > 0, bulk, sizes)


def _solved(form: ConicForm, seconds: float) -> Floats | None:
    """A minimum of the form, with its auxiliary variables.

    These programs are degenerate at 0, which slows an interior-point method and leaves it inexact. HiGHS' simplex
    method takes those that are linear, unless their equations are all but dependent.
    """
    if form.is_polyhedral:
        scaled = form.mapped(form.scaling.matrix())
        A, b, is_equality = scaled.A, scaled.b, form.rows_in(Zero)
        options = {"time_limit": max(seconds, 0), "primal_feasibility_tolerance": SIMPLEX_TOLERANCE}
        options["maxiter"] = most_pivots(form)
        program = form.c, A[~is_equality], b[~is_equality], A[is_equality], b[is_equality]
        vertex = optimize.linprog(*program, bounds=(None, None), options=options)
        if vertex.status != LINPROG_ILL_CONDITIONED:
            return vertex.x
    origin = np.zeros(form.n)
    found = Subproblem(form).minimize(None, origin, origin, time_limit=seconds)
    return found.point if found.status in ("solved", "stalled") else None
