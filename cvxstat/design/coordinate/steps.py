"""The settings near a design's own that the pattern search tries.

A *unit* is a run, or a whole plot, whose runs move together. Trials are designs × trials × runs × factors.
"""

from dataclasses import dataclass

import numpy as np

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.factories.region import DesignRegion

SHAKE = 0.08  # of a range
STEP_RATIOS = np.array([1, 1 / 4, 1 / 16, -1, -1 / 4, -1 / 16])  # tried in one round
GEOMETRIC_STEP = 12  # in the logarithm of the distance to a range's end, for a step of the whole range
RESOLUTION = 4  # decimal digits of a range that a setting keeps
NEAR_END = 0.1  # of a range, within which the digits are those of the distance to its end
NEAREST_END = 1e-10  # of a range
N_COPIES = 4
N_SLANTED = 24
BETWEEN_ENDS = 0.5  # how much likelier a range is to give way if the run is at neither of its ends
EDGE_SECTIONS = 16  # halvings of a step that leaves the region, which place the edge to the resolution


@dataclass(frozen=True)
class Stepper:
    """A model that is no polynomial may change on a far finer scale near a range's end, as at a dose of 0."""

    region: DesignRegion
    is_polynomial: bool
    rng: np.random.Generator

    def shaken(self, designs: Floats, groups: Indices, is_hard: Mask) -> Floats:
        """With every second design moved at random, since a grid's optimum is often a saddle between its levels."""
        noise = self.rng.normal(scale=SHAKE, size=designs.shape) * self.region.widths * self.region.is_range
        noise[::2] = 0
        shaken = self._moved(designs, np.where(is_hard, noise[:, np.searchsorted(groups, groups)], noise))
        return np.where(np.all(self.region.allows(shaken), axis=1)[:, None, None], shaken, designs)

    def trials(self, designs: Floats, units: list[slice], free: Mask, longest: float) -> Floats:
        """The designs as they are, and then with each unit elsewhere in the `free` ranges, within the region."""
        here = designs[:, None]
        lengths = longest * np.kron(STEP_RATIOS[:, None], np.eye(len(free))[free])[:, None]
        trials = [here, self._moved(here, lengths * self.region.widths), self._copies(designs, units, free)]
        if not self.is_polynomial:
            trials.append(self._moved(here, self._from_end(here) * np.expm1(GEOMETRIC_STEP * lengths)))
        if (free & self.region.is_restricted).any():
            trials += self._slanted(here, units, free & self.region.is_restricted, longest)
        every = np.concatenate(trials, axis=1)
        return np.where(self._is_inside(every, units), every, here)

    def _copies(self, designs: Floats, units: list[slice], free: Mask) -> Floats:
        """Each unit at the `free` values of other runs: once a good setting is found, more runs may belong there."""
        others = self.rng.integers(designs.shape[1], size=(N_COPIES, len(units)))
        return np.where(free, designs[:, np.repeat(others, _sizes(units), axis=1)], designs[:, None])

    def _slanted(self, here: Floats, units: list[slice], free: Mask, longest: float) -> list[Floats]:
        """Steps in two ranges: at once, which can follow a thin band, and in turn, which can follow an edge.

        A run on a slanted edge can gain only by giving way in one range, and then going back to the edge in another.
        """
        shape = len(here), N_SLANTED, len(units)
        keys = np.where(free, self.rng.random((2, *shape, len(free))), -np.inf)
        keys[0] += BETWEEN_ENDS * (self._from_end(here[:, :, [unit.start for unit in units]]) != 0)
        keys[1] -= keys[0] == keys[0].max(axis=-1, keepdims=True)  # two different ranges, if there are two
        lengths = self.rng.normal(size=(2, *shape, 1)) * self.rng.choice(STEP_RATIOS, (*shape, 1)) * longest
        steps = lengths * self.region.widths * (keys == keys.max(axis=-1, keepdims=True))
        first, second = np.repeat(steps, _sizes(units), axis=3)
        at_once = self._moved(here, first + second)
        first[:, ::2] = np.sign(first[:, ::2]) * self.region.widths
        given_way = here
        for sign in (1, -1):
            moved = self._moved(here, sign * first)
            given_way = np.where(self._is_inside(moved, units), moved, given_way)
        return [at_once, self._to_edge(given_way, np.sign(second) * self.region.widths, units)]

    def _to_edge(self, settings: Floats, steps: Floats, units: list[slice]) -> Floats:
        """As far along the steps as the region allows."""
        for _ in range(EDGE_SECTIONS):
            further = self._moved(settings, steps)
            settings = np.where(self._is_inside(further, units), further, settings)
            steps = steps / 2
        return settings

    def _is_inside(self, trials: Floats, units: list[slice]) -> Mask:
        """For each run, whether all those of its unit are allowed."""
        is_inside = self.region.allows(trials)
        if len(units) < trials.shape[2]:
            of_units = np.logical_and.reduceat(is_inside, [unit.start for unit in units], axis=2)
            is_inside = np.repeat(of_units, _sizes(units), axis=2)
        return is_inside[..., None]

    def _from_end(self, settings: Floats) -> Floats:
        """The signed distance from the nearer end of each range."""
        low, high = self.region.ends
        return settings - np.where(settings - low < high - settings, low, high)

    def _moved(self, settings: Floats, steps: Floats) -> Floats:
        """To values that are short on a run sheet, within the ranges."""
        moved, sizes = settings + steps, self.region.widths
        if not self.is_polynomial:
            sizes = (np.abs(self._from_end(moved)) / NEAR_END).clip(NEAREST_END * sizes, sizes)
        ticks = 10.0 ** (RESOLUTION - np.floor(np.log10(sizes)))
        moved = np.rint(moved * ticks) / ticks + 0.0  # adding 0 turns -0 into 0
        return np.where(steps != 0, moved.clip(*self.region.ends), settings)


def _sizes(units: list[slice]) -> list[int]:
    return [unit.stop - unit.start for unit in units]
