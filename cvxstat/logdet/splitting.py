"""Accelerated ADMM, for bounds and constraints that tie too many entries together for Newton's method."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cvxstat.core.cones import Cone, SecondOrder, Semidefinite
from cvxstat.core.conic_form import ConicForm
from cvxstat.core.run import Run
from cvxstat.core.subproblem import minimize_quadratic
from cvxstat.core.types import Array
from cvxstat.logdet.matrices import Entries, diagonal_unit, inverse_of, scaled
from cvxstat.logdet.model import Model, Proposal, Rows

MEMORY = 10  # past steps that the acceleration combines
STAGE = 25  # steps between proposals
DRIFT = 30  # the factor by which a diagonal entry may leave 1 before the units are renewed


def admm(model: Model, start: Array, run: Run) -> Iterator[Proposal]:
    """Ever better proposals, without end."""
    while True:
        splitting = _Splitting(model, start)
        state, history, stages = splitting.first_state(), _Anderson(), 0
        while splitting.drift < DRIFT:
            for _ in range(STAGE):
                state = history.next(state, splitting.residual(state))
                run.step()
                if run.expired:
                    break
            yield splitting.proposal()
            stages += 1
            if (retuned := splitting.retuned(stages)) is not None:
                state, history = retuned, _Anderson()
        start = splitting.precision()


class _Splitting:
    """Douglas-Rachford splitting of the log-determinant, the penalty and the cones, from the linear ties between them.

    The state is a copy of Z for each of the first two, followed by the cones' slacks.
    """

    def __init__(self, model: Model, start: Array) -> None:
        unit, entries = diagonal_unit(start), Entries.all(model.n)
        self._entries, self._rows, self._start = entries, Rows(model, entries, unit), scaled(start, 1 / unit)
        self._C, self._slopes = scaled(model.Y, unit), model.slopes.scaled(unit).on(entries)
        form = self._rows.form
        weights = np.r_[np.full(form.n, 2.0), np.full(form.n_auxiliary, 1e-10)]
        system = sparse.block_array([[sparse.diags_array(weights), form.A.T], [form.A, -sparse.eye_array(form.rows)]])
        self._ties = splu(sparse.csc_array(system))
        self._cuts = [form.n, 2 * form.n]
        self._eigenvalues = np.linalg.eigvalsh(self._start)
        self._step = 1.0
        self.drift = 1.0

    def first_state(self) -> Array:
        x, form = self._entries.vector(self._start), self._rows.form
        gradient = self._entries.vector(self._C - inverse_of(self._start))
        self._step = self._spectral_step()
        slack = form.slack(np.r_[x, np.zeros(form.n_auxiliary)])
        slope = self._slopes.subgradient(x, -gradient)
        return np.r_[x - slope / self._step, x + slope / self._step, slack]

    def residual(self, state: Array) -> Array:
        """The move of one plain step, which is 0 at the optimum."""
        form, (smooth, kinked, slack) = self._rows.form, np.split(state, self._cuts)
        projections = [part + _onto_dual(cone, -part) for cone, part in form.blocks(slack)]
        shrunk = kinked - self._slopes.clip(kinked * self._step) / self._step
        shrunk[self._slopes.clip(kinked * self._step) == kinked * self._step] = 0
        self._state, self._near = state, np.concatenate([self._log_det_prox(smooth), shrunk, *projections])
        smooth, kinked, slack = np.split(2 * self._near - state, self._cuts)
        point = self._ties.solve(np.r_[smooth + kinked, np.zeros(form.n_auxiliary), form.b - slack])[: form.A.shape[1]]
        self._auxiliary = point[form.n :]
        self._move = np.r_[point[: form.n], point[: form.n], form.slack(point)] - self._near
        return self._move

    def proposal(self) -> Proposal:
        """The penalty's copy, which has the exact zeros."""
        gradient, _, multipliers = np.split(self._step * (self._state - self._near), self._cuts)
        Z = self._entries.matrix(np.split(self._near, self._cuts)[1])
        return self._rows.proposal(
            Z, self._auxiliary, -multipliers, scaled(self._C - self._entries.matrix(gradient), 1 / self._rows.unit)
        )

    def precision(self) -> Array:
        """The log-determinant's copy, which is definite."""
        return scaled(self._entries.matrix(self._near[: self._cuts[0]]), self._rows.unit)

    def retuned(self, stages: int) -> Array | None:
        """The state for a better step, if the present one is far off."""
        diagonal = self.precision().diagonal() / self._rows.unit**2
        self.drift = max(diagonal.max(), 1 / diagonal.min())
        ratio = self._spectral_step() / self._step
        if 1 / 2 < ratio < 2:
            return None
        self._step *= ratio
        return self._near + (self._state - self._near) / ratio

    def _spectral_step(self) -> float:
        return float(1 / (self._eigenvalues[0] * self._eigenvalues[-1]))

    def _log_det_prox(self, x: Array) -> Array:
        values, vectors = np.linalg.eigh(self._step * self._entries.matrix(x) - self._C)
        total = np.abs(values) + np.sqrt(values**2 + 4 * self._step)
        self._eigenvalues = np.where(values > 0, total / (2 * self._step), 2 / total)
        half = vectors * np.sqrt(self._eigenvalues)
        return self._entries.vector(half @ half.T)


def _onto_dual(cone: Cone, w: Array) -> Array:
    """The projection on the dual cone."""
    if cone.dimension == 1 or isinstance(cone, Semidefinite):
        return cone.into_dual(w)
    if isinstance(cone, SecondOrder):
        members = w.reshape(cone.count, -1)
        head, length = members[:, 0], np.linalg.norm(members[:, 1:], axis=1)
        reach = np.maximum((head + length) / 2, 0)
        shrink = np.minimum(reach / np.maximum(length, 1e-300), 1)
        return np.column_stack([np.maximum(head, reach), members[:, 1:] * shrink[:, None]]).ravel()
    identity = sparse.eye_array(cone.rows)
    return w + minimize_quadratic(identity, w, ConicForm.of(cone.rows, -identity, np.zeros(cone.rows), [cone])).x


class _Anderson:
    """Anderson acceleration, which falls back on the plain step when a jump makes the residual grow."""

    def __init__(self) -> None:
        self._last: tuple[Array, Array] | None = None
        self._count, self._gram = 0, np.zeros((MEMORY, MEMORY))

    def next(self, state: Array, residual: Array) -> Array:
        """The state to try after this one."""
        plain = state + residual
        if self._last is None:
            self._moves, self._changes = np.empty((2, MEMORY, len(state)))
            self._last = plain, residual
            return plain
        last_plain, last_residual = self._last
        if self._count and residual @ residual > 4 * (last_residual @ last_residual):
            self._count = 0
            return last_plain
        slot, self._count, self._last = self._count % MEMORY, self._count + 1, (plain, residual)
        used = min(self._count, MEMORY)
        self._moves[slot], self._changes[slot] = plain - last_plain, residual - last_residual
        self._gram[slot, :used] = self._gram[:used, slot] = self._changes[:used] @ self._changes[slot]
        gram = self._gram[:used, :used]
        ridge = 1e-10 * (gram.trace() + residual @ residual) + 1e-300
        return (
            plain - np.linalg.solve(gram + ridge * np.eye(used), self._changes[:used] @ residual) @ self._moves[:used]
        )
