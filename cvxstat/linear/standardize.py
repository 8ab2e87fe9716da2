"""Choosing the origin, basis and unit of the standardised problem, so that the user's units change nothing."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from cvxstat.core.conic_form import ConicForm
from cvxstat.core.types import Array
from cvxstat.distributions import Law
from cvxstat.distributions.piecewise_linear import PiecewiseLinear
from cvxstat.linear.matrix import Factor, Rows, factorize
from cvxstat.linear.model import Model, penalty_form, penalty_value
from cvxstat.linear.responses import Additive, ExponentialFamily
from cvxstat.linear.standard import Standard, restated
from cvxstat.linear.terms import KinkedTerm, PeakTerm, Term

COLLINEAR = 1e-12  # singular values below this, on unit columns, are zero; NIST's Filip has 2e-10
FINEST = 1e-4  # residuals count as at least this much of the response's spread


class Standardizer:
    """Factorises the data once, and then states the problem about any origin."""

    def __init__(self, model: Model, constraints: ConicForm | None) -> None:
        self.model, self.constraints = model, constraints
        response, (m, p) = model.response, model.matrix.shape
        self.base, self.gain = response.affine()
        self.total_weight = float(response.weights.sum()) if np.ndim(response.weights) else float(m)
        self.law_prior = None if model.prior is None or model.prior.is_conic else model.prior
        self.is_bound = isinstance(response.law, Law) and np.isfinite(response.law._support).all() and bool(model.prior)
        aim, self.curvature = response.start() if isinstance(response, ExponentialFamily) else (0.0, 1.0)
        self.target, self.row_weights = (aim - self.base) / self.gain, response.weights * self.gain**2
        self.is_robust = isinstance(response.law, Law) and np.isfinite(response.law._slope_range).any()
        self.is_wide = self.law_prior is not None and m < p
        # A prior that favours zeros needs the coordinates as they are, and tames near-collinear ones anyway.
        self.is_diagonal = model.prior is not None and (self.is_wide or not _is_smooth(model.prior.law))
        if self.is_wide:
            self.factor, self.norms = None, np.sqrt(np.broadcast_to(self.row_weights, m) @ model.matrix**2)
        else:
            self.factor = factorize(model.matrix, self.target, self.row_weights)
            self.norms = np.sqrt((self.factor.R**2).sum(axis=0))
        self._inverse: Array | None = None
        self.null = self._unseen_directions()

    def first(self) -> Standard:
        """The problem about a least-squares start."""
        origin = self._least_squares()
        prior = self.model.prior
        if prior is not None and not isinstance(prior.law, Law):
            origin = min(origin, np.zeros_like(origin), key=self._penalized_value)
        return self.about(origin)

    def about(self, origin: Array, size: float | None = None) -> Standard:
        """The problem with x = 0 at these parameters."""
        model, response = self.model, self.model.response
        shift = self.base + self.gain * (model.matrix @ origin)
        size = size or self.size_of(shift)
        unit = self._unit(origin, size)
        basis, flat = self._basis(size, unit)
        product = None
        if self.factor is not None and self.factor.inverse is None and not self.is_diagonal:
            product = model.matrix @ basis
            product[:, basis.shape[1] - flat.shape[1] :] = 0
        noise, penalties = None, []
        if isinstance(response.law, Law | ExponentialFamily):
            moves = None if self.factor is None or product is not None else self.factor.R @ basis
            hessian = None if moves is None else moves.T @ moves
            kind = PeakTerm if getattr(response, "peak", False) else _term_type(response.law)
            rows = Rows(model.matrix, basis, product)
            noise = kind(response.law, rows, self.base, shift, self.gain, response.weights, size, hessian)
        else:
            form = penalty_form(response.law, len(shift), response.weights if np.ndim(response.weights) else None)
            penalties.append(form.substitute(-Rows(model.matrix, basis, product).take(slice(None)), shift))
        if model.prior is not None and model.prior.is_conic:
            penalties.append(model.prior.form.substitute(basis, origin))
        return Standard(
            model,
            origin,
            basis,
            unit,
            size,
            noise,
            self._prior_term(origin, basis),
            self.constraints,
            None if self.constraints is None else restated(self.constraints, model, origin, basis),
            tuple(form.times(1 / unit).balanced() for form in penalties),
            flat,
        )

    def size_of(self, z: Array) -> float:
        """A typical z. For a robust law, gross outliers do not count."""
        response = self.model.response
        if not isinstance(response, Additive):
            return 1.0
        if self.is_bound:
            return max(self._magnitude(self.base) if response.law._support[1] == 0 else 1.0, 1e-300)
        return max(self._magnitude(z), FINEST * self._magnitude(self.base)) or self._constant_size()

    def _constant_size(self) -> float:
        return float(np.abs(self.gain).max() * abs(self.model.response.level)) or 1.0

    def _magnitude(self, z: Array) -> float:
        response = self.model.response
        mean_square = float((response.weights * z) @ z) / self.total_weight
        if not mean_square or not self.is_robust:
            return mean_square**0.5
        return min(mean_square**0.5, 10 * float(np.median(np.abs(z[z != 0]))))

    def _unit(self, origin: Array, size: float) -> float:
        """The size of the objective's changes."""
        response, law = self.model.response, self.model.response.law
        if isinstance(response, ExponentialFamily):
            unit = self.curvature * self.total_weight
        elif getattr(response, "peak", False):
            unit = size
        elif isinstance(law, PiecewiseLinear):
            unit = self.total_weight * size * min((abs(slope) for slope, _ in law._lines()), default=0)
        elif isinstance(law, Law):
            unit = self.total_weight * float(law._phi(np.array(size)))
        else:
            z = self.base - self.model.matrix @ origin
            values = [penalty_value(law, v, response.weights) for v in (z, np.full_like(z, size))]
            unit = max((abs(value) for value in values if np.isfinite(value)), default=0)
        prior = self._prior_value(origin)
        return unit + (abs(prior) if np.isfinite(prior) else 0) or 1.0

    def _prior_value(self, theta: Array) -> float:
        prior = self.model.prior
        if prior is None:
            return 0.0
        if not isinstance(prior.law, Law):
            return penalty_value(prior.law, theta[prior.covered])
        matrix, base, gain = prior.affine
        return float(np.abs(prior.law._phi(base + gain * (matrix @ theta))).sum())

    def _penalized_value(self, theta: Array) -> float:
        response, z = self.model.response, self.base + self.gain * (self.model.matrix @ theta)
        if self.is_bound:
            return float(z @ z)
        if isinstance(response.law, Law | ExponentialFamily):
            value = float(np.sum(response.weights * response.law._phi(z)))
        else:
            value = penalty_value(response.law, z, response.weights)
        return np.nan_to_num(value + self._prior_value(theta), nan=np.inf)

    def _prior_rows(self) -> tuple[Any, Array]:
        """The prior's z is ``rows @ θ - target``."""
        assert self.law_prior is not None
        matrix, base, gain = self.law_prior.affine
        return sparse.diags_array(gain) @ matrix, -base

    def _prior_term(self, origin: Array, basis: Any) -> Term | None:
        if self.law_prior is None:
            return None
        matrix, base, gain = self.law_prior.affine
        rows = Rows(matrix, basis, matrix @ basis)
        size = np.abs(gain) * _column_norms(rows.product.T)
        shift = base + gain * (matrix @ origin)
        return _term_type(self.law_prior.law)(self.law_prior.law, rows, base, shift, gain, 1.0, size)

    def _unseen_directions(self) -> Array:
        """The directions of θ that change neither the fit nor a prior with a density, as columns."""
        p = len(self.norms)
        free = np.arange(p) if self.law_prior is None else np.setdiff1d(np.arange(p), self.law_prior.covered)
        # Digits that a column's offset took from it are no evidence that it differs from the others.
        scale = self.norms.copy()
        if self.model.columns.has_intercept:
            scale[:-1] += 1e-3 * np.abs(self.model.centre) * scale[-1]
        safe = self.factor is not None and self.factor.inverse is not None and (self.norms > 1e-6 * scale).all()
        if safe or not len(free):
            self._inverse = self.factor.inverse if self.factor else None
            return np.zeros((p, 0))
        scale = np.where(scale > 0, scale, 1.0)[free]
        R = (
            self.factor.R[:, free]
            if self.factor
            else factorize(self.model.matrix[:, free], self.target, self.row_weights).R
        )
        _, values, vectors = np.linalg.svd(R / scale, full_matrices=False)
        seen = values > COLLINEAR
        if self.law_prior is None:
            self._inverse = (
                linalg.solve_triangular(R, np.eye(p)) if seen.all() else (vectors[seen] / scale).T / values[seen]
            )
        null = np.zeros((p, np.count_nonzero(~seen)))
        null[free] = (vectors[~seen] / scale).T
        return null

    def _least_squares(self) -> Array:
        """The estimate under Gaussian laws of the same scales."""
        factor = self.factor
        if self.law_prior is None:
            assert factor is not None
            assert self._inverse is not None
            if self.null.size:
                return self._inverse @ ((factor.R @ self._inverse).T @ factor.projected)
            return linalg.lapack.dtrtrs(factor.R, factor.projected)[0]
        rows, target = self._prior_rows()
        # Where the data are bounds, they come first whatever the prior's scale.
        weight = 1e-5 * np.linalg.norm(self.norms) / np.linalg.norm(_column_norms(rows)) if self.is_bound else 1.0
        rows, target = rows * (weight := (weight or 1.0) / self.curvature**0.5), target * weight
        scale = np.hypot(self.norms, _column_norms(rows))
        scale[scale == 0] = 1
        if factor is not None:
            stacked = np.vstack([factor.R, _dense(rows)]) / scale
            return linalg.lstsq(stacked, np.r_[factor.projected, target], COLLINEAR, lapack_driver="gelsy")[0] / scale
        matrix, roots = self.model.matrix, np.broadcast_to(np.sqrt(self.row_weights), self.target.shape)
        operator = LinearOperator(
            (len(matrix) + len(target), len(scale)),
            lambda v: np.concatenate([roots * (matrix @ (v / scale)), rows @ (v / scale)]),
            lambda v: ((roots * v[: len(matrix)]) @ matrix + v[len(matrix) :] @ rows) / scale,
        )
        return lsqr(operator, np.r_[roots * self.target, target], iter_lim=20)[0] / scale

    def _basis(self, size: float, unit: float) -> tuple[Any, Array]:
        """A basis in which a step of 1 changes the objective by about `unit`, and the flat directions in it."""
        reach, (p, n_flat) = size * self.total_weight**0.5, self.null.shape
        if not self.is_diagonal and self.law_prior is None:
            assert self._inverse is not None
            basis = np.concatenate([self._inverse, self.null], axis=1) if n_flat else self._inverse
            return reach * basis, np.eye(p, n_flat, n_flat - p)
        rows = None if self.law_prior is None else self._prior_rows()[0]
        if rows is not None and self.law_prior is not None:
            # A piecewise-linear prior changes by `unit` over that much z, a quadratic one over its root.
            rows = rows / ((2 * unit) ** 0.5 if _is_smooth(self.law_prior.law) else unit)
        scale = np.hypot(self.norms / reach, 0 if rows is None else _column_norms(rows))
        scale[scale == 0] = 1
        if self.is_diagonal or n_flat:
            return sparse.diags_array(1 / scale, format="csr"), linalg.orth(self.null * scale[:, None])
        assert self.factor is not None
        whole: Factor = factorize(np.vstack([self.factor.R / reach, _dense(rows)]), np.zeros(p + rows.shape[0]), 1.0)  # type: ignore[union-attr]
        return linalg.solve_triangular(whole.R, np.eye(p)), self.null


def _is_smooth(law: Any) -> bool:
    return isinstance(law, Law) and not isinstance(law, PiecewiseLinear)


def _term_type(law: Any) -> type[Term]:
    return KinkedTerm if isinstance(law, PiecewiseLinear) else Term


def _column_norms(matrix: Any) -> Array:
    return np.sqrt((matrix * matrix).sum(axis=0))


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
