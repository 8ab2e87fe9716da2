"""A proof for small split plots, in which each possible whole plot is a candidate with several responses."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from cvxstat.core.types import Indices
from cvxstat.design.exact.plots import WholePlots, decorrelated
from cvxstat.design.exact.proof import prove
from cvxstat.design.exact.search import PROOF_WORK
from cvxstat.design.exact.task import Allocation, ExactTask
from cvxstat.design.factories.inputs import Runs
from cvxstat.design.model import DesignModel
from cvxstat.design.routes.working_set import relax
from cvxstat.problems.run import Run

MOST_PLOTS = 400


def proved_by_listing(
    model: DesignModel, plots: WholePlots, hard_settings: Indices, positions: Indices, run: Run
) -> tuple[Indices, bool]:
    """These candidates for the runs, or better ones, and whether branch and bound shows that none are better still.

    `model` has no effects. The plots must be of one size, and free of constraints.
    """
    size, n_plots = int(plots.sizes[0]), len(plots.sizes)
    n_possible = sum(comb(n + size - 1, size) for n in np.bincount(hard_settings).tolist())
    if n_possible > MOST_PLOTS or np.ptp(plots.sizes) or model.allowed or run.expired:
        return positions, False
    members = (np.flatnonzero(hard_settings == setting).tolist() for setting in np.unique(hard_settings))
    possible = [plot for own in members for plot in combinations_with_replacement(own, size)]
    every = np.ravel(possible)
    runs = Runs(
        model.candidates.points.take(every), np.ones(len(every)), every, whole_plots=np.arange(len(every)) // size
    )
    rows = decorrelated(runs, plots.variance_ratio) / np.sqrt(size)
    by_plot = model.on(rows.reshape(len(rows), n_possible, size, -1))
    task = ExactTask(by_plot, np.array([n_plots]), *relax(by_plot, run), run)
    found = [possible.index(tuple(sorted(plot))) for plot in positions.reshape(n_plots, size).tolist()]
    task.offer(Allocation(*np.unique(found, return_counts=True)))
    is_proved = task.proved or prove(task, PROOF_WORK)
    if task.best is None:
        return positions, False
    return np.array(possible)[np.repeat(task.best.chosen, task.best.counts)].ravel(), is_proved
