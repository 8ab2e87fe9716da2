"""Least squares under linear constraints for many responses at once, by block principal pivoting on the dual.

Responses with the same binding rows share one inverse (Kim and Park, 2011).
"""

import numpy as np

from cvxstat.core.types import Floats, Mask

MOST_ROWS = 62  # so that a set of binding rows is one integer
MOST_PIVOTS = 100
PATIENCE = 3  # block pivots that do not lessen the wrong rows, after which single pivots ensure an end
PIVOTING_RIDGE = 1e-12  # on a unit diagonal, for rows that depend on each other
SATISFIED = 1e-13  # of a row's own terms, since one wild response can make another row's huge


def multipliers_by_pivoting(M: Floats, slack: Floats, is_equality: Mask) -> Floats:
    """For each row s of `slack`, the λ >= 0 that makes ``s + M λ >= 0`` and is 0 where that is not.

    An equality's λ has either sign. M is semidefinite, with a unit diagonal. What has not settled is only a guess.
    """
    count, m = slack.shape
    multipliers = np.zeros((count, m))
    binds = (slack < 0) | is_equality
    fewest = np.full(count, m + 1)
    patience = np.full(count, PATIENCE)
    waiting = np.arange(count)
    for _ in range(MOST_PIVOTS):
        found = multipliers[waiting] = _on_binding_rows(M, slack[waiting], binds[waiting])
        left = slack[waiting] + found @ M
        allowed = SATISFIED * (np.abs(slack[waiting]) + np.abs(found) @ np.abs(M))
        is_wrong = np.where(binds[waiting], found < 0, left < -allowed) & ~is_equality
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


def _on_binding_rows(M: Floats, slack: Floats, binds: Mask) -> Floats:
    """The multipliers that close the slack of the rows that bind, and are 0 in the others."""
    m = len(M)
    _, first, pattern = np.unique(binds @ (1 << np.arange(m)), return_index=True, return_inverse=True)
    both = binds[first, :, None] & binds[first, None, :]
    inverses = (np.linalg.inv(np.where(both, M + PIVOTING_RIDGE * np.eye(m), np.eye(m))) * both)[pattern]
    multipliers = -np.einsum("kij,kj->ki", inverses, slack)
    return multipliers - np.einsum("kij,kj->ki", inverses, slack + multipliers @ M)  # takes the ridge out again
