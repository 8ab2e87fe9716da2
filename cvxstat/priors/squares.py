"""A `Penalty` that is a sum of squares, and so a Gaussian prior, which may be flat in some directions."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.expressions import as_array
from cvxstat.conic.modeling.internals import (
    AddExpression,
    Atom,
    DivExpression,
    MulExpression,
    Pnorm,
    Power,
    QuadForm,
    Sum,
)
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.distributions import Gaussian, Penalty
from cvxstat.linalg.arrays import Explicit, compact
from cvxstat.linalg.factor import gram_root
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.smooth import IndependentPrior, SmoothPrior


@record
class SquaresPrior(SmoothPrior):
    """``‖root @ θ[positions] + shift‖² / 2``."""

    root: sparse.csr_array
    shift: Floats

    is_quadratic = True

    @cached_property
    def _rows(self) -> Explicit:
        return compact(self.strength**0.5 * self.root @ sparse.eye_array(self.size, format="csr")[self.positions])

    @cached_property
    def _hessian(self) -> Quadratic:
        return Quadratic(root=self._rows)

    @property
    def mode(self) -> Floats:
        """It need not have just one."""
        return np.full(self.size, np.inf)

    @cached_property
    def confined(self) -> Indices:
        return self.positions if Quadratic(root=compact(self.root)).is_well_conditioned else np.zeros(0, int)

    def as_squares(self, theta: Floats) -> tuple[Explicit, Floats]:
        return self._rows, self._rows @ theta + self.strength**0.5 * self.shift

    def value(self, theta: Floats) -> float:
        return float(np.square(self.as_squares(theta)[1]).sum()) / 2

    def gradient(self, theta: Floats) -> Floats:
        return self.as_squares(theta)[1] @ self._rows

    def gradient_terms(self, theta: Floats) -> Floats:
        """As for a loss, the residuals' own error does not count: any residuals give a plane below the squares."""
        return self._hessian.norms * (2 * self.value(theta)) ** 0.5

    def hessian(self, theta: Floats, damping: float = 0.0) -> Quadratic:
        return self._hessian

    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return cp.sum_squares(self.root @ coef + self.shift) / 2, []

    def form(self) -> ConicForm:
        return self.in_theta(Penalty(lambda coef: self.expression(coef)[0]).conic_form(len(self.positions)))


def gaussian_of(penalty: Penalty, positions: Indices, size: int) -> SmoothPrior | None:
    """The prior that equals a penalty on these entries of θ, if cvxpy's tree shows it as a sum of squares."""
    v = cp.Variable(positions.shape)
    squared = _squared(penalty.cvxpy_penalty(v)[0], np.array(2.0))
    if not squared:
        return None
    v.value = np.zeros(v.shape)
    residuals = cp.hstack(squared)
    jacobian = residuals.grad[v]
    root = sparse.csr_array(
        jacobian.T
        if isinstance(jacobian, sparse.csc_array | np.ndarray) and jacobian.ndim == 2
        else np.full((1, 1), jacobian)
    )
    root.eliminate_zeros()
    shift = as_array(residuals.value)
    touched = np.unique(root.indices)
    entries = positions.ravel(order="F")
    if not len(touched):
        return None
    is_diagonal = (
        len(touched) == root.nnz and not shift[np.diff(root.indptr) == 0].any() and np.diff(root.indptr).max() == 1
    )
    if not is_diagonal:
        return SquaresPrior(entries[touched], size, 1.0, root[:, touched], shift)
    order = np.argsort(entries[root.indices])
    law = Gaussian(loc=(-shift[np.diff(root.indptr) > 0] / root.data)[order], scale=1 / np.abs(root.data[order]))
    return IndependentPrior(entries[root.indices][order], size, 1.0, law)


def _squared(terms: cp.Expression, weights: Floats) -> list[cp.Expression] | None:
    """Affine vectors whose squares add up to the weighted sum of the terms; None if the tree does not show any."""
    if np.ndim(weights) and weights.size > terms.size:  # one term, which a product has broadcast
        weights = weights.sum() if terms.size == 1 else np.array(np.nan)
    if not isinstance(terms, Atom) or not np.all(weights >= 0):
        return None
    first = terms.args[0]
    if isinstance(terms, AddExpression) and all(arg.shape == terms.shape for arg in terms.args):
        parts = [_squared(arg, weights) for arg in terms.args]
        return [vector for part in parts for vector in part or ()] if all(parts) else None
    if isinstance(terms, Sum) and terms.size == 1:
        return _squared(first, weights.reshape(()))
    if isinstance(terms, cp.multiply | DivExpression | MulExpression):
        return _squared_product(terms, weights)
    if isinstance(terms, Power) and terms.p.value == 2:
        return _vector(first.args[0] if isinstance(first, Atom) and _is_length(first) else first, weights)
    if isinstance(terms, cp.quad_over_lin) and terms.size == 1 and terms.args[1].is_constant():
        return _vector(first, weights / as_array(terms.args[1].value).item())
    if isinstance(terms, QuadForm) and terms.args[1].is_constant():
        return _vector(gram_root(as_array(terms.args[1].value)) @ first, weights)
    return None


def _is_length(atom: cp.Expression) -> bool:
    """Whether its square is the sum of its argument's. cvxpy writes the length of one number as its norm1."""
    is_euclidean = isinstance(atom, Pnorm) and atom.p == 2 and atom.size == 1
    return is_euclidean or (isinstance(atom, cp.abs | cp.norm1) and atom.size == atom.args[0].size)


def _squared_product(terms: Atom, weights: Floats) -> list[cp.Expression] | None:
    varying = [arg for arg in terms.args if not arg.is_constant()]
    if len(varying) != 1:
        return None
    (factor,) = (as_array(arg.value) for arg in terms.args if arg.is_constant())
    if isinstance(terms, DivExpression):
        return _squared(varying[0], weights / factor) if varying[0] is terms.args[0] else None
    if isinstance(terms, cp.multiply):
        return _squared(varying[0], weights * factor)
    is_inner = terms.size == 1 and factor.size == varying[0].size
    return _squared(varying[0], weights.item() * factor.reshape(varying[0].shape)) if is_inner else None


def _vector(residuals: cp.Expression, weights: Floats) -> list[cp.Expression] | None:
    if not residuals.is_affine():
        return None
    roots = np.sqrt(weights.item() if weights.size == 1 else weights)
    return [cp.vec(cp.multiply(np.broadcast_to(roots, residuals.shape), residuals), order="F")]
