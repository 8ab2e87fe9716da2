"""The estimates along a path of penalties."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.types import Floats, Indices
from cvxstat.logdet.factories.sample import SampleMoments
from cvxstat.logdet.folds import Folds
from cvxstat.logdet.matrices import diagonal_unit, gaussian_loss
from cvxstat.logdet.result import DEFAULT_GAMMA, CovarianceFit
from cvxstat.problems.path import Path, PathModel
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import Run

FOLD_TOL = 1e-4  # a fold's fit is only scored, and its sampling error is far larger than this
GRID_SIZE = 20  # penalties, where the columns have the same scale
GRID_DEPTH = 0.01  # the last penalty over the first, likewise
LONGEST_GRID = 100


def default_grid(Y: Floats, weights: Floats) -> Floats:
    """Penalties from the least that leaves no edge, down to a hundredth of it or of a typical pair's scale."""
    penalised = weights > 0
    first = float(np.max(np.abs(Y[penalised]) / weights[penalised], initial=0))
    if not first:
        return np.geomspace(1, GRID_DEPTH, GRID_SIZE)
    deviations = diagonal_unit(Y)
    typical = float(np.median(np.outer(deviations, deviations)[penalised] / weights[penalised]))
    last = GRID_DEPTH * min(first, typical)
    steps = round((GRID_SIZE - 1) * np.log(last / first) / np.log(GRID_DEPTH))
    return np.geomspace(first, last, min(steps + 1, LONGEST_GRID))


@dataclass(frozen=True)
class PenalisedCovariance(PathModel[CovarianceFit]):
    """A covariance problem at any penalty. `restate` takes a sample, a penalty and a covariance to start from."""

    restate: Callable[[SampleMoments, float, Floats | None], Problem[CovarianceFit]]
    sample: SampleMoments
    cv: int
    seed: int
    gamma: float | None
    tol: float
    time_limit: float | None

    strength_name = "l1"
    estimate_name = "partial correlation"

    @property
    def loss_name(self) -> str:
        return super().loss_name if self.gamma is None else f"extended BIC (γ = {self.gamma:g})"

    @cached_property
    def _folds(self) -> Folds:
        return Folds.of(self.sample, self.cv, np.random.default_rng(self.seed))

    @property
    def fold_sizes(self) -> Indices:
        return self._folds.sizes

    def fits(self, strengths: Floats, start: CovarianceFit | None) -> Iterator[CovarianceFit]:
        fit = start
        for l1 in strengths:
            problem = self.restate(self.sample, float(l1), None if fit is None else fit.covariance)
            fit = problem.solve(tol=self.tol, time_limit=self.time_limit, progress=False)
            yield fit

    def held_out_losses(self, strengths: Floats, fold: int) -> Iterator[float]:
        training, held_out = self._folds.split(fold)
        start = None
        for l1 in strengths * self._folds.noise_ratio(fold):
            with Run(tol=max(self.tol, FOLD_TOL), time_limit=self.time_limit, progress=False) as run:
                fit = self.restate(training, float(l1), start)._solve(run)
            start = fit.covariance
            yield gaussian_loss(fit.precision, held_out)

    def facts(self, fit: CovarianceFit) -> dict[str, Any]:
        ebic = fit.ebic(DEFAULT_GAMMA if self.gamma is None else self.gamma)
        return {"edges": fit.n_edges, "loglik": fit.loglik, "ebic": ebic}

    def estimates(self, fit: CovarianceFit) -> pd.Series:
        edges = fit.to_frame()
        return edges["partial_correlation"].set_axis(edges["first"] + " – " + edges["second"])


class CovariancePath(Path[CovarianceFit]):
    """The `Path` of a covariance, whose strength is ``l1`` and whose loss is the negative log-likelihood of a row.

    Examples
    --------
    >>> import cvxstat as cs
    >>> path = cs.covariance(sample_cov=[[1.0, 0.6], [0.6, 1.0]], n_obs=50).path(l1=[0.7, 0.1])
    >>> path.to_frame()[["l1", "edges", "status"]]
        l1  edges   status
    0  0.7      0  optimal
    1  0.1      1  optimal
    >>> path.best is path[1]
    True
    """

    model: PenalisedCovariance

    @property
    def l1(self) -> Floats:
        """The penalties."""
        return self.strengths

    @property
    def best_l1(self) -> float:
        """The penalty of `best`."""
        return self.best_strength

    @property
    def gamma(self) -> float:
        """The γ of the extended BIC."""
        return DEFAULT_GAMMA if self.model.gamma is None else self.model.gamma

    @property
    def ebic(self) -> Floats:
        """Each fit's extended BIC."""
        return np.array([fit.ebic(self.gamma) for fit in self])

    def to_frame(self) -> pd.DataFrame:
        return super().to_frame() if self.model.gamma is None else self._table()

    def _scores(self, first: int) -> tuple[Floats, Floats]:
        if self.model.gamma is None:
            return super()._scores(first)
        return self.ebic[None, first:], np.ones(1)
