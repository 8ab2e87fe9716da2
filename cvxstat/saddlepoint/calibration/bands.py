"""The calibration of a banded or clipped variable: from a smooth density, and from where the rest of the row lies."""

from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.distributions import Exponential, Uniform
from cvxstat.linalg.factor import Spectrum
from cvxstat.saddlepoint.calibration.band_density import BandDensity, moments
from cvxstat.saddlepoint.calibration.base import MOST_OFFSET, EstimatedErrors, MeanErrors, by_cell, tilt_for
from cvxstat.saddlepoint.calibration.covariates import Covariates
from cvxstat.saddlepoint.calibration.grid import Banding
from cvxstat.saddlepoint.calibration.stated import StatedErrors
from cvxstat.saddlepoint.density.terms import blocks
from cvxstat.saddlepoint.factories.variables import Variable

MOST_EXPLAINED = 0.95  # of the score's variance by the other columns; the nodes resolve no narrower law
DISTINCT = 1e-6  # the singular value of standardised covariates below which they repeat each other
BAND_DEPENDENCE_ERROR = 0.3  # the relative error, in each band, of what the other columns add to its means
TAIL_DEPENDENCE_ERROR = 0.1  # of an open band's mean excess, for each standard deviation of each other covariate
MOST_TAIL_COVARIATES = 10  # with more, that error is shared out among them
LEAST_EXCESS = 0.1  # the response may shrink an open band's spread to this share of the density's, and no further


@record
class Marginal:
    """A banded variable by itself, on the scale of its transform.

    `values` are at the density's nodes, and `ends` are each band's least and greatest. Bands whose rows are exact have
    a variance of 0.
    """

    banding: Banding
    density: BandDensity
    recorded: Floats
    values: Floats
    ends: Floats
    count: Floats | Indices
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, variable: Variable, banding: Banding, counts: Floats | None) -> Self:
        count = np.bincount(banding.index, counts, len(banding.edges) - 1)
        density = BandDensity.of(banding.edges, count)
        used = banding.hides & (count > 0)
        values = density.values * used[:, None]
        ends = np.column_stack([banding.edges[:-1], banding.edges[1:]])
        recorded = banding.recorded
        if variable.transform is not None:
            values[used] = variable.transform.monotone_on(density.values[used])
            recorded = variable.transform(recorded)
            rises = values[used][0, -1] > values[used][0, 0]
            ends = variable.transform(ends if rises else ends[:, ::-1])
            ends = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        return cls(banding, density, recorded, values, ends, count, *density.moments(values))

    def imputed(self) -> Floats:
        """Each row's value if that is exact, and else its band's mean."""
        return np.where(self.banding.hides[self.banding.index], self.mean[self.banding.index], self.recorded)


class Bands(EstimatedErrors):
    """One variable, which is column `place` of the `covariates`, given the others.

    Its score is taken as Gaussian around a linear function of them, as in an ordered probit model. That function is
    estimated by moments, like the polyserial correlation (Olsson, Drasgow and Dorans 1982, Psychometrika 47).
    """

    def __init__(
        self, variable: Variable, marginal: Marginal, covariates: Covariates, place: int, counts: Floats | None
    ) -> None:
        self.variables = [variable]
        self._marginal = marginal
        self._index = marginal.banding.index
        self._counts = np.ones(len(self._index)) if counts is None else counts
        self._covariates = covariates
        self._others = np.delete(np.arange(covariates.Z.shape[1]), place)
        self._is_open = np.isinf(marginal.ends).any(axis=1) & (marginal.variance > 0)
        means, self._variances = self._conditional_moments()
        self._dependence = means - self._band_means(means)[self._index]

    def _band_means(self, values: Floats) -> Floats:
        count = self._marginal.count
        return np.bincount(self._index, self._counts * values, len(count)) / np.where(count, count, 1)

    def _conditional_moments(self) -> tuple[Floats, Floats]:
        density = self._marginal.density
        predicted, explained = self._predicted_scores(density.moments(density.scores)[0][self._index])
        result = np.empty((2, len(predicted)))
        for rows in blocks(len(predicted), density.scores.shape[1]):
            bands = self._index[rows]
            scores = density.scores[bands]
            log_ratios = scores**2 / 2 - (scores - predicted[rows, None]) ** 2 / (2 * (1 - explained))
            result[:, rows] = moments(self._marginal.values[bands], density.log_masses[bands] + log_ratios)
        return result[0], result[1]

    def _predicted_scores(self, scores: Floats) -> tuple[Floats, float]:
        """The mean of each row's score given the other columns, and the variance of those means.

        `scores` are the bands' mean scores. Their covariance with anything else is the true score's, times their own
        variance.
        """
        Z = self._covariates.Z
        others = self._others
        total = self._counts.sum()
        correlations = self._covariates.correlations[np.ix_(others, others)]
        whitening = Spectrum.of_gram(correlations).whitening(DISTINCT) if len(others) else np.zeros((0, 0))
        variance = np.average(scores**2, weights=self._counts)
        coefficients = ((self._counts * scores) @ Z)[others] @ whitening / (variance * total)
        seen = coefficients @ coefficients
        by_chance = len(coefficients) / (variance * total)
        if seen <= by_chance:
            return np.zeros(len(scores)), 0.0
        shrinkage = min(1 - by_chance / seen, np.sqrt(MOST_EXPLAINED / seen))
        slopes = np.zeros(Z.shape[1])
        slopes[others] = shrinkage * whitening @ coefficients
        return Z @ slopes, float(seen * shrinkage**2)

    def shift(self, j: int) -> Floats:
        return self._marginal.imputed() + self._dependence - self._marginal.recorded

    def variance(self, j: int, correction: Floats | float = 0.0) -> Floats:
        """An open band's spread grows in proportion to its mean excess."""
        moved = self._band_means(np.broadcast_to(correction, len(self._index)))
        growth = np.maximum(1 + moved / self._excess(), LEAST_EXCESS)
        return self._variances * (growth**2)[self._index]

    def _excess(self) -> Floats:
        """From each open band's finite end to its mean; infinite for the other bands."""
        low, high = self._marginal.ends.T
        return np.where(self._is_open, self._marginal.mean - np.where(np.isinf(low), high, low), np.inf)

    def mean_errors(self, j: int) -> MeanErrors:
        """Those of each band's mean, of the dependence within it, and of each covariate's own effect on a tail."""
        marginal = self._marginal
        n_bands = len(marginal.count)
        n_others = len(self._others)
        tails = np.flatnonzero(self._is_open).tolist()
        patterns = [
            by_cell(self._index, np.sqrt(3 * marginal.variance)[self._index], n_bands),
            by_cell(self._index, self._dependence, n_bands),
        ]
        deviations = [marginal.density.deviation, np.full(n_bands, BAND_DEPENDENCE_ERROR)]
        for band in tails if n_others else ():
            inside = np.flatnonzero(self._index == band)
            others = self._covariates.Z[np.ix_(inside, self._others)]
            centred = others - np.average(others, axis=0, weights=self._counts[inside])
            placing = sparse.eye_array(len(self._index), format="csc")[:, inside]
            patterns.append(sparse.csr_array(placing @ sparse.csr_array(centred * self._excess()[band])))
            deviations.append(np.full(n_others, TAIL_DEPENDENCE_ERROR * min(MOST_TAIL_COVARIATES / n_others, 1) ** 0.5))
        return MeanErrors(sparse.hstack(patterns, format="csr"), np.concatenate(deviations), n_bands, tails)

    def laws(self) -> list[StatedErrors]:
        """A tilted uniform law on each closed band, and an exponential excess in an open one."""
        marginal = self._marginal
        names = [self.variables[0].name]
        shift = self.shift(0)[None]
        is_closed = (marginal.variance > 0) & ~self._is_open
        low, high = np.where(is_closed[:, None], marginal.ends, 0.0)[self._index].T
        half_width = (high - low)[None] / 2
        from_middle = marginal.recorded + shift - (low + high) / 2
        offset = np.divide(from_middle, half_width, out=np.zeros(shift.shape), where=half_width > 0)
        offset = offset.clip(-MOST_OFFSET, MOST_OFFSET)
        excess = np.where(self._is_open[self._index], self._excess()[self._index] + self._dependence, 0.0)[None]
        return [
            StatedErrors(Uniform(), names, shift - offset * half_width - excess, half_width, tilt_for(offset)),
            StatedErrors(Exponential(), names, np.zeros((1, 1)), excess),
        ]

    @property
    def term(self) -> str:
        variable = self.variables[0]
        return variable.name if variable.transform is None else variable.transform.term

    def to_frame(self, correction: Floats | float) -> pd.DataFrame:
        """The bands that hide a value, with their estimated means once the response has moved them by `correction`."""
        marginal = self._marginal
        low, high = marginal.ends.T
        mean = marginal.mean + self._band_means(np.broadcast_to(correction, len(self._index)))
        rows = np.bincount(self._index, minlength=len(mean))
        table = pd.DataFrame({"low": low, "high": high, "rows": rows, "mean": mean.clip(low, high)})
        return table[marginal.variance > 0].reset_index(drop=True)
