"""The result of a regression."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import number
from cvxstat.core.errors import AccuracyWarning, InputError
from cvxstat.core.types import Array
from cvxstat.data.columns import Columns
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.data.frames import collected, pandas_index
from cvxstat.inference.absorbed import FittedEffects
from cvxstat.inference.inference import Inference
from cvxstat.inference.intervals.constrained import Intervals
from cvxstat.inference.intervals.hypotheses import HypothesisTest, read_hypothesis
from cvxstat.inference.reports.margins import Margins
from cvxstat.inference.reports.means import Means
from cvxstat.inference.reports.prediction import new_responses, several_means, single_means
from cvxstat.inference.sample import Sample
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.noise import Additive
from cvxstat.likelihoods.parts.working import Scatter
from cvxstat.linalg.arrays import Weights
from cvxstat.linalg.matrix import Matrix
from cvxstat.problems.solution import Solution

MOST_ROWS = 60  # of the summary's table
QUICK = 2500  # parameters: beyond this, printing a fit does not wait for their covariance
SMALL = 100_000  # entries of a model matrix that a pickle may carry
COVARIANCE_COPIES = 4  # square matrices that a pickle holds in the rows' place


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Solution):
    """A fitted regression: a `Solution` with coefficients, their intervals and tests, and predictions.

    All that goes beyond the estimate is worked out when it is first asked for.

    Attributes
    ----------
    coef : ndarray
        The coefficients, without the intercept. With several classes or quantiles, there is a column for each.
    intercept : float or ndarray
        0.0 when the model has none.
    thresholds : ndarray or None
        Those of an ordinal model.
    n_obs, n_dropped : int
        The rows that were used, and those that were left out as incomplete or of weight 0.
    scale : float or None
        The noise's scale, as given or at its estimate; None where the likelihood has none.
    theta : float or None
        That of a negative binomial model.
    n_params : int or None
        The parameters that AIC and BIC count: those that no binding constraint fixes, and an estimated scale.
    effects : dict of Series
        The values of each absorbed factor, by level. A level whose rows were left out has NaN.
    classes : tuple or None
        The response's labels, in the order of their codes.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.regression("y ~ x", {"x": range(8), "y": [1, 2, 2, 4, 4, 6, 8, 8]}).solve()
    >>> fit.to_frame().round(3)
               estimate  stderr    low   high
    Intercept     0.583   0.358 -0.630  1.796
    x             1.083   0.090  0.816  1.351
    >>> fit.predict({"x": [10]}).round(3)
    array([11.417])
    """

    coef: Array
    intercept: float | Array
    n_obs: int
    scale: float | None
    n_params: int | None
    n_dropped: int = 0
    thresholds: Array | None = None
    theta: float | None = None
    classes: tuple[Hashable, ...] | None = None
    effects: dict[str, pd.Series] = field(default_factory=dict)
    _columns: Columns
    _inference: Inference
    _sample: Sample
    _absorbed: FittedEffects = field(default_factory=FittedEffects)
    _likelihood: Likelihood = field(default_factory=Additive)
    _outputs: Sequence[Hashable] | None = None  # the labels of the columns of `coef`
    _points: tuple[Array, Array] | None = None  # x and y of a model in one variable, for its plot

    def __getstate__(self) -> dict[str, Any]:
        if self._sample.entries <= max(SMALL, COVARIANCE_COPIES * len(self.params) ** 2):
            return vars(self)
        state = {"_inference": self._inference.without_rows(), "_sample": self._sample.without_rows()}
        if self.n_obs * len(self._columns.covariate_names) > SMALL:
            state["_columns"] = replace(self._columns, fitted=None, taken=None)
        return vars(self) | state

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names, without the intercept."""
        return self._columns.names

    @property
    def params(self) -> Array:
        """Any intercepts or thresholds, and then the coefficients by rows: the order of the table."""
        return self._inference.params.copy()

    @property
    def cov_params(self) -> Array:
        """The covariance behind the table's standard errors. Where it is NaN, the summary says why."""
        return self._inference.covariance()

    @property
    def loglik(self) -> float | None:
        """The log-likelihood with all its constants, and without the prior; None if the loss is no likelihood."""
        return self._sample.loglik.value

    @property
    def residuals(self) -> Array:
        """The response minus its fitted mean, for the rows that were used."""
        residuals = self._sample.residuals.value
        if residuals is None:
            raise needs_compute("The residuals cannot be held")
        return residuals

    @property
    def aic(self) -> float | None:
        """``2 n_params - 2 loglik``; None where either is."""
        return self._criterion(2.0)

    @property
    def bic(self) -> float | None:
        """``n_params log(n_obs) - 2 loglik``, where a frequency weight counts as that many rows."""
        return self._criterion(float(np.log(self._sample.size)))

    @property
    def deviance(self) -> float | None:
        """As R's: for least squares, the weighted sum of squared residuals. None for a robust or a censored fit."""
        return self._sample.goodness.value.deviance

    @property
    def dispersion(self) -> float | None:
        """Pearson's statistic over the residual degrees of freedom; near 1 if the model's variance is right."""
        rows = self._sample
        if rows.goodness.value.pearson is None:
            return None
        if rows.n_estimated is not None:
            df = rows.size - rows.n_estimated
        elif (law := self._inference.law) is not None and not law.is_shrunk:
            df = law.residual_df
        else:
            df = rows.size - np.count_nonzero(self.params)  # a lasso's (Zou, Hastie and Tibshirani, 2007)
        return rows.goodness.value.pearson / df if df > 0 else None

    @property
    def r_squared(self) -> float | None:
        """The share of the deviance that the coefficients explain: R² for least squares, and McFadden's for classes."""
        return self._sample.goodness.value.r_squared

    @property
    def assumptions(self) -> dict[str, HypothesisTest]:
        """Tests of what the model assumes and no interval can repair, such as the noise law of a censored response."""
        return {check.assumption: check.test for check in self._sample.checks.value}

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The mean response at new rows: a probability for logistic fits, a rate for Poisson ones.

        With several classes or quantiles, there is a column for each.

        Parameters
        ----------
        X : array or frame
            A frame's columns match by name, and a formula is evaluated on it.
        offset : array, float or str, optional
            Needed if the model has an offset, unless that was given as a column's name.
        """
        return self._means.at(self._inference.params, *self._read(X, offset))

    def to_frame(self, level: float = 0.95, *, tests: bool = False, exp: bool = False) -> pd.DataFrame:
        """The coefficient table: ``estimate``, ``stderr``, and the interval from ``low`` to ``high``.

        Parameters
        ----------
        level : float
            The intervals' confidence level.
        tests : bool
            Add ``statistic`` (t or z) and the two-sided ``p_value`` for a coefficient of 0. The p-value is below
            ``1 - level`` just where the interval leaves 0 out.
        exp : bool
            Show odds or rate ratios: the exponentials of the estimate and its limits, with the delta method's error.

        Warns
        -----
        AccuracyWarning
            If the data plainly contradict one of the model's `assumptions`.
        """
        table = self._coefficients(slice(None), _level(level), tests)
        for check in self._sample.checks.value:
            if check.fails:
                warnings.warn(check.warning, AccuracyWarning, stacklevel=2)
        if exp:
            with np.errstate(over="ignore"):
                table[["estimate", "low", "high"]] = np.exp(table[["estimate", "low", "high"]])
            table["stderr"] *= table["estimate"]
        return table

    def prediction(self, X: Any, level: float = 0.95, *, offset: Any = None) -> pd.DataFrame:
        """The ``mean`` at new rows, with its ``low`` and ``high``; and ``new_low`` and ``new_high`` for a new response.

        The new response has the fitted rows' mean weight. With several classes or quantiles, each row of `X` has a
        line for each of them, and there is no interval for a new response.

        Examples
        --------
        >>> import cvxstat as cs
        >>> fit = cs.regression("y ~ x", {"x": range(8), "y": [1, 2, 2, 4, 4, 6, 8, 8]}, errors="model").solve()
        >>> fit.prediction({"x": [10]}).round(2)
            mean   low   high  new_low  new_high
        0  11.42  9.71  13.12     9.07     13.76
        """
        level = _level(level)
        matrix, shift = self._read(X, offset)
        index = pandas_index(X)
        index = pd.RangeIndex(len(matrix)) if index is None else index
        table = self._mean_intervals(matrix, shift, level)
        if self._responses is not None:
            lines = pd.MultiIndex.from_product([index.to_flat_index(), self._responses])
            return pd.DataFrame({name: values.ravel() for name, values in table.items()}, lines)
        law = self._inference.law
        if law is None:
            return pd.DataFrame(table | {"new_low": np.nan, "new_high": np.nan}, index)
        dispersion = law.dispersion / self._sample.mean_weight if np.isfinite(law.dispersion_df) else law.dispersion
        scatter = Scatter(dispersion, law.dispersion_df, self.scale, lambda: self._sample.residuals.value)
        return pd.DataFrame(table | new_responses(table, self._likelihood.response_quantile, scatter, level), index)

    def margins(self, variables: str | Sequence[str] | None = None, level: float = 0.95) -> pd.DataFrame:
        """Average marginal effects on the mean response, with the columns of ``to_frame(tests=True)``.

        A number's effect is the slope of the mean in it, through every term that holds it. A factor has a line for
        each level but the first, with the difference from that one. Both are weighted averages over the fitted rows.

        Parameters
        ----------
        variables : str or list of str, optional
            By default, all of the model's.

        Examples
        --------
        >>> import cvxstat as cs
        >>> fit = cs.regression("y ~ x + I(x**2)", {"x": range(7), "y": [0, 1, 5, 9, 15, 26, 36]}).solve()
        >>> fit.margins()[["estimate", "stderr"]].round(2)
           estimate  stderr
        x       6.0     0.1
        """
        level = _level(level)
        self._require_rows("margins")
        if not self._is_linear:
            self._require_no_effects("a marginal effect on this mean")
        chosen = self._columns.covariate_names if variables is None else np.atleast_1d(variables).tolist()
        weights = np.broadcast_to(self._sample.weights, self.n_obs)
        margins = Margins(self._columns, self._means, weights / weights.sum(), self._sample.offset)
        point, move = self._inference.expansion()
        effects = [effect for name in chosen for effect in margins.effects(name, point)]
        if not effects:
            raise InputError("The model has no variables, so it has no marginal effects.")
        labels, values, gradients = zip(*effects, strict=True)
        values = np.concatenate(values)
        gradients = np.vstack(gradients)
        estimates = values
        if point is not self._inference.params:
            estimates = np.concatenate([one[1] for name in chosen for one in margins.effects(name, self.params)])
        found = self._inference.of_functions(gradients, estimates, values + gradients @ move, level, self._is_linear)
        index = pd.Index(labels) if self._responses is None else pd.MultiIndex.from_product([labels, self._responses])
        return _frame(estimates, found, index, tests=True)

    def test(self, hypothesis: Any) -> HypothesisTest:
        """Wald's test of linear equations in the parameters, with the table's covariance.

        Parameters
        ----------
        hypothesis : str, or a pair (R, q)
            Equations such as ``"a = 0, b - c = 1"``, or ``R @ params = q``. The name of a term, such as a factor or a
            spline, says that all its coefficients are 0. With several classes, write ``"x[label]"``.

        Examples
        --------
        >>> import cvxstat as cs
        >>> fit = cs.regression("y ~ x", {"x": range(8), "y": [1, 2, 2, 4, 4, 6, 8, 8]}, errors="model").solve()
        >>> fit.test("x = 1, Intercept = 1")
        HypothesisTest(statistic=0.4839, p_value=0.6385, df=(2, 6))
        """
        size = len(self._inference.params)
        if isinstance(hypothesis, str) and (columns := self._columns.positions(hypothesis)):
            positions = np.arange(size - self.coef.size, size).reshape(self.coef.shape)[columns].ravel()
            return self._inference.test(1.0 * (positions[:, None] == np.arange(size)), np.zeros(len(positions)))
        return self._inference.test(*read_hypothesis(hypothesis, flat_labels(self._index)))

    def test_constraint(self, name: str) -> HypothesisTest:
        """Whether the data contradict a constraint, which may be an inequality. Other equalities are taken as true.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.regression("y ~ x", {"x": range(8), "y": [1, 2, 2, 4, 4, 6, 8, 8]}, errors="model")
        >>> problem.subject_to(gentle=lambda b: b <= 0.8).solve().test_constraint("gentle")
        HypothesisTest(statistic=7.831, p_value=0.01562, df=(1, 6))
        """
        return self._inference.test_constraint(name)

    @property
    def _means(self) -> Means:
        return Means(self._likelihood, self.coef.shape, self.thresholds is not None)

    @property
    def _responses(self) -> Sequence[Hashable] | None:
        """The labels of the columns of `predict`, if it has any."""
        return self._outputs if self.thresholds is None else self.classes

    @property
    def _is_linear(self) -> bool:
        """Whether the mean is η itself."""
        probe = np.full((1, *self.coef.shape[1:]), -2.0)
        return self.thresholds is None and np.array_equal(self._likelihood.predict(probe, np.zeros(0)), probe)

    @cached_property
    def _index(self) -> pd.Index:
        if self.thresholds is not None:
            return pd.Index([*(f"{below}|{above}" for below, above in pairwise(self.classes or ())), *self.names])
        names = self._columns.with_intercept
        return pd.Index(names) if self._outputs is None else pd.MultiIndex.from_product([names, self._outputs])

    def _criterion(self, price: float) -> float | None:
        return None if self.loglik is None or self.n_params is None else price * self.n_params - 2 * self.loglik

    def _read(self, X: Any, offset: Any) -> tuple[Matrix, Weights]:
        """The model matrix of new rows, and the part of their η that has no coefficient."""
        X = collected(X)
        matrix, shift = self._columns.read(X, offset)
        return matrix, shift + self._absorbed.at(self._columns.read_absorbed(X))

    def _require_no_effects(self, purpose: str) -> None:
        if self._absorbed.values:
            raise InputError(
                f"Absorbed effects have no standard errors, which {purpose} needs. Write the factors as C(...) terms."
            )

    def _require_rows(self, purpose: str) -> None:
        if self._columns.fitted is None:
            raise InputError(
                f"This fit does not hold its rows, which {purpose} needs. A large fit leaves them behind when it is "
                "pickled, and Dask data must be computed first."
            )

    def _mean_intervals(self, X: Matrix, offset: Weights, level: float) -> dict[str, Array]:
        self._require_no_effects("an interval for the mean")
        if self._responses is None:
            return single_means(self._inference, self._means, X, offset, level)
        return several_means(self._inference, self._means, X, offset, level, are_probabilities=not self._is_linear)

    def _coefficients(self, chosen: Array | slice, level: float, tests: bool) -> pd.DataFrame:
        found = self._inference.of_contrasts(self._inference.unit_contrasts()[chosen], level)
        return _frame(self.params[chosen], found, self._index[chosen], tests)

    @property
    def _is_quick(self) -> bool:
        return len(self._inference.params) <= QUICK

    def _facts(self) -> dict[str, Any]:
        is_binary = self.classes is not None and self._responses is None
        law = self._inference.law if self._is_quick else None
        return {
            "rows": f"{self.n_obs} ({self.n_dropped} dropped)" if self.n_dropped else self.n_obs,
            "probability of": f"{self.classes[1]!r} against {self.classes[0]!r}"
            if self.classes and is_binary
            else None,
            **self._absorbed.facts,
            "scale": self.scale,
            "theta": self.theta,
            "log-likelihood": self.loglik,
            "AIC": self.aic,
            "BIC": self.bic,
            "deviance": None if self._likelihood.is_additive else self.deviance,
            "dispersion": None if self._likelihood.is_additive or not self._is_quick else self.dispersion,
            "R²": self.r_squared,
            "standard errors": law and law.label,
            **{f"test of {name}": f"p = {test.p_value:.2g}" for name, test in self.assumptions.items()},
        }

    def _table(self) -> pd.DataFrame:
        params = self.params
        chosen = np.argsort(params == 0, kind="stable")[:MOST_ROWS] if len(params) > MOST_ROWS else slice(None)
        if not self._is_quick:
            return pd.DataFrame({"estimate": params[chosen]}, self._index[chosen])
        table = self._coefficients(chosen, 0.95, tests=True)
        is_reference = (table["estimate"] == 0) & (table["stderr"] == 0) & (self._outputs is not None)
        return table[~is_reference]

    def _notes(self) -> tuple[str, ...]:
        params = self.params
        notes = ["The answer is not certified."] * (self.status == "inaccurate")
        notes += ["The counts show no overdispersion, so this is the Poisson fit."] * (self.theta == np.inf)
        notes += [check.warning for check in self._sample.checks.value if check.fails]
        if len(params) > MOST_ROWS:
            notes.append(
                f"These are {MOST_ROWS} of {len(params):,} parameters, of which {np.count_nonzero(params):,} are not 0 "
                "and come first. to_frame() has them all, with their intervals."
            )
        return (*notes, *(self._inference.notes if self._is_quick else ()))


def flat_labels(index: pd.Index) -> list[str]:
    """A table's labels as text, such as ``x[label]`` for a column and a class."""
    return [f"{name}[{label}]" for name, label in index] if index.nlevels > 1 else list(index)


def _level(level: Any) -> float:
    return number(level, "level", 0, 1)


def _frame(estimates: Array, found: Intervals, index: pd.Index, tests: bool) -> pd.DataFrame:
    table = {"estimate": estimates, "stderr": found.stderr, "low": found.low, "high": found.high}
    return pd.DataFrame(table | ({"statistic": found.statistic, "p_value": found.p_value} if tests else {}), index)
