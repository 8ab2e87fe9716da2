"""The criteria A, I, c and E: norms of the covariance of some combinations of the coefficients."""

from typing import ClassVar, Literal, Self

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import SecondOrder, Semidefinite, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.design.criteria.base import ConicObjective, DesignCriterion
from cvxstat.design.information.spectrum import root_of
from cvxstat.design.information.whitening import moments

TARGET_ROUNDING = 1e-14  # of a target's largest entry
SOFTNESS = 8  # the norm of the eigenvalues that stands in for their largest


@record
class Variance(DesignCriterion):
    """A norm of ``Kᵀ M⁻ K``."""

    norm: ClassVar[Literal["fro", 2]]  # of Zᵀ K, whose square is the criterion
    dual_norm: ClassVar[Literal["nuc", "fro"]]  # of Fᵀ K

    @classmethod
    def of(cls, targets: Floats, needs_regular: bool) -> Self:
        sizes = np.linalg.norm(targets, axis=(1, 2))
        return cls(targets / sizes[:, None, None], 2 * np.log(sizes), needs_regular)

    def losses(self, inverse_roots: Floats) -> Floats:
        return 2 * np.log(np.linalg.matrix_norm(inverse_roots.mT @ self.targets, ord=self.norm)) + self.offsets

    def dual_losses(self, factors: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 2 * np.log(np.linalg.matrix_norm(factors.mT @ self.targets, ord=self.dual_norm)) + self.offsets

    def _scaled_targets(self, loss: float) -> Floats:
        """The only scenario's targets, scaled so that the criterion is 1 at `loss`."""
        targets = self.targets[0]
        # What whitening leaves of a 0 would pass for a constant that sets the scale of the solver's variables.
        targets = np.where(np.abs(targets) > TARGET_ROUNDING * np.abs(targets).max(axis=0), targets, 0.0)
        return targets * np.exp((self.offsets[0] - loss) / 2)


@record
class Trace(Variance):
    """``tr Kᵀ M⁻ K``: the criteria A and I, and c where K is one column."""

    norm = "fro"
    dual_norm = "nuc"

    def spread(self, inverse_roots: Floats) -> Floats:
        spread = inverse_roots.mT @ self.targets
        return spread / np.linalg.matrix_norm(spread, keepdims=True)

    def conic(self, rows: Floats, prior: Floats, loss: float) -> ConicObjective:
        """Minimise ``Σ ‖H_k‖² / λ_k`` subject to ``Σ v_k H_k = K``, where the prior has the weight 1 (Sagnol, 2011)."""
        k, responses, n = rows.shape
        q = self.q
        unbiased = sparse.kron(np.vstack([rows.reshape(-1, n), prior]).T, sparse.eye_array(q))
        # The variables are the weights, a bound on each term of the sum, and the entries of H.
        members = [np.c_[np.arange(k), k + np.arange(k), 2 * k + 1 + np.arange(k * responses * q).reshape(k, -1)]]
        width = 2 * k + 1 + unbiased.shape[1]
        members.append(np.r_[width, 2 * k, width - len(prior) * q : width][None])  # column `width` is the constant
        cones = [SecondOrder(*member.shape) for member in members]
        picked = sparse.eye_array(width + 1, format="csr")[np.concatenate([member.ravel() for member in members])]
        # A cone's frame makes it 2pq ≥ ‖rest‖², so each bound is half of its term.
        slack = sparse.csr_array(sparse.block_diag([cone.frame() for cone in cones]) @ picked)
        A = sparse.vstack([sparse.hstack([sparse.csr_array((n * q, 2 * k + 1)), unbiased]), -slack[:, :width]])
        b = np.r_[self._scaled_targets(loss).ravel(), slack[:, [width]].toarray().ravel()]
        cost = np.zeros(width)
        cost[k : 2 * k + 1] = 2
        return ConicForm.of(k, A, b, [Zero(n * q), *cones], cost), lambda z: z[: n * q].reshape(n, q) / 2


@record
class Eigenvalue(Variance):
    """``λmax(Kᵀ M⁻ K)``: the criterion E."""

    norm = 2
    dual_norm = "fro"
    is_smooth = False
    has_exact_swaps = False

    def tangents(self, inverse_roots: Floats) -> tuple[Floats, Floats]:
        factors = inverse_roots @ self.spread(inverse_roots)
        return factors, self.dual_losses(factors)

    def guided_losses(self, inverse_roots: Floats) -> tuple[Floats, Floats]:
        """The largest eigenvalue is often repeated, and then no single swap lowers it."""
        roots = inverse_roots.mT @ self.targets
        values = np.linalg.eigvalsh(roots.mT @ roots)
        softened = np.linalg.vector_norm(values, axis=-1, ord=SOFTNESS)
        return np.log(values[..., -1]) + self.offsets, np.log(softened) + self.offsets

    def spread(self, inverse_roots: Floats) -> Floats:
        """That of a smooth neighbour, in which the eigenvalues near the largest count too."""
        vectors, values, _ = np.linalg.svd(inverse_roots.mT @ self.targets, full_matrices=False)
        values = (values / values[..., :1])[..., None, :] ** 3
        return vectors * values / np.linalg.matrix_norm(values, keepdims=True)

    def conic(self, rows: Floats, prior: Floats, loss: float) -> ConicObjective:
        """Minimise t subject to ``M ⪰ s K Kᵀ`` and ``s t >= 1``."""
        k = len(rows)
        cone = Semidefinite(rows.shape[2])
        targets = self._scaled_targets(loss)
        dominated = np.column_stack([-moments(rows).T, cone.vector(targets @ targets.T), np.zeros(cone.rows)])
        hyperbola = np.column_stack([np.zeros((3, k)), [[-1, -1], [-1, 1], [0, 0]]])  # s + t >= ‖(s - t, 2)‖
        b = np.r_[cone.vector(prior.T @ prior), 0, 0, 2]
        cost = np.r_[np.zeros(k + 1), 1.0]
        form = ConicForm.of(k, np.vstack([dominated, hyperbola]), b, [cone, SecondOrder(1, 3)], cost)
        return form, lambda z: root_of(cone.matrix(z[: cone.rows]))
