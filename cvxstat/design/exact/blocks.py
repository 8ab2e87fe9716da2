"""Fixed block effects, as further columns of the regressors that the criterion does not cover.

If the model can shift its mean, as by an intercept, the effects are contrasts that sum to 0 over the runs. The
intercept is then the mean level of all the runs. In any other model each block has an effect of its own.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count, require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats, Indices
from cvxstat.design.factories.inputs import BLOCK, Candidates, Labels, Runs
from cvxstat.design.information.points import Points
from cvxstat.design.information.whitening import WhitenedCandidates, weighted_rows


def block_sizes(blocks: Any, n_runs: int) -> Indices:
    """From their number, as evenly as can be, or from a list of them."""
    if not pd.api.types.is_list_like(blocks, allow_sets=False):
        n_blocks = count(blocks, "blocks")
        if n_blocks > n_runs:
            raise InputError(f"blocks={n_blocks} needs at least as many runs, not {n_runs}.")
        return n_runs // n_blocks + (np.arange(n_blocks) < n_runs % n_blocks)
    sizes = np.array([count(size, "The size of a block") for size in blocks], int)
    if isinstance(blocks, dict) or sizes.sum() != n_runs:
        raise InputError(f"blocks must be a number, or a list of sizes that sum to n_runs={n_runs}, not {blocks!r}.")
    return sizes


@dataclass(frozen=True)
class BlockEffects:
    """The blocks of any runs that were `made`, and then new blocks of the given `sizes`."""

    candidates: Candidates
    made: Runs | None
    sizes: Indices
    are_contrasts: bool

    @classmethod
    def of(cls, candidates: Candidates, made: Runs | None, sizes: Indices) -> Self:
        if BLOCK in candidates.factors.columns:
            raise InputError(f"The candidates have a column {BLOCK!r}, which the run sheet needs. Rename it.")
        if candidates.responses > 1:
            raise InputError("Blocks need one response a run. With several, put their effects among the terms.")
        return cls(candidates, made, sizes, _can_shift(candidates))

    def merged(self) -> Self:
        """With the new blocks as one.

        Where runs can be split this loses nothing. Blocks that share one design are orthogonal to the terms, and no
        others can do better, since more nuisance parameters never add information.
        """
        return type(self)(self.candidates, self.made, self.sizes.sum(keepdims=True), self.are_contrasts)

    def regressors(self) -> Floats:
        """Of every candidate in the first new block, then in the second, and so on."""
        points = self.candidates.points
        coding = self._coding()[-len(self.sizes) :]
        size = 16.0 * len(coding) * points.constant.size * (len(self.candidates.names) + coding.shape[1])
        require_memory(size, f"A search in {len(coding)} blocks", "Use fewer candidates or scenarios.")
        return np.concatenate([_with_effects(points, row[None]) for row in coding], axis=1)

    def prior(self, prior: Floats) -> Floats:
        """The root of the total information in hand, with that of the runs that were made."""
        prior = np.pad(prior, [(0, 0), (0, 0), (0, self._coding().shape[1])])
        if self.made is None:
            return prior
        rows = _with_effects(self.made.points, self._coding()[self._made_blocks()])
        return np.concatenate([prior, weighted_rows(rows, self.made.amounts)], axis=1)

    def made_effects(self) -> Floats:
        """The columns of the effects in the weighted rows of the runs that were made."""
        assert self.made is not None
        effects = self.made.points.constant * self._coding()[self._made_blocks()][:, None]
        return weighted_rows(effects, self.made.amounts)

    def labels(self) -> Labels:
        """Of the new blocks: text, which a formula takes for a factor, unless the earlier blocks have numbers."""
        taken = [] if self.made is None or self.made.blocks is None else list(pd.unique(self.made.blocks))
        if taken and all(isinstance(label, Integral) for label in taken):
            return max(taken) + 1 + np.arange(len(self.sizes))
        first = self._made_blocks().max(initial=-1) + 2
        last = first + len(self.sizes) - 1
        labels = (f"B{number:0{len(str(last))}}" for number in range(first, last + len(taken) + 1))
        return np.array([label for label in labels if label not in taken][: len(self.sizes)], object)

    def _made_blocks(self) -> Indices:
        """The block of each run that was made. Runs without labels are one block."""
        if self.made is None:
            return np.zeros(0, int)
        return np.zeros(len(self.made.amounts), int) if self.made.blocks is None else pd.factorize(self.made.blocks)[0]

    def _coding(self) -> Floats:
        """Blocks × effects."""
        sizes = np.r_[np.bincount(self._made_blocks(), None if self.made is None else self.made.amounts), self.sizes]
        indicators = np.eye(len(sizes))
        return (indicators - sizes / sizes.sum())[:, 1:] if self.are_contrasts else indicators


def _with_effects(points: Points, coding: Floats) -> Floats:
    return np.concatenate([points.regressors, points.constant * coding[:, None]], axis=3)


def _can_shift(candidates: Candidates) -> bool:
    """Whether, in every scenario, a constant is a combination of the terms."""
    regressors = _with_effects(candidates.points, np.ones((1, 1)))
    no_prior = np.zeros((len(regressors), 0, regressors.shape[3]))
    space = WhitenedCandidates.of(regressors, no_prior, candidates.collinear)
    return not space.spans(np.eye(regressors.shape[3])[-1:]).any()
