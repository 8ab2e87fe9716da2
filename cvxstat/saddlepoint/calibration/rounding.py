"""The calibration of rounded variables: from the offset of each cell, and from where the rest of the row lies."""

from collections.abc import Iterator, Sequence

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.distributions import Uniform
from cvxstat.linalg.arrays import Explicit
from cvxstat.linalg.factor import solve_positive
from cvxstat.saddlepoint.calibration.base import MOST_OFFSET, EstimatedErrors, MeanErrors, by_cell, tilt_for
from cvxstat.saddlepoint.calibration.cells import Cells
from cvxstat.saddlepoint.calibration.covariates import Covariates
from cvxstat.saddlepoint.calibration.stated import StatedErrors
from cvxstat.saddlepoint.density.terms import blocks
from cvxstat.saddlepoint.factories.variables import Variable

LEAST_SIGNAL = 0.1  # correlations are ignored if chance explains all but this share of their squares
CORRELATION_RIDGE = 1e-9  # on a correlation matrix: a column's own row is 0 within its cells
# The relative error of what other columns add to the offsets, even where two estimates agree
OFFSET_DEPENDENCE_ERROR = 0.1
CELL_DEPENDENCE_ERROR = 2.0  # its relative error in each cell, over its mean square there; set by simulation
SLOPE_ERROR = 1.5  # how much more a slope varies within cells than between them; set by simulation


@record
class Dependence:
    """What the other columns of `Z` add to the offsets of one rounded variable.

    Within a cell, the other columns are taken as Gaussian around a mean that moves with the true value at a slope β.
    Their deviation d from the cell's `means` then adds ``βᵀ S⁻¹ d`` to the slope of the log-density, where S is their
    covariance `within` cells. `gain` turns that into an offset.

    Attributes
    ----------
    slopes : ndarray
        Columns × 2 estimates of β: from the overall correlations, and from the means of neighbouring cells.
    scatter : ndarray
        For each column, the error of its slope that follows from the slope's varying between cells.
    """

    Z: Floats
    index: Indices
    means: Floats
    within: Floats
    gain: Floats
    slopes: Floats
    scatter: Floats

    def offsets(self, slopes: Floats) -> Floats:
        """For each column of `slopes`, taken as β, what each row's offset gains."""
        coefficients = solve_positive(self.within, slopes)
        return ((self.Z @ coefficients).T - (self.means @ coefficients).T[:, self.index]) * self.gain[self.index]


class RoundedCells(EstimatedErrors):
    """Rounded variables with their `cells`, which are the columns `places` of the row's `covariates`."""

    def __init__(
        self,
        variables: Sequence[Variable],
        cells: Sequence[Cells],
        covariates: Floats,
        places: Sequence[int],
        counts: Floats | None,
    ) -> None:
        self.variables = variables
        self._cells = cells
        self._covariates = covariates
        self._places = places
        self._counts = counts
        self._row_offsets = {}
        for j, dependence in self._dependence():
            (added,) = dependence.offsets(dependence.slopes.mean(axis=1, keepdims=True))
            self._row_offsets[j] = (cells[j].offset[cells[j].index] + added).clip(-MOST_OFFSET, MOST_OFFSET)

    def shift(self, j: int) -> Floats:
        cells = self._cells[j]
        if j in self._row_offsets:
            return cells.shift[cells.index] + cells.half_width[cells.index] * self._row_offsets[j]
        return (cells.shift + cells.half_width * cells.offset.clip(-MOST_OFFSET, MOST_OFFSET))[cells.index]

    def variance(self, j: int, correction: Floats | float = 0.0) -> Floats:
        cells = self._cells[j]
        return (cells.variance * cells.half_width**2)[cells.index]

    def mean_errors(self, j: int) -> MeanErrors:
        cells = self._cells[j]
        n_cells = len(cells.count)
        patterns = by_cell(cells.index, cells.half_width[cells.index], n_cells)
        return MeanErrors(patterns, cells.deviation, n_cells)

    def further_errors(self) -> Iterator[tuple[int, Explicit]]:
        for j, dependence in self._dependence():
            cells = self._cells[j]
            overall, local = dependence.offsets(dependence.slopes).clip(-1, 1)
            mean = (overall + local) / 2
            # Offsets are taken as linear in the other columns, which fails as they near the cell's ends.
            size = np.sqrt(cells.means(mean[:, None] ** 2, self._counts))[cells.index, 0]
            half_width = cells.half_width[cells.index]
            yield j, (np.array([(overall - local) / 2, OFFSET_DEPENDENCE_ERROR * mean]) * half_width).T
            yield j, by_cell(cells.index, CELL_DEPENDENCE_ERROR * size**2 * mean * half_width, len(cells.count))
            slope_errors = np.diag(SLOPE_ERROR * dependence.scatter)[:, dependence.scatter > 0]
            if slope_errors.size:
                yield j, (dependence.offsets(slope_errors) * half_width).T

    def laws(self) -> list[StatedErrors]:
        """Uniform laws on the cells, with a density in proportion to ``exp(tilt * value)``."""
        tilt = np.empty((len(self._cells), len(self._covariates)))
        for j, cells in enumerate(self._cells):
            tilt[j] = self._row_offsets[j] if j in self._row_offsets else cells.offset[cells.index]
        for rows in blocks(*tilt.T.shape):
            tilt[:, rows] = tilt_for(tilt[:, rows].clip(-MOST_OFFSET, MOST_OFFSET))
        if any(cells.shift[0] or cells.shift[-1] for cells in self._cells):  # a bound cuts an end cell
            loc = np.array([cells.shift[cells.index] for cells in self._cells])
            scale = np.array([cells.half_width[cells.index] for cells in self._cells])
        else:
            loc = np.zeros((1, 1))
            scale = np.array([cells.half_width[:1] for cells in self._cells])
        return [StatedErrors(Uniform(), [variable.name for variable in self.variables], loc, scale, tilt)]

    def _dependence(self) -> Iterator[tuple[int, Dependence]]:
        """That of each variable, unless chance explains the columns' correlations."""
        n = self._covariates.shape[1]
        total = self._cells[0].count.sum()
        covariates = self._standardized()
        Z = covariates.Z
        correlations = covariates.correlations
        squares = total * (np.sum(correlations**2) - np.sum(np.diag(correlations) ** 2))
        by_chance = n * (n - 1)
        if squares * (1 - LEAST_SIGNAL) <= by_chance or n == 1:
            return
        signal = 1 - by_chance / squares
        for j, (cells, place) in enumerate(zip(self._cells, self._places, strict=True)):
            if len(cells.count) == 1:
                continue
            means = cells.means(Z, self._counts)
            within = signal * (correlations - (means.T * cells.count) @ means / total)
            within += (1 - signal + CORRELATION_RIDGE) * np.eye(n)
            local, scatter = _local_slopes(cells, means, means[:, place], np.diag(within))
            slopes = signal * np.column_stack([correlations[place], local])
            slopes[place] = 0
            scatter[place] = 0
            gain = cells.variance * cells.half_width / covariates.deviations[place]
            yield j, Dependence(Z, cells.index, means, within, gain, slopes, signal * scatter)

    def _standardized(self) -> Covariates:
        """With rounded entries at their cells' means. They are as large as H, so they are not kept."""
        Z = np.array(self._covariates, order="F")
        for cells, place in zip(self._cells, self._places, strict=True):
            Z[:, place] += (cells.shift + cells.half_width * cells.offset)[cells.index]
        return Covariates.of(Z, self._counts)


def _local_slopes(cells: Cells, means: Floats, positions: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The average slope of `means` between neighbouring cells, and the error that a curved dependence leaves in it.

    Each cell counts by the variance that it hides. `variances` are those of a row about its cell's means.
    """
    count = cells.count
    precision = count[1:] * count[:-1] / (count[1:] + count[:-1])  # of each difference
    shares = count * cells.variance * cells.half_width**2 / (np.append(precision, 0) + np.append(0, precision))
    weights = precision * (shares[1:] + shares[:-1])
    weights /= weights.sum()
    distances = np.diff(positions)
    slopes = np.diff(means, axis=0) / distances[:, None]
    average = weights @ slopes
    by_chance = (weights * (1 - weights)) @ (1 / (precision * distances**2)) * variances
    variance = np.maximum(weights @ (slopes - average) ** 2 - by_chance, 0)
    return average, np.sqrt(variance * (weights @ weights))
