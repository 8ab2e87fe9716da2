"""Total least squares, with exact columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck
from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask, Missing
from cvxstat.data.model_data import ModelData, read_model
from cvxstat.inference.evidence.base import Errors
from cvxstat.inference.fit import Fit
from cvxstat.linalg.factor import WELL_CONDITIONED
from cvxstat.problems.run import Certificate, Run
from cvxstat.saddlepoint.factories.by_column import ByColumn
from cvxstat.saddlepoint.factories.variables import named_by
from cvxstat.saddlepoint.refittable import CountedEvidence, InferenceOptions, Refittable, WeightType
from cvxstat.saddlepoint.routes.basis import Basis, design_matrix, least_squares, shares_of
from cvxstat.saddlepoint.routes.constrained import FeasibleSet, refuse_solver
from cvxstat.saddlepoint.routes.newton import AMLIterate, Derivatives, descend, examine

LEAST_DEVIATION = 1e-3  # of y's: an exact fit has no deviation of its own to be judged against
TIED_SINGULAR_VALUES = 1e-12  # relative: two singular values that rounding error cannot tell apart
VERTICAL = 1e-10  # a singular vector whose last entry is below this stands for infinite coefficients


def total_least_squares(
    H: Any,
    y: Any,
    /,
    *,
    variance_ratio: Any,
    exact: Any = (),
    weights: Any = None,
    weight_type: WeightType = None,
    cluster: Any = None,
    errors: Errors | None = None,
    intercept: bool | None = None,
    missing: Missing = "raise",
) -> "TotalLeastSquaresProblem":
    """Regression on covariates from a noisy instrument, whose errors are independent of the true values.

    It finds the least corrections to H and y that make the model fit exactly. In the units of y, their sum of squares
    is ``Σ_i r_i² / (1 + Σ_j x_j² / variance_ratio_j)``, with residuals r and j over the columns that are not exact.
    With one column this is Deming regression. The objective is not convex, but a singular value gives its minimum,
    which is the fit's ``dual_value``. Where constraints bind, the fit may claim only to be ``"stationary"``.

    For rounded or clipped covariates, whose errors are independent of what was *recorded*, use `aml`.

    Parameters
    ----------
    H, y : array or frame, and vector; or formula and frame
        The covariates as measured, and the response.
    variance_ratio : float, or one for each column that is not exact
        The variance of the error in y over that of the error in H. It has no default, since it depends on the units.
    exact : sequence of names or indices
        The columns without error. The intercept is always exact.
    weights, weight_type, cluster, errors
        As in `aml`, but standard errors are always sandwich ones.
    intercept : bool, optional
        By default a formula decides, and arrays have one.
    missing : {"raise", "drop"}
        What to do with incomplete rows.

    Returns
    -------
    TotalLeastSquaresProblem
        Its `Fit` has the deviation of the error in y as ``scale``, and sandwich standard errors.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.total_least_squares([0, 1, 2, 3], [0, 2, 1, 3], variance_ratio=1).solve()
    >>> fit.status, fit.coef.round(9), round(fit.primal_value, 9)
    ('optimal', array([1.]), 1.0)
    """
    options = InferenceOptions.read(errors, weight_type)
    if errors == "model":
        raise InputError("Total least squares has no likelihood, so errors='model' has no meaning. Leave that out.")
    data = read_model(H, y, intercept=intercept, missing=missing, weights=weights, cluster=cluster, argument="H")
    names = data.columns.names
    keys = exact if isinstance(exact, Iterable) and not isinstance(exact, str) else [exact]
    exact_names = named_by(keys, names, "exact")
    noisy = np.array([j for j, name in enumerate(names) if name not in exact_names], dtype=int)
    ratios = ByColumn(variance_ratio, "variance_ratio", least=0, positive=True).on([names[j] for j in noisy])
    return TotalLeastSquaresProblem(data, options, noisy + data.columns.has_intercept, ratios)


@record
class _Quotient:
    """``(floor + ‖z‖²) / (1 + ‖D z + d‖²)`` over `unit`: the objective per row, in whitened coordinates."""

    floor: float
    D: Floats
    d: Floats
    unit: float

    def spread(self, z: Floats) -> tuple[float, Floats]:
        """The denominator, and the gradient of its logarithm."""
        weighted = self.D @ z + self.d
        spread = 1 + weighted @ weighted
        return float(spread), 2 * weighted @ self.D / spread

    def __call__(self, z: Floats, near: Derivatives | None = None) -> Derivatives:
        spread, slope = self.spread(z)
        value = (self.floor + z @ z) / (spread * self.unit)
        gradient = 2 * z / (spread * self.unit) - value * slope
        cross = np.outer(gradient, slope)
        hessian = 2 * (np.eye(len(z)) / self.unit - value * self.D.T @ self.D) / spread - cross - cross.T
        return Derivatives(float(value), gradient, hessian)


@record
class _QuotientEstimate:
    """The `best` point of the `quotient`. Residuals are in units of `deviation`, and its minimum is `least`."""

    basis: Basis
    feasible: FeasibleSet
    quotient: _Quotient
    deviation: float
    least: float
    best: AMLIterate
    params: Floats
    evaluation: ConstraintCheck

    @property
    def error(self) -> float:
        return max(self.best.error, self.evaluation.violation)

    def evidence(self) -> CountedEvidence:
        """The rows' own gradients, whose scatter asks for no particular law of the errors.

        They are scaled as a Gaussian likelihood's would be, for the rows that are fitted too closely to show it.
        """
        basis = self.basis
        r = basis.residuals_at(self.best.at.x) / self.deviation
        spread, slope = self.quotient.spread(self.best.at.x)
        scores = (2 * basis.Q / self.deviation + np.outer(slope, r)) * (-r / (spread * self.quotient.unit))
        total = len(r) / (2 * self.best.expansion.value or 1.0)
        return CountedEvidence(
            hessian=total * self.best.expansion.hessian,
            row_scores=(scores * (total * basis.shares)).T,
            design=(np.linalg.solve(basis.T.T, basis.Q) * np.sqrt(basis.shares)).T,
            jacobian=basis.T,
        )


class TotalLeastSquaresProblem(Refittable[Fit]):
    """A total least squares problem, as `total_least_squares` returns it. It has no cvxpy form.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.total_least_squares([0, 1, 2, 3], [0, 2, 1, 3], variance_ratio=1)
    >>> problem.subject_to(cap=lambda b: b <= 0.5).solve().coef.round(9)
    array([0.5])
    """

    def __init__(self, data: ModelData, options: InferenceOptions, noisy: Mask, ratios: Floats) -> None:
        super().__init__(data, options)
        self._noisy = noisy
        self._error_sizes = 1 / np.sqrt(ratios)

    def _describe(self) -> str:
        return f"{len(self._data.y)} rows, {len(self._data.columns.names)} columns, {len(self._noisy)} with errors"

    def _estimate(self, run: Run) -> _QuotientEstimate:
        data = self._data
        shares, total = shares_of(data.weights, len(data.y))
        design = design_matrix(data.X.to_dense(), data.columns.has_intercept)
        # The dual value takes the whitening as exact, so the normal equations must keep nearly all their digits.
        plain = least_squares(design, data.y, shares, least_rcond=WELL_CONDITIONED**0.5)
        plain.require_identified(data.columns.with_intercept)
        residuals = data.y - plain.estimate @ design
        deviation = max(np.sqrt(shares @ residuals**2), LEAST_DEVIATION * data.y.std()) or np.abs(data.y).max() or 1.0
        plain = plain.at_deviation(deviation)
        basis = Basis(plain.estimate, plain.T, plain.whiten(design), residuals, shares, total)
        D = self._error_sizes[:, None] * basis.T[self._noisy]
        d = self._error_sizes * basis.origin[self._noisy]
        floor = float(shares @ (residuals / deviation) ** 2)
        least, z = self._minimum(floor, D, d)
        quotient = _Quotient(floor, D, d, max(least, 1 / (1 + np.sum((D @ z + d) ** 2))))
        feasible = FeasibleSet(self._constraints, data, basis)
        start = examine(quotient, feasible.form, feasible.nearest(z, run))
        assert start is not None
        best = descend(quotient, feasible.form, start, run, run.tol)
        params = feasible.parameters(best.at)
        evaluation = feasible.evaluate(params)
        return _QuotientEstimate(basis, feasible, quotient, deviation, least, best, params, evaluation)

    def _solve(self, run: Run) -> Fit:
        refuse_solver(run, "Total least squares")
        estimate = self._estimate(run)
        feasible = estimate.feasible
        evaluation = estimate.evaluation
        total = estimate.basis.total_weight
        spread = 1 + np.sum((self._error_sizes * estimate.params[self._noisy]) ** 2)
        value = float(total * estimate.basis.shares @ self._residuals(estimate.params) ** 2 / spread)
        unit = estimate.deviation**2 * estimate.quotient.unit
        bound = total * estimate.deviation**2 * estimate.least
        certificate = Certificate(value, bound, evaluation.violation, total * unit, evaluation.violations)
        is_local = feasible.form.rows and certificate.error > run.tol >= estimate.error
        n_params = feasible.free_directions(estimate.best.at).shape[1]
        size = self._sample_size
        scale = float(np.sqrt(value / total * size / (size - n_params))) if size > n_params else None
        method = "SVD and Newton" if run.iterations else "SVD"
        prices = feasible.prices(estimate.best.at, evaluation, unit)
        conclusion = run.conclude(certificate, method, prices, "stationary" if is_local else None)
        return self._fit(estimate, run.tol, conclusion, scale, n_params + 1)

    def _minimum(self, floor: float, D: Floats, d: Floats) -> tuple[float, Floats]:
        """The least of ``(floor + ‖z‖²) / (1 + ‖D z + d‖²)``, and where it is.

        Its inverse is a Rayleigh quotient in ``(z / √floor, 1)``. That asks for a largest singular value, which
        unlike a smallest one keeps its digits in any units.
        """
        root = np.sqrt(floor)
        matrix = np.block([[root * D, d[:, None]], [np.zeros(D.shape[1]), 1.0]])
        _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
        tied = len(values) > 1 and values[1] >= (1 - TIED_SINGULAR_VALUES) * values[0]
        if (tied or abs(vectors[0, -1]) < VERTICAL) and not self._constraints:
            names = [self._data.columns.with_intercept[j] for j in self._noisy]
            raise NoEstimateError(
                f"No finite estimate is best: at this variance_ratio, errors alone explain how {listed(names)} vary. "
                "Check the ratio, or bound the coefficients."
            )
        z = root * vectors[0, :-1] / vectors[0, -1] if abs(vectors[0, -1]) >= VERTICAL else vectors[0, :-1]
        return floor / values[0] ** 2, z
