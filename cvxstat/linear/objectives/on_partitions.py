"""The loss of rows in Dask partitions. One pass gives the value, the gradient and the Hessian together."""

from functools import partial

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import Weights
from cvxstat.linalg.quadratic import LARGEST_SUM_OF_ROOTS, Quadratic, SumOfRoots
from cvxstat.linear.objectives.base import Expansion, Objective
from cvxstat.linear.objectives.in_memory import InMemory
from cvxstat.rows.column_space import ColumnSpace
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.observations import Observations
from cvxstat.rows.partitioned import Partitioned

PASS_DAMPING = 1e-2  # at which a pass works out what the secants add to the Hessian; less is taken in proportion


@record
class SummedExpansion(Expansion):
    """With the value, the sum of its absolute terms, the Hessian, and what `PASS_DAMPING` adds to that."""

    value: float
    size: float
    hessian: Quadratic
    secants: Quadratic | None


class PartitionedColumns(ColumnSpace):
    """An ill-conditioned reference Hessian is a sum of roots, which merge by QR (Demmel and others, 2012)."""

    def __init__(self, rows: Partitioned, gram: Quadratic, constant: float) -> None:
        self._rows = rows
        self._gram = gram
        self._constant = constant
        self.keeps_roots = rows.layout.size <= LARGEST_SUM_OF_ROOTS and not gram.is_well_conditioned

    @cached_property
    def reference_hessian(self) -> Quadratic:
        if not self.keeps_roots:
            return self._gram
        return self._rows.parts.total(partial(_reference_root, self._rows.start)).quadratic

    @property
    def is_wide(self) -> bool:
        return self._rows.greatest_rank < self._rows.layout.size

    @property
    def length_of_constant(self) -> float:
        return self._constant

    def root_along(self, directions: Floats) -> Floats:
        return self._rows.parts.total(partial(_root_along, self._rows.start, directions)).root


class OnPartitions(Objective):
    """Each partition is an `InMemory` objective of its own, which lasts for one task."""

    rows: Partitioned
    hessians: PartitionedColumns
    at_start: SummedExpansion

    def __init__(self, rows: Partitioned) -> None:
        super().__init__(rows)
        self.start = rows.start
        gram, constant, self._least, self._n_receding, sums = rows.parts.total(partial(_beginning, self.start))
        self.hessians = PartitionedColumns(rows, gram, constant**0.5)
        self._last = self._summed(self.start) if self.hessians.keeps_roots else _expansion(self.start, sums)
        self.at_start = self._last

    def least_value(self) -> float:
        return self._least

    @property
    def may_recede(self) -> bool:
        return self._n_receding > 0

    def at(self, theta: Floats) -> SummedExpansion:
        if not np.array_equal(theta, self._last.theta):
            self._last = self._summed(theta)
        return self._last

    def _summed(self, theta: Floats) -> SummedExpansion:
        return _expansion(theta, self.rows.parts.total(partial(_at, self.start, theta, self.hessians.keeps_roots)))

    def smooth_value(self, expansion: Expansion) -> tuple[float, float]:
        assert isinstance(expansion, SummedExpansion)
        return expansion.value, expansion.size

    def hessian(self, expansion: Expansion, damping: float = 0.0, rough: bool = False) -> tuple[Quadratic, bool]:
        assert isinstance(expansion, SummedExpansion)
        if not damping or expansion.secants is None:
            return expansion.hessian, True
        share = np.full(len(expansion.theta), np.sqrt(damping / PASS_DAMPING))
        return expansion.hessian + expansion.secants.scaled(share), False


_Hessian = Quadratic | SumOfRoots
_Sums = tuple[Floats, float, float, float, _Hessian, _Hessian | None]


def _expansion(theta: Floats, sums: _Sums) -> SummedExpansion:
    gradient, squares, value, size, *hessians = sums
    hessian, secants = (part.quadratic if isinstance(part, SumOfRoots) else part for part in hessians)
    assert hessian is not None
    return SummedExpansion(theta, gradient, squares, 0.0, value, size, hessian, secants)


def _beginning(start: Floats, data: Observations) -> tuple[Quadratic, float, float, int, _Sums]:
    part = InMemory(data, start)
    constant = part.hessians.length_of_constant**2
    return part.hessians.reference_gram, constant, part.least_value(), int(part.may_recede), _sums(part, start, False)


def _at(start: Floats, theta: Floats, keeps_roots: bool, data: Observations) -> _Sums:
    return _sums(InMemory(data, start), theta, keeps_roots)


def _sums(part: InMemory, theta: Floats, keeps_roots: bool) -> _Sums:
    here = part.at(theta)
    is_finite = np.isfinite(here.slope_squares)
    hessian = _hessian(part.hessians, here.curvature if is_finite else part.hessians.typical, keeps_roots)
    damped = part.damped_curvature(here, PASS_DAMPING) if is_finite else None
    secants = None if damped is None else _hessian(part.hessians, damped - here.curvature, keeps_roots)
    return here.gradient, here.slope_squares, *part.smooth_value(here), hessian, secants


def _hessian(hessians: Hessians, curvature: Weights, keeps_roots: bool) -> _Hessian:
    if keeps_roots:
        return SumOfRoots.of(hessians.at(curvature).whole_root)
    return Quadratic(matrix=hessians.predictor.gram(hessians.weights * curvature))


def _reference_root(start: Floats, data: Observations) -> SumOfRoots:
    return SumOfRoots.of(InMemory(data, start).reference_hessian.whole_root)


def _root_along(start: Floats, directions: Floats, data: Observations) -> SumOfRoots:
    return SumOfRoots.of(InMemory(data, start).hessians.root_along(directions))
