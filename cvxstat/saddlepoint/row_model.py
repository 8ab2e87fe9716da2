"""The rows as a likelihood sees them: a mean that is linear in the parameters, and independent random terms."""

from collections.abc import Sequence

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.distributions import Law
from cvxstat.saddlepoint.density.terms import RandomTerm, blocks


@record
class RowModel:
    """`design` is the transposed model matrix at the centres of its entries' laws, and the noise is the last term.

    `y` has the noise's centre taken off. The design's rows are the first parameters of θ.
    """

    design: Floats
    y: Floats
    terms: tuple[RandomTerm, ...]
    noise: Law
    shares: Floats
    total_weight: float

    @property
    def estimates_scale(self) -> bool:
        return self.noise.scale is None

    @property
    def may_have_edge(self) -> bool:
        """Whether the noise can leave a row's support bounded: by its law, or by a scale of 0."""
        return self.estimates_scale or bool(np.isfinite(self.noise.support).any() or not self.noise.unit.all())


def add_means(design: Floats, terms: Sequence[RandomTerm], sign: float = 1.0) -> None:
    """Move the design from the centres of these terms' laws to their means, or with a `sign` of -1 back."""
    for term in terms:
        if term.is_skewed:
            for rows in blocks(*design.T.shape):
                design[term.columns, rows] += sign * term.size[:, None] * term.rows(rows).means()
