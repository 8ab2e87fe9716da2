"""A region of settings that is described, and not listed.

Inside the package a *setting* is a row of numbers: the value of each range, and the position of each other level.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import qmc

from cvxstat.core.errors import InfeasibleError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Mask
from cvxstat.design.factories.condition import Condition
from cvxstat.design.factories.factors import levels_of, named_factors, read_factor

SAMPLE_SIZE = 2048  # a power of 2, at which Sobol's points are balanced
MOST_DRAWS = 2**19
N_SHRINKINGS = 10  # halvings of the box, or of a step in it
N_SWEEPS = 100
SAME_SETTING = 1e-9  # of a factor's size: a value this close to an end or a level is at it


@dataclass(frozen=True, eq=False, repr=False)
class DesignRegion:
    """What `region` returns.

    Attributes
    ----------
    names : tuple of str
        The factors.
    ranges : dict
        The ``(low, high)`` of each continuous one.
    levels : dict
        The levels of each other one.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.region(kelvin=(300, 400), metal=["Ni", "Pt"], where="kelvin < 380 or metal == 'Pt'")
    <DesignRegion: kelvin in [300, 400], metal at 2 levels, where kelvin < 380 or metal == 'Pt'>
    """

    names: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]
    levels: dict[str, Floats | pd.Categorical]
    _where: Condition | None

    def __repr__(self) -> str:
        parts = {name: f"{name} in [{low:g}, {high:g}]" for name, (low, high) in self.ranges.items()}
        parts |= {name: f"{name} at {len(levels)} levels" for name, levels in self.levels.items()}
        where = f", where {self._where.text}" if self._where else ""
        return f"<DesignRegion: {', '.join(parts[name] for name in self.names)}{where}>"

    @cached_property
    def is_range(self) -> Mask:
        return np.array([name in self.ranges for name in self.names])

    @cached_property
    def is_restricted(self) -> Mask:
        """Which factors the condition involves."""
        return np.array([self._where is not None and name in self._where.factors for name in self.names])

    @cached_property
    def ends(self) -> Floats:
        """The lowest setting and the highest, whether or not they are allowed."""
        return np.array([self.ranges.get(name) or (0, len(self.levels[name]) - 1) for name in self.names], float).T

    @cached_property
    def widths(self) -> Floats:
        """Of each range, and 1 for any other factor."""
        return np.where(self.is_range, np.ptp(self.ends, axis=0), 1.0)

    def frame(self, settings: Floats) -> pd.DataFrame:
        """Settings in the user's own labels."""
        columns = dict(zip(self.names, settings.T, strict=True))
        labelled = {name: levels.take(columns[name].astype(int)) for name, levels in self.levels.items()}
        return pd.DataFrame(columns | labelled)

    def allows(self, settings: Floats) -> Mask:
        """For settings along the last axis."""
        if self._where is None:
            return np.ones(settings.shape[:-1], bool)
        columns = {name: settings[..., self.names.index(name)] for name in self._where.factors}
        labelled = {name: self._labels[name][columns[name].astype(int)] for name in columns if name in self.levels}
        return self._where.holds(columns | labelled)

    def holds(self, sheet: pd.DataFrame) -> Mask | None:
        """Which runs lie in the region; None if the sheet lacks a factor of the condition."""
        columns = {name: sheet[name].to_numpy() for name in self.names if name in sheet}
        if self._where is not None and not set(self._where.factors) <= set(columns):
            return None
        is_inside = np.ones(len(sheet), bool) if self._where is None else self._where.holds(columns)
        for name, values in columns.items():
            if name in self.ranges:
                low, high = self.ranges[name]
                is_inside &= np.abs(values - values.clip(low, high)) <= SAME_SETTING * (high - low)
            elif isinstance(levels := self.levels[name], np.ndarray) and levels.dtype.kind == "f":
                is_inside &= np.abs(values[:, None] - levels).min(axis=1) <= SAME_SETTING * np.abs(levels).max()
            else:
                is_inside &= pd.Index(values).isin(levels)
        return is_inside

    @cached_property
    def _labels(self) -> dict[str, NDArray[np.generic]]:
        return {name: np.asarray(levels) for name, levels in self.levels.items()}

    @cached_property
    def sample(self) -> Floats:
        """Allowed settings that are spread evenly, and always the same. If the settings are few, they are all there."""
        if not self.ranges and prod(map(len, self.levels.values())) <= 4 * SAMPLE_SIZE:
            every = crossed([np.arange(end + 1) for end in self.ends[1]])
            return self._require_some(every[self.allows(every)], "none of its settings")
        sobol, found = qmc.Sobol(len(self.names), rng=0), np.zeros((0, len(self.names)))
        while len(found) < SAMPLE_SIZE and sobol.num_generated < MOST_DRAWS:
            shares = sobol.random(sobol.num_generated or SAMPLE_SIZE)
            found = np.vstack([found, self._allowed_among(shares)])
        if len(found) >= SAMPLE_SIZE:
            return found
        if not len(found):  # a budget on many factors leaves only a corner of the box, and a ball its centre
            boxes = product(0.5 ** np.arange(1, N_SHRINKINGS), (0, 0.5, 1))
            shares = np.vstack([(1 - size) * centre + size * shares[:SAMPLE_SIZE] for size, centre in boxes])
            found = self._allowed_among(shares)
        return self._spread(self._require_some(found, f"none of {MOST_DRAWS:,} evenly spread settings"))

    def _allowed_among(self, shares: Floats) -> Floats:
        """The settings that lie these shares of the way along each factor."""
        low, high = self.ends
        settings = np.where(self.is_range, low + shares * (high - low), np.floor(shares * (high + 1)))
        return settings[self.allows(settings)]

    def _spread(self, seeds: Floats) -> Floats:
        """A uniform sample of a small region, by Metropolis steps from a few settings in it.

        One factor moves at a time, on many scales. Between sweeps, a setting moves by the difference of two others,
        which can follow a thin band (ter Braak, 2006).
        """
        rng, (low, high) = np.random.default_rng(0), self.ends
        settings = seeds[np.arange(SAMPLE_SIZE) % len(seeds)]

        def accept(trials: Floats) -> None:
            within = trials.clip(low, high)
            is_taken = np.all(trials == within, axis=1) & self.allows(within)
            settings[is_taken] = trials[is_taken]

        for _ in range(N_SWEEPS):
            for j, is_range in enumerate(self.is_range):
                trials = settings.copy()
                if is_range and self.is_restricted[j]:
                    sizes = self.widths[j] * 0.5 ** rng.integers(N_SHRINKINGS, size=SAMPLE_SIZE)
                    trials[:, j] += sizes * rng.normal(size=SAMPLE_SIZE)
                elif is_range:
                    trials[:, j] = rng.uniform(low[j], high[j], SAMPLE_SIZE)
                else:
                    trials[:, j] = rng.integers(int(high[j]) + 1, size=SAMPLE_SIZE)
                accept(trials)
            differences = rng.permutation(settings) - rng.permutation(settings)
            accept(settings + self.is_range * differences * rng.random((SAMPLE_SIZE, 1)))
        return settings

    @property
    def extremes(self) -> Floats:
        """A few settings, allowed or not, that hold every level and both ends of every range."""
        low, high = self.ends
        steps = np.arange(max(high[~self.is_range].max(initial=0), 1) + 1)[:, None]
        return np.where(self.is_range, np.where(steps % 2, high, low), np.minimum(steps, high))

    def _require_some(self, settings: Floats, tried: str) -> Floats:
        if not len(settings):
            assert self._where is not None
            raise InfeasibleError(f"The region is empty: where={self._where.text!r} allows {tried}.")
        return settings


def crossed(axes: Sequence[Floats]) -> Floats:
    """Every combination of one value from each axis, in rows. The last varies fastest."""
    combinations = np.zeros((1, 0))
    for axis in axes:
        combinations = np.column_stack([np.repeat(combinations, len(axis), axis=0), np.tile(axis, len(combinations))])
    return combinations


def region(mapping: Mapping[str, Any] | None = None, /, *, where: str | None = None, **factors: Any) -> DesignRegion:
    """The settings that a run may have, for `optimal_design` in place of a list of candidates.

    Nothing is listed, so there may be dozens of factors, and a run may lie anywhere in a range.

    Parameters
    ----------
    mapping : dict, optional
        Factors whose names are not Python identifiers, or are those of other arguments. `where` takes them in
        backticks, as a formula does.
    where : str, optional
        What an allowed setting satisfies: comparisons joined by ``and``, ``or`` and ``not``. They may use arithmetic,
        ``in``, ``abs``, ``sqrt``, ``exp``, ``log``, ``log10``, ``minimum`` and ``maximum``. It is code, so take none
        from a source that you do not trust.
    **factors
        A tuple ``(low, high)`` is a continuous range. A list holds levels, and ``(low, high, n)`` is n even ones.

    Raises
    ------
    InfeasibleError
        If the region is empty, or under a millionth of its box and far from its centre, lowest corner and highest.

    Examples
    --------
    >>> import cvxstat as cs
    >>> triangle = cs.region(a=(0, 1), b=(0, 1), where="a + b <= 1")
    >>> cs.optimal_design("~ a + b", triangle).exact(3, rng=0).to_frame()
         a    b  count
    0  0.0  0.0      1
    1  0.0  1.0      1
    2  1.0  0.0      1
    """
    given = named_factors("region", mapping, factors, ())
    axes = {name: read_factor(name, value, 2) for name, value in given.items()}
    ranges = {name: axis[:2] for name, axis in axes.items() if isinstance(axis, tuple) and len(given[name]) == 2}
    levels = {name: levels_of(axis) for name, axis in axes.items() if name not in ranges}
    labels = {name: list(values) for name, values in levels.items()}
    found = DesignRegion(tuple(given), ranges, levels, None if where is None else Condition.read(where, ranges, labels))
    _ = found.sample  # an empty region is refused at once
    return found
