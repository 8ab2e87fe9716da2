"""Errors whose law has to be estimated, since it depends on the density of the true values within each cell or band.

Regression calibration (Carroll, Ruppert, Stefanski and Crainiceanu, *Measurement Error in Nonlinear Models*, chapter 4)
replaces each true value by its mean given the recorded row. A linear model stays right if those means are, whatever the
laws' shapes. So a calibration supplies the means, and says how far off they may be.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit
from cvxstat.saddlepoint.calibration.stated import StatedErrors
from cvxstat.saddlepoint.factories.variables import Variable

MOST_OFFSET = 0.9  # of a half width: with its mean beyond this, an entry would seem all but exact


@record
class MeanErrors:
    """Independent errors in a variable's estimated means, which more rows do not remove.

    One unit of error q moves the rows' means by ``patterns[:, q]``, and it has the standard deviation
    ``deviations[q]``. The first `n_cells` move all the rows of one cell by its half width. `tails` are those that the
    recorded values say so little about that the response must always estimate them.
    """

    patterns: sparse.csr_array
    deviations: Floats
    n_cells: int
    tails: Sequence[int] = ()


class EstimatedErrors(ABC):
    """The estimated laws of some `variables`. Methods take the position j of one among them."""

    variables: Sequence[Variable]

    @abstractmethod
    def shift(self, j: int) -> Floats:
        """Each row's mean of the true value, less the recorded one."""

    @abstractmethod
    def variance(self, j: int, correction: Floats | float = 0.0) -> Floats:
        """Each row's variance of the true value, once the response has moved its mean by `correction`."""

    @abstractmethod
    def mean_errors(self, j: int) -> MeanErrors: ...

    def further_errors(self) -> Iterator[tuple[int, Explicit]]:
        """More errors of the means, each at one standard deviation, which widen intervals and are not estimated."""
        yield from ()

    @abstractmethod
    def laws(self) -> list[StatedErrors]:
        """Whole laws with these means, for the saddle-point density."""


def by_cell(index: Indices, values: Floats, n_cells: int) -> sparse.csr_array:
    """The rows × cells matrix that has each row's value in the column of its cell."""
    return sparse.csr_array((values, index, np.arange(len(index) + 1)), shape=(len(index), n_cells))


def tilt_for(offset: Floats) -> Floats:
    """The tilt that gives a uniform law on [-1, 1] this mean, within 0.3%: the inverse of ``coth u - 1 / u``."""
    square = offset * offset
    return offset * (3 - square * (6 + square * (1 - 2 * square)) / 5) / (1 - square)
