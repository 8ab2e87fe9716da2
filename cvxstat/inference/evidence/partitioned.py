"""Evidence from rows in Dask partitions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import methodcaller
from typing import Self

from cvxstat.core.parts import Parts, added
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.evidence.base import Errors, Evidence, Outcome, UnitBlock
from cvxstat.linalg.arrays import Explicit, Selection
from cvxstat.linalg.quadratic import LARGEST_SUM_OF_ROOTS, Quadratic, SumOfRoots


@dataclass(frozen=True, kw_only=True, eq=False)
class PartitionedEvidence(Evidence):
    """The sum of the evidence of the `parts`. `dispersed` and `nominal` are what each says of its scale."""

    parts: Parts[Evidence]
    dispersed: bool
    nominal: bool

    @cached_property
    def _sums(self) -> tuple[int, float, Quadratic, Floats, float, float]:
        return self.parts.total(_sums)

    @property
    def n_rows(self) -> int:
        return self._sums[0]

    @property
    def sample_size(self) -> float:
        return self._sums[1]

    def information(self) -> Quadratic:
        gram = self._sums[2]
        if gram.is_well_conditioned or len(gram.norms) > LARGEST_SUM_OF_ROOTS:
            return gram
        return self.parts.total(_root).quadratic

    def gradient(self) -> Floats:
        return self._sums[3]

    def pearson(self) -> float:
        return self._sums[4] * self.n_rows / self._sums[5]

    @property
    def has_dispersion(self) -> bool:
        return self.dispersed

    @property
    def has_nominal_scale(self) -> bool:
        return self.nominal

    def stepped(self, step: Floats) -> Self:
        return replace(self, parts=self.parts.map(methodcaller("stepped", step)))

    def with_errors(self, errors: Errors | None) -> Self:
        other = super().with_errors(errors)
        vars(other)["_sums"] = self._sums  # which would cost another pass
        return other

    def map(
        self, function: Callable[[UnitBlock], Outcome], clusters: Indices | None, with_roots: bool
    ) -> Iterable[Outcome]:
        return [self.parts.total(partial(_mapped, function, with_roots))]

    def scores(self, rows: Selection) -> Explicit:
        raise NotImplementedError("Only a partition holds single rows.")

    def roots(self, rows: Selection) -> Explicit:
        raise NotImplementedError("Only a partition holds single rows.")


def _sums(part: Evidence) -> tuple[int, float, Quadratic, Floats, float, float]:
    divisor = part.pearson_divisor()
    gram = Quadratic(matrix=part.gram())
    return part.n_rows, part.sample_size, gram, part.gradient(), part.pearson() * divisor, part.n_rows * divisor


def _root(part: Evidence) -> SumOfRoots:
    return SumOfRoots.of(part.information().whole_root)


def _mapped(function: Callable[[UnitBlock], Outcome], with_roots: bool, part: Evidence) -> Outcome:
    return reduce(added, part.map(function, None, with_roots))
