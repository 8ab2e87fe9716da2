"""The criteria D and Ds: the volume of a confidence ellipsoid (Kiefer and Wolfowitz, 1960; Kiefer, 1961)."""

from typing import Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.cones import Semidefinite
from cvxstat.conic.modeling.compiling import compile_form
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.design.criteria.base import ConicObjective, DesignCriterion
from cvxstat.design.information.spectrum import qr_triangle, root_of
from cvxstat.design.information.whitening import accurate_product, moments, power_of_two


@record
class SubsetDeterminant(DesignCriterion):
    """``log det Kᵀ M⁻ K``, over q. The other coefficients are a nuisance."""

    is_determinant = True

    @classmethod
    def of(cls, targets: Floats, needs_regular: bool) -> Self:
        """Make the targets orthonormal, in extended precision: in raw units they are nearly parallel."""
        sizes = power_of_two(np.linalg.norm(targets, axis=1, keepdims=True))
        inverse = np.triu(np.linalg.inv(qr_triangle(targets / sizes)))
        offsets = 2 * np.log(sizes[:, 0]).mean(axis=1) - _log_mean_square(inverse)
        return cls(accurate_product(targets / sizes, inverse), offsets, needs_regular)

    def losses(self, inverse_roots: Floats) -> Floats:
        return _log_mean_square(qr_triangle(inverse_roots.mT @ self.targets)) + self.offsets

    def dual_losses(self, factors: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return self.losses(factors) + np.log(self.q)

    def spread(self, inverse_roots: Floats) -> Floats:
        return np.linalg.qr(inverse_roots.mT @ self.targets).Q / np.sqrt(self.q)

    def curvature(self, by_inverse: Floats, by_gradient: Floats) -> Floats:
        return (2 * by_inverse - self.q * by_gradient) * by_gradient

    def eigen_curvature(self, first: Floats, second: Floats) -> Floats:
        return np.maximum(first + second - self.q * first * second, 0)

    def conic(self, rows: Floats, prior: Floats, loss: float) -> ConicObjective:
        cone = Semidefinite(rows.shape[2])
        packed = cp.Variable(cone.rows)
        information = cp.reshape(cone.unpacking @ packed, (cone.order, cone.order), order="C")
        on_targets, constraints = self._information_on_targets(np.exp(loss - self.offsets[0]) * information)
        form = compile_form(packed, constraints, -cp.log_det(on_targets) / self.q).form
        return (
            form.substitute(moments(rows).T, cone.vector(prior.T @ prior)),
            lambda z: root_of(cone.matrix(-(form.A.T @ z)[: cone.rows])),
        )

    def _information_on_targets(self, information: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """``(Kᵀ M⁻ K)⁻¹`` is the largest C with ``M ⪰ K C Kᵀ``."""
        on_targets = cp.Variable((self.q, self.q), symmetric=True)
        return on_targets, [information >> self.targets[0] @ on_targets @ self.targets[0].T]


@record
class Determinant(SubsetDeterminant):
    """``log det M⁻¹``, over n: the case K = I, in which every formula is shorter."""

    @classmethod
    def whole(cls, n: int, log_determinants: Floats) -> Self:
        """In coordinates whose transforms have these `log_determinants`."""
        return cls(np.broadcast_to(np.eye(n), (len(log_determinants), n, n)), 2 * log_determinants / n, True)

    def losses(self, inverse_roots: Floats) -> Floats:
        return 2 * np.linalg.slogdet(inverse_roots)[1] / self.q + self.offsets

    def triangular_losses(self, inverse_roots: Floats) -> Floats:
        return _log_mean_square(inverse_roots) + self.offsets

    def spread(self, inverse_roots: Floats) -> Floats:
        return self.targets / np.sqrt(self.q)

    def curvature(self, by_inverse: Floats, by_gradient: Floats) -> Floats:
        return by_inverse * by_gradient

    def _information_on_targets(self, information: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return information, []


def _log_mean_square(triangles: Floats) -> Floats:
    """The logarithm of the geometric mean of the squared diagonal."""
    return np.log(np.abs(triangles.diagonal(0, -2, -1))).sum(axis=-1) * (2 / triangles.shape[-1])
