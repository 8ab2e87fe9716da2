"""The tests that will follow an experiment: their degrees of freedom, which depend on the design alone, and power."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cvxstat.core.arguments import number
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.design.information.spectrum import Information, root_of

CERTAIN = 1e8  # a noncentrality beyond which the F law cannot be evaluated
FULL_LEVERAGE = 1 - 1e-8
UNIDENTIFIED = 1e-7  # a relative singular value of the information on the two variances


class Analysis(ABC):
    """How the variance of some coefficients will be estimated, in one scenario."""

    @abstractmethod
    def df(self, columns: list[int]) -> float:
        """The denominator's degrees of freedom in the F test that these coefficients are 0."""


@dataclass(frozen=True)
class PooledVariance(Analysis):
    """From all the residuals, or with infinite `df_resid`, known."""

    df_resid: float

    def df(self, columns: list[int]) -> float:
        return self.df_resid


@dataclass(frozen=True)
class SandwichVariance(Analysis):
    """HC2, with the degrees of freedom of the Wishart law that has its variance (Tipton and Pustejovsky, 2015).

    For one coefficient they are Bell and McCaffrey's. Each row stands for `counts` runs, and is weighted by the root
    of that. `basis` is orthonormal and spans the model, and `influence` is what each row adds to the coefficients.
    """

    basis: Floats
    influence: Floats
    counts: Floats

    @classmethod
    def of(cls, rows: Floats, effects: Floats, transform: Floats, counts: Floats) -> "SandwichVariance":
        """From whitened `rows` in which the `effects` of any blocks are fitted."""
        inverse_root = Information.of(rows).inverse_root
        basis = rows @ inverse_root
        return cls(
            np.hstack([basis[:, inverse_root.any(axis=0)], np.linalg.qr(effects).Q]),
            basis @ (transform @ inverse_root).T,
            counts,
        )

    def df(self, columns: list[int]) -> float:
        influence = np.linalg.qr(self.influence[:, columns]).Q
        leverages = np.vecdot(self.basis, self.basis) / self.counts
        is_fitted = leverages > FULL_LEVERAGE
        remaining = np.where(is_fitted, np.inf, 1 - leverages)
        variance = 0.0
        for first in influence.T:
            products = first[:, None] * influence
            # A run without a residual takes the variance that the others suggest.
            pooled = products[is_fitted].sum(axis=0) / (self.counts.sum() - self.basis.shape[1])
            for weights in ((products / (self.counts * remaining)[:, None] + pooled) * ~is_fitted[:, None]).T:
                variance += self.counts @ (weights**2 * (1 - 2 * leverages))
                variance += np.sum((self.basis.T * weights @ self.basis) ** 2)
        q = len(columns)
        return q * (q + 1) / (2 * variance) - q + 1


@dataclass(frozen=True)
class PlotVariance(Analysis):
    """The variances within and between whole plots by REML, with Satterthwaite's degrees of freedom.

    `rows` are the runs' whitened regressors, which `transform` takes to the coefficients. `effects` is runs × plots.
    """

    rows: Floats
    transform: Floats
    effects: Floats
    variance_ratio: float

    @cached_property
    def _fit(self) -> tuple[Floats, Information]:
        """Each run's influence on the coefficients, and the information on the two variances."""
        shared = self.effects @ self.effects.T
        whitening = np.linalg.inv(np.linalg.cholesky(np.eye(len(shared)) + self.variance_ratio * shared))
        inverse_root = Information.of(whitening @ self.rows).inverse_root
        spanned = whitening.T @ (whitening @ self.rows @ inverse_root)
        projection = whitening.T @ whitening - spanned @ spanned.T
        residual = root_of(projection)
        parts = np.column_stack([(residual.T @ residual).ravel(), (residual.T @ shared @ residual).ravel()])
        return spanned @ (self.transform @ inverse_root).T, Information.of(parts / np.sqrt(2), UNIDENTIFIED)

    def df(self, columns: list[int]) -> float:
        """The least among the coefficients' principal combinations. It is 0 if their variance has no estimate."""
        influence, information = self._fit
        influence = np.linalg.qr(influence[:, columns]).Q
        between = np.linalg.svd(self.effects.T @ influence, compute_uv=False) ** 2
        slopes = np.column_stack([np.ones(len(between)), between])
        if not information.estimable(slopes, np.sqrt(UNIDENTIFIED)).all():
            return 0.0
        variances = 1 + self.variance_ratio * between
        return float(np.min(2 * variances**2 / np.sum((slopes @ information.inverse_root) ** 2, axis=1)))


@dataclass(frozen=True)
class Alternative:
    """The coefficients in `columns` are not all 0.

    They are `values`, or else they put two of the levels that have this `coding` a `difference` apart.
    """

    columns: list[int]
    values: Floats | None = None
    coding: Floats | None = None
    difference: float = 0.0

    @classmethod
    def of_term(
        cls, term: str, columns: list[int], levels: tuple[list[Any], Floats] | None, effect: Any
    ) -> "Alternative":
        """From the difference between a factor's levels, the mean at each level, or a term's coefficients."""
        if levels is None:
            values = np.atleast_1d(read_array(effect, f"The effect of {term!r}"))
            if values.shape != (len(columns),):
                raise InputError(f"The effect of {term!r} must list its {len(columns)} coefficients.")
            return cls(columns, values)
        labels, coding = levels
        if len(columns) >= len(labels):
            raise InputError(f"The coefficients of {term!r} are its levels' means. Give the formula an intercept.")
        if np.isscalar(effect):
            return cls(columns, coding=coding, difference=number(effect, f"The effect of {term!r}"))
        if isinstance(effect, Mapping | pd.Series):
            if unknown := [label for label in dict(effect) if label not in labels]:
                raise InputError(
                    f"The effect of {term!r} names {listed(unknown)}, but its levels are {listed(labels)}."
                )
            effect = [dict(effect).get(label, 0.0) for label in labels]
        means = read_array(effect, f"The effect of {term!r}")
        if means.shape != (len(labels),):
            raise InputError(f"The effect of {term!r} must be one number, or one for each of {listed(labels)}.")
        return cls(
            columns, np.linalg.lstsq(np.column_stack([np.ones(len(labels)), coding]), means)[0][1:].astype(float)
        )

    def power(self, cov_params: Floats, analysis: Analysis, alpha: float) -> float:
        covariance = cov_params[np.ix_(self.columns, self.columns)]
        if not np.isfinite(covariance).all() or (df := analysis.df(self.columns)) <= 0:
            return 0.0
        q, noncentrality = len(self.columns), min(self._noncentrality(covariance), CERTAIN)
        if not noncentrality:
            return alpha
        if df == np.inf:
            return float(stats.ncx2.sf(stats.chi2.isf(alpha, q), q, noncentrality))
        return float(stats.ncf.sf(stats.f.isf(alpha, q, df), q, df, noncentrality))

    def _noncentrality(self, covariance: Floats) -> float:
        """For a difference, the least that it can give: that of the pair of levels which is compared worst."""
        if self.coding is None:
            assert self.values is not None
            return float(self.values @ np.linalg.solve(covariance, self.values))
        of_levels = self.coding @ covariance @ self.coding.T
        return self.difference**2 / float(np.max(np.add.outer(*[np.diag(of_levels)] * 2) - 2 * of_levels))
