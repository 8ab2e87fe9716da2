"""Approximate maximum likelihood for a linear model whose covariates are uncertain."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.arguments import choice, number
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Missing
from cvxstat.data.model_data import ModelData, read_model
from cvxstat.data.tables import read_array
from cvxstat.distributions import Gaussian, Law
from cvxstat.inference.evidence.base import Errors
from cvxstat.priors.base import Prior
from cvxstat.priors.reading import PriorArgument, read_priors
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.problems.run import Certificate, Run
from cvxstat.saddlepoint.calibration.bands import Bands
from cvxstat.saddlepoint.calibration.stated import checked_law
from cvxstat.saddlepoint.density.terms import NOISE_SCALE
from cvxstat.saddlepoint.estimate import AMLEstimate
from cvxstat.saddlepoint.model import Operator, read_error_model
from cvxstat.saddlepoint.refittable import InferenceOptions, Refittable, WeightType
from cvxstat.saddlepoint.result import AMLFit
from cvxstat.saddlepoint.routes.basis import Basis
from cvxstat.saddlepoint.routes.constrained import FeasibleSet, refuse_solver
from cvxstat.saddlepoint.routes.default import AMLRoute
from cvxstat.saddlepoint.routes.likelihood import LikelihoodDerivatives, RowLikelihood
from cvxstat.saddlepoint.routes.objective import AMLObjective, Density, DensityMethod, method_for
from cvxstat.saddlepoint.straightness import straightness_checks


def aml(
    H: Any,
    y: Any,
    /,
    *,
    operator: Operator,
    noise: Law = Gaussian(),  # noqa: B008
    prior: PriorArgument = None,
    density: Density = "corrected",
    weights: Any = None,
    weight_type: WeightType = None,
    cluster: Any = None,
    errors: Errors | None = None,
    intercept: bool | None = None,
    missing: Missing = "raise",
) -> "AMLProblem":
    """Regression on covariates that were banded, rounded, clipped or otherwise recorded with errors.

    The model is ``y = intercept + G x + η``, where only H is seen and the variables' errors ``G - H`` are independent.
    Row i has the cumulant function ``K_i(t) = t intercept + K_η(t) + Σ_j K_{G_ij}(t x_j)``. With ``K_i'(t_i) = y_i``,
    the saddle-point approximation to the log-likelihood (Clancy and Becker, arXiv 2104.03307) is

        ℓ(x) = Σ_i K_i(t_i) - t_i y_i - log(2π K_i''(t_i)) / 2.

    This suits errors that are independent of what was *recorded*: bands, rounding, clipping, set points. Where they
    are independent of the *true* value, as with a noisy instrument, use `total_least_squares`.

    Parameters
    ----------
    H, y : array or frame, and vector; or formula and frame
        The covariates as recorded, and the response.
    operator : Banded, Rounded, Clipped, SignificantDigits or a law; or a dict of them by variable
        How the variables were recorded, or the law of ``G - H``. A law's parameters are given per matrix, column or
        entry (in a dict, per variable or row), and a scale of 0 marks an exact entry. Variables that a dict leaves out
        are exact. In a formula, an error follows its variable into every term that is linear in it, as ``a * z`` is,
        or into one monotone transform, such as ``log(a)``. Other terms are refused.
    noise : law
        The law of η, with parameters for all rows or for each. A missing scale is estimated with x.
    prior : distribution or list of them, optional
        On the coefficients without the intercept. It needs its own scale and the noise's.
    density : {"corrected", "saddlepoint"}
        ``"saddlepoint"`` maximises ℓ, as published. Its bias does not shrink with more rows, so the default corrects
        it wherever there are enough rows to show it: a stated law gets its exact density, and an estimated one enters
        by its mean and variance. The fit's ``method`` says which was used.
    weights : vector or column name, optional
        Sampling weights, which multiply the rows' log-densities. For rows of unequal precision, give `noise` a scale
        for each.
    weight_type : {None, "frequency"}
        Whether the weights count rows.
    cluster : vector or column name, or two of them, optional
        Groups of rows that are not independent.
    errors : {None, "model", "HC0", "HC1", "HC2", "HC3"}
        As in `regression`. The default is the model's own where every law is stated in full, and else a sandwich.
    intercept : bool, optional
        By default a formula decides, and arrays have one.
    missing : {"raise", "drop"}
        What to do with incomplete rows.

    Returns
    -------
    AMLProblem

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> rng = np.random.default_rng(0)
    >>> G = rng.normal(size=(5000, 2))
    >>> y = G @ [2, -1] + 0.1 * rng.normal(size=5000)
    >>> fit = cs.aml(G.round(), y, operator=cs.Rounded()).solve()
    >>> fit.status, fit.coef.round(1)
    ('stationary', array([ 2., -1.]))
    """
    choice(density, "density", ("corrected", "saddlepoint"))
    data = read_model(H, y, intercept=intercept, missing=missing, weights=weights, cluster=cluster, argument="H")
    columns = data.columns
    options = InferenceOptions.read(errors, weight_type)
    checked_law(noise, "noise")
    if prior is not None and not columns.names:
        raise InputError("A model with only an intercept has no coefficients for a prior.")
    if prior is not None and noise.scale is None:
        raise InputError(f"With a prior, noise needs its {noise.scale_name}, since their ratio decides the answer.")
    size = len(columns.with_intercept)
    coefficients = np.arange(columns.has_intercept, size)
    priors = [stated.placed(coefficients, size) for stated in read_priors(prior, columns.names, columns.term_of)]
    return AMLProblem(
        data, options, dict(operator) if isinstance(operator, Mapping) else operator, noise, priors, density
    )


class AMLProblem(Refittable[AMLFit]):
    """An approximate maximum likelihood problem, as `aml` returns it. It is not convex, and has no cvxpy form.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.aml([1, 2], [1, 2], operator=cs.Gaussian(scale=0.6), noise=cs.Gaussian(scale=0.8), intercept=False)
    >>> round(problem.loglik([1]), 6), problem.gradient([1]).round(6)
    (-1.837877, array([-0.72]))
    """

    def __init__(
        self,
        data: ModelData,
        options: InferenceOptions,
        operator: Operator,
        noise: Law,
        priors: Sequence[Prior],
        density: Density,
    ) -> None:
        super().__init__(data, options)
        self._operator = operator
        self._priors = priors
        self._density: Density = density
        self._columns = data.columns
        self._errors = read_error_model(data, operator, noise, options.are_frequencies)

    def _on(self, data: ModelData) -> Self:
        problem = super()._on(data)
        problem._errors = read_error_model(data, self._operator, self._errors.noise, self._options.are_frequencies)
        return problem

    @property
    def _is_shrunk(self) -> bool:
        return not all(map(_is_gaussian, self._priors))

    def _relaxed(self, known: ConicForm) -> Self:
        problem = super()._relaxed(known)
        problem._priors = list(filter(_is_gaussian, self._priors))
        return problem

    @property
    def steps(self) -> dict[str, float]:
        """The step of each `Rounded` variable, by name; 0 where it is taken as exact."""
        return dict(self._errors.steps)

    def loglik(self, x: Any, *, scale: float | None = None) -> float:
        """The saddle point's ℓ at `x`, which holds the intercept, if there is one, and then the coefficients.

        It leaves out the prior, and is ``-inf`` where the errors cannot produce y. `scale` is the noise's, if the
        problem leaves that open. A fit maximises it under ``density="saddlepoint"``.
        """
        likelihood = self._at(x, scale)
        expansion = likelihood(np.zeros(self._constraints.size))
        return -np.inf if expansion is None else -expansion.value * likelihood.basis.total_weight

    def gradient(self, x: Any, *, scale: float | None = None) -> Floats:
        """The gradient of `loglik` in `x`."""
        likelihood = self._at(x, scale)
        z = np.zeros(self._constraints.size)
        if (expansion := likelihood(z)) is None:
            rows = listed(self._errors.positions(likelihood.outside(z)), 6)
            raise InputError(f"At this x the log-likelihood is -inf, and has no gradient: see the rows at {rows}.")
        return -expansion.gradient * likelihood.basis.total_weight

    def _at(self, x: Any, scale: float | None) -> RowLikelihood:
        """The saddle-point likelihood in the user's own coordinates, around x."""
        names = self._columns.with_intercept
        point = np.atleast_1d(read_array(x, "x"))
        if point.shape != (len(names),):
            raise InputError(f"x must hold one number for each of {listed(names)}, but it has shape {point.shape}.")
        model = self._errors.published
        if model.estimates_scale != (scale is not None):
            raise InputError("The noise's scale must be given once: either in noise, or here as scale=.")
        theta = np.append(point, [1.0 if scale is None else number(scale, "scale", 0), 1.0])
        T = np.eye(len(theta), len(point))
        residuals = model.y - point @ model.design
        return RowLikelihood(model.terms, Basis(theta, T, model.design, residuals, model.shares, model.total_weight))

    def _describe(self) -> str:
        prior = ", with a prior" if self._priors else ""
        return f"{len(self._errors.y)} rows, {len(self._columns.names)} columns, noise {self._errors.noise!r}{prior}"

    def _estimate(self, run: Run) -> AMLEstimate:
        return self._estimate_by(method_for(self._errors, self._density), run)

    def _estimate_by(self, method: DensityMethod, run: Run) -> AMLEstimate:
        errors = self._errors
        names = self._columns.with_intercept
        pilot = None
        if method is DensityMethod.CALIBRATION and not isinstance(errors.noise, Gaussian):
            # Least squares would let the outliers that such noise allows for set the rows' variances.
            pilot = self._estimate_by(DensityMethod.SADDLE_POINT, run).theta
        objective = AMLObjective.of(errors, method, _gaussian_rows(self._priors), pilot)
        basis = objective.basis
        own = [
            prior.form().substitute(basis.T[: len(names)], basis.origin[: len(names)]).times(1 / basis.total_weight)
            for prior in self._priors
            if not _is_gaussian(prior)
        ]
        given = "the prior's support" if own else ""
        if objective.estimates_scale and errors.noise_term.is_skewed:  # otherwise its sign makes no difference
            own.append(ConicForm.inequalities(-basis.T[[NOISE_SCALE]], basis.origin[[NOISE_SCALE]]))
        feasible = FeasibleSet(self._constraints, errors.data, basis, own, given)
        if not feasible.form.rows:
            objective.require_identified(names)
        best = AMLRoute(errors, objective, objective.likelihood, feasible, run).solve()
        estimate = AMLEstimate(errors, objective, feasible, best)
        if feasible.form.rows and not given:
            objective.require_identified(names, basis.T[: len(names)] @ feasible.free_directions(best.at))
        return estimate

    def _solve(self, run: Run) -> AMLFit:
        refuse_solver(run, "Approximate maximum likelihood")
        estimate = self._estimate(run)
        feasible = estimate.feasible
        errors = self._errors
        objective = estimate.objective
        best = estimate.best
        assert isinstance(best.expansion, LikelihoodDerivatives)
        theta = estimate.theta
        params = estimate.params
        cost = objective.basis.total_weight * best.expansion.value  # with the penalties of Gaussian priors
        loglik = -cost + sum(prior.value(params) for prior in self._priors if _is_gaussian(prior))
        primal_value = sum(prior.value(params) for prior in self._priors) - loglik
        evaluation = estimate.evaluation
        certificate = Certificate(primal_value, -np.inf, evaluation.violation, 1.0, evaluation.violations)
        status = "stationary" if estimate.error <= run.tol else "inaccurate"
        corrections = {name: objective.effects.correction(one, theta) for name, one in errors.variables.items()}
        banded = [calibration for calibration in errors.calibrations if isinstance(calibration, Bands)]
        checks = partial(straightness_checks, errors, self._options.are_frequencies)
        conclusion = run.conclude(certificate, str(objective.method), feasible.prices(best.at, evaluation), status)
        n_params = None if self._priors else feasible.free_directions(best.at).shape[1] - len(objective.effects)
        fit = self._fit(estimate, run.tol, conclusion, _scale(errors.noise, theta), n_params, float(loglik), checks)
        return AMLFit(
            **vars(fit),
            stationarity=best.error,
            saddle_points=best.expansion.saddle_points,
            steps=self.steps,
            bands={bands.term: bands.to_frame(corrections[bands.variables[0].name]) for bands in banded},
            _errors=errors,
            _effects=objective.effects,
            _theta=theta,
            _is_published=objective.method is DensityMethod.SADDLE_POINT or best.on_edge,
        )


def _is_gaussian(prior: Prior) -> bool:
    return isinstance(prior, SmoothPrior) and prior.is_quadratic


def _gaussian_rows(priors: Sequence[Prior]) -> Floats | None:
    """The rows ``[A b]`` for which the Gaussian priors' penalties add up to ``‖A x - b‖² / 2``."""
    rows = []
    for prior in priors:
        if isinstance(prior, SmoothPrior) and prior.is_quadratic:
            mean = np.where(np.isfinite(prior.mode), prior.mode, 0.0)
            root = prior.hessian(mean).whole_root
            rows.append(np.column_stack([root, root @ mean]))
    return np.vstack(rows) if rows else None


def _scale(noise: Law, theta: Floats) -> float | None:
    """The noise's, as estimated or given; None if it differs from row to row."""
    if noise.scale is None:
        return abs(float(theta[NOISE_SCALE]))
    return float(noise.scale.item()) if noise.scale.size == 1 else None
