"""A model's regressors at some settings of the factors."""

from collections.abc import Collection, Hashable
from typing import Any, Protocol, Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices


@record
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

    def with_effects(self, coding: Floats) -> Floats:
        """The regressors, followed by those of effects that add a row of `coding` to each setting's mean, or to η."""
        return np.concatenate([self.regressors, self.constant * coding[:, None]], axis=3)


class ResponseModel(Protocol):
    """A model that can be evaluated at settings other than the candidates."""

    @property
    def columns_by_term(self) -> dict[str, list[int]]:
        """The positions of the coefficients of each term that may have several, such as a factor."""
        ...

    @property
    def factors_by_column(self) -> list[tuple[str, ...]]:
        """Those that each regressor may depend on."""
        ...

    @property
    def level_codings(self) -> dict[str, tuple[list[Hashable], Floats]]:
        """For each term that is one factor, its levels and their regressors."""
        ...

    def degrees(self, variables: Collection[str]) -> dict[str, int] | None:
        """The regressors' highest degree in each variable; None unless they are known to be polynomials."""
        ...

    def points(self, settings: Any, argument: str) -> Points:
        """At the rows of a frame, which the user passed as `argument`."""
        ...
