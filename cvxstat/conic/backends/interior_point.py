"""Clarabel, for any cones. See Goulart and Chen (2024), "Clarabel: an interior-point solver for conic programs"."""

from collections.abc import Callable
from functools import partial
from threading import Event

import numpy as np
from clarabel import DefaultSettings, DefaultSolution, DefaultSolver, ZeroConeT  # ty: ignore[missing-module-member]
from scipy import sparse

from cvxstat.conic.backends.program import Program, Proposal, Status
from cvxstat.conic.cones import Semidefinite
from cvxstat.conic.form import ConicForm, by_rows
from cvxstat.conic.scaling import row_scaling
from cvxstat.conic.solver import SHORTEST_LIMIT
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats
from cvxstat.core.waiting import interruptibly
from cvxstat.linalg.quadratic import Quadratic

BEST_ACCURACY = 1e-11  # about the best that it reaches
LONG_STEPS = 0.99  # of the way to the boundary, which is Clarabel's default
SHORT_STEPS = 0.9  # long ones can strand it at the boundary of an exponential cone, far from the optimum
BRIEF = 20_000  # entries, up to which a solve is over before anyone would interrupt it
BYTES_PER_ENTRY = 50  # at least, in Clarabel's copies and its factor; it aborts Python if memory runs out
_STATUSES: dict[str, Status] = {
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
    "Solved": "solved",
    "AlmostSolved": "solved",
}


def solve(
    program: Program, x: Floats, sizes: Floats, steps: float, time_limit: float, accuracy: float = BEST_ACCURACY
) -> Proposal | None:
    """The answer to the problem restated about `x`, in variables of these `sizes`; None if Clarabel breaks down."""
    form = program.form.shifted(x)
    centre = np.concatenate([x, np.zeros(form.n_auxiliary)])
    scaling = row_scaling(form, sizes)
    rows = _in_clarabels_order(form, scaling.matrix())
    A = rows @ form.A
    A.data *= sizes[A.indices]
    b = rows @ form.b
    slope = program.slope(centre) * sizes
    unit = max(np.abs(slope).max(), np.max(program.hessian.norms * sizes) ** 2) or 1.0
    P, A, extra = _residual_form(program.hessian.scaled(sizes / np.sqrt(unit)), A)
    cones = [member for cone in form.cones for member in cone.for_clarabel()]
    cones += [ZeroConeT(extra)] if extra else []

    settings = DefaultSettings()
    settings.verbose = False
    settings.time_limit = max(time_limit, SHORTEST_LIMIT)
    settings.max_threads = 1
    settings.max_step_fraction = steps
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = accuracy
    settings.chordal_decomposition_enable = False  # it completes the multipliers only approximately
    zeros = np.zeros(extra)
    entries = P.nnz + A.nnz + sum(cone.rows**2 // 2 for cone in form.cones if isinstance(cone, Semidefinite))
    require_memory(BYTES_PER_ENTRY * entries, "The conic subproblem", "Use fewer variables or smaller constraints.")
    create = partial(DefaultSolver, P, np.r_[slope / unit, zeros], A, np.r_[b, zeros], cones, settings)
    try:
        result = create().solve() if entries <= BRIEF else _solved_interruptibly(create)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # which is no Exception, and cannot be imported
            raise
        return None
    status = _STATUSES.get(str(result.status), "stalled")
    step = sizes * np.array(result.x)[: len(sizes)]
    multipliers = unit * np.array(result.z)[: form.rows] @ rows
    return Proposal(status, step if status == "unbounded" else centre + step, multipliers)


def _solved_interruptibly(create: Callable[[], DefaultSolver]) -> DefaultSolution:
    """Ctrl-C returns at once, and Clarabel stops at its next step."""
    abandoned = Event()

    def work() -> DefaultSolution:
        solver = create()
        solver.set_termination_callback(lambda _: abandoned.is_set())
        return solver.solve()

    return interruptibly(work, abandoned.set).result()


def _in_clarabels_order(form: ConicForm, rows: sparse.csr_array) -> sparse.csr_array:
    maps = [cone.to_clarabel() for cone in form.cones]
    if all(part is None for part in maps):
        return rows
    blocks = [
        sparse.eye_array(cone.rows) if part is None else part for cone, part in zip(form.cones, maps, strict=True)
    ]
    return sparse.block_diag(blocks, format="csr") @ rows


def _residual_form(hessian: Quadratic, A: sparse.csr_array) -> tuple[sparse.csc_array, sparse.csc_array, int]:
    """The upper triangle of the Hessian, the rows, and the number of new variables that stand for ``root @ x``."""
    n = A.shape[1]
    if hessian.matrix is None:
        P = sparse.diags_array(np.zeros(n) if hessian.diagonal is None else hessian.diagonal, format="csr")
    else:
        gram = Quadratic(hessian.matrix, None, hessian.diagonal).gram
        P = by_rows(np.triu(gram)) if isinstance(gram, np.ndarray) else sparse.triu(gram, format="csr")
    if hessian.root is None:
        return P.tocsc(), A.tocsc(), 0
    identity = sparse.eye_array(hessian.root.shape[0])
    A = sparse.block_array([[A, None], [by_rows(hessian.root), -identity]], format="csc")
    return sparse.block_diag([P, identity], format="csc"), A, identity.shape[0]
