"""What a design criterion supplies.

Each is stated as a *loss*: minus the logarithm of an information function, which is concave and homogeneous of degree
1 in M (Pukelsheim, Optimal Design of Experiments, 1993). A difference of losses is then the logarithm of an
efficiency, whatever the criterion.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.design.information.spectrum import Information

ConicObjective = tuple[ConicForm, Callable[[Floats], Floats]]


@record
class DesignCriterion(ABC):
    """A loss and its dual in each scenario. An ellipsoid W is handled as a `factor` F, with W = F Fᵀ.

    Matrices are stacks of the shape ... × scenarios × n × any, and their losses have the shape ... × scenarios.

    Attributes
    ----------
    targets : ndarray
        Scenarios × n × q. The criterion is a function of the covariance ``Kᵀ M⁻ K`` of these combinations.
    offsets : ndarray
        What the user's units add to each scenario's loss.
    needs_regular : bool
        Whether a singular M has an infinite loss.
    """

    targets: Floats
    offsets: Floats
    needs_regular: bool

    is_smooth = True  # whether Newton's method applies
    is_determinant = False  # if so, its value is q times the loss, and otherwise the loss's exponential
    has_exact_swaps = True  # whether `spread` gives the effect of moving a run, and not just an estimate

    @property
    def q(self) -> int:
        return self.targets.shape[2]

    def only(self, scenario: int) -> Self:
        return replace(self, targets=self.targets[scenario : scenario + 1], offsets=self.offsets[[scenario]])

    def losses_of(self, spectrum: Information) -> Floats:
        """The losses of a design. They are infinite where it does not estimate what it must."""
        if not spectrum.is_singular:
            return self.losses(spectrum.inverse_root)
        with np.errstate(divide="ignore"):
            return np.where(self.missed(spectrum).any(axis=(1, 2)), np.inf, self.losses(spectrum.inverse_root))

    def missed(self, spectrum: Information) -> Floats:
        """Directions in which a design has no information, and needs some. They are 0 if there are none."""
        if self.needs_regular:
            return spectrum.null
        return spectrum.null @ (spectrum.null.mT @ self.targets) * ~spectrum.estimable(self.targets.mT)[:, None]

    @abstractmethod
    def losses(self, inverse_roots: Floats) -> Floats:
        """The loss of ``M⁻ = Z Zᵀ``."""

    def triangular_losses(self, inverse_roots: Floats) -> Floats:
        """The same, for a triangular Z."""
        return self.losses(inverse_roots)

    @abstractmethod
    def dual_losses(self, factors: Floats) -> Floats:
        """The least loss of any M with ``tr(W M) <= 1``."""

    @abstractmethod
    def spread(self, inverse_roots: Floats) -> Floats:
        """J of norm 1, such that the loss's gradient is ``-Z J Jᵀ Zᵀ`` where ``M⁻¹ = Z Zᵀ``."""

    def curvature(self, by_inverse: Floats, by_gradient: Floats) -> Floats:
        """The Hessian in the weights, from the products ``vᵢᵀ M⁻¹ vⱼ`` and ``vᵢᵀ Z J Jᵀ Zᵀ vⱼ``."""
        return 2 * by_inverse * by_gradient

    def eigen_curvature(self, first: Floats, second: Floats) -> Floats:
        """The second derivative in entry (i, j) of M, where M = I and J Jᵀ is diagonal with these entries i and j."""
        return first + second

    @abstractmethod
    def conic(self, rows: Floats, prior: Floats, loss: float) -> ConicObjective:
        """One scenario's objective as a form in the weights, and the map from its multipliers to F.

        The form's value is the loss less `loss` for a determinant, and otherwise the exponential of that.
        """

    def tangents(self, inverse_roots: Floats) -> tuple[Floats, Floats]:
        """For triangular Z, factors of ellipsoids with ``tr(W M) = 1``, and their dual losses."""
        return inverse_roots @ self.spread(inverse_roots), self.triangular_losses(inverse_roots)

    def guided_losses(self, inverse_roots: Floats) -> tuple[Floats, Floats]:
        """The `losses`, and a smooth stand-in for them that a search can follow."""
        losses = self.losses(inverse_roots)
        return losses, losses
