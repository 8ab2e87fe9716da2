"""The normal law on which every interval and test rests."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats, Mask
from cvxstat.inference.covariances.influence import Influence, hotelling_law
from cvxstat.linalg.arrays import Explicit, column_squares, without_zeros

BLIND_COSINE = 1e-6  # a contrast whose cosine with a blind direction exceeds this is not determined by the data
FIXED_CONTRAST = 1e-12  # a contrast whose loadings are this small, against its terms, is fixed by the equalities
INDEPENDENT = 1e-9  # a singular value of unit contrasts below which one repeats the others
COMPARED = 1e-5  # the least share of a contrast's information from which the clusters' correlation is learnt


@dataclass(frozen=True, kw_only=True, eq=False)
class Approximation:
    """``centre = truth + loadings @ error + blind @ anything``, where the error is normal with covariance `meat`.

    A *contrast* is a row of coefficients on the fit's ``params``, and its *direction* is that row times `loadings`.

    Attributes
    ----------
    skew : ndarray
        What integrating out the pooled effects has added to `centre`.
    sizes : ndarray
        How far each parameter would move with the error if no columns were correlated.
    local : sparse array or None
        Loadings on further errors, which are standard normal: one for each pooled level that was eliminated.
    components : tuple of ndarray
        See `variance_components`.
    floors : tuple of ndarray
        Other meats, below which no variance may fall.
    fallbacks : tuple of ndarray
        Floors that hold only where a variance would be negative.
    influences : tuple of Influence
        What each contrast's own degrees of freedom come from. None has more than `df`.
    modelled : ndarray or None
        The share of the information whose variance comes from the model and not from the units' own residuals.
    lone : ndarray or None
        The part of `modelled` that lies in single clusters, such as the only treated one.
    added : ndarray or None
        The part of `meat` that resampling cannot see: that of `modelled`, and any bias.
    dispersion, dispersion_df : float
        Pearson's dispersion and its degrees of freedom; 1 and infinity where the model's variance is believed.
    holds_estimate, outer
        As in `Evidence`.
    """

    centre: Floats
    skew: Floats
    loadings: Floats
    blind: Floats
    sizes: Floats
    meat: Floats
    local: sparse.csr_array | None
    components: tuple[Floats, ...]
    floors: tuple[Floats, ...]
    fallbacks: tuple[Floats, ...]
    influences: tuple[Influence, ...]
    modelled: Floats | None
    lone: Floats | None
    added: Floats | None
    df: float
    dispersion: float
    dispersion_df: float
    residual_df: float
    is_shrunk: bool
    holds_estimate: bool
    outer: "Approximation | None"
    has_independent_rows: bool
    label: str
    notes: tuple[str, ...]

    def directions(self, contrasts: Explicit) -> Floats:
        directions = contrasts @ self.loadings
        directions[np.linalg.norm(directions, axis=1) <= FIXED_CONTRAST * (abs(contrasts) @ self.sizes)] = 0
        return directions

    def is_estimable(self, contrasts: Explicit) -> Mask:
        return np.linalg.norm(contrasts @ self.blind, axis=1) <= BLIND_COSINE * (abs(contrasts) @ self.sizes)

    def variances(self, directions: Floats) -> Floats:
        variances = np.max([_forms(directions, meat) for meat in (self.meat, *self.floors)], axis=0)
        if self.fallbacks:
            greatest = np.max([variances, *(_forms(directions, meat) for meat in self.fallbacks)], axis=0)
            variances = np.where(self.is_negative(directions), greatest, variances)
        return np.maximum(variances, 0) + self._borrowed(directions, variances)

    def is_negative(self, directions: Floats) -> Mask:
        """Whether the `meat` gives no variance, as a two-way difference may not."""
        return _forms(directions, self.meat) < 0

    def local_variances(self, contrasts: Explicit) -> Floats:
        """What the eliminated levels add to the `variances` of the contrasts' directions."""
        return np.zeros(contrasts.shape[0]) if self.local is None else column_squares((contrasts @ self.local).T)

    def _borrowed(self, directions: Floats, variances: Floats) -> Floats | float:
        """What a lone cluster adds, if it has the variance of those it is compared with (Conley and Taber, 2011)."""
        if self.lone is None or self.modelled is None or self.added is None:
            return 0.0
        whole = np.square(directions).sum(axis=1)
        sampled = whole - _forms(directions, self.modelled)
        seen = variances - _forms(directions, self.added)
        dispersions = np.divide(seen, sampled, out=np.zeros(len(seen)), where=sampled > COMPARED * whole)
        return np.maximum(_forms(directions, self.lone), 0) * np.maximum(dispersions - self.dispersion, 0)

    def covariance(self, directions: Floats) -> Floats:
        covariance = directions @ self.meat @ directions.T
        np.fill_diagonal(covariance, self.variances(directions))
        return covariance

    def degrees_of_freedom(self, directions: Floats) -> Floats:
        if not self.influences and not self.components:
            return np.full(len(directions), self.df)
        units = directions / without_zeros(np.linalg.norm(directions, axis=1))[:, None]
        of_components = sum(_forms(units, component) ** 2 for component in self.components)
        if not self.influences:
            with np.errstate(divide="ignore"):
                return np.maximum(1 / np.maximum(of_components, 1 / self.df), 1)
        modelled = np.zeros(len(units)) if self.modelled is None else _forms(units, self.modelled)
        inverses = np.max([influence.inverse_df(units, 1 - modelled) for influence in self.influences], axis=0)
        if self.lone is not None:  # the other clusters' estimate stands for the lone one's share too
            sampled = np.maximum(1 - modelled, COMPARED)
            inverses *= np.where(sampled > COMPARED, 1 + _forms(units, self.lone) / sampled, 1) ** 2
        with np.errstate(divide="ignore"):
            return np.clip(1 / np.abs(inverses + of_components + modelled**2 / self.dispersion_df), 1, self.df)

    def basis(self, contrasts: Explicit) -> Floats:
        """Orthonormal rows that span the contrasts' directions."""
        directions = self.directions(contrasts)
        directions = directions[directions.any(axis=1)]
        _, values, vectors = np.linalg.svd(
            directions / np.linalg.norm(directions, axis=1)[:, None], full_matrices=False
        )
        return vectors[values > INDEPENDENT]

    def joint_law(self, basis: Floats, count: float) -> tuple[float, float]:
        """As `hotelling_law`, for `count` restrictions among the rows of `basis` (Pustejovsky and Tipton, 2018)."""
        if len(basis) == 1 or not self.influences:
            return 1.0, float(self.degrees_of_freedom(basis).min())
        wishart = min(influence.joint_df(basis) for influence in self.influences)
        most = self.degrees_of_freedom(basis).min() if self.components else self.df
        factor, df = hotelling_law(wishart, count)
        return factor, min(df, most)

    def covariance_under_null(self, basis: Floats, step: Floats) -> Floats:
        """The `covariance` from the residuals that rows have after a whitened `step` (the score test's, Boos, 1992).

        It leaves out the residuals' products with their changes, which sum to 0 in each group of a factor.
        """
        return self.covariance(basis) + self.influences[0].score_changes(basis, step)


def _forms(rows: Floats, matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows @ matrix, rows)
