"""The tests that will follow an experiment: their degrees of freedom, which depend on the design alone, and power."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

from cvxstat.core.arguments import number
from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.design.information.spectrum import Information, root_of
from cvxstat.inference.covariances.influence import Influence, InfluentialUnits, hotelling_law
from cvxstat.inference.covariances.meat import SATURATED
from cvxstat.inference.intervals.hypotheses import plausible_steps

CERTAIN = 1e8  # a noncentrality beyond which the F law cannot be evaluated
N_SIMULATIONS = 4000
MOST_SIMULATED = 400  # runs
UNIDENTIFIED = 1e-7  # a relative singular value of the information on the two variances


class Analysis(ABC):
    """How the variance of some coefficients will be estimated, in one scenario."""

    @abstractmethod
    def df(self, columns: list[int]) -> float:
        """The denominator's degrees of freedom in the F test that these coefficients are 0."""

    def power(self, columns: list[int], values: Floats, covariance: Floats, alpha: float) -> float:
        """Of that test, where the coefficients have these `values`, and their estimates this `covariance`."""
        q, df = len(columns), self.df(columns)
        noncentrality = min(float(values @ np.linalg.solve(covariance, values)), CERTAIN)
        if df <= 0:
            return 0.0
        if not noncentrality:
            return alpha
        if df == np.inf:
            return float(stats.ncx2.sf(stats.chi2.isf(alpha, q), q, noncentrality))
        return float(stats.ncf.sf(stats.f.isf(alpha, q, df), q, df, noncentrality))


@dataclass(frozen=True)
class PooledVariance(Analysis):
    """From all the residuals, or with infinite `df_resid`, known."""

    df_resid: float

    def df(self, columns: list[int]) -> float:
        return self.df_resid


@record
class SandwichVariance(Analysis):
    """HC2, as a regression has by default.

    Each row stands for `counts` runs, and is weighted by the root of that. `basis` is orthonormal and spans the model,
    and `influence` is what each row adds to the coefficients.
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

    @cached_property
    def _leverages(self) -> Floats:
        return np.vecdot(self.basis, self.basis) / self.counts

    @cached_property
    def _df_resid(self) -> float:
        return self.counts.sum() - self.basis.shape[1]

    def _variance_weights(self, products: Floats) -> Floats:
        """What each run's squared residual is multiplied by, for these `products` of the rows' influences.

        A run of leverage 1 has no residual, and takes the variance that the others suggest.
        """
        is_fitted = self._leverages > SATURATED
        own = products / (self.counts * np.where(is_fitted, np.inf, 1 - self._leverages))[:, None]
        return (own + products[is_fitted].sum(axis=0) / self._df_resid) * ~is_fitted[:, None]

    def df(self, columns: list[int]) -> float:
        """Bell and McCaffrey's for one coefficient, and for several those of Hotelling's law."""
        directions = self._directions(columns)
        if len(columns) > 1:
            return min(hotelling_law(self._runs.joint_df(directions), len(columns))[1], self._df_resid)
        modelled = np.square(self.basis[self._leverages > SATURATED] @ directions.T).sum(axis=0)
        return float(1 / (self._runs.inverse_df(directions, 1 - modelled) + modelled**2 / self._df_resid)[0])

    def _directions(self, columns: list[int]) -> Floats:
        return np.linalg.qr(self.influence[:, columns]).Q.T @ self.basis

    @cached_property
    def _runs(self) -> Influence:
        """As a fit to these runs has them."""
        kept = self._leverages <= SATURATED
        rows = (self.basis / np.sqrt(self.counts)[:, None])[kept]
        units = InfluentialUnits(rows, self._leverages[kept], np.ones(len(rows), np.intp), self.counts[kept])
        return Influence(units, 0.0, np.eye(self.basis.shape[1]))

    def power(self, columns: list[int], values: Floats, covariance: Floats, alpha: float) -> float:
        """In a small sheet, Hotelling's law overstates the power of a joint test, so that is simulated."""
        n_runs = round(self.counts.sum())
        is_sheet = np.allclose(self.counts, np.rint(self.counts)) and n_runs <= MOST_SIMULATED
        if len(columns) == 1 or not is_sheet or self.df(columns) <= 0:
            return super().power(columns, values, covariance, alpha)
        triangle = np.linalg.qr(self.influence[:, columns]).R
        scale = np.sqrt(np.trace(covariance) / np.sum(triangle**2))
        noise = np.random.default_rng(0).normal(size=(N_SIMULATIONS, n_runs))
        return float(np.mean(self.p_values(columns, np.linalg.solve(triangle.T, values) / scale, noise) < alpha))

    def p_values(self, columns: list[int], shift: Floats, noise: Floats) -> Floats:
        """Of a fit's joint test, the larger of Wald's and the score test's, for each row of `noise` on the runs.

        The truth is `shift` standard errors from 0, along the orthonormal basis of the coefficients' influence.
        """
        q, df, repeats = len(columns), self.df(columns), np.rint(self.counts).astype(int)
        orthonormal = np.linalg.qr(self.influence[:, columns]).Q
        basis, influence = (
            np.repeat(rows / np.sqrt(repeats)[:, None], repeats, axis=0) for rows in (self.basis, orthonormal)
        )
        weights = np.repeat(self._variance_weights(_outer(orthonormal)), repeats, axis=0)
        estimates = shift + noise @ influence
        sandwiches = ((noise - noise @ basis @ basis.T) ** 2 @ weights).reshape(-1, q, q)
        changes = plausible_steps(estimates, sandwiches) @ influence.T
        changes[:, np.repeat(self._leverages > SATURATED, repeats)] = 0  # such a run has no residual to change
        under_null = sandwiches + (changes**2 @ _outer(influence)).reshape(-1, q, q)
        wald, score = (
            np.vecdot(estimates, (np.linalg.pinv(one, hermitian=True) @ estimates[..., None])[..., 0])
            for one in (sandwiches, under_null)
        )
        factor, _ = hotelling_law(self._runs.joint_df(self._directions(columns)), q)
        return np.maximum(stats.f.sf(factor * wald / q, q, df), stats.chi2.sf(score, q))


def _outer(rows: Floats) -> Floats:
    return (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)


@record
class PlotVariance(Analysis):
    """The variances within and between whole plots by REML, with Satterthwaite's degrees of freedom.

    `rows` are the runs' whitened regressors, which `transform` takes to the coefficients. `effects` is runs × plots.
    """

    rows: Floats
    transform: Floats
    effects: Floats
    variance_ratio: float

    @cached_property
    def _fit(self) -> tuple[Floats, Floats]:
        """Each run's influence on the coefficients, and the map to the residuals that the plots' effects leave."""
        shared = self.effects @ self.effects.T
        whitening = np.linalg.inv(np.linalg.cholesky(np.eye(len(shared)) + self.variance_ratio * shared))
        inverse_root = Information.of(whitening @ self.rows).inverse_root
        spanned = whitening.T @ (whitening @ self.rows @ inverse_root)
        return spanned @ (self.transform @ inverse_root).T, whitening.T @ whitening - spanned @ spanned.T

    @cached_property
    def _information(self) -> Information:
        """On the two variances."""
        residual = root_of(self._fit[1])
        of_plots = self.effects.T @ residual
        parts = np.column_stack([(residual.T @ residual).ravel(), (of_plots.T @ of_plots).ravel()])
        return Information.of(parts / np.sqrt(2), UNIDENTIFIED)

    def df(self, columns: list[int]) -> float:
        """The least among the coefficients' principal combinations. It is 0 if their variance has no estimate."""
        influence, information = np.linalg.qr(self._fit[0][:, columns]).Q, self._information
        between = np.linalg.svd(self.effects.T @ influence, compute_uv=False) ** 2
        slopes = np.column_stack([np.ones(len(between)), between])
        if not information.estimable(slopes, np.sqrt(UNIDENTIFIED)).all():
            return 0.0
        variances = 1 + self.variance_ratio * between
        return float(np.min(2 * variances**2 / np.sum((slopes @ information.inverse_root) ** 2, axis=1)))


@record
class PlotSandwichVariance(PlotVariance):
    """As a fit with ``(1 | whole_plot)`` has by default: REML between the plots, and HC2 within them."""

    def df(self, columns: list[int]) -> float:
        """The least among the coefficients. The reciprocals of each part's degrees of freedom add up."""
        if not super().df(columns):
            return 0.0
        influence, residuals = self._fit[0][:, columns], self._fit[1]
        between = np.sum((self.effects.T @ influence) ** 2, axis=0)
        variances = np.sum(influence**2, axis=0) + self.variance_ratio * between
        weights = influence**2 / variances / np.maximum(residuals.diagonal(), 1 - SATURATED)[:, None]
        of_runs = np.sum(weights * (residuals**2 @ weights), axis=0)
        on_plots = np.sum((self.effects.T @ residuals @ self.effects) ** 2)
        of_plots = (between / variances) ** 2 * (
            (1 / on_plots if on_plots > UNIDENTIFIED**2 else 0) + self.variance_ratio**2 / residuals.trace()
        )
        return float(np.clip(1 / np.max(of_runs + of_plots), 1, residuals.trace()))

    def power(self, columns: list[int], values: Floats, covariance: Floats, alpha: float) -> float:
        """A joint test within the plots has no more power than it would have if their effects were fixed."""
        power = super().power(columns, values, covariance, alpha)
        basis = linalg.orth(np.hstack([self.rows, self.effects]))
        influence = self._fit[0]
        within = influence[:, columns] - self.effects @ np.linalg.lstsq(self.effects, influence[:, columns])[0]
        is_within = np.linalg.norm(within) ** 2 > np.linalg.norm(influence[:, columns]) ** 2 / 2
        if len(columns) == 1 or not is_within or basis.shape[1] == len(basis):
            return power
        fixed = SandwichVariance(basis, influence, np.ones(len(basis)))
        return min(power, fixed.power(columns, values, covariance, alpha))


@record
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
        cls, term: str, columns: list[int], levels: tuple[list[Hashable], Floats] | None, effect: Any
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
        if not np.isfinite(covariance).all():
            return 0.0
        values = self._least_favourable(covariance) if self.values is None else self.values
        return analysis.power(self.columns, values, covariance, alpha)

    def _least_favourable(self, covariance: Floats) -> Floats:
        """The coefficients nearest to 0, in standard errors, that put the worst compared levels that far apart."""
        assert self.coding is not None
        of_levels = self.coding @ covariance @ self.coding.T
        variances = np.diag(of_levels)[:, None] + np.diag(of_levels) - 2 * of_levels
        first, second = np.unravel_index(variances.argmax(), variances.shape)
        return self.difference * covariance @ (self.coding[first] - self.coding[second]) / variances.max()
