"""Whether a conic form has a point at all, and the auxiliary variables that best complete a given x."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative, Zero
from cvxstat.conic.form import ConicForm
from cvxstat.conic.scaling import column_sizes, smallest_sizes
from cvxstat.conic.subproblem import Subproblem
from cvxstat.core.types import Floats

Name = TypeVar("Name")

SMALLER = 1e-3  # than x


def proved_infeasible(form: ConicForm, time_limit: float = np.inf) -> bool:
    """Whether a checked Farkas ray shows that no x satisfies the rows. That holds in any units.

    A search overlooks a contradiction that is far smaller than x, so it is made on the constants' own scale too.
    """
    deadline = time.perf_counter() + time_limit
    origin = np.zeros(form.n)
    form = form.times(0.0)
    sizes = smallest_sizes(form)
    trials = [form]
    if sizes.min(initial=1.0) < SMALLER:
        trials.append(form.substitute(sizes))
    found = (
        Subproblem(one).minimize(None, origin, origin, time_limit=deadline - time.perf_counter()) for one in trials
    )
    return any(point.status == "infeasible" for point in found)


def minimal_conflict(conflict: list[Name], conflicts: Callable[[list[Name]], bool]) -> list[Name]:
    """A part of `conflict` that still `conflicts`, and from which nothing can be left out.

    This is the deletion filter of Chinneck and Dravnieks (1991), on ever smaller groups.
    """
    group = max(len(conflict) // 2, 1)
    while group:
        for start in reversed(range(0, len(conflict), group)):
            rest = conflict[:start] + conflict[start + group :]
            if conflicts(rest):
                conflict = rest
        group //= 2
    return conflict


def best_auxiliary(form: ConicForm, x: Floats, x_sizes: Floats) -> Floats:
    """The auxiliary variables with which x violates the rows least, summed over the single cones."""
    if not form.n_auxiliary:
        return np.zeros(0)
    sizes = column_sizes(form, np.where(x != 0, np.abs(x), x_sizes))
    scaled = form.rescaled(sizes)
    fixed = scaled.shifted(x / sizes[: form.n])
    fixed = ConicForm.of(form.n_auxiliary, fixed.A[:, form.n :], fixed.b, fixed.cones)
    fixed = fixed.only(
        (np.bincount(fixed.member_of[fixed.entries[0]], minlength=len(fixed.heads)) > 0)[fixed.member_of]
    )
    origin = np.zeros(fixed.n)
    return Subproblem(_elastic(fixed)).minimize(None, origin, origin).x * sizes[form.n :]


def _elastic(form: ConicForm) -> ConicForm:
    """The sum of the distances by which each single cone's rows must move inwards, as a function of x."""
    equal = form.rows_in(Zero)
    cones = [Nonnegative(cone.count) if isinstance(cone, Zero) else cone for cone in form.cones]
    inwards = np.concatenate([np.zeros(0), *(np.tile(cone.interior(), cone.count) for cone in cones)])
    count = len(form.heads)
    moves = sparse.csr_array((inwards, (np.arange(form.rows), form.member_of)), shape=(form.rows, count))
    A = sparse.block_array([[form.A, -moves], [-form.A[equal], -moves[equal]], [None, -sparse.eye_array(count)]])
    b = np.concatenate([form.b, -form.b[equal], np.zeros(count)])
    cost = np.concatenate([np.zeros(form.n), np.ones(count)])
    return ConicForm.of(form.n, A, b, [*cones, Nonnegative(int(equal.sum()) + count)], cost)
