"""The problem that every linear factory returns."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.constraints import ConstraintFunction
from cvxstat.conic.modeling.expressions import Values
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.core.errors import InputError
from cvxstat.core.types import Seed
from cvxstat.data.shapes.shape import Shape
from cvxstat.inference.fit import Fit
from cvxstat.inference.intervals.bootstrap import Bootstrap, bootstrap
from cvxstat.linear.checking import Estimate
from cvxstat.linear.dual import dual
from cvxstat.linear.estimate import at_outer_parameters, estimate
from cvxstat.linear.given_point import judged, read_variables
from cvxstat.linear.model import Model
from cvxstat.linear.parameters import with_parameters_read
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.refits.path import PenalisedRegression, splits_of
from cvxstat.linear.refits.resampling import Resampling
from cvxstat.linear.refits.strengths import default_strengths
from cvxstat.linear.reporting.presentation import Presentation
from cvxstat.linear.result import fit_of
from cvxstat.linear.textbook.mathematics import mathematics
from cvxstat.linear.textbook.primal import primal
from cvxstat.problems.folds import Splitter
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.path import Path, read_strengths
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import Run


class LinearProblem(Problem[Fit]):
    """A regression, as `regression`, `glm` and the other linear factories return it.

    Constraints receive the coefficients ``b``, without the intercept. ``b["name"]`` and ``b[["a", "b"]]`` select by
    column, and ``b["Intercept"]`` reaches the intercept.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.regression("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})
    >>> problem.subject_to(origin=lambda b: b["Intercept"] == 0).solve().coef.round(9)
    array([2.6])
    """

    def __init__(self, model: Model, presentation: Presentation) -> None:
        super().__init__(model.layout.n_variables)
        self._linear_model = model
        self._presentation = presentation
        self._penalty_parameters: Values = {}

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names, without the intercept, as constraints and priors select them."""
        columns = self._linear_model.columns
        return columns.names[: columns.n_ordinary]

    def subject_to(
        self, mapping: Mapping[str, ConstraintFunction] | None = None, /, **named: ConstraintFunction
    ) -> Self:
        problem = super().subject_to(mapping, **named)
        shapes = [one for one in (*(mapping or {}).values(), *named.values()) if isinstance(one, Shape)]
        problem._presentation = replace(self._presentation, shapes=(*self._presentation.shapes, *shapes))
        return problem

    def _variables(self) -> tuple[cp.Variable, ...]:
        return self._presentation.variables()

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        return primal(self._at_strengths(), variables)

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        return dual(self._at_strengths(), multipliers)

    def _mathematics(self, slope: str) -> Mathematics | None:
        return mathematics(self._linear_model, slope, self._presentation.mixing is not None)

    def _at_strengths(self, reopened: bool = False) -> Model:
        """The model with the strengths of its smooth and pooled terms chosen, as `solve` would choose them."""
        model = self._linear_model
        if not model.has_open_strengths:
            return model
        with np.errstate(all="ignore"):
            prepared, _, _ = at_outer_parameters(Prepared.of(model, self._constraints), None, Run(progress=False))
        return model.with_terms_of(prepared.model, True) if reopened else prepared.model

    def _describe(self) -> str:
        rows = len(self._linear_model.observations)
        return f"{self._presentation.description}, {rows} rows, {len(self._linear_model.columns.names)} columns"

    def _snapshot(self) -> Self:
        problem = super()._snapshot()
        model, values = with_parameters_read(self._linear_model)
        if model is not self._linear_model:
            problem = copy.copy(problem)
            problem._linear_model = model
            problem._penalty_parameters = values
        return problem

    def _fit(self, found: Estimate, run: Run) -> Fit:
        fit = fit_of(found, self._presentation, run)
        if not self._penalty_parameters:
            return fit
        return replace(fit, _auxiliary={**fit._auxiliary, **self._penalty_parameters})

    def _estimate(self, run: Run) -> Estimate:
        return estimate(Prepared.of(self._linear_model, self._constraints, run), run)

    def _solve(self, run: Run) -> Fit:
        return self._fit(self._estimate(run), run)

    def _certify(self, point: Any, run: Run) -> Fit:
        variables = read_variables(point, self._linear_model)
        return self._fit(judged(variables, self._estimate(run)), run)

    def path(
        self,
        strengths: Any = None,
        *,
        cv: int | Splitter = 5,
        rng: Seed = 0,
        n_jobs: int | None = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> Path[Fit]:
        """Fit with the prior's penalty multiplied by each of several strengths, and choose among them.

        Each fit minimises ``loss + strength * penalty`` under the constraints, and has its own certificate.

        Parameters
        ----------
        strengths : sequence of float, optional
            By default 100, falling geometrically from one at which the penalty all but hides the data.
        cv : int or scikit-learn splitter
            The number of folds by which ``best`` is chosen. Clusters stay whole, and classes are spread evenly.
            A splitter, such as ``TimeSeriesSplit()``, gets the rows in order, and the clusters as its groups.
        rng : int or numpy.random.Generator
            Deals the rows into folds. The same seed gives the same answer for any `n_jobs`.
        n_jobs : int, optional
            Workers for the folds, as in joblib: -1 is all.
        tol, time_limit, progress
            As in `solve`. The time limit is for each fit.

        Examples
        --------
        >>> import numpy as np
        >>> import cvxstat as cs
        >>> laws = {"noise": cs.Gaussian(scale=1), "prior": cs.Laplace(scale=1)}
        >>> lasso = cs.regression(np.eye(3), [5, 3, 1], intercept=False, **laws)
        >>> [fit.coef.round(9).tolist() for fit in lasso.path([4, 2])]
        [[1.0, 0.0, 0.0], [3.0, 1.0, 0.0]]
        """
        problem = self._snapshot()
        model = problem._linear_model
        if not model.stated_priors:
            raise InputError("A path varies the prior's strength, so it needs one, such as prior=Laplace(scale=1).")
        data = model.observations.in_memory("A path cannot be cross-validated")
        Run(tol=tol, time_limit=time_limit)  # checks them before any work is done
        splits = splits_of(cv, rng, data, self._presentation)
        model = problem._at_strengths(reopened=True)
        prepared = Prepared.of(model, problem._constraints)
        fits = PenalisedRegression(
            model, prepared.restrictions, self._presentation, splits, tol, time_limit, [prepared]
        )
        grid = default_strengths(prepared, tol) if strengths is None else read_strengths(strengths, "strengths")
        return Path(fits, grid, is_default=strengths is None, n_jobs=n_jobs, progress=progress)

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
        stay with their rows. Rows with correlated noise are drawn after they are decorrelated. The intervals hold
        under inequalities and priors too; see `Bootstrap`.

        Parameters
        ----------
        n : int
            The number of resamples.
        rng : int or numpy.random.Generator, optional
            The same seed gives the same answer for any `n_jobs` and any joblib backend.
        n_jobs : int, optional
            Workers, as in joblib: -1 is all.
        tol : float
            As in `solve`. Every resample is certified.
        progress : bool, optional
            Whether to show a bar. By default, only on long runs in a terminal or notebook.

        Warns
        -----
        AccuracyWarning
            If some resamples had no certified estimate. The result counts them.

        Examples
        --------
        >>> import cvxstat as cs
        >>> y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]
        >>> cs.regression("y ~ 1", {"y": y}, noise=cs.Laplace()).bootstrap(200, rng=0).to_frame().round(1)
                   estimate  stderr  low  high
        Intercept       4.0     1.0  1.6   5.2
        """
        self._linear_model.observations.in_memory("Rows cannot be resampled")
        problem = self._snapshot()
        with Run(tol=tol, progress=False) as run:
            found = problem._estimate(run)
            fit = problem._fit(found, run)
        task = Resampling.of(problem._linear_model, found, self._presentation, tol)
        return bootstrap(fit, task.resampler, task, n, centre=task.centre, rng=rng, n_jobs=n_jobs, progress=progress)
