"""The optimal design problem."""

import warnings
from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.core.arguments import choice, count, generator, number
from cvxstat.core.errors import AccuracyWarning, InputError
from cvxstat.core.types import Seed
from cvxstat.data.variables import NamedVariable
from cvxstat.design.certificate import DualBound, certify, check_constraints, prices, prices_of_relaxation
from cvxstat.design.coordinate.bound import relaxation
from cvxstat.design.coordinate.sheet import sheet_by_coordinates
from cvxstat.design.cvxpy_form import objective
from cvxstat.design.dual import dual_problem, mathematics
from cvxstat.design.evaluation import Evaluation, evaluate
from cvxstat.design.exact.plots import WholePlots, held_factors
from cvxstat.design.exact.request import SheetOptions, SheetRequest
from cvxstat.design.exact.sheet import sheet_by_exchange
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import WHOLE_PLOT, Candidates, Runs
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.result import Design, ExactDesign, design_of
from cvxstat.design.routes.working_set import relax, with_local_optima
from cvxstat.design.statement import DesignStatement
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Run

PRINTED_SUM = 0.01  # amounts whose sum is this close to 1 are weights, perhaps rounded, and not counts


class DesignProblem(Problem[Design]):
    """What `optimal_design` and `nonlinear_design` return. Constraints receive the weights.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.optimal_design("~ a * b", cs.candidates(a=(0, 1), b=(0, 1)))
    <DesignProblem: D-optimal design, 25 candidates, 4 terms>
    """

    def __init__(
        self, candidates: Candidates, aim: Aim, prior_information: Any, n_runs: int | None, robust: str = "mean"
    ) -> None:
        super().__init__(len(candidates))
        self._candidates = candidates
        self._aim = aim
        self._prior = candidates.prior_root(prior_information)
        self._n_runs = None if n_runs is None else count(n_runs, "n_runs")
        self._robust = choice(robust, "robust", ("mean", "worst"))

    @property
    def names(self) -> tuple[str, ...]:
        """The model's terms, in the order of `target` and `prior_information`."""
        return self._candidates.names

    def exact(
        self,
        n_runs: int,
        *,
        blocks: int | Sequence[int] | None = None,
        whole_plots: int | Sequence[int] | None = None,
        hard: str | Sequence[str] | None = None,
        variance_ratio: float | None = None,
        repeats: bool = True,
        existing: Any = None,
        rng: Seed = None,
        time_limit: float | None = None,
        starts: int | None = None,
        progress: bool | None = None,
    ) -> ExactDesign:
        """The best design found with a whole number of runs on each candidate, and its run sheet.

        It minimises the criterion of ``M = (prior_information + existing XᵀX + Σ counts_k v_k v_kᵀ) / n_runs`` by tabu
        exchange from many starts, or in whole plots and regions by annealed coordinate exchange.

        The constraints receive ``counts / n_runs``. The status is ``"optimal"`` if the
        relaxation's bound or branch and bound proves that, and otherwise ``"feasible"``.

        Parameters
        ----------
        n_runs : int
            The number of new runs.
        blocks : int or list of int, optional
            The number of blocks, which are as even as can be, or their sizes. Each has a fixed effect, and the
            criterion covers the model's terms once those effects are fitted. An intercept is then the mean level of
            all the runs.
        whole_plots : int or list of int, optional
            Likewise the plots of a split plot. Each has a random effect, and M is the information of generalised least
            squares. The criterion may be any but E.
        hard : list of str, optional
            With `whole_plots`, the factors that are hard to change, and so keep one level in each. With none, the plots
            are random blocks.
        variance_ratio : float, optional
            The variance between whole plots, over that of a run within one. By default it is 1.
        repeats : bool
            Whether a candidate may get more than one of them.
        existing : frame, array or ExactDesign, optional
            Runs already made: a row for each, which need not be a candidate, or a count for each candidate. If they
            have a column ``block``, the new runs form a new block. With `blocks`, runs without one are one block.
            With `whole_plots`, runs without a column ``whole_plot`` are a plot each.
        rng : int or numpy.random.Generator, optional
            Fixes the search and the order of the runs, unless the time limit cuts it short.
        time_limit : float, optional
            Seconds after which the best design so far is returned.
        starts : int, optional
            How many starts to make. By default up to 30, within a few seconds' work, until 6 agree on the best.
            Coordinate exchange anneals this many designs side by side, by default 8 to 64.
        progress : bool, optional
            Whether to show a bar. By default, only on long runs in a terminal or notebook.

        Raises
        ------
        NoEstimateError
            If the runs are too few for the model.
        InfeasibleError
            If whole numbers of runs provably cannot satisfy the constraints.

        Warns
        -----
        AccuracyWarning
            If no allowed design was found, nor a proof that there is none. The status is then ``"inaccurate"``.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.optimal_design("~ dose", cs.candidates(dose=(0, 10, 11)))
        >>> sorted(problem.exact(4, repeats=False, rng=0).runs["dose"])
        [0.0, 1.0, 9.0, 10.0]
        >>> problem.exact(4, existing={"dose": [0, 0]}, rng=0).to_frame()
            dose  count
        0    0.0      1
        10  10.0      3
        >>> problem.exact(4, blocks=2, rng=0).to_frame()
           block  dose  count
        0     B1   0.0      1
        10    B1  10.0      1
        0     B2   0.0      1
        10    B2  10.0      1
        >>> oven = cs.optimal_design("~ heat * sugar", cs.candidates(heat=[160, 200], sugar=[10, 30]))
        >>> runs = oven.exact(8, whole_plots=4, hard=["heat"], rng=0).runs
        >>> runs.groupby("whole_plot").nunique().drop_duplicates().to_numpy()
        array([[1, 2]])
        """
        n_runs = count(n_runs, "n_runs")
        options = SheetOptions(n_runs, blocks, whole_plots, hard, variance_ratio, repeats, existing, starts)
        with Run(time_limit=time_limit, progress=progress) as run:
            design = self._snapshot()._exact(options, generator(rng), run)
        if design.status == "inaccurate":
            cause = "The time limit ran out" if run.expired else "The search ended"
            warnings.warn(
                f"{cause} before it found an allowed design of {n_runs} runs that estimates the model. This one has "
                f"primal value {design.primal_value:.8g} and violation {design.violation:.2g}.",
                AccuracyWarning,
                stacklevel=2,
            )
        return design

    def _exact(
        self, options: SheetOptions, rng: np.random.Generator, run: Run, given: ExactDesign | None = None
    ) -> ExactDesign:
        """A `given` sheet is scored in place of a search."""
        request = SheetRequest.read(self._candidates, self._existing(options.existing), options)
        is_listed = self._candidates.region is None and request.plots is None
        return (sheet_by_exchange if is_listed else sheet_by_coordinates)(self._statement, request, rng, run, given)

    def evaluate(
        self, design: Any, *, n_runs: int | None = None, scale: float = 1, variance_ratio: float | None = None
    ) -> Evaluation:
        """Score a design that was made elsewhere against the best weights for this problem.

        With X its regressors, the coefficients have the covariance ``C = scale² (XᵀX + prior_information)⁻¹``, and a
        prediction at v has the variance ``vᵀ C v``.

        Parameters
        ----------
        design : frame, array or Design
            A run sheet, with a row for each run, which need not be a candidate; or a count or weight for each
            candidate; or a result of this or another problem. If a sheet has a column ``block``, each block gets a
            fixed effect. If it has a column ``whole_plot``, each plot gets a random one, and the efficiency is against
            split plots of the same sizes that hold the same factors fixed.
        n_runs : int, optional
            The number of runs, shared out in the design's proportions. By default it is the design's own total, or
            for weights that sum to 1, the problem's `n_runs` if it has one.
        scale : float
            The standard deviation of the noise, or in a generalised linear model the square root of the dispersion.
            In whole plots it is that of a run within its plot.
        variance_ratio : float, optional
            The variance between whole plots, over that within them. By default it is the design's own, or else 1.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.optimal_design("~ dose", cs.candidates(dose=(0, 10)), criterion="c", target="dose")
        >>> score = problem.evaluate({"dose": [0, 2, 4, 6, 8, 10]})
        >>> round(score.efficiency, 4), score.stderr.round(4)
        (0.4667, array([0.7237, 0.1195]))
        """
        return self._snapshot()._evaluate(design, n_runs, number(scale, "scale", 0), variance_ratio)

    def _evaluate(self, design: Any, n_runs: int | None, scale: float, variance_ratio: float | None) -> Evaluation:
        runs = self._runs(design, "design")
        total = float(runs.amounts.sum())
        if not total:
            raise InputError("design has no runs.")
        if n_runs is not None:
            total = count(n_runs, "n_runs")
        elif abs(total - 1) <= PRINTED_SUM and (runs.chosen is not None or isinstance(design, Design)):
            total = self._planned_runs()
        plots = self._plots_of(design, runs, total, variance_ratio)
        with Run() as run:
            if plots is None and self._candidates.region is None:
                model = self._standardised(total, run)
                proposal, dual = relax(model, run)
                return evaluate(model, runs, total, scale, dual.loss, _design(model, proposal, dual, run, total), None)
            model = self._statement.model(total)
            relaxed = relaxation(model, plots, self._robust, run)
            ratio = None if plots is None else plots.variance_ratio
            return evaluate(relaxed.pooled(model), runs, total, scale, relaxed.dual.loss, None, ratio)

    def _plots_of(self, design: Any, runs: Runs, n_runs: float, variance_ratio: float | None) -> WholePlots | None:
        if runs.whole_plots is None:
            if variance_ratio is not None:
                raise InputError(f"variance_ratio is for a sheet with a column {WHOLE_PLOT!r}, which design lacks.")
            return None
        if n_runs != len(runs.whole_plots):
            raise InputError("n_runs cannot rescale a sheet in whole plots, whose sizes matter. Leave it out.")
        hard: Sequence[str] = held_factors(self._candidates, runs)
        if isinstance(design, ExactDesign):
            hard = [name for name in hard if name in design.hard]
            variance_ratio = design.variance_ratio if variance_ratio is None else variance_ratio
        sizes = np.bincount(pd.factorize(runs.whole_plots)[0])
        return replace(WholePlots.of(self._candidates, runs, sizes, hard, variance_ratio), made=None)

    def _runs(self, design: Any, argument: str) -> Runs:
        if not isinstance(design, Design):
            return self._candidates.runs(design, argument)
        if isinstance(design, ExactDesign) and (design._groups is not None or self._candidates.region is not None):
            return self._candidates.runs(design.runs, argument)
        amounts = design.counts if isinstance(design, ExactDesign) else design.weights
        if design._factors.equals(self._candidates.factors):
            return self._candidates.runs(amounts, argument)
        if self._candidates.responses > 1 and not self._candidates.model:
            raise InputError(f"{argument} was made for other candidates. Pass the regressors of its runs.")
        runs = self._candidates.runs(design._factors.iloc[design.support], argument)
        return replace(runs, amounts=amounts[design.support])

    def _existing(self, existing: Any) -> Runs | None:
        if isinstance(existing, Design) and not isinstance(existing, ExactDesign):
            raise InputError("existing must be runs, not weights. Pass a run sheet, or a count for each candidate.")
        if existing is None or (isinstance(existing, Sized) and not len(existing)):
            return None
        runs = self._runs(existing, "existing")
        return runs if len(runs.amounts) else None

    def _planned_runs(self) -> int:
        """What the prior information is divided by, where only the shares of the runs are known."""
        if self._n_runs is None and self._prior.size:
            raise InputError(
                "prior_information is a total, so weights need n_runs, the number of runs that will add to it. Give "
                "the problem n_runs=, or call exact(n_runs)."
            )
        return self._n_runs or 1

    @property
    def _statement(self) -> DesignStatement:
        return DesignStatement(self._candidates, self._aim, self._prior, self._constraints, self._robust)

    def _standardised(self, n_runs: float, run: Run) -> DesignModel:
        self._require_list("Optimal weights")
        return with_local_optima(self._statement.model(n_runs), self._robust, run)

    def _require_list(self, subject: str) -> None:
        if self._candidates.region is not None:
            raise InputError(
                f"{subject} need a list of candidates, which a region does not have. Use candidates() in its place. "
                "A region serves exact() and evaluate(), and its where= rules settings out."
            )

    def _describe(self) -> str:
        n_scenarios = self._candidates.n_scenarios
        scenarios = f", {self._robust} of {n_scenarios} scenarios" if n_scenarios > 1 else ""
        settings = f"{len(self._candidates):,} candidates" if self._candidates.region is None else "in a region"
        return f"{self._aim.name}-optimal design, {settings}, {len(self.names)} terms{scenarios}"

    def _variables(self) -> tuple[cp.Variable, ...]:
        self._require_list("Constraints on the weights, and the cvxpy form,")
        index = self._candidates.factors.index
        return (NamedVariable(len(index), "weights", [None if index.dtype.kind in "iu" else list(index)]),)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (weights,) = variables
        n_runs = self._planned_runs()
        optima = None
        if self._robust == "worst" and self._candidates.n_scenarios > 1:
            optima = self._standardised(n_runs, Run(progress=False)).local_floors
        return objective(self._candidates, self._aim, self._prior / np.sqrt(n_runs), optima, weights)

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        self._require_list("The dual's constraints")
        if self._robust == "worst" and self._candidates.n_scenarios > 1:
            return super()._dual(multipliers)
        return dual_problem(self._candidates, self._aim, self._prior / np.sqrt(self._planned_runs()), multipliers)

    def _mathematics(self, slope: str) -> Mathematics | None:
        if self._candidates.n_scenarios > 1 or self._candidates.region is not None:
            return None
        return mathematics(self._aim, len(self.names), bool(self._prior.size), slope)

    def _solve(self, run: Run) -> Design:
        n_runs = self._planned_runs()
        model = self._standardised(n_runs, run)
        return _design(model, *relax(model, run), run, n_runs)

    def _certify(self, point: Any, run: Run) -> Design:
        n_runs = self._planned_runs()
        model = self._standardised(n_runs, run)
        given = self._candidates.amounts(point, "point")
        relaxed, dual = relax(model, run)
        check = check_constraints(model, np.flatnonzero(given), given[given != 0])
        on_simplex = {"weights >= 0": max(-given.min(), 0), "sum(weights) == 1": abs(given.sum() - 1)}
        check = replace(check, violations=on_simplex | check.violations)
        chosen = np.flatnonzero(given > 0)  # a negative weight gives no information
        certificate = certify(model, model.loss(chosen, given[chosen]), check, dual)
        conclusion = run.conclude(certificate, GIVEN_POINT, prices_of_relaxation(model, relaxed, dual, check))
        return replace(design_of(conclusion, model, chosen, given[chosen], dual, n_runs), weights=given)


def _design(model: DesignModel, proposal: ProposedDesign, dual: DualBound, run: Run, n_runs: float) -> Design:
    check = check_constraints(model, proposal.chosen, proposal.weights)
    certificate = certify(model, model.loss(proposal.chosen, proposal.weights), check, dual)
    conclusion = run.conclude(certificate, "conic" if run.solver else "working set", prices(model, dual, check))
    return design_of(conclusion, model, proposal.chosen, proposal.weights, dual, n_runs)
