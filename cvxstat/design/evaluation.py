"""The score of a design that was made elsewhere."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cvxstat.core.arguments import number
from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import InputError
from cvxstat.core.summary import Summarized
from cvxstat.core.types import Floats, Mask
from cvxstat.design.certificate import check_constraints
from cvxstat.design.exact.blocks import BlockEffects
from cvxstat.design.factories.aim import coefficient_vector
from cvxstat.design.factories.inputs import Runs
from cvxstat.design.information.spectrum import Information, residuals
from cvxstat.design.information.whitening import flattened, weighted_rows
from cvxstat.design.model import DesignModel
from cvxstat.design.result import Design, by_scenario

UNSEEN = 1e-18  # a squared share of a candidate outside the design's span that is only rounding error
CERTAIN_SHIFT = 1e4  # standard errors, beyond which the noncentral t law cannot be evaluated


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
        Of the constraints. It is NaN if there are some, and a run is not one of the candidates.
    cov_params : ndarray
        The covariance of the estimated coefficients, ``scale² (XᵀX + prior_information)⁻¹``.
    prediction_variance : ndarray
        The variance of the fitted mean at each candidate, summed over its responses.
    df_resid : float
        The degrees of freedom that the terms and any blocks leave for the noise. It is infinite for a family whose
        variance is known, such as the binomial.
    optimum : Design
        The best weights.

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
    prediction_variance: Floats
    df_resid: float
    optimum: Design

    @property
    def stderr(self) -> Floats:
        """The coefficients' standard errors."""
        return np.sqrt(np.linalg.diagonal(self.cov_params))

    def to_frame(self) -> pd.DataFrame:
        """The standard errors, by term, with a column for each of several scenarios."""
        columns = ["stderr"] if self.stderr.ndim == 1 else [f"stderr {s}" for s in range(len(self.stderr))]
        return pd.DataFrame(self.stderr.T, pd.Index(self.names), pd.Index(columns))

    def power(self, effect: Any, alpha: float = 0.05) -> pd.Series | pd.DataFrame:
        """For each coefficient, the chance that its two-sided t test rejects 0 if its true value is `effect`.

        The statistic has the noncentral t law with `df_resid` degrees of freedom, and noncentrality
        ``effect / stderr``. For a nonlinear model that holds in large samples, and `stderr` is the one at the guess.
        A coefficient that the design cannot estimate has no test, and the power 0.

        Parameters
        ----------
        effect : float, array or dict
            The size of the coefficient, in its own units: one for all, one for each term, or some by name. A factor
            that is coded as -1 and 1 moves the mean by twice its coefficient.
        alpha : float
            The level of the test.

        Returns
        -------
        Series or DataFrame
            By term, with a column for each of several scenarios.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.optimal_design("~ treated", cs.candidates(treated=[0, 1]))
        >>> round(float(problem.evaluate([17, 17], scale=2).power({"treated": 2})["treated"]), 3)
        0.807
        """
        alpha = number(alpha, "alpha", 0, 1)
        if np.isscalar(effect):
            effects = np.full(len(self.names), number(effect, "effect"))
        else:
            effects = coefficient_vector(effect, "effect", self.names, absent=np.nan)
        if self.df_resid <= 0:
            raise InputError(
                f"With n_runs={self.n_runs:g}, no degrees of freedom are left to estimate the noise, so there is no t "
                "test. Add runs, or if the design is weights, give evaluate its n_runs=."
            )
        asked = ~np.isnan(effects)
        stderr = self.stderr[..., asked]
        shift = np.minimum(np.abs(effects[asked]) / stderr, CERTAIN_SHIFT)
        edge = stats.t.isf(alpha / 2, self.df_resid)
        if self.df_resid == np.inf:
            power = stats.norm.sf(edge - shift) + stats.norm.sf(edge + shift)
        else:
            power = stats.nct.sf(edge, self.df_resid, shift) + stats.nct.sf(edge, self.df_resid, -shift)
        power = np.where(np.isinf(stderr), 0.0, power)
        names = pd.Index(self.names)[asked]
        return pd.Series(power, names, name="power") if power.ndim == 1 else pd.DataFrame(power.T, names)

    def _summary(self) -> tuple[str, dict[str, str], list[pd.DataFrame]]:
        variance = self.prediction_variance
        facts = {
            "runs": f"{self.n_runs:g}",
            "value": f"{self.value:.10g}",
            "efficiency": f"{self.efficiency:.6g}",
            "violation": "unknown, since some runs are not candidates"
            if np.isnan(self.violation)
            else f"{self.violation:.2g}",
            "prediction variance": f"mean {variance.mean():.6g}, largest {variance.max():.6g}",
        }
        return f"Evaluation: criterion {self.criterion}", facts, [self.to_frame()]


def evaluate(
    model: DesignModel, runs: Runs, n_runs: float, scale: float, optimum: Design, least_loss: float
) -> Evaluation:
    """Score `runs`, in proportion to their amounts, against an optimum whose loss is at least `least_loss`."""
    space, candidates = model.space, model.candidates
    weights = runs.amounts / runs.amounts.sum()
    if not space.spans(flattened(runs.points.regressors)).all():
        raise InputError("design has runs outside the span of the candidates. Add them to the candidates.")
    rows = weighted_rows(space.apply(runs.points.regressors), weights)
    effects = (
        rows[..., :0] if runs.blocks is None else BlockEffects.of(candidates, runs, np.zeros(0, int)).made_effects()
    )
    rows = residuals(rows, effects)
    n_fitted = Information.of(rows).rank + effects.shape[2]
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
        prediction_variance=by_scenario(_prediction_variance(model, spectrum, errors)),
        df_resid=np.inf if candidates.has_known_variance else n_runs * space.responses - n_fitted,
        optimum=optimum,
    )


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
            variance[unseen > UNSEEN * space.sensitivity(np.eye(space.n)[None])] = np.inf
    return variances


def _violation(model: DesignModel, runs: Runs, weights: Floats) -> float:
    if not model.allowed:
        return 0.0
    positions = model.candidates.positions(runs)
    if positions is None:
        return np.nan
    return check_constraints(model, positions, weights).violation
