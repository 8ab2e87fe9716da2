"""The certificate of every linear model, in the user's coefficients and with no change of basis.

Each part of the objective lies above an affine function of θ: the smooth part above its tangent plane, a hinge or a
kink above a line whose slope is in its range, and a conic form above the minorant that its multipliers give. Where
the slopes of these functions cancel, their sum is a constant below the whole objective. That is weak duality.

Slopes count as cancelled when what is left in each column is the rounding error of that column's own terms. The bound
is then exact for data that differ from the given ones by as little. Anything more must be cancelled by moving the dual
variables, at a cost that the bound pays, so that ill-conditioned columns cannot hide it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.minorants import Minorant
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.types import Array
from cvxstat.linalg.arrays import EPSILON, GRADIENT_ROUNDING, LARGE
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.coordinates import Coordinates, typical_sizes
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.primal import Primal
from cvxstat.linear.terms.smooth import Tangent
from cvxstat.problems.run import Certificate, Run
from cvxstat.rows.hinges import Hinges

MULTIPLIER_ROUNDING = 1e-13  # of a column's absolute terms: as far as multipliers can be made to cancel
MOST_CORRECTIONS = 8
STRICTER = 30  # after a correction that did not help
NEGLIGIBLE_COST = 1e-10  # of the gap's unit: what a bound or a kink may take from the dual value, to absorb a slope
LOCAL = 1e-16  # of the objective: a Newton decrement so small that the curvature cannot change along the step
ROUNDING_CHARGE = 1e-16  # of the objective: a cost that no better choice of the dual variables could lessen
LEAST_ROOM = 1e-12  # of the largest slope: lets a slope at the end of its range take up rounding error
SHRINKAGES = (1e-10, 1e-8)  # of the dual variables, which the bound then loses in about the same share
UNRESOLVED = 1e-2  # of the gap's unit: where θ is so large that rounding moves the value by more, it proves nothing
NEAR_KINK = 1e-9  # of a coefficient's typical size: how far short of a kink or a bound a solver may stop
GOOD_ENOUGH = 1e-2  # of `tol`: a gap for which no dearer bound is tried


def certify(prepared: Prepared, candidate: Candidate, primal: Primal, run: Run) -> Certificate:
    """Beside what the candidate's parameters measure, a lower bound from its dual variables."""
    bound = -np.inf
    if np.isfinite(candidate.theta).all():
        for value in _lower_bounds(prepared, candidate, primal, run):
            bound = max(bound, value) if np.isfinite(value) else bound
            if primal.value - bound <= GOOD_ENOUGH * run.tol * primal.gap_unit:
                break
    return primal.certificate(bound if np.isfinite(bound) else _least_value(prepared))


def _least_value(prepared: Prepared) -> float:
    """The bound that slopes of 0 give, which is what certifies an exact fit."""
    return prepared.objective.least_value() + sum(prior.least_value for prior in prepared.model.priors)


def _lower_bounds(prepared: Prepared, candidate: Candidate, primal: Primal, run: Run) -> Iterator[float]:
    """Lower bounds, each dearer than the last."""
    lagrangian = Lagrangian(prepared, candidate, primal.gap_unit, NEGLIGIBLE_COST)
    form = prepared.form
    # Where the problem is separable, the kinks hold the bounds, and choose their multipliers.
    has_multipliers = form is not None and len(candidate.multipliers) and not prepared.is_separable
    minorant = form.minorant(candidate.multipliers) if form is not None and has_multipliers else None
    if prepared.is_separable or minorant is not None:
        yield lagrangian.bound(minorant)
        if prepared.kinks is not None and not candidate.is_exact:
            yield Lagrangian(prepared, candidate, primal.gap_unit, run.tol).bound(minorant)
        # Too few of the hinges' slopes may be free to cancel the rest. Shrinking them all leaves each some room.
        for share in SHRINKAGES if prepared.hinges is not None else ():
            shrunk = replace(candidate, slopes=(1 - share) * candidate.slopes)
            minorant = form.minorant((1 - share) * candidate.multipliers) if form and has_multipliers else None
            yield Lagrangian(prepared, shrunk, primal.gap_unit, run.tol).bound(minorant)
    yield _least_value(prepared)
    if prepared.is_separable or form is None or not len(candidate.multipliers) or not lagrangian.tangent.is_finite:
        return
    # Where the data cannot take up what is left, the multipliers may. Failing that, they are found afresh for the
    # linearised problem, which has a minimum if the constraints bound θ (the gap of Frank and Wolfe, 1956).
    tilted, free = lagrangian.tilted(form)
    columns = sparse.eye_array(prepared.size, format="csr")[:, free]
    if (weak := lagrangian.weak_directions(free)) is not None:
        yield lagrangian.bound_from(form, tilted.minorant(candidate.multipliers, columns @ weak))
    yield lagrangian.bound_from(form, tilted.minorant(candidate.multipliers, columns))
    if not run.expired:
        coordinates = Coordinates.about(prepared, candidate.theta)
        zero = np.zeros(prepared.size)
        found = Subproblem(coordinates.form(tilted)).minimize(None, zero, zero, time_limit=run.remaining)
        yield lagrangian.bound_from(form, tilted.minorant(found.multipliers * coordinates.unit, columns))


@dataclass(frozen=True)
class _Imbalance:
    """What is `left` of a gradient after the kinks have absorbed what they can, at this `cost` to the bound.

    Where it is `pinned`, a kink or a bound can absorb more, and at least as much as its `room` at no cost.
    """

    left: Array
    pinned: Array
    cost: float
    room: Array | None = None


class Lagrangian:
    """The sum of the affine functions, starting from those at a candidate.

    Kinks and bounds near the candidate may take up to `allowance` times `gap_unit` from the bound, to absorb slopes.
    """

    def __init__(self, prepared: Prepared, candidate: Candidate, gap_unit: float, allowance: float) -> None:
        self.prepared = prepared
        self.theta = candidate.theta
        self.tangent = prepared.smooth.at(candidate.theta)
        self.negligible = allowance * gap_unit / prepared.size
        self.is_resolved = self.tangent.noise @ np.abs(self.theta) <= UNRESOLVED * gap_unit
        self.slopes = np.zeros(0)
        if (hinges := prepared.hinges) is not None:
            given = candidate.slopes if len(candidate.slopes) else np.zeros(len(hinges))
            self.slopes = np.clip(np.where(np.isfinite(given), given, 0.0), hinges.down, hinges.up)

    def bound_from(self, form: ConicForm, tilted: Minorant | None) -> float:
        """The bound from the multipliers of a tilted form's minorant."""
        minorant = None if tilted is None else form.minorant(tilted.multipliers)
        return -np.inf if minorant is None else self.bound(minorant)

    def bound(self, minorant: Minorant | None) -> float:
        """The least value of the objective with this minorant in place of the conic form, or a bound on that.

        What is left of the slopes is cancelled by a Newton step: the tangent plane moves along the Hessian, and each
        hinge's slope in proportion to the room that it has in its range.
        """
        smooth, hinges, groups = self.prepared.smooth, self.prepared.hinges, self.prepared.groups
        if not self.is_resolved:
            return -np.inf
        tangent, slopes = self.tangent, self.slopes
        fixed_slope, fixed_noise = self._of_form(minorant)
        pull = np.zeros(len(self.theta))  # how far the tangent's gradient has moved along the Hessian
        distance = 0.0  # the length of that move, in the Hessian's norm
        moving = np.zeros(len(self.theta), bool)
        if (value := self._by_strong_convexity(minorant, fixed_slope)) is not None:
            return value
        excess = np.inf  # the largest ratio of what is left to its rounding error
        ignored = 0.5  # the share of that error which a step need not cancel
        completed = None  # gives the whole pull, where entries too small to matter were left out
        for _ in range(MOST_CORRECTIONS):
            if not tangent.is_finite:
                break
            gradient, noise = self._of_data(tangent, slopes)
            noise = noise + fixed_noise + GRADIENT_ROUNDING * np.abs(pull)
            imbalance = self._absorbed(gradient + pull + fixed_slope, noise, moving)
            if (np.abs(imbalance.left) <= noise).all():
                charge = distance**2 / 2 if smooth.is_quadratic else 2 * distance**2
                return self._value(tangent, pull, slopes, minorant) - charge - imbalance.cost
            if completed is not None and pull.any():  # what was left out had room for one correction, not for two
                pull, completed = completed(), None
                continue
            previous, excess = excess, np.nanmax(np.abs(imbalance.left) / noise)
            if excess > previous / 2:  # one column's rounding error is hiding what is left in another
                ignored /= STRICTER
            moving |= ~imbalance.pinned
            curved = smooth.hessian_near(tangent)
            if hinges is None and groups is None:
                spare = None if pull.any() else imbalance.room
                newton = curved.newton(imbalance.left, ignored * noise, np.flatnonzero(moving), spare)
                completed = partial(curved.times, newton.step) if spare is not None and curved.is_wide else None
                step, smooth_pull, decrement = newton.step, newton.pull, newton.decrement
            else:
                parts = [curved] * smooth.exists + ([] if groups is None else [groups.hessian(self.theta)])
                if hinges is not None:
                    room = self._room(hinges, slopes)
                    parts.append(self.prepared.objective.hinge_hessian(room))
                step = sum(parts[1:], parts[0]).newton(imbalance.left, ignored * noise, np.flatnonzero(moving)).step
                if hinges is not None:
                    slopes = np.clip(slopes + room * hinges.change(step), hinges.down, hinges.up)
                smooth_pull, decrement = curved.times(step), curved.form(step)
            if smooth.is_quadratic or decrement <= self._local_decrement(curved):
                pull = pull + smooth_pull
                distance += np.sqrt(decrement)
            else:
                tangent = smooth.at(tangent.theta + step)
                pull = np.zeros(len(pull))
                distance = 0.0
        return -np.inf

    def _by_strong_convexity(self, minorant: Minorant | None, fixed_slope: Array | float) -> float | None:
        """For a well-conditioned quadratic, one step in every entry cancels the slopes, if at little cost.

        That needs no factorisation but the one that is at hand.
        """
        prepared = self.prepared
        is_least_squares = prepared.objective.is_smooth and prepared.smooth.is_quadratic and prepared.hinges is None
        if not is_least_squares or prepared.groups is not None or not self.tangent.is_finite:
            return None
        hessian = prepared.smooth.hessian(self.tangent)
        if hessian.root is not None or not hessian.is_well_conditioned:
            return None
        gradient = self.tangent.gradient + fixed_slope
        if prepared.kinks is not None:
            gradient = gradient + np.clip(-gradient, *self._subdifferential)
        charge = hessian.newton(gradient).decrement / 2
        if not charge <= ROUNDING_CHARGE * self.tangent.size:
            return None
        return self._value(self.tangent, np.zeros(len(gradient)), self.slopes, minorant) - charge

    def tilted(self, form: ConicForm) -> tuple[ConicForm, Array]:
        """The form plus the slopes of the other parts, and the entries of θ in which nothing else can cancel them."""
        gradient, _ = self._of_data(self.tangent, self.slopes)
        free = np.ones(len(gradient), bool)
        if (kinks := self.prepared.prior_kinks) is not None:
            near = NEAR_KINK * typical_sizes(self.prepared)
            left = kinks.subdifferential(self.theta - near)[0]
            free = left == kinks.subdifferential(self.theta + near)[1]
            gradient = gradient + np.where(free, left, 0)
        if (groups := self.prepared.groups) is not None:
            free &= ~groups.is_zero(self.theta)
            gradient = gradient + groups.gradient(self.theta)
        return replace(form, c=form.c + np.pad(gradient, (0, form.n_auxiliary))), np.flatnonzero(free)

    def weak_directions(self, free: Array) -> Array | None:
        """Within these entries of θ, the directions in which the data can cancel a slope only at a great cost."""
        prepared = self.prepared
        if len(free) ** 2 > LARGE or not len(free):
            return None
        hessian: Quadratic = prepared.smooth.hessian_near(self.tangent)
        if prepared.hinges is not None:
            hessian += prepared.objective.hinge_hessian(self._room(prepared.hinges, self.slopes))
        weak = hessian.restricted(free).weak_directions()
        return weak if 0 < weak.shape[1] < len(free) else None

    def _of_form(self, minorant: Minorant | None) -> tuple[Array | float, Array | float]:
        """A minorant's slope, and its rounding error."""
        form = self.prepared.form
        if minorant is None or form is None:
            return 0.0, 0.0
        terms = np.abs(form.c) + np.abs(minorant.multipliers) @ form.magnitudes
        return minorant.slope, MULTIPLIER_ROUNDING * terms[: form.n]

    def _of_data(self, tangent: Tangent, slopes: Array) -> tuple[Array, Array]:
        """The gradient of the tangent plane and the hinges' lines, and its rounding error."""
        hinges = self.prepared.hinges
        if hinges is None:
            return tangent.gradient, tangent.noise
        terms = self.prepared.objective.hinge_norms * np.sqrt(slopes @ slopes)  # by Cauchy and Schwarz
        return tangent.gradient + hinges.gradient(slopes), tangent.noise + GRADIENT_ROUNDING * terms

    def _absorbed(self, gradient: Array, noise: Array, moving: Array) -> _Imbalance:
        """Any plane through 0 whose slope is no longer than a group's rate lies below its penalty."""
        groups = self.prepared.groups
        if groups is None:
            return self._absorbed_by_kinks(gradient, noise, moving)
        own = groups.gradient(self.theta)  # or a bound would take the group's share too
        imbalance = self._absorbed_by_kinks(gradient + own, noise, moving)
        slopes = groups.nearest_slopes(own - imbalance.left)
        left = imbalance.left - own + slopes
        pinned = imbalance.pinned | (groups.is_zero(self.theta) & (left == 0))
        return _Imbalance(left, pinned, imbalance.cost + groups.value(self.theta) - float(slopes @ self.theta))

    def _absorbed_by_kinks(self, gradient: Array, noise: Array, moving: Array) -> _Imbalance:
        kinks = self.prepared.kinks
        if kinks is None:
            return _Imbalance(gradient, np.zeros(len(gradient), bool), 0.0)
        least, greatest = self._subdifferential
        left = gradient + np.clip(-gradient, least, greatest)
        pinned = (least < greatest) & (left == 0)
        is_open = (np.abs(left) > noise) & ~moving
        room = np.where(pinned & ~moving, np.minimum(-gradient - least, greatest + gradient), 0.0)
        if not is_open.any():
            return _Imbalance(left, pinned, 0.0, room)
        # A line that touches at a kink or a bound close by serves as well, as when a solver stops just short of one.
        costs = kinks.shortfall(-gradient, self.theta)
        is_close = is_open & (costs <= self.negligible)
        return _Imbalance(np.where(is_close, 0, left), pinned | is_close, float(costs[is_close].sum()), room)

    @cached_property
    def _subdifferential(self) -> tuple[Array, Array]:
        assert self.prepared.kinks is not None
        return self.prepared.kinks.subdifferential(self.theta)

    def _room(self, hinges: Hinges, slopes: Array) -> Array:
        """How freely each slope may change, in the units of a curvature."""
        largest = np.abs(slopes).max() or 1.0
        room = np.minimum(np.minimum(slopes - hinges.down, hinges.up - slopes), largest)
        z = np.abs(hinges.z(self.theta))
        return (room + LEAST_ROOM * largest) / (z + np.sqrt(EPSILON) * z.mean() if z.any() else 1.0)

    def _local_decrement(self, hessian: Quadratic) -> float:
        """The decrement up to which the quadratic model is taken as exact. Rounding θ alone can leave the second."""
        tangent = self.tangent
        rounding = float(16 * GRADIENT_ROUNDING * hessian.norms @ np.abs(tangent.theta)) ** 2
        return max(LOCAL * max(tangent.slope_squares, tangent.size), rounding)

    def _value(self, tangent: Tangent, pull: Array, slopes: Array, minorant: Minorant | None) -> float:
        """The sum of the affine functions at the candidate, and so everywhere."""
        prepared, theta = self.prepared, self.theta
        way = theta - tangent.theta
        value = tangent.value - tangent.shortfall + (tangent.gradient + pull) @ way
        # Where the loss is straight, a correction can move the tangent very far, which magnifies its slope's error.
        value -= (tangent.noise + np.abs(pull)) @ np.abs(way)
        if prepared.hinges is not None:
            value += slopes @ prepared.hinges.z(theta)
        if prepared.kinks is not None:
            value += prepared.kinks.values(theta).sum()
        if prepared.groups is not None:
            value += prepared.groups.value(theta)
        if minorant is not None:
            value += minorant.slope @ theta + minorant.offset
        return float(value)
