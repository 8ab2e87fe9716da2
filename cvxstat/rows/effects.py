"""Absorbed effects: a free term in η for each level of some factors, which is no part of θ."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Selection, Weights, dense
from cvxstat.linalg.levels import NormalEquations
from cvxstat.linalg.matrix import Codes, Dense, Matrix, side_by_side
from cvxstat.rows.predictor import Index, Predictor


@record
class Factors:
    """Each row's level in each absorbed factor.

    Where the model has intercepts of its own, as an ordinal one does, each factor lacks a column for its last level.
    """

    codes: tuple[Codes, ...]
    spans_constant: bool

    def __reduce__(self) -> tuple[type, tuple]:
        """Without what is cached, since a sparse factorisation does not pickle."""
        return Factors, (self.codes, self.spans_constant)

    @cached_property
    def matrix(self) -> Matrix:
        return side_by_side(self.codes)

    @cached_property
    def unweighted(self) -> NormalEquations:
        """Those of least squares, which its fit, its table and its predictions share."""
        return NormalEquations(self.codes, 1.0)

    def split(self, values: Floats) -> list[Floats]:
        """Each factor's values, with 0 for a level that has no column."""
        ends = np.cumsum([factor.n_columns for factor in self.codes])
        return [np.pad(part, (0, 1 - self.spans_constant)) for part in np.split(values, ends[:-1])]


@record
class Effects:
    """The `values` of the levels of each of the `factors` in turn. They are added to the first index of η."""

    factors: Factors
    values: Floats

    @property
    def matrix(self) -> Matrix:
        return self.factors.matrix

    @property
    def spans_constant(self) -> bool:
        return self.factors.spans_constant

    def rows(self, selection: Selection) -> Self:
        codes = tuple(factor.rows(selection) for factor in self.factors.codes)
        return replace(self, factors=Factors(codes, self.spans_constant))

    def added_to(self, eta: Floats) -> Floats:
        """Add the effects to η, in place."""
        np.atleast_2d(eta)[0] += self.matrix.times(self.values)
        return eta

    def n_parameters(self, clusters: tuple[Indices, ...] = ()) -> int:
        """Their degrees of freedom, as fixest counts them: a factor that is nested in the clusters takes none."""
        counted = [factor for factor in self.factors.codes if not any(_is_nested(factor, codes) for codes in clusters)]
        return self.spans_constant + sum(factor.n_columns - self.spans_constant for factor in counted)

    def normal_equations(self, curvature: Weights) -> NormalEquations:
        """Those of a weighted loss with this curvature in η."""
        if np.ndim(curvature) == 0:
            return self.factors.unweighted.times(float(curvature))
        return NormalEquations(self.factors.codes, curvature if np.ndim(curvature) < 3 else np.asarray(curvature)[0, 0])

    def projected(
        self, predictor: Predictor, curvature: Weights, equations: NormalEquations | None = None
    ) -> tuple[Predictor, Floats]:
        """The predictor when the best effects follow θ, and the matrix of levels × θ by which they fall.

        Its columns are their residuals on the factors, so its Hessian is that of the loss with the effects minimised
        out (Frisch and Waugh, 1933; Lovell, 1963).
        """
        equations = equations or self.normal_equations(curvature)
        first, *others = predictor.indices
        columns = first.matrix.to_dense()
        if predictor.is_single:
            sums = self.matrix.cross(Dense(columns), curvature)
        else:
            sums = self.matrix.transposed_times(dense(predictor.jacobian(np.asarray(curvature)[0])))
            columns = columns @ np.eye(predictor.size)[first.positions]
        response = equations.solve(dense(sums))
        residuals = self.matrix.times(response)
        np.subtract(columns, residuals, out=residuals)
        return replace(predictor, indices=(Index(Dense(residuals), np.arange(predictor.size)), *others)), response


def _is_nested(factor: Codes, clusters: Indices) -> bool:
    """Whether each level lies within one cluster."""
    cluster_of = np.empty(factor.n_columns + 1, clusters.dtype)
    cluster_of[factor.codes] = clusters
    return np.array_equal(cluster_of[factor.codes], clusters)
