"""Optimal weights and run sheets, as results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from cvxstat.core.arguments import count, number
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.design.certificate import DualBound
from cvxstat.design.criteria.pooling import WorstCase
from cvxstat.design.ellipsoid import Ellipsoid
from cvxstat.design.factories.inputs import BLOCK_COLUMN, WHOLE_PLOT, Labels
from cvxstat.design.information.spectrum import residuals, triangular
from cvxstat.design.information.whitening import weighted_rows
from cvxstat.design.model import DesignModel
from cvxstat.problems.run import Certificate, Conclusion
from cvxstat.problems.solution import Solution


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Design(Solution):
    """Weights on the candidates, and the ellipsoid that proves how good they are.

    With several scenarios, `information` and `ellipsoid` hold a matrix for each, and traces and `reach` are summed over
    them.

    Attributes
    ----------
    criterion : str
    names : tuple of str
        The model's terms.
    weights : ndarray
        The share λ of the runs that each candidate gets.
    information : ndarray
        ``M = Σ λ_k v_k v_kᵀ``, plus the prior's M₀.
    ellipsoid : ndarray
        The dual point W, with ``tr(W M) <= 1`` for all allowed weights.
    reach : ndarray
        ``v_kᵀ W v_k + tr(W M₀)`` for each candidate. Without constraints it is at most 1, and 1 on the support.
    efficiency : float
        A proved lower bound on the efficiency against the best weights, which need at least this share of the runs
        to do as well. It is ``exp(-gap / n)`` for D, and otherwise ``dual_value / primal_value``.
    scenarios : DataFrame or None
        A nonlinear model's guesses at its parameters, one in each row.
    efficiencies : ndarray
        For each scenario, a proved lower bound on the efficiency against the best weights for that scenario alone.
    least_favourable : ndarray or None
        For ``robust="worst"``, the weights on the scenarios under which no design has a better mean log efficiency.

    Examples
    --------
    >>> import cvxstat as cs
    >>> design = cs.optimal_design("~ x + I(x**2)", cs.candidates(x=(-1, 1)), criterion="A").solve()
    >>> design.to_frame().round(6)
         x  weight
    0 -1.0    0.25
    2  0.0    0.50
    4  1.0    0.25
    >>> design.reach.round(6), round(design.complementary_slackness, 9)
    (array([1.     , 0.53125, 1.     , 0.53125, 1.     ]), 0.0)
    """

    criterion: str
    names: tuple[str, ...]
    weights: Floats
    information: Floats
    ellipsoid: Floats
    reach: Floats
    efficiency: float
    scenarios: pd.DataFrame | None
    efficiencies: Floats
    least_favourable: Floats | None
    _factors: pd.DataFrame  # the problem's own, which must not be edited
    _is_listed: bool  # whether those are all the candidates, and not just the settings that a region's design uses
    _scores: Floats
    _root: Floats  # of M without the prior, in each scenario, with any block effects last
    _prior: Floats  # a root of the total prior information
    _plane: Floats | None  # the regressors, where they can be drawn

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """A copy of the candidates as they were given."""
        return self._factors.copy()

    @property
    def support(self) -> Indices:
        """The positions of the positive weights."""
        return np.flatnonzero(self.weights)

    @property
    def slack(self) -> Floats:
        """``1 - reach``, plus what the constraints' prices charge for each candidate. It is never negative."""
        return 1 - self._scores

    @property
    def complementary_slackness(self) -> float:
        """``weights @ slack``, which is 0 at the optimum: only candidates without slack get weight."""
        return float(self.weights @ self.slack)

    def confidence_ellipsoid(
        self, n_runs: int, *, level: float = 0.95, scale: float = 1, scenario: int | None = None
    ) -> Ellipsoid:
        """Where the error of the estimated coefficients will lie, with probability `level`.

        It is ``eᵀ F e <= scale² χ²(level)``, where F is the information of `n_runs` runs and of any prior, and χ² has
        as many degrees of freedom as F has rank.

        Parameters
        ----------
        n_runs : int
            The number of runs that are shared out by the weights.
        level : float
        scale : float
            The standard deviation of the Gaussian noise.
        scenario : int, optional
            The position of the scenario that is taken to hold, if there are several.

        Examples
        --------
        >>> import cvxstat as cs
        >>> design = cs.optimal_design("~ x", cs.candidates(x=(-2, 2))).solve()
        >>> design.confidence_ellipsoid(100).semi_axes.round(4)
        array([0.2448, 0.1224])
        """
        n_scenarios = len(self._root)
        scenario = 0 if scenario is None and n_scenarios == 1 else scenario
        if scenario is None or count(scenario, "scenario", 0) >= n_scenarios:
            raise InputError(f"scenario must be the position of one of the {n_scenarios} scenarios, not {scenario}.")
        rows = np.vstack([np.sqrt(count(n_runs, "n_runs")) * self._root[scenario], self._prior[scenario]])
        root = triangular(residuals(*np.hsplit(rows, [len(self.names)])))
        quantile = 2 * gammaincinv(np.count_nonzero(root.any(axis=1)) / 2, number(level, "level", 0, 1))
        radius = number(scale, "scale", 0) * np.sqrt(quantile)
        return Ellipsoid(center=np.zeros(len(self.names)), root=root / radius, names=self.names)

    def to_frame(self) -> pd.DataFrame:
        """The candidates in use, with their weights."""
        return self._table_of(self.support, "weight", self.weights[self.support])

    def _table_of(self, positions: Indices, name: str, amounts: Floats | Indices) -> pd.DataFrame:
        frame = self._factors.iloc[positions].copy()
        while name in frame.columns:
            name += "_"
        return frame.assign(**{name: amounts})

    def _facts(self) -> dict[str, object]:
        low, high = self.efficiencies.min(), self.efficiencies.max()
        return {
            "criterion": self.criterion,
            "efficiency": f"at least {self.efficiency:.6g}" if self.dual_value > -np.inf else "no bound was proved",
            "scenarios": f"{len(self._root)}, with efficiencies from {low:.4g} to {high:.4g}"
            if len(self._root) > 1
            else None,
            "support": f"{len(self.support):,} of {len(self.weights):,} candidates",
        }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExactDesign(Design):
    """A whole number of runs for each candidate: a `Design` whose weights are ``counts / n_runs``.

    The dual value, the ellipsoid, the prices and the efficiency are those of the relaxation, in which runs can be
    split. So a design can be ``"optimal"``, which is to say that no other of as many runs is better, and still have a
    gap. Where that is not proved the status is ``"feasible"``.

    In a region, `candidates` are the settings in use. The bound holds for the whole region, and where none could be
    proved, the dual value is ``-inf`` and the efficiency 0.

    Attributes
    ----------
    counts : ndarray
        The runs of each candidate.
    order : ndarray
        Each run's candidate, by position, in the order of the run sheet.
    blocks : ndarray or None
        Each run's block, in that order. With blocks, `information` is what is left once their effects are fitted.
    whole_plots : ndarray or None
        Likewise each run's whole plot. `information` is then that of generalised least squares, and the bound is on
        all split plots of these sizes.
    hard : tuple of str
        The factors that keep one level in each whole plot.
    variance_ratio : float or None
        The variance between whole plots, over that within them.

    Examples
    --------
    >>> import cvxstat as cs
    >>> design = cs.optimal_design("~ x + I(x**2)", cs.candidates(x=(10, 20))).exact(6, rng=0)
    >>> design.status, design.counts, sorted(design.runs["x"])
    ('optimal', array([2, 0, 2, 0, 2]), [10.0, 10.0, 15.0, 15.0, 20.0, 20.0])
    """

    counts: Indices
    order: Indices
    blocks: Labels | None = None
    whole_plots: Labels | None = None
    hard: tuple[str, ...] = ()
    variance_ratio: float | None = None

    @property
    def _groups(self) -> tuple[str, Labels] | None:
        """The sheet's first column, by name."""
        if self.whole_plots is not None:
            return WHOLE_PLOT, self.whole_plots
        return None if self.blocks is None else (BLOCK_COLUMN, self.blocks)

    @property
    def runs(self) -> pd.DataFrame:
        """The run sheet: a row for each run in the candidates' own units and labels, in random order.

        It goes block by block, or plot by plot, in random order within each.
        """
        sheet = self._factors.iloc[self.order].reset_index(drop=True).rename_axis("run")
        if self._groups is not None:
            name, labels = self._groups
            sheet.insert(0, name, labels.copy())
        return sheet

    def to_frame(self) -> pd.DataFrame:
        """The candidates in use, with their counts in each block or whole plot."""
        if self._groups is None:
            return self._table_of(self.support, "count", self.counts[self.support])
        name, groups = self._groups
        codes, labels = pd.factorize(groups)
        (codes, positions), counts = np.unique([codes, self.order], axis=1, return_counts=True)
        frame = self._table_of(positions, "count", counts)
        frame.insert(0, name, labels[codes])
        return frame

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {
            "runs": len(self.order),
            "blocks": None if self.blocks is None else len(set(self.blocks)),
            "whole plots": None
            if self.whole_plots is None
            else f"{len(set(self.whole_plots))}, with a variance ratio of {self.variance_ratio:g}",
        }

    def _notes(self) -> tuple[str, ...]:
        proof = f" No design of {len(self.order)} runs is better." if self.status == "optimal" else ""
        bound = f"The dual value and the efficiency refer to the best weights, which may split runs.{proof}"
        if self.whole_plots is None:
            return (bound,)
        return bound, f"Fit the data with + (1 | {WHOLE_PLOT}). Without it the standard errors will be wrong."


def sheet_status(certificate: Certificate, is_proved: bool, tol: float) -> str:
    """A sheet may be optimal in spite of a gap, which is against weights that split runs."""
    if certificate.violation > tol or certificate.primal_value == np.inf:
        return "inaccurate"
    return "optimal" if is_proved else "feasible"


def design_of(
    conclusion: Conclusion, model: DesignModel, chosen: Indices, weights: Floats, dual: DualBound, n_runs: float
) -> Design:
    """The result for these weights. `n_runs` is what the prior information was divided by.

    In several blocks, `model` has the candidates of each, and `dual` is that of the blocks merged into one.
    """
    candidates, n = model.candidates, len(model.candidates.names)
    rows = weighted_rows(model.regressors[:, chosen], weights)
    total = np.concatenate([rows, model.prior], axis=1)
    adjusted = residuals(total[..., :n], total[..., n:])
    losses = model.losses(chosen, weights)
    efficiency = float(np.exp(dual.loss - model.pooling.loss(losses)))
    scores = dual.scores
    if len(model.allowed.barred):
        scores = scores.copy()
        scores[model.allowed.barred] = np.minimum(dual.barred_scores, 1)
    is_planar = model.regressors.shape[::3] == (1, 2) and n == 2
    return Design(
        **conclusion,
        criterion=model.name,
        names=candidates.names,
        weights=np.bincount(chosen % len(candidates), weights, len(candidates)).astype(float, copy=False),
        information=by_scenario(adjusted.mT @ adjusted),
        ellipsoid=by_scenario(dual.ellipsoids[:, :n, :n]),
        reach=dual.sensitivity,
        efficiency=efficiency,
        scenarios=None if candidates.scenarios is None else candidates.scenarios.copy(),
        efficiencies=np.array([efficiency]) if model.local_floors is None else np.exp(model.local_floors - losses),
        least_favourable=model.pooling.least_favourable(dual.losses) if isinstance(model.pooling, WorstCase) else None,
        _factors=candidates.factors,
        _is_listed=candidates.region is None,
        _scores=scores,
        _root=triangular(rows),
        _prior=model.prior * np.sqrt(n_runs),
        _plane=model.regressors[0] if is_planar else None,
    )


def by_scenario(stack: Floats) -> Floats:
    """As the user sees it: without the scenarios' axis if there is only one."""
    return stack[0] if len(stack) == 1 else stack
