"""Moving runs off the grid, to anywhere in the ranges, by a pattern search that evaluates the model itself."""

import numpy as np

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.coordinate.chains import Chains, SheetModel
from cvxstat.design.factories.region import DesignRegion
from cvxstat.problems.run import Run

SHAKE = 0.08  # of a range
LONGEST_STEP = 0.25  # of a range
STEP_RATIOS = np.array([1, 1 / 4, 1 / 16])  # tried in one round
SHRINKING = 0.8  # of the steps, after each round
RESOLUTION = 4  # decimal digits of a range that a setting keeps
LEAST_GAIN = 2e-6  # in the loss for each run, for which another round is made
ROUNDING_GAIN = 1e-9  # a step that gains less is not taken
N_COPIES = 4
MOST_ROUNDS = 40
SLANTED_STEPS = 24  # in random directions, which can follow the edge of the condition


def polished(sheet: SheetModel, designs: Floats, is_hard: Mask, rng: np.random.Generator, run: Run) -> Floats:
    """The best design that these settings, designs × runs × factors, lead to."""
    candidates = sheet.model.candidates
    region = candidates.region
    assert region is not None
    designs = _shaken(region, sheet.groups, designs, is_hard, rng)
    chains = sheet.chains(candidates.at(designs.reshape(-1, designs.shape[2])), len(designs))
    each_run = [slice(place, place + 1) for place in range(designs.shape[1])]
    best, least, step = designs[0].copy(), chains.true_losses()[0], LONGEST_STEP
    for _ in range(MOST_ROUNDS):
        before = chains.losses
        for units, free in (each_run, region.is_range & ~is_hard), (sheet.group_runs, region.is_range & is_hard):
            if free.any() and not run.expired:
                stepped = _moved(region, designs[:, None], _steps(region, free, step, rng)[:, None])
                trials = np.concatenate([stepped, _copies(designs, units, free, rng)], axis=1)
                _sweep(sheet, chains, designs, units, _kept_inside(region, designs, units, trials))
        chains.reset(chains.rows)
        if (losses := chains.true_losses()).min() < least - ROUNDING_GAIN:
            best, least = designs[losses.argmin()].copy(), losses.min()
        step *= SHRINKING
        if (before - chains.losses).max() < LEAST_GAIN * len(each_run) and not region.is_restricted.any():
            break
    return best


def _shaken(region: DesignRegion, groups: Indices, designs: Floats, is_hard: Mask, rng: np.random.Generator) -> Floats:
    """With every second design moved at random, since a grid's optimum is often a saddle between its levels."""
    noise = rng.normal(scale=SHAKE, size=designs.shape) * np.ptp(region.ends, axis=0) * region.is_range
    noise[::2] = 0
    shaken = _moved(region, designs, np.where(is_hard, noise[:, np.searchsorted(groups, groups)], noise))
    return np.where(np.all(region.allows(shaken), axis=1)[:, None, None], shaken, designs)


def _moved(region: DesignRegion, settings: Floats, steps: Floats) -> Floats:
    """To values that are short on a run sheet, within the ranges."""
    widths = np.maximum(np.ptp(region.ends, axis=0), ~region.is_range)
    ticks = 10.0 ** (RESOLUTION - np.floor(np.log10(widths)))
    moved = np.rint((settings + steps) * ticks) / ticks + 0.0  # adding 0 turns -0 into 0
    return np.where(steps != 0, moved.clip(*region.ends), settings)


def _steps(region: DesignRegion, free: Mask, longest: float, rng: np.random.Generator) -> Floats:
    """No step, and then those along each `free` range, and some in random directions if the condition involves it."""
    axes = np.eye(len(free))[free]
    steps = [np.zeros((1, len(free))), np.kron(np.r_[STEP_RATIOS, -STEP_RATIOS][:, None], axes)]
    is_slanted = free & region.is_restricted
    if is_slanted.sum() > 1:
        pairs = rng.permuted(np.tile(np.flatnonzero(is_slanted), (SLANTED_STEPS, 1)), axis=1)[:, :2]
        lengths = rng.normal(size=pairs.shape) * rng.choice(STEP_RATIOS, (SLANTED_STEPS, 1))
        steps.append(np.einsum("kp,kpf->kf", lengths, np.eye(len(free))[pairs]))
    return np.vstack(steps) * longest * np.ptp(region.ends, axis=0)


def _copies(designs: Floats, units: list[slice], free: Mask, rng: np.random.Generator) -> Floats:
    """Each unit at the `free` values of other runs: once a good setting is found, more runs may belong there."""
    others = rng.integers(designs.shape[1], size=(N_COPIES, len(units)))
    return np.where(free, designs[:, np.repeat(others, _sizes(units), axis=1)], designs[:, None])


def _sizes(units: list[slice]) -> list[int]:
    return [unit.stop - unit.start for unit in units]


def _kept_inside(region: DesignRegion, designs: Floats, units: list[slice], trials: Floats) -> Floats:
    """Designs × trials × runs × factors. A unit stays as it is where a trial would take any of its runs outside."""
    is_inside = np.logical_and.reduceat(region.allows(trials), [unit.start for unit in units], axis=2)
    is_inside = np.repeat(is_inside, _sizes(units), axis=2)
    return np.where(is_inside[..., None], trials, designs[:, None])


def _sweep(sheet: SheetModel, chains: Chains, designs: Floats, units: list[slice], trials: Floats) -> None:
    points = sheet.model.candidates.at(trials.reshape(-1, trials.shape[3]))
    rows = sheet.rows(points, np.broadcast_to(sheet.groups, trials.shape[:3]))
    for runs in units:
        own = rows[:, :, :, runs].reshape(*rows.shape[:3], -1, rows.shape[-1])
        changes = chains.changes(own)
        changes[:, 0] -= ROUNDING_GAIN
        picks = changes.argmin(axis=1)
        moved = chains.move(runs, own, picks)
        designs[moved, runs] = trials[moved, picks[moved], runs]
