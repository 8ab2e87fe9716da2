"""A detector's conic program over groups of outcomes, in units that give every rate and variable the size 1."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.conic.cones import Nonnegative
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.detection.certificate import RuleProposal
from cvxstat.detection.model import RuleCriterion
from cvxstat.detection.restrictions import RuleRestrictions, implied_caps

SOLVER_ZERO = 1e-9  # what solvers leave in place of a zero


@record
class Grouping:
    """The rules that treat all outcomes of a group alike, and take only the decisions that are `allowed` there."""

    group: Indices
    allowed: Mask

    @classmethod
    def separate(cls, shape: tuple[int, int]) -> Self:
        """Every rule."""
        return cls(np.arange(shape[1]), np.ones(shape, bool))

    @property
    def membership(self) -> sparse.csr_array:
        n = len(self.group)
        return sparse.csr_array((np.ones(n), self.group, np.arange(n + 1)), shape=(n, self.allowed.shape[1]))

    def admitting(self, decisions: Indices) -> Self:
        """These rules, and the one that takes these decisions."""
        m = len(self.allowed)
        group, keys = pd.factorize(self.group * m + decisions)
        allowed = self.allowed[:, keys // m]
        allowed[keys % m, np.arange(len(keys))] = True
        return type(self)(group, allowed)


class GroupedProgram:
    """The conic `form` for one grouping, when the objective is about `size`.

    Its variables are the allowed entries of the groups' rule and, under contamination, floors that add to every
    group. The objective is the largest minimised rate, plus `tie_break` times the sum of all rates.
    """

    def __init__(
        self,
        criterion: RuleCriterion,
        restrictions: RuleRestrictions,
        grouping: Grouping,
        size: float,
        tie_break: float = 0,
    ) -> None:
        m, groups = grouping.allowed.shape
        membership = grouping.membership
        merged = criterion.merged(membership)
        stated = ConicForm.everywhere(m * groups)
        if restrictions.form.rows:
            stated = restrictions.form.substitute(sparse.kron(sparse.eye_array(m), membership, format="csr"))
        caps = np.minimum(merged.caps(size), implied_caps(stated).reshape(m, groups))

        entries = sparse.diags_array(caps.ravel(), format="csc")[:, np.flatnonzero(grouping.allowed)]
        floors = sparse.diags_array(caps.min(axis=1), format="csc")[:, : m if criterion.contamination else 0]
        self._to_rule = sparse.hstack([entries, sparse.kron(floors, np.ones((groups, 1)))], format="csr")
        n = self._to_rule.shape[1]
        to_floors = sparse.hstack([sparse.csr_array((m, entries.shape[1])), floors])

        self._levels = criterion.levels(size)
        self._minimised = criterion.minimised
        A, b = merged.rows(self._levels)
        A = A @ sparse.vstack([self._to_rule, to_floors], format="csr")
        self._tie_break = tie_break / len(b)
        rates = ConicForm.of(
            n,
            sparse.hstack([A, -self._minimised[:, None].astype(float)]),
            np.where(self._minimised, 0, criterion.limits) / self._levels - b,
            [Nonnegative(len(b))],
            np.r_[self._tie_break * A.sum(axis=0), 1],
        )
        # Balancing rescales the auxiliary variables, and a cost of 1 on each reads off by how much.
        marker = np.r_[np.zeros(stated.n), np.ones(stated.n_auxiliary)]
        stated = ConicForm.of(stated.n, stated.A, stated.b, stated.cones, marker).substitute(self._to_rule).balanced()
        self._stated = stated
        self._grouping = grouping
        totals = sparse.hstack([sparse.eye_array(groups)] * m) @ self._to_rule
        self.form = ConicForm.stack(
            rates,
            replace(stated, c=np.zeros_like(stated.c)),
            ConicForm.equalities(totals, np.ones(groups)),
            ConicForm.inequalities(-sparse.eye_array(n), np.zeros(n)),
        )

    def proposal(self, point: Floats, multipliers: Floats, ray: bool = False) -> RuleProposal:
        """A valid rule and a dual in the user's units. A `ray` of infeasibility puts no weight on the objective."""
        n = self.form.n
        rates = len(self._levels)
        stated = self._stated
        rule = (self._to_rule @ np.where(point[:n] > SOLVER_ZERO, point[:n], 0)).reshape(self._grouping.allowed.shape)
        rule[:, ~rule.any(axis=0)] = 1
        weights = np.maximum(multipliers[:rates], 0)
        if ray:
            weights[self._minimised] = 0
            unit = 1 / np.abs(multipliers).max()
        else:
            weights += self._tie_break
            if not weights[self._minimised].sum() > SOLVER_ZERO:
                weights = self._minimised.astype(float)
                multipliers = np.zeros_like(multipliers)
            unit = self._levels[self._minimised][0] / weights[self._minimised].sum()
        return RuleProposal(
            rule=(rule / rule.sum(axis=0)).take(self._grouping.group, axis=1),
            weights=weights * unit / self._levels,
            auxiliary=point[n + 1 :] * stated.c[n:],
            multipliers=stated.row_map.T @ multipliers[rates : rates + stated.rows] * unit,
        )
