"""The routes that solve a whole batch at once, and refine it until the certificate is met."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import dense, without_zeros
from cvxstat.linalg.elimination import SparseCholesky
from cvxstat.linalg.factor import Cholesky
from cvxstat.linear.batches.certificate import Proofs, proofs_of
from cvxstat.linear.batches.pivoting import MOST_ROWS, closing_multipliers, multipliers_by_pivoting
from cvxstat.linear.batches.problem import Batch, SharedSquares
from cvxstat.linear.routes.groups import group_step
from cvxstat.problems.run import Run

REFINEMENTS = 4  # collinear columns and exact fits need more digits than one step gives
LARGEST_SPECTRUM = 4_000_000  # entries of the dense directions that a sparse matrix sees
SPECTRUM_COST = 10  # in Cholesky factors


def across_responses(batch: Batch, run: Run) -> Proofs:
    """The optimum under a group lasso, with no lasso and no constraints."""
    step = group_step(batch.shared.prepared, run)
    gradients = batch.gradients_at_zero()
    theta = np.zeros(gradients.shape)
    for _ in range(REFINEMENTS):
        theta = step.minimize(batch.shared.hessian, gradients, theta, np.zeros(theta.shape[1])).theta
        proofs = proofs_of(batch, theta, np.zeros((len(theta), 0)), run.tol)
        if not proofs.is_proved.all() and (shared := batch.shared.around(theta)):
            # Tilting pays the square of a rounding error, which a quiet response beside a loud one can bear.
            proofs = proofs_of(replace(batch, shared=shared), theta, proofs.multipliers, run.tol)
        run.step()
        if proofs.is_proved.all() or run.expired:
            break
        gradients = proofs.gradients
    return proofs


class Pivoting:
    """Solves the dual, in which the constraints and the lasso's kinks are the rows `A`, each with a multiplier.

    That lies from `low` to `high`, times the strength: from 0 up for an inequality, and between its slopes for a kink.
    """

    def __init__(self, shared: SharedSquares) -> None:
        self.shared = shared
        kinks, kinked = shared.kinks, np.flatnonzero(shared.rates)
        parts = np.zeros((3, 0)) if kinks is None else np.array([kinks.low, kinks.down, kinks.up])
        self.kinks, down, up = parts[:, kinked]
        self.A = np.vstack([dense(shared.A), kinked[:, None] == np.arange(len(shared.rates))])
        self.high = np.append(np.full(shared.form.rows, np.inf), up)
        self.low = np.append(np.where(shared.is_equality, -np.inf, 0.0), down)

    @staticmethod
    def applies(shared: SharedSquares, n_strengths: int = 1, most: int = MOST_ROWS) -> bool:
        """Members with their own strengths of a Gaussian prior would each need another matrix for their pivots."""
        n_rows = shared.form.rows + int(np.count_nonzero(shared.rates))
        are_lassos = all(shared.rates[prior.positions].all() for prior in shared.prepared.kinked_priors)
        if not shared.is_invertible or not are_lassos:
            return False
        if n_strengths > 1 and shared.gaussians:
            is_affordable = min(shared.X.shape) * shared.X.shape[1] <= max(shared.X.stored, LARGEST_SPECTRUM)
            is_dense = not isinstance(shared.factor, SparseCholesky)
            return not n_rows and is_affordable and is_dense and n_strengths >= SPECTRUM_COST
        return not n_rows or (n_rows <= most and isinstance(shared.factor, Cholesky))

    def solve(self, batch: Batch, tol: float, distance: float = np.inf) -> Proofs:
        """It refines the members that are not proved, or not within this `distance` of their optimum."""
        b = self._constants(batch)
        free = self._newton_steps(batch, batch.gradients_at_zero())
        multipliers = np.zeros(b.shape)
        if len(self.A):
            M, scale = self._dual_hessian
            low, high = batch.strengths * (self.low * scale), batch.strengths * (self.high * scale)
            multipliers = multipliers_by_pivoting(M, (b - free @ self.A.T) / scale, low, high) / scale
            free = free + self._newton_steps(batch, multipliers @ self.A)
        proofs = self._judged(batch, free, multipliers, tol)
        for _ in range(REFINEMENTS):
            if not len(left := np.flatnonzero(~proofs.is_proved | (proofs.distances > distance))):
                break
            own = batch.only(left)
            theta, multipliers[left] = self._refined(own, proofs.theta[left], multipliers[left], proofs.gradients[left])
            for whole, part in zip(proofs, self._judged(own, theta, multipliers[left], tol), strict=True):
                whole[left] = part
        return proofs

    def _constants(self, batch: Batch) -> Floats:
        return np.hstack([batch.limits, np.tile(self.kinks, (len(batch.limits), 1))])

    @cached_property
    def _dual_hessian(self) -> tuple[Floats, Floats]:
        """``A H⁻¹ Aᵀ`` with a diagonal near 1, and the rows' scales. Powers of 2 keep a multiplier on its limit."""
        factor = self.shared.factor
        assert isinstance(factor, Cholesky)
        whitened = linalg.solve_triangular(factor.root, self.A.T, trans="T", check_finite=False).T
        scale = np.exp2(np.log2(without_zeros(np.linalg.norm(whitened, axis=1))).round())
        return whitened @ whitened.T / np.outer(scale, scale), scale

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """The directions that the data see, which are orthogonal under H, and the priors' share of H along each."""
        root = self.shared.prepared.objective.reference_hessian.whole_root
        images = self.shared.solved(root)
        of_data, turn = np.linalg.eigh(images @ root.T)
        return turn.T @ images, np.maximum(1 - of_data, 0)

    def _newton_steps(self, batch: Batch, gradients: Floats) -> Floats:
        """At the strength s the Hessian is s H less ``s - 1`` times the data's, so Woodbury's identity applies."""
        steps = -self.shared.solved(gradients)
        if not self.shared.gaussians or (batch.strengths == 1).all():
            return steps
        directions, shares = self._spectrum
        more = batch.strengths - 1
        return (steps - (gradients @ directions.T * more / (1 + more * shares)) @ directions) / batch.strengths

    def _binds(self, batch: Batch, slack: Floats, multipliers: Floats) -> Mask:
        """The rows whose multiplier is at no limit, and the constraints with no slack."""
        is_between = (batch.strengths * self.low < multipliers) & (multipliers < batch.strengths * self.high)
        return is_between | ((slack <= 0) & np.isinf(self.high))

    def _refined(self, batch: Batch, theta: Floats, multipliers: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """θ and the multipliers after a Newton step on the rows that bind."""
        if not len(self.A):
            return theta + self._newton_steps(batch, gradients), multipliers
        M, scale = self._dual_hessian
        multipliers = np.clip(multipliers, batch.strengths * self.low, batch.strengths * self.high)
        slopes = gradients + multipliers @ self.A
        slack = self._constants(batch) - theta @ self.A.T
        after = slack - self._newton_steps(batch, slopes) @ self.A.T
        change = closing_multipliers(M, after / scale, self._binds(batch, slack, multipliers)) / scale
        return theta + self._newton_steps(batch, slopes + change @ self.A), multipliers + change

    def _judged(self, batch: Batch, theta: Floats, multipliers: Floats, tol: float) -> Proofs:
        """The proofs of θ, which is first put exactly on the simple bounds and the kinks that bind."""
        b = self._constants(batch)
        binds = self._binds(batch, b - theta @ self.A.T, multipliers)
        for row in np.flatnonzero(np.count_nonzero(self.A, axis=1) == 1):
            column = np.flatnonzero(self.A[row])[0]
            np.copyto(theta[:, column], b[:, row] / self.A[row, column] + 0.0, where=binds[:, row])
        return proofs_of(batch, theta, multipliers[:, : self.shared.form.rows], tol)
