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

        variables = _variables(caps, grouping.allowed, has_floors=bool(criterion.contamination))
        self._to_rule = variables[: m * groups]
        n = variables.shape[1]

        self._levels = criterion.levels(size)
        self._minimised = criterion.minimised
        A, b = merged.rows(self._levels)
        A = sparse.csr_array(A @ variables)
        self._tie_break = tie_break / len(b)
        rates = ConicForm.of(
            n,
            sparse.hstack([A, sparse.csr_array(-1.0 * self._minimised[:, None])], format="csr"),
            np.where(self._minimised, 0, criterion.limits) / self._levels - b,
            [Nonnegative(len(b))],
            np.r_[self._tie_break * A.sum(axis=0), 1],
        )
        # Balancing rescales the auxiliary variables, and a cost of 1 on each reads off by how much.
        marker = np.r_[np.zeros(stated.n), np.ones(stated.n_auxiliary)]
        stated = ConicForm.of(stated.n, stated.A, stated.b, stated.cones, marker).substitute(self._to_rule).balanced()
        self._stated = stated
        self._grouping = grouping
        rule = self._to_rule.tocoo()
        totals = sparse.csr_array((rule.data, (rule.row % groups, rule.col)), shape=(groups, n))
        self.form = ConicForm.stack(
            rates,
            replace(stated, c=np.zeros_like(stated.c)),
            ConicForm.equalities(totals, np.ones(groups)),
            ConicForm.inequalities(-sparse.eye_array(n, format="csr"), np.zeros(n)),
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


def _variables(caps: Floats, allowed: Mask, has_floors: bool) -> sparse.csr_array:
    """The map from the variables, each a share of its cap, to the groups' rule by rows and then its floors."""
    m, groups = allowed.shape
    entries = np.flatnonzero(allowed)
    floors = np.arange(m if has_floors else 0)
    of_floors = np.concatenate([floors.repeat(groups), floors])  # each adds to its decision's row, and is itself
    rows = np.append(entries, np.arange(len(of_floors)))
    columns = np.append(np.arange(len(entries)), len(entries) + of_floors)
    sizes = np.append(caps.ravel()[entries], caps.min(axis=1)[of_floors])
    variables = sparse.csr_array((sizes, (rows, columns)), shape=(m * groups + m, len(entries) + len(floors)))
    variables.eliminate_zeros()
    return variables
