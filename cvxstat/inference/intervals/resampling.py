"""Drawing the rows of a bootstrap resample, and saying why one has no estimate."""

from collections.abc import Callable
from typing import Self, TypeVar

import numpy as np

from cvxstat.core.errors import InfeasibleError, InputError, NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import Sampling, SurveyDesign
from cvxstat.linalg.arrays import Weights

Found = TypeVar("Found")

NO_ESTIMATE = "no estimate"


@record
class Resampler:
    """Draws whole `clusters` if there are any, or else the observations that `frequencies` count, or else rows."""

    n_rows: int
    clusters: tuple[Indices, ...]
    frequencies: Floats | None

    @classmethod
    def of(cls, n_rows: int, clusters: tuple[Indices, ...], sampling: Sampling, frequencies: Weights | None) -> Self:
        if isinstance(sampling, SurveyDesign):
            raise InputError("There is no bootstrap within strata or of a calibration. The fit's table counts them.")
        return cls(n_rows, clusters, None if clusters or not isinstance(frequencies, np.ndarray) else frequencies)

    def draw(self, rng: np.random.Generator) -> tuple[Indices, Floats | None]:
        """The positions of the rows, which may repeat, and any new frequencies of theirs.

        Two ways of clustering are drawn apart, and a row appears as often as the product of its clusters' draws. This
        is Owen's (2007) pigeonhole bootstrap, which errs on the wide side.
        """
        if self.frequencies is not None:
            total = self.frequencies.sum()
            counts = rng.multinomial(max(round(total), 1), self.frequencies / total)
            return np.flatnonzero(counts), counts[counts > 0].astype(float)
        if not self.clusters:
            return rng.integers(self.n_rows, size=self.n_rows), None
        copies = np.ones(self.n_rows, int)
        for codes in self.clusters:
            count = int(codes.max()) + 1
            copies *= np.bincount(rng.integers(count, size=count), minlength=count)[codes]
        return np.repeat(np.arange(self.n_rows), copies), None


def attempted(solve: Callable[[], Found], is_certified: Callable[[Found], bool]) -> Found | str:
    """What `solve` finds, or the cause by which a bootstrap counts its failure."""
    try:
        found = solve()
    except NoEstimateError:
        return NO_ESTIMATE
    except InfeasibleError:
        return "infeasible"
    return found if is_certified(found) else "inaccurate"
