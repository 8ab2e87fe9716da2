"""A run sheet by exchange among listed candidates, from the request to the result."""

from dataclasses import replace

import numpy as np

from cvxstat.design.certificate import certify, check_constraints, prices_of_relaxation
from cvxstat.design.exact.blocks import BlockEffects
from cvxstat.design.exact.request import SheetRequest
from cvxstat.design.exact.search import ExchangeSearch
from cvxstat.design.exact.task import Allocation, ExactTask, in_each_block
from cvxstat.design.model import DesignModel
from cvxstat.design.result import ExactDesign, design_of, sheet_status
from cvxstat.design.routes.working_set import relax, with_local_optima
from cvxstat.design.statement import DesignStatement
from cvxstat.problems.run import Run


def sheet_by_exchange(
    statement: DesignStatement, request: SheetRequest, rng: np.random.Generator, run: Run, given: ExactDesign | None
) -> ExactDesign:
    """The best sheet found, or the `given` one as this statement scores it."""
    n_runs, m = request.n_runs, len(statement.candidates)
    whole, model = _models(statement, request)
    bounding = share_of(run, 1 / 2)
    model = with_local_optima(model, statement.robust, bounding)
    relaxed, dual = relax(model, bounding)
    whole = replace(whole, pooling=model.pooling, local_floors=model.local_floors)
    task = ExactTask(whole, request.sizes, *in_each_block(relaxed, dual, request.sizes), run)
    if given is None:
        plan = ExchangeSearch(task, request.starts, rng).best()
        order = rng.permutation(np.repeat(plan.chosen, plan.counts))
        order = order[np.argsort(task.limits.block_of(order), kind="stable")]
    else:
        order = m * request.groups + given.order
        plan = Allocation(*np.unique(order, return_counts=True))
        task.offer(plan)
    chosen, counts = task.limits.totals(plan.chosen, plan.counts)
    check = check_constraints(model, chosen, counts / n_runs)
    certificate = certify(model, whole.loss(plan.chosen, plan.counts / n_runs), check, dual)
    status = sheet_status(certificate, task.proved, run.tol)
    conclusion = run.conclude(certificate, "exchange", prices_of_relaxation(model, relaxed, dual, check), status)
    design = design_of(conclusion, whole, plan.chosen, plan.counts / n_runs, dual, n_runs)
    return request.sheet(design, np.bincount(order % m, minlength=m), order % m)


def share_of(run: Run, share: float) -> Run:
    """A run with a share of the time that is left, so that one stage leaves the next some."""
    return Run(time_limit=None if run.remaining == np.inf else max(share * run.remaining, 0), progress=False)


def _models(statement: DesignStatement, request: SheetRequest) -> tuple[DesignModel, DesignModel]:
    """The model with the candidates of each block, and the one for the best weights, in which the blocks are merged."""

    def with_effects(effects: BlockEffects) -> DesignModel:
        return statement.model(request.n_runs, request.cap, effects.regressors(), effects.prior(statement.prior))

    if isinstance(request.effects, BlockEffects):
        whole = with_effects(request.effects)
        request.require_enough_runs(whole)
        return whole, whole if len(request.sizes) == 1 else with_effects(request.effects.merged())
    whole = statement.model(request.n_runs, request.cap, prior=request.known(statement.prior))
    request.require_enough_runs(whole)
    return whole, whole
