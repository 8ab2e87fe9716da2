"""Moving runs off the grid, to anywhere in the ranges, by a pattern search that evaluates the model itself."""

import numpy as np

from cvxstat.core.types import Floats, Mask
from cvxstat.design.coordinate.chains import Chains, SheetModel
from cvxstat.design.coordinate.steps import Stepper
from cvxstat.problems.run import Run

LONGEST_STEP = 0.25  # of a range
SHRINKING = 0.8  # of the steps, after each round
WORTHWHILE_GAIN = 2e-6  # in the loss for each run, for which another round is made
ROUNDING_GAIN = 1e-9  # a step that gains less is not taken
MOST_ROUNDS = 40
EDGE_PATIENCE = 8  # rounds without gain, where the steps along the condition's edge are drawn at random


def polished(sheet: SheetModel, designs: Floats, is_hard: Mask, rng: np.random.Generator, run: Run) -> Floats:
    """The best design that these settings, designs × runs × factors, lead to."""
    candidates = sheet.model.candidates
    region = candidates.region
    assert region is not None
    assert candidates.model is not None
    stepper = Stepper(region, candidates.model.degrees(region.ranges) is not None, rng)
    designs = stepper.shaken(designs, sheet.groups, is_hard)
    chains = sheet.chains(candidates.at(designs.reshape(-1, designs.shape[2])), len(designs))
    each_run = [slice(place, place + 1) for place in range(designs.shape[1])]
    best, least, step = designs[0].copy(), chains.true_losses()[0], LONGEST_STEP
    n_idle = 0
    for _ in range(MOST_ROUNDS):
        before = chains.losses
        for units, free in (each_run, region.is_range & ~is_hard), (sheet.group_runs, region.is_range & is_hard):
            if free.any() and not run.expired:
                trials = stepper.trials(designs, units, free, step)
                points = candidates.at(trials.reshape(-1, trials.shape[3]))
                _sweep(
                    chains, designs, units, trials, sheet.rows(points, np.broadcast_to(sheet.groups, trials.shape[:3]))
                )
        chains.reset(chains.rows)
        if (losses := chains.true_losses()).min() < least - ROUNDING_GAIN:
            best, least = designs[losses.argmin()].copy(), losses.min()
        step *= SHRINKING
        n_idle = n_idle + 1 if (before - chains.losses).max() < WORTHWHILE_GAIN * len(each_run) else 0
        if n_idle >= (EDGE_PATIENCE if region.is_restricted.any() else 1):
            break
    return best


def _sweep(chains: Chains, designs: Floats, units: list[slice], trials: Floats, rows: Floats) -> None:
    for runs in units:
        own = rows[:, :, :, runs].reshape(*rows.shape[:3], -1, rows.shape[-1])
        changes = chains.changes(own)
        changes[:, 0] -= ROUNDING_GAIN
        picks = changes.argmin(axis=1)
        moved = chains.move(runs, own, picks)
        designs[moved, runs] = trials[moved, picks[moved], runs]
