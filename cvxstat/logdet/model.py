"""The problem as the routes and the certificate see it, and what a route proposes."""

from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck, Constraints
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Mask
from cvxstat.logdet.latent import positive_root, with_low_rank
from cvxstat.logdet.matrices import Entries, diagonal_unit, is_definite, log_det, ridged_cholesky, scaled
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.run import MOST_DISTANCE

ZERO_EIGENVALUE = 1e-9  # of a standardised L: what a solver leaves in place of 0


@record
class CovarianceModel:
    """Minimise ``<S, Y> - log det S + slopes(S)`` within `spectrum` and `form`, all in the user's units.

    `form` is the conic form of the user's `constraints` on S, flattened by rows, but for the signs and zeros that
    `slopes` took over. With `latent`, the slopes act on ``S + L`` in place of S: see `latent.py`.
    """

    Y: Floats
    slopes: Slopes
    spectrum: SpectralBounds
    form: ConicForm | None = None
    constraints: Constraints | None = None
    is_indefinite: bool = False  # whether Y has a negative eigenvalue
    latent: float | None = None
    n_obs: int | None = None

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
        if self.latent is not None:  # L ties each entry to all the others
            return Entries.all(self.n)
        return Entries.where((self.touched | bool(self.spectrum)) & ~self.slopes.zeros)

    @cached_property
    def plain_bound(self) -> float:
        """The optimum with no penalty, bound or constraint, which none of those can lower."""
        return log_det(ridged_cholesky(self.Y)) + self.n if is_definite(self.Y) else -np.inf

    @property
    def is_separable(self) -> bool:
        return self.form is None and not self.spectrum

    def gap_target(self, tol: float) -> float:
        """The gap per variable that meets `tol`, and puts the estimate near enough in standard errors."""
        return tol if self.n_obs is None else min(tol, MOST_DISTANCE**2 / (self.n_obs * self.n))

    def penalty_form(self, entries: Entries, unit: Floats, cap: Floats | float) -> ConicForm:
        """The penalty as conic data in some entries of Z, where ``S = scaled(Z, unit)``, with slopes up to `cap`."""
        form = self.slopes.scaled(unit).on(entries).capped(cap).form()
        return form if self.latent is None else with_low_rank(form, entries, self.latent * unit**2)

    def evaluate(self, S: Floats, auxiliary: Floats | None) -> ConstraintCheck:
        """The user's own expressions at S. An entry's typical size is that of a partial correlation of 1."""
        if not self.constraints:
            return ConstraintCheck()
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
        self._has_low_rank = model.latent is not None
        self.stated = ConicForm.everywhere(len(entries))
        self.auxiliary_sizes = np.zeros(0)
        if model.form is not None:
            standardised = model.form.substitute(entries.unpacking(unit)).without_idle_rows()
            self.stated = standardised.balanced()
            self.auxiliary_sizes = standardised.sizes[standardised.n :]
        self._bounds, self._scalings = model.spectrum.form(entries, unit)
        self.form = ConicForm.stack(self.stated, self._bounds)

    def low_rank_root(self, auxiliary: Floats) -> Floats | None:
        """The root of L in the units of Z, from the auxiliary variables of `form` followed by the penalty's form."""
        if not self._has_low_rank:
            return None
        L = self.entries.matrix(auxiliary[self.form.n_auxiliary :][: len(self.entries)])
        return positive_root(L, ZERO_EIGENVALUE)

    def proposal(
        self, Z: Floats, root: Floats | None, auxiliary: Floats, multipliers: Floats, W: Floats | None = None
    ) -> "PrecisionProposal":
        """The proposal at Z and the `root` of L, from values for a form that starts with `form`. W is ``Y + K``."""
        own = self.stated.rows
        blocks = zip(self._bounds.blocks(multipliers[own:]), self._scalings, strict=True)
        return PrecisionProposal(
            scaled(Z, self.unit),
            W,
            [scaled(cone.matrix(z), scaling) for (cone, z), scaling in blocks],
            self,
            auxiliary[: self.stated.n_auxiliary],
            multipliers[:own],
            None if root is None else root * self.unit[:, None],
        )


@record
class PrecisionProposal:
    """A precision in the user's units, and whatever guesses at the multipliers a route has.

    `dual_covariance` is Y + K. `bound_multipliers` are for the spectrum's limits, and the rest for ``rows.stated``.
    With hidden variables, the precision is ``sparse - low_rank``.
    """

    precision: Floats
    dual_covariance: Floats | None = None
    bound_multipliers: Sequence[Floats] = ()
    rows: ConstraintRows | None = None
    auxiliary: Floats = field(default_factory=lambda: np.zeros(0))
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))
    low_rank_root: Floats | None = None

    @cached_property
    def low_rank(self) -> Floats | float:
        return 0.0 if self.low_rank_root is None else self.low_rank_root @ self.low_rank_root.T

    @property
    def sparse(self) -> Floats:
        """Its zeros are exact, since ``(0 - L) + L`` is."""
        return self.precision if self.low_rank_root is None else self.precision + self.low_rank

    def with_sparse(self, S: Floats) -> "PrecisionProposal":
        return replace(self, precision=S if self.low_rank_root is None else S - self.low_rank)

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
        """The proposal with 0 for each partial correlation, and each standardised eigenvalue of L, below `size`."""
        S = self.sparse
        unit = diagonal_unit(S)
        cleaned = self
        if self.low_rank_root is not None:
            axes, lengths, _ = np.linalg.svd(self.low_rank_root / unit[:, None], full_matrices=False)
            if not (kept := lengths**2 >= size).all():
                cleaned = replace(self, low_rank_root=(axes * lengths * unit[:, None])[:, kept])
        return cleaned.with_sparse(np.where(np.abs(S) < size * np.outer(unit, unit), 0.0, S))
