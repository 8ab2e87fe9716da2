"""A likelihood with its data, which may be in memory or in Dask partitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

import numpy as np

from cvxstat.core.parts import Outcome, Parts, Whole, added
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats
from cvxstat.linalg.arrays import Selection, Weights
from cvxstat.rows.effects import Effects
from cvxstat.rows.layout import Layout
from cvxstat.rows.predictor import Predictor, of_rows


class ByRow(Protocol):
    """A likelihood, of which the rows know only that it can follow a selection of them."""

    def rows(self, selection: Selection) -> Self: ...


Loss = TypeVar("Loss", bound=ByRow)


class Rows(ABC, Generic[Loss]):
    """Observations wherever they lie. What is written in terms of `parts` works on a cluster too."""

    if TYPE_CHECKING:  # each kind holds these as fields

        @property
        def likelihood(self) -> Loss: ...

        @property
        def layout(self) -> Layout: ...

        @property
        def effects(self) -> Effects | None: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def total_weight(self) -> float: ...

    @property
    @abstractmethod
    def n_indices(self) -> int:
        """The number of linear indices in each row's η."""

    @property
    def greatest_rank(self) -> int:
        """The most directions of θ that the rows can see."""
        return len(self) * self.n_indices

    @property
    @abstractmethod
    def entries(self) -> int:
        """The numbers that the model matrix stores."""

    @property
    @abstractmethod
    def parts(self) -> "Parts[Observations]": ...

    @abstractmethod
    def with_likelihood(self, likelihood: Loss) -> Self: ...

    @abstractmethod
    def in_memory(self, refusal: str) -> "Observations":
        """The rows themselves. If they are elsewhere, it raises an InputError that begins with `refusal`."""

    @abstractmethod
    def tally(self, values: Parts[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        """From a value and a weight for each row, values and weights in this process that have the same law."""

    def at(self, theta: Floats) -> "Fitted":
        return Fitted(self, self.parts.map(partial(_with_eta, theta)))


@record
class Observations(Rows[Loss]):
    """Rows in memory. `y` has a row for each observation, and `weights` is 1.0 when there are none."""

    likelihood: Loss
    predictor: Predictor
    layout: Layout
    y: Array
    weights: Weights
    effects: Effects | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum()) if isinstance(self.weights, np.ndarray) else self.weights * len(self.y)

    @property
    def n_indices(self) -> int:
        return len(self.predictor.indices)

    @property
    def entries(self) -> int:
        return max(index.matrix.stored for index in self.predictor.indices)

    @property
    def parts(self) -> "Whole[Observations]":
        return Whole(self)

    def with_likelihood(self, likelihood: Loss) -> Self:
        return replace(self, likelihood=likelihood)

    def in_memory(self, refusal: str) -> Self:
        return self

    def tally(self, values: Parts[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        return values.total(lambda pair: pair)

    def eta(self, theta: Floats) -> Floats:
        """The linear predictor, with any absorbed effects."""
        eta = self.predictor.eta(theta)
        return eta if self.effects is None else self.effects.added_to(eta)

    def with_eta(self, eta: Floats) -> "Fitted":
        """As `at`, where η is known."""
        return Fitted(self, Whole((self, eta)))

    def rows(self, selection: Selection) -> Self:
        """Some rows, such as a resample or a fold."""
        return replace(
            self,
            likelihood=self.likelihood.rows(selection),
            predictor=self.predictor.rows(selection),
            y=self.y[selection],
            weights=of_rows(self.weights, selection),
            effects=self.effects and self.effects.rows(selection),
        )


@record
class Fitted:
    """The `rows`, whose `parts` are each paired with their η."""

    rows: Rows
    parts: Parts[tuple[Observations, Floats]]

    def map(self, function: Callable[[Observations, Floats], Outcome]) -> Parts[Outcome]:
        return self.parts.map(partial(_unpacked, function))

    def total(
        self, function: Callable[[Observations, Floats], Outcome], combine: Callable[[Any, Any], Any] = added
    ) -> Outcome:
        return self.parts.total(partial(_unpacked, function), combine)

    def sample_size(self, counts_rows: bool) -> float:
        """The number of rows, or the sum of the weights if those are frequencies."""
        return self.rows.total_weight if counts_rows else len(self.rows)


def _with_eta(theta: Floats, data: Observations) -> tuple[Observations, Floats]:
    return data, data.eta(theta)


def _unpacked(function: Callable[[Observations, Floats], Outcome], part: tuple[Observations, Floats]) -> Outcome:
    return function(*part)
