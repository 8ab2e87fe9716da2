"""Differentiable priors, which join the likelihood in Newton's method."""

from abc import abstractmethod

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.distributions import Gaussian, Law
from cvxstat.linalg.arrays import Explicit
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.base import Prior


@record
class LawPrior(Prior):
    """Each coefficient follows the `law`, whose parameters broadcast to `positions`."""

    law: Law

    def value(self, theta: Floats) -> float:
        return self.strength * float(self.law.penalty(self.law.standardized(theta[self.positions])).sum())

    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return self.law.cvxpy_penalty(coef)

    def form(self) -> ConicForm:
        return self.in_theta(self.law.conic_form(self.positions.shape))


class SmoothPrior(Prior):
    """A prior with a gradient and a Hessian. Its value is not negative, and no large terms may cancel in it."""

    @property
    @abstractmethod
    def is_quadratic(self) -> bool: ...

    @property
    def mode(self) -> Floats:
        """Where the penalty is 0, and infinity for the entries of θ that it does not cover."""
        return self.scattered(0.0, np.inf)

    @property
    def ridge(self) -> Floats | None:
        """If it is a sum of a square in each entry, their curvatures, as a vector over θ."""
        return None

    @abstractmethod
    def gradient(self, theta: Floats) -> Floats: ...

    def gradient_terms(self, theta: Floats) -> Floats:
        """A bound on the sum of the absolute terms behind each entry of the gradient."""
        return np.abs(self.gradient(theta))

    def as_squares(self, theta: Floats) -> tuple[Explicit, Floats]:
        """For a quadratic prior, R and r such that the penalty at ``θ + d`` is ``‖R d + r‖² / 2``."""
        raise NotImplementedError(f"Named solvers and flat directions need {type(self).__name__}.as_squares.")

    @abstractmethod
    def hessian(self, theta: Floats, damping: float = 0.0) -> Quadratic:
        """The curvature, but no less than `damping` times the secant's, since the penalty may be straight here."""


class IndependentPrior(LawPrior, SmoothPrior):
    """Independent coefficients under a smooth law, such as ridge regression's."""

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.law, Gaussian)

    @property
    def mode(self) -> Floats:
        return self.scattered(self.law.loc, np.inf)

    @cached_property
    def ridge(self) -> Floats | None:
        return self.scattered(self.strength / self.law.unit**2) if self.is_quadratic else None

    def as_squares(self, theta: Floats) -> tuple[Explicit, Floats]:
        roots = np.sqrt(self.strength) / np.broadcast_to(self.law.unit, self.positions.shape)
        rows = sparse.diags_array(roots.ravel()) @ sparse.eye_array(self.size, format="csr")[self.positions.ravel()]
        return rows, (roots * (theta[self.positions] - self.law.loc)).ravel()

    def gradient(self, theta: Floats) -> Floats:
        if self.ridge is not None and not self.law.loc.any():
            return self.ridge * theta
        slopes, _ = self.law.derivatives(self.law.standardized(theta[self.positions]))
        return self.scattered(self.strength * slopes / self.law.unit)

    def hessian(self, theta: Floats, damping: float = 0.0) -> Quadratic:
        if self.ridge is not None:
            return Quadratic(diagonal=self.ridge)
        z = self.law.standardized(theta[self.positions])
        slopes, curvature = self.law.derivatives(z)
        damped = np.maximum(curvature, damping * np.abs(slopes) / (np.abs(z) + 1))
        return Quadratic(diagonal=self.scattered(self.strength * damped / self.law.unit**2))


class CorrelatedPrior(LawPrior, SmoothPrior):
    """A Gaussian law with a covariance, under which each output's coefficients are one draw."""

    law: Gaussian
    is_quadratic = True

    @cached_property
    def _root(self) -> Floats:
        """The matrix R for which the penalty is ``‖R (θ - mean)‖² / 2``."""
        count = len(self.positions)
        whitening = self.law.whiten(np.eye(count)) * self.strength**0.5
        root = np.zeros((self.positions.size, self.size))
        for output, positions in enumerate(self.positions.reshape(count, -1).T):
            root[output * count : (output + 1) * count, positions] = whitening
        return root

    @cached_property
    def mode(self) -> Floats:
        return self.scattered(np.broadcast_to(self.law.loc, self.positions.T.shape).T, np.inf)

    def _whitened(self, theta: Floats) -> Floats:
        return self._root @ np.where(np.isinf(self.mode), 0, theta - self.mode)

    def value(self, theta: Floats) -> float:
        return float(np.square(self._whitened(theta)).sum() / 2)

    def gradient(self, theta: Floats) -> Floats:
        return self._whitened(theta) @ self._root

    def gradient_terms(self, theta: Floats) -> Floats:
        return np.abs(self._whitened(theta)) @ np.abs(self._root)

    def as_squares(self, theta: Floats) -> tuple[Explicit, Floats]:
        return self._root, self._whitened(theta)

    def hessian(self, theta: Floats, damping: float = 0.0) -> Quadratic:
        return Quadratic(root=self._root)

    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        outputs = [coef] if coef.ndim == 1 else [coef[:, k] for k in range(coef.shape[1])]
        return cp.sum(cp.hstack([self.law.cvxpy_penalty(output)[0] for output in outputs])), []
