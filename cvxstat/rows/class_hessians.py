"""The Hessian of multinomial regression, from the classes' probabilities alone.

A row with probabilities p adds the Kronecker product of ``diag(p) - p pᵀ`` and ``x xᵀ``. If p were the same in every
row, the sum would be a Kronecker product too, and that is the preconditioner.
"""

import numpy as np
from scipy import linalg

from cvxstat.core.arguments import require_memory
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats, Indices
from cvxstat.linalg.arrays import Weights, dense, weighted_sum, without_zeros
from cvxstat.linalg.blocks import row_blocks
from cvxstat.linalg.factor import LEAST_RIDGE, Cholesky
from cvxstat.linalg.implicit import LARGEST_FACTOR, MOST_KNOWN, ImplicitQuadratic, LinearMap, Products
from cvxstat.linalg.matrix import Dense, Matrix
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.hessians import Hessians
from cvxstat.rows.layout import FIXED
from cvxstat.rows.predictor import HESSIAN_COPIES, Predictor, of_rows

WIDEST_KRONECKER = 1000  # columns: beyond this, the preconditioner takes them as orthogonal
ROWS_PER_COLUMN = 40  # of the sample on which the preconditioner rests
LEAST_CURVATURE = 1e-10  # of the diagonal, so that the preconditioner exists for collinear columns too
NEARLY_CERTAIN = 1 - 1e-4
SINGLE_RCOND = 1e-4  # the reciprocal condition number of a Gram matrix down to which single precision serves
ELEMENTWISE = 60  # multiplications in a matrix product that take as long as weighing one entry of η
BLOCK_COST = 300  # products: a block of the Hessian that costs no more is worked out
SQUARED_ENTRIES = 100_000
BLOCK_ENTRIES = 500_000


@record
class ClassColumns:
    """The model `matrix`, and the `slots` in θ of its coefficients, by class and column. Some may be `FIXED`."""

    matrix: Matrix
    slots: Indices

    @cached_property
    def places(self) -> Indices:
        """Where each entry of θ lies among the flattened slots."""
        slots = self.slots.ravel()
        return np.argsort(slots)[np.count_nonzero(slots == FIXED) :]

    @property
    def is_narrow_and_dense(self) -> bool:
        return isinstance(self.matrix, Dense) and self.matrix.shape[1] <= WIDEST_KRONECKER

    @cached_property
    def single(self) -> tuple[Array, Floats]:
        """The matrix in single precision with columns of length 1, and their lengths before."""
        sizes = without_zeros(np.sqrt(self.matrix.square_sums(1.0)))
        return np.divide(self.matrix.to_dense(), sizes, out=np.empty(self.matrix.shape, np.float32)), sizes

    def by_class(self, vector: Floats) -> Floats:
        """A vector over θ, by class and column."""
        return np.append(vector, 0.0)[self.slots]

    def in_theta(self, by_class: Floats) -> Floats:
        return by_class.ravel()[self.places]

    @property
    def product_cost(self) -> float:
        """The multiplications for each row."""
        return len(self.slots) * (2 * self.matrix.stored / len(self.matrix) + ELEMENTWISE)


@record
class ClassProducts(Products):
    """At these `probabilities`, by class and row. A single column of them stands for every row."""

    columns: ClassColumns
    of_one_class: Hessians
    probabilities: Floats

    @property
    def weights(self) -> Weights:
        return self.of_one_class.weights

    @cached_property
    def _weighted(self) -> Floats:
        is_weighted = isinstance(self.weights, np.ndarray) or self.weights != 1
        return self.weights * self.probabilities if is_weighted else self.probabilities

    @cached_property
    def squares(self) -> Floats:
        X, p = self.columns.matrix, self.probabilities
        if p.shape[1] == 1:
            return self.columns.in_theta(p * (1 - p) * X.square_sums(self.weights))
        total = np.zeros(self.columns.slots.shape)
        for part in row_blocks(len(X), X.stored // len(X), SQUARED_ENTRIES):
            entries = X.rows(part).explicit()
            total += (of_rows(self.weights, part) * _variances(p[:, part])) @ (entries * entries)
        return self.columns.in_theta(total)

    @property
    def patience(self) -> float:
        size = len(self.columns.places)
        if size > LARGEST_FACTOR:
            return np.inf
        return size**2 * (1 + size / 3 / len(self.columns.matrix)) / self.columns.product_cost

    @property
    def most_known(self) -> int:
        return min(int(np.sqrt(BLOCK_COST * self.columns.product_cost)), MOST_KNOWN)

    def _centred_change(self, d: Floats) -> Floats:
        """The change in η, less its mean under each row's probabilities."""
        change = self.columns.matrix.times_each(self.columns.by_class(d))
        change -= np.einsum("km,km->m", self.probabilities, change)
        return change

    def times(self, d: Floats) -> Floats:
        change = self._centred_change(d)
        change *= self._weighted
        return self.columns.in_theta(self.columns.matrix.transposed_times(change.T).T)

    def rough_times(self, d: Floats) -> Floats:
        """In single precision, where the columns are so well conditioned that this leaves several digits."""
        factor = self.of_one_class.reference_gram.quick_factor if self.columns.is_narrow_and_dense else None
        if factor is None or factor.rcond < SINGLE_RCOND:
            return self.times(d)
        X, sizes = self.columns.single
        p, weighted, weight = self._single
        by_class = self.columns.by_class(d) * sizes
        by_class -= by_class.mean(axis=0)  # a move that only a ridge resists must stay exactly unseen
        length = np.abs(by_class).max() or 1.0
        change = (by_class / length).astype(np.float32) @ X.T
        change -= np.einsum("km,km->m", p, change)
        change *= weighted
        image = (change @ X) * (sizes * length * weight)
        return self.columns.in_theta(image - image.mean(axis=0))

    @cached_property
    def _single(self) -> tuple[Array, Array, float]:
        """The probabilities, and the weighted ones over the largest weight, in single precision; and that weight."""
        p, weight = self.probabilities.astype(np.float32), float(np.max(self.weights))
        return p, (self._weighted / weight).astype(np.float32) if np.ndim(self.weights) else p, weight

    def form(self, d: Floats) -> float:
        change = self._centred_change(d)
        return float(np.einsum("km,km,km->", self._weighted, change, change))

    def entries(self, rows: Indices, columns: Indices) -> Floats:
        X = self.columns.matrix
        classes, own = np.divmod(self.columns.places[rows], X.shape[1])
        other_classes, other = np.divmod(self.columns.places[columns], X.shape[1])
        is_square = np.array_equal(rows, columns)
        used, places = np.unique(np.concatenate([own, other]), return_inverse=True)
        places, other_places = places[: len(rows)], places[len(rows) :]
        picked = X.columns(used)
        block = np.zeros((len(rows), len(columns)))
        for part in row_blocks(len(X), len(rows), BLOCK_ENTRIES):
            values = picked.rows(part).to_dense().T * np.sqrt(of_rows(self.weights, part))
            values = np.ascontiguousarray(values)
            p = np.broadcast_to(self.probabilities, self._shape)[:, part]
            left = values[places] * p[classes]
            right = left if is_square else values[other_places] * p[other_classes]
            own_class = np.zeros(block.shape)
            for k, variances in enumerate(_variances(p)):
                first, second = np.flatnonzero(classes == k), np.flatnonzero(other_classes == k)
                own_class[np.ix_(first, second)] = (values[places[first]] * variances) @ values[other_places[second]].T
            block += np.where(classes[:, None] == other_classes, own_class, -(left @ right.T))
        return block

    def formed(self) -> Quadratic:
        whole = np.arange(len(self.columns.places))
        advice = "Merge rare classes, drop columns, or use a Gaussian prior with no constraints but bounds."
        require_memory(8 * HESSIAN_COPIES * len(whole) ** 2, f"The Hessian of {len(whole):,} parameters", advice)
        return Quadratic(matrix=self.entries(whole, whole))

    def preconditioner(self, ridge: Floats) -> LinearMap:
        """In the eigenvectors of the classes' mean curvature, each block is a multiple of one Gram matrix plus a ridge.

        One generalised eigendecomposition inverts them all. Moving every class alike meets only the ridge.
        """
        columns, p = self.columns, np.broadcast_to(self.probabilities, self._shape)
        is_fixed = columns.slots[0] == FIXED
        weighted = np.broadcast_to(self._weighted, self._shape)
        totals = weighted.sum(axis=1)
        sizes, vectors = np.linalg.eigh(np.diag(totals) - weighted @ p.T + totals.sum() * np.ones((len(p), len(p))))
        sizes, vectors = np.maximum(sizes[:-1], LEAST_RIDGE * sizes[-1]), vectors[:, :-1]  # the last is constant
        spreads = np.maximum(1 - np.einsum("km,km->m", p, p), LEAST_RIDGE)
        spreads *= sizes.mean() / weighted_sum(spreads, self.weights)
        ridges = columns.by_class(ridge)[1:].mean(axis=0)
        basis, shares = _common_basis(self.of_one_class, spreads, ridges)
        curvatures = 1 + np.outer(sizes / sizes.mean() - 1, shares)
        of_mean = np.divide(1, ridges, out=np.zeros(len(ridges)), where=~is_fixed & (ridges > 0))

        def inverse(residual: Floats) -> Floats:
            right = columns.by_class(residual)
            right[0, is_fixed] = -right[1:, is_fixed].sum(axis=0)
            turned = vectors.T @ right
            turned = turned * basis**2 / curvatures if basis.ndim == 1 else (turned @ basis / curvatures) @ basis.T
            solution = vectors @ turned + of_mean * right.mean(axis=0)
            return columns.in_theta(solution - is_fixed * solution[0])

        return inverse

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.probabilities), len(self.columns.matrix)


def _variances(p: Floats) -> Floats:
    """``p (1 - p)``. For a row's likeliest class, the others' sum keeps the digits that the difference would lose."""
    if p.max() < NEARLY_CERTAIN:
        return p * (1 - p)
    is_likeliest = p >= NEARLY_CERTAIN
    return p * np.where(is_likeliest, np.sum(p, axis=0, where=~is_likeliest), 1 - p)


def _common_basis(hessians: Hessians, curvature: Floats, ridges: Floats) -> tuple[Floats, Floats]:
    """A basis in which a Hessian plus the ridges is I, and the former's diagonal there. It may be a diagonal."""
    X, weights = hessians.predictor.indices[0].matrix, hessians.weights * curvature
    if X.shape[1] > WIDEST_KRONECKER:
        squares = X.square_sums(weights)
        scale = without_zeros(np.sqrt(squares + ridges))
        return 1 / scale, squares / scale**2
    rough = hessians.rough(curvature, ROWS_PER_COLUMN)
    gram = dense(X.gram(weights) if rough is None else rough.gram)
    scale = without_zeros(np.sqrt(gram.diagonal() + ridges))
    gram = gram / scale / scale[:, None]
    shares, basis = linalg.eigh(gram, gram + np.diag(ridges / scale**2 + LEAST_CURVATURE), check_finite=False)
    return basis / scale[:, None], np.clip(shares, 0, 1)


class ClassHessians(Hessians):
    """Here a curvature is the probabilities of all the classes. At the start, every row has the same `shares`."""

    def __init__(self, predictor: Predictor, weights: Weights, columns: ClassColumns, shares: Floats) -> None:
        kept = shares[-len(predictor.indices) :]
        super().__init__(predictor, weights, (np.diag(kept) - np.outer(kept, kept))[:, :, None])
        self.columns = columns
        self.shares = shares[:, None]
        self.of_one_class = Hessians(Predictor.single(columns.matrix), weights, 1.0)

    @cached_property
    def reference_hessian(self) -> Quadratic:
        return self.at(self.shares)

    def at(self, curvature: Weights) -> Quadratic:
        return ImplicitQuadratic(products=ClassProducts(self.columns, self.of_one_class, np.asarray(curvature)))

    def rough(self, curvature: Weights, rows_per_column: int = 0) -> None:
        """Products with a sample of the rows would give poor steps."""

    @cached_property
    def length_of_constant(self) -> float:
        return self.of_one_class.length_of_constant * float(np.asarray(self.typical)[0, 0, 0]) ** 0.5

    def _columns_among(self, positions: Indices) -> Indices | None:
        """The columns of these entries of θ; None if every class has an entry for one of them."""
        counts = np.bincount(self.columns.places[positions] % self.columns.matrix.shape[1], minlength=1)
        return None if counts.max() == len(self.shares) else np.flatnonzero(counts)

    def null_space(self, positions: Indices, centre: Floats) -> Floats:
        """There is none unless the columns themselves are collinear, or every class can move alike."""
        used = self._columns_among(positions)
        if used is not None and (not len(used) or not self._null_space_of_columns(used, centre).size):
            return np.zeros((len(centre), 0))
        return super().null_space(positions, centre)

    def _null_space_of_columns(self, used: Indices, centre: Floats) -> Floats:
        return self.of_one_class.null_space(used, centre[self.columns.slots[-1]])

    def exceeds_reference(self, probabilities: Floats, share: float, positions: Indices) -> bool:
        """A row's curvature is at least the typical one, times the least ratio of a probability to its share."""
        used = self._columns_among(positions)
        if used is None or len(used) > LARGEST_FACTOR:
            return False
        surplus = (probabilities / self.shares).min(axis=0) - share
        return Cholesky.of(dense(self.columns.matrix.columns(used).gram(self.weights * surplus))) is not None
