"""The routes for any number of hypotheses and any constraints."""

import cvxpy as cp
import numpy as np

from cvxstat.conic.embedding import Embedded
from cvxstat.conic.form import ConicForm
from cvxstat.conic.vertex import minimize_linear
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats
from cvxstat.detection.certificate import RuleLagrangian, RuleProposal, certify
from cvxstat.detection.model import RuleCriterion
from cvxstat.detection.restrictions import RuleRestrictions
from cvxstat.detection.routes.program import GroupedProgram, Grouping
from cvxstat.problems.run import Certificate, Run

SMALL_RULE = 1_000  # a rule this small is solved whole
FEW_DECISIONS = 8  # up to which every group may take each of them from the start
UPDATES, ADMITTED_UPDATES = 40, 25  # of the first weights; the last few give the first grouping
FIRST_UPDATE = 0.3  # in a weight's logarithm
UPDATE_GROWTH, UPDATE_DECAY = 1.2, 0.7  # while its sign stays, and when that turns
IDLE_BEFORE_OPENING = 5  # rounds without progress, after which every group may take every decision
MOST_ALONE = 0.2  # the share of outcomes that constraints can single out before grouping stops paying
BYTES_PER_NONZERO = 600  # of a whole program, in cvxpy and a solver together
PATIENCE = 25  # rounds without progress
RESCALE = 1e-2  # an objective that falls below this share of its unit is solved again in a new one
GOAL = 1e-8  # the error that the default route aims for, so that the rule is accurate as well as its value
RAY_MARGIN = 1e-9  # by which a ray must separate all rules from the constraints


def cheapest_decisions(costs: Floats) -> Floats:
    """The rule that takes each outcome's cheapest decision, and the first of those that tie."""
    return (np.arange(len(costs))[:, None] == costs.argmin(axis=0)).astype(float)


def whole(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> tuple[RuleProposal, Certificate]:
    """Send the whole problem to the named solver, and again in a smaller unit if its value is too small to resolve."""
    advice = "Leave out solver: the default route groups the outcomes."
    require_memory(_whole_bytes(criterion, restrictions.form), f"solver={run.solver!r}", advice)
    size = _first_size(criterion, restrictions)
    while True:
        program = GroupedProgram(criterion, restrictions, Grouping.separate(criterion.shape), size)
        x = cp.Variable(program.form.n)
        part = Embedded(program.form, x)
        run.call_solver(cp.Problem(cp.Minimize(part.objective), part.constraints), unit=size, shift=criterion.offset)
        point = np.r_[np.zeros(x.size) if x.value is None else x.value, part.auxiliary()]
        proposal = program.proposal(point, part.multipliers())
        certificate = certify(criterion, restrictions, proposal)
        previous = size
        size = criterion.size(proposal.rule)
        if certificate.meets(run.tol) or run.expired or not 0 < size < RESCALE * previous:
            return proposal, certificate


def refined(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> tuple[RuleProposal, Certificate]:
    """Solve over groups of outcomes, and split the groups whose members disagree at the resulting prices.

    When none do, the groups' optimum is the optimum. Outcomes far from a boundary between decisions stay in a few
    large groups, and so do those with equal likelihood ratios. The method is column aggregation (Zipkin, 1980).
    """
    grouping = feasible_grouping(criterion, restrictions, run)
    size = _first_size(criterion, restrictions)
    goal = min(run.tol, GOAL)
    best = None
    idle = 0
    while True:
        program = GroupedProgram(criterion, restrictions, grouping, size, tie_break=goal / 10)
        found = minimize_linear(program.form, run.remaining)
        proposal = program.proposal(found.point, found.multipliers * (found.status != "infeasible"))
        certificate = certify(criterion, restrictions, proposal)
        run.step(certificate.error)
        previous = size
        size = criterion.size(proposal.rule)
        idle = 0 if size < previous * (1 - goal) else idle + 1
        if best is None or certificate.error <= best[1].error:
            best = proposal, certificate
        if certificate.error <= goal or run.expired or idle > PATIENCE or found.status == "infeasible":
            return best
        caps = np.minimum(criterion.caps(2 * size), restrictions.caps)
        finer = _split(grouping, RuleLagrangian.of(criterion, restrictions, proposal), caps)
        if finer is None and not size < RESCALE * previous:
            return best
        grouping = finer or grouping
        if idle == IDLE_BEFORE_OPENING:
            grouping = Grouping(grouping.group, np.ones_like(grouping.allowed))


def feasible_grouping(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> Grouping:
    """A grouping that holds a feasible rule if any does. Rays of infeasibility show where to split."""
    grouping = _first_grouping(criterion, restrictions.form, run)
    size = _first_size(criterion, restrictions)
    while restrictions.form.rows and grouping.allowed.sum() < restrictions.form.n and not run.expired:
        program = GroupedProgram(criterion, restrictions, grouping, size)
        found = minimize_linear(program.form, run.remaining)
        if found.status != "infeasible":
            break
        ray = RuleLagrangian.of(criterion, restrictions, program.proposal(found.point, found.multipliers, ray=True))
        caps = np.minimum(criterion.caps(np.inf), restrictions.caps)
        if ray.within(caps).minimum() > RAY_MARGIN or (finer := _split(grouping, ray, caps)) is None:
            break
        grouping = finer
    return grouping


def feasible_set(criterion: RuleCriterion, form: ConicForm, run: Run) -> ConicForm:
    """A small form that is empty only if no rule satisfies `form` and the criterion's limits."""
    restrictions = RuleRestrictions.of(form, criterion.shape)
    grouping = feasible_grouping(criterion, restrictions, run)
    if run.expired:
        return ConicForm.everywhere(1)
    return GroupedProgram(criterion, restrictions, grouping, _first_size(criterion, restrictions)).form


def _whole_bytes(criterion: RuleCriterion, form: ConicForm) -> float:
    m, n = criterion.shape
    return BYTES_PER_NONZERO * ((4 * m + len(criterion.limits)) * n + form.A.nnz)


def _likeliest(criterion: RuleCriterion) -> Floats:
    return criterion.weighted(1 / criterion.levels(1.0))[0]


def _first_size(criterion: RuleCriterion, restrictions: RuleRestrictions) -> float:
    """An upper bound on the optimum, to within the number of hypotheses."""
    if restrictions.form.rows or not criterion.minimised.all():
        return criterion.size(np.full(criterion.shape, 1 / criterion.shape[0])) or 1.0
    return criterion.size(cheapest_decisions(_likeliest(criterion))) or 1.0


def _first_grouping(criterion: RuleCriterion, form: ConicForm, run: Run) -> Grouping:
    """Outcomes that a constraint singles out stand alone, and the rest go by their likeliest hypothesis."""
    m, n = criterion.shape
    A = form.A[:, : form.n]
    alone = np.zeros(n, bool)
    alone[A[np.diff(A.indptr) <= 4 * m].indices % n] = True
    if m * n <= SMALL_RULE or alone.mean() > MOST_ALONE:
        require_memory(_whole_bytes(criterion, form), "Constraints on so many single outcomes", "Use coarser bins.")
        return Grouping.separate(criterion.shape)
    if m > FEW_DECISIONS and not form.rows and criterion.minimised.all():
        return _near_equal_rates(criterion, run)
    start = Grouping(np.cumsum(alone) * alone, np.ones((m, alone.sum() + 1), bool))
    return start.admitting(_likeliest(criterion).argmin(axis=0))


def _near_equal_rates(criterion: RuleCriterion, run: Run) -> Grouping:
    """The Bayes rules of weights that are nearly least favourable, by multiplicative updates. Few decisions compete."""
    m, n = criterion.shape
    grouping = Grouping(np.zeros(n, np.intp), np.zeros((m, 1), bool))
    weights = np.ones(len(criterion.minimised))
    steps = np.full(len(weights), FIRST_UPDATE)
    signs = np.zeros(len(weights))
    for left in reversed(range(UPDATES)):
        costs = criterion.weighted(weights)[0]
        if run.expired:
            return grouping.admitting(costs.argmin(axis=0))
        if left < ADMITTED_UPDATES:
            grouping = grouping.admitting(costs.argmin(axis=0))
        rates = criterion.rates(cheapest_decisions(costs))
        previous, signs = signs, np.sign(rates - weights @ rates / weights.sum())
        steps = np.minimum(steps * np.where(signs == previous, UPDATE_GROWTH, UPDATE_DECAY), FIRST_UPDATE)
        weights *= np.exp(steps * signs)
    return grouping


def _split(grouping: Grouping, lagrangian: RuleLagrangian, caps: Floats) -> Grouping | None:
    """A grouping that also holds the Lagrangian's minimiser within the caps; None if this one does."""
    costs = lagrangian.costs
    capped = lagrangian.within(caps)
    if capped is lagrangian:
        finer = grouping.admitting(costs.argmin(axis=0))
    else:
        gains = (capped.costs - costs) * caps
        finer = grouping.admitting(np.where(capped.costs > costs, np.inf, costs).argmin(axis=0))
        finer = finer.admitting(np.where(gains.any(axis=0), gains.argmax(axis=0), costs.argmin(axis=0)))
    return finer if finer.allowed.sum() > grouping.allowed.sum() else None
