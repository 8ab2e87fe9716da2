"""Least squares under linear constraints for many responses at once, by block principal pivoting on the dual.

Responses with the same binding rows share one inverse (Kim and Park, 2011).
"""

import numpy as np

from cvxstat.core.types import Floats, Mask

MOST_ROWS = 62  # so that a set of binding rows is one integer
MOST_PIVOTS = 100
PATIENCE = 3  # block pivots that do not lessen the wrong rows, after which single pivots ensure an end
RIDGE = 1e-12  # on a diagonal near 1, for rows that depend on each other
LARGEST_INVERSE = 1e10  # in trace: a product with a larger one loses too many digits, so its system is solved
SATISFIED = 1e-13  # of a row's own terms, since one wild response can make another row's huge


def multipliers_by_pivoting(M: Floats, slack: Floats, low: Floats, high: Floats) -> Floats:
    """For each row s of `slack`, the λ from `low` to `high` that minimises ``s λ + λ M λ / 2``.

    So ``s + M λ`` is 0 in the rows that bind, and the others have λ at a limit. M is semidefinite, with a
    diagonal near 1. What has not settled is only a guess.
    """
    count, m = slack.shape
    multipliers = np.zeros((count, m))
    low, high = np.broadcast_to(low, slack.shape), np.broadcast_to(high, slack.shape)
    binds = (slack < 0) | (low < 0)
    fewest = np.full(count, m + 1)
    patience = np.full(count, PATIENCE)
    waiting = np.arange(count)
    for _ in range(MOST_PIVOTS):
        own_slack, own_binds, own_high = slack[waiting], binds[waiting], high[waiting]
        at_limits = np.where(own_binds, 0.0, multipliers[waiting])
        found = at_limits + closing_multipliers(M, own_slack + at_limits @ M, own_binds)
        multipliers[waiting] = limited = np.clip(found, low[waiting], own_high)
        left = (own_slack + found @ M) * np.where(found == own_high, -1, 1)
        allowed = SATISFIED * (np.abs(own_slack) + np.abs(found) @ np.abs(M))
        is_wrong = np.where(own_binds, found != limited, left < -allowed)
        n_wrong = is_wrong.sum(axis=1)
        waiting, is_wrong, n_wrong = waiting[n_wrong > 0], is_wrong[n_wrong > 0], n_wrong[n_wrong > 0]
        if not len(waiting):
            break
        patience[waiting] = np.where(n_wrong < fewest[waiting], PATIENCE, patience[waiting] - 1)
        fewest[waiting] = np.minimum(fewest[waiting], n_wrong)
        is_stuck = patience[waiting] < 0
        is_wrong[is_stuck] &= is_wrong[is_stuck].cumsum(axis=1) == 1  # Murty's rule
        binds[waiting] ^= is_wrong
    return multipliers


def closing_multipliers(M: Floats, slack: Floats, binds: Mask) -> Floats:
    """The multipliers that close the slack of the rows that bind, and are 0 in the others."""
    m = len(M)
    _, first, pattern = np.unique(binds @ (1 << np.arange(m)), return_index=True, return_inverse=True)
    both = binds[first, :, None] & binds[first, None, :]
    systems = np.where(both, M + RIDGE * np.eye(m), np.eye(m))
    inverses = np.linalg.inv(systems) * both
    is_dependent = (inverses.trace(axis1=1, axis2=2) > LARGEST_INVERSE)[pattern]
    inverses, dependent = inverses[pattern], systems[pattern[is_dependent]]

    def solved(right: Floats) -> Floats:
        found = np.einsum("kij,kj->ki", inverses, right)
        if len(dependent):
            found[is_dependent] = np.linalg.solve(dependent, (right * binds)[is_dependent, :, None])[..., 0]
        return found

    multipliers = -solved(slack)
    return multipliers - solved(slack + multipliers @ M)  # takes the ridge out again
