"""The fits along a grid of penalties, and the choice among them by cross-validation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Generic, overload

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice
from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.parallel import parallel_map, workers
from cvxstat.core.progress import progress_bar
from cvxstat.core.records import cached_property, record
from cvxstat.core.summary import Summarized
from cvxstat.core.types import Floats, Indices
from cvxstat.data.tables import read_array
from cvxstat.problems.problem import Result

FURTHER = 10  # the factor by which a default grid goes further at a time
MOST_EXTENSIONS = 6  # by then the fit is the unpenalised one, for any practical purpose
# losses this close, as a share of the gain over the strongest penalty, differ only by the solves' error
TIED_LOSSES = 1e-4


class PathModel(ABC, Generic[Result]):
    """What a family supplies to a `Path`: how to fit a grid, and how to score held-out rows. It must pickle.

    Each method receives distinct strengths in falling order, so that a fit can start from the one before it.
    """

    strength_name = "strength"
    estimate_name = "coefficient"

    @property
    def loss_name(self) -> str:
        return "held-out loss"

    @abstractmethod
    def fits(self, strengths: Floats, start: Result | None) -> Iterator[Result]:
        """The certified fit to all rows at each strength. `start` is a fit at a greater strength, or None."""

    @property
    @abstractmethod
    def fold_sizes(self) -> Floats | Indices:
        """The number of rows that each fold holds out, or their total weight."""

    @abstractmethod
    def held_out_losses(self, strengths: Floats, fold: int) -> Iterator[float]:
        """At each strength, the mean loss of a fold's rows under the fit to all other rows.

        The penalty must be adjusted for the fewer rows. NoEstimateError ends the fold at that strength.
        """

    @abstractmethod
    def facts(self, fit: Result) -> dict[str, object]:
        """The family's columns of the table, such as the number of non-zero coefficients."""

    @abstractmethod
    def estimates(self, fit: Result) -> pd.Series:
        """The labelled numbers that the plot follows along the path. One that is left out counts as 0."""


@record
class Selection:
    """A loss at each strength, with its standard error, and the position of the best. NaN stands for no estimate."""

    losses: Floats
    errors: Floats
    best: int | None


class Path(Summarized, Plottable, Sequence[Result]):
    """The fits for several strengths of a penalty, as a sequence. Each has its own certificate.

    Cross-validation runs once, when `best`, `best_strength`, `to_frame` or `plot` first needs it. If it then prefers
    the last strength of a default grid, the path grows by weaker ones until it does not.

    Attributes
    ----------
    strengths : ndarray
        The strengths, in the order in which they were given. A default grid falls.
    fits : tuple
        The fit at each.

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(40, 1)) + rng.normal(size=(40, 8))
    >>> path = cs.covariance(X).path([10.0, 0.1, 0.0001])
    >>> isinstance(path, cs.Path), [fit.status for fit in path]
    (True, ['optimal', 'optimal', 'optimal'])
    >>> path.best_strength, path.best is path[1]
    (0.1, True)
    """

    def __init__(
        self,
        model: PathModel[Result],
        strengths: Floats,
        *,
        is_default: bool,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Fit the grid. One that `is_default` is geometric and falling, and ends early where no estimate exists."""
        self.model = model
        self._is_default = is_default
        self._n_jobs = workers(n_jobs)
        self._progress = choice(progress, "progress", (None, True, False))

        grid, positions = _falling(strengths)
        fits = self._fit(grid, None)
        self.strengths = grid[: len(fits)] if is_default else strengths
        self.fits = tuple(fits) if is_default else tuple(fits[k] for k in positions)

    def __len__(self) -> int:
        return len(self.fits)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Result, ...]: ...
    def __getitem__(self, index: int | slice) -> Result | tuple[Result, ...]:
        return self.fits[index]

    @property
    def best(self) -> Result:
        """The fit with the least held-out loss. One that is not certified counts only if none is."""
        position = self._best_position()
        return self.fits[position]

    @property
    def best_strength(self) -> float:
        """The strength of `best`."""
        position = self._best_position()
        return float(self.strengths[position])

    @property
    def best_1se(self) -> Result:
        """The fit under the strongest penalty whose loss is within one standard error of the least."""
        position = self._position_1se()
        return self.fits[position]

    @property
    def best_strength_1se(self) -> float:
        """The strength of `best_1se`."""
        position = self._position_1se()
        return float(self.strengths[position])

    @cached_property
    def selection(self) -> Selection:
        """The losses by which `best` is chosen."""
        losses, sizes = self._scores(0)
        selection = self._select(*_pooled(losses, sizes))
        for _ in range(MOST_EXTENSIONS if self._is_default else 0):
            if selection.best != len(self) - 1 or not self._extend():
                break
            losses = np.hstack([losses, self._scores(losses.shape[1])[0]])
            selection = self._select(*_pooled(losses, sizes))
        return selection

    def to_frame(self) -> pd.DataFrame:
        """A row for each strength, with the held-out loss per row (``cv_loss``) and its standard error over folds."""
        selection = self.selection
        table = self._table()
        table.insert(table.shape[1] - 2, "cv_loss", selection.losses)
        table.insert(table.shape[1] - 2, "cv_se", selection.errors)
        return table

    def _fit(self, grid: Floats, start: Result | None) -> list[Result]:
        fits = []
        try:
            with progress_bar(self._progress, total=len(grid), desc="path") as bar:
                for fit in self.model.fits(grid, start):
                    fits.append(fit)
                    bar.update()
        except NoEstimateError:
            if not self._is_default or (start is None and not fits):
                raise
        return fits

    def _extend(self) -> bool:
        """Continue the grid at its own spacing. False if no weaker penalty has an estimate."""
        if len(self) < 2:
            return False
        ratio = self.strengths[-2] / self.strengths[-1]
        steps = np.arange(1, np.ceil(np.log(FURTHER) / np.log(ratio)) + 1)
        further = self.strengths[-1] / ratio**steps
        fits = self._fit(further, self.fits[-1])
        self.strengths = np.r_[self.strengths, further[: len(fits)]]
        self.fits += tuple(fits)
        return bool(fits)

    def _scores(self, first: int) -> tuple[Floats, Floats | Indices]:
        """The losses from one position on, folds by strengths, and the size of each fold."""
        grid, positions = _falling(self.strengths[first:])
        sizes = self.model.fold_sizes
        task = partial(_fold_losses, self.model, grid)
        losses = parallel_map(task, range(len(sizes)), n_jobs=self._n_jobs, progress=self._progress, label="folds")
        return np.array(losses)[:, positions], sizes

    def _select(self, losses: Floats, errors: Floats) -> Selection:
        """Of the strengths that tie for the least loss, the greatest wins."""
        candidates = self._candidates(losses)
        if not candidates.size:
            return Selection(losses, errors, None)
        excess = losses[candidates] - losses[candidates].min()
        return Selection(losses, errors, int(candidates[np.argmax(excess <= TIED_LOSSES * excess[0])]))

    def _candidates(self, losses: Floats) -> Indices:
        """The positions of the fits that may be chosen, from the greatest strength down."""
        eligible = np.isfinite(losses)
        certified = eligible & [fit.status == "optimal" for fit in self]
        candidates = np.flatnonzero(certified if certified.any() else eligible)
        return candidates[np.argsort(-self.strengths[candidates], kind="stable")]

    def _position_1se(self) -> int:
        best = self._best_position()
        losses, errors = self.selection.losses, self.selection.errors
        candidates = self._candidates(losses)
        least = candidates[losses[candidates].argmin()]
        if np.isnan(errors[least]):
            raise NoEstimateError(
                f"The {self.model.loss_name} has no standard error here: that takes two folds or more."
            )
        is_within = losses[candidates] <= max(losses[least] + errors[least], losses[best])
        return int(candidates[is_within.argmax()])

    def _best_position(self) -> int:
        if self.selection.best is None:
            raise NoEstimateError(
                "Cross-validation cannot choose a strength: whichever fold is held out, the other rows have no "
                "estimate. There are too few rows or clusters, so choose a fit from the path yourself."
            )
        return self.selection.best

    def _table(self) -> pd.DataFrame:
        rows = [self.model.facts(fit) | {"gap": fit.gap, "status": fit.status} for fit in self]
        table = pd.DataFrame(rows)
        table.insert(0, self.model.strength_name, self.strengths)
        return table

    def _summary(self) -> tuple[str, dict[str, object], list[pd.DataFrame]]:
        label = f"best {self.model.strength_name}"
        if "selection" not in vars(self):  # looking at a path should not start a long run
            return type(self).__name__, {label: "chosen when you ask for best"}, [self._table()]
        best = "none" if self.selection.best is None else self.best_strength
        return type(self).__name__, {label: best, "chosen by": self.model.loss_name}, [self.to_frame()]


def read_strengths(strengths: Any, argument: str) -> Floats:
    """The user's own grid."""
    values = np.atleast_1d(read_array(strengths, argument))
    if values.ndim != 1 or not values.size or values.min() < 0:
        raise InputError(f"{argument} must be a list of one or more penalties, none of them negative.")
    return values


def _falling(strengths: Floats) -> tuple[Floats, Indices]:
    """The distinct strengths from the greatest down, and the position of each given one among them."""
    negated, positions = np.unique(-strengths, return_inverse=True)
    return -negated, positions


def _fold_losses(model: PathModel, grid: Floats, fold: int) -> Floats:
    losses = np.full(len(grid), np.nan)
    try:
        for position, loss in enumerate(model.held_out_losses(grid, fold)):
            losses[position] = loss
    except NoEstimateError:
        pass  # a weaker penalty has none either
    return losses


def _pooled(losses: Floats, sizes: Floats | Indices) -> tuple[Floats, Floats]:
    """The mean over the folds, and its standard error. A fold with no estimate at any strength is left out."""
    usable = np.isfinite(losses).any(axis=1)
    unknown = np.full(losses.shape[1], np.nan)
    if not usable.any():
        return unknown, unknown
    losses = np.where(np.isfinite(losses), losses, np.nan)[usable]
    shares = sizes[usable] / sizes[usable].sum()
    mean = shares @ losses
    if len(losses) == 1:
        return mean, unknown
    return mean, np.sqrt(shares @ (losses - mean) ** 2 / (len(losses) - 1))
