"""DAQP, for dense problems with linear rows.

See Arnström, Bemporad and Axehill (2022), "A dual active-set solver for embedded quadratic programming using
recursive LDLᵀ updates".
"""

import time
from functools import partial

import daqp  # ty: ignore[import-not-found]
import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cvxstat.conic.backends.program import Program, Proposal
from cvxstat.conic.cones import Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.solver import SHORTEST_LIMIT
from cvxstat.core.types import Floats
from cvxstat.core.waiting import in_time
from cvxstat.linalg.arrays import dense
from cvxstat.linalg.factor import Cholesky

FEW_VARIABLES = 150  # up to this many, dense arithmetic wins whatever the structure
MOST_ENTRIES = 10_000_000  # entries of the dense matrix of rows
DEFINITE_RIDGE = 1e-7  # it makes a singular Hessian definite; the answer is then only a start for the other back ends
PRIMAL_TOLERANCE = 1e-12  # DAQP's own 1e-6 would overlook a constraint on a smaller scale than the data
STEPS_PER_ROW = 10
FEW_ENTRIES = 500_000  # a matrix of rows that is no larger goes to DAQP whole
FEW_ROWS = 10  # and so does one with no more rows than this for each variable
BRIEF = 200_000  # entries, up to which a solve is over before anyone would interrupt it
HELD_BY_RIDGE = 1e-6  # of the squared step that only the ridge would stop: a longer one suggests that no row does
_EQUALITY = 5
_NO_BOUND = 1e30


def suits(program: Program) -> bool:
    """Whether the rows are linear, and the problem small or dense."""
    form = program.form
    rows, columns = form.A.shape
    is_dense = isinstance(program.hessian.matrix, np.ndarray) and not form.n_auxiliary
    return form.is_polyhedral and 0 < rows * columns <= MOST_ENTRIES and (columns <= FEW_VARIABLES or is_dense)


def solve(program: Program, multipliers: Floats | None, time_limit: float) -> Proposal | None:
    """The answer, from the active set of these `multipliers`; None if DAQP gives up, or finds no feasible point."""
    deadline = time.perf_counter() + time_limit
    form = program.form
    root = _definite_root(program)
    if root is None:
        return None
    # DAQP would make this change of variables itself, but without BLAS, and so many times more slowly.
    whitened = linalg.solve_triangular(
        root, np.vstack([dense(form.matrix), program.slope(program.origin)]).T, trans="T", check_finite=False
    ).T
    A, slope = whitened[:-1], whitened[-1]
    lengths = positive(np.sqrt(np.vecdot(A, A)))
    A = np.ascontiguousarray(A / lengths[:, None])
    upper = form.slack(program.origin) / lengths
    slope = np.ascontiguousarray(slope / program.objective_size)
    kinds = np.where(form.rows_in(Zero), _EQUALITY, 0 if multipliers is None else multipliers > 0).astype(np.intc)
    found = _on_working_rows(A, upper, slope, kinds, deadline)
    if found is None:
        return None
    step, prices = found
    if program.is_linear and step @ step > HELD_BY_RIDGE * (slope @ slope):
        # Without the rows' constants, the answer is the steepest direction in which one can go on for ever.
        ray = _on_working_rows(A, np.zeros(len(A)), slope, kinds, deadline)
        if ray is not None and ray[0] @ ray[0] > step @ step / 2:
            return Proposal("unbounded", linalg.solve_triangular(root, ray[0], check_finite=False), prices)
    point = program.origin + linalg.solve_triangular(root, step, check_finite=False)
    return Proposal("solved", point, prices * program.objective_size / lengths)


def _on_working_rows(
    A: Floats, upper: Floats, slope: Floats, kinds: NDArray[np.intc], deadline: float
) -> tuple[Floats, Floats] | None:
    """The x that minimises ``|x|² / 2 + slope @ x`` under ``A x <= upper``, and its multipliers.

    DAQP reads all of its rows at each pivot. So of very many, as a shape has, it gets only some that were broken.
    """
    size = len(slope)
    is_given = (kinds != 0) | (A.size <= FEW_ENTRIES or len(A) <= FEW_ROWS * size)
    step, prices = -slope, np.zeros(len(A))
    while True:
        if is_given.any():
            rows = slice(None) if is_given.all() else is_given
            remaining = deadline - time.perf_counter()
            work = partial(
                daqp.solve,
                np.eye(size),
                slope,
                A[rows],
                upper[rows],
                np.where(kinds == _EQUALITY, upper, -_NO_BOUND)[rows],
                kinds[rows],
                primal_tol=PRIMAL_TOLERANCE,
                iter_limit=STEPS_PER_ROW * sum(A.shape),
                time_limit=max(remaining, SHORTEST_LIMIT) if remaining < np.inf else 0.0,
            )
            found = in_time(work, remaining, is_brief=A.size <= BRIEF)
            if found is None or found[2] <= 0:
                return None
            step, _, _, details = found
            prices[rows] = details["lam"]
        excess = np.where(is_given, 0.0, A @ step - upper)
        broken = np.flatnonzero(excess > PRIMAL_TOLERANCE)
        if not len(broken):
            return step, prices
        is_given[broken[:: len(broken) // size + 1]] = True  # evenly, since neighbouring rows are nearly the same
        is_given[excess.argmax()] = True
        kinds = np.where(kinds == _EQUALITY, kinds, prices > 0).astype(np.intc)


def _definite_root(program: Program) -> Floats | None:
    """A triangular root of the Hessian over the objective's size, with a ridge if that is nearly singular."""
    hessian = program.hessian
    factor = hessian.quick_factor if hessian.norms.all() else None
    if not isinstance(factor, Cholesky) or not hessian.is_well_conditioned:
        squares = np.where(hessian.norms > 0, hessian.norms**2, program.objective_size / program.sizes**2)
        factor = Cholesky.of(dense(hessian.gram) + np.diag(DEFINITE_RIDGE * squares))
    return None if factor is None else factor.root / np.sqrt(program.objective_size)
