"""The certificate of a detector.

Weights w on the rates and multipliers on the constraints give a linear function below the problem. Each outcome
minimises that on its own, by taking its cheapest decision, and the sum is a lower bound: the Bayes risk of w.
See Boyd and Vandenberghe (2004), section 7.3.
"""

from dataclasses import field

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.detection.model import SMALLEST, RuleCriterion
from cvxstat.detection.restrictions import RuleRestrictions
from cvxstat.problems.run import Certificate

CLOSED_GAP = 1e-12  # a relative gap this small needs no better bound
UNAVOIDABLE_SHARE = 1e-6  # of the unavoidable cost, which joins the gap's unit since adding it rounds both values


@record
class RuleProposal:
    """A rule with its constraints' auxiliary variables, and a guess at the dual: `weights` and `multipliers`."""

    rule: Floats
    weights: Floats
    auxiliary: Floats = field(default_factory=lambda: np.zeros(0))
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))


@record
class RuleLagrangian:
    """The function ``sum(costs * T) + floor_costs @ (1 - floors) + constant`` of a rule."""

    costs: Floats
    floor_costs: Floats
    constant: float

    @classmethod
    def of(cls, criterion: RuleCriterion, restrictions: RuleRestrictions, proposal: RuleProposal) -> "RuleLagrangian":
        costs, floor_costs = criterion.weighted(proposal.weights)
        limited = ~criterion.minimised
        constant = -float(proposal.weights[limited] @ criterion.limits[limited])
        if restrictions.form.rows and (minorant := restrictions.form.minorant(proposal.multipliers)):
            costs = costs + minorant.slope.reshape(costs.shape)
            constant = constant + minorant.offset
        return cls(costs, floor_costs, constant)

    def minimum(self) -> float:
        """The least value over all rules. Any rule is a mixture of constant ones and one whose floors are 0."""
        least = self.costs.min(axis=0).sum() + self.floor_costs.sum()
        if self.floor_costs.any():
            other_floor_costs = (1 - np.eye(len(self.costs))) @ self.floor_costs
            least = min(least, (self.costs.sum(axis=1) + other_floor_costs).min())
        return float(least + self.constant)

    def within(self, caps: Floats) -> "RuleLagrangian":
        """A function that is no larger where ``T <= caps``, in which no outcome prefers a decision with a small cap.

        A solver's multipliers are too coarse to price a decision that can only have a probability such as 1e-20.
        """
        is_uncapped = caps >= np.minimum(caps.max(axis=0), 1 / len(caps))
        if is_uncapped.all():
            return self
        costs = np.maximum(self.costs, np.where(is_uncapped, self.costs, np.inf).min(axis=0))
        return RuleLagrangian(costs, self.floor_costs, self.constant - float(np.sum((costs - self.costs) * caps)))


def measure(criterion: RuleCriterion, rule: Floats) -> tuple[float, float, dict[str, float]]:
    """A rule's objective without the offset, the unit of its gap, and its violation of the model's own constraints."""
    limited = ~criterion.minimised
    rates = criterion.rates(rule)
    size = float(rates[~limited].max())
    violations = {
        "alpha": float(((rates[limited] - criterion.limits[limited]) / criterion.levels(size)[limited]).max(initial=0)),
        "probabilities": float(max(np.abs(rule.sum(axis=0) - 1).max(), -rule.min())),
    }
    return size, max(size + UNAVOIDABLE_SHARE * abs(criterion.offset), SMALLEST), violations


def certify(criterion: RuleCriterion, restrictions: RuleRestrictions, proposal: RuleProposal) -> Certificate:
    """Recompute the objective, the violation and a lower bound. The objective's weights must sum to 1."""
    size, unit, violations = measure(criterion, proposal.rule)
    violation = max(restrictions.violation(proposal.rule, proposal.auxiliary), *violations.values())
    lagrangian = RuleLagrangian.of(criterion, restrictions, proposal)
    bound = lagrangian.minimum()
    if bound < size * (1 - CLOSED_GAP):
        # Either the optimum exceeds twice this rule's value, or an optimal rule lies within these caps.
        caps = np.minimum(criterion.caps(2 * size), restrictions.caps)
        if not criterion.limits.all():  # no finite weight need price a limit of 0
            caps = caps * (criterion.weighted(1.0 * (criterion.limits == 0))[0] == 0)
        bound = max(bound, min(lagrangian.within(caps).minimum(), 2 * size))
    bound = max(bound, 0.0)  # no rate is negative
    return Certificate(size + criterion.offset, bound + criterion.offset, violation, unit, violations)
