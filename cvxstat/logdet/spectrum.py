"""Bounds on the covariance in the semidefinite order, and on its condition number."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.cones import Semidefinite
from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.naming import Named
from cvxstat.core.arguments import require_memory
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.logdet.matrices import (
    Entries,
    cholesky,
    diagonal_unit,
    inverse_of,
    is_definite,
    largest_eigenvalue,
    scaled,
    semidefinite_part,
    semidefinite_root,
)

FEW_FOR_SPECTRUM = 40  # variables
ILL_CONDITIONED = 100  # of a factor
SAME_MULTIPLIER = 1e-12  # in a correlation


@record
class Limit:
    """``sign * (B - G.T @ S @ G) ⪰ 0``, where B is `bound`, times a free level τ if the limit is `floating`."""

    name: str
    sign: int
    G: sparse.csr_array
    bound: Floats
    floating: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether G is the identity."""
        return self.G.shape[0] == self.G.shape[1] == self.G.nnz and bool((self.G.diagonal() == 1).all())


@record
class SpectralBounds:
    """``lower ⪯ R ⪯ upper`` and ``cond(R) <= max_condition`` for an n × n covariance R. False when there are none.

    `scalars` names the bounds that were given as numbers.
    """

    n: int
    lower: Floats | None = None
    upper: Floats | None = None
    max_condition: float | None = None
    scalars: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.given)

    @property
    def given(self) -> list[str]:
        return [name for name in ("lower", "upper", "max_condition") if getattr(self, name) is not None]

    @property
    def has_floor(self) -> bool:
        """Whether the lower bound keeps the precision bounded in every direction."""
        return self.lower is not None and is_definite(self.lower)

    @cached_property
    def limits(self) -> list[Limit]:
        """The same as limits on the precision S, in the order of `given`. The condition number is ``τI ⪯ S ⪯ κτI``."""
        limits = []
        whole = sparse.eye_array(self.n, format="csr")
        if self.lower is not None:
            factor = semidefinite_root(self.lower)[0]
            # An ill-conditioned inverse costs digits. The factor avoids it, but makes dense rows.
            by_factor = (
                self.n <= FEW_FOR_SPECTRUM
                and np.linalg.cond(factor / diagonal_unit(self.lower)[:, None]) > ILL_CONDITIONED
            )
            if factor.shape[1] == self.n and not by_factor:
                limits.append(Limit("lower", 1, whole, inverse_of(self.lower)))
            else:
                limits.append(Limit("lower", 1, sparse.csr_array(factor), np.eye(factor.shape[1])))
        if self.upper is not None:
            limits.append(Limit("upper", -1, whole, inverse_of(self.upper)))
        if self.max_condition is not None:
            limits += [
                Limit("largest", 1, whole, self.max_condition * np.eye(self.n), True),
                Limit("least", -1, whole, np.eye(self.n), True),
            ]
        return limits

    def constrain(self, S: cp.Expression) -> list[cp.Constraint]:
        """The limits in cvxpy's language."""
        level = cp.Variable(name="least_eigenvalue")
        constraints: list[cp.Constraint] = []
        for limit in self.limits:
            bound = Named(f"B_{limit.name}", limit.bound)
            bound = level * bound if limit.floating else bound
            part = S if limit.is_whole else Named("G", limit.G).T @ S @ Named("G", limit.G)
            constraints.append(bound >> part if limit.sign > 0 else part >> bound)
        return constraints

    def prices(self, multipliers: Sequence[Floats], S: Floats) -> dict[str, Floats | float]:
        """For each bound, the rate at which loosening it lowers the optimum, in the shape in which it was given.

        The limits bound the inverse of what the user bounds, and ``d(R⁻¹) = -S dR S`` where they bind.
        """
        prices: dict[str, Floats | float] = {}
        guesses = multipliers or [np.zeros_like(limit.bound) for limit in self.limits]
        for limit, guess in zip(self.limits, guesses, strict=True):
            multiplier = _semidefinite(guess)
            if limit.name == "largest":
                prices["max_condition"] = float(multiplier.trace() / largest_eigenvalue(inverse_of(S)))
            elif not limit.floating:
                price = S @ limit.G @ multiplier @ (limit.G.T @ S)
                prices[limit.name] = float(price.trace()) if limit.name in self.scalars else price
        return prices

    def violations(self, S: Floats, R: Floats) -> dict[str, float]:
        """For each bound, the largest relative excess of an eigenvalue, at a precision S whose inverse is R."""
        ratios = {}
        if self.lower is not None:
            ratios["lower"] = excess(self.lower, R)
        if self.upper is not None:
            ratios["upper"] = excess(R, self.upper)
        if self.max_condition is not None:
            ratios["max_condition"] = largest_eigenvalue(S) * largest_eigenvalue(R) / self.max_condition
        return {name: max(ratio - 1, 0.0) for name, ratio in ratios.items()}

    def minorant(self, multipliers: Sequence[Floats]) -> tuple[Floats, float]:
        """K and d with ``<K, S> + d <= 0`` within the bounds, from any guess at one matrix for each limit."""
        matrices = [_semidefinite(guess) for guess in multipliers]
        worth = [float(np.vdot(matrix, limit.bound)) for matrix, limit in zip(matrices, self.limits, strict=True)]
        if self.max_condition is not None:  # τ drops out when its two limits are worth the same
            common = np.sqrt(worth[-2] * worth[-1])
            matrices[-2:] = [matrices[k] * (common and common / worth[k]) for k in (-2, -1)]
            worth[-2:] = 0.0, 0.0
        slope = sum(
            limit.sign * (limit.G @ matrix @ limit.G.T) for matrix, limit in zip(matrices, self.limits, strict=True)
        )
        return np.asarray(slope), -sum(limit.sign * value for value, limit in zip(worth, self.limits, strict=True))

    def form(self, entries: Entries, unit: Floats) -> tuple[ConicForm, list[Floats]]:
        """The bounds in the coordinates of Z, where ``S = scaled(Z, unit)``, and each cone's balancing scaling."""
        parts = [ConicForm.everywhere(len(entries))]
        scalings = []
        level = unit.min() * unit.max() / np.sqrt(self.max_condition or 1)
        floating = []
        for limit in self.limits:
            G = sparse.diags_array(unit) @ limit.G
            bound = limit.bound * (level if limit.floating else 1)
            require_memory(100 * G.nnz**2, "A singular matrix as lower", "Make it definite, or diagonal.")
            # The diagonal of an ill-conditioned bound says only how far it is in the directions that do not bind.
            scaling = 1 / np.sqrt(np.maximum(1 / inverse_of(bound).diagonal(), (G * G).sum(axis=0)))
            G = G @ sparse.diags_array(scaling)
            cone = Semidefinite(len(bound))
            A = limit.sign * cone.unpacking.T @ sparse.kron(G.T, G.T, format="csr") @ entries.unpacking()
            b = limit.sign * cone.vector(scaled(bound, scaling))
            scalings.append(scaling)
            if limit.floating:
                floating.append((sparse.hstack([A, sparse.csr_array(-b[:, None])]), cone))
            else:
                parts.append(ConicForm.of(len(entries), A, b, [cone]))
        if floating:
            A = sparse.vstack([rows for rows, _ in floating])
            parts.append(ConicForm.of(len(entries), A, np.zeros(A.shape[0]), [cone for _, cone in floating]))
        return ConicForm.stack(*parts), scalings


def _semidefinite(guess: Floats) -> Floats:
    if not (guess.any() and np.isfinite(guess).all()):
        return np.zeros_like(guess)
    root = semidefinite_root(guess)[0]  # a tenth of the cost of the eigenvalues
    product = root @ root.T
    is_same = np.abs(scaled(product - guess, 1 / diagonal_unit(guess))).max() <= SAME_MULTIPLIER
    return product if is_same and (guess.diagonal() > 0).all() else semidefinite_part(guess)


def excess(A: Floats, B: Floats) -> float:
    """The least t with ``A ⪯ t B``, where B is positive definite."""
    factor = cholesky(B)
    if factor is None:
        return np.inf
    half = linalg.solve_triangular(factor, A, lower=True)
    return largest_eigenvalue(linalg.solve_triangular(factor, half.T, lower=True))
