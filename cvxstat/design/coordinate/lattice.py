"""The settings among which the search moves: a level for each factor, held as its position, or *code*."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from math import prod

import numpy as np
import pandas as pd

from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.factories.factors import evenly
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.factories.region import crossed
from cvxstat.design.information.points import Points

MOST_SHIFTS = 4  # other levels of one factor that a step tries
GRIDS = (2, 3, 5, 11, 21, 41)  # numbers of levels in a range
RESTRICTED_GRID = 21  # for a range that the condition involves, whose corners may lie anywhere
MOST_TABULATED = 100_000  # settings, beyond which the grids are made coarser
LEVELS_BY_DEGREE = {0: 2, 1: 2, 2: 3, 3: 11}
LEAST_SEEN = 0.7  # the share of the allowed settings whose nearest point on the grid is allowed too
MOST_JUMPS = 32


class Lattice(ABC):
    """`pool` holds allowed settings. A step tries changes of one factor, and `n_jumps` changes of many."""

    n_levels: Indices
    is_hard: Mask
    pool: Indices
    n_jumps: int
    is_complete: bool  # whether every combination of levels is allowed

    @abstractmethod
    def allows(self, codes: Indices) -> Mask:
        """For settings along the last axis."""

    @abstractmethod
    def points(self, codes: Indices) -> Points:
        """Of allowed settings, in rows."""

    def redrawn(self, codes: Indices, rng: np.random.Generator) -> Indices:
        """Random settings with the same levels of the hard factors. They need not be allowed."""
        return np.where(self.is_hard, codes, self._drawn(codes.shape[:-1], rng))

    def random_designs(self, n_designs: int, groups: Indices, rng: np.random.Generator) -> Indices:
        """Designs × runs × factors."""
        first = self._drawn((n_designs, groups.max() + 1), rng)[:, groups]
        others = self.redrawn(first, rng)
        return np.where(self.allows(others)[..., None], others, first)

    def run_trials(self, codes: Indices, rng: np.random.Generator) -> Indices:
        """Designs × runs × trials × factors: each run as it is, and then with other levels of the easy factors."""
        jumps = self.redrawn(np.repeat(codes[..., None, :], self.n_jumps, axis=-2), rng)
        trials = np.concatenate([self._shifted(codes, ~self.is_hard, rng), jumps], axis=-2)
        return trials if self.is_complete else np.where(self.allows(trials)[..., None], trials, codes[..., None, :])

    def plot_trials(self, codes: Indices, rng: np.random.Generator) -> Indices:
        """Designs × trials × runs × factors: one plot as it is, and then with other levels of the hard factors."""
        settings = self._shifted(codes[:, 0], self.is_hard, rng)
        if not self.is_complete:
            settings = np.concatenate([settings, self._drawn((len(codes), MOST_SHIFTS), rng)], axis=1)
        trials = np.where(self.is_hard, settings[:, :, None], codes[:, None])
        if self.is_complete:
            return trials
        trials = np.where(self.allows(trials)[..., None], trials, self.redrawn(trials, rng))
        return np.where(np.all(self.allows(trials), axis=2)[..., None, None], trials, codes[:, None])

    def _drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> Indices:
        return self.pool[rng.integers(len(self.pool), size=shape)]

    def _shifted(self, codes: Indices, free: Mask, rng: np.random.Generator) -> Indices:
        """The settings, and those that differ in one `free` factor: by the next levels, and by some others."""
        n_shifts = np.minimum(self.n_levels - 1, MOST_SHIFTS) * free
        factors = np.repeat(np.arange(len(free)), n_shifts)
        sizes = self.n_levels[factors]
        shifts = np.array([1, -1, 2, -2])[np.arange(len(factors)) - np.searchsorted(factors, factors)]
        is_random = (np.abs(shifts) > 1) & (sizes > MOST_SHIFTS + 1)
        shifts = np.where(is_random, rng.random((*codes.shape[:-1], len(factors))) * sizes, shifts).astype(int)
        trials = np.repeat(codes[..., None, :], len(factors) + 1, axis=-2)
        trials[..., np.arange(len(factors)) + 1, factors] = (codes[..., factors] + shifts) % sizes
        return trials


class ListedLattice(Lattice):
    """Candidates, found from their levels by a hash. A last factor tells apart those that are listed twice."""

    def __init__(self, candidates: Candidates, hard: Collection[str]) -> None:
        factors = candidates.factors
        codes = np.column_stack([pd.factorize(column, use_na_sentinel=False)[0] for _, column in factors.items()])
        self._multipliers = np.random.default_rng(0).integers(2**62, size=codes.shape[1] + 1) * 2 + 1
        keys = pd.Series(codes @ self._multipliers[:-1])
        self.pool = np.column_stack([codes, keys.groupby(keys).cumcount()])
        self.n_levels = self.pool.max(axis=0) + 1
        self.is_hard = np.r_[factors.columns.isin(list(hard)), False]
        self.is_complete = prod(self.n_levels.tolist()) == len(codes)
        self._points = candidates.points
        self._keys = pd.Index(self.pool @ self._multipliers)
        self.hard_setting, hard_keys = pd.factorize(self.pool @ (self._multipliers * self.is_hard))
        self._hard_keys = pd.Index(hard_keys)
        self._members = np.argsort(self.hard_setting, kind="stable")
        self._sizes = np.bincount(self.hard_setting)
        self.n_jumps = 2 if self.is_complete else min(int(self._sizes.max()), MOST_JUMPS)

    def positions(self, codes: Indices) -> Indices:
        """Among the candidates, or -1."""
        return _found(self._keys, codes @ self._multipliers)

    def allows(self, codes: Indices) -> Mask:
        return self.positions(codes) >= 0

    def points(self, codes: Indices) -> Points:
        return self._points.take(self.positions(codes))

    def redrawn(self, codes: Indices, rng: np.random.Generator) -> Indices:
        setting = _found(self._hard_keys, codes @ (self._multipliers * self.is_hard))
        ends = np.cumsum(self._sizes)[setting]
        drawn = self.pool[self._members[rng.integers(ends - self._sizes[setting], ends)]]
        return np.where(setting[..., None] >= 0, drawn, codes)


class RegionLattice(Lattice):
    """A grid in a region. Each column of the model is tabulated over the few factors that it depends on."""

    def __init__(self, candidates: Candidates, hard: Collection[str]) -> None:
        assert candidates.region is not None
        assert candidates.model is not None
        self._candidates = candidates
        self._region = region = candidates.region
        involved = [tuple(np.flatnonzero(np.isin(region.names, names))) for names in candidates.model.factors_by_column]
        self._axes = self._grids(set(involved))
        self.n_levels = np.array([len(axis) for axis in self._axes])
        self.is_hard = np.isin(region.names, list(hard))
        self.is_complete = not region.is_restricted.any()
        self.n_jumps = 2 if self.is_complete else 2 * MOST_SHIFTS
        self._values = np.concatenate(self._axes)
        self._firsts = np.cumsum(self.n_levels) - self.n_levels
        self._tabulate(involved)
        drawn = np.random.default_rng(0).integers(self.n_levels, size=(len(region.sample), len(self.n_levels)))
        if not self.is_complete:
            drawn = np.vstack([drawn, _snapped(region.sample, self._axes)[0]])
        self.pool = drawn[self.allows(drawn)]

    def settings(self, codes: Indices) -> Floats:
        return self._values[codes + self._firsts]

    def allows(self, codes: Indices) -> Mask:
        return self._region.allows(self.settings(codes))

    def points(self, codes: Indices) -> Points:
        places = (codes @ self._strides + self._offsets).astype(np.intp)
        regressors = self._table.take(places, axis=1).mT
        return Points(regressors, None if self._root_weights is None else self._root_weights[:, places[:, 0]])

    def _grids(self, involved: set[tuple[int, ...]]) -> list[Floats]:
        """The levels of each factor, as few as tell the terms apart, and as many as can be tabulated."""
        region, needed = self._region, self._needed_levels()
        for most in reversed(GRIDS):
            sizes = np.minimum(np.where(region.is_restricted, np.maximum(needed, RESTRICTED_GRID), needed), most)
            axes = [
                evenly(low, high, size) if is_range else np.arange(high + 1)
                for low, high, size, is_range in zip(*region.ends, sizes, region.is_range, strict=True)
            ]
            is_free = ~(region.is_restricted & region.is_range)
            if not is_free.all() and region.allows(_snapped(region.sample, axes)[1]).mean() < LEAST_SEEN:
                inside = region.sample[:most].T  # the allowed part is too thin for the grid
                axes = [axis if is_free[j] else np.union1d(axis, inside[j]) for j, axis in enumerate(axes)]
            size = sum(prod(len(axes[j]) for j in factors) for factors in involved)
            if size <= MOST_TABULATED:
                break
        entries = size * self._candidates.points.regressors[:, 0].size
        require_memory(24.0 * entries, "A table of the terms", "Let each term depend on fewer factors.")
        return axes

    def _needed_levels(self) -> Indices:
        """A polynomial needs one more than its degree, and beyond a quadratic its best levels are not evenly spaced."""
        assert self._candidates.model is not None
        degrees = self._candidates.model.degrees(self._region.ranges) or {}
        return np.array([LEVELS_BY_DEGREE.get(degrees.get(name, -1), GRIDS[-1]) for name in self._region.names])

    def _tabulate(self, involved: list[tuple[int, ...]]) -> None:
        """A column's entry for a setting is at ``codes @ strides + offset`` in one long table."""
        grids = {}
        for factors in dict.fromkeys(involved):
            values = crossed([self._axes[j] for j in factors])
            grids[factors] = np.tile(self._region.sample[0], (len(values), 1))
            grids[factors][:, list(factors)] = values
        points = self._candidates.at(np.vstack(list(grids.values())))
        starts = dict(zip(grids, np.cumsum([0, *map(len, grids.values())]).tolist(), strict=False))
        self._strides = np.zeros((len(self._axes), len(involved)))  # as floats, whose products are faster
        columns = []
        for column, factors in enumerate(involved):
            sizes = self.n_levels[list(factors)]
            self._strides[list(factors), column] = sizes.prod() // np.cumprod(sizes)
            columns.append(points.regressors[:, starts[factors] :, :, column][:, : sizes.prod()])
        self._table = np.concatenate(columns, axis=1)
        self._offsets = np.cumsum([0, *(column.shape[1] for column in columns[:-1])])
        self._root_weights = points.root_weights  # a model that has them has one grid for all its columns


def _snapped(settings: Floats, axes: list[Floats]) -> tuple[Indices, Floats]:
    """The nearest settings on a grid, as codes and as they are."""
    codes = [np.abs(values[:, None] - axis).argmin(axis=1) for values, axis in zip(settings.T, axes, strict=True)]
    return np.column_stack(codes), np.column_stack([axis[own] for axis, own in zip(axes, codes, strict=True)])


def _found(index: pd.Index, keys: Indices) -> Indices:
    return index.get_indexer(keys.ravel()).reshape(keys.shape)
