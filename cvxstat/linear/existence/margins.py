"""The rows' margins: linear functions of θ that must not fall along a direction in which no row's loss rises.

An *open* margin may rise, and its row's loss then falls for ever. A *closed* one must stay as it is. Whether the rows
are dense, sparse, in Dask partitions or have absorbed effects, the linear programs see only sums and a few margins.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.parts import Parts
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.linalg.arrays import Explicit, column_squares
from cvxstat.linalg.levels import IN_SPAN
from cvxstat.linalg.matrix import Dense, side_by_side
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations, Rows
from cvxstat.rows.predictor import Index, Predictor

N_PROBES = 6  # random directions, which give a margin's length to within a small factor
PROJECTION_ERROR = 1e-9  # of a column's largest entry: what its residuals on the factors hold where they should be 0


@record
class ChosenMargins:
    """Some margins: their gradients as `rows`, whether each `is_open`, and their `ranks`, of which the least count."""

    rows: sparse.csr_array
    is_open: Mask
    ranks: Floats

    @classmethod
    def of(cls, margins: Hinges, positions: Indices, ranks: Floats) -> Self:
        rows = margins.jacobian(positions) if len(positions) else np.zeros((0, margins.predictor.size))
        return cls(sparse.csr_array(rows), np.isfinite(margins.up[positions]), ranks[positions])

    @classmethod
    def least(cls, margins: Hinges, ranks: Floats, count: int) -> Self:
        return cls.of(margins, _least(ranks, count), ranks)

    def __len__(self) -> int:
        return len(self.ranks)

    def __add__(self, other: "ChosenMargins") -> "ChosenMargins":
        rows = sparse.vstack([self.rows, other.rows], format="csr")
        return ChosenMargins(rows, np.append(self.is_open, other.is_open), np.append(self.ranks, other.ranks))

    def taken(self, positions: Indices) -> "ChosenMargins":
        return ChosenMargins(self.rows[positions], self.is_open[positions], self.ranks[positions])

    def cone(self, basis: Explicit) -> ConicForm:
        """The x for which a move by ``basis @ x`` respects these margins. Each row has length 1."""
        rows = sparse.csr_array(self.rows[np.argsort(self.is_open)] @ basis)
        lengths = np.sqrt(column_squares(rows.T))
        rows = sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows
        n_open = int(self.is_open.sum())
        return ConicForm.of(basis.shape[1], -rows, np.zeros(len(self)), [Zero(len(self) - n_open), Nonnegative(n_open)])


@record
class Margins:
    """Their `parts`, as functions of a move from some θ. A move has `size` entries: θ's, then any absorbed effects'.

    Margins are compared after each is divided by its length along the `probes`, so that no far row outweighs the rest.
    """

    parts: Parts[Hinges]
    size: int
    probes: Floats | None = None

    @classmethod
    def of(cls, rows: Rows, theta: Floats) -> Self:
        parts = rows.parts.map(partial(_margins, theta))
        return cls(
            parts, parts.total(lambda part: part.predictor.size) if isinstance(rows, Observations) else len(theta)
        )

    def measured_in(self, basis: Explicit) -> Self:
        """With lengths in the coordinates x of the move ``basis @ x``."""
        random = np.random.default_rng(0).normal(size=(basis.shape[1], N_PROBES))
        return replace(self, probes=(basis @ random).T)

    def sample(self, count: int) -> ChosenMargins:
        return self.parts.total(partial(_sample, count), partial(least_of_both, count))

    def total_gradient(self) -> Floats:
        """That of the sum of the open margins."""
        return self.parts.total(partial(_total_gradient, self.probes))

    def broken(self, move: Floats, tolerance: float, count: int) -> tuple[ChosenMargins, float]:
        """Up to `count` margins that a move breaks by more than `tolerance`, and the most that it raises one."""
        return self.parts.total(partial(_broken, self.probes, move, tolerance, count), partial(_worst_of_both, count))

    def lowest_raised(self, move: Floats, tolerance: float, count: int) -> ChosenMargins:
        """Of the margins that a move raises, the `count` that are lowest before it. Their ranks are those values."""
        return self.parts.total(
            partial(_lowest_raised, self.probes, move, tolerance, count), partial(least_of_both, count)
        )


def _margins(theta: Floats, data: Observations) -> Hinges:
    margins = data.likelihood.existence.recession(data)
    if margins is None:  # as in a partition where every count is positive
        margins = Hinges.of(data.predictor, None, 1.0, up=np.inf)
    if (own := margins.predictor) is not data.predictor:  # it compares rows, and may have thresholds beyond θ
        return replace(margins, predictor=replace(own, offset=own.eta(np.pad(theta, (0, own.size - len(theta))))))
    predictor = data.predictor if data.effects is None else _with_effects(data, margins)
    return replace(margins, predictor=replace(predictor, offset=data.eta(theta)))


def _with_effects(data: Observations, margins: Hinges) -> Predictor:
    """The predictor of a move. If the closed rows decide how the effects must follow θ, it has no entries for those."""
    effects, predictor = data.effects, data.predictor
    assert effects is not None
    if predictor.is_single:
        is_closed = margins.curvature(1.0 * np.isinf(margins.up))
        equations = effects.normal_equations(is_closed)
        if np.abs(effects.matrix.times(equations.undetermined())).max() <= IN_SPAN:
            residuals = effects.projected(predictor, is_closed, equations)[0].indices[0].matrix.to_dense()
            errors = PROJECTION_ERROR * np.abs(predictor.indices[0].matrix.to_dense()).max(axis=0)
            return Predictor.single(Dense(np.where(np.abs(residuals) > errors, residuals, 0.0)))
    first, *others = predictor.indices
    size = predictor.size + len(effects.values)
    positions = np.append(first.positions, np.arange(predictor.size, size))
    return Predictor((Index(side_by_side([first.matrix, effects.matrix]), positions), *others), size)


def _inverse_lengths(probes: Floats | None, margins: Hinges) -> Floats:
    assert probes is not None
    lengths = np.sqrt(sum(margins.change(probe) ** 2 for probe in probes) / len(probes))
    return np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0)


def _least(ranks: Floats, count: int) -> Indices:
    return np.argpartition(ranks, count)[:count] if count < len(ranks) else np.arange(len(ranks))


def _worst_and_others(ranks: Floats, count: int) -> Indices:
    """The worst margins may all be copies of one, so half are spread over the rest."""
    if len(ranks) <= count:
        return np.arange(len(ranks))
    worst = count // 2
    places = np.append(np.arange(worst), np.linspace(worst, len(ranks) - 1, count - worst, dtype=int))
    return np.argsort(ranks)[places]


def _sample(count: int, margins: Hinges) -> ChosenMargins:
    return ChosenMargins.least(margins, np.random.default_rng(0).random(len(margins)), count)


def _total_gradient(probes: Floats | None, margins: Hinges) -> Floats:
    return margins.gradient(np.isfinite(margins.up) * _inverse_lengths(probes, margins))


def _broken(
    probes: Floats | None, move: Floats, tolerance: float, count: int, margins: Hinges
) -> tuple[ChosenMargins, float]:
    changes = margins.change(move) * _inverse_lengths(probes, margins)
    gains = np.where(np.isfinite(margins.up), changes, -np.abs(changes))
    broken = np.flatnonzero(gains < -tolerance)
    return ChosenMargins.of(margins, broken[_worst_and_others(gains[broken], count)], gains), float(
        gains.max(initial=0)
    )


def _lowest_raised(probes: Floats | None, move: Floats, tolerance: float, count: int, margins: Hinges) -> ChosenMargins:
    raised = np.flatnonzero(margins.change(move) * _inverse_lengths(probes, margins) > tolerance)
    values = margins.z(np.zeros(len(move)))
    return ChosenMargins.of(margins, raised[_least(values[raised], count)], values)


def least_of_both(count: int, first: ChosenMargins, second: ChosenMargins) -> ChosenMargins:
    """The `count` margins of least rank."""
    both = first + second
    return both.taken(_least(both.ranks, count))


def _worst_of_both(
    count: int, first: tuple[ChosenMargins, float], second: tuple[ChosenMargins, float]
) -> tuple[ChosenMargins, float]:
    both = first[0] + second[0]
    return both.taken(_worst_and_others(both.ranks, count)), max(first[1], second[1])
