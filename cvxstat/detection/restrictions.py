"""The user's constraints on a rule, rewritten so that a small error rate counts relative to its own size."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import TINY, Cone, Nonnegative, SecondOrder, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats

SUM_ROUNDING = 1e-15  # of a sum of probabilities
NEARLY_WHOLE_ROW = 1e-3  # a limit this close to the sum of its row's coefficients is restated on the other decisions
SAFETY = 1e-9  # of a row's terms, by which an implied bound is widened against rounding error
PASSES = 4  # through the rows, where bounds must travel by way of auxiliary variables


@record
class RuleRestrictions:
    """A form in the rule, flattened by rows. It is balanced for entries as large as `caps`, which it implies.

    Its auxiliary variables are the user's divided by `auxiliary_sizes`.
    """

    form: ConicForm
    caps: Floats
    auxiliary_sizes: Floats

    @classmethod
    def of(cls, form: ConicForm, shape: tuple[int, int]) -> Self:
        if not form.rows:
            return cls(form, np.ones((shape[0], 1)), np.ones(form.n_auxiliary))
        form = _complemented(form, shape)
        caps = implied_caps(form)
        scaled = form.substitute(sparse.diags_array(caps)).without_idle_rows()
        balanced = scaled.balanced().substitute(sparse.diags_array(1 / caps))
        return cls(balanced, caps.reshape(shape), scaled.sizes[form.n :])

    def violation(self, rule: Floats, auxiliary: Floats) -> float:
        """How far the worst cone is from holding, relative to the terms that it adds up."""
        if not self.form.rows:
            return 0.0
        point = np.r_[rule.ravel(), auxiliary]
        sizes = np.maximum(abs(self.form.A) @ np.abs(point), 1)
        return max(
            cone.distance(slack / np.repeat(size.reshape(cone.count, -1).max(axis=1), cone.dimension))
            for cone, slack, size in self.form.blocks(self.form.slack(point), sizes)
        )


def _complemented(form: ConicForm, shape: tuple[int, int]) -> ConicForm:
    """Restate rows such as "right with probability 1 - 1e-9" as "wrong with probability 1e-9". Rules see no change."""
    m, n = shape
    for sign in (1, -1):
        part = (sign * form.A[:, : form.n]).maximum(0) * sign
        full = part.sum(axis=1)
        near = np.abs(form.b - full) < NEARLY_WHOLE_ROW * np.abs(full)
        if near.any():
            part = sparse.diags_array(near.astype(float)) @ part
            by_outcome = sparse.kron(np.ones((m, 1)), sparse.eye_array(n), format="csr")
            spread = part @ by_outcome @ by_outcome.T
            spread.resize(form.A.shape)
            rest = np.where(np.abs(form.b - full) > SUM_ROUNDING * np.abs(full), form.b - full, 0)
            form = replace(form, A=sparse.csr_array(form.A - spread), b=np.where(near, rest, form.b))
    return form


def implied_caps(form: ConicForm) -> Floats:
    """Positive upper bounds on x in [0, 1], found by passing intervals through the rows of the form."""
    if not form.rows:
        return np.ones(form.n)
    consequences = sparse.csr_array(sparse.block_diag([_linear_consequences(cone) for cone in form.cones]))
    A = sparse.coo_array(consequences @ form.A)
    b = consequences @ form.b
    A.eliminate_zeros()
    row, column = A.coords
    a = A.data
    own = column < form.n
    low = np.r_[np.zeros(form.n), np.full(form.n_auxiliary, -np.inf)]
    high = np.r_[np.ones(form.n), np.full(form.n_auxiliary, np.inf)]
    # A row with no slack would cap its entries at 0 and lose its price. It gets the slack of its lightest entry.
    lightest = np.full(len(b), np.inf)
    np.minimum.at(lightest, row[own], np.abs(a[own]))
    for _ in range(PASSES if form.n_auxiliary else 1):
        with np.errstate(over="ignore", invalid="ignore"):
            least = a * np.where(a > 0, low[column], high[column])
            unbounded = ~np.isfinite(least)
            least[unbounded] = 0
            slack = b - np.bincount(row, least, len(b)) + SAFETY * np.bincount(row, np.abs(least), len(b))
            bound = np.where(own, np.maximum(slack, lightest)[row], slack[row] + least) / a
        known = np.bincount(row, unbounded, len(b))[row] == unbounded
        np.fmin.at(high, column[known & (a > 0)], bound[known & (a > 0)])
        np.fmax.at(low, column[known & (a < 0) & ~own], bound[known & (a < 0) & ~own])
    return np.maximum(high[: form.n], TINY)


def _linear_consequences(cone: Cone) -> sparse.csr_array:
    """Rows C such that ``C @ s >= 0`` wherever s lies in the cone."""
    identity = sparse.csr_array(sparse.eye_array(cone.rows))
    if isinstance(cone, Zero):
        return sparse.vstack([identity, -identity], format="csr")
    if isinstance(cone, SecondOrder):
        heads = identity[np.arange(cone.rows) // cone.dimension * cone.dimension]
        return sparse.vstack([heads + identity, heads - identity], format="csr")
    return identity if isinstance(cone, Nonnegative) else identity[:0]
