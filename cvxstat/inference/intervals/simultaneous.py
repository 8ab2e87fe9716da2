"""Bands that hold at many points at once (the sup-t band; Montiel Olea and Plagborg-Møller, 2019)."""

from collections.abc import Iterable

import numpy as np
from scipy import optimize, special

from cvxstat.inference.covariances.approximation import Approximation
from cvxstat.linalg.arrays import Explicit, without_zeros
from cvxstat.linalg.blocks import row_blocks

RAYS = 2000  # random directions of the error, along each of which its length is integrated exactly
BLOCK = 2**20  # entries


def pointwise_level(law: Approximation | None, blocks: Iterable[Explicit], level: float) -> float:
    """The level at which the intervals of some blocks of contrasts all hold together, with the chance `level`."""
    if law is None or not law.meat.any():
        return level
    variances, vectors = np.linalg.eigh(law.meat)
    root = vectors * np.sqrt(np.maximum(variances, 0))
    rays = np.random.default_rng(0).normal(size=(len(root), RAYS))
    rays /= np.linalg.norm(rays, axis=0)
    largest = np.zeros(RAYS)
    count = 0
    has_local_errors = False
    for contrasts in blocks:
        has_local_errors |= bool(law.local_variances(contrasts).any())
        errors = law.directions(contrasts)[law.is_estimable(contrasts)] @ root
        errors /= without_zeros(np.linalg.norm(errors, axis=1))[:, None]
        count += np.count_nonzero(errors.any(axis=1))
        for rows in row_blocks(len(errors), RAYS, BLOCK):
            largest = np.maximum(largest, np.abs(errors[rows] @ rays).max(axis=0, initial=0.0))
    if count < 2:
        return level
    if has_local_errors:
        return level ** (1 / count)  # Šidák's, which holds under any correlation

    def excess(critical: float) -> float:
        return special.chdtr(len(root), (critical / largest) ** 2).mean() - level

    alone, bonferroni = -special.ndtri((1 - level) / 2 / np.array([1, count]))
    if excess(alone) >= 0:
        return level
    critical = bonferroni if excess(bonferroni) <= 0 else optimize.brentq(excess, alone, bonferroni)
    return float(1 - 2 * special.ndtr(-critical))
