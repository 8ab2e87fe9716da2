"""Intervals for contrasts, with p-values that agree with them, under any convex constraints.

An interval starts as that of the estimate which ignores the inequalities, so it covers whatever the truth. Three
changes then use the inequalities, and none loses coverage:

1. Where a sum of the constraints' slacks, which cannot be negative, makes a contrast much more precise, the contrast
   plus that sum bounds it from above. The two bounds share the error rate (after Ketz and McCloskey, 2025).
2. The interval is stretched to hold the constrained estimate.
3. It is cut to the range that the constraints allow.
"""

from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.inference.covariances.approximation import Approximation
from cvxstat.inference.intervals.region import Region
from cvxstat.inference.intervals.slacks import AMPLE_SLACK, Slacks
from cvxstat.linalg.arrays import Explicit

SECOND_SHARE = 0.1  # of a tail's error rate goes to the second bound; the first one grows by 2% to pay for it
WORTHWHILE = 0.7  # the ratio of standard errors below which the second bound can be the lower one
NEARLY_NORMAL = 25  # degrees of freedom for each unit of z² + 4, from which that series is good to 11 digits
STRETCH = 0.5  # of the critical value: keeps an interval from shrinking to a point when the data point outside


@record
class Intervals:
    """For each contrast, its interval, and the test that it is 0."""

    stderr: Floats
    low: Floats
    high: Floats
    statistic: Floats
    p_value: Floats

    @classmethod
    def unavailable(cls, count: int) -> Self:
        return cls(*np.full((5, count), np.nan))

    @classmethod
    def joined(cls, parts: "list[Intervals]") -> Self:
        return cls(*(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True)))

    def to_frame(self, estimates: Floats, index: pd.Index, tests: bool) -> pd.DataFrame:
        table = {"estimate": estimates, "stderr": self.stderr, "low": self.low, "high": self.high}
        return pd.DataFrame(table | ({"statistic": self.statistic, "p_value": self.p_value} if tests else {}), index)


@record
class UpperBound:
    """``centre + stderr * t``, which spends `share` of a tail's error rate, and passes the point `held`."""

    centre: Floats
    stderr: Floats
    df: Floats
    share: Floats
    held: Floats

    def limit(self, tail: float) -> Floats:
        used = self.share > 0
        critical = critical_t(self.df[used], tail * self.share[used])
        limits = np.full(len(self.centre), np.inf)
        limits[used] = self.centre[used] + stretched(critical * self.stderr[used], self._beyond[used])
        return limits

    def tail(self, value: Floats) -> Floats:
        """The error rate at which `limit` is this value."""
        distance = value - self.centre
        unstretched = np.sqrt(np.maximum(distance**2 - self._beyond**2, 0)) / STRETCH
        t = -np.minimum(distance, unstretched) / self.stderr
        used = self.share > 0
        rates = np.full(len(t), np.inf)
        rates[used] = special.stdtr(self.df[used], t[used]) / self.share[used]
        return rates

    @property
    def _beyond(self) -> Floats:
        return np.maximum(self.held - self.centre, 0)


def intervals(
    law: Approximation,
    region: Region | None,
    contrasts: Explicit,
    estimates: Floats,
    centres: Floats,
    level: float,
    is_linear: bool,
    variances: Floats,
) -> Intervals:
    """For quantities that have these values at the estimate and at the centre, and the gradients `contrasts`.

    `variances` are added to theirs.
    """
    directions = law.directions(contrasts)
    variances = variances + law.local_variances(contrasts)
    is_estimable = law.is_estimable(contrasts)
    stderr = np.where(is_estimable, np.sqrt(law.variances(directions) + variances), np.nan)
    df = law.degrees_of_freedom(directions)
    is_fixed = is_estimable & ~directions.any(axis=1) & (variances == 0)
    centres = np.where(is_fixed, estimates, centres)
    held = estimates if region is not None or law.holds_estimate else centres
    slacks = None if region is None else Slacks.of(law, region)
    limits = []
    tails = []
    with np.errstate(divide="ignore", invalid="ignore"):  # a standard error or a share may be 0
        for sign in (-1, 1):
            bounds = [UpperBound(sign * centres, stderr, df, np.ones(len(df)), sign * held)]
            if slacks is not None:
                bounds = _with_second_bound(bounds[0], sign * directions, variances, law, slacks)
            if law.outer is not None:
                bounds[0] = _outermost(bounds[0], sign * contrasts, law, law.outer)
            limits.append(sign * np.min([bound.limit((1 - level) / 2) for bound in bounds], axis=0))
            tails.append(np.fmin.reduce([bound.tail(np.zeros(len(stderr))) for bound in bounds]))
        statistic = np.where(centres * held > 0, centres, 0.0) / stderr
    low, high = np.add(limits, 0.0)  # which turns -0 into 0
    p_value = np.where(held == 0, 1.0, np.minimum(2 * np.where(held > 0, *tails), 1))
    if region is not None and is_linear:
        low = np.where(is_estimable, low, -np.inf)
        high = np.where(is_estimable, high, np.inf)
        low, high, allows_zero = cut(region, contrasts, estimates, low, high)
        p_value = np.where(is_estimable, p_value, 1.0) * allows_zero
    statistic[is_fixed] = np.nan
    p_value[is_fixed] = np.nan
    return Intervals(*np.where(np.isnan(estimates), np.nan, [stderr, low, high, statistic, p_value]))


def critical_t(df: Floats, tail: Floats | float) -> Floats:
    """The upper quantile of Student's law. Where it is nearly normal, Fisher's (1925) series is far the quicker."""
    z = -special.ndtri(tail)
    s = z * z
    terms = (
        (((79 * s + 776) * s + 1482) * s - 1920) * s / 92160 - 945 / 92160,
        (((3 * s + 19) * s + 17) * s - 15) / 384,
        ((5 * s + 16) * s + 3) / 96,
        (s + 1) / 4,
        1.0,
    )
    critical = z * reduce(lambda total, term: total / df + term, terms)
    is_far = ~(df > NEARLY_NORMAL * (s + 4))
    critical[is_far] = -special.stdtrit(df[is_far], np.broadcast_to(tail, df.shape)[is_far])
    return critical


def stretched(distance: Floats, beyond: Floats) -> Floats:
    """How far an interval goes from its centre, if it must pass a point that lies `beyond` the centre on that side."""
    return np.maximum(distance, np.hypot(np.maximum(beyond, 0), STRETCH * distance))


def cut(
    region: Region, contrasts: Explicit, estimates: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats, Mask]:
    """The intervals within their ranges, and whether each range holds 0. A quantity is its contrast plus a constant."""
    constants = estimates - contrasts @ region.estimate
    least, greatest = region.cut(contrasts, np.minimum(low, 0) - constants, np.maximum(high, 0) - constants)
    allows_zero = (least <= -constants) & (greatest >= -constants)
    low = np.minimum(np.maximum(low, least + constants), estimates)
    high = np.maximum(np.minimum(high, greatest + constants), estimates)
    return low, high, allows_zero | (estimates == 0)


def _outermost(bound: UpperBound, contrasts: Explicit, law: Approximation, outer: Approximation) -> UpperBound:
    """On the side of the outer law's centre, the bound goes as far as that law's would."""
    beyond = contrasts @ (outer.centre - law.centre)
    stderr = np.fmax(bound.stderr, np.sqrt(outer.variances(outer.directions(contrasts))))
    is_outward = (beyond > 0) & (bound.stderr > 0)
    return replace(bound, centre=bound.centre + beyond * is_outward, stderr=np.where(is_outward, stderr, bound.stderr))


def _with_second_bound(
    first: UpperBound, directions: Floats, variances: Floats, law: Approximation, slacks: Slacks
) -> list[UpperBound]:
    explained, slack = slacks.explaining(directions)
    rest = directions - explained
    is_precise = np.linalg.norm(rest, axis=1) < WORTHWHILE * np.linalg.norm(directions, axis=1)
    stderr = np.sqrt(law.variances(rest) + variances)
    is_near = slack < AMPLE_SLACK * np.sqrt(law.variances(explained))
    is_used = is_precise & is_near & np.isfinite(stderr)
    df = first.df.copy()
    df[is_used] = law.degrees_of_freedom(rest[is_used])
    share = SECOND_SHARE * is_used
    return [replace(first, share=1 - share), UpperBound(first.centre + slack, stderr, df, share, first.held)]
