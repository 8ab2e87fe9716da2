"""The default grid of a path: from a penalty that hides the data, down to one that hardly matters."""

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import without_zeros
from cvxstat.linear.checking import Estimate
from cvxstat.linear.estimate import estimate
from cvxstat.linear.objectives.sizes import data_spread
from cvxstat.linear.prepared import Prepared
from cvxstat.problems.run import Run

GRID_SIZE = 100
DEPTH, WIDE_DEPTH = 1e-4, 1e-2  # the last strength over the first, as in glmnet; the second is for a sparse wide fit
OVERWHELMING = 1e3  # times the strength at which the penalty matches what the data offer
STRIDE = 10**0.5  # by which the search for the first strength comes down
MOST_STRIDES = 24
UNMOVED = 3e-3  # of the residuals' length: a fit that is this near the most penalised one counts as the same
ABOVE_FIRST_STRENGTH = 1 + 1e-9  # keeps rounding from freeing a coefficient at the first strength


def default_strengths(prepared: Prepared, tol: float) -> Floats:
    """A falling geometric grid."""
    is_sparse = prepared.may_vanish.any() and len(prepared.smooth.priors) == len(prepared.model.term_priors)
    depth = WIDE_DEPTH if is_sparse and prepared.objective.hessians.is_wide else DEPTH
    prepared = prepared.with_priors(prepared.model.with_terms_of(prepared.model).priors)
    with np.errstate(all="ignore"):
        first = _first_strength(prepared, tol)
    return np.geomspace(first, depth * first, GRID_SIZE)


def _first_strength(prepared: Prepared, tol: float) -> float:
    """The least that holds every penalised coefficient at 0, or where none does, the least that all but does."""

    def fit(strength: float, start: Floats | None) -> Estimate:
        return estimate(prepared.with_strength(strength), Run(tol=tol, progress=False), start)

    strength = OVERWHELMING * _matching_strength(prepared)
    limit = fit(strength, None)
    covered = np.unique(np.concatenate([prior.positions.ravel() for prior in prepared.model.stated_priors]))
    is_plain = prepared.is_separable and prepared.hinges is None and len(prepared.kinked_priors) == 1
    if is_plain and prepared.may_vanish[covered].all() and not limit.theta[covered].any():
        least = ABOVE_FIRST_STRENGTH * prepared.kkt_ratio(limit.prepared.smooth.at(limit.theta).gradient)[covered].max()
        if 0 < least < np.inf:
            return float(least)
    spread = data_spread(prepared.objective, prepared.objective.start)[0]
    theta = limit.theta
    for _ in range(MOST_STRIDES):
        theta = fit(strength / STRIDE, theta).theta
        if prepared.objective.reference_hessian.form(theta - limit.theta) > (UNMOVED * spread) ** 2:
            break
        strength /= STRIDE
    return strength


def _matching_strength(prepared: Prepared) -> float:
    """Where each coefficient explains the response alone, the loss's size over the penalty's rise."""
    objective = prepared.objective
    spread, unit = data_spread(prepared.objective, objective.start)
    moves = (
        spread
        / without_zeros(objective.reference_hessian.norms)
        * np.random.default_rng(0).choice([-1, 1], prepared.size)
    )
    moves /= np.sqrt(prepared.size)

    def penalty(theta: Floats) -> float:
        return sum(prior.value(theta) for prior in prepared.model.stated_priors)

    trials = [objective.start + move for move in (moves, -moves, np.abs(moves), -np.abs(moves))]
    rises = [abs(penalty(theta) - penalty(objective.start)) for theta in trials]
    rises = [rise for rise in rises if 0 < rise < np.inf]
    if not rises:
        raise InputError(
            "The prior has no penalty whose strength could vary, or its size is not known. Give strengths."
        )
    return float(unit / np.median(rises))
