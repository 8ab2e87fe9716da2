"""Fixed block effects, as further columns of the regressors that the criterion does not cover.

If the model can shift its mean, as by an intercept, the effects are contrasts that sum to 0 over the runs. The
intercept is then the mean level of all the runs. In any other model each block has an effect of its own.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count, require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.factories.inputs import BLOCK_COLUMN, Candidates, Labels, Runs
from cvxstat.design.information.whitening import WhitenedCandidates, weighted_rows


def group_sizes(groups: Any, argument: str, n_runs: int) -> Indices:
    """Of blocks or whole plots: from their number, as evenly as can be, or from a list of them."""
    if not pd.api.types.is_list_like(groups, allow_sets=False):
        n_groups = count(groups, argument)
        if n_groups > n_runs:
            raise InputError(f"{argument}={n_groups} needs at least as many runs, not {n_runs}.")
        return n_runs // n_groups + (np.arange(n_groups) < n_runs % n_groups)
    sizes = np.array([count(size, f"The size of a {argument[:-1].replace('_', ' ')}") for size in groups], int)
    if isinstance(groups, dict) or sizes.sum() != n_runs:
        raise InputError(
            f"{argument} must be a number, or a list of sizes that sum to n_runs={n_runs}, not {groups!r}."
        )
    return sizes


def new_labels(letter: str, earlier: Labels | None, n_unlabelled: int, n_new: int) -> Labels:
    """Text, which a formula takes for a factor, unless the `earlier` runs' groups have numbers."""
    taken = [] if earlier is None else list(pd.unique(earlier))
    if taken and all(isinstance(label, Integral) for label in taken):
        return max(taken) + 1 + np.arange(n_new)
    first = len(taken) + n_unlabelled + 1
    last = first + n_new - 1
    labels = (f"{letter}{number:0{len(str(last))}}" for number in range(first, last + len(taken) + 1))
    return np.array([label for label in labels if label not in taken][:n_new], object)


@record
class BlockEffects:
    """The blocks of any runs that were `made`, and then new blocks of the given `sizes`."""

    candidates: Candidates
    made: Runs | None
    sizes: Indices
    are_contrasts: bool

    @classmethod
    def of(cls, candidates: Candidates, made: Runs | None, sizes: Indices) -> Self:
        if BLOCK_COLUMN in candidates.factors.columns:
            raise InputError(f"The candidates have a column {BLOCK_COLUMN!r}, which the run sheet needs. Rename it.")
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
        coding = self.new_coding()
        size = 16.0 * len(coding) * points.constant.size * (len(self.candidates.names) + coding.shape[1])
        require_memory(size, f"A search in {len(coding)} blocks", "Use fewer candidates or scenarios.")
        return np.concatenate([points.with_effects(row[None]) for row in coding], axis=1)

    def prior(self, prior: Floats) -> Floats:
        """The root of the total information in hand, with that of the runs that were made."""
        prior = np.pad(prior, [(0, 0), (0, 0), (0, self._coding().shape[1])])
        if self.made is None:
            return prior
        rows = self.made.points.with_effects(self._coding()[self._made_blocks()])
        return np.concatenate([prior, weighted_rows(rows, self.made.amounts)], axis=1)

    def made_effects(self) -> Floats:
        """The columns of the effects in the weighted rows of the runs that were made."""
        assert self.made is not None
        effects = self.made.points.constant * self._coding()[self._made_blocks()][:, None]
        return weighted_rows(effects, self.made.amounts)

    def labels(self) -> Labels:
        """Of the new blocks."""
        earlier = None if self.made is None else self.made.blocks
        return new_labels("B", earlier, int(self.made is not None and earlier is None), len(self.sizes))

    def new_coding(self) -> Floats:
        """New blocks × effects."""
        return self._coding()[-len(self.sizes) :]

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


def _can_shift(candidates: Candidates) -> bool:
    """Whether, in every scenario, a constant is a combination of the terms."""
    regressors = candidates.points.with_effects(np.ones((1, 1)))
    no_prior = np.zeros((len(regressors), 0, regressors.shape[3]))
    space = WhitenedCandidates.of(regressors, no_prior, candidates.collinear)
    return not space.spans(np.eye(regressors.shape[3])[-1:]).any()
