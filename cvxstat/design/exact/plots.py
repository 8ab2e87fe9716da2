"""Whole plots: groups of runs that share a random effect, and one level of each factor that is hard to change.

The runs of a plot have the covariance ``I + η 1 1ᵀ``, where η is the variance ratio. Their generalised least-squares
information is what is left of ``XᵀX`` once an effect with the regressor √η, and the prior information 1, is fitted
(Henderson, 1950). So the plots are further columns of the regressors, as blocks are.
"""

from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import number
from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.design.exact.blocks import new_labels
from cvxstat.design.factories.inputs import BLOCK_COLUMN, WHOLE_PLOT, Candidates, Labels, Runs


@record
class WholePlots:
    """New plots of the given `sizes`, after any runs that were `made`."""

    made: Runs | None
    sizes: Indices
    hard: tuple[str, ...]
    variance_ratio: float

    @classmethod
    def of(cls, candidates: Candidates, made: Runs | None, sizes: Indices, hard: Any, variance_ratio: Any) -> Self:
        columns = candidates.factors.columns
        if WHOLE_PLOT in columns:
            raise InputError(f"The candidates have a column {WHOLE_PLOT!r}, which the run sheet needs. Rename it.")
        if candidates.responses > 1:
            raise InputError("Whole plots need one response a run.")
        if made is not None and made.blocks is not None:
            raise InputError(
                f"Runs cannot be in both blocks and whole plots. Make {BLOCK_COLUMN!r} a hard factor instead."
            )
        names = list(hard) if pd.api.types.is_list_like(hard) else [hard]
        if unknown := [name for name in names if name not in columns]:
            raise InputError(f"hard names {listed(unknown)}, but the factors are {listed(columns, 30)}.")
        ratio = 1.0 if variance_ratio is None else number(variance_ratio, "variance_ratio", 0, closed=True)
        return cls(made, sizes, tuple(dict.fromkeys(names)), ratio)

    def new_coding(self) -> Floats:
        """New plots × effects."""
        return np.sqrt(self.variance_ratio) * np.eye(len(self.sizes))

    def known(self, prior: Floats) -> Floats:
        """A root of the information on the terms that is in hand, with that of the runs that were made."""
        if self.made is None:
            return prior
        return np.concatenate([prior, decorrelated(self.made, self.variance_ratio)], axis=1)

    def prior(self, prior: Floats) -> Floats:
        """The same on the terms and the new effects."""
        known = self.known(prior)
        n_scenarios, _, n = known.shape
        n_plots = len(self.sizes)
        of_effects = np.broadcast_to(np.eye(n_plots, n + n_plots, n), (n_scenarios, n_plots, n + n_plots))
        return np.concatenate([np.pad(known, [(0, 0), (0, 0), (0, n_plots)]), of_effects], axis=1)

    def labels(self) -> Labels:
        return new_labels("W", None if self.made is None else self.made.whole_plots, 0, len(self.sizes))


def decorrelated(runs: Runs, variance_ratio: float) -> Floats:
    """``V^-½ X`` in each scenario, for runs of the covariance V. A run that names no whole plot is one of its own."""
    rows, constant = runs.points.regressors[:, :, 0], runs.points.constant[:, :, 0]
    if runs.whole_plots is None:
        return rows * np.sqrt(runs.amounts[:, None] / (1 + variance_ratio * constant**2))
    plots = pd.factorize(runs.whole_plots)[0]
    membership = np.equal.outer(np.arange(plots.max() + 1), plots)
    root = np.sqrt(1 + variance_ratio * (membership @ constant**2))
    shrunk_sums = variance_ratio / (root * (1 + root)) * (membership @ (constant * rows))
    return rows - constant * shrunk_sums[:, plots]


def held_factors(candidates: Candidates, runs: Runs) -> list[str]:
    """The factors that keep one level in each whole plot of a sheet."""
    assert runs.sheet is not None
    present = [name for name in candidates.factors.columns if name in runs.sheet.columns]
    n_levels = runs.sheet[present].groupby(runs.whole_plots).nunique().max()
    return [name for name in present if n_levels[name] == 1]
