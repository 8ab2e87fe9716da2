"""Evidence from rows in Dask partitions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import methodcaller
from typing import NamedTuple, Self

from cvxstat.core.parts import Parts, added
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.evidence.base import Evidence, Outcome, SharedFields, UnitBlock
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.linalg.arrays import Explicit, Selection
from cvxstat.linalg.quadratic import LARGEST_SUM_OF_ROOTS, Quadratic, SumOfRoots
from cvxstat.rows.observations import Observations, Rows

OfPart = Callable[[Observations], Evidence]


class PartitionSums(NamedTuple):
    """What each partition adds. `divisors` sums each row's `Evidence.pearson_divisor`."""

    n_rows: int
    sample_size: float
    gram: Quadratic
    gradient: Floats
    undivided_pearson: float
    divisors: float


@dataclass(frozen=True, kw_only=True, eq=False)
class PartitionedEvidence(Evidence):
    """The sum of the evidence of the `parts`, of this `likelihood`."""

    parts: Parts[Evidence]
    sums: PartitionSums
    likelihood: Reporting

    @classmethod
    def of(cls, rows: Rows, of_part: OfPart, is_trusted: Callable[[Observations], bool], shared: SharedFields) -> Self:
        """In one pass. If every part `is_trusted`, the default errors are the model's."""
        sums, n_doubted = rows.parts.total(partial(_first_pass, of_part, is_trusted))
        evidence = cls(parts=rows.parts.map(of_part), sums=PartitionSums(*sums), likelihood=rows.likelihood, **shared)
        return evidence if n_doubted or evidence.errors else replace(evidence, errors="model")

    @property
    def n_rows(self) -> int:
        return self.sums.n_rows

    @property
    def sample_size(self) -> float:
        return self.sums.sample_size

    def information(self) -> Quadratic:
        gram = self.sums.gram
        if gram.is_well_conditioned or len(gram.norms) > LARGEST_SUM_OF_ROOTS:
            return gram
        return self.parts.total(_root).quadratic

    def gradient(self) -> Floats:
        return self.sums.gradient

    def pearson(self) -> float:
        return self.sums.undivided_pearson * self.n_rows / self.sums.divisors

    @property
    def has_dispersion(self) -> bool:
        return self.likelihood.has_dispersion

    @property
    def has_nominal_scale(self) -> bool:
        return self.has_dispersion or self.likelihood.is_additive

    def stepped(self, step: Floats) -> Self:
        parts = self.parts.map(methodcaller("stepped", step))
        return replace(self, parts=parts, sums=PartitionSums(*parts.total(_sums)))

    def map(
        self, function: Callable[[UnitBlock], Outcome], clusters: Indices | None, with_roots: bool
    ) -> Iterable[Outcome]:
        return [self.parts.total(partial(_mapped, function, with_roots))]

    def scores(self, rows: Selection) -> Explicit:
        raise NotImplementedError("Only a partition holds single rows.")

    def roots(self, rows: Selection) -> Explicit:
        raise NotImplementedError("Only a partition holds single rows.")


def _first_pass(
    of_part: OfPart, is_trusted: Callable[[Observations], bool], data: Observations
) -> tuple[PartitionSums, int]:
    return _sums(of_part(data)), int(not is_trusted(data))


def _sums(part: Evidence) -> PartitionSums:
    divisor = part.pearson_divisor()
    gram = Quadratic(matrix=part.gram())
    return PartitionSums(
        part.n_rows, part.sample_size, gram, part.gradient(), part.pearson() * divisor, part.n_rows * divisor
    )


def _root(part: Evidence) -> SumOfRoots:
    return SumOfRoots.of(part.information().whole_root)


def _mapped(function: Callable[[UnitBlock], Outcome], with_roots: bool, part: Evidence) -> Outcome:
    return reduce(added, part.map(function, None, with_roots))
