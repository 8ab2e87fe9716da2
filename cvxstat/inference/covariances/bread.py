"""The inverse of the information, within the moves that equalities allow."""

from typing import Self

import numpy as np
from scipy import linalg, sparse

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import Explicit, column_squares, dense, without_zeros
from cvxstat.linalg.elimination import eliminate, lifted, local_root
from cvxstat.linalg.factor import COLLINEAR, WELL_CONDITIONED, Cholesky, Spectrum
from cvxstat.linalg.quadratic import Quadratic

MOST_PARAMETERS = 8000  # a covariance is dense, and a few of this order fill 3 GiB
MOST_WHOLE = 300  # pooled levels, beyond which they are eliminated
COLLINEAR_IN_GRAM = 1e-6  # a Gram matrix resolves singular values only to about 1e-8
REDUNDANT = 1e-10  # a singular value of unit equalities below which one repeats the others


@record
class Bread:
    """The inverse information is ``whitening @ whitening.T``, so moves along `whitening` have information I.

    The columns of `blind` are the moves that the data do not see. `scale` is the root of the information's diagonal.
    Where many pooled levels have been eliminated, ``local @ local.T`` adds to the inverse: it is what would be left of
    their variance if all else were known.
    """

    whitening: Floats
    blind: Floats
    scale: Floats
    local: sparse.csr_array | None = None

    @classmethod
    def eliminating(cls, information: Quadratic, equalities: Floats, pooled: Mask) -> Self:
        """As `of`, with no dense matrix on the `pooled` levels if they are many."""
        if np.count_nonzero(pooled) <= MOST_WHOLE:
            return cls.of(information, equalities)
        stages, complement = eliminate(information.gram, pooled & ~equalities.any(axis=0))
        for stage in stages:
            equalities = equalities[:, stage.rest]
        if complement.shape[0] > MOST_PARAMETERS:
            raise NoEstimateError(f"a covariance of {complement.shape[0]:,} parameters is too large.")
        rest = cls.of(Quadratic(matrix=complement), equalities)
        local = local_root(stages, complement.shape[0]) if stages else None
        return cls(lifted(stages, rest.whitening), lifted(stages, rest.blind), without_zeros(information.norms), local)

    @classmethod
    def of(cls, information: Quadratic, equalities: Floats) -> Self:
        """For the moves d with ``equalities @ d = 0``."""
        scale = without_zeros(information.norms)
        unit = information.scaled(1 / scale)
        gram = dense(unit.gram)
        moves = None
        if len(equalities):
            rows = equalities / scale
            moves = linalg.null_space(rows / without_zeros(np.linalg.norm(rows, axis=1))[:, None], REDUNDANT)
            gram = moves.T @ gram @ moves
        factor = Cholesky.of(gram)
        if factor is not None and factor.rcond * gram.diagonal().min(initial=1.0) > WELL_CONDITIONED:
            whitening = linalg.solve_triangular(factor.root, np.eye(len(gram)))
            blind = np.zeros((len(gram), 0))
        elif unit.root is None:
            squares, vectors = np.linalg.eigh(gram)
            seen = squares > COLLINEAR_IN_GRAM**2
            whitening = vectors[:, seen] / np.sqrt(squares[seen])
            blind = vectors[:, ~seen]
        else:
            spectrum = Spectrum.of_root(
                unit.whole_root if moves is None else unit.whole_root @ moves, np.ones(len(gram))
            )
            whitening = spectrum.whitening(COLLINEAR)
            blind = spectrum.null_space(COLLINEAR)
        if moves is not None:
            whitening = moves @ whitening
            blind = moves @ blind
        return cls(whitening / scale[:, None], blind / scale[:, None], scale)

    @property
    def rank(self) -> int:
        return self.whitening.shape[1]

    def whitened(self, matrix: Explicit) -> Floats:
        """A covariance of the gradient, in the coordinates where the information is I."""
        return self.whitening.T @ (matrix @ self.whitening)

    def step(self, gradient: Floats) -> Floats:
        """Newton's step."""
        step = -self.whitening @ (gradient @ self.whitening)
        return step if self.local is None else step - self.local @ (gradient @ self.local)

    def local_leverages(self, roots: Explicit) -> Floats | float:
        """What the eliminated levels add to those of some rows."""
        return 0.0 if self.local is None else column_squares((roots @ self.local).T)
