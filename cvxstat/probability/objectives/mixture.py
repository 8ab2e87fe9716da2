"""The likelihood of mixing weights (Kiefer and Wolfowitz, 1956; Lindsay, 1983)."""

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit, product
from cvxstat.linalg.blocks import row_blocks
from cvxstat.probability.objectives.base import Box, MassObjective

NORMAL_FLOOR = 1e-100  # added to the Hessian's root, since products that underflow are many times slower


@record
class MixtureLikelihood(MassObjective):
    """``-Σ weights log(L @ p)``, for a probability vector p.

    `likelihoods` is L with each row divided by its largest entry, which `peaks` holds. `rows` labels them.
    """

    likelihoods: Explicit
    peaks: Floats
    weights: Floats
    rows: pd.Index

    @cached_property
    def constant(self) -> float:
        return -float(self.weights @ np.log(self.peaks))

    @cached_property
    def size(self) -> float:
        return float(self.weights.sum())

    def fitted(self, x: Floats) -> Floats:
        """Each row's likelihood under the mixture, over its peak."""
        return product(self.likelihoods, x)

    def gradient(self, fitted: Floats) -> Floats:
        return -((self.weights / fitted) @ self.likelihoods)

    def model_gradient(self, fitted: Floats, ratios: Floats) -> Floats:
        """That of the quadratic model at `fitted`, where each row's likelihood is `ratios` times as large."""
        return -((self.weights / fitted * (2 - ratios)) @ self.likelihoods)

    def sparse_root(self, fitted: Floats, columns: Indices) -> sparse.csr_array:
        """A root of the `hessian`, where L is sparse."""
        return sparse.diags_array(np.sqrt(self.weights) / fitted) @ self.likelihoods[:, columns]

    def hessian(self, fitted: Floats, columns: Indices) -> Explicit:
        """The second derivatives among these components."""
        if not isinstance(self.likelihoods, np.ndarray):
            root = self.sparse_root(fitted, columns)
            return sparse.csr_array(root.T @ root)
        roots = np.sqrt(self.weights) / fitted
        hessian = np.zeros((len(columns), len(columns)))
        for rows in row_blocks(len(fitted), len(columns)):
            root = self.likelihoods.T[columns, rows]
            root += NORMAL_FLOOR
            root *= roots[rows]
            hessian += root @ root.T
        return hessian

    def value(self, x: Floats) -> float:
        fitted = self.fitted(x)
        return -float(self.weights @ np.log(fitted)) if fitted.min() > 0 else np.inf

    def least(self, slope: Floats, box: Box, near: Floats) -> float:
        """The least of the tangent plane at `near`, which lies at one component: Lindsay's bound."""
        fitted = self.fitted(near)
        if not fitted.min() > 0:
            return -np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            fall = self.size + (self.gradient(fitted) + slope).min()  # the gradient times `near` is -size
        return float(fall - self.weights @ np.log(fitted))

    @property
    def likelihood_unit(self) -> float:
        return 1.0

    def standardized(self, relative: cp.Variable) -> cp.Expression:
        return np.log(relative.size) - self.weights / self.size @ cp.log(self.likelihoods @ relative)
