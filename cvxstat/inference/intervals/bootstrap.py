"""Intervals from refits on resampled rows.

The percentiles of a constrained or shrunken estimate do not cover (Andrews, 2000). So each resample is also fitted
without the inequalities and the shrinkage, and the intervals come from those fits, as the table's do.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from cvxstat.core.arguments import number
from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import AccuracyWarning
from cvxstat.core.parallel import seeded_map
from cvxstat.core.records import record
from cvxstat.core.summary import Summarized
from cvxstat.core.types import Floats, Indices, Seed
from cvxstat.inference.fit import Fit
from cvxstat.inference.intervals.constrained import cut, stretched
from cvxstat.inference.intervals.resampling import NO_ESTIMATE, Resampler
from cvxstat.linalg.factor import gram_root

NO_RELAXED_FIT = (
    "No intervals: without the inequalities or the prior there is no estimate, and with them resamples mislead."
)
RELAXED = "Intervals and standard errors come from refits without the inequalities or a prior's shrinkage."


@record
class Resample:
    """One resample's `params`, and those under the equalities and Gaussian priors alone. A string says why not."""

    params: Floats | str
    relaxed: Floats | str


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarized, Plottable):
    """A fit, and its parameters on resampled data.

    Attributes
    ----------
    fit : Fit
        The fit to the data as given.
    samples : ndarray
        A row for each resample, ordered as ``fit.params``. It is NaN where the resample had no certified estimate.
    failures : dict
        How many resamples failed, by cause: "no estimate", "infeasible" or "inaccurate".

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"x": range(12), "y": [0, 2, 1, 4, 3, 6, 6, 8, 7, 9, 12, 11]}
    >>> result = cs.regression("y ~ x", data).subject_to(cap=lambda b: b <= 1).bootstrap(50, rng=0)
    >>> result.samples.shape, result.n_failed, float(result.to_frame().loc["x", "high"])
    ((50, 2), 0, 1.0)
    """

    fit: Fit
    samples: Floats
    failures: dict[str, int]
    _relaxed: Floats  # a row for each resample whose relaxed fit exists
    _centre: Floats | None  # the relaxed fit to the data as given
    _df: float

    @property
    def n_failed(self) -> int:
        """The resamples that had no certified estimate."""
        return sum(self.failures.values())

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """The ``estimate``, with the resamples' ``stderr``, and an interval from ``low`` to ``high``.

        It is the percentile interval, widened for small samples as Hesterberg (2015) proposes, by the table's degrees
        of freedom. Under inequalities it is stretched to hold the estimate, and cut to what they allow.
        """
        tail = (1 - number(level, "level", 0, 1)) / 2
        inference = self.fit._inference
        estimates = self.fit.params
        contrasts = inference.unit_contrasts()[: len(estimates)]
        table = pd.DataFrame({"estimate": estimates, "stderr": np.nan, "low": np.nan, "high": np.nan}, self.fit._index)
        if self._centre is None or len(self._relaxed) < 2:
            return table
        errors = self._relaxed - self._centre + self._unseen_errors()
        # The order statistics at (B + 1) tail, which keep their level for small numbers B of resamples.
        below, above = np.abs(np.quantile(errors, [tail, 1 - tail], axis=0, method="weibull")) * self._widening(tail)
        if inference.law is None:  # an estimate at the edge of the noise errs to one side, which resamples cannot show
            below = above = np.maximum(below, above)
        skew = 0.0 if inference.law is None else inference.law.skew[: len(estimates)]
        centre = self._centre + skew
        low = centre - below
        high = centre + above
        if inference.region is not None or np.any(skew):
            low = centre - stretched(below, centre - estimates)
            high = centre + stretched(above, estimates - centre)
        if inference.region is not None:
            low, high, _ = cut(inference.region, contrasts, estimates, low, high)
        return table.assign(stderr=errors.std(axis=0, ddof=1), low=low, high=high)

    def _unseen_errors(self) -> Floats | float:
        """Draws of what no resample shows: a Gaussian prior's bias, and the noise in a row that is fitted exactly."""
        law = self.fit._inference.law
        if law is None or law.added is None:
            return 0.0
        normals = np.random.default_rng(0).normal(size=(len(self._relaxed), len(law.added)))
        return normals @ gram_root(law.added) @ law.loadings[: self._relaxed.shape[1]].T

    def _widening(self, tail: float) -> Floats | float:
        inference = self.fit._inference
        df = self._df
        if inference.law is not None:
            directions = inference.law.directions(inference.unit_contrasts()[: self._relaxed.shape[1]])
            df = replace(inference.law, df=df).degrees_of_freedom(directions)
        return np.sqrt(1 + 1 / df) * special.stdtrit(df, tail) / special.ndtri(tail)

    def _warnings(self) -> tuple[str, ...]:
        if self._centre is None:
            return (NO_RELAXED_FIT,)
        if not self.n_failed:
            return ()
        causes = ", ".join(f"{cause}: {count}" for cause, count in self.failures.items())
        return (
            f"{self.n_failed} of {len(self.samples)} resamples had no certified estimate ({causes}). "
            "The intervals rest on the others, and may be too narrow.",
        )

    def _notes(self) -> tuple[str, ...]:
        inference = self.fit._inference
        is_relaxed = inference.region is not None or (inference.law is not None and inference.law.is_shrunk)
        return (RELAXED, *self._warnings()) if is_relaxed and self._centre is not None else self._warnings()

    def _summary(self) -> tuple[str, dict[str, object], list[pd.DataFrame]]:
        return "Bootstrap", {"resamples": len(self.samples), "failed": self.n_failed}, [self.to_frame()]


def bootstrap(
    fit: Fit,
    resampler: Resampler,
    refit: Callable[[Indices, Floats | None], Resample],
    n: int,
    *,
    centre: Floats | None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """`refit` on `n` draws. `centre` is the relaxed fit to the data as given, or None if there is none."""
    size = len(fit.params)
    task = partial(_resample, resampler, refit)
    outcomes = seeded_map(task, n, rng=rng, n_jobs=n_jobs, progress=progress, label="bootstrap", outcome_size=16 * size)
    absent = np.full(size, np.nan)
    samples = np.array([absent if isinstance(one.params, str) else one.params for one in outcomes])
    relaxed = np.reshape([one.relaxed for one in outcomes if not isinstance(one.relaxed, str)], (-1, size))
    causes = (one.params if isinstance(one.params, str) or centre is None else one.relaxed for one in outcomes)
    failures = dict(Counter(cause for cause in causes if isinstance(cause, str)))
    n_units = min((int(codes.max()) + 1 for codes in resampler.clusters), default=fit._sample.size)
    result = Bootstrap(fit, samples, failures, relaxed, centre, max(n_units - 1.0, 1.0))
    for note in result._warnings():
        warnings.warn(note, AccuracyWarning, stacklevel=3)
    return result


def _resample(
    resampler: Resampler, refit: Callable[[Indices, Floats | None], Resample], rng: np.random.Generator
) -> Resample:
    rows, frequencies = resampler.draw(rng)
    if not len(rows):  # two ways of clustering can draw clusters that share no row
        return Resample(NO_ESTIMATE, NO_ESTIMATE)
    return refit(rows, frequencies)
