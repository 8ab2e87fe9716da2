"""Separation: directions of recession, along which the likelihood rises for ever.

Linear programs find them, as in Konis (2007), "Linear programming algorithms for detecting separated data in binary
logistic regression models". Where the constraints stop every such direction, the estimate lies on those constraints.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative
from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import NoEstimateError, listed
from cvxstat.core.types import Array
from cvxstat.linalg.arrays import Explicit, dense, without_zeros
from cvxstat.linalg.factor import Spectrum
from cvxstat.linear.candidate import Candidate, Infeasible, Unbounded
from cvxstat.linear.coordinates import Coordinates
from cvxstat.linear.existence import REMEDY
from cvxstat.linear.existence.identification import moving_columns, recession_cone
from cvxstat.linear.prepared import Prepared, stack
from cvxstat.linear.routes.working_set import Held, WorkingSet, capacity
from cvxstat.problems.run import Run
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.hinges import Hinges

LEAST_MARGIN = 1e-7  # along a direction of length 1: anything less is a solver's error
ON_THE_LINE = 1e-9  # a margin below this share of the largest is a tie
INTERCEPT_COST = 1e-3  # beside a coefficient's, so that the sparsest direction may move the intercept
MOST_NAMED = 12  # rounds of seeking guilty columns
MOST_MARGINS = 2000  # among which the least is sought
MEAN_MARGIN = 1e-3  # its weight beside the least, so that groups of rows which do not hold the least go on too
VALUE_ROUNDING = 1e-13  # of the sum of the loss's absolute terms


class Separation:
    """The directions of recession of a problem. Each linear program is solved at most once, and only on demand."""

    def __init__(self, prepared: Prepared, run: Run) -> None:
        self.prepared = prepared
        self.run = run
        self._recession = prepared.model.likelihood.recession(prepared.objective.data)

    @property
    def all_rows(self) -> Hinges:
        assert self._recession is not None
        return self._recession

    @cached_property
    def is_open(self) -> Array:
        """Whether each row's loss falls for ever one way. The other rows must stay as they are."""
        return np.isfinite(self.all_rows.up)

    @cached_property
    def open_rows(self) -> Hinges:
        """The open rows that some move reaches. In the others, rounding error would pass for a restriction."""
        rows = self.all_rows.subset(self.is_open)
        if self.is_open.all():
            return rows
        probe = np.random.default_rng(0).normal(size=self.coordinates.size)
        return rows.subset(np.abs(rows.change(self.coordinates.move(probe))) > ON_THE_LINE)

    @cached_property
    def coordinates(self) -> Coordinates:
        """A basis of the moves that change neither a confined coefficient nor a row that must stay as it is."""
        prepared, rows = self.prepared, self.all_rows
        free = prepared.unconfined
        hessians = Hessians(rows.predictor, 1.0, rows.curvature(1.0))
        scale = np.sqrt(len(rows)) / without_zeros(hessians.flat.norms)
        basis: Explicit = sparse.diags_array(scale, format="csr")[:, free]
        if not self.is_open.all():
            fixed = Hessians(rows.predictor, 1.0, rows.curvature(1.0 - self.is_open))
            null = fixed.null_space(free, prepared.model.layout.centre)
            basis = scale[:, None] * np.linalg.qr(null / scale[:, None])[0]
        if hessians.flat.root is not None and not hessians.is_wide and basis.shape[1]:
            spectrum = Spectrum.of_root(hessians.flat.root @ dense(basis) / np.sqrt(len(rows)), np.ones(basis.shape[1]))
            basis = basis @ np.hstack([spectrum.whitening(), spectrum.null_space()])
        return Coordinates(np.zeros(prepared.size), basis, 1.0)

    @cached_property
    def unconstrained_ray(self) -> Array | None:
        """A direction of recession of the likelihood alone."""
        can_move = self._recession is not None and self.is_open.any() and self.coordinates.size and len(self.open_rows)
        return self._ray([]) if can_move else None

    @cached_property
    def allowed_directions(self) -> list[ConicForm]:
        """The recession cone of the constraints and penalties, if there are any."""
        form = self.prepared.form
        return [] if form is None else [recession_cone(self.coordinates.form(form))]

    @cached_property
    def allowed_ray(self) -> Array | None:
        """A direction of recession of the whole problem."""
        if self.unconstrained_ray is None or not self.allowed_directions:
            return self.unconstrained_ray
        return self._ray(self.allowed_directions)

    def require_overlap(self) -> None:
        """Raise NoEstimateError if the likelihood rises for ever in a direction that the constraints allow."""
        prepared = self.prepared
        if self.allowed_ray is not None:
            culprits = listed(self._culprits(self.allowed_directions) or moving_columns(prepared, self.allowed_ray))
            culprits = culprits or "the absorbed effects"
            raise NoEstimateError(
                f"No finite estimate exists: the likelihood rises for ever along {culprits}, whose values "
                f"{prepared.model.likelihood.separation}. Drop or merge those columns, {REMEDY} that bounds them."
            )

    def drifted(self, candidate: Candidate) -> Candidate:
        """Move separated coefficients to their bounds. Newton's method stops early here, as the gradient underflows.

        No row's margin may fall. Far out, the rows with the least margin make up the whole loss, so the move makes
        that margin largest.
        """
        prepared, ray, rows = self.prepared, self.unconstrained_ray, self.open_rows
        form = prepared.restrictions.form
        if ray is None or form is None or prepared.conic_priors:
            return candidate
        theta = candidate.theta
        coordinates = replace(self.coordinates, origin=theta)
        margins = rows.z(theta)
        gains = rows.change(ray)
        separated = np.flatnonzero(gains > ON_THE_LINE * gains.max())
        least = separated[np.argsort(margins[separated])[:MOST_MARGINS]]
        A = sparse.hstack([sparse.csr_array(-rows.jacobian(least)), sparse.csr_array(np.ones((len(least), 1)))])
        cost = np.append(-MEAN_MARGIN * rows.gradient(np.ones(len(rows))) / len(separated), -1.0)
        b = margins[least] - rows.jacobian(least) @ theta
        margin = ConicForm.of(len(theta), A, b, [Nonnegative(len(least))], cost)
        no_fall = replace(rows, shift=rows.shift - margins)
        step = WorkingSet(ConicForm.stack(form, margin), no_fall, coordinates, self.run, self._held())
        try:
            moved = step.minimize(None, np.zeros(len(theta)), theta, np.zeros(len(theta)))
        except (Infeasible, Unbounded):
            return candidate
        before = prepared.smooth.at(theta)
        allowed = before.value + VALUE_ROUNDING * before.size + prepared.nonsmooth_value(theta)
        if not prepared.value(moved.theta) <= allowed:
            return candidate
        return replace(candidate, theta=moved.theta, auxiliary=moved.auxiliary[: form.n_auxiliary])

    def _held(self) -> Held:
        count = len(self.open_rows)
        return Held(np.arange(0, count, max(count // capacity(self.coordinates.size), 1)), np.zeros(count))

    def _ray(self, forms: list[ConicForm], norm: Explicit | None = None) -> Array | None:
        """A direction in these cones of x, with ``‖norm @ x‖₁ <= 1``, that lowers no row's margin and raises some."""
        coordinates, rows = self.coordinates, self.open_rows
        n = coordinates.size
        norm = sparse.eye_array(n) if norm is None else sparse.csr_array(norm)
        identity = sparse.eye_array(norm.shape[0])
        A = sparse.block_array([[norm, -identity], [-norm, -identity], [None, np.ones((1, norm.shape[0]))]])
        ball = ConicForm.of(n, A, np.append(np.zeros(A.shape[0] - 1), 1.0), [Nonnegative(A.shape[0])])
        gain = rows.gradient(np.ones(len(rows)))
        largest = np.abs(dense(coordinates.rows(gain))).max()
        if not largest:
            return None
        step = WorkingSet(None, rows, replace(coordinates, unit=largest), self.run, self._held())
        step.form = stack([ball, *forms])
        zero = coordinates.origin
        try:
            direction = step.minimize(None, -gain, zero, zero).theta
        except (Infeasible, Unbounded):
            return None
        margins = rows.change(direction)
        return direction if margins.max() > LEAST_MARGIN and margins.min() >= -ON_THE_LINE * margins.max() else None

    def _culprits(self, forms: list[ConicForm]) -> list[str]:
        """The sparsest directions name the guilty columns: find one, hold its columns still, and look for another."""
        prepared = self.prepared
        layout, names = prepared.model.layout, prepared.model.columns.names
        sizes = prepared.objective.hessians.column_sizes(layout.centre)
        effects = sparse.csr_array(sparse.diags_array(sizes) @ self.coordinates.matrix)
        effects /= abs(effects).max()
        weights = np.full(prepared.size, INTERCEPT_COST)
        weights[prepared.model.coefficient_positions] = 1
        norm = sparse.diags_array(weights) @ effects
        found: dict[str, None] = {}
        for _ in range(MOST_NAMED):
            ray = self._ray(forms, norm)
            if ray is None or self.run.expired:
                break
            moving = moving_columns(prepared, ray)
            columns = [index for index, name in enumerate(names) if name in moving]
            found |= dict.fromkeys([names[index] for index in columns] or moving)
            if not columns:
                break
            held = np.intersect1d(layout.coefficients[columns], prepared.model.coefficient_positions)
            forms = [*forms, ConicForm.equalities(effects[held], np.zeros(len(held)))]
        else:
            rest = self._ray(forms)
            found |= dict.fromkeys([] if rest is None else moving_columns(prepared, rest))
        return list(found)
