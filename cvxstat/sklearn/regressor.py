"""A regression or a generalised linear model as an estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.distributions import Gaussian, Law, Uniform
from cvxstat.likelihoods import Poisson
from cvxstat.linear import glm, regression
from cvxstat.problems.problem import Problem
from cvxstat.sklearn.base import WEAK_LOG_RATIO, LinearEstimator, deviations, read_weights

WEAK_SLOPE = 100.0  # the stand-in prior's deviation, for a column and a response of deviation 1
SCALE_ROUNDS = 50  # far more than a robust scale needs to settle
LEAST_SCALE = 1e-6  # of the response's deviation: an exact fit must not take the scale to 0


class Regressor(RegressorMixin, LinearEstimator):
    """`cvxstat.regression` as an estimator: it minimises ``Σ wᵢ φ(rᵢ) + Σ φ_prior(xⱼ)`` under the constraints.

    With a `family` it is `cvxstat.glm`. X may be sparse, and a search may vary ``prior__scale`` or ``family__power``.

    Parameters
    ----------
    noise : Distribution, optional
        Gaussian by default. With a prior it needs its scale, and the default then has scale 1.
    prior : Distribution, None or "auto"
        "auto" is no prior where an estimate exists. Elsewhere it warns, and gives each coefficient a Gaussian prior
        of deviation ``100 sd(y) / sd(column)``, so that one collinear fold does not end a search. Under a family
        whose link is not the identity, the deviation is ``2.5 / sd(column)``.
    constraints : dict or callable, optional
        As `Problem.subject_to` takes them. They can select by name where the estimator is given a frame.
    formula : str, optional
        Such as ``"~ bs(age, df=5, extrapolation='clip') + region"``. The estimator then makes its columns from a
        frame, and learns levels and knots anew in each fit, so `constraints` may hold shapes.
    family : Family, optional
        In place of `noise`, such as ``Tweedie(power=1.5)``.
    fit_intercept : bool
    solver, tol
        As in `Problem.solve`.

    Attributes
    ----------
    coef_ : ndarray
        With a formula, those of its columns, which ``solution_.names`` lists.
    intercept_ : float
    solution_ : Fit
        The whole result, with its certificate and standard errors. Sample weights count as frequencies.

    Examples
    --------
    >>> import cvxstat as cs
    >>> from cvxstat.sklearn import Regressor
    >>> model = Regressor(noise=cs.Laplace(), constraints={"cap": lambda b: b <= 1.5})
    >>> model.fit([[0], [1], [2]], [0, 2, 4]).coef_, model.solution_.binding
    (array([1.5]), ('cap',))
    """

    def __init__(
        self,
        noise: Any = None,
        prior: Any = "auto",
        constraints: Any = None,
        *,
        formula: str | None = None,
        family: Any = None,
        fit_intercept: bool = True,
        solver: str | None = None,
        tol: float = 1e-6,
    ) -> None:
        self.noise = noise
        self.prior = prior
        self.constraints = constraints
        self.formula = formula
        self.family = family
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family is not None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to the rows of `X`."""
        if self.noise is not None and self.family is not None:
            raise InputError("Regressor takes a noise or a family, not both.")
        X, y = self._validated(X, y, y_numeric=True)
        weights = read_weights(sample_weight, len(y))
        options = self._options(weights)

        def state(prior: Any, noise: Any = self.noise) -> Problem:
            if self.family is not None:
                return glm(*self._data(X, y), family=self.family, prior=prior, **options)
            noise = Gaussian(scale=None if prior is None else 1) if noise is None else noise
            return regression(*self._data(X, y), noise=noise, prior=prior, **options)

        def stand_in() -> Problem | None:
            noise = self.noise or Gaussian()
            spread = deviations(y, weights)
            is_ratio = self.family not in (None, Poisson(link="identity"))
            prior = self._weak_prior(WEAK_LOG_RATIO if is_ratio else WEAK_SLOPE * spread, X, weights)
            if self.family is not None:
                return state(prior)
            if not isinstance(noise, Law) or noise.scale is not None or getattr(noise, "cov", None) is not None:
                return state(prior, noise)
            if isinstance(noise, Uniform):  # under a prior, the half width would decide the answer
                return None
            return self._at_own_scale(lambda law: state(prior, law), noise, float(spread), weights)

        self.solution_ = self._fitted(state, stand_in)
        self.coef_ = self.solution_.coef
        self.intercept_ = self.solution_.intercept
        return self

    def _at_own_scale(self, state: Callable[[Law], Problem], noise: Law, spread: float, weights: Any) -> Problem:
        """The problem at the scale of its own residuals, if that matters: at y's `spread`, Huber's is not robust."""
        scale = spread
        for _ in range(SCALE_ROUNDS if noise.scale_moves_estimate else 0):
            residuals = self._solved(state(noise.with_scale(scale))).residuals
            counts = np.ones(len(residuals)) if weights is None else weights[weights > 0]
            previous = scale
            scale = max(noise.fitted_scale(residuals, counts), LEAST_SCALE * spread)
            if abs(scale / previous - 1) <= self.tol:
                break
        return state(noise.with_scale(scale))

    def predict(self, X: Any) -> Floats:
        """The linear predictor, or the family's mean there."""
        eta = self._predictor(X)
        return eta if self.family is None else self.family.mean(eta)
