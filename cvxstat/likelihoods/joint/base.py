"""A smooth convex loss of all the rows' η at once, which compares the rows within each stratum."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.core.arguments import require_memory
from cvxstat.core.records import record
from cvxstat.core.types import Array, Floats, Indices, Mask
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.linalg.arrays import Selection, Weights
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.matrix import Codes, Dense, Matrix
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

FEW_STRATA = 10
FEW_ROWS = 20  # in a stratum, beyond which its baseline no longer ties their scores together
COPIES = 5  # of the columns, which are held as dense ones
BYTES_PER_EXPONENTIAL = 5000  # in cvxpy's copies and a solver's factorisation


class JointExpansion(ABC):
    """The weighted loss to second order at one η.

    Attributes
    ----------
    value, size : float
        The loss, and the sum of its absolute terms.
    slopes, slope_sizes : ndarray
        Its gradient in η, and for each entry the sum of the absolute terms. They are not finite if η is too far out.
    """

    value: float
    size: float
    slopes: Floats
    slope_sizes: Floats

    @abstractmethod
    def gram(self, columns: Floats) -> Floats:
        """``columns.T @ H @ columns``, for the Hessian H in η."""

    @abstractmethod
    def trace_slopes(self, columns: Floats) -> Floats:
        """The gradient in η of the trace of their `gram`."""

    @abstractmethod
    def shares(self, columns: Floats) -> tuple[Floats, Floats]:
        """Each row's share in the gradient along these columns, and a row z whose ``z.T @ z`` is about its share in H.

        The first is the derivative of the gradient in the logarithm of the row's weight, as a sandwich needs.
        """


class JointLoss(ABC):
    """The weighted loss of some rows, with all that does not depend on η worked out.

    Attributes
    ----------
    sets : ndarray of int
        Each row's set, from 0. The loss changes with every move of η but those that are constant in each set.
    typical_curvature : float
        That of a row of weight 1.
    least_value : float
        A lower bound on the loss.
    """

    sets: Indices
    typical_curvature: float
    least_value: float

    @abstractmethod
    def at(self, eta: Floats) -> JointExpansion: ...

    @abstractmethod
    def curvature_change(self, change: Floats) -> float:
        """A bound on the logarithm of the factor by which this change in η can change H, in any direction."""

    def within_sets(self, matrix: Matrix) -> Floats:
        """The columns less their mean in each set. One that is constant there becomes exactly 0."""
        n_rows, n_columns = matrix.shape
        require_memory(8 * COPIES * n_rows * n_columns, "This likelihood's dense columns", "Use fewer columns.")
        sizes = np.bincount(self.sets)
        member = np.zeros(len(sizes), np.intp)
        member[self.sets] = np.arange(n_rows)
        origins = matrix.rows(member).to_dense()
        columns = np.empty(matrix.shape)
        for block in row_blocks(n_rows, n_columns):
            np.subtract(matrix.rows(block).to_dense(), origins[self.sets[block]], out=columns[block])
        means = Codes(self.sets, len(sizes)).cross(Dense(columns), 1.0) / sizes[:, None]
        for block in row_blocks(n_rows, n_columns):
            columns[block] -= means[self.sets[block]]
        return columns


@record
class JointLikelihood(Likelihood, Existence, Reporting):
    """A likelihood from which a baseline for each of the `strata` has been conditioned away, and the intercept with it.

    A subclass gives its `loss_of` some rows, its `recession`, its cvxpy form, and what `Reporting` asks.
    """

    strata: Indices

    can_absorb: ClassVar[bool] = False
    baseline: ClassVar[str]  # what has been conditioned away, in the plural

    @abstractmethod
    def loss_of(self, data: Observations) -> JointLoss: ...

    def observe(
        self, X: Matrix, y: Array, weights: Weights, offset: Weights, has_intercept: bool, penalized: Mask
    ) -> Observations:
        matrix, centre = X.centred()
        return Observations(self, Predictor.single(matrix, offset), Layout.single(centre, False), y, weights)

    @property
    def n_strata(self) -> int:
        return int(self.strata.max()) + 1

    @property
    def has_short_strata(self) -> bool:
        return len(self.strata) <= FEW_ROWS * self.n_strata

    @property
    def units(self) -> tuple[Indices, ...]:
        """The strata, if they are many, as matched sets are."""
        are_many = self.has_short_strata or self.n_strata**2 >= len(self.strata)
        return (self.strata,) if are_many and self.n_strata >= FEW_STRATA else ()

    def rows(self, selection: Selection) -> Self:
        """Where strata are drawn whole, each further copy of one is a stratum of its own."""
        positions = np.arange(len(self.strata))[selection]
        copies = pd.Series(positions).groupby(positions).cumcount().to_numpy() if self.units else 0
        return replace(self, strata=np.unique(self.strata[positions] + self.n_strata * copies, return_inverse=True)[1])

    def information_covariance(self, data: Observations, at: JointExpansion, columns: Floats) -> Floats:
        """The mean of the Hessian times the gradient, along whitened `columns`. It is 0 unless H depends on y."""
        return np.zeros(columns.shape[1])

    def may_recede(self, data: Observations) -> bool:
        return True

    def least_value(self, data: Observations) -> float:
        return self.loss_of(data).least_value

    def log_probability(self, data: Observations, eta: Floats) -> float:
        return -self.loss_of(data).at(eta).value


def require_exponentials(count: float) -> None:
    """Refuse a cvxpy form with so many terms that it would not fit in memory."""
    require_memory(BYTES_PER_EXPONENTIAL * count, "This likelihood's cvxpy form", "Use solve(), with no solver.")


def log_sums(exponents: cp.Expression, sums: Indices, weights: Floats) -> cp.Expression:
    """``Σₖ weights[k] log Σ exp(exponents[sums == k])``, at the best value of a new variable for each logarithm."""
    logs = cp.Variable(len(weights), name="log_sums")
    return weights @ (logs - 1) + weights[sums] @ cp.exp(exponents - logs[sums])
