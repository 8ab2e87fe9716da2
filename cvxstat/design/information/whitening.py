"""Coordinates in which the uniform design's information is the identity, so that units do not matter.

Regressors have the shape scenarios × candidates × responses × terms, and each scenario has coordinates of its own.
A linear model has one scenario.
"""

from dataclasses import fields, replace
from typing import Self

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.information.spectrum import IN_RANGE, TINY_SIZE, Information
from cvxstat.linalg.blocks import row_blocks, triangular_factor
from cvxstat.linalg.factor import COLLINEAR, WELL_CONDITIONED

LARGEST_SIZE = 1e140  # of a column, or of its reciprocal: sums of squares must not overflow
LOOSEST_SPAN = 1e-7  # a vector further than this from the candidates' span is outside it, however ill-conditioned
SPAN_ROUNDING = 1e-13  # the error in a null vector, per unit of the condition number of the rest
TRAILING_BITS = 28  # dropped from each factor of a product, so that the product is exact


@record
class WhitenedCandidates:
    """The candidates, and the root of the prior information, times a matrix T.

    T has one column for each direction that they span. Well-conditioned candidates are not copied: T is `pending`,
    and applied to the rows as they are read. Others are multiplied once, in extended precision, since their digits
    cancel. Every field has the scenario as its first axis.
    """

    stored: Floats
    pending: Floats
    prior: Floats
    sizes: Floats  # of the columns: powers of 2, which divide exactly
    values: Floats  # the `Information` of the uniform design, once the columns are divided by their sizes
    vectors: Floats
    dropped: Floats  # the largest of those values that was taken for 0, relative to the first

    @classmethod
    def of(cls, regressors: Floats, prior: Floats, collinear: float = COLLINEAR) -> Self:
        n_scenarios, m, _, n = regressors.shape
        flat = flattened(regressors)
        with np.errstate(all="ignore"):
            total = np.array([_gram(rows) for rows in flat]) / m + prior.mT @ prior
        sizes = np.sqrt(np.linalg.diagonal(total))
        if not sizes.max() < LARGEST_SIZE or flat.mT[sizes < 1 / LARGEST_SIZE].any():
            raise InputError("The candidates hold numbers too large or too small to square. Change their units.")
        sizes = power_of_two(sizes)[:, None]
        squares, vectors = np.linalg.eigh(total / sizes / sizes.mT)
        is_benign = (squares[:, 0] > max(WELL_CONDITIONED, collinear**2) * squares[:, -1]).all()
        if is_benign:
            spectrum = Information(np.sqrt(squares[:, ::-1]), vectors[..., ::-1])
        else:
            roots = np.array([tall_root(rows) for rows in flat]) / np.sqrt(m)
            spectrum = Information.of(np.concatenate([roots, prior], axis=1) / sizes, collinear=0)
        ratios = spectrum.values / np.maximum(spectrum.values[:, :1], TINY_SIZE)
        is_kept = ratios > collinear
        values = spectrum.values * is_kept
        dropped = (ratios * ~is_kept).max(axis=1)
        space = cls(regressors, np.zeros((n_scenarios, n, 0)), prior, sizes, values, spectrum.vectors, dropped)
        space = replace(space, pending=space.transform, prior=space.apply(prior))
        return space if is_benign else space.on(regressors)

    def on(self, regressors: Floats) -> Self:
        """Other candidates, in the same coordinates."""
        identity = np.broadcast_to(np.eye(self.n), (self.n_scenarios, self.n, self.n))
        return replace(self, stored=self.apply(regressors), pending=identity)

    def only(self, scenario: int) -> Self:
        return type(self)(*(getattr(self, field.name)[scenario : scenario + 1] for field in fields(self)))

    @property
    def n_scenarios(self) -> int:
        return len(self.stored)

    @property
    def m(self) -> int:
        """The number of candidates."""
        return self.stored.shape[1]

    @property
    def responses(self) -> int:
        return self.stored.shape[2]

    @property
    def n(self) -> int:
        """The number of directions that the candidates and the prior span."""
        return self.pending.shape[2]

    @property
    def transform(self) -> Floats:
        """T."""
        return self._scaled_transform / self.sizes.mT

    @property
    def _scaled_transform(self) -> Floats:
        uniform = Information(self.values, self.vectors)
        return uniform.inverse_root[..., : uniform.rank]

    @property
    def log_determinant(self) -> Floats:
        """Of T, where it is square."""
        return -np.log(self.sizes[:, 0] * self.values).sum(axis=1)

    def spans(self, targets: Floats) -> Mask:
        """Scenarios × rows: which rows of `targets`, in the user's units, are combinations of the candidates."""
        condition = np.max(self.values[:, :1] / self.values[:, : self.n], initial=1)
        tolerance = np.clip(SPAN_ROUNDING * condition, IN_RANGE, LOOSEST_SPAN)
        return Information(self.values, self.vectors).estimable(targets / self.sizes, tolerance)

    def apply(self, rows: Floats) -> Floats:
        """``rows @ T`` in extended precision, for rows whose first axis is the scenario."""
        flat = rows.reshape(len(rows), np.prod(rows.shape[1:-1], dtype=int), rows.shape[-1])
        matrices = self._scaled_transform
        product = np.empty((*flat.shape[:2], matrices.shape[2]))
        for scenario, matrix in enumerate(matrices):
            for block in row_blocks(*flat.shape[1:]):
                product[scenario, block] = accurate_product(flat[scenario, block] / self.sizes[scenario], matrix)
        return product.reshape(*rows.shape[:-1], matrices.shape[2])

    def rows(self, chosen: Indices) -> Floats:
        """The whitened regressors of the `chosen` candidates."""
        return transformed(self.stored[:, chosen], self.pending)

    def uniform_information(self) -> Floats:
        """Without the prior's."""
        total = np.zeros((self.n_scenarios, self.n, self.n))
        for scenario, rows in enumerate(flattened(self.stored)):
            for block in row_blocks(*rows.shape):
                total[scenario] += _gram(rows[block] @ self.pending[scenario])
        return total / self.m

    def sensitivity(self, factor: Floats) -> Floats:
        """``v_kᵀ W v_k`` for every candidate, summed over the scenarios, where ``W = factor factorᵀ``: one pass."""
        flat = flattened(self.stored)
        mappings = (self.pending @ factor).mT.copy()
        squares = np.zeros(flat.shape[1])
        for scenario in np.flatnonzero(mappings.any(axis=(1, 2))):
            for block in row_blocks(*flat.shape[1:]):
                image = mappings[scenario] @ flat[scenario, block].T
                squares[block] += np.einsum("ik,ik->k", image, image)
        return by_candidate(squares, self.responses)

    def spectrum(self, rows: Floats, weights: Floats) -> Information:
        """Of the information of a design on whitened `rows`, with the prior's."""
        return Information.of(np.concatenate([weighted_rows(rows, weights), self.prior], axis=1))


def flattened(regressors: Floats) -> Floats:
    """Scenarios × rows × terms: a row for each response of each candidate."""
    n_scenarios, m, responses, n = regressors.shape
    return regressors.reshape(n_scenarios, m * responses, n)


def transformed(regressors: Floats, matrices: Floats) -> Floats:
    """Each scenario's regressors times its matrix."""
    return (flattened(regressors) @ matrices).reshape(*regressors.shape[:3], matrices.shape[-1])


def weighted_rows(regressors: Floats, weights: Floats | Indices) -> Floats:
    """For each scenario, rows whose Gram matrix is ``Σ weights[k] v_k v_kᵀ``."""
    return flattened(regressors * np.sqrt(weights)[:, None, None])


def sensitivity_of(rows: Floats, factor: Floats) -> Floats:
    """``v_kᵀ W v_k`` for a few whitened candidates, summed over the scenarios."""
    image = factor.mT @ flattened(rows).mT
    return by_candidate(np.einsum("sik,sik->k", image, image), rows.shape[2])


def by_candidate(values: Floats, responses: int) -> Floats:
    """A vector or matrix over the responses of candidates, summed over each candidate's along every axis."""
    if responses == 1:
        return values
    shape = [size for length in values.shape for size in (length // responses, responses)]
    return values.reshape(shape).sum(axis=(1, 3)[: values.ndim])


def moments(rows: Floats) -> Floats:
    """Each candidate's information, packed as a semidefinite cone packs it."""
    i, j = np.triu_indices(rows.shape[-1])
    return np.einsum("...rp,...rp->...p", rows[..., i], rows[..., j]) * np.where(i == j, 1, np.sqrt(2))


def tall_root(rows: Floats) -> Floats:
    """A square matrix with the Gram matrix of many rows."""
    return triangular_factor((rows[block] for block in row_blocks(*rows.shape)), rows.shape[1])


def power_of_two(sizes: Floats) -> Floats:
    """The next power of 2 above each size, or 1 for a size of 0."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def accurate_product(rows: Floats, matrix: Floats) -> Floats:
    """``rows @ matrix``, from leading parts whose product is exact, and remainders whose errors are negligible.

    This is the first level of the splitting of Ozaki, Ogita, Oishi and Rump (2012).
    """
    leading = _leading(rows)
    head = _leading(matrix.mT).mT
    return leading @ head + (leading @ (matrix - head) + (rows - leading) @ matrix)


def _leading(rows: Floats) -> Floats:
    """Rows rounded to so few bits that their inner products are exact."""
    shift = power_of_two(np.abs(rows) @ np.ones((rows.shape[-1], 1))) * 2.0**TRAILING_BITS
    return (rows + shift) - shift


def _gram(rows: Floats) -> Floats:
    return sum((rows[block].T @ rows[block] for block in row_blocks(*rows.shape)), np.zeros((rows.shape[1],) * 2))
