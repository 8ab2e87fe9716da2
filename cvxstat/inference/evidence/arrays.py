"""Evidence from plain arrays, for models that are no function of a linear predictor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats
from cvxstat.inference.evidence.base import Evidence
from cvxstat.linalg.arrays import EPSILON, Selection
from cvxstat.linalg.factor import Spectrum, gram_root
from cvxstat.linalg.quadratic import Quadratic

INDEFINITE = 1e-8  # a negative eigenvalue beyond this, at a unit diagonal, is more than rounding error


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayEvidence(Evidence):
    """Each row's score, and the Hessian of the sum of the rows' losses, without any prior.

    The rows' own Hessians are not known, so the information is shared out as least squares on `design` would.

    Attributes
    ----------
    hessian : ndarray of shape (d, d)
    row_scores : ndarray of shape (rows, d)
    design : ndarray of shape (rows, q)
        The model matrix, with any column of ones, times the roots of any weights. Its columns go with the first q of
        the fit's ``params``.
    """

    hessian: Floats
    row_scores: Floats
    design: Floats

    @property
    def n_rows(self) -> int:
        return len(self.row_scores)

    def information(self) -> Quadratic:
        scale = np.sqrt(np.abs(self.hessian.diagonal()))
        scale[scale == 0] = 1
        if np.linalg.eigvalsh(self.hessian / scale / scale[:, None])[0] < -INDEFINITE:
            raise NoEstimateError("the observed information is not positive definite.")
        return Quadratic(matrix=self.hessian)

    def gradient(self) -> Floats:
        return self.row_scores.sum(axis=0)

    def pearson(self) -> float:
        whitening = Spectrum.of_gram(self.hessian).whitening(INDEFINITE**0.5)
        return self.n_rows * float(np.square(self.row_scores @ whitening).sum()) / max(whitening.shape[1], 1)

    def stepped(self, step: Floats) -> Self:
        changes = self._roots * (self._roots @ step)[:, None]
        changes += (self.hessian @ step - changes.sum(axis=0)) / self.n_rows
        return replace(self, row_scores=self.row_scores + changes)

    def scores(self, rows: Selection) -> Floats:
        return self.row_scores[rows]

    def roots(self, rows: Selection) -> Floats:
        return self._roots[rows]

    @cached_property
    def _roots(self) -> Floats:
        """The nearest rows to the design's whose leverages are the same, and whose information is the Hessian."""
        root = gram_root(self.hessian)
        rows = self.design @ self.jacobian[: self.design.shape[1]]
        whitened = rows @ linalg.pinv(root, rtol=EPSILON)
        left, values, right = np.linalg.svd(whitened, full_matrices=False)
        seen = values > INDEFINITE * values[0]
        return left[:, seen] @ right[seen] @ root
