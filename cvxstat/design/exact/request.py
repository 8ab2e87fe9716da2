"""The arguments of ``exact``, once they are read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from cvxstat.core.arguments import choice, count, require_memory
from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.exact.blocks import BlockEffects, group_sizes
from cvxstat.design.exact.plots import WholePlots
from cvxstat.design.factories.inputs import WHOLE_PLOT, Candidates, Runs
from cvxstat.design.information.whitening import weighted_rows
from cvxstat.design.model import DesignModel
from cvxstat.design.result import Design, ExactDesign


class SheetOptions(NamedTuple):
    """As the user gave them. Each set of candidates reads them anew."""

    n_runs: int
    blocks: int | Sequence[int] | None
    whole_plots: int | Sequence[int] | None
    hard: str | Sequence[str] | None
    variance_ratio: float | None
    repeats: bool
    existing: object
    starts: int | None


@record
class SheetRequest:
    """New runs in groups of the given `sizes`. The groups are blocks or whole plots, or there is one with no effect."""

    sizes: Indices
    effects: BlockEffects | WholePlots | None
    made: Runs | None
    repeats: bool
    starts: int | None

    @classmethod
    def read(cls, candidates: Candidates, made: Runs | None, options: SheetOptions) -> Self:
        n_runs, blocks, whole_plots, hard, variance_ratio, repeats, _, starts = options
        require_memory(32.0 * n_runs, f"A sheet of {n_runs:,} runs", "Call solve() for the shares of the runs.")
        if not choice(repeats, "repeats", (True, False)):
            if candidates.region is not None:
                raise InputError("repeats=False needs a list of candidates, which a region does not have.")
            if n_runs > len(candidates):
                raise InputError(f"n_runs={n_runs} needs repeats, since there are {len(candidates)} candidates.")
        if whole_plots is None:
            if hard is not None or variance_ratio is not None:
                raise InputError("hard= and variance_ratio= describe a split plot, so they need whole_plots=.")
            if made is not None and made.whole_plots is not None:
                raise InputError(f"existing has a column {WHOLE_PLOT!r}, so the new runs need whole_plots= and hard=.")
            sizes = group_sizes(1 if blocks is None else blocks, "blocks", n_runs)
            is_blocked = blocks is not None or (made is not None and made.blocks is not None)
            effects = BlockEffects.of(candidates, made, sizes) if is_blocked else None
        elif blocks is not None:
            raise InputError("Give blocks or whole_plots, not both. A block can be a hard factor of the model.")
        elif hard is None:
            raise InputError(
                "whole_plots needs hard=, the factors that are hard to change. For random blocks it is []."
            )
        else:
            sizes = group_sizes(whole_plots, "whole_plots", n_runs)
            effects = WholePlots.of(candidates, made, sizes, hard, variance_ratio)
        return cls(sizes, effects, made, repeats, None if starts is None else count(starts, "starts"))

    @property
    def n_runs(self) -> int:
        return int(self.sizes.sum())

    @property
    def groups(self) -> Indices:
        """The group of each run of the sheet."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def plots(self) -> WholePlots | None:
        return self.effects if isinstance(self.effects, WholePlots) else None

    @property
    def cap(self) -> float | None:
        """On a candidate's share of the runs."""
        return None if self.repeats else 1 / self.n_runs

    def known(self, prior: Floats) -> Floats:
        """A root of the information on the terms that is in hand, as if no block had an effect."""
        if self.plots is not None:
            return self.plots.known(prior)
        if self.made is None:
            return prior
        return np.concatenate([prior, weighted_rows(self.made.points.regressors, self.made.amounts)], axis=1)

    def sheet(self, design: Design, counts: Indices, order: Indices) -> ExactDesign:
        """A design of whole runs in this `order`, with the group of each."""
        labels = None if self.effects is None else np.repeat(self.effects.labels(), self.sizes)
        sheet = ExactDesign(**vars(design), counts=counts, order=order)
        if self.plots is None:
            return replace(sheet, blocks=labels)
        return replace(sheet, whole_plots=labels, hard=self.plots.hard, variance_ratio=self.plots.variance_ratio)

    def require_enough_runs(self, model: DesignModel) -> None:
        names = model.candidates.names
        unknown = model.space.n - model.spectrum(np.zeros(0, int), np.zeros(0)).rank
        least = -(-unknown // model.space.responses)
        if model.criterion.needs_regular and self.n_runs < least:
            has_blocks = self.plots is None and model.regressors.shape[3] > len(names)
            raise NoEstimateError(
                f"The {len(names)} terms ({listed(names)}){' and the blocks' if has_blocks else ''} need at least "
                f"{least} new runs, not {self.n_runs}. Add runs, drop terms, or give prior_information."
            )
