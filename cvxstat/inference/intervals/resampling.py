"""Drawing the rows of a bootstrap resample."""

from dataclasses import replace

import numpy as np

from cvxstat.core.types import Indices
from cvxstat.rows.observations import Observations


def draw_rows(rng: np.random.Generator, n_rows: int, clusters: tuple[Indices, ...]) -> Indices:
    """Positions of rows drawn with replacement, or of whole clusters.

    Two ways of clustering are drawn apart, and a row appears as often as the product of its clusters' draws. This is
    Owen's (2007) pigeonhole bootstrap, which errs on the wide side.
    """
    if not clusters:
        return rng.integers(n_rows, size=n_rows)
    copies = np.ones(n_rows, int)
    for codes in clusters:
        count = int(codes.max()) + 1
        copies *= np.bincount(rng.integers(count, size=count), minlength=count)[codes]
    return np.repeat(np.arange(n_rows), copies)


def draw_counts(rng: np.random.Generator, data: Observations) -> Observations:
    """A resample of the observations that frequency weights count."""
    total = data.total_weight
    counts = rng.multinomial(max(round(total), 1), np.broadcast_to(data.weights, len(data)) / total)
    return replace(data.rows(np.flatnonzero(counts)), weights=counts[counts > 0].astype(float))
