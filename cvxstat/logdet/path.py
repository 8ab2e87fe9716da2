"""The estimates along a path of penalties."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.parallel import parallel_map
from cvxstat.core.progress import progress_bar
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.logdet.factories.sample import SampleMoments
from cvxstat.logdet.folds import Folds
from cvxstat.logdet.matrices import diagonal_unit, largest_eigenvalue
from cvxstat.logdet.result import DEFAULT_GAMMA, CovarianceFit
from cvxstat.problems.folds import Splitter
from cvxstat.problems.path import Path, PathModel
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import Run

FOLD_TOL = 1e-4  # a fold's fit is only scored, and its sampling error is far larger than this
GRID_SIZE = 20  # penalties, where the columns have the same scale
GRID_DEPTH = 0.01  # the last penalty over the first, likewise
LONGEST_GRID = 100
LATENT_RATIO = 2**0.5  # between neighbours in the default grid of `latent`
LONGEST_LATENT_GRID = 30  # in each direction
PENALTIES_PAST_BEST = 2  # penalties beyond the best so far, after which a search takes the loss to go on rising
LEAST_RISE = 1e-3  # of a loss: less may be the error of the solves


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
    """A covariance problem at any penalty. `restate` takes a sample, `l1`, `latent` and a fit to start from."""

    restate: Callable[[SampleMoments, float, float | None, CovarianceFit | None], Problem[CovarianceFit]]
    sample: SampleMoments
    cv: int | Splitter
    seed: int
    gamma: float | None
    tol: float
    time_limit: float | None
    latent: float | None = None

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
            problem = self.restate(self.sample, float(l1), self.latent, fit)
            fit = problem.solve(tol=self.tol, time_limit=self.time_limit, progress=False)
            yield fit

    def held_out_losses(self, strengths: Floats, fold: int) -> Iterator[float]:
        training, held_out = self._folds.split(fold)
        training = replace(training, n_obs=None)  # so that no distance in standard errors is asked for
        ratio = self._folds.noise_ratio(fold)
        latent = None if self.latent is None else self.latent * ratio
        fit = None
        for l1 in strengths * ratio:
            with Run(tol=max(self.tol, FOLD_TOL), time_limit=self.time_limit, progress=False) as run:
                fit = self.restate(training, float(l1), latent, fit)._solve(run)
            yield self._folds.loss(fit.precision, fit.mean, held_out)

    def least_loss(self, strengths: Floats, n_jobs: int | None) -> float:
        """The least loss along falling strengths, which are followed only until it has plainly risen."""
        if self.gamma is not None:
            return min(_until_risen(fit.ebic(self.gamma) for fit in self.fits(strengths, None)), default=np.inf)
        sizes = self.fold_sizes
        curves = parallel_map(partial(self._fold_curve, strengths), range(len(sizes)), n_jobs=n_jobs, progress=False)
        usable = [fold for fold, curve in enumerate(curves) if curve]
        common = zip(*(curves[fold] for fold in usable), strict=False)
        return min((float(np.average(losses, weights=sizes[usable])) for losses in common), default=np.inf)

    def _fold_curve(self, strengths: Floats, fold: int) -> list[float]:
        return _until_risen(self.held_out_losses(strengths, fold))

    def facts(self, fit: CovarianceFit) -> dict[str, object]:
        ebic = fit.ebic(DEFAULT_GAMMA if self.gamma is None else self.gamma)
        hidden = {} if self.latent is None else {"latent": self.latent, "rank": fit.rank}
        return {"edges": fit.n_edges, **hidden, "loglik": fit.loglik, "ebic": ebic}

    def estimates(self, fit: CovarianceFit) -> pd.Series:
        edges = fit.to_frame()
        return edges["partial_correlation"].set_axis(edges["first"] + " – " + edges["second"])


def _until_risen(losses: Iterator[float]) -> list[float]:
    seen: list[float] = []
    with suppress(NoEstimateError):  # a weaker penalty has none either
        for loss in losses:
            seen.append(loss)
            if _has_risen(seen):
                break
    return seen


def _has_risen(losses: list[float]) -> bool:
    return len(losses) > PENALTIES_PAST_BEST and min(losses[-PENALTIES_PAST_BEST:]) > min(losses) + LEAST_RISE


def search_latent(
    model: PenalisedCovariance, l1: Floats, latents: Floats | None, n_jobs: int | None, progress: bool | None
) -> pd.Series:
    """The least loss over `l1` at each of the `latents`, from the greatest down.

    By default they start at the size of the sample's noise, and go both ways until the loss has risen. The greatest is
    the least that leaves no hidden variable beside a diagonal S.
    """
    strengths = np.unique(l1)[::-1]
    Y = model.sample.Y
    noise = float(np.median(diagonal_unit(Y))) ** 2 * np.sqrt(len(Y) / (model.sample.n_obs or 1))
    greatest = max(largest_eigenvalue(Y - np.diag(Y.diagonal())), noise)
    losses: dict[float, float] = {}

    def walk(ratio: float) -> Iterator[float]:
        tried = [losses[noise]]
        for latent in noise * ratio ** np.arange(1, LONGEST_LATENT_GRID):
            is_level = (
                len(tried) > PENALTIES_PAST_BEST
                and max(tried[-PENALTIES_PAST_BEST - 1 :]) <= min(tried[-PENALTIES_PAST_BEST - 1 :]) + LEAST_RISE
            )
            if latent >= greatest or is_level or _has_risen(tried):
                return
            yield float(latent)
            tried.append(losses[latent])

    default = chain(dict.fromkeys([noise, greatest]), walk(1 / LATENT_RATIO), walk(LATENT_RATIO))
    with progress_bar(progress, total=None if latents is None else len(latents), desc="latent") as bar:
        for latent in default if latents is None else latents.tolist():
            losses[latent] = replace(model, latent=latent).least_loss(strengths, n_jobs)
            bar.update()
    return pd.Series(losses, name=model.loss_name).sort_index(ascending=False).rename_axis("latent")


class CovariancePath(Path[CovarianceFit]):
    """The `Path` of a covariance, whose strength is ``l1`` and whose loss is the negative log-likelihood of a row.

    Attributes
    ----------
    latent_losses : Series or None
        Where ``latent`` was chosen too: each value that was tried, with its least loss over ``l1``.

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
    latent_losses: pd.Series | None = None

    @property
    def best_latent(self) -> float | None:
        """The ``latent`` of every fit on the path."""
        return self.model.latent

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

    def _scores(self, first: int) -> tuple[Floats, Floats | Indices]:
        if self.model.gamma is None:
            return super()._scores(first)
        return self.ebic[None, first:], np.ones(1)
