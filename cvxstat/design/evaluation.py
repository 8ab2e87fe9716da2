"""The score of a design that was made elsewhere."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice, number
from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import InputError
from cvxstat.core.summary import Summarized
from cvxstat.core.types import Floats, Mask
from cvxstat.design.certificate import check_constraints
from cvxstat.design.exact.blocks import BlockEffects
from cvxstat.design.exact.plots import decorrelated
from cvxstat.design.factories.aim import coefficient_vector
from cvxstat.design.factories.inputs import Runs
from cvxstat.design.information.spectrum import Information, residuals
from cvxstat.design.information.whitening import flattened, weighted_rows
from cvxstat.design.model import DesignModel
from cvxstat.design.power import (
    Alternative,
    Analysis,
    PlotSandwichVariance,
    PlotVariance,
    PooledVariance,
    SandwichVariance,
)
from cvxstat.design.result import Design, by_scenario

OUTSIDE_SPAN = 1e-18  # a squared share of a candidate outside the design's span that is only rounding error


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(Summarized, Plottable):
    """How well a given design estimates the model. What it cannot estimate has an infinite variance.

    With several scenarios, `cov_params`, `stderr` and `prediction_variance` have a first axis for them.

    Attributes
    ----------
    criterion : str
    names : tuple of str
        The model's terms.
    n_runs : float
    value : float
        The criterion at ``M = information / n_runs``, on the scale of a solution's ``primal_value``.
    efficiency : float
        The share of the runs with which the best weights would do as well, as a proved lower bound. It can exceed 1
        only if the design breaks the constraints, or has runs that are not candidates.
    efficiencies : ndarray
        The same against the best weights for each scenario alone.
    violation : float
        Of the constraints. It is NaN if there are some, and a run is not one of the candidates. In a region, it is
        the share of the runs that lie outside.
    cov_params : ndarray
        The covariance of the estimated coefficients, ``scale² (XᵀX + prior_information)⁻¹``.
    target_stderr : float, ndarray or None
        Under criterion c, the standard error of the target's estimate, in each of several scenarios.
    prediction_variance : ndarray
        That of the fitted mean at each candidate, or on an even sample of a region, summed over its responses.
    df_resid : float
        The degrees of freedom that the terms and any blocks or plots leave for the noise. It is infinite where the
        variance is known, such as the binomial.
    variance_ratio : float or None
        That which was assumed for a sheet in whole plots.
    optimum : Design or None
        The best weights. A split plot or a region has only a bound, which is on all designs like it.

    Examples
    --------
    >>> import cvxstat as cs
    >>> score = cs.optimal_design("~ x", cs.candidates(x=(-1, 1, 3))).evaluate([2, 2, 2])
    >>> round(score.efficiency**2, 6), score.stderr.round(4), score.prediction_variance.round(4)
    (0.666667, array([0.4082, 0.5   ]), array([0.4167, 0.1667, 0.4167]))
    """

    criterion: str
    names: tuple[str, ...]
    n_runs: float
    value: float
    efficiency: float
    efficiencies: Floats
    violation: float
    cov_params: Floats
    target_stderr: float | Floats | None
    prediction_variance: Floats
    df_resid: float
    variance_ratio: float | None
    optimum: Design | None
    _analyses: dict[str | None, list[Analysis]]  # for each kind of errors, in each scenario
    _columns_by_term: dict[str, list[int]]
    _level_codings: dict[str, tuple[list[Hashable], Floats]]

    @property
    def stderr(self) -> Floats:
        """The coefficients' standard errors."""
        return np.sqrt(np.linalg.diagonal(self.cov_params))

    def to_frame(self) -> pd.DataFrame:
        """The standard errors, by term, with a column for each of several scenarios."""
        columns = ["stderr"] if self.stderr.ndim == 1 else [f"stderr {s}" for s in range(len(self.stderr))]
        return pd.DataFrame(self.stderr.T, pd.Index(self.names), pd.Index(columns))

    def power(self, effect: Any, alpha: float = 0.05, *, errors: str | None = None) -> pd.Series | pd.DataFrame:
        """The chance that the test of each coefficient, or of a whole term, rejects 0 if the truth is `effect`.

        It is that of the analysis which cvxstat makes by default, if the noise is Gaussian and has one variance. The
        sandwich errors of a regression have fewer degrees of freedom than `df_resid` where a coefficient rests on few
        runs, and so less power. In whole plots the fit is that with ``(1 | whole_plot)``. For a nonlinear model the
        power holds in large samples, at the guess.
        What the design cannot estimate, or cannot test, has the power 0.

        Parameters
        ----------
        effect : float, array or dict
            The size of a coefficient, in its own units: one for all, one for each, or some by name. A factor that is
            coded as -1 and 1 moves the mean by twice its coefficient. The name of a whole term asks for its F test.
            For a factor, give the mean at each level, or one number: the least power is then returned over all means
            of which two lie that far apart. For any other term, list its coefficients.
        alpha : float
            The level of the test.
        errors : {None, "model"}
            As in the fit. ``"model"`` gives the classical t and F tests.

        Returns
        -------
        Series or DataFrame
            By name, with a column for each of several scenarios.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.optimal_design("~ treated", cs.candidates(treated=[0, 1]))
        >>> round(float(problem.evaluate([17, 17], scale=2).power({"treated": 2})["treated"]), 3)
        0.807
        >>> metals = cs.optimal_design("~ metal", cs.candidates(metal=["Ni", "Pd", "Pt"]))
        >>> round(float(metals.evaluate([8, 8, 8]).power({"metal": 2}, errors="model")["metal"]), 3)
        0.924
        """
        alpha = number(alpha, "alpha", 0, 1)
        analyses = self._analyses[choice(errors, "errors", (None, "model"))]
        alternatives = self._alternatives(effect)
        if self.df_resid <= 0 and not isinstance(analyses[0], PlotVariance):
            raise InputError(
                f"With n_runs={self.n_runs:g}, no degrees of freedom are left to estimate the noise, so there is no t "
                "test. Add runs, or if the design is weights, give evaluate its n_runs=."
            )
        scenarios = list(zip(self.cov_params.reshape(len(analyses), len(self.names), -1), analyses, strict=True))
        power = [[one.power(*scenario, alpha) for scenario in scenarios] for one in alternatives.values()]
        frame = pd.DataFrame(power, pd.Index(alternatives), pd.RangeIndex(len(analyses)), float)
        return frame if len(analyses) > 1 else frame[0].rename("power")

    def _alternatives(self, effect: Any) -> dict[str, Alternative]:
        of_terms = {}
        if isinstance(effect, Mapping):
            for term in [name for name in effect if name not in self.names and name in self._columns_by_term]:
                of_terms[term] = Alternative.of_term(
                    term, self._columns_by_term[term], self._level_codings.get(term), effect[term]
                )
            effect = {name: size for name, size in effect.items() if name not in of_terms}
            if not effect:
                return of_terms
        if np.isscalar(effect):
            sizes = np.full(len(self.names), number(effect, "effect"))
        else:
            sizes = coefficient_vector(effect, "effect", self.names, absent=np.nan)
        asked = np.flatnonzero(~np.isnan(sizes)).tolist()
        return {self.names[j]: Alternative([j], sizes[[j]]) for j in asked} | of_terms

    def _summary(self) -> tuple[str, dict[str, object], list[pd.DataFrame]]:
        variance = self.prediction_variance
        facts = {
            "runs": f"{self.n_runs:g}",
            "value": f"{self.value:.10g}",
            "efficiency": f"{self.efficiency:.6g}"
            if self.efficiency or self.value == np.inf
            else "no bound was proved",
            "variance ratio": None if self.variance_ratio is None else f"{self.variance_ratio:g}",
            "violation": "unknown, since some runs are not candidates"
            if np.isnan(self.violation)
            else f"{self.violation:.2g}",
            "target's stderr": None
            if self.target_stderr is None
            else ", ".join(f"{error:.6g}" for error in np.ravel(self.target_stderr)),
            "prediction variance": f"mean {variance.mean():.6g}, largest {variance.max():.6g}",
        }
        return f"Evaluation: criterion {self.criterion}", facts, [self.to_frame()]


def evaluate(
    model: DesignModel,
    runs: Runs,
    n_runs: float,
    scale: float,
    least_loss: float,
    optimum: Design | None,
    variance_ratio: float | None,
) -> Evaluation:
    """Score `runs`, in proportion to their amounts, against an optimum whose loss is at least `least_loss`."""
    space, candidates = model.space, model.candidates
    weights = runs.amounts / runs.amounts.sum()
    if not space.spans(flattened(runs.points.regressors)).all():
        raise InputError("design has runs outside the span of the candidates. Add them to the candidates.")
    whitened = replace(runs, points=replace(runs.points, regressors=space.apply(runs.points.regressors)))
    rows = weighted_rows(whitened.points.regressors, weights)
    effects = _effects(model, runs)
    within = residuals(rows, effects)
    n_fitted = Information.of(np.concatenate([rows, effects], axis=2)).rank
    df_resid = np.inf if candidates.has_known_variance else n_runs * space.responses - n_fitted
    analyses: dict[str | None, list[Analysis]] = {
        errors: [PooledVariance(df_resid)] * len(rows) for errors in (None, "model")
    }
    if variance_ratio is not None:
        parts = list(zip(whitened.points.regressors[:, :, 0], space.transform, effects, strict=True))
        default = PlotSandwichVariance if candidates.has_sandwich_errors else PlotVariance
        analyses[None] = [default(*part, variance_ratio) for part in parts]
        analyses["model"] = [PlotVariance(*part, variance_ratio) for part in parts]
        within = decorrelated(whitened, variance_ratio) / np.sqrt(n_runs)
    elif candidates.has_sandwich_errors and not space.prior.size:
        counts = np.repeat(n_runs * weights, space.responses)
        analyses[None] = [
            SandwichVariance.of(*part, counts) for part in zip(within, effects, space.transform, strict=True)
        ]
    rows = within
    spectrum = Information.of(np.concatenate([rows, space.prior], axis=1))
    losses = model.criterion.losses_of(spectrum)
    loss = float(model.pooling.loss(losses))
    efficiency = float(np.exp(least_loss - loss))
    errors = spectrum.inverse_root * scale / np.sqrt(n_runs)
    return Evaluation(
        criterion=model.name,
        names=candidates.names,
        n_runs=n_runs,
        value=model.value(loss),
        efficiency=efficiency,
        efficiencies=np.array([efficiency]) if model.local_floors is None else np.exp(model.local_floors - losses),
        violation=_violation(model, runs, weights),
        cov_params=by_scenario(_covariance(space.transform @ errors, model.lost(spectrum))),
        target_stderr=by_scenario(scale * np.sqrt(np.exp(losses) / n_runs)) if model.name == "c" else None,
        prediction_variance=by_scenario(_prediction_variance(model, spectrum, errors)),
        df_resid=df_resid,
        variance_ratio=variance_ratio,
        optimum=optimum,
        _analyses=analyses,
        _columns_by_term=candidates.model.columns_by_term if candidates.model else {},
        _level_codings=candidates.model.level_codings if candidates.model else {},
    )


def _effects(model: DesignModel, runs: Runs) -> Floats:
    """Scenarios × rows × the effects of any blocks or whole plots."""
    if runs.whole_plots is not None:
        plots = pd.factorize(runs.whole_plots)[0]
        return runs.points.constant[:, :, 0] * np.eye(plots.max() + 1)[plots]
    if runs.blocks is not None:
        return BlockEffects.of(model.candidates, runs, np.zeros(0, int)).made_effects()
    return flattened(runs.points.regressors)[..., :0]


def _covariance(roots: Floats, lost: Mask) -> Floats:
    covariance = np.where(lost[:, :, None] | lost[:, None], np.nan, roots @ roots.mT)
    scenarios, terms = np.nonzero(lost)
    covariance[scenarios, terms, terms] = np.inf
    return covariance


def _prediction_variance(model: DesignModel, spectrum: Information, errors: Floats) -> Floats:
    variances = np.empty((model.space.n_scenarios, model.space.m))
    deviations = model.candidates.points.deviations
    for scenario, variance in enumerate(variances):
        space = model.space.only(scenario)
        if deviations is not None:
            space = replace(space, stored=space.stored * deviations[scenario])
        variance[:] = space.sensitivity(errors[[scenario]])
        if spectrum.is_singular:
            unseen = space.sensitivity(spectrum.null[[scenario]])
            variance[unseen > OUTSIDE_SPAN * space.sensitivity(np.eye(space.n)[None])] = np.inf
    return variances


def _violation(model: DesignModel, runs: Runs, weights: Floats) -> float:
    if (region := model.candidates.region) is not None:
        is_inside = None if runs.sheet is None else region.holds(runs.sheet)
        return np.nan if is_inside is None else float(weights[~is_inside].sum())
    if not model.allowed:
        return 0.0
    positions = model.candidates.positions(runs)
    if positions is None:
        return np.nan
    return check_constraints(model, positions, weights).violation
