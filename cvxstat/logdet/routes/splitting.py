"""Accelerated ADMM, for bounds and constraints that tie too many entries together for Newton's method.

See Boyd and others (2011), section 6.5. The steps are tuned as the iteration goes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cvxstat.conic.cones import Cone, SecondOrder, Semidefinite
from cvxstat.core.types import Floats
from cvxstat.logdet.latent import positive_root
from cvxstat.logdet.matrices import Entries, diagonal_unit, inverse_of, scaled
from cvxstat.logdet.model import ConstraintRows, CovarianceModel, PrecisionProposal
from cvxstat.logdet.routes.anderson import SMALLEST_FLOAT, Anderson
from cvxstat.logdet.routes.window import EigenvalueRange
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.run import Run

STEPS_PER_STAGE = 25  # steps between proposals
DRIFT = 30  # the factor by which a diagonal entry may leave 1 before the units are renewed
FIRST_PATIENCE = 4  # stages
DIVERGED_STATE = 1e40  # a state this large is on its way to overflow
LEAST_MOVEMENT = 1e-200  # keeps the ratio of two movements defined
LARGEST_CHANGE = 10  # of a step at a time
ALIKE = 10  # the ratio of deviations up to which the columns can share a unit
SPREAD = 1e4  # the most that a block's step may differ from the log-determinant's
AUXILIARY_STEP = 1e-3  # over the least of the others, so that the auxiliary variables move freely
STEP_RANGE = 1e-16, 1e10
RETUNE = 2  # the factor by which a step must be off for a change to be worth the acceleration's history
SHARED = 1e-3  # the part of the whole movement that each block counts as its own, so that an idle one follows the rest
SMOOTH, KINKED, AUXILIARY, LOW_RANK, SLACKS = range(5)  # the places of the blocks


def admm(model: CovarianceModel, start: Floats, run: Run) -> Iterator[PrecisionProposal]:
    """Ever better proposals, until rounding error overwhelms them.

    It starts afresh in new units when the precision has left the old ones, each time with twice the patience.
    """
    patience = FIRST_PATIENCE
    while True:
        splitting = _Splitting(model, start)
        stages = 0
        state = splitting.first_state()
        history = Anderson()
        while stages < patience or splitting.drift() < DRIFT:
            for _ in range(STEPS_PER_STAGE):
                state = history.next(state, splitting.residual(state))
                run.step()
                if not np.abs(state).max() < DIVERGED_STATE:
                    return
                if run.expired:
                    break
            yield splitting.proposal()
            stages += 1
            if (retuned := splitting.retuned()) is not None:
                state = retuned
                history = Anderson()
        start = splitting.precision()
        patience = 2 * patience


class _Splitting:
    """Douglas-Rachford splitting of the log-determinant, the penalty and the cones, from the linear ties between them.

    Its blocks are a copy of Z for each of the first two, the auxiliary variables, L if there are hidden variables, and
    each cone's slack. The penalty's copy is ``Z + L``. Each block has its own step ρ, and the state is
    ``√ρ · primal + dual / √ρ``.
    """

    def __init__(self, model: CovarianceModel, start: Floats) -> None:
        unit = diagonal_unit(start)
        entries = Entries.all(model.n)
        self._window = EigenvalueRange()
        common = np.exp(np.log(unit).mean())
        window = EigenvalueRange.of(model.spectrum, np.eye(model.n) / common**2)
        if model.spectrum and window is not None and unit.max() <= ALIKE * unit.min():
            # In one unit for all columns, the log-determinant's own eigenvalues can keep the bounds.
            unit = np.full(model.n, common)
            self._window = window
            model = replace(model, spectrum=SpectralBounds(model.n))
        self._entries = entries
        self._rows = ConstraintRows(model, entries, unit)
        self._start = scaled(start, 1 / unit)
        self._C = scaled(model.Y, unit)
        self._slopes = model.slopes.scaled(unit).on(entries)
        self._form = form = self._rows.form
        self._trace_weights = None if model.latent is None else np.diag(model.latent * unit**2)
        self._low_rank_root: Floats | None = None
        self._sizes = [
            form.n,
            form.n,
            form.n_auxiliary,
            0 if model.latent is None else form.n,
            *(cone.rows for cone in form.cones),
        ]
        self._cuts = np.cumsum(self._sizes)  # so the last part of a split is empty
        self._is_tuned = np.ones(len(self._sizes), bool)
        self._is_tuned[[AUXILIARY, LOW_RANK]] = False, model.latent is not None
        self._earlier: tuple[Floats, Floats] | None = None

    def first_state(self) -> Floats:
        x = self._entries.vector(self._start)
        auxiliary = np.zeros(self._form.n_auxiliary)
        slope = self._slopes.clip(self._entries.vector(inverse_of(self._start) - self._C))
        low_rank = np.zeros(self._sizes[LOW_RANK])
        self._primal = np.r_[x, x, auxiliary, low_rank, self._form.slack(np.r_[x, auxiliary])]
        self._dual = np.r_[-slope, slope, auxiliary, low_rank, np.zeros(self._form.rows)]
        return self._state_for(np.ones(len(self._sizes)))

    def residual(self, state: Floats) -> Floats:
        """The move of one plain step, which is 0 at the optimum."""
        form = self._form
        given = state / self._root
        smooth, kinked, auxiliary, low_rank, *slacks, _ = np.split(given, self._cuts)
        slope = kinked * self._steps[KINKED]
        shrunk = (slope - self._slopes.clip(slope)) / self._steps[KINKED]
        projections = [slack + _onto_dual(cone, -slack) for cone, slack in zip(form.cones, slacks, strict=True)]
        proximal = [self._log_det_prox(smooth), shrunk, auxiliary, self._trace_prox(low_rank), *projections]
        self._primal = np.concatenate(proximal)
        self._dual = (given - self._primal) * self._root**2
        return (self._tied(2 * self._primal - given) - self._primal) * self._root

    def _tied(self, blocks: Floats) -> Floats:
        """The nearest blocks that obey the linear ties. L is eliminated first."""
        form = self._form
        steps = self._steps
        smooth, kinked, auxiliary, low_rank, slack = np.split(blocks, self._cuts[:SLACKS])
        wanted = kinked - low_rank if low_rank.size else kinked
        side = np.r_[steps[SMOOTH] * smooth + self._tie_step * wanted, steps[AUXILIARY] * auxiliary]
        point = self._ties.solve(np.r_[side, form.b - slack])[: len(side)]
        x = point[: form.n]
        if low_rank.size:
            low_rank = low_rank + self._tie_step / steps[LOW_RANK] * (wanted - x)
        sparse_part = x + low_rank if low_rank.size else x
        return np.r_[x, sparse_part, point[form.n :], low_rank, form.slack(point)]

    def proposal(self) -> PrecisionProposal:
        """The penalty's copy, which has the exact zeros."""
        _, x, auxiliary, *_ = np.split(self._primal, self._cuts)
        gradient = self._dual[: len(x)]
        prices = self._dual[self._cuts[LOW_RANK] :]
        W = scaled(self._C - self._entries.matrix(gradient), 1 / self._rows.unit)
        proposal = self._rows.proposal(self._entries.matrix(x), self._low_rank_root, auxiliary, -prices, W)
        proposal = proposal.with_sparse(proposal.precision)
        if not self._bound_prices:
            return proposal
        axes = self._axes / self._rows.unit[:, None]
        multipliers = [axes * price @ axes.T for price in self._bound_prices]
        return replace(proposal, dual_covariance=axes * self._fitted @ axes.T, bound_multipliers=multipliers)

    def precision(self) -> Floats:
        """The log-determinant's copy, which is definite."""
        return scaled(self._entries.matrix(self._primal[: self._form.n]), self._rows.unit)

    def drift(self) -> float:
        """How far the precision's diagonal has left its start."""
        diagonal = self.precision().diagonal() / self._rows.unit**2 / self._start.diagonal()
        return float(max(diagonal.max(), 1 / diagonal.min()))

    def retuned(self) -> Floats | None:
        """The state for better steps, if the present ones are far off.

        A block's step tends to the ratio of its dual's movement to its primal's, at which both converge alike.
        """
        earlier = self._earlier
        self._earlier = (self._primal, self._dual)
        if earlier is None:
            return None
        primal, dual = (
            np.array([part @ part for part in np.split(move, self._cuts[:-1])]) + LEAST_MOVEMENT
            for move in ((self._primal - earlier[0]) * self._root, (self._dual - earlier[1]) / self._root)
        )
        ratios = ((dual + SHARED * dual.sum()) / (primal + SHARED * primal.sum())) ** 0.25  # halfway, as a damping
        steps = np.clip(self._steps * np.clip(ratios, 1 / LARGEST_CHANGE, LARGEST_CHANGE), *STEP_RANGE)
        steps = np.clip(steps, steps[SMOOTH] / SPREAD, steps[SMOOTH] * SPREAD)
        change = (steps / self._steps)[self._is_tuned]
        return self._state_for(steps) if max(change.max(), 1 / change.min()) > RETUNE else None

    def _state_for(self, steps: Floats) -> Floats:
        """Take on new steps, and give the state of the present primal and dual points."""
        form = self._form
        steps[AUXILIARY] = AUXILIARY_STEP * steps[self._is_tuned].min()
        self._steps = steps
        self._tie_step = steps[KINKED] if self._trace_weights is None else 1 / (1 / steps[KINKED] + 1 / steps[LOW_RANK])
        self._root = np.repeat(np.sqrt(steps), self._sizes)
        weights = sparse.diags_array(
            np.repeat([steps[SMOOTH] + self._tie_step, steps[AUXILIARY]], [form.n, form.n_auxiliary])
        )
        compliance = sparse.diags_array(np.repeat(-1 / steps[SLACKS:], self._sizes[SLACKS:]))
        system = sparse.block_array([[weights, form.A.T], [form.A, compliance]], format="csc")
        # The system is quasi-definite, so it needs no pivoting, which would spread a dense row.
        self._ties = splu(system, diag_pivot_thresh=0, options={"SymmetricMode": True})
        return self._primal * self._root + self._dual / self._root

    def _log_det_prox(self, x: Floats) -> Floats:
        values, self._axes = np.linalg.eigh(self._C - self._steps[SMOOTH] * self._entries.matrix(x))
        self._fitted, self._bound_prices = self._window.fit(values, self._steps[SMOOTH])
        half = self._axes / np.sqrt(self._fitted)
        return self._entries.vector(half @ half.T)

    def _trace_prox(self, x: Floats) -> Floats:
        if self._trace_weights is None:
            return x
        root = positive_root(self._entries.matrix(x) - self._trace_weights / self._steps[LOW_RANK])
        self._low_rank_root = root
        return self._entries.vector(root @ root.T)


def _onto_dual(cone: Cone, w: Floats) -> Floats:
    """The projection on the dual cone. For a cone that may be large, it avoids the Jacobian of `Cone.projection`."""
    if cone.dimension == 1 or isinstance(cone, Semidefinite):
        return cone.into_dual(w)
    if isinstance(cone, SecondOrder):
        members = cone.members(w)
        head = members[:, 0]
        length = np.linalg.norm(members[:, 1:], axis=1)
        radius = np.maximum((head + length) / 2, 0)
        shrink = np.minimum(radius, length) / np.maximum(length, SMALLEST_FLOAT)
        return np.column_stack([np.maximum(head, radius), members[:, 1:] * shrink[:, None]]).ravel()
    return cone.projection(w)[0]
