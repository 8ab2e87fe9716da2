"""The problem as the routes and the certificate see it, and what a route proposes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cvxstat.conic.constraints import Constraints, Evaluation
from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats, Mask
from cvxstat.logdet.matrices import Entries, diagonal_unit, is_definite, log_det, ridged_cholesky, scaled
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.spectrum import SpectralBounds


@dataclass(frozen=True)
class CovarianceModel:
    """Minimise ``<S, Y> - log det S + slopes(S)`` within `spectrum` and `form`, all in the user's units.

    `form` is the conic form of the user's `constraints` on S, flattened by rows, but for the signs and zeros that
    `slopes` took over.
    """

    Y: Floats
    slopes: Slopes
    spectrum: SpectralBounds
    form: ConicForm | None = None
    constraints: Constraints | None = None
    is_indefinite: bool = False  # whether Y has a negative eigenvalue

    @property
    def n(self) -> int:
        return len(self.Y)

    @cached_property
    def touched(self) -> Mask:
        """The mask of the entries on which `form` depends."""
        mask = np.zeros((self.n, self.n), bool)
        if self.form is not None:
            mask.flat[self.form.touched()] = True
        return mask | mask.T

    @cached_property
    def coupled(self) -> Entries:
        """The entries that the bounds and constraints tie together, but for known zeros."""
        return Entries.where((self.touched | bool(self.spectrum)) & ~self.slopes.zeros)

    @cached_property
    def plain_bound(self) -> float:
        """The optimum with no penalty, bound or constraint, which none of those can lower."""
        return log_det(ridged_cholesky(self.Y)) + self.n if is_definite(self.Y) else -np.inf

    @property
    def is_separable(self) -> bool:
        return self.form is None and not self.spectrum

    def evaluate(self, S: Floats, auxiliary: Floats | None) -> Evaluation:
        """The user's own expressions at S. An entry's typical size is that of a partial correlation of 1."""
        if not self.constraints:
            return Evaluation()
        unit = diagonal_unit(S)
        return self.constraints.evaluate(S.ravel(), auxiliary, np.outer(unit, unit).ravel())

    def diagonal_guess(self) -> Floats:
        """A rough diagonal precision, for a route to start from and to take its units from."""
        spectrum = self.spectrum
        variance = self.Y.diagonal()
        if spectrum.upper is not None:
            variance = np.minimum(variance, spectrum.upper.diagonal())
            if spectrum.max_condition is not None:
                variance = np.minimum(variance, spectrum.max_condition * spectrum.upper.diagonal().min())
        if spectrum.lower is not None:
            variance = np.maximum(variance, spectrum.lower.diagonal())
        if spectrum.max_condition is not None:
            variance = np.maximum(variance, variance.max() / spectrum.max_condition)
        return np.diag(1 / np.where(variance > 0, variance, variance.max() or 1.0))


class ConstraintRows:
    """A model's constraints and bounds as balanced conic data in some entries of Z, where ``S = scaled(Z, unit)``."""

    def __init__(self, model: CovarianceModel, entries: Entries | None, unit: Floats) -> None:
        entries = model.coupled if entries is None else entries
        self.entries = entries
        self.unit = unit
        self.stated = ConicForm.everywhere(len(entries))
        self.auxiliary_sizes = np.zeros(0)
        if model.form is not None:
            standardised = model.form.substitute(entries.unpacking(unit)).without_idle_rows()
            self.stated = standardised.balanced()
            self.auxiliary_sizes = standardised.sizes[standardised.n :]
        self._bounds, self._scalings = model.spectrum.form(entries, unit)
        self.form = ConicForm.stack(self.stated, self._bounds)

    def proposal(
        self, Z: Floats, auxiliary: Floats, multipliers: Floats, W: Floats | None = None
    ) -> "PrecisionProposal":
        """The proposal at Z, from values for `form` or a form that starts with it. W is the dual covariance."""
        own = self.stated.rows
        blocks = zip(self._bounds.blocks(multipliers[own:]), self._scalings, strict=True)
        return PrecisionProposal(
            scaled(Z, self.unit),
            W,
            [scaled(cone.matrix(z), scaling) for (cone, z), scaling in blocks],
            self,
            auxiliary[: self.stated.n_auxiliary],
            multipliers[:own],
        )


@dataclass(frozen=True)
class PrecisionProposal:
    """A precision in the user's units, and whatever guesses at the multipliers a route has.

    `dual_covariance` is Y + K. `bound_multipliers` are for the spectrum's limits, and the rest for ``rows.stated``.
    """

    precision: Floats
    dual_covariance: Floats | None = None
    bound_multipliers: Sequence[Floats] = ()
    rows: ConstraintRows | None = None
    auxiliary: Floats = field(default_factory=lambda: np.zeros(0))
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))

    def point(self) -> Floats:
        """The precision and the auxiliary variables, as a point of ``rows.stated``."""
        assert self.rows is not None
        return np.r_[self.rows.entries.vector(scaled(self.precision, 1 / self.rows.unit)), self.auxiliary]

    def stated_auxiliary(self) -> Floats | None:
        """The auxiliary variables in the user's units, or None if the route ignored the constraints."""
        if self.rows is None or not self.rows.stated.n_auxiliary:
            return None
        return self.auxiliary * self.rows.auxiliary_sizes

    def with_exact_zeros(self, size: float) -> "PrecisionProposal":
        """The proposal with 0 for each partial correlation below `size`."""
        unit = np.sqrt(np.abs(self.precision.diagonal()))
        is_noise = np.abs(self.precision) < size * np.outer(unit, unit)
        return replace(self, precision=np.where(is_noise, 0.0, self.precision))
