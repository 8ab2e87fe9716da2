"""Coordinates of size 1 for conic solvers. They serve the routes, and no verdict rests on them."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import LARGE, Explicit, dense, without_zeros
from cvxstat.linalg.factor import COLLINEAR, Spectrum
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.objectives.sizes import data_spread, finite_size
from cvxstat.linear.prepared import Prepared

NEARBY = 1e-2  # of the least of the coefficients' sizes


@record
class Coordinates:
    """``θ = origin + basis @ x``, and an objective divided by `unit`. A vector as `basis` stands for a diagonal.

    With `kept`, that diagonal moves only those entries of θ.
    """

    origin: Floats
    basis: Explicit
    unit: float
    kept: Indices | None = None

    @classmethod
    def about(cls, prepared: Prepared, theta: Floats) -> Self:
        """Coordinates with x = 0 at θ, in which a step of 1 in any entry changes the objective by about `unit`."""
        spread, unit = data_spread(prepared.objective, theta)
        inverse = prepared.objective.reference_hessian.norms / spread
        if prepared.model.priors:
            # At the priors' mode their value says nothing, so it counts as no less than a little way from there.
            nearby = theta + NEARBY / (inverse.max() or 1.0)
            unit += max(sum(finite_size(prior.value(at)) for prior in prepared.model.priors) for at in (theta, nearby))
            unit = unit or 1.0
            for prior in prepared.smooth.priors:
                inverse = np.hypot(inverse, prior.hessian(theta, damping=1.0).norms / np.sqrt(unit))
            if prepared.prior_kinks is not None:
                inverse = np.hypot(inverse, (prepared.prior_kinks.up - prepared.prior_kinks.down) / unit)
        return cls(theta, 1 / without_zeros(inverse), unit or 1.0)

    def whitened(self, reference: Quadratic) -> Self:
        """Diagonal coordinates, turned so that the columns behind `reference` are orthogonal."""
        scaled = reference.scaled(self.scales)
        spectrum = Spectrum.of_root(scaled.whole_root, np.full(len(self.origin), scaled.norms.max()))
        stretch = np.where(spectrum.values > COLLINEAR, spectrum.values, 1.0)
        return replace(self, basis=self.basis[:, None] * spectrum.vectors / stretch)

    def only(self, kept: Indices) -> Self:
        """Diagonal coordinates of some entries."""
        return replace(self, basis=self.basis[kept], kept=kept)

    @cached_property
    def matrix(self) -> Explicit:
        if self.kept is not None:
            return sparse.csr_array((self.basis, (self.kept, np.arange(self.size))), (len(self.origin), self.size))
        if self.basis.ndim == 2:
            return self.basis
        return np.diag(self.scales) if self.basis.size**2 <= LARGE else sparse.diags_array(self.basis, format="csr")

    @property
    def scales(self) -> Floats:
        """The diagonal, for coordinates that are."""
        assert isinstance(self.basis, np.ndarray)
        return self.basis

    @property
    def size(self) -> int:
        return self.basis.shape[-1]

    def move(self, x: Floats) -> Floats:
        """The change in θ."""
        return self.basis * x if self.basis.ndim == 1 and self.kept is None else self.matrix @ x

    def theta(self, x: Floats) -> Floats:
        return self.origin + self.move(x)

    def x(self, theta: Floats) -> Floats:
        move = theta - self.origin
        if self.basis.ndim == 1:
            return (move if self.kept is None else move[self.kept]) / self.basis
        return np.linalg.solve(dense(self.basis), move) if move.any() else np.zeros(self.size)

    def rows(self, rows: Explicit) -> Explicit:
        """Linear functions of θ, as functions of x."""
        if self.basis.ndim == 1 and isinstance(rows, np.ndarray):
            return (rows if self.kept is None else rows[..., self.kept]) * self.basis
        return rows @ self.matrix

    def gradient(self, gradient: Floats) -> Floats:
        return self.rows(gradient) / self.unit

    def hessian(self, hessian: Quadratic) -> Quadratic:
        if self.basis.ndim == 1:
            hessian = hessian if self.kept is None else hessian.restricted(self.kept)
            return hessian.scaled(self.basis / np.sqrt(self.unit))
        return Quadratic(root=hessian.whole_root @ self.basis / np.sqrt(self.unit))

    def form(self, form: ConicForm) -> ConicForm:
        return form.substitute(self.basis if self.kept is None else self.matrix, self.origin).times(1 / self.unit)
