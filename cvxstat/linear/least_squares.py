"""The least-squares problem nearest to a model. It gives the routes their start and basis, and finds collinearity."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, lsqr

from cvxstat.core.types import Array
from cvxstat.linear.exponential_families import ExponentialFamily
from cvxstat.linear.matrix import column_norms, dense, factorize, without_zeros
from cvxstat.linear.model import Model

COLLINEAR = 1e-12  # singular values below this, on unit columns, are zero; NIST's Filip has 2e-10


class LeastSquares:
    """The model with Gaussian laws of the same scales in place of its own, factorised once.

    `factor` is None with a prior on more columns than rows, where a square matrix would cost more than the fit. The
    columns of `null` are the directions of θ that change neither the fit nor the `prior`. Without a prior, the
    columns of `inverse` span the other directions, and the data map them to orthonormal vectors.
    """

    def __init__(self, model: Model) -> None:
        self.model, response, (m, p) = model, model.response, model.matrix.shape
        self.prior = None if model.prior is None or model.prior.is_conic else model.prior
        base, gain = response.affine
        aim, self.curvature = response.start() if isinstance(response, ExponentialFamily) else (0.0, 1.0)
        self._target, self._weights = (aim - base) / gain, response.weights * gain**2
        self.factor = None if self.prior and m < p else factorize(model.matrix, self._target, self._weights)
        if self.factor is None:
            self.norms = np.sqrt(np.broadcast_to(self._weights, m) @ model.matrix**2)
        else:
            self.norms = self.factor.norms
        self.inverse, self.null = self._split_directions()

    @cached_property
    def prior_rows(self) -> tuple[Any, Array]:
        """The prior's z is ``rows @ θ - target``."""
        assert self.prior is not None
        matrix, base, gain = self.prior.affine
        return sparse.diags_array(gain) @ matrix, -base

    def _split_directions(self) -> tuple[Any, Array]:
        factor, p = self.factor, len(self.norms)
        # Digits that a column's offset took from it are no evidence that it differs from the others.
        scale = self.norms.copy()
        if self.model.columns.has_intercept:
            scale[:-1] += np.abs(self.model.centre) * (1e-3 * scale[-1])
        if factor is not None and factor.inverse is not None and (self.norms > 1e-6 * scale).all():
            return factor.inverse, np.zeros((p, 0))
        free = np.arange(p) if self.prior is None else np.setdiff1d(np.arange(p), self.prior.covered)
        if not len(free):
            return None, np.zeros((p, 0))
        scale = without_zeros(scale)[free]
        R = factor.R[:, free] if factor else factorize(self.model.matrix[:, free], self._target, self._weights).R
        _, values, vectors = np.linalg.svd(R / scale, full_matrices=False)
        seen, directions = values > COLLINEAR, (vectors / scale).T
        null = np.zeros((p, np.count_nonzero(~seen)))
        null[free] = directions[:, ~seen]
        if self.prior is not None:
            return None, null
        return linalg.solve_triangular(R, np.eye(p)) if seen.all() else directions[:, seen] / values[seen], null

    def solution(self) -> Array:
        """The θ that solves it: only roughly, where there is no `factor`."""
        factor = self.factor
        if self.prior is not None:
            return self._ridge_solution()
        assert factor is not None
        if self.null.size:
            return self.inverse @ ((factor.R @ self.inverse).T @ factor.projected)
        return lapack.dtrtrs(factor.R, factor.projected)[0]

    def _ridge_solution(self) -> Array:
        rows, target = self.prior_rows
        weight = self.curvature**-0.5
        if self.model.has_bounded_noise:  # bounds come first, whatever the prior's scale
            weight = float(1e-5 * np.linalg.norm(self.norms) / np.linalg.norm(column_norms(rows))) or 1.0
        rows, target = rows * weight, target * weight
        scale = without_zeros(np.hypot(self.norms, column_norms(rows)))
        if self.factor is not None:
            stacked, right = np.vstack([self.factor.R, dense(rows)]) / scale, np.r_[self.factor.projected, target]
            return linalg.lstsq(stacked, right, COLLINEAR, lapack_driver="gelsy")[0] / scale
        matrix, roots = self.model.matrix, np.broadcast_to(np.sqrt(self._weights), self._target.shape)
        operator = LinearOperator(
            (len(matrix) + len(target), len(scale)),
            lambda v: np.concatenate([roots * (matrix @ (v / scale)), rows @ (v / scale)]),
            lambda v: ((roots * v[: len(matrix)]) @ matrix + v[len(matrix) :] @ rows) / scale,
            dtype=float,
        )
        return lsqr(operator, np.r_[roots * self._target, target], iter_lim=20)[0] / scale
