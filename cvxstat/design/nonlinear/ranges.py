"""The worst case over ranges of guesses: scenarios are added for as long as a search finds a worse one."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd
from scipy.stats import qmc

from cvxstat.core.records import record
from cvxstat.core.types import Floats

SLACK = 5e-4  # in efficiency: a guess that is worse by less is not added
GRID_SIZES = (17, 5, 3)  # for each of one, two, and more ranges
WIDE = 4  # a ratio of the ends beyond which a range is searched on a logarithmic scale
GUESSES_PER_RANGE = 16  # for each range, spread over them all
N_DESCENTS = 8  # from the worst guesses so far
N_HALVINGS = 3
MOST_ROUNDS = 20


class Scored(Protocol):
    """A design or an evaluation."""

    @property
    def efficiencies(self) -> Floats: ...


Result = TypeVar("Result", bound=Scored)


@record
class GuessRanges:
    """The parameters `names` lie between `low` and `high`, and the others take the values in a row of `fixed`.

    A *place* is the position of that row, followed by how far along each range the guess lies, from 0 to 1.
    """

    names: list[str]
    low: Floats
    high: Floats
    fixed: pd.DataFrame
    parameters: list[str]

    def scenarios(self, places: Floats) -> pd.DataFrame:
        shares = places[:, 1:]
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = self.high / self.low
            is_wide = (self.low * self.high > 0) & ((ratios > WIDE) | (ratios < 1 / WIDE))
            guesses = np.where(is_wide, self.low * ratios**shares, self.low + shares * (self.high - self.low))
        frame = self.fixed.iloc[places[:, 0].astype(int)].reset_index(drop=True)
        return frame.assign(**dict(zip(self.names, guesses.clip(self.low, self.high).T, strict=True)))[self.parameters]

    @property
    def _grid_size(self) -> int:
        return GRID_SIZES[min(len(self.names), len(GRID_SIZES)) - 1]

    def grid(self) -> Floats:
        axes = [np.arange(len(self.fixed)), *[np.linspace(0, 1, self._grid_size)] * len(self.names)]
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes)).astype(float)

    def covered(
        self,
        places: Floats,
        result_at: Callable[[pd.DataFrame], Result],
        efficiency_at: Callable[[Result, pd.DataFrame], float],
        is_late: Callable[[], bool] = lambda: False,
    ) -> tuple[Result, Floats, bool]:
        """The result on these places and on any worse ones, those places, and whether the search finds no more."""
        sobol = qmc.Sobol(len(self.names) + 1, rng=0)
        for left in reversed(range(MOST_ROUNDS)):
            result = result_at(self.scenarios(places))
            if is_late():
                break
            probes = sobol.random(GUESSES_PER_RANGE * 2 ** (len(self.names) - 1))
            probes[:, 0] = np.floor(probes[:, 0] * len(self.fixed))
            worse = self._worse(places, result, probes, efficiency_at)
            if not len(worse) or not left:
                return result, places, not len(worse)
            places = np.vstack([places, worse])
            places = places[np.lexsort(places.T[::-1])]
        return result, places, False

    def _worse(
        self, places: Floats, result: Result, probes: Floats, efficiency_at: Callable[[Result, pd.DataFrame], float]
    ) -> Floats:
        """Among the `probes`, and on a compass search from the worst places that are not close to each other."""
        known = dict(zip(map(tuple, places), result.efficiencies, strict=True))

        def efficiency(place: Floats) -> float:
            if tuple(place) not in known:
                known[tuple(place)] = efficiency_at(result, self.scenarios(place[None]))
            return known[tuple(place)]

        spacing = 1 / (self._grid_size - 1)
        starts: list[Floats] = []
        for place in sorted([*places, *probes], key=efficiency):
            if all(np.abs(place - other).max() > spacing for other in starts):
                starts.append(place)
        axes = np.eye(places.shape[1])[1:]
        for place in starts[:N_DESCENTS]:
            for step in spacing / 2 ** np.arange(1, N_HALVINGS + 1):
                around = place + step * np.vstack([0 * place, axes, -axes])
                around[:, 1:] = around[:, 1:].clip(0, 1)
                place = min(around, key=efficiency)
        worse = [place for place, found in known.items() if found < result.efficiencies.min() - SLACK]
        kept: list[Floats] = []
        for place in map(np.array, sorted(worse, key=known.__getitem__)):
            if all(np.abs(place - other).max() > spacing / 4 for other in kept):
                kept.append(place)
        return np.reshape(kept, (-1, places.shape[1]))
