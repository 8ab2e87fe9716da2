"""A model's regressors at some settings of the factors."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.data.formulas.reading import INTERCEPT, Terms
from cvxstat.data.tables import Table


@dataclass(frozen=True)
class Points:
    """What one run at each setting would tell.

    Attributes
    ----------
    regressors : ndarray
        Scenarios × settings × responses × terms. A run's information is the Gram matrix of its regressors.
    root_weights : ndarray or None
        Scenarios × settings × responses × 1. In a generalised linear model, the regressor of a constant added to η.
        None stands for 1.
    deviations : ndarray or None
        Likewise, the response's standard deviation, which takes the regressors to the gradient of the mean.
    """

    regressors: Floats
    root_weights: Floats | None = None
    deviations: Floats | None = None

    def __len__(self) -> int:
        return self.regressors.shape[1]

    def take(self, chosen: Indices) -> Self:
        parts = self.regressors, self.root_weights, self.deviations
        return type(self)(
            self.regressors[:, chosen], *(part if part is None else part[:, chosen] for part in parts[1:])
        )

    @property
    def mean_gradients(self) -> Floats:
        return self.regressors if self.deviations is None else self.regressors * self.deviations

    @property
    def constant(self) -> Floats:
        """The regressor of a constant added to the mean, or to η."""
        return np.ones((*self.regressors.shape[:3], 1)) if self.root_weights is None else self.root_weights


class ResponseModel(Protocol):
    """A model that can be evaluated at settings other than the candidates."""

    @property
    def columns_by_term(self) -> dict[str, list[int]]:
        """The positions of the coefficients of each term that may have several, such as a factor."""
        ...

    def points(self, settings: Any, argument: str) -> Points:
        """At the rows of a frame, which the user passed as `argument`."""
        ...


@dataclass(frozen=True)
class FormulaModel:
    """A linear model, given by a formula."""

    terms: Terms

    @property
    def columns_by_term(self) -> dict[str, list[int]]:
        owners = [INTERCEPT] * self.terms.has_intercept
        owners += [block.term for block in self.terms.blocks for _ in range(block.width)]
        return {term: [j for j, owner in enumerate(owners) if owner == term] for term in set(owners)}

    def points(self, settings: Any, argument: str) -> Points:
        return Points(self.with_intercept(self.terms.table(settings, argument)).values[None, :, None])

    def with_intercept(self, table: Table) -> Table:
        if not self.terms.has_intercept:
            return table
        return Table(np.column_stack([np.ones(len(table.values)), table.values]), (INTERCEPT, *table.names), None, True)
