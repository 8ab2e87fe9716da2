"""Candidate blends of a mixture, whose shares sum to 1.

A lattice can miss the bounds on the shares, which is where optimal designs put their runs. So a bounded region also
gets its vertices and the centroids of its faces (McLean and Anderson, 1966).
"""

from collections.abc import Iterator, Mapping
from itertools import combinations
from math import comb
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import number, require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.routes.selection import ranges

COUNTLESS = 10**30  # counts stop here
DECIMALS = 14  # of a share, so that 1 - 0.48 - 0.12 reads 0.4
SAME_SHARE = 1e-11  # closer shares differ only by rounding error
ADVICE = "Use fewer components, or a random sample of the region."


@record
class Blends:
    """The shares between `low` and `high` that sum to 1, and a lattice on them in `steps`."""

    names: tuple[str, ...]
    low: Floats
    high: Floats
    steps: int
    is_bounded: bool

    @classmethod
    def read(cls, mixture: Any, steps: int) -> Self:
        if not pd.api.types.is_list_like(mixture, allow_sets=False) or len(mixture) < 2:
            raise InputError("mixture must be a list of two or more names, or a dict from names to (low, high).")
        bounds = []
        for name in mixture:
            limits = mixture[name] if isinstance(mixture, Mapping) else (0, 1)
            if not isinstance(limits, tuple | list) or len(limits) != 2:
                raise InputError(f"Component {name!r} of the mixture must have bounds (low, high), not {limits!r}.")
            low = number(limits[0], f"The low bound of {name!r}", 0, 1, closed=True)
            bounds.append((low, number(limits[1], f"The high bound of {name!r}", low, 1, closed=True)))
        lows, highs = np.array(bounds).T
        if not lows.sum() - SAME_SHARE <= 1 <= highs.sum() + SAME_SHARE:
            raise InputError(
                f"No mixture lies within the bounds. Its shares sum to 1, but the low bounds sum to {lows.sum():g} "
                f"and the high ones to {highs.sum():g}."
            )
        require_memory(48.0 * steps, f"A mixture in {steps} steps", "Use fewer steps.")
        return cls(tuple(mixture), lows, highs, steps, isinstance(mixture, Mapping))

    def blends(self) -> Floats:
        """Blends × components, in lexical order."""
        lattice = self._lattice() / self.steps
        if not self.is_bounded:
            return lattice
        vertices = self._vertices()
        return _distinct(np.vstack([lattice, vertices, *self._centroids(vertices)]))

    def lattice_size(self) -> int:
        """The number of blends on the lattice, without building it."""
        low, high = self._bounds_in_steps()
        if (low > high).any() or low.sum() > self.steps:
            return 0
        ways = np.r_[1.0, np.zeros(self.steps - low.sum())]  # to spend each amount on the components so far
        for width in high - low:
            totals = np.cumsum(ways)
            ways = np.minimum(totals - np.r_[np.zeros(width + 1), totals][: len(ways)], float(COUNTLESS))
        return int(ways[-1]) if ways.max() < float(COUNTLESS) else COUNTLESS

    def _bounds_in_steps(self) -> tuple[Indices, Indices]:
        low = np.ceil((self.low - SAME_SHARE) * self.steps)
        high = np.floor((self.high + SAME_SHARE) * self.steps)
        return low.astype(int), high.astype(int)

    def _lattice(self) -> Indices:
        """All whole vectors within the bounds that sum to `steps`."""
        low, high = self._bounds_in_steps()
        blends = np.zeros((1, 0), int)
        for j in range(len(low)):
            left = self.steps - blends.sum(axis=1)
            least = np.maximum(low[j], left - high[j + 1 :].sum())
            most = np.minimum(high[j], left - low[j + 1 :].sum())
            parents, values = ranges(least, most + 1)
            blends = np.column_stack([blends[parents], values])
        return blends

    def _vertices(self) -> Floats:
        """At a vertex every component but one is at a bound, and that one takes what is left."""
        q = len(self.names)
        found = []
        for free in range(q):
            blends = np.zeros((1, q))
            unset = np.ones(q, bool)
            for j in np.delete(np.arange(q), free):
                require_memory(48.0 * q * blends.size, "The vertices of the mixture", ADVICE)
                bounds = np.unique([self.low[j], self.high[j]])
                blends = np.repeat(blends, len(bounds), axis=0)
                blends[:, j] = np.resize(bounds, len(blends))
                unset[j] = False
                left = 1 - blends.sum(axis=1)
                blends = blends[(left >= self.low @ unset - SAME_SHARE) & (left <= self.high @ unset + SAME_SHARE)]
            blends[:, free] = _cleaned(1 - blends.sum(axis=1)).clip(self.low[free], self.high[free])
            found.append(blends)
        return _distinct(np.vstack(found))

    def _centroids(self, vertices: Floats) -> Iterator[Floats]:
        """The mean of the vertices of each edge, two-dimensional face and facet, and of the whole region.

        On a face of dimension d, all but d + 1 of the components are at their bounds.
        """
        q = len(self.names)
        require_memory(8.0 * vertices.size * comb(q, 2), "The faces of the mixture", ADVICE)
        sides = np.select([vertices <= self.low + SAME_SHARE, vertices >= self.high - SAME_SHARE], [-1, 1])
        for n_free in sorted({2, 3, q - 1} - {q}):
            for free in combinations(range(q), n_free):
                fixed = np.delete(sides, free, axis=1)
                on_face = fixed.all(axis=1)
                _, faces, sizes = np.unique(fixed[on_face], axis=0, return_inverse=True, return_counts=True)
                sums = np.zeros((len(sizes), q))
                np.add.at(sums, faces.ravel(), vertices[on_face])
                yield _cleaned(sums / sizes[:, None])[sizes >= n_free].clip(self.low, self.high)
        yield _cleaned(vertices.mean(axis=0, keepdims=True)).clip(self.low, self.high)


def _cleaned(shares: Floats) -> Floats:
    """Without rounding error where they are short decimals. Others keep all their digits, and so their sum."""
    short = shares.round(DECIMALS // 2)
    return np.where(np.abs(shares - short) < 10.0**-DECIMALS, short, shares) + 0.0  # adding 0 turns -0 into 0


def _distinct(blends: Floats) -> Floats:
    return blends[np.unique(np.rint(blends / SAME_SHARE).astype(np.int64), axis=0, return_index=True)[1]]
