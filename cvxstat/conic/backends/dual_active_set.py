"""DAQP, for dense problems with linear rows.

See Arnström, Bemporad and Axehill (2022), "A dual active-set solver for embedded quadratic programming using
recursive LDLᵀ updates".
"""

import daqp  # ty: ignore[import-not-found]
import numpy as np
from scipy import linalg

from cvxstat.conic.backends.program import Program, Proposal
from cvxstat.conic.cones import Zero
from cvxstat.conic.cones.base import positive
from cvxstat.conic.solver import SHORTEST_LIMIT
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import dense
from cvxstat.linalg.factor import Cholesky

FEW_VARIABLES = 150  # up to this many, dense arithmetic wins whatever the structure
LARGEST = 10_000_000  # entries of the dense matrix of rows
RIDGE = 1e-7  # it makes a singular Hessian definite; the answer is then only a start for the other back ends
FEASIBLE = 1e-12  # DAQP's own 1e-6 would overlook a constraint on a smaller scale than the data
STEPS_PER_ROW = 10
_EQUALITY = 5
_NO_BOUND = 1e30


def suits(program: Program) -> bool:
    """Whether the rows are linear, and the problem small or dense."""
    form = program.form
    rows, columns = form.A.shape
    is_dense = isinstance(program.hessian.matrix, np.ndarray) and not form.n_auxiliary
    return form.is_polyhedral and 0 < rows * columns <= LARGEST and (columns <= FEW_VARIABLES or is_dense)


def solve(program: Program, multipliers: Floats | None, time_limit: float) -> Proposal | None:
    """The answer, from the active set of these `multipliers`; None if DAQP gives up, or finds no feasible point."""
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
    upper = form.slack(program.origin) / lengths
    equal = form.rows_in(Zero)
    step, _, flag, details = daqp.solve(
        np.eye(len(slope)),
        np.ascontiguousarray(slope / program.objective_size),
        np.ascontiguousarray(A / lengths[:, None]),
        upper,
        np.where(equal, upper, -_NO_BOUND),
        np.where(equal, _EQUALITY, 0 if multipliers is None else multipliers > 0).astype(np.intc),
        primal_tol=FEASIBLE,
        iter_limit=STEPS_PER_ROW * sum(A.shape),
        time_limit=max(time_limit, SHORTEST_LIMIT) if time_limit < np.inf else 0.0,
    )
    if flag <= 0:
        return None
    point = program.origin + linalg.solve_triangular(root, step, check_finite=False)
    return Proposal("solved", point, details["lam"] * program.objective_size / lengths)


def _definite_root(program: Program) -> Floats | None:
    """A triangular root of the Hessian over the objective's size, with a ridge if that is nearly singular."""
    hessian = program.hessian
    factor = hessian.quick_factor if hessian.norms.all() else None
    if not isinstance(factor, Cholesky) or not hessian.is_well_conditioned:
        squares = np.where(hessian.norms > 0, hessian.norms**2, program.objective_size / program.sizes**2)
        factor = Cholesky.of(dense(hessian.gram) + np.diag(RIDGE * squares))
    return None if factor is None else factor.root / np.sqrt(program.objective_size)
