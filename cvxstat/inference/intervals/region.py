"""What the constraints say of the parameters: their equalities and inequalities, and each contrast's range."""

import cvxpy as cp
import numpy as np
from scipy import linalg, optimize, sparse

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.constraints import Constraints
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import Explicit, dense, without_zeros

ZERO_COMBINATION = 1e-10  # a combination of unit rows that is this small is 0
VAST = 1e3  # times the size of a set: no scale is larger, or a solver would take the set for a point
SMALL_CONE = 100  # parameters, up to which least squares finds a range sooner than a linear program does
TRIED = 4  # normals for each parameter, which join that least squares problem at a time
NNLS_STEPS = 1_000_000  # the method is finite, so this is never reached
# of a contrast's scale: the accuracy of a range that a conic solver finds; an end this near 0 is 0
RANGE_ACCURACY = 1e-7


def equalities(form: ConicForm) -> ConicForm:
    """The equalities that a form states on its x, with any auxiliary variables eliminated."""
    chosen = form.rows_in(Zero)
    if not chosen.any():
        return ConicForm.everywhere(form.n)
    A = form.A[chosen]
    b = form.b[chosen]
    own = A[:, : form.n]
    is_linked = abs(A[:, form.n :]).sum(axis=1) > 0
    if not is_linked.any():
        return ConicForm.equalities(own, b)
    auxiliary = A[is_linked][:, form.n :].toarray()
    auxiliary = auxiliary[:, auxiliary.any(axis=0)]
    lengths = np.linalg.norm(auxiliary, axis=1)
    combinations = linalg.null_space((auxiliary / lengths[:, None]).T, ZERO_COMBINATION).T / lengths
    combined = combinations @ own[is_linked]
    combined[np.abs(combined) <= ZERO_COMBINATION * (abs(own[is_linked]).T @ (1 / lengths))] = 0
    says_something = combined.any(axis=1)
    rows = sparse.vstack([own[~is_linked], sparse.csr_array(combined[says_something])])
    return ConicForm.equalities(rows, np.append(b[~is_linked], combinations[says_something] @ b[is_linked]))


def as_constraints(known: ConicForm) -> Constraints:
    """Some `equalities`, stated anew for a fit that has no other constraint."""
    stated = [("equalities", lambda variables: known.A @ variables == known.b)]
    return Constraints(known.n).extended([cp.Variable(known.n)], stated) if known.rows else Constraints(known.n)


def has_inequalities(form: ConicForm) -> bool:
    """Whether the form says anything but linear equalities."""
    return not all(isinstance(cone, Zero) for cone in form.cones)


@record
class Region:
    """The set of ``params`` that a `form` allows, which holds the `estimate`. `stderr` sets each one's scale."""

    form: ConicForm
    estimate: Floats
    stderr: Floats

    @cached_property
    def inequalities(self) -> tuple[sparse.csr_array, Floats]:
        """The A and b of those rows that say ``A @ params <= b``."""
        form = self.form
        chosen = form.rows_in(Nonnegative)
        if form.n_auxiliary:
            chosen = chosen & (abs(form.A[:, form.n :]).sum(axis=1) == 0)
        A = form.A[np.flatnonzero(chosen)]
        A.resize(A.shape[0], form.n)
        A.eliminate_zeros()
        return A, form.b[chosen]

    def cut(self, contrasts: Explicit, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The part of each interval that its contrast can reach."""
        return 0.0 - self._reachable(-contrasts, -low), self._reachable(contrasts, high)

    def signs(self, contrasts: Floats) -> tuple[Mask, Mask]:
        """Whether each contrast cannot be negative, and whether it cannot be positive."""
        sizes = np.abs(contrasts) @ self._scale
        least, greatest = self.cut(contrasts, -sizes, sizes)
        return least >= -RANGE_ACCURACY * sizes, greatest <= RANGE_ACCURACY * sizes

    @cached_property
    def _scale(self) -> Floats:
        """Where the data say next to nothing, the set's own size is the better scale."""
        form = self.form
        largest = abs(form.A).max(axis=1).toarray().ravel()
        constants = np.abs(form.b[largest > 0]) / largest[largest > 0]
        size = np.abs(np.append(self.estimate[form.touched()], constants)).max(initial=0.0)
        return np.minimum(self.stderr, VAST * size or np.inf)

    @cached_property
    def _box(self) -> tuple[Floats, Floats, bool]:
        """Bounds on single parameters, and whether the form says nothing else."""
        A, b = self.inequalities
        lengths = np.diff(A.indptr)
        single = np.flatnonzero(lengths == 1)
        columns = A.indices[A.indptr[single]]
        entries = A.data[A.indptr[single]]
        floor = np.full(self.form.n, -np.inf)
        ceiling = np.full(self.form.n, np.inf)
        np.maximum.at(floor, columns[entries < 0], (b[single] / entries)[entries < 0])
        np.minimum.at(ceiling, columns[entries > 0], (b[single] / entries)[entries > 0])
        return floor, ceiling, np.count_nonzero(lengths <= 1) == self.form.rows

    def _reachable(self, contrasts: Explicit, targets: Floats) -> Floats:
        """The lesser of each target and its contrast's greatest value."""
        floor, ceiling, is_box = self._box
        rising = (contrasts + abs(contrasts)) / 2
        falling = rising - contrasts
        is_open = (rising @ np.isinf(ceiling) + falling @ np.isinf(floor)) > 0
        greatest = rising @ np.where(np.isinf(ceiling), 0, ceiling) - falling @ np.where(np.isinf(floor), 0, floor)
        targets = np.where(is_open, targets, np.minimum(targets, greatest))
        if is_box:
            return targets
        is_free = np.ones(self.form.n)
        is_free[self.form.touched()] = 0
        doubtful = np.flatnonzero((abs(contrasts) @ (is_free * self._scale) == 0) & ~np.isnan(targets))
        targets[doubtful] = self._searched(dense(contrasts[doubtful]), targets[doubtful])
        return targets

    def _searched(self, contrasts: Floats, targets: Floats) -> Floats:
        """By conic programs. Each answer is a point of the set, which often shows that other targets are reached."""
        rows = contrasts * self._scale
        lengths = np.linalg.norm(rows, axis=1)
        rows /= without_zeros(lengths)[:, None]
        values = contrasts @ self.estimate
        needed = np.where(lengths > 0, (targets - values) / without_zeros(lengths), 0.0)
        is_settled = needed <= RANGE_ACCURACY
        if np.count_nonzero(~is_settled) > 2:
            is_settled |= self._gains(rows, rows[~is_settled].mean(axis=0)) >= needed - RANGE_ACCURACY
        count = 1  # of the rows that are raised together, as many can be on a curved set
        while len(group := np.flatnonzero(~is_settled)[:count]):
            gains = self._gains(rows, rows[group].mean(axis=0))
            is_settled |= gains >= needed - RANGE_ACCURACY
            count = 2 * len(group) if is_settled[group].all() else max(len(group) // 2, 1)
            if len(group) == 1 and not is_settled[i := group[0]]:
                is_settled[i] = True
                if np.isfinite(gains[i]):
                    targets[i] = values[i] + max(gains[i], 0) * lengths[i]
        return np.where(np.abs(targets) <= RANGE_ACCURACY * lengths, 0.0, targets)

    def _gains(self, rows: Floats, direction: Floats) -> Floats:
        """How far each row has risen where `direction` is greatest: NaN if the solver does not find that point."""
        if self._cone is not None:
            # By Farkas' lemma, a direction is a sum of the normals and greatest at the apex, or what is left is a ray.
            ray = _beyond_cone(self._cone, direction)
            if np.linalg.norm(ray) > RANGE_ACCURACY:
                return _unbounded(rows, ray)
            return rows @ (-self.estimate / without_zeros(self._scale))
        found = self._solver.minimize(None, -direction, np.zeros(len(direction)))
        if found.status == "unbounded":
            return _unbounded(rows, found.x)
        return rows @ found.x if found.status == "solved" else np.full(len(rows), np.nan)

    @cached_property
    def _cone(self) -> Floats | None:
        """As columns, the unit normals of a small set that says only ``A @ params <= 0``, as shapes do; else None."""
        A, b = self.inequalities
        if b.any() or len(b) < self.form.rows or self.form.n > SMALL_CONE:
            return None
        normals = A.toarray() * self._scale
        return (normals / without_zeros(np.linalg.norm(normals, axis=1))[:, None]).T

    @property
    def _solver(self) -> Subproblem:
        return Subproblem(self._standardized)

    @cached_property
    def _standardized(self) -> ConicForm:
        return self.form.substitute(sparse.diags_array(self._scale, format="csr"), self.estimate)


def _beyond_cone(normals: Floats, direction: Floats) -> Floats:
    """What no sum of these columns holds of a direction. A shape's are many and alike, so few are tried at a time."""
    size, count = normals.shape
    is_tried = np.zeros(count, bool)
    is_tried[:: max(count // (TRIED * size), 1)] = True
    while True:
        tried = normals[:, is_tried]
        rest = direction - tried @ optimize.nnls(tried, direction, maxiter=NNLS_STEPS)[0]
        length = np.linalg.norm(rest)
        gains = np.where(is_tried, 0.0, rest @ normals)
        helpful = np.flatnonzero(gains > ZERO_COMBINATION * length)
        if length <= ZERO_COMBINATION or not len(helpful):
            return rest
        is_tried[helpful[np.argsort(-gains[helpful])[: TRIED * size]]] = True


def _unbounded(rows: Floats, ray: Floats) -> Floats:
    """The rows' gains along a ray: infinite if they rise, and else unknown."""
    return np.where(rows @ ray > RANGE_ACCURACY * np.linalg.norm(ray), np.inf, np.nan)
