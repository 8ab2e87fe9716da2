"""Which route applies to which detector. The first that does is taken."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvxstat.detection.certificate import RuleProposal, certify
from cvxstat.detection.model import ErrorRates, ExpectedCost, RuleCriterion
from cvxstat.detection.restrictions import RuleRestrictions
from cvxstat.detection.routes.grouping import cheapest_decisions, refined, whole
from cvxstat.detection.routes.sorting import Ranking
from cvxstat.problems.run import Certificate, Run

Certified = tuple[RuleProposal, Certificate]


class RuleRoute(NamedTuple):
    """An algorithm, and when it applies."""

    name: str
    applies: Callable[[RuleCriterion, RuleRestrictions, Run], bool]
    solve: Callable[[RuleCriterion, RuleRestrictions, Run], Certified]


def _has_one_cost(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> bool:
    return isinstance(criterion, ExpectedCost) and len(criterion.costs) == 1 and not restrictions.form.rows


def _by_least_cost(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> Certified:
    assert isinstance(criterion, ExpectedCost)
    run.step()
    proposal = RuleProposal(cheapest_decisions(criterion.costs[0]), np.ones(1))
    return proposal, certify(criterion, restrictions, proposal)


def _has_one_pair(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> bool:
    return isinstance(criterion, ErrorRates) and len(criterion.limits) == 2 and not restrictions.form.rows


def _by_sorting(criterion: RuleCriterion, restrictions: RuleRestrictions, run: Run) -> Certified:
    assert isinstance(criterion, ErrorRates)
    run.step()
    ranking = Ranking(*criterion.likelihoods[0])
    if criterion.minimised.all():
        proposal = ranking.minimax(criterion.contamination)
    else:
        proposal = ranking.neyman_pearson(criterion.limits[0])
    return proposal, certify(criterion, restrictions, proposal)


ROUTES = (
    RuleRoute("conic", lambda criterion, restrictions, run: run.solver is not None, whole),
    RuleRoute("least cost", _has_one_cost, _by_least_cost),
    RuleRoute("sorting", _has_one_pair, _by_sorting),
    RuleRoute("grouping", lambda criterion, restrictions, run: True, refined),
)
