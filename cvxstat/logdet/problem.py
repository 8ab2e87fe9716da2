"""The problem that `covariance` returns."""

import copy
from dataclasses import replace
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.constraints import Prices
from cvxstat.core.arguments import count, generator, number
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats, Mask, Seed
from cvxstat.data.variables import NamedVariable
from cvxstat.logdet.certificate import Verdict, judge_given
from cvxstat.logdet.existence.indefinite import IndefiniteError, definite_shift
from cvxstat.logdet.factories.sample import SampleMoments, without_noise
from cvxstat.logdet.model import CovarianceModel
from cvxstat.logdet.path import CovariancePath, PenalisedCovariance, default_grid
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.result import CovarianceFit
from cvxstat.logdet.routes.default import estimate
from cvxstat.logdet.signs import Signs
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.path import read_strengths
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Run


class CovarianceProblem(Problem[CovarianceFit]):
    """A covariance estimate, as `covariance` returns it.

    Constraints receive the symmetric precision ``S``, whose entries ``S["a", "b"]`` can be selected by name.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.covariance({"a": [1, 2, 3, 4], "b": [4, 2, 3, 1]})
    >>> problem.subject_to(alike=lambda S: S["a", "b"] <= 0).solve().covariance.round(6)
    array([[1.25, 0.  ],
           [0.  , 1.25]])
    """

    def __init__(
        self, sample: SampleMoments, level: float, weights: Floats | None, zeros: Mask, spectrum: SpectralBounds
    ) -> None:
        super().__init__(sample.Y.size)
        self._sample = sample
        self._level = level
        self._weights = weights
        self._zeros = zeros
        self._spectrum = spectrum
        self._start: Floats | None = None

    def _penalty(self, level: float) -> Floats:
        return level * (1 - np.eye(len(self._zeros)) if self._weights is None else self._weights)

    def _variables(self) -> tuple[cp.Variable, ...]:
        names = self._sample.columns.names
        return (NamedVariable(self._zeros.shape, "precision", [names, names], symmetric=True),)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (S,) = variables
        penalty = np.triu(self._penalty(self._level))
        objective = cp.sum(cp.multiply(self._solved_covariance(Run(progress=False)), S)) - cp.log_det(S)
        if penalty.any():
            objective += 2 * penalty[penalty > 0] @ cp.abs(S[np.nonzero(penalty)])
        constraints = [S[np.nonzero(np.triu(self._zeros))] == 0] if self._zeros.any() else []
        return objective, constraints + self._spectrum.constrain(S)

    def _describe(self) -> str:
        parts = [f"{len(self._zeros)} variables"]
        if self._level:
            parts.append(f"l1={self._level:g}" if self._weights is None else "weighted l1")
        if self._zeros.any():
            parts.append(f"{self._zeros.sum() // 2} known zeros")
        return ", ".join(parts + self._spectrum.given)

    def _solve(self, run: Run) -> CovarianceFit:
        model, signs, shift = self._for_routes(run)
        verdict, method = estimate(model, signs, self._sample.columns, run, self._start)
        verdict = replace(verdict, misfit=verdict.misfit - float(np.sum(shift * verdict.proposal.precision)))
        return self._fit(verdict, run.conclude(verdict.certificate, method, signs.prices(verdict)))

    def _certify(self, point: Any, run: Run) -> CovarianceFit:
        S = np.array(self._sample.columns.matrix(point, "point"))
        slopes = Slopes.symmetric(self._penalty(self._level))
        model = CovarianceModel(self._solved_covariance(run), slopes, self._spectrum, constraints=self._constraints)
        verdict = judge_given(model, self._zeros, S, self._solve(run).dual_value)
        prices = Prices(auxiliary=verdict.evaluation.auxiliary)
        return self._fit(verdict, run.conclude(verdict.certificate, GIVEN_POINT, prices))

    def _for_routes(self, run: Run) -> tuple[CovarianceModel, Signs, Floats | float]:
        """The model, its sign constraints, and the part of the penalty that was moved into an indefinite Y."""
        Y = self._sample.Y
        is_indefinite = self._sample.is_indefinite
        penalty = Slopes.symmetric(np.where(self._zeros, np.inf, self._penalty(self._level)))
        signs = Signs(self._constraints, penalty)
        shift = definite_shift(Y, signs.slopes, run) if is_indefinite else None
        if shift is not None:
            Y = Y + shift
            is_indefinite = False
            signs = Signs(self._constraints, penalty.less(shift))
        if is_indefinite and not (self._spectrum.has_floor or run.expired):
            if (Y := without_noise(Y)) is None:
                raise IndefiniteError.of(self._sample.Y, self._sample.columns)
            is_indefinite = False
        model = CovarianceModel(Y, signs.slopes, self._spectrum, signs.rest, self._constraints, is_indefinite)
        return model, signs, 0.0 if shift is None else shift

    def _solved_covariance(self, run: Run) -> Floats:
        """Y as it was given, unless its rounding noise alone would leave the problem without an optimum."""
        if not self._sample.is_indefinite or without_noise(self._sample.Y) is None:
            return self._sample.Y
        model, _, shift = self._for_routes(run)
        return model.Y - shift

    def _fit(self, verdict: Verdict, conclusion: dict[str, Any]) -> CovarianceFit:
        sample = self._sample
        row_loss = (verdict.misfit + len(sample.Y) * np.log(2 * np.pi)) / 2
        return CovarianceFit(
            **conclusion,
            covariance=verdict.covariance,
            precision=verdict.proposal.precision,
            mean=None if sample.mean is None else sample.mean.copy(),
            n_obs=sample.n_obs,
            loglik=None if sample.n_obs is None else float(-sample.n_obs * row_loss),
            _columns=sample.columns,
        )

    def path(
        self,
        l1: Any = None,
        *,
        cv: int = 5,
        rng: Seed = 0,
        n_jobs: int | None = None,
        gamma: float | None = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> CovariancePath:
        """Solve for several penalties, from the largest down, each from the answer before it and each certified.

        The path's `best` has the greatest held-out likelihood. With only a ``sample_cov``, the folds are made of random
        rows that have exactly that covariance.

        Parameters
        ----------
        l1 : sequence of float, optional
            Each replaces the problem's own penalty, or multiplies its matrix of weights. By default, 20 values from
            the least that leaves no edge in the unconstrained estimate, down to a hundredth of it. There are more if
            the columns' scales differ widely, or if the last is the best.
        cv : int
            The number of folds.
        rng : int or numpy.random.Generator
            Decides the folds.
        n_jobs : int, optional
            joblib's workers for the folds. The answer does not depend on their number.
        gamma : float, optional
            Choose `best` by the extended BIC with this γ instead. That gives fewer edges, and a worse covariance.
        tol, time_limit
            As in `solve`, for each point.
        progress : bool, optional
            Whether to show a bar. By default, only on long runs in a terminal or notebook.

        Examples
        --------
        >>> import cvxstat as cs
        >>> Y = [[1.0, 0.6, 0.36], [0.6, 1.0, 0.6], [0.36, 0.6, 1.0]]
        >>> path = cs.covariance(sample_cov=Y, n_obs=50).path(l1=[0.7, 0.4, 0.25])
        >>> [len(fit.edges) for fit in path], path.best_l1
        ([0, 2, 2], 0.25)
        """
        if self._sample.n_obs is None:
            raise InputError("A path needs n_obs, to choose among its penalties. Pass it with sample_cov.")
        model = PenalisedCovariance(
            restate=self._restated,
            sample=self._sample,
            cv=count(cv, "cv", 2),
            seed=int(generator(rng).integers(2**63)),
            gamma=None if gamma is None else number(gamma, "gamma", 0, closed=True),
            tol=tol,
            time_limit=time_limit,
        )
        weights = self._penalty(1.0) * ~self._zeros
        levels = default_grid(self._sample.Y, weights) if l1 is None else read_strengths(l1, "l1")
        return CovariancePath(model, levels, is_default=l1 is None, n_jobs=n_jobs, progress=progress)

    def _restated(self, sample: SampleMoments, level: float, start: Floats | None) -> Self:
        problem = copy.copy(self)
        problem._sample = sample
        problem._level = level
        problem._start = start
        return problem
