"""Distances from given masses, entry by entry: those of Deville and Särndal (1992)."""

from abc import abstractmethod

import cvxpy as cp
import numpy as np
from scipy import special

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.probability.objectives.base import Box, MassObjective


@record
class Distance(MassObjective):
    """``Σ reference G(x / reference)``, where G is convex with ``G(1) = G'(1) = 0`` and ``G''(1) = 1``.

    An entry whose reference is 0 stays at 0. If each entry `is_a_row` of a sample, estimates have standard errors.
    """

    reference: Floats
    offset: float = 0.0
    is_a_row: bool = False

    @property
    def constant(self) -> float:
        return self.offset

    @abstractmethod
    def gradient(self, x: Floats) -> Floats:
        """G' at the ratios."""

    @abstractmethod
    def minimiser(self, slope: Floats) -> Floats:
        """The x, without bounds, at which ``value(x) + slope @ x`` is least."""

    @abstractmethod
    def inverse_curvature(self, x: Floats) -> Floats:
        """How fast that minimiser falls as its slope rises."""

    @cached_property
    def size(self) -> float:
        return float(self.reference.sum())

    def least(self, slope: Floats, box: Box, near: Floats) -> float:
        x = box.clip(self.minimiser(slope))
        return self.value(x) + float(slope @ x)

    @property
    def likelihood_unit(self) -> float | None:
        """A typical row's weight. By Cauchy and Schwarz, that serves for every weighted total.

        Between probability vectors, the gap itself bounds the divergence from the optimum.
        """
        return float(np.median(self.reference[self.reference > 0])) if self.is_a_row else None

    @property
    def _relative_reference(self) -> Floats:
        return self.reference / self.reference.mean()


class Divergence(Distance):
    """Kullback and Leibler's ``Σ x log(x / reference) - x + reference``, for maximum entropy and for raking."""

    def value(self, x: Floats) -> float:
        return float(special.kl_div(x, self.reference).sum())

    def gradient(self, x: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.reference > 0, np.log(x) - self._log_reference, 0.0)

    def minimiser(self, slope: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self._log_reference - slope)

    def inverse_curvature(self, x: Floats) -> Floats:
        return x

    def standardized(self, relative: cp.Variable) -> cp.Expression:
        used = np.flatnonzero(self.reference)
        return cp.sum(cp.kl_div(relative[used], self._relative_reference[used])) / relative.size

    @cached_property
    def _log_reference(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.reference)


class SquaredDistance(Distance):
    """``Σ (x - reference)² / (2 reference)``, which gives the regression estimator."""

    def value(self, x: Floats) -> float:
        return float(self.gradient(x) @ (x - self.reference)) / 2

    def gradient(self, x: Floats) -> Floats:
        return (x - self.reference) * self._precisions

    def minimiser(self, slope: Floats) -> Floats:
        return self.reference * (1 - slope)

    def inverse_curvature(self, x: Floats) -> Floats:
        return self.reference

    def standardized(self, relative: cp.Variable) -> cp.Expression:
        roots = np.sqrt(self._precisions * self.reference.mean())
        return cp.sum_squares(cp.multiply(roots, relative - self._relative_reference)) / (2 * relative.size)

    @cached_property
    def _precisions(self) -> Floats:
        """One over the reference, and 0 where that is 0."""
        return np.divide(1, self.reference, out=np.zeros_like(self.reference), where=self.reference > 0)
