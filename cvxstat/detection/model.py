"""What a detector minimises: the largest of a few non-negative rates of its rule, while others stay under limits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Mask

SMALLEST = 1e-300


@dataclass(frozen=True, kw_only=True)
class RuleCriterion(ABC):
    """Rates of a rule T, which is decisions by outcomes.

    `limits` bounds each rate, and is infinite for those whose maximum, plus `offset`, is the objective. Under
    `contamination` a rate depends on the rule's *floors* too: the least probability of each decision at any outcome.
    """

    limits: Floats
    offset: float = 0.0
    contamination: float = 0.0

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The shape of a rule."""

    @property
    @abstractmethod
    def peaks(self) -> Floats:
        """For each rate, a bound on what any one entry of T adds to it."""

    @abstractmethod
    def rates(self, rule: Floats) -> Floats:
        """The rates of a rule."""

    @abstractmethod
    def weighted(self, weights: Floats) -> tuple[Floats, Floats]:
        """G and h such that ``weights @ rates`` is ``sum(G * T) + h @ (1 - floors)``."""

    @abstractmethod
    def loads(self, levels: Floats) -> Floats:
        """For each entry of T, the largest multiple of its level that the entry, at 1, adds to any one rate."""

    @abstractmethod
    def rows(self, levels: Floats) -> tuple[sparse.sparray, Floats]:
        """A and b such that ``rates / levels`` is ``A @ (T flattened by rows, floors) + b``."""

    @abstractmethod
    def merged(self, membership: sparse.sparray) -> Self:
        """The criterion for groups of outcomes, given the outcomes-by-groups indicator matrix."""

    @property
    def minimised(self) -> Mask:
        return np.isinf(self.limits)

    def levels(self, size: float) -> Floats:
        """The unit of each rate: its limit, or the objective's `size`."""
        return np.maximum(np.where(self.minimised, size, self.limits), SMALLEST)

    def caps(self, size: float) -> Floats:
        """Upper bounds on the entries of any rule that meets the limits with an objective of at most `size`."""
        levels = self.levels(size)
        if np.all(self.peaks <= levels):  # the usual case with many outcomes, which saves several passes over them
            return np.ones((self.shape[0], 1))
        return 1 / np.maximum(self.loads(levels), 1)

    def size(self, rule: Floats) -> float:
        """The objective without its offset."""
        return float(self.rates(rule)[self.minimised].max())


@dataclass(frozen=True)
class ExpectedCost(RuleCriterion):
    """A rate for each model s, ``sum(costs[s] * T) / sum(prior)``. The sum stays apart, so rounding breaks no ties."""

    costs: Floats
    prior: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.costs.shape[1:]

    @property
    def total(self) -> float:
        return float(self.prior.sum())

    @cached_property
    def peaks(self) -> Floats:
        return self.costs.max(axis=(1, 2)) / self.total

    def rates(self, rule: Floats) -> Floats:
        return np.array([np.vdot(costs, rule) / self.total for costs in self.costs])

    def weighted(self, weights: Floats) -> tuple[Floats, Floats]:
        return np.einsum("s,sik->ik", weights / self.total, self.costs), np.zeros(self.shape[0])

    def loads(self, levels: Floats) -> Floats:
        return self._relative(levels).max(axis=0)

    def rows(self, levels: Floats) -> tuple[sparse.sparray, Floats]:
        on_rule = self._relative(levels).reshape(len(levels), -1)
        return sparse.csr_array(np.pad(on_rule, [(0, 0), (0, self.shape[0])])), np.zeros(len(levels))

    def merged(self, membership: sparse.sparray) -> Self:
        return replace(self, costs=np.array([costs @ membership for costs in self.costs]))

    def _relative(self, levels: Floats) -> Floats:
        level = float(levels[0])  # every rate is minimised, so they share it
        return np.minimum(self.costs / self.total, level / SMALLEST) / level


@dataclass(frozen=True)
class ErrorRates(RuleCriterion):
    """The probability of error under each model s and hypothesis j, given ``likelihoods[s, j, k]``."""

    likelihoods: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.likelihoods.shape[1:]

    @cached_property
    def peaks(self) -> Floats:
        return self.likelihoods.max(axis=2).ravel()

    def rates(self, rule: Floats) -> Floats:
        wrong = _sum_of_others(rule)
        errors = (1 - self.contamination) * np.vecdot(self.likelihoods, wrong)
        return (errors + self.contamination * wrong.max(axis=1)).ravel()

    def weighted(self, weights: Floats) -> tuple[Floats, Floats]:
        weights = weights.reshape(len(self.likelihoods), -1)
        mixture = np.einsum("sj,sjk->jk", (1 - self.contamination) * weights, self.likelihoods)
        return _sum_of_others(mixture), self.contamination * weights.sum(axis=0)

    def loads(self, levels: Floats) -> Floats:
        heaviest = self._relative(levels).max(axis=0)
        ranked = np.partition(heaviest, -2, axis=0)
        return np.where(heaviest == ranked[-1], ranked[-2], ranked[-1])

    def rows(self, levels: Floats) -> tuple[sparse.sparray, Floats]:
        # The chance of a wrong decision is 1 - T[j, k], which is sparse, or the sum of the other entries, which does
        # not cancel. Only an outcome's heaviest hypothesis can be large beside its level, and needs the second form.
        relative = self._relative(levels)
        m, n = self.shape
        heaviest = relative.max(axis=0).argmax(axis=0)
        j, k = np.nonzero(np.arange(m)[:, None] != heaviest)
        b = np.concatenate([np.bincount(j, model[j, k], m) for model in relative])
        shares = self.contamination / levels
        entries = np.hstack([-relative[:, j, k], relative[:, heaviest[k], k], -shares.reshape(-1, m)])
        rows = np.r_[j, heaviest[k], :m] + m * np.arange(len(relative))[:, None]
        columns = np.tile(np.r_[j * n + k, j * n + k, m * n : m * n + m], len(relative))
        return sparse.csr_array((entries.ravel(), (rows.ravel(), columns)), shape=(len(b), m * n + m)), b + shares

    def merged(self, membership: sparse.sparray) -> Self:
        return replace(self, likelihoods=np.array([model @ membership for model in self.likelihoods]))

    def _relative(self, levels: Floats) -> Floats:
        return self.likelihoods * ((1 - self.contamination) / levels).reshape(len(self.likelihoods), -1, 1)


def _sum_of_others(rows: Floats) -> Floats:
    """For each row, the sum of all the others, without the subtraction that would lose small sums."""
    if len(rows) == 2:
        return rows[::-1]
    return (1 - np.eye(len(rows))) @ rows
