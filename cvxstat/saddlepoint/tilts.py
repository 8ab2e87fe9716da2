"""Each rounded entry's tilt: from the lean of its cell, and from where the rest of its row lies."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import linalg

from cvxstat.core.types import Array
from cvxstat.saddlepoint.cells import Cells

MOST_LEAN = 0.9  # beyond it, an entry would seem all but exact
LEAST_TRUST = 0.1  # correlations that are less real than this are ignored


def tilts(H: Array, cells: Mapping[int, Cells]) -> Array:
    """The tilts of the uniform laws of the rounded columns, with a row for each."""
    leans = np.empty((len(cells), len(H)))
    row_of = dict(zip(cells, leans, strict=True))
    for j, own in cells.items():
        row_of[j][:] = own.lean[own.index]
    for j, (overall, local) in dependent_leans(H, cells):
        row_of[j] += (overall + local) / 2
    for part in np.array_split(leans, max(min(leans.size // 10_000, len(leans)), 1)):
        part[:] = _tilt_for(part.clip(-MOST_LEAN, MOST_LEAN))
    return leans


def dependent_leans(H: Array, cells: Mapping[int, Cells]) -> Iterator[tuple[int, Array]]:
    """For each rounded column, two estimates of what the other columns add to each row's lean.

    Within a cell, the other columns are taken as Gaussian around a mean that moves with the true value at a slope β.
    Their deviation d from the cell's mean then adds ``βᵀ S⁻¹ d`` to the slope of the log-density, where S is their
    covariance within cells. The first estimate takes β from the overall correlations, and the second from the means
    of neighbouring cells. They differ where the dependence is not linear.
    """
    m, n = H.shape
    Z, deviations = _standardized(H, cells)
    correlations = Z.T @ Z / m
    signal = m * (np.sum(correlations**2) - np.sum(np.diag(correlations) ** 2))
    trust = 1 - n * (n - 1) / signal if signal > 1e-9 else 0.0  # the share of that which chance does not explain
    for j, own in cells.items() if trust >= LEAST_TRUST else ():
        if len(own.count) == 1:
            continue
        means = own.sums(Z) / own.count[:, None]
        variance = (1 - own.lean**2) ** 2 / 3  # nearly that of a tilted uniform law with this mean
        local = _local_slopes(means, means[:, j], own.count, own.count * variance * own.half_width**2)
        slopes = trust * np.column_stack([correlations[j], local])
        slopes[j] = 0
        within = trust * (correlations - (means.T * own.count) @ means / m) + (1 - trust) * np.eye(n)
        pulls = linalg.cho_solve(linalg.cho_factor(within + 1e-9 * np.eye(n)), slopes)
        gain = variance * own.half_width / deviations[j]
        yield j, ((Z @ pulls).T - (means @ pulls).T[:, own.index]) * gain[own.index]


def _standardized(H: Array, cells: Mapping[int, Cells]) -> tuple[Array, Array]:
    """H with rounded entries at their cells' means, centred and scaled; and the scales."""
    Z = H.copy()
    for j, own in cells.items():
        Z[:, j] += (own.shift + own.half_width * own.lean)[own.index]
    Z -= Z[0].copy()  # so that a constant column becomes exactly 0
    Z -= Z.mean(axis=0)
    deviations = np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z))
    deviations[deviations == 0] = 1.0
    Z /= deviations
    return Z, deviations


def _local_slopes(means: Array, positions: Array, count: Array, weights: Array) -> Array:
    """The weighted average over the cells of the slope of `means`, which each cell takes from its neighbours."""
    precision = count[1:] * count[:-1] / (count[1:] + count[:-1])  # of each difference
    shares = weights / (np.append(precision, 0) + np.append(0, precision))
    slopes = np.diff(means, axis=0) / np.diff(positions)[:, None]
    return np.average(slopes, axis=0, weights=precision * (shares[1:] + shares[:-1]))


def _tilt_for(lean: Array) -> Array:
    """The tilt that gives a uniform law on [-1, 1] this mean, within 0.3%: the inverse of ``coth u - 1 / u``."""
    square = lean * lean
    return lean * (3 - square * (6 + square * (1 - 2 * square)) / 5) / (1 - square)
