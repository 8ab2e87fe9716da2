"""Sums over data that are held whole in memory, or in parts elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from cvxstat.core.records import record

Part = TypeVar("Part")
Outcome = TypeVar("Outcome")


def added(first: Any, second: Any) -> Any:
    """The sum of two outcomes. Tuples add entry by entry, and None counts as nothing."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return tuple(added(*pair) for pair in zip(first, second, strict=True))
    return first + second


class Parts(ABC, Generic[Part]):
    """Data in one or more parts. Functions go to where the parts lie, so they must pickle."""

    @abstractmethod
    def map(self, function: Callable[[Part], Outcome]) -> "Parts[Outcome]":
        """The function of each part, which stays where that part lies."""

    @abstractmethod
    def total(
        self, function: Callable[[Part], Outcome], combine: Callable[[Outcome, Outcome], Outcome] = added
    ) -> Outcome:
        """The sum of the function over the parts."""


@record
class Whole(Parts[Part]):
    """A single part, in this process."""

    part: Part

    def map(self, function: Callable[[Part], Outcome]) -> "Whole[Outcome]":
        return Whole(function(self.part))

    def total(
        self, function: Callable[[Part], Outcome], combine: Callable[[Outcome, Outcome], Outcome] = added
    ) -> Outcome:
        return function(self.part)
