"""The optimal design problem."""

import warnings
from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.core.arguments import choice, count, generator, number, require_memory
from cvxstat.core.errors import AccuracyWarning, InputError, NoEstimateError, listed
from cvxstat.core.types import Seed
from cvxstat.data.variables import NamedVariable
from cvxstat.design.allowed import AllowedWeights
from cvxstat.design.certificate import DualBound, certify, check_constraints, prices, prices_of_relaxation
from cvxstat.design.cvxpy_form import objective
from cvxstat.design.evaluation import Evaluation, evaluate
from cvxstat.design.exact.blocks import BlockEffects, block_sizes
from cvxstat.design.exact.search import Search
from cvxstat.design.exact.task import ExactTask, in_each_block
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates, Runs
from cvxstat.design.information.whitening import weighted_rows
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.result import Design, ExactDesign, design_fields
from cvxstat.design.routes.working_set import relax, with_local_optima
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
        repeats: bool = True,
        existing: Any = None,
        rng: Seed = None,
        time_limit: float | None = None,
        starts: int | None = None,
        progress: bool | None = None,
    ) -> ExactDesign:
        """The best design found with a whole number of runs on each candidate, and its run sheet.

        It minimises the criterion of ``M = (prior_information + existing XᵀX + Σ counts_k v_k v_kᵀ) / n_runs`` by tabu
        exchange from many starts. The constraints receive ``counts / n_runs``. The status is ``"optimal"`` if the
        relaxation's bound or branch and bound proves that, and otherwise ``"feasible"``.

        Parameters
        ----------
        n_runs : int
            The number of new runs.
        blocks : int or list of int, optional
            The number of blocks, which are as even as can be, or their sizes. Each has a fixed effect, and the
            criterion covers the model's terms once those effects are fitted. An intercept is then the mean level of
            all the runs.
        repeats : bool
            Whether a candidate may get more than one of them.
        existing : frame, array or ExactDesign, optional
            Runs already made: a row for each, which need not be a candidate, or a count for each candidate. If they
            have a column ``block``, the new runs form a new block. With `blocks`, runs without one are one block.
        rng : int or numpy.random.Generator, optional
            Fixes the search and the order of the runs, unless the time limit cuts it short.
        time_limit : float, optional
            Seconds after which the best design so far is returned.
        starts : int, optional
            How many starts to make. By default up to 30, within a few seconds' work, until 12 agree on the best.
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
        """
        n_runs = count(n_runs, "n_runs")
        random = generator(rng)
        starts = None if starts is None else count(starts, "starts")
        require_memory(32.0 * n_runs, f"A sheet of {n_runs:,} runs", "Call solve() for the shares of the runs.")
        if not choice(repeats, "repeats", (True, False)) and n_runs > len(self._candidates):
            raise InputError(f"n_runs={n_runs} needs repeats, since there are {len(self._candidates)} candidates.")
        sizes = block_sizes(1 if blocks is None else blocks, n_runs)
        with Run(time_limit=time_limit, progress=progress) as run:
            made = self._existing(existing)
            is_blocked = blocks is not None or (made is not None and made.blocks is not None)
            effects = BlockEffects.of(self._candidates, made, sizes) if is_blocked else None
            allowed = AllowedWeights(self._constraints.form, None if repeats else 1 / n_runs)
            whole = self._for_runs(n_runs, allowed, made, effects)
            _require_enough_runs(whole, n_runs)
            model = (
                whole if effects is None or len(sizes) == 1 else self._for_runs(n_runs, allowed, made, effects.merged())
            )
            first_half = Run(time_limit=time_limit and max(run.remaining / 2, 0), progress=False)
            model = with_local_optima(model, self._robust, first_half)
            relaxed, dual = relax(model, first_half)
            whole = replace(whole, pooling=model.pooling, local_floors=model.local_floors)
            task = ExactTask(whole, sizes, *in_each_block(relaxed, dual, sizes), run)
            plan = Search(task, starts, random).best()
        chosen, counts = task.limits.totals(plan.chosen, plan.counts)
        check = check_constraints(model, chosen, counts / n_runs)
        certificate = certify(model, whole.loss(plan.chosen, plan.counts / n_runs), check, dual)
        status = "optimal" if task.proved else "feasible"
        if certificate.violation > run.tol or certificate.primal_value == np.inf:
            status, cause = "inaccurate", "The time limit ran out" if run.expired else "The search ended"
            warnings.warn(
                f"{cause} before it found an allowed design of {n_runs} runs that estimates the model. This one has "
                f"primal value {certificate.primal_value:.8g} and violation {certificate.violation:.2g}.",
                AccuracyWarning,
                stacklevel=2,
            )
        order = random.permutation(np.repeat(plan.chosen, plan.counts))
        order = order[np.argsort(task.limits.block_of(order), kind="stable")]
        return ExactDesign(
            **run.conclude(certificate, "exchange", prices_of_relaxation(model, relaxed, dual, check), status),
            **design_fields(whole, plan.chosen, plan.counts / n_runs, dual, n_runs),
            counts=np.bincount(chosen, counts, len(self._candidates)).astype(int),
            order=order % len(self._candidates),
            blocks=None if effects is None else np.repeat(effects.labels(), sizes),
        )

    def evaluate(self, design: Any, *, n_runs: int | None = None, scale: float = 1) -> Evaluation:
        """Score a design that was made elsewhere against the best weights for this problem.

        With X its regressors, the coefficients have the covariance ``C = scale² (XᵀX + prior_information)⁻¹``, and a
        prediction at v has the variance ``vᵀ C v``.

        Parameters
        ----------
        design : frame, array or Design
            A run sheet, with a row for each run, which need not be a candidate; or a count or weight for each
            candidate; or a result of this or another problem. If a sheet has a column ``block``, each block gets a
            fixed effect.
        n_runs : int, optional
            The number of runs, shared out in the design's proportions. By default it is the design's own total, or
            for weights that sum to 1, the problem's `n_runs` if it has one.
        scale : float
            The standard deviation of the noise, or in a generalised linear model the square root of the dispersion.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.optimal_design("~ dose", cs.candidates(dose=(0, 10)), criterion="c", target="dose")
        >>> score = problem.evaluate({"dose": [0, 2, 4, 6, 8, 10]})
        >>> round(score.efficiency, 4), score.stderr.round(4)
        (0.4667, array([0.7237, 0.1195]))
        """
        runs = self._runs(design, "design")
        scale = number(scale, "scale", 0)
        total = float(runs.amounts.sum())
        if not total:
            raise InputError("design has no runs.")
        if n_runs is not None:
            total = count(n_runs, "n_runs")
        elif abs(total - 1) <= PRINTED_SUM and (runs.chosen is not None or isinstance(design, Design)):
            total = self._planned_runs()
        with Run() as run:
            model = self._standardised(total, run)
            proposal, dual = relax(model, run)
            return evaluate(model, runs, total, scale, _design(model, proposal, dual, run, total), dual.loss)

    def _runs(self, design: Any, argument: str) -> Runs:
        if not isinstance(design, Design):
            return self._candidates.runs(design, argument)
        if isinstance(design, ExactDesign) and design.blocks is not None:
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

    def _for_runs(
        self, n_runs: float, allowed: AllowedWeights, made: Runs | None, effects: BlockEffects | None
    ) -> DesignModel:
        regressors, prior = self._candidates.points.regressors, self._prior
        if effects is not None:
            regressors, prior = effects.regressors(), effects.prior(prior)
        elif made is not None:
            prior = np.concatenate([prior, weighted_rows(made.points.regressors, made.amounts)], axis=1)
        share = prior / np.sqrt(n_runs)
        return DesignModel.of(self._candidates, regressors, share, self._aim, self._constraints, allowed)

    def _standardised(self, n_runs: float, run: Run) -> DesignModel:
        return with_local_optima(
            self._for_runs(n_runs, AllowedWeights(self._constraints.form), None, None), self._robust, run
        )

    def _describe(self) -> str:
        n_scenarios = self._candidates.n_scenarios
        scenarios = f", {self._robust} of {n_scenarios} scenarios" if n_scenarios > 1 else ""
        return (
            f"{self._aim.name}-optimal design, {len(self._candidates):,} candidates, {len(self.names)} terms{scenarios}"
        )

    def _variables(self) -> tuple[cp.Variable, ...]:
        index = self._candidates.factors.index
        return (NamedVariable(len(index), "weights", [None if index.dtype.kind in "iu" else list(index)]),)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (weights,) = variables
        n_runs = self._planned_runs()
        optima = None
        if self._robust == "worst" and self._candidates.n_scenarios > 1:
            optima = self._standardised(n_runs, Run(progress=False)).local_floors
        return objective(self._candidates, self._aim, self._prior / np.sqrt(n_runs), optima, weights)

    def _solve(self, run: Run) -> Design:
        n_runs = self._planned_runs()
        model = self._standardised(n_runs, run)
        return _design(model, *relax(model, run), run, n_runs)

    def _certify(self, point: Any, run: Run) -> Design:
        given = self._candidates.amounts(point, "point")
        n_runs = self._planned_runs()
        model = self._standardised(n_runs, run)
        relaxed, dual = relax(model, run)
        check = check_constraints(model, np.flatnonzero(given), given[given != 0])
        on_simplex = {"weights >= 0": max(-given.min(), 0), "sum(weights) == 1": abs(given.sum() - 1)}
        check = replace(check, violations=on_simplex | check.violations)
        chosen = np.flatnonzero(given > 0)  # a negative weight gives no information
        certificate = certify(model, model.loss(chosen, given[chosen]), check, dual)
        return Design(
            **run.conclude(certificate, GIVEN_POINT, prices_of_relaxation(model, relaxed, dual, check)),
            **design_fields(model, chosen, given[chosen], dual, n_runs) | {"weights": given},
        )


def _require_enough_runs(model: DesignModel, n_runs: int) -> None:
    names = model.candidates.names
    unknown = model.space.n - model.spectrum(np.zeros(0, int), np.zeros(0)).rank
    least = -(-unknown // model.space.responses)
    if model.criterion.needs_regular and n_runs < least:
        effects = " and the blocks" * (model.regressors.shape[3] > len(names))
        raise NoEstimateError(
            f"The {len(names)} terms ({listed(names)}){effects} need at least {least} new runs, not {n_runs}. "
            "Add runs, drop terms, or give prior_information."
        )


def _design(model: DesignModel, proposal: ProposedDesign, dual: DualBound, run: Run, n_runs: float) -> Design:
    check = check_constraints(model, proposal.chosen, proposal.weights)
    if check.may_conflict(run.tol):
        model.constraints.require_consistent(run.remaining)
    certificate = certify(model, model.loss(proposal.chosen, proposal.weights), check, dual)
    return Design(
        **run.conclude(certificate, "conic" if run.solver else "working set", prices(model, dual, check)),
        **design_fields(model, proposal.chosen, proposal.weights, dual, n_runs),
    )
