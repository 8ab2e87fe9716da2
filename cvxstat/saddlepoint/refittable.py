"""What approximate maximum likelihood and total least squares share: intervals and a bootstrap, by fitting again."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol, Self, TypeVar

import cvxpy as cp
import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats, Indices, Seed
from cvxstat.data.model_data import ModelData
from cvxstat.inference.assumptions.check import Check
from cvxstat.inference.evidence.arrays import ArrayEvidence
from cvxstat.inference.evidence.base import Errors, read_errors
from cvxstat.inference.fit import Fit
from cvxstat.inference.inference import Inference
from cvxstat.inference.intervals.bootstrap import Bootstrap, Resample, bootstrap
from cvxstat.inference.intervals.region import as_constraints, equalities, has_inequalities
from cvxstat.inference.intervals.resampling import NO_ESTIMATE, Resampler, attempted
from cvxstat.inference.sample import Later, Sample
from cvxstat.linalg.arrays import Selection
from cvxstat.problems.problem import Solvable
from cvxstat.problems.run import Conclusion, Run
from cvxstat.rows.layout import Layout

Result = TypeVar("Result", bound=Fit)
WeightType = Literal["frequency"] | None


@dataclass(frozen=True)
class InferenceOptions:
    """The arguments `errors` and `weight_type`."""

    errors: Errors | None
    are_frequencies: bool

    @classmethod
    def read(cls, errors: Errors | None, weight_type: WeightType) -> Self:
        return cls(read_errors(errors), choice(weight_type, "weight_type", (None, "frequency")) == "frequency")


@dataclass(frozen=True, kw_only=True, eq=False)
class CountedEvidence(ArrayEvidence):
    """Evidence whose rows may stand for several each. `row_scores` and `design` cover all the copies."""

    frequencies: Floats | None = None

    @property
    def counts(self) -> Floats | None:
        return self.frequencies

    def pearson(self) -> float:
        if self.frequencies is None:
            return super().pearson()
        single = replace(self, row_scores=self.row_scores / np.sqrt(self.frequencies)[:, None], frequencies=None)
        return single.pearson() * self.sample_size / self.n_rows

    def scores(self, rows: Selection) -> Floats:
        return super().scores(rows) / (1.0 if self.frequencies is None else self.frequencies[rows, None])

    def roots(self, rows: Selection) -> Floats:
        return super().roots(rows) / (1.0 if self.frequencies is None else np.sqrt(self.frequencies[rows, None]))


class PointEstimate(Protocol):
    """Where a route ended. `error` is what its status is judged by."""

    @property
    def params(self) -> Floats: ...

    @property
    def error(self) -> float: ...

    def evidence(self) -> CountedEvidence: ...


class Refittable(Solvable[Result]):
    """A regression that can be fitted again: without its inequalities, or on other rows."""

    def __init__(self, data: ModelData, options: InferenceOptions) -> None:
        self._data = data
        self._options = options
        super().__init__(len(data.columns.with_intercept))

    @abstractmethod
    def _estimate(self, run: Run) -> PointEstimate: ...

    def _on(self, data: ModelData) -> Self:
        """The same problem on other rows."""
        problem = copy.copy(self)
        problem._data = data
        return problem

    @property
    def _is_shrunk(self) -> bool:
        """Whether it has a prior that is not Gaussian."""
        return False

    def _relaxed(self, known: ConicForm) -> Self:
        """The problem under these equalities alone, and with no prior but a Gaussian one."""
        problem = copy.copy(self)
        problem._constraints = as_constraints(known)
        return problem

    def _variables(self) -> tuple[cp.Variable, ...]:
        return self._data.columns.variables()

    def _residuals(self, params: Floats) -> Floats:
        first = int(self._data.columns.has_intercept)
        return self._data.y - params[:first].sum() - self._data.X.times(params[first:])

    @property
    def _sample_size(self) -> float:
        weights = self._data.weights
        return float(np.sum(weights)) if self._options.are_frequencies and weights is not None else len(self._data.y)

    def _fit(
        self,
        estimate: PointEstimate,
        tol: float,
        conclusion: Conclusion,
        scale: float | None,
        n_params: int | None,
        loglik: float | None = None,
        checks: Callable[[], tuple[Check, ...]] = tuple,
    ) -> Fit:
        data = self._data
        params = estimate.params
        first = int(data.columns.has_intercept)
        order = Layout.single(np.zeros(len(params) - first), data.columns.has_intercept).order
        source = partial(self._evidence, estimate, tol)
        sample = Sample(
            self._sample_size,
            Later.known(self._residuals(params)),
            Later.known(loglik),
            weights=1.0 if data.weights is None else data.weights,
            entries=data.X.stored,
            counts_rows=self._options.are_frequencies,
            clusters=data.clusters,
            are_rows_fixed=self._options.errors == "model",
            checks=Later(checks),
        )
        return Fit(
            **conclusion,
            coef=params[first:].copy(),
            intercept=float(params[0]) if first else 0.0,
            n_obs=len(data.y),
            n_dropped=data.n_dropped,
            _scale=Later.known(scale),
            _n_params=n_params,
            _columns=data.columns,
            _points=data.points,
            _details=Later.known((Inference(params, source, self._constraints, order, estimate.error <= tol), sample)),
        )

    def _evidence(self, estimate: PointEstimate, tol: float, known: ConicForm, is_held: bool) -> ArrayEvidence:
        """The loss is not quadratic, so an estimate that was held or shrunk is fitted again without that.

        Where only the inequalities or the prior identify the model, the layer takes one Newton step instead.
        """
        is_stationary = not is_held and not self._is_shrunk
        if not is_stationary and not isinstance(free := self._relaxed(known)._certified(tol), str):
            estimate = free
            is_stationary = True
        evidence = estimate.evidence()
        errors = self._options.errors or (None if self._data.clusters or self._data.sampling else evidence.errors)
        frequencies = self._data.weights if self._options.are_frequencies else None
        size = len(self._data.y) if frequencies is None else frequencies.sum()
        return replace(
            evidence,
            params=estimate.params,
            errors=errors,
            clusters=self._data.clusters,
            sampling=self._data.sampling,
            frequencies=frequencies,
            df=np.inf if errors == "model" else size - len(estimate.params) + known.rows,
            is_shrunk=self._is_shrunk,
            is_stationary=is_stationary,
        )

    def _certified(self, tol: float) -> PointEstimate | str:
        """The estimate, or why there is none."""
        solve = partial(self._estimate, Run(tol=tol, progress=False))
        return attempted(solve, lambda estimate: estimate.error <= tol)

    def _params(self, tol: float) -> Floats | str:
        estimate = self._certified(tol)
        return estimate if isinstance(estimate, str) else estimate.params

    def bootstrap(
        self,
        n: int = 1000,
        *,
        rng: Seed = None,
        n_jobs: int | None = None,
        tol: float = 1e-6,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit on rows drawn with replacement, under the same constraints and prior.

        Clusters are drawn whole. Frequency weights are drawn as the observations that they count, and other weights
        stay with their rows. The density within cells and bands is estimated anew each time, and the intervals add
        the uncertainty about it that no resample shows.

        Parameters
        ----------
        n : int
            The number of resamples.
        rng, n_jobs, tol, progress
            As in the bootstrap of `regression`.

        Warns
        -----
        AccuracyWarning
            If some resamples had no estimate that met `tol`. The result counts them.

        Examples
        --------
        >>> import cvxstat as cs
        >>> H, y = list(range(10)), [0.3, 1.8, 4.4, 5.7, 8.2, 10.5, 11.6, 14.1, 15.8, 18.3]
        >>> result = cs.total_least_squares(H, y, variance_ratio=1).bootstrap(100, rng=0)
        >>> result.samples.shape, result.to_frame().loc["x0", ["low", "high"]].round(1).tolist()
        ((100, 2), [1.9, 2.1])
        """
        fit = self.solve(tol=tol, progress=False)
        form = self._constraints.form.without_idle_rows()
        relaxed = self._relaxed(equalities(form)) if has_inequalities(form) or self._is_shrunk else None
        centre = fit.params if relaxed is None else relaxed._params(tol)
        data = self._data
        frequencies = data.weights if self._options.are_frequencies else None
        resampler = Resampler.of(len(data.y), data.clusters, data.sampling, frequencies)
        if isinstance(centre, str):
            centre = relaxed = None
        refit = partial(self._resample, relaxed, tol)
        return bootstrap(fit, resampler, refit, n, centre=centre, rng=rng, n_jobs=n_jobs, progress=progress)

    def _resample(self, relaxed: Self | None, tol: float, rows: Indices, frequencies: Floats | None) -> Resample:
        data = self._data.take(rows)
        data = data if frequencies is None else replace(data, weights=frequencies)
        try:
            params = self._on(data)._params(tol)
            return Resample(params, params if relaxed is None else relaxed._on(data)._params(tol))
        except InputError:  # such as too few occupied bands
            return Resample(NO_ESTIMATE, NO_ESTIMATE)
