"""Reading candidates, and the arguments that refer to them: prior information and designs made elsewhere."""

from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.formulas.reading import evaluate_formula
from cvxstat.data.tables import as_frame, complete_rows, read_array, read_like, read_matrix
from cvxstat.design.factories.region import DesignRegion
from cvxstat.design.information.formula import FormulaModel
from cvxstat.design.information.points import Points, ResponseModel
from cvxstat.linalg.factor import COLLINEAR

Labels = NDArray[np.object_ | np.integer]

CANDIDATE = "candidate"
BLOCK_COLUMN = "block"
WHOLE_PLOT = "whole_plot"
AMOUNTS = ("weight", "count")  # the columns that a design's table adds to its candidates
SAME = 1e-9  # regressors this close, relative to their column, belong to one candidate
PRINTED_ERROR = 1e-8  # the asymmetry, or negative eigenvalue, that copying a matrix with a unit diagonal may leave
EIGENVALUE_ROUNDING = 1e-15  # per term, relative to the largest


@record
class Runs:
    """A design as `points`, each run `amounts` times.

    `chosen` are their positions, if they are known candidates, and `blocks` or `whole_plots` label their groups.
    """

    points: Points
    amounts: Floats
    chosen: Indices | None
    sheet: pd.DataFrame | None = None
    blocks: Labels | None = None
    whole_plots: Labels | None = None


@record
class Candidates:
    """The runs that could be made.

    Attributes
    ----------
    points : Points
    names : tuple of str
        The terms.
    factors : DataFrame
        Each candidate as its user knows it. It may share memory with `points`, so it is copied for whoever asks.
    labelled : bool
        Whether the user named the terms.
    model : ResponseModel or None
    scenarios : DataFrame or None
        A nonlinear model's guesses, one in each row, which have the `probabilities`.
    collinear : float
        Relative singular values below this are the regressors' own error.
    has_known_variance : bool
        Whether the mean fixes the variance, as for counts.
    has_sandwich_errors : bool
        Whether the fit that follows has them by default.
    region : DesignRegion or None
        If there is one, the candidates are only an even sample of it.
    shortcut : callable or None
        A quicker way than the model's from settings in the region to their points.
    """

    points: Points
    names: tuple[str, ...]
    factors: pd.DataFrame
    labelled: bool = False
    model: ResponseModel | None = None
    scenarios: pd.DataFrame | None = None
    probabilities: Floats = field(default_factory=lambda: np.ones(1))
    collinear: float = COLLINEAR
    has_known_variance: bool = False
    has_sandwich_errors: bool = True
    region: DesignRegion | None = None
    shortcut: Callable[[Floats], Points] | None = None

    @classmethod
    def read(cls, V: Any, frame: Any) -> Self:
        """Of a linear model."""
        if isinstance(V, str) and isinstance(frame, DesignRegion):
            return cls._of_region(V, frame)
        if isinstance(V, str):
            return cls._of_formula(V, frame)
        if frame is not None:
            raise InputError("The second argument is the frame of a formula. Pass V alone, and criterion= by name.")
        if as_frame(V, "V") is not None:
            table = read_matrix(V, "V")
            values, names, index = table.values, table.names, table.index
        else:
            values, names, index = read_array(V, "V"), (), None
        if not 1 <= values.ndim <= 3 or not values.size:
            raise InputError(f"V must be candidates × terms or candidates × responses × terms, not {values.shape}.")
        regressors = values.reshape(len(values), -1, values.shape[-1] if values.ndim > 1 else 1)
        columns = names or tuple(f"x{j}" for j in range(regressors.shape[2]))
        if regressors.shape[1] > 1:
            return cls(Points(regressors[None]), columns, pd.DataFrame({CANDIDATE: np.arange(len(values))}))
        factors = pd.DataFrame(regressors[:, 0], index, pd.Index(columns), copy=False)
        return cls(Points(regressors[None]), columns, factors, bool(names))

    @classmethod
    def _of_formula(cls, formula: str, frame: Any) -> Self:
        found = evaluate_formula(formula, frame, "candidates", response=False)
        complete_rows({"candidates": found.matrix}, None)
        model = FormulaModel(found.terms)
        table = model.with_intercept(found.matrix)
        if not table.names:
            raise InputError(f"The formula {formula!r} has no terms.")
        return cls(
            Points(table.values[None, :, None]), table.names, read_frame(frame, "candidates").copy(), True, model
        )

    @classmethod
    def _of_region(cls, formula: str, region: DesignRegion) -> Self:
        # What a transform learns, such as a spline's ends, must hold in the whole region.
        settings = region.frame(np.vstack([region.sample, region.extremes]))
        with _in_region():
            learnt = cls._of_formula(formula, settings)
        assert isinstance(learnt.model, FormulaModel)
        declared = [coding.expression.declared_column for coding in learnt.model.terms.codings]
        if continuous := [name for name in declared if name in region.ranges]:
            raise InputError(
                f"The formula takes {listed(continuous)} as a factor, so give it a list of levels, not a range."
            )
        sample = np.arange(len(region.sample))
        return replace(learnt, points=learnt.points.take(sample), factors=settings.iloc[sample], region=region)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def n_scenarios(self) -> int:
        return len(self.probabilities)

    @property
    def responses(self) -> int:
        return self.points.regressors.shape[2]

    def at(self, settings: Floats) -> Points:
        """Settings in the region."""
        if self.shortcut is not None:
            return self.shortcut(settings)
        assert self.model is not None
        assert self.region is not None
        with _in_region():
            return self.model.points(self.region.frame(settings), "the region")

    def prior_root(self, information: Any) -> Floats:
        """For each scenario, rows whose Gram matrix is `information`: a matrix, a number s for sI, or None for 0."""
        n = len(self.names)
        if information is None:
            return np.zeros((self.n_scenarios, 0, n))
        if isinstance(information, pd.DataFrame) and self.labelled and information.columns.dtype.kind != "i":
            if set(information.columns) != set(self.names):
                raise InputError(f"The columns of prior_information must be the terms {listed(self.names, 30)}.")
            rows = information.index if set(information.index) == set(self.names) else information.columns
            information = information.set_axis(rows).loc[list(self.names), list(self.names)]
        matrix = read_array(information, "prior_information")
        matrix = matrix * np.eye(n) if matrix.ndim == 0 else matrix
        if matrix.shape != (n, n):
            raise InputError(f"prior_information must be {n} × {n}, like the terms, but it has shape {matrix.shape}.")
        sizes = np.sqrt(np.abs(np.diag(matrix)))
        divisors = np.where(sizes > 0, sizes, 1.0)
        matrix = matrix / np.outer(divisors, divisors)
        values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
        if np.abs(matrix - matrix.T).max() > PRINTED_ERROR or values[0] < -PRINTED_ERROR:
            raise InputError("prior_information must be symmetric and positive semidefinite.")
        kept = values > EIGENVALUE_ROUNDING * n * values[-1]
        root = (vectors[:, kept] * np.sqrt(values[kept])).T * sizes
        return np.broadcast_to(root, (self.n_scenarios, *root.shape))

    def rows(self, given: Any, argument: str) -> Points:
        """Settings that need not be candidates: a table like theirs, or the regressors of a linear model."""
        frame = _table(given, argument)
        if frame is not None and self.model:
            return self.model.points(given, argument)
        if self.scenarios is not None:
            raise InputError(f"{argument} must be a frame of the factors, with a row for each setting.")
        if frame is not None and self.responses > 1:
            return self.points.take(self._listed_positions(frame, argument))
        rows = (
            read_array(given, argument)
            if frame is None
            else read_like(given, argument, self.names, self.labelled).values
        )
        rows = rows[:, None] if rows.ndim == 2 else rows
        if rows.shape[1:] != (self.responses, len(self.names)):
            counts = f"one number for each of the {len(self)} candidates, or " if argument != "over" else ""
            raise InputError(
                f"{argument} must have {counts}one row like the candidates' for each run, but it has shape "
                f"{np.shape(given)}."
            )
        return Points(rows[None])

    def runs(self, design: Any, argument: str) -> Runs:
        """A design that is given as one amount for each candidate, or as a table with one row for each run."""
        frame = _table(design, argument)
        if frame is None and self.region is not None:
            raise InputError(f"{argument} must be a run sheet, since a region has no list of candidates.")
        if frame is None and read_array(design, argument).shape == (len(self),):
            amounts = self.amounts(design, argument)
            if amounts.min() < 0:
                raise InputError(f"{argument} must not be negative, but entry {amounts.argmin()} is {amounts.min():g}.")
            chosen = np.flatnonzero(amounts)
            return Runs(self.points.take(chosen), amounts[chosen], chosen)
        if frame is None:
            points = self.rows(design, argument)
            return Runs(points, np.ones(len(points)), None)
        extra = [name for name in frame.columns if name not in self.factors.columns]
        for name in AMOUNTS:
            if name in extra:
                raise InputError(
                    f"{argument} has a column {name!r}, but each row of a table counts as one run. Drop the column if "
                    "that is right. Otherwise pass the design itself, or one amount for each candidate."
                )
        groups = {name: frame[name].to_numpy(copy=True) for name in (BLOCK_COLUMN, WHOLE_PLOT) if name in extra}
        for name, labels in groups.items():
            if pd.isna(labels).any():
                raise InputError(f"The column {name!r} of {argument} has a missing value. Give every run a {name}.")
            design = frame = frame.drop(columns=name)
        chosen = self._listed_positions(frame, argument) if self.responses > 1 and not self.model else None
        return Runs(
            self.rows(design, argument),
            np.ones(len(frame)),
            chosen,
            frame,
            groups.get(BLOCK_COLUMN),
            groups.get(WHOLE_PLOT),
        )

    def amounts(self, given: Any, argument: str) -> Floats:
        """One number for each candidate."""
        amounts = read_array(given, argument)
        if amounts.shape != (len(self),):
            raise InputError(
                f"{argument} must have one number for each of the {len(self)} candidates, not shape {amounts.shape}."
            )
        if isinstance(given, pd.Series) and not given.index.equals(self.factors.index):
            raise InputError(f"The index of {argument} differs from that of the candidates. Align them.")
        return amounts

    def positions(self, runs: Runs) -> Indices | None:
        """Which candidate each run is, by its regressors and factors; None if one is no candidate."""
        if runs.chosen is not None:
            return runs.chosen
        flat = self.points.regressors[0].reshape(len(self), -1)
        error = SAME * np.abs(flat).max(axis=0)
        positions = []
        for index, row in enumerate(runs.points.regressors[0].reshape(len(runs.amounts), -1)):
            matches = np.arange(len(self))
            for column in range(len(row)):
                matches = matches[np.abs(flat[matches, column] - row[column]) <= error[column]]
            if not len(matches):
                return None
            if runs.sheet is not None:  # candidates may differ in factors that the model leaves out
                shared = self.factors.columns.intersection(runs.sheet.columns)
                agree = self.factors.iloc[matches][shared].to_numpy() == runs.sheet[shared].to_numpy()[index]
                matches = matches[[agree.sum(axis=1).argmax()]]
            positions.append(matches[0])
        return np.array(positions)

    def _listed_positions(self, frame: pd.DataFrame, argument: str) -> Indices:
        if CANDIDATE not in frame or not frame[CANDIDATE].isin(range(len(self))).all():
            raise InputError(f"{argument} must have a column {CANDIDATE!r} of positions among the candidates.")
        return frame[CANDIDATE].to_numpy(int)


@contextmanager
def _in_region() -> Generator[None]:
    try:
        yield
    except InputError as error:
        need = "The model must be defined on the whole of the region's ranges, their ends and any disallowed part too"
        raise InputError(f"{need}. On a sample of those settings: {error}") from error


def read_frame(given: Any, argument: str) -> pd.DataFrame:
    """A frame or a dict of columns, as a pandas frame."""
    frame = as_frame(given, argument)
    if frame is None:
        raise InputError(f"{argument} must be a frame or a dict of columns, not {type(given).__name__}.")
    return frame


def assignments(values: Mapping[str, object]) -> str:
    """For a message: ``a=1, b=2``."""
    return ", ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}" for name, value in values.items()
    )


def _table(given: Any, argument: str) -> pd.DataFrame | None:
    """A frame or a dict of columns as a pandas frame. None for anything else, a series too."""
    return None if len(getattr(given, "shape", "2d")) < 2 else as_frame(given, argument)
