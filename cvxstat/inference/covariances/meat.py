"""The variance of the gradient, estimated from the scores of independent rows or clusters.

A unit's score s is smaller than its error, since the fit leans towards it. With F for the unit's share of the
information, whose eigenvalues are its *leverages*, HC2 uses ``(I - F)^(-1/2) s`` (MacKinnon and White, 1985; Bell and
McCaffrey, 2002), and HC3 uses ``(I - F)^(-1) s``. Everything here is a sum over blocks of units.
"""

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.parts import added
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.covariances.bread import Bread
from cvxstat.inference.covariances.influence import Influence, InfluentialUnits
from cvxstat.inference.evidence.base import UnitBlock
from cvxstat.linalg.arrays import Explicit, column_squares, dense
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import as_matrix

SATURATED = 1 - 1e-6  # a leverage above this is 1 but for rounding, and leaves no residual to learn from
FEW_OTHER_COLUMNS = 64  # columns beside the eliminated levels, up to which whitened rows are cheap to keep
WORTH_SHORTENING = 50  # rows in a cluster, and parameters
MOST_TOUCHED = 200  # columns, on which a cluster's rows are written out
ALL_BUT_SATURATED = 0.9  # the same for a cluster, where absorbed effects across the clusters may hold the rest


@record
class Gram:
    """A sum of outer products. Dense rows are whitened first, which keeps their digits; sparse ones are at the end."""

    whitened: Floats | None = None
    raw: Explicit | None = None

    @classmethod
    def of(cls, rows: Explicit, weights: Floats, bread: Bread) -> Self:
        if not weights.any():
            return cls()
        if isinstance(rows, np.ndarray):
            return cls.of_whitened(rows @ bread.whitening, weights)
        return cls(raw=as_matrix(rows).gram(weights))

    @classmethod
    def of_whitened(cls, rows: Floats, weights: Floats) -> Self:
        scaled = rows * np.sqrt(weights)[:, None]
        return cls(scaled.T @ scaled if weights.any() else None)

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(added(self.whitened, other.whitened), added(self.raw, other.raw))

    def total(self, bread: Bread) -> Floats:
        """The sum, in whitened coordinates."""
        total = np.zeros((bread.rank, bread.rank)) if self.whitened is None else self.whitened
        return total if self.raw is None else total + bread.whitened(self.raw)


@record
class Sums:
    """What some units add to a sandwich.

    Attributes
    ----------
    meat : Gram
        The outer products of their adjusted scores.
    saturated : Gram
        Their information in the directions where their leverage is 1.
    influential : list of InfluentialUnits
        Those whose leverage is high enough to cost degrees of freedom.
    lightest : float
        The greatest leverage among the rest.
    """

    meat: Gram = field(default_factory=Gram)
    saturated: Gram = field(default_factory=Gram)
    influential: list[InfluentialUnits] = field(default_factory=list)
    lightest: float = 0.0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.meat + other.meat,
            self.saturated + other.saturated,
            self.influential + other.influential,
            max(self.lightest, other.lightest),
        )

    def influence(self, bread: Bread) -> Influence:
        return Influence(InfluentialUnits.joined(self.influential, bread.rank), self.lightest, bread.whitening)


@record
class Adjustment:
    """Takes a block to its `Sums`, with the scores ``(I - F)^(-power) s``. It keeps the units above `light`."""

    bread: Bread
    power: float
    light: float = np.inf
    is_for_clusters: bool = False
    saturation: float = SATURATED

    def __call__(self, block: UnitBlock) -> Sums:
        if block.roots is None:
            return Sums(Gram.of(block.scores, block.counts, self.bread))
        if not self.is_for_clusters and (block.heights == 1).all():
            return self._single_rows(block.scores, block.roots, block.counts)
        return total(self._several_rows(*group) for group in self._equal_heights(block, block.roots))

    @cached_property
    def _inverse(self) -> Floats:
        return self.bread.whitening @ self.bread.whitening.T

    def _single_rows(self, scores: Explicit, roots: Explicit, counts: Floats) -> Sums:
        whitening = self.bread.whitening
        if isinstance(roots, np.ndarray) or (self.bread.local is not None and self.bread.rank <= FEW_OTHER_COLUMNS):
            rows = roots @ whitening
            leverages = np.einsum("ij,ij->i", rows, rows)
        elif self.bread.local is None:
            rows = roots
            leverages = as_matrix(roots).row_quadratic(self._inverse)
        else:  # the inverse is too large to form, and so are the whitened rows if factors cross
            rows = roots
            blocks = row_blocks(roots.shape[0], self.bread.rank)
            leverages = np.concatenate([column_squares((roots[block] @ whitening).T) for block in blocks])
        is_saturated = leverages > self.saturation
        factors = self._factors(leverages + self.bread.local_leverages(roots))
        meat = Gram.of(scores, counts * factors**2, self.bread)
        saturated = Gram.of(roots[is_saturated], counts[is_saturated], self.bread)
        kept = ~is_saturated & (leverages > self.light)
        units = InfluentialUnits(rows[kept], leverages[kept], np.ones(kept.sum(), int), counts[kept])
        return Sums(meat, saturated, [units], leverages.max(initial=0.0, where=~kept & ~is_saturated))

    def _equal_heights(self, block: UnitBlock, roots: Explicit) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
        """Groups of units, each with whitened scores, leverages, rows that are orthogonal within a unit, and counts."""
        heights = block.heights
        if not isinstance(roots, np.ndarray) and min(self.bread.rank, heights.mean()) >= WORTH_SHORTENING:
            roots, heights = _shortened(sparse.csr_array(roots), heights)
        starts = np.cumsum(heights) - heights
        scores = block.scores @ self.bread.whitening
        for height in np.unique(heights):
            units = np.flatnonzero(heights == height)
            positions = starts[units, None] + np.arange(height)
            yield scores[units], *self._orthogonal_rows(roots, positions), block.counts[units]

    def _orthogonal_rows(self, roots: Explicit, positions: Indices) -> tuple[Floats, Floats]:
        rank = self.bread.rank
        if positions.shape[1] > rank and not isinstance(roots, np.ndarray):
            shares = np.array([self.bread.whitened(as_matrix(roots[rows]).gram(1.0)) for rows in positions])
        else:
            rows = dense(roots[positions.ravel()] @ self.bread.whitening).reshape(*positions.shape, rank)
            if positions.shape[1] <= rank:
                leverages, vectors = np.linalg.eigh(rows @ rows.swapaxes(1, 2))
                return np.maximum(leverages, 0), vectors.swapaxes(1, 2) @ rows
            shares = rows.swapaxes(1, 2) @ rows
        leverages, vectors = np.linalg.eigh(shares)
        leverages = np.maximum(leverages, 0)
        return leverages, vectors.swapaxes(1, 2) * np.sqrt(leverages)[..., None]

    def _several_rows(self, scores: Floats, leverages: Floats, rows: Floats, counts: Floats) -> Sums:
        """For units that have the same number of rows, along the second axis."""
        n_units, height = leverages.shape
        growth = np.divide(self._factors(leverages) - 1, leverages, out=np.zeros_like(leverages), where=leverages > 0)
        components = np.einsum("urk,uk->ur", rows, scores)
        adjusted = scores + np.einsum("ur,urk->uk", growth * components, rows)
        is_saturated = leverages > self.saturation
        saturated = Gram.of_whitened(rows[is_saturated], np.repeat(counts, is_saturated.sum(axis=1)))
        rows[is_saturated] = 0
        leverages[is_saturated] = 0
        peaks = leverages.max(axis=1)
        kept = peaks > self.light
        heights = np.full(n_units, height)
        units = InfluentialUnits(
            rows[kept].reshape(-1, rows.shape[2]), leverages[kept].ravel(), heights[kept], counts[kept]
        )
        return Sums(Gram.of_whitened(adjusted, counts), saturated, [units], peaks.max(initial=0.0, where=~kept))

    def _factors(self, leverages: Floats) -> Floats:
        return np.where(leverages > self.saturation, 0.0, (1 - np.minimum(leverages, self.saturation)) ** -self.power)


def _shortened(roots: sparse.csr_array, heights: Indices) -> tuple[sparse.csr_array, Indices]:
    """Roots of the same information. A cluster that touches few of a factor's levels needs only as many rows."""
    parts = []
    for end, height in zip(np.cumsum(heights), heights, strict=True):
        part = roots[end - height : end]
        touched = np.unique(part.indices)
        if 0 < len(touched) <= min(height // 2, MOST_TOUCHED):
            root = sparse.csr_array(np.linalg.qr(part[:, touched].toarray(), mode="r"))
            part = sparse.csr_array((root.data, touched[root.indices], root.indptr), (root.shape[0], part.shape[1]))
        parts.append(part)
    return sparse.vstack(parts, format="csr"), np.array([part.shape[0] for part in parts])


def total(parts: Iterable[Sums]) -> Sums:
    """The sum of the blocks' sums."""
    return sum(parts, Sums())
