"""The calibration of survey weights, and the reading of its totals."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.arguments import choice, number
from cvxstat.core.errors import InfeasibleError, InputError, listed
from cvxstat.core.types import Floats, Mask
from cvxstat.data.frames import collected, column_names, n_rows_of, named_columns, pandas_index
from cvxstat.data.levels import codes_among
from cvxstat.data.row_values import read_row_values
from cvxstat.data.tables import Table, complete_rows, read_array
from cvxstat.probability.factories.reading import require_weights
from cvxstat.probability.model import MassModel
from cvxstat.probability.objectives import Box, Divergence, SquaredDistance
from cvxstat.probability.problem import DistributionProblem
from cvxstat.probability.result import Calibration

DISTANCES = {"entropy": Divergence, "squares": SquaredDistance}
SAME_POPULATION = 1e-9  # the relative difference between two factors' grand totals that is rounding error


class Margin(NamedTuple):
    """One column's totals, and what each row of the sample adds to them. A number's only level is empty."""

    name: str
    levels: list[Hashable]
    totals: Floats
    matrix: sparse.csr_array

    @property
    def is_factor(self) -> bool:
        return self.levels != [""]


def calibrate(
    sample: Any, totals: Any, /, *, weights: Any = None, distance: str = "entropy", bounds: Any = None
) -> DistributionProblem[Calibration]:
    """The survey weights nearest to the given ones under which the sample reproduces known totals.

    Minimises ``Σ d G(w / d)`` over weights w, where d holds the given ones (Deville and Särndal, 1992).

    Parameters
    ----------
    sample : frame or dict
        A row for each respondent.
    totals : dict
        By column: a number, which is that column's total, or a dict or series of counts by level. A tuple of columns
        has counts by tuples of levels.
    weights : str, array_like or float, optional
        The design weights, or their column. By default they are equal, and add up to the population that the first
        counts by level give; without such counts, they are 1.
    distance : {"entropy", "squares"}
        ``G(g) = g log g - g + 1`` is raking. ``G(g) = (g - 1)² / 2`` is the regression estimator, whose weights can be
        negative.
    bounds : pair of float, optional
        Limits on each ratio ``w / d``. Either may be None.

    Raises
    ------
    InputError
        If a level is missing from the sample or from the totals, or a value is missing.
    InfeasibleError
        If the totals cannot be met. It names them.

    Examples
    --------
    >>> import cvxstat as cs
    >>> sample = {"sex": ["f", "f", "m", "m"], "age": [30, 50, 30, 50]}
    >>> totals = {"sex": {"f": 60, "m": 40}, "age": 4500}
    >>> cs.calibrate(sample, totals, weights=25).solve().weights.round(6)
    array([15., 45., 10., 30.])
    """
    kind = DISTANCES[choice(distance, "distance", DISTANCES)]
    low, high = _read_bounds(bounds, least=0.0 if kind is Divergence else -np.inf)
    sample = collected(sample)
    if column_names(sample, "sample") is None:
        raise InputError(f"sample must be a frame or a dict of columns, not {type(sample).__name__}.")
    if not isinstance(totals, Mapping | pd.Series) or not len(totals):
        raise InputError('totals must be a dict by column, such as {"sex": {"f": 510, "m": 490}, "age": 41000}.')
    n, index = n_rows_of(sample, "sample"), pandas_index(sample)
    rows = pd.RangeIndex(n) if index is None else index
    given = read_row_values(1.0 if weights is None else weights, "weights", sample, n)
    complete_rows({"sample": Table.of_rows(n, index), "weights": given}, None)
    design = given.values[:, 0]
    require_weights(design, "weights", rows)

    is_sampled = design > 0
    margins = _in_one_population([_read_margin(sample, key, total, is_sampled) for key, total in totals.items()])
    if weights is None:
        design = design * next((margin.totals.sum() / n for margin in margins if margin.is_factor), 1.0)
    box = Box(*(np.multiply(ratio, design, out=np.zeros(n), where=is_sampled) for ratio in (low, high)))
    labels = [(margin.name, level) for margin in margins for level in margin.levels]
    model = MassModel(
        kind(design, is_a_row=True),
        box,
        sparse.vstack([margin.matrix for margin in margins], format="csr"),
        np.concatenate([margin.totals for margin in margins]),
        rows,
        _index_of(labels),
    )
    title = f"calibration by {distance}, {n} rows, {len(labels)} totals"
    return DistributionProblem(title, model, partial(Calibration.of, model, index))


def _read_bounds(bounds: Any, least: float) -> tuple[float, float]:
    """The limits on a ratio, of which the lower is at least what the distance itself allows."""
    if bounds is None:
        return least, np.inf
    if not isinstance(bounds, list | tuple | np.ndarray) or np.shape(np.array(bounds, object)) != (2,):
        raise InputError(f"bounds must be a pair of limits on the ratio of new weight to old, not {bounds!r}.")
    low = -np.inf if bounds[0] in (None, -np.inf) else number(bounds[0], "The lower of bounds")
    high = np.inf if bounds[1] in (None, np.inf) else number(bounds[1], "The upper of bounds", 0)
    if low > high:
        raise InputError(f"bounds must be (lower, upper), but {low:g} exceeds {high:g}.")
    return max(low, least), high


def _read_margin(sample: Any, key: Any, total: Any, is_sampled: Mask) -> Margin:
    names = [str(part) for part in (key if isinstance(key, tuple) else [key])]
    name = ":".join(names)
    frame = named_columns(sample, "sample", names)
    if isinstance(total, Mapping | pd.Series):
        return _by_level(name, frame, pd.Series(total), is_sampled)
    value = number(total, f"totals[{key!r}], unless it is a dict by level,")
    if len(names) > 1 or not pd.api.types.is_numeric_dtype(frame.iloc[:, 0]):
        raise InputError(f"{name!r} does not hold numbers, so its totals must be a dict by level.")
    return Margin(name, [""], np.array([value]), sparse.csr_array(read_array(frame, "sample").T))


def _by_level(name: str, frame: pd.DataFrame, counts: pd.Series, is_sampled: Mask) -> Margin:
    argument = f"totals[{name!r}]"
    levels = counts.index
    if not len(levels) or not levels.is_unique or levels.nlevels != frame.shape[1]:
        raise InputError(f"{argument} must have one count for each level, with a label for each of its columns.")
    totals = read_array(counts, argument)
    require_weights(totals, argument, levels)
    if frame.shape[1] == 1:
        codes = codes_among(frame.iloc[:, 0], levels)
    else:
        codes = levels.get_indexer(pd.MultiIndex.from_frame(frame))
    if codes.min() < 0:
        unknown = frame[codes < 0]
        if unknown.isna().any(axis=None):
            row = unknown.index[unknown.isna().any(axis=1)][0]
            raise InputError(f"sample has a missing value in {name!r}, row {row}. Drop it, or give it a level.")
        absent = unknown.drop_duplicates().set_index(list(frame.columns)).index
        raise InputError(f"The sample has {listed(absent)} in {name!r}, but {argument} has only {listed(levels)}.")
    occurs = np.bincount(codes, is_sampled, len(levels)) > 0
    if totals[~occurs].any():
        raise InputError(
            f"{argument} counts {listed(levels[~occurs & (totals > 0)])}, which no row of the sample has with a "
            "positive weight. Merge it with another level, in both."
        )
    by_rows = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(levels), len(codes)))
    return Margin(name, list(levels[occurs]), totals[occurs], sparse.csr_array(by_rows)[occurs])


def _in_one_population(margins: list[Margin]) -> list[Margin]:
    """The counts of every factor must add up to the same number. What rounding leaves between them is removed."""
    first = next((margin for margin in margins if margin.is_factor), None)
    agreed = []
    for margin in margins:
        ratio = first.totals.sum() / margin.totals.sum() if first and margin.is_factor else 1.0
        if first and abs(ratio - 1) > SAME_POPULATION:
            raise InfeasibleError(
                f"The totals of {first.name!r} and {margin.name!r} cannot be met together: they add up to "
                f"{first.totals.sum():.12g} and {margin.totals.sum():.12g}. Scale them to one population."
            )
        agreed.append(margin._replace(totals=margin.totals * ratio))
    return agreed


def _index_of(labels: Sequence[tuple[Hashable, Hashable]]) -> pd.MultiIndex:
    """The totals' columns and levels, unsorted, since those of cells are tuples and the others are not."""
    parts = [pd.Index(part, dtype=object, tupleize_cols=False).factorize() for part in zip(*labels, strict=True)]
    codes, levels = zip(*parts, strict=True)
    return pd.MultiIndex(levels, codes, names=["column", "level"])
