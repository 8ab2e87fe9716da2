"""Whether a test loses power because the outer bins of `discretize` are too wide.

No rule can tell apart the measurements in one bin. So if an outer bin holds more than α of the null hypothesis, a test
can only raise the alarm there at random. `discretize` leaves a finer record of the tails in its frame's ``attrs``, and
`neyman_pearson` compares its test with the one that those finer bins allow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.detection.routes.sorting import Ranking

ATTRIBUTE = "cvxstat tails"
OFFSETS = np.geomspace(1e-3, 1e2, 80)  # of the finer edges from the outer ones, in multiples of the edges' span
NOTABLE = 1.05  # the factor, in the power or the false-negative rate, from which a loss is refused
NEGLIGIBLE_POWER = 1e-12  # a loss of power that only counts if the power itself is as small
SAME_MASS = 1e-9  # the relative difference within which a record belongs to a column


def record_tails(edges: Floats, masses: Sequence[Callable[[Floats], Floats]]) -> dict[str, list]:
    """Finer edges beyond each end, and each distribution's mass between them. It holds only lists, as ``attrs`` may."""
    span = np.ptp(edges) or abs(edges[0]) or 1.0
    below = np.r_[edges[0] - span * OFFSETS[::-1], edges[0]]
    above = np.r_[edges[-1], edges[-1] + span * OFFSETS]
    return {
        "edges": [below.tolist(), above.tolist()],
        "masses": [[between(below)[:-1].tolist(), between(above)[1:].tolist()] for between in masses],
    }


def require_fine_tails(P: Any, columns: Floats, alpha: float) -> None:
    """Raise InputError, naming the edge, if finer outer bins would give a notably better test of size `alpha`."""
    record = getattr(P, "attrs", {}).get(ATTRIBUTE)
    tails = None if record is None else _matching(np.array(record["masses"]), columns)
    if record is None or tails is None:
        return
    finer = np.hstack([tails[:, 0], columns[:, 1:-1], tails[:, 1]])
    miss, power = Ranking(*columns).neyman_pearson(alpha).rule @ columns[1]
    finer_rule = Ranking(*finer).neyman_pearson(alpha).rule
    finer_miss, finer_power = finer_rule @ finer[1]
    if finer_power <= NOTABLE * power and miss <= NOTABLE * finer_miss + NEGLIGIBLE_POWER:
        return

    # The tail to name is the one in which the finer test takes both decisions on more of the alternative's mass.
    width = tails.shape[2]
    decided = [(finer_rule * finer[1])[:, side].sum(axis=1).min() for side in (slice(width), slice(-width, None))]
    below, above = record["edges"]
    is_upper = decided[1] >= decided[0]
    outward = finer_rule[1, -width:] if is_upper else finer_rule[1, width - 1 :: -1]
    edges = above if is_upper else below[::-1]
    needed = min(np.argmax(np.abs(outward - outward[0]) > 0) + 1, width - 1)
    raise InputError(
        f"The {'last' if is_upper else 'first'} edge, {edges[0]:g}, stops too soon for alpha={alpha:g}. The test would "
        f"have the power {power:.3g}, where finer bins in that tail give {finer_power:.3g}. Extend the edges beyond "
        f"{edges[needed]:.4g}. If the instrument cannot tell such values apart, pass censored=True to discretize."
    )


def _matching(recorded: Floats, columns: Floats) -> Floats | None:
    """The records of these columns. pandas keeps ``attrs`` when a frame is edited, so they match by their masses."""
    outer = columns[:, None, [0, -1]]
    matches = np.isclose(recorded.sum(axis=2), outer, rtol=SAME_MASS, atol=0).all(axis=2)
    return recorded[matches.argmax(axis=1)] if matches.any(axis=1).all() else None
