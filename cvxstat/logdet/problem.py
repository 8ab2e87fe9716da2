"""The problem that `covariance` returns."""

import copy
from dataclasses import replace
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxstat.conic.constraints import Prices
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.conic.modeling.naming import Named
from cvxstat.core.arguments import choice, count, generator, number
from cvxstat.core.errors import InputError
from cvxstat.core.parallel import workers
from cvxstat.core.types import Floats, Mask, Seed
from cvxstat.data.variables import NamedVariable
from cvxstat.logdet.certificate import Verdict, judge_given
from cvxstat.logdet.dual import lagrange_dual, mathematics
from cvxstat.logdet.existence.indefinite import IndefiniteError, definite_shift
from cvxstat.logdet.existence.unbounded import require_enough_rows, require_seen_together
from cvxstat.logdet.factories.sample import SampleMoments, without_noise
from cvxstat.logdet.incomplete import IncompleteRows
from cvxstat.logdet.matrices import semidefinite_root
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.logdet.path import CovariancePath, PenalisedCovariance, default_grid, search_latent
from cvxstat.logdet.penalty import Slopes
from cvxstat.logdet.result import CovarianceFit
from cvxstat.logdet.routes.default import estimate
from cvxstat.logdet.routes.expectation import expectation_maximisation
from cvxstat.logdet.signs import Signs
from cvxstat.logdet.spectrum import SpectralBounds
from cvxstat.problems.folds import Splitter
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.path import read_strengths
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Conclusion, Run


class CovarianceProblem(Problem[CovarianceFit]):
    """A covariance estimate, as `covariance` returns it.

    Constraints receive the symmetric precision ``S``, whose entries ``S["a", "b"]`` can be selected by name. With
    ``latent`` that is the whole precision, and `certify` also takes the pair ``(sparse, low_rank)``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.covariance({"a": [1, 2, 3, 4], "b": [4, 2, 3, 1]})
    >>> problem.subject_to(alike=lambda S: S["a", "b"] <= 0).solve().covariance.round(6)
    array([[1.25, 0.  ],
           [0.  , 1.25]])
    """

    def __init__(
        self,
        sample: SampleMoments,
        level: float,
        weights: Floats | None,
        zeros: Mask,
        spectrum: SpectralBounds,
        latent: float | None,
    ) -> None:
        super().__init__(sample.Y.size)
        self._sample = sample
        self._level = level
        self._weights = weights
        self._zeros = zeros
        self._spectrum = spectrum
        self._latent = latent
        self._start: PrecisionProposal | None = None

    def _penalty(self, level: float) -> Floats:
        return level * (1 - np.eye(len(self._zeros)) if self._weights is None else self._weights)

    def _variables(self) -> tuple[cp.Variable, ...]:
        names = self._sample.columns.names
        return (NamedVariable(self._zeros.shape, "precision", [names, names], symmetric=True),)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (precision,) = variables
        Y, penalty = self._convex_terms("to_cvxpy")
        objective = cp.sum(cp.multiply(Named("Y", Y), precision)) - cp.log_det(precision)
        S: cp.Expression = precision
        if self._latent is not None:
            L = cp.Variable(precision.shape, name="low_rank", PSD=True)
            S = precision + L
            objective += self._latent * cp.trace(L)
        if penalty.any():
            by_pair = Named("l1", penalty[np.triu_indices(len(Y), 1)])
            objective += 2 * by_pair @ cp.abs(cp.vec(cp.upper_tri(S), order="C"))
        constraints = [cp.multiply(Named("zeros", 1.0 * self._zeros), S) == 0] if self._zeros.any() else []
        return objective, constraints + self._spectrum.constrain(precision)

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        Y, penalty = self._convex_terms("to_cvxpy")
        return lagrange_dual(Y, penalty, self._zeros, self._latent, self._spectrum, multipliers)

    def _mathematics(self, slope: str) -> Mathematics | None:
        if self._sample.incomplete is not None:
            return None
        return mathematics(bool(self._level), bool(self._zeros.any()), self._latent is not None, self._spectrum, slope)

    def _convex_terms(self, caller: str) -> tuple[Floats, Floats]:
        """Y and the penalty's weights. Y is as given, unless its rounding noise alone would leave no optimum."""
        sample = self._sample
        if sample.incomplete is not None:
            raise InputError(f'With missing="model" the problem is not convex, so it has no {caller}().')
        if not sample.is_indefinite or without_noise(sample.Y) is None:
            return sample.Y, self._penalty(self._level)
        model, _, shift = self._for_routes(Run(progress=False))
        return model.Y - shift, self._penalty(self._level)

    def _describe(self) -> str:
        parts = [f"{len(self._zeros)} variables"]
        if self._level:
            parts.append(f"l1={self._level:g}" if self._weights is None else "weighted l1")
        if self._latent is not None:
            parts.append(f"latent={self._latent:g}")
        if self._zeros.any():
            parts.append(f"{self._zeros.sum() // 2} known zeros")
        return ", ".join(parts + self._spectrum.given)

    def _solve(self, run: Run) -> CovarianceFit:
        model, signs, shift = self._for_routes(run)
        if self._sample.incomplete is not None:
            return self._solve_by_em(self._sample.incomplete, model, signs, run)
        verdict, method = estimate(model, signs, self._sample.columns, run, self._start)
        misfit = verdict.misfit - float(np.sum(shift * verdict.proposal.precision))
        conclusion = run.conclude(verdict.certificate, method, self._prices(verdict, signs, shift))
        return self._fit(verdict, conclusion, self._sample.mean, _row_loss(misfit, model.n))

    def _solve_by_em(self, rows: IncompleteRows, model: CovarianceModel, signs: Signs, run: Run) -> CovarianceFit:
        columns = self._sample.columns
        require_seen_together(rows.seen_together, model.slopes, columns)

        def maximise(Y: Floats, near: PrecisionProposal | None) -> tuple[Verdict, str]:
            return estimate(replace(model, Y=Y), signs, columns, run, near)

        step, distance, is_stationary = expectation_maximisation(self._sample, maximise, self._start, run)
        if not (is_stationary or run.expired):
            require_enough_rows(model, self._sample)
        verdict = step.verdict
        certificate = replace(verdict.certificate, primal_value=step.objective, dual_value=-np.inf, distance=distance)
        status = "stationary" if is_stationary else "inaccurate"
        conclusion = run.conclude(certificate, f"EM with {step.method}", self._prices(verdict, signs), status)
        return self._fit(verdict, conclusion, step.mean, rows.loss(step.expected.misfit))

    def _prices(self, verdict: Verdict, signs: Signs, shift: Floats | float = 0.0) -> Prices:
        """The user's constraints' and the factory's. A known zero's is the slope that `l1` cannot supply there."""
        prices = signs.prices(verdict)
        if self._zeros.any():
            slope = verdict.dual.slope + shift
            surplus = slope - Slopes.symmetric(self._penalty(self._level)).clip(slope)
            prices = prices.with_imposed(zeros=np.where(self._zeros, surplus, 0.0))
        proposal = verdict.proposal
        return prices.with_imposed(**self._spectrum.prices(proposal.bound_multipliers, proposal.precision))

    def _certify(self, point: Any, run: Run) -> CovarianceFit:
        Y, penalty = self._convex_terms("certify")
        is_pair = self._latent is not None and isinstance(point, tuple) and len(point) == 2 and np.ndim(point[0]) == 2
        columns = self._sample.columns
        given = PrecisionProposal(np.array(columns.matrix(point[0] if is_pair else point, "point")))
        root = semidefinite_root(columns.semidefinite(point[1], "The point's low-rank part"))[0] if is_pair else None
        own = self._solve(run)
        given = replace(given, low_rank_root=root if is_pair else own._low_rank_root)
        given = given.with_sparse(given.precision) if is_pair else given
        model = CovarianceModel(
            Y,
            Slopes.symmetric(penalty),
            self._spectrum,
            constraints=self._constraints,
            latent=self._latent,
            n_obs=own.n_obs,
        )
        verdict = judge_given(model, self._zeros, given, own.dual_value)
        conclusion = run.conclude(verdict.certificate, GIVEN_POINT, Prices(auxiliary=verdict.evaluation.auxiliary))
        return self._fit(verdict, conclusion, self._sample.mean, _row_loss(verdict.misfit, model.n))

    def _for_routes(self, run: Run) -> tuple[CovarianceModel, Signs, Floats | float]:
        """The model, its sign constraints, and the part of the penalty that was moved into an indefinite Y."""
        Y = self._sample.Y
        is_indefinite = self._sample.is_indefinite
        penalty = Slopes.symmetric(np.where(self._zeros, np.inf, self._penalty(self._level)))
        signs = Signs(self._constraints, penalty, take_over=self._latent is None)
        shift = definite_shift(Y, signs.slopes, run) if is_indefinite and self._latent is None else None
        if shift is not None:
            Y = Y + shift
            is_indefinite = False
            signs = Signs(self._constraints, penalty.less(shift))
        if is_indefinite and not (self._spectrum.has_floor or run.expired):
            if (Y := without_noise(Y)) is None:
                raise IndefiniteError.of(self._sample.Y, self._sample.columns, self._latent is not None)
            is_indefinite = False
        model = CovarianceModel(
            Y,
            signs.slopes,
            self._spectrum,
            signs.rest,
            self._constraints,
            is_indefinite,
            self._latent,
            self._sample.n_obs,
        )
        return model, signs, 0.0 if shift is None else shift

    def _fit(self, verdict: Verdict, conclusion: Conclusion, mean: Floats | None, row_loss: float) -> CovarianceFit:
        sample = self._sample
        root = verdict.proposal.low_rank_root
        return CovarianceFit(
            **conclusion,
            covariance=verdict.covariance,
            precision=verdict.proposal.precision,
            mean=None if mean is None else mean.copy(),
            n_obs=sample.n_obs,
            loglik=None if sample.n_obs is None else float(-sample.n_obs * row_loss),
            _columns=sample.columns,
            _low_rank_root=np.zeros((len(sample.Y), 0)) if root is None and self._latent is not None else root,
            _n_dropped=sample.n_dropped,
        )

    def path(
        self,
        l1: Any = None,
        *,
        latent: Any = None,
        cv: Any = 5,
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
        latent : float, sequence of float or "auto", optional
            The values of `latent` among which to choose, at once and by the same loss. The path then runs along `l1` at
            the best of them. "auto" searches a default grid, and is the default for a problem that has `latent`.
        cv : int or scikit-learn splitter
            The number of folds; or, where the rows were given, a splitter such as ``TimeSeriesSplit()``.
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
            restate=self._snapshot()._restated,
            sample=self._sample,
            cv=cv if isinstance(cv, Splitter) and not isinstance(cv, str) else count(cv, "cv", 2),
            seed=int(generator(rng).integers(2**63)),
            gamma=None if gamma is None else number(gamma, "gamma", 0, closed=True),
            tol=tol,
            time_limit=time_limit,
        )
        weights = self._penalty(1.0) * ~self._zeros
        levels = default_grid(self._sample.Y, weights) if l1 is None else read_strengths(l1, "l1")
        losses = None
        if latent is not None or self._latent is not None:
            latents = _read_latents(latent)
            if latents is None or len(latents) > 1:
                losses = search_latent(model, levels, latents, workers(n_jobs), progress)
                latents = losses.index.to_numpy()[[losses.argmin()]]
            model = replace(model, latent=float(latents[0]))
        path = CovariancePath(model, levels, is_default=l1 is None, n_jobs=n_jobs, progress=progress)
        path.latent_losses = losses
        return path

    def _restated(self, sample: SampleMoments, level: float, latent: float | None, start: CovarianceFit | None) -> Self:
        problem = copy.copy(self)
        problem._sample = sample
        problem._level = level
        problem._latent = latent
        if start is not None:
            problem._start = PrecisionProposal(start.precision, start.covariance, low_rank_root=start._low_rank_root)
        return problem


def _row_loss(misfit: float, n: int) -> float:
    """The mean negative log-density of a whole row."""
    return (misfit + n * np.log(2 * np.pi)) / 2


def _read_latents(latent: Any) -> Floats | None:
    """The user's grid, or None for the default one."""
    if latent is None or isinstance(latent, str):
        choice(latent, "latent", (None, "auto"))
        return None
    latents = read_strengths(latent, "latent")
    if not latents.all():
        raise InputError("latent must be positive: at 0, the hidden variables would take every edge.")
    return latents
