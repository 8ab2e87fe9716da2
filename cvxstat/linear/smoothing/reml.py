"""The restricted likelihood of the strengths λ under a quadratic loss, and its minimum (Wood, 2011).

With S for the penalties, H for the loss's Hessian, and Q for twice the least penalised loss, the criterion is

    Q / (2 φ) + (residual_df / 2) log φ + log det(H + S) / 2 - Σ rank log λ / 2,

at the best dispersion φ. It is stationary where each term's ``λ ‖θ‖² / φ`` equals its effective degrees of freedom.
Newton's steps are taken in the variances 1/λ, in which the boundary 0 is a point like any other.
"""

import numpy as np
from scipy import optimize

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit
from cvxstat.linalg.descent import backtrack
from cvxstat.linalg.elimination import Elimination, InverseRoot
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.problems.run import Run

MOST_STEPS = 100
MOST_HALVINGS = 12
LEAST_DECREMENT = 1e-7  # Newton's decrement, which is a squared distance in standard errors
LAST_STEP = 1e-3  # a decrement after which one more step leaves too little to check
SHRINKING, GROWING = 30.0, 100.0  # the most by which one step divides or multiplies a variance
LARGEST_EXACT = 500  # coefficients whose traces are worked out; the others get the average information
LEAST_CURVATURE = 1e-3  # an eigenvalue of the criterion's Hessian, at a unit diagonal
TINY = 1e-30  # stands for a curvature of 0


@record
class QuadraticLoss:
    """The objective about `theta`, without the penalties whose strengths are sought.

    Attributes
    ----------
    gradient, hessian
        Its derivatives.
    equalities : ndarray
        θ may only move by a d with ``equalities @ d = 0``.
    terms : list of ndarray
        The entries of θ under each of those penalties.
    squares, residual_df : float
        Pearson's statistic at `theta`, and the rows less the degrees of freedom that these terms do not use.
    dispersions : (float, float)
        The least and the greatest that φ may be.
    """

    theta: Floats
    gradient: Floats
    hessian: Explicit
    equalities: Floats
    terms: list[Indices]
    squares: float
    residual_df: float
    dispersions: tuple[float, float]

    @property
    def ranks(self) -> Indices:
        return np.array([len(positions) for positions in self.terms])

    def ridge(self, strengths: Floats) -> Floats:
        """The diagonal of S."""
        ridge = np.zeros(len(self.theta))
        for positions, strength in zip(self.terms, strengths, strict=True):
            ridge[positions] = strength
        return ridge

    def by_term(self, values: Floats) -> Floats:
        return np.array([values[positions].sum() for positions in self.terms])


class Posterior:
    """The minimiser `theta` of a quadratic loss at some `strengths`, and the criterion's `value` there."""

    def __init__(self, loss: QuadraticLoss, strengths: Floats) -> None:
        self.loss = loss
        self.strengths = strengths
        self.ridge = loss.ridge(strengths)
        self._factor = Elimination.of(Quadratic(matrix=loss.hessian, diagonal=self.ridge).gram)
        self._forbidden, held = np.zeros((len(self.ridge), 0)), 0.0
        if len(loss.equalities):
            self._forbidden, held = self._inverse.forbidden(loss.equalities)
        self.log_determinant = self._factor.log_determinant + held

        step = -self.solve(loss.gradient + self.ridge * loss.theta)
        self.theta = loss.theta + step
        self.penalties = loss.by_term(self.ridge * self.theta**2)
        self.change = float(step @ (2 * loss.gradient + loss.hessian @ step) + self.penalties.sum())
        least, most = loss.dispersions
        self.dispersion = float(np.clip((loss.squares + self.change) / loss.residual_df, least, most))

        of_noise = (loss.squares + self.change) / self.dispersion + loss.residual_df * np.log(self.dispersion)
        self.value = float(of_noise + self.log_determinant - loss.ranks @ np.log(strengths)) / 2

    def solve(self, right: Floats) -> Floats:
        """``(H + S)⁻¹ right``, within the equalities."""
        return self._factor.solve(right) - self._forbidden @ (self._forbidden.T @ right)

    @cached_property
    def _inverse(self) -> InverseRoot:
        return self._factor.inverse_root()

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of ``(H + S)⁻¹``."""
        return self._inverse.diagonal - np.square(self._forbidden).sum(axis=1)

    @cached_property
    def edf(self) -> Floats:
        """Each term's effective degrees of freedom."""
        return np.maximum(self.loss.by_term(1 - self.ridge * self.variances), 0)

    @property
    def gradient(self) -> Floats:
        """That of the criterion, in each variance as a multiple of its present value."""
        return (self.edf - self.penalties / self.dispersion) / 2

    @cached_property
    def sensitivities(self) -> Floats:
        """As columns, the derivatives of `theta` in the same."""
        return self.solve(self._pulls)

    @cached_property
    def _pulls(self) -> Floats:
        return np.transpose([self.loss.ridge(own) * self.theta for own in np.diag(self.strengths)])

    def hessian(self) -> tuple[Floats, Floats]:
        """The criterion's, and a positive size for each entry of its diagonal."""
        average = (np.diag(self.penalties) - self._pulls.T @ self.sensitivities) / (2 * self.dispersion)
        hessian = 2 * average - self._information(average)
        least, most = self.loss.dispersions
        if least < self.dispersion < most:
            shares = self.penalties / self.dispersion
            hessian -= np.outer(shares, shares) / (2 * self.loss.residual_df)
        return hessian, np.maximum(np.maximum(average.diagonal(), self.edf**2 / (2 * self.loss.ranks)), TINY)

    def _information(self, average: Floats) -> Floats:
        """Fisher's, for the smaller terms. The `average` of that and the observed one serves for the others."""
        information = average.copy()
        ranks = self.loss.ranks
        small = np.argsort(ranks)[np.cumsum(np.sort(ranks)) <= LARGEST_EXACT]
        if not len(small):
            return information
        positions = np.concatenate([self.loss.terms[j] for j in small])
        forbidden, roots = self._forbidden[positions], np.sqrt(self.ridge[positions])
        covariance = self._inverse.entries(positions) - forbidden @ forbidden.T
        squares = np.square(np.eye(len(positions)) - covariance * roots * roots[:, None])
        starts = np.cumsum(ranks[small]) - ranks[small]
        information[np.ix_(small, small)] = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1) / 2
        return information


@record
class Search:
    """For the least criterion between the `weakest` and the `strongest` strengths.

    `drift` is what the change of H with θ adds to the criterion's gradient at the strengths `origin`. Further away it
    fades, as the moves of θ do.
    """

    weakest: Floats
    strongest: Floats
    origin: Floats
    drift: Floats

    def minimum(self, start: Posterior, run: Run) -> tuple[Posterior, bool]:
        """The best point found, and whether the search ended because it could gain no more."""
        here = start
        for _ in range(MOST_STEPS):
            if run.expired:
                break
            step, decrement = self._newton(here)
            there = None if decrement <= LEAST_DECREMENT or run.expired else self._descended(here, step)
            if there is None:
                return here, not run.expired
            here = there
            if decrement <= LAST_STEP and np.abs(step).max() <= LAST_STEP**0.5:
                return here, True
        return here, False

    def _fading(self, at: Posterior) -> Floats:
        return np.tanh(np.log(self.origin / at.strengths) / 2)

    def _value(self, at: Posterior) -> float:
        return at.value + 2 * float(self.drift @ self._fading(at))

    def _newton(self, at: Posterior) -> tuple[Floats, float]:
        """The relative changes in the variances, and a measure of what is left to gain."""
        gradient = at.gradient + self.drift * (1 - self._fading(at) ** 2)
        hessian, sizes = at.hessian()
        roots = np.sqrt(sizes)
        values, vectors = np.linalg.eigh(hessian / roots / roots[:, None])
        values = np.sqrt(np.maximum(np.abs(values), LEAST_CURVATURE))
        low = np.maximum(at.strengths / self.strongest, 1 / SHRINKING) - 1
        high = np.minimum(at.strengths / self.weakest, GROWING) - 1
        target = -(gradient / roots) @ vectors / values
        step = optimize.lsq_linear((vectors * values).T, target, (low * roots, high * roots), "bvls").x / roots
        step = np.clip(step, low, high)
        # A variance that is on its way from the boundary gains little in one step, however far it has to go.
        return step, np.inf if (step > GROWING / 2).any() else -float(gradient @ step)

    def _descended(self, here: Posterior, step: Floats) -> Posterior | None:
        def attempt(length: float) -> Posterior | None:
            there = Posterior(here.loss, here.strengths / (1 + length * step))
            return there if self._value(there) < self._value(here) else None

        return backtrack(attempt, MOST_HALVINGS)
