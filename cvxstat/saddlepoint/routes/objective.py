"""What a fit minimises: which density its rows get, and in which coordinates.

The saddle-point density is approximate, and the bias that it causes does not shrink with more rows. So by default:

- errors of a stated law get the corrected density of `inversion`;
- errors of an estimated law enter by their means, and are otherwise Gaussian noise of a fixed variance. Only the means
  then matter to the estimate's bias (Gouriéroux, Monfort and Trognon 1984, Econometrica 52). Neither the laws' shapes
  do, nor noise that grows with the covariate, which a likelihood would read as a steeper slope in the wider bands.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, Self

import numpy as np
from scipy import linalg

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.distributions import Gaussian
from cvxstat.saddlepoint.density.terms import NOISE_SCALE, RandomTerm, row_variances
from cvxstat.saddlepoint.effects import MeanCorrections
from cvxstat.saddlepoint.model import ErrorModel
from cvxstat.saddlepoint.routes.basis import Basis, LeastSquares, least_squares, shares_of
from cvxstat.saddlepoint.routes.likelihood import RowLikelihood
from cvxstat.saddlepoint.routes.start import LEAST_VARIANCE, gaussian_start
from cvxstat.saddlepoint.row_model import RowModel, add_means

Density = Literal["corrected", "saddlepoint"]

FEWEST_CORRECTED = 200  # below this, the saddle point's bias under stated laws is at most a third of a standard error
ROWS_PER_COEFFICIENT = 3  # with fewer, the rows' variances say much about the coefficients, and bias hardly counts
# Those for which the inversion integral is taken row by row; more enter by their means as well
MOST_INTEGRATED_ENTRIES = 500_000


class DensityMethod(StrEnum):
    """The likelihood that a fit maximises."""

    SADDLE_POINT = "saddle-point Newton"
    CORRECTED = "corrected saddle-point Newton"
    CALIBRATION = "regression calibration"


def method_for(errors: ErrorModel, density: Density) -> DensityMethod:
    """The published likelihood where it is asked for or hardly biased, and else one without its bias."""
    is_nearly_square = errors.n_counted < ROWS_PER_COEFFICIENT * len(errors.data.columns.with_intercept)
    if density == "saddlepoint" or is_nearly_square:
        return DensityMethod.SADDLE_POINT
    if errors.calibrations or _drops_stated_shapes(errors):
        return DensityMethod.CALIBRATION
    is_exact = _are_gaussian((*errors.stated_terms, errors.noise_term))
    return DensityMethod.SADDLE_POINT if is_exact or errors.n_counted < FEWEST_CORRECTED else DensityMethod.CORRECTED


def _drops_stated_shapes(errors: ErrorModel) -> bool:
    """Whether stated errors enter by their means too: if a transform bends them, or the integrals are too many."""
    if any(errors.variables[name].transform for stated in errors.stated for name in stated.uncertain):
        return True
    terms = (*errors.stated_terms, errors.noise_term)
    has_table = all(term.is_shared for term in terms) and not errors.calibrations
    n_entries = len(errors.y) * sum(term.n_variables for term in terms)
    return n_entries > MOST_INTEGRATED_ENTRIES and not has_table and not _are_gaussian(errors.stated_terms)


@record
class AMLObjective:
    """The mean cost of the rows under `likelihood`, plus ``‖A θ - b‖² / 2`` for the rows ``[A b]`` of `penalty`.

    `identifying` are the fits that say which coefficients the data identify.
    """

    method: DensityMethod
    likelihood: RowLikelihood
    penalty: Floats | None
    effects: MeanCorrections
    identifying: list[LeastSquares]
    estimates_scale: bool
    may_have_edge: bool

    @classmethod
    def of(
        cls, errors: ErrorModel, method: DensityMethod, prior_rows: Floats | None, pilot: Floats | None = None
    ) -> Self:
        """`prior_rows` are those of a Gaussian prior, for the sum of the costs. `pilot` is an estimate of θ."""
        weights = errors.data.weights
        total_weight = len(errors.y) if weights is None else weights.sum()
        penalty = None if prior_rows is None else prior_rows / np.sqrt(total_weight)
        # Means that are estimated from H must not be what tells its columns apart.
        identifying = [_plain_fit(errors, penalty)] if errors.calibrations else []
        if method is DensityMethod.CALIBRATION:
            model, effects, estimate = _calibrated(errors, penalty, not _drops_stated_shapes(errors), pilot)
            penalty = _with_effects(penalty, effects, errors.n_counted)
        else:
            model = errors.in_full()
            effects = MeanCorrections.none(errors)
            estimate = None
        start = gaussian_start(model, penalty, estimate)
        is_corrected = method is not DensityMethod.SADDLE_POINT and not _are_gaussian(model.terms)
        return cls(
            method,
            RowLikelihood(model.terms, start.basis(model), is_corrected),
            penalty,
            effects,
            [*identifying, start.fit],
            model.estimates_scale,
            model.may_have_edge,
        )

    @property
    def basis(self) -> Basis:
        return self.likelihood.basis

    def require_identified(self, names: Sequence[str], free: Floats | None = None) -> None:
        """Refuse if some move within the span of `free` (by default, any move) leaves the rows' means as they are."""
        for fit in self.identifying:
            fit.require_identified(names, free)

    def penalty_in_z(self) -> tuple[Floats, Floats]:
        """A and b for which the penalty is ``‖A z - b‖² / 2``."""
        basis = self.basis
        p = len(basis.Q)
        rows = np.zeros((0, p + 1)) if self.penalty is None else self.penalty
        return rows[:, :p] @ basis.T[:p], rows[:, p] - rows[:, :p] @ basis.origin[:p]


def _are_gaussian(terms: tuple[RandomTerm, ...]) -> bool:
    return all(isinstance(term.law, Gaussian) for term in terms)


def _plain_fit(errors: ErrorModel, penalty: Floats | None) -> LeastSquares:
    return least_squares(errors.design(), errors.y, np.full(len(errors.y), 1 / len(errors.y)), penalty)


def _with_effects(penalty: Floats | None, effects: MeanCorrections, n_counted: float) -> Floats | None:
    """The penalty, with the effects' standard normal prior."""
    if not len(effects):
        return penalty
    rows = np.zeros((0, effects.first + 1)) if penalty is None else penalty
    A = linalg.block_diag(rows[:, :-1], np.eye(len(effects)) / np.sqrt(n_counted))
    return np.column_stack([A, np.pad(rows[:, -1], (0, len(effects)))])


def _calibrated(
    errors: ErrorModel, penalty: Floats | None, keeps_stated: bool, pilot: Floats | None
) -> tuple[RowModel, MeanCorrections, Floats]:
    """The model in which estimated laws enter by their means, and stated ones too unless it `keeps_stated`.

    Their variances, and the effects' columns, are those at a pilot estimate, which is returned last. Without a
    `pilot`, weighted least squares supplies one.
    """
    kept = errors.stated_terms if keeps_stated else ()
    replaced = () if keeps_stated else errors.stated_terms

    def design_with(effects: MeanCorrections) -> Floats:
        design = errors.calibrated_design(len(effects))
        add_means(design, replaced)
        return design

    def variances_at(theta: Floats, effects: MeanCorrections) -> Floats:
        variances = row_variances(replaced, theta)
        for calibration, j, variable in errors.calibrated():
            variance = calibration.variance(j, effects.correction(variable, theta))
            variances = variances + variable.slopes(theta) ** 2 * variance
        return variances

    def model_at(theta: Floats, effects: MeanCorrections, design: Floats) -> RowModel:
        effects.fill(design, theta)
        return errors.row_model(design, [*kept, RandomTerm.gaussian(np.sqrt(variances_at(theta, effects)))])

    def refined(estimate: Floats, effects: MeanCorrections, design: Floats) -> Floats:
        rows = _with_effects(penalty, effects, errors.n_counted)
        return gaussian_start(model_at(estimate, effects, design), rows, estimate).theta

    effects = MeanCorrections.none(errors)
    design = design_with(effects)
    theta = pilot
    if theta is None:
        estimate = least_squares(design, errors.y, shares_of(errors.data.weights, len(errors.y))[0]).estimate
        is_enough = penalty is None and not kept and errors.noise.scale is not None
        theta = np.append(estimate, [1.0, 1.0]) if is_enough else refined(estimate, effects, design)
    if errors.calibrations:
        variances = variances_at(theta, effects) + row_variances([*kept, errors.noise_term], theta)
        effects = MeanCorrections.chosen(errors, theta, np.maximum(variances, LEAST_VARIANCE * variances.max() or 1.0))
        del design  # before the larger one is made
        design = design_with(effects)
        theta = np.insert(theta, effects.first, np.zeros(len(effects)))
        if pilot is None:
            theta = refined(theta[:NOISE_SCALE], effects, design)
    return model_at(theta, effects, design), effects, theta[:NOISE_SCALE]
