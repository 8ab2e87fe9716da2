"""A quadratic model under any constraints and penalties, as a conic subproblem that holds only some of the hinges.

A supporting line stands for each hinge that is not held, so the subproblem is a relaxation. Hinges join until the
lines are exact at its answer, which is then the answer to the whole.
"""

import numpy as np

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.form import ConicForm, entries_of, from_entries
from cvxstat.conic.scaling import RowScaling
from cvxstat.conic.subproblem import ConicPoint, Subproblem, rough_minimum
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import column_squares, dense, robust_size
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Candidate, Infeasible, Unbounded
from cvxstat.linear.prepared import stack
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged.simplex import can_pivot, simplex
from cvxstat.problems.run import Run
from cvxstat.rows.hinges import Hinges

FAR_FROM_KINK = 1e4  # hinges this many typical distances from their kink start outside the working set
AT_KINK = 1e-10  # of a typical z: above the rounding error of an exact fit's residuals
FAR_ALONG_RAY = 1e6  # in coordinates of size 1
LEAST_SECONDS = 0.1  # that a subproblem gets, so that there is a point to certify


def capacity(size: int) -> int:
    """The hinges with which a working set begins, in a problem of `size` parameters."""
    return 6 * size + 100


@record
class Held:
    """The hinges that a working set holds, and the `slopes` of the lines that stand for the others."""

    chosen: Indices
    slopes: Floats

    @classmethod
    def nearest(cls, hinges: Hinges, z: Floats, count: int) -> "Held":
        distances = hinges.distances(z)
        chosen = np.argpartition(distances, count)[:count] if count < len(z) else np.arange(len(z))
        limit = max(FAR_FROM_KINK * robust_size(z), distances[chosen].min())
        return cls(chosen[distances[chosen] <= limit], hinges.tangents(z))


class HeldHinges:
    """The hinges in x: the held ones as ``z = rows @ x + shift``, each of length 1, and the others as a `gradient`."""

    def __init__(self, hinges: Hinges, held: Held, coordinates: Coordinates, z_at_origin: Floats) -> None:
        self.held = held
        chosen = held.chosen
        rows = coordinates.rows(hinges.jacobian(chosen))
        lengths = positive(np.sqrt(column_squares(rows.T)))
        self.rows = RowScaling.diagonal(1 / lengths).apply(rows)
        self.shift = z_at_origin[chosen] / lengths
        self.slope_unit = coordinates.unit / lengths
        self.down = hinges.down[chosen] / self.slope_unit
        self.up = hinges.up[chosen] / self.slope_unit
        others = held.slopes.copy()
        others[chosen] = 0
        sloped = np.flatnonzero(others != 0)  # few, if the hinges are restrictions
        gradient = hinges.gradient(others) if len(sloped) > len(chosen) else others[sloped] @ hinges.jacobian(sloped)
        self.gradient = coordinates.gradient(gradient)
        self.constant = float(others @ z_at_origin) / coordinates.unit
        # In the form, a hinge is `base` times z, plus the multiplier of ``sign * z <= t``, where t is 0 or has a cost.
        self._order = np.argsort(np.isfinite(self.down) | np.isfinite(self.up), kind="stable")
        # The base is the slope on its present side. Were all on one side, their sum's rounding would spoil the bound.
        is_above = np.isinf(self.down) | ((self.shift > 0) & np.isfinite(self.up))
        self._signs = np.where(is_above, -1.0, 1.0)
        self._base = np.nan_to_num(np.where(is_above, self.up, self.down), posinf=0.0)

    def form(self) -> ConicForm:
        order, n = self._order, self.rows.shape[1]
        width = (self.up - self.down)[order]
        priced = np.flatnonzero(np.isfinite(width))
        rows, columns, values = entries_of(self.rows)
        own = np.arange(len(priced))
        parts = [
            (np.argsort(order)[rows], columns, values * self._signs[rows]),
            (priced, n + own, -np.ones(len(own))),
            (len(order) + own, n + own, -np.ones(len(own))),
        ]
        A = from_entries(parts, (len(order) + len(own), n + len(own)))
        b = np.concatenate([-(self._signs * self.shift)[order], np.zeros(len(priced))])
        n_equations = int(np.sum(np.isinf(self.down) & np.isinf(self.up)))
        cones = [Zero(n_equations), Nonnegative(len(b) - n_equations)]
        cost = np.concatenate([self.gradient + self._base @ self.rows, width[priced]])
        return ConicForm.of(n, A, b, cones, cost, self.constant + float(self._base @ self.shift))

    def slopes_from(self, multipliers: Floats) -> Floats:
        """The slopes of the held hinges, from the multipliers of `form`."""
        own = np.empty(len(self._order))
        own[self._order] = multipliers[: len(own)]
        return self._base + self._signs * own

    def all_slopes(self, own: Floats) -> Floats:
        """The slopes of all the hinges in the user's units, from those of the held ones here."""
        slopes = self.held.slopes.copy()
        slopes[self.held.chosen] = own * self.slope_unit
        return slopes


class WorkingSet:
    """The `Step` of any problem: `form` is in θ, and so are the `hinges`. Either may be None.

    Where there are only hinges, on a few parameters, the simplex method takes the subproblem if it `may_pivot`.
    """

    def __init__(
        self,
        form: ConicForm | None,
        hinges: Hinges | None,
        coordinates: Coordinates,
        run: Run,
        held: Held | None = None,
        may_pivot: bool = False,
    ) -> None:
        self.form = None if form is None else coordinates.form(form)
        self.hinges = hinges
        self.coordinates = coordinates
        self.run = run
        self._subproblem: Subproblem | None = None
        self._part: HeldHinges | None = None
        self._pivots = False
        if hinges is not None:
            self._z = hinges.z(coordinates.origin)
            held = held or Held.nearest(hinges, self._z, capacity(coordinates.size))
            self._part = HeldHinges(hinges, held, coordinates, self._z)
            self._pivots = may_pivot and form is None and can_pivot(hinges, coordinates.size)

    def contains(self, theta: Floats) -> bool:
        return False

    def minimize(self, hessian: Quadratic | None, gradient: Floats, theta: Floats, rounding: Floats) -> Candidate:
        coordinates = self.coordinates
        quadratic = None if hessian is None else coordinates.hessian(hessian)
        linear = coordinates.gradient(gradient)
        at = coordinates.x(theta)
        while True:
            found, slopes = self._relaxed(quadratic, linear, at)
            if found.status == "infeasible":
                raise Infeasible(None if self._part is None else self._part.held.chosen)
            is_ray = found.status == "unbounded"
            move = FAR_ALONG_RAY * found.x / (np.abs(found.x).max() or 1) if is_ray else found.x - at
            end = theta + coordinates.move(move)
            if not self.run.expired and self._extended(theta, end):
                self.run.step()
            elif is_ray:
                raise Unbounded(coordinates.move(move))
            else:
                n_auxiliary, n_rows = (0, 0) if self.form is None else (self.form.n_auxiliary, self.form.rows)
                multipliers = found.multipliers[:n_rows] * coordinates.unit
                return Candidate(end, found.auxiliary[:n_auxiliary], multipliers, slopes)

    def start_with(self, loss: ConicForm) -> Floats | None:
        """A rough minimiser of the whole problem, given its smooth part as a form in x. The next step starts there."""
        whole = self._whole_form()
        found = rough_minimum(ConicForm.stack(whole, loss), self.run.remaining)
        if found is None:
            return None
        near = ConicPoint(found.status, found.x, found.auxiliary[: whole.n_auxiliary], found.multipliers[: whole.rows])
        self._subproblem = Subproblem(whole, near)
        return self.coordinates.theta(found.x)

    def _whole_form(self) -> ConicForm:
        forms = [self.form, None if self._part is None else self._part.form()]
        return stack([form for form in forms if form is not None]) or ConicForm.everywhere(self.coordinates.size)

    def _relaxed(self, quadratic: Quadratic | None, linear: Floats, at: Floats) -> tuple[ConicPoint, Floats]:
        """The answer to the subproblem as it stands, and the slopes of all the hinges."""
        part = self._part
        if part is not None and self._pivots and quadratic is None:
            found = simplex(dense(part.rows), part.shift, part.down, part.up, linear + part.gradient, at, self.run)
            return found, part.all_slopes(found.multipliers)
        if self._subproblem is None:
            self._subproblem = Subproblem(self._whole_form())
        found = self._subproblem.minimize(quadratic, linear, at, time_limit=max(self.run.remaining, LEAST_SECONDS))
        if part is None:
            return found, np.zeros(0)
        return found, part.all_slopes(part.slopes_from(found.multipliers[0 if self.form is None else self.form.rows :]))

    def _extended(self, start: Floats, end: Floats) -> bool:
        """Hold the hinges whose lines fall short at `end`, the most urgent first, and say whether there were any."""
        hinges, part = self.hinges, self._part
        if hinges is None or part is None or len(part.held.chosen) == len(hinges):
            return False
        z = hinges.z(end)
        # A line is exact on the side of the kink whose slope it has.
        wrong_side = np.where(z > 0, part.held.slopes < hinges.up, part.held.slopes > hinges.down)
        wrong_side[part.held.chosen] = False
        missed = np.flatnonzero(wrong_side & (np.abs(z) > AT_KINK * robust_size(self._z)))
        if not len(missed):
            return False
        before = (self._z if start is self.coordinates.origin else hinges.z(start))[missed]
        excess = hinges.excess(z)[missed]
        crossing = np.abs(before) / (np.abs(z[missed] - before) + np.abs(before))
        urgent = missed[np.argsort(np.where(excess > 0, -excess, crossing))[: max(len(part.held.chosen) // 2, 50)]]
        held = Held(np.concatenate([part.held.chosen, urgent]), part.held.slopes)
        self._part = HeldHinges(hinges, held, self.coordinates, self._z)
        self._subproblem = None
        return True
