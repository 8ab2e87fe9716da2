"""What the data see of θ: the sizes of the columns, and their collinearities."""

from abc import ABC, abstractmethod

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import every, without_zeros
from cvxstat.linalg.factor import Spectrum
from cvxstat.linalg.quadratic import Quadratic

OFFSET_SHARE = 1e-3  # of a column's centre: with the threshold for collinearity, this is the centre's rounding error
KEPT_DIGITS = 1e-6  # the share of its size that centring must leave of a column, for a Gram matrix to judge it
MOST_NULL_DIRECTIONS = 20  # of a large sparse matrix; a few are enough to name columns
ROUGHLY_COLLINEAR = 1e-9  # as nearly as a Gram matrix finds a direction that the data do not see


class ColumnSpace(ABC):
    """The columns in the metric of the *reference* Hessian: the loss's Hessian at a curvature that is nowhere 0.

    `removed` is for columns from which something has been subtracted inexactly. It adds to their sizes.
    """

    removed: Floats | float = 0.0

    @property
    @abstractmethod
    def reference_hessian(self) -> Quadratic: ...

    @property
    @abstractmethod
    def is_wide(self) -> bool:
        """Whether θ has more entries than η."""

    @property
    @abstractmethod
    def length_of_constant(self) -> float:
        """The length of a column of ones."""

    @abstractmethod
    def root_along(self, directions: Floats) -> Floats:
        """From the data themselves, a root of ``directions.T @ reference @ directions``."""

    def column_sizes(self, centre: Floats) -> Floats:
        """The columns' lengths. The digits that an offset took from a column are no evidence that it differs."""
        return without_zeros(
            self.reference_hessian.norms + OFFSET_SHARE * self.length_of_constant * np.abs(centre) + self.removed
        )

    def null_space(self, positions: Indices, centre: Floats) -> Floats:
        """As columns, the directions of θ, within these entries, that the reference Hessian does not see."""
        part = self.reference_hessian.restricted(positions).explicit
        sizes = self.column_sizes(centre)[positions]
        if not len(positions) or (part.is_well_conditioned and every(part.norms > KEPT_DIGITS * sizes)):
            return np.zeros((len(centre), 0))
        if part.root is not None or part.is_well_conditioned:
            return _embedded(Spectrum.of_root(part.whole_root, sizes).null_space(), positions, len(centre))
        # A Gram matrix cannot tell a small singular value from 0, so its weak directions are tried on the data.
        weak = part.weak_directions()[:, -MOST_NULL_DIRECTIONS:]
        weak = _embedded(np.linalg.qr(weak * sizes[:, None])[0] / sizes[:, None], positions, len(centre))
        if not weak.size:
            return weak
        return weak @ Spectrum.of_root(self.root_along(weak), np.ones(weak.shape[1])).null_space(ROUGHLY_COLLINEAR)


def _embedded(directions: Floats, positions: Indices, size: int) -> Floats:
    whole = np.zeros((size, directions.shape[1]))
    whole[positions] = directions
    return whole
